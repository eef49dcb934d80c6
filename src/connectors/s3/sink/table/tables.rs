//! What a process knows of its tables, and how it loads, creates and widens them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tracing::info;

use super::super::background::Background;
use super::super::protocol::nonce;
use super::definition;
use super::file::FileLayout;
use super::loaded::{LoadedTable, Names};
use super::protocol::Obstacles;
use super::rest::RestCatalog;
use super::storage::{OwnBuckets, Storage};
use crate::api::IcebergSinkSpec;
use crate::model::{Problem, ProblemReason, Table, Wish};
use crate::ports::{Setback, SharedColumns};

/// So often a table that is in use is loaded, which shows others' changes and renews vended keys.
const FRESH: Duration = Duration::from_secs(10);
/// Rows that were made for an earlier one may still be on their way to a writer.
const LAYOUTS_KEPT: usize = 8;

pub(super) struct Tables {
    pub(super) spec: IcebergSinkSpec,
    pub(super) names: Arc<Names>,
    pub(super) catalog: RestCatalog,
    pub(super) runtime: Handle,
    buckets: Arc<OwnBuckets>,
    known: Mutex<BTreeMap<String, Arc<KnownTable>>>,
    /// Those of each shard that is open here.
    obstacles: Mutex<Vec<Weak<Mutex<Obstacles>>>>,
}

pub(super) struct KnownTable {
    pub(super) name: String,
    pub(super) storage: Arc<Storage>,
    /// Held for a commit, so that this process's shards do not conflict with each other.
    pub(super) turn: Arc<tokio::sync::Mutex<()>>,
    state: Mutex<State>,
    loading: Background,
    growing: Background,
}

#[derive(Default)]
struct State {
    /// When the load that gave `table` began.
    asked: Option<Instant>,
    /// With where its metadata is, if the catalog says.
    table: Option<(Arc<LoadedTable>, Option<String>)>,
    /// The latest last.
    layouts: VecDeque<Arc<FileLayout>>,
    /// Why `table` has no layout.
    defect: Option<Problem>,
    /// While there is no table: the columns to create it with.
    draft: Arc<Table>,
    /// Why a file could not be stored. Until one can, its records wait, so that they spoil no other table's commit.
    write_failure: Option<Problem>,
}

impl KnownTable {
    pub(super) fn last_loaded(&self) -> Option<Arc<LoadedTable>> {
        self.state.lock().table.as_ref().map(|(table, _)| Arc::clone(table))
    }

    pub(super) fn layout(&self, version: &str) -> Option<Arc<FileLayout>> {
        self.state.lock().layouts.iter().rfind(|layout| layout.columns.version == version).cloned()
    }

    pub(super) fn note_write_failure(&self, problem: Problem) -> Problem {
        self.state.lock().write_failure.insert(problem.at(format_args!("table {}", self.name))).clone()
    }

    fn adopt(&self, asked: Instant, table: Option<(Arc<LoadedTable>, Option<String>)>) {
        let mut state = self.state.lock();
        if state.asked > Some(asked) {
            return;
        }
        if let Some((table, _)) = &table {
            (state.draft, state.defect) = Default::default();
            if state.layouts.back().is_none_or(|layout| layout.columns.version != FileLayout::version_of(table)) {
                match FileLayout::new(table, &self.storage, table.metadata.default_partition_spec_id()) {
                    Ok(layout) => state.layouts.push_back(Arc::new(layout)),
                    Err(defect) => state.defect = Some(defect),
                }
            }
            if state.layouts.len() > LAYOUTS_KEPT {
                state.layouts.pop_front();
            }
        }
        (state.asked, state.table) = (Some(asked), table);
    }

    /// The layout for new rows. `None` if there is no table.
    pub(super) fn current_layout(&self) -> Result<Option<Arc<FileLayout>>, Problem> {
        let state = self.state.lock();
        match (&state.table, &state.defect) {
            (None, _) => Ok(None),
            (_, Some(defect)) => Err(defect.clone()),
            _ => Ok(state.layouts.back().cloned()),
        }
    }
}

impl Tables {
    pub(super) fn new(
        spec: &IcebergSinkSpec,
        id: &str,
        catalog: RestCatalog,
        buckets: Arc<OwnBuckets>,
        runtime: Handle,
    ) -> Self {
        Self {
            spec: spec.clone(),
            names: Names::new(id),
            catalog,
            runtime,
            buckets,
            known: Mutex::default(),
            obstacles: Mutex::default(),
        }
    }

    pub(super) fn named(&self, name: &str) -> Arc<KnownTable> {
        let new = || KnownTable {
            name: name.to_owned(),
            storage: Storage::new(&self.buckets),
            turn: Arc::default(),
            state: Mutex::default(),
            loading: Background::default(),
            growing: Background::default(),
        };
        Arc::clone(self.known.lock().entry(name.to_owned()).or_insert_with(|| Arc::new(new())))
    }

    pub(super) fn all(&self) -> Vec<Arc<KnownTable>> {
        self.known.lock().values().cloned().collect()
    }

