//! Reads a column's type, such as `map<string, list<decimal(18,2)>>`.

use std::collections::BTreeSet;

use crate::model::{Column, ColumnType, DECIMAL_DIGITS, TimeUnit};

const DEEPEST: usize = 16;
const UNITS: [(&str, TimeUnit); 4] =
    [("s", TimeUnit::Seconds), ("ms", TimeUnit::Millis), ("us", TimeUnit::Micros), ("ns", TimeUnit::Nanos)];
const NAMES: &str = "string, bytes, boolean, int32, int64, uint64, float, double, decimal(p,s), date, time, timestamp, \
                     localtimestamp, json, list<…>, map<string, …> or struct<name: …>";

pub(super) fn parse(text: &str) -> Result<ColumnType, String> {
    let mut rest = Rest(text);
    let kind = rest.kind(0)?;
    if rest.0.trim().is_empty() { Ok(kind) } else { Err(rest.expected("the end")) }
}

/// The text that [`parse`] reads as this type. One that it cannot name is `json`.
pub(super) fn spell(kind: &ColumnType) -> String {
    spell_within(kind, DEEPEST)
}

fn spell_within(kind: &ColumnType, levels: usize) -> String {
    let inner = |kind| spell_within(kind, levels - 1);
    let field = |Column { name, kind, .. }: &Column| match name.chars().all(is_in_a_word) {
        true => format!("{name}: {}", spell_within(kind, levels - 1)),
        false => format!("\"{name}\": {}", spell_within(kind, levels - 1)),
    };
    match kind {
        ColumnType::List(item) if levels > 0 => format!("list<{}>", inner(item)),
        ColumnType::Map(item) if levels > 0 => format!("map<string, {}>", inner(item)),
        ColumnType::Struct(fields) if levels > 0 && fields.iter().all(|field| !field.name.contains('"')) => {
            format!("struct<{}>", Vec::from_iter(fields.iter().map(field)).join(", "))
        }
        ColumnType::List(_) | ColumnType::Map(_) | ColumnType::Struct(_) => "json".to_owned(),
        ColumnType::Timestamp { unit: Some(unit), .. } => {
            format!("{kind}({})", UNITS.iter().find(|(_, named)| named == unit).map_or("", |(name, _)| name))
        }
        plain => plain.to_string(),
    }
}

fn is_in_a_word(letter: char) -> bool {
    letter.is_alphanumeric() || "_-$@".contains(letter)
}

