//! One shard's offset maps, and the records that keep them beside its checkpoint. No I/O.
//!
//! A map's head is under `offsets/<topic>-<partition>`, and each page under that, a slash and its first source offset.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::{Buf, BufMut};
use serde::Deserialize;
use tracing::warn;

use super::super::super::fetcher::Crossing;
use super::super::protocol::SideChanges;
use super::acks::Written;
use super::map::{OffsetMap, Pages};
use crate::model::{Checkpoint, Partition, Stored, TopicShape};

pub(crate) const PREFIX: &str = "offsets/";

pub(super) type Maps = BTreeMap<Partition, Arc<OffsetMap>>;

/// What the maps need of a Kafka source's position.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Position {
    pub(super) offset: i64,
    topic_id: String,
    pub(super) two_way: Option<Crossing>,
}

/// A checkpoint's positions, and the id of its latest rewind.
pub(super) fn read(document: &[u8]) -> (BTreeMap<Partition, Position>, Option<String>) {
    let (positions, mut rewinds) =
        Checkpoint::decode(document).map(|checkpoint| (checkpoint.positions, checkpoint.rewinds)).unwrap_or_default();
    let parse = |(key, value): (&String, &serde_json::Value)| {
        Partition::parse(key).zip(Position::deserialize(value).ok().filter(|position| position.offset >= 0))
    };
    (positions.iter().filter_map(parse).collect(), rewinds.pop())
}

pub(super) struct StoredMaps {
    /// As the open transaction will leave them.
    pub(super) maps: Maps,
    stored: Maps,
    /// Stored keys that belong to no map.
    strays: BTreeSet<Vec<u8>>,
    limit_bytes: usize,
    rewind: Option<String>,
    /// The partitions that have had no position since the latest rewind.
    rewound: BTreeSet<Partition>,
}

impl StoredMaps {
    /// From the stored records, and the checkpoint that was stored last.
    pub(super) fn open(records: BTreeMap<Vec<u8>, Vec<u8>>, document: Option<&[u8]>, limit_bytes: usize) -> Self {
        let mut strays: BTreeSet<Vec<u8>> = records.keys().cloned().collect();
        let mut parts: BTreeMap<Partition, (Vec<u8>, Pages)> = BTreeMap::new();
        for (key, value) in records {
            match parse_key(&key) {
                Some((partition, None)) => parts.entry(partition).or_default().0 = value,
                Some((partition, Some(first))) => {
                    drop(parts.entry(partition).or_default().1.insert(first, value.into()))
                }
                None => {}
            }
        }
        let mut stored = Maps::new();
        for (partition, (head, pages)) in parts {
            let Some(map) = OffsetMap::open(&head, pages) else {
                warn!(
                    "the offset map of {partition} cannot be read, and starts anew. Groups behind it will read records again"
                );
                continue;
            };
            for page in map.pages().keys().copied().map(Some).chain([None]) {
                strays.remove(&key(&partition, page));
            }
            stored.insert(partition, Arc::new(map));
        }
        let (positions, rewind) = read(document.unwrap_or_default());
        let mut stored = Self { maps: stored.clone(), stored, strays, limit_bytes, rewind, rewound: BTreeSet::new() };
        for (_, map) in stored.maps.iter_mut().filter(|(partition, _)| !positions.contains_key(partition)) {
            Arc::make_mut(map).through = None;
        }
        // They differ if the mirror has run without syncGroups.
        for (partition, position) in &positions {
            if let Some(map) = stored.out_of_date(partition, position, false) {
                map.lose_track(position.offset);
            }
        }
        stored
    }

    /// Takes maps that were [packed](pack) in other slots, and the checkpoint that they go with, in place of its own.
    pub(super) fn inherit(&mut self, mut packed: &[u8], document: &[u8]) {
        let mut field = || {
            let length = packed.try_get_u32().ok()?;
            Some(packed.split_off(..length as usize)?.to_vec())
        };
        let records = std::iter::from_fn(|| field().zip(field())).collect();
        let Self { maps, rewind, .. } = Self::open(records, Some(document), self.limit_bytes);
        for (partition, map) in std::mem::take(&mut self.stored) {
            self.strays.extend(map.pages().keys().copied().map(Some).chain([None]).map(|page| key(&partition, page)));
        }
        (self.maps, self.rewind) = (maps, rewind);
    }

