//! The checks of `syncSchemas` and `backup.schemas`.

use super::groups::{INTERVALS, SHARED_TARGET};
use super::{Invalid, shape};
use crate::api::{PayloadFormat, PipelineSpec};

pub(super) fn check(spec: &PipelineSpec, found: &mut Invalid) {
    let Some(path) = spec.schema_option() else { return };
    let read = spec.payloads();
    let encodes = spec.sink.kafka.as_ref().is_some_and(|sink| sink.key.is_some() || sink.value.is_some());
    found.require(
        !encodes && ![read.key, read.value].contains(&PayloadFormat::Registry),
        path,
        "is for records that keep their bytes and their schema ids: leave out format Registry",
    );
    let section = if spec.source.kafka.is_some() { "kafka" } else { "s3" };
    match spec.source_registry() {
        Some(registry) if read.registry.is_none() => {
            shape::registry(&format!("spec.source.{section}.schemaRegistry"), registry, found)
        }
        Some(_) => {}
        None => found.require(spec.source.kafka.is_none(), path, "needs spec.source.kafka.schemaRegistry"),
    }
    let has_topics = spec.source.s3.as_ref().is_none_or(|source| source.is_envelope());
    found.require(has_topics, path, "needs a Kafka source, or a backup in format Envelope");
    if let Some((sink, sync)) = spec.sink.kafka.as_ref().zip(spec.sync_schemas()) {
        found.within(&format!("{path}.interval"), sync.interval, &INTERVALS);
        found.require(sink.schema_registry.is_some(), path, "needs spec.sink.kafka.schemaRegistry");
        found.require(!spec.shares_a_target(), path, SHARED_TARGET);
    }
}
