//! The parts of the spec that say how records are read, changed and laid out, and what becomes of bad ones.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CsvOptions, FileFormat, KafkaTls, PipelineSpec, Secret, TextValue, rule};
use crate::model::{BadRecordPolicy, Column, TimeUnit};

pub(super) const LONGEST_PROGRAM: usize = 64 << 10;
pub(super) const MOST_COLUMNS: usize = 4096;

/// Changes each record on its way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct TransformSpec {
    /// A program in the Vector Remap Language. `.` is the value, and `%key`, `%headers`, `%topic` and `%timestamp` can be set too.
    #[schemars(length(max = LONGEST_PROGRAM))]
    pub vrl: String,
    /// `true` runs the whole program on tombstones, with `.` null; they stay tombstones, unless it aborts. `false` passes them
    /// on as they are. Default: they get what the program does to keys, headers and topics, and halt if that needs the value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_on_tombstones: Option<bool>,
    /// What the program can read with `get_secret("name")`, such as a key to hash with.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, Secret>,
}

/// What becomes of a record that cannot be framed, decoded, transformed or written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [rule("self.action == 'DeadLetter' || !(has(self.topic) || has(self.prefix))", "only DeadLetter takes a topic or a prefix")]))]
#[non_exhaustive]
pub struct OnBadRecord {
    /// `Halt` stops at the record. `Skip` counts it and goes on. `DeadLetter` also keeps it, in the same commit.
    pub action: BadRecordAction,
    /// The topic of a Kafka sink's dead letters.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 249))]
    pub topic: Option<String>,
    /// The directory of an S3 or Iceberg sink's dead letters, from the root of its bucket. They are `Envelope` files.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub prefix: Option<String>,
    /// `Original` keeps the record as it was read, before any masking. `Reference` keeps only where it was, and what is wrong
    /// with it. Must be given if there is a `transform`. Default: `Original`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<LetterContent>,
}

/// What a dead letter keeps of its record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum LetterContent {
    Original,
    Reference,
}

/// An answer to a bad record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum BadRecordAction {
    Halt,
    Skip,
    DeadLetter,
}

/// How a key or a value is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PayloadSpec {
    /// `Registry` is Avro, Protobuf or JSON Schema in the Confluent wire format. It is written out as JSON, unless the sink says otherwise.
    pub format: PayloadFormat,
}

/// An encoding of keys or values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum PayloadFormat {
    Bytes,
    Json,
    Registry,
}

/// A schema registry with Confluent's API.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [rule("has(self.username) == has(self.password)", "set username and password together")]))]
#[non_exhaustive]
pub struct SchemaRegistry {
    /// Such as `https://registry.shop:8081`.
    #[schemars(length(max = 1024))]
    pub url: String,
    /// The name for basic authentication.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<TextValue>,
    /// Its password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<Secret>,
    /// For an `https` URL with a private CA or mutual TLS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<KafkaTls>,
}

/// The field that holds a record's time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TimeFrom {
    /// A path such as `.created_at`, after the transform. It holds a timestamp, RFC 3339 text or a number.
    #[schemars(length(max = 512))]
    pub field: String,
    /// What a number counts since the Unix epoch. Default: `Millis`, and one that would be before March 1973 is a bad record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<EpochUnit>,
}

/// A unit of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub enum EpochUnit {
    Seconds,
    Millis,
    Micros,
    Nanos,
}

impl TimeFrom {
    pub(crate) fn unit(&self) -> Option<TimeUnit> {
        self.unit.map(|unit| match unit {
            EpochUnit::Seconds => TimeUnit::Seconds,
            EpochUnit::Millis => TimeUnit::Millis,
            EpochUnit::Micros => TimeUnit::Micros,
            EpochUnit::Nanos => TimeUnit::Nanos,
        })
    }
}

/// A part of a record's envelope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum MetadataField {
    Key,
    Headers,
    Topic,
    Partition,
    Offset,
    Timestamp,
    Object,
}

