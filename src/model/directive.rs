//! What a person tells a pipeline to do once: rewinds and recoveries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Positions, Remedies, ShardId, TimedResult};

/// A way out of an incident.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Action {
    /// Give up what the incident names, and go on.
    Skip,
    /// Go on from a named position, whatever the sink has.
    Reset,
    /// Take the checkpoints back from another Pipeline.
    Reclaim,
}

/// The answer to one incident.
#[derive(Clone, Debug, PartialEq)]
pub struct Recovery {
    /// The incident's id.
    pub id: String,
    /// What to do.
    pub action: Action,
    /// For a `Reset`, the position, in the source's own terms.
    pub to: Value,
}

/// A move of the whole pipeline to another position.
#[derive(Clone, Debug, PartialEq)]
pub struct Rewind {
    /// It acts once for each id.
    pub id: String,
    /// The position, in the source's own terms.
    pub to: Value,
}

/// All that a process has been told.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Directives {
    /// The latest rewind.
    pub rewind: Option<Rewind>,
    /// Answers to incidents.
    pub recoveries: Vec<Recovery>,
    /// Whether every `DataLost` is skipped.
    pub skips_data_loss: bool,
    /// Whether to apply the above, but move no record.
    pub holds: bool,
}

impl Directives {
    pub(crate) fn recovery(&self, id: &str, action: Action) -> Option<&Recovery> {
        self.recoveries.iter().find(|recovery| recovery.id == id && recovery.action == action)
    }

    pub(crate) fn names(&self, id: &str) -> bool {
        self.rewind.as_ref().is_some_and(|rewind| rewind.id == id)
            || self.recoveries.iter().any(|recovery| recovery.id == id)
    }

    /// What may be skipped by a shard whose checkpoint has had these recoveries. `rewinds` are the origin's.
    pub(crate) fn remedies(&self, rewinds: &[StoredRewind], applied: &[String]) -> Remedies {
        let skips = self
            .recoveries
            .iter()
            .filter(|recovery| recovery.action == Action::Skip && !applied.contains(&recovery.id));
        Remedies {
            era: rewinds.last().map(|rewind| rewind.id.clone()).unwrap_or_default(),
            skips: skips.map(|skip| skip.id.clone()).collect(),
            applied: applied.iter().cloned().collect(),
            skips_data_loss: self.skips_data_loss,
            passes_bad_records: false,
            first_shards: None,
        }
    }
}

/// Where a position really is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Landing {
    /// For each shard that it names, the positions to lay over the checkpoint's.
    pub positions: BTreeMap<ShardId, Positions>,
    /// The shards with partitions that it does not name. A `Reset` would leave those without a position.
    #[serde(skip)]
    pub partial: std::collections::BTreeSet<ShardId>,
    /// The same, for a person.
    pub summary: String,
}

/// A rewind as the origin keeps it, resolved once for all shards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredRewind {
    /// Its id in the spec.
    pub id: String,
    /// Where it leads.
    pub landing: Landing,
    /// Set if it stands for a `Reset` of a lost origin. What was committed under lower epochs is then not expected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reset_epoch: Option<u64>,
}

/// What a worker says of one shard's checkpoints, on request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ShardHistory {
    /// The last committed positions.
    pub positions: Positions,
    /// The latest attempts, oldest first.
    pub results: Vec<TimedResult>,
}
