//! The sink's part in `penstock check` and `penstock purge`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::super::cluster::{NewTopic, Right};
use super::{KafkaSink, new_topics};
use crate::api::{LINEAGE_TOPIC, Partitioning, has_checkpoint_name};
use crate::model::{Finding, Problem, ProblemReason, ShardId, Slot, TopicShape, counted};
use crate::ports::{Leftovers, Sink};

/// A topic that the sink would write.
struct Need {
    least_partitions: i32,
    new: Result<NewTopic, Problem>,
}

impl KafkaSink {
    /// `topics` are the source's. `shards` is the count that a run would have.
    pub(crate) async fn check(
        &self,
        topics: &BTreeMap<String, TopicShape>,
        shards: u16,
        has_run: bool,
    ) -> Result<Vec<Finding>, Problem> {
        let mut findings = vec![Finding::Ok(format!("logged in to {}", self.cluster.settings.place))];
        findings.extend(self.cluster.settings.degradation().map(|slower| Finding::Note(slower.message)));
        findings.extend(self.check_targets(topics).await?);
        findings.extend(self.check_state().await?);
        findings.extend(self.check_slots(shards, has_run).await?);
        if let Some(groups) = &self.groups {
            findings.extend(groups.check().await?);
        }
        if let Some(acls) = &self.acls {
            findings.push(acls.check().await);
        }
        Ok(findings)
    }

    fn needs(&self, topics: &BTreeMap<String, TopicShape>) -> BTreeMap<String, Need> {
        let create = &self.edges.create;
        let of_source = |(topic, shape): (&String, &TopicShape)| {
            let least_partitions =
                if self.targets.partitioning == Partitioning::Preserve { shape.partitions } else { 0 };
            Some((
                self.targets.name_for(topic, None)?,
                Need { least_partitions, new: new_topics::for_output(create, shape, least_partitions) },
            ))
        };
        let letters = self.targets.provisioner.dead_letter_topic.get();
        let letters = letters
            .map(|topic| (topic.clone(), Need { least_partitions: 1, new: Ok(new_topics::for_dead_letters(create)) }));
        topics.iter().filter_map(of_source).chain(letters).collect()
    }

    async fn check_targets(&self, topics: &BTreeMap<String, TopicShape>) -> Result<Vec<Finding>, Problem> {
        let (needs, may_create) = (self.needs(topics), self.edges.create.enabled.unwrap_or(true));
        let names = Vec::from_iter(needs.keys().map(String::as_str));
        let mut useful = vec![Right::DescribeConfigs];
        useful.extend((may_create && self.edges.create.copy_configs != Some(false)).then_some(Right::AlterConfigs));
        useful.extend(self.groups.is_some().then_some(Right::Read));
        let mut findings = self.cluster.check_rights(&names, &[Right::Write], &useful).await?;
        let described = self.cluster.describe(&names).await?;
        let (mut created, mut grown, mut written) = (Vec::new(), Vec::new(), Vec::new());
        let refuse = |name: &str, why: &str| {
            Finding::from(self.targets.provisioner.refuse(
                name,
                ProblemReason::TopicUnusable,
                &format!("{why}, and createTopics.enabled is false"),
            ))
        };
        for (name, need) in &needs {
            match described.get(name) {
                Some(Ok(found)) if found.led.len() >= need.least_partitions.unsigned_abs() as usize => {
                    written.push(name)
                }
                Some(Ok(_)) if may_create => grown.push(name.as_str()),
                Some(Ok(_)) => findings.push(refuse(name, "has fewer partitions than its source")),
                Some(Err(problem)) if problem.reason != ProblemReason::TopicMissing => {
                    findings.push(problem.clone().into())
                }
                _ if !may_create => findings.push(refuse(name, "does not exist")),
                _ => match async { self.rehearse(name, &need.new.clone()?).await }.await {
                    Ok(()) => created.push(name),
                    Err(problem) => findings.push(problem.into()),
                },
            }
        }
        findings.extend(self.cluster.check_rights(&grown, &[Right::Alter], &[]).await?);
        findings.extend(
            (!created.is_empty()).then(|| Finding::Ok(format!("would create {}", counted("target topic", created)))),
        );
        findings.extend(
            (!grown.is_empty())
                .then(|| Finding::Ok(format!("would add partitions to {}", counted("target topic", grown)))),
        );
        findings.extend(
            (!written.is_empty())
                .then(|| Finding::Ok(format!("would write to {}", counted("existing topic", written)))),
        );
        Ok(findings)
    }

