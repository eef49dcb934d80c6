//! Fitting a record's fields to their columns.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fmt;

use vrl::value::{ObjectMap, Value};

use super::super::outline::{Part, Parts};
use super::super::verbatim::Verbatim;
use super::super::{allowance, json};
use super::dropped::DroppedNames;
use super::rescue::Rescue;
pub(in super::super) use super::scalars::Cell;
use crate::format::columns::Builder;
use crate::model::{Column, ColumnType};

/// A field that does not fit. It never quotes the value, which may be the very thing that was to be masked.
pub(in super::super) struct Misfit {
    path: String,
    why: String,
    /// It has no column at all.
    pub(in super::super) is_unknown: bool,
    /// It is required, and not there.
    pub(in super::super) is_absent: bool,
}

impl Misfit {
    pub(in super::super) fn new(why: impl Into<String>) -> Self {
        Self { path: String::new(), why: why.into(), is_unknown: false, is_absent: false }
    }

    pub(in super::super) fn unknown(why: String) -> Self {
        Self { is_unknown: true, ..Self::new(why) }
    }

    pub(in super::super) fn absent(why: impl Into<String>) -> Self {
        Self { is_absent: true, ..Self::new(why) }
    }

    pub(in super::super) fn inside(self, step: impl fmt::Display) -> Self {
        Self { path: format!("{step}{}", self.path), ..self }
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.is_empty() {
            true => write!(f, "it {}", self.why),
            false => write!(f, "field {:.200} {}", self.path, self.why),
        }
    }
}

pub(in super::super) struct Fitter<'a> {
    pub(in super::super) verbatim: &'a Verbatim,
    pub(in super::super) unknown_fields: Unknown<'a>,
    /// Set if the spec has not chosen the columns' unit of time. What is finer is then cut off.
    pub(in super::super) cuts_times: Option<&'a DroppedNames>,
}

