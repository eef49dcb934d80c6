//! Consumer failover. Each shard commits a map of offsets with its records, and a sync translates groups' offsets by it.

mod acks;
mod log_ends;
mod map;
mod map_reader;
mod map_writer;
mod placement;
mod runs;
mod stored_maps;
mod streams;
mod sync;
#[cfg(test)]
mod tests;
mod translation;
mod two_way;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

pub(super) use self::acks::Acks;
use self::map_reader::OppositeMaps;
pub(super) use self::map_writer::MapWriter;
pub(super) use self::placement::{Placer, check_movable};
use self::stored_maps::Maps;
pub(super) use self::stored_maps::{PREFIX, pack};
use self::sync::Syncer;
use super::super::cluster::Cluster;
use super::super::settings::ClientSettings;
use crate::api::{KafkaSinkSpec, KafkaSourceSpec, Secrets, SyncGroups};
use crate::model::{
    Degradation, DegradedReason, Finding, GroupState, GroupsReport, Partition, Problem, ProblemReason, ShardId,
    ShardMap, counted,
};
use crate::ports::{Chore, ReportEntry};

/// A shard's maps, and what lives for as long as the writer that committed them.
type Published = (Weak<Acks>, Arc<Maps>);

pub(super) struct Groups {
    spec: KafkaSinkSpec,
    sync: SyncGroups,
    cluster: Arc<Cluster>,
    map: Mutex<Arc<ShardMap>>,
    /// A writer's maps stay true after it has been fenced. They only lack what came later.
    committed: Mutex<BTreeMap<ShardId, Published>>,
    syncer: OnceLock<tokio::sync::Mutex<Syncer>>,
}

impl Groups {
    /// `None` unless the spec has `syncGroups`.
    pub(super) fn new(spec: &KafkaSinkSpec, cluster: &Arc<Cluster>, shards: u16) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            sync: spec.sync_groups.clone()?,
            spec: spec.clone(),
            cluster: Arc::clone(cluster),
            map: Mutex::new(ShardMap::hashed(shards).into()),
            committed: Mutex::default(),
            syncer: OnceLock::new(),
        }))
    }

    pub(super) fn adopt(&self, map: &Arc<ShardMap>) {
        *self.map.lock() = Arc::clone(map);
        self.committed.lock().clear();
    }

    fn map(&self) -> Arc<ShardMap> {
        Arc::clone(&self.map.lock())
    }

    pub(super) fn follow(&self, source: &KafkaSourceSpec, id: &str, secrets: &dyn Secrets) -> Result<(), Problem> {
        let invalid = |error: regex::Error| Problem::new(ProblemReason::InvalidSpec, error.to_string());
        let (settings, own_group) =
            (ClientSettings::new("source", source.connection(), source.client, secrets)?, source.consumer_group(id));
        let source_cluster = Cluster::new(settings);
        let syncer = Syncer {
            selection: self.sync.selection().map_err(invalid)?,
            topics: source.selection().map_err(invalid)?,
            own_group,
            source: source_cluster.groups(),
            target: self.cluster.groups(),
            opposite: self.spec.reverse_of.as_ref().map(|id| OppositeMaps::new(id, &source_cluster)),
            source_cluster,
            known: BTreeMap::new(),
            problem: None,
            epochs: BTreeMap::new(),
            epoch_ends: BTreeMap::new(),
        };
        self.syncer.get_or_init(|| syncer.into());
        Ok(())
    }

    /// Whether the groups may be read on the source and committed on the target.
    pub(super) async fn check(&self) -> Result<Vec<Finding>, Problem> {
        let Some(syncer) = self.syncer.get() else { return Ok(Vec::new()) };
        let (syncer, mut findings, mut synced) = (&mut *syncer.lock().await, Vec::new(), Vec::new());
        let failing = |why: String| Finding::Note(format!("syncGroups would fail: {why}"));
        let listing = syncer.source.list().await;
        findings.extend(listing.problem.map(|problem| failing(problem.message)));
        let mut groups =
            BTreeSet::from_iter(listing.groups.into_keys().chain(self.sync.groups.clone().unwrap_or_default()));
        groups.retain(|group| syncer.selection.includes(group) && *group != syncer.own_group);
        for group in groups {
            match syncer.source.offsets(&group).await {
                Err(problem) => findings.push(failing(format!("group {group}: {problem}"))),
                Ok(_) if self.cluster.may_commit_for(&group).await? => synced.push(group),
                Ok(_) => {
                    findings.push(failing(format!("{}: allow Read on group {group}", self.cluster.settings.place)))
                }
            }
        }
        findings.push(match synced.is_empty() {
            true => Finding::Note(
                "syncGroups has no group that it can sync now, so the Pipeline would be Degraded".to_owned(),
            ),
            false => Finding::Ok(format!("would sync {}", counted("consumer group", synced))),
        });
        Ok(findings)
    }

    async fn sync(&self, held: &BTreeSet<ShardId>) -> GroupsReport {
        let shards: BTreeSet<ShardId> = {
            let mut committed = self.committed.lock();
            committed.retain(|shard, (writer, _)| held.contains(shard) || writer.strong_count() > 0);
            committed.keys().filter(|shard| held.contains(shard)).copied().collect()
        };
        match self.syncer.get() {
            _ if shards.is_empty() => GroupsReport::default(),
            Some(syncer) => syncer.lock().await.round(self, &shards).await,
            None => {
                let problem = Some("the sink has not been told of its source: call with_groups_of".to_owned());
                GroupsReport { shards, problem, ..GroupsReport::default() }
            }
        }
    }

    fn maps(&self, shards: &BTreeSet<ShardId>) -> BTreeMap<ShardId, Arc<Maps>> {
        let committed = self.committed.lock();
        shards.iter().filter_map(|shard| Some((*shard, Arc::clone(&committed.get(shard)?.1)))).collect()
    }

    fn target_of(&self, source: &Partition) -> Partition {
        Partition::new(self.spec.topic().replace("{topic}", &source.topic), source.index)
    }
}

/// Moves consumer groups to where they are in the source, within the shards that are held.
#[async_trait]
impl Chore for Groups {
    fn name(&self) -> &'static str {
        "syncGroups"
    }

    fn interval(&self) -> Duration {
        self.sync.interval()
    }

    async fn round(&self, held: &BTreeSet<ShardId>) -> (Vec<Degradation>, ReportEntry) {
        let found = self.sync(held).await;
        let failing = found.groups.iter().find(|group| group.state == GroupState::Failing);
        let cause =
            failing.map(|group| format!("group {:?}: {}", group.name, group.message.as_deref().unwrap_or_default()));
        let degraded = |cause| Degradation::new(DegradedReason::SyncFailing, format!("syncGroups: {cause}"));
        (Vec::from_iter(cause.or(found.problem.clone()).map(degraded)), Box::new(|report| report.groups = Some(found)))
    }
}
