//! The task that keeps subscriptions' queues filled, with one fetch at a time from each broker.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use futures::future::{BoxFuture, FutureExt};
use futures::stream::{FuturesUnordered, StreamExt};
use kafka_protocol::messages::FetchResponse;
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::super::budget::{Budget, Charge};
use super::access::Address;
use super::client::Client;
use super::connection::Link;
use super::errors::{Failure, refused};
use super::fetch::{Asked, Entry, REST, Wish, has_records, let_rest, request};
use super::queue::{Cursor, Pool, Queue, Sieve, Subscription};
use super::tuning::LONGEST_FETCH_WAIT;
use crate::model::{Partition, ProblemReason};

const ANSWER_BYTES: std::ops::RangeInclusive<usize> = 256 << 10..=8 << 20;
/// While a busy partition is left out for its full queue, a fetch for quiet ones must not linger.
const SHORT_WAIT: Duration = Duration::from_millis(5);
const EARLY_ANSWER_PAUSE: Duration = Duration::from_millis(20);
const WAIT: Duration = Duration::from_millis(100);
/// A record ends a wait at once, but a new subscription must sit it out. So only an idle client waits this long.
const DOZING_WAIT: Duration = Duration::from_millis(250);
const DOZE_AFTER: Duration = Duration::from_secs(3);
/// A lane that has not asked for this long gives up its queue when memory is short.
const STALLED: Duration = Duration::from_secs(2);
/// How often links to brokers that lead nothing are closed.
const TURNS_BETWEEN_CLEAN_UPS: u64 = 1024;

/// How a prefetcher fetches.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    pub(crate) budget_bytes: usize,
    /// For an answer.
    pub(crate) largest_bytes: usize,
    /// A record that is well over this is not unpacked.
    pub(crate) record_bytes: usize,
}

pub(crate) struct Prefetcher {
    pool: Arc<Pool>,
    subscribed: mpsc::UnboundedSender<(Partition, Weak<Queue>)>,
    _task: AbortOnDropHandle<()>,
}

impl Prefetcher {
    pub(crate) fn start(client: &Arc<Client>, pace: Pace, runtime: &Handle) -> Self {
        let budget = Budget::new(pace.budget_bytes);
        let pool =
            Arc::new(Pool { budget, wake: Notify::new(), record_bytes: pace.record_bytes, sieve: OnceLock::new() });
        let (subscribed, news) = mpsc::unbounded_channel();
        let task = Task {
            client: Arc::clone(client),
            pool: Arc::clone(&pool),
            pace,
            entries: BTreeMap::new(),
            links: BTreeMap::new(),
            running: FuturesUnordered::new(),
            is_refreshing: false,
            turn: 0,
            queued_bytes: 0,
            stirred: Instant::now(),
            some_rest: false,
        };
        Self { pool, subscribed, _task: AbortOnDropHandle::new(runtime.spawn(task.run(news))) }
    }

    /// Call it before anything is subscribed.
    pub(crate) fn sift_with(&self, sieve: &Arc<dyn Sieve>) {
        self.pool.sieve.get_or_init(|| Arc::clone(sieve));
    }

    /// `leader_epoch` is that of the record before `offset`, or -1. With it, the broker says if its log has diverged.
    pub(crate) fn subscribe(
        &self,
        partition: &Partition,
        topic_id: Uuid,
        offset: i64,
        leader_epoch: i32,
    ) -> Subscription {
        let subscription = Subscription::new(topic_id, Cursor { offset, epoch: leader_epoch }, &self.pool);
        self.subscribed.send((partition.clone(), Arc::downgrade(&subscription.queue))).ok();
        subscription
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        self.pool.budget.used_bytes()
    }
}

enum Done {
    Fetch(Box<Link>, Asked, Result<FetchResponse, Failure>, Charge),
    Refresh(Vec<Partition>, Result<(), Failure>),
}

struct Task {
    client: Arc<Client>,
    pool: Arc<Pool>,
    pace: Pace,
    entries: BTreeMap<Partition, Entry>,
    /// `None` while a fetch has the link.
    links: BTreeMap<Address, Option<Link>>,
    running: FuturesUnordered<BoxFuture<'static, Done>>,
    is_refreshing: bool,
    turn: u64,
    /// What all queues held when they were last counted.
    queued_bytes: usize,
    /// When it last got a record or a subscription.
    stirred: Instant,
    /// Some partitions were left out of the last fetches, and nothing else will wake the task for them.
    some_rest: bool,
}

