//! The Kafka sections of the spec.

use std::collections::BTreeMap;

use jiff::Timestamp;
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::units::scalar_map;
use super::{
    OutputSpec, PayloadSpec, Sasl, SchemaRegistry, Secret, SyncAcls, SyncGroups, SyncSchemas, TextValue, fixed, one_of,
};

/// Where a cluster keeps which Pipeline writes which of its topics.
pub(crate) const LINEAGE_TOPIC: &str = "penstock.lineage";
const TOPIC_NAME: &str = r"^[A-Za-z0-9._-]+$";

/// How to reach a Kafka cluster. These fields stand in both the source's and the sink's section.
#[derive(Clone, Copy, Debug)]
pub struct KafkaConnection<'a> {
    /// `host:port` of some of its brokers.
    pub bootstrap_servers: &'a [String],
    /// Encryption.
    pub tls: Option<&'a KafkaTls>,
    /// Login.
    pub sasl: Option<&'a Sasl>,
    /// Further librdkafka properties.
    pub config: &'a BTreeMap<String, String>,
}

/// Declares a section that starts with the connection's fields. `flatten` would do, but it loses the check for unknown fields.
macro_rules! kafka_section {
    ($(#[$attribute:meta])* $name:ident { $($fields:tt)* }) => {
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        $(#[$attribute])*
        pub struct $name {
            /// `host:port` of one or more brokers.
            #[schemars(length(min = 1))]
            pub bootstrap_servers: Vec<String>,
            /// Turns on TLS, with host name checks. `tls: {}` trusts the public roots.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub tls: Option<KafkaTls>,
            /// Logs in with a password, an OAuth client or an AWS identity.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub sasl: Option<Sasl>,
            /// Further client properties, for tuning, under librdkafka's names. Those that could break a guarantee are refused.
            #[serde(default, skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "scalar_map")]
            #[schemars(schema_with = "super::units::scalar_map_schema")]
            pub config: BTreeMap<String, String>,
            /// The client that moves records. `Auto` is Penstock's own, unless a setting or the cluster needs librdkafka.
            /// Default: `Auto`.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub client: Option<KafkaClient>,
            $($fields)*
        }

        impl $name {
            /// How to reach the cluster.
            pub(crate) fn connection(&self) -> KafkaConnection<'_> {
                KafkaConnection { bootstrap_servers: &self.bootstrap_servers, tls: self.tls.as_ref(), sasl: self.sasl.as_ref(), config: &self.config }
            }
        }
    };
}

kafka_section! {
    /// Reads Kafka topics, as a `read_committed` reader.
    #[schemars(extend("x-kubernetes-validations" = [one_of(&["topics", "topicPattern"]), fixed("stopAt")]))]
    KafkaSourceSpec {
        /// The topics to read. One that does not exist yet is waited for.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(min = 1), inner(length(max = 249), pattern(TOPIC_NAME)))]
        pub topics: Option<Vec<String>>,
        /// Reads every topic whose whole name matches this regular expression, now or later. Kafka's own topics never match, nor
        /// do Penstock's, nor those that Penstock has filled from the sink's cluster.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(min = 1, max = 4096))]
        pub topic_pattern: Option<String>,
        /// Leaves out topics that `topicPattern` matches. Each entry is a name or a regular expression for a whole name.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub exclude_topics: Vec<String>,
        /// Where the first run starts. Partitions that appear later start at their beginning. Default: `position: Earliest`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub start_from: Option<Position>,
        /// Makes the pipeline bounded: it ends just before this position, as the first run finds it. Immutable.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub stop_at: Option<Position>,
        /// The group that positions are copied to, for lag tools. They are never resumed from. Default: `penstock.<id>`.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(min = 1, max = 249))]
        pub consumer_group: Option<String>,
        /// How keys are encoded. Default: `Bytes`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub key: Option<PayloadSpec>,
        /// How values are encoded. Default: `Json` if a transform or the sink needs fields, or else `Bytes`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub value: Option<PayloadSpec>,
        /// The registry of format `Registry`, `syncSchemas` and `backup.schemas`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub schema_registry: Option<SchemaRegistry>,
    }
}

kafka_section! {
    /// Writes Kafka topics, in transactions.
    #[schemars(extend("x-kubernetes-validations" = [fixed("checkpointTopic"), fixed("transactionalIdPrefix")]))]
    KafkaSinkSpec {
        /// The target's name, in which `{topic}` stands for the source topic's. Default: `{topic}`.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 249), pattern(r"^([A-Za-z0-9._-]|\{topic\})+$"))]
        pub topic: Option<String>,
        /// `Preserve` keeps each record's partition number. `Key` hashes its key as Java clients do. Default: `Preserve` if
        /// `topic` has `{topic}`, or else `Key`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub partitioning: Option<Partitioning>,
        /// How missing targets are created.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub create_topics: Option<CreateTopics>,
        /// The codec of the batches that are written. Default: a forwarded batch keeps its own, and the rest are `Lz4`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub compression: Option<KafkaCompression>,
        /// Whether a plain mirror writes the source's compressed batches without opening them. Default: true.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub forward_batches: Option<bool>,
        /// The compacted topic that holds the checkpoints. Immutable. Default: `penstock.<id>.checkpoints`.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 249), pattern(TOPIC_NAME))]
        pub checkpoint_topic: Option<String>,
        /// Transactional ids are this, a hyphen, and a shard's number or `origin`. Immutable. Default: `penstock.<id>`.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(min = 1, max = 240))]
        pub transactional_id_prefix: Option<String>,
        /// Encodes keys with a schema. Default: they keep their bytes, or become JSON if the source decodes them.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub key: Option<OutputSpec>,
        /// Encodes values with a schema. Default: they keep their bytes, or become JSON if they are decoded.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub value: Option<OutputSpec>,
        /// The registry of `key` and `value`, or the one that `syncSchemas` writes.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub schema_registry: Option<SchemaRegistry>,
        /// Keeps consumer groups' offsets on the target in step with the source's, so that consumers can fail over.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub sync_groups: Option<SyncGroups>,
        /// Keeps the ACLs of the targets and of the synced groups in step with the source's.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub sync_acls: Option<SyncAcls>,
        /// Copies the topics' schemas to `schemaRegistry`, with their ids, from the source's registry or from a backup.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub sync_schemas: Option<SyncSchemas>,
        /// The id of the Pipeline that mirrors the same topics the other way, and that names this one. Neither copies what the
        /// other has written. Once that one has run, it cannot be changed or removed until that is purged.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(min = 1, max = 249), pattern(TOPIC_NAME))]
        pub reverse_of: Option<String>,
    }
}

/// TLS settings. Certificates and keys are PEM.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [super::rule("has(self.certificate) == has(self.key)", "set certificate and key together")]))]
pub struct KafkaTls {
    /// The CAs to trust, instead of the public roots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<TextValue>,
    /// The client's certificate, for mutual TLS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<TextValue>,
    /// The client's private key, not encrypted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Secret>,
}

/// A client for records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum KafkaClient {
    #[default]
    Auto,
    Librdkafka,
}

