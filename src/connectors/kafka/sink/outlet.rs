//! The native producer's way out. A transactional id has one transaction at a time, so batches that are made while one
//! commits wait here for the next.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::super::budget::{Budget, Charge};
use super::super::native::records::Draft;
use super::super::native::{self, Halt, Outgoing, Receipt, Sender, is_too_large, now_millis};
use super::super::transport::{Answer, COMMIT_TIMEOUT, Cargo, FLUSH_TIMEOUT, Refused, SLOW_COMMIT, Sent, Transaction};
use super::groups::Acks;
use super::refusals::judge;
use super::targets::Targets;
use crate::model::{Partition, Problem, ProblemReason, Record};
use crate::ports::WriteError;

/// Under a broker's default limit, in case the checkpoint topic was made by hand.
const KEYED_BATCH_BYTES: usize = 512 << 10;

/// Where a batch's records came from, in case the broker refuses one.
#[derive(Default)]
pub(super) struct Origins {
    /// Each run's first record, by its number in the batch, and its lane. A dead letter has none.
    pub(super) lanes: Vec<(usize, Option<Partition>)>,
    pub(super) offsets: Vec<i64>,
    pub(super) first_bytes: usize,
    /// The size that the batch was to have at most.
    pub(super) limit_bytes: usize,
}

pub(super) enum Content {
    Records(Origins),
    /// With its lane and its first offset there.
    Forwarded(Partition, i64),
    State,
}

impl Content {
    /// Where groups are synced, a target partition has records of one lane only.
    pub(super) fn receipt(&self, acks: &Arc<Acks>, count: u32) -> Option<Receipt> {
        let (lane, stretches) = match self {
            Self::Records(Origins { lanes, offsets, .. }) => {
                let runs = offsets.chunk_by(|one, next| one + 1 == *next);
                (lanes.first()?.1.clone()?, runs.map(|run| (run[0], run.len() as i64)).collect())
            }
            Self::Forwarded(lane, first) => (lane.clone(), vec![(*first, count.into())]),
            Self::State => return None,
        };
        let acks = Arc::clone(acks);
        Some(Box::new(move |offset| acks.note(&lane, offset, stretches)))
    }
}

/// With its charges to the process's budget and, if it is output, to the producer's window.
pub(super) type Tag = (Content, (Charge, Option<Charge>));

pub(super) struct Outlet {
    sender: Sender<Tag>,
    own: Partition,
    targets: Arc<Targets>,
    budget: Arc<Budget>,
    /// `None` while a transaction takes output.
    prepared: Mutex<Option<Vec<Outgoing<Tag>>>>,
}

impl Outlet {
    pub(super) fn new(sender: Sender<Tag>, own: &Partition, targets: &Arc<Targets>, budget: &Arc<Budget>) -> Arc<Self> {
        let (own, targets, budget) = (own.clone(), Arc::clone(targets), Arc::clone(budget));
        Arc::new(Self { sender, own, targets, budget, prepared: Mutex::default() })
    }

    pub(super) fn producer_id(&self) -> i64 {
        self.sender.producer_id()
    }

    pub(super) fn send(&self, batch: Outgoing<Tag>) {
        self.sender.announce(&batch);
        match &mut *self.prepared.lock() {
            Some(prepared) => prepared.push(batch),
            None => self.sender.send(batch),
        }
    }

    pub(super) fn seal(self: &Arc<Self>) -> Ending {
        self.prepared.lock().get_or_insert_default();
        Ending { outlet: Arc::clone(self), keyed: Draft::default(), has_new_id: false }
    }

