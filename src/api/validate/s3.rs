//! The checks of the S3 sections.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::{Invalid, is_plain_name};
use crate::api::{
    ByteSize, FileFormat, PipelineSpec, S3Connection, S3SinkSpec, S3SourceSpec, STATE_DIRECTORY, Span, SplitBy,
    TextEncoding, glob_set,
};

/// One CopyObject takes 5 GB at most, and a file may pass its target by a batch.
pub(super) const FILE_SIZES: RangeInclusive<ByteSize> = ByteSize(1 << 10)..=ByteSize(4 << 30);
const WATCH_INTERVALS: RangeInclusive<Span> = Span(Duration::from_secs(1))..=Span(Duration::from_secs(86_400));
/// With the longest topic name, a key then stays within 1,024 bytes.
const LONGEST_PREFIX: usize = 512;
const LONGEST_PREFIX_BEFORE_FIELDS: usize = 256;
const LONGEST_PATH: usize = 160;

pub(super) fn check(spec: &PipelineSpec, found: &mut Invalid) {
    if let Some(source) = &spec.source.s3 {
        self::source(source, found);
        let names_topics =
            source.is_envelope() || spec.sink.kafka.as_ref().is_none_or(|sink| !sink.topic().contains("{topic}"));
        found.require(
            names_topics,
            "spec.sink.kafka.topic",
            "name the target topic: only Envelope files bring topics of their own",
        );
    }
    if let Some(sink) = &spec.sink.s3 {
        self::sink(sink, found);
        found.require(
            !sink.is_envelope() || spec.source.kafka.is_some(),
            "spec.sink.s3.format",
            "Envelope needs a Kafka source",
        );
    }
    if let Some(sink) = spec.sink_for_worker().s3
        && let Ok(path) = sink.path()
    {
        refuse_feedback(spec, "spec.sink.s3.prefix", &format!("{}{}", sink.directory(), path.fixed_start()), found);
        // A source passes over the default directory.
        if sink.state_directory().split('/').all(|part| part != STATE_DIRECTORY) {
            refuse_feedback(spec, "spec.sink.s3.stagingPrefix", &sink.state_directory(), found);
        }
    }
}

/// Refuses a prefix that the sink writes under, if the source would read it.
pub(super) fn refuse_feedback(spec: &PipelineSpec, path: &str, written: &str, found: &mut Invalid) {
    if let Some((source, sink)) = spec.source.s3.as_ref().zip(spec.sink.files())
        && source.bucket == sink.bucket
        && source.endpoint.as_deref().map(|url| url.trim_end_matches('/'))
            == sink.endpoint.as_deref().map(|url| url.trim_end_matches('/'))
    {
        let read = source.key_prefix();
        let fault =
            format!("the pipeline would read its own output, since {written:?} and the source's {read:?} overlap");
        found.require(!overlap(&read, written), path, fault);
    }
}

pub(super) fn overlap(one: &str, other: &str) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

impl Invalid {
    pub(super) fn key_prefix(&mut self, path: &str, prefix: Option<&str>) {
        let is_prefix = |prefix: &str| is_key_start(prefix) && prefix.split('/').all(|part| part != STATE_DIRECTORY);
        let fault = format!(
            "must have at most {LONGEST_PREFIX} bytes, no leading slash and no directory named {STATE_DIRECTORY}"
        );
        self.require(prefix.is_none_or(is_prefix), path, fault);
    }

    fn staging_prefix(&mut self, path: &str, prefix: Option<&str>) {
        let fault = format!("must have 1 to {LONGEST_PREFIX} bytes, and no leading slash");
        self.require(prefix.is_none_or(|prefix| !prefix.is_empty() && is_key_start(prefix)), path, fault);
    }
}

fn is_key_start(prefix: &str) -> bool {
    prefix.len() <= LONGEST_PREFIX && !prefix.starts_with('/') && !prefix.contains(char::is_control)
}

