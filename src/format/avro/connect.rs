//! The types that Kafka Connect and Debezium name in a schema, where Avro itself sees only a number or bytes.

use serde_json::{Map, Value};

use super::super::Temporal;
use super::schema::Kind;
use crate::model::DECIMAL_DIGITS;
use crate::model::TimeUnit::{Micros, Millis, Nanos};

pub(crate) const TIME_IN_TEXT: &str = "io.debezium.time.ZonedTimestamp";
pub(super) const SCALED_DIGITS: &str = "io.debezium.data.VariableScaleDecimal";
const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";

pub(super) fn name(object: &Map<String, Value>) -> Option<&str> {
    object.get("connect.name")?.as_str()
}

pub(super) fn kind(name: &str, plain: &Kind, object: &Map<String, Value>) -> Option<Kind> {
    match plain {
        Kind::Int | Kind::Long => connect_temporal(name).map(Kind::Temporal),
        Kind::Bytes(None) => {
            connect_decimal(name, object).map(|(precision, scale)| Kind::Decimal { size: None, precision, scale })
        }
        _ => None,
    }
}

/// What an integer of that name counts. Debezium's timestamps are a database's, which have no time zone.
pub(crate) fn connect_temporal(name: &str) -> Option<Temporal> {
    Some(match name {
        "org.apache.kafka.connect.data.Date" | "io.debezium.time.Date" => Temporal::Date,
        "org.apache.kafka.connect.data.Time" | "io.debezium.time.Time" => Temporal::Time(Millis),
        "io.debezium.time.MicroTime" => Temporal::Time(Micros),
        "io.debezium.time.NanoTime" => Temporal::Time(Nanos),
        "org.apache.kafka.connect.data.Timestamp" => Temporal::Instant(Millis),
        "io.debezium.time.Timestamp" => Temporal::Local(Millis),
        "io.debezium.time.MicroTimestamp" => Temporal::Local(Micros),
        "io.debezium.time.NanoTimestamp" => Temporal::Local(Nanos),
        _ => return None,
    })
}

/// A decimal's precision and scale. Where the database gave no precision, converters write one that no engine has.
pub(crate) fn connect_decimal(name: &str, object: &Map<String, Value>) -> Option<(u32, u32)> {
    let parameter = |key: &str| object.get("connect.parameters")?[key].as_str()?.parse::<u32>().ok();
    let number = |key: &str| object.get(key)?.as_u64()?.try_into().ok();
    let usual = u32::from(DECIMAL_DIGITS);
    let precision =
        parameter("connect.decimal.precision").or(number("precision").filter(|it| *it < usual)).unwrap_or(usual);
    let scale = parameter("scale").or(number("scale"))?;
    (name == DECIMAL && precision > 0 && scale <= precision).then_some((precision, scale))
}
