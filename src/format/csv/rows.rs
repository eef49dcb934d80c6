//! Cutting delimited text into rows of cells.

use std::io::{BufRead, Read};

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::super::text::{BOM, Text};
use crate::ports::FrameError;

/// Excel's limit is a quarter of this.
const MOST_CELLS: usize = 1 << 16;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub(super) delimiter: u8,
    pub(super) quoting: bool,
}

impl Dialect {
    pub(super) fn parser(self) -> Reader {
        ReaderBuilder::new().delimiter(self.delimiter).quoting(self.quoting).build()
    }
}

/// The parser takes text after a closing quote, which lets one stray quote swallow whole rows. This notices it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Quotes {
    CellStart,
    Plain,
    Open,
    Closed,
    Stray,
}

impl Quotes {
    fn after(self, byte: u8, dialect: Dialect) -> Self {
        match (self, byte) {
            (Self::Stray, _) => Self::Stray,
            (Self::CellStart | Self::Closed, b'"') if dialect.quoting => Self::Open,
            (Self::Open, b'"') => Self::Closed,
            (Self::Open, _) => Self::Open,
            _ if byte == dialect.delimiter || matches!(byte, b'\r' | b'\n') => Self::CellStart,
            (Self::Closed, _) => Self::Stray,
            _ => Self::Plain,
        }
    }
}

pub(super) struct Row {
    pub(super) line: u64,
    pub(super) cells: Vec<String>,
}

pub(super) struct Rows {
    pub(super) text: Text,
    dialect: Dialect,
    parser: Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// The latest row as the file has it.
    raw: Vec<u8>,
}

impl Rows {
    pub(super) fn new(text: Text, dialect: Dialect) -> Self {
        Self { text, dialect, parser: dialect.parser(), bytes: vec![0; 1024], ends: vec![0; 64], raw: Vec::new() }
    }

    /// An error in the latest row, with that row's text.
    pub(super) fn blame(&self, error: FrameError) -> FrameError {
        let end = self.raw.iter().rposition(|byte| !matches!(byte, b'\r' | b'\n')).map_or(0, |last| last + 1);
        error.with_bytes(&self.raw[..end])
    }

    /// The next row that has anything in it.
    pub(super) fn next_row(&mut self) -> Result<Option<Row>, FrameError> {
        while let Some(first) = self.text.skip_while(|byte| matches!(byte, b'\r' | b'\n'))? {
            // Files that were joined each bring their byte order mark.
            let mut taken = Vec::new();
            self.text
                .input
                .by_ref()
                .take(if first == BOM[0] { BOM.len() as u64 } else { 0 })
                .read_to_end(&mut taken)?;
            if taken == BOM {
                continue;
            }
            self.raw.clear();
            let row = self.read_row(&taken).map_err(|error| self.blame(error))?;
            if row.cells.iter().any(|cell| !cell.trim().is_empty()) {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    /// `taken` is the start of the row, which has left the input already.
    fn read_row(&mut self, mut taken: &[u8]) -> Result<Row, FrameError> {
        let (line, mut length, mut count, mut quotes) = (self.text.line, 0, 0, Quotes::CellStart);
        loop {
            let buffer = if taken.is_empty() { self.text.input.fill_buf()? } else { taken };
            let is_end = buffer.is_empty();
            // A line break ends the last row, unless a quote is still open.
            let buffer = if is_end { b"\n" } else { buffer };
            let (result, read, written, ended) =
                self.parser.read_record(buffer, &mut self.bytes[length..], &mut self.ends[count..]);
            self.raw.extend(&buffer[..read]);
            quotes = buffer[..read].iter().fold(quotes, |quotes, byte| quotes.after(*byte, self.dialect));
            if taken.is_empty() {
                self.text.consume(if is_end { 0 } else { read })?;
            }
            taken = taken.get(read..).unwrap_or_default();
            (length, count) = (length + written, count + ended);
            if length > self.text.record_bytes || count > MOST_CELLS {
                return Err(self.text.too_long(line).for_the_file());
            }
            let misquoted = |what: &str| {
                FrameError::file(
                    line,
                    format!("a quote that opens here {what}: set csv.quoting to false if quotes are just text"),
                )
            };
            match result {
                _ if quotes == Quotes::Stray => return Err(misquoted("closes in the middle of a cell")),
                ReadRecordResult::InputEmpty if is_end => return Err(misquoted("is never closed")),
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => {
                    self.bytes.resize((self.bytes.len() * 2).min(self.text.record_bytes + 1), 0)
                }
                ReadRecordResult::OutputEndsFull => self.ends.resize(self.ends.len() * 2, 0),
                ReadRecordResult::Record | ReadRecordResult::End => break,
            }
        }
        let mut start = 0;
        let cell = |end: &usize| {
            let bytes = &self.bytes[std::mem::replace(&mut start, *end)..*end];
            self.text.check_encoding(line, bytes).map(|()| String::from_utf8_lossy(bytes).into_owned())
        };
        Ok(Row { line, cells: self.ends[..count].iter().map(cell).collect::<Result<_, _>>()? })
    }
}
