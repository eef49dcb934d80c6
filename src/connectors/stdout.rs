//! A sink that prints records, for trying things out.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tracing::warn;

use crate::format::bytes_as_json as bytes;
use crate::model::{Partition, Problem, ProblemReason, Record, Slot};
use crate::ports::{CommitOutcome, Destination, Opened, Sink, SinkWriter, WriteError};

type Documents = Arc<Mutex<BTreeMap<Slot, Vec<u8>>>>;

/// Prints each record as one line of JSON. Its checkpoints end with the process.
#[derive(Debug, Default)]
pub struct StdoutSink {
    documents: Documents,
    warned: std::sync::OnceLock<()>,
}

#[async_trait]
impl Sink for StdoutSink {
    async fn connect(&self) -> Result<Destination, Problem> {
        self.warned.get_or_init(|| {
            warn!("the stdout sink does not keep its progress: after a restart, records are printed again")
        });
        Ok(Destination { volatile: true, ..Destination::default() })
    }

    async fn look(&self, slot: Slot) -> Result<Option<Vec<u8>>, Problem> {
        Ok(self.documents.lock().get(&slot).cloned())
    }

    async fn open(&self, slot: Slot) -> Result<Opened, Problem> {
        Ok(Opened {
            document: self.look(slot).await?,
            lost: Vec::new(),
            writer: Box::new(Printer { slot, documents: Arc::clone(&self.documents) }),
        })
    }
}

struct Printer {
    slot: Slot,
    documents: Documents,
}

#[async_trait]
impl SinkWriter for Printer {
    fn has_room(&mut self) -> Result<bool, WriteError> {
        Ok(true)
    }

    fn write(&mut self, _lane: &Partition, records: &[Record<'_>]) -> Result<(), WriteError> {
        let lines: String = records.iter().map(|record| format!("{}\n", to_json(record))).collect();
        std::io::stdout().write_all(lines.as_bytes()).map_err(|error| {
            Problem::new(ProblemReason::OutputClosed, format!("cannot write to standard output: {error}")).into()
        })
    }

    async fn commit(&mut self, document: Vec<u8>) -> CommitOutcome {
        self.documents.lock().insert(self.slot, document);
        CommitOutcome::Committed
    }
}

fn to_json(record: &Record<'_>) -> Value {
    let headers: Vec<Value> = record
        .headers
        .iter()
        .map(|header| json!({"name": bytes(Some(&header.name)), "value": bytes(header.value.as_deref())}))
        .collect();
    json!({
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
        "timestamp": record.timestamp,
        "key": bytes(record.key.as_deref()),
        "headers": headers,
        "value": bytes(record.payload.as_deref()),
    })
}
