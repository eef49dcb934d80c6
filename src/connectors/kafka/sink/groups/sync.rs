//! One round of reading groups' offsets on the source, and committing their translations on the target.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::super::super::cluster::{At, Cluster};
use super::super::super::native::{Commits, GroupClient};
use super::Groups;
use super::log_ends::{LogEnds, look_up_ends};
use super::map_reader::{CommittedMaps, OppositeMaps};
use super::stored_maps::Maps;
use super::streams;
use super::two_way::CommittedMap;
use super::verdict::{Facts, Stamp, digest_of_logs, judge};
use crate::api::{GroupSelection, TopicSelection};
use crate::model::{GroupReport, GroupState, GroupsReport, Partition, Problem, ProblemReason, ShardId, TopicShape};

/// These many share one look at the topics.
const GROUPS_AT_ONCE: usize = 64;
/// After a longer pause, a consumer may have come, committed and gone since its offsets were read.
const READING_LASTS: Duration = Duration::from_secs(2);

const MOST_EPOCH_ENDS: usize = 100_000;

type Standing = (GroupState, Option<String>);
/// For each commit on the target that is not ours: its offset, and the source's when it was first seen.
type Foreign = BTreeMap<Partition, (i64, i64)>;

pub(super) struct Syncer {
    pub(super) selection: GroupSelection,
    pub(super) own_group: String,
    pub(super) topics: TopicSelection,
    pub(super) source_cluster: Arc<Cluster>,
    pub(super) opposite: Option<OppositeMaps>,
    /// By partition, past epoch and present one.
    pub(super) epoch_ends: BTreeMap<(Partition, i32, Option<i32>), Option<i64>>,
    pub(super) source: GroupClient,
    pub(super) target: GroupClient,
    pub(super) known: BTreeMap<String, (Standing, Foreign)>,
    pub(super) problem: Option<String>,
    /// The source's leader epochs, as last seen.
    pub(super) epochs: BTreeMap<Partition, i32>,
}

struct Round<'a> {
    groups: &'a Groups,
    maps: &'a BTreeMap<ShardId, Arc<Maps>>,
    /// In a two-way mirror. They were read after the groups' offsets, and before `maps`.
    opposite: Option<Result<CommittedMaps, Problem>>,
    /// The source's and the target's, made after the groups' offsets were read.
    surveys: Result<(LogEnds, LogEnds), Problem>,
    /// The source's leader epochs before and after the groups' offsets were read.
    epochs: [BTreeMap<Partition, i32>; 2],
}

impl Syncer {
    pub(super) async fn round(&mut self, groups: &Groups, shards: &BTreeSet<ShardId>) -> GroupsReport {
        self.source.begin_round();
        self.target.begin_round();
        let (names, problem) = self.names().await;
        let active = self.target.list().await.groups;
        let mut found = BTreeSet::new();
        for names in names.chunks(GROUPS_AT_ONCE) {
            let (mut read, before) = (Vec::new(), self.epochs.clone());
            for name in names {
                read.push(self.read(name, groups, shards).await);
            }
            let partitions: BTreeSet<Partition> = read.iter().flatten().flat_map(Commits::keys).cloned().collect();
            let after = self.source_cluster.epochs(&Vec::from_iter(partitions.clone())).await;
            self.epochs.extend(after.clone().unwrap_or_default());
            let opposite = match &mut self.opposite {
                Some(opposite) => Some(opposite.read(&partitions).await),
                None => None,
            };
            let surveys = self.look_up_ends(groups, partitions).await.and_then(|found| after.clone().map(|_| found));
            let round = Round {
                groups,
                maps: &groups.maps(shards),
                opposite,
                surveys,
                epochs: [before, after.unwrap_or_default()],
            };
            for (name, on_source) in names.iter().zip(read) {
                let is_empty = on_source.as_ref().is_ok_and(Commits::is_empty);
                let standing = match on_source {
                    _ if is_empty && matches!(self.selection, GroupSelection::Pattern(..)) => continue,
                    _ if active.get(name) == Some(&true) => self.leave_alone(name),
                    _ if is_empty => Ok((GroupState::NoOffsets, None)),
                    Ok(on_source) => self.sync(name, &on_source, &round).await,
                    Err(problem) => Err(problem),
                };
                self.note(name, standing.unwrap_or_else(|problem| (GroupState::Failing, Some(problem.message))));
                found.insert(name);
            }
        }
        self.known.retain(|name, _| found.contains(name));
        if let Some(problem) = problem.as_ref().filter(|_| problem != self.problem) {
            warn!("syncGroups: {problem}");
        }
        self.problem.clone_from(&problem);
        let parts = self.known.iter().map(|(name, ((state, message), _))| GroupReport {
            name: name.clone(),
            state: *state,
            message: message.clone(),
        });
        GroupsReport { shards: shards.clone(), problem, ..GroupsReport::of(parts) }
    }

