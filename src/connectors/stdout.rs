//! A sink that prints records, for trying things out.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tracing::warn;

use crate::format::{bytes_as_json as bytes, headers_as_json};
use crate::model::{DeadLetter, Output, Partition, Problem, ProblemReason, Record, Slot};
use crate::ports::{
    CommitOutcome, Destination, Opened, Segments, Setback, Sink, SinkWriter, StoredSegments, WriteError,
};

type Documents = Arc<Mutex<BTreeMap<Slot, Vec<u8>>>>;
type Shelves = Arc<Mutex<BTreeMap<Slot, Segments>>>;

/// Prints each record as one line of JSON. Its checkpoints end with the process.
#[derive(Debug, Default)]
pub struct StdoutSink {
    documents: Documents,
    segments: Shelves,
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
            writer: Box::new(Printer {
                slot,
                documents: Arc::clone(&self.documents),
                segments: Arc::clone(&self.segments),
            }),
        })
    }

    async fn segments(&self, slot: Slot, wanted: &BTreeSet<String>) -> Result<StoredSegments, Problem> {
        Ok(StoredSegments::pick(self.segments.lock().get(&slot).cloned().unwrap_or_default(), wanted))
    }
}

struct Printer {
    slot: Slot,
    documents: Documents,
    segments: Shelves,
}

#[async_trait]
impl SinkWriter for Printer {
    fn has_room(&mut self) -> Result<bool, WriteError> {
        Ok(true)
    }

    fn write(&mut self, _lane: &Partition, records: &[Record<'_>]) -> Result<(), WriteError> {
        print(records.iter().map(to_json))
    }

    fn write_outputs(&mut self, _lane: &Partition, outputs: &mut Vec<Output<'_>>) -> Result<(), Setback> {
        let line = |Output { record, topic, .. }: &Output<'_>| {
            to_json(&Record { topic: topic.as_deref().unwrap_or(record.topic), ..record.borrowed() })
        };
        Ok(print(outputs.iter().map(line))?)
    }

    fn write_dead_letter(&mut self, letter: DeadLetter<'_>) -> Result<(), WriteError> {
        let mut line = to_json(&letter.record);
        line["deadLetter"] = true.into();
        print([line])
    }

    async fn add_segment(&mut self, name: &str, bytes: Bytes) -> Result<(), WriteError> {
        self.segments.lock().entry(self.slot).or_default().insert(name.to_owned(), Bytes::copy_from_slice(&bytes));
        Ok(())
    }

    async fn remove_segments(&mut self, names: Vec<String>) {
        self.segments.lock().entry(self.slot).or_default().retain(|name, _| !names.contains(name));
    }

    async fn commit(&mut self, document: Vec<u8>) -> CommitOutcome {
        self.documents.lock().insert(self.slot, document);
        CommitOutcome::Committed
    }
}

pub(crate) fn print(lines: impl IntoIterator<Item = impl std::fmt::Display>) -> Result<(), WriteError> {
    let text: String = lines.into_iter().map(|line| format!("{line}\n")).collect();
    std::io::stdout().write_all(text.as_bytes()).map_err(|error| {
        Problem::new(ProblemReason::OutputClosed, format!("cannot write to standard output: {error}")).into()
    })
}

fn to_json(record: &Record<'_>) -> Value {
    json!({
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
        "timestamp": record.timestamp,
        "key": bytes(record.key.as_deref()),
        "headers": headers_as_json(&record.headers),
        "value": bytes(record.payload.as_deref()),
    })
}
