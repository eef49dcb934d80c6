//! The two documents that a sink stores: the pipeline's origin and each shard's checkpoint.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{GrantId, Inheritance, Reshard, ReshardFailure, ShardId, ShardMap, Skipped, StoredRewind, WrittenTargets};

/// Where a source stands, by keys and values that only the source understands.
pub type Positions = BTreeMap<String, Value>;

/// What a sink keeps in a checkpoint, by keys and values that only it understands.
pub type SinkState = BTreeMap<String, Value>;

/// The facts that make a source or sink the same one from run to run.
pub type Identity = BTreeMap<String, String>;

/// A place in the sink that holds one document and has a fence of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Slot {
    /// Holds the [`Origin`].
    Origin,
    /// Holds that shard's [`Checkpoint`].
    Shard(ShardId),
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Origin => f.write_str("origin"),
            Self::Shard(shard) => shard.fmt(f),
        }
    }
}

/// What all of a pipeline's shards must agree on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    /// The pipeline's id.
    pub id: String,
    /// Made with the origin, and later for a later one. Empty in one that has not been opened since it had none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub nonce: String,
    /// Its shard count.
    pub shards: u16,
    /// Rises when the shard map changes, and when a change is withdrawn.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub generation: u64,
    /// `None` is the hash alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub map: Option<ShardMap>,
    /// The change of the map for which the shards are making final checkpoints.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub intent: Option<Reshard>,
    /// The latest change, if it was withdrawn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withdrawn: Option<ReshardFailure>,
    /// What a shard starts from if it has no checkpoint under the map.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inheritance: Option<Inheritance>,
    /// The shards that have a checkpoint, each with how often it has been reset.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub begun: BTreeMap<ShardId, u32>,
    /// A person has let this restore write to targets that had records.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shares_targets: bool,
    /// The source that the positions refer to.
    pub source: Identity,
    /// The sink's settings that fencing depends on.
    pub sink: Identity,
    /// The UID of the Pipeline that owns the checkpoints.
    pub owner: String,
    /// The UIDs that it took them from, latest last.
    pub displaced: Vec<String>,
    /// Every rewind so far, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rewinds: Vec<StoredRewind>,
    /// The ids of the recoveries that acted on the origin itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub applied: Vec<String>,
    /// Where the source starts and stops, as the source resolved it.
    pub bounds: Value,
}

fn is_zero(generation: &u64) -> bool {
    *generation == 0
}

impl Origin {
    pub(crate) fn shard_map(&self) -> ShardMap {
        self.map.clone().unwrap_or_else(|| ShardMap::hashed(self.shards))
    }

    pub(crate) fn set_shard_map(&mut self, map: ShardMap) {
        self.shards = map.shards;
        self.map = Some(map).filter(|map| *map != ShardMap::hashed(map.shards));
    }

    /// Whether a person's `Reset` has put it in the place of one that was lost.
    pub(crate) fn was_reset(&self) -> bool {
        self.rewinds.iter().any(|rewind| self.applied.contains(&rewind.id))
    }

    /// Orders the states that one origin goes through while it is resharded.
    pub(crate) fn stage(&self) -> (u64, bool) {
        (self.generation, self.intent.is_some())
    }
}

/// Who wrote a checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    /// The Pipeline's UID.
    pub uid: String,
    /// The pod, or the host under `penstock run`.
    pub pod: String,
    /// The grant that it held.
    pub grant: GrantId,
}

/// A shard's durable state. It commits together with the output that it covers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    /// The writer.
    pub owner: Owner,
    /// Rises each time that the shard is opened.
    pub epoch: u64,
    /// Rises with each commit.
    pub checkpoint_id: u64,
    /// The origin's generation when the shard was opened.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub generation: u64,
    /// No output follows it in that generation.
    #[serde(default, rename = "final", skip_serializing_if = "std::ops::Not::not")]
    pub is_final: bool,
    /// All of the shard's positions, moved or not.
    pub positions: Positions,
    /// The targets that it has written. `None` if its writer did not keep track of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub targets: Option<WrittenTargets>,
    /// The sink's own.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sink: SinkState,
    /// All that the shard has ever left out.
    #[serde(default, skip_serializing_if = "Skipped::is_zero")]
    pub skipped: Skipped,
    /// The ids of the rewinds and resets that have moved it, latest last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rewinds: Vec<String>,
    /// The ids of the recoveries that have been applied, latest last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub applied: Vec<String>,
}

