//! Creates, grows and checks the topics that output goes to.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{info, warn};

use super::super::cluster::{Cluster, Configs};
use crate::api::{CreateTopics, KafkaSinkSpec, Partitioning, is_topic_name};
use crate::model::{Problem, ProblemReason, TopicShape};

/// A topic's lanes ask together, and share one answer.
const ANSWER_LASTS: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Target {
    pub(super) name: String,
    pub(super) c_name: CString,
    pub(super) partitions: usize,
}

struct Attempt {
    ended: Instant,
    source_partitions: i32,
    result: Result<(), Problem>,
}

pub(super) struct Targets {
    cluster: Arc<Cluster>,
    template: String,
    checkpoint_topic: String,
    pub(super) partitioning: Partitioning,
    create: CreateTopics,
    /// By source topic, as are the attempts.
    ready: Mutex<BTreeMap<String, Arc<Target>>>,
    attempts: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<Option<Attempt>>>>>,
    /// No target refuses a batch of this size, as far as is known.
    pub(super) batch_bytes: AtomicUsize,
}

impl Targets {
    pub(super) fn new(cluster: Arc<Cluster>, spec: &KafkaSinkSpec, checkpoint_topic: &str) -> Self {
        Self {
            batch_bytes: AtomicUsize::new(
                cluster.settings.tuned("batch.size").and_then(|size| size.parse().ok()).unwrap_or(256 << 10),
            ),
            cluster,
            template: spec.topic().to_owned(),
            checkpoint_topic: checkpoint_topic.to_owned(),
            partitioning: spec.partitioning(),
            create: spec.create_topics.clone().unwrap_or_default(),
            ready: Mutex::default(),
            attempts: Mutex::default(),
        }
    }

    pub(super) fn of(&self, source_topic: &str) -> Option<Arc<Target>> {
        self.ready.lock().get(source_topic).cloned()
    }

    pub(super) async fn prepare(self: &Arc<Self>, source_topic: &str, shape: &TopicShape) -> Result<(), Problem> {
        let attempt = Arc::clone(self.attempts.lock().entry(source_topic.to_owned()).or_default());
        let mut attempt = attempt.lock().await;
        if let Some(last) = attempt
            .as_ref()
            .filter(|last| last.ended.elapsed() < ANSWER_LASTS && last.source_partitions >= shape.partitions)
        {
            return last.result.clone();
        }
        let (targets, topic, wanted) = (Arc::clone(self), source_topic.to_owned(), shape.clone());
        let result = super::super::blocking(move || {
            let target = targets.make_ready(&topic, &wanted)?;
            targets.ready.lock().insert(topic, Arc::new(target));
            Ok(())
        })
        .await;
        *attempt = Some(Attempt { ended: Instant::now(), source_partitions: shape.partitions, result: result.clone() });
        result
    }

    fn make_ready(&self, source_topic: &str, shape: &TopicShape) -> Result<Target, Problem> {
        let name = self.template.replace("{topic}", source_topic);
        let refuse =
            |reason: ProblemReason, why: &str| self.cluster.problem(reason, format!("target topic {name} {why}"));
        let c_name = CString::new(name.as_str()).ok().filter(|_| is_topic_name(&name));
        let c_name = c_name.ok_or_else(|| refuse(ProblemReason::TopicUnusable, "is not a name that Kafka allows"))?;
        if name == self.checkpoint_topic {
            return Err(refuse(ProblemReason::TopicUnusable, "is this pipeline's checkpoint topic"));
        }
        let may_create = self.create.enabled.unwrap_or(true);
        let needed = if self.partitioning == Partitioning::Preserve { shape.partitions } else { 1 };
        let mut description = match self.cluster.describe_one(&name)? {
            Some(description) => description,
            None if may_create => {
                let partitions = self.create.partitions.unwrap_or(shape.partitions).max(needed);
                let created = self.cluster.create_topic(
                    &name,
                    partitions,
                    self.create.replication_factor,
                    &self.new_topic_configs(shape)?,
                )?;
                info!("target topic {name} exists now, with {} partitions", created.led.len());
                created
            }
            None => {
                return Err(refuse(ProblemReason::TopicMissing, "does not exist, and createTopics.enabled is false"));
            }
        };
        if !description.writable {
            return Err(refuse(ProblemReason::AccessDenied, "may not be written by this login: allow Write on it"));
        }
        let (has, needed) = (description.led.len(), usize::try_from(needed).unwrap_or(1));
        if has < needed {
            if !may_create {
                return Err(refuse(
                    ProblemReason::TopicUnusable,
                    &format!("has {has} partitions, and Preserve needs the {needed} of {source_topic}"),
                ));
            }
            description = self.cluster.grow_topic(&name, needed)?;
            info!("target topic {name} has grown from {has} to {needed} partitions");
        }
        // Without the right to read them, the size limit is learnt from the broker's refusals.
        let configs = self.cluster.configs_of(&name).unwrap_or_default();
        if let Some(limit) = configs.get("max.message.bytes").and_then(|limit| limit.parse().ok()) {
            self.batch_bytes.fetch_min(limit, Ordering::Relaxed);
        }
        if configs.get("message.timestamp.type").is_some_and(|kind| kind == "LogAppendTime")
            && self.of(source_topic).is_none()
        {
            warn!(
                "target topic {name} has message.timestamp.type=LogAppendTime, so the broker replaces the records' timestamps"
            );
        }
        Ok(Target { name, c_name, partitions: description.led.len() })
    }

    fn new_topic_configs(&self, shape: &TopicShape) -> Result<Configs, Problem> {
        let mut configs = Configs::from([("message.timestamp.type".to_owned(), "CreateTime".to_owned())]);
        if self.create.copy_configs.unwrap_or(true) {
            let copied = shape.configs.clone();
            configs.extend(copied.map_err(|problem| {
                Problem::new(problem.reason, format!("{problem}, or set createTopics.copyConfigs to false"))
            })?);
        }
        configs.extend(self.create.configs.clone());
        Ok(configs)
    }
}
