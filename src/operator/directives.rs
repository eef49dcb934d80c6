//! What became of `spec.rewind` and `spec.recover`. No I/O.

use super::fleet::Fleet;
use super::status::{Observation, clip};
use crate::api::{DirectiveState, DirectiveStatus, PipelineStatus, RecoveryStatus};
use crate::model::ShardState;

pub(super) fn rewind(previous: &PipelineStatus, seen: &Observation) -> Option<DirectiveStatus> {
    let id = seen.rewind.as_ref()?;
    let earlier = previous.rewind.as_ref().filter(|earlier| earlier.id == *id);
    let resolved = seen.fleet.reports().find_map(|report| report.rewind.as_ref().filter(|rewind| rewind.id == *id));
    let (state, message) = match (earlier, resolved) {
        (Some(earlier), _) if earlier.state == DirectiveState::Applied => return Some(earlier.clone()),
        (_, None) => (DirectiveState::Pending, "waiting for a pod to find the position".to_owned()),
        (_, Some(rewind)) => {
            let holders = seen.fleet.holders();
            let idle = seen.fleet.idle_shards().unwrap_or_default();
            // A stopped shard finds the rewind in the origin whenever it opens again.
            let is_done = rewind.shards.iter().all(|shard| {
                idle.contains(shard)
                    || holders
                        .get(shard)
                        .is_some_and(|(_, held)| held.applied.contains(id) || held.state == ShardState::Stopped)
            });
            (
                if is_done { DirectiveState::Applied } else { DirectiveState::Pending },
                format!("landed on {}", rewind.landed),
            )
        }
    };
    Some(DirectiveStatus { id: id.clone(), state, message: clip(&message) })
}

pub(super) fn recover(
    previous: &PipelineStatus,
    seen: &Observation,
    incidents: &[RecoveryStatus],
) -> Vec<DirectiveStatus> {
    let one = |id: &String| {
        let earlier = previous.recover.iter().find(|earlier| earlier.id == *id);
        let (state, message) =
            match (earlier.map(|earlier| earlier.state), incidents.iter().find(|incident| incident.id == *id)) {
                (Some(DirectiveState::Applied), _) => (DirectiveState::Applied, String::new()),
                // A `Reset` marks all of the spec's recoveries in its own shard, while theirs may still be waiting.
                (_, None) if is_applied(&seen.fleet, id) => (DirectiveState::Applied, String::new()),
                _ if !seen.is_settled => {
                    let unchanged = earlier
                        .filter(|_| {
                            previous.observed_generation == seen.generation
                                || (seen.demand.is_stopped && incidents.iter().all(|incident| incident.id != *id))
                        })
                        .cloned();
                    return unchanged.unwrap_or(DirectiveStatus {
                        id: id.clone(),
                        state: DirectiveState::Pending,
                        message: String::new(),
                    });
                }
                (_, Some(incident)) => (
                    DirectiveState::Refused,
                    format!("{:?} takes only these actions: {:?}", incident.reason, incident.actions),
                ),
                (_, None) => (DirectiveState::Unmatched, "no incident has this id; see status.recovery".to_owned()),
            };
        DirectiveStatus { id: id.clone(), state, message }
    };
    seen.recover.iter().map(one).collect()
}

fn is_applied(fleet: &Fleet, id: &String) -> bool {
    fleet.reports().flat_map(|report| report.shards.values()).any(|held| held.applied.contains(id))
}
