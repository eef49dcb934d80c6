//! `penstock lag`, on a manifest.

use super::*;

/// What it says of each partition, in their order.
#[track_caller]
fn lags(spec: &Value) -> Vec<Value> {
    let printed = Run::errand(&["lag", "-o", "json"], spec, &[], 0);
    let answer: Value = serde_json::from_str(printed.lines().next().unwrap()).unwrap();
    assert_eq!(answer["unknownShards"], json!([]), "{printed}");
    items(&answer["partitions"]).cloned().collect()
}

#[track_caller]
fn uncommitted(spec: &Value) -> Vec<u64> {
    lags(spec).iter().map(|lag| lag["uncommitted"]["records"].as_u64().unwrap()).collect()
}

#[test]
fn a_stopped_pipeline_shows_what_has_come_since_and_is_not_changed_by_the_look() {
    let topic = Topic::new("stopped", 2);
    (0..2).for_each(|partition| topic.say(partition, "a"));
    let spec = topic.mirror([]);
    let run = Run::start(&spec);
    topic.copy().await_words("a | a");
    run.stop();
    topic.say(0, "b c d");

    let before = stored_state(&spec);
    let figures =
        |lag: &Value| json!([lag["topic"], lag["partition"], lag["unread"]["records"], lag["uncommitted"]["records"]]);
    // A count that the spec has yet to apply does not matter.
    let found = Vec::from_iter(lags(&with_shards(&spec, 5)).iter().map(figures));
    assert_eq!(found, [json!([topic.name, 0, 3, 3]), json!([topic.name, 1, 0, 0])]);
    assert_mentions(&Run::errand(&["lag"], &spec, &[], 0), &["UNCOMMITTED", &topic.name]);
    assert_eq!((stored_state(&spec), topic.copy().words().as_str()), (before, "a | a"));
}

#[test]
fn a_running_backup_shows_the_records_that_are_not_in_the_bucket_yet() {
    let (topic, bucket) = (Topic::new("pending", 1), Bucket::new("pending"));
    let spec = merged(backing_up(&topic, &bucket), json!({"checkpoint": {"interval": "1h"}}));
    topic.say(0, "a");
    let run = Run::start(&spec);
    until("the first commit, which comes early", || bucket.files().len(), |count| *count == 1);
    topic.feed(1, 0..1000);
    assert_eq!(uncommitted(&spec), [1000]);
    until("them to have an age", || lags(&spec), |lags| lags[0]["uncommitted"]["seconds"].as_u64() > Some(0));
    run.stop();
    assert_eq!(uncommitted(&spec), [0], "the backup was not fenced by the looks, and has committed");
}

#[test]
fn records_behind_an_open_transaction_count_though_they_cannot_be_read() {
    // A mirror that seldom commits keeps a transaction open in its target, which is the source of the pipeline under test.
    let upstream = Topic::new("open", 1);
    upstream.say(0, "a");
    let holder = Run::start(&upstream.mirror([json!({"checkpoint": {"interval": "10m"}})]));
    let topic = upstream.copy();
    topic.await_words("a");
    upstream.say(0, "b");
    until("b to be written, uncommitted", || topic.ask("ends", json!({})), |ends| *ends == json!([3]));
    topic.say(0, "c d");

    let spec = topic.mirror([]);
    let _run = Run::start(&spec);
    topic.copy().await_words("a");
    until("b, c and d to count", || uncommitted(&spec), |records| *records == [3]);
    holder.stop();
    topic.copy().await_words("a b c d");
    until("nothing to be left", || uncommitted(&spec), |records| *records == [0]);
}

#[test]
fn an_s3_source_has_a_row_for_each_shard_and_names_no_partition() {
    let (bucket, target) = (Bucket::new("rows"), Bucket::new("rows"));
    let spec = bucket
        .backfill(json!({"watch": {}}), [json!({"sink": {"stdout": null}}), target.sink(json!({})), commits_often()]);
    (0..20).for_each(|number| bucket.put(&number.to_string(), "1"));
    for shards in [1, 3] {
        let run = Run::resharded(&spec, shards);
        until("the objects to be read", || target.lines().len(), |count| *count == 20);
        run.stop();
    }
    let rows = Vec::from_iter(lags(&spec).iter().map(|lag| json!([lag["shard"], lag["partition"]])));
    assert_eq!(json!(rows), json!([[0, null], [1, null], [2, null]]));
}