/// What becomes of a field that has no column.
#[derive(Clone, Copy)]
pub(in super::super) enum Unknown<'a> {
    /// With what to do about it.
    Refused(&'static str),
    /// It is named, and counted.
    Dropped(&'a DroppedNames, &'a std::cell::Cell<u32>),
    /// So is a value that does not fit its column, unless that is required.
    Rescued(&'a Rescue),
}

/// A field's value, which may not have been parsed.
#[derive(Clone, Copy)]
enum Given<'a> {
    Value(&'a Value),
    Part(Part<'a>),
}

impl<'a> Fitter<'a> {
    /// For values with no parts.
    pub(in super::super) fn of_scalars(verbatim: &'a Verbatim) -> Self {
        Self { verbatim, unknown_fields: Unknown::Refused(""), cuts_times: None }
    }

    /// Gives a value to the first children of `into`. An object has the `others` as well.
    pub(super) fn fields(
        &self,
        columns: &[Column],
        fields: &ObjectMap,
        others: Parts<'_>,
        into: &mut Builder,
    ) -> Result<(), Misfit> {
        allowance::room(0).map_err(Misfit::new)?;
        let (names, mut used) = (ColumnNames { columns, index: OnceCell::new() }, 0);
        let parts = parts_by_column(&names, others, |part| self.leave_out(part.name(), Given::Part(part)))?;
        for (index, (column, child)) in columns.iter().zip(&mut into.children).enumerate() {
            let given = match (fields.get(&column.name).inspect(|_| used += 1), parts.get(index).copied().flatten()) {
                (Some(value), _) => Some(Given::Value(value)),
                (None, part) => part.map(Given::Part),
            };
            self.field(column, given, child).map_err(|misfit| misfit.inside(format_args!(".{}", column.name)))?;
        }
        if used < fields.len() {
            let is_unknown = |name: &str| names.find(name.as_bytes()).is_none();
            let mut unknown = fields.iter().filter(|(name, value)| !value.is_null() && is_unknown(name));
            unknown.try_for_each(|(name, value)| self.leave_out(name.as_bytes(), Given::Value(value)))?;
        }
        Ok(())
    }

    #[inline]
    fn field(&self, column: &Column, given: Option<Given<'_>>, into: &mut Builder) -> Result<(), Misfit> {
        let (Column { name, kind, required, default }, count) = (column, into.count());
        let before = self.rescue().map(Rescue::progress).unwrap_or_default();
        let fitted = match given {
            Some(Given::Value(value)) if !value.is_null() => self.fit(kind, value, into),
            Some(Given::Part(part)) if !part.is_null() => self.fit_part(kind, part, into),
            None if let Some(default) = default => {
                self.fit_parsed(kind, |kept| json::parse(default.as_bytes(), kept), into)
            }
            _ if *required => Err(Misfit::new("is absent or null, and its column is required")),
            _ => self.fit(kind, &Value::Null, into),
        };
        match (fitted, self.rescue(), given) {
            (Ok(()), Some(rescue), _) => rescue.enclose_since(before, name),
            (Err(_), Some(rescue), Some(given)) if !required => {
                into.truncate(count);
                into.push_null();
                rescue.forget_since(before);
                self.leave_out(name.as_bytes(), given)?;
            }
            (fitted, ..) => fitted?,
        }
        Ok(())
    }

    fn rescue(&self) -> Option<&'a Rescue> {
        if let Unknown::Rescued(rescue) = self.unknown_fields { Some(rescue) } else { None }
    }

    fn leave_out(&self, name: &[u8], given: Given<'_>) -> Result<(), Misfit> {
        match (self.unknown_fields, given) {
            (Unknown::Refused(remedy), _) => {
                let misfit = Misfit::unknown(format!("has no column: {remedy}"));
                return Err(misfit.inside(format_args!(".{}", String::from_utf8_lossy(name))));
            }
            (Unknown::Dropped(names, count), _) => {
                names.note(name);
                count.set(count.get().saturating_add(1));
            }
            (Unknown::Rescued(rescue), Given::Part(part)) => rescue.keep(&String::from_utf8_lossy(name), part.bytes()),
            (Unknown::Rescued(rescue), Given::Value(value)) => {
                let text = json::encode(value, self.verbatim)
                    .map_err(|cause| Misfit::new(format!("cannot be rescued: {cause}")))?;
                rescue.keep(&String::from_utf8_lossy(name), &text);
            }
        }
        Ok(())
    }

    /// Fits a list's item or a map's value. What is rescued from inside it goes under `place`.
    fn entry(&self, place: impl ToString, fit: impl FnOnce() -> Result<(), Misfit>) -> Result<(), Misfit> {
        let Some(rescue) = self.rescue() else { return fit() };
        let before = rescue.progress();
        fit().map(|()| rescue.enclose_since(before, place))
    }

    fn list<T>(
        &self,
        items: impl Iterator<Item = T>,
        into: &mut Builder,
        fit: impl Fn(T, &mut Builder) -> Result<(), Misfit>,
    ) -> Result<(), Misfit> {
        for (index, item) in items.enumerate() {
            self.entry(index, || fit(item, &mut into.children[0]))
                .map_err(|misfit| misfit.inside(format_args!("[{index}]")))?;
        }
        into.close();
        Ok(())
    }

    fn fit_parsed(
        &self,
        kind: &ColumnType,
        parse: impl FnOnce(&mut Verbatim) -> Result<Value, String>,
        into: &mut Builder,
    ) -> Result<(), Misfit> {
        let mut verbatim = Verbatim::default();
        let value = parse(&mut verbatim).map_err(Misfit::new)?;
        Fitter { verbatim: &verbatim, ..*self }.fit(kind, &value, into)
    }

    fn fit_part(&self, kind: &ColumnType, part: Part<'_>, into: &mut Builder) -> Result<(), Misfit> {
        allowance::room(0).map_err(Misfit::new)?;
        match kind {
            ColumnType::String if let Some(string) = part.as_plain_string() => into.push_bytes(string),
            ColumnType::Int64 if let Some(integer) = part.as_integer() => into.push_word(integer),
            ColumnType::Int32 if let Some(integer) = part.as_integer::<i32>() => into.push_word(integer.into()),
            ColumnType::Boolean if let Some(truth) = part.as_boolean() => into.push_word(truth.into()),
            ColumnType::Struct(columns) if let Some(fields) = part.as_object() => {
                self.fields(columns, &ObjectMap::new(), fields, into)?;
                into.close();
            }
            ColumnType::List(item) if let Some(items) = part.as_array() => {
                self.list(items, into, |part, into| self.fit_part(item, part, into))?;
            }
            _ => self.fit_parsed(kind, |verbatim| part.to_value(verbatim), into)?,
        }
        Ok(())
    }

    fn fit(&self, kind: &ColumnType, value: &Value, into: &mut Builder) -> Result<(), Misfit> {
        allowance::room(value.as_bytes().map_or(0, |bytes| bytes.len())).map_err(Misfit::new)?;
        match (kind, value) {
            (ColumnType::Required(_), Value::Null) => {
                return Err(Misfit::new("is null, which its column does not allow"));
            }
            (ColumnType::Required(kind), _) => self.fit(kind, value, into)?,
            (_, Value::Null) => into.push_null(),
            (ColumnType::List(item), Value::Array(items)) => {
                self.list(items.iter(), into, |value, into| self.fit(item, value, into))?
            }
            (ColumnType::Map(item), Value::Object(entries)) => {
                for (key, value) in entries.iter() {
                    into.children[0].push_bytes(key.as_bytes());
                    self.entry(key, || self.fit(item, value, &mut into.children[1]))
                        .map_err(|misfit| misfit.inside(".*"))?;
                }
                into.close();
            }
            (ColumnType::Struct(columns), Value::Object(fields)) => {
                self.fields(columns, fields, Parts::default(), into)?;
                into.close();
            }
            _ if self.rescue().is_some() && self.would_alter(kind, value) => return Err(self.misfit(value, kind)),
            _ => match self.scalar(kind, value)? {
                Cell::Integer(integer) => into.push_word(integer),
                Cell::Float(float) => into.push_word(float.to_bits().cast_signed()),
                Cell::Decimal(unscaled) => into.push_decimal(unscaled),
                Cell::Bytes(bytes) => into.push_bytes(&bytes),
            },
        }
        Ok(())
    }
}

struct ColumnNames<'a> {
    columns: &'a [Column],
    index: OnceCell<HashMap<&'a [u8], usize>>,
}

