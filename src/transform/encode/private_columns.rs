//! Columns for a sink that keeps none. They last as long as the process.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::{Table, Wish};
use crate::ports::{Setback, SharedColumns};

/// By topic.
#[derive(Default)]
pub(super) struct PrivateColumns(Mutex<BTreeMap<String, Arc<Table>>>);

impl SharedColumns for PrivateColumns {
    fn agreed(&self, topic: &str) -> Result<Arc<Table>, Setback> {
        Ok(self.0.lock().get(topic).cloned().unwrap_or_default())
    }

    fn propose(&self, topic: &str, wish: Wish) -> Setback {
        let mut tables = self.0.lock();
        let table = tables.entry(topic.to_owned()).or_default();
        if let Some(columns) = wish.granted(&table.columns) {
            *table = Arc::new(Table::of(columns));
        }
        Setback::Wait(None)
    }
}
