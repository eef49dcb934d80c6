use crate::support::*;

/// Partition 0 has a, b, c, d and partition 1 has w, x, y, z, at 1, 2, 3 and 4 seconds past the epoch.
fn timeline(stem: &str) -> Topic {
    let topic = Topic::absent(stem).create(2, json!({"retention.ms": "-1"}));
    let timed = |partition, words: [&str; 4]| {
        (1..)
            .zip(words)
            .map(|(second, word)| merged(record(partition, word), json!({"timestamp": second * 1000})))
            .collect::<Vec<_>>()
    };
    topic.produce([timed(0, ["a", "b", "c", "d"]), timed(1, ["w", "x", "y", "z"])].concat());
    topic
}

fn offsets(topic: &Topic, entries: &[(i32, i64)]) -> Value {
    json!({"offsets": entries.iter().map(|(partition, offset)| json!({"topic": topic.name, "partition": partition, "offset": offset})).collect::<Vec<_>>()})
}

#[test]
fn each_kind_of_position_starts_and_stops_where_it_says() {
    let topic = timeline("positions");
    topic.ask("commit", json!({"group": topic.name, "partition": 1, "offset": 3}));
    let (earliest, latest, group) =
        (json!({"position": "Earliest"}), json!({"position": "Latest"}), json!({"consumerGroup": topic.name}));
    let at = |time: &str| json!({"timestamp": format!("1970-01-01T00:00:{time}Z")});
    let cases = [
        (earliest.clone(), latest.clone(), "abcdwxyz"),
        (latest.clone(), latest.clone(), ""),
        (at("01.5"), at("04"), "bcxy"),
        (at("09"), latest.clone(), ""),
        (offsets(&topic, &[(0, 3)]), at("09"), "dwxyz"),
        (earliest.clone(), offsets(&topic, &[(1, 2)]), "wx"),
        (group.clone(), latest, "abcdz"),
        (earliest, group, "wxy"),
    ];
    for (start, stop, expected) in cases {
        let mut run = Run::start(&topic.mirror([
            source(json!({"startFrom": start, "stopAt": stop})),
            json!({"sink": {"kafka": null, "stdout": {}}}),
        ]));
        run.exits(0);
        let mut values = run.values();
        values.sort();
        assert_eq!(values.concat(), expected, "from {start} to {stop}");
    }
}

#[test]
fn latest_is_resolved_once_and_a_later_partition_starts_at_its_beginning() {
    let topic = timeline("latest");
    let spec = topic
        .mirror([source(json!({"startFrom": {"position": "Latest"}})), json!({"checkpoint": {"interval": "10m"}})]);
    let run = Run::start(&spec);
    run.await_log(&["Running"]);
    run.signal("KILL");
    topic.say(0, "e");
    topic.ask("grow", json!({"partitions": 3}));
    topic.say(2, "new");
    let _run = Run::start(&spec);
    topic.copy().await_words("e | new");
}

#[test]
fn a_bounded_pipeline_keeps_its_first_end() {
    let topic = timeline("bounded");
    Run::start(&topic.mirror([bounded()])).exits(0);
    topic.say(0, "late");
    Run::start(&topic.mirror([bounded()])).exits(0);
    topic.copy().await_words("a b c d | w x y z");
}

#[test]
fn a_bounded_pipeline_waits_for_a_listed_topic() {
    let (topic, late) = (timeline("early"), Topic::absent("late"));
    let mut run = Run::start(&topic.mirror([bounded(), source(json!({"topics": [topic.name, late.name]}))]));
    topic.copy().await_words("a b c d | w x y z");
    run.await_log(&[&late.name, "does not exist"]);
    run.signal("STOP");
    late.clone().create(1, json!({})).say(0, "at last");
    run.signal("CONT");
    run.exits(0);
    late.copy().await_words("at last");
}

#[test]
fn a_clamped_start_is_reported_with_the_real_offset() {
    let topic = timeline("clamped");
    topic.ask("trim", json!({"partition": 0, "offset": 2}));
    let log = Run::start(&topic.mirror([bounded(), source(json!({"startFrom": offsets(&topic, &[(0, 1), (1, 99)])}))]))
        .exits(0);
    assert_mentions(
        &log,
        &[
            "-0 has no offset 1, which startFrom asks for: it starts at 2, its oldest",
            "-1 has no offset 99",
            "starts at 4, its newest",
        ],
    );
    topic.copy().await_words("c d");
}

#[test]
fn a_start_that_cannot_be_meant_is_refused() {
    let topic = timeline("typo");
    for (start, cause) in [
        (json!({"consumerGroup": "nobody"}), "consumer group nobody has no offsets"),
        (offsets(&topic, &[(7, 0)]), "has no partition 7"),
    ] {
        assert_mentions(
            &Run::start(&topic.mirror([source(json!({"startFrom": start}))])).exits(2),
            &["startFrom", cause],
        );
    }
}
