//! Stores the producer ids of a pipeline's writers, and keeps out a writer that would copy an opposite's records back.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use tokio::sync::Mutex;

use super::super::cluster::{Cluster, Keyed, Tail};
use super::super::lineage::LineageTopic;
use super::super::opposite::checkpoint_topic_of;
use super::super::producers::{self, Producers};
use crate::model::{Partition, Problem, ProblemReason, ShardId};

pub(super) struct Registrar {
    cluster: Arc<Cluster>,
    topic: String,
    pub(super) reverse_of: Option<String>,
    pub(super) source: OnceLock<Arc<Cluster>>,
    /// With when the last reading began.
    stored: Mutex<(Tail<Producers>, Option<Instant>)>,
}

impl Registrar {
    pub(super) fn new(cluster: &Arc<Cluster>, topic: &str, reverse_of: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            cluster: Arc::clone(cluster),
            topic: topic.to_owned(),
            reverse_of,
            source: OnceLock::new(),
            stored: Mutex::default(),
        })
    }

    pub(super) async fn note_first_run(&self) -> Result<(), Problem> {
        self.store(producers::first_run(self.reverse_of.as_deref())).await
    }

    /// Call it once the shard's earlier writers are fenced. `None` is an id that is not known.
    pub(super) async fn register(&self, shard: ShardId, id: Option<i64>) -> Result<(), Problem> {
        for earlier in self.opposites_named().await?.iter().filter(|it| Some(*it) != self.reverse_of.as_ref()) {
            if self.may_have_written(earlier).await? {
                let message = format!(
                    "spec.sink.kafka.reverseOf has been {earlier}, and without that this pipeline would copy that one's records back. Set it again. To do without, first stop that pipeline, let this one catch up, and purge that one"
                );
                return Err(Problem::new(ProblemReason::InvalidSpec, message));
            }
        }
        self.store(producers::writer(shard, id, self.reverse_of.as_deref())).await
    }

    /// Shards that open together share one reading.
    async fn opposites_named(&self) -> Result<BTreeSet<String>, Problem> {
        let called = Instant::now();
        let (tail, read) = &mut *self.stored.lock().await;
        if *read < Some(called) {
            let began = Instant::now();
            Producers::read(tail, &self.cluster, &self.topic).await?;
            *read = Some(began);
        }
        Ok(tail.sum.opposites_named())
    }

    /// A name that was mistyped has left no trace.
    async fn may_have_written(&self, opposite: &str) -> Result<bool, Problem> {
        let Some(source) = self.source.get() else { return Ok(true) };
        let (topic, origin) = checkpoint_topic_of(opposite, &LineageTopic::new(source, None)).await?;
        let has_state = match source.describe_one(&topic).await {
            Err(problem) if problem.reason.is_refusal() => false,
            found => found?.is_some(),
        };
        Ok(has_state || origin.is_some())
    }

    async fn store(&self, record: Keyed) -> Result<(), Problem> {
        self.cluster.append(&Partition::new(self.topic.as_str(), 0), &[record]).await
    }
}
