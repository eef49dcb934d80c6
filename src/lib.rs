//! Exactly-once data pipelines, as a library and as a Kubernetes operator.
//!
//! To run a source of your own, implement [`ports::Source`], check it with [`conformance`], and give it and a sink from
//! [`connectors`] to [`runtime::PipelineBuilder`]. `examples/custom_source.rs` does all three.

pub mod api;
#[doc(hidden)]
pub mod cli;
pub mod conformance;
pub mod connectors;
#[cfg(test)]
mod flaw;
mod format;
#[cfg(test)]
mod fuzz;
mod import;
mod meter;
pub mod model;
mod net;
mod operator;
pub mod ports;
pub mod runtime;
mod schemas;
#[cfg(test)]
mod simulation;
pub mod telemetry;
#[cfg(test)]
mod testing;
pub mod transform;
mod worker;

pub use meter::MeteredAllocator;
