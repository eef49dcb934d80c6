//! Cutting delimited text into rows of cells, and finding its delimiter.

use std::io::BufRead;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::super::text::{BOM, Text};
use crate::ports::FrameError;

const CANDIDATES: [u8; 4] = *b",;\t|";
const SAMPLE_ROWS: usize = 20;
/// Excel's limit is a quarter of this.
const MOST_CELLS: usize = 1 << 16;

pub(super) struct Row {
    pub(super) line: u64,
    pub(super) cells: Vec<String>,
}

pub(super) struct Rows {
    pub(super) text: Text,
    parser: Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Rows {
    pub(super) fn new(text: Text, delimiter: u8) -> Self {
        Self {
            text,
            parser: ReaderBuilder::new().delimiter(delimiter).build(),
            bytes: vec![0; 1024],
            ends: vec![0; 64],
        }
    }

    /// The next row that has anything in it.
    pub(super) fn next_row(&mut self) -> Result<Option<Row>, FrameError> {
        while self.text.skip_while(|byte| matches!(byte, b'\r' | b'\n'))?.is_some() {
            let row = self.read_row()?;
            if row.cells.iter().any(|cell| !cell.trim().is_empty()) {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    fn read_row(&mut self) -> Result<Row, FrameError> {
        let (line, mut length, mut count) = (self.text.line, 0, 0);
        loop {
            let buffer = self.text.input.fill_buf()?;
            let is_end = buffer.is_empty();
            // A line break ends the last row, unless a quote is still open.
            let (result, read, written, ended) = self.parser.read_record(
                if is_end { b"\n" } else { buffer },
                &mut self.bytes[length..],
                &mut self.ends[count..],
            );
            self.text.consume(if is_end { 0 } else { read })?;
            (length, count) = (length + written, count + ended);
            if length > self.text.record_bytes || count > MOST_CELLS {
                return Err(self.text.too_long(line).for_the_file());
            }
            match result {
                ReadRecordResult::InputEmpty if is_end => {
                    return Err(FrameError::file(line, "a quote that opens here is never closed"));
                }
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => {
                    self.bytes.resize((self.bytes.len() * 2).min(self.text.record_bytes + 1), 0)
                }
                ReadRecordResult::OutputEndsFull => self.ends.resize(self.ends.len() * 2, 0),
                ReadRecordResult::Record | ReadRecordResult::End => break,
            }
        }
        let mut start = if self.bytes[..self.ends[0]].starts_with(BOM) { BOM.len() } else { 0 };
        let cell = |end: &usize| {
            let bytes = &self.bytes[std::mem::replace(&mut start, *end)..*end];
            self.text.check_encoding(line, bytes).map(|()| String::from_utf8_lossy(bytes).into_owned())
        };
        Ok(Row { line, cells: self.ends[..count].iter().map(cell).collect::<Result<_, _>>()? })
    }
}

/// How many cells each of the sample's first whole rows has.
fn widths(mut sample: &[u8], delimiter: u8) -> Vec<usize> {
    let mut parser = ReaderBuilder::new().delimiter(delimiter).build();
    let (mut bytes, mut ends, mut widths) = (vec![0; sample.len() + 1], vec![0; sample.len() + 1], Vec::new());
    while !sample.is_empty() && widths.len() < SAMPLE_ROWS {
        let (result, read, written, ended) = parser.read_record(sample, &mut bytes, &mut ends);
        sample = &sample[read..];
        match result {
            ReadRecordResult::Record if !bytes[..written].trim_ascii().is_empty() => widths.push(ended),
            ReadRecordResult::InputEmpty if widths.is_empty() => widths.push(ended + 1),
            _ => {}
        }
    }
    widths
}

/// The delimiter that splits the first row, and splits the most of the following rows in the same way.
pub(super) fn detect(sample: &[u8], line: u64) -> Result<u8, FrameError> {
    let score = |delimiter: u8| {
        let widths = widths(sample, delimiter);
        match widths.first() {
            Some(first) if *first > 1 => (true, widths.iter().filter(|width| *width == first).count(), *first),
            // The first row may be a title. That is found out later, and needs the right delimiter to be.
            _ => (false, widths.iter().filter(|width| **width > 1).count(), 0),
        }
    };
    let mut scored = CANDIDATES.map(|delimiter| (score(delimiter), delimiter));
    scored.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
    let [(best, first), (second_best, second), ..] = scored;
    if best.0 && best == second_best {
        let (first, second) = (char::from(first), char::from(second));
        return Err(FrameError::file(
            line,
            format!("both {first:?} and {second:?} could be the delimiter: set csv.delimiter"),
        ));
    }
    Ok(first)
}
