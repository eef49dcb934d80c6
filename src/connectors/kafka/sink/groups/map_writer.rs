//! Commits one shard's offset maps with its records, and hands them to the sync once they are durable.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use tracing::debug;

use super::super::super::cluster::{At, End};
use super::super::protocol::{SideChanges, SideKeeper};
use super::Groups;
use super::acks::Acks;
use super::log_ends::look_up_ends;
use super::map::OffsetMap;
use super::stored_maps::{PREFIX, StoredMaps};
use crate::model::{Partition, Problem, ShardId, TopicShape};
use crate::ports::InheritedState;

/// For the pages of all of a pipeline's shards, which share it evenly.
const MAP_BYTES: usize = 32 << 20;

pub(crate) struct MapWriter {
    groups: Arc<Groups>,
    shard: ShardId,
    pub(crate) acks: Arc<Acks>,
    stored: StoredMaps,
}

impl MapWriter {
    pub(crate) fn new(groups: &Arc<Groups>, shard: ShardId) -> Self {
        Self {
            groups: Arc::clone(groups),
            shard,
            acks: Arc::default(),
            stored: StoredMaps::open(BTreeMap::new(), None, 0),
        }
    }

    /// Asked inside the transaction, so that a writer that has been fenced cannot keep the answer.
    async fn examine_targets(&mut self) -> Result<(), Problem> {
        let groups = Arc::clone(&self.groups);
        let asked = |(partition, map): (&Partition, &mut OffsetMap)| (groups.target_of(partition), !map.is_end_exact);
        let asked: Vec<(Partition, bool)> = self.stored.changed().map(asked).collect();
        if asked.is_empty() {
            return Ok(());
        }
        // A two-way mirror's target has other producers, whose open transactions may lie before this pipeline's records.
        let end = if groups.spec.reverse_of.is_some() { End::HighWatermark } else { End::LastStable };
        let found = look_up_ends(&groups.cluster, &asked, At::End(end)).await?;
        for (partition, map) in self.stored.changed() {
            let target = groups.target_of(partition);
            let Ok(id) = found.id(&target) else { continue };
            if !map.target_id.is_empty() && !TopicShape::may_be_same(&map.target_id, id) {
                map.forget(map.through.unwrap_or(0));
            }
            id.clone_into(&mut map.target_id);
            found.offsets.get(&target).into_iter().for_each(|end| map.learn_end(*end));
        }
        Ok(())
    }
}

#[async_trait]
impl SideKeeper for MapWriter {
    fn prefix(&self) -> &'static [u8] {
        PREFIX.as_bytes()
    }

    fn restore(&mut self, records: BTreeMap<Vec<u8>, Vec<u8>>, document: Option<&[u8]>) {
        self.stored = StoredMaps::open(records, document, MAP_BYTES / usize::from(self.groups.map().shards.max(1)));
    }

    fn inherit(&mut self, InheritedState { bytes, document }: InheritedState) {
        self.stored.inherit(&bytes, &document);
    }

    async fn changes(&mut self, document: &[u8]) -> Result<SideChanges, Problem> {
        self.stored.advance(&self.acks.take()?, document);
        // Without an answer the maps stay safe: the sync checks the target's id too, and an unknown end errs to rereading.
        if let Err(problem) = self.examine_targets().await {
            debug!(shard = %self.shard, "while mapping offsets: {problem}");
        }
        Ok(self.stored.take_changes())
    }

    fn committed(&self) {
        let published = (Arc::downgrade(&self.acks), Arc::new(self.stored.maps.clone()));
        self.groups.committed.lock().insert(self.shard, published);
    }
}
