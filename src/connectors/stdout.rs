//! A sink that prints records, for trying things out.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::Arc;

use async_trait::async_trait;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tracing::warn;

use crate::format::{bytes_as_json as bytes, headers_as_json};
use crate::model::{Output, Partition, Problem, ProblemReason, Record, Slot};
use crate::ports::{
    Access, Capabilities, CommitOutcome, Destination, Opened, Parcel, PlainSlots, Room, Sealed, SegmentStore, Segments,
    Sink, SinkWriter, StoredSegments, WriteError,
};

/// Each slot's document and segments.
#[derive(Debug, Default)]
struct Slots(Mutex<BTreeMap<Slot, (Vec<u8>, Segments)>>);

/// Prints each record as one line of JSON. Its checkpoints end with the process.
#[derive(Debug, Default)]
pub struct StdoutSink {
    slots: Arc<Slots>,
    warned: std::sync::OnceLock<()>,
}

impl StdoutSink {
    /// For a run that is not meant to be resumed.
    pub(crate) fn without_warning() -> Self {
        Self { warned: ().into(), ..Self::default() }
    }
}

#[async_trait]
impl Sink for StdoutSink {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            segments: Some(self.slots.clone()),
            slots: Some(Arc::new(PlainSlots)),
            ..Capabilities::default()
        }
    }

    async fn connect(&self, _access: Access) -> Result<Destination, Problem> {
        self.warned.get_or_init(|| {
            warn!("the stdout sink does not keep its progress: after a restart, records are printed again")
        });
        Ok(Destination { volatile: true, ..Destination::default() })
    }

    async fn look(&self, slot: Slot) -> Result<Option<Vec<u8>>, Problem> {
        Ok(self.slots.0.lock().get(&slot).map(|(document, _)| document.clone()))
    }

    async fn open(&self, slot: Slot) -> Result<Opened, Problem> {
        let writer = Box::new(Printer { slot, slots: Arc::clone(&self.slots) });
        Ok(Opened { document: self.look(slot).await?, lost: Vec::new(), writer })
    }
}

#[async_trait]
impl SegmentStore for Slots {
    async fn read(&self, slot: Slot, wanted: &BTreeSet<String>) -> Result<StoredSegments, Problem> {
        let all = self.0.lock().get(&slot).map(|(_, segments)| segments.clone());
        Ok(StoredSegments::pick(all.unwrap_or_default(), wanted))
    }
}

struct Printer {
    slot: Slot,
    slots: Arc<Slots>,
}

impl SinkWriter for Printer {
    fn room(&mut self) -> Result<Room, WriteError> {
        Ok(Room::Free)
    }

    fn write(&mut self, _lane: &Partition, parcel: Parcel<'_>) -> Result<(), WriteError> {
        match parcel {
            Parcel::Records(records) => print(records.iter().map(to_json)),
            Parcel::Outputs(outputs) => print(outputs.iter().map(|Output { record, topic, .. }| {
                to_json(&Record { topic: topic.as_deref().unwrap_or(record.topic), ..record.borrowed() })
            })),
            Parcel::DeadLetter(letter) => {
                let mut line = to_json(&letter.record);
                line["deadLetter"] = true.into();
                print([line])
            }
            other => Err(other.refused()),
        }
    }

    fn seal(&mut self) -> Sealed {
        let (slot, slots) = (self.slot, Arc::clone(&self.slots));
        Sealed::new(move |commit| async move {
            let mut slots = slots.0.lock();
            let (document, segments) = slots.entry(slot).or_default();
            segments.retain(|name, _| !commit.segments.obsolete.contains(name));
            // A copy, since one may be a slice of far more.
            segments.extend(commit.segments.added.into_iter().map(|(name, bytes)| (name, bytes.to_vec().into())));
            *document = commit.document;
            CommitOutcome::Committed
        })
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
