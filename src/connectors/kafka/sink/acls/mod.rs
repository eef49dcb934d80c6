//! `syncAcls`: keeps the ACLs of the targets and of the synced groups in step with the source's.

mod plan;

use std::collections::{BTreeMap, BTreeSet};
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
    Degradation, DegradedReason, Finding, Link, Partition, Problem, ProblemReason, Record, ShardId, Stored, TopicShape,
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
struct Entries(BTreeMap<Vec<u8>, Entry>);

type TailsByTopic = BTreeMap<String, Tail<Entries>>;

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
    /// These two are the source's and the target's.
    clusters: [Arc<Cluster>; 2],
    lineages: [Arc<LineageTopic>; 2],
    /// Its own, and those in the source.
    ledgers: Mutex<(Tail<Entries>, TailsByTopic)>,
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

    /// Only those that have nothing but their source's records, since their readers are to be that source's. `None` while the
    /// lineage has nothing of this pipeline's, as after its deletion.
    async fn mirrored_topics(&self) -> Result<Option<Vec<Copied>>, Problem> {
        let links = self.lineages[1].entries().await?.links;
        let own = links.values().filter(|link| link.author.id == self.id && link.proposed.is_none());
        let ids = self.clusters[1].identify(&own.map(|link| link.target.name.clone()).collect()).await?;
        if ids.is_empty() {
            return Ok(None);
        }
        let is_live = |link: &&Link| {
            ids.get(&link.target.name).is_some_and(|id| !TopicShape::has_changed(&link.target.id, id.as_deref()))
        };
        let is_plain = |link: &Link| {
            link.author.id == self.id
                && link.proposed.is_none()
                && self.topics.includes(&link.source.name)
                && link.target.name == self.sink.topic().replace("{topic}", &link.source.name)
        };
        let (plain, others): (Vec<&Link>, Vec<&Link>) = links.values().filter(is_live).partition(|link| is_plain(link));
        let sources =
            BTreeSet::from_iter(plain.iter().map(|link| (&link.target, &link.source.system, &link.source.name)));
        let mixed =
            others.iter().filter(|link| !sources.contains(&(&link.target, &link.source.system, &link.source.name)));
        let mixed = BTreeSet::from_iter(mixed.filter(|link| link.proposed.is_none()).map(|link| &link.target));
        let unmixed = plain.iter().filter(|link| !mixed.contains(&link.target));
        Ok(Some(unmixed.map(|link| (Resource::Topic, link.source.name.clone(), link.target.name.clone())).collect()))
    }

    /// A group that has failed over is in the end only in the ledger.
    async fn synced_groups(&self, ledger: &Ledger) -> Result<Vec<Copied>, Problem> {
        let Some(selection) = self.sink.sync_groups.as_ref().and_then(|sync| sync.selection().ok()) else {
            return Ok(Vec::new());
        };
        let mut names = if let GroupSelection::Listed(names) = &selection { names.clone() } else { BTreeSet::new() };
        if matches!(selection, GroupSelection::Pattern(..)) {
            let listing = self.clusters[0].groups().list().await;
            listing.problem.map_or(Ok(()), Err)?;
            let earlier = ledger.keys().filter(|acl| acl.resource == Resource::Group).map(|acl| acl.name.clone());
            names.extend(listing.groups.into_keys().chain(earlier).filter(|name| selection.includes(name)));
        }
        // Any client can name a group, and an ACL on this name would be on all.
        Ok(names.into_iter().filter(|name| name != "*").map(|name| (Resource::Group, name.clone(), name)).collect())
    }

    /// Those in the source that are copies of the target's. Another two-way mirror may sync the same group.
    async fn copies_in_source(&self, tails: &mut TailsByTopic) -> Result<BTreeSet<Acl>, Problem> {
        let (Some(id), mut copies) = (&self.sink.reverse_of, BTreeSet::new()) else { return Ok(BTreeSet::new()) };
        let ((of_opposite, _), links) =
            (checkpoint_topic_of(id, &self.lineages[0]).await?, self.lineages[0].entries().await?.links);
        let returning = links.values().filter(|link| link.source.system == self.clusters[1].system());
        let topics = BTreeSet::from_iter(
            returning.filter_map(|link| link.author.address.strip_prefix("topic ")).chain([&*of_opposite]),
        );
        tails.retain(|topic, _| topics.contains(topic.as_str()));
        for topic in topics {
            match Entries::read(tails.entry(topic.to_owned()).or_default(), &self.clusters[0], topic).await {
                Err(problem) if problem.reason.is_refusal() && topic != of_opposite => {}
                ledger => copies.extend(ledger?.into_iter().filter_map(|(acl, is_own)| is_own.then_some(acl))),
            }
        }
        Ok(copies)
    }

    async fn sync(&self) -> Result<(), Problem> {
        let ([source, target], (own, others)) = (&self.clusters, &mut *self.ledgers.lock().await);
        let (topic, is_two_way) = (self.sink.checkpoint_topic(&self.id), self.sink.reverse_of.is_some());
        if source.id().await? == target.id().await? && self.sink.sync_groups.is_some() {
            return Err(Problem::new(
                ProblemReason::RequestRefused,
                "within one cluster, a group's ACLs would be their own source: remove syncGroups or syncAcls",
            ));
        }
        let Some(topics) = self.mirrored_topics().await? else { return Ok(()) };
        let ledger = Entries::read(own, target, &topic).await?;
        let copied = [topics, self.synced_groups(&ledger).await?].concat();
        // Read on both sides of the ACLs, since the opposite may be making or deleting one.
        let mut copies = self.copies_in_source(others).await?;
        let mut rules = source.acls().await?;
        copies.append(&mut self.copies_in_source(others).await?);
        rules.retain(|rule| rule.is_prefix || !copies.contains(&rule.acl));

        let mut wanted = plan::wanted(&rules, &copied, self.sync.write.unwrap_or(is_two_way));
        wanted.extend(plan::lasting_denials(&ledger, &copied));
        let present = target.acls().await?.into_iter().filter(|rule| !rule.is_prefix).map(|rule| rule.acl).collect();
        let plan = plan::plan(&wanted, &present, &ledger, is_two_way);
        let store = async |records: Vec<Keyed>| match records.is_empty() {
            true => Ok(()),
            false => target.append(&Partition::new(topic.as_str(), 0), &records).await,
        };
        store(plan.noted.iter().map(|(acl, is_own)| record_of(acl, Some(*is_own))).collect()).await?;
        if let Err(problem) = target.create_acls(&plan.created).await {
            // None was made, so one that a person makes instead is theirs.
            if problem.reason == ProblemReason::AccessDenied {
                store(plan.created.iter().map(|acl| record_of(acl, None)).collect()).await?;
            }
            return Err(problem);
        }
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
