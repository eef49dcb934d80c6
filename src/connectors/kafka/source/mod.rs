//! Kafka topics as a source.

mod backlog;
mod bounds;
mod ends;
mod errands;
mod group;
mod inquest;
mod landing;
mod lane;
mod lane_control;
mod past_ends;
mod position;
mod provenance;
mod reader;
mod selection;
mod shard;
mod survey;
mod turns;
mod two_way;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt};
use serde_json::{Value, json};

use self::bounds::Bounds;
use self::group::GroupMirror;
pub use self::lane::{KafkaBatch, KafkaLane};
use self::reader::Reader;
use self::selection::{Listing, Surroundings};
use super::cluster::Cluster;
use super::settings::ClientSettings;
use crate::api::{KafkaSourceSpec, Position, Secrets, TopicSelection};
use crate::model::{
    Backlog, Coverage, Forwarding, Landing, Partition, Positions, Problem, ProblemReason, Remedies, ShardId, ShardMap,
    TopicShape, Watermarks,
};
use crate::ports::{
    ByPartition, Division, Flusher, Framing, Lifecycle, Provenance, Source, SourceContext, SourceEvent, SourceStatus,
};

const CONFIRM_PATIENCE: Duration = Duration::from_secs(3);

/// Reads committed records from Kafka topics, with a lane for each partition. It joins no consumer group.
pub struct KafkaSource {
    settings: ClientSettings,
    plan: Arc<Plan>,
    reader: Lifecycle<Reader>,
}

/// What to read.
struct Plan {
    id: String,
    selection: TopicSelection,
    start_from: Option<Position>,
    stop_at: Option<Position>,
    group: String,
    surroundings: OnceLock<Surroundings>,
}

impl Plan {
    async fn list(&self, cluster: &Cluster) -> Result<Listing, Problem> {
        selection::list(cluster, &self.selection, self.surroundings.get().expect("they are set when the source opens"))
            .await
    }
}

impl KafkaSource {
    /// The source that `spec` describes, for the pipeline with that `id`. It connects when it is opened.
    pub fn from_spec(spec: &KafkaSourceSpec, id: &str, secrets: &dyn Secrets) -> Result<Self, Problem> {
        let plan = Plan {
            id: id.to_owned(),
            selection: spec
                .selection()
                .map_err(|error| Problem::new(ProblemReason::InvalidSpec, format!("topicPattern: {error}")))?,
            start_from: spec.start_from.clone(),
            stop_at: spec.stop_at.clone(),
            group: spec.consumer_group(id),
            surroundings: OnceLock::new(),
        };
        Ok(Self {
            settings: ClientSettings::new("source", spec.connection(), spec.client, secrets)?,
            plan: Arc::new(plan),
            reader: Lifecycle::New,
        })
    }

    /// How to reach its cluster, and the topics that it reads there.
    pub(super) fn reach(&self) -> (ClientSettings, TopicSelection) {
        (self.settings.clone(), self.plan.selection.clone())
    }
}

impl Source for KafkaSource {
    type Lane = KafkaLane;

