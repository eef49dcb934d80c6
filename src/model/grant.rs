//! What the operator and a worker say to each other: grants one way, reports the other.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    CheckpointResult, Degradation, GrantId, GroupsReport, Incident, Lag, Notice, Problem, Reshard, ReshardFailure,
    ShardId, ShardLoad, Skipped, Usage,
};

/// The version in the paths of the worker's HTTP API. Adding an optional field does not raise it.
pub const PROTOCOL_VERSION: u32 = 1;

/// The least that a shard's stored checkpoint may show. The default allows a shard that has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Floor {
    /// An epoch known to be durable.
    pub epoch: u64,
    /// A checkpoint id known to be durable.
    pub checkpoint_id: u64,
}

/// The right to open one shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// The shard.
    pub shard: ShardId,
    /// Never used again.
    pub id: GrantId,
    /// What the sink must at least show.
    pub floor: Floor,
    /// The highest epoch that any of the pipeline's shards is known to have committed under.
    #[serde(default)]
    pub history: u64,
}

impl Grant {
    /// A new grant of `shard`.
    pub fn fresh(shard: ShardId, floor: Floor) -> Self {
        Self { shard, id: GrantId::fresh(), floor, history: floor.epoch }
    }
}

/// The operator's word to one worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GrantUpdate {
    /// The [`Report::revision`] that this answers. A worker that has moved on refuses it, so a late request does nothing.
    pub basis: String,
    /// Every grant that the worker is to hold. It releases the others.
    pub grants: Vec<Grant>,
    /// The worker may forget its journal up to this sequence number.
    pub recorded: u64,
    /// What else it is to do.
    #[serde(default)]
    pub steering: Steering,
}

/// What the operator can change in a running worker, besides its grants.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Steering {
    /// The number of shards that the pipeline should have, and that a new one begins with.
    pub shards: Option<u16>,
    /// The change of the shard map that is to be made now.
    pub reshard: Option<Reshard>,
    /// This worker's share of the pipeline's limit.
    pub bytes_per_second: Option<u64>,
}

/// The shard map that a process works under.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Layout {
    /// The origin's. It rises with each reshard, also one that is withdrawn.
    pub generation: u64,
    /// The number of shards.
    pub shards: u16,
    /// Whether the process acts on a [`Reshard`].
    pub takes_reshards: bool,
    /// The number of shards that a reshard under way leads to.
    pub intended_shards: Option<u16>,
    /// The latest reshard, if it has failed.
    pub failure: Option<ReshardFailure>,
}

/// Where a granted shard stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ShardState {
    /// It has nothing to read, and so no client.
    Idle,
    /// It is fencing the sink and reading its checkpoint.
    Opening,
    /// It moves records, or is caught up.
    Running,
    /// It failed, and will open again.
    Retrying,
    /// Another grant has claimed it.
    Fenced,
    /// An incident stopped it.
    Stopped,
    /// It has read and committed all of a bounded source.
    Finished,
    /// It is making its final checkpoint under this shard map, or has made it.
    Resharding,
}

/// How much of a bounded source of objects has been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// Objects that were read to their end.
    pub objects: u64,
    /// All objects, as far as they have been listed.
    pub total_objects: u64,
    /// Stored bytes that were read.
    pub bytes: u64,
    /// All stored bytes, as far as they have been listed.
    pub total_bytes: u64,
}

impl std::iter::Sum for Progress {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            objects: sum.objects.saturating_add(part.objects),
            total_objects: sum.total_objects.saturating_add(part.total_objects),
            bytes: sum.bytes.saturating_add(part.bytes),
            total_bytes: sum.total_bytes.saturating_add(part.total_bytes),
        })
    }
}

/// A checkpoint result and when it came.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimedResult {
    /// The shard that made the attempt.
    pub shard: ShardId,
    /// When the attempt ended.
    pub time: Timestamp,
    /// How it ended.
    pub result: CheckpointResult,
}

/// One shard in a [`Report`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ShardReport {
    /// The grant that it is held under.
    pub grant: Grant,
    /// Where it stands.
    pub state: ShardState,
    /// Whether it is making its last checkpoint before it is let go.
    pub releasing: bool,
    /// The newest checkpoint known to be durable.
    pub durable: Floor,
    /// Its latest attempt to checkpoint.
    pub last_result: Option<TimedResult>,
    /// How far behind reading is.
    pub lag: Lag,
    /// How far behind its checkpoint is. `None` if that is unknown, and then so is `lag`.
    pub uncommitted: Option<Lag>,
    /// What it costs, while it runs.
    pub load: Option<ShardLoad>,
    /// How much it has read, if its source counts objects.
    pub progress: Option<Progress>,
    /// What its checkpoints say that it has left out.
    pub skipped: Skipped,
    /// Which of the spec's rewind and recoveries it has applied.
    pub applied: Vec<String>,
    /// What it is retrying.
    pub problems: Vec<Problem>,
    /// What has stopped it, or some of its partitions.
    pub incidents: Vec<Incident>,
    /// Whether incidents hold every lane that has anything left to read.
    pub blocked: bool,
}

