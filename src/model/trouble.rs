//! What a pipeline tells a person: problems, incidents, degradations and notices.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Action, Partition, ShardId, short_digest};

/// An obstacle that is retried, and that goes away when its cause is fixed. No data is at stake.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    /// Its class.
    pub reason: ProblemReason,
    /// What happened, where, and what to do next. It holds no secret.
    pub message: String,
}

impl Problem {
    /// A problem of that class.
    pub fn new(reason: ProblemReason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    /// The same problem, with where it happened put in front.
    #[must_use]
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self::new(self.reason, format!("{place}: {}", self.message))
    }
}

/// The classes of [`Problem`]. Each name is also the reason of the `Ready` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ProblemReason {
    /// The spec cannot work. Retrying will not help.
    InvalidSpec,
    /// A referenced Secret or key is absent.
    SecretMissing,
    /// The pods cannot be created, scheduled or started.
    PodsNotStarting,
    /// The TLS handshake failed.
    TlsFailed,
    /// The server refused the credentials.
    LoginRefused,
    /// The login lacks a permission.
    AccessDenied,
    /// A topic does not exist.
    TopicMissing,
    /// A topic exists, but cannot be used as it is.
    TopicUnusable,
    /// A bucket does not exist, or not in that region.
    BucketMissing,
    /// The store refuses a request as it is made.
    RequestRefused,
    /// The Pipeline that `reverseOf` names has not run yet, or does not name this one.
    OppositeNotReady,
    /// A prefix has nothing to read. Retrying is unlikely to help.
    SourceEmpty,
    /// A restore is waiting for its backup.
    BackupBehind,
    /// A watched prefix has more objects than its ledger can hold. Retrying is unlikely to help.
    TooManyObjects,
    /// Standard output was closed. Retrying will not help.
    OutputClosed,
    /// A server does not answer.
    Unreachable,
    /// Anything else that may pass.
    #[serde(other)]
    Retrying,
}

impl ProblemReason {
    /// Whether it is pointless to go on.
    pub fn is_fatal(self) -> bool {
        matches!(self, Self::InvalidSpec | Self::SourceEmpty | Self::TooManyObjects | Self::OutputClosed)
    }

    /// Whether the server will go on refusing that one request, though it serves others.
    pub(crate) fn is_refusal(self) -> bool {
        matches!(self, Self::AccessDenied | Self::TopicUnusable | Self::RequestRefused)
    }

    /// Whether it is an outage, which ends without a change to the pipeline's surroundings.
    pub fn is_outage(self) -> bool {
        matches!(self, Self::BackupBehind | Self::Unreachable | Self::Retrying)
    }
}

/// A stop that protects the guarantee.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incident {
    /// The same while it lasts, across restarts too.
    pub id: String,
    /// The shard that it is in.
    pub shard: ShardId,
    /// Its cause.
    pub reason: IncidentReason,
    /// What happened and where.
    pub message: String,
    /// The ways out, apart from a rewind.
    #[serde(default)]
    pub actions: Vec<Action>,
    /// The one entry of the shard's positions that a `Reset` is to replace, if the incident is about one.
    #[serde(skip)]
    pub position_key: Option<String>,
    /// The lane that it holds, if it holds one only.
    #[serde(skip)]
    pub(crate) lane: Option<Box<Partition>>,
}

impl Incident {
    /// `occasion` tells this incident from others with the same cause: a partition and an offset, say.
    pub fn new(
        shard: ShardId,
        reason: IncidentReason,
        occasion: impl fmt::Display,
        message: impl Into<String>,
    ) -> Self {
        let id = short_digest(format!("{shard}/{reason:?}/{occasion}"));
        let actions = match reason {
            IncidentReason::CommitInDoubt | IncidentReason::SchemaConflict => vec![],
            IncidentReason::CheckpointUnreadable | IncidentReason::CheckpointMissing => vec![Action::Reset],
            IncidentReason::OwnedElsewhere => vec![Action::Reclaim],
            IncidentReason::TargetChanged => vec![Action::Reset, Action::Skip],
            _ => vec![Action::Skip],
        };
        Self { id, shard, reason, message: message.into(), actions, position_key: None, lane: None }
    }

