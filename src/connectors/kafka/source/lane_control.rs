//! What the source knows of one lane beside its records: how far it has come, and when.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use jiff::{SignedDuration, Timestamp};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::super::cluster::{Cluster, parse_id};
use super::super::fetcher::Fetcher;
use super::super::native::{Fault, now_millis};
use super::inquest::{self, Finding, Standing};
use super::past_ends::PastEnds;
use super::position::{StoredPosition, fresh_start_millis};
use super::survey::Survey;
use crate::model::{Coverage, Problem, Reach, TopicShape, Watermarks};

const FAULT_RETRY: Duration = Duration::from_secs(2);
/// A topic's deletion can make one survey time out. After a longer blind spell, records may have come and gone.
const LONGEST_BLIND_SPELL: SignedDuration = SignedDuration::from_secs(15);
/// An idle compacted partition stores that it is caught up no more often than this.
const SHORTEST_RESTAMP_MILLIS: i64 = 60_000;

/// Where a partition ended, and when.
#[derive(Clone, Copy)]
pub(super) struct SeenEnd {
    pub(super) offset: i64,
    time: Timestamp,
}

impl SeenEnd {
    pub(super) fn is_recent(&self, at: Timestamp) -> bool {
        at.duration_since(self.time) <= LONGEST_BLIND_SPELL
    }
}

/// The control side's view of a lane. It outlasts the lane, whose last cut may still have to be checkpointed.
pub(super) struct LaneControl {
    pub(super) fetcher: Arc<Fetcher>,
    pub(super) topic_id: String,
    pub(super) paused: bool,
    pub(super) acknowledged: i64,
    pub(super) turn_began: Instant,
    pub(super) is_settled: bool,
    pub(super) caught_up_millis: i64,
    /// The time of the last record that was cut, and of the last that was acknowledged.
    cut_millis: Option<i64>,
    pub(super) acknowledged_millis: Option<i64>,
    /// When it was last caught up, as far as that was known when it began.
    pub(super) began_millis: i64,
    /// Of its high watermarks.
    pub(super) high_watermarks: PastEnds,
    /// Of its stable ends.
    ends: PastEnds,
    /// The latest of those.
    pub(super) last_end: Option<SeenEnd>,
    /// When it was last caught up, as its latest entry says.
    stamp_millis: i64,
    /// The least `delete.retention.ms` since then. Raising it brings no tombstone back.
    kept_millis: Option<i64>,
    /// Its topic has been deleted, and nothing before this offset is left to read.
    pub(super) gone_at: Option<i64>,
    inquest: Option<AbortOnDropHandle<Result<Finding, Problem>>>,
    /// Why the last one found nothing.
    pub(super) inquest_failure: Option<Problem>,
}

impl LaneControl {
    pub(super) fn new(fetcher: Arc<Fetcher>, topic_id: &str, position: Option<&StoredPosition>) -> Self {
        Self {
            acknowledged: fetcher.progress().next,
            fetcher,
            topic_id: topic_id.to_owned(),
            paused: false,
            turn_began: Instant::now(),
            is_settled: false,
            caught_up_millis: 0,
            cut_millis: None,
            acknowledged_millis: None,
            began_millis: position.and_then(|it| it.caught_up).unwrap_or(i64::MAX).min(now_millis()),
            high_watermarks: PastEnds::default(),
            ends: PastEnds::default(),
            last_end: None,
            stamp_millis: position.and_then(|it| it.caught_up).unwrap_or_else(fresh_start_millis),
            kept_millis: position.and_then(|it| it.tombstones_kept),
            gone_at: None,
            inquest: None,
            inquest_failure: None,
        }
    }

    /// The checkpoint's entry for a cut at `offset`.
    pub(super) fn entry_at(&mut self, offset: i64) -> StoredPosition {
        self.stamp_millis = self.caught_up_at(offset);
        let progress = self.fetcher.progress();
        self.cut_millis = progress.first_read_millis.map(|_| progress.read_until_millis.min(now_millis()));
        let mut entry = StoredPosition::new(offset, &self.topic_id, progress.anchor);
        (entry.caught_up, entry.gone) = (Some(self.stamp_millis), self.gone_at.is_some_and(|end| offset >= end));
        (entry.tombstones_kept, entry.two_way) = (self.kept_millis, progress.crossing);
        entry
    }

    pub(super) fn acknowledge(&mut self, offset: i64) {
        (self.acknowledged, self.acknowledged_millis) = (offset, self.cut_millis);
    }

    fn caught_up_at(&self, offset: i64) -> i64 {
        self.ends.time_of(offset).map_or(self.stamp_millis, Timestamp::as_millisecond)
    }

    /// Whether the topic that has this id now is the lane's. One that has been given an id keeps it from then on.
    pub(super) fn recognises(&mut self, id: &str) -> bool {
        if !is_same_topic((&self.topic_id, self.gone_at.is_some()), id) {
            return false;
        }
        if self.topic_id == TopicShape::NO_ID && id != TopicShape::NO_ID {
            id.clone_into(&mut self.topic_id);
            self.fetcher.adopt_id(parse_id(id));
        }
        true
    }

