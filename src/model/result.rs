//! What came of an attempt to checkpoint.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The outcome of one checkpoint attempt.
///
/// | `success` | `error` | `failure_disposition` | Meaning |
/// |---|---|---|---|
/// | true | none | none | Committed |
/// | true | some | none | Committed, but the next write could not be opened |
/// | false | some | `Retryable` | Certainly not committed |
/// | false | some | `RequiresRecovery` | The outcome is unknown |
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckpointResult {
    /// Whether output and positions are known to be durable.
    pub success: bool,
    /// Counts the shard's checkpoints.
    pub checkpoint_id: u64,
    /// The fencing epoch that the attempt was made under.
    pub epoch: u64,
    /// The whole cycle, from the cut to the sink's answer.
    pub duration: Duration,
    /// What went wrong, before the commit or after it.
    pub error: Option<String>,
    /// What a failure means. A success has none.
    pub failure_disposition: Option<FailureDisposition>,
}

/// What follows from a failed checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureDisposition {
    /// Nothing was committed. The shard reopens from its last checkpoint.
    Retryable,
    /// The commit may have happened. The sink must be fenced and read back before any further write.
    RequiresRecovery,
}

impl CheckpointResult {
    /// The error of a checkpoint that committed, after which the next write could not be opened.
    pub fn continuation_error(&self) -> Option<&str> {
        self.error.as_deref().filter(|_| self.success)
    }

    /// Whether the outcome is unknown.
    pub fn requires_recovery(&self) -> bool {
        self.failure_disposition == Some(FailureDisposition::RequiresRecovery)
    }
}
