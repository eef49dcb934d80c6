//! What a table's manifest says of a data file, in a form that a slot's manifest can keep.

use std::collections::{BTreeMap, HashMap};

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_schema::{DataType, Fields};
use base64::prelude::{BASE64_STANDARD, Engine};
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, Literal, PrimitiveLiteral, PrimitiveType,
    Schema, StructType,
};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::statistics::Statistics;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::arrays::id_of;

/// Iceberg's own defaults.
const COLUMNS_WITH_BOUNDS: usize = 100;
const BOUND_LENGTH: usize = 16;

/// A value in Iceberg's binary form.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Binary(pub(super) Vec<u8>);

impl Serialize for Binary {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Binary {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

pub(super) type PartitionValues = Vec<Option<Binary>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TableFile {
    pub(crate) location: String,
    pub(super) spec_id: i32,
    pub(super) partition: PartitionValues,
    pub(super) rows: u64,
    pub(super) bytes: u64,
    /// Where its row groups begin.
    splits: Vec<i64>,
    columns: Vec<ColumnFacts>,
    /// By field id. Bounds leave them out, so an engine that deletes whole files by their bounds must know of them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    nans: BTreeMap<i32, u64>,
    /// In format version 3, once it is in the table.
    #[serde(skip)]
    pub(super) first_row_id: Option<i64>,
}

/// A field's id, its bytes, its values, its nulls, and its lower and upper bounds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ColumnFacts(i32, u64, u64, Option<u64>, Option<Binary>, Option<Binary>);

impl TableFile {
    #[cfg(test)]
    pub(crate) fn at(location: String) -> Self {
        Self { location, ..Self::default() }
    }

    pub(super) fn new(location: String, spec_id: i32, partition: PartitionValues) -> Self {
        Self { location, spec_id, partition, ..Self::default() }
    }

    pub(super) fn count_nans(&mut self, fields: &Fields, columns: &[ArrayRef]) {
        for (field, column) in fields.iter().zip(columns) {
            let count = match field.data_type() {
                DataType::Float32 => {
                    column.as_primitive::<Float32Type>().iter().flatten().filter(|it| it.is_nan()).count()
                }
                DataType::Float64 => {
                    column.as_primitive::<Float64Type>().iter().flatten().filter(|it| it.is_nan()).count()
                }
                DataType::Struct(inner) => {
                    self.count_nans(inner, column.as_struct().columns());
                    continue;
                }
                _ => continue,
            };
            if let Some(id) = id_of(field).and_then(|id| id.parse().ok()) {
                *self.nans.entry(id).or_default() += count as u64;
            }
        }
    }

    /// Takes its other counts and its bounds from its footer, as far as the table's `properties` allow.
    pub(super) fn measure(
        &mut self,
        row_groups: &[RowGroupMetaData],
        schema: &Schema,
        properties: &HashMap<String, String>,
    ) {
        self.rows = row_groups.iter().map(|group| group.num_rows().unsigned_abs()).sum();
        self.splits =
            row_groups.iter().filter_map(|group| Some(group.columns().first()?.byte_range().0.cast_signed())).collect();
        // A bound on a list's items would prune nothing.
        let columns = row_groups.iter().take(1).flat_map(|group| group.columns().iter().enumerate());
        let plain = columns.filter(|(_, chunk)| chunk.column_descr().max_rep_level() == 0).enumerate();
        let facts = plain.filter_map(|(place, (index, chunk))| {
            let id = chunk.column_descr().self_type().get_basic_info().id();
            let kind = schema.field_by_id(id)?.field_type.as_primitive_type()?;
            let mode = properties.get(&format!("write.metadata.metrics.column.{}", schema.name_by_field_id(id)?));
            let usual = || properties.get("write.metadata.metrics.default").map_or("", String::as_str);
            let mode = mode.map(String::as_str).or_else(|| (place < COLUMNS_WITH_BOUNDS).then(usual))?.to_lowercase();
            let length = match mode.as_str() {
                "none" => return None,
                "counts" => 0,
                // Iceberg's Java library compares them as signed numbers, and would skip files that match.
                _ if *kind == PrimitiveType::Uuid => 0,
                other => other.trim_start_matches("truncate(").trim_end_matches(')').parse().unwrap_or(BOUND_LENGTH),
            };
            Some(ColumnFacts::of(id, kind, &Vec::from_iter(row_groups.iter().map(|group| group.column(index))), length))
        });
        self.columns = facts.collect();
    }

