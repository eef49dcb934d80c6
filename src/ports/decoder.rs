//! Turning a source's payloads into the pipeline's records.

use crate::model::Record;

/// Who cuts a source's bytes into units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Framing {
    /// A payload may hold any number of units, and the decoder frames it.
    #[default]
    WholePayload,
    /// The source has framed: each payload is one unit.
    PerRecord,
}

/// A record that cannot be handled. Its lane stops there, and everything before it is committed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("offset {offset}: {cause}")]
pub struct RecordError {
    /// The record's offset in its lane.
    pub offset: i64,
    /// What is wrong with it.
    pub cause: String,
}

/// Decodes payloads, a batch at a time. The source's [`Framing`] picks the method.
///
/// Each output record keeps the offset of the one that it came from. On an error, `output` holds what came before.
pub trait Decoder: Send + Sync + 'static {
    /// Frames each payload, and decodes each of its units.
    fn decode_payloads<'a>(&self, batch: Vec<Record<'a>>, output: &mut Vec<Record<'a>>) -> Result<(), RecordError>;

    /// Decodes each payload as exactly one unit.
    fn decode_units<'a>(&self, batch: Vec<Record<'a>>, output: &mut Vec<Record<'a>>) -> Result<(), RecordError>;
}
