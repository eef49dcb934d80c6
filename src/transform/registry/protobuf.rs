//! Protobuf messages as values, and their types as columns.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, NaiveDate};
use parking_lot::Mutex;

use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value as Datum};
use vrl::value::Value;

use super::super::allowance;
use super::super::shape::Shape;
use super::super::verbatim::Verbatim;
use super::client::Definition;
use super::imports::{self, Compiled};
use super::{ColumnCount, Written, avro, messages, timestamp_column};
use crate::format::Scalar;
use crate::format::schema_id::Selector;
use crate::model::{Column, ColumnType};

/// Less data than this cannot take much, and is not weighed first.
const SMALL_BYTES: usize = 16 << 10;

pub(super) struct ProtobufSchema {
    version: String,
    compiled: Compiled,
    /// By message type.
    shapes: Mutex<HashMap<String, Arc<Shape>>>,
}

/// The messages that stand for one value, and are not shown as their fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Known {
    Timestamp,
    Date,
    Decimal,
    /// Its first field is the value.
    Wrapper,
    /// `Struct`, `ListValue` and `Value`: whichever field is set is the value.
    Dynamic,
}

pub(super) fn known(message: &MessageDescriptor) -> Option<Known> {
    match (message.package_name(), message.name()) {
        ("google.protobuf", "Timestamp") => Some(Known::Timestamp),
        ("google.protobuf", "Struct" | "ListValue" | "Value") => Some(Known::Dynamic),
        ("google.protobuf", _) if message.parent_file().name() == "google/protobuf/wrappers.proto" => {
            Some(Known::Wrapper)
        }
        ("google.type", "Date") => Some(Known::Date),
        ("confluent.type", "Decimal") => Some(Known::Decimal),
        _ => None,
    }
}

impl ProtobufSchema {
    pub(super) fn compile(version: String, definition: &Definition) -> Result<Self, String> {
        Ok(Self { version, compiled: imports::compile(definition)?, shapes: Mutex::default() })
    }

    pub(super) fn decode(
        &self,
        selector: Selector<'_>,
        mut data: &[u8],
        verbatim: &mut Verbatim,
    ) -> Result<(Value, Arc<Shape>), String> {
        let kind =
            messages::select(&self.compiled, selector, &mut data).ok_or("its message indexes name no message")?;
        if data.len() > SMALL_BYTES {
            allowance::room(messages::decoded_bytes(&kind, data, 0))?;
        }
        let message = DynamicMessage::decode(kind.clone(), data).map_err(|error| error.to_string())?;
        Ok((message_value(&message, verbatim)?, self.shape(&kind)))
    }

    fn shape(&self, message: &MessageDescriptor) -> Arc<Shape> {
        let mut shapes = self.shapes.lock();
        if let Some(shape) = shapes.get(message.full_name()) {
            return Arc::clone(shape);
        }
        let mut columns =
            Columns { decimals: &self.compiled.decimals, open: Vec::new(), count: ColumnCount::default() };
        let written = Written::Protobuf(message.clone(), Arc::clone(&self.compiled.decimals));
        let shape =
            Shape::new(format!("{}/{}", self.version, message.full_name()), columns.message(message), Some(written));
        Arc::clone(shapes.entry(message.full_name().to_owned()).or_insert(shape))
    }
}

fn message_value(message: &DynamicMessage, verbatim: &mut Verbatim) -> Result<Value, String> {
    let kind = message.descriptor();
    if let Some(unknown) = message.unknown_fields().next() {
        return Err(format!("field {} is not in message {}, and would be lost", unknown.number(), kind.full_name()));
    }
    let part = |number: u32| message.get_field_by_number(number);
    let small = |number: u32| part(number).and_then(|part| part.as_i32());
    let mut field = |field: &FieldDescriptor| match imports::has_presence(field) && !message.has_field(field) {
        true => Ok(Value::Null),
        false => value(&message.get_field(field), &field.kind(), verbatim),
    };
    let whole = match known(&kind) {
        None => None,
        Some(Known::Wrapper | Known::Dynamic) => {
            let set = kind.fields().find(|field| !imports::has_presence(field) || message.has_field(field));
            Some(set.as_ref().map_or(Ok(Value::Null), &mut field)?)
        }
        Some(Known::Timestamp) => part(1)
            .and_then(|seconds| DateTime::from_timestamp(seconds.as_i64()?, small(2)?.try_into().ok()?))
            .map(Value::from),
        Some(Known::Date) => small(1)
            .filter(|year| *year != 0)
            .and_then(|year| NaiveDate::from_ymd_opt(year, small(2)?.try_into().ok()?, small(3)?.try_into().ok()?))
            .map(|date| date.to_string().into()),
        Some(Known::Decimal) => {
            let unscaled = part(1).and_then(|bytes| bytes.as_bytes().cloned()).unwrap_or_default();
            return Ok(verbatim.scalar(Scalar::decimal(&unscaled, small(3).unwrap_or(0).into())?));
        }
    };
    // A time that is out of range, or a date with no year or no day, is a message like any other.
    if let Some(whole) = whole {
        return Ok(whole);
    }
    let fields = kind.fields().map(|descriptor| Ok((descriptor.name().to_owned(), field(&descriptor)?)));
    let mut fields = fields.collect::<Result<Vec<_>, String>>()?;
    for (extension, datum) in message.extensions() {
        fields.push((extension.full_name().to_owned(), value(datum, &extension.kind(), verbatim)?));
    }
    Ok(fields.into_iter().collect())
}

