//! Decides where one group is to stand in one partition of the target. No I/O.

use super::super::super::native::Commit;
use super::map::{Fit, OffsetMap, Place};
use super::streams;
use super::two_way::{self, CommittedMap};
use crate::model::{GroupState, short_digest};

/// What is known of the partition.
pub(super) struct Facts<'a> {
    pub(super) map: &'a OffsetMap,
    /// In a two-way mirror.
    pub(super) opposite: Option<&'a CommittedMap>,
    /// The target's id and oldest offset, now.
    pub(super) target_id: &'a str,
    pub(super) oldest: i64,
    /// The group's commits.
    pub(super) on_source: i64,
    pub(super) on_target: Option<&'a Commit>,
    /// The source's leader epoch under which that offset was valid, if that is known.
    pub(super) epoch: Option<i32>,
    /// Where the log of that epoch has been cut off, if it has.
    pub(super) epoch_end: Option<i64>,
    /// Whether the first has changed since the second was first seen.
    pub(super) has_source_moved: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Verdict {
    pub(super) commit: Option<Commit>,
    pub(super) state: GroupState,
    pub(super) why: Option<&'static str>,
}

/// A translation, as the metadata of its commit. It tells ours from a consumer's, whichever pod made it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    /// A digest of the two logs that the offsets refer to.
    pub(super) logs: String,
    source: i64,
    target: i64,
    is_exact: bool,
    /// As in [`Facts`].
    epoch: Option<i32>,
    /// How many truncations of the source had been met when `source` was last seen, and how many it is younger than.
    branches_seen: i64,
    branches_passed: i64,
}

impl Stamp {
    pub(super) fn of(commit: &Commit) -> Option<Self> {
        let text = streams::stamp_in(&commit.metadata);
        let ["penstock", logs, source, target, fit, ref age @ ..] = *text.split(' ').collect::<Vec<_>>() else {
            return None;
        };
        let number = |index: usize| age.get(index).and_then(|text| text.parse::<i32>().ok()).filter(|it| *it >= 0);
        Some(Self {
            logs: logs.to_owned(),
            source: source.parse().ok()?,
            target: target.parse().ok().filter(|target| *target == commit.offset)?,
            is_exact: fit == "exact",
            epoch: number(0),
            branches_seen: number(1).unwrap_or(0).into(),
            branches_passed: number(2).unwrap_or(0).into(),
        })
    }

    pub(super) fn is_of(&self, on_source: i64) -> bool {
        self.source == on_source
    }

    /// The leader epoch that was noted for this source offset.
    pub(super) fn epoch_of(&self, on_source: i64) -> Option<i32> {
        self.epoch.filter(|_| self.is_of(on_source))
    }

    fn commit(&self) -> Commit {
        let Self { logs, source, target, is_exact, epoch, branches_seen, branches_passed } = self;
        let (fit, epoch) = (if *is_exact { "exact" } else { "early" }, epoch.unwrap_or(-1));
        let metadata = format!("penstock {logs} {source} {target} {fit} {epoch} {branches_seen} {branches_passed}");
        Commit { offset: *target, metadata, leader_epoch: None }
    }
}

/// It changes when an offset that was translated may have come to mean another record.
pub(super) fn digest_of_logs(map: &OffsetMap, target_id: &str, opposite: Option<&OffsetMap>) -> String {
    let seen_by_opposite = opposite.map(|it| format!(" {} {}", it.truncations, it.branch_count())).unwrap_or_default();
    short_digest(format!("{} {target_id} {}{seen_by_opposite}", map.source_id, map.truncations))
}

pub(super) fn judge(facts: &Facts<'_>) -> Verdict {
    let Facts { map, opposite, target_id, oldest, on_source, on_target, has_source_moved, epoch, epoch_end } = *facts;
    let logs = digest_of_logs(map, target_id, opposite.map(|opposite| &*opposite.map));
    let mapped = if map.target_id == target_id {
        opposite
            .map_or_else(|| map.translate(on_source), |opposite| two_way::translate(map, opposite, on_source, oldest))
    } else {
        Place { offset: oldest, fit: Fit::Unmapped }
    };
    let (mut place, stamp) = (mapped, on_target.and_then(Stamp::of));
    // An earlier translation stays true after the map has lost it, or if this map is a fenced writer's and lacks it.
    if let Some(earlier) = stamp.as_ref().filter(|stamp| stamp.logs == logs && stamp.source <= on_source) {
        place.offset = place.offset.max(earlier.target);
        if earlier.is_exact && earlier.source == on_source && place.fit != Fit::BeforeReplay {
            place.fit = Fit::Exact;
        }
    }
    // An offset from before a truncation says nothing of the records that have taken those offsets since.
    let earlier = stamp.as_ref().filter(|stamp| stamp.logs == logs);
    let branches_passed =
        earlier.map_or(0, |it| if it.source == on_source { it.branches_passed } else { it.branches_seen });
    let cut_off = epoch_end.filter(|end| *end < on_source).map(|end| map.translate(end).offset);
    let limit = cut_off.into_iter().chain(map.limit(on_source, branches_passed)).min();
    if let Some(limit) = limit.filter(|limit| *limit < place.offset || place.fit == Fit::Ahead) {
        place = Place { offset: limit.min(place.offset), fit: Fit::Truncated };
    }
    let next_record = if mapped.fit == Fit::Unmapped { place.offset } else { mapped.offset };
    let (state, why) = match place.fit {
        Fit::Unmapped => {
            (GroupState::Approximate, Some("its offset is outside the exact map, so it may read records again"))
        }
        Fit::Truncated => (
            GroupState::Approximate,
            Some("its offset may be from before the source was truncated, so it reads all that was written since"),
        ),
        Fit::Interleaved => {
            (GroupState::Approximate, Some("both sides were written at once, so it reads some records again"))
        }
        Fit::Ahead => (GroupState::Trailing, Some("it has read further than the mirror has committed")),
        // An idle partition that retention has emptied starts one marker past its last record.
        _ if next_record < oldest && next_record < map.translate(i64::MAX).offset => {
            (GroupState::Approximate, Some("the target has deleted its next record, so it starts at the oldest"))
        }
        Fit::BeforeReplay => (GroupState::Approximate, Some("it will read again what a rewind has written twice")),
        Fit::Exact => (GroupState::Synced, None),
    };
    // Out of range, a consumer's `auto.offset.reset` could skip to the end.
    let target = place.offset.max(oldest);
    let (is_exact, branches_seen) = (state == GroupState::Synced, map.branch_count());
    let wanted = Stamp { logs, source: on_source, target, is_exact, epoch, branches_seen, branches_passed };
    match on_target.filter(|_| stamp.is_none()) {
        // With a stamp on it, the opposite does not take it for news.
        Some(theirs) if theirs.offset == target && opposite.is_none() => Verdict { commit: None, state, why },
        Some(theirs) if theirs.offset > target || !has_source_moved => Verdict {
            commit: None,
            state: GroupState::MovedOnTarget,
            why: Some("its offset was committed on the target, and stays until the group moves past it on the source"),
        },
        _ => Verdict { commit: (stamp.as_ref() != Some(&wanted)).then(|| wanted.commit()), state, why },
    }
}
