//! From the workers' findings about consumer groups to the status. No I/O.

use super::status::{Observation, clip};
use crate::api::{GroupStatus, SyncGroupsStatus};
use crate::model::{GroupReport, GroupState, GroupsReport, ShardId};

pub(super) fn status(previous: Option<&SyncGroupsStatus>, seen: &Observation) -> SyncGroupsStatus {
    let (holders, idle) = (seen.fleet.holders(), seen.fleet.idle_shards().unwrap_or_default());
    let report_on = |shard: ShardId| {
        let groups = holders.get(&shard)?.0.report.as_ref()?.groups.as_ref();
        groups.filter(|groups| groups.shards.contains(&shard))
    };
    let busy = || ShardId::all(seen.fleet.shards).filter(|shard| !idle.contains(shard));
    let mut reports: Vec<&GroupsReport> = busy().filter_map(report_on).collect();
    reports.sort_by_key(|report| &report.shards);
    reports.dedup_by(|one, other| std::ptr::eq(*one, *other));
    let mut parts: Vec<GroupReport> = reports.iter().flat_map(|report| report.groups.clone()).collect();
    let mut truncated = reports.iter().any(|report| report.truncated);
    // No group is in step while some of its partitions may have nobody to follow them.
    if let Some(shard) = busy().find(|shard| report_on(*shard).is_none()) {
        let earlier = previous.iter().flat_map(|status| &status.groups).map(|group| group.name.clone());
        let names: Vec<String> = parts.iter().map(|part| part.name.clone()).chain(earlier).collect();
        let message = Some(format!("no pod is syncing shard {shard}, so its offsets stay as they are"));
        let paused = |name| GroupReport { name, state: GroupState::Paused, message: message.clone() };
        parts.extend(names.into_iter().map(paused));
        truncated |= previous.is_some_and(|status| status.truncated);
    }
    let all = GroupsReport::of(parts);
    let row = |GroupReport { name, state, message }| GroupStatus {
        name: clip(&name),
        state,
        message: message.as_deref().map(clip),
    };
    SyncGroupsStatus {
        groups: all.groups.into_iter().map(row).collect(),
        truncated: truncated || all.truncated,
        message: reports.iter().find_map(|report| report.problem.as_deref()).map(clip),
    }
}
