//! What is asked in one fetch, and what the answer means for each partition.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{BrokerId, FetchRequest, FetchResponse};
use uuid::Uuid;

use super::client::{Client, Leader, topic_name};
use super::errors::{Failure, Fault, is_transient, refused};
use super::queue::{Cursor, Pool, Queue};
use super::split::Splitter;
use super::tuning::{Backoff, LONGEST_FETCH_WAIT, Tuning};
use crate::model::Partition;

/// The first that says whether a log has been truncated.
const BY_NAME: i16 = 12;
const BY_ID: i16 = 13;
const READ_COMMITTED: i8 = 1;
const PARTITION_BYTES: i32 = 1 << 20;
/// A few partitions with a backlog fill an answer, and the broker would look up each of the others for nothing.
const MOST_BEHIND: usize = 16;
/// The broker looks up quiet partitions too. So more than this many take a rest between fetches.
const MOST_QUIET: usize = 64;
pub(super) const REST: Duration = Duration::from_millis(250);
/// A partition that cannot be fetched for this long is reported.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) type Asked = BTreeMap<Partition, (Weak<Queue>, Cursor)>;

/// The fetching task's view of a subscription.
pub(super) struct Entry {
    client: Arc<Client>,
    topic_id: Uuid,
    pub(super) queue: Weak<Queue>,
    /// With the address of a follower, if the leader has named one in the client's rack.
    pub(super) leader: Option<Leader>,
    /// Since when it has been that follower.
    follows_since: Option<Instant>,
    /// A follower has failed it, so the next fetch names no rack, and the leader serves it.
    shuns_followers: bool,
    is_behind: bool,
    /// It has more, and got nothing. Kafka 3.6 and 3.7 give up a read from tiered storage when the fetch's wait ends.
    is_starved: bool,
    /// The turn in which it last got something. A broker fills its answer in the order that it was asked.
    served: u64,
    rests_until: Instant,
    trouble: Option<Trouble>,
}

struct Trouble {
    began: Instant,
    retry_at: Instant,
    backoff: Backoff,
}

