//! The open S3 source: its census, and a reading thread for each started shard.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{self, BoxFuture, FutureExt};
use prometheus_client::metrics::gauge::Gauge;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;

use super::Reading;
use super::backlog::{self, Baseline, Goal};
use super::catalog::{Catalog, Trouble};
use super::census::{self, Bounds, Census};
use super::download::Network;
use super::lane::S3Lane;
use super::lister::Lister;
use super::pipe::{LaneState, Pipe, Route};
use super::plan::Plan;
use super::position::{MALFORMED, POSITION_KEY, Position};
use super::reader::{Halt, Reader};
use super::restore::{Marker, Pin};
use super::slices::Slicing;
use super::watch::{Watcher, widen_bounds};
use crate::api::FileFormat;
use crate::format::{parquet, without_panic};
use crate::model::{
    Backlog, Identity, Incident, IncidentReason, Notice, Partition, Positions, Problem, ProblemReason, Remedies,
    ShardId, ShardMap, Slice, TopicShape, slice_name,
};
use crate::ports::{ShardStatus, SourceContext, SourceEvent, SourceStatus};

/// What one reading shard is charged: its queue, its prefetched objects and a decompressor.
const READER_BYTES: usize = 4 << 20;

pub(super) struct OpenSource {
    catalog: Arc<Catalog>,
    reading: Arc<Reading>,
    context: SourceContext,
    turns: Arc<Semaphore>,
    listings: Listings,
    /// Each slice's shard.
    shards: Vec<ShardId>,
    watched_objects: Gauge,
    notices: Vec<Notice>,
    pub(super) plan: Plan,
    pub(super) bounds: Option<Bounds>,
    pub(super) started: BTreeMap<ShardId, Started>,
    topics: Arc<BTreeMap<String, TopicShape>>,
}

/// The tasks that list the prefix, which sort what they find by one slicing.
struct Listings {
    slicing: Slicing,
    census: watch::Receiver<Census>,
    census_trouble: Trouble,
    census_task: AbortOnDropHandle<()>,
    lister: Arc<Lister>,
    _lister_task: AbortOnDropHandle<()>,
}

pub(super) struct Started {
    lane: Partition,
    since: Instant,
    baseline: Baseline,
    pub(super) pipe: Arc<Pipe>,
    trouble: Trouble,
    is_drained: bool,
}

impl Drop for Started {
    fn drop(&mut self) {
        self.pipe.end();
    }
}

fn reader_bytes(reading: &Reading) -> usize {
    if reading.is(FileFormat::Parquet) { parquet::READER_BYTES } else { READER_BYTES }
}

fn turns(context: &SourceContext, reading: &Reading) -> usize {
    (context.buffer_bytes / reader_bytes(reading)).max(1)
}

fn shards_by_slice(map: &ShardMap) -> Vec<ShardId> {
    (0..map.slice_count()).map(|slice| map.shard_of_slice(slice)).collect()
}

impl Listings {
    fn start(catalog: &Arc<Catalog>, plan: Plan<Duration>, context: &SourceContext, watched: &Gauge) -> (Self, Plan) {
        let ((counts, census), census_trouble) = (watch::channel(Census::default()), Trouble::default());
        let (trouble, slicing, runtime) =
            (Arc::clone(&census_trouble), catalog.slicing(&context.map), &context.runtime);
        let count = |counts, trouble| runtime.spawn(census::take(Arc::clone(catalog), slicing, trouble, counts));
        let (plan, task) = match plan {
            Plan::Backfill => (Plan::Backfill, count(counts, trouble)),
            Plan::Restore(request) => (Plan::Restore(request), count(counts, trouble)),
            Plan::Watch(interval) => {
                let (watcher, task) =
                    Watcher::start(catalog, (runtime, watched.clone()), (slicing, interval), (counts, trouble));
                (Plan::Watch(watcher), task)
            }
        };
        let (lister, census_task) = (Lister::new(catalog, slicing), AbortOnDropHandle::new(task));
        let _lister_task = AbortOnDropHandle::new(runtime.spawn(Arc::clone(&lister).serve()));
        (Self { slicing, census, census_trouble, census_task, lister, _lister_task }, plan)
    }
}

