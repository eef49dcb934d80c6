//! Gathers values in Arrow's columns. Unlike Arrow's own builders, these can take back a row that turns out to be bad.

use std::mem::take;
use std::sync::Arc;

use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, Time64MicrosecondType,
    TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType, UInt64Type,
};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, ListArray, MapArray, PrimitiveArray, StringArray,
    StructArray,
};
use arrow_buffer::{NullBuffer, NullBufferBuilder, OffsetBuffer};
use arrow_schema::extension::Json;
use arrow_schema::{ArrowError, DataType, Field, Fields};

use crate::model::{Column, ColumnType, TimeUnit};

/// One column. It ignores a value of another type, and then cannot be finished.
pub(crate) struct Builder {
    nulls: NullBufferBuilder,
    values: Values,
    /// A struct's fields, a list's items, or a map's keys and values.
    pub(crate) children: Vec<Builder>,
}

enum Values {
    /// Also booleans, the bits of floats, and dates and times in their column's unit.
    Words(Vec<i64>),
    Decimals(Vec<i128>),
    /// Each one's end, and the bytes of all.
    Bytes(Vec<i32>, Vec<u8>),
    Fields,
    /// Each one's end.
    Entries(Vec<i32>),
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    /// What `limits.recordBytes` bounds. A number counts one byte.
    pub(crate) value_bytes: usize,
    pub(crate) memory_bytes: usize,
}

impl Builder {
    pub(crate) fn of_fields(columns: &[Column]) -> Self {
        let children = columns.iter().map(|column| Self::new(&column.kind)).collect();
        Self { nulls: NullBufferBuilder::new(0), values: Values::Fields, children }
    }

    fn new(kind: &ColumnType) -> Self {
        let (values, children) = match kind {
            ColumnType::Struct(columns) => return Self::of_fields(columns),
            ColumnType::Required(kind) => return Self::new(kind),
            ColumnType::List(item) => (Values::Entries(Vec::new()), vec![Self::new(item)]),
            ColumnType::Map(item) => {
                (Values::Entries(Vec::new()), vec![Self::new(&ColumnType::String), Self::new(item)])
            }
            ColumnType::Decimal { .. } => (Values::Decimals(Vec::new()), Vec::new()),
            ColumnType::String | ColumnType::Json | ColumnType::Bytes | ColumnType::Uuid | ColumnType::Fixed(_) => {
                (Values::Bytes(Vec::new(), Vec::new()), Vec::new())
            }
            _ => (Values::Words(Vec::new()), Vec::new()),
        };
        Self { nulls: NullBufferBuilder::new(0), values, children }
    }

    /// How many values it has.
    pub(crate) fn count(&self) -> usize {
        self.nulls.len()
    }

    pub(crate) fn push_null(&mut self) {
        self.nulls.append_null();
        match &mut self.values {
            Values::Words(words) => words.push(0),
            Values::Decimals(decimals) => decimals.push(0),
            Values::Bytes(ends, _) | Values::Entries(ends) => ends.push(ends.last().copied().unwrap_or(0)),
            Values::Fields => self.children.iter_mut().for_each(Self::push_null),
        }
    }

    #[inline]
    pub(crate) fn push_word(&mut self, word: i64) {
        if let Values::Words(words) = &mut self.values {
            words.push(word);
            self.nulls.append_non_null();
        }
    }

    pub(crate) fn push_decimal(&mut self, unscaled: i128) {
        if let Values::Decimals(decimals) = &mut self.values {
            decimals.push(unscaled);
            self.nulls.append_non_null();
        }
    }

    /// A batch and a record together stay far below the 2 GiB that an end can count.
    #[inline]
    pub(crate) fn push_bytes(&mut self, bytes: &[u8]) {
        if let Values::Bytes(ends, all) = &mut self.values {
            all.extend_from_slice(bytes);
            ends.push(all.len() as i32);
            self.nulls.append_non_null();
        }
    }

    /// Ends a struct, a list or a map, whose values the children have been given.
    #[inline]
    pub(crate) fn close(&mut self) {
        if let Values::Entries(ends) = &mut self.values {
            ends.push(self.children[0].nulls.len() as i32);
        }
        self.nulls.append_non_null();
    }

    /// Keeps so many values, and nothing of one that was not closed.
    pub(crate) fn truncate(&mut self, mut length: usize) {
        self.nulls.truncate(length);
        let end = |ends: &mut Vec<i32>| {
            ends.truncate(length);
            ends.last().map_or(0, |end| *end as usize)
        };
        match &mut self.values {
            Values::Words(words) => words.truncate(length),
            Values::Decimals(decimals) => decimals.truncate(length),
            Values::Bytes(ends, all) => all.truncate(end(ends)),
            Values::Entries(ends) => length = end(ends),
            Values::Fields => {}
        }
        self.children.iter_mut().for_each(|child| child.truncate(length));
    }

    pub(crate) fn size(&self) -> Size {
        let (value_bytes, memory_bytes) = match &self.values {
            Values::Words(words) => (words.len(), size_of_val(&**words)),
            Values::Decimals(decimals) => (decimals.len(), size_of_val(&**decimals)),
            Values::Bytes(ends, all) => (all.len(), all.len() + size_of_val(&**ends)),
            Values::Entries(ends) => (0, size_of_val(&**ends)),
            Values::Fields => (0, 0),
        };
        self.children.iter().map(Self::size).fold(Size { value_bytes, memory_bytes }, |sum, part| Size {
            value_bytes: sum.value_bytes + part.value_bytes,
            memory_bytes: sum.memory_bytes + part.memory_bytes,
        })
    }

