//! Reading single partitions through one shared consumer.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use tracing::warn;

use super::client::{Consumer, explain, serve_events};
use super::cluster::partition_list;
use super::ffi::{self, Messages, PartitionQueue};
use crate::model::{Partition, Problem, ProblemReason, Skip};

/// Where a fetcher is to start.
#[derive(Clone, Debug)]
pub(super) enum Start {
    /// A wish, which is clamped to the offsets that the partition has.
    Requested { offset: i64, available: Range<i64> },
    /// A checkpointed position. If the partition no longer has it, that is a [`Fault::OutOfRange`].
    Restored { offset: i64, anchor: Option<Anchor> },
}

/// The last record that was read. From it, a broker can tell whether its log has been truncated since.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Anchor {
    /// One past the record. Only markers and aborted records lie between this and the position.
    pub(super) end: i64,
    pub(super) leader_epoch: i32,
}

/// Why a fetcher stopped fetching.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// The partition does not have the next offset, or has other records there than it had.
    OutOfRange(String),
    /// Resuming tries again from the same offset.
    Failed(Problem),
}

#[derive(Clone, Debug)]
pub(super) struct Progress {
    /// Past all that was handed out, and past any markers and aborted records that are known to follow it.
    pub(super) next: i64,
    pub(super) anchor: Option<Anchor>,
    /// Everything older than this time has been read, in milliseconds since the Unix epoch.
    pub(super) read_until_millis: i64,
    pub(super) fetching: bool,
    pub(super) stopped: bool,
    /// Kept until the partition gives something again.
    pub(super) fault: Option<(Fault, Instant)>,
    /// A jump that the lane has yet to hand out. Nothing after it is, until then.
    skip: Option<Skip>,
    /// The broker has yet to be asked whether it still has the anchor.
    unverified: bool,
}

/// Allows one fetcher for each partition.
pub(super) struct FetcherRegistry {
    consumer: Arc<Consumer>,
    claimed: Mutex<BTreeSet<Partition>>,
}

impl FetcherRegistry {
    pub(super) fn new(consumer: Consumer) -> Arc<Self> {
        Arc::new(Self { consumer: Arc::new(consumer), claimed: Mutex::default() })
    }

    /// A paused fetcher, and the offset that it really starts at. It gives nothing at or past `stop`.
    pub(super) fn spawn(
        self: &Arc<Self>,
        partition: &Partition,
        start: Start,
        stop: Option<i64>,
    ) -> Result<(Fetcher, i64), Problem> {
        let mut claimed = self.claimed.lock();
        if claimed.contains(partition) {
            return Err(Problem::new(ProblemReason::Retrying, format!("{partition} has a fetcher already")));
        }
        let queue = split(&self.consumer, partition)?;
        claimed.insert(partition.clone());
        let (next, anchor) = match start {
            Start::Requested { offset, available } => (offset.min(available.end).max(available.start), None),
            Start::Restored { offset, anchor } => (offset, anchor),
        };
        let progress = Progress {
            next,
            anchor,
            read_until_millis: now_millis(),
            fetching: false,
            stopped: false,
            fault: None,
            skip: None,
            unverified: false,
        };
        let stop = stop.unwrap_or(i64::MAX);
        Ok((
            Fetcher {
                partition: partition.clone(),
                stop,
                queue: Mutex::new(queue),
                progress: Mutex::new(progress),
                registry: Arc::clone(self),
            },
            next,
        ))
    }

    pub(super) fn serve_events(&self) {
        serve_events(&self.consumer);
    }
}

/// Reads one partition. Its registry, and so the consumer, lives as long as it does.
pub(super) struct Fetcher {
    pub(super) partition: Partition,
    pub(super) stop: i64,
    /// Held across a poll and across any change of assignment, so that neither sees half of the other. Taken before `progress`.
    queue: Mutex<PartitionQueue>,
    progress: Mutex<Progress>,
    registry: Arc<FetcherRegistry>,
}

impl Fetcher {
    pub(super) fn progress(&self) -> Progress {
        self.progress.lock().clone()
    }

