//! The S3 sections of the spec.

use std::time::Duration;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Backup, ByteSize, CsvOptions, MetadataField, ParquetOptions, PathTemplate, PayloadSpec, SchemaRegistry, Secret,
    Span, TextValue, TimeFrom, fixed,
};

/// The directory under a sink's prefix that holds its manifests and staged files.
pub const STATE_DIRECTORY: &str = "_penstock";

/// How to reach a bucket. These fields stand in both the source's and the sink's section.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct S3Connection<'a> {
    /// Where they stand in the spec.
    pub section: &'static str,
    pub bucket: &'a str,
    pub region: Option<&'a str>,
    pub endpoint: Option<&'a str>,
    pub path_style: Option<bool>,
    pub tls: Option<&'a S3Tls>,
    pub credentials: Option<&'a S3Credentials>,
    pub assume_role: Option<&'a AssumeRole>,
}

/// As `kafka_section`.
macro_rules! s3_section {
    ($(#[$attribute:meta])* $name:ident in $section:literal { $($fields:tt)* }) => {
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        $(#[$attribute])*
        pub struct $name {
            /// The bucket's name. Immutable.
            #[schemars(length(min = 1, max = 255))]
            pub bucket: String,
            /// What all keys start with, such as `orders/`. Immutable. Default: the whole bucket.
            #[serde(skip_serializing_if = "Option::is_none")]
            #[schemars(length(max = 512))]
            pub prefix: Option<String>,
            /// The bucket's region. Default: the one that the bucket says it is in.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub region: Option<String>,
            /// The URL of a store other than AWS, such as `http://minio.shop:9000`. Default: AWS.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub endpoint: Option<String>,
            /// Whether the bucket is named in a URL's path, not its host. Default: true if there is an `endpoint`.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub path_style: Option<bool>,
            /// Trust in a private CA.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub tls: Option<S3Tls>,
            /// Static keys. Default: the AWS SDK's chain, which covers IRSA and Pod Identity through `pod.serviceAccountName`.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub credentials: Option<S3Credentials>,
            /// A role to assume with those credentials.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub assume_role: Option<AssumeRole>,
            $($fields)*
        }

        impl $name {
            /// How to reach the bucket.
            pub(crate) fn connection(&self) -> S3Connection<'_> {
                S3Connection {
                    section: $section,
                    bucket: &self.bucket,
                    region: self.region.as_deref(),
                    endpoint: self.endpoint.as_deref(),
                    path_style: self.path_style,
                    tls: self.tls.as_ref(),
                    credentials: self.credentials.as_ref(),
                    assume_role: self.assume_role.as_ref(),
                }
            }
        }
    };
}

s3_section! {
    /// Reads every object under a prefix once, and then ends, unless it has `watch`.
    #[schemars(extend("x-kubernetes-validations" = (["bucket", "prefix", "include", "exclude", "splitBy", "restore", "watch"].map(fixed))))]
    S3SourceSpec in "spec.source.s3" {
        /// How objects are cut into records. Compression is told from the bytes. Default: `Ndjson`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub format: Option<FileFormat>,
        /// The encoding of text that has no byte order mark. `Raw` takes the bytes of `Lines` as they are. Default: `Utf8`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub encoding: Option<TextEncoding>,
        /// Globs for the keys to read, after the prefix. One with no slash matches a name at any depth. Immutable. Default: all.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 100), inner(length(max = 512)))]
        pub include: Vec<String>,
        /// Globs for the keys to leave out. Immutable.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 100), inner(length(max = 512)))]
        pub exclude: Vec<String>,
        /// `Key` spreads objects over the shards; `Directory` keeps a directory's objects in order. Immutable. Default: `Key`, or
        /// `Directory` for `Envelope`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub split_by: Option<SplitBy>,
        /// Whether each shard lists its objects again at the end, to report any that changed behind it. Default: true.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub verify: Option<bool>,
        /// Keeps the source running, and reads each new object once, whatever its name or time. The prefix may hold up to
        /// 1,000,000 objects to read. Immutable.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub watch: Option<Watch>,
        /// Whether a directory under the prefix such as `dt=2026-02-03/` becomes a field of each record that lacks it. Not for
        /// `Lines` or `Envelope`. Default: true, except for files that Connect's S3 sink or Penstock has named.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub partition_columns: Option<bool>,
        /// Settings of the `Csv` format.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub csv: Option<CsvOptions>,
        /// Restores a backup in `Envelope` files, or part of it, even while it is being written. Immutable.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub restore: Option<Restore>,
        /// How the keys in `Envelope` files are encoded. Default: `Bytes`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub key: Option<PayloadSpec>,
        /// How values are encoded. Default: `Bytes` for `Lines`, or else `Json` if a transform or the sink needs fields.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub value: Option<PayloadSpec>,
        /// The registry of format `Registry`, for `Envelope` files.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub schema_registry: Option<SchemaRegistry>,
    }
}

s3_section! {
    /// Writes files to a bucket. A file appears whole, and only after it has been committed.
    #[schemars(extend("x-kubernetes-validations" = (["bucket", "prefix", "stagingPrefix"].map(fixed))))]
    S3SinkSpec in "spec.sink.s3" {
        /// `Ndjson` and `Lines` have each value on a line. `Envelope` has whole Kafka records, and `Parquet` columns.
        /// Default: `Ndjson`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub format: Option<FileFormat>,
        /// The files' compression. `Snappy` is for `Parquet` only. Default: `Zstd`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub compression: Option<FileCompression>,
        /// A file's directory, after the prefix. It takes `{topic}`, `{partition}`, a field such as `{.country}`, and the
        /// record's time in UTC: `%Y`, `%m`, `%d`, `%j`, `%H`, `%M`. Not for `Envelope`.
        /// Default: `{topic}/`, or none if the source is a bucket of plain files.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 160))]
        pub path: Option<String>,
        /// Takes the time for `path` from a field of the value. Default: the record's timestamp.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub time_from: Option<TimeFrom>,
        /// Parts of the envelope to add to each `Ndjson` or `Parquet` row, each named with an underscore first: `_offset`.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub metadata_fields: Vec<MetadataField>,
        /// Settings of the `Parquet` format.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub parquet: Option<ParquetOptions>,
        /// Settings of the `Envelope` format.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub backup: Option<Backup>,
        /// The directory of the checkpoints and staged files, from the root of the bucket. Immutable. Default: `<prefix>_penstock/`.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(min = 1, max = 512))]
        pub staging_prefix: Option<String>,
        /// A file that reaches this size is closed, and appears with the next commit; 4Gi at most. Default: 128Mi.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub target_file_bytes: Option<ByteSize>,
        /// The storage class of published files, such as `STANDARD_IA`. Default: the bucket's.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub storage_class: Option<String>,
        /// Asks for server-side encryption of all that is written. `encryption: {}` uses the store's own keys.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub encryption: Option<Encryption>,
    }
}

s3_section! {
    /// Holds the checkpoints and dead letters. Its login also writes the tables' files, unless the catalog vends one.
    #[schemars(extend("x-kubernetes-validations" = (["bucket", "prefix"].map(fixed))))]
    TableStore in "spec.sink.iceberg.store" {
        /// Asks for server-side encryption of all that this login writes. `encryption: {}` uses the store's own keys.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub encryption: Option<Encryption>,
    }
}

/// How a prefix is watched.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Watch {
    /// The pause between one listing of the prefix and the next, from 1s to 24h. Default: 1m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Span>,
}

