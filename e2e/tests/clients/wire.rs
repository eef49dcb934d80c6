use std::time::{Duration, Instant};

use super::paths;
use crate::support::*;

#[test]
fn librdkafka_has_two_limits_and_the_native_client_neither() {
    for (name, path) in paths() {
        let topic = Topic::new("limits", 1);
        topic.produce([json!({"partition": 0, "timestamp": 0, "value": bytes("a"), "headers": [{"name": "cut\0here", "value": bytes("v")}]})]);
        // Java cannot write a header name that is not UTF-8.
        command("bash", &["-c", r#"echo b | kcat -P -b "$0" -t "$1" -H $'\xff\xfe=v'"#, &topic.bootstrap, &topic.name]);
        let is_limited = name == "librdkafka";
        assert_eq!(Run::start(&topic.mirror([bounded(), path])).exits(0).contains("has timestamp 0"), is_limited);
        topic.copy().await_words("a b");
        let first = &topic.copy().read()[0];
        let expected = if is_limited { json!([1, "cut"]) } else { json!([0, "cut\0here"]) };
        assert_eq!(json!([first["timestamp"], first["headers"][0]["name"]]), expected);
        let names = command(
            "bash",
            &["-c", r#"kcat -C -e -q -o 1 -b "$0" -t "$1" -f %h | od -An -tx1"#, &topic.bootstrap, &topic.copy().name],
        );
        assert_eq!(names.trim(), "ff fe 3d 76");
    }
}

#[test]
fn a_batch_that_was_damaged_on_its_way_is_fetched_again() {
    let (topic, proxy, value) = (Topic::new("damaged", 1), KafkaProxy::start(), noise(3000));
    topic.produce([record(0, &value)]);
    proxy.damage_once(&value[1000..1020]);
    let log =
        Run::start(&topic.mirror([client("Auto"), bounded(), source(json!({"bootstrapServers": [proxy.address]}))]))
            .exits(0);
    assert_mentions(&log, &["the batch at offset 0 cannot be read: its CRC does not match"]);
    assert_eq!(until("the record", || topic.copy().read(), |records| !records.is_empty())[0]["value"], bytes(value));
}

#[test]
fn a_forwarded_batch_that_the_broker_refuses_is_opened_to_find_the_record() {
    let topic = Topic::new("refused", 1);
    topic.copy().create(1, json!({"message.timestamp.before.max.ms": "86400000"}));
    let old = merged(record(0, "x"), json!({"timestamp": 5}));
    topic.ask("produce", json!({"records": [record(0, "a"), old, record(0, "b")], "batchBytes": 1000}));
    let log = Run::start(&topic.mirror([client("Auto"), bounded()])).exits(3);
    assert_mentions(&log, &["BadRecord", "stopped at offset 1", "refused it"]);
    topic.copy().await_words("a");
}

#[test]
fn a_quota_slows_either_side_and_fails_nothing() {
    const RATE: usize = 100_000;
    let topic = Topic::new("throttled", 1);
    // A broker averages over eleven seconds, so this is five seconds too much.
    topic.produce((0..160).map(|_| record(0, noise(RATE / 10))));
    let runs = ["producer_byte_rate", "consumer_byte_rate"].map(|quota| {
        let name = unique("slow");
        topic.ask("throttle", json!({"client": name, "quota": quota, "rate": RATE}));
        let (id, to) = (json!({"config": {"client.id": name}}), json!({"topic": format!("{name}.{{topic}}")}));
        let spec = topic.mirror([client("Auto"), json!({"id": name}), source(id.clone()), sink(merged(id, to))]);
        (Run::start(&spec), topic.named(format!("{name}.{}", topic.name)))
    });
    for (run, target) in runs {
        until("the backlog", || target.read().len(), |count| *count >= 160);
        topic.say(0, "late");
        let expected = without_offsets(topic.read());
        assert!(without_offsets(until("one more", || target.read(), |got| got.len() >= expected.len())) == expected);
        assert!(!run.stop().contains("Retrying"));
    }
}

#[test]
fn a_mirror_outlives_its_logins() {
    let (topic, began) = (Topic::new("expiring", 2), Instant::now());
    let login = json!({
        "bootstrapServers": [lab("KAFKA_SASL_BOOTSTRAP")],
        "sasl": {"mechanism": "ScramSha256", "username": {"value": "scram"}, "password": secret_ref("login", "256")},
    });
    let spec = topic.mirror([client("Auto"), source(login.clone()), sink(login)]);
    let (run, flowing) = (Run::with_secrets(&spec, &[("login/256", "scram-256-secret")]), topic.flow(2));
    // That listener's sessions of this mechanism last four seconds.
    until("three sessions", || began.elapsed(), |elapsed| *elapsed > Duration::from_secs(12));
    topic.copy().assert_exactly(flowing.stop());
    assert!(!run.stop().contains("Retrying"));
}
