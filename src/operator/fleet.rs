//! One Pipeline's workers as the operator knows them, and the grants that follow from that. No I/O.
//!
//! Who holds what is read from the workers' reports alone, so a new operator needs nothing from the last one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::warn;

use super::assign::assign;
use super::failure_detector::FailureDetector;
use super::placement::{Placement, Scene};
use super::pods::PodView;
use crate::model::{Floor, Grant, GrantId, GrantUpdate, Layout, PartLoad, Report, ShardId, ShardReport, ShardState};

/// A planned move that takes longer than this is an outage.
const LONGEST_MOVE: Duration = Duration::from_secs(45);
const FIRST_REGRANT: Duration = Duration::from_secs(1);
const LONGEST_REGRANT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Worker {
    pub(crate) pod: PodView,
    /// Its last report, until it is given up. Shared, since the fleet is copied after every probe.
    pub(crate) report: Option<Arc<Report>>,
    /// Why it was given up, if it was.
    pub(crate) silence: Option<String>,
}

impl Worker {
    /// Takes a probe's answer. `key` names the pod among all pipelines' pods.
    pub(crate) fn hear(
        &mut self,
        answer: Result<Report, String>,
        failure_detector: &mut FailureDetector,
        key: &str,
        now: Instant,
    ) {
        match answer {
            Ok(report) => {
                failure_detector.answered(key);
                // Keeping an equal one lets the fleet's copies share it, and spares the heap a long-lived allocation.
                let same = self.report.take().filter(|last| **last == report);
                (self.report, self.silence) = (Some(same.unwrap_or_else(|| report.into())), None);
            }
            Err(_) if !self.pod.is_running => self.report = None,
            Err(cause) if failure_detector.missed(key, &self.pod.node, now) => {
                if self.report.take().is_some_and(|report| !report.shards.is_empty()) {
                    warn!(pod = self.pod.name, "taking its shards, since it does not answer: {cause}");
                }
                self.silence = Some(cause);
            }
            Err(_) => {}
        }
    }

    fn takes_shards(&self) -> bool {
        !self.is_leaving() && self.report.as_ref().is_some_and(|report| report.ready)
    }

    /// Its own word can come before the watch's.
    fn is_leaving(&self) -> bool {
        self.pod.is_terminating || self.report.as_ref().is_some_and(|report| report.draining)
    }

