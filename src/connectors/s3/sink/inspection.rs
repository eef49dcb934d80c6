//! A backup's files, for `penstock verify`.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use async_trait::async_trait;
use aws_sdk_s3::primitives::ByteStream;
use bytes::{Buf, Bytes};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::super::bucket::{Bucket, Entry};
use super::super::chain::header_of;
use super::S3Sink;
use crate::format::decompressed;
use crate::format::envelope::{EnvelopeFramer, parse_name};
use crate::model::{Partition, Problem, ProblemReason, TopicShape};
use crate::ports::{Extent, FrameError, Imprint, Imprints, Inspected, RecordFramer, imprints_from};

const LOT: usize = 4096;

/// One partition's files of one life of its topic.
struct Directory {
    bucket: Arc<Bucket>,
    prefix: String,
    topic_id: String,
    record_bytes: usize,
}

/// A download, for a thread that may block.
struct Body {
    bucket: Arc<Bucket>,
    key: String,
    rest: ByteStream,
    chunk: Bytes,
    runtime: Handle,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            match self.runtime.block_on(self.bucket.next_bytes(&self.key, &mut self.rest)).map_err(io::Error::other)? {
                Some(chunk) => self.chunk = chunk,
                None => return Ok(0),
            }
        }
        (&mut self.chunk).reader().read(buffer)
    }
}

impl Directory {
    /// Opens each file in key order, until `visit` says that it has seen enough. It blocks.
    fn each_file(&self, mut visit: impl FnMut(u64, EnvelopeFramer) -> Result<bool, FrameError>) -> Result<(), Problem> {
        let (runtime, mut token) = (Handle::current(), None);
        loop {
            let page = runtime.block_on(self.bucket.list(&self.prefix, None, token))?;
            for entry in page.entries {
                let Some((generation, _)) = entry.key.strip_prefix(&self.prefix).and_then(parse_name) else { continue };
                let unreadable = |cause: FrameError| {
                    self.bucket.problem(ProblemReason::RequestRefused, format!("{}: {cause}", entry.key))
                };
                let input =
                    decompressed(Box::new(BufReader::new(self.download(&entry, &runtime)?))).map_err(unreadable)?;
                let (header, framer) = EnvelopeFramer::open(input, self.record_bytes).map_err(unreadable)?;
                if TopicShape::may_be_same(&header.topic_id, &self.topic_id)
                    && !visit(generation, framer).map_err(unreadable)?
                {
                    return Ok(());
                }
            }
            token = page.next;
            if token.is_none() {
                return Ok(());
            }
        }
    }

    fn download(&self, entry: &Entry, runtime: &Handle) -> Result<Body, Problem> {
        let unavailable =
            |why| self.bucket.problem(ProblemReason::RequestRefused, format!("{} cannot be read: {why:?}", entry.key));
        let rest = runtime.block_on(self.bucket.download(entry, 0..entry.size))?.map_err(unavailable)?;
        Ok(Body {
            bucket: Arc::clone(&self.bucket),
            key: entry.key.clone(),
            rest,
            chunk: Bytes::new(),
            runtime: runtime.clone(),
        })
    }

    /// The offsets that a later generation has written again are left out.
    fn send_all(&self, lots: &mpsc::Sender<Vec<Imprint>>) -> Result<(), Problem> {
        let (mut generation, mut written_before, mut end, mut scratch) = (0, 0, 0, Vec::new());
        self.each_file(|own_generation, mut framer| {
            if std::mem::replace(&mut generation, own_generation) != own_generation {
                written_before = end;
            }
            let mut lot = Vec::new();
            while let Some(record) = framer.next_record()? {
                end = end.max(record.offset + 1);
                lot.extend((record.offset >= written_before).then(|| Imprint::of(&record, &mut scratch)));
                if lot.len() >= LOT && lots.blocking_send(std::mem::take(&mut lot)).is_err() {
                    return Ok(false);
                }
            }
            Ok(lots.blocking_send(lot).is_ok())
        })
    }
}

impl S3Sink {
    fn directory_of(&self, partition: &Partition, topic_id: &str) -> Directory {
        Directory {
            bucket: Arc::clone(&self.bucket),
            prefix: format!("{}{}/{}/", self.layout.prefix, partition.topic, partition.index),
            topic_id: topic_id.to_owned(),
            record_bytes: self.settings.record_bytes,
        }
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Problem> + Send + 'static) -> Result<T, Problem> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Problem::new(ProblemReason::Retrying, error.to_string()))?
}

#[async_trait]
impl Inspected for S3Sink {
    /// Follows the files' chain, as a restore does. A compacted topic's files must never expire.
    async fn extent(&self, partition: &Partition, source_id: &str) -> Result<Extent, Problem> {
        let Directory { bucket, prefix, .. } = self.directory_of(partition, source_id);
        let mut extent = Extent { offsets: 0..i64::MAX, topic_id: source_id.to_owned(), ..Extent::default() };
        let (mut token, mut last_name) = (None, None::<String>);
        loop {
            let page = bucket.list(&prefix, None, token).await?;
            for entry in &page.entries {
                let name = entry.key.strip_prefix(&prefix).unwrap_or_default();
                let Some((_, first_offset)) = parse_name(name) else { continue };
                let header = header_of(&bucket, entry).await?;
                let Some(header) = header.filter(|it| TopicShape::may_be_same(&it.topic_id, source_id)) else {
                    continue;
                };
                let (before, is_compacted) = (last_name.replace(name.to_owned()), header.is_compacted());
                let previous =
                    header.previous.filter(|it| it.topic_id == header.topic_id && Some(&it.name) != before.as_ref());
                match previous {
                    Some(previous) if bucket.head(&format!("{prefix}{}", previous.name)).await?.is_some() => {}
                    Some(gone) if before.is_none() && !is_compacted => {
                        (extent.offsets.start, extent.has_expired) = (gone.end.min(first_offset), true);
                    }
                    Some(lost) => {
                        _ = extent.first_lost.get_or_insert(parse_name(&lost.name).map_or(0, |(_, offset)| offset))
                    }
                    None => {}
                }
            }
            token = page.next;
            if token.is_none() {
                return Ok(extent);
            }
        }
    }

    fn imprints(&self, partition: &Partition, extent: &Extent) -> Imprints {
        let directory = self.directory_of(partition, &extent.topic_id);
        imprints_from(|lots| blocking(move || directory.send_all(&lots)))
    }
}
