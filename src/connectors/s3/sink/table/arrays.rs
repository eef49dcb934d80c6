//! Gives rows the Arrow types and the field ids that a table's files have.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMillisecondType;
use arrow_array::{
    Array, ArrayRef, ListArray, MapArray, RecordBatch, StructArray, TimestampMicrosecondArray, make_array,
    new_null_array,
};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::extension::Uuid;
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields, SchemaRef, TimeUnit};
use iceberg::arrow::type_to_arrow_type;
use iceberg::spec::{NestedField, PrimitiveType, StructType, Type};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::schema::kind_of;
use crate::model::ColumnType;

/// Those of a type that cannot be written are left out, which readers take for nulls.
pub(super) fn arrow_fields(fields: &StructType) -> Fields {
    fields
        .fields()
        .iter()
        .filter(|field| kind_of(field) != ColumnType::Unwritable)
        .filter_map(|field| arrow_field(field))
        .collect()
}

pub(super) fn arrow_field(field: &NestedField) -> Option<FieldRef> {
    let kind = match &*field.field_type {
        Type::Struct(fields) => DataType::Struct(arrow_fields(fields)),
        Type::List(list) => DataType::List(arrow_field(&list.element_field)?),
        Type::Map(map) => {
            let entry = DataType::Struct([arrow_field(&map.key_field)?, arrow_field(&map.value_field)?].into());
            DataType::Map(Field::new("key_value", entry, false).into(), false)
        }
        Type::Primitive(PrimitiveType::Binary) => DataType::Binary,
        plain => type_to_arrow_type(plain).ok()?,
    };
    let id = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), field.id.to_string())]);
    let plain = Field::new(&field.name, kind, !field.required).with_metadata(id);
    Some(
        if *field.field_type == Type::Primitive(PrimitiveType::Uuid) { plain.with_extension_type(Uuid) } else { plain }
            .into(),
    )
}

pub(super) fn id_of(field: &Field) -> Option<&String> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)
}

/// Columns are found by id if the rows have ids, as those of a file do, and else by name. One that they lack is null.
pub(super) fn conform(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    RecordBatch::try_new(Arc::clone(schema), conform_fields(&rows.clone().into(), schema.fields())?)
}

fn conform_fields(given: &StructArray, wanted: &Fields) -> Result<Vec<ArrayRef>, ArrowError> {
    let has_ids = given.fields().iter().any(|field| id_of(field).is_some());
    let key = |field: &'_ FieldRef| if has_ids { id_of(field).cloned() } else { Some(field.name().clone()) };
    let arrays: HashMap<_, _> = given.fields().iter().map(key).zip(given.columns()).collect();
    let column = |field: &FieldRef| match arrays.get(&key(field)) {
        Some(array) => conform_array(array, field.data_type()),
        None => Ok(new_null_array(field.data_type(), given.len())),
    };
    wanted.iter().map(column).collect()
}

fn conform_array(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef, ArrowError> {
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), wanted) {
        (given, _) if given == wanted => Arc::clone(array),
        (DataType::Struct(_), DataType::Struct(fields)) => {
            Arc::new(StructArray::try_new(fields.clone(), conform_fields(array.as_struct(), fields)?, nulls)?)
        }
        (DataType::List(_), DataType::List(item)) => {
            let list = array.as_list::<i32>();
            Arc::new(ListArray::try_new(
                Arc::clone(item),
                list.offsets().clone(),
                conform_array(list.values(), item.data_type())?,
                nulls,
            )?)
        }
        (DataType::Map(..), DataType::Map(entry, _)) => {
            let map = array.as_map();
            let entries = conform_array(&(Arc::new(map.entries().clone()) as ArrayRef), entry.data_type())?;
            Arc::new(MapArray::try_new(
                Arc::clone(entry),
                map.offsets().clone(),
                entries.as_struct().clone(),
                nulls,
                false,
            )?)
        }
        // Time zones differ only in how UTC is spelt.
        (DataType::Timestamp(given, _), DataType::Timestamp(unit, _)) if given == unit => {
            make_array(array.to_data().into_builder().data_type(wanted.clone()).build()?)
        }
        // A record's own timestamp can be any number.
        (DataType::Timestamp(TimeUnit::Millisecond, _), DataType::Timestamp(TimeUnit::Microsecond, zone)) => {
            let micros: TimestampMicrosecondArray =
                array.as_primitive::<TimestampMillisecondType>().unary(|millis| millis.saturating_mul(1000));
            Arc::new(micros.with_timezone_opt(zone.clone()))
        }
        _ => cast_with_options(array, wanted, &CastOptions { safe: false, ..CastOptions::default() })?,
    })
}