    /// While the answer lives, records for the tables that it names wait.
    pub(super) fn heed(&self, obstacles: Obstacles) -> Arc<Mutex<Obstacles>> {
        let (shared, mut all) = (Arc::new(Mutex::new(obstacles)), self.obstacles.lock());
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&shared));
        shared
    }

    pub(super) async fn load(&self, known: &KnownTable) -> Result<Option<Arc<LoadedTable>>, Problem> {
        let asked = Instant::now();
        let Some(answer) = self.catalog.load(&known.name).await? else {
            known.adopt(asked, None);
            return Ok(None);
        };
        known.storage.renew(answer.config.unwrap_or_default(), answer.storage_credentials.unwrap_or_default());
        let earlier = known
            .state
            .lock()
            .table
            .clone()
            .filter(|(_, location)| location.is_some() && *location == answer.metadata_location);
        let table = match earlier {
            Some((table, _)) => table,
            None => Arc::new(LoadedTable::parse(&known.name, &self.names, answer.metadata.get())?),
        };
        known.adopt(asked, Some((Arc::clone(&table), answer.metadata_location)));
        Ok(Some(table))
    }

    /// As [`load`](Self::load), but one that was there a moment ago is not asked for again.
    pub(super) async fn look_at(&self, known: &KnownTable) -> Result<Option<Arc<LoadedTable>>, Problem> {
        let is_fresh = known.state.lock().asked.is_some_and(|asked| asked.elapsed() < FRESH);
        match known.last_loaded().filter(|_| is_fresh) {
            Some(table) => Ok(Some(table)),
            None => self.load(known).await,
        }
    }

    /// Creates it with the columns that its first records have called for, if it does not exist.
    pub(super) async fn provide(&self, known: &KnownTable) -> Result<Arc<LoadedTable>, Problem> {
        let _turn = known.turn.lock().await;
        if let Some(table) = self.load(known).await? {
            return Ok(table);
        }
        let (name, draft) = (&known.name, Arc::clone(&known.state.lock().draft));
        let absent = || Problem::new(ProblemReason::Retrying, format!("table {name} does not exist yet"));
        if draft.columns.is_empty() {
            return Err(absent());
        }
        let created =
            self.catalog.create(name, definition::creation(name, &draft.columns, &self.spec, &self.names)?).await;
        if created.is_ok() {
            info!("created table {name}");
        }
        // Another process may have been first.
        self.load(known).await?.ok_or_else(|| created.err().unwrap_or_else(absent))
    }

    async fn grow(&self, known: &KnownTable, wish: &Wish) -> Result<(), Problem> {
        let _turn = known.turn.lock().await;
        let (Some(table), Some(layout)) = (self.load(known).await?, known.current_layout()?) else { return Ok(()) };
        let is_current = layout.columns.version == FileLayout::version_of(&table);
        let Some(columns) = wish.granted(&layout.columns.columns).filter(|_| is_current) else { return Ok(()) };
        let (requirements, updates) = definition::growth(&table, &columns, &self.spec.partition_terms())?;
        let committed = self.catalog.commit(&known.name, requirements, updates).await;
        let is_changed = self
            .load(known)
            .await?
            .is_none_or(|now| now.metadata.current_schema_id() != table.metadata.current_schema_id());
        let unheeded = || Problem::new(ProblemReason::RequestRefused, "the catalog has not changed the schema");
        if is_changed {
            Ok(())
        } else {
            Err(committed.err().unwrap_or_else(unheeded).at(format_args!("adding columns to table {}", known.name)))
        }
    }

    /// Loads it, and finds out whether files can be stored again.
    async fn refresh(&self, known: &KnownTable) -> Result<(), Problem> {
        let table = self.load(known).await?;
        let has_failed = known.state.lock().write_failure.is_some();
        if let Some(table) = table.filter(|_| has_failed) {
            let location = format!("{}{}probe-{}", table.directory("data"), self.names.signature, nonce());
            known.storage.put(&location, "probe".into()).await.map_err(|problem| known.note_write_failure(problem))?;
            // A login need not be allowed to delete.
            drop(known.storage.delete(&location).await);
        }
        known.state.lock().write_failure.take_if(|_| has_failed);
        Ok(())
    }
}

impl SharedColumns for Arc<Tables> {
    fn agreed(&self, topic: &str) -> Result<Arc<Table>, Setback> {
        let known = self.named(&self.spec.table_for(topic));
        let obstacle = self.obstacles.lock().iter().find_map(|shard| shard.upgrade()?.lock().get(&known.name).cloned());
        let (asked, write_failure) = {
            let state = known.state.lock();
            (state.asked, state.write_failure.clone())
        };
        if asked.is_none_or(|asked| asked.elapsed() >= FRESH) || write_failure.is_some() {
            let (tables, table) = (Arc::clone(self), Arc::clone(&known));
            let waiting = known.loading.start(&self.runtime, async move { tables.refresh(&table).await });
            if asked.is_none() {
                return Err(waiting);
            }
        }
        let layout =
            obstacle.map(|obstacle| obstacle.problem).or(write_failure).map_or_else(|| known.current_layout(), Err);
        let layout = layout.map_err(|problem| Setback::Wait(Some(problem)))?;
        Ok(layout.map_or_else(|| Arc::clone(&known.state.lock().draft), |layout| Arc::clone(&layout.columns)))
    }

    fn propose(&self, topic: &str, wish: Wish) -> Setback {
        let (tables, known) = (Arc::clone(self), self.named(&self.spec.table_for(topic)));
        let mut state = known.state.lock();
        if state.table.is_none() {
            if let Some(columns) = wish.granted(&state.draft.columns) {
                state.draft = Arc::new(Table { version: String::new(), columns });
            }
            return Setback::Wait(None);
        }
        drop(state);
        known.growing.clone().start(&self.runtime, async move { tables.grow(&known, &wish).await })
    }
}
