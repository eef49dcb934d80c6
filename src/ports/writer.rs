//! Writing one slot's output, and committing it.
//!
//! ```text
//! write… ─▶ seal ─▶ write… ─▶ seal ─▶ …       a pipeline thread
//!            └─▶ commit ─┘     └─▶ commit     the I/O runtime
//! ```

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures::future::{BoxFuture, FutureExt};

use super::{BatchTerms, InheritedState, RecordError, SealedBatch, SegmentChanges};
use crate::model::{DeadLetter, Incident, Output, Partition, Problem, ProblemReason, Record, Rows, SinkState, Skipped};

/// Writes one slot's output. It is dropped after any failure, never reused, and what it had not committed is lost.
#[async_trait]
pub trait SinkWriter: Send + 'static {
    /// Its first commit has claimed the shard under `epoch`, which is above every earlier writer's. `state` is what they
    /// have [sealed](Sealed::state). Records are written only after this.
    async fn claimed(&mut self, _epoch: u64, _state: &SinkState) {}

    /// Called before every poll, and while a commit is under way too, so it does not block.
    fn room(&mut self) -> Result<Room, WriteError>;

    /// Why some committed output cannot be read yet, if so. The writer keeps trying, and its shard does not finish meanwhile.
    fn unpublished(&self) -> Option<Problem> {
        None
    }

    /// Which of a lane's batches it would take unopened now, if any.
    fn batch_terms(&mut self, _lane: &Partition) -> Option<BatchTerms> {
        None
    }

    /// Adds to the open output, in order.
    fn write(&mut self, lane: &Partition, parcel: Parcel<'_>) -> Result<(), WriteError>;

    /// Ends the open output without waiting, and begins the next. That must not become durable before this has. It is not
    /// called again until this one is [committed](CommitOutcome::Committed).
    fn seal(&mut self) -> Sealed;
}

/// Whether a writer can take another batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    /// It can.
    Free,
    /// Not now, but it frees memory by itself.
    Soon,
    /// It needs a commit before the interval is over.
    AfterCommit,
}

/// What a writer is given. It answers a kind that it cannot take with [`Parcel::refused`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Parcel<'a> {
    /// A source's records.
    Records(&'a [Record<'a>]),
    /// All that a transform has made of one source record. The writer takes all of it, or none.
    Outputs(&'a [Output<'a>]),
    /// An Arrow batch. None of its rows can be refused.
    Rows(&'a Rows<'a>),
    /// A batch that meets the writer's [terms](SinkWriter::batch_terms).
    Batch(SealedBatch),
    /// One that does not fit is [shortened](DeadLetter::shorten), never refused.
    DeadLetter(DeadLetter<'a>),
}

impl Parcel<'_> {
    /// The error of a writer that takes no such thing.
    pub fn refused(&self) -> WriteError {
        let what = match self {
            Self::Records(_) | Self::Outputs(_) => "takes only rows, which the transform::Shaper of its spec makes",
            Self::Rows(_) => "takes no rows",
            Self::Batch(_) => "takes no unopened batches",
            Self::DeadLetter(_) => "has no place for dead letters",
        };
        Problem::new(ProblemReason::InvalidSpec, format!("the sink {what}")).into()
    }
}

/// Output that is finished, and not yet durable.
pub struct Sealed {
    /// What the writer has left out of it.
    pub left_out: Skipped,
    /// What its checkpoint is to lay over the sink's earlier state, key by key.
    pub state: SinkState,
    commit: Box<dyn FnOnce(Commit) -> BoxFuture<'static, CommitOutcome> + Send>,
}

impl Sealed {
    /// `commit` makes the output durable together with all that it is given, or none of it.
    pub fn new<F>(commit: impl FnOnce(Commit) -> F + Send + 'static) -> Self
    where
        F: Future<Output = CommitOutcome> + Send + 'static,
    {
        Self { left_out: Skipped::default(), state: SinkState::new(), commit: Box::new(|with| commit(with).boxed()) }
    }

    /// Makes it durable. The runtime calls this, and so may a writer that wraps another.
    pub fn commit(self, with: Commit) -> BoxFuture<'static, CommitOutcome> {
        (self.commit)(with)
    }
}

/// What becomes durable together with sealed output.
#[derive(Debug, Default)]
pub struct Commit {
    /// The slot's next document.
    pub document: Vec<u8>,
    /// Empty unless the sink has a [`SegmentStore`](super::SegmentStore).
    pub segments: SegmentChanges,
    /// It must not happen unless these targets, by name, still have these ids once all output has reached them.
    pub(crate) target_ids: BTreeMap<String, String>,
    /// Set in the first claim under a new shard map.
    pub(crate) inherited: Option<InheritedState>,
}

impl From<Vec<u8>> for Commit {
    fn from(document: Vec<u8>) -> Self {
        Self { document, ..Self::default() }
    }
}

/// Why a write failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteError {
    /// The sink will not take this record. It has taken those before it, and the transaction is sound.
    BadRecord(RecordError),
    /// As `BadRecord`, but it may take the record at this offset later. The problem is why not now.
    Later(i64, Option<Problem>),
    /// As `Later`, but the lane stops with this incident, whatever the policy for bad records.
    Held(i64, Box<Incident>),
    /// The transaction is lost.
    Failed(Problem, Option<Refusal>),
}

impl WriteError {
    /// A bad record of which some output is in the transaction already. A cut cannot fall inside a source record.
    pub(crate) fn spoilt_by(lane: &Partition, record: RecordError) -> Self {
        let problem = Problem::new(ProblemReason::Retrying, format!("{lane} {record}"));
        Self::Failed(problem, Some(Refusal { lane: lane.clone(), record }))
    }

    /// The error as the loss of a transaction.
    pub fn into_failure(self) -> (Problem, Option<Refusal>) {
        match self {
            Self::Failed(problem, refusal) => (problem, refusal),
            Self::Later(offset, problem) => (
                problem.unwrap_or_else(|| Problem::new(ProblemReason::Retrying, format!("offset {offset} must wait"))),
                None,
            ),
            Self::Held(_, incident) => (Problem::new(ProblemReason::Retrying, incident.message), None),
            Self::BadRecord(record) => (Problem::new(ProblemReason::Retrying, record.to_string()), None),
        }
    }
}

impl From<Problem> for WriteError {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem, None)
    }
}

/// The record that a server refused, and that so spoilt a transaction. The next attempt stops short of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The lane that it came from.
    pub lane: Partition,
    /// Its offset, and the cause.
    pub record: RecordError,
}

/// The four ways in which a commit can end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CommitOutcome {
    /// It is durable, and the writer can go on.
    Committed,
    /// It is durable, but the writer must be replaced.
    CommittedButClosed(Problem),
    /// It did not happen, and never will.
    NotCommitted(Problem, Option<Refusal>),
    /// It may have happened, or may happen yet.
    Unknown(Problem),
}

impl CommitOutcome {
    /// A document that could not be read back must not be written.
    pub(crate) fn too_large(limit_bytes: usize) -> Self {
        let message = format!(
            "the checkpoint is over {} MiB: spread the partitions over more shards or Pipelines",
            limit_bytes >> 20
        );
        Self::NotCommitted(Problem::new(ProblemReason::InvalidSpec, message), None)
    }
}
