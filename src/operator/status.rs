//! From what the workers report to the Pipeline's status. No I/O.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::conditions::{self, Phase};
use super::demand::Demand;
use super::fleet::Fleet;
use super::reconcile::Rollout;
use super::{directives, groups};
use crate::api::{
    AutoscaleStatus, CheckpointStatus, DirectiveState, ForwardingStatus, LagStatus, MoveStatus, PipelineStatus,
    ProgressStatus, RecoveryStatus, ReshardStatus, ShardStatus, SkippedStatus, Span, UncommittedStatus,
};
use crate::model::{
    Action, Floor, Forwarding, Incident, IncidentReason, JournalEntry, Lag, Problem, Progress, ShardId, ShardReport,
    ShardState, Skipped, TimedResult,
};

const HOT_PARTITIONS_LISTED: usize = 16;
const LONGEST_MESSAGE: usize = 1000;

/// All that is known of a Pipeline at one moment.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Observation {
    pub(super) generation: i64,
    pub(super) id: String,
    pub(super) selector: String,
    pub(super) rollout: Result<Rollout, Problem>,
    pub(super) creation_problem: Option<Problem>,
    pub(super) fleet: Fleet,
    pub(super) demand: Demand,
    /// "orders -n shop", for commands.
    pub(super) address: String,
    pub(super) rewind: Option<String>,
    pub(super) recover: Vec<String>,
    /// Every shard has been open under the present spec for a while.
    pub(super) is_settled: bool,
    pub(super) autoscale: Option<AutoscaleStatus>,
    pub(super) syncs_groups: bool,
    pub(super) resharding: Option<ReshardStatus>,
}

/// `unrecorded` is what the workers' journals hold that no status has shown yet.
pub(super) fn status(
    previous: &PipelineStatus,
    seen: &Observation,
    unrecorded: &[&JournalEntry],
    now: Timestamp,
) -> PipelineStatus {
    let now = whole_seconds(now);
    let fleet = &seen.fleet;
    let holders = fleet.holders();
    let attempts = || holders.values().filter_map(|(_, held)| held.last_result.as_ref());
    let failures = unrecorded
        .iter()
        .filter_map(|entry| if let JournalEntry::Result(attempt) = entry { Some(attempt) } else { None });

    let current = fleet.current_holders();
    let is_finished = |shard: ShardId| {
        let is_current = |revision: &String| seen.rollout.as_ref().is_ok_and(|rollout| rollout.revision == *revision);
        current
            .get(&shard)
            .is_some_and(|(worker, held)| held.state == ShardState::Finished && is_current(&worker.pod.revision))
    };
    let completion_time = previous.completion_time.clone().filter(|_| previous.observed_generation == seen.generation);
    let completion_time = completion_time
        .or_else(|| (fleet.shards > 0 && ShardId::all(fleet.shards).all(is_finished)).then_some(Time(now)));
    let mut incidents = incidents(previous, seen, unrecorded);
    let (rewind, recover) = (directives::rewind(previous, seen), directives::recover(previous, seen, &incidents));
    let is_rewinding = rewind.as_ref().is_some_and(|rewind| rewind.state == DirectiveState::Pending);
    let conditions = conditions::conditions(
        &previous.conditions,
        seen,
        &incidents,
        Phase { is_complete: completion_time.is_some(), is_rewinding },
        now,
    );
    incidents.truncate(RecoveryStatus::LISTED);
    let staying = || fleet.workers.values().filter(|worker| !worker.pod.is_terminating);
    PipelineStatus {
        observed_generation: seen.generation,
        id: Some(seen.id.clone()),
        replicas: Some(count(staying())),
        ready_replicas: Some(count(
            staying().filter(|worker| worker.report.as_ref().is_some_and(|report| report.ready)),
        )),
        selector: Some(seen.selector.clone()),
        conditions,
        rewind,
        recover,
        autoscale: seen.autoscale.clone(),
        last_checkpoint: latest(previous.last_checkpoint.as_ref(), attempts()),
        last_failed_checkpoint: latest(previous.last_failed_checkpoint.as_ref(), failures),
        lag: lag(fleet, completion_time.is_some()),
        hot_partitions: hot_partitions(fleet),
        shard_count: shard_count(previous, fleet),
        resharding: seen.resharding.clone().map(|change| ReshardStatus { message: clip(&change.message), ..change }),
        last_move: last_move(previous.last_move.as_ref(), fleet, now),
        progress: progress(fleet).or(previous.progress),
        skipped: Some(skipped(previous.skipped.unwrap_or_default(), fleet)),
        forwarding: forwarding(seen).or_else(|| previous.forwarding.clone()),
        sync_groups: seen.syncs_groups.then(|| groups::status(previous.sync_groups.as_ref(), seen)),
        shards: shards(fleet),
        recovery: incidents,
        completion_time,
    }
}

