//! How far a fetcher has read, whichever client it reads through.

use std::ops::Range;
use std::time::Instant;

use super::super::native::batch::Header;
use super::super::native::{Fault, now_millis};
use super::crossing::Crossing;
use crate::model::Skip;

/// Where a fetcher is to start.
#[derive(Clone, Debug)]
pub(crate) enum Start {
    /// A wish, which is clamped to the offsets that the partition has.
    Requested { offset: i64, available: Range<i64> },
    /// A checkpointed position. If the partition no longer has it, that is a [`Fault::OutOfRange`].
    Restored { offset: i64, anchor: Option<Anchor> },
}

/// The last record that was read. From it, a broker can tell whether its log has been truncated since.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Anchor {
    /// One past the record. Only markers and aborted records lie between this and the position.
    pub(crate) end: i64,
    pub(crate) leader_epoch: i32,
    /// The first offset that was read under that epoch, if that is known.
    pub(crate) epoch_start: Option<i64>,
    /// The epoch that was read before it, and its first offset.
    pub(crate) earlier: Option<(i32, i64)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Progress {
    /// Past all that was handed out, and past any markers and aborted records that are known to follow it.
    pub(crate) next: i64,
    pub(crate) anchor: Option<Anchor>,
    /// Everything older than this time has been read, in milliseconds since the Unix epoch.
    pub(crate) read_until_millis: i64,
    /// The time of the first record that was read.
    pub(crate) first_read_millis: Option<i64>,
    pub(crate) fetching: bool,
    pub(crate) stopped: bool,
    /// Kept until the partition gives something again.
    pub(crate) fault: Option<(Fault, Instant)>,
    /// From this time on, in milliseconds since the Unix epoch, a gap in the offsets is a [`Fault::Gap`].
    pub(super) tombstones_expire_millis: i64,
    /// The lane is to hand out an empty batch, so that the next cut stores its entry anew.
    pub(crate) is_entry_due: bool,
    /// A jump that the lane has yet to hand out. Nothing after it is, until then.
    pub(super) skip: Option<Skip>,
    /// The broker has yet to be asked whether it still has the anchor.
    pub(super) unverified: bool,
    /// Something was fetched by the topic's name, and so may be of a new topic.
    pub(crate) was_read_by_name: bool,
    /// A gap that ends here has been found to be only markers and aborted records.
    pub(super) filled_until: i64,
    /// Only in a two-way mirror.
    pub(crate) crossing: Option<Crossing>,
}

impl Progress {
    pub(super) fn new(start: Start) -> Self {
        let (next, anchor) = match start {
            Start::Requested { offset, available } => (offset.min(available.end).max(available.start), None),
            Start::Restored { offset, anchor } => (offset, anchor),
        };
        Self {
            next,
            anchor,
            read_until_millis: now_millis(),
            first_read_millis: None,
            fetching: false,
            stopped: false,
            fault: None,
            tombstones_expire_millis: i64::MAX,
            is_entry_due: false,
            skip: None,
            unverified: false,
            was_read_by_name: false,
            filled_until: 0,
            crossing: None,
        }
    }

    pub(super) fn can_give(&self) -> bool {
        self.fetching && !self.unverified && self.skip.is_none()
    }

    pub(super) fn refuses_gaps(&self) -> bool {
        self.tombstones_expire_millis < i64::MAX && now_millis() >= self.tombstones_expire_millis
    }

    /// Moves over a record, and says whether to hand it out.
    pub(super) fn pass_record(
        &mut self,
        offset: i64,
        leader_epoch: Option<i32>,
        timestamp: Option<i64>,
        stop: i64,
    ) -> Result<bool, Fault> {
        if offset < self.next.min(stop) {
            return Err(Fault::OutOfRange(format!("offset {offset} has a record that it did not have before")));
        }
        if offset >= stop {
            self.pass_gap(offset, stop);
            return Ok(false);
        }
        let same_epoch = self.anchor.filter(|anchor| Some(anchor.leader_epoch) == leader_epoch);
        let (epoch_start, earlier) = match same_epoch {
            Some(anchor) => (anchor.epoch_start, anchor.earlier),
            None => (Some(self.next), self.anchor.and_then(|anchor| Some((anchor.leader_epoch, anchor.epoch_start?)))),
        };
        self.next = offset + 1;
        self.anchor = leader_epoch.filter(|epoch| *epoch >= 0).map(|leader_epoch| Anchor {
            end: offset + 1,
            leader_epoch,
            epoch_start,
            earlier,
        });
        self.read_until_millis = timestamp.unwrap_or(self.read_until_millis);
        self.first_read_millis = self.first_read_millis.or(timestamp);
        if let Some((crossing, millis)) = self.crossing.as_mut().zip(timestamp) {
            crossing.newest_millis = crossing.newest_millis.max(millis);
        }
        Ok(true)
    }

    /// Moves over a batch of the opposite's. The anchor comes along, or each restart would fetch all such batches again.
    pub(super) fn pass_over(&mut self, batch: &Header, stop: i64) -> Result<(), Fault> {
        let mut crossing = self.crossing.take();
        crossing.iter_mut().for_each(|crossing| crossing.pass_over(batch));
        let is_new = batch.end_offset > self.next;
        let passed = is_new
            .then(|| self.pass_record(batch.end_offset - 1, Some(batch.leader_epoch), Some(batch.max_timestamp), stop));
        self.crossing = crossing;
        passed.transpose().map(drop)
    }

    /// Moves over offsets that have no record to hand out.
    pub(super) fn pass_gap(&mut self, to: i64, stop: i64) {
        self.next = self.next.max(to.min(stop));
    }
}