    fn component_type(&self) -> &'static str {
        "kafka"
    }

    fn framing(&self) -> Framing {
        Framing::PerRecord
    }

    fn forwarding(&self) -> Option<Forwarding> {
        Some(self.settings.forwarding("source"))
    }

    fn open(&mut self, context: SourceContext) -> Result<(), Problem> {
        self.reader.open(|| Ok(Reader::open(&self.settings, &self.plan, context)))
    }

    fn poll_events(&mut self) -> Result<Vec<SourceEvent<KafkaLane>>, Problem> {
        Ok(self.reader.active()?.poll_events())
    }

    fn status(&self) -> SourceStatus {
        self.reader.get().map(Reader::status).unwrap_or_default()
    }

    fn provenance(&self) -> Option<Arc<dyn Provenance>> {
        Some(self.reader.get()?.provenance.clone())
    }

    fn division(&self) -> Option<Arc<dyn Division>> {
        Some(Arc::new(ByPartition))
    }

    fn adopt_map(&mut self, map: &Arc<ShardMap>) {
        if let Ok(reader) = self.reader.active() {
            reader.adopt_map(map);
        }
    }

    fn backlogs(&self, shard: ShardId) -> Vec<Backlog> {
        self.reader.get().map(|reader| reader.backlogs(shard).collect()).unwrap_or_default()
    }

    fn resolve_bounds(&mut self, stored: Value) -> BoxFuture<'static, Result<Value, Problem>> {
        let (cluster, plan) = (self.reader.active().map(|reader| Arc::clone(&reader.cluster)), Arc::clone(&self.plan));
        async move { Ok(json!(bounds::resolve(cluster?.as_ref(), &plan, Bounds::parse(&stored)?).await?)) }.boxed()
    }

    fn adopt_bounds(&mut self, bounds: &Value) -> Result<(), Problem> {
        let reader = self.reader.active()?;
        let bounds = Bounds::parse(bounds)?.map(|bounds| bounds.under(&self.plan));
        if reader.bounds != bounds {
            reader.bounds = bounds;
            reader.is_stale = true;
        }
        Ok(())
    }

    fn locate(&mut self, position: Value) -> BoxFuture<'static, Result<Landing, Problem>> {
        let (known, plan) = (
            self.reader.active().map(|reader| (Arc::clone(&reader.cluster), Arc::clone(&reader.map))),
            Arc::clone(&self.plan),
        );
        async move {
            let position = serde_json::from_value(position)
                .map_err(|error| Problem::new(ProblemReason::InvalidSpec, format!("not a position: {error}")))?;
            let (cluster, map) = known?;
            landing::land(&cluster, &plan, &position, &map).await
        }
        .boxed()
    }

    fn seek(&mut self, shard: ShardId, positions: &Positions, remedies: &Remedies) -> Result<(), Problem> {
        self.reader.active().map(|reader| reader.seek(shard, positions, remedies))
    }

    fn checkpoint(&mut self, _shard: ShardId, cut: &Watermarks) -> Result<Option<Positions>, Problem> {
        let reader = self.reader.active()?;
        let mut positions = Positions::new();
        for (partition, offset) in cut {
            positions.insert(partition.to_string(), json!(reader.lane(partition)?.entry_at(*offset)));
        }
        Ok((!positions.is_empty()).then_some(positions))
    }

    /// A fetch by name reads on into a recreated topic without an error, so the ids of those topics are checked after each cut.
    fn confirm(&mut self, _shard: ShardId, cut: &Watermarks) -> BoxFuture<'static, Result<(), Problem>> {
        let question = self.reader.active().and_then(|reader| {
            let mut ids = BTreeMap::new();
            for partition in cut.keys() {
                let lane = reader.lane(partition)?;
                if lane.fetcher.progress().was_read_by_name && lane.topic_id != TopicShape::NO_ID {
                    ids.insert(partition.topic.to_string(), lane.topic_id.clone());
                }
            }
            Ok((ids, Arc::clone(&reader.cluster)))
        });
        async move {
            let (ids, cluster) = question?;
            // A source that does not answer may be gone for good, and then what was read is all that is left of it.
            let described = tokio::time::timeout(CONFIRM_PATIENCE, cluster.describe(ids.keys())).await;
            let Ok(Ok(described)) = described else { return Ok(()) };
            let is_recreated =
                |topic: &str, id: &str| ids.get(topic).is_some_and(|known| !TopicShape::may_be_same(known, id));
            let recreated =
                described.iter().find(|(topic, now)| now.as_ref().is_ok_and(|now| is_recreated(topic, &now.id)));
            recreated.map_or(Ok(()), |(topic, _)| {
                Err(cluster.problem(ProblemReason::Retrying, format!("topic {topic} was recreated while it was read")))
            })
        }
        .boxed()
    }

    fn coverage(&mut self, shard: ShardId, cut: &Watermarks) -> Vec<Coverage> {
        self.reader.get().map(|reader| reader.coverage(shard, cut)).unwrap_or_default()
    }

    fn pause(&mut self, lane: &Partition) -> Result<(), Problem> {
        self.reader.active()?.lane(lane).map(|lane| lane.paused = true)
    }

    fn resume(&mut self, lane: &Partition) -> Result<(), Problem> {
        self.reader.active()?.lane(lane).map(|lane| lane.paused = false)
    }

    fn commit(&mut self, _shard: ShardId, watermarks: &Watermarks) -> Result<(), Problem> {
        let reader = self.reader.active()?;
        for (partition, offset) in watermarks {
            reader.lane(partition)?.acknowledge(*offset);
        }
        reader.mirror.iter().for_each(|mirror| mirror.commit(watermarks));
        Ok(())
    }

    fn flush_commits(&mut self) -> Result<(), Problem> {
        self.reader.active()?.mirror.as_ref().map_or(Ok(()), GroupMirror::flush)
    }

    fn flusher(&self) -> Option<Flusher> {
        let mirror = self.reader.get()?.mirror.clone()?;
        Some(Box::new(move || mirror.flush()))
    }

    fn revoke(&mut self, shard: ShardId) -> Result<(), Problem> {
        self.reader.active().map(|reader| reader.revoke(shard))
    }

    fn close(&mut self) -> Result<(), Problem> {
        self.reader.close()
    }
}