impl MetadataField {
    /// Its name in a row.
    pub(crate) fn column(self) -> &'static str {
        match self {
            Self::Key => "_key",
            Self::Headers => "_headers",
            Self::Topic => "_topic",
            Self::Partition => "_partition",
            Self::Offset => "_offset",
            Self::Timestamp => "_timestamp",
            Self::Object => "_object",
        }
    }
}

/// Settings of the `Parquet` format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct ParquetOptions {
    /// The columns. Default: those of each record's schema or CSV file, or else inferred from its JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MOST_COLUMNS))]
    pub schema: Option<Vec<ColumnSpec>>,
    /// What becomes of a field that has no column. `Drop` leaves it out, and counts it. `Refuse` makes its record bad.
    /// `Rescue` keeps it in the column `_rescued`, and `Add` gives it a column. Default: `Add` for JSON with no `schema`; or
    /// else the record halts, whatever `onBadRecord` says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknown_fields: Option<UnknownFields>,
}

/// An answer to a field that has no column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum UnknownFields {
    Drop,
    Refuse,
    Rescue,
    Add,
}

/// One column.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ColumnSpec {
    /// The name of the column, and of the field that fills it.
    #[schemars(length(min = 1, max = 255))]
    pub name: String,
    /// Such as `string`, `int64`, `decimal(18,2)`, `timestamp`, `list<string>` or `struct<city: string, zip: int32>`.
    #[serde(rename = "type")]
    #[schemars(length(max = 16_384))]
    pub kind: String,
    /// Whether a record in which it is absent or null is a bad record. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub required: Option<bool>,
}

impl ColumnSpec {
    pub(crate) fn of(column: &Column) -> Self {
        let kind = super::column_type::spell(&column.kind);
        Self { name: column.name.clone(), kind, required: column.required.then_some(true) }
    }

    pub(crate) fn column(&self) -> Result<Column, String> {
        let kind = super::column_type::parse(&self.kind)?;
        Ok(Column { required: self.required.unwrap_or(false), ..Column::new(&self.name, kind) })
    }
}

/// How a source's records are encoded, with the defaults filled in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Payloads<'a> {
    pub(crate) key: PayloadFormat,
    pub(crate) value: PayloadFormat,
    pub(crate) registry: Option<&'a SchemaRegistry>,
}

impl PipelineSpec {
    /// What becomes of a bad record.
    pub fn bad_record_policy(&self) -> BadRecordPolicy {
        match self.on_bad_record.as_ref().map(|on| (on.action, on.content)) {
            None | Some((BadRecordAction::Halt, _)) => BadRecordPolicy::Halt,
            Some((BadRecordAction::Skip, _)) => BadRecordPolicy::Skip,
            Some((BadRecordAction::DeadLetter, Some(LetterContent::Reference))) => BadRecordPolicy::DeadLetterReference,
            Some((BadRecordAction::DeadLetter, _)) => BadRecordPolicy::DeadLetter,
        }
    }

    pub(crate) fn payloads(&self) -> Payloads<'_> {
        let (key, value, registry) = match (&self.source.kafka, &self.source.s3) {
            (Some(source), _) => (source.key, source.value, source.schema_registry.as_ref()),
            (_, Some(source)) => (source.key, source.value, source.schema_registry.as_ref()),
            (None, None) => (None, None, None),
        };
        let is_text = self.source.s3.as_ref().is_some_and(|source| source.format == Some(FileFormat::Lines));
        let is_json = !is_text && (self.transform.is_some() || self.intake().needs_fields());
        let decodes = [key, value].iter().flatten().any(|part| part.format == PayloadFormat::Registry);
        Payloads {
            key: key.map_or(PayloadFormat::Bytes, |key| key.format),
            value: value.map_or(if is_json { PayloadFormat::Json } else { PayloadFormat::Bytes }, |value| value.format),
            registry: registry.filter(|_| decodes || self.schema_option().is_none()),
        }
    }

    /// The settings of a source of CSV files.
    pub(crate) fn csv_source(&self) -> Option<CsvOptions> {
        let source = self.source.s3.as_ref().filter(|source| source.format == Some(FileFormat::Csv))?;
        Some(source.csv.clone().unwrap_or_default())
    }
}
