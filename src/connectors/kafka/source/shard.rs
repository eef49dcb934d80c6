//! One started shard's partitions: giving them lanes, and holding those that cannot safely be read.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::runtime::Handle;

use super::super::cluster::{Cluster, parse_id};
use super::super::fetcher::{Crossing, FetcherRegistry, Start};
use super::super::native::Fault;
use super::super::opposite::Doubt;
use super::bounds::Bounds;
use super::inquest::Finding;
use super::lane::KafkaLane;
use super::lane_control::{LaneControl, SeenEnd, is_same_topic};
use super::position::{Restored, StoredPosition};
use super::survey::Survey;
use crate::model::{
    Incident, IncidentReason, Notice, Partition, Problem, Remedies, ShardId, Skip, Skipped, TopicShape,
};
use crate::ports::SourceEvent;

pub(super) type Events = Vec<SourceEvent<KafkaLane>>;

pub(super) struct ShardReader {
    shard: ShardId,
    /// Only a survey that answers this request is newer than the restored positions.
    pub(super) needs_survey: u64,
    restored: Restored,
    remedies: Remedies,
    pub(super) lanes: BTreeMap<Partition, LaneControl>,
    pub(super) held: BTreeMap<Partition, Incident>,
    /// Each partition that the shard had when it started has been given a lane, or held.
    pub(super) is_started: bool,
    pub(super) drained: bool,
    /// Why none of its lanes is read, though they could be.
    pub(super) doubt: Option<Incident>,
}

impl ShardReader {
    pub(super) fn new(shard: ShardId, restored: Restored, remedies: Remedies, needs_survey: u64) -> Self {
        Self {
            shard,
            needs_survey,
            restored,
            remedies,
            lanes: BTreeMap::new(),
            held: BTreeMap::new(),
            is_started: false,
            drained: false,
            doubt: None,
        }
    }

    /// Gives `partition` a lane or holds it. Returns false if neither can be decided yet.
    pub(super) fn start(
        &mut self,
        partition: &Partition,
        survey: &Survey,
        bounds: &Bounds,
        registry: &Arc<FetcherRegistry>,
        events: &mut Events,
    ) -> Result<bool, Problem> {
        if self.lanes.contains_key(partition) || self.held.contains_key(partition) {
            return Ok(true);
        }
        let (resolved_in, limits) = bounds.of(partition).unzip();
        let mut limits = limits.unwrap_or_default();
        let mut position = match self.restored.get(partition) {
            Ok(position) => position.cloned(),
            Err(key) => {
                let message = format!(
                    "{partition} is held: the checkpoint's entry {key:?} is malformed, so its position is unknown"
                );
                let incident = self.incident(partition, IncidentReason::CheckpointUnreadable, &key, message);
                self.held.insert(partition.clone(), Incident { position_key: Some(partition.to_string()), ..incident });
                return Ok(true);
            }
        };
        if position.as_ref().zip(limits.stop).is_some_and(|(position, stop)| position.offset >= stop) {
            return Ok(true);
        }
        let Some(topic) = survey.topics.get(&*partition.topic) else { return Ok(false) };
        let mut skip = None;
        let known =
            position.as_ref().map(|it| (it.topic_id.clone(), it.gone)).or(resolved_in.map(|id| (id.to_owned(), false)));
        if let Some((known_id, _)) = known.filter(|(id, was_gone)| !is_same_topic((id, *was_gone), &topic.id)) {
            let next = position.as_ref().map_or(0, |position| position.offset);
            match self.remedies.skip(self.recreated(partition, (&known_id, next), &topic.id), Skipped::default()) {
                Ok(allowed) => (skip, position, limits.start, limits.requested) = (Some(allowed), None, None, None),
                Err(incident) => {
                    self.held.insert(partition.clone(), incident);
                    return Ok(true);
                }
            }
        }
        let Some(available) = survey.ranges.get(partition) else { return Ok(false) };
        let start = match (&position, limits.start) {
            (Some(position), _) => Start::Restored { offset: position.offset, anchor: position.anchor() },
            // The origin's start was clamped to the high watermark, which may lie past the last stable offset.
            (None, Some(offset)) => Start::Requested { offset, available: available.start..available.end.max(offset) },
            (None, None) => Start::Requested { offset: available.start, available: available.clone() },
        };
        let topic_id = position.as_ref().map_or(&topic.id, |position| &position.topic_id);
        let (fetcher, real) = registry.spawn((partition, parse_id(topic_id)), start, limits.stop)?;
        if let Some(requested) =
            limits.requested.or(limits.start).filter(|requested| position.is_none() && *requested != real)
        {
            let which = if real > requested { "oldest" } else { "newest" };
            let message = format!(
                "{partition} has no offset {requested}, which startFrom asks for: it starts at {real}, its {which}"
            );
            events.push(SourceEvent::Notice(Notice::new("StartClamped", message)));
        }
        skip.into_iter().for_each(|skip| fetcher.jump(real, skip));
        if registry.is_sifted {
            let fresh = Crossing { began: Some(real), ..Crossing::default() };
            fetcher.cross_from(position.as_ref().map_or(fresh, StoredPosition::crossing));
        }

        // So the first commit pins a start, and an entry that is out of date is stored anew.
        if position.as_ref().is_none_or(|position| position.caught_up.is_none() || position.gone) {
            fetcher.store_entry();
        }
        let lane = self.add_lane(LaneControl::new(Arc::new(fetcher), topic_id, position.as_ref()), events);
        lane.recognises(&topic.id);
        lane.observe(survey);
        Ok(true)
    }

