//! The sink's tables, as the runtime checks them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};

use super::super::S3Sink;
use super::super::protocol::SlotKeys;
use super::loaded::LoadedTable;
use super::protocol::{Publisher, require_own_mark, uuid_of};
use super::tables::Tables;
use crate::model::{
    Degradation, Link, Links, Origin, Partition, Place, Problem, ProblemReason, ShardId, Slot, TopicShape,
};
use crate::ports::{Lineage, Route, Sink, Slots, Supply, TargetIds, Targets};

const CONCURRENT_LOADS: usize = 8;
/// A first run looks no further for marks of its own.
const TABLES_SEARCHED: usize = 200;

pub(super) struct TableEdges {
    /// Has the checkpoints and the lineage.
    pub(super) store: Arc<S3Sink>,
    pub(super) tables: Arc<Tables>,
}

impl TableEdges {
    pub(super) async fn origin(&self) -> Result<Origin, Problem> {
        let origin = (self.store.as_ref() as &dyn Sink).look_at_origin().await?;
        origin.ok_or_else(|| Problem::new(ProblemReason::Retrying, "the pipeline's origin has gone"))
    }

    /// One that cannot be loaded is left out, so that it holds up no other.
    async fn look_at(&self, names: impl IntoIterator<Item = String>) -> BTreeMap<String, Option<Arc<LoadedTable>>> {
        let look =
            async |name: String| self.tables.look_at(&self.tables.named(&name)).await.ok().map(|table| (name, table));
        let looks = Vec::from_iter(names.into_iter().map(look));
        let found: Vec<_> = stream::iter(looks).buffer_unordered(CONCURRENT_LOADS).collect().await;
        found.into_iter().flatten().collect()
    }

    async fn prepare(&self, shard: ShardId, origin: &Origin, shards: Option<u16>) -> Result<(), Problem> {
        let (keys, publisher) = (
            SlotKeys::new(&self.store.state_prefix, Slot::Shard(shard)),
            Publisher::new(Arc::clone(&self.tables), shard, origin),
        );
        let prepared = publisher.prepare_for(shards, self.store.bucket.as_ref(), &keys).await;
        prepared.map_err(|problem| {
            problem.at(format_args!("shard {shard} has committed rows that are not in their table yet"))
        })
    }
}

#[async_trait]
impl Slots for TableEdges {
    async fn grow(&self, shards: u16) -> Result<(), Problem> {
        let origin = self.origin().await?;
        for shard in ShardId::all(origin.shards) {
            self.prepare(shard, &origin, Some(shards)).await?;
        }
        Ok(())
    }

    async fn side_state(&self, shard: ShardId) -> Result<BTreeMap<Partition, Vec<u8>>, Problem> {
        let origin = self.origin().await?;
        self.prepare(shard, &origin, origin.intent.as_ref().map(|intent| intent.shards)).await.map(|()| BTreeMap::new())
    }
}

#[async_trait]
impl Lineage for TableEdges {
    async fn links(&self) -> Result<Arc<Links>, Problem> {
        self.store.directories.links().await
    }

    async fn identify(&self, names: BTreeSet<String>) -> Result<TargetIds, Problem> {
        Ok(self.look_at(names).await.into_iter().map(|(name, table)| (name, table.map(|table| table.id()))).collect())
    }
}

#[async_trait]
impl Targets for TableEdges {
    fn address(&self) -> String {
        self.store.directories.address()
    }

    fn link_for(&self, topic: &str, chosen: Option<&str>) -> Option<Link> {
        let name = self.tables.spec.table_for(chosen.unwrap_or(topic));
        Some(Link { target: Place { system: Place::CATALOG.to_owned(), name, ..Place::default() }, ..Link::default() })
    }

    /// Its first records give a table its columns.
    fn provides_on_demand(&self) -> bool {
        true
    }

    fn explain_change(&self, known: &str, now: Option<&str>) -> String {
        match now {
            None => "was dropped or renamed, and with it went all that this pipeline had written there",
            Some(now) if uuid_of(now) != uuid_of(known) => "was dropped and created again, and lacks all that this pipeline had written there",
            Some(_) => "was rolled back or replaced, and lacks rows that this pipeline had written there. Setting its current snapshot back loses nothing. A Reset doubles the rows that it still has from that position on",
        }
        .to_owned()
    }

    async fn provide(&self, route: &Route, _shape: &TopicShape) -> Result<String, Problem> {
        let name = self.tables.spec.table_for(route.chosen.as_ref().unwrap_or(&route.topic));
        let (table, origin) = (self.tables.provide(&self.tables.named(&name)).await?, self.origin().await?);
        table
            .marks()
            .values()
            .try_for_each(|placed| require_own_mark(&name, &placed.mark, (&origin.nonce, origin.was_reset())))?;
        Ok(table.id())
    }

    async fn with_records(&self, names: BTreeSet<String>) -> Result<BTreeSet<String>, Problem> {
        let tables = self.look_at(names).await.into_values().flatten();
        Ok(tables.filter(|table| table.metadata.current_snapshot().is_some()).map(|table| table.name.clone()).collect())
    }

    async fn has_own_output(&self) -> Result<bool, Problem> {
        let template = &self.tables.spec.table;
        let candidates = match (template.split_once("{topic}"), template.rsplit_once('.')) {
            (Some((start, _)), Some((namespace, _))) if namespace.len() < start.len() => {
                match self.tables.catalog.list(namespace).await {
                    Err(problem) if !problem.reason.is_refusal() => return Err(problem),
                    listed => listed
                        .unwrap_or_default()
                        .into_iter()
                        .filter(|name| name.starts_with(start))
                        .take(TABLES_SEARCHED)
                        .collect(),
                }
            }
            (Some(_), _) => Vec::new(),
            (None, _) => vec![template.clone()],
        };
        // They are not remembered, since few of them may be this pipeline's.
        let has_marks = async |name: String| {
            let Ok(Some(answer)) = self.tables.catalog.load(&name).await else { return false };
            LoadedTable::parse(&name, &self.tables.names, answer.metadata.get())
                .is_ok_and(|table| !table.marks().is_empty())
        };
        let looks = Vec::from_iter(candidates.into_iter().map(has_marks));
        Ok(stream::iter(looks).buffer_unordered(CONCURRENT_LOADS).any(std::future::ready).await)
    }

    async fn record(&self, changes: Vec<(String, Option<Link>)>) -> Result<(), Problem> {
        Targets::record(self.store.directories.as_ref(), changes).await
    }

    async fn maintain(&self, supplies: &[Supply]) -> Result<Vec<Degradation>, Problem> {
        self.store.directories.maintain(supplies).await
    }
}
