//! File formats: cutting files into records, and records into files.

mod compression;
mod csv;
mod encode;
pub(crate) mod envelope;
mod json;
mod lines;
#[cfg(test)]
mod tests;
mod text;

use std::io::BufRead;

pub(crate) use compression::{Compressor, decompressed};
pub(crate) use encode::{Encoded, bytes_as_json, encode};

use crate::api::{CsvOptions, FileFormat, TextEncoding};
use crate::model::Record;
use crate::ports::{FrameError, RecordFramer};

pub(crate) type Input = Box<dyn BufRead + Send>;

/// How a text file is to be read.
#[derive(Clone, Debug, Default)]
pub(crate) struct TextOptions {
    pub(crate) format: FileFormat,
    pub(crate) encoding: TextEncoding,
    pub(crate) csv: CsvOptions,
    pub(crate) record_bytes: usize,
}

/// The framer for any format but `Envelope`, whose files also have a header to give.
pub(crate) fn text_framer(input: Input, options: &TextOptions) -> Result<Box<dyn RecordFramer>, FrameError> {
    let option = if options.format == FileFormat::Csv { "csv.encoding" } else { "encoding" };
    let text = text::Text::open(input, options.encoding, option, options.record_bytes)?;
    Ok(match options.format {
        FileFormat::Csv => Box::new(csv::CsvFramer::open(text, &options.csv)?),
        FileFormat::Json => Box::new(json::JsonFramer::new(text)),
        format => Box::new(lines::LineFramer::new(text, format == FileFormat::Ndjson)),
    })
}

fn record(payload: Vec<u8>) -> Record<'static> {
    Record { payload: Some(payload.into()), ..Record::default() }
}
