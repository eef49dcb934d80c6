//! The sources and sinks that Penstock comes with.

pub mod kafka;
pub mod s3;
pub mod stdout;