    /// And why some may be missing.
    async fn names(&mut self) -> (Vec<String>, Option<String>) {
        if let GroupSelection::Listed(names) = &self.selection {
            return (names.iter().cloned().collect(), None);
        }
        let listing = self.source.list().await;
        let earlier = self.known.keys().filter(|_| listing.problem.is_some());
        let names = listing
            .groups
            .keys()
            .chain(earlier)
            .filter(|name| **name != self.own_group && self.selection.includes(name));
        let names: BTreeSet<String> = names.cloned().collect();
        let no_match =
            names.is_empty().then(|| "no group that this login may describe matches groupPattern".to_owned());
        (names.into_iter().collect(), listing.problem.map(|problem| problem.message).or(no_match))
    }

    /// The group's commits in the partitions of `shards`.
    async fn read(&mut self, name: &str, groups: &Groups, shards: &BTreeSet<ShardId>) -> Result<Commits, Problem> {
        let (mut commits, map) = (self.source.offsets(name).await?, groups.map());
        commits
            .retain(|partition, _| self.topics.includes(&partition.topic) && shards.contains(&map.shard_of(partition)));
        Ok(commits)
    }

    async fn look_up_ends(
        &mut self,
        groups: &Groups,
        partitions: BTreeSet<Partition>,
    ) -> Result<(LogEnds, LogEnds), Problem> {
        let targets: Vec<_> = partitions.iter().map(|partition| (groups.target_of(partition), true)).collect();
        let sources: Vec<_> = partitions.into_iter().map(|partition| (partition, false)).collect();
        Ok((
            look_up_ends(&self.source_cluster, &sources, At::Oldest).await?,
            look_up_ends(&groups.cluster, &targets, At::Oldest).await?,
        ))
    }

    fn leave_alone(&mut self, name: &str) -> Result<Standing, Problem> {
        if let Some((_, foreign)) = self.known.get_mut(name).filter(|_| self.opposite.is_none()) {
            foreign.clear();
        }
        Ok((GroupState::ActiveOnTarget, None))
    }