impl Watch {
    /// The pause between listings.
    pub(crate) fn interval(&self) -> Duration {
        self.interval.map_or(Duration::from_secs(60), |span| span.0)
    }
}

/// TLS settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct S3Tls {
    /// PEM certificates to trust beside the public roots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<TextValue>,
}

/// Static keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct S3Credentials {
    /// The key's id.
    pub access_key_id: TextValue,
    /// The key's secret.
    pub secret_access_key: Secret,
    /// The token of a temporary key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_token: Option<Secret>,
}

/// A role to assume.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AssumeRole {
    /// The role's ARN.
    pub arn: String,
    /// The external id that the role asks for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
}

/// Server-side encryption.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Encryption {
    /// The KMS key to encrypt with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kms_key_id: Option<String>,
}

/// Part of a backup.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Restore {
    /// Only these topics. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1000), inner(length(max = 249)))]
    pub topics: Option<Vec<String>>,
    /// Only records stamped before this RFC 3339 time. The restore waits until the backup has reached it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub until: Option<Timestamp>,
    /// Puts these groups of `backup.groups` at their next record. Each entry is a name or a regular expression for a whole name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000), inner(length(min = 1, max = 249)))]
    pub groups: Vec<String>,
    /// Whether to take what the backup has, instead of waiting for `until` and for unpublished files. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_partial: Option<bool>,
    /// The backup's `stagingPrefix`, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub staging_prefix: Option<String>,
}

