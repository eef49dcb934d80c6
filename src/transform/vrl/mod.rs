//! Compiling a VRL program, and running it on a record.

mod control;
mod costed;
mod costs;
mod effects;
mod failure;
mod functions;
mod guards;
mod measure;
mod nesting;
mod secret;
mod syntax;
mod target;
mod valueless;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use chrono::DateTime;
use vrl::compiler::runtime::{Runtime, Terminate};
use vrl::compiler::state::ExternalEnv;
use vrl::compiler::{CompileConfig, Compiler, ExpressionError, TimeZone, TypeState};
use vrl::diagnostic::{Diagnostic, DiagnosticMessage};
use vrl::parser::ast::{self, Expr, Node, RootExpr};
use vrl::path::{OwnedSegment, OwnedTargetPath, OwnedValuePath, PathPrefix};
use vrl::value::kind::Collection;
use vrl::value::{Kind, ObjectMap, Secrets, Value};

use self::control::Control;
use self::effects::Effects;
use self::target::Target;
use super::verbatim::Verbatim;
use super::{envelope, guarded};
use crate::api::{PayloadFormat, PipelineSpec};
use crate::model::{Record, SourceObject};

/// The compiler recurses, in frames that are large in a debug build. Pages that are not touched cost nothing.
const COMPILER_STACK_BYTES: usize = 32 << 20;
const PARENT_REJECTS_MUTATION: usize = 642;
const FALLIBLE_ARGUMENT: usize = 630;
const MOST_FAULTS: usize = 10;
const WRITABLE: [&str; 7] = ["key", "headers", "topic", "timestamp", "tombstone", "split", "each"];
const READ_ONLY: [&str; 3] = ["partition", "offset", "object"];

pub(super) struct Program {
    compiled: vrl::compiler::Program,
    source: String,
    /// The names of its secrets.
    secrets: Vec<String>,
    /// The metadata that it reads or writes. The rest is never made.
    metadata: Vec<&'static str>,
    timezone: TimeZone,
    /// The fields of the value that it deletes, and those that it sets.
    deleted: Vec<OwnedValuePath>,
    assigned: Vec<OwnedValuePath>,
    pub(super) notes_removals: bool,
}

/// What a program does to a record that has no value.
pub(super) enum Valueless {
    Nothing,
    Follows(Box<Program>),
    /// Its key or topic depends on what such a record lacks, at this place in the program.
    Lost(String),
}

/// What a run has left.
pub(super) struct Run {
    pub(super) records: Vec<Remapped>,
    /// The fields that it has deleted, if it was made to note them.
    pub(super) removed: Vec<OwnedValuePath>,
}

/// One record that a program has left.
pub(super) struct Remapped {
    pub(super) value: Value,
    pub(super) is_changed: bool,
    /// What the program has set `%tombstone` to.
    pub(super) is_tombstone: Option<bool>,
    pub(super) envelope: Envelope,
}

/// The parts of the envelope that a program has set.
#[derive(Clone, Default)]
pub(super) struct Envelope {
    pub(super) key: Option<Rc<Value>>,
    pub(super) headers: Option<Rc<Value>>,
    pub(super) topic: Option<Rc<str>>,
    pub(super) timestamp: Option<Rc<Value>>,
}

impl Program {
    /// Each fault has its line and column.
    pub(super) fn of_spec(spec: &PipelineSpec) -> Result<Option<Self>, Vec<String>> {
        let Some(transform) = &spec.transform else { return Ok(None) };
        let (secrets, value) = (Vec::from_iter(transform.secrets.keys().cloned()), spec.payloads().value);
        let source = transform.vrl.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        // A decoded value is typed as an object, as in Vector, so that programs written for it compile unchanged.
        let mut kind = Kind::any_object();
        if value == PayloadFormat::Bytes {
            // It stays an object too, or no metadata could be set: see `explain`.
            kind.add_bytes();
        }
        Self::of(compile(&source, &secrets, kind, Part::Whole)?, source, secrets).map(Some)
    }

    /// The part of it that acts on keys, headers and topics alone. It is to be run on an empty object.
    pub(super) fn valueless(&self) -> Valueless {
        let compiled = compile(&self.source, &self.secrets, Kind::any_object(), Part::Valueless);
        match compiled.and_then(|compiled| Self::of(compiled, self.source.clone(), self.secrets.clone())) {
            Ok(program) if program.uses_metadata() => Valueless::Follows(Box::new(program)),
            Ok(_) => Valueless::Nothing,
            Err(faults) => Valueless::Lost(faults.concat()),
        }
    }

