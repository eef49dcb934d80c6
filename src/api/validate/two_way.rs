//! The checks of `reverseOf`.

use super::Invalid;
use crate::api::{KafkaClient, Partitioning, PipelineSpec, is_topic_name};

const PATH: &str = "spec.sink.kafka.reverseOf";

pub(super) fn check(spec: &PipelineSpec, id: &str, found: &mut Invalid) {
    let Some((sink, opposite)) = spec.sink.kafka.as_ref().and_then(|sink| Some((sink, sink.reverse_of.as_ref()?)))
    else {
        return;
    };
    found.require(
        is_topic_name(opposite),
        PATH,
        "must be a Pipeline's id, which is by default its namespace, a dot and its name",
    );
    found.require(opposite != id, PATH, "is this Pipeline's own id: give the two different names, or set spec.id");
    let Some(source) = &spec.source.kafka else { return found.add(PATH, "needs a Kafka source") };
    found.require(
        sink.topic() == "{topic}" && sink.partitioning() == Partitioning::Preserve,
        PATH,
        "needs the same topics and partitions on both sides: leave out spec.sink.kafka.topic and partitioning",
    );
    found.require(
        spec.keeps_records(),
        PATH,
        "needs the same records on both sides, so they cannot be decoded or transformed",
    );
    found.require(
        ![source.client, sink.client].contains(&Some(KafkaClient::Librdkafka)),
        PATH,
        "cannot go with client: Librdkafka, which does not tell which producer has written a record",
    );
}
