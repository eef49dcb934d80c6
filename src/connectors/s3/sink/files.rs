//! One shard's files since its last cut. Closing one is no commit: it is staged, and waits for the next.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::Deserialize;
use tokio::runtime::Handle;

use super::super::chain::Chain;
use super::super::store::ObjectStore;
use super::budget::{Holding, Leaving};
use super::file::{UploadTask, uploaded};
use super::layout::{Author, Entry, Layout, OpenFile};
use super::protocol::{PendingFile, SlotKeys};
use crate::model::{Problem, ProblemReason, Record, SinkState, Slot};
use crate::ports::Room;

/// This many closed files bring the commit forward, since each must be published before the next commit.
const LONG_LIST: usize = 256;
/// So do this many full ones, since a handover waits while they are copied in turn.
const MOST_FULL_FILES: usize = 16;
const CONCURRENT_LOOKS: usize = 8;

pub(super) struct Files {
    layout: Arc<Layout>,
    keys: Arc<SlotKeys>,
    runtime: Handle,
    slot: Slot,
    epoch: u64,
    begun: u64,
    /// Whether records come through a transform.
    pub(super) transforms: bool,
    /// By directory and family, each with when it was last written.
    open: BTreeMap<String, (OpenFile, Timestamp)>,
    closed: Vec<PendingFile>,
    full_files: usize,
    /// Those of the closed files' that have not been seen to end.
    uploads: Vec<UploadTask>,
    /// By directory, up to the last file that takes no more records.
    chains: BTreeMap<String, Chain>,
    grown_chains: BTreeSet<String>,
    holding: Holding,
}

/// The files of one commit.
pub(super) struct SealedFiles {
    open: Vec<OpenFile>,
    memory: Leaving,
    closed: Vec<PendingFile>,
    uploads: Vec<UploadTask>,
}

impl Files {
    pub(super) fn new(layout: &Arc<Layout>, keys: &Arc<SlotKeys>, slot: Slot) -> Self {
        Self {
            layout: Arc::clone(layout),
            keys: Arc::clone(keys),
            runtime: Handle::current(),
            slot,
            epoch: 0,
            begun: 0,
            transforms: false,
            open: BTreeMap::new(),
            closed: Vec::new(),
            full_files: 0,
            uploads: Vec::new(),
            chains: BTreeMap::new(),
            grown_chains: BTreeSet::new(),
            holding: Holding { budget: Arc::clone(&layout.staging.budget), bytes: 0 },
        }
    }

    /// A damaged entry of `state` starts a new chain.
    pub(super) fn start(&mut self, epoch: u64, state: &SinkState) {
        let chain = |(directory, chain): (&String, _)| Some((directory.clone(), Chain::deserialize(chain).ok()?));
        (self.epoch, self.chains) = (epoch, state.iter().filter_map(chain).collect());
    }

    /// Adds an entry to its file in the directory that `place` holds. That is left with more in it.
    pub(super) fn add(
        &mut self,
        place: &mut String,
        first: &Record<'_>,
        entry: Entry<'_>,
        now: Timestamp,
    ) -> Result<(), Problem> {
        let directory_length = place.len();
        place.extend(["\0", entry.family()]);
        let (before, (file, written)) = match self.open.get_mut(place) {
            Some(open) if open.0.takes(first.offset) => (open.0.memory_bytes(), open),
            _ => {
                self.close(place)?;
                let file = self.begin(&place[..directory_length], first, &entry)?;
                (0, self.open.entry(place.clone()).or_insert((file, now)))
            }
        };
        *written = now;
        file.push(first.offset, entry)?;
        self.holding.set(self.holding.bytes - before + file.memory_bytes());
        if file.is_full(self.layout.target_bytes) {
            self.full_files += 1;
            self.close(place)?;
        }
        Ok(())
    }

    fn begin(&mut self, directory: &str, first: &Record<'_>, entry: &Entry<'_>) -> Result<OpenFile, Problem> {
        let Self { keys, runtime, slot, epoch, begun, transforms, .. } = &*self;
        let chain = self.chains.get(directory);
        let author =
            Author { keys, runtime, slot: *slot, epoch: *epoch, number: *begun, chain, transforms: *transforms };
        let file = self.layout.begin(&author, directory, first, entry)?;
        self.begun += 1;
        Ok(file)
    }

    fn end_chain(&mut self, file: &OpenFile) {
        if let Some((directory, chain)) = file.chain() {
            self.chains.insert(directory.to_owned(), chain.clone());
            self.grown_chains.insert(directory.to_owned());
        }
    }

    fn close(&mut self, place: &str) -> Result<(), Problem> {
        let Some((file, _)) = self.open.remove(place) else { return Ok(()) };
        self.end_chain(&file);
        self.holding.set(self.holding.bytes - file.memory_bytes());
        let (pending, upload) = file.close()?;
        self.closed.push(pending);
        self.uploads.push(upload);
        Ok(())
    }

    pub(super) fn room(&mut self) -> Result<Room, Problem> {
        let open = self.open.iter().map(|(place, (file, written))| (place, file.memory_bytes(), *written));
        self.holding.to_close(open).iter().try_for_each(|place| self.close(place))?;
        let mut ended = self.uploads.extract_if(.., |upload| upload.is_finished());
        ended.try_for_each(|upload| tokio::task::unconstrained(upload).now_or_never().map_or(Ok(()), uploaded))?;
        Ok(match self.holding.budget.has_room() {
            _ if self.closed.len() >= LONG_LIST || self.full_files >= MOST_FULL_FILES => Room::AfterCommit,
            true => Room::Free,
            false => Room::Soon,
        })
    }

    /// Also gives the chains that have grown.
    pub(super) fn seal(&mut self) -> (SealedFiles, SinkState) {
        let open = Vec::from_iter(take(&mut self.open).into_values().map(|(file, _)| file));
        open.iter().for_each(|file| self.end_chain(file));
        let memory = self.holding.budget.charge_leaving(self.holding.bytes);
        self.holding.set(0);
        self.full_files = 0;
        let grown = take(&mut self.grown_chains).into_iter();
        let state = grown.map(|directory| (directory.clone(), serde_json::json!(self.chains[&directory]))).collect();
        (SealedFiles { open, memory, closed: take(&mut self.closed), uploads: take(&mut self.uploads) }, state)
    }
}

impl SealedFiles {
    /// Closes the files that were open, and waits until each is staged whole.
    pub(super) async fn stage(self, store: &impl ObjectStore) -> Result<Vec<PendingFile>, Problem> {
        let Self { open, memory, mut closed, mut uploads } = self;
        let early = closed.len();
        for file in open {
            let (pending, upload) = tokio::task::block_in_place(|| file.close())?;
            closed.push(pending);
            uploads.push(upload);
        }
        drop(memory);
        for upload in uploads {
            uploaded(upload.await)?;
        }
        // These have lain there for up to an interval. Until the commit, a lost one costs only reading its records again.
        let looks = Vec::from_iter(closed[..early].iter().map(|file| require_staged(store, file)));
        stream::iter(looks).buffer_unordered(CONCURRENT_LOOKS).try_collect::<()>().await?;
        Ok(closed)
    }
}

async fn require_staged(store: &impl ObjectStore, file: &PendingFile) -> Result<(), Problem> {
    let gone = || format!("{} was deleted before its commit, so its records are read again", file.staged);
    store.exists(&file.staged).await?.then_some(()).ok_or_else(|| Problem::new(ProblemReason::Retrying, gone()))
}
