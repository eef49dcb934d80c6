//! How far in time a backup is known to be complete, and what its topics were like.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Partition, TopicShape};

/// What a source can vouch for in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Coverage {
    /// The partition.
    pub partition: Partition,
    /// The topic that it is in.
    pub topic: Arc<Sighting>,
    /// `None` if the partition is not being read from that topic.
    pub reach: Option<Reach>,
}

/// A topic's shape, and when it was first seen to have it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    /// The shape.
    pub shape: TopicShape,
    /// The time.
    pub since: Timestamp,
}

/// How far in time a partition has been committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reach {
    /// All that had been written to it by this time is behind its position, whatever the records' timestamps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    /// It has been read to the end of a bounded pipeline.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_final: bool,
}
