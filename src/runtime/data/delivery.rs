//! Takes one batch through the decoder and the transform into a writer, and deals with its bad records.

use std::collections::BTreeMap;
use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;

use super::routes::{Obstacle, Routes};
use crate::model::{BadRecordPolicy, DeadLetter, Incident, Output, Partition, Problem, Record, SourceObject};
use crate::ports::{Decoder, Framing, Parcel, RecordError, RowEncoder, Setback, SinkWriter, Transform, WriteError};

/// A transform can multiply a batch, so the sink is asked for room again after this much.
const OUTPUT_BYTES_AT_ONCE: usize = 2 << 20;

/// Counts what a source's lanes give.
#[derive(Clone, Debug, Default)]
pub(crate) struct ReadCounters {
    pub(crate) records: Counter,
    pub(crate) bytes: Counter,
    pub(crate) filtered: Counter,
    pub(crate) forwarded: Counter,
}

/// What happens to a batch between lane and writer. All of a process's shards share it.
#[derive(Default)]
pub(crate) struct Stages {
    pub(crate) pipeline: String,
    pub(crate) record_bytes: usize,
    pub(crate) framing: Framing,
    pub(crate) decoder: Option<Arc<dyn Decoder>>,
    pub(crate) transform: Option<Arc<dyn Transform>>,
    pub(crate) policy: BadRecordPolicy,
    pub(crate) counters: ReadCounters,
    /// No record is to move. A lane goes only as far as its first one that is not to be skipped.
    pub(crate) holds: bool,
    /// Lanes are asked to offer their batches unopened.
    pub(crate) forwards: bool,
}

impl Stages {
    pub(crate) fn opens_records(&self) -> bool {
        self.transform.is_some() || self.decoder.is_some()
    }
}

/// Some of one batch's records, on their way.
pub(crate) struct Delivery<'a> {
    pub(crate) stages: &'a Stages,
    pub(crate) writer: &'a mut dyn SinkWriter,
    pub(crate) routes: &'a mut Routes,
    pub(crate) lane: &'a Partition,
    pub(crate) object: Option<&'a SourceObject>,
    /// The records that the source could not frame.
    pub(crate) unreadable: &'a [RecordError],
    /// Those that the sink refused in an earlier session.
    pub(crate) refused: Option<&'a BTreeMap<i64, RecordError>>,
}

/// Why a delivery ends before some record. All before it have been written.
#[derive(Debug)]
pub(crate) enum Stop {
    Bad(RecordError),
    /// As `Bad`, but only a recovery passes it.
    Halt(RecordError),
    Wait(i64, Option<Problem>),
    /// An incident keeps it from its target.
    Held(i64, Incident),
}

impl Stop {
    fn of(offset: i64, setback: Setback) -> Result<Self, WriteError> {
        match setback {
            Setback::Bad(cause) => Ok(Self::Bad(RecordError { offset, cause })),
            Setback::Halt(cause) => Ok(Self::Halt(RecordError { offset, cause })),
            Setback::Wait(problem) => Ok(Self::Wait(offset, problem)),
            Setback::Failed(error) => Err(error),
        }
    }

    pub(crate) fn offset(&self) -> i64 {
        match self {
            Self::Bad(record) | Self::Halt(record) => record.offset,
            Self::Wait(offset, _) | Self::Held(offset, _) => *offset,
        }
    }
}

