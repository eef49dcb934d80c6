//! `make upgrade`: this build goes on from the last release's running Pipelines, and every record is counted.

#[allow(dead_code, unused_imports)]
#[path = "tests/support/mod.rs"]
mod support;

use support::*;

const PARTITIONS: u32 = 3;
const LINES_IN_AN_OBJECT: usize = 50;

/// A mirror, an archive and a backup of one topic that is being fed, and a watch of a bucket.
struct Routes {
    topic: Topic,
    flowing: Flowing,
    group: String,
    archive: Bucket,
    backup: Bucket,
    arrivals: Bucket,
    arrived: Topic,
    objects: usize,
}

impl Routes {
    fn new() -> Self {
        let (topic, group) = (Topic::new("upgrade", PARTITIONS), unique("billing"));
        let [archive, backup, arrivals] = ["archive", "backup", "arrivals"].map(Bucket::new);
        let (flowing, arrived) = (topic.flow(PARTITIONS), Topic::absent("arrived"));
        Self { topic, flowing, group, archive, backup, arrivals, arrived, objects: 0 }
    }

    /// `login` has further fields of each bucket.
    fn specs(&self, login: &Value) -> [Value; 4] {
        let files = |bucket: &Bucket, fields: Value| {
            let own = json!({"id": bucket.name, "checkpoint": {"interval": "2s"}});
            self.topic.mirror([own, bucket.sink(merged(login.clone(), fields))])
        };
        let watch = merged(login.clone(), json!({"watch": {"interval": "1s"}}));
        [
            self.topic.mirror([syncing(json!({"groups": [self.group]}))]),
            files(&self.archive, json!({})),
            files(&self.backup, json!({"format": "Envelope"})),
            self.arrivals.backfill(watch, [self.arrived.sink(), json!({"shards": 2})]),
        ]
    }

    /// Returns once each route has written more.
    fn await_progress(&mut self) {
        let ends = |topic: &Topic| topic.read().len();
        let outputs = |routes: &Self| {
            let files = [&routes.archive, &routes.backup].map(|bucket| bucket.files().len());
            [ends(&routes.topic.remote_copy()), files[0], files[1], ends(&routes.arrived)]
        };
        let before = outputs(self);
        for object in self.objects..self.objects + 10 {
            self.arrivals.put(&format!("{:03}", object * 379 % 1000), numbered_lines(object, LINES_IN_AN_OBJECT, 0));
        }
        self.objects += 10;
        until("more output", || outputs(self), |now| now.iter().zip(before).all(|(now, before)| *now > before));
    }

    fn count_every_record(self) {
        let total = self.flowing.stop();
        let mirrored = self.topic.remote_copy();
        mirrored.assert_exactly(total);
        self.archive.assert_exactly(total);

        (0..PARTITIONS as i32).for_each(|partition| self.topic.commit(&self.group, partition, 100));
        let unread = self.topic.unread(&self.group);
        let translated = || mirrored.committed(&self.group).iter().all(|offset| *offset >= 0);
        until("the group to follow", || translated() && mirrored.unread(&self.group) == unread, |follows| *follows);

        let records = || self.backup.lines().iter().filter(|line| line.starts_with("{\"offset")).count() as u64;
        until("the backup", records, |count| *count >= total);
        let restored = Topic::absent("restored");
        Run::finish(&self.backup.backfill(
            json!({"format": "Envelope", "restore": {}}),
            [restored.sink(), sink(json!({"partitioning": "Preserve"}))],
        ));
        restored.assert_exactly(total);

        let lines = String::from_iter((0..self.objects).map(|object| numbered_lines(object, LINES_IN_AN_OBJECT, 0)));
        let mut expected = Vec::from_iter(lines.lines());
        let records = until("every line", || self.arrived.read(), |records| records.len() >= expected.len());
        let mut arrived = Vec::from_iter(records.iter().map(|record| text(&record["value"])));
        arrived.sort_unstable();
        expected.sort_unstable();
        assert_eq!(arrived, expected);
        println!("{total} records on each of three routes, and {} lines, came once each", arrived.len());
    }
}

fn released(path: &str) -> String {
    std::path::absolute(format!("{}/{path}", lab("LAST_RELEASE"))).unwrap().display().to_string()
}

#[test]
fn under_run_after_a_stop_and_after_a_crash() {
    for signal in ["TERM", "KILL"] {
        let mut routes = Routes::new();
        let specs = routes.specs(&json!({}));
        let old = specs.each_ref().map(|spec| Run::of_program(&released("penstock"), spec, &[]));
        routes.await_progress();
        for mut run in old {
            run.signal(signal);
            run.ended();
        }
        let new = specs.each_ref().map(Run::start);
        routes.await_progress();
        routes.count_every_record();
        for log in new.map(Run::stop) {
            assert!(!log.contains("ERROR"), "{log}");
        }
    }
}

#[test]
fn its_offset_maps_and_its_ledger_come_through_reshards() {
    let mut routes = Routes::new();
    let specs = routes.specs(&json!({}));
    let mut runs = specs.each_ref().map(|spec| Run::of_program(&released("penstock"), spec, &[]));
    routes.await_progress();
    // The watch keeps a slice for each of its first two shards, so only the second count merges their ledgers.
    for shards in [5, 1] {
        for run in runs {
            run.stop();
        }
        runs = specs.each_ref().map(|spec| Run::resharded(spec, shards));
        routes.await_progress();
    }
    routes.count_every_record();
    for log in runs.map(Run::stop) {
        assert!(!log.contains("ERROR"), "{log}");
    }
}

