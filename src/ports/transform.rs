//! Turning a source record into output.

use async_trait::async_trait;

use super::{Capabilities, WriteError};
use crate::model::{Notice, Output, Problem, Record, Rows, SourceObject};

/// Makes any number of outputs from each record. It runs on pipeline threads, so it does not wait on a network.
#[async_trait]
pub trait Transform: Send + Sync + 'static {
    /// Shows it the sink that it feeds, before anything else is called.
    fn attach(&self, _sink: &Capabilities) {}

    /// Logs in to what it needs. It is repeated until it succeeds, before any record is read.
    async fn connect(&self) -> Result<(), Problem> {
        Ok(())
    }

    /// Adds the record's outputs to `outputs`. After a setback, those that it has added are discarded.
    fn apply<'a>(
        &self,
        record: &Record<'a>,
        object: Option<&SourceObject>,
        outputs: &mut Vec<Output<'a>>,
    ) -> Result<(), Setback>;

    /// For a sink that takes rows. It is then called in place of [`apply`](Self::apply).
    fn row_encoder(&self) -> Option<&dyn RowEncoder> {
        None
    }

    /// Shows the records that are held up by a [`Setback::Wait`], from the one that waits on.
    fn look_ahead(&self, _records: &[Record<'_>]) {}

    /// What the user should hear of since the last call.
    fn take_notices(&self) -> Vec<Notice> {
        Vec::new()
    }
}

/// Makes Arrow batches of records.
pub trait RowEncoder: Send + Sync {
    /// Goes as far as the first setback, or waits once it has `most_bytes`. A row over `record_bytes` is a bad record.
    /// Records that share an offset go together or not at all.
    fn encode<'a>(
        &self,
        records: &[Record<'a>],
        object: Option<&SourceObject>,
        most_bytes: usize,
        record_bytes: usize,
    ) -> EncodedRows<'a>;
}

/// What some records have become.
#[derive(Debug, Default)]
pub struct EncodedRows<'a> {
    /// Those of one table are in order.
    pub batches: Vec<Rows<'a>>,
    /// The outputs that have no value, and so no row.
    pub tombstones: Vec<Output<'a>>,
    /// How many records the transform has dropped.
    pub filtered: u64,
    /// The offset of the first record that has not gone on, and why not.
    pub setback: Option<(i64, Setback)>,
}

/// Why a record has not gone on. Nothing of it has been written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Setback {
    /// The fault is in the record, and this says what it is.
    Bad(String),
    /// The spec does not say what to do with such a record. Its lane stops there, whatever becomes of bad records.
    Halt(String),
    /// Something that the record needs is not there yet, perhaps for this reason. Its lane waits, and it is offered again.
    Wait(Option<Problem>),
    /// The transaction is lost.
    Failed(WriteError),
}

impl From<String> for Setback {
    fn from(cause: String) -> Self {
        Self::Bad(cause)
    }
}

impl From<WriteError> for Setback {
    fn from(error: WriteError) -> Self {
        Self::Failed(error)
    }
}
