//! A mirror's source or target, for `penstock verify`.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::cluster::{Cluster, End, Tail};
use super::lineage::LineageTopic;
use super::opposite::checkpoint_topic_of;
use super::producers::Producers;
use super::settings::ClientSettings;
use crate::api::{KafkaSinkSpec, KafkaSourceSpec, Secrets};
use crate::model::{Partition, Problem, Record};
use crate::ports::{Extent, Imprint, Imprints, Inspected, imprints_from};

const CLEANUP: &str = "cleanup.policy";
const TIMESTAMPS: &str = "message.timestamp.type";

#[derive(Clone)]
pub(crate) struct MirrorSide {
    cluster: Arc<Cluster>,
    /// Of its topics' names.
    template: String,
    /// In a two-way mirror.
    writer: Option<Arc<Writer>>,
    is_target: bool,
}

/// The pipeline that writes this side.
struct Writer {
    checkpoint_topic: String,
    producers: Mutex<Tail<Producers>>,
}

impl MirrorSide {
    pub(crate) async fn source(
        spec: &KafkaSourceSpec,
        reverse_of: Option<&str>,
        secrets: &(dyn Secrets + Sync),
    ) -> Result<Self, Problem> {
        let cluster = Cluster::new(ClientSettings::new("source", spec.connection(), spec.client, secrets)?);
        let writer = match reverse_of {
            Some(id) => Some(Writer::new(checkpoint_topic_of(id, &LineageTopic::new(&cluster, None)).await?.0)),
            None => None,
        };
        Ok(Self { cluster, template: "{topic}".to_owned(), writer, is_target: false })
    }

    pub(crate) fn target(spec: &KafkaSinkSpec, id: &str, secrets: &dyn Secrets) -> Result<Self, Problem> {
        Ok(Self {
            cluster: Cluster::new(ClientSettings::new("sink", spec.connection(), spec.client, secrets)?),
            template: spec.topic().to_owned(),
            writer: spec.reverse_of.as_ref().map(|_| Writer::new(spec.checkpoint_topic(id))),
            is_target: true,
        })
    }

    fn own(&self, source: &Partition) -> Partition {
        Partition::new(self.template.replace("{topic}", &source.topic), source.index)
    }

    async fn written_ids(&self) -> Result<Option<BTreeSet<i64>>, Problem> {
        let Some(writer) = &self.writer else { return Ok(None) };
        let tail = &mut *writer.producers.lock().await;
        Ok(Some(Producers::read(tail, &self.cluster, &writer.checkpoint_topic).await?.ids.clone()))
    }
}

impl Writer {
    fn new(checkpoint_topic: String) -> Arc<Self> {
        Arc::new(Self { checkpoint_topic, producers: Mutex::default() })
    }
}

#[async_trait]
impl Inspected for MirrorSide {
    /// A partition that does not exist has no records.
    async fn extent(&self, partition: &Partition, _source_id: &str) -> Result<Extent, Problem> {
        let partition = self.own(partition);
        let found = self.cluster.describe_one(&partition.topic).await?;
        let Some(found) = found.filter(|found| found.has_partition(partition.index)) else {
            return Ok(Extent::default());
        };
        let policy = self.cluster.configs_of(&partition.topic, &[CLEANUP]).await?.remove(CLEANUP).unwrap_or_default();
        let offsets = self.cluster.range_of(&partition, End::LastStable).await?;
        let has_expired = offsets.start > 0 && policy != "compact";
        Ok(Extent {
            offsets,
            topic_id: found.id,
            is_compacted: policy.contains("compact"),
            has_expired,
            first_lost: None,
        })
    }

    fn imprints(&self, partition: &Partition, extent: &Extent) -> Imprints {
        let (side, partition, mut offsets) = (self.clone(), self.own(partition), extent.offsets.clone());
        imprints_from(async move |lots| {
            if offsets.is_empty() {
                return Ok(());
            }
            let (written, mut scratch) = (side.written_ids().await?, Vec::new());
            let configs = side.cluster.configs_of(&partition.topic, &[TIMESTAMPS]).await?;
            let is_restamped = side.is_target && configs.get(TIMESTAMPS).is_some_and(|kind| kind == "LogAppendTime");
            while !offsets.is_empty() {
                let mut lot = Vec::new();
                let take = |producer: i64, record: Record<'_>| {
                    let mut imprint = Imprint::of(&record, &mut scratch);
                    imprint.timestamp.take_if(|_| is_restamped);
                    imprint.is_opposites =
                        written.as_ref().is_some_and(|ids| ids.contains(&producer) != side.is_target);
                    lot.push(imprint);
                };
                offsets.start = side.cluster.read_some(&partition, (offsets.clone(), End::LastStable), take).await?;
                if lots.send(lot).await.is_err() {
                    break;
                }
            }
            Ok(())
        })
    }
}
