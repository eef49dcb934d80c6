//! Moves records from one shard's lanes into its writer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::delivery::{Delivery, Stages, Stop};
use super::parked::Parked;
use super::refusals::ObjectLog;
use super::routes::Routes;
use super::throttle::{Throttle, Ticket};
use crate::model::{
    DeadLetter, Incident, IncidentReason, Partition, Problem, ProblemReason, Record, Remedies, ShardId, Skip, Skipped,
    Watermarks,
};
use crate::ports::{Batch, Offered, Parcel, RecordError, Refusal, Room, Sealed, SinkWriter, SourceLane, WriteError};

const BATCH_RECORDS: usize = 1024;
/// While this much is parked, a shard's other lanes wait too.
const PARKED_BYTES: usize = 2 << 20;

/// Why the sink refused each of some records.
pub(crate) type Refused = BTreeMap<Partition, BTreeMap<i64, RecordError>>;

/// The bad records that the policy has dealt with.
#[derive(Clone, Debug, Default)]
pub(crate) struct SetAside {
    pub(crate) count: Skipped,
    /// Where the first one is, and what is wrong with it.
    pub(crate) first: Option<String>,
}

/// The records and bytes that each lane has given.
pub(crate) type Read = BTreeMap<Partition, (u64, u64)>;

pub(crate) struct Flow<Lane: SourceLane> {
    stages: Arc<Stages>,
    throttle: Arc<Throttle>,
    lanes: Vec<Lane>,
    next_lane: usize,
    /// These lanes are not polled until the rest of their latest batch has been delivered.
    parked: BTreeMap<Partition, Parked>,
    /// These have yet to give a record. They are asked for one, so that a lane whose target is down parks no more than that.
    untried: BTreeSet<Partition>,
    writer: Box<dyn SinkWriter>,
    pub(crate) routes: Routes,
    /// How far each lane has got since the last cut.
    pub(crate) moved: Watermarks,
    /// Since it was last taken.
    pub(crate) read: Read,
    ticket: Ticket,
    /// The mean of the latest batch.
    record_bytes: u64,
    /// Records that the sink refused in an earlier session. Their lanes stop short of them.
    pub(crate) refused: Refused,
    pub(crate) objects: ObjectLog,
    /// One of those has been passed. A commit now means that the next refusal does not bring the shard back before it.
    passed_refusal: bool,
    /// What was skipped since the last cut.
    pub(crate) skips: Vec<Skip>,
    pub(crate) set_aside: SetAside,
    pub(crate) remedies: Remedies,
    /// The lanes that stopped at a record.
    pub(crate) halted: Vec<Incident>,
    pub(crate) failure: Option<(Problem, Option<Refusal>)>,
    writer_wants_commit: bool,
    has_news: bool,
    has_had_a_lane: bool,
}

impl<Lane: SourceLane> Flow<Lane> {
    pub(crate) fn new(
        stages: Arc<Stages>,
        throttle: Arc<Throttle>,
        writer: Box<dyn SinkWriter>,
        routes: Routes,
        refused: Refused,
        remedies: Remedies,
    ) -> Self {
        Self {
            ticket: throttle.charge(0),
            read: Read::new(),
            record_bytes: 0,
            stages,
            throttle,
            lanes: Vec::new(),
            next_lane: 0,
            parked: BTreeMap::new(),
            untried: BTreeSet::new(),
            writer,
            routes,
            moved: Watermarks::new(),
            refused,
            objects: ObjectLog::default(),
            passed_refusal: false,
            skips: Vec::new(),
            set_aside: SetAside::default(),
            remedies,
            halted: Vec::new(),
            failure: None,
            writer_wants_commit: false,
            has_news: false,
            has_had_a_lane: false,
        }
    }

    pub(crate) fn add(&mut self, lane: Lane) {
        self.untried.insert(lane.partition().clone());
        self.lanes.push(lane);
        self.has_had_a_lane = true;
    }

    pub(crate) fn is_new(&self) -> bool {
        !self.has_had_a_lane
    }

    pub(crate) fn remove(&mut self, partition: &Partition) {
        self.lanes.extract_if(.., |lane| lane.partition() == partition).for_each(|mut lane| lane.stop());
        // The source takes those records as given, so only going back to the checkpoint can bring them again.
        if self.parked.remove(partition).is_some() {
            let problem = Problem::new(ProblemReason::Retrying, format!("{partition} was revoked in mid-batch"));
            self.failure.get_or_insert((problem, None));
        }
    }

    pub(crate) fn has_lanes(&self) -> bool {
        !self.lanes.is_empty()
    }

    /// What parked records are waiting for.
    pub(crate) fn problems(&self) -> impl Iterator<Item = Problem> {
        self.parked.values().filter_map(|parked| parked.problem.clone()).chain(self.writer.unpublished())
    }

    pub(crate) fn has_unpublished_output(&self) -> bool {
        self.writer.unpublished().is_some()
    }

    pub(crate) fn wants_commit(&self) -> bool {
        self.passed_refusal || self.writer_wants_commit
    }

