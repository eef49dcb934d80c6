//! Avro schemas to register: the source's with a program's edits, or one made from types.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::super::super::shape::{Change, Edit};
use super::super::client::Definition;
use super::ROOT_NAME;
use crate::format::avro::full_name;
use crate::model::ColumnType;

/// With `in_nanos`, its timestamps are as fine as Protobuf's.
pub(super) fn generated(kind: &ColumnType, in_nanos: bool) -> Result<String, String> {
    Ok(of_type(kind, ROOT_NAME, if in_nanos { "nanos" } else { "micros" })?.to_string())
}

/// A record is named after the way to it, so that its name is the same in every version.
fn of_type(kind: &ColumnType, name: &str, unit: &str) -> Result<Value, String> {
    let logical = |base: &str, logical: &str| json!({"type": base, "logicalType": logical});
    let decimal = |precision: u8, scale: u8| json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale});
    let nullable = |kind: &ColumnType, name: &str| of_type(kind, name, unit).map(|kind| json!(["null", kind]));
    Ok(match kind {
        ColumnType::Boolean | ColumnType::Float | ColumnType::Double | ColumnType::String | ColumnType::Bytes => {
            json!(kind.to_string())
        }
        ColumnType::Int32 => json!("int"),
        ColumnType::Int64 => json!("long"),
        ColumnType::Uint64 => decimal(20, 0),
        ColumnType::Decimal { precision, scale } => decimal(*precision, *scale),
        ColumnType::Date => logical("int", "date"),
        ColumnType::Time => logical("long", "time-micros"),
        ColumnType::Timestamp { is_local, .. } => {
            logical("long", &format!("{}timestamp-{unit}", if *is_local { "local-" } else { "" }))
        }
        ColumnType::List(item) => json!({"type": "array", "items": nullable(item, name)?}),
        ColumnType::Map(item) => json!({"type": "map", "values": nullable(item, name)?}),
        ColumnType::Struct(columns) => {
            let fields = columns.iter().map(|column| {
                let kind = nullable(&column.kind, &format!("{name}_{}", column.name))?;
                Ok(json!({"name": column.name, "type": kind, "default": null}))
            });
            json!({"type": "record", "name": name, "fields": fields.collect::<Result<Value, String>>()?})
        }
        ColumnType::Json
        | ColumnType::Uuid
        | ColumnType::Fixed(_)
        | ColumnType::Required(_)
        | ColumnType::Unwritable => return Err(format!("Avro has no type for {name:.200}, which may hold anything")),
    })
}

/// It has the types that the source's refers to in it.
pub(super) fn edited(definition: &Definition, edits: &[Edit]) -> Result<String, String> {
    let texts = definition.references.iter().map(|(_, text)| text).chain([&definition.text]);
    let schemas: Vec<Value> =
        texts.map(|text| serde_json::from_str(text)).collect::<Result<_, _>>().map_err(|error| error.to_string())?;
    let mut editor = Editor::default();
    schemas.iter().for_each(|schema| editor.find_definitions(schema, ""));
    Ok(editor.kind(&schemas[schemas.len() - 1], "", edits, 0)?.to_string())
}

/// Types can name one another in a chain of any length.
const DEEPEST: usize = 100;

#[derive(Default)]
struct Editor<'a> {
    definitions: HashMap<String, &'a Value>,
    /// The edits with which each named type has been written. It gets another name for each after the first.
    written: HashMap<String, Vec<&'a [Edit]>>,
}

/// The full name that this defines, if any.
fn defined_name(kind: &Value, namespace: &str) -> Option<String> {
    let name = kind["name"]
        .as_str()
        .filter(|_| ["record", "error", "enum", "fixed"].iter().any(|word| kind["type"] == *word))?;
    Some(full_name(name, kind["namespace"].as_str().unwrap_or(namespace)))
}

fn split(full_name: &str) -> (&str, &str) {
    full_name.rsplit_once('.').unwrap_or(("", full_name))
}

fn branches(kind: &Value) -> &[Value] {
    kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice)
}

fn is_null(kind: &Value) -> bool {
    kind == "null" || kind["type"] == "null"
}

fn is_plain_text(kind: &Value) -> bool {
    let is_string = |kind: &Value| kind == "string" || (kind["type"] == "string" && kind["logicalType"].is_null());
    branches(kind).iter().any(is_string) && branches(kind).iter().all(|kind| is_null(kind) || is_string(kind))
}

