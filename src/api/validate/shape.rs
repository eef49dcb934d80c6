//! The checks of formats, columns and dead letters. The `transform` module compiles the program.

use std::collections::BTreeSet;

use super::{Invalid, s3};
use crate::api::s3::as_directory;
use crate::api::shape::{LONGEST_PROGRAM, MOST_COLUMNS};
use crate::api::{
    BadRecordAction, ColumnSpec, FileCompression, FileFormat, KafkaSinkSpec, MetadataField, OnBadRecord, PayloadFormat,
    PipelineSpec, S3SinkSpec, SchemaRegistry,
};

pub(super) fn check(spec: &PipelineSpec, id: &str, found: &mut Invalid) {
    found.require(
        spec.transform.as_ref().is_none_or(|transform| transform.vrl.len() <= LONGEST_PROGRAM),
        "spec.transform.vrl",
        format!("is over {LONGEST_PROGRAM} bytes"),
    );
    payloads(spec, found);
    spec.sink.kafka.iter().for_each(|sink| schema_output(spec, sink, found));
    spec.sink.s3.iter().for_each(|sink| layout(spec, sink, found));
    spec.on_bad_record.iter().for_each(|on| dead_letters(spec, on, id, found));
}

fn payloads(spec: &PipelineSpec, found: &mut Invalid) {
    let at = |field: &str| format!("spec.source.{}.{field}", if spec.source.s3.is_some() { "s3" } else { "kafka" });
    let payloads = spec.payloads();
    let uses_registry = [payloads.key, payloads.value].contains(&PayloadFormat::Registry);
    match payloads.registry {
        Some(_) if !uses_registry => found.add(&at("schemaRegistry"), "is not used: set `value: {format: Registry}`"),
        Some(section) => registry(&at("schemaRegistry"), section, found),
        None => found.require(!uses_registry, &at("schemaRegistry"), "is needed for format Registry"),
    }
    if let Some(source) = spec.source.s3.as_ref().filter(|source| !source.is_envelope()) {
        found.require(source.key.is_none(), &at("key"), "needs format: Envelope, since no other has keys");
        found.require(!uses_registry, &at("value"), "Registry needs format: Envelope");
    }
    found.require(
        payloads.value != PayloadFormat::Bytes || spec.transform.is_some() || !spec.intake().needs_fields(),
        &at("value"),
        "the sink needs fields, and Bytes has none: set format to Json or Registry, or make them in a transform",
    );
}

fn schema_output(spec: &PipelineSpec, sink: &KafkaSinkSpec, found: &mut Invalid) {
    let (at, is_used) = ("spec.sink.kafka.schemaRegistry", sink.key.is_some() || sink.value.is_some());
    match &sink.schema_registry {
        Some(_) if !is_used && sink.sync_schemas.is_none() => {
            found.add(at, "is not used: set `value: {format: Registry}`, or `syncSchemas: {}`")
        }
        Some(section) => registry(at, section, found),
        None => found.require(!is_used, at, "is needed for format Registry"),
    }
    let read = spec.payloads();
    for (part, output, read) in [("key", &sink.key, read.key), ("value", &sink.value, read.value)] {
        let Some(output) = output else { continue };
        found.label(&format!("spec.sink.kafka.{part}.subject"), output.subject.as_ref(), 512);
        found.require(
            output.register != Some(true) || read == PayloadFormat::Registry,
            &format!("spec.sink.kafka.{part}.register"),
            format!("needs a source whose {part}s have format Registry. Otherwise register a schema yourself, and remove this"),
        );
    }
}

pub(super) fn registry(path: &str, registry: &SchemaRegistry, found: &mut Invalid) {
    found.url(&format!("{path}.url"), &registry.url, "https://registry.shop:8081");
    found.text_value(&format!("{path}.username"), registry.username.as_ref());
    found.require(
        registry.username.is_some() == registry.password.is_some(),
        path,
        "set username and password together",
    );
    found.tls(&format!("{path}.tls"), registry.tls.as_ref());
    let is_encrypted = registry.url.starts_with("https://");
    found.require(registry.tls.is_none() || is_encrypted, &format!("{path}.tls"), "needs an https URL");
}