impl Delivery<'_> {
    /// Writes the records up to the first that cannot go on.
    pub(crate) fn deliver(&mut self, records: &[Record<'_>]) -> Result<Option<Stop>, WriteError> {
        let mut fault = records.iter().find_map(|record| self.known_fault(record));
        let mut decoded = Vec::new();
        let mut records = before(records, fault.as_ref().map(|it| it.offset));
        if let Some(decoder) = &self.stages.decoder {
            let result = match self.stages.framing {
                Framing::WholePayload => decoder.decode_payloads(records.to_vec(), &mut decoded),
                Framing::PerRecord => decoder.decode_units(records.to_vec(), &mut decoded),
            };
            fault = result.err().or(fault);
            records = before(&decoded, fault.as_ref().map(|it| it.offset));
        }
        let stop = match &self.stages.transform {
            Some(transform) => {
                let stop = match transform.row_encoder() {
                    Some(encoder) => self.write_rows(encoder, records)?,
                    None => self.write_transformed(transform.as_ref(), records)?,
                };
                if let Some(Stop::Wait(offset, _)) = stop {
                    transform.look_ahead(&records[before(records, Some(offset)).len()..]);
                }
                stop
            }
            None => self.write_records(records)?,
        };
        Ok(stop.or(fault.map(Stop::Bad)))
    }

    /// Skips a bad record or makes it a dead letter, if the policy says so, and says whether it did.
    pub(crate) fn set_aside(&mut self, record: &Record<'_>, cause: &str) -> Result<bool, WriteError> {
        match self.stages.policy {
            _ if self.stages.holds => Ok(false),
            BadRecordPolicy::Halt => Ok(false),
            BadRecordPolicy::Skip => Ok(true),
            BadRecordPolicy::DeadLetter | BadRecordPolicy::DeadLetterReference => {
                let kept = if self.stages.policy == BadRecordPolicy::DeadLetter {
                    record.borrowed()
                } else {
                    DeadLetter::emptied(record)
                };
                let letter = DeadLetter::new(kept, self.object, &self.stages.pipeline, cause);
                self.writer.write(self.lane, Parcel::DeadLetter(letter)).map(|()| true)
            }
        }
    }

    fn known_fault(&self, record: &Record<'_>) -> Option<RecordError> {
        let offset = record.offset;
        if self.stages.holds {
            return Some(RecordError { offset, cause: "it was answered while the pipeline was stopped".to_owned() });
        }
        let known = self.unreadable.iter().find(|error| error.offset == offset).or_else(|| self.refused?.get(&offset));
        known.cloned().or_else(|| Some(RecordError { offset, cause: self.excess("it", record.size_bytes())? }))
    }

    fn excess(&self, what: &str, size: usize) -> Option<String> {
        let limit = self.stages.record_bytes;
        (size > limit).then(|| format!("{what} has {size} bytes, over limits.recordBytes ({limit})"))
    }

    fn write(&mut self, parcel: Parcel<'_>) -> Result<Option<Stop>, WriteError> {
        match self.writer.write(self.lane, parcel) {
            Ok(()) => Ok(None),
            Err(WriteError::BadRecord(record)) => Ok(Some(Stop::Bad(record))),
            Err(WriteError::Later(offset, problem)) => Ok(Some(Stop::Wait(offset, problem))),
            Err(WriteError::Held(offset, incident)) => Ok(Some(Stop::Held(offset, *incident))),
            Err(failed) => Err(failed),
        }
    }

    fn write_records(&mut self, records: &[Record<'_>]) -> Result<Option<Stop>, WriteError> {
        if !records.is_empty() {
            self.routes.note(&self.lane.topic, None)?;
        }
        match self.write(Parcel::Records(records))? {
            Some(Stop::Bad(bad)) if records.iter().filter(|unit| unit.offset == bad.offset).count() > 1 => {
                Err(WriteError::spoilt_by(self.lane, bad))
            }
            stop => Ok(stop),
        }
    }

    fn write_transformed(
        &mut self,
        transform: &dyn Transform,
        records: &[Record<'_>],
    ) -> Result<Option<Stop>, WriteError> {
        let (mut outputs, mut bytes) = (Vec::new(), 0);
        for units in records.chunk_by(|one, next| one.offset == next.offset) {
            let offset = units[0].offset;
            if bytes > OUTPUT_BYTES_AT_ONCE {
                return Ok(Some(Stop::Wait(offset, None)));
            }
            outputs.clear();
            if let Err(setback) = units.iter().try_for_each(|unit| transform.apply(unit, self.object, &mut outputs)) {
                return Stop::of(offset, setback).map(Some);
            }
            let sizes = || outputs.iter().map(|output| output.record.size_bytes());
            let excess = self.excess("its output", sizes().max().unwrap_or(0));
            let stop = self.obstacle(&outputs).or(excess.map(|cause| Stop::Bad(RecordError { offset, cause })));
            if stop.is_some() {
                return Ok(stop);
            }
            bytes += sizes().sum::<usize>();
            self.note_routes(&outputs)?;
            if outputs.is_empty() {
                self.stages.counters.filtered.inc();
            } else if let Some(stop) = self.write(Parcel::Outputs(&outputs))? {
                return Ok(Some(stop));
            }
        }
        Ok(None)
    }

    fn write_rows(&mut self, encoder: &dyn RowEncoder, records: &[Record<'_>]) -> Result<Option<Stop>, WriteError> {
        let encoded = encoder.encode(records, self.object, OUTPUT_BYTES_AT_ONCE, self.stages.record_bytes);
        // A tombstone is no row, so it is no reason to make a target.
        let routed_tombstones = (!self.routes.is_on_demand).then_some(&encoded.tombstones);
        let outputs = || encoded.batches.iter().map(|rows| &rows.outputs).chain(routed_tombstones);
        if let Some(obstacle) = outputs().filter_map(|outputs| self.obstacle(outputs)).min_by_key(Stop::offset) {
            // A batch has no half, so those before it are encoded again.
            return Ok(self.write_rows(encoder, before(records, Some(obstacle.offset())))?.or(Some(obstacle)));
        }
        outputs().try_for_each(|outputs| self.note_routes(outputs))?;
        let tombstones = encoded.tombstones.chunks(1).map(Parcel::Outputs);
        for parcel in encoded.batches.iter().map(Parcel::Rows).chain(tombstones) {
            self.writer.write(self.lane, parcel)?;
        }
        self.stages.counters.filtered.inc_by(encoded.filtered);
        encoded.setback.map(|(offset, setback)| Stop::of(offset, setback)).transpose()
    }

    /// Why the first of these may not go to its target now.
    fn obstacle(&mut self, outputs: &[Output<'_>]) -> Option<Stop> {
        outputs.chunk_by(|one, next| one.topic == next.topic).find_map(|run| {
            let Output { record, topic, .. } = &run[0];
            Some(match self.routes.check(&self.lane.topic, topic.as_deref()).err()? {
                Obstacle::Pending(problem) => Stop::Wait(record.offset, problem),
                Obstacle::Held(incident) => Stop::Held(record.offset, incident),
            })
        })
    }

    fn note_routes(&mut self, outputs: &[Output<'_>]) -> Result<(), Problem> {
        let mut runs = outputs.chunk_by(|one, next| one.topic == next.topic);
        runs.try_for_each(|run| self.routes.note(&self.lane.topic, run[0].topic.as_deref()))
    }
}

fn before<'r, 'a>(records: &'r [Record<'a>], offset: Option<i64>) -> &'r [Record<'a>] {
    offset.map_or(records, |offset| &records[..records.partition_point(|record| record.offset < offset)])
}
