use crate::support::*;

#[test]
fn records_reach_another_cluster_byte_for_byte() {
    let topic = Topic::new("bytes", 2);
    let header = |name: &str, value: Value| json!({"name": name, "value": value});
    let headers = [
        header("a", bytes("1")),
        header("b", Value::Null),
        header("a", bytes("")),
        header("", bytes([0, 255])),
        header("é", bytes("1")),
    ];
    topic.produce([
        json!({"partition": 0, "timestamp": 1, "key": null, "value": bytes("")}),
        json!({"partition": 0, "timestamp": 1_700_000_000_123_i64, "key": bytes(""), "value": null}),
        json!({"partition": 1, "key": bytes([0, 159, 146, 150]), "value": bytes(noise(900_000)), "headers": headers}),
        json!({"partition": 1, "key": null, "value": null}),
    ]);
    let target = Topic { bootstrap: lab("KAFKA_SECOND_BOOTSTRAP"), ..topic.clone() };
    Run::start(&topic.mirror([bounded(), sink(json!({"bootstrapServers": [target.bootstrap], "topic": null}))]))
        .exits(0);
    let copied = until("four records", || target.read(), |records| records.len() == 4);
    assert_eq!(items(&copied[2]["headers"]).cloned().collect::<Vec<_>>(), headers);
    assert!(without_offsets(copied) == without_offsets(topic.read()));
}

#[test]
fn every_codec_is_read_and_written() {
    for (number, codec) in (0..).zip(["None", "Gzip", "Snappy", "Lz4", "Zstd"]) {
        let (topic, proxy, value) = (Topic::new("codec", 1), KafkaProxy::start(), "compressible".repeat(500));
        topic.ask("produce", json!({"records": [record(0, &value)], "compression": codec.to_lowercase()}));
        Run::start(
            &topic.mirror([bounded(), sink(json!({"bootstrapServers": [proxy.address], "compression": codec}))]),
        )
        .exits(0);
        topic.copy().await_words(&value);
        assert_eq!(proxy.codecs().last(), Some(&number), "{codec}");
    }
}

#[test]
fn key_partitioning_agrees_with_the_java_client() {
    let (topic, by_java) = (Topic::new("keyed", 2), Topic::new("by-java", 7));
    let keys = || (0..200).map(|number| "k".repeat(number % 9) + &number.to_string()).chain([String::new()]);
    topic.produce(keys().map(|key| json!({"partition": 1, "key": bytes(&key), "value": bytes(&key)})));
    by_java.produce(keys().map(|key| json!({"key": bytes(&key), "value": bytes(&key)})));
    Run::start(
        &topic.mirror([bounded(), sink(json!({"topic": topic.copy().name, "createTopics": {"partitions": 7}}))]),
    )
    .exits(0);
    topic.copy().await_words(&by_java.words());
}

#[test]
fn the_stdout_sink_prints_json_lines_and_warns_that_it_keeps_no_progress() {
    let topic = Topic::new("stdout", 1);
    let headers = json!([{"name": "trace", "value": null}]);
    topic.produce([
        json!({"partition": 0, "timestamp": 5, "key": bytes([255]), "value": bytes("two\nlines"), "headers": headers}),
    ]);
    let mut run = Run::start(&topic.mirror([bounded(), json!({"sink": {"kafka": null, "stdout": {}}})]));
    assert_mentions(&run.exits(0), &["does not keep its progress"]);
    let line = json!({"topic": topic.name, "partition": 0, "offset": 0, "timestamp": 5, "key": {"base64": "/w=="}, "headers": headers, "value": "two\nlines"});
    assert_eq!(run.output(), [line]);
    assert_eq!(topic.ask("committed", json!({"group": format!("penstock.{}", topic.name)})), json!([-1]));
}
