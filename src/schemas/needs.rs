//! The schema ids in a commit's records that are not known to be copied. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use crate::format::schema_id::{Selector, framed};
use crate::model::{Record, SchemaId};

/// Other binary data may look like ids, without end. Real ones are low, so the highest give way.
const MOST_IDS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Key,
    /// Of eight bytes. A number may well look like the id of another topic's schema.
    LongKey,
    Value,
}

impl Part {
    pub(super) fn name(self) -> &'static str {
        if self == Self::Value { "value" } else { "key" }
    }
}

pub(super) type TopicNeeds = BTreeMap<Part, BTreeSet<SchemaId>>;

#[derive(Default)]
pub(super) struct Needs(pub(super) BTreeMap<String, TopicNeeds>);

impl Needs {
    pub(super) fn add(&mut self, topic: &str, part: Part, id: SchemaId) {
        let ids = self.0.entry(topic.to_owned()).or_default().entry(part).or_default();
        if ids.insert(id) && ids.len() > MOST_IDS {
            ids.pop_last();
        }
    }
}

/// What a deserializer would take for the ids of its key and its value.
pub(super) fn ids_in(record: &Record<'_>) -> impl Iterator<Item = (Part, SchemaId)> {
    let id_in = |(part, bytes): (Part, Option<&[u8]>)| {
        let found = framed(record, part.name(), bytes?).ok()?;
        match (found.id, found.selector) {
            // Both are how a key that starts with a long looks.
            (SchemaId::Number(0), _) => None,
            (SchemaId::Global(_), Selector::InData) if part != Part::Value => None,
            (SchemaId::Content(id), _) => Some((part, SchemaId::Number(id.try_into().ok()?))),
            (id, _) => Some((part, id)),
        }
    };
    let key = if record.key.as_ref().is_some_and(|key| key.len() == 8) { Part::LongKey } else { Part::Key };
    [(key, record.key.as_deref()), (Part::Value, record.payload.as_deref())].into_iter().filter_map(id_in)
}
