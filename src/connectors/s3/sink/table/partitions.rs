//! Divides rows by a table's partition spec.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, TimestampMicrosecondType, TimestampNanosecondType};
use arrow_array::{Array, ArrayRef, Date32Array, RecordBatch, UInt32Array, make_array, new_null_array};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Fields, TimeUnit};
use iceberg::spec::{PartitionSpec, PrimitiveType, Schema, StructType, Transform, Type};
use iceberg::transform::{BoxedTransformFunction, create_transform_function};

use super::arrays::id_of;
use super::data_file::{Binary, PartitionValues, literals};
use crate::format::without_panic;
use crate::net::escape;

/// A directory only helps a person to find a file, and a key has at most 1,024 bytes.
const LONGEST_LEVEL_BYTES: usize = 64;
const DEEPEST_DIRECTORY: usize = 6;
/// The calendar of the library ends about 262,000 years from now. Databases use later days for infinity.
const FURTHEST_DAY: i32 = 95_000_000;
const MICROS_IN_A_DAY: i64 = 86_400_000_000;

pub(super) struct Partitioner {
    pub(super) spec_id: i32,
    kind: StructType,
    fields: Vec<Field>,
}

struct Field {
    /// The indexes down to its column.
    source: Vec<usize>,
    transform: Transform,
    function: BoxedTransformFunction,
}

impl Partitioner {
    /// For rows that have these `columns` of the schema.
    pub(super) fn new(spec: &PartitionSpec, schema: &Schema, columns: &Fields) -> Result<Self, String> {
        let kind = spec.partition_type(schema).map_err(|_| "its partition spec names a column that it lacks")?;
        // The library would write such a value in a form that other engines cannot read.
        if kind.fields().iter().any(|field| *field.field_type == Type::Primitive(PrimitiveType::Uuid)) {
            return Err("it is partitioned by a uuid itself, which Penstock cannot write: use bucket".to_owned());
        }
        let field = |field: &iceberg::spec::PartitionField| {
            let unknown = || format!("Penstock cannot work out its partition field {}", field.name);
            let source = place_of(&field.source_id.to_string(), columns).ok_or_else(unknown)?;
            Ok(Field {
                source,
                transform: field.transform,
                function: create_transform_function(&field.transform).map_err(|_| unknown())?,
            })
        };
        Ok(Self {
            spec_id: spec.spec_id(),
            fields: spec.fields().iter().map(field).collect::<Result<_, String>>()?,
            kind,
        })
    }

    pub(super) fn divide(&self, rows: RecordBatch) -> Result<Vec<(PartitionValues, RecordBatch)>, String> {
        if self.fields.is_empty() {
            return Ok(vec![(Vec::new(), rows)]);
        }
        let arrays: Vec<ArrayRef> = self.fields.iter().map(|field| field.values(&rows)).collect::<Result<_, _>>()?;
        let datas = Vec::from_iter(arrays.iter().map(Array::to_data));
        let (mut groups, mut key) = (HashMap::<Vec<Option<&[u8]>>, Vec<u32>>::new(), Vec::new());
        for row in 0..rows.num_rows() {
            key.clear();
            key.extend(arrays.iter().zip(&datas).map(|(array, data)| {
                array.is_valid(row).then(|| match (array.data_type(), array.data_type().primitive_width()) {
                    (_, Some(width)) => &data.buffers()[0][(data.offset() + row) * width..][..width],
                    (DataType::Boolean, _) => {
                        if array.as_boolean().value(row) {
                            &[1]
                        } else {
                            &[0]
                        }
                    }
                    (DataType::Utf8, _) => array.as_string::<i32>().value(row).as_bytes(),
                    (DataType::Binary, _) => array.as_binary::<i32>().value(row),
                    _ => array.as_fixed_size_binary_opt().map_or(&[][..], |fixed| fixed.value(row)),
                })
            }));
            match groups.get_mut(&key) {
                Some(indexes) => indexes.push(row as u32),
                None => drop(groups.insert(key.clone(), vec![row as u32])),
            }
        }
        let group = |(key, indexes): (Vec<Option<&[u8]>>, Vec<u32>)| {
            let values = key.into_iter().zip(&arrays).map(|(bytes, array)| {
                let is_big_endian = matches!(array.data_type(), DataType::Decimal128(..));
                bytes.map(|bytes| {
                    Binary(if is_big_endian { bytes.iter().rev().copied().collect() } else { bytes.to_vec() })
                })
            });
            let part = match indexes.len() == rows.num_rows() {
                true => rows.clone(),
                false => arrow_select::take::take_record_batch(&rows, &UInt32Array::from(indexes))
                    .map_err(|error| error.to_string())?,
            };
            Ok((values.collect(), part))
        };
        groups.into_iter().map(group).collect()
    }

    /// Such as `created_at_day=2026-02-03/country=NO/`.
    pub(super) fn directory(&self, values: &PartitionValues) -> String {
        let values = literals(values, &self.kind).unwrap_or_default();
        let levels = self.fields.iter().zip(self.kind.fields()).zip(&values).map(|((field, typed), value)| {
            let text = without_panic(|| field.transform.to_human_string(&typed.field_type, value.as_ref()))
                .unwrap_or_default();
            format!("{:.LONGEST_LEVEL_BYTES$}/", format!("{}={}", escape(&typed.name), escape(&text)))
        });
        levels.take(DEEPEST_DIRECTORY).collect()
    }
}

fn place_of(id: &String, columns: &Fields) -> Option<Vec<usize>> {
    columns.iter().enumerate().find_map(|(index, column)| match column.data_type() {
        _ if id_of(column) == Some(id) => Some(vec![index]),
        DataType::Struct(inner) => Some([vec![index], place_of(id, inner)?].concat()),
        _ => None,
    })
}

impl Field {
    fn values(&self, rows: &RecordBatch) -> Result<ArrayRef, String> {
        if self.transform == Transform::Void {
            return Ok(new_null_array(&DataType::Int32, rows.num_rows()));
        }
        let mut array = Arc::clone(rows.column(self.source[0]));
        for index in &self.source[1..] {
            let inner = array.as_struct().column(*index);
            let nulls = NullBuffer::union(array.nulls(), inner.nulls());
            array = make_array(inner.to_data().into_builder().nulls(nulls).build().map_err(|error| error.to_string())?);
        }
        if matches!(self.transform, Transform::Year | Transform::Month | Transform::Day) {
            array = days(&array, if self.transform == Transform::Day { i32::MAX } else { FURTHEST_DAY });
        }
        without_panic(|| self.function.transform(array))?.map_err(|error| error.to_string())
    }
}

/// The library puts the last second of a day before 1970 in the next day, so it is given days.
fn days(times: &ArrayRef, furthest: i32) -> ArrayRef {
    let bounded = |days: i64| days.clamp((-furthest).into(), furthest.into()) as i32;
    let days: Date32Array = match times.data_type() {
        DataType::Date32 => times.as_primitive::<Date32Type>().unary(|days| bounded(days.into())),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            times.as_primitive::<TimestampMicrosecondType>().unary(|micros| bounded(micros.div_euclid(MICROS_IN_A_DAY)))
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => times
            .as_primitive::<TimestampNanosecondType>()
            .unary(|nanos| bounded(nanos.div_euclid(1000 * MICROS_IN_A_DAY))),
        _ => return Arc::clone(times),
    };
    Arc::new(days)
}