/// A place in each partition, given in exactly one way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [one_of(&["position", "timestamp", "offsets", "consumerGroup"])]))]
pub struct Position {
    /// One end of the log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<LogEnd>,
    /// The first record at or after this RFC 3339 time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub timestamp: Option<Timestamp>,
    /// An offset for each of some partitions.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 10_000))]
    pub offsets: Option<Vec<PartitionOffset>>,
    /// The offsets that this consumer group has committed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 249))]
    pub consumer_group: Option<String>,
}

/// One end of a partition's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub enum LogEnd {
    Earliest,
    Latest,
}

/// An offset in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PartitionOffset {
    /// The topic.
    #[schemars(length(max = 249), pattern(TOPIC_NAME))]
    pub topic: String,
    /// The partition's number.
    #[schemars(range(min = 0))]
    pub partition: i32,
    /// The offset.
    #[schemars(range(min = 0))]
    pub offset: i64,
}

/// How records are spread over a target's partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub enum Partitioning {
    Preserve,
    Key,
}

/// A codec for Kafka batches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub enum KafkaCompression {
    None,
    Gzip,
    Snappy,
    #[default]
    Lz4,
    Zstd,
}

/// How missing targets are created.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CreateTopics {
    /// Whether to create missing targets and, under `Preserve`, add partitions to them. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
    /// Whether a new target gets the source topic's clean-up policy, retention and size limit, and raises them when
    /// the source's are raised. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_configs: Option<bool>,
    /// A new target's partition count. `Preserve` raises it to the source's. Default: the source's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub partitions: Option<i32>,
    /// The replication factor of new targets and of the checkpoint topic. Default: three, or fewer if there are fewer brokers, or the broker's own default if that is more.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 32_767))]
    pub replication_factor: Option<i32>,
    /// Topic settings for a new target. They win over copied ones, and are never changed or reported as keeping less.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "scalar_map")]
    #[schemars(schema_with = "super::units::scalar_map_schema")]
    pub configs: BTreeMap<String, String>,
}

/// Which topics a source reads.
#[derive(Clone, Debug)]
pub enum TopicSelection {
    /// These.
    Listed(Vec<String>),
    /// Those that match the first pattern and none of the others.
    Pattern(Regex, Vec<Regex>),
}