    pub(super) fn of(file: &DataFile, spec_id: i32) -> Self {
        let bound = |bounds: &HashMap<i32, Datum>, id: &i32| Some(Binary(bounds.get(id)?.to_bytes().ok()?.into_vec()));
        let facts = |(id, values): (&i32, &u64)| {
            let (bytes, nulls) =
                (file.column_sizes().get(id).copied().unwrap_or(0), file.null_value_counts().get(id).copied());
            ColumnFacts(*id, bytes, *values, nulls, bound(file.lower_bounds(), id), bound(file.upper_bounds(), id))
        };
        Self {
            location: file.file_path().to_owned(),
            spec_id,
            partition: file.partition().iter().map(|value| binary(value?.as_primitive_literal()?)).collect(),
            rows: file.record_count(),
            bytes: file.file_size_in_bytes(),
            splits: file.split_offsets().unwrap_or_default().to_vec(),
            columns: BTreeMap::from_iter(file.value_counts()).into_iter().map(facts).collect(),
            nans: file.nan_value_counts().clone().into_iter().collect(),
            first_row_id: file.first_row_id(),
        }
    }

    /// Columns that have been dropped since are left out, and values are widened as their columns have been.
    pub(super) fn to_data_file(&self, schema: &Schema, partition: &StructType) -> Result<DataFile, String> {
        let known = || {
            self.columns
                .iter()
                .filter_map(|facts| Some((facts, schema.field_by_id(facts.0)?.field_type.as_primitive_type()?)))
        };
        let counts = |count: fn(&ColumnFacts) -> Option<u64>| {
            known().filter_map(|(facts, _)| Some((facts.0, count(facts)?))).collect()
        };
        let bounds = |bound: fn(&ColumnFacts) -> &Option<Binary>| {
            known()
                .filter_map(|(facts, kind)| {
                    Some((facts.0, Datum::try_from_bytes(&bound(facts).as_ref()?.0, kind.clone()).ok()?))
                })
                .collect()
        };
        DataFileBuilder::default()
            .content(DataContentType::Data)
            .file_path(self.location.clone())
            .file_format(DataFileFormat::Parquet)
            .partition_spec_id(self.spec_id)
            .partition(literals(&self.partition, partition)?.into_iter().collect())
            .record_count(self.rows)
            .file_size_in_bytes(self.bytes)
            .split_offsets(Some(self.splits.clone()))
            .column_sizes(counts(|facts| Some(facts.1)))
            .value_counts(counts(|facts| Some(facts.2)))
            .null_value_counts(counts(|facts| facts.3))
            .nan_value_counts(known().filter_map(|(facts, _)| Some((facts.0, *self.nans.get(&facts.0)?))).collect())
            .lower_bounds(bounds(|facts| &facts.4))
            .upper_bounds(bounds(|facts| &facts.5))
            .first_row_id(self.first_row_id)
            .build()
            .map_err(|error| error.to_string())
    }
}

pub(super) fn literals(values: &PartitionValues, partition: &StructType) -> Result<Vec<Option<Literal>>, String> {
    let literal = |(value, field): (&Option<Binary>, &iceberg::spec::NestedFieldRef)| {
        let Some((value, kind)) = value.as_ref().zip(field.field_type.as_primitive_type()) else { return Ok(None) };
        let datum = Datum::try_from_bytes(&value.0, kind.clone()).map_err(|error| error.to_string())?;
        Ok(Some(Literal::Primitive(datum.literal().clone())))
    };
    values.iter().zip(partition.fields()).map(literal).collect()
}

fn binary(value: PrimitiveLiteral) -> Option<Binary> {
    Some(Binary(match value {
        PrimitiveLiteral::Boolean(truth) => vec![truth.into()],
        PrimitiveLiteral::Int(int) => int.to_le_bytes().into(),
        PrimitiveLiteral::Long(long) => long.to_le_bytes().into(),
        PrimitiveLiteral::Float(float) => float.to_le_bytes().into(),
        PrimitiveLiteral::Double(double) => double.to_le_bytes().into(),
        PrimitiveLiteral::String(text) => text.into_bytes(),
        PrimitiveLiteral::Binary(bytes) => bytes,
        PrimitiveLiteral::Int128(unscaled) => unscaled.to_be_bytes().into(),
        PrimitiveLiteral::UInt128(uuid) => uuid.to_be_bytes().into(),
        PrimitiveLiteral::AboveMax | PrimitiveLiteral::BelowMin => return None,
    }))
}

impl ColumnFacts {
    /// Text and bytes are bounded by values of at most `length`. With 0 there are no bounds at all.
    fn of(id: i32, kind: &PrimitiveType, chunks: &[&ColumnChunkMetaData], length: usize) -> Self {
        let nulls = |chunk: &&ColumnChunkMetaData| chunk.statistics()?.null_count_opt();
        let with_values = || chunks.iter().filter(|chunk| nulls(chunk) != Some(chunk.num_values().unsigned_abs()));
        let bound = |is_upper: bool| {
            let ends: Option<Vec<Datum>> =
                with_values().map(|chunk| end(chunk.statistics()?, kind, is_upper)).collect();
            let furthest =
                ends?.into_iter().reduce(|one, other| if (other > one) == is_upper { other } else { one })?;
            (length > 0).then(|| shortened(furthest.literal().clone(), length, is_upper)).flatten().and_then(binary)
        };
        let sum = |count: fn(&ColumnChunkMetaData) -> i64| chunks.iter().map(|chunk| count(chunk).unsigned_abs()).sum();
        let (bytes, values) = (sum(ColumnChunkMetaData::compressed_size), sum(ColumnChunkMetaData::num_values));
        Self(id, bytes, values, chunks.iter().map(nulls).sum(), bound(false), bound(true))
    }
}

fn end(statistics: &Statistics, kind: &PrimitiveType, is_upper: bool) -> Option<Datum> {
    let mut bytes = if is_upper { statistics.max_bytes_opt() } else { statistics.min_bytes_opt() }?.to_vec();
    // Parquet keeps a short decimal as an integer, whose bytes are in the other order.
    if matches!((kind, statistics), (PrimitiveType::Decimal { .. }, Statistics::Int32(_) | Statistics::Int64(_))) {
        bytes.reverse();
    }
    Datum::try_from_bytes(&bytes, kind.clone()).ok().filter(|datum| !datum.is_nan())
}

fn shortened(bound: PrimitiveLiteral, length: usize, is_upper: bool) -> Option<PrimitiveLiteral> {
    /// The first `length` units. An upper bound ends at the last that has a successor, with that.
    fn cut<T: Copy>(mut units: Vec<T>, length: usize, is_upper: bool, successor: fn(T) -> Option<T>) -> Option<Vec<T>> {
        let must_rise = is_upper && units.len() > length;
        units.truncate(length);
        if must_rise {
            let risen = std::iter::from_fn(|| units.pop()).find_map(successor)?;
            units.push(risen);
        }
        Some(units)
    }
    Some(match bound {
        PrimitiveLiteral::String(text) => {
            let letters = cut(text.chars().collect(), length, is_upper, |letter| (letter..=char::MAX).nth(1))?;
            PrimitiveLiteral::String(letters.into_iter().collect())
        }
        PrimitiveLiteral::Binary(bytes) => {
            PrimitiveLiteral::Binary(cut(bytes, length, is_upper, |byte| byte.checked_add(1))?)
        }
        other => other,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortened_bound_still_bounds() {
        let text = |text: &str| PrimitiveLiteral::String(text.to_owned());
        for (value, lower, upper) in [
            ("ab", "ab", Some("ab")),
            ("abc", "ab", Some("ac")),
            ("a\u{d7ff}c", "a\u{d7ff}", Some("a\u{e000}")),
            ("a\u{10ffff}c", "a\u{10ffff}", Some("b")),
            ("\u{10ffff}\u{10ffff}c", "\u{10ffff}\u{10ffff}", None),
        ] {
            assert_eq!(
                [false, true].map(|is_upper| shortened(text(value), 2, is_upper)),
                [Some(text(lower)), upper.map(text)]
            );
        }
    }
}