    /// Fetches from the next offset on. Call it again while it gives `false`.
    pub(super) fn resume(&self) -> Result<bool, Problem> {
        let mut queue = self.queue.lock();
        let mut progress = self.progress.lock();
        let consumer = &self.registry.consumer;
        let (from, leader_epoch) =
            progress.anchor.map_or((progress.next, -1), |anchor| (anchor.end, anchor.leader_epoch));
        let mut list = partition_list([(&self.partition, Offset::Offset(from))])
            .map_err(|error| explain(consumer, "seeking", &error))?;
        ffi::set_leader_epoch(&mut list, leader_epoch);
        if !progress.fetching && !progress.stopped {
            // librdkafka may have dropped an unassigned partition, and the queue that was split from it.
            *queue = split(consumer, &self.partition)?;
            consumer
                .incremental_assign(&list)
                .map_err(|error| explain(consumer, &format!("fetching {}", self.partition), &error))?;
            progress.fetching = true;
            progress.unverified = progress.anchor.is_some();
        }
        if progress.unverified {
            // librdkafka checks a leader epoch on a seek, but not on an assignment. A seek fails until the assignment has begun.
            let sought = consumer.seek_partitions(list, Duration::from_secs(1));
            progress.unverified =
                sought.and_then(|list| list.elements().iter().try_for_each(|entry| entry.error())).is_err();
        }
        Ok(!progress.unverified)
    }

    /// Goes on from the position alone, after retention has taken the anchor but nothing that was unread.
    pub(super) fn drop_anchor(&self) {
        let mut progress = self.progress.lock();
        (progress.anchor, progress.fault) = (None, None);
    }

    /// Moves a fetcher that is not fetching past an incident.
    pub(super) fn jump(&self, to: i64, skip: Skip) {
        let mut progress = self.progress.lock();
        (progress.next, progress.anchor, progress.fault, progress.skip) = (to, None, None, Some(skip));
    }

    /// The last jump and where it led, once.
    pub(super) fn take_skip(&self) -> Option<(Skip, i64)> {
        let mut progress = self.progress.lock();
        progress.skip.take().map(|skip| (skip, progress.next))
    }

    /// Stops fetching, and frees what was fetched but not yet handed out.
    pub(super) fn pause(&self) {
        self.unassign(&mut self.queue.lock(), &mut self.progress.lock());
    }

    /// When this returns, nothing more is fetched and the partition can have another fetcher.
    pub(super) fn stop(&self) {
        let (mut queue, mut progress) = (self.queue.lock(), self.progress.lock());
        if !std::mem::replace(&mut progress.stopped, true) {
            self.unassign(&mut queue, &mut progress);
            self.registry.claimed.lock().remove(&self.partition);
        }
    }

    fn unassign(&self, queue: &mut PartitionQueue, progress: &mut Progress) {
        progress.unverified = false;
        if std::mem::take(&mut progress.fetching) {
            let result: KafkaResult<()> = partition_list([(&self.partition, Offset::Invalid)])
                .and_then(|list| self.registry.consumer.incremental_unassign(&list));
            if let Err(error) = result {
                warn!("cannot stop fetching {}: {error}", self.partition);
            }
            while queue.take(1024, Duration::ZERO).iter().len() > 0 {}
        }
    }

    /// The next records and the new position, or `None` if the position has not moved within `timeout`.
    pub(super) fn poll(&self, most: usize, timeout: Duration) -> Option<(Messages, i64)> {
        let deadline = Instant::now() + timeout;
        loop {
            let remaining = deadline.saturating_duration_since(Instant::now());
            // Short waits, so that the control side never waits long for the queue.
            let wait = remaining.min(Duration::from_millis(25));
            let began = Instant::now();
            if let Some(polled) = self.poll_once(most, wait) {
                return Some(polled);
            }
            if remaining.is_zero() {
                return None;
            }
            std::thread::sleep(wait.saturating_sub(began.elapsed()).min(Duration::from_millis(5)));
        }
    }

