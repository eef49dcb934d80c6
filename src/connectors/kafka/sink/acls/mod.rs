//! `syncAcls`: keeps the ACLs of the targets and of the synced groups in step with the source's.

mod plan;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Mutex;
use tracing::info;

use self::plan::{Copied, Ledger};
use super::super::cluster::{Acl, Cluster, End, Keyed, Resource, Tail};
use super::super::lineage::LineageTopic;
use super::super::opposite::checkpoint_topic_of;
use crate::api::{GroupSelection, KafkaSinkSpec, SyncAcls, TopicSelection};
use crate::model::{
    Degradation, DegradedReason, Finding, Link, Partition, Problem, ProblemReason, Record, ShardId, Stored,
};
use crate::ports::{Chore, ReportEntry};

/// In the origin's partition.
const KEY_START: &str = "acl/";

#[derive(Serialize, Deserialize)]
struct Entry {
    acl: Acl,
    own: bool,
}

impl Stored for Entry {
    const VERSION: u64 = 1;
}

/// A ledger's entries, by their keys.
#[derive(Default)]
struct Entries(std::collections::BTreeMap<Vec<u8>, Entry>);

impl Entries {
    fn take(&mut self, Record { key, payload, .. }: Record<'_>) {
        let Some(key) = key.filter(|key| key.starts_with(KEY_START.as_bytes())) else { return };
        match payload.and_then(|value| Entry::decode(&value).ok()) {
            Some(entry) => self.0.insert(key.into_owned(), entry),
            None => self.0.remove(&*key),
        };
    }

    async fn read(tail: &mut Tail<Self>, cluster: &Cluster, topic: &str) -> Result<Ledger, Problem> {
        let entries = tail.read_on(cluster, (&Partition::new(topic, 0), End::HighWatermark), Self::take).await?;
        Ok(entries.0.values().map(|entry| (entry.acl.clone(), entry.own)).collect())
    }
}

fn record_of(acl: &Acl, own: Option<bool>) -> Keyed {
    (format!("{KEY_START}{}", json!(acl)).into(), own.map(|own| Entry { acl: acl.clone(), own }.encode()))
}

pub(super) struct Acls {
    sync: SyncAcls,
    sink: KafkaSinkSpec,
    id: String,
    topics: TopicSelection,
    /// These three are the source's and the target's.
    clusters: [Arc<Cluster>; 2],
    lineages: [Arc<LineageTopic>; 2],
    ledgers: Mutex<[Tail<Entries>; 2]>,
}

impl Acls {
    /// `None` unless the spec has `syncAcls`.
    pub(super) fn new(
        sink: &KafkaSinkSpec,
        id: &str,
        topics: TopicSelection,
        clusters: [Arc<Cluster>; 2],
    ) -> Option<Arc<Self>> {
        let (sync, lineages) =
            (sink.sync_acls.clone()?, clusters.each_ref().map(|cluster| LineageTopic::new(cluster, None)));
        Some(Arc::new(Self {
            sync,
            sink: sink.clone(),
            id: id.to_owned(),
            topics,
            clusters,
            lineages,
            ledgers: Mutex::default(),
        }))
    }

    pub(super) async fn check(&self) -> Finding {
        match tokio::try_join!(self.clusters[0].acls(), self.clusters[1].acls()) {
            Ok(_) => {
                Finding::Ok("may read both clusters' ACLs. syncAcls also needs Alter on the target cluster".to_owned())
            }
            Err(problem) => Finding::Note(format!("syncAcls would fail: {problem}")),
        }
    }

    /// Only those that have nothing but their source's records, since their readers are to be that source's.
    async fn mirrored_topics(&self) -> Result<Vec<Copied>, Problem> {
        let links = self.lineages[1].entries().await?.links;
        let is_plain = |link: &Link| {
            link.author.id == self.id
                && link.proposed.is_none()
                && self.topics.includes(&link.source.name)
                && link.target.name == self.sink.topic().replace("{topic}", &link.source.name)
        };
        let (plain, others): (Vec<&Link>, Vec<&Link>) = links.values().partition(|link| is_plain(link));
        let sources =
            BTreeSet::from_iter(plain.iter().map(|link| (&link.target, &link.source.system, &link.source.name)));
        let mixed =
            others.iter().filter(|link| !sources.contains(&(&link.target, &link.source.system, &link.source.name)));
        let mixed = BTreeSet::from_iter(mixed.filter(|link| link.proposed.is_none()).map(|link| &link.target));
        let unmixed = plain.iter().filter(|link| !mixed.contains(&link.target));
        Ok(unmixed.map(|link| (Resource::Topic, link.source.name.clone(), link.target.name.clone())).collect())
    }

