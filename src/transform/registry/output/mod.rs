//! Writes keys or values in the Confluent wire format, with a schema that it registers or with a subject's latest.

mod avro_data;
mod avro_schema;
mod json_schema;
mod protobuf_data;
mod protobuf_schema;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use vrl::value::Value;

use self::json_schema::Validator;
use super::super::encode::cells::Misfit;
use super::super::guarded;
use super::super::shape::{Change, Shape, change_by, type_after};
use super::super::verbatim::Verbatim;
use super::super::vrl::Program;
use super::cache::{Cache, Entry, Found};
use super::client::{Client, Definition, SchemaType};
use super::imports::{self, Compiled};
use super::{CONCURRENT_LOOKUPS, Use, Written, avro, runtime};
use crate::api::{OutputSpec, PayloadFormat, Payloads, RegistryIntake, SchemaKind, Secrets, target_of};
use crate::format::avro::Schema;
use crate::meter::held_bytes;
use crate::model::{ColumnType, Problem, ProblemReason};
use crate::ports::Setback;

const CACHE_BYTES: usize = 32 << 20;
/// A record is not turned away by a latest schema that is older than this, since there may be a newer one.
const LATEST_LASTS: Duration = Duration::from_secs(5);

/// A key or a value, and what is known of it.
pub(in super::super) struct Unencoded<'a> {
    pub(in super::super) value: &'a Value,
    pub(in super::super) verbatim: &'a Verbatim,
    /// The schema that it was read with, and the program that has changed it since.
    pub(in super::super) shape: Option<&'a Shape>,
    pub(in super::super) program: Option<&'a Program>,
    /// The program has changed it. A key's schema follows no program.
    pub(in super::super) is_rewritten: bool,
    pub(in super::super) source_topic: &'a str,
    /// The topic that the program has chosen.
    pub(in super::super) topic: Option<&'a str>,
}

pub(in super::super) struct SchemaOutput {
    part: &'static str,
    /// These two are templates.
    subject: String,
    topic: String,
    kind: Option<SchemaType>,
    registers: bool,
    shares_the_sources_registry: bool,
    client: Client,
    runtime: Handle,
    lookups: Semaphore,
    /// By subject, and by the version of the source's schema if it registers.
    targets: Mutex<Cache<Target, (String, String)>>,
}

struct Target {
    id: u32,
    writer: Writer,
    found: Instant,
}

enum Writer {
    Avro(Schema),
    Protobuf(Compiled),
    Json(Box<Validator>),
}

/// What a value does not say of how it is to be written.
#[derive(Clone, Copy, Default)]
struct Hints<'a> {
    /// The full name of the record or message that it was read as, for a schema that has several.
    name: Option<&'a str>,
    /// The schema is made from the record's own, so an absent field was deleted, and must not get its default.
    is_derived: bool,
}

impl Writer {
    fn compile(definition: &Definition) -> Result<Self, String> {
        guarded(|| {
            Ok(match definition.kind {
                SchemaType::Avro => Self::Avro(avro::parse(definition, Use::Values)?),
                SchemaType::Protobuf => Self::Protobuf(imports::compile(definition)?),
                SchemaType::Json => Self::Json(Validator::compile(definition)?.into()),
            })
        })
    }

    fn write(&self, value: &Value, verbatim: &Verbatim, hints: Hints<'_>, bytes: &mut Vec<u8>) -> Result<(), Misfit> {
        match self {
            Self::Avro(schema) => avro_data::write(schema, value, verbatim, hints, bytes),
            Self::Protobuf(compiled) => protobuf_data::write(compiled, value, verbatim, hints.name, bytes),
            Self::Json(validator) => validator.write(value, verbatim, bytes),
        }
    }
}