fn layout(spec: &PipelineSpec, sink: &S3SinkSpec, found: &mut Invalid) {
    let at = |field: &str| format!("spec.sink.s3.{field}");
    let format = sink.format.unwrap_or_default();
    let is_parquet = format == FileFormat::Parquet;
    found.require(sink.parquet.is_none() || is_parquet, &at("parquet"), "needs format: Parquet");
    found.require(
        sink.compression != Some(FileCompression::Snappy) || is_parquet,
        &at("compression"),
        "Snappy needs format: Parquet",
    );
    found.require(
        sink.time_from.is_none() || sink.path().is_ok_and(|path| path.has_time()),
        &at("timeFrom"),
        "has no effect, since path has no time in it",
    );
    let fields = &sink.metadata_fields;
    found.require(
        fields.is_empty() || is_parquet || format == FileFormat::Ndjson,
        &at("metadataFields"),
        "needs format: Ndjson or Parquet",
    );
    metadata_fields(spec, &at("metadataFields"), fields, found);
    if let Some(schema) = sink.parquet.as_ref().and_then(|parquet| parquet.schema.as_ref()) {
        columns(spec, &at("parquet.schema"), schema, fields, found);
    }
}

pub(super) fn metadata_fields(spec: &PipelineSpec, path: &str, fields: &[MetadataField], found: &mut Invalid) {
    found.require(BTreeSet::from_iter(fields).len() == fields.len(), path, "names a field twice");
    found.require(
        spec.source.s3.is_some() || !fields.contains(&MetadataField::Object),
        path,
        "`object` needs an S3 source",
    );
}

pub(super) fn columns(
    spec: &PipelineSpec,
    path: &str,
    schema: &[ColumnSpec],
    fields: &[MetadataField],
    found: &mut Invalid,
) {
    found.within(&format!("{path}'s length"), Some(schema.len()), &(1..=MOST_COLUMNS));
    let copies_parquet = spec.transform.is_none()
        && spec
            .source
            .s3
            .as_ref()
            .is_some_and(|source| matches!(source.format, Some(FileFormat::Parquet | FileFormat::Avro)));
    // Most engines do not tell upper case from lower.
    let mut names: BTreeSet<String> = fields.iter().map(|field| field.column().to_owned()).collect();
    for (index, column) in schema.iter().enumerate() {
        let path = format!("{path}[{index}]");
        found.label(&format!("{path}.name"), Some(&column.name), 255);
        found.require(names.insert(column.name.to_lowercase()), &path, format!("`{}` is named twice", column.name));
        match column.column() {
            Err(cause) => found.add(&format!("{path}.type"), cause),
            Ok(column) if copies_parquet && column.kind.has_bytes() => found.add(
                &format!("{path}.type"),
                "a Parquet or Avro source gives binary data in base64: undo that in a transform, with decode_base64!",
            ),
            Ok(_) => {}
        }
    }
}

fn dead_letters(spec: &PipelineSpec, on: &OnBadRecord, id: &str, found: &mut Invalid) {
    let at = |field: &str| format!("spec.onBadRecord{field}");
    if on.action != BadRecordAction::DeadLetter {
        found.require(on.content.is_none(), &at(".content"), "needs action: DeadLetter");
        let is_bare = on.topic.is_none() && on.prefix.is_none();
        return found.require(is_bare, &at(""), "only DeadLetter takes a topic or a prefix");
    }
    found.require(
        on.content.is_some() || spec.transform.is_none(),
        &at(".content"),
        "is needed beside a transform: Reference keeps only where a bad record was, and Original keeps the record, unmasked",
    );
    if let Some(sink) = &spec.sink.kafka {
        let Some(topic) = on.topic.as_ref().filter(|_| on.prefix.is_none()) else {
            return found.add(&at(""), "dead letters go to the same sink: set topic, and no prefix");
        };
        found.topic_name(&at(".topic"), topic);
        found.require(*topic != sink.checkpoint_topic(id), &at(".topic"), "is the checkpoint topic");
        let read = spec.source.kafka.as_ref().and_then(|source| source.selection().ok());
        let mut sources = read.iter().flat_map(|read| read.listed()).map(String::as_str).chain([""]);
        let is_target = sources.any(|source| sink.topic().replace("{topic}", source) == *topic);
        found.require(!is_target, &at(".topic"), "is also a target of good records");
        let is_read = spec.shares_a_broker() && read.as_ref().is_some_and(|read| read.includes(topic));
        found.require(!is_read, &at(".topic"), "the pipeline would read its own dead letters");
    }
    if let Some(sink) = spec.sink.files() {
        let Some(prefix) = on.prefix.as_deref().filter(|prefix| !prefix.is_empty() && on.topic.is_none()) else {
            return found.add(&at(""), "dead letters go to the same sink: set prefix, and no topic");
        };
        found.key_prefix(&at(".prefix"), Some(prefix));
        let letters = as_directory(prefix);
        let is_mixed = (spec.sink.s3.is_some() && letters == sink.directory())
            || (sink.is_envelope() && s3::overlap(&letters, &sink.directory()));
        found.require(!is_mixed, &at(".prefix"), "would mix dead letters with the sink's files: give them their own");
        s3::refuse_feedback(spec, &at(".prefix"), &letters, found);
    }
}
