//! Compares the targets that a checkpoint names with those that there are.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Edges;
use crate::model::{
    Checkpoint, Feed, Incident, IncidentReason, Partition, Place, Problem, ShardId, TopicShape, WrittenTarget,
    WrittenTargets,
};
use crate::ports::{Presence, TargetIds};

/// A broker may not have heard of a topic that is this new.
const SECOND_LOOK: Duration = Duration::from_millis(500);
/// Stands for the id of a target that was gone before its id was first asked.
const UNKNOWN_ID: &str = "unknown";
const OTHERS_NAMED: usize = 3;

/// A target that lacks what a shard has written, and the source topics whose lanes it holds.
#[derive(Clone, Debug)]
pub(crate) struct ChangedTarget {
    pub(crate) name: String,
    pub(crate) topics: BTreeSet<String>,
    pub(crate) incident: Incident,
}

impl ChangedTarget {
    /// Whether moving this entry of the positions moves records of its topics. One that names no partition is the whole shard's.
    pub(crate) fn is_fed_by(&self, position_key: &str) -> bool {
        Partition::parse(position_key).is_none_or(|partition| self.topics.contains(&*partition.topic))
    }

    pub(crate) fn forget(&self, written: &mut WrittenTargets) {
        if let Some(target) = written.get_mut(&self.name) {
            target.sources.retain(|topic, _| !self.topics.contains(topic));
        }
        written.retain(|_, target| !target.sources.is_empty());
    }
}

impl Edges {
    /// What the shard has written, and those of its targets that have changed since.
    pub(crate) async fn examine_targets(
        &self,
        last: Option<&Checkpoint>,
    ) -> Result<(WrittenTargets, Vec<ChangedTarget>), Problem> {
        let Some(last) = last else { return Ok(Default::default()) };
        let written = match &last.targets {
            Some(written) => written.clone(),
            None => self.presume_written(last).await?,
        };
        let mut ids = self.targets.identify(written.keys().cloned().collect()).await?;
        if ids.values().any(Option::is_none) {
            self.host.sleep(SECOND_LOOK).await;
            ids = self.targets.identify(written.keys().cloned().collect()).await?;
        }
        let is_by_partition = last.positions.keys().all(|key| Partition::parse(key).is_some());
        let differences: Vec<_> = written.iter().filter_map(|(name, it)| self.difference(name, it, &ids)).collect();
        let changed = differences.iter().map(|(name, topics, occasion, what)| {
            let is_replayed =
                |target: &WrittenTarget| !is_by_partition || target.sources.keys().any(|it| topics.contains(it));
            let intact = written.iter().filter(|(other, _)| differences.iter().all(|(name, ..)| name != *other));
            let others: Vec<&str> = intact.filter(|(_, it)| is_replayed(it)).map(|(name, _)| name.as_str()).collect();
            ChangedTarget { name: name.clone(), topics: topics.clone(), incident: incident(occasion, what, &others) }
        });
        let changed = changed.collect();
        Ok((written, changed))
    }

    /// For a checkpoint that does not say. Each topic that was begun had a target then.
    async fn presume_written(&self, last: &Checkpoint) -> Result<WrittenTargets, Problem> {
        let mut written = WrittenTargets::new();
        for topic in self.source.topics_begun(&last.positions) {
            if let Some(link) = self.targets.link_for(&topic, None) {
                written.entry(link.target.name).or_default().sources.insert(topic, Feed::default());
            }
        }
        let mut ids = self.targets.identify(written.keys().cloned().collect()).await?;
        written.retain(|name, target| {
            ids.remove(name).map(|id| target.id = id.unwrap_or_else(|| UNKNOWN_ID.to_owned())).is_some()
        });
        Ok(written)
    }

    /// The target's name, the source topics concerned, what tells this change from others, and what has happened.
    fn difference(
        &self,
        name: &str,
        written: &WrittenTarget,
        ids: &TargetIds,
    ) -> Option<(String, BTreeSet<String>, String, String)> {
        let moved = written.sources.iter().filter_map(|(topic, feed)| {
            Some((topic, self.targets.link_for(topic, feed.chosen.as_deref())?.target))
                .filter(|(_, now)| now.name != name)
        });
        let moved: Vec<_> = moved.collect();
        let (topics, occasion, what) = match (moved.first(), ids.get(name)) {
            (Some((topic, now)), _) => (
                moved.iter().map(|(topic, _)| (*topic).clone()).collect(),
                format!("{name}/{}/{}", written.id, now.name),
                format!("the spec now sends {topic} to {now}, which lacks what was written to {name:?}"),
            ),
            (None, Some(id)) if TopicShape::has_changed(&written.id, id.as_deref()) => (
                written.sources.keys().cloned().collect(),
                format!("{name}/{}", written.id),
                format!(
                    "target {} {}",
                    self.place_named(name),
                    self.targets.explain_change(&written.id, id.as_deref())
                ),
            ),
            _ => return None,
        };
        Some((name.to_owned(), topics, occasion, what))
    }

    fn place_named(&self, name: &str) -> Place {
        Place { name: name.to_owned(), ..self.targets.link_for("", None).unwrap_or_default().target }
    }

    /// A target matters only while one of its source topics does.
    pub(crate) fn presence(&self, changed: &ChangedTarget) -> Presence {
        let all: Vec<Presence> = changed.topics.iter().map(|topic| self.source.presence(topic)).collect();
        [Presence::Read, Presence::Unread].into_iter().find(|it| all.contains(it)).unwrap_or(Presence::Gone)
    }
}

/// All shards that have written the target give it one id, unless copying again costs only some of them doubles elsewhere.
fn incident(occasion: &str, what: &str, others: &[&str]) -> Incident {
    let cost = match others.len() {
        0 => String::new(),
        count => format!(
            ", but also gives {count} other targets ({}) their records a second time, unless you delete them first",
            others[..count.min(OTHERS_NAMED)].join(", ")
        ),
    };
    let message =
        format!("{what}. Reset to the earliest position copies that history again{cost}. Skip goes on without it");
    Incident::new(ShardId(0), IncidentReason::TargetChanged, format!("{occasion}/{}", others.is_empty()), message)
}
