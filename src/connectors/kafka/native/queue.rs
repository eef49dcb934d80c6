//! One partition's fetched batches, between the task that fetches and the lane that reads.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::Notify;
use uuid::Uuid;

use super::super::budget::{Budget, Charge};
use super::batch::{HEADER_BYTES, Header};
use super::codec;
use super::errors::Fault;
use super::records::{Bookmark, MOST_HEADERS, Span};
use super::split::{Piece, damaged};
use super::unpacked::Unpacked;
use crate::model::{Partition, Record};
use crate::ports::{BatchTerms, RecordError};

/// A queue that holds less than this is fetched for.
const LOW_BYTES: usize = 256 << 10;
/// Each forwarded batch costs both ends a write. Under this size, a run costs them less if it is opened and written as one.
const TINY_BYTES: usize = 12 << 10;
/// A run of tiny batches is decoded no further than this at once.
const RUN_BYTES: usize = 1 << 20;

/// Nothing wakes a lane when the sieve has decided.
const SIEVE_WAIT: Duration = Duration::from_millis(2);

/// Tells the transactional producers whose records are not to be read.
pub(crate) trait Sieve: Send + Sync {
    /// `None` until it has found out, which the question makes it do.
    fn passes_over(&self, producer_id: i64) -> Option<bool>;
}

/// A place in a log, and the leader epoch of what comes before it, or -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cursor {
    pub(super) offset: i64,
    pub(super) epoch: i32,
}

/// What a prefetcher's queues share.
pub(super) struct Pool {
    pub(super) budget: Arc<Budget>,
    /// Tells the fetching task that there may be something to fetch.
    pub(super) wake: Notify,
    pub(super) record_bytes: usize,
    pub(super) sieve: OnceLock<Arc<dyn Sieve>>,
}

pub(super) struct Queue {
    /// Nil if it is not known.
    pub(super) topic_id: Uuid,
    pub(super) state: Mutex<State>,
    pub(super) arrived: Condvar,
}

pub(super) struct State {
    entries: VecDeque<Entry>,
    pub(super) bytes: usize,
    read: Cursor,
    pub(super) fetched: Cursor,
    /// It comes after the entries, and nothing comes after it.
    pub(super) fault: Option<Fault>,
    /// When its lane last asked for records. `None` once its entries have been evicted, until the lane asks again.
    pub(super) asked: Option<Instant>,
    /// The broker has served it, if only with nothing.
    pub(super) is_answered: bool,
    /// A broker was asked by the topic's name, and so may have answered for a new topic.
    pub(super) was_asked_by_name: bool,
}

struct Entry {
    header: Header,
    /// `None` for markers, and for records that are aborted or passed over.
    batch: Option<Bytes>,
    /// `None` until the sieve has decided.
    is_passed_over: Option<bool>,
    /// Its records, if only some have been taken.
    opened: Option<(Unpacked, Bookmark)>,
    charge: Charge,
}

impl Entry {
    fn is_tiny(&self) -> bool {
        self.batch.as_ref().is_none_or(|batch| batch.len() < TINY_BYTES)
    }
}

impl State {
    pub(super) fn wants_more(&self) -> bool {
        self.bytes < LOW_BYTES && self.fault.is_none() && self.asked.is_some()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Each batch is copied out of the answer, so that a slow lane or target keeps only its own bytes alive.
    pub(super) fn push(&mut self, Piece { header, bytes, is_visible }: Piece<'_>, pool: &Pool) {
        self.fetched = Cursor { offset: header.end_offset, epoch: header.leader_epoch };
        let is_passed_over = if is_visible { pool.passes_over(&header) } else { Some(false) };
        let batch = (is_visible && is_passed_over != Some(true)).then(|| Bytes::copy_from_slice(bytes));
        let charge = pool.budget.charge(size_of::<Entry>() + batch.as_ref().map_or(0, Bytes::len));
        self.bytes += charge.bytes();
        self.entries.push_back(Entry { header, batch, is_passed_over, opened: None, charge });
    }

    /// Whether there is a first entry, and it is known what to do with it.
    fn is_ready(&mut self, pool: &Pool) -> bool {
        let Some(entry) = self.entries.front_mut() else { return false };
        entry.is_passed_over = entry.is_passed_over.or_else(|| pool.passes_over(&entry.header));
        entry.batch.take_if(|_| entry.is_passed_over == Some(true));
        entry.is_passed_over.is_some()
    }

    /// Frees the entries of a lane that is not being read. They are fetched again when it is.
    pub(super) fn evict(&mut self) {
        (self.entries, self.bytes, self.fetched) = (VecDeque::new(), 0, self.read);
        (self.fault, self.asked) = (None, None);
    }

    fn pop(&mut self) {
        if let Some(Entry { header, charge, .. }) = self.entries.pop_front() {
            self.bytes -= charge.bytes();
            self.read = Cursor { offset: header.end_offset, epoch: header.leader_epoch };
        }
    }
}

/// Reads one partition. It is fetched for as long as this lives.
pub(crate) struct Subscription {
    pub(super) queue: Arc<Queue>,
    pool: Arc<Pool>,
    /// What the last batch unpacked to.
    plain_bytes: usize,
}

/// What is next in a partition, for a reader that would rather not open it.
pub(crate) enum Whole {
    Nothing,
    /// It must be read as records.
    Unfit,
    Taken(Header, Bytes),
}

/// Records, and the bytes that they lie in.
#[derive(Default)]
pub(crate) struct Decoded {
    /// With each batch's leader epoch.
    pub(crate) batches: Vec<(Bytes, i32, Vec<Span>)>,
    /// The batches before those that were passed over.
    pub(crate) passed_over: Vec<Header>,
}

impl Decoded {
    /// The records that were too large to be given whole.
    pub(crate) fn unreadable(&self) -> Vec<RecordError> {
        let spans = self.batches.iter().flat_map(|(.., spans)| spans);
        spans.filter_map(|span| Some(RecordError { offset: span.offset, cause: span.flaw()? })).collect()
    }

