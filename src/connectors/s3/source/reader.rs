//! Reads one shard's objects, on a thread of its own. Its [plan](super::plan) says which.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

use super::super::bucket::Entry;
use super::Reading;
use super::download::{Ended, Network};
use super::lister::{Lister, Seat, Window};
use super::pipe::{Chunk, Pipe, Route};
use super::position::{OpenObject, Position, Tally};
use super::restore::Marker;
use super::slices::Slicing;
use crate::api::FileFormat;
use crate::model::{Incident, IncidentReason, Remedies, ShardId, ShardMap, Skip, Skipped, Slice};

const PREFETCHED_OBJECTS: usize = 8;
const LARGEST_PREFETCH_BYTES: u64 = 256 << 10;

pub(super) enum Halt {
    Ended,
    Incident(Incident),
}

impl From<Ended> for Halt {
    fn from(Ended: Ended) -> Self {
        Self::Ended
    }
}

pub(super) struct Reader {
    pub(super) shard: ShardId,
    pub(super) map: Arc<ShardMap>,
    pub(super) slicing: Slicing,
    pub(super) reading: Arc<Reading>,
    pub(super) network: Network,
    pub(super) lister: Arc<Lister>,
    /// A shard has one only while it reads.
    pub(super) turns: Arc<Semaphore>,
    pub(super) pipe: Arc<Pipe>,
    pub(super) remedies: Remedies,
    pub(super) route: Arc<Route>,
    pub(super) position: Position,
    pub(super) marker: Option<Marker>,
}

impl Reader {
    /// The slices of the present leg.
    pub(super) fn slices(&self) -> BTreeSet<Slice> {
        self.position.sliced.as_ref().map_or_else(|| [self.shard.0].into(), |sliced| sliced.own.clone())
    }

    /// What has been read of those.
    pub(super) fn tallies(&self) -> BTreeMap<Slice, Tally> {
        let mut tallies = match &self.position.sliced {
            Some(sliced) => sliced.tallies.clone(),
            None => [(self.shard.0, self.position.done.clone())].into(),
        };
        let own = self.slices();
        tallies.retain(|slice, tally| own.contains(slice) && tally.objects > 0);
        tallies
    }

    /// The shard that had what is being read when the pipeline began. Its incidents and its records' partition go by that.
    pub(super) fn first_shard(&self) -> ShardId {
        self.first_shard_at(&self.position)
    }

    fn first_shard_at(&self, position: &Position) -> ShardId {
        let by_directory = || position.merge.as_ref().map(|merge| self.slicing.of_name(&merge.directory));
        let slice = position.open.as_ref().map(|open| self.slicing.of_key(&open.key)).or_else(by_directory);
        slice.map_or(self.shard, |slice| self.map.first_shard_of_slice(slice))
    }

    pub(super) fn seat(&self, slices: BTreeSet<Slice>) -> Seat {
        self.lister.seat(slices, self.map.shards)
    }

    pub(super) fn in_turn<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Halt>) -> Result<T, Halt> {
        let _turn = self.network.wait(Arc::clone(&self.turns).acquire_owned())?;
        read(self)
    }

    pub(super) fn window(&self, seat: &Seat, after: Option<String>) -> Result<Window, Ended> {
        self.answer(seat.window(after))
    }

    pub(super) fn answer<T>(&self, question: oneshot::Receiver<T>) -> Result<T, Ended> {
        self.network.wait(question)?.map_err(|_| Ended)
    }

    /// Calls `read` for each object, in one turn, with its bytes if it is small.
    pub(super) fn read_each(
        &mut self,
        entries: Vec<Entry>,
        mut read: impl FnMut(&mut Self, Entry, Option<Bytes>) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        if entries.is_empty() {
            return Ok(());
        }
        self.in_turn(|reader| {
            let mut objects = reader.prefetching(stream::iter(entries).boxed());
            while let Some(fetched) = reader.network.wait(objects.next())? {
                let (entry, bytes) = fetched.map_err(|_| Ended)?;
                read(reader, entry, bytes)?;
            }
            Ok(())
        })
    }

    /// Adds the bytes of the small objects, which are fetched ahead.
    pub(super) fn prefetching(
        &self,
        objects: BoxStream<'static, Entry>,
    ) -> BoxStream<'static, Result<(Entry, Option<Bytes>), JoinError>> {
        let network = self.network.clone();
        let prefetch = move |entry: Entry| {
            let (runtime, network) = (network.runtime.clone(), network.clone());
            AbortOnDropHandle::new(runtime.spawn(async move {
                let bytes: Option<Bytes> = if entry.size <= LARGEST_PREFETCH_BYTES {
                    network.fetch(&entry, 0..entry.size).await.ok()
                } else {
                    None
                };
                (entry, bytes)
            }))
        };
        objects.map(prefetch).buffered(PREFETCHED_OBJECTS).boxed()
    }

    pub(super) fn resume(&mut self, open: &OpenObject) -> Result<(), Halt> {
        match self.network.head(&open.key)? {
            Some(entry) if !entry.has_etag(&open.etag) => self.abandon(Some(entry), "was replaced"),
            Some(entry) if open.framing != self.reading.framing_id => {
                self.abandon(Some(entry), "is to be framed in another way")
            }
            Some(entry) => self.read(entry, None),
            None => self.abandon(None, "was deleted"),
        }
    }

    /// The open object cannot be read on. That is an incident, and skipping it takes the object as it now is to be done.
    pub(super) fn abandon(&mut self, now: Option<Entry>, what: &str) -> Result<(), Halt> {
        let Some(OpenObject { key, etag, records, .. }) = self.position.open.clone() else { return Ok(()) };
        let message = format!("object {key} {what} after {records} of its records were read");
        let skip = self.raise(IncidentReason::SourceChanged, &format!("{key}/{etag}"), message, Skipped::default())?;
        self.step(Some(skip), |position| {
            (position.cursor, position.open) = (Some(key), None);
            position.cursor_etag = now.as_ref().map(|entry| entry.etag.clone()).unwrap_or_default();
            now.iter().filter(|entry| entry.size > 0).for_each(|entry| position.count(entry));
        })
    }

    /// Stops the shard with an incident, unless the spec says to skip it.
    pub(super) fn raise(
        &self,
        reason: IncidentReason,
        occasion: &str,
        message: String,
        counts: Skipped,
    ) -> Result<Skip, Halt> {
        self.remedies
            .skip(self.remedies.incident(self.first_shard(), reason, occasion, message), counts)
            .map_err(Halt::Incident)
    }

    /// Changes the position, in a chunk of its own with no records.
    pub(super) fn step(&mut self, skip: Option<Skip>, change: impl FnOnce(&mut Position)) -> Result<(), Halt> {
        self.send_step(Chunk { skip, ..Chunk::new(&self.route, &self.position) }, change)
    }

    /// Sends a chunk that takes one offset.
    pub(super) fn send_step(&mut self, mut chunk: Chunk, change: impl FnOnce(&mut Position)) -> Result<(), Halt> {
        change(&mut self.position);
        self.position.offset += 1;
        chunk.marks.end = self.position.clone();
        Ok(self.dispatch(chunk)?)
    }

    pub(super) fn dispatch(&self, chunk: Chunk) -> Result<(), Ended> {
        let mut chunk = self.rerouted(chunk);
        // So a directory's records stay in one partition of the target, and so in order.
        if self.map.generation > 0 && !self.reading.is(FileFormat::Envelope) {
            chunk.partition = Some(self.first_shard_at(&chunk.marks.start).0.into());
        }
        self.pipe.send(chunk)
    }
}
