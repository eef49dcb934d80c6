//! The commit protocol's steps, on a REST catalog.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::Operation;
use serde_json::json;
use tokio::sync::OwnedMutexGuard;
use tracing::warn;

use super::data_file::TableFile;
use super::loaded::{LoadedTable, PlacedMark, unusable};
use super::protocol::{Append, Catalog, Head};
use super::snapshots::{self, Change, Entry};
use super::tables::Tables;
use crate::model::{Problem, ShardId};

const CONCURRENT_LOOKS: usize = 16;
const PAUSE_STEP: Duration = Duration::from_millis(100);

#[async_trait]
impl Catalog for Tables {
    type Base = Arc<LoadedTable>;
    type Turn = OwnedMutexGuard<()>;

    async fn turn(&self, table: &str, attempt: u32) -> Self::Turn {
        if attempt > 0 {
            tokio::time::sleep((PAUSE_STEP * attempt).mul_f32(fastrand::f32())).await;
        }
        Arc::clone(&self.named(table).turn).lock_owned().await
    }

    /// A mark that has been removed is put back from the snapshot that set it.
    async fn head(&self, name: &str, shard: ShardId) -> Result<Option<Head<Self::Base>>, Problem> {
        let known = self.named(name);
        let mut table = self.load(&known).await?;
        if let Some((found, placed)) = table.as_ref().and_then(|table| Some((table, table.dropped_mark(shard)?))) {
            self.catalog.commit(name, found.requirements().into(), json!([found.marking(shard, &placed)])).await?;
            table = self.load(&known).await?;
            let property = self.names.mark(shard);
            if table.as_ref().is_some_and(|table| table.dropped_mark(shard).is_some()) {
                let cause = format!(
                    "the catalog drops its property {property}, without which rows could be doubled. Have the catalog keep properties that start with `penstock.`"
                );
                return Err(unusable(name, cause));
            }
            warn!("table {name} had lost its property {property}, which has been put back");
        }
        Ok(table.map(|base| Head { id: base.id(), mark: base.marks().remove(&shard).map(|placed| placed.mark), base }))
    }

    async fn missing(&self, base: &Self::Base, files: &[TableFile]) -> Result<Vec<String>, Problem> {
        let storage = &self.named(&base.name).storage;
        let looks = Vec::from_iter(files.iter().map(|file| storage.exists(&file.location)));
        let found: Vec<bool> = stream::iter(looks).buffered(CONCURRENT_LOOKS).try_collect().await?;
        let has_spec = |file: &TableFile| base.metadata.partition_spec_by_id(file.spec_id).is_some();
        Ok(files
            .iter()
            .zip(found)
            .filter(|(file, exists)| !exists || !has_spec(file))
            .map(|(file, _)| file.location.clone())
            .collect())
    }

    async fn append(&self, table: &Self::Base, shard: ShardId, append: &Append) -> Result<(), Problem> {
        let storage = &self.named(&table.name).storage;
        let entries = Vec::from_iter(append.files.iter().cloned().map(Entry::added));
        let kept = snapshots::current_manifests(table, storage);
        let (kept, mut change) = tokio::try_join!(kept, Change::write(Operation::Append, &entries, table, storage))?;
        let placed = PlacedMark {
            mark: append.mark.clone(),
            sequence: table.metadata.next_sequence_number(),
            snapshot: change.snapshot_id,
        };
        change.notes.insert(self.names.mark(shard), placed.text());
        let mut updates = change.stage(table, storage, kept).await?;
        updates.push(table.marking(shard, &placed));
        self.catalog.commit(&table.name, table.requirements().into(), updates.into()).await
    }
}
