//! One started shard's partitions: giving them lanes, and holding those that cannot safely be read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::super::fetcher::{Fault, Fetcher, FetcherRegistry, Start, now_millis};
use super::bounds::Bounds;
use super::lane::KafkaLane;
use super::position::Restored;
use super::survey::Survey;
use super::trail::Trail;
use crate::model::{
    Coverage, Incident, IncidentReason, Lag, Notice, Partition, Problem, Reach, Remedies, ShardId, Skipped, Watermarks,
};
use crate::ports::{ShardStatus, SourceEvent};

const FAULT_RETRY: Duration = Duration::from_secs(2);

pub(super) type Events = Vec<SourceEvent<KafkaLane>>;

pub(super) struct ShardReader {
    shard: ShardId,
    /// Only a survey that answers this request is newer than the restored positions.
    pub(super) needs_survey: u64,
    restored: Restored,
    remedies: Remedies,
    pub(super) lanes: BTreeMap<Partition, LaneControl>,
    held: BTreeMap<Partition, Incident>,
    /// Each partition that the shard had when it started has been given a lane, or held.
    pub(super) is_started: bool,
    pub(super) drained: bool,
}

/// The control side's view of a lane. It outlasts the lane, whose last cut may still have to be checkpointed.
pub(super) struct LaneControl {
    pub(super) fetcher: Arc<Fetcher>,
    pub(super) topic_id: String,
    pub(super) paused: bool,
    pub(super) acknowledged: i64,
    pub(super) turn_began: Instant,
    pub(super) is_settled: bool,
    caught_up_millis: i64,
    trail: Trail,
    /// The survey that will say what the partition has, now that it lacks the next offset.
    awaited_survey: Option<u64>,
}

impl LaneControl {
    /// Offsets between the read position and the end.
    pub(super) fn backlog(&self, survey: &Survey) -> u64 {
        let progress = self.fetcher.progress();
        let next = if progress.stopped { self.acknowledged } else { progress.next };
        survey
            .ranges
            .get(&self.fetcher.partition)
            .map_or(0, |range| u64::try_from(range.end.min(self.fetcher.stop) - next).unwrap_or(0))
    }

    pub(super) fn coverage(&self, cut: &Watermarks) -> Option<Coverage> {
        let partition = self.fetcher.partition.clone();
        let position = cut.get(&partition).copied().unwrap_or(self.acknowledged);
        let reach = Reach { time: self.trail.time_of(position), is_final: position >= self.fetcher.stop };
        Some(Coverage { partition, topic: self.trail.topic.clone()?, reach: Some(reach) })
    }

