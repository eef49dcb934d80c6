//! Follows one producer's records until the broker has answered for each.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, DeliveryResult};
use rdkafka::producer::ProducerContext;
use rdkafka::{ClientContext, Message};

use super::super::client::Witness;
use super::super::ffi;
use super::targets::Targets;
use crate::model::{Partition, Problem, ProblemReason};
use crate::ports::{RecordError, Refusal, WriteError};

/// What librdkafka keeps beside each queued record.
const RECORD_OVERHEAD_BYTES: usize = 256;

/// The bytes that all of a process's producers may have queued.
#[derive(Debug)]
pub(super) struct Budget {
    pub(super) limit_bytes: usize,
    pub(super) used_bytes: AtomicUsize,
}

/// Travels with a record, and comes back in its delivery report.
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

pub(super) struct Deliveries {
    pub(super) witness: Witness,
    budget: Arc<Budget>,
    queued_bytes: AtomicUsize,
    targets: Arc<Targets>,
    batch_bytes: usize,
    failure: Mutex<Option<(Problem, Option<Refusal>)>>,
    pub(super) appended_at: AtomicI64,
}

impl Deliveries {
    pub(super) fn new(witness: Witness, budget: Arc<Budget>, targets: Arc<Targets>, batch_bytes: usize) -> Self {
        Self {
            witness,
            budget,
            queued_bytes: AtomicUsize::new(0),
            targets,
            batch_bytes,
            failure: Mutex::new(None),
            appended_at: AtomicI64::new(-1),
        }
    }

    pub(super) fn charge(&self, bytes: usize) {
        self.queued_bytes.fetch_add(bytes + RECORD_OVERHEAD_BYTES, Ordering::Relaxed);
        self.budget.used_bytes.fetch_add(bytes + RECORD_OVERHEAD_BYTES, Ordering::Relaxed);
    }

    pub(super) fn refund(&self, bytes: usize) {
        self.queued_bytes.fetch_sub(bytes + RECORD_OVERHEAD_BYTES, Ordering::Relaxed);
        self.budget.used_bytes.fetch_sub(bytes + RECORD_OVERHEAD_BYTES, Ordering::Relaxed);
    }

    pub(super) fn is_drained(&self) -> bool {
        self.queued_bytes.load(Ordering::Relaxed) == 0
    }

    /// A producer gets a quarter of the budget at most, so that one stalled target does not stop the others.
    pub(super) fn has_room(&self) -> bool {
        let limit = self.budget.limit_bytes;
        self.queued_bytes.load(Ordering::Relaxed) <= limit / 4
            && self.budget.used_bytes.load(Ordering::Relaxed) <= limit
    }

    pub(super) fn failure(&self) -> Option<WriteError> {
        self.failure.lock().clone().map(|(problem, refusal)| WriteError::Failed(problem, refusal))
    }

    fn fail(&self, code: Code, message: &BorrowedMessage<'_>, sent: Sent) {
        let mut failure = self.failure.lock();
        let topic = message.topic();
        let cause = match code {
            // A record larger than a batch travels alone, so it is the one that was refused.
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge if sent.bytes >= self.batch_bytes => {
                Some(format!("its {} bytes are over the max.message.bytes of target topic {topic}", sent.bytes))
            }
            // Otherwise batches shrink, until they fit or that is so.
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
                let _ = self.targets.batch_bytes.compare_exchange(
                    self.batch_bytes,
                    self.batch_bytes / 2,
                    Ordering::Relaxed,
                    Ordering::Relaxed,
                );
                None
            }
            // The whole batch gets this code, and only the text tells the guilty record from the others.
            Code::InvalidRecord | Code::InvalidTimestamp => Some(ffi::refusal_text(message))
                .filter(|text| !text.contains("because it was part of a batch"))
                .map(|text| format!("target topic {topic} refused it: {code}. {text}")),
            _ => None,
        };
        match (cause, sent.cargo) {
            // A dead letter has nowhere else to go. If the topic's limit is unknown, the next try is shorter.
            (Some(cause), Cargo::DeadLetter) => {
                self.targets.restamps_letters.fetch_or(code == Code::InvalidTimestamp, Ordering::Relaxed);
                if matches!(code, Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) {
                    self.targets
                        .dead_letters
                        .lock()
                        .iter()
                        .for_each(|target| target.limits.lock().0.learn_of_refusal(sent.bytes));
                }
                *failure = Some((
                    Problem::new(ProblemReason::TopicUnusable, format!("a dead letter cannot be written: {cause}")),
                    None,
                ));
            }
            (Some(cause), Cargo::Output(lane, offset))
                if failure.as_ref().is_none_or(|(_, refusal)| refusal.is_none()) =>
            {
                let record = RecordError { offset, cause };
                *failure = Some((
                    Problem::new(ProblemReason::Retrying, format!("{lane} {record}")),
                    Some(Refusal { lane, record }),
                ));
            }
            // After one failure, librdkafka purges the rest of the transaction, and may report that first.
            _ if matches!(code, Code::PurgeQueue | Code::PurgeInflight) => {
                failure.get_or_insert_with(|| {
                    (self.witness.explain(&format!("writing to {topic}"), code, "the transaction has failed"), None)
                });
            }
            _ if failure.as_ref().is_none_or(|(_, refusal)| refusal.is_none()) => {
                *failure = Some((self.witness.explain_code(&format!("writing to {topic}"), code), None));
            }
            _ => {}
        }
    }
}

impl Drop for Deliveries {
    fn drop(&mut self) {
        self.budget.used_bytes.fetch_sub(*self.queued_bytes.get_mut(), Ordering::Relaxed);
    }
}

impl ClientContext for Deliveries {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.witness.log(level, facility, line);
    }

    fn error(&self, error: KafkaError, detail: &str) {
        self.witness.error(error, detail);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = Box<Sent>;

    fn delivery(&self, result: &DeliveryResult<'_>, sent: Box<Sent>) {
        let bytes = sent.bytes;
        match result {
            Ok(message) if matches!(sent.cargo, Cargo::State) => {
                self.appended_at.store(message.offset(), Ordering::Relaxed)
            }
            Ok(_) => {}
            Err((error, message)) => self.fail(error.rdkafka_error_code().unwrap_or(Code::Fail), message, *sent),
        }
        self.refund(bytes);
    }
}
