//! Avro to Arrow through `arrow-avro`, with no values between.
//!
//! That library cannot take back half a row, finds bad text only at the end of a batch, and takes any number for a boolean
//! or for a branch that is not null. So each record is first weighed here, and one that is at all unusual goes the long way.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, TimestampMicrosecondType, TimestampMillisecondType};
use arrow_array::{Array, ArrayRef, BinaryArray};
use arrow_avro::reader::{Decoder, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use arrow_schema::{ArrowError, DataType};
use serde_json::{Value, json};

use super::super::registry::{Written, WrittenAvro};
use super::super::shape::Shape;
use crate::format::avro::{Branch, Data, Item, Kind, Schema, TypeId};
use crate::format::columns::{list_of, map_of, struct_of};
use crate::format::{Scalar, Temporal, without_panic};
use crate::model::{Column, ColumnType, TimeUnit};

const CELL_BYTES: usize = 8;
/// The library takes only framed records. This names schema 0.
const FRAME: [u8; 5] = [0; 5];

/// The record's schema, its columns, and the schema that the library is given, if it can take one.
fn parts(shape: &Shape) -> Option<(&WrittenAvro, &[Column], &AvroSchema)> {
    let (Some(Written::Avro(avro)), Ok(kind @ ColumnType::Struct(columns))) = (&shape.written, &shape.kind) else {
        return None;
    };
    let for_arrow = avro.for_arrow.get_or_init(|| {
        let root = Some(avro.schema.root).filter(|root| matches!(avro.schema.kind(*root), Kind::Record(_)))?;
        let plain = AvroSchema::new(plain(&avro.schema, root, kind, &mut 0)?.to_string());
        without_panic(|| decoder(&plain, 1).is_ok()).unwrap_or(false).then_some(plain)
    });
    Some((avro, columns, for_arrow.as_ref()?))
}

fn decoder(schema: &AvroSchema, rows: usize) -> Result<Decoder, ArrowError> {
    let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
    store.set(Fingerprint::Id(0), schema.clone())?;
    ReaderBuilder::new().with_writer_schema_store(store).with_batch_size(rows).build_decoder()
}

/// The same type with no references, with names that the library takes, and with only the logical types that a column keeps.
fn plain(schema: &Schema, id: TypeId, column: &ColumnType, names: &mut usize) -> Option<Value> {
    *names += 1;
    let name = format!("T{names}");
    let stored = |size: &Option<usize>| {
        size.map_or_else(|| json!({"type": "bytes"}), |size| json!({"type": "fixed", "name": name, "size": size}))
    };
    let is_null = |branch: &Branch| matches!(schema.kind(branch.id), Kind::Null);
    Some(match (schema.kind(id), column) {
        (_, ColumnType::Json) | (Kind::String, ColumnType::Timestamp { .. }) => return None,
        (Kind::Union(branches), _)
            if let [first, second] = &branches[..]
                && is_null(first) != is_null(second) =>
        {
            let branch = |branch: &Branch| {
                if is_null(branch) { Some(json!("null")) } else { plain(schema, branch.id, column, names) }
            };
            branches.iter().map(branch).collect::<Option<_>>()?
        }
        (Kind::Boolean | Kind::Int | Kind::Long | Kind::Float | Kind::Double | Kind::String, _) => {
            json!(schema.name(id))
        }
        (Kind::Bytes(size), _) => stored(size),
        (Kind::Decimal { size, precision, scale }, _) => {
            let mut decimal = stored(size);
            (decimal["logicalType"], decimal["precision"], decimal["scale"]) =
                (json!("decimal"), json!(precision), json!(scale));
            decimal
        }
        (Kind::Temporal(Temporal::Date), _) => json!({"type": "int", "logicalType": "date"}),
        (Kind::Temporal(Temporal::Instant(unit) | Temporal::Local(unit)), _) if *unit != TimeUnit::Nanos => {
            json!({"type": "long", "logicalType": if *unit == TimeUnit::Millis { "timestamp-millis" } else { "timestamp-micros" }})
        }
        (Kind::Enum(symbols), _) => json!({"type": "enum", "name": name, "symbols": symbols}),
        (Kind::Array(item), ColumnType::List(column)) => {
            json!({"type": "array", "items": plain(schema, *item, column, names)?})
        }
        (Kind::Map(item), ColumnType::Map(column)) => {
            json!({"type": "map", "values": plain(schema, *item, column, names)?})
        }
        (Kind::Record(fields), ColumnType::Struct(columns)) => {
            let fields = fields.iter().zip(columns).enumerate().map(|(index, ((_, id), column))| {
                Some(json!({"name": format!("f{index}"), "type": plain(schema, *id, &column.kind, names)?}))
            });
            json!({"type": "record", "name": name, "fields": fields.collect::<Option<Value>>()?})
        }
        _ => return None,
    })
}

/// About the memory that a record's row takes. `None` if that is over `most_bytes`, or the record must go the long way.
pub(super) fn weigh(shape: &Shape, data: &[u8], most_bytes: usize) -> Option<usize> {
    let (WrittenAvro { schema, .. }, ..) = parts(shape)?;
    let mut scale = Scale { schema, data: Data(data), room: most_bytes };
    scale.value(schema.root, shape.kind.as_ref().ok()?)?;
    scale.data.0.is_empty().then_some(most_bytes - scale.room)
}

struct Scale<'a> {
    schema: &'a Schema,
    data: Data<'a>,
    room: usize,
}