    /// Whether a person has answered for the doubt, which is otherwise raised. One lane hands the answer out, to be committed.
    pub(super) fn overrules(&mut self, Doubt { occasion, message }: &Doubt) -> bool {
        let incident = self.remedies.standing_incident(ShardId(0), IncidentReason::OppositeUnknown, occasion, message);
        if self.remedies.applied.contains(&incident.id) {
            return true;
        }
        let Ok(skip) = self.remedies.skip(incident.clone(), Skipped::default()) else {
            self.doubt = Some(incident);
            return false;
        };
        if let Some(lane) = self.lanes.values().find(|lane| !lane.fetcher.progress().stopped) {
            lane.fetcher.hand_out(skip);
            self.remedies.applied.insert(incident.id.clone());
        }
        true
    }

    fn add_lane(&mut self, control: LaneControl, events: &mut Events) -> &mut LaneControl {
        events.push(SourceEvent::LaneAdded(KafkaLane::new(self.shard, Arc::clone(&control.fetcher))));
        self.lanes.entry(control.fetcher.partition.clone()).insert_entry(control).into_mut()
    }

    /// The partitions that it had a position in when it started.
    pub(super) fn begun(&self) -> Vec<Partition> {
        self.restored.partitions().cloned().collect()
    }

    pub(super) fn holds(&self, topic: &str) -> bool {
        self.held.keys().any(|partition| *partition.topic == *topic)
    }

    /// Holds those of `awaited` whose topic went while nobody was reading it. Returns false if that cannot be told yet.
    pub(super) fn settle_missing(
        &mut self,
        awaited: &[Partition],
        (survey, last_ends): (&Survey, &BTreeMap<Partition, SeenEnd>),
        bounds: &Bounds,
        registry: &Arc<FetcherRegistry>,
        events: &mut Events,
    ) -> Result<bool, Problem> {
        let mut is_told = true;
        for partition in awaited.iter().filter(|partition| survey.missing.contains_key(&*partition.topic)) {
            let (resolved_in, limits) = bounds.of(partition).unwrap_or_default();
            let position = self.restored.get(partition).ok().flatten().cloned();
            let next = position.as_ref().map(|position| position.offset).or(limits.start).unwrap_or(0);
            let is_settled = limits
                .stop
                .map_or(position.as_ref().is_none_or(|it| it.gone), |stop| position.is_some() && next >= stop);
            if is_settled || self.lanes.contains_key(partition) || self.held.contains_key(partition) {
                continue;
            }
            let Some(since) = survey.gone_since(&partition.topic) else {
                is_told = false;
                continue;
            };
            let was_read = last_ends.get(partition).is_some_and(|end| end.is_recent(since) && end.offset <= next);
            let topic_id = position.as_ref().map_or(resolved_in, |position| &position.topic_id);
            let skip = if limits.stop.is_none() && was_read {
                None
            } else if limits.stop.is_none() && position.as_ref().is_some_and(|it| it.caught_up.is_none()) {
                let message =
                    format!("{partition} is gone. Its checkpoint does not say whether it had been read to its end");
                events.push(SourceEvent::Notice(Notice::new("TopicGone", message)));
                None
            } else {
                let unread = limits.stop.and_then(|stop| u64::try_from(stop - next).ok()).unwrap_or(0);
                match self.vanished(partition, topic_id, next, unread) {
                    Ok(skip) => Some(skip),
                    Err(incident) => {
                        self.held.insert(partition.clone(), incident);
                        continue;
                    }
                }
            };
            let (fetcher, _) = registry.spawn(
                (partition, parse_id(topic_id)),
                Start::Restored { offset: next, anchor: None },
                limits.stop,
            )?;
            give_up(self.add_lane(LaneControl::new(Arc::new(fetcher), topic_id, None), events), skip);
        }
        Ok(is_told)
    }