impl Task {
    async fn run(mut self, mut news: mpsc::UnboundedReceiver<(Partition, Weak<Queue>)>) {
        let pool = Arc::clone(&self.pool);
        loop {
            self.entries.retain(|_, entry| entry.queue.strong_count() > 0);
            let due = self.start_refresh().unwrap_or_else(|| Instant::now() + STALLED / 4);
            self.start_fetches();
            let due = if self.some_rest { due.min(Instant::now() + REST / 4) } else { due };
            tokio::select! {
                biased;
                Some((partition, queue)) = news.recv() => {
                    self.add(partition, queue);
                    while let Ok((partition, queue)) = news.try_recv() {
                        self.add(partition, queue);
                    }
                }
                Some(done) = self.running.next() => self.finish(done),
                () = pool.wake.notified() => {}
                () = tokio::time::sleep_until(due.into()) => {}
            }
        }
    }

    fn add(&mut self, partition: Partition, queue: Weak<Queue>) {
        self.entries.insert(partition, Entry::new(&self.client, queue));
        self.stirred = Instant::now();
    }

    /// Asks for the leaders that are not known. Gives the time at which more will be due.
    fn start_refresh(&mut self) -> Option<Instant> {
        if self.is_refreshing {
            return None;
        }
        let now = Instant::now();
        let unrouted = self.entries.iter().filter(|(_, entry)| entry.leader.is_none());
        let (due, later): (Vec<_>, Vec<_>) = unrouted
            .map(|(partition, entry)| (partition, entry.retry_at().unwrap_or(now)))
            .partition(|(_, due)| *due <= now);
        if !due.is_empty() {
            let partitions: Vec<Partition> = due.into_iter().map(|(partition, _)| partition.clone()).collect();
            let topics: BTreeSet<_> = partitions.iter().map(|partition| Arc::clone(&partition.topic)).collect();
            let client = Arc::clone(&self.client);
            self.running.push(async move { Done::Refresh(partitions, client.refresh(topics).await) }.boxed());
            self.is_refreshing = true;
        }
        later.into_iter().map(|(_, due)| due).min()
    }

    fn start_fetches(&mut self) {
        let is_free = |address: &Address| self.links.get(address).is_none_or(Option::is_some);
        if !self.links.is_empty() && self.links.values().all(Option::is_none) && !self.has_new_broker() {
            return;
        }
        // At most a quarter of the budget is fetched ahead. The rest is for answers under way and for unpacked batches.
        let budget = &self.pool.budget;
        let (ahead, mut queued) = (self.client.bytes_in_flight(budget.limit_bytes), 0);
        let mut brokers: BTreeMap<Arc<Address>, (Vec<Wish>, bool)> = BTreeMap::new();
        for (partition, entry) in &self.entries {
            let Some(queue) = entry.queue.upgrade() else { continue };
            let mut state = queue.state.lock();
            let is_stalled = !state.is_empty() && state.asked.is_some_and(|asked| asked.elapsed() > STALLED);
            // By chance, so that slow lanes do not lose their queues always in the same order.
            if is_stalled && self.queued_bytes > ahead && fastrand::bool() {
                state.evict();
            }
            queued += state.bytes;
            let Some(leader) = entry.leader.as_ref().filter(|leader| is_free(&leader.address)) else { continue };
            let (wishes, must_hurry) = brokers.entry(Arc::clone(&leader.address)).or_default();
            match state.wants_more() {
                true => wishes.push(Wish { partition, entry, from: state.fetched, leader_epoch: leader.epoch }),
                false => *must_hurry |= state.asked.is_some_and(|asked| asked.elapsed() < STALLED),
            }
        }
        self.queued_bytes = queued;
        let share =
            (ahead / 2 / self.links.len().max(brokers.len()).max(1)).clamp(*ANSWER_BYTES.start(), *ANSWER_BYTES.end());
        self.some_rest = false;
        for (wishes, must_hurry) in brokers.values_mut() {
            if let_rest(wishes, Instant::now()) {
                (*must_hurry, self.some_rest) = (true, true);
            }
        }
        let mut brokers: Vec<_> = brokers.into_iter().filter(|(_, (wishes, _))| !wishes.is_empty()).collect();
        // With too little memory for all at once, brokers take turns.
        fastrand::shuffle(&mut brokers);
        for (address, (wishes, must_hurry)) in brokers {
            if budget.used_bytes() > 0 && (queued > ahead || !budget.has_room_for(share)) {
                return;
            }
            let is_awake = self.stirred.elapsed() < DOZE_AFTER;
            let usual = if is_awake { WAIT } else { DOZING_WAIT };
            let tuning = self.client.tuning();
            let wait = tuning.fetch_wait.unwrap_or(usual).min(if must_hurry { SHORT_WAIT } else { LONGEST_FETCH_WAIT });
            let (request, versions, asked) = request(wishes, wait, tuning, share);
            let kept = self.links.insert(Address::clone(&address), None).flatten();
            let mut link = Box::new(kept.unwrap_or_else(|| Link::new(&self.client.access, Address::clone(&address))));
            (link.largest_answer_bytes, link.keeps_buffer) = (self.pace.largest_bytes, is_awake);
            let reserved = budget.charge(share);
            let fetch = async move {
                let (began, answer) = (Instant::now(), link.call(&request, versions).await);
                // A broker does not hold a fetch that starts past the last stable offset.
                if answer.as_ref().is_ok_and(|answer| !has_records(answer)) && began.elapsed() < wait / 2 {
                    link.pause(
                        Duration::from_millis(request.max_wait_ms.unsigned_abs().into()).min(EARLY_ANSWER_PAUSE),
                    );
                }
                Done::Fetch(link, asked, answer, reserved)
            };
            self.running.push(fetch.boxed());
        }
    }

