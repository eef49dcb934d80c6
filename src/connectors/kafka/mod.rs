//! Reading and writing Apache Kafka. The native client does all but records, and by default those too.

mod budget;
mod cluster;
mod fetcher;
mod group_reader;
mod inspection;
mod librdkafka;
mod lineage;
mod lookup;
pub(crate) mod native;
mod opposite;
mod producers;
mod settings;
mod sink;
mod source;
mod token;
mod transport;

pub(crate) use group_reader::SourceGroups;
pub(crate) use inspection::MirrorSide;
pub(crate) use librdkafka::check_config;
pub(crate) use lookup::Lookup;
pub(crate) use native::peek::visit_records;
pub use sink::KafkaSink;
#[cfg(test)]
pub(crate) use sink::protocol;
pub use source::{KafkaBatch, KafkaLane, KafkaSource};
