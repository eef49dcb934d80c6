//! Reading and writing S3, and stores that speak its API.

mod bucket;
mod client;
mod errors;
mod sink;
mod source;
mod store;

pub use sink::S3Sink;
pub use source::{S3Batch, S3Lane, S3Source};
