//! Fitting a value with no parts to a column. What would lose something does not fit.

use std::borrow::Cow;
use std::fmt;

use chrono::{NaiveDate, NaiveTime, Timelike};
use vrl::value::Value;

use super::super::json;
use super::super::moment::Moment;
use super::super::number::{self, Decimal};
use super::super::verbatim::Kept;
use super::cells::{Fitter, Misfit};
use crate::format::{Temporal, timestamp_text};
use crate::model::{ColumnType, TimeUnit};

/// A value with no parts, as its column keeps it.
pub(in super::super) enum Cell<'v> {
    /// Also a boolean, the bits of a `Uint64`, and a date or a time in its column's unit.
    Integer(i64),
    Float(f64),
    /// Without its scale.
    Decimal(i128),
    Bytes(Cow<'v, [u8]>),
}

impl Fitter<'_> {
    pub(in super::super) fn scalar<'v>(&self, kind: &ColumnType, value: &'v Value) -> Result<Cell<'v>, Misfit> {
        let kept = self.verbatim.kind_of(value);
        let text = || value.to_str().filter(|_| kept.is_none());
        let owned = |text: String| Some(Cell::Bytes(text.into_bytes().into()));
        let cell = match (kind, value) {
            (ColumnType::Boolean, _) => value.as_boolean().map(i64::from).map(Cell::Integer),
            (ColumnType::Int32, _) => self.scaled(value, 0).and_then(narrow::<i32>).map(i64::from).map(Cell::Integer),
            (ColumnType::Int64, _) => self.scaled(value, 0).and_then(narrow).map(Cell::Integer),
            (ColumnType::Uint64, _) => self.scaled(value, 0).and_then(narrow).map(u64::cast_signed).map(Cell::Integer),
            (ColumnType::Decimal { precision, scale }, _) => self
                .scaled(value, *scale)
                .filter(|unscaled| unscaled.unsigned_abs() < 10_u128.pow((*precision).into()))
                .map(Cell::Decimal),
            (ColumnType::Double, _) => self.nearest(value, |double| double),
            (ColumnType::Float, _) => self.nearest(value, |double| (double as f32).into()),
            (ColumnType::String, Value::Timestamp(time)) => owned(timestamp_text(*time)),
            (ColumnType::String, _) if let Some((Temporal::Time(_), count)) = self.verbatim.count(value) => {
                owned(count.to_string())
            }
            (ColumnType::String, _) => text().map(|text| Cell::Bytes(text.as_bytes().into())),
            (ColumnType::Bytes, _) => {
                value.as_bytes().filter(|_| kept != Some(Kept::Number)).map(|bytes| Cell::Bytes(bytes[..].into()))
            }
            (ColumnType::Json, _) => {
                let encoded = json::encode(value, self.verbatim);
                Some(Cell::Bytes(encoded.map_err(|cause| Misfit::new(format!("is not JSON: {cause}")))?.into()))
            }
            (ColumnType::Date, _) if let Some((Temporal::Date, days)) = self.verbatim.count(value) => {
                i32::try_from(days).ok().map(i64::from).map(Cell::Integer)
            }
            (ColumnType::Date, _) => text().and_then(|text| text.parse::<NaiveDate>().ok()).map(day_number),
            (ColumnType::Time, _) => text().and_then(|text| text.parse::<NaiveTime>().ok()).and_then(micros_of_day),
            (ColumnType::Timestamp { unit, is_local }, _) => Some(self.timestamp(value, *unit, *is_local)?),
            (ColumnType::Uuid, _) => text()
                .and_then(|text| uuid::Uuid::try_parse(text).ok())
                .map(|uuid| Cell::Bytes(uuid.as_bytes().to_vec().into())),
            (ColumnType::Fixed(length), _) => {
                let is_as_long =
                    |cell: &Cell<'_>| matches!(cell, Cell::Bytes(bytes) if bytes.len() == *length as usize);
                self.scalar(&ColumnType::Bytes, value).ok().filter(is_as_long)
            }
            (
                ColumnType::List(_)
                | ColumnType::Map(_)
                | ColumnType::Struct(_)
                | ColumnType::Required(_)
                | ColumnType::Unwritable,
                _,
            ) => None,
        };
        cell.ok_or_else(|| self.misfit(value, kind))
    }

    /// Whether a column of numbers would take the value only by changing it: `"007"`, or a fraction of 30 digits.
    pub(super) fn would_alter(&self, kind: &ColumnType, value: &Value) -> bool {
        use ColumnType as T;
        let (T::Int32 | T::Int64 | T::Uint64 | T::Decimal { .. } | T::Float | T::Double, Some(text)) =
            (kind, value.to_str())
        else {
            return false;
        };
        let is_rounded = matches!(kind, T::Float | T::Double)
            && Decimal::parse(text).is_some_and(|it| it.is_too_long_for_a_double());
        is_rounded || matches!(text.as_bytes(), [b'+', ..] | [b'0', b'0'..=b'9', ..])
    }

    pub(in super::super) fn misfit(&self, value: &Value, kind: impl fmt::Display) -> Misfit {
        Misfit::new(format!("is {} that does not fit {kind}", self.describe(value)))
    }

    pub(in super::super) fn decimal(&self, value: &Value) -> Option<Decimal> {
        match value {
            Value::Integer(integer) => Decimal::parse(&integer.to_string()),
            Value::Float(float) => Decimal::of(float.into_inner()),
            _ => Decimal::parse(self.digits(value)?),
        }
    }

    /// A number, or a string of one, × 10^`scale`, if that is an integer.
    fn scaled(&self, value: &Value, scale: u8) -> Option<i128> {
        match value {
            Value::Integer(integer) => i128::from(*integer).checked_mul(10_i128.pow(scale.into())),
            _ => self.decimal(value)?.scaled(scale.into()),
        }
    }

    fn digits<'v>(&self, value: &'v Value) -> Option<&'v str> {
        value.to_str().filter(|_| self.verbatim.kind_of(value) != Some(Kept::Binary))
    }

    /// A fraction goes to the nearest value that the column has, as is the nature of floats. An integer must be exact.
    fn nearest(&self, value: &Value, round: fn(f64) -> f64) -> Option<Cell<'static>> {
        let (double, integer) = match value {
            Value::Float(float) => (float.into_inner(), None),
            Value::Integer(integer) => (*integer as f64, Some(i128::from(*integer))),
            _ => match self.digits(value)? {
                name if number::is_a_name(name) => return name.parse().ok().map(Cell::Float),
                digits => {
                    let is_zero = Decimal::parse(digits)?.scaled(0) == Some(0);
                    let double =
                        digits.parse().ok().filter(|double: &f64| double.is_finite() && (*double == 0.0) == is_zero)?;
                    (double, if number::is_integer(digits) { Some(digits.parse().ok()?) } else { None })
                }
            },
        };
        let rounded = round(double);
        let is_in_range = rounded.is_finite() == double.is_finite() && (rounded == 0.0) == (double == 0.0);
        (is_in_range && integer.is_none_or(|integer| rounded as i128 == integer)).then_some(Cell::Float(rounded))
    }

    fn timestamp(&self, value: &Value, unit: Option<TimeUnit>, is_local: bool) -> Result<Cell<'static>, Misfit> {
        let nanos = match self.verbatim.count(value) {
            Some((Temporal::Instant(unit), count)) if !is_local => i128::from(count) * unit.nanos(),
            Some((Temporal::Local(unit), count)) if is_local => i128::from(count) * unit.nanos(),
            _ => self.nanos(value, unit, is_local)?,
        };
        let tick = TimeUnit::stored(unit).nanos();
        if nanos % tick != 0 {
            let finer = || Misfit::new("is a time that is finer than its column: use timestamp(ns)");
            self.cuts_times.ok_or_else(finer)?.note_cut_time();
        }
        narrow(nanos.div_euclid(tick))
            .map(Cell::Integer)
            .ok_or_else(|| Misfit::new("is a time outside its column's range"))
    }

    fn nanos(&self, value: &Value, unit: Option<TimeUnit>, is_local: bool) -> Result<i128, Misfit> {
        let time = match Moment::read(value, unit, self.verbatim).map_err(|what| Misfit::new(format!("is {what}")))? {
            Moment::Local(_) if !is_local => {
                return Err(Misfit::new("is a time with no offset: use localtimestamp, or parse_timestamp in VRL"));
            }
            Moment::Instant(_) if is_local => return Err(Misfit::new("is a time with an offset: use timestamp")),
            moment => moment.time(),
        };
        Ok(i128::from(time.timestamp()) * TimeUnit::Seconds.nanos() + i128::from(time.timestamp_subsec_nanos()))
    }

    fn describe(&self, value: &Value) -> &'static str {
        match (self.verbatim.kind_of(value), value) {
            (Some(Kept::Number), _) | (_, Value::Integer(_) | Value::Float(_)) => "a number",
            (Some(Kept::Count(_)), _) => "a date or a time out of range",
            (None, _) if value.to_str().is_some() => "a string",
            (_, Value::Bytes(_)) => "binary data",
            (_, Value::Boolean(_)) => "a boolean",
            (_, Value::Timestamp(_)) => "a timestamp",
            (_, Value::Array(_)) => "an array",
            (_, Value::Object(_)) => "an object",
            (_, Value::Null) => "a null or absent value",
            _ => "a value",
        }
    }
}

fn narrow<T: TryFrom<i128>>(wide: i128) -> Option<T> {
    wide.try_into().ok()
}

fn day_number(date: NaiveDate) -> Cell<'static> {
    Cell::Integer(date.to_epoch_days().into())
}

fn micros_of_day(time: NaiveTime) -> Option<Cell<'static>> {
    let (seconds, nanos) = (i64::from(time.num_seconds_from_midnight()), i64::from(time.nanosecond()));
    (nanos % 1000 == 0 && nanos < 1_000_000_000).then_some(Cell::Integer(seconds * 1_000_000 + nanos / 1000))
}