    /// A group that has failed over is in the end only on the target.
    async fn synced_groups(&self) -> Result<Vec<Copied>, Problem> {
        let Some(selection) = self.sink.sync_groups.as_ref().and_then(|sync| sync.selection().ok()) else {
            return Ok(Vec::new());
        };
        let mut names = if let GroupSelection::Listed(names) = &selection { names.clone() } else { BTreeSet::new() };
        for cluster in self.clusters.iter().filter(|_| matches!(selection, GroupSelection::Pattern(..))) {
            let listing = cluster.groups().list().await;
            listing.problem.map_or(Ok(()), Err)?;
            names.extend(listing.groups.into_keys().filter(|name| selection.includes(name)));
        }
        // Any client can name a group, and an ACL on this name would be on all.
        Ok(names.into_iter().filter(|name| name != "*").map(|name| (Resource::Group, name.clone(), name)).collect())
    }

    /// Those in the source that are copies of the target's.
    async fn made_by_opposite(&self, tail: &mut Tail<Entries>) -> Result<BTreeSet<Acl>, Problem> {
        let Some(id) = &self.sink.reverse_of else { return Ok(BTreeSet::new()) };
        let (topic, _) = checkpoint_topic_of(id, &self.lineages[0]).await?;
        let ledger = Entries::read(tail, &self.clusters[0], &topic).await?;
        Ok(ledger.into_iter().filter_map(|(acl, is_own)| is_own.then_some(acl)).collect())
    }

    async fn sync(&self) -> Result<(), Problem> {
        let ([source, target], [of_opposite, own]) = (&self.clusters, &mut *self.ledgers.lock().await);
        let (topic, is_two_way) = (self.sink.checkpoint_topic(&self.id), self.sink.reverse_of.is_some());
        if source.id().await? == target.id().await? && self.sink.sync_groups.is_some() {
            return Err(Problem::new(
                ProblemReason::RequestRefused,
                "within one cluster, a group's ACLs would be their own source: remove syncGroups or syncAcls",
            ));
        }
        let copied = [self.mirrored_topics().await?, self.synced_groups().await?].concat();
        // Read on both sides of the ACLs, since the opposite may be making or deleting one.
        let mut copies = self.made_by_opposite(of_opposite).await?;
        let mut rules = source.acls().await?;
        copies.append(&mut self.made_by_opposite(of_opposite).await?);
        rules.retain(|rule| rule.is_prefix || !copies.contains(&rule.acl));

        let wanted = plan::wanted(&rules, &copied, self.sync.write.unwrap_or(is_two_way));
        let present = target.acls().await?.into_iter().filter(|rule| !rule.is_prefix).map(|rule| rule.acl).collect();
        let plan = plan::plan(&wanted, &present, &Entries::read(own, target, &topic).await?, is_two_way);
        let store = async |records: Vec<Keyed>| match records.is_empty() {
            true => Ok(()),
            false => target.append(&Partition::new(topic.as_str(), 0), &records).await,
        };
        store(plan.noted.iter().map(|(acl, is_own)| record_of(acl, Some(*is_own))).collect()).await?;
        target.create_acls(&plan.created).await?;
        target.delete_acls(&plan.deleted).await?;
        if !plan.created.is_empty() || !plan.deleted.is_empty() {
            info!("syncAcls has created {} ACLs and deleted {}", plan.created.len(), plan.deleted.len());
        }
        store(plan.forgotten.iter().map(|acl| record_of(acl, None)).collect()).await
    }
}

#[async_trait]
impl Chore for Acls {
    fn name(&self) -> &'static str {
        "syncAcls"
    }

    fn interval(&self) -> Duration {
        self.sync.interval()
    }

    /// One process is enough.
    async fn round(&self, held: &BTreeSet<ShardId>) -> (Vec<Degradation>, ReportEntry) {
        let failure = if held.contains(&ShardId(0)) { self.sync().await.err() } else { None };
        let degraded =
            failure.map(|problem| Degradation::new(DegradedReason::SyncFailing, format!("syncAcls: {problem}")));
        (Vec::from_iter(degraded), Box::new(|_| {}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_entry_opens_whole() {
        let stored = include_bytes!("../../../../../e2e/fixtures/acl-v1.json");
        let Entry { acl, own } = Entry::decode(stored).unwrap();
        assert_eq!(record_of(&acl, Some(own)).1.unwrap(), stored.trim_ascii());
    }
}
