//! Decides when a Pipeline needs another shard map, and follows the change, which its workers make. No I/O.

mod count;
mod spread;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

pub(crate) use self::count::Policy;
use self::spread::Parts;
use super::fleet::Fleet;
use crate::api::{ReshardState, ReshardStatus, USUAL_SHARDS};
use crate::model::{Layout, MOST_SHARDS, Reshard, ShardState, Steering, several};

const FIRST_RETRY: Duration = Duration::from_secs(15);
const RAREST_RETRY: Duration = Duration::from_secs(600);
/// Whether partitions should move is worked out this often.
const REVIEW_INTERVAL: Duration = Duration::from_secs(4);

/// A change that has been asked for.
struct Asked {
    reshard: Reshard,
    from: u16,
    /// What to say once it is made.
    why: String,
}

struct Failure {
    status: ReshardStatus,
    retry_at: Instant,
    /// Before the next retry but one.
    wait: Duration,
}

#[derive(Default)]
pub(crate) struct Planner {
    /// The number of shards that there should be.
    wanted: Option<u16>,
    /// Another that the pods have called for, and since when.
    called_for: Option<(u16, Instant)>,
    asked: Option<Asked>,
    failure: Option<Failure>,
    /// When one last failed. It outlasts the wish, which may have gone only because the autoscaler has given up its pods.
    failed: Option<Instant>,
    /// When partitions were last reviewed, and since when they have been badly spread.
    reviewed: Option<Instant>,
    uneven_since: Option<Instant>,
    changed: Option<Instant>,
}

impl Planner {
    /// Also gives the fleet its number of shards.
    pub(crate) fn plan(&mut self, fleet: &mut Fleet, policy: &Policy, now: Instant, fresh_id: impl FnOnce() -> String) {
        let layout = fleet.layout().cloned();
        fleet.adopt(layout.as_ref(), now);
        let Some(layout) = layout else { return self.begin(fleet, policy) };
        self.note_outcome(fleet, &layout, now);
        let wanted = self.wanted_count(fleet, policy, now);
        self.wanted = Some(wanted);
        self.failure.take_if(|failure| failure.status.to != wanted);
        if layout.intended_shards.is_some() {
            return;
        }
        self.asked.take_if(|asked| asked.reshard.shards != wanted);
        if self.asked.is_some() || self.failure.as_ref().is_some_and(|failure| now < failure.retry_at) {
            return;
        }
        if let Some(stopped) = fleet.holders().into_values().find(|(_, held)| held.state == ShardState::Stopped) {
            let message = format!("shard {} is stopped by an incident: answer that first", stopped.1.grant.shard);
            let status = ReshardStatus { from: layout.shards, to: wanted, state: ReshardState::Failed, message };
            self.failure = (wanted != layout.shards).then_some(Failure { status, retry_at: now, wait: FIRST_RETRY });
        } else if is_at_rest(fleet, policy) {
            let parts = Parts::of(fleet);
            let why = if wanted == layout.shards {
                self.review(fleet, &parts, now)
            } else {
                Some(policy.explain(fleet, wanted))
            };
            let reshard =
                || Reshard { id: fresh_id(), basis: layout.generation, shards: wanted, placed: parts.placed(wanted) };
            self.asked = why.map(|why| Asked { reshard: reshard(), from: layout.shards, why });
        }
    }

    /// No pod has seen an origin, so the count is what a first run would have, or what was last known.
    fn begin(&mut self, fleet: &mut Fleet, policy: &Policy) {
        let known = Some(fleet.shards).filter(|shards| *shards > 0 && !fleet.floors.is_empty());
        let first = policy.fixed.or(known).unwrap_or_else(|| policy.count_for(policy.replicas));
        let is_steerable = fleet.reports().all(|report| report.steering.is_some());
        fleet.shards = known.unwrap_or(if is_steerable { first } else { policy.fixed.unwrap_or(USUAL_SHARDS) });
        self.wanted = Some(first);
        self.failure.take_if(|failure| failure.status.to != first);
    }

