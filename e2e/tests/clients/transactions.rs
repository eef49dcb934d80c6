use super::paths;
use crate::support::*;

/// The second cluster has only transactions v1.
fn second_cluster(stem: &str) -> Topic {
    Topic { bootstrap: lab("KAFKA_SECOND_BOOTSTRAP"), name: unique(stem) }.create(1, json!({}))
}

/// A run through the proxy that has committed "a", and whose commit of "b" has lost its connection.
fn resending(topic: &Topic, name: &str) -> Run {
    let proxy = KafkaProxy::before(&topic.bootstrap);
    topic.say(0, "a");
    let run = Run::start(&topic.mirror([client(name), sink(json!({"bootstrapServers": [proxy.address]}))]));
    topic.copy().await_words("a");
    proxy.lose(Loss::OneConnection);
    topic.say(0, "b");
    until("the commit to be lost", || proxy.lost(), |lost| *lost == 1);
    run
}

#[test]
fn under_v1_a_commit_that_had_to_be_sent_twice_is_followed_by_a_new_epoch() {
    for (topic, name) in [(Topic::new("resent", 1), "Librdkafka"), (second_cluster("resent"), "Auto")] {
        let run = resending(&topic, name);
        run.await_log(&["answered late"]);
        run.await_log(&["Running", "epoch=2"]);
        topic.say(0, "c");
        topic.copy().await_words("a b c");
    }
}

#[test]
fn under_v2_such_a_commit_needs_no_reopening() {
    let topic = Topic::new("resent", 1);
    let run = resending(&topic, "Auto");
    topic.say(0, "c");
    topic.copy().await_words("a b c");
    assert!(!run.stop().contains("epoch=2"));
}

#[test]
fn a_delayed_commit_ends_the_next_transaction_under_v1_and_not_under_v2() {
    for (topic, expected) in [(Topic::new("delayed", 1), "a b"), (second_cluster("delayed"), "a b b")] {
        let proxy = KafkaProxy::before(&topic.bootstrap);
        let slow = merged(client("Auto"), json!({"shards": 1, "checkpoint": {"interval": "10m"}}));
        let spec = topic.mirror([slow, sink(json!({"bootstrapServers": [proxy.address]}))]);
        topic.say(0, "a");
        let run = Run::start(&spec);
        topic.copy().await_words("a");
        topic.say(0, "b");
        until("b to be written", || topic.copy().ask("ends", json!({})), |ends| *ends == json!([3]));
        proxy.repeat_last_commit();
        drop(run);
        topic.say(0, "c");
        let _run = Run::start(&merged(spec, json!({"checkpoint": {"interval": "1s"}})));
        topic.copy().await_words(&format!("{expected} c"));
    }
}

#[test]
fn a_pipeline_can_change_its_path_at_any_restart() {
    for bootstrap in ["KAFKA_BOOTSTRAP", "KAFKA_SECOND_BOOTSTRAP"] {
        let topic = Topic { bootstrap: lab(bootstrap), name: unique("switched") }.create(4, json!({}));
        let (flowing, mut committed) = (topic.flow(4), 0);
        let [forwarded, opened, librdkafka] = paths().map(|(_, path)| topic.mirror([path]));
        for spec in [&forwarded, &librdkafka, &opened, &librdkafka] {
            let run = Run::start(spec);
            committed = until("more records", || topic.copy().read().len(), |count| *count > committed + 1200);
            run.signal("KILL");
        }
        let _run = Run::start(&forwarded);
        topic.copy().assert_exactly(flowing.stop());
    }
}