    fn of(
        (compiled, effects): (vrl::compiler::Program, Effects),
        source: String,
        secrets: Vec<String>,
    ) -> Result<Self, Vec<String>> {
        let info = compiled.info();
        let used: Vec<Option<&str>> =
            first_names(PathPrefix::Metadata, info.target_queries.iter().chain(&info.target_assignments)).collect();
        let names = [&WRITABLE[..], &READ_ONLY].concat();
        if let Some(name) = used.iter().flatten().find(|name| !names.contains(name)) {
            let at = place(&source, source.find(&format!("%{name}")).unwrap_or(0));
            return Err(vec![format!("{at}: there is no %{name}, only %{}", names.join(", %"))]);
        }
        let metadata = names.into_iter().filter(|name| used.contains(&None) || used.contains(&Some(name))).collect();
        let in_value = |paths: Vec<OwnedTargetPath>| {
            paths.into_iter().filter(|it| it.prefix == PathPrefix::Event).map(|it| it.path).collect()
        };
        let (deleted, assigned) = (in_value(effects.deleted), in_value(effects.assigned));
        Ok(Self {
            compiled,
            source,
            secrets,
            metadata,
            timezone: TimeZone::parse("UTC").unwrap_or_default(),
            deleted,
            assigned,
            notes_removals: false,
        })
    }

    pub(super) fn deleted(&self) -> &[OwnedValuePath] {
        &self.deleted
    }

    /// Whether it sets that field, or one that holds it.
    pub(super) fn sets(&self, path: &OwnedValuePath) -> bool {
        self.assigned.iter().any(|assigned| !assigned.is_root() && path.segments.starts_with(&assigned.segments))
    }

    pub(super) fn changes_value(&self) -> bool {
        !self.assigned.is_empty() || !self.deleted.is_empty()
    }

    pub(super) fn uses_metadata(&self) -> bool {
        !self.metadata.is_empty()
    }

    /// The fields of the value that it reads or writes. `None` if it takes the value as a whole.
    pub(super) fn fields(&self) -> Option<Vec<&str>> {
        let info = self.compiled.info();
        first_names(PathPrefix::Event, info.target_queries.iter().chain(&info.target_assignments)).collect()
    }

    pub(super) fn sets_topic(&self) -> bool {
        self.sets_metadata("topic")
    }

    pub(super) fn sets_timestamp(&self) -> bool {
        self.sets_metadata("timestamp") || (self.sets_metadata("each") && self.source.contains("\"timestamp\""))
    }

    fn sets_metadata(&self, wanted: &str) -> bool {
        first_names(PathPrefix::Metadata, &self.compiled.info().target_assignments).any(|name| name == Some(wanted))
    }

    /// What the compiler knows of the value that it leaves, if it is given one of that kind.
    pub(super) fn result(&self, given: Kind) -> Kind {
        let compiled = compile(&self.source, &self.secrets, given, Part::Whole);
        compiled
            .as_ref()
            .map_or(&self.compiled, |(compiled, _)| compiled)
            .final_type_info()
            .state
            .external
            .target_kind()
            .clone()
    }

