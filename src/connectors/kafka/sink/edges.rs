//! The sink's target topics, as the runtime checks them, and their upkeep.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use tracing::info;

use super::super::cluster::{Answers, Cluster, Configs, End, partitions_of};
use super::super::lineage::{Entries, LineageTopic, Role, TopicNote};
use super::groups::check_movable;
use super::retention;
use super::targets::Targets;
use crate::api::{CreateTopics, has_checkpoint_name};
use crate::model::{Degradation, DegradedReason, Link, Links, Partition, Place, Problem, ProblemReason, TopicShape};
use crate::ports::{self, Lineage, Route, Supply, TargetIds};

pub(super) struct TargetTopics {
    pub(super) cluster: Arc<Cluster>,
    pub(super) targets: Arc<Targets>,
    pub(super) lineage: Arc<LineageTopic>,
    pub(super) checkpoint_topic: String,
    pub(super) create: CreateTopics,
}

impl TargetTopics {
    /// Keeps other pipelines' patterns from a checkpoint topic that has a name of the user's. Call it before that is created too.
    pub(super) async fn note_checkpoint_topic(&self) -> Result<(), Problem> {
        if has_checkpoint_name(&self.checkpoint_topic) {
            return Ok(());
        }
        let id = self.identify([self.checkpoint_topic.clone()].into()).await?.into_values().next().flatten();
        let note = TopicNote { role: Role::Checkpoints, id };
        let noting = async {
            match self.lineage.entries().await?.topics.get(&self.checkpoint_topic) == Some(&note) {
                true => Ok(()),
                false => self.lineage.note(&self.checkpoint_topic, &note).await,
            }
        };
        noting.await.or_else(|problem| if problem.reason.is_refusal() { Ok(()) } else { Err(problem) })
    }

    /// `configs` are those of the checkpoint topic and of the targets.
    async fn weak_checkpoints(&self, configs: &Answers<Configs>) -> Result<Option<Degradation>, Problem> {
        let (described, unknown) = (self.cluster.describe(configs.keys()).await?, Configs::new());
        let strength = |name: &String| {
            Some((configs.get(name)?.as_ref().unwrap_or(&unknown), described.get(name)?.as_ref().ok()?.replicas))
        };
        let own = &self.checkpoint_topic;
        Ok(configs.keys().find_map(|name| {
            let remedy = retention::weakness(strength(own)?, strength(name)?)?;
            let message = format!(
                "checkpoint topic {own} can lose what target topic {name} keeps, and records would then be copied twice: {remedy}"
            );
            Some(Degradation::new(DegradedReason::StateAtRisk, message))
        }))
    }

    /// Raises what it may of a target's settings, which it keeps up to date, and says what still falls short.
    async fn follow(&self, supply: &Supply, configs: &mut Configs, entries: &Entries) -> Option<Degradation> {
        let (Place { name, id, .. }, source) = (&supply.target, supply.shape.configs.as_ref().ok()?);
        let is_open = |setting: &str| !self.create.configs.contains_key(setting);
        let created = TopicNote { role: Role::CreatedTarget, id: Some(id.clone()) };
        let is_followed = self.create.copy_configs.unwrap_or(true) && entries.topics.get(name) == Some(&created);
        let mut changes = retention::raised(configs, source, supply.is_verbatim && is_open("cleanup.policy"));
        if !changes.is_empty() && sources_of(&supply.target, &entries.links) != 1 {
            changes = retention::raised(configs, source, false);
        }
        changes.retain(|setting, _| is_followed && is_open(setting));
        let mut refusal = String::new();
        for changes in retention::in_steps(changes) {
            match self.cluster.configure(name, &changes).await {
                Ok(()) => {
                    info!("target topic {name} follows its source to {}", describe(&changes, |_| true));
                    configs.extend(changes);
                }
                Err(problem) if problem.reason == ProblemReason::AccessDenied => {
                    refusal = ", or allow AlterConfigs on it".to_owned();
                }
                Err(problem) => refusal = format!(" ({problem})"),
            }
        }
        let mut short = retention::shortfalls(configs, source);
        short.retain(|setting| is_open(setting));
        let message = format!(
            "target topic {name} keeps less than {}: it has {}, and the source {}. Change it{refusal}. If that is meant, say so in createTopics.configs",
            supply.topic,
            describe(configs, |name| short.contains(&name)),
            Some(describe(source, |name| short.contains(&name)))
                .filter(|it| !it.is_empty())
                .unwrap_or("has times of its own".to_owned()),
        );
        (!short.is_empty()).then(|| Degradation::new(DegradedReason::TargetKeepsLess, message))
    }
}