impl TopicSelection {
    /// Whether the source reads `topic`.
    pub(crate) fn includes(&self, topic: &str) -> bool {
        const KAFKAS_OWN: [&str; 9] = [
            "__consumer_offsets",
            "__transaction_state",
            "__share_group_state",
            "__remote_log_metadata",
            "__cluster_metadata",
            "__amazon_msk_",
            "__redpanda.",
            "__CruiseControlMetrics",
            "__strimzi",
        ];
        match self {
            Self::Listed(topics) => topics.iter().any(|listed| listed == topic),
            Self::Pattern(pattern, excluded) => {
                pattern.is_match(topic)
                    && !KAFKAS_OWN.iter().any(|start| topic.starts_with(start))
                    && topic != LINEAGE_TOPIC
                    && !has_checkpoint_name(topic)
                    && !excluded.iter().any(|pattern| pattern.is_match(topic))
            }
        }
    }

    /// The topics that must exist.
    pub(crate) fn listed(&self) -> &[String] {
        match self {
            Self::Listed(topics) => topics,
            Self::Pattern(..) => &[],
        }
    }

    /// Why reading `topics` into these targets on the same cluster would feed the pipeline its own writes, if it would.
    pub(crate) fn feedback<'a>(
        &self,
        topics: impl IntoIterator<Item = &'a str>,
        template: &str,
        checkpoint_topic: &str,
    ) -> Option<String> {
        let remedy = match self {
            Self::Listed(_) => "change source.kafka.topics or sink.kafka.topic",
            Self::Pattern(..) => "narrow topicPattern, or add it to excludeTopics",
        };
        if self.listed().iter().any(|topic| topic == checkpoint_topic) {
            return Some(format!("the pipeline would read its own checkpoints, in topic {checkpoint_topic}: {remedy}"));
        }
        let mut targets = topics
            .into_iter()
            .chain((!template.contains("{topic}")).then_some(""))
            .map(|topic| template.replace("{topic}", topic));
        let target = targets.find(|target| self.includes(target))?;
        Some(format!("the pipeline would read its own output, in topic {target}: {remedy}"))
    }
}

/// Whether it is some pipeline's checkpoint topic, going by the default name.
pub(crate) fn has_checkpoint_name(topic: &str) -> bool {
    topic.strip_prefix("penstock.").is_some_and(|rest| rest.ends_with(".checkpoints"))
}

pub(super) fn whole_name(pattern: &str) -> Result<Regex, regex::Error> {
    // Checked alone first: `a)|(b` is wrong, but would be accepted inside the group.
    Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
}

impl KafkaSourceSpec {
    /// Which topics to read.
    pub(crate) fn selection(&self) -> Result<TopicSelection, regex::Error> {
        let whole = |pattern: &String| whole_name(pattern);
        Ok(match &self.topic_pattern {
            Some(pattern) => TopicSelection::Pattern(
                whole(pattern)?,
                self.exclude_topics.iter().map(whole).collect::<Result<_, _>>()?,
            ),
            None => TopicSelection::Listed(self.topics.clone().unwrap_or_default()),
        })
    }

    /// The group that positions are copied to.
    pub(crate) fn consumer_group(&self, id: &str) -> String {
        self.consumer_group.clone().unwrap_or_else(|| format!("penstock.{id}"))
    }
}

impl KafkaSinkSpec {
    /// The template of the targets' names.
    pub(crate) fn topic(&self) -> &str {
        self.topic.as_deref().unwrap_or("{topic}")
    }

    /// How records are spread over a target's partitions.
    pub(crate) fn partitioning(&self) -> Partitioning {
        self.partitioning.unwrap_or(if self.topic().contains("{topic}") {
            Partitioning::Preserve
        } else {
            Partitioning::Key
        })
    }

    /// The topic that holds the checkpoints.
    pub(crate) fn checkpoint_topic(&self, id: &str) -> String {
        self.checkpoint_topic.clone().unwrap_or_else(|| format!("penstock.{id}.checkpoints"))
    }

    /// What the transactional ids start with.
    pub(crate) fn transactional_id_prefix(&self, id: &str) -> String {
        self.transactional_id_prefix.clone().unwrap_or_else(|| format!("penstock.{id}"))
    }
}

/// The target for a topic that a transform has chosen. It stands for `{topic}`, or else for the whole template.
pub(crate) fn chosen_target(template: &str, topic: &str) -> String {
    if template.contains("{topic}") { template.replace("{topic}", topic) } else { topic.to_owned() }
}

/// The target for a record of the `source` topic.
pub(crate) fn target_of(template: &str, source: &str, chosen: Option<&str>) -> String {
    chosen.map_or_else(|| template.replace("{topic}", source), |chosen| chosen_target(template, chosen))
}
