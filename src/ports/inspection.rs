//! One side of a copy, as `penstock verify` reads it.

use async_trait::async_trait;
use crc_fast::CrcAlgorithm::Crc64Nvme;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;

use crate::model::{Partition, Problem, Record};

const LOTS_AHEAD: usize = 2;

/// What is compared of a record. Its digests tell accidents apart, not forgeries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Imprint {
    pub(crate) offset: i64,
    /// `None` if a copy need not keep it.
    pub(crate) timestamp: Option<i64>,
    pub(crate) key: (u64, u32),
    /// Of the key, the headers and the value.
    pub(crate) content: u64,
    pub(crate) is_tombstone: bool,
    /// In a two-way mirror: it has gone the other way.
    pub(crate) is_opposites: bool,
}

impl Imprint {
    /// `scratch` is only to save allocations.
    pub(crate) fn of(record: &Record<'_>, scratch: &mut Vec<u8>) -> Self {
        scratch.clear();
        let headers = record.headers.iter().flat_map(|header| [Some(&*header.name), header.value.as_deref()]);
        for part in [record.key.as_deref(), record.payload.as_deref()].into_iter().chain(headers) {
            scratch.extend(part.map_or(u32::MAX, |bytes| bytes.len() as u32).to_le_bytes());
            scratch.extend(part.unwrap_or_default());
        }
        let key = record.key.as_deref().unwrap_or_default();
        Self {
            offset: record.offset,
            // One client writes the time 0 as 1.
            timestamp: record.timestamp.filter(|millis| *millis > 1),
            key: (crc_fast::checksum(Crc64Nvme, key), crc_fast::crc32_iscsi(key)),
            content: crc_fast::checksum(Crc64Nvme, scratch),
            is_tombstone: record.payload.is_none(),
            is_opposites: false,
        }
    }

    pub(crate) fn matches(&self, other: &Self) -> bool {
        self.content == other.content && self.timestamp.zip(other.timestamp).is_none_or(|(own, other)| own == other)
    }
}

/// In order, some at a time.
pub(crate) type Imprints = BoxStream<'static, Result<Vec<Imprint>, Problem>>;

/// Reads on a task of its own, a little ahead of the comparison. A send fails once nothing more is wanted.
pub(crate) fn imprints_from<F>(read: impl FnOnce(mpsc::Sender<Vec<Imprint>>) -> F) -> Imprints
where
    F: Future<Output = Result<(), Problem>> + Send + 'static,
{
    let (sender, mut lots) = mpsc::channel(LOTS_AHEAD);
    let ended = stream::once(tokio::spawn(read(sender))).filter_map(async |ended| {
        let broken =
            |error: tokio::task::JoinError| Problem::new(crate::model::ProblemReason::Retrying, error.to_string());
        ended.map_err(broken).flatten().err().map(Err)
    });
    stream::poll_fn(move |context| lots.poll_recv(context)).map(Ok).chain(ended).boxed()
}

/// What a side has of one partition now.
#[derive(Clone, Debug, Default)]
pub(crate) struct Extent {
    /// A backup's are the source's.
    pub(crate) offsets: std::ops::Range<i64>,
    pub(crate) topic_id: String,
    pub(crate) is_compacted: bool,
    /// Retention may have taken records from its start.
    pub(crate) has_expired: bool,
    /// The side itself shows that it has lost this offset.
    pub(crate) first_lost: Option<i64>,
}

#[async_trait]
pub(crate) trait Inspected: Send + Sync {
    /// `partition` is always the source's, whose topic has that id.
    async fn extent(&self, partition: &Partition, source_id: &str) -> Result<Extent, Problem>;

    /// The committed records within the extent.
    fn imprints(&self, partition: &Partition, extent: &Extent) -> Imprints;
}
