//! The open Kafka source: its clients, its started shards, and whose turn it is to fetch.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use prometheus_client::metrics::gauge::Gauge;
use tokio::runtime::Handle;

use super::super::cluster::Cluster;
use super::super::fetcher::FetcherRegistry;
use super::super::lineage::LineageTopic;
use super::super::native::{Pace, Prefetcher};
use super::super::settings::ClientSettings;
use super::Plan;
use super::bounds::Bounds;
use super::group::GroupMirror;
use super::lane_control::{LaneControl, SeenEnd};
use super::position::Restored;
use super::provenance::Topics;
use super::selection::Surroundings;
use super::shard::{Events, ShardReader};
use super::survey::{Survey, Surveyor};
use super::turns::{self, Contender};
use super::two_way::{TwoWay, late_records};
use crate::model::{
    Coverage, Degradation, DegradedReason, Notice, Partition, Positions, Problem, ProblemReason, Reach, Remedies,
    ShardId, ShardMap, TopicShape, Watermarks,
};
use crate::ports::{SourceContext, SourceEvent, SourceStatus};

/// What one fetching lane is charged under librdkafka: its queue, and one more fetch that has been decompressed.
const LANE_BYTES: usize = 4 << 20;
/// Kafka forgets each offset that is not committed again, by default after a week.
const RECOMMIT_INTERVAL: Duration = Duration::from_secs(3600);
const MOST_PROBLEMS: usize = 8;

pub(super) struct Reader {
    plan: Arc<Plan>,
    pub(super) map: Arc<ShardMap>,
    slots: usize,
    pub(super) shards: BTreeMap<ShardId, ShardReader>,
    pub(super) bounds: Option<Bounds>,
    pub(super) cluster: Arc<Cluster>,
    pub(super) mirror: Option<GroupMirror>,
    recommitted: Instant,
    /// What the lanes of shards that have closed last saw, in case their topics go while they open again.
    last_ends: BTreeMap<Partition, SeenEnd>,
    pub(super) provenance: Arc<Topics>,
    surveyor: Surveyor,
    pub(super) survey: Arc<Survey>,
    /// Each shard's partitions, as of `survey` and `bounds`.
    pub(super) work: BTreeMap<ShardId, Vec<Partition>>,
    pub(super) is_stale: bool,
    failure: Option<Problem>,
    registry: Arc<FetcherRegistry>,
    two_way: Option<TwoWay>,
    fetching: Option<Gauge>,
    runtime: Handle,
}

impl Reader {
    pub(super) fn open(settings: &ClientSettings, plan: &Arc<Plan>, context: SourceContext) -> Self {
        let (cluster, runtime) = (Cluster::new(settings.clone()), &context.runtime);
        let (lineage, signature) = (LineageTopic::new(&cluster, None), Arc::default());
        plan.surroundings
            .get_or_init(|| Surroundings { lineage: Arc::clone(&lineage), output: context.destination.output.clone() });
        // A sink that keeps no progress must not move the offsets that lag tools show.
        let mirror = (!context.destination.volatile)
            .then(|| GroupMirror::start(cluster.groups(), plan.group.clone(), Arc::clone(&signature), runtime));
        let surveyor = Surveyor::start(
            Arc::clone(&cluster),
            Arc::clone(plan),
            Arc::clone(&context.map),
            context.destination.clone(),
            runtime,
        );
        let survey = Arc::clone(&surveyor.latest);
        let pace = Pace {
            budget_bytes: context.buffer_bytes,
            largest_bytes: (context.record_bytes + (1 << 20)).max(100_000_000),
            record_bytes: context.record_bytes,
        };
        let output = context.destination.output.as_ref();
        let two_way = output.and_then(|output| TwoWay::start(&plan.id, output, (&cluster, &lineage), runtime));
        Self {
            registry: FetcherRegistry::new(settings, &plan.group, (pace, two_way.as_ref().map(TwoWay::sieve)), runtime),
            two_way,
            runtime: runtime.clone(),
            provenance: Arc::new(Topics {
                cluster: Arc::clone(&cluster),
                plan: Arc::clone(plan),
                survey,
                lineage,
                signature,
            }),
            surveyor,
            fetching: context.metrics.map(|metrics| {
                metrics.gauge("fetching_lanes", "Partitions being fetched, which the memory budget bounds")
            }),
            plan: Arc::clone(plan),
            map: context.map,
            slots: (context.buffer_bytes / LANE_BYTES).max(1),
            shards: BTreeMap::new(),
            bounds: None,
            cluster,
            mirror,
            recommitted: Instant::now(),
            last_ends: BTreeMap::new(),
            survey: Arc::default(),
            work: BTreeMap::new(),
            is_stale: true,
            failure: None,
        }
    }

