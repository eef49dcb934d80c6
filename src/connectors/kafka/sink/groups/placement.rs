//! `restore.groups`: moves each group along with the restored records, until its next one has been written.
//!
//! Offsets are committed just before the transaction is. If that then fails they point at aborted records, from where a
//! reader would meet the same records again, and the next try moves them. So no state is needed, and no group passes a record.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use tracing::warn;

use super::super::super::cluster::{Cluster, End, Right};
use super::super::super::native::{Commit, GroupClient};
use super::super::protocol::{PROBE_KEY, Transaction};
use super::super::targets::Targets;
use super::acks::{Acks, Written};
use crate::model::{Finding, Partition, Problem, ProblemReason, ShardId};
use crate::ports::{Bookmarks, ShardBookmarks};

const GROUPS_AT_ONCE: usize = 16;
/// After a longer pause, another writer may have taken over and moved the groups further.
const PROBE_LASTS: Duration = Duration::from_secs(5);

/// Where a group is to stand in one partition of the target.
struct Move {
    to: Partition,
    metadata: String,
    /// From the transaction's first record there to the group's place. With none, the group only needs some offset.
    way: Option<Range<i64>>,
}

pub(crate) struct Placer {
    pub(crate) bookmarks: Arc<Bookmarks>,
    pub(crate) shard: ShardId,
    pub(crate) acks: Arc<Acks>,
}

impl Placer {
    /// Call it once a transaction's output has been acknowledged.
    pub(crate) async fn place(&self, targets: &Targets, transaction: &mut dyn Transaction) -> Result<(), Problem> {
        let target_of = |lane: &Partition| {
            let view = targets.snapshot(&targets.of(&lane.topic).ok()?).view;
            (i64::from(lane.index) < view.partitions as i64).then(|| Partition::new(&*view.name, lane.index))
        };
        let moves = Vec::from_iter(plan(&self.bookmarks.of(self.shard), &self.acks.take()?, target_of));
        let partitions = BTreeSet::from_iter(moves.iter().flat_map(|(_, moves)| moves).map(|it| it.to.clone()));
        if partitions.is_empty() {
            return Ok(());
        }
        let cluster = targets.cluster();
        let ranges = cluster.ranges(&Vec::from_iter(partitions), End::HighWatermark).await?;
        for lot in moves.chunks(GROUPS_AT_ONCE) {
            let prepared =
                try_join_all(lot.iter().map(|(group, moves)| prepare(cluster, group, moves, &ranges))).await?;
            // A broker takes offsets from a writer that has been fenced, but no record.
            let probed = Instant::now();
            transaction.append(PROBE_KEY, Vec::new()).await?;
            if probed.elapsed() > PROBE_LASTS {
                let message = "restore.groups: the worker was held up before it could commit";
                return Err(Problem::new(ProblemReason::Retrying, message));
            }
            let commit = |((group, _), (mut client, commits)): (&(String, _), Prepared)| {
                let group = group.clone();
                async move {
                    let is_moved = commits.is_empty() || client.commit(&group, &commits).await?;
                    if is_moved { Ok(()) } else { Err(in_use(cluster, &group)) }
                }
            };
            try_join_all(Vec::from_iter(lot.iter().zip(prepared).map(commit))).await?;
        }
        Ok(())
    }
}

/// By group. It takes the moves as made, since a failure ends the writer and the reading.
fn plan(
    bookmarks: &ShardBookmarks,
    written: &BTreeMap<Partition, Written>,
    target_of: impl Fn(&Partition) -> Option<Partition>,
) -> BTreeMap<String, Vec<Move>> {
    let mut moves = BTreeMap::<String, Vec<Move>>::new();
    for (lane, marks) in bookmarks.lock().iter_mut() {
        let (Some(to), written) = (target_of(lane), written.get(lane)) else { continue };
        marks.retain_mut(|mark| {
            let reached = written.zip(mark.next).and_then(|(written, next)| {
                let run = written.runs.iter().find(|run| run.source_end() > next)?;
                Some(run.target + (next - run.source).max(0))
            });
            let way = written.and_then(|written| {
                let place = reached.unwrap_or(written.end);
                Some(written.runs.first()?.target..written.interrupted_at.map_or(place, |at| at.min(place)))
            });
            if !std::mem::replace(&mut mark.is_placed, true) || way.is_some() {
                let made = Move { to: to.clone(), metadata: mark.metadata.clone(), way };
                moves.entry(mark.group.clone()).or_default().push(made);
            }
            reached.is_none()
        });
    }
    moves
}

