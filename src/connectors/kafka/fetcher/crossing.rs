//! What a two-way mirror has met of its opposite's records in one partition.

use serde::{Deserialize, Serialize};

use super::super::native::batch::Header;
use super::super::native::now_millis;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Crossing {
    /// Where the partition's reading began, until its shard is opened again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) began: Option<i64>,
    /// A digest of the nonce of the opposite's origin. A later origin lacks the ids of that one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) opposite: Option<u64>,
    /// None of the opposite's records lies between this and the position.
    pub(crate) passed_until: i64,
    /// The latest time among the records that were read.
    pub(crate) newest_millis: i64,
    /// The last of the opposite's batches that had an earlier time than that: its offset, and when it was met.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) late: Option<(i64, i64)>,
}

impl Crossing {
    pub(super) fn pass_over(&mut self, batch: &Header) {
        self.passed_until = self.passed_until.max(batch.end_offset);
        if batch.first_timestamp < self.newest_millis {
            self.late = Some((batch.first_offset, now_millis()));
        }
    }
}