    /// It may hold shards from an earlier operator.
    fn is_unknown(&self) -> bool {
        self.pod.is_ready && self.report.is_none() && self.silence.is_none()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Fleet {
    pub(crate) shards: u16,
    /// Of the newest origin that a worker has seen.
    pub(crate) generation: Option<u64>,
    pub(crate) placement: Placement,
    /// What was last moved between pods that were all staying, and why.
    pub(crate) last_move: Option<String>,
    /// The same of a reshard, until the moves that follow from it are known too.
    pub(crate) resharded: Option<String>,
    pub(crate) workers: BTreeMap<String, Worker>,
    pub(crate) floors: BTreeMap<ShardId, Floor>,
    /// While the pipeline is stopped, the one revision whose pods may hold shards, since they move no record.
    pub(crate) errand_revision: Option<String>,
    /// The id of the spec's rewind.
    pub(crate) rewind: Option<String>,
    /// Shards in a planned move, and since when.
    pub(crate) moving: BTreeMap<ShardId, Instant>,
    /// The pod that was serving each shard at the last plan.
    pub(crate) served_by: BTreeMap<ShardId, String>,
    /// When a fenced shard was last granted afresh, and how long the next time must wait.
    pub(crate) regrants: BTreeMap<ShardId, (Instant, Duration)>,
}

impl Fleet {
    pub(super) fn reports(&self) -> impl Iterator<Item = &Report> {
        self.workers.values().filter_map(|worker| worker.report.as_deref())
    }

    pub(crate) fn is_known(&self) -> bool {
        !self.workers.values().any(Worker::is_unknown)
    }

    /// The newest that any worker has.
    pub(crate) fn layout(&self) -> Option<&Layout> {
        let layouts = self.reports().filter_map(|report| report.layout.as_ref());
        layouts.max_by_key(|layout| (layout.generation, layout.intended_shards.is_some()))
    }

    /// While the map changes, every shard is in a planned move.
    pub(super) fn adopt(&mut self, layout: Option<&Layout>, now: Instant) {
        let earlier = std::mem::replace(&mut self.generation, layout.map(|layout| layout.generation));
        let Some(layout) = layout else { return };
        let is_new = earlier.is_some_and(|earlier| earlier != layout.generation);
        if is_new || self.shards != layout.shards {
            (self.shards, self.placement) = (layout.shards, Placement::default());
        }
        if is_new || layout.intended_shards.is_some() {
            self.moving.extend(ShardId::all(self.shards).map(|shard| (shard, now)));
        }
    }

    /// Those that work under the fleet's map. What the others say of a shard is about other partitions.
    pub(super) fn current_holders(&self) -> BTreeMap<ShardId, (&Worker, &ShardReport)> {
        let mut holders = self.holders();
        holders.retain(|_, (worker, _)| worker.report.as_ref().is_some_and(|report| self.is_current(report)));
        holders
    }

    /// Whether its shards are those of the fleet's map.
    fn is_current(&self, report: &Report) -> bool {
        let generation = report.layout.as_ref().map(|layout| layout.generation);
        generation == self.generation || report.steering.is_none()
    }

    /// How many partitions or slices have work, as far as is known.
    pub(super) fn parts(&self) -> usize {
        self.holders()
            .values()
            .filter_map(|(_, held)| held.load.as_ref())
            .fold(0, |sum, load| load.parts.saturating_add(sum))
    }

    /// The partitions in which more arrives than their pod reads in all, though nothing holds it back.
    pub(super) fn hot_partitions(&self) -> impl Iterator<Item = (ShardId, &PartLoad)> {
        let is_free = |report: &&Report| {
            report.usage.is_none_or(|usage| !usage.is_held_back)
                && report.shards.values().all(|held| held.problems.is_empty())
        };
        self.reports().filter(is_free).flat_map(|report| {
            let sound = || {
                report
                    .shards
                    .iter()
                    .filter(|(_, held)| held.incidents.is_empty())
                    .filter_map(|(shard, held)| Some((*shard, held.load.as_ref()?)))
            };
            let read = report
                .shards
                .values()
                .filter_map(|held| held.load.as_ref())
                .fold(0, |sum: u64, load| sum.saturating_add(load.read));
            let parts = sound().flat_map(|(shard, load)| load.costliest.iter().map(move |part| (shard, part)));
            parts.filter(move |(_, part)| part.overrun > Some(read))
        })
    }

    /// Each shard's holder. Where a zombie still has an earlier grant, the latest counts.
    pub(super) fn holders(&self) -> BTreeMap<ShardId, (&Worker, &ShardReport)> {
        let mut holders: BTreeMap<ShardId, (&Worker, &ShardReport)> = BTreeMap::new();
        for worker in self.workers.values() {
            for (shard, held) in worker.report.iter().flat_map(|report| &report.shards) {
                if holders.get(shard).is_none_or(|(_, other)| other.grant.id < held.grant.id) {
                    holders.insert(*shard, (worker, held));
                }
            }
        }
        holders
    }

    /// The shards that no logged-in worker sees any work for. `None` while there is no such worker.
    pub(super) fn idle_shards(&self) -> Option<BTreeSet<ShardId>> {
        self.reports()
            .filter(|report| report.ready && self.is_current(report))
            .filter(|report| report.idle_among.is_none_or(|shards| shards == self.shards))
            .map(|report| report.idle_shards.clone())
            .reduce(|all, next| &all & &next)
    }

    /// The grants that each worker should hold now. A shard goes to its new pod only once the old one has let it go.
    pub(crate) fn plan(
        &mut self,
        now: Instant,
        mut fresh: impl FnMut(ShardId, Floor) -> Grant,
    ) -> BTreeMap<String, Vec<Grant>> {
        let durable: Vec<(ShardId, Floor)> =
            self.reports().flat_map(|report| &report.shards).map(|(shard, held)| (*shard, held.durable)).collect();
        for (shard, durable) in durable {
            self.floors.entry(shard).and_modify(|floor| *floor = durable.max(*floor)).or_insert(durable);
        }
        // A retired slot may be lost and reset with the rest before it is used again. The origin still guards it.
        self.floors.retain(|shard, _| self.generation.is_none() || shard.0 < self.shards);
        if !self.is_known() {
            return BTreeMap::new();
        }
        self.note_departures(now);
        let (mut moving, mut regrants) = (std::mem::take(&mut self.moving), std::mem::take(&mut self.regrants));
        self.rebalance(now);
        let (holders, targets) = (self.holders(), self.targets());
        // A pod that read on after a rewind was resolved could pass the place where it lands, and so repeat records unasked.
        let must_wait = self.is_rewinding() && holders.values().any(|(worker, _)| !self.knows_rewind(worker));
        let history = self.floors.values().map(|floor| floor.epoch).max().unwrap_or(0);
        let mut fresh = |shard: ShardId, floor: Floor| Grant { history, ..fresh(shard, floor) };
        let mut grants: BTreeMap<String, Vec<Grant>> =
            self.workers.keys().map(|pod| (pod.clone(), Vec::new())).collect();
        let mut give = |pod: &str, grant: Grant| grants.entry(pod.to_owned()).or_default().push(grant);
        for shard in ShardId::all(self.shards) {
            let floor = self.floors.get(&shard).copied().unwrap_or_default();
            match (holders.get(&shard), targets.get(&shard)) {
                (None, None) => {}
                (None, Some(_)) if must_wait => {}
                (None, Some(pod)) => give(pod, fresh(shard, floor)),
                (Some((worker, held)), target)
                    if held.releasing
                        || !self.may_hold(worker)
                        || target.is_some_and(|pod| *pod != worker.pod.name) =>
                {
                    if is_serving(held) {
                        moving.entry(shard).or_insert(now);
                    }
                }
                (Some((worker, held)), _) => {
                    let is_regranted = held.state == ShardState::Fenced && may_regrant(&mut regrants, shard, now);
                    give(&worker.pod.name, if is_regranted { fresh(shard, floor) } else { held.grant.clone() });
                    if !matches!(held.state, ShardState::Opening | ShardState::Resharding) {
                        moving.remove(&shard);
                    }
                }
            }
        }
        moving.retain(|shard, since| now - *since < LONGEST_MOVE && targets.contains_key(shard));
        (self.moving, self.regrants) = (moving, regrants);
        grants
    }

    /// A pod that is told to stop can hand its shards back between two reports. That is a planned move too.
    fn note_departures(&mut self, now: Instant) {
        let serving = self.holders().into_iter().filter(|(_, (_, held))| is_serving(held));
        let served_by = serving.map(|(shard, (worker, _))| (shard, worker.pod.name.clone())).collect();
        for (shard, pod) in std::mem::replace(&mut self.served_by, served_by) {
            if self.workers.get(&pod).is_none_or(Worker::is_leaving) {
                self.moving.entry(shard).or_insert(now);
            }
        }
    }

    fn may_hold(&self, worker: &Worker) -> bool {
        self.errand_revision.as_ref().is_none_or(|revision| *revision == worker.pod.revision)
    }

    fn knows_rewind(&self, worker: &Worker) -> bool {
        worker.report.as_ref().is_some_and(|report| report.rewind_id == self.rewind)
    }

    /// Whether a pod is ready to apply the spec's rewind.
    fn is_rewinding(&self) -> bool {
        self.rewind.is_some() && self.workers.values().any(|worker| worker.takes_shards() && self.knows_rewind(worker))
    }

    /// Whether only pods of this revision are left, and each shard has been opened by one of them.
    pub(super) fn is_open_under(&self, revision: &str) -> bool {
        let holders = self.holders();
        self.workers.values().all(|worker| worker.pod.revision == revision)
            && holders.len() == usize::from(self.shards)
            && holders.values().all(|(_, held)| !matches!(held.state, ShardState::Opening | ShardState::Retrying))
    }

    /// The pods that may be given shards.
    pub(super) fn takers(&self) -> Vec<&str> {
        let is_rewinding = self.is_rewinding();
        let takes = |worker: &&Worker| {
            worker.takes_shards() && self.may_hold(worker) && (!is_rewinding || self.knows_rewind(worker))
        };
        self.workers.values().filter(takes).map(|worker| worker.pod.name.as_str()).collect()
    }

    fn owners(&self) -> BTreeMap<ShardId, &str> {
        let staying = self.holders().into_iter().filter(|(_, (_, held))| !held.releasing);
        staying.map(|(shard, (worker, _))| (shard, worker.pod.name.as_str())).collect()
    }

    fn idle_and_busy(&self) -> (Vec<ShardId>, Vec<ShardId>) {
        let idle = self.idle_shards().unwrap_or_default();
        ShardId::all(self.shards).partition(|shard| idle.contains(shard))
    }

    fn rebalance(&mut self, now: Instant) {
        let (mut placement, (_, busy)) = (std::mem::take(&mut self.placement), self.idle_and_busy());
        placement.measure(&busy, self.current_holders().into_values().map(|(_, held)| held));
        let moved = placement.rebalance(&Scene { shards: &busy, pods: &self.takers(), owners: &self.owners() }, now);
        let said = self.resharded.take().into_iter().chain(moved).reduce(|first, then| format!("{first}; then {then}"));
        (self.placement, self.last_move) = (placement, said.or(self.last_move.take()));
    }

    /// Shards with work are balanced among themselves, or some pods could end up with only idle ones.
    fn targets(&self) -> BTreeMap<ShardId, &str> {
        let ((idle, busy), pods, owners) = (self.idle_and_busy(), self.takers(), self.owners());
        let mut targets = self.placement.targets(&Scene { shards: &busy, pods: &pods, owners: &owners });
        targets.extend(assign(&idle, &pods, &owners));
        targets
    }
}

pub(crate) fn changes_grants(report: &Report, update: &GrantUpdate) -> bool {
    let held: BTreeSet<&GrantId> =
        report.shards.values().filter(|shard| !shard.releasing).map(|shard| &shard.grant.id).collect();
    held != update.grants.iter().map(|grant| &grant.id).collect()
}

/// A share that has hardly changed is not worth a request.
pub(crate) fn changes_steering(report: &Report, GrantUpdate { steering, .. }: &GrantUpdate) -> bool {
    report.steering.as_ref().is_some_and(|held| {
        let is_near = match (held.bytes_per_second, steering.bytes_per_second) {
            (Some(held), Some(share)) => held.abs_diff(share) <= share / 100,
            (held, share) => held == share,
        };
        !is_near || (held.shards, &held.reshard) != (steering.shards, &steering.reshard)
    })
}

fn is_serving(held: &ShardReport) -> bool {
    matches!(held.state, ShardState::Running | ShardState::Idle | ShardState::Finished)
}

fn may_regrant(regrants: &mut BTreeMap<ShardId, (Instant, Duration)>, shard: ShardId, now: Instant) -> bool {
    let wait = match regrants.get(&shard) {
        Some((last, wait)) if now - *last < *wait => return false,
        Some((last, wait)) if now - *last < 2 * LONGEST_REGRANT => (*wait * 2).min(LONGEST_REGRANT),
        _ => FIRST_REGRANT,
    };
    regrants.insert(shard, (now, wait));
    true
}

#[cfg(test)]
pub(super) mod tests;
