//! Two Pipelines that mirror the same topics in opposite directions.

use crate::support::*;

fn transact(topic: &Topic, outcome: &str, words: &str) {
    let records = Vec::from_iter(words.split(' ').map(|word| record(0, word)));
    topic.ask("produce", json!({"records": records, "transaction": outcome}));
}

fn one_way(spec: &Value) -> Value {
    merged(spec.clone(), sink(json!({"reverseOf": null})))
}

#[test]
fn both_sides_are_written_at_once_through_kills_and_a_reshard_and_each_ends_with_every_record_once() {
    let pair = Pair::new(Topic::new("both", 2));
    let pattern = source(json!({"topics": null, "topicPattern": pair.sides[0].name}));
    let mut specs = pair.specs.clone().map(|spec| merged(spec, pattern.clone()));
    let mut runs = specs.each_ref().map(Run::start);
    transact(&pair.sides[0], "commit", "first");
    pair.assert_both_have(1);
    let mut count = 1;
    for round in 0..6 {
        for (home, side) in pair.sides.iter().enumerate() {
            side.produce(
                (0..400).map(|number| record(number % 2, format!("{home}/{round}/{number}/{}", bytes(noise(100))))),
            );
            transact(side, "abort", "aborted");
            transact(side, "commit", &format!("{home}/{round}"));
            count += 401;
        }
        specs[round % 2]["shards"] = json!(2 + round / 4);
        runs[round % 2].signal("KILL");
        runs[round % 2] = Run::start(&specs[round % 2]);
        if round % 3 == 2 {
            pair.assert_both_have(count);
        }
    }
    for spec in &specs {
        let found: Value =
            serde_json::from_str(Run::errand(&["verify", "-o", "json"], spec, &[], 0).lines().next().unwrap()).unwrap();
        assert!(
            items(&found["partitions"]).map(|it| it["matched"].as_u64().unwrap()).sum::<u64>() >= 6 * 401,
            "{found}"
        );
    }

    let [east, west] = &pair.sides;
    let seen = east.consume(&pair.group, count - 300);
    let is_synced = || west.unread(&pair.group).len() < count;
    until("the group to follow", is_synced, |is_synced| *is_synced);
    let unread = west.unread(&pair.group);
    assert!(west.values().iter().all(|value| seen.contains(value) || unread.contains(value)), "a record was passed");
    runs.into_iter().for_each(|run| drop(run.stop()));
    pair.assert_both_have(count);
}

#[test]
fn a_one_way_mirror_gets_its_reverse_later_and_then_cannot_lose_it() {
    let pair = Pair::new(Topic::new("later", 1));
    let ([east, west], [out, back]) = (&pair.sides, &pair.specs);
    let out = merged(out.clone(), sink(json!({"checkpointTopic": format!("{}.state", east.name)})));
    east.say(0, "a b");
    Run::start(back).await_log(&["OppositeNotReady", "has no checkpoints"]);
    let mistyped = Run::start(&merged(out.clone(), sink(json!({"reverseOf": "nobody"}))));
    mistyped.await_log(&["shard is Running"]);
    mistyped.stop();
    let outgoing = Run::start(&one_way(&out));
    pair.assert_both_have(2);
    west.say(0, "x");
    let returning = Run::start(back);
    returning.await_log(&["OppositeNotReady", "would copy this one's records back"]);
    assert_eq!(east.words(), "a b");

    outgoing.stop();
    let outgoing = Run::start(&out);
    east.await_words("a b x");
    east.say(0, "c");
    west.await_words("a b x c");
    outgoing.stop();
    let mut careless = Run::start(&one_way(&out));
    assert!(careless.ended() != Some(0) && careless.log().contains("reverseOf has been"));
    returning.stop();

    west.named(format!("{}.state", east.name)).ask("delete", json!({}));
    let anew = merged(out, source(json!({"startFrom": {"position": "Latest"}})));
    Run::errand(&["purge", "--yes"], &anew, &[], 0);
    let (_outgoing, returning) = (Run::start(&anew), Run::start(back));
    returning.await_log(&["OppositeUnknown", "has other checkpoints"]);
    pair.assert_both_have(4);
}

