//! Reading one object into chunks of records.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;

use super::super::bucket::{Entry, Unavailable};
use super::download::{Download, Gauge, Ranges};
use super::pipe::{Chunk, Route};
use super::position::{OpenObject, Passed, Position};
use super::reader::{Halt, Reader};
use crate::api::FileFormat;
use crate::format::envelope::{EnvelopeFramer, FileHeader, parse_name};
use crate::format::{File, RangeSource, decompressed};
use crate::model::{IncidentReason, Record, Skipped};
use crate::ports::{FrameError, RecordError, RecordFramer};

pub(super) const CHUNK_BYTES: usize = 256 << 10;

/// How reading an object ended.
pub(super) enum End {
    Done,
    Changed,
}

impl Reader {
    /// Reads `entry` from its start, or from where the position says if it is the open object.
    pub(super) fn read(&mut self, mut entry: Entry, mut prefetched: Option<Bytes>) -> Result<(), Halt> {
        self.refuse_tables(&entry.key)?;
        loop {
            let framing = &self.reading.framing_id;
            self.position.open.get_or_insert_with(|| OpenObject {
                key: entry.key.clone(),
                etag: entry.etag.clone(),
                records: 0,
                framing: framing.clone(),
            });
            if let End::Done = self.read_pinned(&entry, prefetched.take())? {
                return Ok(());
            }
            let now = self.network.settled(&entry.key)?;
            if self.position.open.take_if(|open| open.records == 0).is_none() {
                let what = if now.is_some() { "was replaced" } else { "was deleted" };
                return self.abandon(now, what);
            }
            // Nothing of it was read, so what is there now is simply the object.
            match now.filter(|now| now.size > 0) {
                Some(now) => entry = now,
                None => return Ok(()),
            }
        }
    }

    fn read_pinned(&mut self, entry: &Entry, prefetched: Option<Bytes>) -> Result<End, Halt> {
        let (gauge, was_fetched_whole) = (Arc::new(Gauge::default()), prefetched.is_some());
        let (header, mut framer) = match self.framer(entry, prefetched, &gauge) {
            Ok(opened) => opened,
            Err(error) => return self.fail(entry, &gauge, &error.for_the_file()).map(|end| end.unwrap_or(End::Done)),
        };
        if let Some(header) = &header {
            self.route = Arc::new(Route::of(header));
            self.refuse_repeats(entry, header)?;
        }
        // Compressed text cannot be entered in the middle, so what was read before is framed again.
        for _ in 0..if self.reading.is(FileFormat::Parquet) { 0 } else { self.records_passed() } {
            match framer.next_record() {
                Ok(None) => {
                    return self
                        .abandon(Some(entry.clone()), "frames into fewer records than before,")
                        .map(|()| End::Done);
                }
                Err(error) if !error.spares_the_rest() => {
                    return self.fail(entry, &gauge, &error).map(|end| end.unwrap_or(End::Done));
                }
                _ if self.network.ended.is_cancelled() => return Err(Halt::Ended),
                _ => {}
            }
        }

        let mut chunk = Chunk::new(&self.route, &self.position);
        loop {
            match framer.next_record() {
                Ok(Some(record)) => self.admit(record, header.as_ref(), &mut chunk),
                Ok(None) => break,
                Err(error) if error.is_left_out() => {
                    self.position.offset += 1;
                    pass_record(&mut self.position);
                    chunk.bytes += size_of::<Record<'_>>();
                }
                Err(error) => {
                    self.send(chunk, &gauge)?;
                    if let Some(end) = self.fail(entry, &gauge, &error)? {
                        return Ok(end);
                    }
                    chunk = Chunk::new(&self.route, &self.position);
                }
            }
            if chunk.bytes >= CHUNK_BYTES {
                self.send(chunk, &gauge)?;
                chunk = Chunk::new(&self.route, &self.position);
            }
        }

        self.conclude(entry, was_fetched_whole, chunk, &gauge)
    }

    /// Only a restore can merge the files of a backup that has gone back.
    fn refuse_repeats(&mut self, entry: &Entry, header: &FileHeader) -> Result<(), Halt> {
        let first = entry.key.rsplit('/').next().and_then(parse_name).map_or(i64::MAX, |(_, offset)| offset);
        let passed = header.previous.as_ref().filter(|it| it.topic_id == header.topic_id && first < it.end);
        let Some(previous) = passed.filter(|_| self.records_passed() == 0) else { return Ok(()) };
        let message = format!(
            "object {} starts at offset {first}, and the backup had reached {}, so it may repeat records. A restore would leave those out; Skip reads them again",
            entry.key, previous.end
        );
        let incident =
            self.remedies.standing_incident(self.first_shard(), IncidentReason::SourceChanged, &entry.key, message);
        let skip = self.remedies.skip_each_part(incident, Skipped::default()).map_err(Halt::Incident)?;
        self.step(Some(skip), |_| {})
    }

    /// Sends an object's last chunk, with its end unless it has changed.
    pub(super) fn conclude(
        &mut self,
        entry: &Entry,
        was_fetched_whole: bool,
        chunk: Chunk,
        gauge: &Gauge,
    ) -> Result<End, Halt> {
        // The last range may have been on its way while the object was replaced.
        let is_intact =
            was_fetched_whole || self.network.head(&entry.key)?.is_some_and(|now| now.has_etag(&entry.etag));
        if is_intact {
            finish(&mut self.position, entry);
            self.position.offset += 1;
        }
        self.send(chunk, gauge)?;
        Ok(if is_intact { End::Done } else { End::Changed })
    }