    /// What lies behind the lane's fault, if it needs looking into, once that is known.
    pub(super) fn finding(&mut self, (cluster, runtime): (&Arc<Cluster>, &Handle)) -> Option<Finding> {
        let (progress, has_topic_id) = (self.fetcher.progress(), self.topic_id != TopicShape::NO_ID);
        let gap = match progress.fault?.0 {
            Fault::Gap(gap) => Some(gap),
            Fault::OutOfRange(_) => None,
            Fault::Failed(_) | Fault::Unsupported(_) => return None,
        };
        let inquest = self.inquest.get_or_insert_with(|| {
            let (cluster, partition) = (Arc::clone(cluster), self.fetcher.partition.clone());
            let standing = Standing { next: progress.next, anchor: progress.anchor, has_topic_id };
            AbortOnDropHandle::new(runtime.spawn(async move {
                match gap {
                    Some(gap) => inquest::into_gap(&cluster, &partition, gap).await,
                    None => inquest::into_position(&cluster, &partition, standing).await,
                }
            }))
        });
        let ended = inquest.now_or_never()?;
        (self.inquest, self.inquest_failure) = (None, None);
        ended.ok()?.map_err(|problem| self.inquest_failure = Some(problem)).ok()
    }

    /// Takes in a survey that has the lane's own topic.
    pub(super) fn observe(&mut self, survey: &Survey) {
        let partition = &self.fetcher.partition;
        if let Some(range) = survey.ranges.get(partition) {
            self.ends.mark(range.end, survey.began, self.acknowledged);
            self.last_end = Some(SeenEnd { offset: range.end, time: survey.began });
        }
        if self.backlog(survey) == 0 {
            self.caught_up_millis = now_millis();
        }
        let is_at_end = survey.ranges.get(partition).is_some_and(|range| range.end <= self.fetcher.progress().next);
        let earlier = self.kept_millis.filter(|_| !is_at_end);
        self.kept_millis = earlier.into_iter().chain(survey.tombstone_millis(&partition.topic)).min();
        let (kept_millis, caught_up) = (self.kept_millis, self.caught_up_at(self.fetcher.progress().next));
        self.fetcher.expect_tombstones_until(kept_millis.map_or(i64::MAX, |kept| caught_up.saturating_add(kept)));
        let is_stamp_old =
            kept_millis.is_some_and(|kept| caught_up - self.stamp_millis > (kept / 4).max(SHORTEST_RESTAMP_MILLIS));
        if self.gone_at.take().is_some() || is_stamp_old {
            self.fetcher.store_entry();
        }
    }

    /// What was missed has been given up, so gaps are no sign of more.
    pub(super) fn start_afresh(&mut self) {
        (self.ends, self.stamp_millis) = (PastEnds::default(), fresh_start_millis());
    }

    /// How many offsets are known to have been unread when the topic went. `None` if it was watched to its end, and had none.
    pub(super) fn unread_when_gone(&self, since: Timestamp) -> Option<u64> {
        let (next, stop) = (self.fetcher.progress().next, Some(self.fetcher.stop).filter(|stop| *stop < i64::MAX));
        let unread =
            stop.or(self.last_end.map(|end| end.offset)).and_then(|end| u64::try_from(end - next).ok()).unwrap_or(0);
        let was_watched = self.last_end.is_some_and(|end| end.is_recent(since));
        (unread > 0 || !was_watched).then_some(unread)
    }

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
        let reach = Reach { time: self.high_watermarks.time_of(position), is_final: position >= self.fetcher.stop };
        Some(Coverage { partition, topic: self.high_watermarks.topic.clone()?, reach: Some(reach) })
    }

    pub(super) fn may_fetch(&self, survey: &Survey) -> bool {
        let progress = self.fetcher.progress();
        let is_sound = match &progress.fault {
            None | Some((Fault::Unsupported(_), _)) => true,
            Some((Fault::Failed(_), at)) => at.elapsed() >= FAULT_RETRY,
            Some((Fault::OutOfRange(_) | Fault::Gap(_), _)) => false,
        };
        let is_replaced = self.gone_at.is_some() && self.topic_id == TopicShape::NO_ID;
        is_sound
            && !is_replaced
            && !self.paused
            && !progress.stopped
            && progress.next < self.fetcher.stop
            && survey.topics.contains_key(&*self.fetcher.partition.topic)
    }
}

/// Whether the topic that has `id` is one that is known. With no ids, only one that was seen to go can be told from its successor.
pub(super) fn is_same_topic((known_id, was_gone): (&str, bool), id: &str) -> bool {
    TopicShape::may_be_same(known_id, id) && !(was_gone && known_id == TopicShape::NO_ID)
}
