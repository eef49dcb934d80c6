//! Reading Envelope files from a backup that may still be written. What it takes is pinned once, in the origin.

mod files;
mod groups;
mod merge;
mod moment;
mod pinning;
mod proof;
mod reading;
mod sweep;

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(super) use self::groups::Marker;
pub(super) use self::merge::Merge;
use self::moment::PinnedTopic;
pub(super) use self::pinning::Request;
use super::super::chain::Chain;
use super::census::Census;
use super::slices::Slicing;
use crate::model::{GroupOffsets, Notice, Slice};

/// The pin's name in the origin's bounds.
const BOUNDS_FIELD: &str = "restore";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Pin {
    /// By the partition's directory. One that is not here had no file.
    ends: BTreeMap<String, End>,
    /// The topics that the backup's notes tell of.
    topics: BTreeMap<String, PinnedTopic>,
    /// The topics of the files, unless they are dead letters.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    filed: BTreeSet<String>,
    /// Where the groups to restore stood.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    groups: Vec<GroupOffsets>,
    /// Why the restore may lack records.
    pub(super) notices: Vec<Notice>,
    /// What this process has given notice of.
    #[serde(skip)]
    told: Mutex<BTreeSet<String>>,
}

/// A partition's last file, and the sum of all up to it.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct End {
    last: String,
    files: u64,
    bytes: u64,
    /// They are dead letters, which are read in the order of their names.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    letters: bool,
    /// The chains whose last file was not there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    broken: Vec<Chain>,
}

fn directory_and_name(key: &str) -> (&str, &str) {
    key.rsplit_once('/').unwrap_or(("", key))
}

/// The slice that has the topic's target made, even if there is no record for it: that of partition 0.
fn home(prefix: &str, topic: &str, slicing: Slicing) -> Slice {
    slicing.of_name(&format!("{prefix}{topic}/0"))
}

impl Pin {
    pub(super) fn of(bounds: &Value) -> Result<Option<Self>, serde_json::Error> {
        Option::deserialize(&bounds[BOUNDS_FIELD])
    }

    pub(super) fn is_in(bounds: &Value) -> bool {
        !bounds[BOUNDS_FIELD].is_null()
    }

    pub(super) fn into_restored_topics(self) -> BTreeSet<String> {
        self.filed.into_iter().chain(self.topics.into_keys()).collect()
    }

    /// Whether files of this life of the topic are restored.
    fn takes(&self, topic: &str, id: &str) -> bool {
        self.topics.get(topic).is_none_or(|pinned| pinned.takes(id))
    }

    fn bounds(&self, prefix: &str, slicing: Slicing) -> Value {
        let homes = self.topics.keys().map(|topic| home(prefix, topic, slicing));
        let working: BTreeSet<Slice> = self.census(slicing).totals.into_keys().chain(homes).collect();
        json!({"shards": working, BOUNDS_FIELD: self})
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.ends == other.ends && self.topics == other.topics && self.groups == other.groups
    }

    fn holds(&self, key: &str) -> bool {
        let (directory, name) = directory_and_name(key);
        self.ends.get(directory).is_some_and(|end| name <= end.last.as_str())
    }

    pub(super) fn census(&self, slicing: Slicing) -> Census {
        let mut census = Census { has_listed: true, is_complete: true, ..Census::default() };
        for (directory, end) in &self.ends {
            let (files, bytes) = census.totals.entry(slicing.of_name(directory)).or_default();
            (*files, *bytes) = (files.saturating_add(end.files), bytes.saturating_add(end.bytes));
        }
        census
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_pin_opens_whole_and_holds_nothing_that_came_later() {
        let stored: Value =
            serde_json::from_str(include_str!("../../../../../e2e/fixtures/restore-bounds-v1.json")).unwrap();
        let pin = Pin::of(&stored).unwrap().unwrap();
        assert_eq!(json!(pin), stored[BOUNDS_FIELD]);
        let keys = [
            "3/0000000001-00000000000000009999-3-0b6e1c9e52d4.envelope.zst",
            "3/0000000002-00000000000000009000-3-4f6a8a319c7d.envelope.zst",
            "3/0000000003-00000000000000000000-3-0b6e1c9e52d4.envelope.zst",
            "2/0000000001-00000000000000000000-2-0b6e1c9e52d4.envelope.zst",
        ];
        assert_eq!(keys.map(|key| pin.holds(&format!("backup/orders/{key}"))), [true, true, false, false]);
        assert!(Pin::of(&json!({"shards": [0]})).unwrap().is_none());
    }
}