    pub(super) fn check(&self) -> Result<(), WriteError> {
        let (batch, code, words, guilty) = match self.sender.halt() {
            None => return Ok(()),
            Some(Halt::Failed(problem)) => return Err(self.located(problem.clone()).into()),
            Some(Halt::Refused { batch, code, words, guilty }) => (batch, *code, words, guilty),
        };
        let topic = &*batch.partition.topic;
        let judged = match (&batch.tag.0, self.targets.named(topic)) {
            (Content::State, _) | (_, None) => None,
            // Opened, its records show which of them is at fault.
            (Content::Forwarded(..), Some(target)) => {
                if is_too_large(code) || native::blames_the_batch(code) {
                    target.learn(|lessons| {
                        lessons.whole_bytes = Some(if is_too_large(code) { batch.bytes.len() / 2 } else { 0 })
                    });
                }
                None
            }
            (Content::Records(origins), Some(target)) => {
                let index = guilty.as_ref().map_or(0, |(index, _)| *index);
                let lane = origins.lanes.iter().rfind(|(first, _)| *first <= index).and_then(|(_, lane)| lane.clone());
                origins.offsets.get(index).and_then(|offset| {
                    let cargo = lane.map_or(Cargo::DeadLetter, |lane| Cargo::Output(lane, *offset));
                    let was_alone = batch.count == 1;
                    let blame = guilty.as_ref().map(|(_, words)| words.clone()).or(was_alone.then(|| words.clone()));
                    let sent = Sent { cargo, bytes: origins.first_bytes };
                    let (packed_bytes, batch_bytes) = (Some(batch.bytes.len()), origins.limit_bytes);
                    judge(Refused { topic, code, sent, was_alone, blame, packed_bytes, batch_bytes }, &target)
                })
            }
        };
        let plain = || (self.located(native::refused_with(&format!("writing to {topic}"), code, Some(words))), None);
        let (problem, refusal) = judged.unwrap_or_else(plain);
        Err(WriteError::Failed(problem, refusal))
    }

    fn located(&self, problem: Problem) -> Problem {
        problem.at(&self.targets.cluster().settings.place)
    }
}

pub(super) struct Ending {
    outlet: Arc<Outlet>,
    /// Records for the slot's own partition.
    keyed: Draft,
    /// The commit has given the producer another id, which only an opening stores.
    has_new_id: bool,
}

impl Ending {
    fn send_keyed(&mut self) {
        let (Outlet { sender, own, targets, budget, .. }, count) = (&*self.outlet, self.keyed.count());
        if count > 0 {
            let bytes = std::mem::take(&mut self.keyed).seal(targets.packing);
            let tag = (Content::State, (budget.charge(bytes.len()), None));
            let batch = Outgoing { partition: own.clone(), bytes: bytes.into(), count, tag, receipt: None };
            sender.announce(&batch);
            sender.send(batch);
        }
    }

    /// Gives the offset of the last batch.
    async fn drain(&mut self) -> Result<i64, WriteError> {
        self.send_keyed();
        let flushed = self.outlet.sender.flush(FLUSH_TIMEOUT).await;
        self.outlet.check()?;
        Ok(flushed.map_err(|problem| self.outlet.located(problem))?)
    }
}

#[async_trait]
impl Transaction for Ending {
    fn put(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) -> Result<(), Problem> {
        let record = Record { key: Some(key.into()), payload: value.map(Into::into), ..Record::default() };
        if !self.keyed.add(&record, now_millis(), KEYED_BATCH_BYTES) {
            self.send_keyed();
            self.keyed.add(&record, now_millis(), KEYED_BATCH_BYTES);
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), WriteError> {
        self.drain().await.map(drop)
    }

    async fn append(&mut self, key: &'static [u8], value: Vec<u8>) -> Result<i64, Problem> {
        self.send_keyed();
        self.put(key.to_vec(), Some(value))?;
        let offset = self.drain().await.map_err(|error| error.into_failure().0)?;
        // A restore from "below nothing" would look like a first run.
        let unknown = || Problem::new(ProblemReason::Retrying, "writing a checkpoint: the broker gave no offset");
        if offset < 0 { Err(self.outlet.located(unknown())) } else { Ok(offset) }
    }

    async fn commit(&mut self) -> Result<Answer, Problem> {
        let (sender, began) = (&self.outlet.sender, Instant::now());
        let id = sender.producer_id();
        let was_resent = sender.commit(COMMIT_TIMEOUT).await.map_err(|problem| self.outlet.located(problem))?;
        self.has_new_id = sender.producer_id() != id;
        let is_late = was_resent || began.elapsed() > SLOW_COMMIT;
        Ok(if is_late && !sender.fences_each_commit { Answer::Late } else { Answer::AtOnce })
    }

    /// A broker hears of a transaction with its first write. The lock keeps later batches behind the prepared ones.
    fn begin(&mut self) -> Result<(), Problem> {
        if self.has_new_id {
            return Err(Problem::new(
                ProblemReason::Retrying,
                "the broker has given the producer a new id, as it does after 32,767 commits; the shard reopens to store that",
            ));
        }
        let mut prepared = self.outlet.prepared.lock();
        prepared.take().into_iter().flatten().for_each(|batch| self.outlet.sender.send(batch));
        Ok(())
    }
}
