//! Writes one value of an Arrow column as JSON, with nothing rounded and nothing turned to null.

use std::collections::HashSet;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Decimal256Type, Float16Type, Float32Type, Float64Type, Time32MillisecondType,
    Time64MicrosecondType, Time64NanosecondType, TimestampMicrosecondType, TimestampMillisecondType,
    TimestampNanosecondType,
};
use arrow_array::{Array, StructArray, downcast_integer_array};
use arrow_schema::{DataType, Field, TimeUnit as Unit};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;

use super::super::scalars::{
    date_text, local_timestamp_text, name_if_not_finite, push_json, time_text, timestamp_text,
};
use crate::model::{TimeUnit, decimal_text};

/// Marks a field whose 16 bytes have a meaning that Arrow's types do not keep.
pub(super) const UUID_MARK: &str = "penstock.uuid";

/// It gives up once `text` is longer than `most`, since a dictionary can make a small file hold a huge row.
pub(super) fn write(rows: &StructArray, row: usize, most: usize, text: &mut Vec<u8>) -> Result<(), String> {
    text.push(b'{');
    for (field, column) in rows.fields().iter().zip(rows.columns()) {
        push_json(text, field.name());
        text.push(b':');
        value(field, column, row, most, text).map_err(|cause| format!("{}: {cause}", field.name()))?;
        text.push(b',');
    }
    close(text, b'}');
    Ok(())
}

fn close(text: &mut Vec<u8>, bracket: u8) {
    text.pop_if(|last| *last == b',');
    text.push(bracket);
}

fn float(number: impl Serialize + Into<f64> + Copy, text: &mut Vec<u8>) {
    match name_if_not_finite(number.into()) {
        Some(name) => push_json(text, name),
        None => push_json(text, &number),
    }
}

fn value(field: &Field, array: &dyn Array, row: usize, most: usize, text: &mut Vec<u8>) -> Result<(), String> {
    match array.data_type() {
        _ if text.len() > most => return Err(format!("the row is over limits.recordBytes ({most})")),
        kind if array.is_null(row) || *kind == DataType::Null => text.extend(b"null"),
        DataType::Boolean => push_json(text, &array.as_boolean().value(row)),
        DataType::Float16 => float(array.as_primitive::<Float16Type>().value(row).to_f32(), text),
        DataType::Float32 => float(array.as_primitive::<Float32Type>().value(row), text),
        DataType::Float64 => float(array.as_primitive::<Float64Type>().value(row), text),
        DataType::Decimal128(_, scale) => {
            text.extend(decimal_text(array.as_primitive::<Decimal128Type>().value(row), (*scale).into()).bytes());
        }
        DataType::Decimal256(_, scale) => {
            text.extend(decimal_text(array.as_primitive::<Decimal256Type>().value(row), (*scale).into()).bytes());
        }
        DataType::Utf8 => push_json(text, array.as_string::<i32>().value(row)),
        DataType::Binary => push_json(text, &BASE64_STANDARD.encode(array.as_binary::<i32>().value(row))),
        DataType::Utf8View => push_json(text, array.as_string_view().value(row)),
        DataType::BinaryView => push_json(text, &BASE64_STANDARD.encode(array.as_binary_view().value(row))),
        DataType::FixedSizeBinary(_) => {
            let bytes = array.as_fixed_size_binary().value(row);
            let uuid = uuid::Uuid::from_slice(bytes).ok().filter(|_| field.metadata().contains_key(UUID_MARK));
            push_json(text, &uuid.map_or_else(|| BASE64_STANDARD.encode(bytes), |uuid| uuid.to_string()));
        }
        DataType::Struct(_) => write(array.as_struct(), row, most, text)?,
        DataType::List(item) => {
            let items = array.as_list::<i32>().value(row);
            text.push(b'[');
            for index in 0..items.len() {
                value(item, &items, index, most, text)?;
                text.push(b',');
            }
            close(text, b']');
        }
        DataType::Map(..) => map(&array.as_map().value(row), most, text)?,
        kind if kind.is_temporal() => push_json(text, &temporal(array, row)?),
        _ => downcast_integer_array!(
            array => push_json(text, &array.value(row)),
            other => return Err(unreadable(other)),
        ),
    }
    Ok(())
}

fn unreadable(kind: &DataType) -> String {
    format!("its type, {kind}, is not read")
}

fn temporal(array: &dyn Array, row: usize) -> Result<String, String> {
    let text = match array.data_type() {
        DataType::Date32 => date_text(array.as_primitive::<Date32Type>().value(row)),
        DataType::Time32(Unit::Millisecond) => {
            time_text(TimeUnit::Millis, array.as_primitive::<Time32MillisecondType>().value(row).into())
        }
        DataType::Time64(Unit::Microsecond) => {
            time_text(TimeUnit::Micros, array.as_primitive::<Time64MicrosecondType>().value(row))
        }
        DataType::Time64(_) => time_text(TimeUnit::Nanos, array.as_primitive::<Time64NanosecondType>().value(row)),
        DataType::Timestamp(unit @ (Unit::Millisecond | Unit::Microsecond | Unit::Nanosecond), zone) => match unit {
            Unit::Nanosecond => TimeUnit::Nanos.since_epoch(array.as_primitive::<TimestampNanosecondType>().value(row)),
            Unit::Microsecond => {
                TimeUnit::Micros.since_epoch(array.as_primitive::<TimestampMicrosecondType>().value(row))
            }
            _ => TimeUnit::Millis.since_epoch(array.as_primitive::<TimestampMillisecondType>().value(row)),
        }
        .map(if zone.is_some() { timestamp_text } else { local_timestamp_text }),
        // The library drops an interval's months.
        other => return Err(unreadable(other)),
    };
    text.ok_or_else(|| "the date or time is out of range".to_owned())
}

/// A key that is not a string becomes the string of its JSON.
fn map(entries: &StructArray, most: usize, text: &mut Vec<u8>) -> Result<(), String> {
    let ([key_field, value_field], [keys, values]) = (&entries.fields()[..], entries.columns()) else {
        return Err(unreadable(entries.data_type()));
    };
    let mut seen = HashSet::new();
    text.push(b'{');
    for index in 0..entries.len() {
        let mut key = Vec::new();
        value(key_field, keys, index, most, &mut key)?;
        if key.starts_with(b"\"") {
            text.extend(&key)
        } else {
            push_json(text, &String::from_utf8_lossy(&key))
        }
        if !seen.insert(key) {
            return Err("a map has one key twice, which a JSON object cannot".to_owned());
        }
        text.push(b':');
        value(value_field, values, index, most, text)?;
        text.push(b',');
    }
    close(text, b'}');
    Ok(())
}
