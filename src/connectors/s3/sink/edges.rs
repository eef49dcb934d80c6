//! The sink's directories, as the runtime checks them, and the upkeep of its stored state.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use super::super::bucket::Bucket;
use super::super::coverage::{self, NOTE_NAME};
use super::super::lineage;
use super::super::store::ObjectStore;
use super::layout::Layout;
use super::protocol::{SlotKeys, is_lasting_state};
use super::retention::Retention;
use super::segments;
use crate::api::FileFormat;
use crate::model::{
    Coverage, Degradation, DegradedReason, Link, Links, Partition, Problem, ShardId, ShardMap, Slot, TopicShape,
};
use crate::ports::{CoverageLog, Lineage, Route, SegmentStore, Slots, StoredSegments, Supply, TargetIds, Targets};

/// A lifecycle rule counts whole days, and at least one.
const REFRESH_AGE: SignedDuration = SignedDuration::from_hours(6);
const REFRESH_INTERVAL: Duration = Duration::from_secs(3600);
/// A first run looks no further for files of its own.
const PAGES_SEARCHED: usize = 10;

pub(super) struct Directories {
    pub(super) layout: Arc<Layout>,
    pub(super) state_prefix: String,
    pub(super) lineage_key: String,
    pub(super) refreshed: Mutex<Option<Instant>>,
    pub(super) retention: Option<Arc<Retention>>,
}

impl Directories {
    fn bucket(&self) -> &Bucket {
        &self.layout.staging.bucket
    }

    /// Writes old objects again as they are, so that no expiry rule takes them. The condition keeps that from undoing a write.
    async fn refresh(&self, prefix: &str) -> Result<(), Problem> {
        let bucket = self.bucket();
        let young = (Timestamp::now() - REFRESH_AGE).as_millisecond();
        for entry in bucket
            .list_all(prefix)
            .await?
            .iter()
            .filter(|it| it.modified_millis < young && is_lasting_state(&it.key[prefix.len()..]))
        {
            if let Some((bytes, etag)) = bucket.get(&entry.key).await? {
                bucket.put_if(&entry.key, bytes, &Some(etag)).await?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl SegmentStore for Directories {
    async fn read(&self, slot: Slot, wanted: &BTreeSet<String>) -> Result<StoredSegments, Problem> {
        segments::read(self.bucket(), &SlotKeys::new(&self.state_prefix, slot), wanted).await
    }
}

impl Slots for Directories {
    fn adopt(&self, map: &Arc<ShardMap>) {
        self.layout.generation.store(map.generation, Ordering::Relaxed);
    }

    /// A chain is kept under its directory, which ends in its topic and its partition.
    fn partition_of(&self, key: &str) -> Option<Partition> {
        let mut parts = key.strip_suffix('/')?.rsplit('/');
        let index = parts.next()?.parse().ok()?;
        Some(Partition::new(parts.next()?, index))
    }
}

#[async_trait]
impl CoverageLog for Directories {
    async fn record(&self, shard: ShardId, coverage: Vec<Coverage>) -> Result<(), Problem> {
        let key = format!("{}{shard}/{NOTE_NAME}", self.state_prefix);
        coverage::record(self.bucket(), &key, &self.layout.prefix, coverage).await
    }
}

#[async_trait]
impl Lineage for Directories {
    async fn links(&self) -> Result<Arc<Links>, Problem> {
        Ok(Arc::new(lineage::read(self.bucket(), &self.lineage_key).await?.0))
    }

    async fn identify(&self, names: BTreeSet<String>) -> Result<TargetIds, Problem> {
        Ok(lineage::identify(names))
    }
}

#[async_trait]
impl Targets for Directories {
    fn address(&self) -> String {
        self.state_prefix.clone()
    }

    /// A backup's target is its whole prefix, since a restore takes all that is there.
    fn link_for(&self, topic: &str, chosen: Option<&str>) -> Option<Link> {
        let Layout { prefix, path, format, .. } = &*self.layout;
        let is_exclusive = *format == FileFormat::Envelope;
        let directory = || if is_exclusive { prefix.clone() } else { format!("{prefix}{}", path.root_for(topic)) };
        chosen.is_none().then(|| Link {
            target: lineage::place(&self.bucket().settings.bucket, directory()),
            format: format!("{format:?}"),
            is_exclusive,
            ..Link::default()
        })
    }

    async fn provide(&self, route: &Route, shape: &TopicShape) -> Result<String, Problem> {
        self.layout.shapes.lock().insert(route.topic.clone(), shape.clone());
        Ok(String::new())
    }

    async fn has_own_output(&self) -> Result<bool, Problem> {
        let (Layout { prefix, signature, .. }, mut token) = (&*self.layout, None);
        for _ in 0..PAGES_SEARCHED {
            let page = self.bucket().list(prefix, None, token).await?;
            let mut names = page.entries.iter().filter_map(|entry| entry.key.rsplit('/').next());
            if names.any(|name| name.contains(&format!("-{signature}"))) {
                return Ok(true);
            }
            token = page.next;
            if token.is_none() {
                break;
            }
        }
        Ok(false)
    }

    async fn record(&self, changes: Vec<(String, Option<Link>)>) -> Result<(), Problem> {
        lineage::record(self.bucket(), &self.lineage_key, &changes).await
    }

    async fn maintain(&self, supplies: &[Supply]) -> Result<Vec<Degradation>, Problem> {
        if let Some(retention) = &self.retention {
            retention.note(supplies);
        }
        let mut found = Vec::from_iter(self.bucket().kept_copies());
        if self.refreshed.lock().is_some_and(|last| last.elapsed() < REFRESH_INTERVAL) {
            return Ok(found);
        }
        if let Err(problem) = self.refresh(&self.state_prefix).await {
            let message =
                format!("an expiry rule could remove the checkpoints, since they cannot be written again: {problem}");
            found.push(Degradation::new(DegradedReason::StateAtRisk, message));
            return Ok(found);
        }
        *self.refreshed.lock() = Some(Instant::now());
        self.refresh(&self.lineage_key).await.map(|()| found)
    }
}