    /// The same incident, as one that holds only this lane.
    #[must_use]
    pub fn holding(self, lane: &Partition) -> Self {
        Self { lane: Some(Box::new(lane.clone())), ..self }
    }
}

impl fmt::Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} in shard {}: {}", self.reason, self.shard, self.message)
    }
}

/// The causes of an [`Incident`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum IncidentReason {
    /// Retention or truncation removed records that were not read.
    DataLost,
    /// The source is no longer the one that the positions refer to.
    SourceChanged,
    /// A target was deleted or created again, or the spec now names another.
    TargetChanged,
    /// Another pipeline has copied this source to this target, or a restore's target has records.
    TargetInUse,
    /// What the pipeline writes would come back to what it reads.
    LoopDetected,
    /// The records of the Pipeline that `reverseOf` names cannot all be told from others.
    OppositeUnknown,
    /// A record's schema cannot have the same id where the record is going.
    SchemaConflict,
    /// A record cannot be read or written.
    BadRecord,
    /// An object is in a storage class that cannot be read without a restore.
    ObjectArchived,
    /// A stored document is damaged, or of a newer format.
    CheckpointUnreadable,
    /// The sink shows less than is known to have been committed.
    CheckpointMissing,
    /// A committed file is neither staged nor published.
    OutputLost,
    /// Another Pipeline has the same id and sink.
    OwnedElsewhere,
    /// A commit's answer was lost. This one clears by itself.
    CommitInDoubt,
}

impl IncidentReason {
    pub(crate) const ALL: [Self; 14] = [
        Self::DataLost,
        Self::SourceChanged,
        Self::TargetChanged,
        Self::TargetInUse,
        Self::LoopDetected,
        Self::OppositeUnknown,
        Self::SchemaConflict,
        Self::BadRecord,
        Self::ObjectArchived,
        Self::CheckpointUnreadable,
        Self::CheckpointMissing,
        Self::OutputLost,
        Self::OwnedElsewhere,
        Self::CommitInDoubt,
    ];

    /// Whether it lasts until someone acts.
    pub fn needs_a_person(self) -> bool {
        self != Self::CommitInDoubt
    }
}

/// Something that needs a person, though no record is wrong yet. The pipeline goes on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Degradation {
    /// Its class.
    pub reason: DegradedReason,
    /// What is at risk, and what to do.
    pub message: String,
}

impl Degradation {
    /// A degradation of that class.
    pub fn new(reason: DegradedReason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// The classes of [`Degradation`], gravest first. Each name is also the reason of the `Degraded` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DegradedReason {
    /// A target deletes records that its source still has, or does not keep them as they are.
    TargetKeepsLess,
    /// In a compacted topic, a record from the other cluster has come after a newer one.
    LateRecords,
    /// The checkpoints are less safe than they should be.
    StateAtRisk,
    /// The number of shards could not be changed.
    ReshardFailed,
    /// Consumer groups, ACLs or schemas are not following.
    SyncFailing,
    /// A table is not partitioned as the spec says, or its upkeep fails.
    TableNeedsCare,
    /// A backup's old files cannot be deleted.
    RetentionFailing,
    /// A versioned bucket keeps a hidden copy of each staged file.
    CopiesKept,
    /// Records go through librdkafka, though the spec does not ask for it.
    SlowerClient,
    /// The login may not make a check, or the server cannot.
    #[serde(other)]
    CheckUnavailable,
}

impl DegradedReason {
    pub(crate) const ALL: [Self; 10] = [
        Self::TargetKeepsLess,
        Self::LateRecords,
        Self::StateAtRisk,
        Self::ReshardFailed,
        Self::SyncFailing,
        Self::TableNeedsCare,
        Self::RetentionFailing,
        Self::CopiesKept,
        Self::SlowerClient,
        Self::CheckUnavailable,
    ];
}

/// Something that happened once and is worth knowing. It is logged, and becomes a Kubernetes Event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// One word in upper camel case, such as `StartClamped`.
    pub reason: String,
    /// What happened.
    pub message: String,
}

impl Notice {
    /// A notice with that reason.
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.to_owned(), message: message.into() }
    }
}
