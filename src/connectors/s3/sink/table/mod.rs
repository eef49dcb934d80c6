//! Apache Iceberg tables as a sink.

mod appending;
mod arrays;
mod data_file;
mod definition;
mod edges;
mod file;
mod files;
mod loaded;
mod login;
mod partitions;
pub(crate) mod protocol;
mod rest;
mod schema;
mod snapshots;
mod storage;
mod tables;
#[cfg(test)]
mod tests;
mod upkeep;
mod writer;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::runtime::Handle;

use self::edges::TableEdges;
use self::protocol::{Publisher, TableCommitter};
use self::rest::RestCatalog;
use self::storage::OwnBuckets;
use self::tables::Tables;
use self::upkeep::Upkeep;
use self::writer::TableWriter;
use super::S3Sink;
use super::protocol::{Committer, SlotKeys};
use super::writer::Filer;
use crate::api::{IcebergSinkSpec, Secrets};
use crate::connectors::s3::client::StoreSettings;
use crate::model::{Finding, Problem, ProblemReason, Slot};
use crate::ports::{Access, Capabilities, Destination, Opened, Sink, SinkSettings, SinkStatus};

/// Writes Parquet files into tables' directories, commits them as the S3 sink does, and then appends them to the tables.
pub struct IcebergSink {
    pub(crate) store: Arc<S3Sink>,
    tables: Arc<Tables>,
    edges: Arc<TableEdges>,
    upkeep: Arc<Upkeep>,
}

impl IcebergSink {
    /// The sink that `spec` describes. It takes the rows that the `transform::Shaper` of the same Pipeline makes.
    pub fn from_spec(spec: &IcebergSinkSpec, settings: SinkSettings, secrets: &dyn Secrets) -> Result<Self, Problem> {
        let runtime = Handle::try_current()
            .map_err(|_| Problem::new(ProblemReason::InvalidSpec, "an Iceberg sink needs a Tokio runtime"))?;
        let login = StoreSettings::new("store", spec.store.connection(), secrets)?;
        let catalog = RestCatalog::new(&spec.catalog, &login, secrets)?;
        let store = Arc::new(S3Sink::in_store(login, &spec.files(), settings)?);
        let buckets = OwnBuckets::new(Arc::clone(&store.layout.staging));
        let tables = Arc::new(Tables::new(spec, &store.settings.id, catalog, buckets, runtime));
        Ok(Self {
            edges: Arc::new(TableEdges { store: Arc::clone(&store), tables: Arc::clone(&tables) }),
            upkeep: Arc::new(Upkeep::new(&tables, &store.layout)),
            store,
            tables,
        })
    }

    /// Keeps dead letters as `Envelope` files under `prefix`, from the root of the store's bucket.
    #[must_use]
    pub fn with_dead_letters(self, prefix: &str) -> Self {
        self.store.keep_dead_letters(prefix);
        self
    }

    /// Tries the store, and the tables of these topics.
    pub(crate) async fn check(&self, topics: impl Iterator<Item = &String>) -> Result<Vec<Finding>, Problem> {
        let names = BTreeSet::from_iter(topics.map(|topic| self.tables.spec.table_for(topic)));
        let mut findings = self.store.check_writing(None).await?;
        findings.push(Finding::Ok(format!("logged in to the catalog at {}", self.tables.catalog.uri)));
        for name in names {
            findings.push(Finding::of(self.try_table(&name).await));
        }
        Ok(findings)
    }

    async fn try_table(&self, name: &str) -> Result<String, Problem> {
        let known = self.tables.named(name);
        let Some(table) = self.tables.load(&known).await? else {
            return Ok(format!("would create table {name} for its first record, if the catalog allows that"));
        };
        known.current_layout()?;
        let (staging, directory) = known.storage.locate(&table.directory("data"))?;
        staging.bucket.try_writing(&directory).await?;
        Ok(format!("would write files of table {name}, and append them if the catalog allows that"))
    }
}

#[async_trait]
impl Sink for IcebergSink {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            targets: Some(self.edges.clone()),
            slots: Some(self.edges.clone()),
            columns: Some(Arc::new(Arc::clone(&self.tables))),
            chores: vec![self.upkeep.clone()],
            ..self.store.capabilities()
        }
    }

    fn status(&self) -> SinkStatus {
        self.store.status()
    }

    async fn connect(&self, access: Access) -> Result<Destination, Problem> {
        let (mut destination, ()) = tokio::try_join!(self.store.connect(access), self.tables.catalog.log_in())?;
        destination.identity.insert("kind".to_owned(), "iceberg".to_owned());
        Ok(destination)
    }

    async fn look(&self, slot: Slot) -> Result<Option<Vec<u8>>, Problem> {
        self.store.look(slot).await
    }

    async fn open(&self, slot: Slot) -> Result<Opened, Problem> {
        let Slot::Shard(shard) = slot else { return self.store.open(slot).await };
        let publisher = Publisher::new(Arc::clone(&self.tables), shard, &self.edges.origin().await?);
        let takeover =
            Committer::take_over(Arc::clone(&self.store.bucket), SlotKeys::new(&self.store.state_prefix, slot)).await?;
        let (committer, document, lost) = TableCommitter::new(takeover, publisher).await?;
        let filer = Filer::new(&self.store.layout, &committer.committer.keys, slot);
        Ok(Opened {
            document,
            lost,
            writer: Box::new(TableWriter::new(&self.tables, &self.store.layout, filer, committer)),
        })
    }
}