fn sources_of(target: &Place, links: &Links) -> usize {
    let feeding = links.values().filter(|link| link.target == *target);
    feeding.map(|link| (&link.source.system, &link.source.name)).collect::<BTreeSet<_>>().len()
}

fn describe(configs: &Configs, is_wanted: impl Fn(&str) -> bool) -> String {
    let settings = configs.iter().filter(|(name, _)| is_wanted(name));
    settings.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
}

#[async_trait]
impl Lineage for TargetTopics {
    async fn links(&self) -> Result<Arc<Links>, Problem> {
        self.lineage.links().await
    }

    async fn identify(&self, names: BTreeSet<String>) -> Result<TargetIds, Problem> {
        self.targets.identify(&names).await
    }
}

#[async_trait]
impl ports::Targets for TargetTopics {
    fn address(&self) -> String {
        format!("topic {}", self.checkpoint_topic)
    }

    fn link_for(&self, topic: &str, chosen: Option<&str>) -> Option<Link> {
        let name = self.targets.name_for(topic, chosen)?;
        Some(Link { target: Place { system: self.cluster.system(), name, ..Place::default() }, ..Link::default() })
    }

    async fn provide(&self, route: &Route, shape: &TopicShape) -> Result<String, Problem> {
        let target = self.targets.prepare(route, shape).await?;
        if self.targets.provisioner.take_created(&target.name) {
            let note = TopicNote { role: Role::CreatedTarget, id: Some(target.id.clone()) };
            // Without the note it is not followed, and that shows as soon as it matters.
            if let Err(problem) = self.lineage.note(&target.name, &note).await {
                tracing::debug!("cannot note that topic {} was created: {problem}", target.name);
            }
        }
        if let Some(bookmarks) = self.targets.bookmarks.get() {
            check_movable(&self.cluster, bookmarks, (&route.topic, &target.name)).await?;
        }
        Ok(target.id.clone())
    }

    async fn with_records(&self, names: BTreeSet<String>) -> Result<BTreeSet<String>, Problem> {
        let found = self.cluster.describe(&names).await?;
        let counts = found.iter().filter_map(|(topic, found)| Some((topic, found.as_ref().ok()?.led.len())));
        let partitions: Vec<Partition> = counts.flat_map(|(topic, count)| partitions_of(topic, count)).collect();
        let ranges =
            self.cluster.ranges(&partitions, End::LastStable).await?.into_iter().filter(|(_, range)| !range.is_empty());
        Ok(ranges.map(|(partition, _)| partition.topic.to_string()).collect())
    }

    async fn record(&self, changes: Vec<(String, Option<Link>)>) -> Result<(), Problem> {
        self.lineage.record(changes).await
    }

    async fn maintain(&self, supplies: &[Supply]) -> Result<Vec<Degradation>, Problem> {
        self.note_checkpoint_topic().await?;
        let entries = match self.lineage.entries().await {
            Err(problem) if problem.reason.is_refusal() => Entries::default(),
            entries => entries?,
        };
        let names = BTreeSet::from_iter(
            supplies.iter().map(|it| it.target.name.as_str()).chain([self.checkpoint_topic.as_str()]),
        );
        let mut configs = self.cluster.configs(&Vec::from_iter(names), &retention::settings()).await?;
        let mut found = Vec::from_iter(self.cluster.settings.degradation());
        found.extend(self.weak_checkpoints(&configs).await?);
        for supply in supplies.iter().filter(|it| it.shape.configs.as_ref().is_ok_and(|configs| !configs.is_empty())) {
            match configs.get_mut(&supply.target.name) {
                Some(Ok(configs)) => found.extend(self.follow(supply, configs, &entries).await),
                Some(Err(problem)) => {
                    let message = format!("a target that keeps less than its source may go unnoticed: {problem}");
                    found.push(Degradation::new(DegradedReason::CheckUnavailable, message));
                }
                None => {}
            }
        }
        Ok(found)
    }
}