    pub(super) fn run(
        &self,
        value: Value,
        key: &Value,
        (record, object): (&Record<'_>, Option<&SourceObject>),
        secrets: &Secrets,
        verbatim: &mut Verbatim,
    ) -> Result<Run, String> {
        let fact = |name: &str| match name {
            "key" => key.clone(),
            "headers" => envelope::headers_value(&record.headers).into(),
            "topic" => record.topic.into(),
            "partition" => record.partition.into(),
            "offset" => SourceObject::offset_of(object, record).into(),
            "timestamp" => record.timestamp.and_then(DateTime::from_timestamp_millis).into(),
            "object" => object.map(|object| object.key.as_str()).into(),
            _ => Value::Null,
        };
        let metadata: ObjectMap = self.metadata.iter().map(|name| ((*name).into(), fact(name))).collect();
        let mut target = Target::new(value, metadata, secrets.clone(), self.notes_removals);
        let mut control = Control::new(record.size_bytes());
        let ended = guards::knowing(verbatim, || {
            guarded(|| {
                Ok(Runtime::default().resolve_with_control(&mut target, &self.compiled, &self.timezone, &mut control))
            })
        });
        match ended.map_err(|cause| format!("the transform failed: {cause}"))? {
            Ok(_) => Ok(Run { removed: std::mem::take(&mut target.removed), records: target.into_records(key)? }),
            Err(Terminate::Abort(ExpressionError::Abort { .. })) => {
                Ok(Run { records: Vec::new(), removed: Vec::new() })
            }
            Err(Terminate::Interrupted) => Err(format!("the transform failed: {}", control::take_cause())),
            Err(failure) => {
                let error = failure.get_expression_error();
                let span = if let ExpressionError::Error { labels, .. } = &error { labels.first() } else { None };
                let at = span.map(|label| format!(" at {}", place(&self.source, label.span.start())));
                Err(format!(
                    "the transform failed{}: {:.500}",
                    at.unwrap_or_default(),
                    failure::without_content(&error.to_string(), &self.source)
                ))
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Whole,
    Valueless,
}

fn compile(
    source: &str,
    secrets: &[String],
    value: Kind,
    part: Part,
) -> Result<(vrl::compiler::Program, Effects), Vec<String>> {
    control::limit_backtracking();
    let compiler = std::thread::Builder::new().name("vrl".to_owned()).stack_size(COMPILER_STACK_BYTES);
    let compiled = std::thread::scope(|scope| {
        let thread = compiler.spawn_scoped(scope, || {
            let mut fallible = BTreeSet::new();
            loop {
                let known = fallible.len();
                let compiled = compile_here(source, secrets, (value.clone(), part), &mut fallible);
                if fallible.len() == known {
                    return compiled;
                }
            }
        });
        thread.map_err(|error| error.to_string())?.join().map_err(|_| "the compiler failed on it".to_owned())
    });
    compiled.unwrap_or_else(|cause| Err(vec![cause]))
}

/// Adds to `fallible` the sides of `*` that turn out to be so. It is then to be called again.
fn compile_here(
    source: &str,
    secrets: &[String],
    (value, part): (Kind, Part),
    fallible: &mut BTreeSet<syntax::Place>,
) -> Result<(vrl::compiler::Program, Effects), Vec<String>> {
    let parsed = vrl::parser::parse(source)
        .map_err(|error| vec![explain(source, &(Box::new(error) as Box<dyn DiagnosticMessage>).into())])?;
    let (mut guarded, factors) = syntax::guarded(parsed, fallible)
        .map_err(|at| vec![format!("{}: it is nested more than {} deep", place(source, at), syntax::DEEPEST)])?;
    let statement =
        |root: &Node<RootExpr>| if let RootExpr::Expr(node) = root.inner() { Some(node.clone()) } else { None };
    let statements: Vec<Node<Expr>> = guarded.iter().filter_map(statement).collect();
    if part == Part::Valueless {
        let sliced = valueless::slice(&statements).map_err(|at| vec![place(source, at)])?;
        guarded = ast::Program(sliced.into_iter().map(|node| Node::new(node.span(), RootExpr::Expr(node))).collect());
    }

    let known = [
        ("headers", Kind::any_object()),
        ("topic", Kind::bytes()),
        ("partition", Kind::integer()),
        ("offset", Kind::integer()),
        ("timestamp", Kind::timestamp().or_null()),
        ("object", Kind::bytes().or_null()),
    ];
    let known = BTreeMap::from(known.map(|(name, kind)| (name.into(), kind)));
    let external = ExternalEnv::new_with_kind(value, Kind::object(Collection::from_parts(known, Kind::any())));
    let (functions, state) = (functions::all(secrets), TypeState { external, ..TypeState::default() });
    match Compiler::compile(&functions, guarded, &state, config()) {
        Ok(compiled) => Ok((compiled.program, Effects::of(&statements))),
        Err(faults) => {
            let arguments =
                faults.iter().filter(|fault| fault.code == FALLIBLE_ARGUMENT).flat_map(|fault| &fault.labels);
            fallible.extend(
                arguments.map(|label| (label.span.start(), label.span.end())).filter(|place| factors.contains(place)),
            );
            // The compiler's advice quotes the program, which should be as it was written.
            let plain = vrl::parser::parse(source)
                .ok()
                .and_then(|plain| Compiler::compile(&functions, plain, &state, config()).err());
            let faults = plain.unwrap_or(faults);
            Err(faults
                .iter()
                .filter(|fault| fault.is_problem())
                .take(MOST_FAULTS)
                .map(|fault| explain(source, fault))
                .collect())
        }
    }
}

fn config() -> CompileConfig {
    let mut config = CompileConfig::default();
    for name in READ_ONLY {
        config.set_read_only_path(OwnedTargetPath::metadata(OwnedValuePath::single_field(name)), true);
    }
    config
}

/// The first field of each path into the value, or into the metadata. `None` stands for all of it.
fn first_names<'a>(
    prefix: PathPrefix,
    paths: impl IntoIterator<Item = &'a OwnedTargetPath>,
) -> impl Iterator<Item = Option<&'a str>> {
    paths.into_iter().filter(move |path| path.prefix == prefix).map(|path| match path.path.segments.first() {
        Some(OwnedSegment::Field(name)) => Some(name.as_str()),
        _ => None,
    })
}

fn place(source: &str, byte: usize) -> String {
    let before = &source[..source.floor_char_boundary(byte)];
    let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
    format!("line {}, column {column}", before.matches('\n').count() + 1)
}

fn explain(source: &str, fault: &Diagnostic) -> String {
    let primary = fault.labels.iter().find(|label| label.primary).or(fault.labels.first());
    let start = source.floor_char_boundary(primary.map_or(0, |label| label.span.start()));
    let path = source[..start].trim_end_matches(|letter: char| letter.is_alphanumeric() || "._\"".contains(letter));
    // The compiler checks an assignment to metadata against the type of `.`.
    if fault.code == PARENT_REJECTS_MUTATION && (path.ends_with('%') || source[start..].starts_with('%')) {
        return format!("{}: set metadata before `.` is given a value of another type", place(source, start));
    }
    let details: Vec<&str> = fault.labels.iter().map(|label| label.message.as_str()).collect();
    format!(
        "{}: {} (E{:03}): {:.400}",
        place(source, start),
        fault.message,
        fault.code,
        details.join("; ").replace(":;", ":")
    )
}
