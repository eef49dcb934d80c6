//! Reads an entry of `partitionBy`, such as `bucket(16, id)`.

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PartitionTerm {
    /// The names down to the column.
    pub(crate) path: Vec<String>,
    pub(crate) transform: PartitionTransform,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PartitionTransform {
    Identity,
    Year,
    Month,
    Day,
    Hour,
    Bucket(u32),
    Truncate(u32),
}

impl PartitionTerm {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let wrong = || {
            format!(
                "`{text:.60}` is none of column, year(column), month(…), day(…), hour(…), \"bucket(16, column)\" and \"truncate(4, column)\". In YAML, put quotes around one that has a comma"
            )
        };
        let (function, arguments) = match text.trim().split_once('(') {
            Some((function, rest)) => (function.trim().to_lowercase(), rest.strip_suffix(')').ok_or_else(wrong)?),
            None => ("identity".to_owned(), text),
        };
        let size = |text: &str| text.parse::<i32>().ok().filter(|size| *size > 0).map(i32::unsigned_abs);
        // Spark writes the number first, and Trino last.
        let (column, size) = match Vec::from_iter(arguments.split(',').map(str::trim))[..] {
            [column] => (column, None),
            [number, column] | [column, number] if size(number).is_some() => (column, size(number)),
            _ => return Err(wrong()),
        };
        let transform = match (function.as_str(), size) {
            ("identity", None) => PartitionTransform::Identity,
            ("year" | "years", None) => PartitionTransform::Year,
            ("month" | "months", None) => PartitionTransform::Month,
            ("day" | "days", None) => PartitionTransform::Day,
            ("hour" | "hours", None) => PartitionTransform::Hour,
            ("bucket", Some(count)) => PartitionTransform::Bucket(count),
            ("truncate", Some(width)) => PartitionTransform::Truncate(width),
            _ => return Err(wrong()),
        };
        let path = Vec::from_iter(column.strip_prefix('.').unwrap_or(column).split('.').map(str::to_owned));
        let is_a_path = path.iter().all(|name| !name.is_empty() && !name.contains(['(', ')']));
        if is_a_path { Ok(Self { path, transform }) } else { Err(wrong()) }
    }

    pub(crate) fn needs_a_time(&self) -> bool {
        use PartitionTransform::{Day, Hour, Month, Year};
        matches!(self.transform, Year | Month | Day | Hour)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_are_read_as_spark_and_trino_write_them() {
        for (text, path, transform) in [
            ("address.city", "address city", PartitionTransform::Identity),
            (" Days( .at ) ", "at", PartitionTransform::Day),
            ("bucket(16, id)", "id", PartitionTransform::Bucket(16)),
            ("truncate(name,4)", "name", PartitionTransform::Truncate(4)),
        ] {
            let term = PartitionTerm::parse(text).unwrap();
            assert_eq!((term.path.join(" ").as_str(), term.transform), (path, transform));
        }
        for wrong in ["", "bucket(16", "id)", "bucket(0, id)", "bucket(id)", "day(2, at)", "week(at)", "a..b"] {
            assert!(PartitionTerm::parse(wrong).is_err(), "{wrong}");
        }
    }
}