/// The text that has not been read yet.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn expected(&self, what: &str) -> String {
        match self.0.trim() {
            "" => format!("{what} is missing at the end"),
            rest => format!("{what} is expected at `{rest:.30}`"),
        }
    }

    fn take(&mut self, mark: char) -> bool {
        self.0.trim_start().strip_prefix(mark).map(|rest| self.0 = rest).is_some()
    }

    fn require(&mut self, mark: char) -> Result<(), String> {
        if self.take(mark) { Ok(()) } else { Err(self.expected(&format!("`{mark}`"))) }
    }

    fn word(&mut self) -> &'a str {
        let text = self.0.trim_start();
        let end = text.find(|letter: char| !is_in_a_word(letter));
        let (word, rest) = text.split_at(end.unwrap_or(text.len()));
        self.0 = rest;
        word
    }

    fn kind(&mut self, depth: usize) -> Result<ColumnType, String> {
        if depth > DEEPEST {
            return Err(format!("it is nested more than {DEEPEST} deep"));
        }
        let word = self.word();
        Ok(match word.to_ascii_lowercase().as_str() {
            "string" => ColumnType::String,
            "bytes" | "binary" => ColumnType::Bytes,
            "boolean" | "bool" => ColumnType::Boolean,
            "int32" | "int" => ColumnType::Int32,
            "int64" | "long" | "bigint" => ColumnType::Int64,
            "uint64" => ColumnType::Uint64,
            "float" | "float32" => ColumnType::Float,
            "double" | "float64" => ColumnType::Double,
            "json" => ColumnType::Json,
            "date" => ColumnType::Date,
            "time" => ColumnType::Time,
            "timestamp" => ColumnType::Timestamp { unit: self.unit()?, is_local: false },
            "localtimestamp" => ColumnType::Timestamp { unit: self.unit()?, is_local: true },
            "decimal" => self.decimal()?,
            "list" | "array" => self.enclosed(|rest| Ok(ColumnType::List(Box::new(rest.kind(depth + 1)?))))?,
            "map" => self.enclosed(|rest| rest.map(depth + 1))?,
            "struct" => self.enclosed(|rest| rest.fields(depth + 1))?,
            "" => return Err(self.expected("a type")),
            _ => return Err(format!("`{word:.30}` is not a type: use {NAMES}")),
        })
    }

    fn enclosed(&mut self, inside: impl FnOnce(&mut Self) -> Result<ColumnType, String>) -> Result<ColumnType, String> {
        self.require('<')?;
        let kind = inside(self)?;
        self.require('>').map(|()| kind)
    }

    fn unit(&mut self) -> Result<Option<TimeUnit>, String> {
        if !self.take('(') {
            return Ok(None);
        }
        let word = self.word();
        let (_, unit) =
            UNITS.into_iter().find(|(name, _)| *name == word).ok_or("a timestamp's unit is s, ms, us or ns")?;
        self.require(')').map(|()| Some(unit))
    }

    fn decimal(&mut self) -> Result<ColumnType, String> {
        // An unquoted type in a YAML flow mapping ends at its comma.
        let hint = |cause: String| format!("{cause}: write it as \"decimal(18,2)\", in quotes");
        self.require('(').map_err(hint)?;
        let precision = self.word().parse::<u8>();
        let scale = if self.take(',') { self.word().parse::<u8>() } else { Ok(0) };
        self.require(')').map_err(hint)?;
        match (precision, scale) {
            (Ok(precision @ 1..=DECIMAL_DIGITS), Ok(scale)) if scale <= precision => {
                Ok(ColumnType::Decimal { precision, scale })
            }
            _ => Err(format!("a decimal has a precision from 1 to {DECIMAL_DIGITS}, and a scale of at most that")),
        }
    }

    fn map(&mut self, depth: usize) -> Result<ColumnType, String> {
        if self.kind(depth)? != ColumnType::String {
            return Err("a map's keys must be of type string".to_owned());
        }
        self.require(',')?;
        Ok(ColumnType::Map(Box::new(self.kind(depth)?)))
    }

    fn fields(&mut self, depth: usize) -> Result<ColumnType, String> {
        let (mut fields, mut names) = (Vec::new(), BTreeSet::new());
        while fields.is_empty() || self.take(',') {
            let name = self.field_name()?;
            if !names.insert(name) {
                return Err(format!("a struct has two fields named `{name}`"));
            }
            self.take(':');
            fields.push(Column::new(name, self.kind(depth)?));
        }
        Ok(ColumnType::Struct(fields))
    }

    fn field_name(&mut self) -> Result<&'a str, String> {
        let name = if self.take('"') {
            let (name, rest) = self.0.split_once('"').ok_or("a quote is never closed")?;
            self.0 = rest;
            name
        } else {
            self.word()
        };
        if name.is_empty() { Err(self.expected("a field's name")) } else { Ok(name) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_nest_however_they_are_spaced() {
        let price = ColumnType::Decimal { precision: 18, scale: 2 };
        let fields = vec![
            Column::new("unit price", ColumnType::List(Box::new(price))),
            Column::new("at", ColumnType::Timestamp { unit: Some(TimeUnit::Millis), is_local: false }),
        ];
        assert_eq!(
            parse(" MAP< string,struct<\"unit price\":list<decimal( 18 , 2 )>,\n at timestamp(ms) > > "),
            Ok(ColumnType::Map(Box::new(ColumnType::Struct(fields))))
        );
    }

    #[test]
    fn a_type_is_spelt_as_it_is_read() {
        let text = r#"struct<"a b": list<decimal(18,2)>, c: map<string, localtimestamp(us)>, d: uint64, e: json>"#;
        assert_eq!(spell(&parse(text).unwrap()), text);
    }

    #[test]
    fn a_wrong_type_is_refused_with_its_cause() {
        let deep = "list<".repeat(10_000);
        for (text, cause) in [
            ("varchar", "`varchar` is not a type"),
            ("decimal(18", "in quotes"),
            ("decimal(39,2)", "precision from 1 to 38"),
            ("decimal(2,3)", "scale of at most"),
            ("list<string", "`>` is missing"),
            ("list<>", "a type is expected"),
            ("map<int32, string>", "keys must be"),
            ("struct<a: int32, a: int32>", "two fields"),
            ("struct<>", "a field's name"),
            ("timestamp(h)", "unit is"),
            ("string é", "the end is expected"),
            (&deep, "nested more than"),
        ] {
            assert!(parse(text).unwrap_err().contains(cause), "{text:.30}: {:?}", parse(text));
        }
    }
}