fn source(source: &S3SourceSpec, found: &mut Invalid) {
    let at = |field: &str| format!("spec.source.s3{field}");
    connection(&at(""), source.connection(), source.prefix.as_deref(), found);
    for (field, globs) in [(".include", &source.include), (".exclude", &source.exclude)] {
        if let Err(error) = glob_set(globs) {
            found.add(&at(field), error);
        }
    }
    found.require(source.csv.is_none() || source.format == Some(FileFormat::Csv), &at(".csv"), "needs format: Csv");
    found.require(source.restore.is_none() || source.is_envelope(), &at(".restore"), "needs format: Envelope");
    found.require(
        !source.is_envelope() || source.split_by() == SplitBy::Directory,
        &at(".splitBy"),
        "must be Directory for Envelope, to keep each partition's order",
    );
    if let Some(watch) = &source.watch {
        found.require(source.restore.is_none(), &at(".watch"), "cannot be used with restore, which has an end");
        found.within(&at(".watch.interval"), watch.interval, &WATCH_INTERVALS);
        found.require(
            source.verify != Some(false),
            &at(".verify"),
            "cannot be false with watch, which checks every listing",
        );
    }
    let is_raw = [source.encoding, source.csv.as_ref().and_then(|csv| csv.encoding)].contains(&Some(TextEncoding::Raw));
    found.require(!is_raw || source.format == Some(FileFormat::Lines), &at(".encoding"), "Raw needs format: Lines");
    if let Some(csv) = &source.csv {
        super::csv::check(csv, found);
    }
    found.require(
        source.partition_columns != Some(true)
            || !matches!(source.format, Some(FileFormat::Lines | FileFormat::Envelope)),
        &at(".partitionColumns"),
        "needs a format whose records have fields",
    );
    for topic in source.restore.iter().flat_map(|restore| restore.topics.iter().flatten()) {
        found.topic_name(&at(".restore.topics"), topic);
    }
    let staging_prefix = source.restore.as_ref().and_then(|restore| restore.staging_prefix.as_deref());
    found.staging_prefix(&at(".restore.stagingPrefix"), staging_prefix);
}

fn sink(sink: &S3SinkSpec, found: &mut Invalid) {
    let at = |field: &str| format!("spec.sink.s3{field}");
    connection(&at(""), sink.connection(), sink.prefix.as_deref(), found);
    found.require(
        !matches!(sink.format, Some(FileFormat::Csv | FileFormat::Json | FileFormat::Avro)),
        &at(".format"),
        "a sink writes Ndjson, Lines or Envelope, or Parquet",
    );
    found.require(
        sink.path.is_none() || !sink.is_envelope(),
        &at(".path"),
        "cannot be set for Envelope, whose files have one layout",
    );
    found.require(
        sink.path.as_ref().is_none_or(|path| path.len() <= LONGEST_PATH),
        &at(".path"),
        format!("is over {LONGEST_PATH} bytes"),
    );
    match sink.path() {
        Err(cause) => found.add(&at(".path"), cause),
        Ok(path) => found.require(
            path.fields().next().is_none() || sink.directory().len() <= LONGEST_PREFIX_BEFORE_FIELDS,
            &at(".prefix"),
            format!("must have at most {LONGEST_PREFIX_BEFORE_FIELDS} bytes, since path has fields"),
        ),
    }
    found.require(sink.backup.is_none() || sink.is_envelope(), &at(".backup"), "needs format: Envelope");
    let retention = sink.backup.as_ref().and_then(|backup| backup.retention);
    found.require(
        retention.is_none_or(|span| span.0.as_secs() >= 3600),
        &at(".backup.retention"),
        "must be at least 1h. For days, write 30d",
    );
    found.staging_prefix(&at(".stagingPrefix"), sink.staging_prefix.as_deref());
    found.require(sink.state_directory() != sink.directory(), &at(".stagingPrefix"), "cannot be the files' own prefix");
    found.within(&at(".targetFileBytes"), sink.target_file_bytes, &FILE_SIZES);
    let is_class =
        sink.storage_class.as_ref().is_none_or(|class| is_plain_name(class, 64) && *class == class.to_uppercase());
    found.require(is_class, &at(".storageClass"), "must be a name such as STANDARD_IA");
    found.label(
        &at(".encryption.kmsKeyId"),
        sink.encryption.as_ref().and_then(|encryption| encryption.kms_key_id.as_ref()),
        2048,
    );
}

pub(super) fn connection(path: &str, connection: S3Connection<'_>, prefix: Option<&str>, found: &mut Invalid) {
    let bucket = connection.bucket;
    found.require(
        is_plain_name(bucket, 255),
        &format!("{path}.bucket"),
        format!("`{bucket}` is not a bucket's name: leave out s3://, and put any path in prefix"),
    );
    found.key_prefix(&format!("{path}.prefix"), prefix);
    found.require(
        connection.region.is_none_or(|region| is_plain_name(region, 64)),
        &format!("{path}.region"),
        "must be a name such as us-east-1",
    );
    if let Some(endpoint) = connection.endpoint {
        found.url(&format!("{path}.endpoint"), endpoint, "http://minio.shop:9000");
    }
    found.text_value(&format!("{path}.tls.ca"), connection.tls.and_then(|tls| tls.ca.as_ref()));
    found.text_value(
        &format!("{path}.credentials.accessKeyId"),
        connection.credentials.map(|credentials| &credentials.access_key_id),
    );
}