    /// An array for each of a struct's fields.
    pub(crate) fn finish_fields(&mut self, columns: &[Column]) -> Result<Vec<ArrayRef>, ArrowError> {
        self.children.iter_mut().zip(columns).map(|(child, column)| child.finish(&column.kind)).collect()
    }

    fn finish(&mut self, kind: &ColumnType) -> Result<ArrayRef, ArrowError> {
        if let ColumnType::Required(kind) = kind {
            return self.finish(kind);
        }
        let nulls = self.nulls.finish();
        Ok(match (kind, &mut self.values) {
            (ColumnType::Struct(columns), _) => Arc::new(struct_of(columns, self.finish_fields(columns)?, nulls)?),
            (_, Values::Words(words)) => of_words(kind, take(words), nulls),
            (ColumnType::Decimal { precision, scale }, Values::Decimals(decimals)) => {
                let unscaled = PrimitiveArray::<Decimal128Type>::new(take(decimals).into(), nulls);
                Arc::new(unscaled.with_precision_and_scale(*precision, scale.cast_signed())?)
            }
            (ColumnType::Bytes | ColumnType::Uuid | ColumnType::Fixed(_), Values::Bytes(ends, all)) => {
                Arc::new(BinaryArray::try_new(offsets(ends), take(all).into(), nulls)?)
            }
            (_, Values::Bytes(ends, all)) => Arc::new(StringArray::try_new(offsets(ends), take(all).into(), nulls)?),
            (ColumnType::List(item), Values::Entries(ends)) => {
                list_of(item, offsets(ends), self.children[0].finish(item)?, nulls)?
            }
            (ColumnType::Map(item), Values::Entries(ends)) => {
                let sides = [self.children[0].finish(&ColumnType::String)?, self.children[1].finish(item)?];
                map_of(item, offsets(ends), sides, nulls)?
            }
            _ => return Err(mismatch()),
        })
    }
}

fn offsets(ends: &mut Vec<i32>) -> OffsetBuffer<i32> {
    OffsetBuffer::new([0].into_iter().chain(take(ends)).collect())
}

fn field(name: &str, kind: &ColumnType, array: &ArrayRef, is_nullable: bool) -> Field {
    let field = Field::new(name, array.data_type().clone(), is_nullable);
    if *kind == ColumnType::Json { field.with_extension_type(Json::default()) } else { field }
}

pub(crate) fn struct_of(
    columns: &[Column],
    arrays: Vec<ArrayRef>,
    nulls: Option<NullBuffer>,
) -> Result<StructArray, ArrowError> {
    let fields =
        columns.iter().zip(&arrays).map(|(column, array)| field(&column.name, &column.kind, array, !column.required));
    StructArray::try_new(fields.collect(), arrays, nulls)
}

/// Here and in a map, the names are those that the Parquet format prescribes.
pub(crate) fn list_of(
    item: &ColumnType,
    offsets: OffsetBuffer<i32>,
    items: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, ArrowError> {
    Ok(Arc::new(ListArray::try_new(field("element", item, &items, true).into(), offsets, items, nulls)?))
}

pub(crate) fn map_of(
    item: &ColumnType,
    offsets: OffsetBuffer<i32>,
    [keys, values]: [ArrayRef; 2],
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, ArrowError> {
    let fields = Fields::from(vec![Field::new("key", DataType::Utf8, false), field("value", item, &values, true)]);
    let entries = StructArray::try_new(fields.clone(), vec![keys, values], None)?;
    let entry = Field::new("key_value", DataType::Struct(fields), false);
    Ok(Arc::new(MapArray::try_new(entry.into(), offsets, entries, nulls, false)?))
}

fn mismatch() -> ArrowError {
    ArrowError::SchemaError("a column was gathered as another type".to_owned())
}

/// Each value was fitted to its column, so no cast loses anything.
fn of_words(kind: &ColumnType, words: Vec<i64>, nulls: Option<NullBuffer>) -> ArrayRef {
    fn cast<T: ArrowPrimitiveType>(
        (words, nulls): (Vec<i64>, Option<NullBuffer>),
        cast: impl Fn(i64) -> T::Native,
    ) -> PrimitiveArray<T> {
        PrimitiveArray::new(Vec::from_iter(words.into_iter().map(cast)).into(), nulls)
    }
    let (same, double) = (|word: i64| word, |word: i64| f64::from_bits(word.cast_unsigned()));
    let column = (words, nulls);
    match kind {
        ColumnType::Boolean => Arc::new(BooleanArray::new(column.0.iter().map(|word| *word != 0).collect(), column.1)),
        ColumnType::Int32 => Arc::new(cast::<Int32Type>(column, |word| word as i32)),
        ColumnType::Uint64 => Arc::new(cast::<UInt64Type>(column, i64::cast_unsigned)),
        ColumnType::Date => Arc::new(cast::<Date32Type>(column, |days| days as i32)),
        ColumnType::Time => Arc::new(cast::<Time64MicrosecondType>(column, same)),
        ColumnType::Float => Arc::new(cast::<Float32Type>(column, |word| double(word) as f32)),
        ColumnType::Double => Arc::new(cast::<Float64Type>(column, double)),
        ColumnType::Timestamp { unit, is_local } => {
            let zone = (!is_local).then_some("UTC");
            match TimeUnit::stored(*unit) {
                TimeUnit::Nanos => Arc::new(cast::<TimestampNanosecondType>(column, same).with_timezone_opt(zone)),
                TimeUnit::Micros => Arc::new(cast::<TimestampMicrosecondType>(column, same).with_timezone_opt(zone)),
                _ => Arc::new(cast::<TimestampMillisecondType>(column, same).with_timezone_opt(zone)),
            }
        }
        _ => Arc::new(cast::<Int64Type>(column, same)),
    }
}
