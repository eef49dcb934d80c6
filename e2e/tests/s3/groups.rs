//! `backup.groups` and `restore.groups`.

use jiff::Timestamp;

use crate::support::*;

fn backup(topic: &Topic, bucket: &Bucket, groups: Value) -> Value {
    let fields = json!({"prefix": "backup", "format": "Envelope", "backup": {"groups": groups}});
    topic.mirror([bucket.sink(fields), json!({"checkpoint": {"interval": "300ms"}})])
}

/// Into `<stem>.<topic>`, in the second cluster.
fn restore(bucket: &Bucket, stem: &str, part: Value) -> Value {
    let sink = json!({"bootstrapServers": [lab("KAFKA_SECOND_BOOTSTRAP")], "topic": format!("{stem}.{{topic}}")});
    let settings = json!({"id": unique(stem), "shards": 2, "checkpoint": {"interval": "100ms"}});
    let files = json!({"prefix": "backup", "format": "Envelope", "restore": part});
    bucket.backfill(files, [settings, json!({"sink": {"stdout": null, "kafka": sink}})])
}

fn restored(topic: &Topic, stem: &str) -> Topic {
    topic.named(format!("{stem}.{}", topic.name)).remote()
}

fn await_history(bucket: &Bucket, offsets: &str) {
    let pages =
        || Vec::from_iter(bucket.keys().iter().filter(|key| key.contains("/groups/")).map(|key| bucket.text(key)));
    until("the offsets to be backed up", pages, |pages| pages.iter().any(|page| page.contains(offsets)));
}

#[test]
fn each_group_is_put_at_its_next_record_as_of_until_and_through_a_kill() {
    let (topic, bucket, stem) = (Topic::new("groups", 3), Bucket::new("groups"), unique("app"));
    let [behind, caught_up, unnamed] = ["behind", "caught-up", "unnamed"].map(|name| format!("{stem}.{name}"));
    let await_files = |count: usize| until("a file", || bucket.files().len(), |files| *files >= count);
    let commit_all =
        |group: &str, offsets: [i64; 3]| (0..).zip(offsets).for_each(|(index, at)| topic.commit(group, index, at));
    let transact = |words: [&str; 3], transaction: &str| {
        topic.ask("produce", json!({"records": words.map(|word| record(0, word)), "transaction": transaction}));
    };
    // Partition 0 has gaps, 1 has only records from after the time, and 2 has none.
    transact(["x", "y", "z"], "abort");
    transact(["a", "b", "c"], "commit");
    commit_all(&behind, [5, 0, 0]);
    commit_all(&caught_up, [8, 0, 0]);
    commit_all(&unnamed, [6, 0, 0]);
    let spec = backup(&topic, &bucket, json!([format!("{stem}\\..*")]));
    let run = Run::start(&spec);
    await_files(1);
    await_history(&bucket, r#"{"0":8,"#);
    let time = Timestamp::from_millisecond(Timestamp::now().as_millisecond() + 1).unwrap();
    drop(run);

    let _backup = Run::start(&spec);
    transact(["d", "e", "f"], "commit");
    await_files(2);
    transact(["g", "h", "i"], "commit");
    await_files(3);
    topic.ask("produce", json!({"records": (["p", "q"].map(|word| record(1, word))), "transaction": "commit"}));
    await_files(4);
    commit_all(&behind, [13, 1, 0]);
    await_history(&bucket, r#"{"0":13,"1":1,"#);

    let groups = [&behind, &caught_up];
    let (now, proxy) = (restored(&topic, "now"), StoreProxy::start());
    let spec = restore(&bucket, "now", json!({"groups": groups}));
    // The first request is for its header, when the chain is proven.
    let (last, mut requests) = (bucket.files()[2].rsplit('/').next().unwrap().to_owned(), 0);
    proxy.set(move |head| {
        requests += usize::from(head.contains(&last));
        if requests > 1 && head.contains(&last) { Fate::Hold } else { Fate::Pass }
    });
    let killed = Run::start(&merged(spec.clone(), json!({"source": {"s3": {"endpoint": proxy.endpoint}}})));
    proxy.await_catch();
    let words = || now.try_to("ends", json!({})).map(|_| now.words()).unwrap_or_default();
    until("some records", words, |words| words.starts_with("a b c"));
    drop(killed);
    Run::finish(&spec);
    assert_eq!([now.unread(&behind).join(" "), now.unread(&caught_up).join(" ")], ["h i q", "d e f g h i p q"]);
    assert_eq!([now.committed(&behind)[2], now.committed(&unnamed)[0]], [0, -1]);
    assert_eq!(now.consume(&behind, 3), ["h", "i", "q"]);
    Run::finish(&spec);
    assert!(now.unread(&behind).is_empty(), "a finished restore has moved a group again");

    let then = restored(&topic, "then");
    Run::finish(&restore(&bucket, "then", json!({"groups": groups, "until": time})));
    assert_eq!([then.words(), then.unread(&behind).join(" "), then.unread(&caught_up).join(" ")], ["a b c", "b c", ""]);
    assert_eq!(then.committed(&caught_up), [3, 0, 0]);
}

#[test]
fn a_restore_waits_for_a_groups_members_to_leave_and_refuses_a_group_that_was_not_kept() {
    let (topic, bucket, group) = (Topic::new("members", 1), Bucket::new("members"), unique("billing"));
    topic.say(0, "a b c");
    topic.commit(&group, 0, 2);
    let log = Run::finish(&merged(backup(&topic, &bucket, json!([group, "biling"])), bounded()));
    assert_mentions(&log, &[r#"no group that this login may describe matches "biling""#]);
    let misspelt = Run::start(&restore(&bucket, "dr", json!({"groups": [group, "biling"]}))).exits(1);
    assert_mentions(&misspelt, &[r#"no offsets of a group that matches "biling""#]);

    let other = Topic::absent("other").remote().create(1, json!({}));
    // kcat gives up on a topic that its broker does not know yet.
    other.say(0, "x");
    let member = other.join(&group);
    let mut run = Run::start(&restore(&bucket, "dr", json!({"groups": [group]})));
    run.await_log(&["while it has members"]);
    assert_eq!(restored(&topic, "dr").ask("ends", json!({})), json!([0]));
    drop(member);
    run.exits(0);
    assert_eq!(restored(&topic, "dr").unread(&group), ["c"]);
}

#[test]
fn a_group_does_not_pass_records_that_another_producer_has_written_to_the_target() {
    let (topic, bucket, group) = (Topic::new("mixed", 2), Bucket::new("mixed"), unique("billing"));
    for partition in 0..2 {
        topic.say(partition, "a b c");
        topic.commit(&group, partition, 2);
    }
    Run::finish(&merged(backup(&topic, &bucket, json!([group])), bounded()));
    let target = restored(&topic, "dr").create(2, json!({}));
    target.say(0, "live");
    let log =
        Run::finish(&Run::answering(&restore(&bucket, "dr", json!({"groups": [group]})), json!({"action": "Skip"})));
    assert_mentions(&log, &["stays at offset 0"]);
    assert_eq!(target.unread(&group).join(" "), "live a b c c");
}
