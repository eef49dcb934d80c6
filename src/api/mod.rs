//! The `Pipeline` resource: its types, from which the CRD is generated, and their validation.

mod acls;
mod backup;
mod client_config;
mod column_type;
mod control;
mod csv;
mod groups;
mod iceberg;
mod intake;
mod kafka;
mod manifest;
mod partition_term;
mod path;
mod pipeline;
mod pod;
mod revision;
mod s3;
mod sasl;
mod schemas;
mod shape;
mod status;
mod units;
mod validate;
mod value;

pub use acls::SyncAcls;
pub use backup::Backup;
pub use control::{AutoscaleSpec, DataLossAction, OnDataLoss, RecoverSpec, RewindSpec};
pub use csv::{CsvOptions, DecimalMark};
pub(crate) use groups::{GroupNames, GroupSelection};
pub use groups::{GroupStatus, SyncGroups, SyncGroupsStatus};
pub use iceberg::{CatalogSpec, IcebergSinkSpec, OAuthClient, SigV4, Upkeep};
pub(crate) use intake::{Encoding, Intake, RegistryIntake};
pub use intake::{OutputFormat, OutputSpec, SchemaKind};
pub use kafka::{
    CreateTopics, KafkaClient, KafkaCompression, KafkaSinkSpec, KafkaSourceSpec, KafkaTls, LogEnd, PartitionOffset,
    Partitioning, Position,
};
pub(crate) use kafka::{KafkaConnection, TopicSelection};
pub(crate) use kafka::{LINEAGE_TOPIC, chosen_target, has_checkpoint_name, target_of};
pub use manifest::{ManifestError, parse_manifest, parse_spec};
pub(crate) use partition_term::{PartitionTerm, PartitionTransform};
pub(crate) use path::PathTemplate;
pub(crate) use pipeline::USUAL_SHARDS;
pub use pipeline::{CheckpointSpec, LimitsSpec, Pipeline, PipelineSpec, SinkSpec, SourceSpec, StdoutSpec, crd};
pub(crate) use pod::ALLOWED_ENV;
pub use pod::{EnvValue, PodOptions};
pub(crate) use revision::{INSPECT_ANNOTATION, Revision, WorkerLayout};
pub(crate) use s3::as_directory;
pub use s3::{
    AssumeRole, Encryption, FileCompression, FileFormat, Restore, S3Credentials, S3SinkSpec, S3SourceSpec, S3Tls,
    SplitBy, TableStore, TextEncoding, Watch,
};
pub(crate) use s3::{S3Connection, STATE_DIRECTORY, glob_set};
pub use sasl::{Sasl, SaslMechanism};
pub use schemas::SyncSchemas;
pub(crate) use shape::Payloads;
pub use shape::{
    BadRecordAction, ColumnSpec, EpochUnit, LetterContent, MetadataField, OnBadRecord, ParquetOptions, PayloadFormat,
    PayloadSpec, SchemaRegistry, TimeFrom, TransformSpec, UnknownFields,
};
pub use status::{
    AutoscaleStatus, CheckpointStatus, DirectiveState, DirectiveStatus, ForwardingStatus, LagStatus, MoveStatus,
    PipelineStatus, ProgressStatus, RecoveryStatus, ReshardState, ReshardStatus, ShardStatus, SkippedStatus,
    UncommittedStatus,
};
pub use units::{ByteSize, Span};
pub use validate::{Invalid, validate};
pub(crate) use validate::{RATES, is_topic_name};
pub use value::{Secret, SecretKeyRef, Secrets, SecretsDirectory, TextValue};

/// A CEL rule that refuses to let an optional field be added, changed or removed. It sits on the field's parent, since
/// a rule on the field itself is skipped when the field was absent.
fn fixed(field: &str) -> serde_json::Value {
    rule(
        &format!(
            "has(self.{field}) == has(oldSelf.{field}) && (!has(self.{field}) || self.{field} == oldSelf.{field})"
        ),
        &format!("{field} is fixed once the Pipeline exists"),
    )
}

/// A CEL rule that wants exactly one of some fields.
fn one_of(fields: &[&str]) -> serde_json::Value {
    let present: Vec<String> = fields.iter().map(|field| format!("has(self.{field})")).collect();
    rule(&format!("[{}].exists_one(set, set)", present.join(", ")), &one_of_message(fields))
}

fn one_of_message(fields: &[&str]) -> String {
    format!("set exactly one of {}", fields.join(", "))
}

fn rule(rule: &str, message: &str) -> serde_json::Value {
    serde_json::json!({"rule": rule, "message": message})
}
