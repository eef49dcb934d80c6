//! Sends each of one shard's records to its directory, and commits the files.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::UInt32Array;
use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::super::bucket::Bucket;
use super::files::Files;
use super::layout::{Entry, Layout, letter_topic};
use super::protocol::{Committer, PendingFile, SlotKeys};
use super::segments;
use crate::api::FileFormat;
use crate::format::{Encoded, encode, envelope};
use crate::model::{DeadLetter, Output, Partition, Problem, ProblemReason, Record, Rows, SinkState, Skipped, Slot};
use crate::ports::{Commit, CommitOutcome, Parcel, RecordError, Room, Sealed, SinkWriter, WriteError};

const FIRST_SWEEP: Duration = Duration::from_secs(2);
const RAREST_SWEEP: Duration = Duration::from_secs(3600);
/// A longer line's memory is not kept for the next.
const KEPT_LINE_BYTES: usize = 64 << 10;

pub(super) struct Writer {
    filer: Filer,
    committer: Arc<Mutex<Committer<Bucket>>>,
}

/// All of a writer but its commits.
pub(super) struct Filer {
    layout: Arc<Layout>,
    keys: Arc<SlotKeys>,
    files: Files,
    /// The latest record's, kept for their allocations.
    place: String,
    line: Vec<u8>,
    pub(super) left_out: Skipped,
    sweeper: Option<AbortOnDropHandle<()>>,
}

impl Filer {
    pub(super) fn new(layout: &Arc<Layout>, keys: &Arc<SlotKeys>, slot: Slot) -> Self {
        Self {
            files: Files::new(layout, keys, slot),
            layout: Arc::clone(layout),
            keys: Arc::clone(keys),
            place: String::new(),
            line: Vec::new(),
            left_out: Skipped::default(),
            sweeper: None,
        }
    }

