//! Cutting a file into records.

use crate::model::Record;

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
}

impl FrameError {
    /// One record is bad, and those after it can still be found. `cause` should name the option that would settle it.
    pub fn record(line: u64, cause: impl std::fmt::Display) -> Self {
        Self { message: format!("line {line}: {cause}"), spares_the_rest: true }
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

    /// Whether only one record is bad.
    pub fn spares_the_rest(&self) -> bool {
        self.spares_the_rest
    }
}

impl From<std::io::Error> for FrameError {
    fn from(error: std::io::Error) -> Self {
        Self { message: format!("it cannot be read to its end: {error}"), spares_the_rest: false }
    }
}
