//! Cutting a file into records.

use crate::model::{DeadLetter, Record};

/// Gives one file's records, in order. The same bytes must always give the same records and errors.
pub trait RecordFramer: Send {
    /// The next record, or `None` at the end. Its topic, partition and offset are filled in by the source.
    ///
    /// After an error that [spares the rest](FrameError::spares_the_rest), the next call goes on behind the bad record.
    fn next_record(&mut self) -> Result<Option<Record<'static>>, FrameError>;
}

/// Why a file does not give its next record.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct FrameError {
    message: String,
    spares_the_rest: bool,
    /// What a dead letter can keep of the record, and whether that is all of it.
    remains: Option<(Vec<u8>, bool)>,
}

impl FrameError {
    /// One record is bad, and those after it can still be found. `cause` should name the option that would settle it.
    pub fn record(line: u64, cause: impl std::fmt::Display) -> Self {
        Self { message: format!("line {line}: {cause}"), spares_the_rest: true, remains: None }
    }

    pub(crate) fn row(row: u64, cause: impl std::fmt::Display) -> Self {
        Self { message: format!("row {row}: {cause}"), spares_the_rest: true, remains: None }
    }

    pub(crate) fn whole(message: String) -> Self {
        Self { message, spares_the_rest: false, remains: None }
    }

    /// Nothing from here on can be read.
    pub fn file(line: u64, cause: impl std::fmt::Display) -> Self {
        Self::record(line, cause).for_the_file()
    }

    /// The same error, for all that is left of the file.
    #[must_use]
    pub fn for_the_file(self) -> Self {
        Self { spares_the_rest: false, ..self }
    }

    /// The same error, with the record's bytes for a dead letter.
    #[must_use]
    pub fn with_bytes(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { remains: Some((bytes.into(), true)), ..self }
    }

    /// As [`with_bytes`](Self::with_bytes), where they are only the record's start.
    #[must_use]
    pub fn with_start(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { remains: Some((bytes.into(), false)), ..self }
    }

    /// What is left of the record, marked if that is not all that was given up.
    pub(crate) fn as_record(&self) -> Record<'static> {
        let (payload, is_whole) = self.remains.clone().unzip();
        let mark = (is_whole != Some(true) || !self.spares_the_rest).then(DeadLetter::truncation_mark);
        Record { payload: payload.map(Into::into), headers: Vec::from_iter(mark), ..Record::default() }
    }

    /// Whether only one record is bad.
    pub fn spares_the_rest(&self) -> bool {
        self.spares_the_rest
    }
}

impl From<std::io::Error> for FrameError {
    fn from(error: std::io::Error) -> Self {
        Self::whole(format!("it cannot be read to its end: {error}"))
    }
}
