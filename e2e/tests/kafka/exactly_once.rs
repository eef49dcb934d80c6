use crate::support::*;

fn await_more(topic: &Topic, than: usize) -> usize {
    until("more committed records", || topic.read().len(), |count| *count > than)
}

#[test]
fn a_run_that_is_killed_again_and_again_delivers_each_record_once() {
    let topic = Topic::new("killed", 4);
    let spec = topic.mirror([json!({"checkpoint": {"interval": "100ms"}})]);
    let (flowing, mut committed) = (topic.flow(4), 0);
    for _ in 0..4 {
        let run = Run::start(&spec);
        committed = await_more(&topic.copy(), committed + 1200);
        run.signal("KILL");
    }
    let total = flowing.stop();
    let run = Run::start(&spec);
    topic.copy().assert_exactly(total);
    run.stop();
    assert_eq!(topic.copy().read().len() as u64, total);
}

#[test]
fn sigterm_checkpoints_and_the_consumer_group_shows_it() {
    let topic = Topic::new("sigterm", 1);
    topic.say(0, "a b");
    let run = Run::start(&topic.mirror([json!({"checkpoint": {"interval": "10m"}})]));
    topic.copy().await_words("a b");
    topic.say(0, "c");
    until("the record to be written, uncommitted", || topic.copy().ask("ends", json!({})), |ends| *ends == json!([4]));
    assert_eq!(topic.copy().words(), "a b");
    run.stop();
    topic.copy().await_words("a b c");
    assert_eq!(topic.ask("committed", json!({"group": format!("penstock.{}", topic.name)})), json!([3]));
}

#[test]
fn a_frozen_run_that_was_replaced_commits_nothing_more_and_says_so() {
    let topic = Topic::new("zombie", 2);
    let flowing = topic.flow(2);
    let mut first = Run::start(&topic.mirror([]));
    let before = await_more(&topic.copy(), 0);
    first.signal("STOP");
    let second = Run::start(&topic.mirror([]));
    await_more(&topic.copy(), before + 6000);
    first.signal("CONT");
    assert_mentions(&first.exits(3), &["OwnedElsewhere", "has taken over"]);
    topic.copy().assert_exactly(flowing.stop());
    assert!(!second.stop().contains("Retrying"), "the zombie must not interrupt the owner");
}

#[test]
fn aborted_records_are_left_out_and_the_position_moves_past_them() {
    let topic = Topic::new("aborted", 1);
    for (word, ending) in [("a", "commit"), ("x", "abort"), ("b", "commit"), ("y", "abort")] {
        topic.ask("produce", json!({"records": [record(0, word)], "transaction": ending}));
    }
    until("the last marker", || topic.ask("ends", json!({})), |ends| *ends == json!([8]));
    Run::start(&topic.mirror([bounded(), source(json!({"consumerGroup": topic.name}))])).exits(0);
    topic.copy().await_words("a b");
    assert_eq!(topic.ask("committed", json!({"group": topic.name})), json!([8]));
}

#[test]
fn lanes_take_turns_when_the_budget_allows_only_one_to_fetch() {
    let topic = Topic::new("turns", 12);
    topic.feed(12, 0..120_000);
    let run = Run::start(&topic.mirror([json!({"limits": {"bufferBytes": "8Mi"}})]));
    topic.copy().assert_exactly(120_000);
    topic.feed(12, 120_000..120_024);
    topic.copy().assert_exactly(120_024);
    run.stop();
}

#[test]
fn a_restore_reads_back_past_any_number_of_later_entries() {
    let topic = Topic::new("buried", 1);
    let spec = topic.mirror([json!({"shards": 1})]);
    topic.say(0, "a");
    let run = Run::start(&spec);
    topic.copy().await_words("a");
    run.stop();
    let entry = |key: &str| json!({"partition": 1, "key": bytes(key), "value": bytes("{}")});
    topic.checkpoints().ask("produce", json!({"records": [entry("state")], "transaction": "abort"}));
    topic.checkpoints().produce(vec![entry("probe"); 500]);
    topic.say(0, "b");
    let _run = Run::start(&spec);
    topic.copy().await_words("a b");
}