    pub(super) fn may_fetch(&self, survey: &Survey) -> bool {
        let progress = self.fetcher.progress();
        let is_sound = match &progress.fault {
            None | Some((Fault::Unsupported(_), _)) => true,
            Some((Fault::Failed(_), at)) => at.elapsed() >= FAULT_RETRY,
            Some((Fault::OutOfRange(_), _)) => false,
        };
        is_sound
            && !self.paused
            && !progress.stopped
            && progress.next < self.fetcher.stop
            && survey.topics.contains_key(&*self.fetcher.partition.topic)
    }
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
        if let Some(known_id) =
            position.as_ref().map(|position| position.topic_id.as_str()).or(resolved_in).filter(|id| *id != topic.id)
        {
            match self.remedies.skip(self.recreated(partition, known_id, &topic.id), Skipped::default()) {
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
        let (fetcher, real) = registry.spawn(partition, start, limits.stop)?;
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
        let fetcher = Arc::new(fetcher);
        events.push(SourceEvent::LaneAdded(KafkaLane::new(self.shard, Arc::clone(&fetcher), position.is_none())));
        let control = LaneControl {
            fetcher,
            topic_id: topic.id.clone(),
            paused: false,
            acknowledged: real,
            turn_began: Instant::now(),
            is_settled: false,
            caught_up_millis: 0,
            trail: Trail::default(),
            awaited_survey: None,
        };
        self.lanes.insert(partition.clone(), control);
        Ok(true)
    }

    /// Revokes and holds the lanes whose topic was recreated, or whose next records are gone.
    pub(super) fn inspect(&mut self, survey: &Survey, mut request_survey: impl FnMut() -> u64, events: &mut Events) {
        let running: Vec<Partition> =
            self.lanes.keys().filter(|partition| !self.held.contains_key(partition)).cloned().collect();
        for partition in running {
            let (Some(lane), Some(topic)) = (self.lanes.get_mut(&partition), survey.topics.get(&*partition.topic))
            else {
                continue;
            };
            if lane.backlog(survey) == 0 {
                lane.caught_up_millis = now_millis();
            }
            let progress = lane.fetcher.progress();
            if progress.next >= lane.fetcher.stop || progress.stopped {
                continue;
            }
            let incident = if lane.topic_id != topic.id {
                let known_id = lane.topic_id.clone();
                self.recreated(&partition, &known_id, &topic.id)
            } else if let Some((Fault::OutOfRange(detail), _)) = &progress.fault
                && survey.answers >= *lane.awaited_survey.get_or_insert_with(&mut request_survey)
                && let Some(available) = survey.ranges.get(&partition)
            {
                let next = progress.next;
                if next >= available.start && progress.anchor.is_some_and(|anchor| anchor.end < available.start) {
                    lane.fetcher.drop_anchor();
                    lane.awaited_survey = None;
                    continue;
                }
                let message = if next < available.start {
                    format!(
                        "{partition} offsets {next}..{} were deleted before they were read; it now starts at {}",
                        available.start - 1,
                        available.start
                    )
                } else {
                    format!(
                        "{partition} was truncated: it was read up to offset {next}, which the log no longer matches, and now ends at {} ({detail})",
                        available.end
                    )
                };
                lane.awaited_survey = None;
                let fetcher = Arc::clone(&lane.fetcher);
                let to = next.min(available.end).max(available.start).min(fetcher.stop);
                let counts = Skipped { lost_records: u64::try_from(to - next).unwrap_or(0), ..Skipped::default() };
                match self
                    .remedies
                    .skip(self.incident(&partition, IncidentReason::DataLost, &next.to_string(), message), counts)
                {
                    Ok(skip) => {
                        fetcher.jump(to, skip);
                        continue;
                    }
                    Err(incident) => incident,
                }
            } else {
                continue;
            };
            self.held.insert(partition.clone(), incident);
            self.lanes[&partition].fetcher.stop();
            events.push(SourceEvent::LaneRevoked(self.shard, partition));
        }
    }

    /// Notes where each lane's partition ends, if its topic is still the one that the lane reads.
    pub(super) fn mark_ends(&mut self, survey: &Survey) {
        for (partition, lane) in &mut self.lanes {
            if let Some(topic) = survey.sightings.get(&*partition.topic).filter(|it| it.shape.id == lane.topic_id) {
                lane.trail.topic = Some(Arc::clone(topic));
                let is_lost = matches!(lane.fetcher.progress().fault, Some((Fault::OutOfRange(_), _)));
                if let Some(end) = survey.written.get(partition).filter(|_| !is_lost) {
                    lane.trail.mark(*end, survey.began, lane.acknowledged);
                }
            }
        }
    }

    fn recreated(&self, partition: &Partition, known_id: &str, id: &str) -> Incident {
        let message = format!(
            "the topic of {partition} was deleted and created again (its id was {known_id}, and is {id}). Skipping reads the new one from its beginning"
        );
        self.incident(partition, IncidentReason::SourceChanged, id, message)
    }

    fn incident(&self, partition: &Partition, reason: IncidentReason, occasion: &str, message: String) -> Incident {
        self.remedies.incident(self.shard, reason, format!("{partition}/{occasion}"), message)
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
            .map(|lane| lane.fetcher.progress());
        live.filter_map(|progress| match progress.fault {
            Some((Fault::Failed(problem), _)) if !progress.stopped => Some(problem),
            _ => None,
        })
    }

    pub(super) fn status(&self, survey: &Survey) -> ShardStatus {
        let lag = |lane: &LaneControl| {
            let records = lane.backlog(survey);
            // A quiet partition's last record may be old, but the lane has been behind only since it was last caught up.
            let since = lane.fetcher.progress().read_until_millis.max(lane.caught_up_millis);
            Lag {
                records,
                seconds: if records == 0 {
                    0
                } else {
                    u64::try_from(now_millis().saturating_sub(since) / 1000).unwrap_or(0)
                },
            }
        };
        ShardStatus {
            starting: !self.is_started,
            progress: None,
            lag: self.lanes.values().map(lag).sum(),
            incidents: self.held.values().cloned().collect(),
        }
    }
}

impl Drop for ShardReader {
    fn drop(&mut self) {
        self.lanes.values().for_each(|lane| lane.fetcher.stop());
    }
}