    /// A topic's partitions share one incident, whichever shards they are in.
    fn vanished(&self, partition: &Partition, topic_id: &str, next: i64, unread: u64) -> Result<Skip, Incident> {
        let known = if unread > 0 { format!(", at least {unread} offsets") } else { String::new() };
        let message = format!(
            "topic {} was deleted, and was not seen to have been read to its end: all that {partition} had from offset {next} on is lost{known}",
            partition.topic
        );
        let incident =
            Incident::new(ShardId(0), IncidentReason::DataLost, format!("{}/{topic_id}", partition.topic), message);
        let incident = incident.holding(partition);
        self.remedies.skip_each_part(incident, Skipped { lost_records: unread, ..Skipped::default() })
    }

    /// Revokes and holds the lanes whose topic was recreated, or whose next records are gone.
    pub(super) fn inspect(&mut self, survey: &Survey, asker: (&Arc<Cluster>, &Handle), events: &mut Events) {
        let running: Vec<Partition> =
            self.lanes.keys().filter(|partition| !self.held.contains_key(partition)).cloned().collect();
        for partition in running {
            let Some(mut lane) = self.lanes.remove(&partition) else { continue };
            if let Err(incident) = self.inspect_lane(&mut lane, survey, asker) {
                lane.fetcher.stop();
                self.held.insert(partition.clone(), incident);
                events.push(SourceEvent::LaneRevoked(self.shard, partition.clone()));
            }
            self.lanes.insert(partition, lane);
        }
    }

    fn inspect_lane(
        &self,
        lane: &mut LaneControl,
        survey: &Survey,
        asker: (&Arc<Cluster>, &Handle),
    ) -> Result<(), Incident> {
        let partition = &lane.fetcher.partition.clone();
        let topic = survey.topics.get(&*partition.topic);
        let is_own = topic.is_some_and(|topic| lane.recognises(&topic.id));
        if is_own {
            lane.observe(survey);
        }
        let progress = lane.fetcher.progress();
        if progress.next >= lane.fetcher.stop || progress.stopped {
            return Ok(());
        }
        if let Some(since) = survey.gone_since(&partition.topic).filter(|_| lane.gone_at.is_none()) {
            let unread = lane.unread_when_gone(since);
            let skip =
                unread.map(|unread| self.vanished(partition, &lane.topic_id, progress.next, unread)).transpose()?;
            give_up(lane, skip);
            return Ok(());
        }
        match topic {
            Some(_) if !is_own && progress.is_entry_due && lane.gone_at.is_some() => Ok(()),
            Some(topic) if !is_own => Err(self.recreated(partition, (&lane.topic_id, progress.next), &topic.id)),
            Some(_) => lane.finding(asker).map_or(Ok(()), |finding| self.go_on_after(finding, lane)),
            None => Ok(()),
        }
    }

