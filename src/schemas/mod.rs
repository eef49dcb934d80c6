//! Copies schemas beside the records that need them, with their ids: `syncSchemas` and `backup.schemas`.
//!
//! A sink is wrapped in a gate, which notes the ids in each commit's records. The commit waits until those are copied.

mod apicurio;
mod attempt;
mod confluent;
mod copier;
mod gate;
mod knowledge;
mod naming;
mod needs;
mod registry;
#[cfg(test)]
mod tests;

pub(crate) use copier::Copier;
pub(crate) use gate::GatedSink;
pub(crate) use naming::Naming;
pub(crate) use registry::Registry;
