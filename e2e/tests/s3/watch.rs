use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::*;

fn watching(source: &Bucket, fields: Value, patches: impl IntoIterator<Item = Value>) -> Value {
    let quick = json!({"checkpoint": {"interval": "200ms"}});
    source.backfill(merged(json!({"watch": {"interval": "1s"}}), fields), [quick].into_iter().chain(patches))
}

fn into(target: &Bucket) -> [Value; 2] {
    [json!({"sink": {"stdout": null}}), target.sink(json!({}))]
}

#[track_caller]
fn await_lines(target: &Bucket, expected: &str) {
    until(&format!("the lines {expected}"), || target.lines().join(" "), |lines| lines == expected);
}

fn segments(target: &Bucket) -> Vec<String> {
    target.keys().into_iter().filter(|key| key.contains("/segments/")).collect()
}

fn is_later_page(head: &str) -> bool {
    head.contains("continuation-token") || head.contains("start-after")
}

/// Counts the listings that begin from now on.
fn count_listings(proxy: &StoreProxy) -> impl Fn() -> usize + use<> {
    let count = Arc::new(AtomicUsize::new(0));
    let counted = count.clone();
    proxy.set(move |head| {
        counted.fetch_add(usize::from(head.contains("list-type=2") && !is_later_page(head)), Ordering::Relaxed);
        Fate::Pass
    });
    move || count.load(Ordering::Relaxed)
}

#[test]
fn each_arriving_object_is_read_once_whatever_its_name_until_it_is_forgotten_or_rewound() {
    let (source, target, proxy) = (Bucket::new("arrive"), Bucket::new("arrive"), StoreProxy::start());
    let spec = watching(&source, json!({"endpoint": proxy.endpoint}), into(&target));
    let (run, finish_upload) = (Run::start(&spec), source.begin_upload("c", "4"));
    run.await_log(&["shard is Running"]);
    source.put_all([("m", "1\n2"), ("no records", "\n")].map(|(key, body)| (key.to_owned(), body.into())));
    await_lines(&target, "1 2");
    source.put("a", "3");
    await_lines(&target, "1 2 3");
    drop(run);

    finish_upload();
    source.delete("a");
    let run = Run::start(&spec);
    await_lines(&target, "1 2 3 4");
    source.put("a", "3");
    await_lines(&target, "1 2 3 4 3");
    proxy.when(&["get ", "/gone?"], Fate::Hold);
    source.put("gone", "9");
    proxy.await_catch();
    source.delete("gone");
    proxy.heal();
    run.await_log(&["ObjectsGone", "first gone"]);
    run.stop();

    let run = Run::start(&merged(spec, json!({"rewind": {"id": "all", "to": {"position": "Earliest"}}})));
    await_lines(&target, "1 2 3 4 3 3 4 1 2");
    run.stop();
}

#[test]
fn a_watched_object_that_is_replaced_stops_its_shard_and_a_skip_leaves_it_unread() {
    let (source, topic) = (Bucket::new("replaced"), Topic::new("replaced", 1));
    let spec = watching(&source, json!({}), [topic.sink()]);
    source.put("a", "1");
    let mut run = Run::start(&spec);
    topic.await_words("1");
    source.put("a", "2");
    assert_mentions(&run.exits(3), &["SourceChanged", "object a was replaced after it had been read"]);
    source.put("b", "3");
    let skipping = Run::answering(&spec, json!({"action": "Skip"}));
    let run = Run::start(&skipping);
    topic.await_words("1 3");
    run.stop();
    source.put("c", "4");
    let mut run = Run::start(&skipping);
    topic.await_words("1 3 4");
    source.put("a", "5");
    assert_mentions(&run.exits(3), &["SourceChanged"]);

    let checkpoints = topic.named(format!("penstock.{}.checkpoints", source.name));
    let name = topic.named(&source.name).checkpoint()["positions"]["objects"]["ledger"][0].clone();
    let key = bytes(format!("segment/{}", name.as_str().unwrap()));
    checkpoints.produce([json!({"partition": 1, "key": key, "value": null})]);
    assert_mentions(&Run::start(&skipping).exits(3), &["CheckpointUnreadable", "is missing"]);
    assert_eq!(topic.words(), "1 3 4");
}

#[test]
fn a_fenced_watcher_leaves_the_ledger_alone_and_a_damaged_one_needs_a_reset() {
    let (source, target, proxy) = (Bucket::new("ledger"), Bucket::new("ledger"), StoreProxy::start());
    let spec = watching(&source, json!({}), into(&target));
    source.put("a", "1");
    let mut fenced = Run::start(&merged(spec.clone(), target.sink(json!({"endpoint": proxy.endpoint}))));
    until("a settled commit", || (target.lines().len(), target.staged().len()), |counts| *counts == (1, 0));
    let first = segments(&target);
    proxy.when(&["put ", "/0/manifest"], Fate::Hold);
    source.put("b", "2");
    proxy.await_catch();
    assert_eq!(segments(&target).len(), 2, "one is written, to take the place of the first");
    source.delete("b");
    let successor = Run::start(&spec);
    until("the unnamed segment to be removed", || segments(&target), |left| *left == first);
    proxy.heal();
    assert_mentions(&fenced.exits(3), &["OwnedElsewhere"]);
    assert_eq!(segments(&target), first);
    source.put("c", "3");
    await_lines(&target, "1 3");
    successor.stop();

    let [segment] = &segments(&target)[..] else { panic!("the two marks are in one segment") };
    target.put(segment, &target.get(segment)[..24]);
    assert_mentions(&Run::start(&spec).exits(3), &["CheckpointUnreadable", "is damaged"]);
    let _run = Run::start(&Run::answering(&spec, json!({"action": "Reset", "to": {"position": "Earliest"}})));
    await_lines(&target, "1 3 1 3");
}

