use super::incidents::{forge_checkpoint, mirrored};
use crate::support::*;

#[test]
fn lost_records_are_skipped_by_id_or_by_policy_and_an_unknown_id_is_reported() {
    let (topic, spec) = mirrored("skipped", &["a"]);
    let lose = |words: &str, oldest: i64| {
        topic.say(0, words);
        topic.ask("trim", json!({"partition": 0, "offset": oldest}));
    };
    lose("x x b", 3);
    let answered = Run::answering(&spec, json!({"action": "Skip"}));
    let run = Run::start(&answered);
    topic.copy().await_words("a b");
    assert_mentions(&run.stop(), &["Skipped", "offsets 1..2 were deleted"]);

    lose("x c", 5);
    assert_mentions(&Run::start(&answered).exits(3), &["offsets 4..4 were deleted"]);
    let unasked = json!({"onDataLoss": {"action": "Skip"}, "recover": [{"id": "typo", "action": "Skip"}]});
    let run = Run::start(&merged(spec, unasked));
    topic.copy().await_words("a b c");
    run.await_log(&["RecoveryUnmatched", "typo"]);
    assert_eq!(topic.checkpoint()["skipped"]["lostRecords"], 3);
}

#[test]
fn each_bad_record_needs_its_own_skip_and_is_met_again_after_a_rewind() {
    let topic = Topic::new("bad", 1);
    topic.copy().create(1, json!({"max.message.bytes": "5000"}));
    topic.produce([record(0, "a"), record(0, noise(9000)), record(0, "b"), record(0, noise(20_000)), record(0, "c")]);
    let spec = topic.mirror([bounded(), json!({"shards": 1, "limits": {"recordBytes": "16Ki"}})]);
    let both = Run::answering(&Run::answering(&spec, json!({"action": "Skip"})), json!({"action": "Skip"}));
    Run::start(&both).exits(0);
    topic.copy().await_words("a b c");
    assert_eq!(topic.checkpoint()["skipped"]["badRecords"], 2);
    Run::start(&merged(both, json!({"rewind": {"id": "again", "to": {"position": "Earliest"}}}))).exits(3);
    topic.copy().await_words("a b c a");
}

#[test]
fn a_recreated_topic_is_read_from_its_beginning_after_a_skip() {
    let (topic, spec) = mirrored("reborn", &["a b c"]);
    topic.ask("delete", json!({}));
    topic.clone().create(1, json!({})).say(0, "x y");
    let _run = Run::start(&Run::answering(&spec, json!({"action": "Skip"})));
    topic.copy().await_words("a b c x y");
}

#[test]
fn a_reset_replaces_a_bad_entry_a_bad_checkpoint_or_a_bad_origin_once() {
    let damage: [fn(&Topic); 3] = [
        |topic| forge_checkpoint(topic, json!({format!("{}-0", topic.name): "nonsense"})),
        |topic| {
            topic
                .checkpoints()
                .produce([json!({"partition": 1, "key": bytes("state"), "value": bytes("{\"version\": 9}")})])
        },
        |topic| topic.checkpoints().produce([json!({"partition": 0, "key": bytes("state"), "value": null})]),
    ];
    for harm in damage {
        let (topic, spec) = mirrored("reset", &["a b c"]);
        harm(&topic);
        let answered = Run::answering(
            &spec,
            json!({"action": "Reset", "to": {"offsets": [{"topic": topic.name, "partition": 0, "offset": 2}]}}),
        );
        for (word, expected) in [("d", "a b c c d"), ("e", "a b c c d e")] {
            topic.say(0, word);
            let run = Run::start(&answered);
            topic.copy().await_words(expected);
            run.stop();
        }
    }
}

#[test]
fn a_reset_that_leaves_a_partition_without_a_position_is_refused() {
    let (topic, spec) = mirrored("partial", &["a", "x"]);
    topic.checkpoints().produce([json!({"partition": 1, "key": bytes("state"), "value": bytes("?")})]);
    let to = json!({"offsets": [{"topic": topic.name, "partition": 0, "offset": 1}]});
    assert_mentions(
        &Run::start(&Run::answering(&spec, json!({"action": "Reset", "to": to}))).exits(2),
        &["every partition"],
    );
    assert_eq!(topic.copy().words(), "a | x");
}

#[test]
fn a_rewind_says_where_it_landed_and_leaves_other_partitions_alone() {
    let (topic, spec) = mirrored("landed", &["a b c", "x"]);
    topic.ask("trim", json!({"partition": 0, "offset": 1}));
    let rewound = merged(
        spec,
        json!({"rewind": {"id": "fix", "to": {"offsets": [{"topic": topic.name, "partition": 0, "offset": 0}]}}}),
    );
    for (word, expected) in [("y", "a b c b c | x y"), ("z", "a b c b c | x y z")] {
        topic.say(1, word);
        let run = Run::start(&rewound);
        topic.copy().await_words(expected);
        assert_mentions(&run.stop(), &["rewind fix lands on", "-0 at 1, since it has no 0"]);
    }
}