type Prepared = (GroupClient, Vec<(Partition, Commit)>);

/// A group stays in front of records that another producer has written to the target, since it has not read those.
async fn prepare(
    cluster: &Cluster,
    group: &str,
    moves: &[Move],
    ranges: &BTreeMap<Partition, Range<i64>>,
) -> Result<Prepared, Problem> {
    let (mut client, mut commits) = (cluster.groups(), Vec::new());
    let committed = client.offsets(group).await?;
    for Move { to, metadata, way } in moves {
        let (oldest, present) = (ranges.get(to).map_or(0, |range| range.start), committed.get(to).map(|it| it.offset));
        let from = present.map_or(oldest, |present| present.max(oldest));
        let offset = match way {
            Some(way) if from >= way.start || !cluster.has_record_in(to, from..way.start).await? => way.end,
            Some(_) => {
                warn!(
                    "group {group:?} stays at offset {from} of {to}, which has records from outside this restore. It will read some again"
                );
                from
            }
            None => from,
        };
        commits.extend(
            (present != Some(offset))
                .then(|| (to.clone(), Commit { offset, metadata: metadata.clone(), leader_epoch: None })),
        );
    }
    Ok((client, commits))
}

fn in_use(cluster: &Cluster, group: &str) -> Problem {
    let message = format!(
        "restore.groups cannot move group {group:?} while it has members: stop its consumers until the restore has ended"
    );
    cluster.problem(ProblemReason::RequestRefused, message)
}

/// Keeps a topic's records back while its groups could not follow them. Each try would leave an aborted transaction.
pub(crate) async fn check_movable(
    cluster: &Cluster,
    bookmarks: &Bookmarks,
    (topic, target): (&str, &str),
) -> Result<(), Problem> {
    let groups = bookmarks.groups_in(topic);
    if groups.is_empty() {
        return Ok(());
    }
    let denied = |advice: String| Problem::new(ProblemReason::AccessDenied, advice).at("restore.groups");
    let has_members = cluster.groups().list().await.groups;
    if let Some(group) = groups.iter().find(|group| has_members.get(*group) == Some(&true)) {
        return Err(in_use(cluster, group));
    }
    let allowed = try_join_all(Vec::from_iter(groups.iter().map(|group| cluster.may_commit_for(group)))).await?;
    if let Some((group, _)) = groups.iter().zip(allowed).find(|(_, is_allowed)| !is_allowed) {
        return Err(denied(format!("{}: allow Read on group {group}", cluster.settings.place)));
    }
    match cluster.check_rights(&[target], &[Right::Read], &[]).await?.into_iter().find(Finding::is_failure) {
        Some(Finding::Failed(advice)) => Err(denied(advice)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ports::Bookmark;

    #[test]
    fn a_group_follows_the_output_until_its_next_record_is_written_and_then_stays() {
        let (lane, bookmarks) = (Partition::new("orders", 0), ShardBookmarks::default());
        let mark = |(group, next): (&str, _)| Bookmark {
            group: group.into(),
            metadata: String::new(),
            next,
            is_placed: false,
        };
        let marks = [("ahead", None), ("dropped", Some(12)), ("inside", Some(16))];
        bookmarks.lock().insert(lane.clone(), marks.map(mark).into());
        let after = |target: i64, stretches: &[(i64, i64)]| {
            let acks = Acks::default();
            stretches.first().inspect(|_| acks.note(&lane, target, stretches.iter().copied()));
            let moves = plan(&bookmarks, &acks.take().unwrap(), |lane| Some(lane.clone()));
            Vec::from_iter(moves.values().flatten().map(|it| it.way.clone()))
        };
        assert_eq!([after(0, &[]), after(0, &[])], [vec![None; 3], vec![]]);
        assert_eq!(after(0, &[(0, 10)]), [Some(0..10), Some(0..10), Some(0..10)]);
        assert_eq!(after(11, &[(10, 2), (15, 5)]), [Some(11..18), Some(11..13), Some(11..14)]);
        assert_eq!(after(19, &[(20, 1)]), [Some(19..20)]);
    }
}
