//! Sends one shard's rows to their tables, and commits the files.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::super::layout::Layout;
use super::super::protocol::PendingFile;
use super::super::writer::Filer;
use super::files::{SealedTableFiles, TableFiles};
use super::protocol::{Obstacles, TableCommitter};
use super::tables::Tables;
use crate::connectors::s3::bucket::Bucket;
use crate::model::{Partition, Problem, ProblemReason, Rows, SinkState};
use crate::ports::{Commit, CommitOutcome, Parcel, Room, Sealed, SinkWriter, WriteError};

const RETRY_INTERVAL: Duration = Duration::from_secs(3);

pub(super) struct TableWriter {
    tables: Arc<Tables>,
    files: TableFiles,
    /// Takes the dead letters and the tombstones.
    filer: Filer,
    commits: Arc<Commits>,
    retrying: Option<AbortOnDropHandle<()>>,
}

struct Commits {
    committer: tokio::sync::Mutex<TableCommitter<Bucket, Tables>>,
    /// The committer's, for those who cannot wait for it.
    obstacles: Arc<Mutex<Obstacles>>,
    /// Why the shard must be opened again.
    failure: Mutex<Option<Problem>>,
}

impl TableWriter {
    pub(super) fn new(
        tables: &Arc<Tables>,
        sizes: &Arc<Layout>,
        filer: Filer,
        committer: TableCommitter<Bucket, Tables>,
    ) -> Self {
        let obstacles = tables.heed(committer.obstacles.clone());
        let commits = Arc::new(Commits { committer: committer.into(), obstacles, failure: Mutex::default() });
        Self { tables: Arc::clone(tables), files: TableFiles::new(tables, sizes), filer, commits, retrying: None }
    }

    fn add_rows(
        &mut self,
        Rows { version, batch, outputs, dropped_fields, rescued_values }: &Rows<'_>,
    ) -> Result<(), Problem> {
        let Some(table) = outputs.first().map(|first| self.tables.spec.table_for(first.destination())) else {
            return Ok(());
        };
        let layout = self.tables.named(&table).layout(version).ok_or_else(|| changed(&table))?;
        self.filer.left_out.fields += dropped_fields;
        self.filer.left_out.rescued_values += rescued_values;
        self.files.add(&layout, batch)
    }
}

fn changed(table: &str) -> Problem {
    Problem::new(ProblemReason::Retrying, format!("table {table} has changed while rows were on their way to it"))
}

impl Commits {
    async fn commit(&self, rows: SealedTableFiles, letters: Vec<PendingFile>, with: Commit) -> CommitOutcome {
        let appends = rows.store().await.and_then(|appends| {
            let stray = appends.iter().find(|append| with.target_ids.get(&append.table) != Some(&append.table_id));
            stray.map(|append| changed(&append.table)).map_or(Ok(appends), Err)
        });
        let mut committer = self.committer.lock().await;
        let failure = self.failure.lock().clone();
        let outcome = match failure.map_or(appends, Err) {
            Ok(appends) => committer.commit(letters, appends, &with.document).await,
            Err(problem) => CommitOutcome::NotCommitted(problem, None),
        };
        self.obstacles.lock().clone_from(&committer.obstacles);
        outcome
    }

    async fn keep_publishing(self: Arc<Self>) {
        while self.failure.lock().is_none() {
            tokio::time::sleep(RETRY_INTERVAL).await;
            let mut committer = self.committer.lock().await;
            let failure = committer.publish().await.err();
            // Only an opening raises the incident.
            let loss = committer.obstacles.values().find(|obstacle| !obstacle.lost.is_empty());
            *self.failure.lock() = failure.or(loss.map(|obstacle| obstacle.problem.clone()));
            self.obstacles.lock().clone_from(&committer.obstacles);
        }
    }
}

#[async_trait]
impl SinkWriter for TableWriter {
    async fn claimed(&mut self, epoch: u64, state: &SinkState) {
        self.filer.claimed(epoch, state).await;
        // A commit that leaves files behind closes its writer, so only one that begins with some has any.
        if self.unpublished().is_some() {
            self.retrying = Some(AbortOnDropHandle::new(tokio::spawn(Arc::clone(&self.commits).keep_publishing())));
        }
    }

    fn room(&mut self) -> Result<Room, WriteError> {
        self.commits.failure.lock().clone().map_or(Ok(()), Err)?;
        Ok(match (self.files.room()?, self.filer.room()?) {
            (Room::AfterCommit, _) => Room::AfterCommit,
            (_, of_letters) => of_letters,
        })
    }

    fn unpublished(&self) -> Option<Problem> {
        self.commits.obstacles.lock().values().next().map(|obstacle| obstacle.problem.clone())
    }

    fn write(&mut self, _lane: &Partition, parcel: Parcel<'_>) -> Result<(), WriteError> {
        match parcel {
            Parcel::Rows(rows) => Ok(self.add_rows(rows)?),
            other => self.filer.write(other),
        }
    }

    fn seal(&mut self) -> Sealed {
        let (rows, commits) = (self.files.seal(), Arc::clone(&self.commits));
        self.filer.seal(move |letters, with| async move { commits.commit(rows, letters, with).await })
    }
}