/// Why a stored document cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum UnreadableState {
    /// It is not the JSON that was expected.
    #[error("it is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
    /// A later release wrote it.
    #[error("it has format version {0}, which this release of Penstock does not know; upgrade Penstock")]
    UnknownVersion(u64),
}

#[derive(Serialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    document: T,
}

/// A document that is stored as versioned JSON.
pub trait Stored: Serialize + DeserializeOwned {
    /// The highest format version that this release reads.
    const VERSION: u64;

    /// The lowest version that says all of it. An earlier release stops at one that it could misread.
    fn version(&self) -> u64 {
        Self::VERSION
    }

    /// The stored form.
    fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(&Versioned { version: self.version(), document: self })
            .expect("stored documents have only string keys")
    }

    /// Reads the stored form.
    fn decode(bytes: &[u8]) -> Result<Self, UnreadableState> {
        #[derive(Deserialize)]
        struct Version {
            version: u64,
        }
        match serde_json::from_slice::<Version>(bytes)?.version {
            version if (1..=Self::VERSION).contains(&version) => Ok(serde_json::from_slice(bytes)?),
            version => Err(UnreadableState::UnknownVersion(version)),
        }
    }
}

impl Stored for Origin {
    const VERSION: u64 = 2;

    fn version(&self) -> u64 {
        if self.stage() == (0, false) && self.map.is_none() { 1 } else { 2 }
    }
}

impl Stored for Checkpoint {
    const VERSION: u64 = 2;

    fn version(&self) -> u64 {
        if self.generation == 0 && !self.is_final { 1 } else { 2 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHECKPOINT_V1: &str = include_str!("../../e2e/fixtures/checkpoint-v1.json");
    const ORIGIN_V1: &str = include_str!("../../e2e/fixtures/origin-v1.json");

    fn json(bytes: &[u8]) -> Value {
        serde_json::from_slice(bytes).unwrap()
    }

    #[test]
    fn version_1_documents_open_whole() {
        let checkpoint = Checkpoint::decode(CHECKPOINT_V1.as_bytes()).unwrap();
        assert_eq!((checkpoint.epoch, checkpoint.checkpoint_id), (4, 812));
        assert_eq!(json(&checkpoint.encode()), json(CHECKPOINT_V1.as_bytes()));
        let with_targets = include_bytes!("../../e2e/fixtures/checkpoint-v1-targets.json");
        assert_eq!(json(&Checkpoint::decode(with_targets).unwrap().encode()), json(with_targets));

        let begun = include_bytes!("../../e2e/fixtures/origin-v1-begun.json");
        assert_eq!(json(&Origin::decode(begun).unwrap().encode()), json(begun));

        let origin = Origin::decode(ORIGIN_V1.as_bytes()).unwrap();
        assert_eq!((origin.id.as_str(), origin.shards), ("shop.orders", 16));
        assert_eq!(json(&origin.encode()), json(ORIGIN_V1.as_bytes()));
    }

    #[test]
    fn version_2_documents_open_whole() {
        let checkpoint = include_bytes!("../../e2e/fixtures/checkpoint-v2.json");
        assert_eq!(json(&Checkpoint::decode(checkpoint).unwrap().encode()), json(checkpoint));
        let origin = include_bytes!("../../e2e/fixtures/origin-v2.json");
        assert_eq!(json(&Origin::decode(origin).unwrap().encode()), json(origin));
    }

    #[test]
    fn a_newer_format_is_told_from_damage() {
        assert!(matches!(Checkpoint::decode(br#"{"version": 3}"#), Err(UnreadableState::UnknownVersion(3))));
        for damaged in [&b""[..], b"\xff", b"{}", br#"{"version": 1}"#] {
            assert!(matches!(Checkpoint::decode(damaged), Err(UnreadableState::Damaged(_))));
        }
    }
}