    pub(crate) fn seal(&mut self) -> Sealed {
        (self.passed_refusal, self.writer_wants_commit) = (false, false);
        self.writer.seal()
    }

    /// Whether the shard's task should have the flow back now.
    pub(crate) fn take_alert(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
            || self.failure.is_some()
            || self.wants_commit()
            || !self.routes.wanted.is_empty()
    }

    /// Lets the writer look after its memory even with no lane. Polls each lane once without waiting, and says whether any gave a batch.
    pub(crate) fn sweep(&mut self) -> bool {
        let mut busy = false;
        for _ in 0..self.lanes.len().max(1) {
            match self.poll_next(Duration::ZERO) {
                Some(gave) => busy |= gave,
                None => break,
            }
        }
        busy
    }

    /// Polls the next lane in turn, and says whether it gave a batch. `None` if no lane can be polled.
    pub(crate) fn poll_next(&mut self, timeout: Duration) -> Option<bool> {
        if self.failure.is_some() || self.passed_refusal {
            return None;
        }
        self.try_poll_next(timeout).unwrap_or_else(|error| {
            self.failure = Some(error.into_failure());
            None
        })
    }

    fn try_poll_next(&mut self, timeout: Duration) -> Result<Option<bool>, WriteError> {
        let room = self.writer.room()?;
        self.writer_wants_commit = room == Room::AfterCommit;
        if room != Room::Free || self.lanes.is_empty() || !self.throttle.admits(self.ticket) {
            return Ok(None);
        }
        self.next_lane = (self.next_lane + 1) % self.lanes.len();
        // Its batch borrows the lane, and delivering needs all the rest.
        let mut lanes = std::mem::take(&mut self.lanes);
        let turn = self.take_turn(&mut lanes[self.next_lane], timeout);
        self.lanes = lanes;
        let turn = turn?;
        if turn == Turn::Ended {
            self.lanes.remove(self.next_lane).stop();
            self.has_news = true;
        }
        Ok(Some(turn != Turn::Idle))
    }

    fn take_turn(&mut self, lane: &mut Lane, timeout: Duration) -> Result<Turn, WriteError> {
        let waits = match self.parked.get(lane.partition()) {
            Some(parked) => !parked.is_due(),
            None => self.parked.values().map(|parked| parked.bytes).sum::<usize>() >= PARKED_BYTES,
        };
        if waits {
            std::thread::sleep(timeout);
            return Ok(Turn::Idle);
        }
        let (shard, partition) = (lane.shard(), lane.partition().clone());
        if let Some(turn) = self.forward(lane, &partition, timeout)? {
            return Ok(turn);
        }
        let (stop, mut parked) = if let Some(mut parked) = self.parked.remove(&partition) {
            let stop = self.deliver(shard, &partition, &parked, &parked.records())?;
            stop.iter().for_each(|stop| parked.advance(stop.offset()));
            (stop, Some(parked))
        } else if lane.finished() {
            return Ok(Turn::Ended);
        } else {
            let paced = self.throttle.batch_records(self.record_bytes).min(BATCH_RECORDS);
            let most = if self.untried.contains(&partition) { 1 } else { paced };
            let Some(batch) = lane.poll(most, timeout)? else { return Ok(Turn::Idle) };
            self.skips.extend(batch.skip().cloned());
            let records = batch.records();
            if !records.is_empty() {
                self.untried.remove(&partition);
            }
            if !self.stages.holds {
                self.count(
                    &partition,
                    records.len() as u64,
                    records.iter().map(|record| record.size_bytes() as u64).sum(),
                );
            }
            let stop = self.deliver(shard, &partition, &batch, &records)?;
            let parked = if let Some(Stop::Wait(offset, _)) = stop { Some(Parked::new(&batch, offset)) } else { None };
            (stop, parked)
        };
        let problem = if let Some(Stop::Wait(_, problem)) = &stop { problem.clone() } else { None };
        if let Some(parked) = parked.as_mut().filter(|parked| parked.problem != problem) {
            (parked.problem, self.has_news) = (problem, true);
        }
        Ok(match stop {
            None => Turn::Moved,
            Some(Stop::Wait(..)) => {
                self.parked.extend(parked.map(|parked| (partition, parked)));
                Turn::Moved
            }
            Some(Stop::Held(_, incident)) => {
                self.halted.push(incident.holding(&partition));
                Turn::Ended
            }
            Some(Stop::Bad(RecordError { offset, cause }) | Stop::Halt(RecordError { offset, cause })) => {
                let place = lane.locate(offset).unwrap_or_else(|| format!("{partition} stopped at offset {offset}"));
                let incident = self.incident(shard, &partition, offset, format!("{place}: {cause}"));
                self.halted.extend((!self.stages.holds).then_some(incident));
                Turn::Ended
            }
        })
    }

    fn count(&mut self, lane: &Partition, records: u64, bytes: u64) {
        self.stages.counters.records.inc_by(records);
        self.stages.counters.bytes.inc_by(bytes);
        let read = self.read.entry(lane.clone()).or_default();
        *read = (read.0 + records, read.1 + bytes);
        self.ticket = self.throttle.charge(bytes);
        self.record_bytes = bytes.checked_div(records).unwrap_or(self.record_bytes);
    }

