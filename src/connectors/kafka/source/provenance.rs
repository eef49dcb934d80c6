//! What the Kafka source says of where its records come from.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;
use tracing::warn;

use super::super::cluster::Cluster;
use super::super::lineage::LineageTopic;
use super::Plan;
use super::survey::Survey;
use crate::api::LogEnd;
use crate::model::{Place, Problem};
use crate::ports::{Lineage, Presence, Provenance, Start};

/// A new cluster takes a moment to elect its first coordinator, and a misconfigured one never does.
const GROUP_PATIENCE: Duration = Duration::from_secs(15);
const GROUP_RETRY: Duration = Duration::from_millis(200);

pub(super) struct Topics {
    pub(super) cluster: Arc<Cluster>,
    pub(super) plan: Arc<Plan>,
    pub(super) survey: Arc<Mutex<Arc<Survey>>>,
    pub(super) lineage: Arc<LineageTopic>,
    /// The metadata of the group's commits.
    pub(super) signature: Arc<Mutex<String>>,
}

#[async_trait]
impl Provenance for Topics {
    fn place(&self, topic: &str) -> Place {
        let id = self.survey.lock().topics.get(topic).map(|found| found.id.clone()).unwrap_or_default();
        Place { system: self.cluster.system(), name: topic.to_owned(), id, is_prefix: false }
    }

    /// A topic that the first run did not resolve starts at its beginning.
    fn start(&self, topic: &str, bounds: &Value) -> Start {
        match self.plan.start_from.as_ref().filter(|_| bounds["topics"].get(topic).is_some()) {
            Some(start) if start.position == Some(LogEnd::Latest) => Start::End,
            start => {
                // A partition for which the group has no offset starts at its beginning.
                let count = self.survey.lock().topics.get(topic).map_or(0, |found| found.led.len());
                let starts = &bounds["topics"][topic]["partitions"];
                let is_placed = (0..count).all(|index| starts[index.to_string()]["start"].is_i64());
                start
                    .and_then(|start| start.consumer_group.clone())
                    .filter(|_| is_placed)
                    .map_or(Start::History, Start::Group)
            }
        }
    }

    fn presence(&self, topic: &str) -> Presence {
        let survey = self.survey.lock();
        if survey.topics.contains_key(topic) || survey.unreadable.contains(topic) {
            Presence::Read
        } else if survey.gone_since(topic).is_some() {
            Presence::Gone
        } else {
            Presence::Unread
        }
    }

    fn is_named(&self, _topic: &str) -> bool {
        !self.plan.selection.listed().is_empty()
    }

    fn lineage(&self) -> Option<&dyn Lineage> {
        Some(self.lineage.as_ref())
    }

    fn opposite(&self) -> Option<&str> {
        self.plan.surroundings.get()?.output.as_ref()?.reverse_of.as_deref()
    }

    fn group(&self) -> Option<String> {
        Some(self.plan.group.clone())
    }

    fn sign(&self, signature: String) {
        *self.signature.lock() = signature;
    }

    async fn signatures(&self) -> Result<BTreeSet<String>, Problem> {
        let began = Instant::now();
        loop {
            match self.cluster.groups().offsets(&self.plan.group).await {
                Ok(commits) => return Ok(commits.into_values().map(|commit| commit.metadata).collect()),
                Err(problem) if !problem.reason.is_outage() || began.elapsed() > GROUP_PATIENCE => {
                    // An outage of the whole source is waited out.
                    self.cluster.topic_names().await?;
                    warn!("{problem}. So group {} cannot show whether this pipeline has run before", self.plan.group);
                    return Ok(BTreeSet::new());
                }
                Err(_) => tokio::time::sleep(GROUP_RETRY).await,
            }
        }
    }
}
