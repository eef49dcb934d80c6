//! A backup's files form a chain in each partition's directory: each names the one before, and the checkpoint names the last.

use std::io::Cursor;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::bucket::{Bucket, Entry};
use crate::format::decompressed;
use crate::format::envelope::{EnvelopeFramer, FileEnd, FileHeader};
use crate::model::Problem;

/// No lifecycle rule takes a younger file.
const SHORTEST_EXPIRY: SignedDuration = SignedDuration::from_hours(24);
/// Files that were begun together are published within this of one another.
const PUBLISHING: SignedDuration = SignedDuration::from_hours(1);
/// More than a compressor's first block.
const HEADER_FETCH_BYTES: u64 = 256 << 10;

/// `None` if the file has changed, is archived, or has no sound first line. Reading it reports that.
pub(super) async fn header_of(bucket: &Bucket, entry: &Entry) -> Result<Option<FileHeader>, Problem> {
    let length = entry.size.min(HEADER_FETCH_BYTES);
    let Ok(body) = bucket.download(entry, 0..length).await? else { return Ok(None) };
    let start = bucket.collect(&entry.key, body, length as usize).await?;
    let opened = decompressed(Box::new(Cursor::new(start))).and_then(|input| EnvelopeFramer::open(input, 0));
    Ok(opened.ok().map(|(header, _)| header))
}

/// An entry of the sink's state in a checkpoint, under the directory's key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Chain {
    /// Offsets only rise within one generation.
    pub(super) generation: u64,
    /// The lowest offset that it has of the last file's topic.
    pub(super) start: i64,
    pub(super) last: FileEnd,
    /// When that file was begun.
    pub(super) written: Timestamp,
    pub(super) is_compacted: bool,
}

impl Chain {
    /// Whether an expiry rule explains, at no cost to a key, that none of its files is left in a backup whose `oldest` file is.
    pub(super) fn has_expired(&self, oldest: Timestamp, now: Timestamp) -> bool {
        !self.is_compacted
            && now.duration_since(self.written) > SHORTEST_EXPIRY
            && oldest.duration_since(self.written) > PUBLISHING
    }

    /// The generation and the start once a file that begins at `offset` has been added.
    ///
    /// A new generation is at least `fresh`, which is the time: so it is above another writer's too, with no listing.
    pub(super) fn next(chain: Option<&Self>, topic_id: &str, offset: i64, fresh: u64) -> (u64, i64) {
        let Some(Self { generation, start, last, .. }) = chain else { return (fresh, offset) };
        let raised = generation.saturating_add(1).max(fresh);
        match last.topic_id == topic_id {
            true if offset >= last.end => (*generation, *start),
            true => (raised, offset.min(*start)),
            false => (raised, offset),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Checkpoint, Stored};

    fn stored() -> Chain {
        let stored = include_bytes!("../../../e2e/fixtures/checkpoint-v1-targets.json");
        Chain::deserialize(&Checkpoint::decode(stored).unwrap().sink["backup/orders/3/"]).unwrap()
    }

    #[test]
    fn a_quiet_partition_has_expired_only_if_nothing_as_old_is_left_and_it_is_not_compacted() {
        let after = |hours: i64| stored().written + SignedDuration::from_hours(hours);
        assert!(stored().has_expired(after(2), after(25)));
        assert!(!stored().has_expired(after(0), after(25)) && !stored().has_expired(after(2), after(23)));
        assert!(!Chain { is_compacted: true, ..stored() }.has_expired(after(2), after(25)));
    }

    #[test]
    fn the_generation_rises_whenever_an_offset_may_mean_another_record() {
        let chain = stored();
        let (id, generation) = (chain.last.topic_id.as_str(), chain.generation);
        assert_eq!(Chain::next(Some(&chain), id, 4800, generation + 9), (generation, 1200));
        assert_eq!(Chain::next(Some(&chain), id, 4799, generation + 9), (generation + 9, 1200));
        assert_eq!(Chain::next(Some(&chain), id, 0, 5), (generation + 1, 0));
        assert_eq!(Chain::next(Some(&chain), "another", 5000, 5), (generation + 1, 5000));
        assert_eq!(Chain::next(None, id, 7, 99), (99, 7));
    }
}
