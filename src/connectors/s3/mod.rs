//! Reading and writing S3, and stores that speak its API. An Iceberg sink is the S3 sink with another last step.

mod bucket;
mod chain;
mod client;
mod coverage;
mod errors;
mod group_history;
mod lineage;
mod schemas;
mod sink;
mod source;
pub(crate) mod store;

pub(crate) use schemas::BackedUpSchemas;
pub use sink::{IcebergSink, S3Sink};
#[cfg(test)]
pub(crate) use sink::{protocol, table::protocol as table_protocol};
pub use source::{S3Batch, S3Lane, S3Source};