fn value(datum: &Datum, kind: &Kind, verbatim: &mut Verbatim) -> Result<Value, String> {
    allowance::room(0)?;
    Ok(match datum {
        Datum::Bool(truth) => (*truth).into(),
        Datum::I32(integer) => (*integer).into(),
        Datum::I64(integer) => (*integer).into(),
        Datum::U32(integer) => (*integer).into(),
        Datum::U64(integer) => verbatim.unsigned(*integer),
        Datum::F32(float) => verbatim.float(*float),
        Datum::F64(double) => verbatim.double(*double),
        Datum::String(text) => text.as_str().into(),
        Datum::Bytes(bytes) => verbatim.binary(bytes.to_vec()),
        Datum::EnumNumber(number) => match kind.as_enum() {
            Some(kind) if kind.full_name() == "google.protobuf.NullValue" => Value::Null,
            kind => kind
                .and_then(|kind| kind.get_value(*number))
                .map_or_else(|| number.to_string(), |known| known.name().to_owned())
                .into(),
        },
        Datum::Message(message) => message_value(message, verbatim)?,
        Datum::List(items) => items.iter().map(|item| value(item, kind, verbatim)).collect::<Result<_, _>>()?,
        Datum::Map(entries) => {
            let kind = kind.as_message().map_or_else(|| kind.clone(), |entry| entry.map_entry_value_field().kind());
            let entry = |(key, datum): (&MapKey, &Datum)| Ok((key_text(key), value(datum, &kind, verbatim)?));
            entries.iter().map(entry).collect::<Result<_, String>>()?
        }
    })
}

fn key_text(key: &MapKey) -> String {
    match key {
        MapKey::Bool(key) => key.to_string(),
        MapKey::I32(key) => key.to_string(),
        MapKey::I64(key) => key.to_string(),
        MapKey::U32(key) => key.to_string(),
        MapKey::U64(key) => key.to_string(),
        MapKey::String(key) => key.clone(),
    }
}

struct Columns<'a> {
    decimals: &'a imports::Decimals,
    /// The messages that the walk is inside.
    open: Vec<MessageDescriptor>,
    count: ColumnCount,
}

impl Columns<'_> {
    fn message(&mut self, message: &MessageDescriptor) -> Result<ColumnType, String> {
        Ok(match (known(message), message.fields().next()) {
            (Some(Known::Timestamp), _) => timestamp_column(false),
            (Some(Known::Date), _) => ColumnType::Date,
            (Some(Known::Wrapper), Some(only)) => self.field(&only)?,
            (None, Some(_)) if super::may_enter(&self.open, message) => {
                self.open.push(message.clone());
                let fields = message.fields().map(|field| Ok(Column::new(field.name(), self.field(&field)?)));
                let fields = fields.collect::<Result<_, String>>()?;
                self.open.pop();
                ColumnType::Struct(fields)
            }
            _ => ColumnType::Json,
        })
    }

    fn field(&mut self, field: &FieldDescriptor) -> Result<ColumnType, String> {
        self.count.add_one()?;
        let kind = match field.kind() {
            Kind::Bool => ColumnType::Boolean,
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => ColumnType::Int32,
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => ColumnType::Int64,
            Kind::Uint64 | Kind::Fixed64 => ColumnType::Uint64,
            Kind::Float => ColumnType::Float,
            Kind::Double => ColumnType::Double,
            Kind::String | Kind::Enum(_) => ColumnType::String,
            Kind::Bytes => ColumnType::Bytes,
            Kind::Message(entry) if field.is_map() => {
                ColumnType::Map(Box::new(self.field(&entry.map_entry_value_field())?))
            }
            Kind::Message(message) if known(&message) == Some(Known::Decimal) => {
                let declared = self.decimals.get(field.full_name());
                declared.map_or(ColumnType::Json, |(precision, scale)| avro::decimal_column(*precision, *scale))
            }
            Kind::Message(message) => self.message(&message)?,
        };
        Ok(if field.is_list() { ColumnType::List(Box::new(kind)) } else { kind })
    }
}
