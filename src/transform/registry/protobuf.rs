//! Protobuf messages as values, and their types as columns.

use std::collections::HashMap;
use std::sync::Arc;

use apache_avro::{BigDecimal, Decimal};
use chrono::{DateTime, NaiveDate};
use parking_lot::Mutex;
use prost_reflect::prost::encoding::decode_varint;
use prost_reflect::{
    DynamicMessage, FieldDescriptor, FileDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value as Datum,
};
use vrl::value::Value;

use super::super::verbatim::Verbatim;
use super::client::Definition;
use super::imports::Imports;
use super::{ColumnCount, Shape, avro};
use crate::model::{Column, ColumnType, TimeUnit};

const ROOT_FILE: &str = "penstock/registered.proto";

pub(super) struct ProtobufSchema {
    id: u32,
    file: FileDescriptor,
    /// By message type.
    shapes: Mutex<HashMap<String, Arc<Shape>>>,
}

/// The messages that stand for one value, and are not shown as their fields.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Known {
    Timestamp,
    Date,
    Decimal,
    /// Its first field is the value.
    Wrapper,
    /// `Struct`, `ListValue` and `Value`: whichever field is set is the value.
    Dynamic,
}

fn known(message: &MessageDescriptor) -> Option<Known> {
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
    pub(super) fn compile(id: u32, definition: &Definition) -> Result<Self, String> {
        let files = definition.references.iter().cloned().chain([(ROOT_FILE.to_owned(), definition.text.clone())]);
        let mut compiler = protox::Compiler::with_file_resolver(Imports(files.collect()));
        compiler.open_file(ROOT_FILE).map_err(|error| error.to_string())?;
        let file = compiler.descriptor_pool().get_file_by_name(ROOT_FILE).ok_or("it defines nothing")?;
        Ok(Self { id, file, shapes: Mutex::default() })
    }

    pub(super) fn decode(&self, mut data: &[u8], verbatim: &mut Verbatim) -> Result<(Value, Arc<Shape>), String> {
        let kind = self.message_type(&mut data).ok_or("its message indexes name no message")?;
        let message = DynamicMessage::decode(kind.clone(), data).map_err(|error| error.to_string())?;
        Ok((message_value(&message, verbatim)?, self.shape(&kind)))
    }

    /// The data starts with a count and that many indexes, of a message and of those nested in it. None means the first.
    fn message_type(&self, data: &mut &[u8]) -> Option<MessageDescriptor> {
        let mut next = || {
            decode_varint(data)
                .ok()
                .filter(|zigzag| zigzag % 2 == 0)
                .and_then(|zigzag| usize::try_from(zigzag / 2).ok())
        };
        let count = next()?;
        let outermost = self.file.messages().nth(if count == 0 { 0 } else { next()? })?;
        (1..count)
            .try_fold(outermost, |outer, _| outer.child_messages().filter(|child| !child.is_map_entry()).nth(next()?))
    }

    fn shape(&self, message: &MessageDescriptor) -> Arc<Shape> {
        let mut shapes = self.shapes.lock();
        if let Some(shape) = shapes.get(message.full_name()) {
            return Arc::clone(shape);
        }
        let (version, kind) = (format!("{}/{}", self.id, message.full_name()), Columns::default().message(message));
        Arc::clone(shapes.entry(message.full_name().to_owned()).or_insert(Arc::new(Shape { version, kind })))
    }
}

fn message_value(message: &DynamicMessage, verbatim: &mut Verbatim) -> Result<Value, String> {
    let kind = message.descriptor();
    if let Some(unknown) = message.unknown_fields().next() {
        return Err(format!("field {} is not in message {}, and would be lost", unknown.number(), kind.full_name()));
    }
    let part = |number: u32| message.get_field_by_number(number);
    let small = |number: u32| part(number).and_then(|part| part.as_i32());
    let mut field = |field: &FieldDescriptor| match field.supports_presence() && !message.has_field(field) {
        true => Ok(Value::Null),
        false => value(&message.get_field(field), &field.kind(), verbatim),
    };
    let whole = match known(&kind) {
        None => {
            let fields = kind.fields().map(|descriptor| Ok((descriptor.name().to_owned(), field(&descriptor)?)));
            let mut fields = fields.collect::<Result<Vec<_>, String>>()?;
            for (extension, datum) in message.extensions() {
                fields.push((extension.full_name().to_owned(), value(datum, &extension.kind(), verbatim)?));
            }
            Some(fields.into_iter().collect())
        }
        Some(Known::Wrapper | Known::Dynamic) => {
            let set = kind.fields().find(|field| !field.supports_presence() || message.has_field(field));
            Some(set.as_ref().map_or(Ok(Value::Null), field)?)
        }
        Some(Known::Timestamp) => part(1)
            .and_then(|seconds| DateTime::from_timestamp(seconds.as_i64()?, small(2)?.try_into().ok()?))
            .map(Value::from),
        Some(Known::Date) => small(1)
            .and_then(|year| NaiveDate::from_ymd_opt(year, small(2)?.try_into().ok()?, small(3)?.try_into().ok()?))
            .map(|date| date.to_string().into()),
        Some(Known::Decimal) => {
            let unscaled = part(1).and_then(|bytes| Decimal::new(bytes.as_bytes()?).ok());
            let number = BigDecimal::new(unscaled.map(Into::into).unwrap_or_default(), small(3).unwrap_or(0).into());
            Some(avro::decimal(number, verbatim)?)
        }
    };
    whole.ok_or_else(|| format!("a {} is out of range", kind.full_name()))
}

fn value(datum: &Datum, kind: &Kind, verbatim: &mut Verbatim) -> Result<Value, String> {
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

#[derive(Default)]
struct Columns {
    /// The messages that the walk is inside.
    open: Vec<MessageDescriptor>,
    count: ColumnCount,
}

impl Columns {
    fn message(&mut self, message: &MessageDescriptor) -> Result<ColumnType, String> {
        Ok(match (known(message), message.fields().next()) {
            (Some(Known::Timestamp), _) => ColumnType::Timestamp { unit: Some(TimeUnit::Nanos), is_local: false },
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
                declared_decimal(field).unwrap_or(ColumnType::Json)
            }
            Kind::Message(message) => self.message(&message)?,
        };
        Ok(if field.is_list() { ColumnType::List(Box::new(kind)) } else { kind })
    }
}

/// The precision and the scale in a field's `confluent.field_meta`, as Kafka Connect writes them.
fn declared_decimal(field: &FieldDescriptor) -> Option<ColumnType> {
    let (options, meta) = (field.options(), field.parent_pool().get_extension_by_name("confluent.field_meta")?);
    let meta = options.get_extension(&meta);
    let params = meta.as_message()?.get_field_by_name("params")?;
    let number = |name: &str| params.as_map()?.get(&MapKey::String(name.to_owned()))?.as_str()?.parse::<u8>().ok();
    Some(avro::decimal_column(number("precision")?, number("scale")?))
}
