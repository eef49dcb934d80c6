//! Consumer groups.

use std::process::{Child, Command, Stdio};

use super::*;

/// A patch that mirrors into the second cluster, and syncs groups every second.
pub fn syncing(groups: Value) -> Value {
    let groups = merged(groups, json!({"interval": "1s"}));
    sink(json!({"bootstrapServers": [lab("KAFKA_SECOND_BOOTSTRAP")], "syncGroups": groups}))
}

/// A kcat process that is a member of a group, until it is dropped.
pub struct Member(Child);

impl Drop for Member {
    fn drop(&mut self) {
        let _ = attempt("kill", &[&self.0.id().to_string()], b"");
        let _ = self.0.wait();
    }
}

impl Topic {
    /// The target of a mirror that is [`syncing`].
    pub fn remote_copy(&self) -> Self {
        self.copy().remote()
    }

    pub fn commit(&self, group: &str, partition: i32, offset: i64) {
        self.ask("commit", json!({"group": group, "partition": partition, "offset": offset}));
    }

    /// For each partition. -1 is none.
    pub fn committed(&self, group: &str) -> Vec<i64> {
        serde_json::from_value(self.ask("committed", json!({"group": group}))).unwrap()
    }

    /// The values from the group's offsets on.
    pub fn unread(&self, group: &str) -> Vec<String> {
        let committed = self.committed(group);
        let is_unread = |record: &Value| {
            record["offset"].as_i64() >= Some(committed[record["partition"].as_u64().unwrap() as usize])
        };
        self.read().into_iter().filter(is_unread).map(|record| text(&record["value"])).collect()
    }

    /// Joins the group, reads that many records, commits and leaves. Gives their values in the order of partition and offset.
    pub fn consume(&self, group: &str, count: usize) -> Vec<String> {
        items(&self.ask("consume", json!({"group": group, "count": count}))).map(text).collect()
    }

    /// Puts a synced group at another share of each partition's history. On the remote copy it must then read just the rest.
    #[track_caller]
    pub fn assert_a_lagging_group_fails_over(&self, group: &str) {
        let ends: Vec<i64> = serde_json::from_value(self.ask("ends", json!({}))).unwrap();
        let shares = ends.len() as i64 + 1;
        for (partition, end) in (0_i32..).zip(ends) {
            self.commit(group, partition, end * i64::from(partition + 1) / shares);
        }
        let (target, expected) = (self.remote_copy(), self.unread(group));
        let follows = || target.committed(group).iter().all(|offset| *offset >= 0) && target.unread(group) == expected;
        until("the group to stand at the same records", follows, |follows| *follows);
        assert!(target.consume(group, expected.len()) == expected, "its consumer has read other records");
    }

    /// Returns once it has been given partitions. It commits nothing.
    pub fn join(&self, group: &str) -> Member {
        let mut kcat = Command::new("kcat");
        kcat.args(["-b", &self.bootstrap, "-G", group, "-X", "enable.auto.offset.store=false", &self.name]);
        let log = tempfile::NamedTempFile::new().unwrap();
        let member = Member(kcat.stdout(Stdio::null()).stderr(log.reopen().unwrap()).spawn().unwrap());
        until("kcat to join", || std::fs::read_to_string(&log).unwrap(), |log| log.contains("assigned: "));
        member
    }
}

/// A topic of one name in both clusters, and the specs of its two-way mirror.
pub struct Pair {
    /// East, and then west.
    pub sides: [Topic; 2],
    /// Each reads the side with its index.
    pub specs: [Value; 2],
    pub group: String,
}

impl Pair {
    /// The topic exists only in the east.
    pub fn new(east: Topic) -> Self {
        let (sides, group) = ([east.clone(), east.remote()], unique("billing"));
        let ids = ["out", "back"].map(|way| format!("{}-{way}", east.name));
        let specs = [0, 1].map(|from| {
            let to = json!({
                "bootstrapServers": [sides[1 - from].bootstrap], "topic": null, "reverseOf": ids[1 - from],
                "syncGroups": {"groups": [group], "interval": "1s"},
            });
            sides[from].mirror([json!({"id": ids[from]}), sink(to)])
        });
        Self { sides, specs, group }
    }

    /// Waits until both sides have as many records, and checks that they are the same, each once.
    #[track_caller]
    pub fn assert_both_have(&self, count: usize) {
        let sorted = |side: &Topic| {
            let read = || side.try_to("describe", json!({})).map(|_| side.values()).unwrap_or_default();
            let mut values = until("every record", read, |values| values.len() >= count);
            values.sort();
            values
        };
        let [east, mut west] = self.sides.each_ref().map(sorted);
        assert!(east == west, "the sides differ: {} and {} records", east.len(), west.len());
        west.dedup();
        assert_eq!((east.len(), west.len()), (count, count));
    }

    /// Waits until the group has the same records to read on one side as on the other.
    #[track_caller]
    pub fn await_step(&self) {
        let unread = |side: &Topic| {
            (
                side.committed(&self.group).iter().map(|offset| *offset >= 0).collect::<Vec<_>>(),
                side.unread(&self.group),
            )
        };
        until("the group to be in step", || self.sides.each_ref().map(unread), |[east, west]| east == west);
    }
}