    pub(crate) fn records<'a>(&'a self, partition: &'a Partition) -> Vec<Record<'a>> {
        let mut records = Vec::with_capacity(self.batches.iter().map(|(.., spans)| spans.len()).sum());
        for (plain, _, spans) in &self.batches {
            records.extend(spans.iter().map(|span| span.record(plain, &partition.topic, partition.index)));
        }
        records
    }
}

impl Subscription {
    pub(super) fn new(topic_id: Uuid, from: Cursor, pool: &Arc<Pool>) -> Self {
        let asked = Some(Instant::now());
        let state = State {
            entries: VecDeque::new(),
            bytes: 0,
            read: from,
            fetched: from,
            fault: None,
            asked,
            is_answered: false,
            was_asked_by_name: false,
        };
        let queue = Queue { topic_id, state: Mutex::new(state), arrived: Condvar::new() };
        Self { queue: Arc::new(queue), pool: Arc::clone(pool), plain_bytes: 0 }
    }

    pub(crate) fn is_answered(&self) -> bool {
        self.queue.state.lock().is_answered
    }

    pub(crate) fn was_asked_by_name(&self) -> bool {
        self.queue.state.lock().was_asked_by_name
    }

    /// Takes the next batch, if it lies wholly within `offsets` and can be written as it is.
    pub(crate) fn offer(&mut self, offsets: std::ops::Range<i64>, terms: BatchTerms, wait: Duration) -> Whole {
        let mut state = await_entry(&self.queue, &self.pool, wait);
        let is_ready = state.is_ready(&self.pool);
        let Some(entry) = state.entries.front().filter(|_| is_ready) else {
            return if state.is_empty() && state.fault.is_some() { Whole::Unfit } else { Whole::Nothing };
        };
        let header = entry.header;
        let is_in_a_run = || {
            let next = state.entries.iter().skip(1).take(2).find(|next| next.batch.is_some());
            entry.is_tiny() && next.is_some_and(Entry::is_tiny)
        };
        let is_fit = header.is_pristine()
            && header.first_offset >= offsets.start.max(state.read.offset)
            && header.end_offset <= offsets.end
            && terms.codecs & 1 << codec::number(header.codec) != 0
            && !is_in_a_run();
        let Some(batch) = entry.batch.clone().filter(|batch| is_fit && batch.len() <= terms.most_bytes) else {
            return Whole::Unfit;
        };
        self.pool.after(&mut state, State::pop);
        Whole::Taken(header, batch)
    }

    /// Up to `most` records, from one batch or from a run of tiny ones; the offset that follows them; and any fault there.
    /// With `refuses_gaps`, it stops before a batch from which offsets have been cleaned away.
    pub(crate) fn take(&mut self, most: usize, wait: Duration, refuses_gaps: bool) -> (Decoded, i64, Option<Fault>) {
        let mut state = await_entry(&self.queue, &self.pool, wait);
        let mut decoded = Decoded::default();
        let taken = self.pool.after(&mut state, |state| {
            let (mut room, mut bytes, mut is_first) = (most, 0, true);
            while state.is_ready(&self.pool)
                && let Some(entry) = state.entries.front().filter(|_| room > 0 && bytes < RUN_BYTES)
            {
                let passed_over = (entry.is_passed_over == Some(true)).then_some(entry.header);
                if passed_over.is_some() && !decoded.batches.is_empty() {
                    break;
                }
                // A batch that is not tiny is left to be offered whole.
                if !std::mem::take(&mut is_first) && !entry.is_tiny() {
                    break;
                }
                if let Some(batch) = read_front(state, (room, refuses_gaps), &self.pool, &mut self.plain_bytes)? {
                    (room, bytes) = (room - batch.2.len(), bytes + batch.0.len());
                    decoded.batches.push(batch);
                }
                decoded.passed_over.extend(passed_over);
            }
            Ok(())
        });
        let fault = taken.err().or_else(|| state.fault.clone().filter(|_| state.entries.is_empty()));
        (decoded, state.read.offset, fault)
    }
}

impl Pool {
    fn passes_over(&self, header: &Header) -> Option<bool> {
        self.sieve
            .get()
            .filter(|_| header.is_transactional())
            .map_or(Some(false), |sieve| sieve.passes_over(header.producer_id))
    }

