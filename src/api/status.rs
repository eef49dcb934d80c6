//! What the operator reports.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Span, SyncGroupsStatus};
use crate::model::{Action, FailureDisposition, IncidentReason, ShardState};

/// How the pipeline stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PipelineStatus {
    /// The generation of the spec that this status is about.
    #[serde(default = "never_observed")]
    pub observed_generation: i64,
    /// The id that names the checkpoints.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The number of worker pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    /// The number of them that have logged in to source and sink.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_replicas: Option<i32>,
    /// The label selector of the worker pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// `Ready`, `Reconciling`, `Stalled`, `RecoveryRequired`, `Suspended`, `Succeeded` and `Degraded`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The latest checkpoint attempt of any shard.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_checkpoint: Option<CheckpointStatus>,
    /// The latest attempt that failed, or that committed and then could not open the next write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failed_checkpoint: Option<CheckpointStatus>,
    /// How far reading and committing are behind the end of the source. Absent while that is unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<LagStatus>,
    /// The partitions in which records arrive faster than a whole pod reads. The first 16 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hot_partitions: Vec<String>,
    /// How much of a bucket has been read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<ProgressStatus>,
    /// Records that did not reach the sink, since the pipeline began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<SkippedStatus>,
    /// Whether a Kafka mirror writes batches without opening them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forwarding: Option<ForwardingStatus>,
    /// How the consumer groups of `sink.kafka.syncGroups` stand on the target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sync_groups: Option<SyncGroupsStatus>,
    /// The number of shards that it has now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard_count: Option<u16>,
    /// The change of the shards that is due, under way or has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resharding: Option<ReshardStatus>,
    /// The latest time that the operator moved work between pods that were all staying, and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_move: Option<MoveStatus>,
    /// The shards that have work, or have had some.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shards: Vec<ShardStatus>,
    /// What has stopped, to protect the guarantee. The first 32 incidents are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recovery: Vec<RecoveryStatus>,
    /// What became of `spec.rewind`, and where it landed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewind: Option<DirectiveStatus>,
    /// What became of each entry of `spec.recover`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recover: Vec<DirectiveStatus>,
    /// The number of pods that `spec.autoscale` has chosen, and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscale: Option<AutoscaleStatus>,
    /// When a bounded pipeline had committed all of its source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
}

fn never_observed() -> i64 {
    -1
}

/// Whether batches are forwarded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ForwardingStatus {
    /// Whether batches are forwarded without decompressing them.
    pub enabled: bool,
    /// Why not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// One checkpoint attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckpointStatus {
    /// The shard that made it.
    pub shard: u16,
    /// Whether it is known to have committed.
    pub success: bool,
    /// Counts the shard's checkpoints.
    pub checkpoint_id: u64,
    /// The fencing epoch that it was made under.
    pub epoch: u64,
    /// How long the whole cycle took.
    #[schemars(with = "String")]
    pub duration: Span,
    /// When it ended.
    pub time: Time,
    /// What went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// `Retryable` if it certainly did not commit, `RequiresRecovery` if that is unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub failure_disposition: Option<FailureDisposition>,
}

/// How far reading and committing are behind the end of the source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LagStatus {
    /// Offsets not yet read, over all partitions.
    pub records: u64,
    /// For how long the furthest partition has been behind.
    pub seconds: u64,
    /// What is in the source and not in the sink, whether or not it has been read: what losing the source now would cost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uncommitted: Option<UncommittedStatus>,
}

/// What is in the source and not in the sink.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UncommittedStatus {
    /// Offsets, over all partitions. For objects that are yet to be read, an estimate.
    pub records: u64,
    /// The age of the oldest.
    pub seconds: u64,
}

/// A change of the shards.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReshardStatus {
    /// The number of shards before it.
    pub from: u16,
    /// The number after it. It is the same if only partitions move.
    pub to: u16,
    /// `Waiting` for the pods, `Closing` the old shards, or `Failed`. While there are pods, one that has failed is tried again.
    #[schemars(with = "String")]
    pub state: ReshardState,
    /// How far it has come, or why it has failed.
    pub message: String,
}

/// How far a change of the shards has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum ReshardState {
    Waiting,
    Closing,
    Failed,
}

/// A move of work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MoveStatus {
    /// When it was decided.
    pub time: Time,
    /// What moved, and why.
    pub message: String,
}

/// How much of a bucket has been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProgressStatus {
    /// Objects that were read to their end.
    pub objects: u64,
    /// All objects, as far as they have been listed.
    pub total_objects: u64,
    /// Stored bytes that were read.
    pub bytes: u64,
    /// All stored bytes, as far as they have been listed.
    pub total_bytes: u64,
}

/// Records that did not reach the sink.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SkippedStatus {
    /// Those that could not be read or written, and were skipped or made dead letters.
    pub bad_records: u64,
    /// Offsets that were gone before they were read, and were skipped on request.
    pub lost_records: u64,
    /// Committed files that were removed before they were published or restored, and were given up on request.
    pub lost_files: u64,
    /// Those with no value, which `Ndjson` and `Lines` files leave out.
    pub tombstones: u64,
    /// Objects whose rest could not be read, and was skipped or made a dead letter. How many records that was is unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rests_of_objects: Option<u64>,
    /// Fields that had no column, and that `unknownFields: Drop` left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fields: Option<u64>,
    /// Values that fit no column, and were kept in the column `_rescued`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rescued_values: Option<u64>,
}

/// One shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShardStatus {
    /// Its number.
    pub id: u16,
    /// The pod that holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// `Idle`, `Opening`, `Running`, `Retrying`, `Fenced`, `Stopped`, `Resharding` or `Finished`. Absent while no pod holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub state: Option<ShardState>,
    /// The newest epoch known to be durable. A sink that shows less is `CheckpointMissing`.
    pub epoch: u64,
    /// The newest checkpoint known to be durable.
    pub checkpoint_id: u64,
}

/// One incident.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RecoveryStatus {
    /// The same for as long as the incident lasts.
    pub id: String,
    /// The shard that it is in.
    pub shard: u16,
    /// Its cause, such as `DataLost`.
    #[schemars(with = "String")]
    pub reason: IncidentReason,
    /// What happened and where.
    pub message: String,
    /// What `spec.recover` may answer it with.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub actions: Vec<Action>,
    /// A command that answers it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

impl RecoveryStatus {
    /// The most that a status lists.
    pub const LISTED: usize = 32;
}

/// What became of a rewind or a recovery.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DirectiveStatus {
    /// Its id in the spec.
    pub id: String,
    /// `Pending`, `Applied`, `Unmatched` if no incident has the id, or `Refused` if that incident does not take the action.
    #[schemars(with = "String")]
    pub state: DirectiveState,
    /// Where it landed, or why it was not applied.
    pub message: String,
}

/// How far a rewind or a recovery has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum DirectiveState {
    Pending,
    Applied,
    Unmatched,
    Refused,
}

/// The autoscaler's choice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AutoscaleStatus {
    /// The number of pods.
    pub replicas: i32,
    /// Why it chose that number.
    pub reason: String,
}
