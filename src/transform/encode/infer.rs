//! The columns that a record's values call for, beyond those that there are.

use std::collections::HashMap;

use vrl::value::{ObjectMap, Value};

use super::super::moment::Moment;
use super::super::number::{self, Decimal};
use super::super::outline::Parts;
use super::super::verbatim::{Kept, Verbatim};
use crate::model::{Column, ColumnType, DECIMAL_DIGITS, MOST_INFERRED_COLUMNS};

/// What is deeper is one column of JSON.
const DEEPEST: usize = 16;
/// So that the fractions that follow are likely to fit too.
const LEAST_SCALE: i64 = 18;

#[derive(Clone, Copy)]
pub(super) struct Inference<'a> {
    pub(super) verbatim: &'a Verbatim,
    /// The paths of the fields that must be times.
    pub(super) times: &'a [Vec<String>],
}

/// The names down to a value. `None` is a list's item.
type Path<'p> = Vec<Option<&'p str>>;

impl Inference<'_> {
    pub(super) fn columns(self, known: &[Column], fields: &ObjectMap, others: Parts<'_>) -> Vec<Column> {
        let types = types_by_name(known);
        let unparsed = others.filter_map(|part| {
            let (name, mut verbatim) = (str::from_utf8(part.name()).ok()?, Verbatim::default());
            let value = part.to_value(&mut verbatim).ok()?;
            Inference { verbatim: &verbatim, ..self }.column(&types, (name, &value), &mut Vec::new())
        });
        let parsed = fields.iter().filter_map(|(name, value)| self.column(&types, (name, value), &mut Vec::new()));
        parsed.chain(unparsed).take(MOST_INFERRED_COLUMNS).collect()
    }

    fn column<'p>(
        self,
        types: &HashMap<&str, &ColumnType>,
        (name, value): (&'p str, &'p Value),
        path: &mut Path<'p>,
    ) -> Option<Column> {
        self.inside(Some(name), types.get(name).copied(), value, path).map(|kind| Column::new(name, kind))
    }

    fn inside<'p>(
        self,
        step: Option<&'p str>,
        known: Option<&ColumnType>,
        value: &'p Value,
        path: &mut Path<'p>,
    ) -> Option<ColumnType> {
        path.push(step);
        let kind = self.kind(known, value, path);
        path.pop();
        kind
    }

    /// `None` if the value adds nothing to what is `known`, as a null and an empty list never do.
    fn kind<'p>(self, known: Option<&ColumnType>, value: &'p Value, path: &mut Path<'p>) -> Option<ColumnType> {
        use ColumnType as T;
        match (known, value) {
            (_, Value::Null) => None,
            (Some(T::Required(known)), _) => self.kind(Some(known), value, path),
            (Some(T::Int32), Value::Integer(integer)) => i32::try_from(*integer).is_err().then_some(T::Int64),
            (Some(T::Struct(known)), Value::Object(fields)) => self.fields(known, fields, path),
            (Some(T::List(known)), Value::Array(items)) => self.items(Some(known), items.iter(), path).map(T::List),
            (Some(T::Map(known)), Value::Object(entries)) => {
                self.items(Some(known), entries.values(), path).map(T::Map)
            }
            (Some(_), _) => None,
            _ if self.times.iter().any(|time| time.iter().map(|name| Some(name.as_str())).eq(path.iter().copied())) => {
                let is_local = matches!(Moment::read(value, None, self.verbatim).ok()?, Moment::Local(_));
                Some(T::Timestamp { unit: None, is_local })
            }
            (_, Value::Object(_) | Value::Array(_)) if path.len() > DEEPEST => Some(T::Json),
            (_, Value::Object(fields)) => self.fields(&[], fields, path),
            (_, Value::Array(items)) => self.items(None, items.iter(), path).map(T::List),
            (_, Value::Boolean(_)) => Some(T::Boolean),
            (_, Value::Integer(_)) => Some(T::Int64),
            (_, Value::Float(_)) => Some(T::Double),
            (_, Value::Timestamp(_)) => Some(T::Timestamp { unit: None, is_local: false }),
            _ => match (self.verbatim.kind_of(value), value.to_str()) {
                (Some(Kept::Number), Some(digits)) => number_type(digits),
                (Some(Kept::Count(_)), _) => None,
                (None, Some(_)) => Some(T::String),
                _ => Some(T::Bytes),
            },
        }
    }

    fn fields<'p>(self, known: &[Column], fields: &'p ObjectMap, path: &mut Path<'p>) -> Option<ColumnType> {
        let types = types_by_name(known);
        let columns = fields.iter().filter_map(|(name, value)| self.column(&types, (name, value), path));
        let columns = Vec::from_iter(columns.take(MOST_INFERRED_COLUMNS));
        (!columns.is_empty()).then_some(ColumnType::Struct(columns))
    }

    fn items<'p>(
        self,
        known: Option<&ColumnType>,
        items: impl Iterator<Item = &'p Value>,
        path: &mut Path<'p>,
    ) -> Option<Box<ColumnType>> {
        let mut kinds = items.filter_map(|item| self.inside(None, known, item, path));
        let mut all = kinds.next()?;
        for kind in kinds {
            if all != kind && all.leaves() < MOST_INFERRED_COLUMNS {
                all.include(&kind);
            }
        }
        Some(Box::new(all))
    }
}

fn types_by_name(columns: &[Column]) -> HashMap<&str, &ColumnType> {
    columns.iter().map(|column| (column.name.as_str(), &column.kind)).collect()
}

/// For a number that is neither an `int64` nor exactly a `double`.
fn number_type(digits: &str) -> Option<ColumnType> {
    let Some(decimal) = Decimal::parse(digits).filter(|it| number::is_integer(digits) || it.is_too_long_for_a_double())
    else {
        return Some(ColumnType::Double);
    };
    let fits =
        |scale: &i64| decimal.scaled(*scale).is_some_and(|it| it.unsigned_abs() < 10_u128.pow(DECIMAL_DIGITS.into()));
    let roomy = if number::is_integer(digits) { 0 } else { LEAST_SCALE };
    let scale = [roomy, decimal.scale()].into_iter().find(fits).and_then(|scale| u8::try_from(scale).ok());
    scale.filter(|scale| *scale <= DECIMAL_DIGITS).map(|scale| ColumnType::Decimal { precision: DECIMAL_DIGITS, scale })
}