impl SchemaOutput {
    /// For keys, and for values.
    pub(in super::super) fn of_parts(
        intake: &RegistryIntake,
        read: Payloads<'_>,
        secrets: &dyn Secrets,
    ) -> Result<[Option<Arc<Self>>; 2], Problem> {
        let is_same = |url: &str| url.trim_end_matches('/') == intake.registry.url.trim_end_matches('/');
        let new = |part: &'static str, spec: &OutputSpec, format: PayloadFormat| {
            Ok::<_, Problem>(Arc::new(Self {
                part,
                subject: spec.subject.clone().unwrap_or_else(|| format!("{{topic}}-{part}")),
                topic: intake.topic.clone(),
                kind: spec.kind.map(|kind| match kind {
                    SchemaKind::Avro => SchemaType::Avro,
                    SchemaKind::Protobuf => SchemaType::Protobuf,
                    SchemaKind::JsonSchema => SchemaType::Json,
                }),
                registers: spec.register.unwrap_or(format == PayloadFormat::Registry),
                shares_the_sources_registry: read.registry.is_some_and(|registry| is_same(&registry.url)),
                client: Client::new(&intake.registry, secrets)?,
                runtime: runtime()?,
                lookups: Semaphore::new(CONCURRENT_LOOKUPS),
                targets: Mutex::new(Cache::new(CACHE_BYTES)),
            }))
        };
        Ok([
            intake.key.as_ref().map(|spec| new("key", spec, read.key)).transpose()?,
            intake.value.as_ref().map(|spec| new("value", spec, read.value)).transpose()?,
        ])
    }

    pub(in super::super) async fn connect(&self) -> Result<(), Problem> {
        self.client.log_in().await
    }

    /// It never waits: a schema that is not at hand is registered or looked up meanwhile.
    pub(in super::super) fn encode(self: &Arc<Self>, given: &Unencoded<'_>) -> Result<Vec<u8>, Setback> {
        let subject = self.subject.replace("{topic}", &target_of(&self.topic, given.source_topic, given.topic));
        let version = given.shape.filter(|_| self.registers).map(|shape| shape.version.clone());
        let key = (subject, version.unwrap_or_default());
        let (target, (subject, _), part) = (self.target(&key, given)?, &key, self.part);
        let mut bytes = [&[0][..], &target.id.to_be_bytes()].concat();
        let name = given.shape.and_then(|shape| match shape.written.as_ref().filter(|_| !self.registers)? {
            Written::Avro(avro) => Some(avro.schema.name(avro.schema.root)),
            Written::Protobuf(message, _) => Some(message.full_name()),
            Written::Json(_) => None,
        });
        let hints = Hints { name, is_derived: self.registers };
        let Err(misfit) = target.writer.write(given.value, given.verbatim, hints, &mut bytes) else { return Ok(bytes) };
        let cause = format!("its {part} does not fit schema {} of subject {subject}: {misfit}", target.id);
        Err(match (self.registers, misfit.is_unknown) {
            (false, _) if target.found.elapsed() > LATEST_LASTS => {
                self.targets.lock().forget(&key);
                Setback::Wait(None)
            }
            (true, _) if given.is_rewritten && (misfit.is_absent || given.program.is_none()) => {
                Setback::Halt(format!("{cause}. The schema cannot follow this change by the transform: {OWN_SCHEMA}"))
            }
            (_, false) => Setback::Bad(cause),
            // All records that are like it would be bad.
            (false, true) => Setback::Halt(format!("{cause}. Register a version that has it, or delete it in VRL")),
            (true, true) => {
                Setback::Halt(format!("{cause}. Give it a type in VRL, as with string!(…), or {OWN_SCHEMA}"))
            }
        })
    }

    fn target(self: &Arc<Self>, key: &(String, String), given: &Unencoded<'_>) -> Result<Arc<Target>, Setback> {
        let found = self.targets.lock().find(key.clone());
        let problem = match found {
            Found::Schema(target) => return Ok(target),
            Found::Pending(problem) => return Err(Setback::Wait(problem)),
            Found::Unasked(problem) => problem,
            Found::Absent => None,
        };
        let drafted = self.registers.then(|| self.draft(&key.0, given)).transpose();
        let definition = drafted.inspect_err(|_| self.targets.lock().forget(key)).map_err(Setback::Halt)?;
        let (output, key) = (Arc::clone(self), key.clone());
        self.runtime.spawn(async move {
            let settled = output.settle(&key.0, definition).await;
            output.targets.lock().note(key, settled.unwrap_or_else(|problem| Entry::Failed(problem, Instant::now())));
        });
        Err(Setback::Wait(problem))
    }

    fn draft(&self, subject: &str, given: &Unencoded<'_>) -> Result<Definition, String> {
        let part = self.part;
        let shape = given.shape.ok_or_else(|| format!("its {part} has no schema to register: {OWN_SCHEMA}"))?;
        let (definition, is_unchanged) = guarded(|| derive(shape, given.program, self.kind))
            .map_err(|cause| format!("no schema can be made for its {part}, since {cause}: {OWN_SCHEMA}"))?;
        if !is_unchanged && self.shares_the_sources_registry && subject == format!("{}-{part}", given.source_topic) {
            return Err(format!(
                "a changed schema would become the latest of {subject}, which is the source's own subject. Give the sink another topic, or set its {part}.subject"
            ));
        }
        Ok(definition)
    }

    async fn settle(&self, subject: &str, drafted: Option<Definition>) -> Result<Entry, Problem> {
        let _turn = self.lookups.acquire().await;
        let unusable = |cause: String| {
            self.client.problem(
                ProblemReason::RequestRefused,
                format!("the schema for subject {subject} cannot be used: {cause:.300}"),
            )
        };
        let (known_id, definition) = match drafted {
            Some(definition) => (None, definition),
            None => self.client.latest(subject).await.map(|(id, definition)| (Some(id), definition))?,
        };
        if let Some(wanted) = self.kind.filter(|wanted| *wanted != definition.kind) {
            return Err(unusable(format!("it is {:?}, and the spec says {wanted:?}", definition.kind)));
        }
        let before = held_bytes();
        let writer = Writer::compile(&definition).map_err(unusable)?;
        let bytes = usize::try_from(held_bytes() - before).unwrap_or(0).max(definition.text.len());
        let id = match known_id {
            Some(id) => id,
            None => self.client.register(subject, &definition).await?,
        };
        let digest = Sha256::new().chain_update(definition.digest()).chain_update(id.to_be_bytes()).finalize().into();
        self.targets.lock().keep(digest, Target { id, writer, found: Instant::now() }, bytes);
        Ok(Entry::Known(digest))
    }
}