impl Scale<'_> {
    fn value(&mut self, id: TypeId, column: &ColumnType) -> Option<()> {
        let mut in_block = 0;
        let bytes = match (self.data.item(self.schema, id).ok()?, column) {
            (Item::Scalar(Scalar::Text(text)), _) => {
                (text.is_ascii() || str::from_utf8(text).is_ok()).then_some(text.len())?
            }
            (Item::Scalar(Scalar::Null), _) => column.leaves() * CELL_BYTES,
            (Item::Scalar(Scalar::Binary(bytes)), _) => bytes.len(),
            (Item::Scalar(Scalar::Digits(digits)), ColumnType::Decimal { precision, .. }) => {
                let significant = digits.bytes().filter(u8::is_ascii_digit).skip_while(|digit| *digit == b'0');
                (significant.count() <= usize::from(*precision)).then_some(CELL_BYTES)?
            }
            (Item::Scalar(Scalar::Temporal(Temporal::Date, days)), _) => i32::try_from(days).ok().map(|_| 0)?,
            (
                Item::Scalar(Scalar::Temporal(
                    Temporal::Instant(TimeUnit::Millis) | Temporal::Local(TimeUnit::Millis),
                    millis,
                )),
                _,
            ) => millis.checked_mul(1000).map(|_| 0)?,
            (Item::Scalar(_), _) => 0,
            (Item::Record(fields, None), ColumnType::Struct(columns)) => fields
                .iter()
                .zip(columns)
                .try_for_each(|((_, id), column)| self.value(*id, &column.kind))
                .map(|()| 0)?,
            (Item::Array(item), ColumnType::List(column)) => {
                while self.data.has_more(&mut in_block).ok()? {
                    self.value(item, column)?;
                }
                0
            }
            // Of keys that repeat, a column is to have only the last.
            (Item::Map(item), ColumnType::Map(column)) => {
                let mut keys = HashSet::new();
                while self.data.has_more(&mut in_block).ok()? {
                    keys.insert(self.data.key().ok()?).then(|| self.value(item, column))??;
                }
                keys.iter().map(|key| key.len()).sum()
            }
            _ => return None,
        };
        self.room = self.room.checked_sub(bytes + CELL_BYTES)?;
        Some(())
    }
}

/// An array for each column. Every record must have been weighed.
pub(super) fn decode(shape: &Shape, records: &[&[u8]]) -> Result<Vec<ArrayRef>, ArrowError> {
    let failed = |why: &str| ArrowError::AvroError(why.to_owned());
    let (_, columns, schema) = parts(shape).ok_or_else(|| failed("the schema is not plain"))?;
    let decode = || {
        let mut decoder = decoder(schema, records.len())?;
        for data in records {
            if decoder.decode(&FRAME)? + decoder.decode(data)? != FRAME.len() + data.len() {
                return Err(failed("bytes are left over"));
            }
        }
        conform_fields(decoder.flush()?.ok_or_else(|| failed("there are no rows"))?.columns(), columns)
    };
    without_panic(decode).map_err(|why| failed(&why))?
}

fn conform_fields(arrays: &[ArrayRef], columns: &[Column]) -> Result<Vec<ArrayRef>, ArrowError> {
    arrays.iter().zip(columns).map(|(array, column)| conform(array, &column.kind)).collect()
}

/// Gives an array the very type that a builder of its column would, since both may go into one file.
fn conform(array: &ArrayRef, column: &ColumnType) -> Result<ArrayRef, ArrowError> {
    let nulls = array.nulls().cloned();
    Ok(match (column, array.data_type()) {
        (ColumnType::Struct(columns), _) => {
            Arc::new(struct_of(columns, conform_fields(array.as_struct().columns(), columns)?, nulls)?)
        }
        (ColumnType::List(item), _) => {
            let list = array.as_list::<i32>();
            list_of(item, list.offsets().clone(), conform(list.values(), item)?, nulls)?
        }
        (ColumnType::Map(item), _) => {
            let map = array.as_map();
            map_of(item, map.offsets().clone(), [Arc::clone(map.keys()), conform(map.values(), item)?], nulls)?
        }
        (_, DataType::Dictionary(..)) => {
            let symbols = array.as_dictionary::<Int32Type>();
            arrow_select::take::take(symbols.values(), symbols.keys(), None)?
        }
        (_, DataType::FixedSizeBinary(_)) => Arc::new(BinaryArray::from_iter(array.as_fixed_size_binary())),
        (ColumnType::Timestamp { is_local, .. }, _) => {
            let micros = match array.as_primitive_opt::<TimestampMillisecondType>() {
                Some(millis) => millis.unary(|millis| millis.wrapping_mul(1000)),
                None => array.as_primitive::<TimestampMicrosecondType>().clone(),
            };
            Arc::new(micros.with_timezone_opt((!is_local).then_some("UTC")))
        }
        _ => Arc::clone(array),
    })
}
