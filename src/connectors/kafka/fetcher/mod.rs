//! Reading single partitions through one shared client.

mod crossing;
mod progress;
mod registry;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use uuid::Uuid;

pub(super) use self::crossing::Crossing;
pub(super) use self::progress::{Anchor, Progress, Start};
pub(super) use self::registry::FetcherRegistry;
use super::librdkafka::{Assignment, Event, Messages};
use super::native::{Decoded, Fault, Subscription, Whole};
use crate::model::{Partition, Problem, Record, Skip};
use crate::ports::{BatchTerms, Offered, RecordError, SealedBatch};

/// Waits are short, so that the control side never waits long for a feed.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// Reads one partition. Its registry, and so the client, lives as long as it does.
pub(super) struct Fetcher {
    pub(super) partition: Partition,
    pub(super) stop: i64,
    topic_id: Mutex<Uuid>,
    /// Held across a poll and across any change of assignment, so that neither sees half of the other. Taken before `progress`.
    feed: Mutex<Feed>,
    progress: Mutex<Progress>,
    registry: Arc<FetcherRegistry>,
}

enum Feed {
    None,
    Librdkafka(Assignment),
    Native(Subscription),
}

/// Records in a client's own buffers.
pub(super) enum Fetched {
    Librdkafka(Messages),
    Native(Decoded),
}

impl Fetched {
    pub(super) fn unreadable(&self) -> Vec<RecordError> {
        if let Self::Native(decoded) = self { decoded.unreadable() } else { Vec::new() }
    }

    pub(super) fn records<'a>(&'a self, partition: &'a Partition) -> Vec<Record<'a>> {
        match self {
            Self::Librdkafka(messages) => messages.records(&partition.topic),
            Self::Native(decoded) => decoded.records(partition),
        }
    }
}

impl Fetcher {
    pub(super) fn progress(&self) -> Progress {
        self.progress.lock().clone()
    }

    /// Fetches from the next offset on. Call it again while it gives `false`.
    pub(super) fn resume(&self) -> Result<bool, Problem> {
        let mut feed = self.feed.lock();
        let mut progress = self.progress.lock();
        let (from, leader_epoch) =
            progress.anchor.map_or((progress.next, -1), |anchor| (anchor.end, anchor.leader_epoch));

        if !progress.fetching && !progress.stopped {
            *feed = match self.registry.prefetcher() {
                Some(prefetcher) => {
                    Feed::Native(prefetcher.subscribe(&self.partition, *self.topic_id.lock(), from, leader_epoch))
                }
                None => {
                    let assignment = self.registry.reader()?.assign(&self.partition, (from, leader_epoch))?;
                    (progress.unverified, progress.was_read_by_name) = (progress.anchor.is_some(), true);
                    Feed::Librdkafka(assignment)
                }
            };
            progress.fetching = true;
        }
        if let (true, Feed::Librdkafka(assignment)) = (progress.unverified, &*feed) {
            progress.unverified = !assignment.verify();
        }
        Ok(!progress.unverified)
    }

    /// Goes on from the position alone, after retention has taken the anchor but nothing that was unread.
    pub(super) fn drop_anchor(&self) {
        let mut progress = self.progress.lock();
        (progress.anchor, progress.fault) = (None, None);
    }

    /// Goes on past a gap that has turned out to hide nothing.
    pub(super) fn allow_gap(&self, until: i64) {
        let mut progress = self.progress.lock();
        (progress.filled_until, progress.fault) = (until, None);
    }

    /// Its topic's cluster has been upgraded, and has given it an id.
    pub(super) fn adopt_id(&self, id: Uuid) {
        *self.topic_id.lock() = id;
        self.store_entry();
    }

    /// Moves a fetcher that is not fetching past an incident.
    pub(super) fn jump(&self, to: i64, skip: Skip) {
        let mut progress = self.progress.lock();
        (progress.next, progress.anchor, progress.fault, progress.skip) = (to, None, None, Some(skip));
        progress.tombstones_expire_millis = i64::MAX;
    }

    /// Has the lane hand out an answer that moves it nowhere.
    pub(super) fn hand_out(&self, skip: Skip) {
        self.progress.lock().skip.get_or_insert(skip);
    }

    pub(super) fn pair_with(&self, opposite: u64) {
        let progress = &mut *self.progress.lock();
        if let Some(crossing) = &mut progress.crossing {
            progress.is_entry_due |= crossing.opposite.replace(opposite) != Some(opposite);
        }
    }

    pub(super) fn cross_from(&self, crossing: Crossing) {
        self.progress.lock().crossing = Some(crossing);
    }

    /// Has the next cut store the partition's entry, even if it has not moved.
    pub(super) fn store_entry(&self) {
        self.progress.lock().is_entry_due = true;
    }

    /// From then on, a gap in the offsets is a fault.
    pub(super) fn expect_tombstones_until(&self, millis: i64) {
        self.progress.lock().tombstones_expire_millis = millis;
    }

    /// The position, once after each jump or call of [`store_entry`](Self::store_entry), with the jump.
    pub(super) fn take_entry(&self) -> Option<(Option<Skip>, i64)> {
        let mut progress = self.progress.lock();
        (std::mem::take(&mut progress.is_entry_due) || progress.skip.is_some())
            .then(|| (progress.skip.take(), progress.next))
    }

    /// Stops fetching, and frees what was fetched but not yet handed out.
    pub(super) fn pause(&self) {
        unassign(&mut self.feed.lock(), &mut self.progress.lock());
    }

    /// When this returns, nothing more is fetched and the partition can have another fetcher.
    pub(super) fn stop(&self) {
        let (mut feed, mut progress) = (self.feed.lock(), self.progress.lock());
        if !std::mem::replace(&mut progress.stopped, true) {
            unassign(&mut feed, &mut progress);
            self.registry.claimed.lock().remove(&self.partition);
        }
    }

