//! Makes what the sink takes of a record's envelope and value: bytes, or rows.

mod agreement;
mod avro_rows;
mod batches;
pub(super) mod cells;
mod columns;
mod dropped;
mod infer;
mod private_columns;
mod rescue;
mod scalars;

use std::borrow::Cow;
use std::sync::Arc;

use chrono::Datelike;
use vrl::path::{OwnedSegment, OwnedValuePath, parse_value_path};
use vrl::value::{ObjectMap, Value};

pub(super) use self::batches::Batches;
use self::columns::Columns;
pub(super) use self::columns::RowLayout;
use super::decode::Decoded;
use super::moment::Moment;
use super::registry::{SchemaOutput, Unencoded};
use super::verbatim::Verbatim;
use super::vrl::{Envelope, Program, Remapped};
use super::{envelope, json};
use crate::api::{Encoding, Intake, Invalid, MetadataField, PathTemplate, PayloadFormat, Payloads, is_topic_name};
use crate::format::schema_id::names_a_schema;
use crate::model::{Output, Record, TimeUnit};
use crate::ports::Setback;

const ROOM_TO_GROW_BYTES: usize = 128;

pub(super) struct Encoder {
    /// How the source's keys and values were encoded.
    key: PayloadFormat,
    pub(super) value: PayloadFormat,
    /// Whether a string is written as JSON, or else as it is.
    quotes_strings: bool,
    drops_tombstones: bool,
    time_from: Option<(OwnedValuePath, Option<TimeUnit>)>,
    path_fields: Vec<OwnedValuePath>,
    metadata: Vec<MetadataField>,
    /// For a sink that takes rows.
    pub(super) columns: Option<Columns>,
    /// For the parts that are written with a schema.
    pub(super) key_schemas: Option<Arc<SchemaOutput>>,
    pub(super) value_schemas: Option<Arc<SchemaOutput>>,
}

impl Encoder {
    /// It has no registry yet.
    pub(super) fn new(intake: &Intake, read: Payloads<'_>) -> Result<Self, Invalid> {
        let at = |field: &str| format!("{}.{field}", intake.section);
        let time_from = intake.time_from.as_ref().map(|from| {
            let path = parse_value_path(&from.field).map(|path| (path, from.unit()));
            path.map_err(|_| Invalid::one(&at("timeFrom.field"), "must be a path such as .created_at"))
        });
        let path_field = |field: &String| {
            let path = parse_value_path(field).ok().filter(|path| !path.is_root());
            path.ok_or_else(|| Invalid::one(&at("path"), format!("{{{field}}} must be a field such as {{.country}}")))
        };
        let columns = match &intake.encoding {
            Encoding::Rows(options) => Some(Columns::new(options, intake)),
            _ => None,
        };
        Ok(Self {
            key: read.key,
            value: read.value,
            quotes_strings: match intake.encoding {
                Encoding::Json => true,
                Encoding::Text => false,
                _ => read.value != PayloadFormat::Bytes,
            },
            drops_tombstones: intake.drops_tombstones,
            time_from: time_from.transpose()?,
            path_fields: intake.path_fields.iter().map(path_field).collect::<Result<_, _>>()?,
            metadata: intake.metadata.clone(),
            columns: columns.transpose().map_err(|cause| Invalid::one(&at("parquet.schema"), cause))?,
            key_schemas: None,
            value_schemas: None,
        })
    }

    /// The fields of a value that it needs as values. `None` is all of them.
    pub(super) fn fields(&self) -> Option<Vec<&str>> {
        if self.value_schemas.is_some() {
            return None;
        }
        let mut names = Vec::from_iter(self.metadata.iter().map(|field| field.column()));
        for path in self.time_from.iter().map(|(path, _)| path).chain(&self.path_fields) {
            let Some(OwnedSegment::Field(name)) = path.segments.first() else { return None };
            names.push(name.as_str());
        }
        Some(names)
    }

    /// Whether a record's file depends on its value.
    fn files_by_value(&self) -> bool {
        self.time_from.is_some() || !self.path_fields.is_empty()
    }

    /// An output that has no value yet.
    fn envelope<'a>(&self, decoded: &Decoded<'_, 'a>, set: &Envelope) -> Result<Output<'a>, Setback> {
        let (Decoded { record, verbatim, .. }, topic) = (decoded, set.topic.as_deref());
        if topic.is_some_and(|topic| !is_topic_name(topic)) {
            return Err("%topic must have up to 249 letters, digits, `.`, `_` and `-`".to_owned().into());
        }
        let is_decoded = self.key == PayloadFormat::Registry || self.key_schemas.is_some();
        let key = match (set.key.as_deref().or(is_decoded.then_some(&decoded.key)), &self.key_schemas) {
            (None, _) => record.key.clone(),
            (Some(value), Some(schemas)) if !value.is_null() => {
                let (shape, source_topic) = (decoded.key_shape.as_deref(), record.topic);
                let is_rewritten = set.key.is_some();
                Some(
                    schemas
                        .encode(&Unencoded {
                            value,
                            verbatim,
                            shape,
                            program: None,
                            is_rewritten,
                            source_topic,
                            topic,
                        })?
                        .into(),
                )
            }
            (Some(key), _) => {
                encode(key, self.key == PayloadFormat::Json, verbatim).map_err(|cause| format!("its key: {cause}"))?
            }
        };
        let mut headers = match &set.headers {
            Some(headers) => envelope::changed_headers(&record.headers, headers, verbatim)?,
            None => record.headers.clone(),
        };
        for (part, format, schemas) in
            [("key", self.key, &self.key_schemas), ("value", self.value, &self.value_schemas)]
        {
            if format == PayloadFormat::Registry || schemas.is_some() {
                headers.retain(|header| !names_a_schema(&header.name, part));
            }
        }
        let timestamp = set.timestamp.as_ref().map_or(Ok(record.timestamp), |time| envelope::millis(time, verbatim))?;
        let record = Record { key, headers, timestamp, payload: None, ..**record };
        Ok(Output { topic: topic.map(str::to_owned), ..record.into() })
    }

