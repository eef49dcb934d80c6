//! What a verification has found. Its JSON is what `-o json` prints.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::Partition;
use crate::ports::Imprint;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Verification {
    pub(crate) pipeline: String,
    pub(crate) began: Timestamp,
    pub(crate) equal: bool,
    /// A rewind or a reset writes records again, or leaves them out, on purpose.
    pub(crate) rewound: bool,
    pub(crate) partitions: Vec<PartitionReport>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PartitionReport {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    /// The source offset up to which the copy must be whole.
    pub(crate) checkpoint: i64,
    pub(crate) method: Method,
    /// Records, or keys, that are the same on both sides.
    pub(crate) matched: u64,
    /// The copy lacks them, as the checkpoints' count of bad records allows.
    pub(crate) skipped: u64,
    /// The copy's retention has taken them, or they are keys that have changed since the checkpoint.
    pub(crate) unchecked: u64,
    /// The first.
    pub(crate) difference: Option<Difference>,
}

impl PartitionReport {
    pub(super) fn new(of: &Partition, checkpoint: i64, method: Method) -> Self {
        let (topic, partition) = (of.topic.to_string(), of.index);
        Self { topic, partition, checkpoint, method, matched: 0, skipped: 0, unchecked: 0, difference: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Method {
    /// Each record, in order.
    Order,
    /// Each record, at its offset.
    Offsets,
    /// Each key's latest record, since the two sides are compacted at different times.
    Keys,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Difference {
    pub(crate) fault: Fault,
    /// Of the records that stood against each other.
    pub(crate) source_offset: Option<i64>,
    pub(crate) copy_offset: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Fault {
    Missing,
    Doubled,
    /// The copy has a record that the source has not.
    Extra,
    Changed,
    Reordered,
}

impl Fault {
    pub(super) fn at(self, source: Option<Imprint>, copy: Option<Imprint>) -> Difference {
        Difference { fault: self, source_offset: source.map(|it| it.offset), copy_offset: copy.map(|it| it.offset) }
    }
}
