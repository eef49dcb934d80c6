//! Moves records from one shard's lanes into its writer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::instruments::ReadCounters;
use crate::model::{
    Incident, IncidentReason, Partition, Problem, ProblemReason, Record, Remedies, Skip, Skipped, Watermarks,
};
use crate::ports::{Batch, Decoder, Framing, RecordError, Refusal, SinkWriter, SourceLane, WriteError};

const BATCH_RECORDS: usize = 1024;

/// Why the sink refused each of some records.
pub(super) type Refused = BTreeMap<Partition, BTreeMap<i64, RecordError>>;

/// What happens to a batch between lane and writer. All of a process's shards share it.
pub(super) struct Stages {
    pub(super) record_bytes: usize,
    pub(super) framing: Framing,
    pub(super) decoder: Option<Arc<dyn Decoder>>,
    pub(super) counters: ReadCounters,
    /// No record is to move. A lane goes only as far as its first one that is not to be skipped.
    pub(super) holds: bool,
}

pub(super) struct Flow<Lane: SourceLane> {
    stages: Arc<Stages>,
    lanes: Vec<Lane>,
    next_lane: usize,
    pub(super) writer: Box<dyn SinkWriter>,
    /// How far each lane has got since the last cut.
    pub(super) moved: Watermarks,
    /// Records that the sink refused in an earlier session. Their lanes stop short of them.
    refused: Refused,
    /// What was skipped since the last cut.
    pub(super) skips: Vec<Skip>,
    pub(super) remedies: Remedies,
    /// The lanes that stopped at a record.
    pub(super) halted: Vec<Incident>,
    pub(super) failure: Option<(Problem, Option<Refusal>)>,
    lane_ended: bool,
}

impl<Lane: SourceLane> Flow<Lane> {
    pub(super) fn new(stages: Arc<Stages>, writer: Box<dyn SinkWriter>, refused: Refused, remedies: Remedies) -> Self {
        Self {
            stages,
            lanes: Vec::new(),
            next_lane: 0,
            writer,
            moved: Watermarks::new(),
            refused,
            skips: Vec::new(),
            remedies,
            halted: Vec::new(),
            failure: None,
            lane_ended: false,
        }
    }

    pub(super) fn add(&mut self, lane: Lane) {
        self.lanes.push(lane);
    }

    pub(super) fn remove(&mut self, partition: &Partition) {
        self.lanes.extract_if(.., |lane| lane.partition() == partition).for_each(|mut lane| lane.stop());
    }

    pub(super) fn has_lanes(&self) -> bool {
        !self.lanes.is_empty()
    }

    /// Whether the shard's task should have the flow back now.
    pub(super) fn take_alert(&mut self) -> bool {
        std::mem::take(&mut self.lane_ended) || self.failure.is_some() || self.writer.wants_commit()
    }

    /// Polls each lane once without waiting, and says whether any gave a batch.
    pub(super) fn sweep(&mut self) -> bool {
        let mut busy = false;
        for _ in 0..self.lanes.len() {
            match self.poll_next(Duration::ZERO) {
                Some(gave) => busy |= gave,
                None => break,
            }
        }
        busy
    }

    /// Polls the next lane in turn, and says whether it gave a batch. `None` if no lane can be polled.
    pub(super) fn poll_next(&mut self, timeout: Duration) -> Option<bool> {
        if self.lanes.is_empty() || self.failure.is_some() || self.writer.wants_commit() {
            return None;
        }
        self.try_poll_next(timeout).unwrap_or_else(|error| {
            self.failure = Some(error.into_failure());
            None
        })
    }

