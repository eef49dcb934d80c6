//! What a process has found out about schemas. None of it is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::needs::Part;
use crate::model::{Problem, SchemaId};

/// A subject of the source, and a version.
pub(super) type Place = (String, i32);

#[derive(Default)]
pub(super) struct Knowledge {
    /// Records with these may be committed.
    pub(super) copied: BTreeSet<SchemaId>,
    /// For each that has been copied, its id and its version on the target.
    pub(super) versions: BTreeMap<Place, (u32, i32)>,
    /// By topic, the ids that its records have and that cannot be copied, and why.
    pub(super) conflicts: BTreeMap<String, BTreeMap<(Part, SchemaId), String>>,
    /// Topics whose new ids cannot be looked into at present.
    pub(super) waiting: BTreeMap<String, Problem>,
    /// Why a bounded pipeline may not finish yet.
    pub(super) incomplete: Option<Problem>,
    /// When a topic's keys or values were last found to be other binary data.
    pub(super) binary_since: BTreeMap<(String, Part), Instant>,
}

impl Knowledge {
    pub(super) fn conflict(&self, topic: &str, part: Part, id: SchemaId) -> Option<&String> {
        self.conflicts.get(topic)?.get(&(part, id))
    }

    pub(super) fn set_conflict(&mut self, topic: &str, key: (Part, SchemaId), why: Option<String>) {
        let of_topic = self.conflicts.entry(topic.to_owned()).or_default();
        match why {
            Some(why) => of_topic.insert(key, why),
            None => of_topic.remove(&key),
        };
        self.conflicts.retain(|_, of_topic| !of_topic.is_empty());
    }
}
