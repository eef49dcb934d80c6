//! Lineage: which pipeline writes which target from which source. A sink keeps it outside every pipeline's checkpoints.

use std::collections::BTreeMap;
use std::ops::Not;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Stored, short_digest};

/// A topic in a cluster, a table in a catalog, or the keys under a prefix in a bucket.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Place {
    /// The cluster or the bucket.
    pub system: String,
    /// The topic or the prefix.
    pub name: String,
    /// Tells it from another of that name: a topic's id, or what picks the keys. Empty for a topic that does not exist.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// Whether `name` stands for every key that starts with it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_prefix: bool,
}

impl Place {
    /// The system of every table. A table's id tells it from those of other catalogs.
    pub(crate) const CATALOG: &str = "catalog";

    /// Whether what is written here can be read from `source`.
    pub(crate) fn reaches(&self, source: &Self) -> bool {
        if self.is_prefix && source.is_prefix {
            self.system == source.system && (self.name.starts_with(&source.name) || source.name.starts_with(&self.name))
        } else {
            self == source
        }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.system.as_str() {
            _ if self.is_prefix => write!(f, "prefix {:?}", self.name),
            Self::CATALOG => write!(f, "table {}", self.name),
            _ => write!(f, "topic {}", self.name),
        }
    }
}

/// The pipeline behind a [`Link`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Author {
    /// Its id.
    pub id: String,
    /// Where its checkpoints are. One id can have two sets of them.
    pub address: String,
    /// The nonce of its origin.
    pub origin: String,
    /// The consumer group that it copies its positions to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

impl Author {
    pub(crate) fn digest(&self) -> String {
        short_digest(format!("{} {}", self.id, self.address))
    }

    pub(crate) fn is_same_pipeline(&self, other: &Self) -> bool {
        (&self.id, &self.address) == (&other.id, &other.address)
    }
}

/// One pipeline's way from one source to one target. It lapses with the target's id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    /// The pipeline.
    pub author: Author,
    /// What it reads.
    pub source: Place,
    /// What it writes.
    pub target: Place,
    /// Files in different formats are not taken for one another's doubles.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub format: String,
    /// The target is for one pipeline, whatever its source.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_exclusive: bool,
    /// What is added to the source flows on, so it can be part of a loop.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub relays: bool,
    /// The target had no record before this link.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub was_empty: bool,
    /// What was known to feed the source. It shows a loop whose other links are in a third system.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub upstream: Vec<Place>,
    /// The pipelines that its records have come through, by [`Author::digest`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub via: Vec<String>,
    /// Set while its pipeline is still looking for rivals, and has written nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proposed: Option<Timestamp>,
}

impl Link {
    /// By then its process has died. One that lives gives up in half the time, which allows for its clock.
    pub(crate) const PROPOSAL_LASTS: SignedDuration = SignedDuration::from_secs(120);

    pub(crate) fn is_abandoned(&self) -> bool {
        self.proposed.is_some_and(|time| Timestamp::now().duration_since(time) >= Self::PROPOSAL_LASTS)
    }
}

impl Stored for Link {
    const VERSION: u64 = 1;
}

/// A system's links, by keys that their pipelines choose.
pub type Links = BTreeMap<String, Link>;

/// What a checkpoint knows of a target that its shard has written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WrittenTarget {
    /// The id that it had.
    pub id: String,
    /// By source topic.
    pub sources: BTreeMap<String, Feed>,
}

/// How a source topic's records came to a target.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Feed {
    /// The source's id, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The topic that a transform chose for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chosen: Option<String>,
}

/// By the targets' names.
pub type WrittenTargets = BTreeMap<String, WrittenTarget>;