/// A format of files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum FileFormat {
    #[default]
    Ndjson,
    Lines,
    Envelope,
    Csv,
    Json,
    Parquet,
    Avro,
}

/// A codec for files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum FileCompression {
    None,
    Gzip,
    #[default]
    Zstd,
    Snappy,
}

/// What decides an object's shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub enum SplitBy {
    Key,
    Directory,
}

/// An encoding of text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum TextEncoding {
    #[default]
    Utf8,
    Utf16Le,
    Utf16Be,
    Windows1250,
    Windows1251,
    Windows1252,
    Latin1,
    MacRoman,
    ShiftJis,
    Gbk,
    Big5,
    EucKr,
    Raw,
}

impl S3SourceSpec {
    /// Whether the files are `Envelope` files.
    pub(crate) fn is_envelope(&self) -> bool {
        self.format == Some(FileFormat::Envelope)
    }

    /// What the keys to read start with. A backup's prefix is a directory, as it was for the sink that wrote it.
    pub(crate) fn key_prefix(&self) -> String {
        let prefix = self.prefix.as_deref().unwrap_or_default();
        if self.is_envelope() { as_directory(prefix) } else { prefix.to_owned() }
    }

    /// What decides an object's shard.
    pub(crate) fn split_by(&self) -> SplitBy {
        self.split_by.unwrap_or(if self.is_envelope() { SplitBy::Directory } else { SplitBy::Key })
    }
}

impl TableStore {
    /// As a sink that is given only checkpoints and dead letters.
    pub(crate) fn as_sink(&self) -> S3SinkSpec {
        let Self { bucket, prefix, region, endpoint, path_style, tls, credentials, assume_role, encryption } =
            self.clone();
        let format = Some(FileFormat::Parquet);
        S3SinkSpec {
            bucket,
            prefix,
            region,
            endpoint,
            path_style,
            tls,
            credentials,
            assume_role,
            encryption,
            format,
            ..S3SinkSpec::default()
        }
    }
}

impl S3SinkSpec {
    /// Whether the files are `Envelope` files.
    pub(crate) fn is_envelope(&self) -> bool {
        self.format == Some(FileFormat::Envelope)
    }

    /// The prefix, as a directory.
    pub(crate) fn directory(&self) -> String {
        as_directory(self.prefix.as_deref().unwrap_or_default())
    }

    /// The directory of the checkpoints and staged files.
    pub(crate) fn state_directory(&self) -> String {
        self.staging_prefix.as_deref().map_or_else(|| self.default_state_directory(), as_directory)
    }

    pub(crate) fn default_state_directory(&self) -> String {
        format!("{}{STATE_DIRECTORY}/", self.directory())
    }

    /// The template of the files' directories.
    pub(crate) fn path(&self) -> Result<PathTemplate, String> {
        if self.is_envelope() {
            Ok(PathTemplate::envelope())
        } else {
            PathTemplate::parse(self.path.as_deref().unwrap_or("{topic}/"))
        }
    }

    /// The size at which a file is closed.
    pub(crate) fn target_file_bytes(&self) -> ByteSize {
        self.target_file_bytes.unwrap_or(ByteSize(128 << 20))
    }
}

pub(crate) fn as_directory(path: &str) -> String {
    if path.is_empty() || path.ends_with('/') { path.to_owned() } else { format!("{path}/") }
}

/// Compiles `include` or `exclude`.
pub fn glob_set(globs: &[String]) -> Result<GlobSet, globset::Error> {
    let mut set = GlobSetBuilder::new();
    for glob in globs {
        let anchored = if glob.contains('/') { glob.trim_start_matches('/').to_owned() } else { format!("**/{glob}") };
        let whole = if anchored.ends_with('/') { format!("{anchored}**") } else { anchored };
        set.add(GlobBuilder::new(&whole).literal_separator(true).build()?);
    }
    set.build()
}