    /// Moves the lane's next batch unopened. `None` if it must be polled instead.
    fn forward(
        &mut self,
        lane: &mut Lane,
        partition: &Partition,
        timeout: Duration,
    ) -> Result<Option<Turn>, WriteError> {
        // A record that is parked must go first, and one that the sink has refused must be met alone.
        if !self.stages.forwards
            || lane.finished()
            || self.parked.contains_key(partition)
            || self.awaits_refusal(partition)
        {
            return Ok(None);
        }
        Ok(match self.writer.batch_terms(partition).map_or(Offered::Declined, |terms| lane.offer(terms, timeout)) {
            Offered::Declined => None,
            Offered::Nothing => Some(Turn::Idle),
            Offered::Batch(batch) => {
                self.count(partition, batch.records.into(), batch.bytes.len() as u64);
                self.stages.counters.forwarded.inc_by(batch.records.into());
                self.routes.note(&partition.topic, None)?;
                self.moved.insert(partition.clone(), batch.watermark);
                self.writer.write(partition, Parcel::Batch(batch))?;
                Some(Turn::Moved)
            }
        })
    }

    /// Delivers a batch's records, up to one that must wait or that nothing says to pass, and notes how far that is.
    fn deliver(
        &mut self,
        shard: ShardId,
        lane: &Partition,
        batch: &impl Batch,
        mut records: &[Record<'_>],
    ) -> Result<Option<Stop>, WriteError> {
        let (object, first) = (batch.object(), records.first().map(|record| record.offset));
        let place = self.objects.enter(lane, object.as_ref());
        let stop = loop {
            let refused = self.refused.get(&place.key).map(|refused| place.in_lane(refused));
            let mut delivery = Delivery {
                stages: &self.stages,
                writer: self.writer.as_mut(),
                routes: &mut self.routes,
                lane,
                object: object.as_ref(),
                unreadable: batch.unreadable(),
                refused: refused.as_ref(),
            };
            let (bad, follows_policy) = match delivery.deliver(records)? {
                Some(Stop::Bad(bad)) => (bad, true),
                Some(Stop::Halt(bad)) => (bad, false),
                other => break other,
            };
            let Ok(index) = records.binary_search_by_key(&bad.offset, |record| record.offset) else {
                break Some(Stop::Bad(bad));
            };
            let was_refused = delivery.refused.is_some_and(|refused| refused.contains_key(&bad.offset));
            if follows_policy && delivery.set_aside(&records[index], &bad.cause)? {
                let is_unreadable = delivery.unreadable.iter().any(|error| error.offset == bad.offset);
                self.set_aside.count += match is_unreadable && records[index].headers.contains(&DeadLetter::rest_mark())
                {
                    true => Skipped { rests_of_objects: 1, ..Skipped::default() },
                    false => Skipped { bad_records: 1, ..Skipped::default() },
                };
                self.set_aside.first.get_or_insert_with(|| match &object {
                    Some(object) => format!("object {}: {}", object.key, bad.cause),
                    None => format!("{lane} {bad}"),
                });
            } else {
                let incident = self.incident(shard, lane, bad.offset, format!("{lane} {bad}"));
                match self.remedies.skip(incident, Skipped { bad_records: 1, ..Skipped::default() }) {
                    Ok(skip) => self.skips.push(skip),
                    Err(_) => break Some(Stop::Bad(bad)),
                }
            }
            records = &records[index + 1..];
            self.refused.get_mut(&place.key).and_then(|refused| refused.remove(&(bad.offset - place.first_offset)));
            self.passed_refusal |= was_refused;
            if let Some(next) = records.first().filter(|_| was_refused) {
                break Some(Stop::Wait(next.offset, None));
            }
        };
        if !matches!(stop, Some(Stop::Wait(offset, _)) if Some(offset) == first) {
            self.moved.insert(lane.clone(), stop.as_ref().map_or(batch.watermark(), Stop::offset));
        }
        Ok(stop)
    }

    fn awaits_refusal(&self, lane: &Partition) -> bool {
        self.refused.get(lane).is_some_and(|refused| !refused.is_empty())
    }

    /// Its id stands for the record, whichever shard reads that.
    fn incident(&self, shard: ShardId, lane: &Partition, offset: i64, message: String) -> Incident {
        let reason = IncidentReason::BadRecord;
        match self.objects.object_at(lane, offset) {
            Some(object) => {
                let occasion = format!("{}/{}", object.key, offset - object.first_offset);
                Incident { shard, ..self.remedies.incident(ShardId(0), reason, occasion, message).holding(lane) }
            }
            None => self.remedies.incident_in((shard, lane), reason, offset, message),
        }
    }
}

/// What came of a lane's turn.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Idle,
    Moved,
    Ended,
}

impl<Lane: SourceLane> Drop for Flow<Lane> {
    fn drop(&mut self) {
        self.lanes.iter_mut().for_each(SourceLane::stop);
    }
}
