//! Writes a value as the Protobuf message that it was read as, or else as the schema's first. It takes each form that decoding gives.

use chrono::{Datelike, NaiveDate};
use prost_reflect::prost::Message;
use prost_reflect::prost::encoding::encode_varint;
use prost_reflect::{Cardinality, DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, Value as Datum};
use vrl::value::Value;

use super::super::super::allowance;
use super::super::super::encode::cells::{Cell, Fitter, Misfit};
use super::super::super::moment::Moment;
use super::super::super::number::is_a_name;
use super::super::super::verbatim::{Kept, Verbatim};
use super::super::imports::{Compiled, Decimals, has_presence};
use super::super::messages;
use super::super::protobuf::{Known, known};
use super::no_such_field;
use crate::format::schema_id::Selector;
use crate::model::ColumnType;

/// Readers go no deeper.
const DEEPEST: usize = 100;

pub(super) fn write(
    compiled: &Compiled,
    value: &Value,
    verbatim: &Verbatim,
    name: Option<&str>,
    bytes: &mut Vec<u8>,
) -> Result<(), Misfit> {
    let select = |name: Option<&str>| messages::select(compiled, Selector::Name(name.map(str::as_bytes)), &mut &[][..]);
    let kind = select(name).or_else(|| select(name?.rsplit('.').next())).or_else(|| select(None));
    let kind = kind.ok_or_else(|| Misfit::new("has no message to be"))?;
    let message =
        Writer { fitter: Fitter::of_scalars(verbatim), decimals: &compiled.decimals }.message(&kind, value, None, 0)?;
    match &indexes(compiled, &kind)[..] {
        [0] => bytes.push(0),
        indexes => [indexes.len()].iter().chain(indexes).for_each(|number| encode_varint(2 * *number as u64, bytes)),
    }
    bytes.extend(message.encode_to_vec());
    Ok(())
}

/// The way to a message, as Confluent's readers count: only the messages of the text.
fn indexes(compiled: &Compiled, kind: &MessageDescriptor) -> Vec<usize> {
    let Some(outer) = kind.parent_message() else {
        return Vec::from_iter(kind.parent_file().messages().position(|other| other == *kind));
    };
    let mut written = outer.child_messages().filter(|child| !compiled.implicit_entries.contains(child.full_name()));
    indexes(compiled, &outer).into_iter().chain(written.position(|child| child == *kind)).collect()
}

struct Writer<'a> {
    fitter: Fitter<'a>,
    decimals: &'a Decimals,
}