    /// Makes a change, and wakes the fetching task if the queue has come to need more or has freed all it had.
    fn after<T>(&self, state: &mut State, change: impl FnOnce(&mut State) -> T) -> T {
        let (wanted_more, was_empty) = (state.wants_more(), state.is_empty());
        let result = change(state);
        if (state.wants_more() && !wanted_more) || (state.is_empty() && !was_empty) {
            self.wake.notify_one();
        }
        result
    }
}

fn await_entry<'a>(queue: &'a Queue, pool: &Pool, wait: Duration) -> MutexGuard<'a, State> {
    let mut state = queue.state.lock();
    if state.asked.replace(Instant::now()).is_none() {
        pool.wake.notify_one();
    }
    let wait = if state.is_empty() { wait } else { wait.min(SIEVE_WAIT) };
    if !state.is_ready(pool) && (state.fault.is_none() || !state.is_empty()) && !wait.is_zero() {
        queue.arrived.wait_for(&mut state, wait);
    }
    state
}

/// Takes up to `most` records from the first entry. After an error, none of them has been taken.
fn read_front(
    state: &mut State,
    (most, refuses_gaps): (usize, bool),
    pool: &Pool,
    plain_bytes: &mut usize,
) -> Result<Option<(Bytes, i32, Vec<Span>)>, Fault> {
    let from = state.read.offset;
    if let Some(Entry { header, batch, .. }) = state.entries.front().filter(|_| refuses_gaps) {
        let is_emptied = batch.is_none() && header.count == 0;
        let present = if is_emptied { header.end_offset } else { header.first_offset };
        if present > from {
            return Err(Fault::Gap(from..present));
        }
    }
    let Some(Entry { header, batch: Some(batch), opened, charge, .. }) = state.entries.front_mut() else {
        state.pop();
        return Ok(None);
    };
    let (header, charged) = (*header, opened.as_ref().map(|(unpacked, _)| unpacked.plain.len()));
    let damaged = |cause: &str| damaged(header.first_offset, cause);
    let (mut unpacked, mut bookmark) = match opened.take() {
        Some(opened) => opened,
        None => {
            let capacity = if batch.len() < TINY_BYTES { 0 } else { *plain_bytes };
            let first = Unpacked::first(header.codec, batch.slice(HEADER_BYTES..), capacity, pool.record_bytes);
            let first = first.map_err(|cause| damaged(&cause))?;
            *plain_bytes = (first.plain.len() + first.plain.len() / 16).min(RUN_BYTES);
            (first, Bookmark::default())
        }
    };
    let (mut spans, mut headers, mut is_done) = (Vec::with_capacity(most.min(header.count as usize)), 0, false);
    while !is_done && ((spans.len() < most && headers < MOST_HEADERS) || bookmark.is_at_end(&unpacked.plain)) {
        if bookmark.is_at_end(&unpacked.plain) && !unpacked.is_last() {
            if !spans.is_empty() {
                break;
            }
            (unpacked, bookmark) =
                (unpacked.next(pool.record_bytes).map_err(|cause| damaged(&cause))?, bookmark.in_next_window());
        }
        let span = bookmark.next(&header, &unpacked.plain).map_err(damaged)?;
        is_done = span.is_none();
        if let Some(mut span) = span.filter(|span| span.offset >= from) {
            span.passed_bytes = unpacked.passed_bytes.filter(|_| bookmark.is_at_end(&unpacked.plain));
            headers += span.headers;
            spans.push(span);
        }
    }
    let plain = unpacked.plain.clone();
    if refuses_gaps {
        let present = spans.iter().map(|span| span.offset).chain(is_done.then_some(header.end_offset));
        if let Some((expected, offset)) = (from..).zip(present).find(|(expected, offset)| expected != offset) {
            return Err(Fault::Gap(expected..offset));
        }
    }
    if is_done {
        state.pop();
    } else {
        // With the budget spent, the batch is not kept unpacked, but unpacked again for the rest.
        if charged.is_some() || pool.budget.has_room_for(0) {
            let before = charged.unwrap_or(0);
            charge.set(charge.bytes() - before + plain.len());
            *opened = Some((unpacked, bookmark));
            state.bytes = state.bytes - before + plain.len();
        }
        state.read = Cursor { offset: spans.last().map_or(from, |last| last.offset + 1), epoch: header.leader_epoch };
    }
    Ok(Some((plain, header.leader_epoch, spans)))
}