#[test]
fn a_frozen_worker_that_wakes_after_a_reshard_writes_nothing() {
    wake_after_a_reshard(5, |mut mirror| {
        // It keeps refusing a checkpoint topic that has grown, and so never reads what is stored there.
        let refuses = |log: &str, shard: &str| {
            log.lines().any(|line| line.contains("has 6 partitions, but 2 shards need 3") && line.contains(shard))
        };
        until("both shards to refuse", || mirror.log(), |log| refuses(log, "shard=0") && refuses(log, "shard=1"));
        mirror.signal("KILL");
        mirror.ended();
    });
    wake_after_a_reshard(1, stops_at_the_format);
}

fn stops_at_the_format(mut zombie: Run) {
    assert_mentions(&zombie.exits(3), &["format version 2"]);
}

fn wake_after_a_reshard(shards: u16, see_mirror_end: fn(Run)) {
    let (topic, bucket) = (Topic::new("zombie", PARTITIONS), Bucket::new("zombie"));
    let archive = [json!({"id": bucket.name, "checkpoint": {"interval": "1s"}}), bucket.sink(json!({}))];
    let (specs, flowing) = ([topic.mirror([]), topic.mirror(archive)], topic.flow(PARTITIONS));
    let outputs = || [topic.copy().read().len(), bucket.files().len()];
    let deliver = |total: u64| {
        let runs = specs.each_ref().map(|spec| Run::resharded(spec, shards));
        topic.copy().assert_exactly(total);
        bucket.assert_exactly(total);
        for run in runs {
            run.stop();
        }
    };
    let zombies = specs.each_ref().map(|spec| Run::of_program(&released("penstock"), spec, &[]));
    until("output in both sinks", outputs, |counts| !counts.contains(&0));
    zombies.iter().for_each(|zombie| zombie.signal("STOP"));
    let total = flowing.stop();
    deliver(total);

    // Nobody else is running, and there are records for them to take.
    topic.feed(PARTITIONS, total..total + 600);
    let before = (outputs(), specs.each_ref().map(stored_state));
    for (zombie, see_end) in zombies.into_iter().zip([see_mirror_end, stops_at_the_format]) {
        zombie.signal("CONT");
        see_end(zombie);
    }
    assert_eq!((outputs(), specs.each_ref().map(stored_state)), before);
    deliver(total + 600);
}

#[test]
fn a_restore_that_was_under_way_goes_on() {
    let (topic, bucket, restored) = (Topic::new("midway", 1), Bucket::new("midway"), Topic::absent("restored"));
    let old = |spec: &Value, code: i32| Run::of_program(&released("penstock"), spec, &[]).exits(code);
    let words = format!("a b {} c", "x".repeat(2000));
    topic.say(0, &words);
    let backup = topic.mirror([bounded(), bucket.sink(json!({"format": "Envelope"}))]);
    old(&backup, 0);
    old(&merged(backup, json!({"rewind": {"id": "again", "to": {"position": "Earliest"}}})), 0);

    let restore = bucket.backfill(json!({"format": "Envelope", "restore": {}}), [restored.sink()]);
    old(&merged(restore.clone(), json!({"limits": {"recordBytes": "1Ki"}})), 3);
    assert_eq!(restored.words(), "a b");
    Run::finish(&restore);
    assert_eq!(restored.words(), words);
}

#[test]
fn on_the_cluster_with_helm() {
    let install = |chart: &str, tag: &str| {
        let (release, tag) = (["upgrade", "--install", "penstock", chart, "--wait"], format!("image.tag={tag}"));
        let options = ["--namespace", OPERATOR_NAMESPACE, "--create-namespace", "--set-string", &tag];
        command("helm", &[&release[..], &options].concat());
    };
    command("e2e/image/archive.sh", &[&released("penstock"), &released("image.tar"), "localhost/penstock:released"]);
    command("ctr", &["-n", "k8s.io", "images", "import", &released("image.tar")]);
    install(&released("charts/penstock"), "released");

    let first = Namespace::new("upgrade");
    let namespaces = [first.beside("upgrade"), first.beside("upgrade"), first.beside("upgrade"), first];
    let mut routes = Routes::new();
    let logins = namespaces.each_ref().map(Namespace::s3_login);
    namespaces.iter().zip(routes.specs(&logins[0])).for_each(|(namespace, spec)| namespace.apply(&spec));
    namespaces[0].scale(2);
    routes.await_progress();
    let old = namespaces.each_ref().map(|namespace| namespace.settled().spread());

    install("charts/penstock", std::fs::read_to_string(format!("{}/image", lab("LAB_STATE"))).unwrap().trim());
    for (namespace, old) in namespaces.iter().zip(&old) {
        let is_new = |seen: &Snapshot| seen.spread().keys().all(|pod| !old.contains_key(pod));
        namespace.until("new pods", |seen| seen.reason() == "Running" && is_new(seen));
    }
    routes.await_progress();
    routes.count_every_record();
    assert!(namespaces.iter().all(|namespace| !namespace.settled().is("Degraded")));
}