impl Entry {
    pub(super) fn new(client: &Arc<Client>, queue: Weak<Queue>) -> Self {
        let topic_id = queue.upgrade().map(|queue| queue.topic_id).unwrap_or_default();
        Self {
            client: Arc::clone(client),
            topic_id,
            queue,
            leader: None,
            follows_since: None,
            shuns_followers: false,
            is_starved: false,
            is_behind: false,
            served: 0,
            rests_until: Instant::now(),
            trouble: None,
        }
    }

    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.trouble.as_ref().map(|trouble| trouble.retry_at)
    }

    fn fail(&self, fault: Fault) {
        if let Some(queue) = self.queue.upgrade() {
            queue.state.lock().fault.get_or_insert(fault);
            queue.arrived.notify_all();
        }
    }

    /// Has the partition routed again after a wait. If the trouble lasts, its lane is told.
    pub(super) fn retry(&mut self, failure: Failure) {
        let now = Instant::now();
        let trouble = self.trouble.get_or_insert(Trouble { began: now, retry_at: now, backoff: Backoff::default() });
        self.shuns_followers |= self.follows_since.is_some();
        let tuning = self.client.tuning();
        let wait = trouble.backoff.after(&failure.clone().into_problem(), tuning).max(tuning.fetch_retry);
        (trouble.retry_at, self.leader, self.follows_since) = (now + wait, None, None);
        if now - trouble.began > PATIENCE || matches!(failure, Failure::Unsupported(_)) {
            self.fail(failure.into());
        }
    }

    fn refused(&mut self, code: i16) {
        let failure = Failure::Problem(refused("fetching", code));
        if !is_transient(code) {
            self.fail(failure.clone().into());
        }
        self.retry(failure);
    }

    pub(super) fn route(&mut self, leader: Result<Result<Leader, i16>, Failure>) {
        let read_epoch = self.queue.upgrade().map_or(-1, |queue| queue.state.lock().fetched.epoch);
        let is_early = self.trouble.as_ref().is_none_or(|trouble| trouble.began.elapsed() < PATIENCE / 2);
        match leader {
            Err(failure) => self.retry(failure),
            // A leader older than what was read would say that the log is truncated. At first, the metadata is suspected.
            Ok(Ok(leader)) if (0..read_epoch).contains(&leader.epoch) && is_early => {
                self.refused(ResponseError::FencedLeaderEpoch.code());
            }
            Ok(Ok(leader)) => self.leader = Some(leader),
            Ok(Err(code)) => self.refused(code),
        }
    }

    /// Goes to the replica that the leader prefers for the client's rack.
    fn follow(&mut self, replica: BrokerId) {
        match self.client.broker(replica).zip(self.leader.as_mut()) {
            Some((address, leader)) => (leader.address, self.follows_since) = (address, Some(Instant::now())),
            None => {
                self.shuns_followers = true;
                self.refused(ResponseError::ReplicaNotAvailable.code());
            }
        }
    }

    /// `turn` is `None` if the answer has no records for any partition.
    pub(super) fn take_data(
        &mut self,
        (from, is_by_name): (Cursor, bool),
        data: PartitionData,
        pool: &Pool,
        turn: Option<u64>,
    ) {
        let Some(queue) = self.queue.upgrade() else { return };
        let mut state = queue.state.lock();
        // It has been evicted meanwhile, or another leader's answer has overtaken this one.
        if state.fetched != from || state.asked.is_none() || state.fault.is_some() {
            return;
        }
        let is_out_of_range = data.error_code == ResponseError::OffsetOutOfRange.code();
        let has_diverged = data.diverging_epoch.end_offset >= 0;
        if self.follows_since.is_some() && (is_out_of_range || has_diverged) {
            // Only the leader's word counts.
            drop(state);

            return self.refused(ResponseError::ReplicaNotAvailable.code());
        } else if is_out_of_range {
            state.fault = Some(Fault::OutOfRange(format!("the broker has no offset {}", from.offset)));
        } else if data.error_code != 0 {
            drop(state);
            return self.refused(data.error_code);
        } else if has_diverged {
            state.fault = Some(Fault::OutOfRange(format!("it lacks what leader epoch {} had", from.epoch)));
        } else if data.preferred_read_replica.0 >= 0 {
            drop(state);
            return self.follow(data.preferred_read_replica);
        } else {
            let mut splitter = Splitter::of(&data, from.offset);
            state.fault = loop {
                match splitter.next() {
                    Ok(Some(piece)) => state.push(piece, pool),
                    Ok(None) => break None,
                    Err(failure) => break Some(failure.into()),
                }
            };
            self.is_behind = turn.is_some() && state.fetched.offset < data.last_stable_offset;
            self.is_starved = state.fetched == from && from.offset < data.last_stable_offset;
            state.was_asked_by_name |= is_by_name;
            self.shuns_followers = false;
            if self.follows_since.take_if(|since| since.elapsed() > self.client.tuning().follower_lasts).is_some() {
                self.leader = None;
            }
            self.served = turn.filter(|_| state.fetched != from).unwrap_or(self.served);
            (self.trouble, self.rests_until, state.is_answered) = (None, Instant::now() + REST, true);
        }
        queue.arrived.notify_all();
    }
}

/// A partition that wants more.
pub(super) struct Wish<'a> {
    pub(super) partition: &'a Partition,
    pub(super) entry: &'a Entry,
    pub(super) from: Cursor,
    pub(super) leader_epoch: i32,
}

/// Leaves out the quiet partitions that are to rest, and says whether there were any.
pub(super) fn let_rest(wishes: &mut Vec<Wish<'_>>, now: Instant) -> bool {
    let count = wishes.len();
    if wishes.iter().filter(|wish| !wish.entry.is_behind).count() > MOST_QUIET {
        wishes.retain(|wish| wish.entry.is_behind || now >= wish.entry.rests_until);
    }
    wishes.len() < count
}