const OWN_SCHEMA: &str = "register a schema yourself, and set `register: false`";

/// A record's schema as the program changes it, and whether that is not at all. One of another kind is made from its types.
fn derive(shape: &Shape, program: Option<&Program>, wanted: Option<SchemaType>) -> Result<(Definition, bool), String> {
    let written = shape.written.as_ref().ok_or("its own is in no registry")?;
    let (own, kind) = match written {
        Written::Avro(_) => (SchemaType::Avro, shape.kind.clone()),
        Written::Protobuf(..) => (SchemaType::Protobuf, shape.kind.clone()),
        Written::Json(definition) => (SchemaType::Json, json_schema::type_of(definition)),
    };
    let (wanted, kind) = (wanted.unwrap_or(own), kind.map_err(|cause| format!("its own {cause}"))?);
    let alone = |text: String| (Definition { kind: wanted, text, references: Vec::new() }, false);
    if wanted == own
        && let Change::Inside(edits) = change_by(&kind, program)
    {
        return Ok(match written {
            Written::Avro(avro) if edits.is_empty() && avro.definition.references.is_empty() => {
                (avro.definition.clone(), true)
            }
            Written::Avro(avro) => alone(avro_schema::edited(&avro.definition, &edits)?),
            Written::Protobuf(message, decimals) => alone(protobuf_schema::edited(message, decimals, &edits)?),
            Written::Json(definition) if edits.is_empty() => (definition.clone(), definition.references.is_empty()),
            Written::Json(definition) => {
                (Definition { text: json_schema::edited(definition, &edits)?, ..definition.clone() }, false)
            }
        });
    }
    let kind: ColumnType = type_after(&kind, program).ok_or("the type of the transform's result is unknown")?;
    Ok(alone(match wanted {
        SchemaType::Avro => avro_schema::generated(&kind, own == SchemaType::Protobuf)?,
        SchemaType::Protobuf => protobuf_schema::generated(&kind)?,
        SchemaType::Json => json_schema::generated(&kind),
    }))
}

/// The name of a schema that is made from types alone.
const ROOT_NAME: &str = "Record";

fn no_such_field(name: &str) -> Misfit {
    Misfit::unknown("is not in the schema".to_owned()).inside(format_args!(".{name}"))
}
