//! Reads the consumer groups that a backup keeps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::cluster::Cluster;
use super::native::GroupClient;
use super::settings::ClientSettings;
use crate::api::{GroupNames, KafkaSourceSpec, Secrets, TopicSelection};
use crate::model::{GroupOffsets, Problem, ProblemReason};
use crate::ports::{GroupReader, TargetIds};

pub(crate) struct SourceGroups {
    cluster: Arc<Cluster>,
    /// With the topics' ids, as they were last seen.
    client: Mutex<(GroupClient, TargetIds)>,
    names: GroupNames,
    own_group: String,
    topics: TopicSelection,
}

impl SourceGroups {
    pub(crate) fn new(
        source: &KafkaSourceSpec,
        id: &str,
        names: &[String],
        secrets: &dyn Secrets,
    ) -> Result<Self, Problem> {
        let invalid = |error: regex::Error| Problem::new(ProblemReason::InvalidSpec, error.to_string());
        let cluster = Cluster::new(ClientSettings::new("source", source.connection(), source.client, secrets)?);
        Ok(Self {
            client: (cluster.groups(), TargetIds::new()).into(),
            cluster,
            names: GroupNames::new(names).map_err(invalid)?,
            own_group: source.consumer_group(id),
            topics: source.selection().map_err(invalid)?,
        })
    }

    async fn offsets_of(&self, client: &mut GroupClient, group: &str) -> Result<Vec<GroupOffsets>, Problem> {
        let mut by_topic = BTreeMap::<String, GroupOffsets>::new();
        for (partition, commit) in
            client.offsets(group).await?.into_iter().filter(|(it, _)| self.topics.includes(&it.topic))
        {
            let entry = by_topic.entry(partition.topic.to_string()).or_default();
            entry.offsets.insert(partition.index, commit.offset);
            entry.metadata.extend((!commit.metadata.is_empty()).then_some((partition.index, commit.metadata)));
        }
        Ok(by_topic
            .into_iter()
            .map(|(topic, entry)| GroupOffsets { group: group.to_owned(), topic, ..entry })
            .collect())
    }

    /// Offsets count only between two sightings of their topic's id, since it may be created again. Says whether all did.
    async fn read_once(&self) -> (Vec<GroupOffsets>, Option<Problem>, bool) {
        let (client, earlier_ids) = &mut *self.client.lock().await;
        client.begin_round();
        let listing = client.list().await;
        let (mut found, mut problem) = (Vec::new(), listing.problem);
        let groups = listing.groups.keys().filter(|group| **group != self.own_group && self.names.includes(group));
        let groups = BTreeSet::from_iter(groups.map(String::as_str));
        for group in &groups {
            match self.offsets_of(client, group).await {
                Ok(offsets) => found.extend(offsets),
                Err(failure) => problem = problem.or(Some(failure.at(format_args!("group {group:?}")))),
            }
        }
        let ids = match self.cluster.identify(&found.iter().map(|entry| entry.topic.clone()).collect()).await {
            Ok(ids) => ids,
            Err(failure) => return (Vec::new(), Some(failure), true),
        };
        let earlier = std::mem::replace(earlier_ids, ids.clone());
        let with_id = |entry: GroupOffsets| {
            let id = ids.get(&entry.topic).filter(|id| earlier.get(&entry.topic) == Some(id))?;
            Some(GroupOffsets { topic_id: id.clone()?, ..entry })
        };
        let unmatched = self.names.unmatched(&groups).map(|name| {
            self.cluster.problem(
                ProblemReason::RequestRefused,
                format!("no group that this login may describe matches {name:?}"),
            )
        });
        (found.into_iter().filter_map(with_id).collect(), problem.or(unmatched), earlier == ids)
    }
}

#[async_trait]
impl GroupReader for SourceGroups {
    async fn read(&self) -> (Vec<GroupOffsets>, Option<Problem>) {
        let (found, problem, _) = match self.read_once().await {
            (.., false) => self.read_once().await,
            whole => whole,
        };
        (found, problem)
    }
}
