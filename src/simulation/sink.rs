//! A sink around the shipped commit protocol for the scenario's target, with a lineage that is as hard to reach as the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;

use super::world::World;
use super::{Target, broker, catalog, network, store, table_writer};
use crate::connectors::{kafka, s3};
use crate::model::{Degradation, Link, Links, Partition, Place, Problem, ProblemReason, ShardId, Slot, TopicShape};
use crate::ports::{
    Access, Capabilities, Destination, Lineage, Opened, Route, Sink, Slots, Supply, TargetIds, Targets,
};

/// No target is ever created again.
pub(super) const TARGET_ID: &str = "1";

#[derive(Clone)]
pub(super) struct SimulatedSink(pub(super) network::Link);

impl SimulatedSink {
    fn target(&self) -> Target {
        self.0.sim.world().scenario.target
    }
}

#[async_trait]
impl Sink for SimulatedSink {
    async fn connect(&self, _access: Access) -> Result<Destination, Problem> {
        self.0.call(|_| Destination::default()).await
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            targets: Some(Arc::new(self.clone())),
            slots: Some(Arc::new(self.clone())),
            ..Capabilities::default()
        }
    }

    async fn look(&self, slot: Slot) -> Result<Option<Vec<u8>>, Problem> {
        match self.target() {
            Target::S3 | Target::Table => s3::protocol::look(&store::Client(self.0.clone()), &store::keys(slot)).await,
            _ => kafka::protocol::look(&broker::Log(self.0.clone()), slot).await,
        }
    }

    async fn open(&self, slot: Slot) -> Result<Opened, Problem> {
        let dead = self.0.sim.world().dead_slot;
        if dead.is_some_and(|(shard, until)| slot == Slot::Shard(shard) && self.0.sim.now() < until) {
            return Err(network::problem("the slot has no leader"));
        }
        match (self.target(), slot) {
            (Target::Table, Slot::Shard(shard)) => table_writer::open(&self.0, shard).await,
            (Target::S3 | Target::Table, _) => store::open(&self.0, slot).await,
            _ => kafka::protocol::open(&broker::Log(self.0.clone()), slot).await,
        }
    }
}

#[async_trait]
impl Slots for SimulatedSink {
    async fn grow(&self, _shards: u16) -> Result<(), Problem> {
        let is_refused = self.0.call(|world| world.chance(0.1)).await?;
        if is_refused { Err(Problem::new(ProblemReason::AccessDenied, "it may not grow")) } else { Ok(()) }
    }

    async fn side_state(&self, shard: ShardId) -> Result<BTreeMap<Partition, Vec<u8>>, Problem> {
        if self.target() == Target::Table {
            let (publisher, origin) = catalog::publisher(&self.0, shard).await?;
            publisher
                .prepare_for(
                    origin.intent.map(|intent| intent.shards),
                    &store::Client(self.0.clone()),
                    &store::keys(Slot::Shard(shard)),
                )
                .await?;
        }
        Ok(BTreeMap::new())
    }
}

#[async_trait]
impl Lineage for SimulatedSink {
    async fn links(&self) -> Result<Arc<Links>, Problem> {
        self.0.call(|world| Arc::clone(&world.lineage)).await
    }

    async fn identify(&self, names: BTreeSet<String>) -> Result<TargetIds, Problem> {
        self.0.call(move |_| names.iter().map(|name| (name.clone(), Some(TARGET_ID.to_owned()))).collect()).await
    }
}

#[async_trait]
impl Targets for SimulatedSink {
    fn address(&self) -> String {
        "the sink".to_owned()
    }

    fn link_for(&self, topic: &str, _chosen: Option<&str>) -> Option<Link> {
        Some(Link {
            target: Place { system: "sink".to_owned(), name: topic.to_owned(), ..Place::default() },
            ..Link::default()
        })
    }

    async fn provide(&self, _route: &Route, _shape: &TopicShape) -> Result<String, Problem> {
        self.0.call(|_| TARGET_ID.to_owned()).await
    }

    async fn record(&self, changes: Vec<(String, Option<Link>)>) -> Result<(), Problem> {
        self.0.call(move |world| world.record_links(&changes)).await
    }

    async fn maintain(&self, _supplies: &[Supply]) -> Result<Vec<Degradation>, Problem> {
        Ok(Vec::new())
    }
}

impl World {
    fn record_links(&mut self, changes: &[(String, Option<Link>)]) {
        for (key, link) in changes {
            if let Some(link) = link.as_ref().filter(|link| link.proposed.is_none()) {
                self.oracle.linked.insert(link.source.name.clone());
                self.note("link", &link.source.name);
            }
            match link {
                Some(link) => Arc::make_mut(&mut self.lineage).insert(key.clone(), link.clone()),
                None => Arc::make_mut(&mut self.lineage).remove(key),
            };
        }
    }
}