    fn records_passed(&self) -> u64 {
        self.position.open.as_ref().map_or(0, |open| open.records)
    }

    pub(super) fn framer(
        &self,
        entry: &Entry,
        prefetched: Option<Bytes>,
        gauge: &Arc<Gauge>,
    ) -> Result<(Option<FileHeader>, Box<dyn RecordFramer>), FrameError> {
        let ranges: Arc<dyn RangeSource> = match &prefetched {
            Some(whole) => Arc::new(whole.clone()),
            None => Arc::new(Ranges { network: self.network.clone(), entry: entry.clone(), gauge: Arc::clone(gauge) }),
        };
        let from_start = Box::new(Download::new(&self.network, entry, prefetched, gauge));
        let (key, options) = (entry.key.clone(), &self.reading.options);
        let file = File { key: key.clone(), from_start, ranges };
        Ok(match self.reading.custom_framer.clone() {
            Some(factory) => {
                (None, file.framed_by(options.exclude.clone(), Box::new(move |content| factory(&key, content.input)))?)
            }
            None if options.format == FileFormat::Envelope => {
                let (header, framer) = EnvelopeFramer::open(decompressed(file.from_start)?, options.record_bytes)?;
                (Some(header), Box::new(framer))
            }
            None => (None, file.records(options, self.records_passed())?),
        })
    }

    /// Moves past a record, and adds it to the chunk if it is wanted.
    pub(super) fn admit(&mut self, record: Record<'static>, header: Option<&FileHeader>, chunk: &mut Chunk) {
        let offset = self.position.offset;
        self.position.offset += 1;
        pass_record(&mut self.position);
        if let Some(header) = header {
            self.position.passed = Some(Passed { partition: Passed::key(header), next: record.offset + 1 });
            if let Some(marker) = &mut self.marker {
                marker.meet(header, record.offset, offset);
            }
            chunk.marks.passed.push((offset, record.offset + 1));
            if self.reading.until_millis.zip(record.timestamp).is_some_and(|(until, timestamp)| timestamp >= until) {
                chunk.bytes += size_of::<(i64, i64)>();
                return;
            }
        }
        chunk.push(Record { offset, ..record });
    }

    pub(super) fn send(&mut self, mut chunk: Chunk, gauge: &Gauge) -> Result<(), Halt> {
        chunk.marks.end = self.position.clone();
        chunk.marks.received = self.position.open.as_ref().map_or(0, |_| gauge.received.load(Ordering::Relaxed));
        if chunk.marks.end.offset > chunk.marks.start.offset { Ok(self.dispatch(chunk)?) } else { Ok(()) }
    }

    /// Handles a framer's error. `None` means that it was skipped, and the object goes on.
    pub(super) fn fail(&mut self, entry: &Entry, gauge: &Gauge, error: &FrameError) -> Result<Option<End>, Halt> {
        if self.network.ended.is_cancelled() {
            return Err(Halt::Ended);
        }
        match gauge.unavailable.get() {
            Some(Unavailable::Changed) => return Ok(Some(End::Changed)),
            Some(Unavailable::Archived) => return self.pass_archived(entry).map(|()| Some(End::Done)),
            None => {}
        }
        let records = self.records_passed();
        let extent = if error.spares_the_rest() { "" } else { ". The rest of the object cannot be read" };
        let pass = |position: &mut Position| {
            if error.spares_the_rest() { pass_record(position) } else { finish(position, entry) }
        };
        if self.remedies.passes_bad_records() {
            self.hand_out(error, format!("{error}{extent}"), pass)?;
        } else {
            let (occasion, is_one) = (format!("{}/{}/{records}", entry.key, entry.etag), error.spares_the_rest());
            let counts =
                Skipped { bad_records: is_one.into(), rests_of_objects: (!is_one).into(), ..Skipped::default() };
            let skip = self.raise(
                IncidentReason::BadRecord,
                &occasion,
                format!("object {}, {error}{extent}", entry.key),
                counts,
            )?;
            self.step(Some(skip), pass)?;
        }
        Ok((!error.spares_the_rest()).then_some(End::Done))
    }

    /// Its records are sound, so `onBadRecord` has no say. A lifecycle rule archives many, so one answer holds for all.
    fn pass_archived(&mut self, entry: &Entry) -> Result<(), Halt> {
        let message = format!(
            "object {} is archived, and cannot be read until it is restored. Restore it, and reading goes on by itself. Skip leaves out this and every later archived object of the shard",
            entry.key
        );
        let incident = self.remedies.standing_incident(self.first_shard(), IncidentReason::ObjectArchived, "", message);
        let counts = Skipped { rests_of_objects: 1, ..Skipped::default() };
        let skip = self.remedies.skip_each_part(incident, counts).map_err(Halt::Incident)?;
        self.step(Some(skip), |position| finish(position, entry))
    }

    /// Hands out what is left of a record that cannot be framed, for the pipeline's policy to deal with.
    fn hand_out(&mut self, error: &FrameError, cause: String, pass: impl FnOnce(&mut Position)) -> Result<(), Halt> {
        let (mut chunk, offset) = (Chunk::new(&self.route, &self.position), self.position.offset);
        chunk.push(Record { offset, ..error.as_record() });
        chunk.unreadable.push(RecordError { offset, cause });
        self.send_step(chunk, pass)
    }
}

fn pass_record(position: &mut Position) {
    if let Some(open) = &mut position.open {
        open.records += 1;
    }
}

pub(super) fn finish(position: &mut Position, entry: &Entry) {
    (position.cursor, position.open) = (Some(entry.key.clone()), None);
    position.cursor_etag.clone_from(&entry.etag);
    position.count(entry);
}
