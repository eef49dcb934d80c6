//! One shard's open files, from one commit to the next.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::super::bucket::Bucket;
use super::budget::Holding;
use super::file::{StagedFile, Staging};
use super::protocol::{Committer, PendingFile, SlotKeys, nonce};
use crate::api::{FileCompression, FileFormat, PathTemplate};
use crate::format::envelope::{self, FileHeader};
use crate::format::{Encoded, encode};
use crate::model::{Partition, Problem, ProblemReason, Record, Skipped, Slot, TopicShape};
use crate::ports::{CommitOutcome, RecordError, SinkWriter, WriteError};

const FIRST_SWEEP: Duration = Duration::from_secs(2);
const RAREST_SWEEP: Duration = Duration::from_secs(3600);

/// How records become files. All of a sink's writers share it.
pub(super) struct Layout {
    pub(super) prefix: String,
    pub(super) path: PathTemplate,
    pub(super) format: FileFormat,
    pub(super) target_bytes: usize,
    pub(super) staging: Arc<Staging>,
    pub(super) shapes: Mutex<BTreeMap<String, TopicShape>>,
    pub(super) tombstones: Counter,
}

struct OpenFile {
    name: String,
    staged: StagedFile,
    records: u64,
}

pub(super) struct Writer {
    layout: Arc<Layout>,
    committer: Committer<Bucket>,
    runtime: Handle,
    slot: Slot,
    epoch: u64,
    files_begun: u64,
    /// By directory.
    files: BTreeMap<String, OpenFile>,
    holding: Holding,
    is_full: bool,
    skipped: Skipped,
    sweeper: Option<AbortOnDropHandle<()>>,
}

impl Writer {
    pub(super) fn new(layout: Arc<Layout>, committer: Committer<Bucket>, slot: Slot) -> Self {
        let holding = Holding { budget: Arc::clone(&layout.staging.budget), bytes: 0 };
        Self {
            layout,
            committer,
            runtime: Handle::current(),
            slot,
            epoch: 0,
            files_begun: 0,
            files: BTreeMap::new(),
            holding,
            is_full: false,
            skipped: Skipped::default(),
            sweeper: None,
        }
    }

    fn begin_file(&mut self, directory: &str, first: &Record<'_>) -> Result<OpenFile, Problem> {
        let Self { layout, slot, epoch, .. } = &*self;
        let (number, nonce) = (self.files_begun, nonce());
        let mut staged = StagedFile::new(
            &layout.staging,
            &self.runtime,
            format!("{}{number}-{nonce}", self.committer.keys.staging(*epoch)),
        );
        let stem = match layout.format {
            // Each opening raises the epoch, so it serves as the generation: key order is the order of writing.
            FileFormat::Envelope => format!("{epoch:010}-{:020}-{slot}-{nonce}.envelope", first.offset),
            FileFormat::Lines => format!("{slot}-{epoch:010}-{number:08}-{nonce}.txt"),
            _ => format!("{slot}-{epoch:010}-{number:08}-{nonce}.ndjson"),
        };
        let extension = match layout.staging.compression {
            FileCompression::None => "",
            FileCompression::Gzip => ".gz",
            FileCompression::Zstd => ".zst",
        };
        if layout.format == FileFormat::Envelope {
            let shape =
                layout.shapes.lock().get(first.topic).cloned().unwrap_or_else(|| TopicShape::with_partitions(0));
            staged.append(&envelope::header_line(&FileHeader {
                topic: first.topic.to_owned(),
                topic_id: shape.id,
                partition: first.partition,
                partitions: shape.partitions.max(first.partition.saturating_add(1)),
                configs: shape.configs.unwrap_or_default(),
            }))?;
        }
        let name = format!("{}{directory}{stem}{extension}", layout.prefix);
        self.files_begun += 1;
        Ok(OpenFile { name, staged, records: 0 })
    }

    /// Closes every file, and waits until each is staged whole.
    async fn stage(&mut self) -> Result<Vec<PendingFile>, Problem> {
        let (files, mut pending, mut uploads) = (std::mem::take(&mut self.files), Vec::new(), Vec::new());
        let closed = tokio::task::block_in_place(|| {
            files.into_values().try_for_each(|OpenFile { name, mut staged, records }| {
                if self.layout.format == FileFormat::Envelope {
                    staged.append(&envelope::last_line(records))?;
                }
                pending.push(PendingFile { name, staged: staged.key.clone() });
                staged.close().map(|upload| uploads.push(upload))
            })
        });
        self.holding.set(0);
        self.is_full = false;
        closed?;
        for upload in uploads {
            upload
                .await
                .map_err(|error| Problem::new(ProblemReason::Retrying, format!("an upload ended: {error}")))??;
        }
        Ok(pending)
    }
}

async fn sweep(store: &Bucket, keys: &SlotKeys, epoch: u64) {
    if let Err(problem) = keys.sweep(store, epoch).await {
        warn!("cannot delete an earlier writer's staged files: {problem}");
    }
}

#[async_trait]
impl SinkWriter for Writer {
    /// A fenced writer may stage files long after it was replaced, and deletes nothing, so the sweep is repeated.
    async fn claimed(&mut self, epoch: u64) {
        self.epoch = epoch;
        let (store, keys) = (Arc::clone(&self.committer.store), Arc::clone(&self.committer.keys));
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

    fn has_room(&mut self) -> Result<bool, WriteError> {
        Ok(self.holding.budget.has_room())
    }

    fn wants_commit(&self) -> bool {
        self.is_full || self.holding.is_pressed()
    }

    fn write(&mut self, _lane: &Partition, records: &[Record<'_>]) -> Result<(), WriteError> {
        let (layout, now) = (Arc::clone(&self.layout), Timestamp::now());
        let (mut line, mut directory) = (Vec::new(), String::new());
        for record in records {
            let encoded = encode(layout.format, record, &mut line)
                .map_err(|cause| WriteError::BadRecord(RecordError { offset: record.offset, cause }))?;
            layout.tombstones.inc_by(record.payload.is_none().into());
            if encoded == Encoded::LeftOut {
                self.skipped.tombstones += 1;
                continue;
            }
            let time = record
                .timestamp
                .filter(|millis| *millis >= 0)
                .and_then(|millis| Timestamp::from_millisecond(millis).ok());
            layout.path.render(record.topic, record.partition, time.unwrap_or(now), &mut directory);
            let mut held = self.holding.bytes;
            let file = match self.files.get_mut(&directory) {
                Some(file) => {
                    held -= file.staged.memory_bytes();
                    file
                }
                None => {
                    let file = self.begin_file(&directory, record)?;
                    self.files.entry(directory.clone()).or_insert(file)
                }
            };
            file.staged.append(&line)?;
            file.records += 1;
            // The commit is what reports a failed upload.
            self.is_full |= file.staged.stored_bytes() >= layout.target_bytes || file.staged.has_failed();
            self.holding.set(held + file.staged.memory_bytes());
        }
        Ok(())
    }

    fn take_skipped(&mut self) -> Skipped {
        std::mem::take(&mut self.skipped)
    }

    async fn commit(&mut self, document: Vec<u8>) -> CommitOutcome {
        match self.stage().await {
            Ok(files) => self.committer.commit(files, &document).await,
            Err(problem) => CommitOutcome::NotCommitted(problem, None),
        }
    }
}
