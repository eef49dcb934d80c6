//! How far each partition is behind, in what has been read and in what has been committed.

use jiff::{SignedDuration, Timestamp};

use super::super::native::now_millis;
use super::lane_control::LaneControl;
use super::reader::Reader;
use super::shard::ShardReader;
use super::survey::Survey;
use crate::model::{Backlog, IncidentReason, Lag, Partition, ShardId};
use crate::ports::ShardStatus;

/// An older survey says nothing of where partitions end now.
const SURVEY_LASTS: SignedDuration = SignedDuration::from_secs(15);

fn lag(records: u64, since_millis: i64) -> Lag {
    let seconds = u64::try_from(now_millis().saturating_sub(since_millis) / 1000).unwrap_or(0);
    Lag { records, seconds: if records == 0 { 0 } else { seconds } }
}

fn unread(lane: &LaneControl, survey: &Survey) -> Lag {
    // A quiet partition's last record may be old, but the lane has been behind only since it was last caught up.
    lag(lane.backlog(survey), lane.fetcher.progress().read_until_millis.max(lane.caught_up_millis))
}

/// It counts up to the high watermark, since what waits behind an open transaction would be lost with the source too.
fn uncommitted(lane: &LaneControl, survey: &Survey) -> Option<Lag> {
    let (progress, is_fresh) = (lane.fetcher.progress(), Timestamp::now().duration_since(survey.began) < SURVEY_LASTS);
    let end = *survey.written.get(&lane.fetcher.partition).filter(|_| is_fresh)?;
    let records = u64::try_from(end.max(progress.next).min(lane.fetcher.stop) - lane.acknowledged).unwrap_or(0);
    // Each of these is a time up to which all is committed.
    let by_ends = lane.high_watermarks.time_of(lane.acknowledged).map(Timestamp::as_millisecond);
    let by_records = lane.acknowledged_millis.or(progress.first_read_millis);
    Some(lag(records, by_ends.max(by_records).unwrap_or(lane.began_millis)))
}

impl Reader {
    /// Those of a started shard's partitions that are not done with.
    pub(super) fn backlogs(&self, shard: ShardId) -> impl Iterator<Item = Backlog> {
        self.shards.get(&shard).into_iter().flat_map(move |reader| {
            let work = self.work.get(&shard).into_iter().flatten().filter(|it| !reader.held.contains_key(it));
            work.chain(reader.held.keys()).filter_map(|partition| self.backlog(reader, partition))
        })
    }

    fn backlog(&self, reader: &ShardReader, partition: &Partition) -> Option<Backlog> {
        let unknown = Backlog { partition: partition.clone(), unread: Lag::default(), uncommitted: None, slices: None };
        let Some(lane) = reader.lanes.get(partition) else {
            let stop = self.bounds.as_ref().and_then(|bounds| bounds.of(partition)?.1.stop);
            return stop.is_none_or(|stop| reader.awaits(partition, stop)).then_some(unknown);
        };
        let incident = reader.held.get(partition).map(|incident| incident.reason);
        if incident.is_none() && (lane.gone_at.is_some() || lane.acknowledged >= lane.fetcher.stop) {
            return None;
        }
        // The position of a partition that is held may be in another log than the end.
        let is_comparable =
            |lag: &Lag| incident.is_none_or(|reason| reason != IncidentReason::SourceChanged && lag.records > 0);
        let uncommitted = uncommitted(lane, &self.survey).filter(is_comparable);
        Some(Backlog { unread: unread(lane, &self.survey), uncommitted, ..unknown })
    }

    pub(super) fn shard_status(&self, shard: ShardId, reader: &ShardReader) -> ShardStatus {
        let backlogs = Vec::from_iter(self.backlogs(shard));
        ShardStatus {
            starting: !reader.is_started,
            progress: None,
            lag: backlogs.iter().map(|backlog| backlog.unread).sum(),
            uncommitted: backlogs.iter().map(|backlog| backlog.uncommitted).sum(),
            incidents: reader.held.values().chain(&reader.doubt).cloned().collect(),
        }
    }
}
