//! Turns rows into Arrow's columns.

use std::sync::Arc;

use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, Time64MicrosecondType,
    TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType, UInt64Type,
};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, ListArray, MapArray, PrimitiveArray, RecordBatch,
    StringArray, StructArray,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field, Fields};

use crate::model::{Cell, Column, ColumnType, Table, TimeUnit};

pub(super) fn batch(table: &Table, rows: &[&Cell]) -> Result<RecordBatch, ArrowError> {
    structs(&table.columns, rows).map(RecordBatch::from)
}

pub(super) fn group(cell: &Cell) -> &[Cell] {
    if let Cell::Group(cells) = cell { cells } else { &[] }
}

/// One field of each struct.
pub(super) fn field<'a>(cells: &[&'a Cell], index: usize) -> Vec<&'a Cell> {
    cells.iter().map(|cell| group(cell).get(index).unwrap_or(&Cell::Null)).collect()
}

fn nulls(cells: &[&Cell]) -> Option<NullBuffer> {
    Some(cells.iter().map(|cell| !matches!(cell, Cell::Null)).collect())
        .filter(|nulls: &NullBuffer| nulls.null_count() > 0)
}

fn structs(columns: &[Column], cells: &[&Cell]) -> Result<StructArray, ArrowError> {
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for (index, column) in columns.iter().enumerate() {
        let array = array(&column.kind, &field(cells, index))?;
        fields.push(Field::new(&column.name, array.data_type().clone(), !column.required));
        arrays.push(array);
    }
    StructArray::try_new(fields.into(), arrays, nulls(cells))
}

/// Each cell was fitted to its column, so no cast loses anything.
fn integers<T: ArrowPrimitiveType>(cells: &[&Cell], cast: fn(i64) -> T::Native) -> PrimitiveArray<T> {
    cells.iter().map(|cell| if let Cell::Integer(integer) = cell { Some(cast(*integer)) } else { None }).collect()
}

fn floats<T: ArrowPrimitiveType>(cells: &[&Cell], cast: fn(f64) -> T::Native) -> PrimitiveArray<T> {
    cells.iter().map(|cell| if let Cell::Float(float) = cell { Some(cast(*float)) } else { None }).collect()
}

fn binaries(cells: &[&Cell]) -> BinaryArray {
    cells.iter().map(|cell| cell.as_bytes()).collect()
}

fn array(kind: &ColumnType, cells: &[&Cell]) -> Result<ArrayRef, ArrowError> {
    let same = |integer: i64| integer;
    Ok(match kind {
        ColumnType::Boolean => Arc::new(BooleanArray::from_iter(
            cells.iter().map(|cell| if let Cell::Boolean(truth) = cell { Some(*truth) } else { None }),
        )),
        ColumnType::Int32 => Arc::new(integers::<Int32Type>(cells, |integer| integer as i32)),
        ColumnType::Int64 => Arc::new(integers::<Int64Type>(cells, same)),
        ColumnType::Uint64 => Arc::new(integers::<UInt64Type>(cells, i64::cast_unsigned)),
        ColumnType::Date => Arc::new(integers::<Date32Type>(cells, |days| days as i32)),
        ColumnType::Time => Arc::new(integers::<Time64MicrosecondType>(cells, same)),
        ColumnType::Float => Arc::new(floats::<Float32Type>(cells, |float| float as f32)),
        ColumnType::Double => Arc::new(floats::<Float64Type>(cells, |double| double)),
        ColumnType::Bytes => Arc::new(binaries(cells)),
        ColumnType::String | ColumnType::Json => Arc::new(StringArray::try_from_binary(binaries(cells))?),
        ColumnType::Decimal { precision, scale } => {
            let unscaled =
                cells.iter().map(|cell| if let Cell::Decimal(unscaled) = cell { Some(**unscaled) } else { None });
            Arc::new(
                PrimitiveArray::<Decimal128Type>::from_iter(unscaled)
                    .with_precision_and_scale(*precision, scale.cast_signed())?,
            )
        }
        ColumnType::Timestamp { unit, is_local } => {
            let zone = (!is_local).then_some("UTC");
            match TimeUnit::stored(*unit) {
                TimeUnit::Nanos => Arc::new(integers::<TimestampNanosecondType>(cells, same).with_timezone_opt(zone)),
                TimeUnit::Micros => Arc::new(integers::<TimestampMicrosecondType>(cells, same).with_timezone_opt(zone)),
                _ => Arc::new(integers::<TimestampMillisecondType>(cells, same).with_timezone_opt(zone)),
            }
        }
        ColumnType::Struct(columns) => Arc::new(structs(columns, cells)?),
        // The names are those that the Parquet format prescribes.
        ColumnType::List(item) => {
            let items = array(item, &cells.iter().flat_map(|cell| group(cell)).collect::<Vec<_>>())?;
            let field = Field::new("element", items.data_type().clone(), true);
            let offsets = OffsetBuffer::from_lengths(cells.iter().map(|cell| group(cell).len()));
            Arc::new(ListArray::try_new(field.into(), offsets, items, nulls(cells))?)
        }
        ColumnType::Map(item) => {
            let side =
                |first: usize| cells.iter().flat_map(|cell| group(cell)).skip(first).step_by(2).collect::<Vec<_>>();
            let (keys, values) = (array(&ColumnType::String, &side(0))?, array(item, &side(1))?);
            let fields = Fields::from(
                [Field::new("key", DataType::Utf8, false), Field::new("value", values.data_type().clone(), true)]
                    .to_vec(),
            );
            let entries = StructArray::try_new(fields.clone(), vec![keys, values], None)?;
            let field = Field::new("key_value", DataType::Struct(fields), false);
            let offsets = OffsetBuffer::from_lengths(cells.iter().map(|cell| group(cell).len() / 2));
            Arc::new(MapArray::try_new(field.into(), offsets, entries, nulls(cells), false)?)
        }
    })
}
