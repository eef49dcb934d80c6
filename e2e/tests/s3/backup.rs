use crate::support::*;

fn envelope() -> Value {
    json!({"prefix": "backup", "format": "Envelope"})
}

/// Restores under the same names, into the second cluster.
fn restore(bucket: &Bucket, fields: Value) -> (String, impl Fn(&Topic) -> Topic + use<>) {
    let bootstrap = lab("KAFKA_SECOND_BOOTSTRAP");
    let sink = json!({"shards": 3, "sink": {"stdout": null, "kafka": {"bootstrapServers": [bootstrap]}}});
    (Run::start(&bucket.backfill(merged(envelope(), fields), [sink])).exits(0), move |topic: &Topic| Topic {
        bootstrap: bootstrap.clone(),
        ..topic.clone()
    })
}

#[test]
fn a_topic_goes_to_envelope_files_and_back_byte_for_byte() {
    let topic =
        Topic::absent("whole").create(12, json!({"max.message.bytes": "3000000", "retention.ms": "9999999999999"}));
    let (bucket, header) = (Bucket::new("whole"), |name: &str, value: Value| json!({"name": name, "value": value}));
    let headers =
        [header("a", bytes("1")), header("b", Value::Null), header("a", bytes("")), header("é\n", bytes([0, 255]))];
    let awkward = |partition: i32| {
        [
            json!({"partition": partition, "timestamp": 1, "key": bytes(noise(9)), "value": null, "headers": headers}),
            json!({"partition": partition, "key": bytes(""), "value": bytes("")}),
            json!({"partition": partition, "key": null, "value": bytes("\u{feff} two\r\nlines \\ \"")}),
        ]
    };
    // Three runs, so that each partition has several files. Partition 11 stays empty.
    for round in 1..=3 {
        topic.produce([0, 1, 2, 10].into_iter().flat_map(awkward).chain([record(1, noise(2_000_000))]));
        let run = Run::start(&topic.mirror([bucket.sink(envelope()), json!({"checkpoint": {"interval": "100ms"}})]));
        until(
            "the round's records",
            || bucket.lines().iter().filter(|line| line.starts_with("{\"offset")).count(),
            |count| *count == round * 13,
        );
        run.stop();
    }
    assert!(bucket.files()[0].starts_with(&format!("backup/{}/0/", topic.name)), "{:?}", bucket.files());

    let restored = restore(&bucket, json!({})).1(&topic);
    until("every record", || restored.read().len(), |count| *count == 39);
    assert!(without_offsets(restored.read()) == without_offsets(topic.read()));
    let described = restored.describe();
    assert_eq!(
        [&described["partitions"], &described["configs"]["max.message.bytes"], &described["configs"]["retention.ms"]],
        [&json!(12), &json!("3000000"), &json!("-1")]
    );
}

#[test]
fn a_restore_takes_some_topics_up_to_a_time_and_drops_what_overlaps() {
    let (wanted, other, bucket) =
        (Topic::absent("wanted").create(1, json!({"retention.ms": "-1"})), Topic::new("other", 1), Bucket::new("part"));
    let say = |word: &str, second: i64| wanted.produce([merged(record(0, word), json!({"timestamp": second * 1000}))]);
    let spec = |id: &str| {
        let topics = source(json!({"topics": [wanted.name, other.name]}));
        wanted.mirror([json!({"id": id}), bounded(), topics, bucket.sink(envelope())])
    };
    other.say(0, "x");
    say("a", 1);
    say("b", 2);
    Run::finish(&spec("first"));
    say("late", 9);
    say("c", 3);
    Run::finish(&Run::answering(&spec("again"), json!({"action": "Skip"})));

    let misspelt = merged(envelope(), json!({"restore": {"topics": [wanted.name, "paymnts"]}}));
    assert_mentions(&Run::start(&bucket.backfill(misspelt, [])).exits(1), &["for topic paymnts"]);
    let (log, restored) =
        restore(&bucket, json!({"restore": {"topics": [wanted.name], "until": "1970-01-01T00:00:09Z"}}));
    assert_mentions(&log, &["2 records of object", "OverlapDropped"]);
    restored(&wanted).await_words("a b c");
    assert_eq!(restored(&other).describe(), Value::Null);
}

#[test]
fn retention_leaves_a_chain_that_restores_and_every_file_of_a_compacted_topic() {
    let (plain, bucket, proxy) = (Topic::new("retention", 1), Bucket::new("retention"), StoreProxy::start());
    let compacted = plain.named(format!("{}.state", plain.name)).create(1, json!({"cleanup.policy": "compact"}));
    let fields = json!({"format": "Envelope", "endpoint": proxy.endpoint, "backup": {"retention": "30d"}});
    let both = source(json!({"topics": [plain.name, compacted.name]}));
    let spec = plain.mirror([both, bucket.sink(fields), json!({"checkpoint": {"interval": "1s"}})]);
    let files_of =
        |topic: &Topic| bucket.files().iter().filter(|key| key.starts_with(&format!("{}/", topic.name))).count();
    let run = Run::start(&spec);
    for (word, count) in ["a", "b", "c"].into_iter().zip(1..) {
        for topic in [&plain, &compacted] {
            topic.produce([merged(record(0, word), json!({"key": bytes(word)}))]);
        }
        until("a file of each", || [&plain, &compacted].map(files_of), |files| *files == [count; 2]);
    }
    run.stop();

    proxy.when(&["list-type=2"], Fate::Age);
    let run = Run::start(&spec);
    until("old files to go", || files_of(&plain), |count| *count == 1);
    run.stop();
    let target =
        json!({"sink": {"stdout": null, "kafka": {"bootstrapServers": [plain.bootstrap], "topic": "dr.{topic}"}}});
    assert_mentions(
        &Run::finish(&bucket.backfill(json!({"format": "Envelope"}), [target])),
        &["before offset 2 are gone"],
    );
    assert_eq!([plain.copy().words(), compacted.copy().words()], ["c", "a b c"]);
    Run::errand(&["verify"], &spec, &[], 0);
}