#[test]
fn a_watch_forgets_nothing_when_a_listing_fails_half_way() {
    let (source, proxy) = (Bucket::new("halfway"), StoreProxy::start());
    source.put_all((0..1100).map(|number| (format!("{number:060}"), number.to_string().into())));
    let run = Run::start(&watching(&source, json!({"endpoint": proxy.endpoint}), []));
    run.await_log(&["shard is Running"]);
    until("the backlog", || run.printed(), |count| *count >= 1100);
    proxy.set(|head| if is_later_page(head) { Fate::Refuse(403, "AccessDenied") } else { Fate::Pass });
    run.await_log(&["AccessDenied"]);
    let listings = count_listings(&proxy);
    source.put("0", "1100");
    until("two more listings", listings, |count| *count >= 2);
    until("the new object", || run.printed(), |count| *count > 1100);
    assert_eq!(run.values(), Vec::from_iter((0..=1100).map(|number| number.to_string())));
}

#[test]
fn watching_shards_share_their_listings_and_turns_and_those_with_no_object_stay_closed() {
    let (source, proxy) = (Bucket::new("shared"), StoreProxy::start());
    let fields = json!({"endpoint": proxy.endpoint, "splitBy": "Directory"});
    let run = Run::start(&watching(&source, fields, [json!({"shards": 16, "limits": {"bufferBytes": "8Mi"}})]));
    let files = |name: &'static str| (0..6).map(move |directory| (format!("{directory}/{name}"), b"1".to_vec()));
    source.put_all(files("b"));
    until("the first files", || run.printed(), |count| *count == 6);
    let (listings, began) = (count_listings(&proxy), std::time::Instant::now());
    source.put_all(files("a"));
    until("the second files", || run.printed(), |count| *count == 12);
    let count = until("three listings", listings, |count| *count >= 3);
    assert!(count as u64 <= began.elapsed().as_secs() + 1, "{count} listings in {:?}", began.elapsed());
    let shards = (0..6).map(|directory| penstock::model::shard_of_key(&directory.to_string(), 16).0).chain([0]);
    assert_eq!(run.log().matches("shard is Running").count(), std::collections::BTreeSet::from_iter(shards).len());
}

#[test]
fn a_bad_record_is_still_the_one_skipped_when_an_earlier_key_arrives_in_a_watch() {
    let (source, proxy) = (Bucket::new("refused"), StoreProxy::start());
    let topic = Topic::absent("refused").create(1, json!({"min.compaction.lag.ms": "9999999"}));
    let fields = json!({"endpoint": proxy.endpoint, "watch": {"interval": "1h"}});
    let keyed = json!({"transform": {"vrl": "if . != 0 { %key = encode_json(.) }\nassert!(. != -1)"}});
    let spec = watching(&source, fields, [topic.sink(), keyed]);

    // The topic turns compacted behind the worker's back, so only the broker refuses the record with no key.
    source.put("a", "9");
    source.put("m", "1\n0\n2");
    proxy.when(&["/m?"], Fate::Hold);
    let run = Run::start(&merged(spec.clone(), json!({"onBadRecord": {"action": "Skip"}})));
    topic.await_words("9");
    topic.ask("configure", json!({"configs": {"cleanup.policy": "compact"}}));
    until("the new policy", || topic.describe(), |shape| shape["configs"]["cleanup.policy"] == "compact");
    // The listing after the refusal waits for an earlier key.
    proxy.when(&["list-type=2"], Fate::Hold);
    proxy.await_catch();
    source.put("l", "3\n4\n5");
    proxy.heal();
    topic.await_words("9 3 4 5 1 2");
    run.stop();

    source.put("k", "-1\n6");
    let skipping = Run::answering(&spec, json!({"action": "Skip"}));
    source.put("j", "7");
    let _run = Run::start(&skipping);
    topic.await_words("9 3 4 5 1 2 6 7");
}

#[test]
fn a_watched_backup_gives_its_new_files_to_their_partitions() {
    let (topic, backup) = (Topic::new("follow", 2), Bucket::new("follow"));
    let quick = json!({"checkpoint": {"interval": "200ms"}});
    let _backing_up = Run::start(&topic.mirror([backup.sink(json!({"format": "Envelope"})), quick]));
    let copy = [topic.sink(), sink(json!({"topic": "dr.{topic}"}))];
    let _following = Run::start(&watching(&backup, json!({"format": "Envelope"}), copy));
    for (words, expected) in [(["a b", "c"], "a b | c"), (["d", "e"], "a b d | c e")] {
        (0..).zip(words).for_each(|(partition, words)| topic.say(partition, words));
        topic.copy().await_words(expected);
    }
}