/// `None` unless every shard with work has said. With no pods nobody sees what arrives, so the last figure would mislead.
fn lag(fleet: &Fleet, is_complete: bool) -> Option<LagStatus> {
    let (mut unread, mut uncommitted) = (Vec::new(), Vec::new());
    if !is_complete {
        let (holders, idle) = (fleet.current_holders(), fleet.idle_shards()?);
        for shard in ShardId::all(fleet.shards).filter(|shard| !idle.contains(shard)) {
            let (_, held) = holders.get(&shard).filter(|(_, held)| held.state != ShardState::Idle)?;
            unread.push(held.lag);
            uncommitted.push(held.uncommitted?);
        }
    }
    let [unread, Lag { records, seconds }] = [unread, uncommitted].map(|lags| lags.into_iter().sum::<Lag>());
    // A problem may hide a topic.
    let is_known =
        is_complete || records > 0 || fleet.reports().all(|report| !report.ready || report.problems.is_empty());
    let uncommitted = Some(UncommittedStatus { records, seconds });
    is_known.then_some(LagStatus { records: unread.records, seconds: unread.seconds, uncommitted })
}

/// Only a pod that has seen the origin can change it. A Pipeline whose status has none has never been resharded.
fn shard_count(previous: &PipelineStatus, fleet: &Fleet) -> Option<u16> {
    let has_run = fleet.floors.values().any(|floor| floor.epoch > 0);
    fleet.generation.map(|_| fleet.shards).or(previous.shard_count).or(has_run.then_some(fleet.shards))
}

pub(super) fn hot_partitions(fleet: &Fleet) -> Vec<String> {
    let names = BTreeSet::from_iter(fleet.hot_partitions().map(|(_, part)| clip(&part.name)));
    names.into_iter().take(HOT_PARTITIONS_LISTED).collect()
}

fn last_move(previous: Option<&MoveStatus>, fleet: &Fleet, now: Timestamp) -> Option<MoveStatus> {
    let message =
        fleet.last_move.as_deref().map(clip).filter(|message| previous.is_none_or(|last| last.message != *message));
    message.map(|message| MoveStatus { time: Time(now), message }).or_else(|| previous.cloned())
}

/// As the pods of the present spec say. One that has had to give it up speaks for all.
fn forwarding(seen: &Observation) -> Option<ForwardingStatus> {
    let revision = &seen.rollout.as_ref().ok()?.revision;
    let current = seen.fleet.workers.values().filter(|worker| worker.pod.revision == *revision);
    Some(match current.filter_map(|worker| worker.report.as_ref()?.forwarding.as_ref()).max()? {
        Forwarding::On => ForwardingStatus { enabled: true, reason: None },
        Forwarding::Off(why) => ForwardingStatus { enabled: false, reason: Some(why.clone()) },
    })
}

/// Whether more than figures and wording differs, so that the write cannot wait.
pub(super) fn is_state_change(before: &PipelineStatus, after: &PipelineStatus) -> bool {
    let state = |status: &PipelineStatus| {
        let mut state = PipelineStatus {
            last_checkpoint: None,
            last_failed_checkpoint: None,
            lag: None,
            progress: None,
            skipped: None,
            // A busy group's state changes with every round.
            sync_groups: None,
            ..status.clone()
        };
        state.conditions.iter_mut().for_each(|condition| condition.message.clear());
        state.resharding.iter_mut().for_each(|change| change.message.clear());
        state.recovery.iter_mut().for_each(|incident| incident.message.clear());
        state.shards.iter_mut().for_each(|shard| (shard.epoch, shard.checkpoint_id) = (0, 0));
        state
    };
    state(before) != state(after) || before.lag.is_some() != after.lag.is_some()
}

/// The incidents that hold now, and those that cleared by themselves before any status showed them. Gravest first.
fn incidents(previous: &PipelineStatus, seen: &Observation, unrecorded: &[&JournalEntry]) -> Vec<RecoveryStatus> {
    let holders = seen.fleet.holders();
    let passed = unrecorded.iter().filter_map(|entry| match entry {
        JournalEntry::Incident(incident) if !incident.reason.needs_a_person() => Some(incident),
        _ => None,
    });
    // An incident does not end because no pod has looked at its shard yet.
    let is_unexamined = |incident: &&RecoveryStatus| {
        let is_unseen_by = |held: &ShardReport| {
            // A pod on an errand reads no record, and so meets no bad one.
            let is_unread = seen.demand.is_stopped
                && incident.reason == IncidentReason::BadRecord
                && !held.applied.contains(&incident.id);
            is_unread || matches!(held.state, ShardState::Opening | ShardState::Retrying | ShardState::Resharding)
        };
        let is_unseen_in = |shard: ShardId| holders.get(&shard).is_none_or(|(_, held)| is_unseen_by(held));
        // The partitions of a shard that is no more may be in any.
        let is_unseen = match incident.shard < seen.fleet.shards {
            true => is_unseen_in(ShardId(incident.shard)),
            false => ShardId::all(seen.fleet.shards).any(is_unseen_in),
        };
        incident.reason.needs_a_person() && (seen.demand.spectates || is_unseen)
    };
    let mut ids = BTreeSet::new();
    let current = holders
        .values()
        .flat_map(|(_, held)| &held.incidents)
        .chain(passed)
        .map(|incident| recovery(incident, &seen.address));
    let mut incidents: Vec<RecoveryStatus> = current
        .chain(previous.recovery.iter().filter(is_unexamined).cloned())
        .filter(|incident| ids.insert(incident.id.clone()))
        .collect();
    incidents.sort_by_key(|incident| (incident.reason, incident.shard));
    incidents
}

