//! `restore.groups`: moves each group along with the restored records, until its next one has been written.
//!
//! Offsets are committed just before the transaction is. If that then fails they point at aborted records, from where a
//! reader would meet the same records again, and the next try moves them. So no state is needed, and no group passes a record.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};

use super::super::super::cluster::{Cluster, End, Right};
use super::super::super::native::Commit;
use super::super::targets::Targets;
use super::acks::{Acks, Written};
use crate::model::{Finding, Partition, Problem, ProblemReason, ShardId};
use crate::ports::{Bookmarks, ShardBookmarks};

const GROUPS_AT_ONCE: usize = 16;
/// After a longer pause, another writer may have taken over and moved the groups further.
const FLUSH_LASTS: Duration = Duration::from_secs(5);

/// Where a group is to stand in one partition of the target.
struct Move {
    to: Partition,
    metadata: String,
    /// `None` is the start, and only if it has no offset there.
    offset: Option<i64>,
}

pub(crate) struct Placer {
    pub(crate) bookmarks: Arc<Bookmarks>,
    pub(crate) shard: ShardId,
    pub(crate) acks: Arc<Acks>,
}

impl Placer {
    /// Call it once a transaction's output has been acknowledged.
    pub(crate) async fn place(&self, targets: &Targets) -> Result<(), Problem> {
        let (flushed, cluster) = (Instant::now(), targets.cluster());
        let target_of = |lane: &Partition| {
            let view = targets.snapshot(&targets.of(&lane.topic).ok()?).view;
            (i64::from(lane.index) < view.partitions as i64).then(|| Partition::new(&*view.name, lane.index))
        };
        let moves = plan(&self.bookmarks.of(self.shard), &self.acks.take()?, target_of);
        let commits = stream::iter(moves).map(|(group, moves)| commit(cluster, group, moves, flushed));
        commits.buffer_unordered(GROUPS_AT_ONCE).try_collect().await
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
            let offset = reached.or(written.map(|written| written.end));
            if !std::mem::replace(&mut mark.is_placed, true) || offset.is_some() {
                let made = Move { to: to.clone(), metadata: mark.metadata.clone(), offset };
                moves.entry(mark.group.clone()).or_default().push(made);
            }
            reached.is_none()
        });
    }
    moves
}

async fn commit(cluster: &Cluster, group: String, mut moves: Vec<Move>, flushed: Instant) -> Result<(), Problem> {
    let mut client = cluster.groups();
    let committed = client.offsets(&group).await?;
    moves.retain(|it| it.offset.is_some() || !committed.contains_key(&it.to));
    let unwritten = Vec::from_iter(moves.iter().filter(|it| it.offset.is_none()).map(|it| it.to.clone()));
    let ranges =
        if unwritten.is_empty() { BTreeMap::new() } else { cluster.ranges(&unwritten, End::LastStable).await? };
    let commits = moves.into_iter().map(|Move { to, metadata, offset }| {
        let offset = offset.or(ranges.get(&to).map(|range| range.start)).unwrap_or(0);
        (to, Commit { offset, metadata, leader_epoch: None })
    });
    let commits = Vec::from_iter(commits);
    if flushed.elapsed() > FLUSH_LASTS {
        return Err(Problem::new(
            ProblemReason::Retrying,
            "restore.groups: the worker was held up before it could commit",
        ));
    }
    if commits.is_empty() || client.commit(&group, &commits).await? { Ok(()) } else { Err(in_use(cluster, &group)) }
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
    let (groups, mut client) = (bookmarks.groups_in(topic), cluster.groups());
    let denied = |advice: String| Problem::new(ProblemReason::AccessDenied, advice).at("restore.groups");
    for group in &groups {
        if !cluster.may_commit_for(group).await? {
            return Err(denied(format!("{}: allow Read on group {group}", cluster.settings.place)));
        }
        if client.members(group).await? > Some(0) {
            return Err(in_use(cluster, group));
        }
    }
    if !groups.is_empty() {
        for finding in cluster.check_rights(&[target], &[Right::Read], &[]).await? {
            if let Finding::Failed(advice) = finding {
                return Err(denied(advice));
            }
        }
    }
    Ok(())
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
            Vec::from_iter(moves.values().flatten().map(|it| it.offset))
        };
        assert_eq!([after(0, &[]), after(0, &[])], [vec![None; 3], vec![]]);
        assert_eq!(after(0, &[(0, 10)]), [Some(10); 3]);
        assert_eq!(after(11, &[(10, 2), (15, 5)]), [Some(18), Some(13), Some(14)]);
        assert_eq!(after(19, &[(20, 1)]), [Some(20)]);
    }
}
