//! The types of columns, for a sink that takes rows.

use serde::{Deserialize, Serialize};

/// Has, as a JSON object, the values that fit no other column.
pub(crate) const RESCUED_COLUMN: &str = "_rescued";
/// The most digits that a decimal column has.
pub(crate) const DECIMAL_DIGITS: u8 = 38;

/// The columns of one version of a schema.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Table {
    /// Rows share a file only if they share this. Empty while nobody has fixed the columns.
    pub(crate) version: String,
    pub(crate) columns: Vec<Column>,
}

impl Table {
    /// Its version follows from its columns.
    pub(crate) fn of(columns: Vec<Column>) -> Self {
        Self { version: super::short_digest(serde_json::json!(columns).to_string()), columns }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) kind: ColumnType,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) required: bool,
    /// What it gets when its field is absent, as JSON.
    #[serde(skip)]
    pub(crate) default: Option<String>,
}

impl Column {
    pub(crate) fn new(name: impl Into<String>, kind: ColumnType) -> Self {
        Self { name: name.into(), kind, required: false, default: None }
    }

    /// The column that a path of names leads to, through structs.
    pub(crate) fn at<'a>(columns: &'a [Self], path: &[String]) -> Option<&'a Self> {
        let (first, rest) = path.split_first()?;
        match columns.iter().find(|column| column.name == *first)? {
            column if rest.is_empty() => Some(column),
            Self { kind: ColumnType::Struct(fields), .. } => Self::at(fields, rest),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum ColumnType {
    Boolean,
    Int32,
    Int64,
    Uint64,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    String,
    Bytes,
    /// Any value, as JSON text.
    Json,
    Date,
    /// Of the day, in microseconds.
    Time,
    /// With no unit it is kept in microseconds, and a number is taken as milliseconds.
    Timestamp {
        unit: Option<TimeUnit>,
        is_local: bool,
    },
    List(Box<ColumnType>),
    /// Its keys are strings.
    Map(Box<ColumnType>),
    Struct(Vec<Column>),
    // Only a table that another program has made has the rest.
    Uuid,
    /// So many bytes.
    Fixed(u32),
    /// A list's item or a map's value that cannot be null.
    Required(Box<ColumnType>),
    /// Nothing fits it but null.
    Unwritable,
}

impl ColumnType {
    /// Whether a cell of a CSV file can be one.
    pub(crate) fn fits_a_cell(&self) -> bool {
        !matches!(self, Self::Bytes | Self::Json | Self::List(_) | Self::Map(_) | Self::Struct(_))
    }

    /// How many columns it has in a file, where each nested field is one.
    pub(crate) fn leaves(&self) -> usize {
        match self {
            Self::List(item) | Self::Required(item) => item.leaves(),
            Self::Map(item) => 1 + item.leaves(),
            Self::Struct(columns) => columns.iter().map(|column| column.kind.leaves()).sum(),
            _ => 1,
        }
    }

    pub(crate) fn has_bytes(&self) -> bool {
        match self {
            Self::List(item) | Self::Map(item) => item.has_bytes(),
            Self::Struct(columns) => columns.iter().any(|column| column.kind.has_bytes()),
            plain => *plain == Self::Bytes,
        }
    }
}

impl std::fmt::Display for ColumnType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Timestamp { is_local, .. } => f.write_str(if *is_local { "localtimestamp" } else { "timestamp" }),
            Self::List(_) => f.write_str("a list"),
            Self::Map(_) => f.write_str("a map"),
            Self::Struct(_) => f.write_str("a struct"),
            Self::Required(kind) => kind.fmt(f),
            Self::Unwritable => f.write_str("its column, whose type Penstock cannot write"),
            plain => f.write_str(&format!("{plain:?}").to_lowercase()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum TimeUnit {
    Seconds,
    Millis,
    Micros,
    Nanos,
}

impl TimeUnit {
    pub(crate) fn nanos(self) -> i128 {
        match self {
            Self::Seconds => 1_000_000_000,
            Self::Millis => 1_000_000,
            Self::Micros => 1_000,
            Self::Nanos => 1,
        }
    }

    /// The unit that a timestamp column is kept in. Parquet has no seconds.
    pub(crate) fn stored(unit: Option<Self>) -> Self {
        match unit {
            None => Self::Micros,
            Some(Self::Seconds) => Self::Millis,
            Some(unit) => unit,
        }
    }

    /// The time that is `count` of these after the Unix epoch.
    pub(crate) fn since_epoch(self, count: i64) -> Option<chrono::DateTime<chrono::Utc>> {
        let (nanos, second) = (i128::from(count) * self.nanos(), Self::Seconds.nanos());
        chrono::DateTime::from_timestamp(
            nanos.div_euclid(second).try_into().ok()?,
            nanos.rem_euclid(second).try_into().ok()?,
        )
    }
}

/// `unscaled`, which is an integer, with its point moved `scale` places to the left, as a JSON number.
pub(crate) fn decimal_text(unscaled: impl std::fmt::Display, scale: i64) -> String {
    let unscaled = unscaled.to_string();
    let (sign, digits) = unscaled.split_at(usize::from(unscaled.starts_with('-')));
    match usize::try_from(scale) {
        Ok(0) => unscaled,
        Ok(scale @ ..=100) => {
            let padded = format!("{digits:0>width$}", width = scale + 1);
            let (whole, fraction) = padded.split_at(padded.len() - scale);
            format!("{sign}{whole}.{fraction}")
        }
        _ => format!("{unscaled}e{}", -i128::from(scale)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_keeps_its_sign_and_its_scale() {
        let cases = [(1990, 2, "19.90"), (-5, 3, "-0.005"), (7, 0, "7"), (7, -2, "7e2"), (-1, 500, "-1e-500")];
        for (unscaled, scale, text) in cases {
            assert_eq!(decimal_text(unscaled, scale), text);
        }
    }
}