    fn note_outcome(&mut self, fleet: &mut Fleet, layout: &Layout, now: Instant) {
        let Some(Asked { reshard, from, why }) = &self.asked else { return };
        let mut failures = fleet.reports().filter_map(|report| report.layout.as_ref()?.failure.as_ref());
        let failed = failures.find(|failure| failure.id == reshard.id).map(|failure| failure.message.clone());
        drop(failures);
        if let Some(message) = failed {
            self.failed = Some(now);
            let wait = self.failure.as_ref().map_or(FIRST_RETRY, |earlier| earlier.wait);
            let status = ReshardStatus { from: *from, to: reshard.shards, state: ReshardState::Failed, message };
            self.failure = Some(Failure { status, retry_at: now + wait, wait: (wait * 2).min(RAREST_RETRY) });
        } else if layout.generation == reshard.basis {
            return;
        } else if layout.generation > reshard.basis && layout.shards == reshard.shards {
            (fleet.resharded, self.failure, self.failed) = (Some(why.clone()), None, None);
        }
        (self.asked, self.changed, self.uneven_since) = (None, Some(now), None);
    }

    fn wanted_count(&mut self, fleet: &Fleet, policy: &Policy, now: Instant) -> u16 {
        if let Some(count) = policy.fixed.or(self.asked.as_ref().map(|asked| asked.reshard.shards)) {
            return count;
        }
        let (count, patience) = policy.called_for(fleet, fleet.parts());
        let since = self.called_for.filter(|(earlier, _)| *earlier == count).map_or(now, |(_, since)| since);
        self.called_for = Some((count, since));
        if now - since >= patience { count } else { fleet.shards }
    }

    /// Why partitions should move between the shards that there are, if they should.
    fn review(&mut self, fleet: &Fleet, parts: &Parts<'_>, now: Instant) -> Option<String> {
        if self.reviewed.is_some_and(|reviewed| now - reviewed < REVIEW_INTERVAL) {
            return None;
        }
        self.reviewed = Some(now);
        let fault = parts.fault(fleet);
        self.uneven_since = fault.as_ref().map(|_| self.uneven_since.unwrap_or(now));
        self.failure.take_if(|_| fault.is_none());
        let (fault, since) = fault.zip(self.uneven_since)?;
        (now - since >= fault.lasts && self.changed.is_none_or(|changed| now - changed >= fault.calm))
            .then_some(fault.why)
    }

    pub(crate) fn steering(&self) -> Steering {
        Steering {
            shards: self.wanted,
            reshard: self.asked.as_ref().map(|asked| asked.reshard.clone()),
            bytes_per_second: None,
        }
    }

    pub(super) fn is_asking(&self) -> bool {
        self.asked.is_some()
    }

    /// The most shards that the Pipeline can be expected to get.
    pub(super) fn most_shards(&self, fleet: &Fleet, policy: &Policy, now: Instant) -> u16 {
        let may_change = policy.fixed.is_none() && self.failed.is_none_or(|failed| now - failed > 6 * RAREST_RETRY);
        if may_change { MOST_SHARDS } else { fleet.shards }
    }

    pub(super) fn status(&self, fleet: &Fleet) -> Option<ReshardStatus> {
        let from = fleet.shards;
        if let Some(to) = fleet.layout().and_then(|layout| layout.intended_shards) {
            let closed = fleet.holders().values().filter(|(_, held)| held.state == ShardState::Resharding).count();
            let message = format!("{closed} of {} have stopped for their final checkpoints", several(from, "shard"));
            return Some(ReshardStatus { from, to, state: ReshardState::Closing, message });
        }
        let to = self.wanted.filter(|wanted| *wanted != from || self.asked.is_some() || self.failure.is_some())?;
        let message = match self.asked {
            Some(_) => "the sink is making room for the new shards",
            None => "every shard must first be open in a pod that has the present spec",
        };
        let waiting = || ReshardStatus { from, to, state: ReshardState::Waiting, message: message.to_owned() };
        Some(self.failure.as_ref().map_or_else(waiting, |failure| failure.status.clone()))
    }
}

/// Whether every shard could make its final checkpoint now. One that keeps failing may not, and the others would wait for it.
/// Only a person may risk that, since more shards can be its cure.
fn is_at_rest(fleet: &Fleet, policy: &Policy) -> bool {
    let (holders, is_by_hand) = (fleet.holders(), policy.fixed.is_some_and(|count| count != fleet.shards));
    fleet.moving.is_empty()
        && holders.len() == usize::from(fleet.shards)
        && fleet
            .workers
            .values()
            .all(|worker| worker.pod.is_terminating || Some(&worker.pod.revision) == policy.revision.as_ref())
        && holders.values().all(|(worker, held)| {
            let layout = worker.report.as_ref().and_then(|report| report.layout.as_ref());
            !worker.pod.is_terminating
                && layout.is_some_and(|layout| layout.takes_reshards && Some(layout.generation) == fleet.generation)
                && (matches!(held.state, ShardState::Running | ShardState::Idle | ShardState::Finished)
                    || (is_by_hand && held.state == ShardState::Retrying))
        })
}
