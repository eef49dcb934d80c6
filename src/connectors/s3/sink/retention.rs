//! Deletes a backup's old files. Each partition's go oldest first, so that what is left is always the end of its chain.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::super::bucket::Entry;
use super::super::chain::header_of;
use super::layout::Layout;
use crate::format::envelope::parse_name;
use crate::model::{Degradation, DegradedReason, Problem, ShardId};
use crate::ports::{Chore, ReportEntry, Supply};

const INTERVAL: Duration = Duration::from_secs(5);
const BETWEEN_SWEEPS: Duration = Duration::from_secs(600);

pub(super) struct Retention {
    layout: Arc<Layout>,
    pub(super) age: Duration,
    /// The partition counts of the topics that are known not to be compacted.
    expiring: Mutex<BTreeMap<String, i32>>,
    /// When each topic was last swept, and why that failed.
    sweeps: Mutex<BTreeMap<String, (Instant, Option<Problem>)>>,
}

/// A compacted topic's oldest file may have a key's only record.
fn only_deletes(configs: &BTreeMap<String, String>) -> bool {
    configs.get("cleanup.policy").is_some_and(|policy| policy.trim() == "delete")
}

impl Retention {
    pub(super) fn new(layout: &Arc<Layout>, age: Duration) -> Arc<Self> {
        Arc::new(Self { layout: Arc::clone(layout), age, expiring: Mutex::default(), sweeps: Mutex::default() })
    }

    pub(super) fn note(&self, supplies: &[Supply]) {
        let expires = |supply: &&Supply| supply.shape.configs.as_ref().is_ok_and(only_deletes);
        *self.expiring.lock() =
            supplies.iter().filter(expires).map(|it| (it.topic.clone(), it.shape.partitions)).collect();
    }

    /// A file goes only once the next has been seen, so the last one stays for the checkpoint to name.
    async fn sweep(&self, topic: &str, partition: i32) -> Result<(), Problem> {
        let (bucket, directory) = (&self.layout.staging.bucket, format!("{}{topic}/{partition}/", self.layout.prefix));
        let young =
            Timestamp::now().as_millisecond().saturating_sub(self.age.as_millis().try_into().unwrap_or(i64::MAX));
        let (mut token, mut previous) = (None, None::<Entry>);
        loop {
            let page = bucket.list(&directory, None, token).await?;
            for entry in
                page.entries.into_iter().filter(|it| it.key.strip_prefix(&directory).and_then(parse_name).is_some())
            {
                let Some(file) = previous.replace(entry) else { continue };
                // A store that gives no time gives 0.
                if !(1..young).contains(&file.modified_millis) || !self.expiring.lock().contains_key(topic) {
                    return Ok(());
                }
                // The topic may have been compacted when the file was written.
                if !header_of(bucket, &file).await?.is_some_and(|header| only_deletes(&header.configs)) {
                    return Ok(());
                }
                bucket.hide(&file.key).await?;
            }
            token = page.next;
            if token.is_none() {
                return Ok(());
            }
        }
    }

    async fn sweep_topic(&self, topic: &str, partitions: i32) -> Result<(), Problem> {
        for partition in 0..partitions {
            self.sweep(topic, partition).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Chore for Retention {
    fn name(&self) -> &'static str {
        "backup.retention"
    }

    fn interval(&self) -> Duration {
        INTERVAL
    }

    async fn round(&self, _held: &BTreeSet<ShardId>) -> (Vec<Degradation>, ReportEntry) {
        let topics = self.expiring.lock().clone();
        self.sweeps.lock().retain(|topic, _| topics.contains_key(topic));
        for (topic, partitions) in topics {
            if self.sweeps.lock().get(&topic).is_none_or(|(last, _)| last.elapsed() >= BETWEEN_SWEEPS) {
                let failure = self.sweep_topic(&topic, partitions).await.err();
                self.sweeps.lock().insert(topic, (Instant::now(), failure));
            }
        }
        let failure = self.sweeps.lock().values().find_map(|(_, failure)| failure.clone());
        let degraded = |problem| {
            Degradation::new(
                DegradedReason::RetentionFailing,
                format!("backup.retention cannot delete old files: {problem}"),
            )
        };
        (Vec::from_iter(failure.map(degraded)), Box::new(|_| {}))
    }
}
