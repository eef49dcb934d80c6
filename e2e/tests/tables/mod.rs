//! The Iceberg sink, on Iceberg's own REST catalog.

mod access;
mod existing;
mod recovery;
mod schemas;
mod upkeep;

use crate::support::*;

fn records(values: impl IntoIterator<Item = Value>) -> Vec<Value> {
    values.into_iter().map(|value| record(0, value.to_string())).collect()
}

fn sorted_by(column: &str, mut rows: Vec<Value>) -> Vec<Value> {
    rows.sort_by_key(|row| row[column].as_i64());
    rows
}

/// A patch for a pipeline of one shard that commits often.
fn brisk() -> Value {
    json!({"shards": 1, "checkpoint": {"interval": "1s"}})
}
