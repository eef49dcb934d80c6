//! A partition's entry in a checkpoint.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tracing::warn;

use super::super::fetcher::{Anchor, Crossing};
use super::super::native::now_millis;
use crate::model::{Partition, Positions};

/// A new start reads a compacted topic's old gaps too. It has this long before one may hide a tombstone for a key that it has read.
const HEAD_START_MILLIS: i64 = 600_000;

/// When a partition that starts afresh counts as caught up, until it really has been.
pub(super) fn fresh_start_millis() -> i64 {
    now_millis() + HEAD_START_MILLIS
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StoredPosition {
    /// The next offset to read.
    pub(super) offset: i64,
    pub(super) topic_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    leader_epoch: Option<i32>,
    /// One past the record that `leader_epoch` is from, if that is not `offset`.
    #[serde(skip_serializing_if = "Option::is_none")]
    record_end: Option<i64>,
    /// The first offset that was read under `leader_epoch`.
    #[serde(skip_serializing_if = "Option::is_none")]
    epoch_start: Option<i64>,
    /// The epoch that was read before it, and its first offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    earlier_epoch: Option<(i32, i64)>,
    /// When the partition last had nothing past `offset`, in milliseconds since the Unix epoch, if its writer kept track.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) caught_up: Option<i64>,
    /// The `delete.retention.ms` that has held since then, if it is compacted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) tombstones_kept: Option<i64>,
    /// Its topic has been deleted, and what that cost is settled.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) gone: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) two_way: Option<Crossing>,
}

impl StoredPosition {
    pub(super) fn new(offset: i64, topic_id: &str, anchor: Option<Anchor>) -> Self {
        let anchor = anchor.filter(|anchor| anchor.end <= offset);
        let record_end = anchor.map(|anchor| anchor.end).filter(|end| *end != offset);
        Self {
            offset,
            topic_id: topic_id.to_owned(),
            leader_epoch: anchor.map(|anchor| anchor.leader_epoch),
            record_end,
            epoch_start: anchor.and_then(|anchor| anchor.epoch_start),
            earlier_epoch: anchor.and_then(|anchor| anchor.earlier),
            caught_up: Some(fresh_start_millis()),
            tombstones_kept: None,
            gone: false,
            two_way: None,
        }
    }

    /// An entry that does not say, as after a rewind, may have the opposite's records anywhere before it.
    pub(super) fn crossing(&self) -> Crossing {
        Crossing {
            began: None,
            ..self.two_way.unwrap_or(Crossing { passed_until: self.offset, ..Crossing::default() })
        }
    }

    pub(super) fn anchor(&self) -> Option<Anchor> {
        let end = self.record_end.unwrap_or(self.offset);
        self.leader_epoch.filter(|_| (0..=self.offset).contains(&end)).map(|leader_epoch| Anchor {
            end,
            leader_epoch,
            epoch_start: self.epoch_start,
            earlier: self.earlier_epoch,
        })
    }
}

/// A shard's restored positions.
#[derive(Debug, Default)]
pub(super) struct Restored {
    entries: BTreeMap<Partition, Option<StoredPosition>>,
    /// An entry whose key names no partition. It may have been that of any partition that now has none.
    stray_key: Option<String>,
}

impl Restored {
    pub(super) fn parse(positions: &Positions) -> Self {
        let mut restored = Self::default();
        for (key, value) in positions {
            let position = StoredPosition::deserialize(value).ok().filter(|position| position.offset >= 0);
            let partition = Partition::parse(key);
            if position.is_none() || partition.is_none() {
                warn!("skipping the malformed checkpoint entry {key:?}: {value}");
            }
            match partition {
                Some(partition) => drop(restored.entries.insert(partition, position)),
                None => restored.stray_key = Some(key.clone()),
            }
        }
        restored
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.entries.keys()
    }

    /// `Ok(None)` if the partition has never been read. The error is the key of the entry that leaves that in doubt.
    pub(super) fn get(&self, partition: &Partition) -> Result<Option<&StoredPosition>, String> {
        match (self.entries.get(partition), &self.stray_key) {
            (Some(Some(position)), _) => Ok(Some(position)),
            (Some(None), _) => Err(partition.to_string()),
            (None, Some(key)) => Err(key.clone()),
            (None, None) => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{Checkpoint, Stored};

    fn restored(positions: serde_json::Value) -> Restored {
        Restored::parse(&serde_json::from_value(positions).unwrap())
    }

    #[test]
    fn version_1_positions_open_whole() {
        let checkpoint = Checkpoint::decode(include_bytes!("../../../../e2e/fixtures/checkpoint-v1.json")).unwrap();
        let restored = Restored::parse(&checkpoint.positions);
        let expected = StoredPosition::new(
            4800,
            "q1Xz0m5dQ7a9bS2cV4eT6w",
            Some(Anchor { end: 4799, leader_epoch: 2, epoch_start: None, earlier: None }),
        );
        assert_eq!(
            restored.get(&Partition::new("orders", 3)),
            Ok(Some(&StoredPosition { caught_up: None, ..expected }))
        );
        assert_eq!(restored.get(&Partition::new("eu-refunds", 0)).unwrap().unwrap().offset, 17);
    }

    #[test]
    fn a_malformed_value_holds_its_own_partition_only() {
        let restored =
            restored(json!({"a-0": {"offset": 7, "topicId": "x"}, "a-1": {"offset": -2, "topicId": "x"}, "a-2": "?"}));
        assert_eq!(restored.get(&Partition::new("a", 0)).unwrap().unwrap().offset, 7);
        assert_eq!(restored.get(&Partition::new("a", 1)), Err("a-1".into()));
        assert_eq!(restored.get(&Partition::new("a", 2)), Err("a-2".into()));
        assert_eq!(restored.get(&Partition::new("a", 3)), Ok(None));
    }

    #[test]
    fn a_malformed_key_holds_every_partition_that_has_no_position() {
        let restored = restored(json!({"a-0": {"offset": 7, "topicId": "x"}, "a_1": {"offset": 9, "topicId": "x"}}));
        assert_eq!(restored.get(&Partition::new("a", 0)).unwrap().unwrap().offset, 7);
        assert_eq!(restored.get(&Partition::new("a", 1)), Err("a_1".into()));
    }
}
