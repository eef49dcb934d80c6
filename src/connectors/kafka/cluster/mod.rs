//! Questions to a cluster, and changes to its topics. Every call has a deadline.

mod acls;
mod creation;
mod log;
mod offsets;
mod rights;
mod rounds;
mod tail;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{DescribeConfigsRequest, MetadataResponse};
use uuid::Uuid;

pub(super) use self::acls::{Acl, Operation, Resource, Rule};
pub(super) use self::creation::{NewTopic, UNCLEAN_ELECTIONS};
pub(super) use self::log::Keyed;
pub(super) use self::offsets::{At, End, Offsets, Ranges};
pub(super) use self::rights::Right;
use self::rounds::Rounds;
pub(super) use self::tail::Tail;
use super::native::{Client, Failure, GroupClient, refused, refused_with};
use super::settings::ClientSettings;
use crate::model::{Partition, Problem, ProblemReason};
use crate::ports::TargetIds;

const TOPIC_RESOURCE: i8 = 2;

const TOPICS_AT_ONCE: usize = 500;

pub(super) type Configs = BTreeMap<String, String>;
/// By topic, with each one's own error.
pub(super) type Answers<T> = BTreeMap<String, Result<T, Problem>>;

/// What the cluster says of one topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Description {
    /// As Kafka's tools print it.
    pub(super) id: String,
    /// For each partition, whether it has a leader.
    pub(super) led: Vec<bool>,
    /// Of the partition that has the fewest.
    pub(super) replicas: usize,
}

impl Description {
    pub(super) fn has_partition(&self, index: i32) -> bool {
        usize::try_from(index).is_ok_and(|index| index < self.led.len())
    }
}

pub(super) struct Cluster {
    pub(super) settings: ClientSettings,
    /// What a new topic gets unless it says otherwise, once that has been asked.
    defaults: tokio::sync::OnceCell<creation::Defaults>,
    descriptions: Rounds<Result<Answers<Description>, Problem>>,
}

impl Cluster {
    pub(super) fn new(settings: ClientSettings) -> Arc<Self> {
        Arc::new(Self { settings, defaults: tokio::sync::OnceCell::new(), descriptions: Rounds::new() })
    }

    fn client(&self) -> &Arc<Client> {
        &self.settings.client
    }

    pub(super) fn groups(&self) -> GroupClient {
        GroupClient::new(self.client(), &self.settings.place)
    }

    pub(super) fn problem(&self, reason: ProblemReason, message: String) -> Problem {
        Problem::new(reason, message).at(&self.settings.place)
    }

    fn located(&self, failure: impl Into<Failure>) -> Problem {
        failure.into().into_problem().at(&self.settings.place)
    }

    async fn metadata(&self, topics: Option<&[&str]>) -> Result<MetadataResponse, Problem> {
        self.client().metadata(topics, false).await.map_err(|failure| self.located(failure))
    }

    pub(super) async fn id(&self) -> Result<String, Problem> {
        if self.client().cluster_id().is_none() {
            self.metadata(Some(&[])).await?;
        }
        Ok(self.client().cluster_id().unwrap_or_default().to_owned())
    }

    /// What stands for the cluster in the lineage.
    pub(super) fn system(&self) -> String {
        system_of(self.client().cluster_id().unwrap_or_default())
    }

    pub(super) async fn topic_names(&self) -> Result<Vec<String>, Problem> {
        Ok(self.metadata(None).await?.topics.iter().map(name_of).collect())
    }