    fn try_poll_next(&mut self, timeout: Duration) -> Result<Option<bool>, WriteError> {
        if !self.writer.has_room()? {
            return Ok(None);
        }
        self.next_lane = (self.next_lane + 1) % self.lanes.len();
        let lane = &mut self.lanes[self.next_lane];
        let partition = lane.partition().clone();
        if !lane.finished() {
            let shard = lane.shard();
            let Some(batch) = lane.poll(BATCH_RECORDS, timeout)? else { return Ok(Some(false)) };
            self.skips.extend(batch.skip().cloned());
            let incident = |offset: i64, message: String| {
                self.remedies.incident(shard, IncidentReason::BadRecord, format!("{partition}/{offset}"), message)
            };
            let mut from = i64::MIN;
            let halt = loop {
                let mut records = batch.records();
                records.drain(..records.partition_point(|record| record.offset < from));
                let halt = match self.stages.holds {
                    true => records.first().map(|first| RecordError {
                        offset: first.offset,
                        cause: "it was answered while the pipeline was stopped".to_owned(),
                    }),
                    false => {
                        deliver(&self.stages, self.writer.as_mut(), &partition, records, self.refused.get(&partition))?
                    }
                };
                let Some(record) = halt else { break None };
                match self.remedies.skip(
                    incident(record.offset, format!("{partition} {record}")),
                    Skipped { bad_records: 1, ..Skipped::default() },
                ) {
                    Ok(skip) => self.skips.push(skip),
                    Err(_) => break Some(record),
                }
                from = record.offset.saturating_add(1);
            };
            self.moved.insert(partition.clone(), halt.as_ref().map_or(batch.watermark(), |record| record.offset));
            drop(batch);
            let Some(RecordError { offset, cause }) = halt else { return Ok(Some(true)) };
            let place = lane.locate(offset).unwrap_or_else(|| format!("{partition} stopped at offset {offset}"));
            self.halted.extend((!self.stages.holds).then(|| incident(offset, format!("{place}: {cause}"))));
        }
        self.remove(&partition);
        self.lane_ended = true;
        Ok(Some(true))
    }
}

impl<Lane: SourceLane> Drop for Flow<Lane> {
    fn drop(&mut self) {
        self.lanes.iter_mut().for_each(SourceLane::stop);
    }
}

/// Writes the records up to the first bad one, which it returns.
fn deliver(
    stages: &Stages,
    writer: &mut dyn SinkWriter,
    lane: &Partition,
    mut records: Vec<Record<'_>>,
    refused: Option<&BTreeMap<i64, RecordError>>,
) -> Result<Option<RecordError>, WriteError> {
    let mut bytes = 0;
    let mut halt = records.iter().find_map(|record| {
        let size = record.size_bytes();
        bytes += size as u64;
        if size > stages.record_bytes {
            let cause = format!("it has {size} bytes, over limits.recordBytes ({})", stages.record_bytes);
            return Some(RecordError { offset: record.offset, cause });
        }
        refused?.get(&record.offset).cloned()
    });
    keep_before(&mut records, halt.as_ref());
    stages.counters.records.inc_by(records.len() as u64);
    stages.counters.bytes.inc_by(bytes);

    if let Some(decoder) = &stages.decoder {
        let mut decoded = Vec::with_capacity(records.len());
        let result = match stages.framing {
            Framing::WholePayload => decoder.decode_payloads(records, &mut decoded),
            Framing::PerRecord => decoder.decode_units(records, &mut decoded),
        };
        halt = result.err().or(halt);
        records = decoded;
        keep_before(&mut records, halt.as_ref());
    }

    match writer.write(lane, &records) {
        Ok(()) => Ok(halt),
        // Some of that source record's output may be in the transaction, and a cut cannot fall inside a source record.
        Err(WriteError::BadRecord(record))
            if records.iter().filter(|output| output.offset == record.offset).count() > 1 =>
        {
            let problem = Problem::new(ProblemReason::Retrying, format!("{lane} {record}"));
            Err(WriteError::Failed(problem, Some(Refusal { lane: lane.clone(), record })))
        }
        Err(WriteError::BadRecord(record)) => Ok(Some(record)),
        Err(failed) => Err(failed),
    }
}

fn keep_before(records: &mut Vec<Record<'_>>, halt: Option<&RecordError>) {
    if let Some(halt) = halt {
        records.truncate(records.partition_point(|record| record.offset < halt.offset));
    }
}