pub(super) fn request(
    mut wishes: Vec<Wish<'_>>,
    wait: Duration,
    tuning: &Tuning,
    max_bytes: usize,
) -> (FetchRequest, RangeInclusive<i16>, Asked) {
    wishes.sort_by_key(|wish| wish.entry.served);
    let mut behind = 0;
    wishes.retain(|wish| {
        behind += usize::from(wish.entry.is_behind);
        !wish.entry.is_behind || behind <= MOST_BEHIND
    });
    let wait = match wishes.iter().any(|wish| wish.entry.is_starved) {
        // A broker that has records at hand does not wait.
        true => LONGEST_FETCH_WAIT,
        false if behind > MOST_BEHIND => Duration::ZERO,
        false => wait,
    };
    let has_ids = wishes.iter().all(|wish| !wish.entry.topic_id.is_nil());
    let rack = if wishes.iter().any(|wish| wish.entry.shuns_followers) { "" } else { &tuning.rack };
    let partition = |wish: &Wish<'_>| {
        FetchPartition::default()
            .with_partition(wish.partition.index)
            .with_current_leader_epoch(wish.leader_epoch)
            .with_fetch_offset(wish.from.offset)
            .with_last_fetched_epoch(wish.from.epoch)
            .with_partition_max_bytes(PARTITION_BYTES)
    };
    let topics = wishes
        .chunk_by(|one, next| {
            (&one.partition.topic, one.entry.topic_id) == (&next.partition.topic, next.entry.topic_id)
        })
        .map(|run| {
            FetchTopic::default()
                .with_topic(topic_name(&run[0].partition.topic))
                .with_topic_id(run[0].entry.topic_id)
                .with_partitions(run.iter().map(partition).collect())
        });
    let request = FetchRequest::default()
        .with_max_wait_ms(wait.as_millis().try_into().unwrap_or(i32::MAX))
        .with_min_bytes(tuning.fetch_min_bytes)
        .with_rack_id(rack.to_owned().into())
        .with_max_bytes(max_bytes.try_into().unwrap_or(i32::MAX))
        .with_isolation_level(READ_COMMITTED)
        .with_topics(topics.collect());
    (
        request,
        BY_NAME..=if has_ids { BY_ID } else { BY_NAME },
        wishes.iter().map(|wish| (wish.partition.clone(), (Weak::clone(&wish.entry.queue), wish.from))).collect(),
    )
}

pub(super) fn has_records(answer: &FetchResponse) -> bool {
    let mut parts = answer.responses.iter().flat_map(|topic| &topic.partitions);
    parts.any(|data| data.records.as_ref().is_some_and(|log| !log.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_quiet_partitions_rest_between_fetches() {
        let (partition, now) = (Partition::new("orders", 0), Instant::now());
        let client = super::super::tests::client_of(&[], &[]);
        let entry = |is_behind| Entry { is_behind, rests_until: now + REST, ..Entry::new(&client, Weak::new()) };
        let (quiet, behind) = (entry(false), entry(true));
        let asked = |quiet_ones, ones_behind, after| {
            let entries = std::iter::repeat_n(&quiet, quiet_ones).chain(std::iter::repeat_n(&behind, ones_behind));
            let from = Cursor { offset: 0, epoch: -1 };
            let mut wishes =
                entries.map(|entry| Wish { partition: &partition, entry, from, leader_epoch: 0 }).collect();
            (let_rest(&mut wishes, now + after), wishes.len())
        };
        assert_eq!(asked(100, 1, Duration::ZERO), (true, 1));
        assert_eq!(asked(100, 0, Duration::ZERO), (true, 0));
        assert_eq!(asked(100, 1, REST), (false, 101));
        assert_eq!(asked(MOST_QUIET, 1, Duration::ZERO), (false, MOST_QUIET + 1));
    }
}
