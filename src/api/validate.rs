//! The checks that need no server. The CRD's schema repeats those that CEL can make, so that they fail at apply.

mod control;
mod csv;
mod groups;
mod iceberg;
mod s3;
mod sasl;
mod schemas;
mod shape;
mod two_way;

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::{
    ByteSize, KafkaConnection, KafkaSinkSpec, KafkaSourceSpec, KafkaTls, PipelineSpec, Position, SecretKeyRef, Span,
    TextValue, TopicSelection, client_config, one_of_message,
};
use crate::model::{MOST_SHARDS, Problem, ProblemReason};

/// A Kafka transaction lasts one interval, and brokers allow 15 minutes by default.
const INTERVALS: RangeInclusive<Span> = Span(Duration::from_millis(10))..=Span(Duration::from_secs(600));
const FILE_INTERVALS: RangeInclusive<Span> = Span(Duration::from_millis(10))..=Span(Duration::from_secs(86_400));
const BUFFER_SIZES: RangeInclusive<ByteSize> = ByteSize(8 << 20)..=ByteSize(1 << 40);
pub(crate) const RATES: RangeInclusive<ByteSize> = ByteSize(1 << 10)..=ByteSize(1 << 40);
const RECORD_SIZES: RangeInclusive<ByteSize> = ByteSize(1)..=ByteSize(512 << 20);

/// All that is wrong with a spec, each fault under its field's path.
#[derive(Clone, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct Invalid(Vec<String>);

impl Invalid {
    /// From lines that [`faults`](Self::faults) gave.
    pub(crate) fn of(faults: Vec<String>) -> Result<(), Self> {
        if faults.is_empty() { Ok(()) } else { Err(Self(faults)) }
    }

    pub(crate) fn each(path: &str, faults: impl IntoIterator<Item = String>) -> Self {
        Self(faults.into_iter().map(|fault| format!("{path}: {fault}")).collect())
    }

    pub(crate) fn one(path: &str, fault: impl fmt::Display) -> Self {
        Self(vec![format!("{path}: {fault}")])
    }

    /// One line for each fault.
    pub fn faults(&self) -> &[String] {
        &self.0
    }

    fn add(&mut self, path: &str, fault: impl fmt::Display) {
        self.0.push(format!("{path}: {fault}"));
    }

    fn require(&mut self, holds: bool, path: &str, fault: impl fmt::Display) {
        if !holds {
            self.add(path, fault);
        }
    }

    fn one_of(&mut self, path: &str, fields: &[(&str, bool)]) {
        let names: Vec<&str> = fields.iter().map(|(name, _)| *name).collect();
        self.require(fields.iter().filter(|(_, set)| *set).count() == 1, path, one_of_message(&names));
    }

    fn within<T: PartialOrd + fmt::Display>(&mut self, path: &str, value: Option<T>, range: &RangeInclusive<T>) {
        if let Some(value) = value.filter(|value| !range.contains(value)) {
            self.add(path, format!("{value} is not between {} and {}", range.start(), range.end()));
        }
    }

    fn topic_name(&mut self, path: &str, name: &str) {
        self.require(
            is_topic_name(name),
            path,
            format!("`{name}` is not a Kafka topic name: use up to 249 letters, digits, `.`, `_` and `-`"),
        );
    }

    fn label(&mut self, path: &str, text: Option<&String>, longest: usize) {
        let fits = text.is_none_or(|text| (1..=longest).contains(&text.len()) && !text.contains(char::is_control));
        self.require(fits, path, format!("must be 1 to {longest} printable characters"));
    }

    fn tls(&mut self, path: &str, tls: Option<&KafkaTls>) {
        if let Some(tls) = tls {
            self.text_value(&format!("{path}.ca"), tls.ca.as_ref());
            self.text_value(&format!("{path}.certificate"), tls.certificate.as_ref());
            self.require(tls.certificate.is_some() == tls.key.is_some(), path, "set certificate and key together");
        }
    }

    fn url(&mut self, path: &str, url: &str, example: &str) {
        let host = url.strip_prefix("http://").or_else(|| url.strip_prefix("https://")).unwrap_or_default();
        let is_url =
            !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:[]/".contains(&byte));
        self.require(is_url, path, format!("must be a URL such as {example}, with no login in it"));
    }

