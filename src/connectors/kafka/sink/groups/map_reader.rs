//! Reads the maps that a pipeline has committed, from outside it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::super::super::cluster::{Cluster, End, Tail};
use super::super::super::lineage::LineageTopic;
use super::super::super::opposite::checkpoint_topic_of;
use super::super::super::producers::{DOCUMENT_KEY, Producers};
use super::stored_maps::{self, PREFIX, StoredMaps};
use super::two_way::CommittedMap;
use crate::model::{Partition, Problem, Record, ShardId};

pub(super) type CommittedMaps = BTreeMap<Partition, CommittedMap>;

#[derive(Default)]
pub(super) struct MapReader {
    origin: Tail<Producers>,
    slots: BTreeMap<ShardId, Tail<SlotRecords>>,
}

#[derive(Default)]
struct SlotRecords {
    document: Vec<u8>,
    records: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl SlotRecords {
    fn take(&mut self, Record { key, payload, .. }: Record<'_>) {
        match (key.unwrap_or_default(), payload) {
            (key, value) if *key == *DOCUMENT_KEY => self.document = value.unwrap_or_default().into_owned(),
            (key, Some(value)) if key.starts_with(PREFIX.as_bytes()) => {
                drop(self.records.insert(key.into_owned(), value.into_owned()))
            }
            (key, _) => drop(self.records.remove(&*key)),
        }
    }

    fn maps(&self) -> impl Iterator<Item = (Partition, CommittedMap)> {
        let mut maps = StoredMaps::open(self.records.clone(), Some(&self.document), usize::MAX).maps;
        // One that is not stored would be made up, with nothing in it.
        maps.retain(|partition, _| self.records.contains_key(&stored_maps::key(partition, None)));
        stored_maps::read(&self.document).0.into_iter().filter_map(move |(partition, position)| {
            let passed_until = position.two_way.map_or(position.offset, |crossing| crossing.passed_until);
            maps.remove(&partition).map(|map| (partition, CommittedMap { map, passed_until }))
        })
    }
}

impl MapReader {
    /// Those of these source partitions that the pipeline with this checkpoint topic has begun.
    pub(super) async fn read(
        &mut self,
        cluster: &Cluster,
        topic: &str,
        wanted: &BTreeSet<Partition>,
    ) -> Result<CommittedMaps, Problem> {
        let mut maps = CommittedMaps::new();
        let Some(origin) = &Producers::read(&mut self.origin, cluster, topic).await?.origin else { return Ok(maps) };
        let layout = origin.shard_map();
        self.slots.retain(|shard, _| shard.0 < layout.shards);
        for shard in BTreeSet::from_iter(wanted.iter().map(|partition| layout.shard_of(partition))) {
            let reading = (&Partition::new(topic, i32::from(shard.0) + 1), End::LastStable);
            let slot = self.slots.entry(shard).or_default().read_on(cluster, reading, SlotRecords::take).await?;
            maps.extend(
                slot.maps().filter(|(partition, _)| wanted.contains(partition) && layout.shard_of(partition) == shard),
            );
        }
        Ok(maps)
    }
}

/// Those of the pipeline that `reverseOf` names.
pub(super) struct OppositeMaps {
    id: String,
    source: Arc<Cluster>,
    lineage: Arc<LineageTopic>,
    reader: MapReader,
}

impl OppositeMaps {
    pub(super) fn new(id: &str, source: &Arc<Cluster>) -> Self {
        Self {
            id: id.to_owned(),
            source: Arc::clone(source),
            lineage: LineageTopic::new(source, None),
            reader: MapReader::default(),
        }
    }

    pub(super) async fn read(&mut self, wanted: &BTreeSet<Partition>) -> Result<CommittedMaps, Problem> {
        let (topic, _) = checkpoint_topic_of(&self.id, &self.lineage).await?;
        self.reader.read(&self.source, &topic, wanted).await
    }
}