    fn poll_once(&self, most: usize, wait: Duration) -> Option<(Messages, i64)> {
        let mut queue = self.queue.lock();
        {
            let progress = self.progress.lock();
            if !progress.fetching || progress.unverified || progress.skip.is_some() {
                return None;
            }
        }
        let mut messages = queue.take(most, wait);
        let mut progress = self.progress.lock();
        let before = progress.next;
        let mut fault = None;
        messages.retain(|message| fault.is_none() && self.admit(message, &mut progress, &mut fault));
        if let Some(fault) = fault {
            // librdkafka goes on past a batch that it cannot read. Dropping the assignment keeps that from being a skip.
            self.unassign(&mut queue, &mut progress);
            progress.fault = Some((fault, Instant::now()));
        }
        (progress.next != before).then_some((messages, progress.next))
    }

    /// Moves the position over one message, and says whether it is a record to hand out.
    fn admit(&self, message: &ffi::Message, progress: &mut Progress, fault: &mut Option<Fault>) -> bool {
        let offset = message.offset();
        let is_record = match message.error() {
            None => true,
            Some((Code::PartitionEOF, _)) => false,
            Some(_) if progress.next >= self.stop => return false,
            Some((Code::AutoOffsetReset | Code::LogTruncation, detail)) => {
                *fault = Some(Fault::OutOfRange(detail));
                return false;
            }
            Some((code, detail)) => {
                *fault = Some(Fault::Failed(self.registry.consumer.context().explain(
                    &format!("reading {}", self.partition),
                    code,
                    &detail,
                )));
                return false;
            }
        };
        progress.fault = None;
        if is_record && (progress.next..self.stop).contains(&offset) {
            progress.next = offset + 1;
            progress.anchor = message.leader_epoch().map(|leader_epoch| Anchor { end: offset + 1, leader_epoch });
            progress.read_until_millis = message.timestamp().unwrap_or(progress.read_until_millis);
            return true;
        }
        if is_record && offset < progress.next.min(self.stop) {
            *fault = Some(Fault::OutOfRange(format!("offset {offset} has a record that it did not have before")));
        }
        progress.next = progress.next.max(offset.min(self.stop));
        false
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.stop();
    }
}

fn split(consumer: &Arc<Consumer>, partition: &Partition) -> Result<PartitionQueue, Problem> {
    PartitionQueue::split(consumer, partition)
        .ok_or_else(|| Problem::new(ProblemReason::Retrying, format!("{partition} cannot be fetched")))
}

pub(super) fn now_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

#[cfg(test)]
mod tests {
    use rdkafka::ClientConfig;

    use super::super::client::Witness;
    use super::*;

    /// With no broker named, the consumer connects to nothing.
    fn registry() -> Arc<FetcherRegistry> {
        FetcherRegistry::new(
            ClientConfig::new().set("group.id", "test").create_with_context(Witness::new("test")).unwrap(),
        )
    }

    #[test]
    fn a_partition_has_one_fetcher_until_that_is_stopped() {
        let (registry, partition) = (registry(), Partition::new("orders", 0));
        let spawn =
            |partition: &Partition| registry.spawn(partition, Start::Restored { offset: 0, anchor: None }, None);
        let (first, _) = spawn(&partition).unwrap();
        assert_eq!(spawn(&partition).err().unwrap().message, "orders-0 has a fetcher already");
        assert!(spawn(&Partition::new("orders", 1)).is_ok());
        first.stop();
        let (_second, _) = spawn(&partition).unwrap();
        drop(first);
        assert!(spawn(&partition).is_err(), "dropping a stopped fetcher must not free its successor's claim");
    }

    #[test]
    fn a_requested_start_is_clamped_and_a_restored_one_is_not() {
        let registry = registry();
        let real = |start| registry.spawn(&Partition::new("orders", 0), start, None).unwrap().1;
        assert_eq!([5, 15, 25].map(|offset| real(Start::Requested { offset, available: 10..20 })), [10, 15, 20]);
        assert_eq!(real(Start::Restored { offset: 5, anchor: None }), 5);
    }

    #[test]
    fn a_fetcher_keeps_its_factory_alive() {
        let (fetcher, _) =
            registry().spawn(&Partition::new("orders", 0), Start::Restored { offset: 0, anchor: None }, None).unwrap();
        assert!(fetcher.resume().unwrap());
        fetcher.stop();
        assert!(!fetcher.progress().fetching);
    }
}
