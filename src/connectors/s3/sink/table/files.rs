//! One shard's data files since its last cut. They are in their tables' directories, and no table names them yet.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use arrow_array::RecordBatch;
use futures::FutureExt;
use jiff::Timestamp;

use super::super::budget::{Holding, Leaving};
use super::super::file::{UploadTask, uploaded};
use super::super::layout::Layout;
use super::arrays::conform;
use super::data_file::PartitionValues;
use super::file::{FileLayout, OpenTableFile, unwritable};
use super::protocol::Append;
use super::tables::Tables;
use crate::model::Problem;
use crate::ports::Room;

/// This many files bring the commit forward, since the slot's manifest lists them all.
const LONG_LIST: usize = 1024;

/// A layout's version, and a partition.
type Key = (String, PartitionValues);

pub(super) struct TableFiles {
    sizes: Arc<Layout>,
    /// Each with when it was last written.
    open: BTreeMap<Key, (OpenTableFile, Timestamp)>,
    closed: Closed,
    holding: Holding,
}

struct Closed {
    tables: Arc<Tables>,
    /// By table and its id.
    appends: BTreeMap<(String, String), Append>,
    /// Those that have not been seen to end, each with its table.
    uploads: Vec<(String, UploadTask)>,
}

/// The files of one commit.
pub(super) struct SealedTableFiles {
    open: Vec<OpenTableFile>,
    memory: Leaving,
    closed: Closed,
}

impl Closed {
    fn new(tables: &Arc<Tables>) -> Self {
        Self { tables: Arc::clone(tables), appends: BTreeMap::new(), uploads: Vec::new() }
    }

    fn add(&mut self, file: OpenTableFile) -> Result<(), Problem> {
        let (table, table_id) = (file.layout.table.name.clone(), file.layout.table_id.clone());
        let (facts, upload) = file.close()?;
        self.uploads.push((table.clone(), upload));
        let append = self.appends.entry((table.clone(), table_id.clone()));
        append.or_insert_with(|| Append { table, table_id, ..Append::default() }).files.push(facts);
        Ok(())
    }
}

impl TableFiles {
    pub(super) fn new(tables: &Arc<Tables>, sizes: &Arc<Layout>) -> Self {
        let holding = Holding { budget: Arc::clone(&sizes.staging.budget), bytes: 0 };
        Self { sizes: Arc::clone(sizes), open: BTreeMap::new(), closed: Closed::new(tables), holding }
    }

    pub(super) fn add(&mut self, layout: &Arc<FileLayout>, rows: &RecordBatch) -> Result<(), Problem> {
        let (rows, now) = (conform(rows, &layout.arrow).map_err(|error| unwritable(layout, error))?, Timestamp::now());
        for (partition, rows) in layout.partitioner.divide(rows).map_err(|cause| unwritable(layout, cause))? {
            let key = (layout.columns.version.clone(), partition);
            let (before, mut file) = match self.open.remove(&key) {
                Some((file, _)) => (file.memory_bytes(), file),
                None => (
                    0,
                    OpenTableFile::new(layout, key.1.clone(), self.sizes.row_group_bytes, &self.closed.tables.runtime)?,
                ),
            };
            file.push(rows)?;
            if file.is_full(self.sizes.target_bytes) {
                self.holding.set(self.holding.bytes - before);
                self.closed.add(file)?;
            } else {
                self.holding.set(self.holding.bytes - before + file.memory_bytes());
                self.open.insert(key, (file, now));
            }
        }
        Ok(())
    }

    pub(super) fn room(&mut self) -> Result<Room, Problem> {
        let open = self.open.iter().map(|(key, (file, written))| (key, file.memory_bytes(), *written));
        for (file, _) in self.holding.to_close(open).iter().filter_map(|key| self.open.remove(key)) {
            self.holding.set(self.holding.bytes - file.memory_bytes());
            self.closed.add(file)?;
        }
        let Closed { tables, appends, uploads } = &mut self.closed;
        for (table, upload) in uploads.extract_if(.., |(_, upload)| upload.is_finished()) {
            let ended = tokio::task::unconstrained(upload).now_or_never().map_or(Ok(()), uploaded);
            ended.map_err(|problem| tables.named(&table).note_write_failure(problem))?;
        }
        Ok(match self.holding.budget.has_room() {
            _ if self.open.len() + appends.values().map(|append| append.files.len()).sum::<usize>() >= LONG_LIST => {
                Room::AfterCommit
            }
            true => Room::Free,
            false => Room::Soon,
        })
    }

    pub(super) fn seal(&mut self) -> SealedTableFiles {
        let (memory, next) = (self.holding.budget.charge_leaving(self.holding.bytes), Closed::new(&self.closed.tables));
        self.holding.set(0);
        let open = take(&mut self.open).into_values().map(|(file, _)| file).collect();
        SealedTableFiles { open, memory, closed: std::mem::replace(&mut self.closed, next) }
    }
}

impl SealedTableFiles {
    /// Closes the files that were open, and waits until each is stored whole.
    pub(super) async fn store(self) -> Result<Vec<Append>, Problem> {
        let Self { open, memory, mut closed } = self;
        open.into_iter().try_for_each(|file| tokio::task::block_in_place(|| closed.add(file)))?;
        drop(memory);
        let mut outcome = Ok(closed.appends.into_values().collect());
        for (table, upload) in closed.uploads {
            if let Err(problem) = uploaded(upload.await) {
                outcome = Err(closed.tables.named(&table).note_write_failure(problem));
            }
        }
        outcome
    }
}