    pub(super) fn seek(&mut self, shard: ShardId, positions: &Positions, remedies: &Remedies) {
        let restored = Restored::parse(positions);
        let begun = restored.partitions().map(|partition| partition.topic.to_string());
        let bounded =
            self.bounds.iter().filter(|_| self.plan.stop_at.is_some()).flat_map(|bounds| bounds.topics.keys());
        self.surveyor.expected.lock().extend(begun.chain(bounded.cloned()));
        self.close(shard);
        let request = self.surveyor.request(self.shards.keys().copied().chain([shard]).collect(), &self.map);
        self.shards.insert(shard, ShardReader::new(shard, restored, remedies.clone(), request));
    }

    pub(super) fn revoke(&mut self, shard: ShardId) {
        self.close(shard);
        self.surveyor.request(self.shards.keys().copied().collect(), &self.map);
    }

    pub(super) fn adopt_map(&mut self, map: &Arc<ShardMap>) {
        self.map = Arc::clone(map);
        self.work = self.divide_work();
    }

    fn close(&mut self, shard: ShardId) {
        self.last_ends.retain(|_, end| end.is_recent(Timestamp::now()));
        if let Some(closed) = self.shards.remove(&shard) {
            self.last_ends
                .extend(closed.lanes.iter().filter_map(|(partition, lane)| Some((partition.clone(), lane.last_end?))));
        }
    }

    fn recommit(&mut self) {
        let lanes = self.shards.values().flat_map(|shard| &shard.lanes).filter(|(_, lane)| lane.gone_at.is_none());
        if let Some(mirror) = &self.mirror {
            mirror.commit(&lanes.map(|(partition, lane)| (partition.clone(), lane.acknowledged)).collect());
        }
        self.recommitted = Instant::now();
    }

    pub(super) fn lane(&mut self, partition: &Partition) -> Result<&mut LaneControl, Problem> {
        let shard = self.shards.get_mut(&self.map.shard_of(partition));
        shard
            .and_then(|shard| shard.lanes.get_mut(partition))
            .ok_or_else(|| Problem::new(ProblemReason::Retrying, format!("{partition} has no lane")))
    }

    pub(super) fn poll_events(&mut self) -> Events {
        let mut events = Events::new();
        let latest = self.surveyor.latest();
        if !Arc::ptr_eq(&latest, &self.survey) || std::mem::take(&mut self.is_stale) {
            let mut left_out = latest.listing.returning.difference(&self.survey.listing.returning);
            if let Some(topic) = left_out.next() {
                let message = format!(
                    "topicPattern leaves out {} topics that came from the sink's cluster, such as {topic}",
                    1 + left_out.count()
                );
                events.push(SourceEvent::Notice(Notice::new("TopicsLeftOut", message)));
            }
            self.survey = latest;
            self.registry.serve_events();
            self.work = self.divide_work();
            self.failure = self.follow_survey(&mut events).err();
        }
        if self.recommitted.elapsed() > RECOMMIT_INTERVAL {
            self.recommit();
        }
        if let Err(problem) = self.take_turns() {
            self.failure = Some(problem);
        }
        events
    }

    fn divide_work(&self) -> BTreeMap<ShardId, Vec<Partition>> {
        let partitions: Vec<Partition> = match &self.bounds {
            Some(bounds) if self.plan.stop_at.is_some() => {
                let topics = bounds.topics.iter().filter(|(topic, _)| self.plan.selection.includes(topic));
                let stopping = |(topic, limits): (&String, &super::bounds::TopicBounds)| -> Vec<Partition> {
                    limits
                        .partitions
                        .iter()
                        .filter(|(_, limits)| limits.stop.is_some())
                        .map(|(index, _)| Partition::new(topic.as_str(), *index))
                        .collect()
                };
                topics.flat_map(stopping).collect()
            }
            Some(bounds) => {
                self.survey.partitions().filter(|partition| !bounds.pending.contains(&*partition.topic)).collect()
            }
            None => self.survey.partitions().collect(),
        };
        let mut work: BTreeMap<ShardId, Vec<Partition>> = BTreeMap::new();
        for partition in partitions {
            work.entry(self.map.shard_of(&partition)).or_default().push(partition);
        }
        work
    }

