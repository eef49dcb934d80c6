//! How the consumer groups that follow a mirror stand.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::ShardId;

/// Where a group would go on if it failed over now. Of its partitions' states, the last in this list stands for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum GroupState {
    /// It has committed nothing in the topics that are mirrored.
    NoOffsets,
    /// Its next record on the target is its next on the source.
    Synced,
    /// It has read further than the mirror has committed, and stands at the mirror's end.
    Trailing,
    /// It stands at or before its next record, and may read some again.
    Approximate,
    /// Its offsets on the target were committed by another, and are kept.
    MovedOnTarget,
    /// Nothing is following it at present.
    Paused,
    /// It has members on the target.
    ActiveOnTarget,
    /// Its offsets cannot be read or written.
    #[serde(other)]
    Failing,
}

impl GroupState {
    pub(crate) const ALL: [Self; 8] = [
        Self::NoOffsets,
        Self::Synced,
        Self::Trailing,
        Self::Approximate,
        Self::MovedOnTarget,
        Self::Paused,
        Self::ActiveOnTarget,
        Self::Failing,
    ];
}

/// One group in a [`GroupsReport`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupReport {
    /// Its name.
    pub name: String,
    /// How it stands.
    pub state: GroupState,
    /// Why, and in which partition.
    pub message: Option<String>,
}

/// What one process has found of the groups, in its own shards.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupsReport {
    /// The shards that it speaks for.
    pub shards: BTreeSet<ShardId>,
    /// Gravest first.
    pub groups: Vec<GroupReport>,
    /// Whether some were left out.
    pub truncated: bool,
    /// Why groups may be missing altogether.
    pub problem: Option<String>,
}

impl GroupsReport {
    /// The most groups that a report or a status lists.
    pub const LISTED: usize = 64;

    /// Lists each group once, with its gravest state.
    pub(crate) fn of(parts: impl IntoIterator<Item = GroupReport>) -> Self {
        let mut gravest: BTreeMap<String, GroupReport> = BTreeMap::new();
        for part in parts {
            if gravest.get(&part.name).is_none_or(|known| known.state < part.state) {
                gravest.insert(part.name.clone(), part);
            }
        }
        let mut groups: Vec<GroupReport> = gravest.into_values().collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.state));
        let truncated = groups.len() > Self::LISTED;
        groups.truncate(Self::LISTED);
        Self { groups, truncated, ..Self::default() }
    }
}

/// Where an offset of one side of a mirror is on the other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Translation {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    /// A reader that starts here misses nothing.
    pub(crate) offset: i64,
    /// Whether it also reads nothing again.
    pub(crate) exact: bool,
}

/// What one group has committed in one topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct GroupOffsets {
    pub(crate) group: String,
    pub(crate) topic: String,
    pub(crate) topic_id: String,
    /// These two are by partition.
    pub(crate) offsets: BTreeMap<i32, i64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) metadata: BTreeMap<i32, String>,
}
