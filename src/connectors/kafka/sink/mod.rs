//! Kafka topics as a sink.

mod acls;
mod edges;
mod errands;
mod groups;
mod limits;
mod log;
mod native;
mod new_topics;
mod outlet;
mod partitioner;
mod producer;
pub(crate) mod protocol;
mod provision;
mod refusals;
mod registrar;
mod retention;
mod slots;
mod target;
mod targets;
mod window;

use std::sync::Arc;

use async_trait::async_trait;
use prometheus_client::metrics::counter::Counter;

use self::acls::Acls;
use self::edges::TargetTopics;
use self::groups::Groups;
use self::log::CheckpointLog;
use self::producer::ProducerFactory;
use self::protocol::LARGEST_DOCUMENT_BYTES;
use self::provision::Provisioner;
use self::registrar::Registrar;
use self::slots::CheckpointSlots;
use self::targets::Targets;
use super::budget::Budget;
use super::cluster::Cluster;
use super::lineage::LineageTopic;
use super::settings::ClientSettings;
use super::source::KafkaSource;
use crate::api::{KafkaSinkSpec, KafkaSourceSpec, PartitionOffset, Partitioning, Secrets};
use crate::model::{Forwarding, Problem, ProblemReason, Slot, Translation};
use crate::ports::{Access, Bookmarks, Capabilities, Destination, Opened, OutputNames, Sink, SinkSettings, SinkStatus};

/// Writes records and checkpoints in one Kafka transaction, with a producer for each shard.
pub struct KafkaSink {
    cluster: Arc<Cluster>,
    log: Arc<CheckpointLog>,
    targets: Arc<Targets>,
    edges: Arc<TargetTopics>,
    checkpoint_topic: String,
    id_prefix: String,
    settings: SinkSettings,
    budget: Arc<Budget>,
    zero_timestamps: Counter,
    /// What in the spec keeps batches from being forwarded.
    obstacle: Option<&'static str>,
    groups: Option<Arc<Groups>>,
    slots: Arc<CheckpointSlots>,
    registrar: Arc<Registrar>,
    spec: KafkaSinkSpec,
    acls: Option<Arc<Acls>>,
}

impl KafkaSink {
    /// The sink that `spec` describes.
    pub fn from_spec(spec: &KafkaSinkSpec, settings: SinkSettings, secrets: &dyn Secrets) -> Result<Self, Problem> {
        let (checkpoint_topic, id_prefix) =
            (spec.checkpoint_topic(&settings.id), spec.transactional_id_prefix(&settings.id));
        let cluster = Cluster::new(ClientSettings::new("sink", spec.connection(), spec.client, secrets)?);
        let targets = Arc::new(Targets::new(Provisioner::new(Arc::clone(&cluster), spec, &checkpoint_topic), spec));
        let budget = Budget::new(settings.buffer_bytes);
        let zero_timestamps = Counter::default();
        let groups = Groups::new(spec, &cluster, settings.shards);
        let registrar = Registrar::new(&cluster, &checkpoint_topic, spec.reverse_of.clone());
        let producers = ProducerFactory {
            registrar: Arc::clone(&registrar),
            groups: groups.clone(),
            settings: cluster.settings.clone(),
            id_prefix: id_prefix.clone(),
            census: Arc::default(),
            interval: settings.interval,
            largest_record_bytes: settings.record_bytes.max(LARGEST_DOCUMENT_BYTES),
            budget: Arc::clone(&budget),
            targets: Arc::clone(&targets),
            zero_timestamps: zero_timestamps.clone(),
        };
        let create = spec.create_topics.clone().unwrap_or_default();
        let layout = new_topics::for_checkpoints(&create, settings.shards);
        let log = Arc::new(CheckpointLog::new(Arc::clone(&cluster), checkpoint_topic.clone(), layout, producers));
        let edges = Arc::new(TargetTopics {
            cluster: Arc::clone(&cluster),
            targets: Arc::clone(&targets),
            lineage: LineageTopic::new(&cluster, create.replication_factor),
            checkpoint_topic: checkpoint_topic.clone(),
            create,
        });
        let slots = CheckpointSlots {
            edges: Arc::clone(&edges),
            log: Arc::clone(&log),
            groups: groups.clone(),
            id_prefix: id_prefix.clone(),
        };
        Ok(Self {
            slots: Arc::new(slots),
            registrar,
            spec: spec.clone(),
            acls: None,
            edges,
            obstacle: obstacle_to_forwarding(spec, &settings),
            groups,
            cluster,
            log,
            targets,
            checkpoint_topic,
            id_prefix,
            settings,
            budget,
            zero_timestamps,
        })
    }

    /// Keeps dead letters in `topic`, which is created like any target.
    #[must_use]
    pub fn with_dead_letters(self, topic: &str) -> Self {
        self.targets.provisioner.dead_letter_topic.get_or_init(|| topic.to_owned());
        self
    }