    async fn rehearse(&self, topic: &str, new: &NewTopic) -> Result<(), Problem> {
        self.cluster.rehearse_topic(topic, new).await.map_err(|mut problem| {
            if problem.reason == ProblemReason::AccessDenied {
                problem.message += ": allow Create on it";
            }
            problem
        })
    }

    /// Whether the checkpoint topic has a partition for each shard, or would be given one.
    async fn check_slots(&self, shards: u16, has_run: bool) -> Result<Vec<Finding>, Problem> {
        let own = self.checkpoint_topic.as_str();
        Ok(match self.cluster.describe_one(own).await.ok().flatten().map(|found| found.led.len()) {
            Some(partitions) if partitions > shards.into() => Vec::new(),
            Some(_) if has_run => self.cluster.check_rights(&[own], &[], &[Right::Alter]).await?,
            Some(partitions) => vec![self.log.too_small(partitions, shards).into()],
            None => Vec::new(),
        })
    }

    /// The checkpoint topic, the lineage and the transactional ids.
    async fn check_state(&self) -> Result<Vec<Finding>, Problem> {
        let (cluster, own) = (&self.cluster, self.checkpoint_topic.as_str());
        let mut findings =
            cluster.check_rights(&[own], &[Right::Read, Right::Write, Right::DescribeConfigs], &[]).await?;
        findings.extend(cluster.check_rights(&[LINEAGE_TOPIC], &[], &[Right::Read, Right::Write]).await?);
        if let Ok(None) = cluster.describe_one(own).await {
            let rehearsed =
                self.rehearse(own, &new_topics::for_checkpoints(&self.edges.create, self.settings.shards)).await;
            findings.push(Finding::of(rehearsed.map(|()| format!("would create checkpoint topic {own}"))));
        }
        if let Ok(None) = cluster.describe_one(LINEAGE_TOPIC).await {
            findings.push(match self.rehearse(LINEAGE_TOPIC, &self.edges.lineage.layout()).await {
                Ok(()) => Finding::Ok(format!("would create topic {LINEAGE_TOPIC}, which all Pipelines share")),
                Err(problem) => Finding::Note(format!("{problem}, or the Pipeline will be Degraded")),
            });
        }
        for slot in ShardId::all(self.settings.shards).map(Slot::Shard).chain([Slot::Origin]) {
            if !cluster.may_transact_as(&format!("{}-{slot}", self.id_prefix)).await? {
                let advice = format!("allow Write on the transactional ids that start with {}-", self.id_prefix);
                findings.push(cluster.problem(ProblemReason::AccessDenied, advice).into());
                return Ok(findings);
            }
        }
        findings.push(Finding::Ok(format!("may use the transactional ids that start with {}-", self.id_prefix)));
        Ok(findings)
    }

    /// The checkpoint topic. A name that the user gave could be any topic's, so its origin must vouch for it.
    pub(crate) async fn add_leftovers(&self, leftovers: &mut Leftovers) -> Result<(), Problem> {
        let topic = self.checkpoint_topic.clone();
        if self.cluster.describe_one(&topic).await?.is_none() {
            return Ok(());
        }
        let owner = <dyn Sink>::look_at_origin(self).await?.map(|origin| origin.id);
        let has_own_name = topic == format!("penstock.{}.checkpoints", self.settings.id);
        if owner.map_or(!has_own_name, |owner| owner != self.settings.id) {
            let message = format!("topic {topic} does not hold the checkpoints of pipeline {}", self.settings.id);
            return Err(self.cluster.problem(ProblemReason::TopicUnusable, message));
        }
        let (what, edges) =
            (format!("checkpoint topic {topic} in {}", self.cluster.settings.place), Arc::clone(&self.edges));
        leftovers.add(what, async move {
            edges.cluster.delete_topic(&topic).await?;
            if has_checkpoint_name(&topic) { Ok(()) } else { edges.lineage.forget(&topic).await }
        });
        Ok(())
    }
}
