//! A table's schema as columns, and columns as a schema. No I/O.

use std::sync::Arc;

use iceberg::spec::{FormatVersion, ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, StructType, Type};

use crate::model::{Column, ColumnType, TimeUnit};

/// Iceberg 2 has no type for JSON, so a string's description says that it is one.
const JSON_DOC: &str = "JSON text";

pub(super) fn columns_of(fields: &StructType) -> Vec<Column> {
    let column = |field: &NestedFieldRef| {
        let kind = kind_of(field);
        // JSON has bytes in hexadecimal there, which no record does.
        let default = field.write_default.clone().filter(|_| !matches!(kind, ColumnType::Bytes | ColumnType::Fixed(_)));
        let default =
            default.and_then(|value| value.try_into_json(&field.field_type).ok()).map(|json| json.to_string());
        Column { name: field.name.clone(), kind, required: field.required, default }
    };
    fields.fields().iter().map(column).collect()
}

pub(super) fn kind_of(field: &NestedField) -> ColumnType {
    use {ColumnType as T, PrimitiveType as P};
    let around = |item: &NestedField, wrap: fn(Box<T>) -> T| match kind_of(item) {
        T::Unwritable => T::Unwritable,
        kind if item.required => wrap(Box::new(T::Required(Box::new(kind)))),
        kind => wrap(Box::new(kind)),
    };
    let timestamp = |unit, is_local| T::Timestamp { unit, is_local };
    match &*field.field_type {
        Type::Struct(fields) => match columns_of(fields) {
            columns if columns.iter().all(|column| column.kind == T::Unwritable) => T::Unwritable,
            columns => T::Struct(columns),
        },
        Type::List(list) => around(&list.element_field, T::List),
        Type::Map(map) if *map.key_field.field_type == Type::Primitive(P::String) => around(&map.value_field, T::Map),
        Type::Map(_) | Type::Variant(_) => T::Unwritable,
        Type::Primitive(plain) => match plain {
            P::Boolean => T::Boolean,
            P::Int => T::Int32,
            P::Long => T::Int64,
            P::Float => T::Float,
            P::Double => T::Double,
            P::Decimal { precision: precision @ 1..=38, scale } if scale <= precision => {
                T::Decimal { precision: *precision as u8, scale: *scale as u8 }
            }
            P::Decimal { .. } => T::Unwritable,
            P::Date => T::Date,
            P::Time => T::Time,
            P::Timestamp => timestamp(None, true),
            P::Timestamptz => timestamp(None, false),
            P::TimestampNs => timestamp(Some(TimeUnit::Nanos), true),
            P::TimestamptzNs => timestamp(Some(TimeUnit::Nanos), false),
            P::String if field.doc.as_deref() == Some(JSON_DOC) => T::Json,
            P::String => T::String,
            P::Uuid => T::Uuid,
            P::Fixed(length) => u16::try_from(*length).map_or(T::Unwritable, |length| T::Fixed(length.into())),
            P::Binary => T::Bytes,
        },
    }
}

/// Makes the fields of a table's next schema.
pub(super) struct Evolution {
    /// The highest that any field has had.
    pub(super) last_id: i32,
    pub(super) format: FormatVersion,
}

impl Evolution {
    /// `columns` are those of the `old` fields, grown. Each old field keeps its id and all else but its width.
    pub(super) fn fields(&mut self, old: &[NestedFieldRef], columns: &[Column]) -> Vec<NestedFieldRef> {
        let field = |(place, column): (usize, &Column)| match old.get(place) {
            Some(old) => Some(self.widened(old, &column.kind)),
            None => {
                (column.kind != ColumnType::Unwritable).then(|| self.added(&column.name, &column.kind, column.required))
            }
        };
        columns.iter().enumerate().filter_map(field).collect()
    }

    fn widened(&mut self, old: &NestedFieldRef, kind: &ColumnType) -> NestedFieldRef {
        let field_type = match (&*old.field_type, kind) {
            (_, ColumnType::Required(kind)) => return self.widened(old, kind),
            _ if kind_of(old) == *kind => return Arc::clone(old),
            (Type::Struct(old), ColumnType::Struct(columns)) => {
                Type::Struct(StructType::new(self.fields(old.fields(), columns)))
            }
            (Type::List(old), ColumnType::List(item)) => {
                Type::List(ListType::new(self.widened(&old.element_field, item)))
            }
            (Type::Map(old), ColumnType::Map(item)) => {
                Type::Map(MapType::new(Arc::clone(&old.key_field), self.widened(&old.value_field, item)))
            }
            _ => self.new_type(kind),
        };
        let widen = |value: &Option<iceberg::spec::Literal>| {
            iceberg::spec::Literal::try_from_json(value.clone()?.try_into_json(&old.field_type).ok()?, &field_type)
                .ok()?
        };
        let (initial_default, write_default) = (widen(&old.initial_default), widen(&old.write_default));
        Arc::new(NestedField {
            field_type: Box::new(field_type),
            initial_default,
            write_default,
            ..NestedField::clone(old)
        })
    }

    fn added(&mut self, name: &str, kind: &ColumnType, required: bool) -> NestedFieldRef {
        self.last_id += 1;
        let field = NestedField::new(self.last_id, name, self.new_type(kind), required);
        Arc::new(if *kind == ColumnType::Json { field.with_doc(JSON_DOC) } else { field })
    }

    fn new_type(&mut self, kind: &ColumnType) -> Type {
        use {ColumnType as T, PrimitiveType as P};
        Type::Primitive(match kind {
            T::Struct(columns) => return Type::Struct(StructType::new(self.fields(&[], columns))),
            T::List(item) => return Type::List(ListType::new(self.added("element", item, false))),
            T::Map(item) => {
                return Type::Map(MapType::new(self.added("key", &T::String, true), self.added("value", item, false)));
            }
            T::Required(kind) => return self.new_type(kind),
            T::Boolean => P::Boolean,
            T::Int32 => P::Int,
            T::Int64 => P::Long,
            T::Uint64 => P::Decimal { precision: 20, scale: 0 },
            T::Float => P::Float,
            T::Double => P::Double,
            T::Decimal { precision, scale } => P::Decimal { precision: (*precision).into(), scale: (*scale).into() },
            T::String | T::Json | T::Unwritable => P::String,
            T::Bytes => P::Binary,
            T::Uuid => P::Uuid,
            T::Fixed(length) => P::Fixed((*length).into()),
            T::Date => P::Date,
            T::Time => P::Time,
            T::Timestamp { unit: Some(TimeUnit::Nanos), is_local } if self.format >= FormatVersion::V3 => {
                if *is_local {
                    P::TimestampNs
                } else {
                    P::TimestamptzNs
                }
            }
            T::Timestamp { is_local, .. } => {
                if *is_local {
                    P::Timestamp
                } else {
                    P::Timestamptz
                }
            }
        })
    }
}