impl ColumnNames<'_> {
    /// Up to this many, a search costs less than an index.
    const SEARCHED: usize = 64;

    fn find(&self, name: &[u8]) -> Option<usize> {
        let mut names = self.columns.iter().map(|column| column.name.as_bytes());
        if self.columns.len() <= Self::SEARCHED {
            return names.position(|own| own == name);
        }
        self.index.get_or_init(|| names.zip(0..).collect()).get(name).copied()
    }
}

/// The last part that has each column's name. Most records have their fields in the columns' order, so that is tried first.
fn parts_by_column<'a>(
    names: &ColumnNames<'_>,
    parts: Parts<'a>,
    leave_out: impl Fn(Part<'a>) -> Result<(), Misfit>,
) -> Result<Vec<Option<Part<'a>>>, Misfit> {
    let (columns, mut found, mut next) = (names.columns, Vec::new(), 0);
    for part in parts {
        let is_next = columns.get(next).is_some_and(|column| column.name.as_bytes() == part.name());
        if let Some(index) = if is_next { Some(next) } else { names.find(part.name()) } {
            if found.is_empty() {
                found = vec![None; columns.len()];
            }
            (found[index], next) = (Some(part), index + 1);
        } else if !part.is_null() {
            leave_out(part)?;
        }
    }
    Ok(found)
}
