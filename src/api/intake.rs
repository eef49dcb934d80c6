//! What a sink takes. A transform is made for that, and knows no sink.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Backup, FileFormat, IcebergSinkSpec, KafkaSinkSpec, MetadataField, ParquetOptions, PartitionTerm, PayloadFormat,
    PipelineSpec, Restore, S3SinkSpec, SchemaRegistry, TimeFrom, UnknownFields,
};

/// How a key or a value is written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct OutputSpec {
    /// `Registry` is Avro, Protobuf or JSON Schema in the Confluent wire format.
    pub format: OutputFormat,
    /// The kind of schema. Default: the source's, or the subject's if nothing is registered.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<SchemaKind>,
    /// The schema's subject, in which `{topic}` stands for the target's name. Default: `{topic}-value` or `{topic}-key`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub subject: Option<String>,
    /// `true` registers each record's own schema, as the transform changes it. `false` uses the subject's latest. Default:
    /// true if the source has format `Registry`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub register: Option<bool>,
}

/// An encoding of what a Kafka sink writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum OutputFormat {
    Registry,
}

/// A kind of schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum SchemaKind {
    Avro,
    Protobuf,
    JsonSchema,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Intake {
    /// The path of the sink's section, for messages.
    pub(crate) section: &'static str,
    pub(crate) encoding: Encoding,
    pub(crate) time_from: Option<TimeFrom>,
    /// The paths of the fields that a record is filed under.
    pub(crate) path_fields: Vec<String>,
    /// Rows go to tables, which have one set of columns each, and not to files that each have their own.
    pub(crate) has_tables: bool,
    /// The columns that must be times, since tables are partitioned by their days or the like.
    pub(crate) time_columns: Vec<Vec<String>>,
    pub(crate) metadata: Vec<MetadataField>,
    pub(crate) drops_tombstones: bool,
    /// Why a program may not set `%topic`, if it may not. It reads on from "it sets %topic, ".
    pub(crate) fixed_topic: Option<&'static str>,
    pub(crate) fixed_timestamp: Option<&'static str>,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Encoding {
    /// JSON, but a value that came as bytes stays so.
    #[default]
    AsRead,
    Json,
    /// A string as it is, and anything else as JSON.
    Text,
    Rows(ParquetOptions),
    /// A part that has no spec is written as it was read.
    Registry(Box<RegistryIntake>),
}

#[derive(Clone, Debug)]
pub(crate) struct RegistryIntake {
    pub(crate) key: Option<OutputSpec>,
    pub(crate) value: Option<OutputSpec>,
    pub(crate) registry: SchemaRegistry,
    /// The template of the targets' names.
    pub(crate) topic: String,
}

impl Intake {
    /// Whether the sink looks inside values.
    pub(crate) fn needs_fields(&self) -> bool {
        match &self.encoding {
            Encoding::Rows(_) => true,
            Encoding::Registry(output) => output.value.is_some(),
            _ => self.time_from.is_some() || !self.metadata.is_empty() || !self.path_fields.is_empty(),
        }
    }

    fn of_topics(sink: &KafkaSinkSpec) -> Self {
        let encodes = sink.key.is_some() || sink.value.is_some();
        let registry = sink.schema_registry.clone().filter(|_| encodes).map(|registry| RegistryIntake {
            key: sink.key.clone(),
            value: sink.value.clone(),
            registry,
            topic: sink.topic().to_owned(),
        });
        let synced = "but spec.sink.kafka.syncGroups needs one target for each source topic";
        Self {
            section: "spec.sink.kafka",
            encoding: registry.map_or(Encoding::AsRead, |registry| Encoding::Registry(registry.into())),
            fixed_topic: sink.sync_groups.is_some().then_some(synced),
            ..Self::default()
        }
    }

    fn of_files(sink: S3SinkSpec) -> Self {
        let has_topics = !sink.is_envelope() && sink.path().is_ok_and(|path| path.has_topic());
        let no_topics = "which needs {topic} in spec.sink.s3.path, and a format other than Envelope";
        Self {
            section: "spec.sink.s3",
            path_fields: sink.path().iter().flat_map(|path| path.fields()).map(str::to_owned).collect(),
            drops_tombstones: !sink.is_envelope(),
            fixed_topic: (!has_topics).then_some(no_topics),
            fixed_timestamp: sink.is_envelope().then_some("but a backup in Envelope files keeps the source's"),
            encoding: match sink.format.unwrap_or_default() {
                FileFormat::Ndjson => Encoding::Json,
                FileFormat::Lines => Encoding::Text,
                FileFormat::Parquet => Encoding::Rows(sink.parquet.unwrap_or_default()),
                _ => Encoding::AsRead,
            },
            time_from: sink.time_from,
            metadata: sink.metadata_fields,
            ..Self::default()
        }
    }

    fn of_tables(sink: IcebergSinkSpec) -> Self {
        let times = sink.partition_terms().into_iter().filter(PartitionTerm::needs_a_time);
        Self {
            section: "spec.sink.iceberg",
            drops_tombstones: true,
            has_tables: true,
            time_columns: times.map(|term| term.path).collect(),
            fixed_topic: (!sink.table.contains("{topic}")).then_some("which needs {topic} in spec.sink.iceberg.table"),
            encoding: Encoding::Rows(ParquetOptions {
                schema: Some(sink.schema).filter(|schema| !schema.is_empty()),
                unknown_fields: sink.unknown_fields.or(Some(UnknownFields::Add)),
            }),
            metadata: sink.metadata_fields,
            ..Self::default()
        }
    }
}

impl PipelineSpec {
    /// Whether several topics may go to one.
    pub(crate) fn shares_a_target(&self) -> bool {
        let listed = match &self.source.kafka {
            Some(source) => source.topics.as_ref(),
            None => self.restore().and_then(|restore| restore.topics.as_ref()),
        };
        let has_one_name = self.sink.kafka.as_ref().is_some_and(|sink| !sink.topic().contains("{topic}"));
        has_one_name && listed.is_none_or(|topics| topics.len() != 1)
    }

    pub(crate) fn is_bounded(&self) -> bool {
        let stops = self.source.kafka.as_ref().is_some_and(|source| source.stop_at.is_some());
        stops || self.source.s3.as_ref().is_some_and(|source| source.watch.is_none())
    }

    pub(crate) fn restore(&self) -> Option<&Restore> {
        self.source.s3.as_ref()?.restore.as_ref()
    }

    pub(crate) fn backup(&self) -> Option<&Backup> {
        self.sink.s3.as_ref()?.backup.as_ref()
    }

    /// Whether a Kafka source's records reach the sink with the bytes that they have.
    pub(crate) fn keeps_records(&self) -> bool {
        let mut read = self.source.kafka.iter().flat_map(|source| [&source.key, &source.value]).flatten();
        self.transform.is_none()
            && read.all(|payload| payload.format != PayloadFormat::Registry)
            && self.sink.kafka.as_ref().is_none_or(|sink| sink.key.is_none() && sink.value.is_none())
    }

    pub(crate) fn intake(&self) -> Intake {
        let sink = self.sink_for_worker();
        let moves_groups = self.restore().is_some_and(|restore| !restore.groups.is_empty());
        let fixed_topic = moves_groups.then_some("but spec.source.s3.restore.groups needs one target for each topic");
        sink.kafka
            .as_ref()
            .map(Intake::of_topics)
            .map(|intake| Intake { fixed_topic: intake.fixed_topic.or(fixed_topic), ..intake })
            .or(sink.s3.map(Intake::of_files))
            .or(sink.iceberg.map(Intake::of_tables))
            .unwrap_or_default()
    }
}
