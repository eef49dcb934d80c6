//! How far behind shards and partitions are, and what they cost.

use serde::{Deserialize, Serialize};

use super::Partition;

/// How far a position is behind the end of the source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lag {
    /// The offsets in between.
    pub records: u64,
    /// For how long the furthest lane has been behind.
    pub seconds: u64,
}

impl std::iter::Sum for Lag {
    fn sum<I: Iterator<Item = Self>>(lags: I) -> Self {
        lags.fold(Self::default(), |sum, lag| Self {
            records: sum.records.saturating_add(lag.records),
            seconds: sum.seconds.max(lag.seconds),
        })
    }
}

/// What is left to do in one partition, as its source knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backlog {
    pub(crate) partition: Partition,
    pub(crate) unread: Lag,
    /// `None` if the source cannot tell, and then `unread` means nothing either.
    pub(crate) uncommitted: Option<Lag>,
    /// Set if it stands for a whole shard of objects: the names of the slices that have work.
    pub(crate) slices: Option<Vec<String>>,
}

/// One partition's lag and rate, for a person.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PartitionLag {
    pub(crate) topic: String,
    /// `None` for a shard of objects.
    pub(crate) partition: Option<i32>,
    pub(crate) unread: Option<Lag>,
    pub(crate) uncommitted: Option<Lag>,
    /// `None` until it has been read for some seconds.
    pub(crate) rate: Option<Rate>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Rate {
    pub(crate) records_per_second: u64,
    pub(crate) bytes_per_second: u64,
}

/// What a shard costs. The unit is bytes a second, with a fixed charge added for each record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ShardLoad {
    /// Whether it has been read for long enough. Until then, each cost is 0.
    pub is_measured: bool,
    /// Of what arrives, and of reading its backlog within a minute. How fast its pod is has no part in that.
    pub cost: u64,
    /// Of what is read.
    pub read: u64,
    /// How many partitions or slices it has work in.
    pub parts: usize,
    /// The costliest of those.
    pub costliest: Vec<PartLoad>,
}

/// A partition or a slice in a [`ShardLoad`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PartLoad {
    /// What a shard map calls it.
    pub name: String,
    /// 0 for a slice, which is read too rarely to be measured.
    pub cost: u64,
    /// How far behind reading is.
    pub lag: Lag,
    /// The cost of what arrives, if that keeps being more than is read.
    pub overrun: Option<u64>,
}

/// What a process makes of its share of `limits.bytesPerSecond`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// What it has read lately.
    pub bytes_per_second: u64,
    /// Whether it would have read more.
    pub is_held_back: bool,
}