    pub(super) async fn describe(
        &self,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Answers<Description>, Problem> {
        let topics = BTreeSet::from_iter(topics.into_iter().map(|topic| topic.as_ref().to_owned()));
        if topics.is_empty() {
            return Ok(Answers::new());
        }
        let own_part = |all: &Result<Answers<Description>, Problem>| {
            let all = all.as_ref().map_err(Problem::clone)?;
            Ok(topics.iter().filter_map(|topic| Some((topic.clone(), all.get(topic)?.clone()))).collect())
        };
        self.descriptions.join(&topics, |all| self.describe_now(all), own_part).await
    }

    async fn describe_now(&self, topics: BTreeSet<String>) -> Result<Answers<Description>, Problem> {
        let names = Vec::from_iter(topics.iter().map(String::as_str));
        let answer = self.metadata(Some(&names)).await?;
        Ok(answer.topics.iter().map(|topic| (name_of(topic), self.description(topic))).collect())
    }

    fn description(&self, topic: &MetadataResponseTopic) -> Result<Description, Problem> {
        if topic.error_code != 0 {
            let mut problem = refused(&format!("topic {}", name_of(topic)), topic.error_code);
            if problem.reason == ProblemReason::TopicMissing {
                problem.message = format!("topic {} does not exist", name_of(topic));
            }
            return Err(self.located(problem));
        }
        let mut led = vec![false; topic.partitions.len()];
        for partition in topic.partitions.iter().filter(|partition| partition.leader_id.0 >= 0) {
            if let Some(slot) = usize::try_from(partition.partition_index).ok().and_then(|index| led.get_mut(index)) {
                *slot = true;
            }
        }
        let replicas = topic.partitions.iter().map(|partition| partition.replica_nodes.len()).min().unwrap_or(0);
        Ok(Description { id: BASE64_URL_SAFE_NO_PAD.encode(topic.topic_id), led, replicas })
    }

    /// `None` if the topic does not exist.
    pub(super) async fn describe_one(&self, topic: &str) -> Result<Option<Description>, Problem> {
        match self.describe([topic]).await?.remove(topic).transpose() {
            Err(problem) if problem.reason == ProblemReason::TopicMissing => Ok(None),
            other => other,
        }
    }

    pub(super) async fn identify(&self, topics: &BTreeSet<String>) -> Result<TargetIds, Problem> {
        Ok(ids_of(&self.describe(topics).await?))
    }

    /// Each topic's settings that are among `names`, defaults included.
    pub(super) async fn configs(&self, topics: &[&str], names: &[&str]) -> Result<Answers<Configs>, Problem> {
        let names = Vec::from_iter(names.iter().map(|name| (*name).to_owned().into()));
        let resource = |topic: &&str| {
            DescribeConfigsResource::default()
                .with_resource_type(TOPIC_RESOURCE)
                .with_resource_name((*topic).to_owned().into())
                .with_configuration_keys(Some(names.clone()))
        };
        let mut found = Answers::new();
        for topics in topics.chunks(TOPICS_AT_ONCE) {
            let request = DescribeConfigsRequest::default().with_resources(topics.iter().map(resource).collect());
            for result in self.client().ask_any(&request).await.map_err(|failure| self.located(failure))?.results {
                let topic = result.resource_name.to_string();
                let doing = format!("the settings of topic {topic} cannot be read");
                let mut problem = self.located(refused_with(&doing, result.error_code, None));
                if problem.reason == ProblemReason::AccessDenied {
                    problem.message += ": allow DescribeConfigs on it";
                }
                // Not every broker heeds the names.
                let configs = result
                    .configs
                    .iter()
                    .filter(|it| names.contains(&it.name))
                    .filter_map(|it| Some((it.name.to_string(), it.value.as_ref()?.to_string())));
                found.insert(topic, if result.error_code == 0 { Ok(configs.collect()) } else { Err(problem) });
            }
        }
        Ok(found)
    }

    pub(super) async fn configs_of(&self, topic: &str, names: &[&str]) -> Result<Configs, Problem> {
        self.configs(&[topic], names).await?.remove(topic).unwrap_or_else(|| Ok(Configs::new()))
    }
}

fn name_of(topic: &MetadataResponseTopic) -> String {
    topic.name.as_ref().map(|name| name.to_string()).unwrap_or_default()
}

pub(super) fn ids_of(described: &Answers<Description>) -> TargetIds {
    let id = |(topic, found): (&String, &Result<Description, Problem>)| match found {
        Ok(description) => Some((topic.clone(), Some(description.id.clone()))),
        Err(problem) => (problem.reason == ProblemReason::TopicMissing).then(|| (topic.clone(), None)),
    };
    described.iter().filter_map(id).collect()
}

/// Nil if it is none that a broker gave.
pub(super) fn parse_id(id: &str) -> Uuid {
    BASE64_URL_SAFE_NO_PAD.decode(id).ok().and_then(|bytes| Uuid::from_slice(&bytes).ok()).unwrap_or_default()
}

pub(super) fn system_of(cluster_id: &str) -> String {
    format!("kafka:{cluster_id}")
}

/// The partitions of a topic that has `count` of them.
pub(super) fn partitions_of(topic: &str, count: usize) -> impl Iterator<Item = Partition> + use<> {
    let topic: Arc<str> = topic.into();
    (0..).take(count).map(move |index| Partition::new(topic.clone(), index))
}