    async fn sync(&mut self, name: &str, on_source: &Commits, round: &Round<'_>) -> Result<Standing, Problem> {
        let (source, target) = round.surveys.as_ref().map_err(Problem::clone)?;
        let opposites = round.opposite.as_ref().map(|read| read.as_ref().map_err(Problem::clone)).transpose()?;
        let (on_target, read) = (self.target.offsets(name).await?, Instant::now());
        let ages = self.ages(on_source, &on_target, round).await?;
        let (_, foreign) = self.known.entry(name.to_owned()).or_insert(((GroupState::NoOffsets, None), Foreign::new()));
        let (earlier, mut commits, mut gravest) = (std::mem::take(foreign), Vec::new(), (GroupState::NoOffsets, None));
        for ((partition, commit), (epoch, epoch_end)) in on_source.iter().zip(ages) {
            let to = round.groups.target_of(partition);
            let (on_source, on_target) = (commit.offset, on_target.get(&to));
            let maps = round.maps.get(&round.groups.map().shard_of(partition));
            let map = maps.and_then(|maps| maps.get(partition)).filter(|map| map.through.is_some());
            let is_of_these_topics = |opposite: &&CommittedMap| {
                let is_same = |mapped: &str, now: Result<&str, Problem>| {
                    mapped.is_empty() || now.is_ok_and(|now| TopicShape::may_be_same(mapped, now))
                };
                is_same(&opposite.map.source_id, target.id(&to))
                    && is_same(&opposite.map.target_id, source.id(partition))
            };
            let opposite = opposites.and_then(|maps| maps.get(partition)).filter(is_of_these_topics);
            let mut has_source_moved = false;
            if opposites.is_some() {
                // The opposite has made that commit, from the group's own on the target.
                let its_logs = opposite.zip(map).map(|(it, own)| digest_of_logs(&it.map, &own.source_id, Some(own)));
                if on_target.is_some() && Stamp::of(commit).is_some_and(|stamp| Some(stamp.logs) == its_logs) {
                    gravest = gravest.max((GroupState::Synced, None));
                    continue;
                }
                // Of two commits of the group's own, the further one holds, unless this one was seen to be the older.
                let is_translated = on_target.and_then(Stamp::of).is_some_and(|stamp| stamp.is_of(on_source));
                has_source_moved = !is_translated && earlier.get(partition).is_none_or(|(_, seen)| *seen != on_source);
                foreign.extend((!has_source_moved).then(|| (partition.clone(), (-1, on_source))));
            } else if let Some(theirs) = on_target.filter(|commit| Stamp::of(commit).is_none()) {
                let same = earlier.get(partition).filter(|(offset, _)| *offset == theirs.offset);
                let seen = same.copied().unwrap_or((theirs.offset, on_source));
                has_source_moved = seen.1 != on_source;
                foreign.insert(partition.clone(), seen);
            }
            let (state, why) = match (map, source.id(partition), target.id(&to), target.offsets.get(&to)) {
                (None, ..) => (GroupState::Paused, Some("the mirror has not begun it".to_owned())),
                (_, Err(problem), ..) | (_, _, Err(problem), _) => (GroupState::Failing, Some(problem.message)),
                (.., None) => (GroupState::Failing, Some(format!("its target {to} has no leader"))),
                (Some(map), Ok(source_id), ..) if !TopicShape::may_be_same(&map.source_id, source_id) => (
                    GroupState::Paused,
                    Some("its topic was created again, and the mirror has not begun the new one".to_owned()),
                ),
                _ if opposites.is_some() && opposite.is_none() => {
                    (GroupState::Paused, Some("the opposite mirror has not begun it, or lacks syncGroups".to_owned()))
                }
                (Some(map), _, Ok(target_id), Some(&oldest)) => {
                    let verdict = judge(&Facts {
                        map,
                        opposite,
                        target_id,
                        oldest,
                        on_source,
                        on_target,
                        has_source_moved,
                        epoch,
                        epoch_end,
                    });
                    let is_exact = verdict.state == GroupState::Synced;
                    commits
                        .extend(verdict.commit.map(|ours| (to, streams::in_form_of(&commit.metadata, ours, is_exact))));
                    (verdict.state, verdict.why.map(str::to_owned))
                }
            };
            if state > gravest.0 {
                gravest = (state, why.map(|why| format!("{partition}: {why}")));
            }
        }
        if commits.is_empty() {
            return Ok(gravest);
        }
        if read.elapsed() > READING_LASTS {
            return Err(Problem::new(ProblemReason::Retrying, "the worker was held up before it could commit"));
        }
        if self.target.commit(name, &commits).await? { Ok(gravest) } else { self.leave_alone(name) }
    }

    /// For each commit, the leader epoch that its offset is from, and where that epoch's log ends if another has followed.
    async fn ages(
        &mut self,
        on_source: &Commits,
        on_target: &Commits,
        round: &Round<'_>,
    ) -> Result<Vec<(Option<i32>, Option<i64>)>, Problem> {
        let mut ages = Vec::new();
        for (partition, commit) in on_source {
            let [before, now] = round.epochs.each_ref().map(|epochs| epochs.get(partition).copied());
            let stamp = on_target.get(&round.groups.target_of(partition)).and_then(Stamp::of);
            // An offset that is new since the last round may have been reached before an election in between.
            let epoch =
                commit.leader_epoch.or(stamp.and_then(|stamp| stamp.epoch_of(commit.offset))).or(before).or(now);
            let Some(past) = epoch.filter(|_| epoch < now) else {
                ages.push((epoch, None));
                continue;
            };
            let key = (partition.clone(), past, now);
            let end = match self.epoch_ends.get(&key) {
                Some(end) => *end,
                None => self.source_cluster.end_of_epoch(partition, past).await?.map(|(_, end)| end),
            };
            if self.epoch_ends.len() >= MOST_EPOCH_ENDS {
                self.epoch_ends.clear();
            }
            self.epoch_ends.insert(key, end);
            ages.push((epoch, end));
        }
        Ok(ages)
    }

    fn note(&mut self, name: &str, standing: Standing) {
        let (known, _) = self.known.entry(name.to_owned()).or_insert(((GroupState::NoOffsets, None), Foreign::new()));
        // A busy consumer goes back and forth between these two.
        let is_in_step = |(state, _): &Standing| matches!(state, GroupState::Synced | GroupState::Trailing);
        if *known != standing && !(is_in_step(known) && is_in_step(&standing)) {
            let (state, why) = (standing.0, standing.1.as_ref().map(|why| format!(": {why}")).unwrap_or_default());
            match state {
                GroupState::Failing | GroupState::Approximate => warn!("group {name:?} is {state:?}{why}"),
                _ => info!("group {name:?} is {state:?}{why}"),
            }
        }
        *known = standing;
    }
}
