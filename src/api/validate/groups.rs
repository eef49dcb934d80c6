//! The checks of consumer groups and of `syncAcls`. The `transform` module refuses a program that sets `%topic`.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Invalid;
use crate::api::{GroupNames, Partitioning, PipelineSpec, Span};

const PATH: &str = "spec.sink.kafka.syncGroups";
const MOST_GROUPS: usize = 1000;

pub(super) const INTERVALS: RangeInclusive<Span> = Span(Duration::from_secs(1))..=Span(Duration::from_secs(3600));
pub(super) const SHARED_TARGET: &str =
    "needs a target for each source topic: put {topic} in spec.sink.kafka.topic, or list one topic";

pub(super) fn check_acls(spec: &PipelineSpec, found: &mut Invalid) {
    const PATH: &str = "spec.sink.kafka.syncAcls";
    let Some(sync) = spec.sink.kafka.as_ref().and_then(|sink| sink.sync_acls.as_ref()) else { return };
    found.within(&format!("{PATH}.interval"), sync.interval, &INTERVALS);
    found.require(spec.source.kafka.is_some(), PATH, "needs a Kafka source");
    found.require(!spec.shares_a_target(), PATH, SHARED_TARGET);
}

pub(super) fn check(spec: &PipelineSpec, id: &str, found: &mut Invalid) {
    let Some((sink, sync)) = spec.sink.kafka.as_ref().and_then(|sink| Some((sink, sink.sync_groups.as_ref()?))) else {
        return;
    };
    let at = |field: &str| format!("{PATH}.{field}");
    let groups = sync.groups.as_deref().unwrap_or_default();
    found.one_of(PATH, &[("groups", !groups.is_empty()), ("groupPattern", sync.group_pattern.is_some())]);
    found.require(groups.len() <= MOST_GROUPS, &at("groups"), format!("has over {MOST_GROUPS}: use groupPattern"));
    groups.iter().for_each(|group| found.label(&at("groups"), Some(group), 249));
    found.require(
        sync.exclude_groups.is_empty() || sync.group_pattern.is_some(),
        &at("excludeGroups"),
        "needs groupPattern",
    );
    if let Err(error) = sync.selection() {
        found.add(&at("groupPattern or excludeGroups"), error);
    }
    found.within(&at("interval"), sync.interval, &INTERVALS);
    let Some(source) = &spec.source.kafka else { return found.add(PATH, "needs a Kafka source") };
    let own = source.consumer_group(id);
    found.require(!groups.contains(&own), &at("groups"), format!("`{own}` is the pipeline's own group"));
    found.require(sink.partitioning() == Partitioning::Preserve, PATH, "needs partitioning: Preserve");
    found.require(!spec.shares_a_target(), PATH, SHARED_TARGET);
}

pub(super) fn check_backups(spec: &PipelineSpec, found: &mut Invalid) {
    if let Some(backup) = spec.backup().filter(|backup| !backup.groups.is_empty()) {
        const PATH: &str = "spec.sink.s3.backup.groups";
        names(PATH, &backup.groups, found);
        found.require(spec.source.kafka.is_some(), PATH, "needs a Kafka source");
    }
    if let Some(restore) = spec.restore().filter(|restore| !restore.groups.is_empty()) {
        const PATH: &str = "spec.source.s3.restore.groups";
        names(PATH, &restore.groups, found);
        let Some(sink) = &spec.sink.kafka else { return found.add(PATH, "needs a Kafka sink") };
        found.require(sink.partitioning() == Partitioning::Preserve, PATH, "needs partitioning: Preserve");
        found.require(!spec.shares_a_target(), PATH, SHARED_TARGET);
    }
}

fn names(path: &str, groups: &[String], found: &mut Invalid) {
    if groups.len() > MOST_GROUPS {
        return found.add(path, format!("has over {MOST_GROUPS}: use a regular expression"));
    }
    groups.iter().for_each(|group| found.label(path, Some(group), 249));
    if let Err(error) = GroupNames::new(groups) {
        found.add(path, error);
    }
}
