//! The Kafka source and sink, under `penstock run`.

mod contract;
mod exactly_once;
mod fidelity;
mod incidents;
mod positions;
mod security;
mod topics;