    /// Moves the lane to where it can read on, unless that costs something that nobody has agreed to.
    fn go_on_after(&self, finding: Finding, lane: &mut LaneControl) -> Result<(), Incident> {
        let (partition, next) = (&lane.fetcher.partition.clone(), lane.fetcher.progress().next);
        let lost =
            |occasion: String, message: String| self.incident(partition, IncidentReason::DataLost, &occasion, message);
        let (incident, unread, to) = match &finding {
            Finding::AnchorGone => {
                lane.fetcher.drop_anchor();
                return Ok(());
            }
            Finding::Filled(gap) => {
                lane.fetcher.allow_gap(gap.end);
                return Ok(());
            }
            Finding::Compacted(gap) => {
                let message = format!(
                    "{partition} offsets {}..{} were compacted away, and it was last caught up longer ago than its delete.retention.ms. So deletions may have been missed, and their keys would live on in the target. For an exact copy, delete the target and copy again",
                    gap.start,
                    gap.end - 1
                );
                (lost(format!("gap/{}", gap.start), message), gap.clone(), next)
            }
            &Finding::Deleted { start } => {
                let message = format!(
                    "{partition} offsets {next}..{} were deleted before they were read; it now starts at {start}",
                    start - 1
                );
                (lost(next.to_string(), message), next..start, start)
            }
            &Finding::Truncated { diverged, start } => {
                let to = diverged.max(start);
                let message = format!(
                    "{partition} was truncated: it was read up to offset {next}, and its log is another from {diverged} on. The target keeps what was cut off. Skip goes on at offset {to}"
                );
                (lost(next.to_string(), message), diverged..to, to)
            }
            // It is stored as gone, since the new log may outgrow the position before anyone answers.
            Finding::Recreated => {
                give_up(lane, None);
                return Ok(());
            }
        };
        let lost_records = u64::try_from(unread.end.min(lane.fetcher.stop) - unread.start).unwrap_or(0);
        let skip = self.remedies.skip(incident, Skipped { lost_records, ..Skipped::default() })?;
        if matches!(finding, Finding::Compacted(_)) {
            lane.start_afresh();
        }
        lane.fetcher.jump(to.min(lane.fetcher.stop), skip);
        Ok(())
    }

    /// Notes where each lane's partition ends, if its topic is still the one that the lane reads.
    pub(super) fn mark_ends(&mut self, survey: &Survey) {
        for (partition, lane) in &mut self.lanes {
            let is_own = |id: &str| is_same_topic((&lane.topic_id, lane.gone_at.is_some()), id);
            if survey.topics.get(&*partition.topic).is_some_and(|topic| is_own(&topic.id)) {
                lane.high_watermarks.topic = survey.sightings.get(&*partition.topic).cloned();
                let is_lost = matches!(lane.fetcher.progress().fault, Some((Fault::OutOfRange(_), _)));
                if let Some(end) = survey.written.get(partition).filter(|_| !is_lost) {
                    lane.high_watermarks.mark(*end, survey.began, lane.acknowledged);
                }
            }
        }
    }

    fn recreated(&self, partition: &Partition, (known_id, next): (&str, i64), id: &str) -> Incident {
        let (ids, occasion) = match known_id {
            TopicShape::NO_ID => (String::new(), format!("{id}/{next}")),
            _ => (format!(" (its id was {known_id}, and is {id})"), id.to_owned()),
        };
        let message = format!(
            "the topic of {partition} was deleted and created again{ids}. Skipping reads the new one from its beginning"
        );
        self.incident(partition, IncidentReason::SourceChanged, &occasion, message)
    }

    fn incident(&self, partition: &Partition, reason: IncidentReason, occasion: &str, message: String) -> Incident {
        self.remedies.incident_in((self.shard, partition), reason, occasion, message)
    }

    /// Whether `partition` has yet to be read to `stop`.
    pub(super) fn awaits(&self, partition: &Partition, stop: i64) -> bool {
        let restored = || self.restored.get(partition).ok().flatten().map(|position| position.offset);
        self.lanes
            .get(partition)
            .map(|lane| lane.fetcher.progress().next)
            .or_else(restored)
            .is_none_or(|next| next < stop)
    }

    pub(super) fn problems<'a>(&'a self, survey: &'a Survey) -> impl Iterator<Item = Problem> + 'a {
        let live = self
            .lanes
            .values()
            .filter(|lane| survey.topics.contains_key(&*lane.fetcher.partition.topic))
            .map(|lane| (lane, lane.fetcher.progress()));
        live.filter(|(_, progress)| !progress.stopped).filter_map(|(lane, progress)| match progress.fault?.0 {
            Fault::Failed(problem) => Some(problem),
            _ => lane.inquest_failure.clone(),
        })
    }
}

/// Has the next cut store that the lane's topic is gone. The lane stays, in case the topic comes again.
fn give_up(lane: &mut LaneControl, skip: Option<Skip>) {
    let end = Some(lane.fetcher.stop).filter(|stop| *stop < i64::MAX).unwrap_or(lane.fetcher.progress().next);
    lane.gone_at = Some(end);
    match skip {
        Some(skip) => lane.fetcher.jump(end, skip),
        None => lane.fetcher.store_entry(),
    }
}

impl Drop for ShardReader {
    fn drop(&mut self) {
        self.lanes.values().for_each(|lane| lane.fetcher.stop());
    }
}
