//! Records whose schema is in a registry.

mod avro;
mod built_in;
mod cache;
mod client;
mod imports;
mod json_columns;
mod messages;
mod output;
mod protobuf;
mod strays;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use prost_reflect::MessageDescriptor;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use vrl::value::Value;

use self::avro::AvroSchema;
pub(super) use self::avro::WrittenAvro;
use self::cache::{Cache, Entry, Found};
use self::client::{Client, Definition, SchemaType};
use self::json_columns::Counts;
pub(super) use self::output::{SchemaOutput, Unencoded};
use self::protobuf::ProtobufSchema;
use self::strays::{Stream, Streams, Verdict};
use super::shape::Shape;
use super::verbatim::Verbatim;
use super::{guarded, json};
use crate::api::{SchemaRegistry, Secrets};
use crate::format::Temporal;
use crate::format::schema_id::{Framed, framed};
use crate::meter::held_bytes;
use crate::model::{ColumnType, Problem, ProblemReason, Record, SchemaId, short_digest};
use crate::ports::Setback;

const CACHE_BYTES: usize = 96 << 20;
const MOST_COLUMNS: usize = 10_000;
const DEEPEST_STRUCT: usize = 16;
const CONCURRENT_LOOKUPS: usize = 8;

/// What records are decoded for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Use {
    /// To be written as JSON, or with a schema again. An integer stays one, whatever Kafka Connect has named it.
    Values,
    Files,
    Tables,
}

impl Use {
    fn column_for(self, kind: Temporal) -> ColumnType {
        match kind {
            Temporal::Date => ColumnType::Date,
            Temporal::Time(_) if self == Self::Tables => ColumnType::Time,
            // Spark 3.5 refuses a file that has nanoseconds, or a time of day.
            Temporal::Time(_) => ColumnType::String,
            Temporal::Instant(_) => timestamp_column(false),
            Temporal::Local(_) => timestamp_column(true),
        }
    }
}

fn timestamp_column(is_local: bool) -> ColumnType {
    ColumnType::Timestamp { unit: None, is_local }
}

/// Counts a schema's columns, since types that name each other can multiply without end.
#[derive(Default)]
struct ColumnCount(usize);

impl ColumnCount {
    fn add_one(&mut self) -> Result<(), String> {
        self.0 += 1;
        if self.0 > MOST_COLUMNS { Err(format!("has over {MOST_COLUMNS} columns")) } else { Ok(()) }
    }
}

/// The schema that a record was written with.
pub(super) enum Written {
    Avro(Arc<WrittenAvro>),
    Protobuf(MessageDescriptor, Arc<imports::Decimals>),
    Json(Definition),
}

enum Schema {
    Avro(AvroSchema),
    Protobuf(ProtobufSchema),
    Json(Arc<Shape>, Counts),
}
impl Schema {
    fn decode(&self, framed: &Framed<'_>, verbatim: &mut Verbatim) -> Result<(Value, Arc<Shape>), String> {
        guarded(|| match self {
            Self::Avro(schema) => Ok((schema.decode(framed, verbatim)?, Arc::clone(&schema.shape))),
            Self::Protobuf(schema) => schema.decode(framed.selector, framed.data, verbatim),
            Self::Json(shape, counts) => {
                let mut value = json::parse(framed.data, verbatim)?;
                counts.convert(&mut value, verbatim);
                Ok((value, Arc::clone(shape)))
            }
        })
    }
}

pub(super) struct Registry {
    client: Client,
    needs_json_references: bool,
    purpose: Use,
    runtime: Handle,
    lookups: Semaphore,
    cache: Mutex<Cache<Schema>>,
    streams: Mutex<Streams>,
}

impl Registry {
    /// JSON says what it is without its schema, which is only needed whole if it is to be registered again.
    pub(super) fn new(
        spec: &SchemaRegistry,
        needs_json_references: bool,
        purpose: Use,
        secrets: &dyn Secrets,
    ) -> Result<Arc<Self>, Problem> {
        let runtime = runtime()?;
        let (client, lookups) = (Client::new(spec, secrets)?, Semaphore::new(CONCURRENT_LOOKUPS));
        Ok(Arc::new(Self {
            client,
            needs_json_references,
            purpose,
            runtime,
            lookups,
            cache: Mutex::new(Cache::new(CACHE_BYTES)),
            streams: Mutex::default(),
        }))
    }

    pub(super) async fn connect(&self) -> Result<(), Problem> {
        self.client.log_in().await
    }

    pub(super) fn decode(
        self: &Arc<Self>,
        record: &Record<'_>,
        part: &'static str,
        bytes: &[u8],
        verbatim: &mut Verbatim,
    ) -> Result<(Value, Arc<Shape>), Setback> {
        let (stream, framed) = ((record.topic, part), framed(record, part, bytes).map_err(str::to_owned)?);
        let schema = self.schema(stream, framed.id)?.ok_or_else(|| self.unknown(stream, framed.id, bytes))?;
        Ok(schema.decode(&framed, verbatim).map_err(|cause| format!("with schema {}, {cause:.300}", framed.id))?)
    }

