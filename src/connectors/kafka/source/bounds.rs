//! Resolves `startFrom` and `stopAt` to offsets, once, for the origin to keep.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::super::cluster::{At, Cluster, End, Offsets, partitions_of};
use super::Plan;
use crate::api::{LogEnd, Position};
use crate::model::{Partition, Problem, ProblemReason};

const SEARCHES_AT_ONCE: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Bounds {
    pub(super) topics: BTreeMap<String, TopicBounds>,
    /// Topics that could not be resolved by the first run. None of their partitions is read until they are.
    pub(super) pending: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TopicBounds {
    pub(super) topic_id: String,
    pub(super) partitions: BTreeMap<i32, PartitionBounds>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct PartitionBounds {
    /// `None` is the partition's beginning, wherever that is by then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) start: Option<i64>,
    /// What was asked for, if `start` had to be clamped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) requested: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) stop: Option<i64>,
}

impl Bounds {
    /// `None` before the first run.
    pub(super) fn parse(stored: &Value) -> Result<Option<Self>, Problem> {
        Option::deserialize(stored)
            .map_err(|error| Problem::new(ProblemReason::Retrying, format!("the origin's bounds are damaged: {error}")))
    }

    /// A pipeline that has lost its `stopAt` reads on past the stops that were stored.
    pub(super) fn under(mut self, plan: &Plan) -> Self {
        let partitions = self.topics.values_mut().flat_map(|topic| topic.partitions.values_mut());
        partitions.filter(|_| plan.stop_at.is_none()).for_each(|partition| partition.stop = None);
        self
    }

    pub(super) fn of(&self, partition: &Partition) -> Option<(&str, PartitionBounds)> {
        let topic = self.topics.get(&*partition.topic)?;
        Some((&topic.topic_id, *topic.partitions.get(&partition.index)?))
    }

    /// The topics that have yet to be resolved. A bounded pipeline needs a stop for each one that it lists.
    pub(super) fn unresolved<'a>(&'a self, plan: &'a Plan) -> impl Iterator<Item = &'a String> {
        let listed =
            plan.selection.listed().iter().filter(|topic| plan.stop_at.is_some() && !self.topics.contains_key(*topic));
        self.pending.iter().filter(|topic| plan.selection.includes(topic)).chain(listed)
    }
}

pub(super) async fn resolve(cluster: &Cluster, plan: &Plan, stored: Option<Bounds>) -> Result<Bounds, Problem> {
    let is_first_run = stored.is_none();
    let mut bounds = stored.unwrap_or_default();
    let start_from = plan.start_from.as_ref().filter(|start| start.position != Some(LogEnd::Earliest));
    if is_first_run && (start_from.is_some() || plan.stop_at.is_some()) {
        let listing = plan.list(cluster).await?;
        bounds.pending = listing.topics.iter().cloned().collect();
        if bounds.pending.is_empty() && plan.stop_at.is_some() {
            return Err(listing.why_empty(cluster));
        }
        // A listing hides the topics that the login may not see yet, and they must not lose their offsets.
        let placed = start_from.iter().flat_map(|start| start.offsets.iter().flatten());
        bounds.pending.extend(placed.map(|entry| entry.topic.clone()));
    }
    let mut ready = BTreeMap::new();
    let due: Vec<String> = bounds.unresolved(plan).cloned().collect();
    for (topic, description) in cluster.describe(&due).await? {
        match description {
            Ok(description) if description.led.iter().all(|led| *led) => drop(ready.insert(topic, description)),
            // All that a topic made after the first run will ever hold is later than `Latest` was.
            Err(problem)
                if problem.reason == ProblemReason::TopicMissing
                    && plan.stop_at.is_none()
                    && start_from.is_none_or(|start| start.position.is_some()) =>
            {
                bounds.pending.remove(&topic);
            }
            // Only `offsets` named it, and they are not those of a topic that is made later.
            Err(problem)
                if problem.reason == ProblemReason::TopicMissing
                    && is_first_run
                    && plan.selection.listed().is_empty() =>
            {
                bounds.pending.remove(&topic);
            }
            _ => {}
        }
    }
    let partitions: Vec<Partition> =
        ready.iter().flat_map(|(topic, description)| partitions_of(topic, description.led.len())).collect();
    if partitions.is_empty() {
        return Ok(bounds);
    }

    let available = cluster.ranges(&partitions, End::HighWatermark).await?;
    // `startFrom` is for the topics of the first run. One that an edit added starts at its beginning.
    let starting: Vec<Partition> =
        partitions.iter().filter(|partition| bounds.pending.contains(&*partition.topic)).cloned().collect();
    let mut starts = match start_from {
        Some(start) => {
            locate(cluster, (start, End::LastStable), &starting, is_first_run).await.map_err(|it| it.at("startFrom"))?
        }
        None => Offsets::new(),
    };
    if start_from.is_some_and(|start| start.consumer_group.is_some()) {
        // A group that has no offset in an empty partition has missed nothing there.
        for partition in starting.iter().filter(|it| available.get(it).is_some_and(Range::is_empty)) {
            starts.entry(partition.clone()).or_insert(available[partition].start);
        }
    }
    let stops = match &plan.stop_at {
        Some(stop) => locate(cluster, (stop, End::HighWatermark), &partitions, is_first_run)
            .await
            .map_err(|it| it.at("stopAt"))?,
        None => Offsets::new(),
    };

    for (topic, description) in ready {
        let entry = |partition: Partition| {
            let requested = starts.get(&partition).copied();
            let start = requested
                .map(|offset| available.get(&partition).map_or(offset, |range| offset.clamp(range.start, range.end)));
            let entry = PartitionBounds {
                start,
                requested: requested.filter(|_| requested != start),
                stop: stops.get(&partition).copied(),
            };
            (entry != PartitionBounds::default()).then_some((partition.index, entry))
        };
        let partitions = partitions_of(&topic, description.led.len()).filter_map(entry).collect();
        bounds.pending.remove(&topic);
        bounds.topics.insert(topic, TopicBounds { topic_id: description.id, partitions });
    }
    Ok(bounds)
}

/// The offsets that `position` means, in those of `partitions` that it says anything about.
pub(super) async fn locate(
    cluster: &Cluster,
    (position, end): (&Position, End),
    partitions: &[Partition],
    is_first_run: bool,
) -> Result<Offsets, Problem> {
    if let Some(time) = position.timestamp {
        if time > Timestamp::now() {
            return Err(Problem::new(
                ProblemReason::Retrying,
                format!("{time} is in the future; the pipeline starts then"),
            ));
        }
        let search = |partition: Partition| async move {
            Ok(cluster.first_record_at(&partition, time.as_millisecond(), end).await?.map(|offset| (partition, offset)))
        };
        let found = stream::iter(partitions.to_vec()).map(search).buffer_unordered(SEARCHES_AT_ONCE);
        return found.try_collect::<Vec<_>>().await.map(|found| found.into_iter().flatten().collect());
    }
    if let Some(group) = &position.consumer_group {
        let mut commits =
            cluster.groups().offsets(group).await.map_err(|problem| problem.at(format!("consumer group {group}")))?;
        let offsets =
            Offsets::from_iter(partitions.iter().filter_map(|it| Some((it.clone(), commits.remove(it)?.offset))));
        if offsets.is_empty() && is_first_run {
            return Err(cluster.problem(
                ProblemReason::InvalidSpec,
                format!("consumer group {group} has no offsets in the source's topics"),
            ));
        }
        return Ok(offsets);
    }
    if let Some(entries) = &position.offsets {
        let known: BTreeSet<&Partition> = partitions.iter().collect();
        let mut offsets = Offsets::new();
        for entry in entries {
            let partition = Partition::new(entry.topic.as_str(), entry.partition);
            if known.contains(&partition) {
                offsets.insert(partition, entry.offset);
            } else if known.contains(&Partition::new(entry.topic.as_str(), 0)) {
                return Err(cluster.problem(
                    ProblemReason::InvalidSpec,
                    format!("topic {} has no partition {}", entry.topic, entry.partition),
                ));
            }
        }
        return Ok(offsets);
    }
    cluster
        .offsets(partitions, if position.position == Some(LogEnd::Earliest) { At::Oldest } else { At::End(end) })
        .await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Origin, Stored};

    #[test]
    fn version_1_bounds_open_whole() {
        let origin = Origin::decode(include_bytes!("../../../../e2e/fixtures/origin-v1.json")).unwrap();
        let bounds = Bounds::parse(&origin.bounds).unwrap().unwrap();
        let expected = PartitionBounds { start: Some(1200), requested: Some(5), stop: Some(9000) };
        assert_eq!(bounds.of(&Partition::new("orders", 3)).unwrap().1, expected);
        assert_eq!(serde_json::to_value(bounds).unwrap(), origin.bounds);
    }
}
