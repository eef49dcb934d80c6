//! Avro data as values, and Avro schemas as columns.

use std::sync::{Arc, OnceLock};

use vrl::value::{ObjectMap, Value};

use super::super::shape::Shape;
use super::super::verbatim::Verbatim;
use super::super::{DEEPEST, allowance, too_deep};
use super::client::Definition;
use super::{ColumnCount, Use, Written, timestamp_column};
use crate::format::Scalar;
use crate::format::avro::{Branch, DURATION_PARTS, Data, Dialect, Item, Kind, Schema, TYPE_FIELD, TypeId};
use crate::format::schema_id::Framed;
use crate::model::{Column, ColumnType, DECIMAL_DIGITS, SchemaId};

pub(in super::super) struct WrittenAvro {
    pub(in super::super) schema: Schema,
    pub(super) definition: Definition,
    /// As `arrow-avro` is given it, if it can be.
    pub(in super::super) for_arrow: OnceLock<Option<arrow_avro::schema::AvroSchema>>,
}

pub(super) fn parse(definition: &Definition, purpose: Use) -> Result<Schema, String> {
    let dialect = if purpose == Use::Values { Dialect::Avro } else { Dialect::Connect };
    Schema::parse(&definition.text, definition.references.iter().map(|(_, text)| text.as_str()), dialect)
}

pub(super) struct AvroSchema {
    written: Arc<WrittenAvro>,
    pub(super) shape: Arc<Shape>,
}

impl AvroSchema {
    pub(super) fn compile(version: String, definition: &Definition, purpose: Use) -> Result<Self, String> {
        let schema = parse(definition, purpose)?;
        let kind =
            Columns { schema: &schema, purpose, open: Vec::new(), count: ColumnCount::default() }.kind(schema.root, 0);
        let written = Arc::new(WrittenAvro { schema, definition: definition.clone(), for_arrow: OnceLock::new() });
        Ok(Self { shape: Shape::new(version, kind, Some(Written::Avro(Arc::clone(&written)))), written })
    }

    pub(super) fn decode(
        &self,
        Framed { id, data, .. }: &Framed<'_>,
        verbatim: &mut Verbatim,
    ) -> Result<Value, String> {
        let schema = &self.written.schema;
        // For these, Confluent's serializers write no length. Apicurio's do.
        match schema.kind(schema.root) {
            _ if matches!(id, SchemaId::Global(_) | SchemaId::Content(_)) => {}
            Kind::Bytes(None) => return Ok(verbatim.scalar(Scalar::Binary(data))),
            Kind::Decimal { size: None, scale, .. } => {
                return Ok(verbatim.scalar(Scalar::decimal(data, (*scale).into())?));
            }
            _ => {}
        }
        let mut builder = Builder { schema, data: Data(data), verbatim };
        let value = builder.value(schema.root, 0)?;
        match builder.data.0.len() {
            0 => Ok(value),
            count => Err(format!("{count} bytes are left over")),
        }
    }
}

struct Builder<'a> {
    schema: &'a Schema,
    data: Data<'a>,
    verbatim: &'a mut Verbatim,
}

impl Builder<'_> {
    fn value(&mut self, id: TypeId, depth: usize) -> Result<Value, String> {
        allowance::room(0)?;
        let (mut fields, mut in_block) = (ObjectMap::new(), 0);
        match self.data.item(self.schema, id)? {
            Item::Scalar(scalar) => return Ok(self.verbatim.scalar(scalar)),
            _ if depth == DEEPEST => return Err(too_deep()),
            Item::Array(item) => {
                let mut items = Vec::new();
                while self.data.has_more(&mut in_block)? {
                    items.push(self.value(item, depth + 1)?);
                }
                return Ok(Value::Array(items));
            }
            Item::Map(value) => {
                while self.data.has_more(&mut in_block)? {
                    fields.insert(self.data.key()?.into(), self.value(value, depth + 1)?);
                }
            }
            Item::Record(own, name) => {
                fields.extend(name.map(|name| (TYPE_FIELD.into(), name.into())));
                for (name, id) in own {
                    fields.insert(name.as_str().into(), self.value(*id, depth + 1)?);
                }
            }
            Item::Named(name, id) => drop(fields.insert(name.into(), self.value(id, depth + 1)?)),
            Item::Duration(parts) => {
                fields.extend(DURATION_PARTS.into_iter().zip(parts).map(|(name, part)| (name.into(), part.into())))
            }
        }
        Ok(Value::Object(fields))
    }
}

/// A decimal that no engine has a type for is kept as its digits.
pub(super) fn decimal_column(precision: u32, scale: u32) -> ColumnType {
    match (precision.try_into(), scale.try_into()) {
        (Ok(precision @ 1..=DECIMAL_DIGITS), Ok(scale)) if scale <= precision => {
            ColumnType::Decimal { precision, scale }
        }
        _ => ColumnType::Json,
    }
}

struct Columns<'a> {
    schema: &'a Schema,
    purpose: Use,
    /// The records that the walk is inside.
    open: Vec<TypeId>,
    count: ColumnCount,
}

impl Columns<'_> {
    fn kind(&mut self, id: TypeId, depth: usize) -> Result<ColumnType, String> {
        self.count.add_one()?;
        let schema = self.schema;
        Ok(match schema.kind(id) {
            _ if depth > DEEPEST / 2 => ColumnType::Json,
            Kind::Boolean => ColumnType::Boolean,
            Kind::Int => ColumnType::Int32,
            Kind::Long => ColumnType::Int64,
            Kind::Float => ColumnType::Float,
            Kind::Double => ColumnType::Double,
            Kind::Bytes(_) => ColumnType::Bytes,
            Kind::String if schema.is_a_time_in_text(id) => timestamp_column(false),
            Kind::Null | Kind::String | Kind::Enum(_) | Kind::Uuid => ColumnType::String,
            Kind::Decimal { precision, scale, .. } => decimal_column(*precision, *scale),
            Kind::Temporal(kind) => self.purpose.column_for(*kind),
            Kind::Duration => {
                ColumnType::Struct(DURATION_PARTS.map(|name| Column::new(name, ColumnType::Int64)).into())
            }
            Kind::Array(item) => ColumnType::List(Box::new(self.kind(*item, depth + 1)?)),
            Kind::Map(value) => ColumnType::Map(Box::new(self.kind(*value, depth + 1)?)),
            Kind::Union(branches) => {
                let is_a_value = |branch: &&Branch| !matches!(schema.kind(branch.id), Kind::Null);
                match Vec::from_iter(branches.iter().filter(is_a_value))[..] {
                    [] => ColumnType::String,
                    [only] => self.kind(only.id, depth)?,
                    _ => ColumnType::Json,
                }
            }
            Kind::Record(fields) if !fields.is_empty() && super::may_enter(&self.open, &id) => {
                self.open.push(id);
                let fields = fields.iter().map(|(name, id)| Ok(Column::new(name, self.kind(*id, depth + 1)?)));
                let fields = fields.collect::<Result<_, String>>()?;
                self.open.pop();
                ColumnType::Struct(fields)
            }
            Kind::Record(_) | Kind::BigDecimal | Kind::ScaledDigits => ColumnType::Json,
        })
    }
}