impl<'a> Editor<'a> {
    fn find_definitions(&mut self, kind: &'a Value, namespace: &str) {
        let name = defined_name(kind, namespace);
        let namespace = name.as_deref().map_or(namespace, |name| split(name).0);
        let fields = kind["fields"].as_array().into_iter().flatten().map(|field| &field["type"]);
        let inner = ["type", "items", "values"].into_iter().filter_map(|key| kind.get(key));
        for inner in inner.chain(fields).chain(kind.as_array().into_iter().flatten()) {
            self.find_definitions(inner, namespace);
        }
        self.definitions.extend(name.map(|name| (name, kind)));
    }

    fn kind(&mut self, kind: &'a Value, namespace: &str, edits: &'a [Edit], depth: usize) -> Result<Value, String> {
        if depth > DEEPEST {
            return Err(format!("its own is nested more than {DEEPEST} deep"));
        }
        let referred = kind.as_str().or(kind["type"].as_str()).and_then(|name| {
            [full_name(name, namespace), name.to_owned()].into_iter().find(|name| self.definitions.contains_key(name))
        });
        if let Some(name) = defined_name(kind, namespace).or(referred) {
            return self.named(&name, edits, depth);
        }
        if let Value::Array(branches) = kind {
            return branches.iter().map(|branch| self.kind(branch, namespace, edits, depth + 1)).collect();
        }
        let mut copy = kind.clone();
        for (key, edits) in [("type", edits), ("items", &[]), ("values", &[])] {
            if let Some(inner) = kind.get(key).filter(|inner| key != "type" || !inner.is_string()) {
                copy[key] = self.kind(inner, namespace, edits, depth + 1)?;
            }
        }
        Ok(copy)
    }

    fn named(&mut self, full_name: &str, edits: &'a [Edit], depth: usize) -> Result<Value, String> {
        let variants = self.written.entry(full_name.to_owned()).or_default();
        let known = variants.iter().position(|variant| *variant == edits);
        let own_name = match known.unwrap_or(variants.len()) {
            0 => full_name.to_owned(),
            earlier => format!("{full_name}_{}", earlier + 1),
        };
        if known.is_some() {
            return Ok(json!(own_name));
        }
        variants.push(edits);
        let (definition, (namespace, name)) =
            (*self.definitions.get(full_name).ok_or("a type of its own is not defined")?, split(&own_name));
        let mut copy = definition.clone();
        (copy["name"], copy["namespace"]) = (json!(name), json!(namespace));
        let Some(fields) = definition["fields"].as_array() else { return Ok(copy) };
        let mut kept = Vec::new();
        for field in fields {
            kept.extend(self.field(field, &own_name, edits.iter().find(|edit| field["name"] == edit.name), depth)?);
        }
        for Edit { name: own, change, .. } in
            edits.iter().filter(|edit| fields.iter().all(|field| field["name"] != edit.name))
        {
            if let Change::Typed(kind) = change {
                kept.push(json!({"name": own, "type": ["null", of_type(kind, &format!("{name}_{own}"), "micros")?], "default": null}));
            }
        }
        copy["fields"] = kept.into();
        Ok(copy)
    }

    fn field(
        &mut self,
        field: &'a Value,
        record: &str,
        edit: Option<&'a Edit>,
        depth: usize,
    ) -> Result<Option<Value>, String> {
        let ((namespace, record), written, mut copy) = (split(record), &field["type"], field.clone());
        copy["type"] = match edit.map(|edit| &edit.change) {
            Some(Change::Removed) => return Ok(None),
            Some(Change::Typed(kind)) if *kind != ColumnType::String || !is_plain_text(written) => {
                copy.as_object_mut().map(|parts| parts.shift_remove("default"));
                of_type(kind, &format!("{record}_{}", field["name"].as_str().unwrap_or_default()), "micros")?
            }
            Some(Change::Inside(edits)) => self.kind(written, namespace, edits, depth + 1)?,
            _ => self.kind(written, namespace, &[], depth + 1)?,
        };
        let may_be_null = edit.is_some_and(|edit| edit.may_be_null) || branches(written).iter().any(is_null);
        if may_be_null && !branches(&copy["type"]).iter().any(is_null) {
            copy["type"] = [json!("null")].iter().chain(branches(&copy["type"])).cloned().collect();
            copy["default"] = Value::Null;
        }
        Ok(Some(copy))
    }
}
