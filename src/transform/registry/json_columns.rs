//! The columns that a JSON Schema gives. A field that it gives no one type is left to inference.

use std::collections::BTreeSet;

use serde_json::Value as Json;
use vrl::value::Value;

use super::super::verbatim::Verbatim;
use super::avro::decimal_column;
use super::{ColumnCount, DEEPEST_STRUCT, Use, timestamp_column};
use crate::format::avro::{TIME_IN_TEXT, connect_decimal, connect_temporal};
use crate::format::{Scalar, Temporal};
use crate::model::{Column, ColumnType};

/// The integers that Kafka Connect has named as dates or times. In a path, `None` is each item of an array or a map.
#[derive(Default)]
pub(super) struct Counts(Vec<(Vec<Option<String>>, Temporal)>);

impl Counts {
    pub(super) fn convert(&self, value: &mut Value, verbatim: &mut Verbatim) {
        self.0.iter().for_each(|(path, kind)| convert(value, path, *kind, verbatim));
    }
}

fn convert(value: &mut Value, path: &[Option<String>], kind: Temporal, verbatim: &mut Verbatim) {
    match (path, &mut *value) {
        ([], Value::Integer(count)) => *value = verbatim.scalar(Scalar::Temporal(kind, *count)),
        ([Some(name), rest @ ..], Value::Object(fields)) => {
            if let Some(field) = fields.get_mut(name.as_str()) {
                convert(field, rest, kind, verbatim);
            }
        }
        ([None, rest @ ..], Value::Array(items)) => {
            items.iter_mut().for_each(|item| convert(item, rest, kind, verbatim))
        }
        ([None, rest @ ..], Value::Object(items)) => {
            items.values_mut().for_each(|item| convert(item, rest, kind, verbatim))
        }
        _ => {}
    }
}

pub(super) fn read(text: &str, purpose: Use) -> (Result<ColumnType, String>, Counts) {
    let root = serde_json::from_str(text).unwrap_or_default();
    let mut walk = Walk {
        root: &root,
        purpose,
        references: Vec::new(),
        path: Vec::new(),
        count: ColumnCount::default(),
        counts: Counts::default(),
    };
    let kind = walk.kind(&root).map(|kind| kind.unwrap_or(ColumnType::Struct(Vec::new())));
    (kind, walk.counts)
}

struct Walk<'a> {
    root: &'a Json,
    purpose: Use,
    /// Those that the walk is inside.
    references: Vec<&'a str>,
    path: Vec<Option<String>>,
    count: ColumnCount,
    counts: Counts,
}

impl<'a> Walk<'a> {
    fn kind(&mut self, schema: &'a Json) -> Result<Option<ColumnType>, String> {
        self.count.add_one()?;
        if let Some(reference) = schema["$ref"].as_str() {
            return self.referred(reference);
        }
        let title = schema["title"].as_str().unwrap_or_default();
        let named = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        let mut types = BTreeSet::from_iter(named.iter().filter_map(Json::as_str).filter(|name| *name != "null"));
        if types.contains("number") {
            types.remove("integer");
        }
        Ok(Some(match Vec::from_iter(types)[..] {
            _ if self.path.len() >= DEEPEST_STRUCT => ColumnType::Json,
            ["boolean"] => ColumnType::Boolean,
            ["integer"] if let Some(kind) = connect_temporal(title) => {
                self.counts.0.push((self.path.clone(), kind));
                self.purpose.column_for(kind)
            }
            ["integer"] => ColumnType::Int64,
            ["number"] => (schema.as_object().and_then(|it| connect_decimal(title, it)))
                .map_or(ColumnType::Double, |(precision, scale)| decimal_column(precision, scale)),
            ["string"] => match (schema["format"].as_str(), title) {
                (Some("date-time"), _) | (_, TIME_IN_TEXT) => timestamp_column(false),
                (Some("date"), _) => ColumnType::Date,
                _ => ColumnType::String,
            },
            ["array"] => return Ok(self.inside(None, &schema["items"])?.map(|item| ColumnType::List(Box::new(item)))),
            ["object"] | [] => return self.combined(schema),
            _ => ColumnType::Json,
        }))
    }

    fn inside(&mut self, step: Option<String>, schema: &'a Json) -> Result<Option<ColumnType>, String> {
        self.path.push(step);
        let kind = self.kind(schema);
        self.path.pop();
        kind
    }

    fn referred(&mut self, reference: &'a str) -> Result<Option<ColumnType>, String> {
        let Some(schema) = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer)) else {
            return Ok(None);
        };
        if !super::may_enter(&self.references, &reference) {
            return Ok(Some(ColumnType::Json));
        }
        self.references.push(reference);
        let kind = self.kind(schema);
        self.references.pop();
        kind
    }

    /// Its own properties, and what the schemas that it is made of give.
    fn combined(&mut self, schema: &'a Json) -> Result<Option<ColumnType>, String> {
        let mut columns = Vec::new();
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            columns.extend(self.inside(Some(name.clone()), property)?.map(|kind| Column::new(name, kind)));
        }
        let mut kind = (!columns.is_empty()).then_some(ColumnType::Struct(columns));
        for part in ["allOf", "anyOf", "oneOf"].iter().filter_map(|word| schema[word].as_array()).flatten() {
            kind = match (kind, self.kind(part)?) {
                (Some(mut kind @ ColumnType::Struct(_)), Some(more @ ColumnType::Struct(_))) => {
                    kind.include(&more);
                    Some(kind)
                }
                (Some(one), Some(other)) if one != other => Some(ColumnType::Json),
                (one, other) => one.or(other),
            };
        }
        if kind.is_none() && !self.path.is_empty() && schema["additionalProperties"].is_object() {
            return Ok(self.inside(None, &schema["additionalProperties"])?.map(|item| ColumnType::Map(Box::new(item))));
        }
        Ok(kind)
    }
}