    fn text_value(&mut self, path: &str, value: Option<&TextValue>) {
        if let Some(value) = value {
            self.one_of(
                path,
                &[
                    ("value", value.value.is_some()),
                    ("secretKeyRef", value.secret_key_ref.is_some()),
                    ("configMapKeyRef", value.config_map_key_ref.is_some()),
                ],
            );
        }
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Self::new(ProblemReason::InvalidSpec, invalid.to_string())
    }
}

/// Whether Kafka would take `name` for a topic.
pub fn is_topic_name(name: &str) -> bool {
    is_plain_name(name, 249)
}

fn is_plain_name(name: &str, longest: usize) -> bool {
    (1..=longest).contains(&name.len())
        && name != "."
        && name != ".."
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// Checks a spec whose checkpoints are named `id`.
pub fn validate(spec: &PipelineSpec, id: &str) -> Result<(), Invalid> {
    let mut found = Invalid::default();
    let is_id = is_plain_name(id, 200) && id.starts_with(|first: char| first.is_ascii_alphanumeric());
    found.require(
        is_id,
        "spec.id",
        format!("`{id}` is not usable: set it to at most 200 letters, digits, `.`, `_` and `-`"),
    );
    found.within("spec.shards", spec.shards, &(1..=MOST_SHARDS));
    found.within("spec.replicas", spec.replicas, &(0..=i32::MAX));
    found.within(
        "spec.checkpoint.interval",
        Some(Span(spec.interval())),
        if spec.sink.files().is_some() { &FILE_INTERVALS } else { &INTERVALS },
    );
    found.within("spec.limits.bufferBytes", Some(ByteSize(spec.buffer_bytes())), &BUFFER_SIZES);
    found.within("spec.limits.recordBytes", Some(ByteSize(spec.record_bytes())), &RECORD_SIZES);
    found.within("spec.limits.bytesPerSecond", spec.limits.as_ref().and_then(|limits| limits.bytes_per_second), &RATES);
    found.one_of("spec.source", &[("kafka", spec.source.kafka.is_some()), ("s3", spec.source.s3.is_some())]);
    found.one_of(
        "spec.sink",
        &[
            ("kafka", spec.sink.kafka.is_some()),
            ("s3", spec.sink.s3.is_some()),
            ("iceberg", spec.sink.iceberg.is_some()),
            ("stdout", spec.sink.stdout.is_some()),
        ],
    );
    let (secrets, config_maps) = (spec.secret_refs(), spec.config_map_refs());
    for (field, kind, references) in
        [("secretKeyRef", "Secret", &secrets), ("configMapKeyRef", "ConfigMap", &config_maps)]
    {
        for SecretKeyRef { name, key } in references {
            // Both become parts of a path.
            let fits = [name, key].iter().all(|part| is_plain_name(part, 253) && !part.starts_with(".."));
            found.require(fits, field, format!("`{name}` and `{key}` are not the name and key of a {kind}"));
        }
    }
    for SecretKeyRef { name, key } in secrets.intersection(&config_maps) {
        found.add(
            "configMapKeyRef",
            format!("key {key} is read from both a Secret and a ConfigMap named {name}: rename one"),
        );
    }
    let selection = spec.source.kafka.as_ref().and_then(|source| kafka_source(source, &mut found));
    if let Some(sink) = &spec.sink.kafka {
        kafka_sink(sink, id, &mut found);
        if let Some(selection) = selection.filter(|_| spec.shares_a_broker())
            && let Some(why) = selection.feedback(
                selection.listed().iter().map(String::as_str),
                sink.topic(),
                &sink.checkpoint_topic(id),
            )
        {
            found.add("spec.source.kafka", why);
        }
    }
    s3::check(spec, &mut found);
    spec.sink.iceberg.iter().for_each(|sink| iceberg::check(spec, sink, &mut found));
    shape::check(spec, id, &mut found);
    groups::check(spec, id, &mut found);
    groups::check_acls(spec, &mut found);
    groups::check_backups(spec, &mut found);
    schemas::check(spec, &mut found);
    two_way::check(spec, id, &mut found);
    control::check(spec, &mut found);
    Invalid::of(found.0)
}

fn kafka_source(source: &KafkaSourceSpec, found: &mut Invalid) -> Option<TopicSelection> {
    let at = |field: &str| format!("spec.source.kafka{field}");
    kafka_connection(&at(""), source.connection(), found);
    let has_topics = source.topics.as_ref().is_some_and(|topics| !topics.is_empty());
    found.one_of(&at(""), &[("topics", has_topics), ("topicPattern", source.topic_pattern.is_some())]);
    found.require(
        source.exclude_topics.is_empty() || source.topic_pattern.is_some(),
        &at(".excludeTopics"),
        "needs topicPattern",
    );
    found.label(&at(".consumerGroup"), source.consumer_group.as_ref(), 249);
    for topic in source.topics.iter().flatten() {
        found.topic_name(&at(".topics"), topic);
    }
    let selection = source.selection().map_err(|error| found.add(&at(".topicPattern or excludeTopics"), error)).ok();
    for (field, place) in [(".startFrom", &source.start_from), (".stopAt", &source.stop_at)] {
        if let Some(place) = place {
            position(&at(field), place, selection.as_ref(), found);
        }
    }
    selection
}

fn position(path: &str, place: &Position, selection: Option<&TopicSelection>, found: &mut Invalid) {
    let ways = [
        ("position", place.position.is_some()),
        ("timestamp", place.timestamp.is_some()),
        ("offsets", place.offsets.as_ref().is_some_and(|offsets| !offsets.is_empty())),
        ("consumerGroup", place.consumer_group.is_some()),
    ];
    found.one_of(path, &ways);
    found.label(&format!("{path}.consumerGroup"), place.consumer_group.as_ref(), 249);
    let mut named = BTreeSet::new();
    for (index, entry) in place.offsets.iter().flatten().enumerate() {
        let path = format!("{path}.offsets[{index}]");
        found.require(entry.partition >= 0 && entry.offset >= 0, &path, "partition and offset cannot be negative");
        found.require(
            named.insert((&entry.topic, entry.partition)),
            &path,
            format!("{}-{} is named twice", entry.topic, entry.partition),
        );
        let is_read = selection.is_none_or(|selection| selection.includes(&entry.topic));
        found.require(is_read, &path, format!("the source does not read topic {}", entry.topic));
    }
}

fn kafka_sink(sink: &KafkaSinkSpec, id: &str, found: &mut Invalid) {
    let at = |field: &str| format!("spec.sink.kafka{field}");
    kafka_connection(&at(""), sink.connection(), found);
    let fault = format!("`{}` must be a Kafka topic name, in which only {{topic}} is replaced", sink.topic());
    found.require(is_topic_name(&sink.topic().replace("{topic}", "t")), &at(".topic"), fault);
    found.require(sink.topic() != sink.checkpoint_topic(id), &at(".topic"), "is the checkpoint topic");
    if let Some(topic) = &sink.checkpoint_topic {
        found.topic_name(&at(".checkpointTopic"), topic);
    }
    found.label(&at(".transactionalIdPrefix"), sink.transactional_id_prefix.as_ref(), 240);
    if let Some(create) = &sink.create_topics {
        found.within(&at(".createTopics.partitions"), create.partitions, &(1..=100_000));
        found.within(&at(".createTopics.replicationFactor"), create.replication_factor, &(1..=32_767));
        let is_printable =
            create.configs.iter().all(|(name, value)| !format!("{name}{value}").contains(char::is_control));
        found.require(is_printable, &at(".createTopics.configs"), "has a control character");
    }
}

fn kafka_connection(path: &str, connection: KafkaConnection<'_>, found: &mut Invalid) {
    let servers = format!("{path}.bootstrapServers");
    found.require(!connection.bootstrap_servers.is_empty(), &servers, "name at least one broker");
    for server in connection.bootstrap_servers.iter().flat_map(|entry| entry.split(',')).map(str::trim) {
        let is_host = |host: &str| {
            !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:[]".contains(&byte))
        };
        let fits = server
            .rsplit_once(':')
            .is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0));
        found.require(fits, &servers, format!("`{server}` is not host:port"));
    }
    found.tls(&format!("{path}.tls"), connection.tls);
    sasl::check(&format!("{path}.sasl"), connection, found);
    for name in connection.config.keys() {
        if let Some(why) = client_config::refusal(name) {
            found.add(&format!("{path}.config"), format!("`{name}` cannot be set: {why}"));
        }
    }
}

#[cfg(test)]
mod tests;
