//! Learns what it can from a broker's refusal of a batch.

use std::sync::atomic::Ordering;

use rdkafka::error::RDKafkaErrorCode as Code;

use super::targets::Targets;
use crate::model::{Partition, Problem, ProblemReason};
use crate::ports::{RecordError, Refusal};

/// What is known of a record that has been sent.
pub(super) struct Sent {
    pub(super) cargo: Cargo,
    pub(super) bytes: usize,
}

pub(super) enum Cargo {
    /// With the lane and the offset of its source record.
    Output(Partition, i64),
    DeadLetter,
    /// A write to the checkpoint topic.
    State,
}

/// A record in a batch that was refused.
pub(super) struct Refused<'a> {
    pub(super) topic: &'a str,
    pub(super) code: Code,
    pub(super) sent: Sent,
    pub(super) was_alone: bool,
    /// The broker's words, if they blame this record.
    pub(super) blame: Option<String>,
    /// The size of batch that its producer aims for.
    pub(super) batch_bytes: usize,
}

pub(super) fn is_too_large(code: Code) -> bool {
    matches!(code, Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
}

impl Refused<'_> {
    /// What to report, if this record is the cause.
    pub(super) fn judge(self, targets: &Targets) -> Option<(Problem, Option<Refusal>)> {
        let Self { topic, code, sent, was_alone, blame, batch_bytes } = self;
        let cause = match code {
            _ if is_too_large(code) && was_alone => {
                format!("its {} bytes are over the max.message.bytes of target topic {topic}", sent.bytes)
            }
            // Otherwise batches shrink, until they fit or a record is alone.
            _ if is_too_large(code) => {
                targets.batch_bytes.fetch_min(batch_bytes / 2, Ordering::Relaxed);
                return None;
            }
            Code::InvalidRecord | Code::InvalidTimestamp => {
                format!("target topic {topic} refused it: {code}. {}", blame?)
            }
            _ => return None,
        };
        match sent.cargo {
            // A dead letter has nowhere else to go. If the topic's limit is unknown, the next try is shorter.
            Cargo::DeadLetter => {
                targets.restamps_letters.fetch_or(code == Code::InvalidTimestamp, Ordering::Relaxed);
                if let Some(target) = targets.dead_letters.lock().as_ref().filter(|_| is_too_large(code)) {
                    target.limits.lock().0.learn_of_refusal(sent.bytes);
                }
                let message = format!("a dead letter cannot be written: {cause}");
                Some((Problem::new(ProblemReason::TopicUnusable, message), None))
            }
            Cargo::Output(lane, offset) => {
                let record = RecordError { offset, cause };
                Some((
                    Problem::new(ProblemReason::Retrying, format!("{lane} {record}")),
                    Some(Refusal { lane, record }),
                ))
            }
            Cargo::State => None,
        }
    }
}