impl OpenSource {
    pub(super) fn new(catalog: &Arc<Catalog>, reading: Reading, plan: Plan<Duration>, context: SourceContext) -> Self {
        let metrics = context.metrics.as_ref().filter(|_| matches!(plan, Plan::Watch(_)));
        let help = "Objects in the latest listing that count towards the limit of watch";
        let watched_objects = metrics.map(|own| own.gauge("watched_objects", help)).unwrap_or_default();
        let (listings, plan) = Listings::start(catalog, plan, &context, &watched_objects);
        Self {
            catalog: Arc::clone(catalog),
            turns: Arc::new(Semaphore::new(turns(&context, &reading))),
            reading: Arc::new(reading),
            shards: shards_by_slice(&context.map),
            context,
            listings,
            watched_objects,
            notices: Vec::new(),
            plan,
            bounds: None,
            started: BTreeMap::new(),
            topics: Arc::default(),
        }
    }

    pub(super) fn shards(&self) -> u16 {
        self.context.map.shards
    }

    pub(super) fn adopt_map(&mut self, map: &Arc<ShardMap>) {
        (self.context.map, self.shards) = (Arc::clone(map), shards_by_slice(map));
        // Only before the origin has been seen, or after it was lost.
        if self.catalog.slicing(map) != self.listings.slicing {
            (self.listings, self.plan) =
                Listings::start(&self.catalog, self.plan.asked(), &self.context, &self.watched_objects);
            (self.bounds, Arc::make_mut(&mut self.reading).pin) = (None, None);
        }
    }

