//! A cluster's lineage: one compacted topic that all Pipelines share. It also says which topics Penstock made, and what for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::cluster::{Cluster, Configs, End, Keyed, NewTopic, Tail};
use crate::api::LINEAGE_TOPIC;
use crate::model::{Link, Links, Partition, Problem, ProblemReason, Record, Stored};
use crate::ports::{Lineage, TargetIds};

const LINK_PREFIX: &str = "link/";
const TOPIC_PREFIX: &str = "topic/";
/// They take about a kilobyte each.
const MOST_ENTRIES: usize = 100_000;

/// What a topic is to Penstock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TopicNote {
    pub(super) role: Role,
    /// `None` until it has been created.
    pub(super) id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Role {
    CreatedTarget,
    Checkpoints,
}

impl Stored for TopicNote {
    const VERSION: u64 = 1;
}

#[derive(Clone, Default)]
pub(super) struct Entries {
    pub(super) links: Arc<Links>,
    pub(super) topics: Arc<BTreeMap<String, TopicNote>>,
}

impl Entries {
    /// A record that cannot be read is another's, or a later release's, and counts as none.
    fn take(&mut self, Record { key, payload, .. }: Record<'_>) {
        fn set<T: Stored + Clone>(entries: &mut Arc<BTreeMap<String, T>>, key: &str, value: Option<&[u8]>) {
            match value.and_then(|value| T::decode(value).ok()) {
                Some(value) if entries.len() <= MOST_ENTRIES => {
                    drop(Arc::make_mut(entries).insert(key.to_owned(), value))
                }
                _ => drop(Arc::make_mut(entries).remove(key)),
            }
        }
        let key = String::from_utf8_lossy(key.as_deref().unwrap_or_default());
        if let Some(key) = key.strip_prefix(LINK_PREFIX) {
            set(&mut self.links, key, payload.as_deref());
        } else if let Some(topic) = key.strip_prefix(TOPIC_PREFIX) {
            set(&mut self.topics, topic, payload.as_deref());
        }
    }
}

#[derive(Default)]
struct State {
    tail: Tail<Entries>,
    /// When the last reading that reached the end began.
    read: Option<Instant>,
}

pub(super) struct LineageTopic {
    cluster: Arc<Cluster>,
    replication: Option<i32>,
    state: Mutex<State>,
}

impl LineageTopic {
    pub(super) fn new(cluster: &Arc<Cluster>, replication: Option<i32>) -> Arc<Self> {
        Arc::new(Self { cluster: Arc::clone(cluster), replication, state: Mutex::default() })
    }

    /// All that had been written when the call began. Callers that wait together share one reading.
    pub(super) async fn entries(&self) -> Result<Entries, Problem> {
        let called = Instant::now();
        let state = &mut *self.state.lock().await;
        if state.read < Some(called) {
            let began = Instant::now();
            let reading = (&Partition::new(LINEAGE_TOPIC, 0), End::HighWatermark);
            let read = state.tail.read_on(&self.cluster, reading, Entries::take).await;
            read.map_err(|problem| advised(problem, "Read"))?;
            state.read = Some(began);
        }
        let entries = &state.tail.sum;
        if entries.links.len().max(entries.topics.len()) > MOST_ENTRIES {
            let message = format!(
                "topic {LINEAGE_TOPIC} has over {MOST_ENTRIES} entries: delete it, and running Pipelines fill it again"
            );
            return Err(self.cluster.problem(ProblemReason::TopicUnusable, message));
        }
        Ok(entries.clone())
    }

    pub(super) async fn record(&self, changes: Vec<(String, Option<Link>)>) -> Result<(), Problem> {
        let encode =
            |(key, link): (String, Option<Link>)| (format!("{LINK_PREFIX}{key}").into(), link.map(|it| it.encode()));
        self.write(Vec::from_iter(changes.into_iter().map(encode))).await
    }

    pub(super) async fn note(&self, topic: &str, note: &TopicNote) -> Result<(), Problem> {
        self.write(vec![(format!("{TOPIC_PREFIX}{topic}").into(), Some(note.encode()))]).await
    }

    pub(super) async fn forget(&self, topic: &str) -> Result<(), Problem> {
        self.write(vec![(format!("{TOPIC_PREFIX}{topic}").into(), None)]).await
    }

    pub(super) fn layout(&self) -> NewTopic {
        let required = Configs::from([("cleanup.policy".to_owned(), "compact".to_owned())]);
        NewTopic { partitions: 1, replication: self.replication, required, ..NewTopic::default() }
    }

    async fn write(&self, records: Vec<Keyed>) -> Result<(), Problem> {
        if self.cluster.describe_one(LINEAGE_TOPIC).await.map_err(|problem| advised(problem, "Write"))?.is_none() {
            self.cluster
                .create_topic(LINEAGE_TOPIC, &self.layout())
                .await
                .map_err(|problem| advised(problem, "Create"))?;
        }
        let appended = self.cluster.append(&Partition::new(LINEAGE_TOPIC, 0), &records).await;
        appended.map_err(|problem| advised(problem, "Write"))
    }
}

fn advised(mut problem: Problem, operation: &str) -> Problem {
    if problem.reason == ProblemReason::AccessDenied {
        problem.message += &format!(": allow {operation} on topic {LINEAGE_TOPIC}");
    }
    problem
}

#[async_trait]
impl Lineage for LineageTopic {
    async fn links(&self) -> Result<Arc<Links>, Problem> {
        Ok(self.entries().await?.links)
    }

    async fn identify(&self, names: BTreeSet<String>) -> Result<TargetIds, Problem> {
        self.cluster.identify(&names).await
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn version_1_entries_open_whole_and_a_tombstone_or_a_stray_record_is_none() {
        let stored: BTreeMap<String, Value> =
            serde_json::from_str(include_str!("../../../e2e/fixtures/lineage-topic-v1.json")).unwrap();
        let mut entries = Entries::default();
        let mut take = |key: &str, value: Option<String>| {
            entries.take(Record {
                key: Some(key.as_bytes().into()),
                payload: value.map(|it| it.into_bytes().into()),
                ..Record::default()
            });
        };
        for (key, value) in &stored {
            take(key, Some(value.to_string()));
            take(&format!("{key}-withdrawn"), Some(value.to_string()));
            take(&format!("{key}-withdrawn"), None);
            take(&format!("{key}-stray"), Some("?".to_owned()));
        }
        let links = entries.links.iter().map(|(key, link)| (format!("{LINK_PREFIX}{key}"), link.encode()));
        let topics = entries.topics.iter().map(|(topic, note)| (format!("{TOPIC_PREFIX}{topic}"), note.encode()));
        let read = links.chain(topics).map(|(key, value)| (key, serde_json::from_slice(&value).unwrap()));
        assert_eq!(BTreeMap::from_iter(read), stored);
    }
}