    /// The output without its payload, and its value unless it is a tombstone.
    fn prepare<'a, 'v>(
        &self,
        decoded: &Decoded<'_, 'a>,
        remapped: &'v Remapped,
    ) -> Result<(Output<'a>, Option<&'v Value>), Setback> {
        let (mut output, value) = (self.envelope(decoded, &remapped.envelope)?, &remapped.value);
        // Where a tombstone deletes something, no program can take that away by accident.
        let becomes_a_row = self.drops_tombstones && remapped.is_tombstone == Some(false) && !value.is_null();
        if remapped.is_tombstone == Some(true) || (decoded.record.payload.is_none() && !becomes_a_row) {
            return Ok((output, None));
        }
        output.time = self.time_from.as_ref().map(|from| time(from, value, &decoded.verbatim)).transpose()?;
        if !self.path_fields.is_empty() {
            let values = self.path_fields.iter().map(|path| path_value(path, value, &decoded.verbatim));
            output.path_values = values.collect::<Result<_, _>>()?;
            PathTemplate::check_values(&output.path_values)?;
        }
        for name in self.metadata.iter().map(|field| field.column()) {
            if fields_of(value)?.contains_key(name) {
                return Err(format!("it has a field {name} already, which metadataFields would add").into());
            }
        }
        Ok((output, Some(value)))
    }

    pub(super) fn output<'a>(
        &self,
        decoded: &Decoded<'_, 'a>,
        remapped: &Remapped,
        program: Option<&Program>,
    ) -> Result<Output<'a>, Setback> {
        let (mut output, value) = self.prepare(decoded, remapped)?;
        let (Decoded { record, object, verbatim, others, .. }, Some(value)) = (decoded, value) else {
            return Ok(output);
        };
        let payload = match (value, others) {
            _ if let Some(schemas) = &self.value_schemas => {
                let (shape, source_topic, topic) = (decoded.shape.as_deref(), record.topic, output.topic.as_deref());
                let is_rewritten = remapped.is_changed;
                Ok(Some(
                    schemas
                        .encode(&Unencoded { value, verbatim, shape, program, is_rewritten, source_topic, topic })?
                        .into(),
                ))
            }
            _ if !remapped.is_changed && self.value != PayloadFormat::Registry => Ok(record.payload.clone()),
            (Value::Null, _) => Ok(Some(b"null".into())),
            (Value::Object(made), Some(others)) => {
                let capacity = record.payload.as_deref().map_or(0, <[u8]>::len) + ROOM_TO_GROW_BYTES;
                others.encode_with(made, verbatim, capacity).map(|text| Some(text.into()))
            }
            _ => encode(value, self.quotes_strings, verbatim),
        };
        output.record.payload = payload.map_err(|cause| format!("its value: {cause}"))?;
        if !self.metadata.is_empty() {
            envelope::add_fields(&self.metadata, &mut output.record, *object);
        }
        Ok(output)
    }
}

fn fields_of(value: &Value) -> Result<&ObjectMap, String> {
    value.as_object().ok_or_else(|| "its value is not an object, and the sink needs fields".to_owned())
}

fn encode(value: &Value, quotes_strings: bool, verbatim: &Verbatim) -> Result<Option<Cow<'static, [u8]>>, String> {
    let bytes = match quotes_strings && !value.is_null() {
        true => Some(json::encode(value, verbatim)?),
        false => envelope::value_bytes(value, verbatim)?,
    };
    Ok(bytes.map(Cow::from))
}

/// A string as it is, and any other value as JSON has it.
fn path_value(path: &OwnedValuePath, value: &Value, verbatim: &Verbatim) -> Result<Option<String>, String> {
    let text = match value.get(path) {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::Object(_) | Value::Array(_)) => Err("it is an object or an array".to_owned()),
        Some(field) => json::encode(field, verbatim),
    };
    let text = text.map_err(|cause| format!("field .{path} cannot be in a path: {cause}"))?;
    Ok(Some(serde_json::from_slice(&text).unwrap_or_else(|_| String::from_utf8_lossy(&text).into_owned())))
}

fn time((path, unit): &(OwnedValuePath, Option<TimeUnit>), value: &Value, verbatim: &Verbatim) -> Result<i64, String> {
    let field = value.get(path).filter(|field| !field.is_null()).ok_or("absent");
    let time = field.and_then(|field| Moment::read(field, *unit, verbatim)).map(Moment::time).and_then(|time| {
        (0..9999).contains(&time.year()).then(|| time.timestamp_millis()).ok_or("outside the years 0 to 9998")
    });
    time.map_err(|what| format!("field .{path}, which timeFrom names, is {what}"))
}