    /// Says whose consumer groups `syncGroups` means, and whose ACLs `syncAcls`. Without those it does nothing.
    pub fn with_groups_of(mut self, source: &KafkaSourceSpec, secrets: &dyn Secrets) -> Result<Self, Problem> {
        self.groups.iter().try_for_each(|groups| groups.follow(source, &self.settings.id, secrets))?;
        if self.spec.sync_acls.is_some() {
            let topics =
                source.selection().map_err(|error| Problem::new(ProblemReason::InvalidSpec, error.to_string()))?;
            let source = Cluster::new(ClientSettings::new("source", source.connection(), source.client, secrets)?);
            self.acls = Acls::new(&self.spec, &self.settings.id, topics, [source, Arc::clone(&self.cluster)]);
        }
        Ok(self)
    }

    /// Puts the groups that a source marks at their next records.
    pub(crate) fn place_groups(&self, bookmarks: &Arc<Bookmarks>) {
        self.targets.bookmarks.get_or_init(|| Arc::clone(bookmarks));
    }

    /// Where these offsets of the source are in the target, or with `is_back` the other way round.
    pub(crate) async fn translate(
        &self,
        offsets: &[PartitionOffset],
        is_back: bool,
    ) -> Result<Vec<Translation>, Problem> {
        let unmapped = || {
            Problem::new(ProblemReason::InvalidSpec, "only a mirror with sink.kafka.syncGroups keeps a map of offsets")
        };
        self.groups.as_ref().ok_or_else(unmapped)?.translate(&self.checkpoint_topic, offsets, is_back).await
    }

    /// Refuses to write dead letters, or records whose topic a transform has chosen, to a topic that `source` reads.
    #[must_use]
    pub fn apart_from(self, source: &KafkaSource) -> Self {
        self.targets.provisioner.source.get_or_init(|| source.reach());
        self.registrar.source.get_or_init(|| Cluster::new(source.reach().0));
        self
    }
}

fn obstacle_to_forwarding(spec: &KafkaSinkSpec, settings: &SinkSettings) -> Option<&'static str> {
    let obstacles = [
        (spec.forward_batches == Some(false), "forwardBatches is false"),
        (spec.partitioning() != Partitioning::Preserve, "partitioning is Key"),
        (
            settings.record_bytes < SinkSettings::new("", 1).record_bytes,
            "limits.recordBytes is below its default, so each record is measured",
        ),
    ];
    obstacles.into_iter().find_map(|(holds, why)| holds.then_some(why))
}

#[async_trait]
impl Sink for KafkaSink {
    fn capabilities(&self) -> Capabilities {
        let help = "Records whose timestamp 0 was written as 1 ms";
        Capabilities {
            settings: Some(self.settings.clone()),
            segments: Some(self.log.clone()),
            targets: Some(self.edges.clone()),
            slots: Some(self.slots.clone()),
            columns: None,
            coverage: None,
            chores: self
                .groups
                .iter()
                .map(|groups| Arc::clone(groups) as _)
                .chain(self.acls.iter().map(|acls| Arc::clone(acls) as _))
                .collect(),
            counters: vec![("kafka_zero_timestamps", help, self.zero_timestamps.clone())],
        }
    }

    fn status(&self) -> SinkStatus {
        let obstacle = self.obstacle.map(|why| Forwarding::Off(why.to_owned()));
        let forwarding = obstacle.unwrap_or_else(|| self.cluster.settings.forwarding("sink"));
        SinkStatus { buffered_bytes: self.budget.used_bytes(), forwarding: Some(forwarding) }
    }

    async fn connect(&self, _access: Access) -> Result<Destination, Problem> {
        self.cluster.describe_one(&self.checkpoint_topic).await?;
        let cluster_id = self.cluster.id().await?;
        Ok(Destination {
            identity: [("transactionalIdPrefix".to_owned(), self.id_prefix.clone())].into(),
            volatile: false,
            keeps_topic_configs: true,
            output: Some(OutputNames {
                cluster_id,
                topic_template: self.spec.topic().to_owned(),
                checkpoint_topic: self.checkpoint_topic.clone(),
                reverse_of: self.registrar.reverse_of.clone(),
            }),
        })
    }

    async fn look(&self, slot: Slot) -> Result<Option<Vec<u8>>, Problem> {
        protocol::look(self.log.as_ref(), slot).await
    }

    async fn open(&self, slot: Slot) -> Result<Opened, Problem> {
        match slot {
            Slot::Origin => self.edges.note_checkpoint_topic().await?,
            Slot::Shard(_) => self.targets.prepare_dead_letters().await?,
        }
        let opened = protocol::open(self.log.as_ref(), slot).await?;
        if slot == Slot::Origin && opened.document.is_none() {
            self.registrar.note_first_run().await?;
        }
        Ok(opened)
    }
}