/// `None` unless every shard with work has said, since a part would look like a step back.
fn progress(fleet: &Fleet) -> Option<ProgressStatus> {
    let (holders, idle) = (fleet.current_holders(), fleet.idle_shards()?);
    let parts: Vec<Progress> = ShardId::all(fleet.shards)
        .filter(|shard| !idle.contains(shard))
        .map(|shard| holders.get(&shard)?.1.progress)
        .collect::<Option<_>>()?;
    let Progress { objects, total_objects, bytes, total_bytes } = parts.iter().copied().sum();
    (!parts.is_empty()).then_some(ProgressStatus { objects, total_objects, bytes, total_bytes })
}

/// The counts only rise, so the earlier ones stand while some shard has no holder.
fn skipped(previous: SkippedStatus, fleet: &Fleet) -> SkippedStatus {
    let mut sum = Skipped::default();
    fleet.current_holders().into_values().for_each(|(_, held)| sum += held.skipped);
    SkippedStatus {
        bad_records: sum.bad_records.max(previous.bad_records),
        lost_records: sum.lost_records.max(previous.lost_records),
        lost_files: sum.lost_files.max(previous.lost_files),
        tombstones: sum.tombstones.max(previous.tombstones),
        fields: Some(sum.fields).filter(|count| *count > 0).max(previous.fields),
        rescued_values: Some(sum.rescued_values).filter(|count| *count > 0).max(previous.rescued_values),
        rests_of_objects: Some(sum.rests_of_objects).filter(|count| *count > 0).max(previous.rests_of_objects),
    }
}

fn recovery(Incident { id, shard, reason, message, actions, .. }: &Incident, address: &str) -> RecoveryStatus {
    let flag = |action: &Action| match action {
        Action::Skip => "--skip",
        Action::Reset if *reason == IncidentReason::TargetChanged => "--reset earliest",
        Action::Reset => "--reset POSITION",
        Action::Reclaim => "--reclaim",
    };
    let command =
        actions.first().map(|action| format!("kubectl penstock recover {address} --id {id} {}", flag(action)));
    RecoveryStatus {
        id: id.clone(),
        shard: shard.0,
        reason: *reason,
        message: clip(message),
        actions: actions.clone(),
        command,
    }
}

fn shards(fleet: &Fleet) -> Vec<ShardStatus> {
    let (holders, idle) = (fleet.holders(), fleet.idle_shards());
    let row = |shard: ShardId| {
        let floor = fleet.floors.get(&shard).copied().unwrap_or_default();
        let (pod, state) = holders.get(&shard).map(|(worker, held)| (worker.pod.name.clone(), held.state)).unzip();
        let is_listed = floor > Floor::default() || idle.as_ref().is_some_and(|idle| !idle.contains(&shard));
        is_listed.then_some(ShardStatus {
            id: shard.0,
            pod,
            state,
            epoch: floor.epoch,
            checkpoint_id: floor.checkpoint_id,
        })
    };
    ShardId::all(fleet.shards).filter_map(row).collect()
}

fn latest<'a>(
    previous: Option<&CheckpointStatus>,
    attempts: impl Iterator<Item = &'a TimedResult>,
) -> Option<CheckpointStatus> {
    let newest =
        attempts.max_by_key(|attempt| attempt.time).map(|TimedResult { shard, time, result }| CheckpointStatus {
            shard: shard.0,
            success: result.success,
            checkpoint_id: result.checkpoint_id,
            epoch: result.epoch,
            duration: Span(std::time::Duration::from_millis(
                u64::try_from(result.duration.as_millis()).unwrap_or(u64::MAX),
            )),
            time: Time(whole_seconds(*time)),
            error: result.error.as_deref().map(clip),
            failure_disposition: result.failure_disposition,
        });
    newest.filter(|newest| previous.is_none_or(|previous| previous.time <= newest.time)).or_else(|| previous.cloned())
}

/// Kubernetes keeps no fractions, and a status that was read back must equal the one that was written.
fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

fn count<T>(items: impl Iterator<Item = T>) -> i32 {
    i32::try_from(items.count()).unwrap_or(i32::MAX)
}

/// Cuts a message to what an Event takes.
pub(super) fn clip(message: &str) -> String {
    if message.len() <= LONGEST_MESSAGE {
        message.to_owned()
    } else {
        format!("{}…", &message[..message.floor_char_boundary(LONGEST_MESSAGE)])
    }
}

#[cfg(test)]
mod tests;
