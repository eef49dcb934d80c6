//! One slot's transactional producer, on the native client. Records become batches on the thread that writes them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::super::budget::{Budget, Charge};
use super::super::native::records::Draft;
use super::super::native::{Client, Failure, Outgoing, Sender, now_millis};
use super::super::transport::{Forwarder, INIT_TIMEOUT, TargetView, Transaction, Transport};
use super::groups::Acks;
use super::outlet::{Content, Origins, Outlet, Tag};
use super::partitioner::partition_of_key;
use super::targets::Targets;
use super::window::Window;
use crate::model::{Partition, Record};
use crate::ports::{SealedBatch, WriteError};

/// However many producers share the budget, each may have this much in batches that are still open.
const LEAST_OPEN_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Open {
    draft: Draft,
    origins: Origins,
    tighten_over_bytes: usize,
}

/// What all of a process's native producers have in common.
pub(super) struct Shared {
    pub(super) targets: Arc<Targets>,
    pub(super) budget: Arc<Budget>,
    /// Its count says how many share the budget.
    pub(super) census: Arc<()>,
}

pub(super) struct Native {
    outlet: Arc<Outlet>,
    client: Arc<Client>,
    shared: Shared,
    window: Window,
    /// The targets that have been written, and each one's place in `topics`.
    places: BTreeMap<Arc<str>, usize>,
    /// With the partition that takes records with no key, until it has a full batch.
    topics: Vec<(Arc<str>, u32)>,
    last_place: usize,
    /// By place and partition.
    open: BTreeMap<(usize, i32), Open>,
    open_memory: Charge,
    /// When the oldest record in those was added, or earlier.
    open_since: Option<Instant>,
    acks: Option<Arc<Acks>>,
}

impl Native {
    pub(super) async fn initialise(
        shared: Shared,
        (id, transaction_timeout): (&str, Duration),
        own: &Partition,
        acks: Option<Arc<Acks>>,
    ) -> Result<Self, Failure> {
        let client = Arc::clone(&shared.targets.cluster().settings.client);
        let sender = Sender::initialise(&client, id, transaction_timeout, INIT_TIMEOUT).await?;
        Ok(Self {
            outlet: Outlet::new(sender, own, &shared.targets, &shared.budget),
            client,
            window: Window::new(Instant::now()),
            places: BTreeMap::new(),
            topics: Vec::new(),
            last_place: 0,
            open: BTreeMap::new(),
            open_memory: shared.budget.charge(0),
            shared,
            open_since: None,
            acks,
        })
    }

    pub(super) fn producer_id(&self) -> i64 {
        self.outlet.producer_id()
    }

    /// This producer's part of what all share, so that one stalled target does not stop the others.
    fn part_of(&self, bytes: usize) -> usize {
        bytes / Arc::strong_count(&self.shared.census).saturating_sub(1).max(1)
    }

    fn place(&mut self, target: &TargetView) -> usize {
        if self.topics.get(self.last_place).is_none_or(|(name, _)| **name != *target.name) {
            self.last_place = self.places.get(&target.name).copied().unwrap_or(self.topics.len());
            if self.last_place == self.topics.len() {
                let name = Arc::clone(&target.name);
                self.places.insert(Arc::clone(&name), self.last_place);
                self.topics.push((name, fastrand::u32(..)));
            }
        }
        self.last_place
    }

    fn send(&mut self, partition: Partition, bytes: impl Into<bytes::Bytes>, count: u32, content: Content) {
        let bytes = bytes.into();
        let memory = bytes.len() + size_of::<Outgoing<Tag>>() + count as usize * size_of::<i64>();
        let charges = (self.shared.budget.charge(memory), Some(self.window.charge(memory)));
        let receipt = self.acks.as_ref().and_then(|acks| content.receipt(acks, count));
        self.outlet.send(Outgoing { partition, bytes, count, tag: (content, charges), receipt });
    }

