use crate::support::*;

const PARTITIONS: u32 = 12;
const LINES_IN_AN_OBJECT: usize = 100;

/// Takes the spec from 2 to 12 to 3 shards on two pods, and calls `advance` under each count.
/// At each change a pod is killed: while the old shards close if a look catches that, and else as the new ones open.
fn grow_and_shrink(namespace: &Namespace, spec: Value, mut advance: impl FnMut()) {
    let spec = merged(spec, json!({"shards": 2, "replicas": 2}));
    namespace.apply(&spec);
    // A pod's name starts with its ReplicaSet's.
    let replica_set = |seen: Snapshot| seen.spread().into_keys().next().unwrap().rsplit_once('-').unwrap().0.to_owned();
    let first = replica_set(namespace.settled_with(2));
    advance();
    for shards in [12_u16, 3] {
        namespace.edit(json!({"shards": shards}));
        let first_holder = || {
            let seen = namespace.snapshot();
            let (status, change) = (seen.status(), &seen.status()["resharding"]);
            let has_begun = (change["state"] == "Closing" && change["to"] == shards) || status["shardCount"] == shards;
            let holder = items(&status["shards"]).find_map(|shard| shard["pod"].as_str());
            holder.filter(|_| has_begun).map(str::to_owned)
        };
        let pod = until("the change to begin", first_holder, Option::is_some).unwrap();
        let restarts =
            || namespace.get(&format!("pod/{pod}"))["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap();
        let before = restarts();
        namespace.signal(&pod, "KILL");
        until("the killed worker to restart", restarts, |restarts| *restarts > before);
        assert_eq!(replica_set(namespace.settled_with(shards)), first, "the edit has replaced the pods");
        assert_eq!(stored_state(&spec)["origin"]["shards"], shards);
        advance();
    }
}

fn upload(bucket: &Bucket, objects: std::ops::Range<usize>) {
    let file = |object: usize| {
        (format!("{:03}", object * 379 % 1000), numbered_lines(object, LINES_IN_AN_OBJECT, 0).into_bytes())
    };
    bucket.put_all(objects.map(file));
}

/// At this rate an object takes nearly two seconds, so the source is being read through both changes.
fn slowly() -> Value {
    json!({"limits": {"bytesPerSecond": "2Ki"}})
}

#[test]
fn a_mirror_grows_and_shrinks_under_load_and_kills_and_a_consumer_then_fails_over_exactly() {
    let (namespace, topic, group) = (Namespace::new("reshard"), Topic::new("reshard", PARTITIONS), unique("billing"));
    let (target, flowing) = (topic.remote_copy(), topic.flow_by(PARTITIONS, 120));
    let spec = topic.mirror([syncing(json!({"groups": [group]}))]);
    let committed = || topic.committed(&format!("penstock.{}", topic.name));
    grow_and_shrink(&namespace, spec, || {
        let before = committed();
        until("every partition to move", committed, |now| now.iter().zip(&before).all(|(now, before)| now > before));
    });
    target.assert_exactly(flowing.stop());
    topic.assert_a_lagging_group_fails_over(&group);
    let moves = || namespace.events("Moved");
    until("an Event that says why", moves, |moves| moves.contains("shards, as spec.shards says"));
}

#[test]
fn an_archive_grows_and_shrinks_under_load_and_kills_and_has_each_record_once_and_in_order() {
    let (namespace, topic, bucket) =
        (Namespace::new("reshard"), Topic::new("reshard", PARTITIONS), Bucket::new("reshard"));
    let flowing = topic.flow_by(PARTITIONS, 120);
    let spec = topic.mirror([bucket.sink(namespace.s3_login()), json!({"checkpoint": {"interval": "3s"}})]);
    grow_and_shrink(&namespace, spec, || await_growth(|| bucket.files().len()));
    bucket.assert_exactly(flowing.stop());
}

#[test]
fn a_backfill_grows_and_shrinks_on_the_way_under_kills_and_each_record_arrives_once() {
    const OBJECTS: usize = 200;
    let (namespace, bucket, target) = (Namespace::new("reshard"), Bucket::new("reshard"), Topic::absent("reshard"));
    upload(&bucket, 0..OBJECTS);
    let spec = bucket.backfill(namespace.s3_login(), [target.ordered_sink(), slowly()]);
    grow_and_shrink(&namespace, spec, || await_growth(|| target.read().len()));
    namespace.edit(json!({"limits": null}));
    let end = namespace.until("the end", |seen| seen.is("Succeeded"));
    assert_numbered_lines(&target.values(), (OBJECTS, LINES_IN_AN_OBJECT), OBJECTS);
    assert_eq!(end.status()["progress"]["objects"], OBJECTS);
    assert_eq!(target.describe()["partitions"], 2);
}

#[test]
fn a_watch_grows_and_shrinks_under_load_and_kills_and_reads_nothing_again() {
    const WAVE: usize = 40;
    let (namespace, bucket, target) = (Namespace::new("reshard"), Bucket::new("reshard"), Topic::absent("reshard"));
    let fields = merged(namespace.s3_login(), json!({"watch": {"interval": "1s"}}));
    let mut objects = 0;
    grow_and_shrink(&namespace, bucket.backfill(fields, [target.ordered_sink(), slowly()]), || {
        let before = target.read().len();
        upload(&bucket, objects..objects + WAVE);
        objects += WAVE;
        // With this many, the ledger has an object to hand on.
        until("more lines", || target.read().len(), |count| *count > before + 2 * LINES_IN_AN_OBJECT);
    });
    namespace.edit(json!({"limits": null}));
    until("every line", || target.read().len(), |count| *count >= objects * LINES_IN_AN_OBJECT);
    namespace.scale(0);
    namespace.at_rest();
    assert_numbered_lines(&target.values(), (objects, LINES_IN_AN_OBJECT), objects);
}

#[test]
fn a_suspended_pipeline_reshards_without_moving_a_record_and_goes_back_to_no_pods() {
    let (namespace, topic) = (Namespace::new("asleep"), Topic::new("asleep", 3));
    let spec = topic.mirror([]);
    (0..3).for_each(|partition| topic.say(partition, "a"));
    namespace.apply(&spec);
    topic.copy().await_words("a | a | a");
    namespace.settled_with(2);
    namespace.plugin(&["suspend"]);
    namespace.at_rest();
    (0..3).for_each(|partition| topic.say(partition, "b"));

    namespace.edit(json!({"shards": 5}));
    until("the sink to have the new count", || stored_state(&spec)["origin"].clone(), |origin| origin["shards"] == 5);
    namespace.until("the new count and no pods", |seen| {
        let status = seen.status();
        seen.is("Suspended") && status["replicas"] == 0 && status["shardCount"] == 5 && status["resharding"].is_null()
    });
    assert_eq!(topic.copy().words(), "a | a | a");
    namespace.plugin(&["resume"]);
    topic.copy().await_words("a b | a b | a b");
}
