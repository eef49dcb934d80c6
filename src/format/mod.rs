//! File formats: cutting files into records, and records into files.

pub(crate) mod avro;
pub(crate) mod columns;
mod compression;
mod csv;
mod encode;
pub(crate) mod envelope;
mod input;
mod json;
mod lines;
mod names;
mod open;
pub(crate) mod parquet;
mod scalars;
pub(crate) mod schema_id;
#[cfg(test)]
mod tests;
mod text;
mod unpack;

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

pub(crate) use compression::Compressor;
pub(crate) use csv::SinkColumns;
pub(crate) use encode::{Encoded, bytes_as_json, encode, headers_as_json};
pub(crate) use input::{Input, RangeSource, read_within};
pub(crate) use json::registry_advice;
pub(crate) use names::{TABLE_DIRECTORIES, is_working_file, table_of};
pub(crate) use open::{File, Frame, ReadOptions};
pub(crate) use scalars::{Scalar, Temporal, name_if_not_finite, push_json, push_json_string, timestamp_text};
pub(crate) use text::BOM;
pub(crate) use unpack::{Blocks, XERIAL_MAGIC, decompressed};

use crate::model::Record;

fn record(payload: Vec<u8>) -> Record<'static> {
    Record { payload: Some(payload.into()), ..Record::default() }
}

thread_local! {
    static IS_ON_USERS_BYTES: Cell<bool> = const { Cell::new(false) };
}

/// Runs a library's code on bytes that anyone may have written. The error is what it panicked with.
///
/// A message that was formatted may hold the bytes themselves, so it is neither returned nor printed (invariant 8).
pub(crate) fn without_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    static QUIETER_HOOK: Once = Once::new();
    QUIETER_HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| match panic.location().filter(|_| IS_ON_USERS_BYTES.get()) {
            Some(location) => tracing::debug!("a record made the code at {location} panic"),
            None => usual(panic),
        }));
    });
    let outer = IS_ON_USERS_BYTES.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_ON_USERS_BYTES.set(outer);
    result.map_err(|panic| (*panic.downcast_ref::<&str>().unwrap_or(&"an internal error")).to_owned())
}