    fn has_new_broker(&self) -> bool {
        let mut leaders = self.entries.values().filter_map(|entry| entry.leader.as_ref());
        leaders.any(|leader| !self.links.contains_key(&leader.address))
    }

    fn finish(&mut self, done: Done) {
        match done {
            Done::Refresh(partitions, refreshed) => {
                self.is_refreshing = false;
                for partition in &partitions {
                    let leader = refreshed.clone().map(|()| self.client.leader(partition));
                    self.entries.get_mut(partition).into_iter().for_each(|entry| entry.route(leader.clone()));
                }
            }
            Done::Fetch(link, mut asked, answer, _reserved) => {
                self.turn += 1;
                let failure = match answer {
                    Ok(answer) if answer.error_code == 0 => {
                        let throttle_millis = answer.throttle_time_ms;

                        self.take_answer(answer, &mut asked);
                        // A broker that throttles answers for no partition.
                        (throttle_millis <= 0).then(|| Failure::new(ProblemReason::Retrying, "the broker left it out"))
                    }
                    Ok(answer) => Some(Failure::Problem(refused("fetching", answer.error_code))),
                    Err(failure) => Some(failure),
                };
                for (partition, failure) in asked.keys().zip(failure.iter().cycle()) {
                    self.entries.get_mut(partition).into_iter().for_each(|entry| entry.retry(failure.clone()));
                }
                self.links.insert(link.address.clone(), Some(*link));
                if self.turn.is_multiple_of(TURNS_BETWEEN_CLEAN_UPS) {
                    let leaders = self.entries.values().filter_map(|entry| entry.leader.as_ref());
                    let used: BTreeSet<&Address> = leaders.map(|leader| &*leader.address).collect();
                    self.links.retain(|address, link| link.is_none() || used.contains(address));
                }
            }
        }
    }

    /// Takes each partition that the answer has out of `asked`.
    fn take_answer(&mut self, answer: FetchResponse, asked: &mut Asked) {
        let turn = has_records(&answer).then_some(self.turn);
        if turn.is_some() {
            self.stirred = Instant::now();
        }
        let id_of = |queue: &Weak<Queue>| queue.upgrade().map(|queue| queue.topic_id);
        let names =
            asked.iter().filter_map(|(partition, (queue, _))| Some((id_of(queue)?, Arc::clone(&partition.topic))));
        let names = BTreeMap::from_iter(names);
        for topic in answer.responses {
            let is_by_name = topic.topic_id.is_nil();
            let name: Arc<str> = names
                .get(&topic.topic_id)
                .filter(|_| !is_by_name)
                .cloned()
                .unwrap_or_else(|| topic.topic.as_str().into());
            for data in topic.partitions {
                let partition = Partition::new(Arc::clone(&name), data.partition_index);
                if let Some((queue, from)) = asked.remove(&partition)
                    && let Some(entry) = self.entries.get_mut(&partition).filter(|entry| entry.queue.ptr_eq(&queue))
                {
                    entry.take_data((from, is_by_name), data, &self.pool, turn);
                }
            }
        }
    }
}
