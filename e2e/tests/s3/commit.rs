use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

fn archive(topic: &Topic, bucket: &Bucket, endpoint: &str, patches: impl IntoIterator<Item = Value>) -> Value {
    let sink = bucket.sink(json!({"endpoint": endpoint, "path": "{partition}/"}));
    topic.mirror([sink, json!({"shards": 1, "checkpoint": {"interval": "200ms"}})].into_iter().chain(patches))
}

/// Catches the request with this number, counted from the first that stages a file, and all after it.
/// Sets `committed` if one of those that reach the store writes the manifest.
fn from_step(step: usize, fate: Fate, committed: Arc<AtomicBool>) -> impl FnMut(&str) -> Fate {
    let mut seen = 0;
    move |head| {
        let is_write = head.starts_with("put ") || head.starts_with("delete ");
        seen += usize::from(is_write && (seen > 0 || head.contains("/staged/")));
        let fate = match seen.cmp(&step) {
            _ if !is_write || seen == 0 => return Fate::Pass,
            std::cmp::Ordering::Less => Fate::Pass,
            std::cmp::Ordering::Equal => fate,
            std::cmp::Ordering::Greater => Fate::LoseRequest,
        };
        committed.fetch_or(fate != Fate::LoseRequest && head.contains("/0/manifest"), Ordering::Relaxed);
        fate
    }
}

#[test]
fn a_crash_at_each_step_of_the_commit_leaves_every_record_once_and_nothing_staged() {
    let (topic, bucket, proxy) = (Topic::new("steps", 2), Bucket::new("steps"), StoreProxy::start());
    // Under a shorter interval the first cut comes at once, perhaps between the two partitions' records.
    let slow = json!({"checkpoint": {"interval": "4s"}});
    let mut total = 0;
    // Two files: stage both, write the manifest, copy both, clear the manifest, delete both. Before and after each.
    for (step, fate) in (1..=8).flat_map(|step| [(step, Fate::LoseRequest), (step, Fate::LoseAnswer)]) {
        topic.feed(2, total..total + 10);
        let committed = Arc::new(AtomicBool::new(false));
        proxy.set(from_step(step, fate, Arc::clone(&committed)));
        let crashing = Run::start(&archive(&topic, &bucket, &proxy.endpoint, [slow.clone()]));
        proxy.await_catch();
        drop(crashing);
        let published = bucket.numbers().len() as u64;
        assert!(
            committed.load(Ordering::Relaxed) || published == total,
            "a file showed before its commit, at step {step}"
        );
        total += 10;

        let successor = Run::start(&archive(&topic, &bucket, &lab("S3_ENDPOINT"), []));
        successor.await_log(&["Running"]);
        bucket.assert_exactly(total);
        successor.stop();
        assert_eq!(bucket.staged(), [""; 0], "step {step}, {fate:?}");
    }
}

#[test]
fn a_frozen_writer_that_is_thawed_after_a_takeover_adds_nothing() {
    for frozen_at in [&["put ", "/staged/"][..], &["put ", "/0/manifest"], &["put ", "x-amz-copy-source"]] {
        let (topic, bucket, proxy) = (Topic::new("frozen", 1), Bucket::new("frozen"), StoreProxy::start());
        let mut zombie = Run::start(&archive(&topic, &bucket, &proxy.endpoint, []));
        topic.feed(1, 0..10);
        bucket.assert_exactly(10);
        until("the commit to end", || bucket.staged(), Vec::is_empty);
        proxy.when(frozen_at, Fate::Hold);
        topic.feed(1, 10..20);
        proxy.await_catch();
        zombie.signal("STOP");

        let _owner = Run::start(&archive(&topic, &bucket, &lab("S3_ENDPOINT"), []));
        topic.feed(1, 20..30);
        bucket.assert_exactly(30);
        proxy.heal();
        zombie.signal("CONT");
        assert_mentions(&zombie.exits(3), &["OwnedElsewhere"]);
        until("the owner to sweep", || bucket.staged(), Vec::is_empty);
        bucket.assert_exactly(30);
    }
}

#[test]
fn throttling_server_errors_and_lost_answers_cost_no_record() {
    let (topic, bucket, proxy) = (Topic::new("flaky", 2), Bucket::new("flaky"), StoreProxy::start());
    let fates = [Fate::Refuse(503, "SlowDown"), Fate::Refuse(500, "InternalError"), Fate::Disconnect];
    let (mut requests, flowing) = (0, topic.flow(2));
    proxy.set(move |head| {
        requests += 1;
        if requests % 4 == 0 && !head.contains("probe") { fates[requests / 4 % 3] } else { Fate::Pass }
    });
    let _run = Run::start(&archive(&topic, &bucket, &proxy.endpoint, []));
    until("many faults", || proxy.disturbed(), |count| *count >= 24);
    bucket.assert_exactly(flowing.stop());
}

#[test]
fn a_bounded_pipeline_does_not_end_while_its_last_files_are_unpublished() {
    let (topic, bucket, proxy) = (Topic::new("last", 1), Bucket::new("last"), StoreProxy::start());
    topic.feed(1, 0..10);
    proxy.when(&["x-amz-copy-source"], Fate::Refuse(403, "AccessDenied"));
    let mut run = Run::start(&archive(&topic, &bucket, &proxy.endpoint, [bounded()]));
    run.await_log(&["AccessDenied", "publishing", "reason="]);
    proxy.heal();
    run.exits(0);
    assert_eq!(bucket.numbers().len(), 10);
}

#[test]
fn a_store_that_ignores_either_condition_is_refused() {
    for (header, name) in [(&["if-none-match:"], "If-None-Match"), (&["if-match:"], "If-Match")] {
        let (topic, bucket, proxy) = (Topic::absent("lax"), Bucket::new("lax"), StoreProxy::start());
        proxy.when(header, Fate::IgnoreCondition);
        assert_mentions(
            &Run::start(&archive(&topic, &bucket, &proxy.endpoint, [])).exits(2),
            &[&format!("ignores {name} on writes")],
        );
        assert_eq!(bucket.keys(), [""; 0]);
    }
}
