//! The columns that shards agree on for Parquet files: a document beside the origin, changed with conditional writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::super::bucket::Bucket;
use super::super::store::ObjectStore;
use super::background::Background;
use crate::model::{Column, Problem, ProblemReason, Slot, Stored, Table, Wish};
use crate::ports::{Setback, SharedColumns};

/// No topic has this name.
const OF_ALL_TOPICS: &str = "@all";

#[derive(Default, Serialize, Deserialize)]
struct Document {
    columns: Vec<Column>,
}

impl Stored for Document {
    const VERSION: u64 = 1;
}

pub(super) struct ColumnDocuments {
    bucket: Arc<Bucket>,
    directory: String,
    /// If not, the topics' files share directories, and so their columns.
    is_by_topic: bool,
    runtime: Option<Handle>,
    known: Mutex<BTreeMap<String, Arc<Known>>>,
}

#[derive(Default)]
struct Known {
    /// Columns only grow, so it is read again only when a record calls for more.
    table: Mutex<Option<Arc<Table>>>,
    background: Background,
}

impl ColumnDocuments {
    pub(super) fn new(bucket: &Arc<Bucket>, state_prefix: &str, is_by_topic: bool) -> Self {
        let directory = format!("{state_prefix}{}/columns/", Slot::Origin);
        Self {
            bucket: Arc::clone(bucket),
            directory,
            is_by_topic,
            runtime: Handle::try_current().ok(),
            known: Mutex::default(),
        }
    }

    fn known(&self, topic: &str) -> (String, Arc<Known>) {
        let key = format!("{}{}", self.directory, if self.is_by_topic { topic } else { OF_ALL_TOPICS });
        (key.clone(), Arc::clone(self.known.lock().entry(key).or_default()))
    }
}

impl SharedColumns for ColumnDocuments {
    fn agreed(&self, topic: &str) -> Result<Arc<Table>, Setback> {
        let table = self.known(topic).1.table.lock().clone();
        table.ok_or_else(|| self.propose(topic, Wish::default()))
    }

    fn propose(&self, topic: &str, wish: Wish) -> Setback {
        let Some(runtime) = &self.runtime else {
            return Setback::Failed(
                Problem::new(ProblemReason::InvalidSpec, "make the S3 sink inside a Tokio runtime").into(),
            );
        };
        let ((key, known), bucket) = (self.known(topic), Arc::clone(&self.bucket));
        known.background.clone().start(runtime, async move {
            let earlier = known.table.lock().as_ref().map(|table| table.columns.clone()).unwrap_or_default();
            if let Some(columns) = grant(bucket.as_ref(), &key, earlier, &wish).await? {
                *known.table.lock() =
                    Some(if columns.is_empty() { Arc::default() } else { Arc::new(Table::of(columns)) });
            }
            Ok(())
        })
    }
}

/// The stored columns, or `None` if another process has just changed them. A deleted document gets the `earlier` ones back.
async fn grant(
    store: &impl ObjectStore,
    key: &str,
    earlier: Vec<Column>,
    wish: &Wish,
) -> Result<Option<Vec<Column>>, Problem> {
    let (bytes, version) = store.get(key).await?.unzip();
    let stored = bytes.map(|bytes| Document::decode(&bytes)).transpose().map_err(|cause| {
        Problem::new(
            ProblemReason::RequestRefused,
            format!("{key} cannot be read: {cause}. Restore it, or delete it to have the columns inferred anew"),
        )
    })?;
    let columns = stored.map_or(earlier, |stored| stored.columns);
    let Some(grown) = wish.granted(&columns).map(|columns| Document { columns }) else { return Ok(Some(columns)) };
    Ok(store.put_if(key, grown.encode().into(), &version).await?.map(|_| grown.columns))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_document_opens_whole() {
        let stored = include_bytes!("../../../../e2e/fixtures/columns-v1.json");
        let json = |bytes: &[u8]| serde_json::from_slice::<serde_json::Value>(bytes).unwrap();
        assert_eq!(json(&Document::decode(stored).unwrap().encode()), json(stored));
    }
}