#[test]
fn an_opposite_that_has_lost_its_state_or_used_librdkafka_stops_the_mirror_until_a_person_answers() {
    for loses_state in [true, false] {
        let pair = Pair::new(Topic::new("doubt", 1));
        let ([east, west], [out, back]) = (&pair.sides, &pair.specs);
        east.say(0, "a");
        let first = if loses_state { one_way(out) } else { merged(one_way(out), client("Librdkafka")) };
        let outgoing = Run::start(&first);
        until(
            "the copy",
            || west.try_to("describe", json!({})).map(|_| west.words()).ok(),
            |words| words.as_deref() == Some("a"),
        );
        outgoing.stop();
        let _outgoing = (!loses_state).then(|| Run::start(out));
        if loses_state {
            west.named(format!("penstock.{}.checkpoints", out["id"].as_str().unwrap())).ask("delete", json!({}));
        }
        let from_now = merged(back.clone(), source(json!({"startFrom": {"position": "Latest"}})));
        let doubting = Run::start(&from_now);
        doubting.await_log(&["OppositeUnknown", if loses_state { "has lost its state" } else { "librdkafka" }]);
        transact(west, "commit", "x");
        let id = doubting.log().split("id=\"").nth(1).unwrap().split('"').next().unwrap().to_owned();
        drop(doubting);
        assert_eq!(east.words(), "a");
        let answered = Run::start(&merged(from_now.clone(), json!({"recover": [{"id": id, "action": "Skip"}]})));
        east.await_words("a x");
        answered.stop();
        let _returning = Run::start(&from_now);
        transact(west, "commit", "y");
        east.await_words("a x y");
    }
}

#[test]
fn what_the_lost_side_had_not_mirrored_arrives_late_and_a_compacted_topic_says_so() {
    let pair = Pair::new(Topic::absent("late").create(1, json!({"cleanup.policy": "compact"})));
    let ([east, west], [out, back]) = (&pair.sides, &pair.specs);
    let write = |side: &Topic, value: &str| side.produce([merged(record(0, value), json!({"key": bytes("k")}))]);
    let [outgoing, returning] = [out, back].map(Run::start);
    write(east, "first");
    pair.assert_both_have(1);
    drop(outgoing);
    write(east, "stranded");
    write(west, "newest");
    east.await_words("first stranded newest");
    let _outgoing = Run::start(out);
    west.await_words("first newest stranded");
    returning.await_log(&["is compacted", "older than some before them"]);
    assert_mentions(&Run::errand(&["verify"], out, &[], 3), &["Keys", "Changed", "key's latest record"]);
    write(west, "again");
    pair.assert_both_have(4);
    for spec in [out, back] {
        Run::errand(&["verify"], spec, &[], 0);
    }
}

#[test]
fn offsets_are_translated_both_ways_for_a_reader_that_keeps_its_own() {
    let (topic, group) = (Topic::new("offsets", 1), unique("none"));
    transact(&topic, "abort", "x y");
    topic.say(0, "a b c");
    let spec = topic.mirror([bounded(), syncing(json!({"groups": [group]}))]);
    Run::finish(&spec);
    let translate =
        |words: &[&str], code: i32| Run::errand(&[&["offsets", "pipeline.json"], words].concat(), &spec, &[], code);
    let (of_b, copy) = (format!("{}:0:4", topic.name), topic.remote_copy().name);
    assert_eq!(
        translate(&[&of_b, "-o", "json"], 0).trim(),
        json!({"offsets": {copy: {"0": 1}}, "exact": true}).to_string()
    );
    let back = translate(&["--back", &json!({&topic.name: {"0": 1}}).to_string()], 0);
    assert_eq!(Vec::from_iter(back.split_whitespace().skip(4)), [&topic.name, "0", "4", "Exact"]);
    assert_mentions(&translate(&["other:0:1"], 1), &["has committed nothing of other-0"]);
}