    /// A value's schema and data, if it is Avro and its schema is at hand.
    pub(super) fn avro_value<'r>(self: &Arc<Self>, record: &'r Record<'_>) -> Option<(Arc<Shape>, &'r [u8])> {
        let framed = framed(record, "value", record.payload.as_deref()?).ok()?;
        match &*self.schema((record.topic, "value"), framed.id).ok()?? {
            Schema::Avro(schema) => Some((Arc::clone(&schema.shape), framed.data)),
            _ => None,
        }
    }

    /// Looks up the ids of records that wait, which shows whether the registry knows any of their topic's.
    pub(super) fn look_ahead<'a>(
        self: &Arc<Self>,
        stream: Stream<'_>,
        waiting: impl Iterator<Item = (&'a Record<'a>, &'a [u8])>,
    ) {
        let ids = Vec::from_iter(waiting.filter_map(|(record, bytes)| Some(framed(record, stream.1, bytes).ok()?.id)));
        let mut distinct = BTreeSet::new();
        let firsts = ids.iter().filter(|id| distinct.insert(**id)).take(CONCURRENT_LOOKUPS);
        let answers: Vec<_> = firsts.map(|id| self.schema(stream, *id)).collect();
        if answers.iter().all(|answer| !matches!(answer, Err(Setback::Wait(None)))) {
            self.streams.lock().note_company(stream, ids.len() == 1);
        }
    }

    /// One such record is bad. If they all are, it is the registry that is wrong, and no policy may pass over them.
    fn unknown(self: &Arc<Self>, stream @ (topic, part): Stream<'_>, id: SchemaId, bytes: &[u8]) -> Setback {
        let verdict = self.streams.lock().judge(stream, bytes);
        match verdict {
            Verdict::Stray => Setback::Bad(format!("the registry has no schema {id}")),
            Verdict::Undecided => Setback::Wait(None),
            Verdict::AskForSubject => {
                let (registry, topic) = (Arc::clone(self), topic.to_owned());
                self.runtime.spawn(async move {
                    let exists = registry.client.has_subject(&format!("{topic}-{part}")).await;
                    registry.streams.lock().note_subject((&topic, part), exists);
                });
                Setback::Wait(None)
            }
            Verdict::WrongRegistry => {
                let message = format!(
                    "it has no schema {id}, nor any other that the {part}s of topic {topic} have named. Check schemaRegistry.url, or restore the schema"
                );
                Setback::Wait(Some(self.client.problem(ProblemReason::RequestRefused, message)))
            }
        }
    }

    /// `None` if the registry has no such id. It never waits: a schema that is not at hand is looked up meanwhile.
    fn schema(self: &Arc<Self>, stream: Stream<'_>, id: SchemaId) -> Result<Option<Arc<Schema>>, Setback> {
        let mut streams = self.streams.lock();
        let key = (id, streams.number(stream));
        match self.cache.lock().find(key) {
            Found::Schema(schema) => {
                streams.note_known_id(stream);
                Ok(Some(schema))
            }
            Found::Absent => Ok(None),
            Found::Pending(problem) => Err(Setback::Wait(problem)),
            Found::Unasked(problem) => {
                let (registry, subject) = (Arc::clone(self), format!("{}-{}", stream.0, stream.1));
                self.runtime.spawn(async move {
                    let entry = registry.look_up(id, &subject).await;
                    registry.cache.lock().note(key, entry);
                });
                Err(Setback::Wait(problem))
            }
        }
    }

    async fn look_up(&self, id: SchemaId, subject: &str) -> Entry {
        let _turn = self.lookups.acquire().await;
        let definition = match self.client.definition(id, subject, self.needs_json_references).await {
            Err(problem) => return Entry::Failed(problem, Instant::now()),
            Ok(None) => return Entry::Refused(None, Instant::now()),
            Ok(Some(definition)) => definition,
        };
        let digest = definition.digest();
        if !self.cache.lock().has(&digest) {
            match guarded(|| compile(&definition, self.purpose)) {
                Ok((schema, bytes)) => self.cache.lock().keep(digest, schema, bytes),
                Err(cause) => {
                    let message = format!("schema {id} cannot be used: {cause:.300}");
                    return Entry::Refused(
                        Some(self.client.problem(ProblemReason::RequestRefused, message)),
                        Instant::now(),
                    );
                }
            }
        }
        Entry::Known(digest)
    }
}

fn runtime() -> Result<Handle, Problem> {
    Handle::try_current()
        .map_err(|_| Problem::new(ProblemReason::InvalidSpec, "a schema registry needs a Tokio runtime"))
}

/// The schema, and the memory that it takes with the columns that will be derived from it.
fn compile(definition: &Definition, purpose: Use) -> Result<(Schema, usize), String> {
    let (before, version) = (held_bytes(), short_digest(definition.digest()));
    let schema = match definition.kind {
        SchemaType::Avro => Schema::Avro(AvroSchema::compile(version, definition, purpose)?),
        SchemaType::Protobuf => Schema::Protobuf(ProtobufSchema::compile(version, definition)?),
        SchemaType::Json => {
            let (kind, counts) = match purpose {
                Use::Values => (Err("is neither Avro nor Protobuf".to_owned()), Counts::default()),
                _ => json_columns::read(&definition.text, purpose),
            };
            Schema::Json(Shape::new(version, kind, Some(Written::Json(definition.clone()))), counts)
        }
    };
    let measured = usize::try_from(held_bytes() - before).unwrap_or(0);
    Ok((schema, measured.max(definition.text.len()) * 9 / 8))
}

/// Whether a record or message inside those that are `open` gets columns of its own. If not, it is one column of JSON.
fn may_enter<Name: PartialEq>(open: &[Name], name: &Name) -> bool {
    open.len() < DEEPEST_STRUCT && !open.contains(name)
}