impl Writer<'_> {
    /// `declared` is the precision and the scale of a decimal.
    fn message(
        &self,
        kind: &MessageDescriptor,
        value: &Value,
        declared: Option<(u32, u32)>,
        depth: usize,
    ) -> Result<DynamicMessage, Misfit> {
        let (mut message, misfit) = (DynamicMessage::new(kind.clone()), || self.fitter.misfit(value, kind.full_name()));
        match (known(kind), value) {
            _ if depth > DEEPEST => return Err(Misfit::new(format!("is nested more than {DEEPEST} deep"))),
            (Some(Known::Dynamic), _) if kind.name() == "Value" => {
                self.set(
                    &mut message,
                    &self.dynamic_number(value).and_then(|number| kind.get_field(number)).ok_or_else(misfit)?,
                    value,
                    depth,
                )?;
            }
            (Some(Known::Wrapper | Known::Dynamic), _) => {
                self.set(&mut message, &kind.fields().next().ok_or_else(misfit)?, value, depth)?
            }
            (None | Some(Known::Timestamp | Known::Date), Value::Object(given)) => {
                let present = given.iter().filter(|(_, value)| !value.is_null());
                for (name, value) in present {
                    let field = kind.get_field_by_name(name).ok_or_else(|| no_such_field(name))?;
                    self.set(&mut message, &field, value, depth)
                        .map_err(|misfit| misfit.inside(format_args!(".{name}")))?;
                }
                let is_missing =
                    |field: &FieldDescriptor| field.cardinality() == Cardinality::Required && !message.has_field(field);
                if let Some(field) = kind.fields().find(is_missing) {
                    return Err(Misfit::absent("is absent, and required").inside(format_args!(".{}", field.name())));
                }
            }
            (known, _) => {
                for (number, part) in
                    (1..).zip(known.and_then(|known| self.parts(known, value, declared)).ok_or_else(misfit)?)
                {
                    message.try_set_field_by_number(number, part).map_err(|_| misfit())?;
                }
            }
        }
        Ok(message)
    }

    /// The field of `google.protobuf.Value` that holds such a value. None holds a number that a double would round.
    fn dynamic_number(&self, value: &Value) -> Option<u32> {
        Some(match value {
            Value::Null => 1,
            Value::Integer(_) | Value::Float(_) => 2,
            _ if self.fitter.verbatim.kind_of(value) == Some(Kept::Number) => {
                is_a_name(value.to_str()?).then_some(2)?
            }
            Value::Boolean(_) => 4,
            Value::Object(_) => 5,
            Value::Array(_) => 6,
            _ => 3,
        })
    }

    /// The fields, in order, of a message that stands for one value.
    fn parts(&self, known: Known, value: &Value, declared: Option<(u32, u32)>) -> Option<Vec<Datum>> {
        Some(match known {
            Known::Timestamp => {
                let moment = Moment::read(value, None, self.fitter.verbatim).ok();
                let time = moment.filter(|moment| !matches!(moment, Moment::Local(_)))?.time();
                vec![Datum::I64(time.timestamp()), Datum::I32(time.timestamp_subsec_nanos().try_into().ok()?)]
            }
            Known::Date => {
                let date: NaiveDate = value.to_str()?.parse().ok()?;
                [date.year(), date.month().cast_signed(), date.day().cast_signed()].map(Datum::I32).into()
            }
            Known::Decimal => {
                let decimal = self.fitter.decimal(value)?;
                let (precision, scale) =
                    declared.map_or((0, decimal.scale()), |(precision, scale)| (precision, scale.into()));
                let unscaled =
                    decimal.unscaled_bytes(scale, if precision == 0 { usize::MAX } else { precision as usize })?;
                vec![Datum::Bytes(unscaled.into()), Datum::U32(precision), Datum::I32(scale.try_into().ok()?)]
            }
            Known::Wrapper | Known::Dynamic => return None,
        })
    }

    fn set(
        &self,
        message: &mut DynamicMessage,
        field: &FieldDescriptor,
        value: &Value,
        depth: usize,
    ) -> Result<(), Misfit> {
        if let Some(oneof) =
            field.containing_oneof().filter(|oneof| oneof.fields().any(|other| message.has_field(&other)))
        {
            return Err(Misfit::new(format!("is set beside another field of oneof {}", oneof.name())));
        }
        let datum = match (field.kind(), value) {
            (Kind::Message(entry), Value::Object(entries)) if field.is_map() => {
                let (key_kind, item) = (entry.map_entry_key_field().kind(), entry.map_entry_value_field());
                let entries = entries.iter().map(|(key, value)| {
                    let key = map_key(&key_kind, key)
                        .ok_or_else(|| Misfit::new(format!("has a key that is no {key_kind:?}")))?;
                    Ok((key, self.single(&item, value, depth).map_err(|misfit| misfit.inside(".*"))?))
                });
                Datum::Map(entries.collect::<Result<_, Misfit>>()?)
            }
            (_, Value::Array(items)) if field.is_list() => {
                let item = |(index, value)| {
                    self.single(field, value, depth).map_err(|misfit| misfit.inside(format_args!("[{index}]")))
                };
                Datum::List(items.iter().enumerate().map(item).collect::<Result<_, _>>()?)
            }
            _ if field.is_map() || field.is_list() => {
                return Err(self.fitter.misfit(value, if field.is_map() { "a map" } else { "a list" }));
            }
            _ => self.single(field, value, depth)?,
        };
        // As other writers do, it leaves out what a reader assumes. The sign of a zero is not assumed.
        let is_assumed = !has_presence(field)
            && datum.is_default_for_field(field)
            && !matches!(datum, Datum::F32(_) | Datum::F64(_));
        if is_assumed {
            Ok(())
        } else {
            message.try_set_field(field, datum).map_err(|_| self.fitter.misfit(value, field.full_name()))
        }
    }

    fn single(&self, field: &FieldDescriptor, value: &Value, depth: usize) -> Result<Datum, Misfit> {
        allowance::room(value.as_bytes().map_or(0, |bytes| bytes.len())).map_err(Misfit::new)?;
        let kind = field.kind();
        if let Kind::Message(kind) = &kind {
            return self
                .message(kind, value, self.decimals.get(field.full_name()).copied(), depth + 1)
                .map(Datum::Message);
        }
        self.scalar(&kind, value).ok_or_else(|| self.fitter.misfit(value, format_args!("{kind:?}")))
    }

    fn scalar(&self, kind: &Kind, value: &Value) -> Option<Datum> {
        let cell = |kind: ColumnType| self.fitter.scalar(&kind, value).ok();
        let integer = |kind: ColumnType| if let Cell::Integer(integer) = cell(kind)? { Some(integer) } else { None };
        Some(match kind {
            Kind::Bool => Datum::Bool(value.as_boolean()?),
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Datum::I32(integer(ColumnType::Int32)?.try_into().ok()?),
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Datum::I64(integer(ColumnType::Int64)?),
            Kind::Uint32 | Kind::Fixed32 => Datum::U32(integer(ColumnType::Int64)?.try_into().ok()?),
            Kind::Uint64 | Kind::Fixed64 => Datum::U64(integer(ColumnType::Uint64)?.cast_unsigned()),
            Kind::Float if let Cell::Float(float) = cell(ColumnType::Float)? => Datum::F32(float as f32),
            Kind::Double if let Cell::Float(double) = cell(ColumnType::Double)? => Datum::F64(double),
            Kind::String if let Cell::Bytes(text) = cell(ColumnType::String)? => {
                Datum::String(String::from_utf8(text.into()).ok()?)
            }
            Kind::Bytes if let Cell::Bytes(bytes) = cell(ColumnType::Bytes)? => Datum::Bytes(bytes.into_owned().into()),
            Kind::Enum(kind) if kind.full_name() == "google.protobuf.NullValue" && value.is_null() => {
                Datum::EnumNumber(0)
            }
            Kind::Enum(kind) => match value.to_str().and_then(|name| kind.get_value_by_name(name)) {
                Some(known) => Datum::EnumNumber(known.number()),
                None => Datum::EnumNumber(integer(ColumnType::Int32)?.try_into().ok()?),
            },
            _ => return None,
        })
    }
}

fn map_key(kind: &Kind, text: &str) -> Option<MapKey> {
    Some(match kind {
        Kind::Bool => MapKey::Bool(text.parse().ok()?),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => MapKey::I32(text.parse().ok()?),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => MapKey::I64(text.parse().ok()?),
        Kind::Uint32 | Kind::Fixed32 => MapKey::U32(text.parse().ok()?),
        Kind::Uint64 | Kind::Fixed64 => MapKey::U64(text.parse().ok()?),
        _ => MapKey::String(text.to_owned()),
    })
}