    /// A fenced writer may stage files long after it was replaced, and deletes nothing, so the sweep is repeated.
    pub(super) async fn claimed(&mut self, epoch: u64, state: &SinkState) {
        self.files.start(epoch, state);
        let (store, keys) = (Arc::clone(&self.layout.staging.bucket), Arc::clone(&self.keys));
        if epoch > 1 {
            sweep(&store, &keys, epoch).await;
            self.sweeper = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                let mut wait = FIRST_SWEEP;
                loop {
                    tokio::time::sleep(wait).await;
                    sweep(&store, &keys, epoch).await;
                    wait = wait.mul_f32(1.5).min(RAREST_SWEEP);
                }
            })));
        }
    }

    pub(super) fn room(&mut self) -> Result<Room, WriteError> {
        self.line.clear();
        self.line.shrink_to(KEPT_LINE_BYTES);
        Ok(self.files.room()?)
    }

    pub(super) fn write(&mut self, parcel: Parcel<'_>) -> Result<(), WriteError> {
        let now = Timestamp::now();
        match parcel {
            Parcel::Records(records) => {
                records.iter().try_for_each(|record| self.add_line(&record.borrowed().into(), now))
            }
            Parcel::Outputs(outputs) => self.add_outputs(outputs, now),
            Parcel::Rows(rows) if self.layout.format == FileFormat::Parquet => Ok(self.add_rows(rows, now)?),
            Parcel::DeadLetter(letter) => self.add_dead_letter(letter, now),
            other => Err(other.refused()),
        }
    }

    /// `decide` commits the files and the document, once the files and the commit's segments are stored.
    pub(super) fn seal<F: Future<Output = CommitOutcome> + Send>(
        &mut self,
        decide: impl FnOnce(Vec<PendingFile>, Commit) -> F + Send + 'static,
    ) -> Sealed {
        let ((files, state), keys) = (self.files.seal(), Arc::clone(&self.keys));
        let store = Arc::clone(&self.layout.staging.bucket);
        let mut sealed = Sealed::new(move |mut with| async move {
            let changes = std::mem::take(&mut with.segments);
            let staging = futures::future::try_join(files.stage(&*store), segments::add(&store, &keys, changes.added));
            let outcome = match staging.await {
                Ok((files, ())) => decide(files, with).await,
                Err(problem) => CommitOutcome::NotCommitted(problem, None),
            };
            if outcome == CommitOutcome::Committed {
                segments::remove(&store, &keys, changes.obsolete).await;
            }
            outcome
        });
        (sealed.left_out, sealed.state) = (std::mem::take(&mut self.left_out), state);
        sealed
    }

    fn encode(&mut self, record: &Record<'_>) -> Result<Encoded, WriteError> {
        if self.layout.format == FileFormat::Parquet && record.payload.is_some() {
            return Err(Parcel::Records(&[]).refused());
        }
        encode(self.layout.format, record, &mut self.line).map_err(|cause| bad(record, cause))
    }

    fn find_place(&mut self, output: &Output<'_>, now: Timestamp) {
        self.place.clone_from(&self.layout.prefix);
        self.layout.path.render_for(output, now, &mut self.place);
    }

    fn add_line(&mut self, output: &Output<'_>, now: Timestamp) -> Result<(), WriteError> {
        let encoded = self.encode(&output.record)?;
        if output.record.payload.is_none() {
            self.layout.tombstones.inc();
        }
        if encoded == Encoded::LeftOut {
            self.left_out.tombstones += 1;
            return Ok(());
        }
        self.find_place(output, now);
        Ok(self.files.add(&mut self.place, &output.record, Entry::Line(&self.line), now)?)
    }

    fn add_outputs(&mut self, outputs: &[Output<'_>], now: Timestamp) -> Result<(), WriteError> {
        let Some((first, others)) = outputs.split_first() else { return Ok(()) };
        self.files.transforms = true;
        if self.layout.format == FileFormat::Envelope {
            envelope::check_outputs(outputs).map_err(|cause| bad(&first.record, cause))?;
        }
        // None may be refused once the first has been added.
        others.iter().try_for_each(|output| self.encode(&output.record).map(drop))?;
        outputs.iter().try_for_each(|output| self.add_line(output, now))
    }

    fn add_rows(
        &mut self,
        Rows { version, batch, outputs, dropped_fields, rescued_values }: &Rows<'_>,
        now: Timestamp,
    ) -> Result<(), Problem> {
        self.left_out.fields += dropped_fields;
        self.left_out.rescued_values += rescued_values;
        let mut places = BTreeMap::<String, Vec<u32>>::new();
        for (index, output) in (0..).zip(outputs) {
            self.find_place(output, now);
            match places.get_mut(&self.place) {
                Some(indexes) => indexes.push(index),
                None => drop(places.insert(self.place.clone(), vec![index])),
            }
        }
        for (mut place, indexes) in places {
            let first = &outputs[indexes[0] as usize].record;
            let rows = match indexes.len() == outputs.len() {
                true => batch.clone(),
                false => arrow_select::take::take_record_batch(batch, &UInt32Array::from(indexes))
                    .map_err(|error| Problem::new(ProblemReason::Retrying, format!("cannot divide rows: {error}")))?,
            };
            self.files.add(&mut place, first, Entry::Rows(version, rows), now)?;
        }
        Ok(())
    }

    fn add_dead_letter(&mut self, letter: DeadLetter<'_>, now: Timestamp) -> Result<(), WriteError> {
        let Some((prefix, path)) = self.layout.dead_letters.get() else {
            return Err(Parcel::DeadLetter(letter).refused());
        };
        let record = &letter.record;
        self.place.clone_from(prefix);
        path.render(letter_topic(record), record.partition, Timestamp::UNIX_EPOCH, &mut self.place);
        encode(FileFormat::Envelope, record, &mut self.line)
            .map_err(|cause| Problem::new(ProblemReason::Retrying, cause))?;
        Ok(self.files.add(&mut self.place, record, Entry::DeadLetter(&self.line), now)?)
    }
}

fn bad(record: &Record<'_>, cause: String) -> WriteError {
    WriteError::BadRecord(RecordError { offset: record.offset, cause })
}

async fn sweep(store: &Bucket, keys: &SlotKeys, epoch: u64) {
    if let Err(problem) = keys.sweep(store, epoch).await {
        warn!("cannot delete an earlier writer's staged files: {problem}");
    }
}

impl Writer {
    pub(super) fn new(filer: Filer, committer: Committer<Bucket>) -> Self {
        Self { filer, committer: Arc::new(Mutex::new(committer)) }
    }
}

#[async_trait]
impl SinkWriter for Writer {
    async fn claimed(&mut self, epoch: u64, state: &SinkState) {
        self.filer.claimed(epoch, state).await;
    }

    fn room(&mut self) -> Result<Room, WriteError> {
        self.filer.room()
    }

    fn write(&mut self, _lane: &Partition, parcel: Parcel<'_>) -> Result<(), WriteError> {
        self.filer.write(parcel)
    }

    fn seal(&mut self) -> Sealed {
        let committer = Arc::clone(&self.committer);
        self.filer.seal(move |files, with| async move { committer.lock().await.commit(files, &with.document).await })
    }
}
