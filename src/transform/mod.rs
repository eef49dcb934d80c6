//! Decoding records, running VRL on them, and encoding them for the sink.

mod allowance;
mod csv;
mod decode;
mod draft;
mod encode;
mod envelope;
mod json;
mod letter_case;
mod moment;
mod number;
mod outline;
mod registry;
mod shape;
mod shaper;
#[cfg(test)]
mod tests;
mod verbatim;
mod vrl;

pub(crate) use csv::sink_columns;
pub(crate) use draft::Drafter;
pub use shaper::Shaper;
pub(crate) use shaper::{check, sets_timestamps};

/// The most levels of arrays and objects in a value.
const DEEPEST: usize = 128;

fn too_deep() -> String {
    format!("it is nested more than {DEEPEST} deep")
}

/// Runs a library's code on users' bytes. If it panics, that is one more way for the bytes to be bad.
fn guarded<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    crate::format::without_panic(work).unwrap_or_else(Err)
}
