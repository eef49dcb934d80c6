//! The producer ids that a pipeline has written under. A batch has its producer's id, so they tell its records from others.
//!
//! Each is stored beside the origin before any record has it, outside any transaction, and is never removed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::cluster::{Cluster, End, Keyed, Tail};
use crate::model::{Origin, Partition, Problem, Record, ShardId, Stored};

pub(super) const DOCUMENT_KEY: &[u8] = b"state";
const PREFIX: &str = "producer/";
const FIRST: &str = "first";
/// Stands for the ids of librdkafka, which does not tell them.
const UNTOLD: &str = "untold";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registration {
    #[serde(skip_serializing_if = "Option::is_none")]
    shard: Option<ShardId>,
    /// The pipeline whose records its writer passes over.
    #[serde(skip_serializing_if = "Option::is_none")]
    reverse_of: Option<String>,
}

impl Stored for Registration {
    const VERSION: u64 = 1;
}

/// What the first partition of a checkpoint topic says.
#[derive(Default)]
pub(super) struct Producers {
    pub(super) ids: BTreeSet<i64>,
    /// `None` also if it cannot be read.
    pub(super) origin: Option<Origin>,
    /// Ids have been stored from the pipeline's first run on.
    pub(super) is_from_the_start: bool,
    pub(super) has_untold_ids: bool,
    /// The `reverseOf` of each shard's latest writer, and under `None` of the first run.
    opposites: BTreeMap<Option<ShardId>, Option<String>>,
}

impl Producers {
    /// With all ids that any record had when the call began.
    pub(super) async fn read<'a>(
        tail: &'a mut Tail<Self>,
        cluster: &Cluster,
        topic: &str,
    ) -> Result<&'a Self, Problem> {
        Ok(tail.read_on(cluster, (&Partition::new(topic, 0), End::HighWatermark), Self::take).await?)
    }

    fn take(&mut self, Record { key, payload, .. }: Record<'_>) {
        let (key, value) = (key.unwrap_or_default(), payload.unwrap_or_default());
        if *key == *DOCUMENT_KEY {
            self.origin = Origin::decode(&value).ok();
        }
        let Some(name) = str::from_utf8(&key).ok().and_then(|key| key.strip_prefix(PREFIX)) else { return };
        match name.parse() {
            Ok(id) => _ = self.ids.insert(id),
            Err(_) if name == FIRST => self.is_from_the_start = true,
            Err(_) => self.has_untold_ids = true,
        }
        if let Ok(Registration { shard, reverse_of }) = Registration::decode(&value) {
            self.opposites.insert(shard, reverse_of);
        }
    }

    pub(super) fn opposites_named(&self) -> BTreeSet<String> {
        self.opposites.values().flatten().cloned().collect()
    }

    /// Whether no writer that can still commit would copy that pipeline's records.
    pub(super) fn is_reverse_of(&self, id: &str) -> bool {
        let shards = self.origin.as_ref().map_or(0, |origin| origin.shards);
        let writers = self.opposites.iter().filter(|(shard, _)| shard.is_some_and(|shard| shard.0 < shards));
        let mut named = writers.map(|(_, opposite)| opposite).peekable();
        let is_it = |opposite: &Option<String>| opposite.as_deref() == Some(id);
        if named.peek().is_some() { named.all(is_it) } else { self.opposites.get(&None).is_some_and(is_it) }
    }
}

/// Says that the ids of all later writers are stored. It comes before a pipeline's first origin.
pub(super) fn first_run(reverse_of: Option<&str>) -> Keyed {
    record(FIRST, None, reverse_of)
}

/// `None` is an id that is not known.
pub(super) fn writer(shard: ShardId, id: Option<i64>, reverse_of: Option<&str>) -> Keyed {
    record(&id.map_or(UNTOLD.to_owned(), |id| id.to_string()), Some(shard), reverse_of)
}

fn record(name: &str, shard: Option<ShardId>, reverse_of: Option<&str>) -> Keyed {
    (format!("{PREFIX}{name}").into(), Some(Registration { shard, reverse_of: reverse_of.map(str::to_owned) }.encode()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipeline_is_anothers_reverse_once_every_writer_in_use_says_so() {
        let mut producers = Producers::default();
        let mut add = |key: &str, value: &[u8]| {
            producers.take(Record {
                key: Some(key.as_bytes().into()),
                payload: Some(value.into()),
                ..Record::default()
            });
            (producers.is_reverse_of("dr.orders"), producers.ids.len())
        };
        let two_way = include_bytes!("../../../e2e/fixtures/producer-v1.json");
        add("state", &Origin { shards: 4, ..Origin::default() }.encode());
        assert_eq!(add("producer/first", br#"{"version":1,"reverseOf":"dr.orders"}"#), (true, 0));
        assert_eq!(add("producer/7", br#"{"version":1,"shard":3}"#), (false, 1));
        assert_eq!(add("producer/8", two_way), (true, 2));
        assert_eq!(add("producer/9", br#"{"version":1,"shard":4}"#), (true, 3));
    }
}