impl ShardReport {
    /// A shard that has only just been granted.
    pub fn granted(grant: Grant) -> Self {
        Self {
            durable: grant.floor,
            grant,
            state: ShardState::Opening,
            releasing: false,
            last_result: None,
            lag: Lag::default(),
            uncommitted: None,
            load: None,
            progress: None,
            applied: Vec::new(),
            skipped: Skipped::default(),
            problems: Vec::new(),
            incidents: Vec::new(),
            blocked: false,
        }
    }
}

/// Something that may be over before the next report is read, and so is kept until the operator has recorded it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum JournalEntry {
    /// A checkpoint failed, or had a continuation error.
    Result(TimedResult),
    /// An incident began.
    Incident(Incident),
    /// A notice was given.
    Notice(Notice),
}

/// A [`JournalEntry`] and its number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequenced {
    /// Rises within one process, from 1.
    pub sequence: u64,
    /// The entry.
    pub entry: JournalEntry,
}

/// A rewind that has been resolved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RewindReport {
    /// Its id.
    pub id: String,
    /// Where it landed.
    pub landed: String,
    /// The shards that it moves.
    pub shards: BTreeSet<ShardId>,
}

/// Whether batches go from source to sink without being opened.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Forwarding {
    /// Those that can, do.
    On,
    /// None does, for this reason.
    Off(String),
}

/// All that a process has to say about its part of a pipeline.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    /// The pod's name.
    pub pod: String,
    /// Differs each time that the process starts.
    pub boot: String,
    /// Changes with each accepted [`GrantUpdate`].
    pub revision: String,
    /// Whether it has logged in to source and sink. Once true, it stays so.
    pub ready: bool,
    /// Whether it is releasing its shards in order to exit.
    pub draining: bool,
    /// What it is retrying, outside any one shard.
    pub problems: Vec<Problem>,
    /// What needs a person, though nothing has stopped. `None` until its targets have been looked at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub degraded: Option<Vec<Degradation>>,
    /// `None` until it has seen the origin.
    pub layout: Option<Layout>,
    /// As it was last told. `None` from a worker that cannot be steered.
    pub steering: Option<Steering>,
    /// `None` unless its rate has been limited for a second.
    pub usage: Option<Usage>,
    /// The shards that have nothing to read, whoever holds them.
    pub idle_shards: BTreeSet<ShardId>,
    /// The number of shards that those are among. Until there is an origin, it need not be the operator's.
    pub idle_among: Option<u16>,
    /// The shards that it holds.
    pub shards: BTreeMap<ShardId, ShardReport>,
    /// How many records it has read since it started.
    pub records_read: u64,
    /// Whether it forwards batches, if its source and sink have such a thing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forwarding: Option<Forwarding>,
    /// How the consumer groups stand, if its sink syncs any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<GroupsReport>,
    /// The id of the rewind in its spec.
    pub rewind_id: Option<String>,
    /// That rewind, once it has been resolved.
    pub rewind: Option<RewindReport>,
    /// What the operator has not yet recorded.
    pub journal: Vec<Sequenced>,
}

impl Report {
    /// Fails with a problem that retrying cannot cure, if there is one.
    pub(crate) fn fatal_problem(&self) -> Result<(), Problem> {
        let mut problems = self.problems.iter().chain(self.shards.values().flat_map(|shard| &shard.problems));
        problems.find(|problem| problem.reason.is_fatal()).cloned().map_or(Ok(()), Err)
    }

    /// Of its shards together, if that is known. A problem may hide a topic, so nothing counts as caught up during one.
    pub(crate) fn uncommitted(&self) -> Option<Lag> {
        let sum: Option<Lag> = self.shards.values().map(|shard| shard.uncommitted).sum();
        sum.filter(|lag| lag.records > 0 || (!self.shards.is_empty() && self.problems.is_empty()))
    }

    /// Every incident that holds now.
    pub fn incidents(&self) -> impl Iterator<Item = &Incident> {
        self.shards.values().flat_map(|shard| &shard.incidents)
    }
}
