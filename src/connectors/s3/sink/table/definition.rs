//! The requests that create a table, and that add to its columns. No I/O.

use std::collections::BTreeMap;

use iceberg::spec::{FormatVersion, Schema, Transform};
use serde_json::{Value, json};

use super::loaded::{LoadedTable, Names, unusable};
use super::schema::Evolution;
use crate::api::{IcebergSinkSpec, PartitionTerm, PartitionTransform};
use crate::model::{Column, Problem};

/// Iceberg starts the ids of partition fields after this.
const NO_PARTITION_FIELD: i32 = 999;
/// Each commit writes all of a table's metadata anew, and by default the old files stay for ever.
const METADATA_FILES_KEPT: [(&str, &str); 2] =
    [("write.metadata.delete-after-commit.enabled", "true"), ("write.metadata.previous-versions-max", "20")];

pub(super) fn creation(
    table: &str,
    columns: &[Column],
    spec: &IcebergSinkSpec,
    names: &Names,
) -> Result<Value, Problem> {
    let format = if spec.format_version == Some(3) { FormatVersion::V3 } else { FormatVersion::V2 };
    let fields = Evolution { last_id: 0, format }.fields(&[], columns);
    let schema = Schema::builder().with_fields(fields).build().map_err(|error| unusable(table, error))?;
    let mut properties = BTreeMap::from([
        ("format-version".to_owned(), (format as u8).to_string()),
        (names.created(), "true".to_owned()),
    ]);
    if spec.upkeep.and_then(|upkeep| upkeep.enabled) != Some(false) {
        properties.extend(METADATA_FILES_KEPT.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }
    let fields = partition_fields(&schema, spec.partition_terms().iter(), NO_PARTITION_FIELD);
    Ok(json!({"schema": schema, "partition-spec": {"spec-id": 0, "fields": fields}, "properties": properties}))
}

/// The requirements and the updates. A table of this pipeline's is partitioned by a column from when it has it.
pub(super) fn growth(
    table: &LoadedTable,
    columns: &[Column],
    terms: &[PartitionTerm],
) -> Result<(Value, Value), Problem> {
    let (metadata, old) = (&table.metadata, table.metadata.current_schema());
    let mut evolution = Evolution { last_id: metadata.last_column_id(), format: metadata.format_version() };
    let schema = Schema::builder()
        .with_schema_id(metadata.schemas_iter().map(|schema| schema.schema_id() + 1).max().unwrap_or(0))
        .with_identifier_field_ids(old.identifier_field_ids())
        .with_fields(evolution.fields(old.as_struct().fields(), columns))
        .build()
        .map_err(|error| unusable(&table.name, error))?;
    let mut requirements = vec![
        json!({"type": "assert-table-uuid", "uuid": metadata.uuid().to_string()}),
        json!({"type": "assert-current-schema-id", "current-schema-id": old.schema_id()}),
        json!({"type": "assert-last-assigned-field-id", "last-assigned-field-id": metadata.last_column_id()}),
    ];
    let mut updates = vec![
        json!({"action": "add-schema", "schema": schema, "last-column-id": evolution.last_id}),
        json!({"action": "set-current-schema", "schema-id": -1}),
    ];
    let added = partition_fields(&schema, awaited(table, terms), metadata.last_partition_id().max(NO_PARTITION_FIELD));
    if !added.is_empty() {
        let fields =
            Vec::from_iter(metadata.default_partition_spec().fields().iter().map(|field| json!(field)).chain(added));
        let spec_id = metadata.partition_specs_iter().map(|spec| spec.spec_id() + 1).max();
        requirements.extend([
            json!({"type": "assert-default-spec-id", "default-spec-id": metadata.default_partition_spec_id()}),
            json!({"type": "assert-last-assigned-partition-id", "last-assigned-partition-id": metadata.last_partition_id()}),
        ]);
        updates.extend([
            json!({"action": "add-spec", "spec": {"spec-id": spec_id, "fields": fields}}),
            json!({"action": "set-default-spec", "spec-id": -1}),
        ]);
    }
    Ok((requirements.into(), updates.into()))
}

/// The terms whose columns a table of this pipeline's has never had.
pub(super) fn awaited<'a>(table: &LoadedTable, terms: &'a [PartitionTerm]) -> impl Iterator<Item = &'a PartitionTerm> {
    let is_new = |term: &&PartitionTerm| {
        table.metadata.schemas_iter().all(|schema| schema.field_id_by_name(&term.path.join(".")).is_none())
    };
    Vec::from_iter(terms.iter().filter(|_| table.is_created_here()).filter(is_new)).into_iter()
}

/// For the terms whose columns the schema has.
fn partition_fields<'a>(schema: &Schema, terms: impl Iterator<Item = &'a PartitionTerm>, last_id: i32) -> Vec<Value> {
    let sourced = terms.filter_map(|term| Some((term, schema.field_id_by_name(&term.path.join("."))?)));
    let field = |((term, source_id), field_id): ((&PartitionTerm, i32), i32)| {
        let (transform, suffix) = match term.transform {
            PartitionTransform::Identity => (Transform::Identity, ""),
            PartitionTransform::Year => (Transform::Year, "_year"),
            PartitionTransform::Month => (Transform::Month, "_month"),
            PartitionTransform::Day => (Transform::Day, "_day"),
            PartitionTransform::Hour => (Transform::Hour, "_hour"),
            PartitionTransform::Bucket(count) => (Transform::Bucket(count), "_bucket"),
            PartitionTransform::Truncate(width) => (Transform::Truncate(width), "_trunc"),
        };
        let mut name = term.path.join(".") + suffix;
        while !suffix.is_empty() && schema.field_by_name_case_insensitive(&name).is_some() {
            name.push('_');
        }
        json!({"source-id": source_id, "field-id": field_id, "name": name, "transform": transform})
    };
    sourced.zip(last_id + 1..).map(field).collect()
}