    fn follow_survey(&mut self, events: &mut Events) -> Result<(), Problem> {
        let Some(bounds) = &self.bounds else { return Ok(()) };
        let is_complete = self.is_complete();

        for (shard, reader) in self.shards.iter_mut().filter(|(_, reader)| self.survey.answers >= reader.needs_survey) {
            let work = self.work.get(shard).map_or(&[][..], Vec::as_slice);
            let mut all_decided = true;
            for partition in work {
                let was_new = !reader.lanes.contains_key(partition);
                all_decided &= reader.start(partition, &self.survey, bounds, &self.registry, events)?;
                if was_new && reader.lanes.contains_key(partition) {
                    self.surveyor.expected.lock().insert(partition.topic.to_string());
                }
            }
            let is_bounded = self.plan.stop_at.is_some();
            let awaited = if is_bounded { work.to_vec() } else { reader.begun() };
            reader.is_started |=
                reader.settle_missing(&awaited, (&self.survey, &self.last_ends), bounds, &self.registry, events)?;
            reader.inspect(&self.survey, (&self.cluster, &self.runtime), events);
            reader.mark_ends(&self.survey);
            if is_complete && all_decided && !std::mem::replace(&mut reader.drained, true) {
                events.push(SourceEvent::Drained(*shard));
            }
        }
        Ok(())
    }

    pub(super) fn coverage(&self, shard: ShardId, cut: &Watermarks) -> Vec<Coverage> {
        let Some(reader) = self.shards.get(&shard).filter(|reader| reader.is_started) else { return Vec::new() };
        // Held partitions and other shards' topics are told of too, so that a restore knows what to wait for.
        let own = self.work.get(&shard).into_iter().flatten().cloned();
        let others = self.survey.partitions().filter(|it| it.index == 0 || self.is_left_out(it));
        let seen = own.chain(others).filter_map(|partition| {
            let topic = Arc::clone(self.survey.sightings.get(&*partition.topic)?);
            let bounds = self.bounds.as_ref()?.topics.get(&*partition.topic);
            let stop = bounds.and_then(|bounds| bounds.partitions.get(&partition.index)?.stop);
            // It has no lane if it had been read to its stop before the shard opened.
            let was_read =
                !reader.lanes.contains_key(&partition) && stop.is_some_and(|it| !reader.awaits(&partition, it));
            let is_final = (was_read || self.is_left_out(&partition))
                && bounds.is_none_or(|bounds| TopicShape::may_be_same(&bounds.topic_id, &topic.shape.id));
            Some(Coverage { partition, topic, reach: is_final.then_some(Reach { time: None, is_final }) })
        });
        reader.lanes.values().filter_map(|lane| lane.coverage(cut)).chain(seen).collect()
    }

    /// Whether a bounded pipeline will never read it, having no stop for it.
    fn is_left_out(&self, partition: &Partition) -> bool {
        let stop = || self.bounds.as_ref()?.of(partition)?.1.stop;
        self.is_complete() && stop().is_none()
    }

    fn is_complete(&self) -> bool {
        self.plan.stop_at.is_some()
            && self.bounds.as_ref().is_some_and(|bounds| bounds.unresolved(&self.plan).next().is_none())
    }

