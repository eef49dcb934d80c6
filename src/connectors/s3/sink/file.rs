//! One open file, on its way to its staged key.

use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{JoinError, JoinHandle};

use super::super::bucket::Bucket;
use super::budget::{Budget, Part};
use crate::api::FileCompression;
use crate::format::Compressor;
use crate::model::{Problem, ProblemReason};

pub(super) type UploadTask = JoinHandle<Result<(), Problem>>;

const CONCURRENT_UPLOADS: usize = 16;
/// The least that S3 takes. All parts but the last have this size, as some stores require.
const PART_BYTES: usize = 5 << 20;
/// A file gets a compressor of its own only once it has this much, so that many small files stay cheap.
const STREAMING_BYTES: usize = 1 << 20;
/// From then on it is compressed in pieces of this size.
const PIECE_BYTES: usize = 32 << 10;
/// Charged for each open file, which bounds how many there are.
const FILE_BYTES: usize = 16 << 10;

/// What all of a sink's files share.
pub(super) struct Staging {
    pub(super) bucket: Arc<Bucket>,
    pub(super) budget: Arc<Budget>,
    requests: Semaphore,
}

impl Staging {
    pub(super) fn new(bucket: Arc<Bucket>, budget: Arc<Budget>) -> Arc<Self> {
        Arc::new(Self { bucket, budget, requests: Semaphore::new(CONCURRENT_UPLOADS) })
    }
}

/// How an upload has ended.
pub(super) fn uploaded(ended: Result<Result<(), Problem>, JoinError>) -> Result<(), Problem> {
    ended.map_err(|error| Problem::new(ProblemReason::Retrying, format!("an upload ended: {error}")))?
}

enum Piece {
    Full(Part),
    Last(Part),
}

/// Cuts what is written to it into parts, and hands them to a task that uploads them.
struct Upload {
    staging: Arc<Staging>,
    part: Vec<u8>,
    written: usize,
    pieces: mpsc::UnboundedSender<Piece>,
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.len() == PART_BYTES {
            // If the task has failed, the writer learns why from its handle.
            let _ = self.pieces.send(Piece::Full(Part::new(std::mem::take(&mut self.part), &self.staging.budget)));
        }
        let bytes = &bytes[..bytes.len().min(PART_BYTES - self.part.len())];
        if self.part.spare_capacity_mut().len() < bytes.len() {
            self.part.reserve_exact(bytes.len().max(self.part.len() / 2).min(PART_BYTES - self.part.len()));
        }
        self.part.extend_from_slice(bytes);
        self.written += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) struct StagedFile {
    staging: Arc<Staging>,
    runtime: Handle,
    pub(super) key: String,
    compression: FileCompression,
    /// What has not been compressed yet.
    plain: Vec<u8>,
    stream: Option<(Compressor<Upload>, UploadTask)>,
}

impl StagedFile {
    pub(super) fn new(staging: &Arc<Staging>, runtime: &Handle, key: String, compression: FileCompression) -> Self {
        Self {
            staging: Arc::clone(staging),
            runtime: runtime.clone(),
            key,
            compression,
            plain: Vec::new(),
            stream: None,
        }
    }

    pub(super) fn append(&mut self, bytes: &[u8]) -> Result<(), Problem> {
        let threshold = if self.stream.is_some() { PIECE_BYTES } else { STREAMING_BYTES };
        if self.plain.len() + bytes.len() >= threshold {
            return self.compress(bytes).map_err(failed);
        }
        self.plain.extend_from_slice(bytes);
        Ok(())
    }

    /// Compresses what is waiting, and then `more`.
    fn compress(&mut self, more: &[u8]) -> io::Result<()> {
        let (compressor, _) = match &mut self.stream {
            Some(stream) => stream,
            None => {
                let (pieces, received) = mpsc::unbounded_channel();
                let upload = Upload { staging: Arc::clone(&self.staging), part: Vec::new(), written: 0, pieces };
                let task = self.runtime.spawn(upload_pieces(Arc::clone(&self.staging), self.key.clone(), received));
                self.stream.insert((Compressor::new(self.compression, upload)?, task))
            }
        };
        compressor.write_all(&self.plain)?;
        self.plain.clear();
        self.plain.shrink_to(2 * PIECE_BYTES);
        compressor.write_all(more)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        FILE_BYTES
            + self.plain.capacity()
            + self
                .stream
                .as_ref()
                .map_or(0, |(compressor, _)| compressor.state_bytes() + compressor.output().part.capacity())
    }

    /// Its size so far. What is not yet compressed counts in full only where nothing is compressed.
    pub(super) fn stored_bytes(&self) -> usize {
        let plain = if self.compression == FileCompression::None { self.plain.len() } else { 0 };
        plain + self.stream.as_ref().map_or(0, |(compressor, _)| compressor.output().written)
    }

    /// Whether the upload has ended early, which only a failure does.
    pub(super) fn has_failed(&self) -> bool {
        self.stream.as_ref().is_some_and(|(_, task)| task.is_finished())
    }

    /// Sends the rest. The task ends when the whole file is staged.
    pub(super) fn close(mut self) -> Result<UploadTask, Problem> {
        self.compress(&[]).map_err(failed)?;
        let (compressor, task) = self.stream.take().expect("compressing starts the stream");
        let upload = compressor.finish().map_err(failed)?;
        let _ = upload.pieces.send(Piece::Last(Part::new(upload.part, &upload.staging.budget)));
        Ok(task)
    }
}

fn failed(error: io::Error) -> Problem {
    Problem::new(ProblemReason::Retrying, format!("cannot compress a file: {error}"))
}

/// A file that is dropped before it is closed has its upload aborted.
async fn upload_pieces(
    staging: Arc<Staging>,
    key: String,
    mut pieces: mpsc::UnboundedReceiver<Piece>,
) -> Result<(), Problem> {
    let (bucket, mut upload, mut parts) = (&staging.bucket, None, Vec::new());
    let uploaded = async {
        loop {
            let piece = pieces
                .recv()
                .await
                .filter(|piece| matches!(piece, Piece::Last(_)) || !pieces.is_closed() || !pieces.is_empty());
            let (part, is_last) = match piece {
                Some(Piece::Full(part)) => (Bytes::from_owner(part), false),
                Some(Piece::Last(part)) => (Bytes::from_owner(part), true),
                None => return Err(Problem::new(ProblemReason::Retrying, "the file was abandoned")),
            };
            let _turn = staging.requests.acquire().await;
            let id = match &upload {
                Some(id) => id,
                None if is_last => return bucket.put(&key, part).await,
                None => upload.insert(bucket.start_upload(&key).await?),
            };
            parts.push(bucket.upload_part(&key, id, i32::try_from(parts.len() + 1).unwrap_or(i32::MAX), part).await?);
            if is_last {
                return bucket.complete_upload(&key, id, std::mem::take(&mut parts)).await;
            }
        }
    };
    let uploaded = uploaded.await;
    drop(pieces);
    if let (Err(_), Some(id)) = (&uploaded, &upload) {
        // Failing that, the next owner's sweep or a lifecycle rule ends it.
        let _ = bucket.abort_upload(&key, id).await;
    }
    uploaded
}
