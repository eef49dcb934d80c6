//! The checks of the Iceberg section.

use std::collections::BTreeSet;

use super::{Invalid, is_plain_name, s3, sasl, shape};
use crate::api::iceberg::ONE_LOGIN;
use crate::api::{CatalogSpec, IcebergSinkSpec, PartitionTerm, PartitionTransform, PipelineSpec, UnknownFields};
use crate::model::{Column, ColumnType, TimeUnit};

pub(super) fn check(spec: &PipelineSpec, sink: &IcebergSinkSpec, found: &mut Invalid) {
    let at = |field: &str| format!("spec.sink.iceberg.{field}");
    catalog(&at("catalog"), &sink.catalog, found);
    s3::connection(&at("store"), sink.store.connection(), sink.store.prefix.as_deref(), found);
    found.label(
        &at("store.encryption.kmsKeyId"),
        sink.store.encryption.as_ref().and_then(|it| it.kms_key_id.as_ref()),
        2048,
    );
    let is_a_name = |part: &str| {
        !part.is_empty()
            && part.trim() == part
            && !part.contains(|letter: char| letter.is_control() || "{}/\\%".contains(letter))
    };
    let example = sink.table_for("t");
    found.require(
        sink.table.len() <= 512 && example.contains('.') && example.split('.').all(is_a_name),
        &at("table"),
        format!(
            "`{:.100}` must be a namespace and a name, such as shop.orders, in which only {{topic}} is replaced",
            sink.table
        ),
    );
    found.within(&at("formatVersion"), sink.format_version, &(2..=3));
    found.within(&at("targetFileBytes"), sink.target_file_bytes, &s3::FILE_SIZES);
    shape::metadata_fields(spec, &at("metadataFields"), &sink.metadata_fields, found);
    if !sink.schema.is_empty() {
        shape::columns(spec, &at("schema"), &sink.schema, &sink.metadata_fields, found);
    }
    let columns = Vec::from_iter(sink.schema.iter().filter_map(|column| column.column().ok()));
    found.require(
        sink.format_version == Some(3) || !columns.iter().any(|column| has_nanoseconds(&column.kind)),
        &at("schema"),
        "a time in nanoseconds needs formatVersion: 3",
    );
    partitioning(&at("partitionBy"), sink, &columns, found);
}

fn has_nanoseconds(kind: &ColumnType) -> bool {
    match kind {
        ColumnType::List(item) | ColumnType::Map(item) => has_nanoseconds(item),
        ColumnType::Struct(fields) => fields.iter().any(|field| has_nanoseconds(&field.kind)),
        plain => matches!(plain, ColumnType::Timestamp { unit: Some(TimeUnit::Nanos), .. }),
    }
}

fn partitioning(path: &str, sink: &IcebergSinkSpec, columns: &[Column], found: &mut Invalid) {
    let (mut seen, is_closed) =
        (BTreeSet::new(), !columns.is_empty() && sink.unknown_fields.is_some_and(|it| it != UnknownFields::Add));
    for (index, text) in sink.partition_by.iter().enumerate() {
        let path = format!("{path}[{index}]");
        let Ok(term) = PartitionTerm::parse(text).map_err(|cause| found.add(&path, cause)) else { continue };
        let (name, family) =
            (term.path.join("."), (!term.needs_a_time()).then(|| format!("{:.5}", format!("{:?}", term.transform))));
        found.require(
            seen.insert((name.clone(), family)),
            &path,
            format!("an earlier entry divides {name} in the same way"),
        );
        let is_metadata = sink.metadata_fields.iter().any(|field| field.column() == name);
        match Column::at(columns, &term.path).map(|column| &column.kind) {
            None => found.require(!is_closed || is_metadata, &path, format!("the schema has no column {name}")),
            Some(kind) => {
                found.require(suits(term.transform, kind), &path, format!("does not suit {name}, which is {kind}"))
            }
        }
    }
}

fn suits(transform: PartitionTransform, kind: &ColumnType) -> bool {
    use {ColumnType as T, PartitionTransform as P};
    match (transform, kind) {
        (_, T::List(_) | T::Map(_) | T::Struct(_)) => false,
        (P::Identity, _) => true,
        (P::Year | P::Month | P::Day, _) => matches!(kind, T::Date | T::Timestamp { .. }),
        (P::Hour, _) => matches!(kind, T::Timestamp { .. }),
        (_, T::Boolean | T::Float | T::Double) => false,
        (P::Bucket(_), _) => true,
        (P::Truncate(_), _) => !matches!(kind, T::Date | T::Time | T::Timestamp { .. }),
    }
}

fn catalog(path: &str, catalog: &CatalogSpec, found: &mut Invalid) {
    let at = |field: &str| format!("{path}.{field}");
    found.url(&at("uri"), &catalog.uri, "https://polaris.shop/api/catalog");
    found.require(!catalog.uri.trim_end_matches('/').ends_with("/v1"), &at("uri"), "leave out /v1");
    found.label(&at("warehouse"), catalog.warehouse.as_ref(), 1024);
    let logins = [catalog.token.is_some(), catalog.oauth.is_some(), catalog.sigv4.is_some()];
    found.require(logins.into_iter().filter(|is_set| *is_set).count() <= 1, path, ONE_LOGIN);
    catalog.oauth.iter().for_each(|client| sasl::oauth(&at("oauth"), client, found));
    let is_signable = catalog.sigv4.iter().flat_map(|it| [&it.service, &it.region]).all(|name| is_plain_name(name, 64));
    found.require(is_signable, &at("sigv4"), "needs a service such as glue, and a region such as eu-west-1");
    found.tls(&at("tls"), catalog.tls.as_ref());
    found.require(catalog.tls.is_none() || catalog.uri.starts_with("https://"), &at("tls"), "needs an https URL");
}
