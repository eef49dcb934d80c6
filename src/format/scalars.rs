//! How values that JSON has no type for are written in it.

use chrono::{DateTime, NaiveDate, NaiveTime, SecondsFormat, Utc};
use serde::Serialize;

use crate::model::TimeUnit;

/// Appends a string, a number or a JSON value, none of which can fail to be written.
pub(crate) fn push_json<T: Serialize + ?Sized>(text: &mut Vec<u8>, value: &T) {
    let _ = serde_json::to_writer(text, value);
}

/// The same as [`push_json`], and quicker for the many strings that need no escape.
pub(crate) fn push_json_string(text: &mut Vec<u8>, string: &str) {
    // With no early exit, the compiler tests many bytes at once.
    if string.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        return push_json(text, string);
    }
    text.push(b'"');
    text.extend_from_slice(string.as_bytes());
    text.push(b'"');
}

pub(crate) fn name_if_not_finite(number: f64) -> Option<&'static str> {
    match number {
        f64::INFINITY => Some("Infinity"),
        f64::NEG_INFINITY => Some("-Infinity"),
        _ => number.is_nan().then_some("NaN"),
    }
}

pub(crate) fn timestamp_text(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

pub(crate) fn local_timestamp_text(time: DateTime<Utc>) -> String {
    let mut text = timestamp_text(time);
    text.pop();
    text
}

pub(crate) fn date_text(days: i32) -> Option<String> {
    NaiveDate::from_epoch_days(days).map(|date| date.to_string())
}

pub(crate) fn time_text(unit: TimeUnit, count: i64) -> Option<String> {
    let time = unit.since_epoch(count).filter(|time| time.date_naive() == DateTime::UNIX_EPOCH.date_naive())?;
    Some(NaiveTime::to_string(&time.time()))
}