    fn send_open(&mut self, (place, index): (usize, i32), open: &mut Open) {
        let (name, keyless) = &mut self.topics[place];
        *keyless = keyless.wrapping_add(1);
        let (partition, count) = (Partition::new(Arc::clone(name), index), open.draft.count());
        let batch = open.draft.pack_within(self.shared.targets.packing, open.tighten_over_bytes);
        open.draft.clear();
        self.send(partition, batch, count, Content::Records(std::mem::take(&mut open.origins)));
    }

    fn send_all(&mut self) {
        for (key, mut open) in std::mem::take(&mut self.open) {
            self.send_open(key, &mut open);
        }
        self.open_memory.set(0);
        self.open_since = None;
    }
}

impl Transport for Native {
    fn has_room(&mut self) -> Result<bool, WriteError> {
        self.outlet.check()?;
        let (now, limit, is_within_budget) =
            (Instant::now(), self.shared.budget.limit_bytes, self.shared.budget.has_room_for(0));
        let is_due = self.open_since.is_some_and(|since| now - since >= self.client.tuning().linger);
        if is_due || !is_within_budget || self.open_memory.bytes() > self.part_of(limit / 2).max(LEAST_OPEN_BYTES) {
            self.send_all();
        }
        Ok(is_within_budget
            && self.window.has_room(self.part_of(self.client.bytes_in_flight(limit)), now)
            && self.client.may_write())
    }

    fn queue(
        &mut self,
        target: &TargetView,
        partition: Option<i32>,
        lane: Option<&Partition>,
        record: &Record<'_>,
    ) -> Result<(), WriteError> {
        let place = self.place(target);
        let index = partition.unwrap_or_else(|| {
            let (count, keyless) = (u32::try_from(target.partitions).unwrap_or(1).max(1), self.topics[place].1);
            record.key.as_deref().map_or(keyless % count, |key| partition_of_key(key, count)).cast_signed()
        });
        let (key, timestamp) = ((place, index), record.timestamp.unwrap_or_else(now_millis));
        let mut open = self.open.entry(key).or_default();
        let memory = open.draft.memory_bytes();
        if open.draft.count() >= self.client.tuning().batch_records.max(1)
            || !open.draft.add(record, timestamp, target.batch_bytes)
        {
            let mut full = std::mem::take(open);
            self.send_open(key, &mut full);
            full.draft.add(record, timestamp, target.batch_bytes);
            open = self.open.entry(key).insert_entry(full).into_mut();
        }
        self.open_memory.set(self.open_memory.bytes() + open.draft.memory_bytes() - memory);
        let origins = &mut open.origins;
        if origins.offsets.is_empty() {
            (origins.first_bytes, origins.limit_bytes) = (record.size_bytes(), target.batch_bytes);
            open.tighten_over_bytes = target.tighten_over_bytes;
            self.open_since.get_or_insert_with(Instant::now);
        }
        if origins.lanes.last().is_none_or(|(_, last)| last.as_ref() != lane) {
            origins.lanes.push((origins.offsets.len(), lane.cloned()));
        }
        origins.offsets.push(record.offset);
        Ok(())
    }

    fn forwarder(&mut self) -> Option<&mut dyn Forwarder> {
        Some(self)
    }

    fn seal(&mut self) -> Box<dyn Transaction> {
        self.send_all();
        Box::new(self.outlet.seal())
    }
}

impl Forwarder for Native {
    fn forward(&mut self, target: &TargetView, lane: &Partition, batch: SealedBatch) {
        let (partition, first) = (lane.index, batch.bytes.first_chunk().map_or(-1, |first| i64::from_be_bytes(*first)));
        let key = (self.place(target), partition);
        // The records before it go first.
        if let Some(mut open) = self.open.remove(&key) {
            self.send_open(key, &mut open);
            self.open_memory.set(self.open_memory.bytes() - open.draft.memory_bytes());
        }
        let to = Partition::new(Arc::clone(&self.topics[key.0].0), partition);
        self.send(to, batch.bytes, batch.records, Content::Forwarded(lane.clone(), first));
    }
}
