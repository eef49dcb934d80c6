//! Avro's binary encoding, a step at a time. The caller builds the value, and so can stop when it grows too large.

use super::super::Scalar;
use super::schema::{Kind, Schema, TypeId};

/// Has the name of a union's record, where its fields would not tell which it is.
pub(crate) const TYPE_FIELD: &str = "_type";
pub(crate) const DURATION_PARTS: [&str; 3] = ["months", "days", "millis"];
const CUT_SHORT: &str = "its data ends too soon";

/// The start of a value.
pub(crate) enum Item<'a> {
    Scalar(Scalar<'a>),
    Duration([u32; 3]),
    /// The items follow, while [`Data::has_more`].
    Array(TypeId),
    /// The same, and each comes after its [key](Data::key).
    Map(TypeId),
    /// The fields follow. With a name for its [`TYPE_FIELD`].
    Record(&'a [(String, TypeId)], Option<&'a str>),
    /// A value follows, which is to be the only field of an object, under this name.
    Named(&'a str, TypeId),
}

/// What has yet to be read.
pub(crate) struct Data<'a>(pub(crate) &'a [u8]);

impl<'a> Data<'a> {
    pub(crate) fn item(&mut self, schema: &'a Schema, id: TypeId) -> Result<Item<'a>, String> {
        Ok(Item::Scalar(match schema.kind(id) {
            Kind::Null => Scalar::Null,
            Kind::Boolean => match self.array()? {
                [byte @ (0 | 1)] => Scalar::Boolean(byte == 1),
                _ => return Err("a boolean is neither 0 nor 1".to_owned()),
            },
            Kind::Int => Scalar::Integer(i32::try_from(self.long()?).map_err(|_| "an int is out of range")?.into()),
            Kind::Long => Scalar::Integer(self.long()?),
            Kind::Float => Scalar::Float(f32::from_le_bytes(self.array()?)),
            Kind::Double => Scalar::Double(f64::from_le_bytes(self.array()?)),
            Kind::String => Scalar::Text(self.bytes(None)?),
            Kind::Bytes(size) => Scalar::Binary(self.bytes(*size)?),
            Kind::Decimal { size, scale, .. } => Scalar::decimal(self.bytes(*size)?, (*scale).into())?,
            Kind::BigDecimal => {
                let mut inner = Data(self.bytes(None)?);
                Scalar::decimal(inner.bytes(None)?, inner.long()?)?
            }
            Kind::ScaledDigits => {
                let scale = self.long()?;
                Scalar::decimal(self.bytes(None)?, scale)?
            }
            Kind::Uuid => Scalar::Uuid(uuid::Uuid::from_bytes(self.array()?)),
            Kind::Temporal(kind) => Scalar::Temporal(*kind, self.long()?),
            Kind::Enum(symbols) => Scalar::Text(self.one_of(symbols, "an enum has no such symbol")?.as_bytes()),
            Kind::Duration => {
                return Ok(Item::Duration([self.array()?, self.array()?, self.array()?].map(u32::from_le_bytes)));
            }
            Kind::Array(item) => return Ok(Item::Array(*item)),
            Kind::Map(value) => return Ok(Item::Map(*value)),
            Kind::Record(fields) => return Ok(Item::Record(fields, None)),
            Kind::Union(branches) => {
                let branch = self.one_of(branches, "a union has no such branch")?;
                let name = schema.name(branch.id);
                return match schema.kind(branch.id) {
                    _ if !branch.needs_name => self.item(schema, branch.id),
                    Kind::Record(fields) if schema.takes_a_type_field(branch.id) => {
                        Ok(Item::Record(fields, Some(name)))
                    }
                    _ => Ok(Item::Named(name, branch.id)),
                };
            }
        }))
    }

    /// Whether an array or a map has another item. `in_block` starts at 0, and counts those left in the current block.
    pub(crate) fn has_more(&mut self, in_block: &mut u64) -> Result<bool, &'static str> {
        if *in_block == 0 {
            let count = self.long()?;
            if count < 0 {
                self.long()?;
            }
            *in_block = count.unsigned_abs();
        }
        Ok(in_block.checked_sub(1).inspect(|left| *in_block = *left).is_some())
    }

    pub(crate) fn key(&mut self) -> Result<&'a str, &'static str> {
        str::from_utf8(self.bytes(None)?).map_err(|_| "a map's key is not UTF-8")
    }

    fn one_of<T>(&mut self, choices: &'a [T], fault: &'static str) -> Result<&'a T, &'static str> {
        usize::try_from(self.long()?).ok().and_then(|index| choices.get(index)).ok_or(fault)
    }

    pub(super) fn long(&mut self) -> Result<i64, &'static str> {
        let zigzag = prost_reflect::prost::encoding::decode_varint(&mut self.0).map_err(|_| CUT_SHORT)?;
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    fn bytes(&mut self, size: Option<usize>) -> Result<&'a [u8], &'static str> {
        let length = size.map_or_else(|| usize::try_from(self.long()?).map_err(|_| "a length is negative"), Ok)?;
        self.0.split_off(..length).ok_or(CUT_SHORT)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], &'static str> {
        self.bytes(Some(N))?.try_into().map_err(|_| CUT_SHORT)
    }
}