    pub(super) fn resolve_bounds(&self, stored: Value) -> BoxFuture<'static, Result<Value, Problem>> {
        let Listings { slicing, census, census_trouble, .. } = &self.listings;
        let (mut counted, shards, count) = (census.clone(), self.shards.clone(), self.shards());
        let count = async move {
            let fills_all = |it: &Census| shards_of(&shards, it.totals.keys()).len() == usize::from(count);
            let census = counted.wait_for(|it| it.is_complete || it.emptiness.is_some() || fills_all(it)).await;
            let census = census.map_err(|_| Problem::new(ProblemReason::Retrying, "the source was closed"))?;
            let slices = match census.is_complete {
                true => census.totals.keys().copied().collect(),
                false => (0..).take(shards.len()).collect(),
            };
            census.emptiness.clone().map_or_else(|| Ok(json!(Bounds { slices })), Err)
        };
        match &self.plan {
            Plan::Watch(_) => future::ok(widen_bounds(&stored, &census.borrow())).boxed(),
            Plan::Restore(request) if !Pin::is_in(&stored) => {
                request.clone().pin(Arc::clone(&self.catalog), *slicing, Arc::clone(census_trouble)).boxed()
            }
            _ if stored.is_null() => count.boxed(),
            _ => future::ok(stored).boxed(),
        }
    }

    /// The pin takes the place of the census, which would count what the backup has added since.
    pub(super) fn adopt_pin(&mut self, pin: Pin) {
        if self.reading.pin.as_ref().is_none_or(|known| !known.is_like(&pin)) {
            let listings = &mut self.listings;
            listings.census_task.abort();
            (listings.census, listings.census_trouble) =
                (watch::channel(pin.census(listings.slicing)).1, Trouble::default());
            self.notices.clone_from(&pin.notices);
            Arc::make_mut(&mut self.reading).pin = Some(Arc::new(pin));
        }
    }

    pub(super) fn seek(&mut self, shard: ShardId, positions: &Positions, remedies: &Remedies) -> Result<(), Problem> {
        let (pipe, trouble) = (Arc::new(Pipe::default()), Trouble::default());
        let (map, slicing) = (Arc::clone(&self.context.map), self.listings.slicing);
        // The target keeps the partitions that it began with.
        let lane =
            Partition::new(self.catalog.bucket.settings.bucket.as_str(), (shard.0 % map.first_shards.max(1)).into());
        let position = Position::restore(positions, self.plan.is_watch())
            .and_then(|position| position.in_shard(shard, &map, slicing).ok_or(MALFORMED));
        let baseline = position.as_ref().ok().filter(|_| map.generation > 0).map(Baseline::at).unwrap_or_default();
        let started = Started {
            lane: lane.clone(),
            since: Instant::now(),
            baseline,
            pipe: Arc::clone(&pipe),
            trouble: Arc::clone(&trouble),
            is_drained: false,
        };
        self.started.insert(shard, started);
        let plan = self.plan.for_shard(shard, positions, self.reading.pin.as_ref());
        let position = match position {
            Ok(position) => position,
            Err(message) => {
                let incident = remedies.incident(shard, IncidentReason::CheckpointUnreadable, POSITION_KEY, message);
                pipe.state.lock().ending =
                    Some(Err(Incident { position_key: Some(POSITION_KEY.to_owned()), ..incident }));
                return Ok(());
            }
        };
        pipe.state.lock().latest.end = position.clone();
        // Until an Envelope file names a topic, there are no records and so there must be no target.
        let route = match self.reading.is(FileFormat::Envelope) {
            true => Route::listing(shard),
            false => Route { partition: lane, shape: TopicShape::with_partitions(map.first_shards.into()) },
        };
        let mut reader = Reader {
            shard,
            map,
            slicing,
            reading: Arc::clone(&self.reading),
            network: Network {
                catalog: Arc::clone(&self.catalog),
                trouble,
                runtime: self.context.runtime.clone(),
                ended: pipe.ended.clone(),
            },
            lister: Arc::clone(&self.listings.lister),
            turns: Arc::clone(&self.turns),
            pipe,
            remedies: remedies.clone(),
            route: Arc::new(route),
            marker: self.reading.bookmarks.as_ref().map(|bookmarks| Marker::new(bookmarks.begin(shard))),
            position,
        };
        let read = move || {
            // A framer is the user's code, and a shard whose thread had silently died would look healthy for ever.
            let ending = match without_panic(|| plan.carry_out(&mut reader)) {
                Ok(Ok(())) => Ok(()),
                Ok(Err(Halt::Incident(incident))) => Err(incident),
                Ok(Err(Halt::Ended)) => return,
                Err(_) => {
                    return *reader.network.trouble.lock() = Some(Problem::new(
                        ProblemReason::InvalidSpec,
                        format!("the reader of shard {shard} panicked"),
                    ));
                }
            };
            reader.pipe.state.lock().ending = Some(ending);
            reader.pipe.changed.notify_all();
        };
        let spawned = std::thread::Builder::new().name(format!("s3-shard-{shard}")).spawn(read);
        spawned
            .map(drop)
            .map_err(|error| Problem::new(ProblemReason::Retrying, format!("cannot start a thread: {error}")))
    }

    pub(super) fn poll_events(&mut self) -> Vec<SourceEvent<S3Lane>> {
        let mut events: Vec<_> = self.notices.drain(..).map(SourceEvent::Notice).collect();
        for (shard, started) in &mut self.started {
            let mut state = started.pipe.state.lock();
            events.extend(state.notices.drain(..).map(SourceEvent::Notice));
            if state.lane != LaneState::Absent {
                continue;
            }
            if let Some(route) = state.queue.front().map(|chunk| Arc::clone(&chunk.route)) {
                state.lane = LaneState::Live;
                if self
                    .topics
                    .get(&*route.partition.topic)
                    .is_none_or(|known| known.partitions < route.shape.partitions)
                {
                    Arc::make_mut(&mut self.topics).insert(route.partition.topic.to_string(), route.shape.clone());
                }
                events.push(SourceEvent::LaneAdded(S3Lane::new(*shard, route, Arc::clone(&started.pipe))));
            } else if state.ending == Some(Ok(())) && !std::mem::replace(&mut started.is_drained, true) {
                events.push(SourceEvent::Drained(*shard));
            }
        }
        events
    }

    /// The objects and bytes that the census has found in each of a shard's slices.
    fn totals<'a>(&'a self, shard: ShardId, census: &'a Census) -> impl Iterator<Item = (&'a Slice, &'a (u64, u64))> {
        census.totals.iter().filter(move |(slice, _)| self.shards.get(usize::from(**slice)) == Some(&shard))
    }

    fn shard_status(&self, shard: ShardId, started: &Started, census: &Census) -> ShardStatus {
        let state = started.pipe.state.lock();
        let goal = if self.plan.is_watch() {
            state.watched.as_ref().and_then(|watched| watched.goal)
        } else {
            let add = |sum: (u64, u64), (_, (objects, bytes)): (_, &(u64, u64))| {
                (sum.0.saturating_add(*objects), sum.1.saturating_add(*bytes))
            };
            let (objects, bytes) = self.totals(shard, census).fold((0, 0), add);
            Some(Goal { objects, bytes, since: started.since, is_whole: census.is_complete })
        };
        backlog::status(&state, goal, started.baseline)
    }

    pub(super) fn backlog(&self, shard: ShardId) -> Option<Backlog> {
        let (started, census) = (self.started.get(&shard)?, self.listings.census.borrow());
        let ShardStatus { lag, uncommitted, .. } = self.shard_status(shard, started, &census);
        let sliced = started.pipe.state.lock().latest.end.sliced.clone().filter(|_| !self.plan.is_watch());
        let has_work = |(slice, (objects, _)): &(&Slice, &(u64, u64))| {
            sliced.as_ref().is_none_or(|sliced| {
                !sliced.is_finished(**slice) && sliced.tallies.get(slice).is_none_or(|read| read.objects < *objects)
            })
        };
        let slices = self.totals(shard, &census).filter(has_work).map(|(slice, _)| slice_name(*slice)).collect();
        Some(Backlog { partition: started.lane.clone(), unread: lag, uncommitted, slices: Some(slices) })
    }

    pub(super) fn status(&self, identity: &Identity) -> SourceStatus {
        let Listings { census, census_trouble, lister, .. } = &self.listings;
        let census = census.borrow();
        let (counted, bound) = (
            shards_of(&self.shards, census.totals.keys()),
            shards_of(&self.shards, self.bounds.iter().flat_map(|bounds| &bounds.slices)),
        );
        let troubles = self.started.values().map(|started| &started.trouble).chain([census_trouble, &lister.trouble]);
        SourceStatus {
            identity: census.has_listed.then(|| identity.clone()),
            problems: troubles.filter_map(|trouble| trouble.lock().clone()).take(1).collect(),
            degraded: Vec::new(),
            idle_shards: ShardId::all(self.shards())
                .filter(|shard| !counted.contains(shard) && !bound.contains(shard))
                .collect(),
            complete: self.bounds.is_some() && (census.is_complete || census.emptiness.is_some()),
            bounds_due: self.plan.is_watch() && self.bounds.is_some() && !counted.is_subset(&bound),
            buffered_bytes: (turns(&self.context, &self.reading) - self.turns.available_permits())
                * reader_bytes(&self.reading),
            topics: Arc::clone(&self.topics),
            shards: self
                .started
                .iter()
                .map(|(shard, started)| (*shard, self.shard_status(*shard, started, &census)))
                .collect(),
        }
    }
}

fn shards_of<'a>(shards: &[ShardId], slices: impl Iterator<Item = &'a Slice>) -> BTreeSet<ShardId> {
    slices.filter_map(|slice| shards.get(usize::from(*slice)).copied()).collect()
}