    /// The next batch unopened, if it can go so.
    pub(super) fn offer(&self, terms: BatchTerms, timeout: Duration) -> Offered {
        let mut feed = self.feed.lock();
        let next = Some(self.progress.lock())
            .filter(|it| it.can_give() && it.fault.is_none() && !it.is_entry_due && !it.refuses_gaps())
            .map(|it| it.next);
        let (Feed::Native(subscription), Some(next)) = (&mut *feed, next) else { return Offered::Declined };
        match subscription.offer(next..self.stop, terms, timeout.min(LONGEST_WAIT)) {
            Whole::Nothing => Offered::Nothing,
            Whole::Unfit => Offered::Declined,
            Whole::Taken(header, bytes) => {
                let (epoch, time) = (Some(header.leader_epoch), Some(header.max_timestamp));
                let was_asked_by_name = subscription.was_asked_by_name();
                let mut progress = self.progress.lock();
                progress.was_read_by_name |= was_asked_by_name;
                // It lies between the position and the stop, so this cannot fail.
                progress.pass_record(header.end_offset - 1, epoch, time, self.stop).ok();
                Offered::Batch(SealedBatch { bytes, records: header.count, watermark: header.end_offset })
            }
        }
    }

    /// The next records and the new position, or `None` if the position has not moved within `timeout`.
    pub(super) fn poll(&self, most: usize, timeout: Duration) -> Option<(Fetched, i64)> {
        if timeout.is_zero() {
            return self.poll_once(most, timeout);
        }
        let deadline = Instant::now() + timeout;
        loop {
            let began = Instant::now();
            let wait = deadline.saturating_duration_since(began).min(LONGEST_WAIT);
            if let Some(polled) = self.poll_once(most, wait) {
                return Some(polled);
            }
            if wait.is_zero() {
                return None;
            }
            std::thread::sleep(wait.saturating_sub(began.elapsed()).min(Duration::from_millis(5)));
        }
    }

    fn poll_once(&self, most: usize, wait: Duration) -> Option<(Fetched, i64)> {
        let mut feed = self.feed.lock();
        let before = Some(self.progress.lock()).filter(|progress| progress.can_give())?.next;
        let (fetched, fault) = match &mut *feed {
            Feed::None => return None,
            Feed::Librdkafka(assignment) => self.admit_messages(assignment.take(most, wait), assignment),
            Feed::Native(subscription) => self.admit_records(subscription, most, wait),
        };
        let mut progress = self.progress.lock();
        if let Some(fault) = fault.filter(|_| progress.next < self.stop) {
            if let Fault::Unsupported(why) = &fault {
                self.registry.settings.fall_back(why);
            }
            // librdkafka goes on past a batch that it cannot read. Dropping the assignment keeps that from being a skip.
            unassign(&mut feed, &mut progress);
            progress.fault = Some((fault, Instant::now()));
        }
        (progress.next != before).then_some((fetched, progress.next))
    }

    /// Moves the position over messages, up to any fault, and keeps the records to hand out.
    fn admit_messages(&self, mut messages: Messages, assignment: &Assignment) -> (Fetched, Option<Fault>) {
        let (mut progress, mut fault) = (self.progress.lock(), None);
        let refuses_gaps = progress.refuses_gaps();
        let mut admit = |event: Event| {
            let admitted = match event {
                // librdkafka does not say whether the offsets between were markers.
                Event::Record { offset, .. } if refuses_gaps && offset > progress.next.max(progress.filled_until) => {
                    return Err(Fault::Gap(progress.next..offset));
                }
                Event::Record { offset, leader_epoch, timestamp } => {
                    progress.pass_record(offset, leader_epoch, timestamp, self.stop)?
                }
                Event::End(offset) => {
                    progress.pass_gap(offset, self.stop);
                    false
                }
                Event::Fault(fault) => return Err(fault),
            };
            progress.fault = None;
            Ok(admitted)
        };
        assignment.sift(&mut messages, |event| {
            fault.is_none() && admit(event).map_err(|found| fault = Some(found)) == Ok(true)
        });
        (Fetched::Librdkafka(messages), fault)
    }

    fn admit_records(&self, subscription: &mut Subscription, most: usize, wait: Duration) -> (Fetched, Option<Fault>) {
        let refuses_gaps = self.progress.lock().refuses_gaps();
        let (mut decoded, next, fault_after) = subscription.take(most, wait, refuses_gaps);
        let mut progress = self.progress.lock();
        let mut fault = decoded.passed_over.iter().try_for_each(|batch| progress.pass_over(batch, self.stop)).err();
        progress.fault.take_if(|_| subscription.is_answered());
        progress.was_read_by_name |= subscription.was_asked_by_name();
        for (_, leader_epoch, spans) in &mut decoded.batches {
            spans.retain(|span| {
                let mut pass =
                    || progress.pass_record(span.offset, Some(*leader_epoch), Some(span.timestamp), self.stop);
                fault.is_none() && pass().map_err(|found| fault = Some(found)) == Ok(true)
            });
        }
        if fault.is_none() {
            progress.pass_gap(next, self.stop);
        }
        let located = fault.or(fault_after).map(|fault| match fault {
            Fault::Failed(problem) => {
                Fault::Failed(problem.at(format!("reading {}", self.partition)).at(&self.registry.settings.place))
            }
            other => other,
        });
        (Fetched::Native(decoded), located)
    }
}

fn unassign(feed: &mut Feed, progress: &mut Progress) {
    (progress.unverified, progress.fetching, *feed) = (false, false, Feed::None);
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.stop();
    }
}