    /// The partition's map, unless it stands at `position` and has nothing to add. A recreated source gets a new one.
    fn out_of_date(&mut self, partition: &Partition, position: &Position, has_records: bool) -> Option<&mut OffsetMap> {
        let map = self.maps.entry(partition.clone()).or_default();
        if map.source_id == TopicShape::NO_ID && position.topic_id != TopicShape::NO_ID {
            Arc::make_mut(map).source_id.clone_from(&position.topic_id);
        } else if map.source_id != position.topic_id {
            *map = Arc::new(OffsetMap::new(&position.topic_id));
        }
        (has_records || map.through != Some(position.offset)).then(|| Arc::make_mut(map))
    }

    /// Adds what a transaction has written, up to the positions in its checkpoint.
    pub(super) fn advance(&mut self, written: &BTreeMap<Partition, Written>, document: &[u8]) {
        let (positions, rewind) = read(document);
        if rewind != self.rewind {
            (self.rewind, self.rewound) = (rewind, self.maps.keys().cloned().collect());
        }
        for (partition, position) in positions {
            let (written, is_rewound) = (written.get(&partition), self.rewound.remove(&partition));
            if let Some(map) = self.out_of_date(&partition, &position, written.is_some()) {
                // All that lies between its start and its first record was the opposite's, and is no gap in the map.
                if let Some(began) = position.two_way.and_then(|it| it.began).filter(|_| map.through.is_none()) {
                    map.lose_track(began);
                }
                if !is_rewound {
                    map.notice_truncation(written, position.offset);
                }
                map.advance(written, position.offset);
            }
        }
        let mut bytes: usize = self.maps.values().map(|map| map.page_bytes()).sum();
        while bytes > self.limit_bytes
            && let Some(largest) =
                self.maps.values_mut().filter(|map| map.pages().len() > 1).max_by_key(|map| map.page_bytes())
        {
            bytes -= largest.page_bytes();
            Arc::make_mut(largest).shrink();
            bytes += largest.page_bytes();
        }
    }

    /// The maps that differ from what is stored.
    pub(super) fn changed(&mut self) -> impl Iterator<Item = (&Partition, &mut OffsetMap)> {
        let stored = &self.stored;
        let is_changed = |(partition, map): &(&Partition, &mut Arc<OffsetMap>)| {
            stored.get(*partition).is_none_or(|stored| !Arc::ptr_eq(stored, map))
        };
        self.maps.iter_mut().filter(is_changed).map(|(partition, map)| (partition, Arc::make_mut(map)))
    }

    /// What to write in the open transaction. From now on it counts as stored, since a failure ends the writer.
    pub(super) fn take_changes(&mut self) -> SideChanges {
        let mut changes: SideChanges = std::mem::take(&mut self.strays).into_iter().map(|key| (key, None)).collect();
        let stored = std::mem::replace(&mut self.stored, self.maps.clone());
        for (partition, map) in &self.maps {
            let before = stored.get(partition).cloned().unwrap_or_default();
            if before == *map {
                continue;
            }
            changes.insert(key(partition, None), Some(map.head()));
            let (old, new) = (before.pages(), map.pages());
            if !Arc::ptr_eq(old, new) {
                let gone = old.keys().filter(|first| !new.contains_key(first)).map(|first| (first, None));
                let fresh = new.iter().filter(|(first, page)| old.get(first) != Some(page));
                let pages = gone.chain(fresh.map(|(first, page)| (first, Some(page.to_vec()))));
                changes.extend(pages.map(|(first, page)| (key(partition, Some(*first)), page)));
            }
        }
        changes
    }
}

/// Each partition's records as one run of bytes: for each, its key and its value, with their lengths in front.
pub(crate) fn pack(records: BTreeMap<Vec<u8>, Vec<u8>>) -> BTreeMap<Partition, Vec<u8>> {
    let mut packed = BTreeMap::<Partition, Vec<u8>>::new();
    for (key, value) in records {
        let Some((partition, _)) = parse_key(&key) else { continue };
        let bytes = packed.entry(partition).or_default();
        for field in [key, value] {
            bytes.put_u32(field.len() as u32);
            bytes.extend(field);
        }
    }
    packed
}

pub(super) fn key(partition: &Partition, page: Option<i64>) -> Vec<u8> {
    format!("{PREFIX}{partition}{}", page.map(|first| format!("/{first}")).unwrap_or_default()).into_bytes()
}

fn parse_key(key: &[u8]) -> Option<(Partition, Option<i64>)> {
    let name = std::str::from_utf8(key).ok()?.strip_prefix(PREFIX)?;
    Some(match name.split_once('/') {
        Some((partition, first)) => (Partition::parse(partition)?, Some(first.parse().ok()?)),
        None => (Partition::parse(name)?, None),
    })
}
