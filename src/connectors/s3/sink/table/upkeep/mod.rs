//! Keeps tables quick to read and to commit to. Each step is a commit that holds only if the table is as it was seen, so
//! it is safe beside any other engine's.

mod compaction;
pub(super) mod expiry;
mod rewrite;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::super::layout::Layout;
use super::definition;
use super::loaded::LoadedTable;
use super::tables::{KnownTable, Tables};
use crate::model::{Degradation, DegradedReason, Problem, ShardId};
use crate::ports::{Chore, ReportEntry};

const INTERVAL: Duration = Duration::from_secs(10);
/// A step that fails may have read and written much, so it is not repeated soon.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);
/// Each takes up to 1 KB of metadata, of which Glue allows 20 MB.
const MANY_SNAPSHOTS: usize = 10_000;
/// An outage, or a conflict, is worth telling only if it lasts.
const FAILURES_BORNE: u32 = 5;

pub(super) struct Upkeep {
    tables: Arc<Tables>,
    sizes: Arc<Layout>,
    /// By table.
    progress: Mutex<BTreeMap<String, Progress>>,
}

#[derive(Clone, Default)]
struct Progress {
    /// The snapshot in which nothing was left to rewrite.
    examined: Option<i64>,
    /// The latest, when it was, and how many there have been in a row.
    failure: Option<(Problem, Instant, u32)>,
}

impl Upkeep {
    pub(super) fn new(tables: &Arc<Tables>, sizes: &Arc<Layout>) -> Self {
        Self { tables: Arc::clone(tables), sizes: Arc::clone(sizes), progress: Mutex::default() }
    }

    /// One process at a time is enough: the one that has the shard that appended last.
    fn is_due(&self, table: &LoadedTable, held: &BTreeSet<ShardId>) -> bool {
        let latest = table.marks().into_iter().max_by_key(|(_, placed)| placed.sequence);
        self.tables.spec.upkeep.and_then(|upkeep| upkeep.enabled).unwrap_or(table.is_created_here())
            && latest.is_some_and(|(shard, _)| held.contains(&shard))
            && !table.has_open_rollback()
    }

    async fn tend(
        &self,
        known: &KnownTable,
        table: &Arc<LoadedTable>,
        examined: &mut Option<i64>,
    ) -> Result<(), Problem> {
        let current = table.metadata.current_snapshot_id();
        let rewritten = match *examined == current {
            true => Ok(()),
            false => rewrite::rewrite(&self.tables, known, table, &self.sizes).await.map(|()| *examined = current),
        };
        expiry::expire(&self.tables, known).await.and(rewritten)
    }

    fn complaints(&self, table: &LoadedTable, progress: &Progress) -> Vec<String> {
        let (name, terms) = (&table.name, self.tables.spec.partition_terms());
        let awaited = definition::awaited(table, &terms).map(|term| {
            let column = term.path.join(".");
            format!("table {name} is not partitioned by {column}, since no record has had a value that suits that. Check partitionBy")
        });
        let failure = progress
            .failure
            .as_ref()
            .filter(|(problem, _, count)| !problem.reason.is_outage() || *count >= FAILURES_BORNE);
        let failure = failure.map(|(problem, ..)| format!("the upkeep of table {name} fails: {problem}"));
        let growth = (table.metadata.snapshots().len() > MANY_SNAPSHOTS).then(|| {
            format!("table {name} has over {MANY_SNAPSHOTS} snapshots, which slows every commit. Have them expire sooner, with its property history.expire.max-snapshot-age-ms, or raise checkpoint.interval")
        });
        awaited.chain(failure).chain(growth).collect()
    }
}

#[async_trait]
impl Chore for Upkeep {
    fn name(&self) -> &'static str {
        "table upkeep"
    }

    fn interval(&self) -> Duration {
        INTERVAL
    }

    async fn round(&self, held: &BTreeSet<ShardId>) -> (Vec<Degradation>, ReportEntry) {
        let mut complaints = Vec::new();
        for known in self.tables.all() {
            let Some(table) = known.last_loaded() else { continue };
            let mut progress = self.progress.lock().get(&known.name).cloned().unwrap_or_default();
            let may_try = |(problem, at, count): &(Problem, Instant, u32)| {
                (problem.reason.is_outage() && *count < FAILURES_BORNE) || at.elapsed() >= PAUSE_AFTER_FAILURE
            };
            if !self.is_due(&table, held) {
                progress.failure = None;
            } else if progress.failure.as_ref().is_none_or(may_try) {
                let count = progress.failure.take().map_or(1, |(.., count)| count.saturating_add(1));
                let failure = self.tend(&known, &table, &mut progress.examined).await.err();
                progress.failure = failure.map(|problem| (problem, Instant::now(), count));
            }
            complaints.extend(self.complaints(&table, &progress));
            self.progress.lock().insert(known.name.clone(), progress);
        }
        let degraded = complaints.into_iter().map(|message| Degradation::new(DegradedReason::TableNeedsCare, message));
        (degraded.collect(), Box::new(|_| {}))
    }
}