    fn take_turns(&mut self) -> Result<(), Problem> {
        let survey = &self.survey;
        let (mut able, mut unable) = (Vec::new(), Vec::new());
        for shard in self.shards.values_mut() {
            let is_cleared = self.two_way.as_ref().is_none_or(|two_way| two_way.clears(shard));
            for lane in shard.lanes.values_mut() {
                if is_cleared && lane.may_fetch(survey) { able.push(lane) } else { unable.push(lane) }
            }
        }
        let contender = |lane: &&mut LaneControl| {
            let progress = lane.fetcher.progress();
            // A position past the end needs a fetch too, for the broker to say that it is out of range.
            let has_backlog =
                survey.ranges.get(&lane.fetcher.partition).is_some_and(|range| range.end != progress.next);
            Contender { fetching: progress.fetching, has_backlog, elapsed: lane.turn_began.elapsed() }
        };
        let contenders: Vec<Contender> = able.iter().map(contender).collect();
        // The native client keeps within the budget by itself, however many lanes fetch.
        let slots = if self.registry.prefetcher().is_some() { usize::MAX } else { self.slots };
        let chosen = turns::choose(&contenders, slots);

        unable.iter().filter(|lane| lane.fetcher.progress().fetching).for_each(|lane| lane.fetcher.pause());
        for ((lane, was), fetches) in able.iter_mut().zip(&contenders).zip(&chosen) {
            if was.fetching != *fetches {
                lane.turn_began = Instant::now();
                lane.is_settled = false;
                lane.fetcher.pause();
            }
        }
        for (lane, _) in able.iter_mut().zip(&chosen).filter(|(lane, fetches)| **fetches && !lane.is_settled) {
            lane.is_settled = lane.fetcher.resume()?;
        }
        if let Some(gauge) = &self.fetching {
            gauge.set(chosen.iter().map(|fetches| i64::from(*fetches)).sum());
        }
        Ok(())
    }

    /// A pattern reads what there is, and an incident speaks for a topic that was deleted.
    fn absences(&self) -> Vec<Problem> {
        let is_held = |topic: &String| self.shards.values().any(|shard| shard.holds(topic));
        let Survey { missing, listing, cluster_id, .. } = &*self.survey;
        let listed =
            self.plan.selection.listed().iter().filter(|topic| missing.contains_key(*topic) && !is_held(topic));
        let mut problems: Vec<Problem> = listed
            .take(MOST_PROBLEMS)
            .map(|topic| self.cluster.problem(ProblemReason::TopicMissing, format!("topic {topic} does not exist")))
            .collect();
        if cluster_id.is_some() && listing.topics.is_empty() && !missing.keys().any(is_held) {
            problems.push(listing.why_empty(&self.cluster));
        }
        problems
    }

    fn unchecked(&self) -> Option<Degradation> {
        let problem = self.survey.shapes.values().find_map(|shape| shape.configs.as_ref().err())?;
        let message = format!("missed tombstones, and a target that keeps less, may go unnoticed: {problem}");
        Some(Degradation::new(DegradedReason::CheckUnavailable, message))
    }

    fn buffered_bytes(&self) -> usize {
        let lanes = self.shards.values().flat_map(|shard| shard.lanes.values());
        let charged = || lanes.filter(|lane| lane.fetcher.progress().fetching).count() * LANE_BYTES;
        self.registry.prefetcher().map_or_else(charged, Prefetcher::buffered_bytes)
    }

    pub(super) fn status(&self) -> SourceStatus {
        let survey = &self.survey;
        let lane_problems = self.shards.values().flat_map(|shard| shard.problems(survey));
        SourceStatus {
            identity: survey.cluster_id.clone().map(|id| [("clusterId".to_owned(), id)].into()),
            problems: survey
                .problems
                .iter()
                .chain(&self.failure)
                .cloned()
                .chain(self.two_way.as_ref().and_then(TwoWay::problem))
                .chain(lane_problems)
                .chain(self.absences())
                .take(MOST_PROBLEMS)
                .collect(),
            degraded: self
                .unchecked()
                .into_iter()
                .chain(self.cluster.settings.degradation())
                .chain(self.two_way.as_ref().and_then(|_| late_records(&self.shards, survey)))
                .collect(),
            idle_shards: ShardId::all(self.map.shards).filter(|shard| !self.work.contains_key(shard)).collect(),
            complete: self.is_complete() && !self.is_stale,
            bounds_due: self
                .bounds
                .iter()
                .flat_map(|bounds| bounds.unresolved(&self.plan))
                .any(|topic| survey.topics.contains_key(topic)),
            buffered_bytes: self.buffered_bytes(),
            topics: Arc::clone(&survey.shapes),
            shards: self.shards.iter().map(|(shard, reader)| (*shard, self.shard_status(*shard, reader))).collect(),
        }
    }
}
