//! Checks a [`Source`] against each clause of its contract.
//!
//! Describe the source and its records in a [`Fixture`], and call [`check`] from a test. Do so outside any async task, since
//! it blocks.

mod clauses;
mod harness;

use std::collections::BTreeMap;

use crate::model::Partition;
use crate::ports::Source;

/// A source, and records for it to read.
pub trait Fixture {
    /// The source under test.
    type Source: Source;

    /// A new source, not yet opened, that ends after the records.
    fn bounded(&self) -> Self::Source;

    /// A new source that waits for more after the records, if the source can be made to.
    fn unbounded(&self) -> Option<Self::Source> {
        None
    }

    /// The payloads that each lane is to give, in order, when there are that many shards. One lane must have four or more.
    fn payloads(&self, shards: u16) -> BTreeMap<Partition, Vec<Vec<u8>>>;
}

/// A clause that a source broke.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{clause}: {detail}")]
pub struct Violation {
    /// The clause, in words.
    pub clause: &'static str,
    /// What the source did.
    pub detail: String,
}

/// Runs every clause, and gives those that were broken.
pub fn check(fixture: &impl Fixture) -> Result<(), Vec<Violation>> {
    let unrunnable =
        |error: std::io::Error| vec![Violation { clause: "the suite has a runtime", detail: error.to_string() }];
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build().map_err(unrunnable)?;
    let broken: Vec<Violation> = clauses::all()
        .into_iter()
        .filter_map(|(clause, run)| {
            run(fixture, runtime.handle()).err().map(|detail| Violation { clause, detail: detail.0 })
        })
        .collect();
    runtime.shutdown_background();
    if broken.is_empty() { Ok(()) } else { Err(broken) }
}

#[cfg(test)]
mod tests;
