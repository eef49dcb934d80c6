//! The types that a record's schema gives its fields, and what a program makes of them.

use std::sync::{Arc, OnceLock};

use vrl::path::OwnedValuePath;
use vrl::value::Kind;
use vrl::value::kind::{Collection, Field};

use super::encode::RowLayout;
use super::registry::Written;
use super::vrl::Program;
use crate::model::{Column, ColumnType};

/// A field that no program names. While the compiler still knows of it, a field that it does not know of was deleted.
const WITNESS: &str = "\0";

/// The columns that one version of a schema gives, or why it gives none.
pub(super) struct Shape {
    pub(super) version: String,
    pub(super) kind: Result<ColumnType, String>,
    /// `None` unless it is from a registry.
    pub(super) written: Option<Written>,
    columns: OnceLock<Result<Vec<Column>, String>>,
    pub(super) layout: OnceLock<Result<Arc<RowLayout>, String>>,
}

impl Shape {
    pub(super) fn new(version: String, kind: Result<ColumnType, String>, written: Option<Written>) -> Arc<Self> {
        Arc::new(Self { version, kind, written, columns: OnceLock::new(), layout: OnceLock::new() })
    }

    /// Whether its records may have fields that it does not name, as those of a JSON Schema may.
    pub(super) fn is_open(&self) -> bool {
        matches!(self.written, Some(Written::Json(_)))
    }

    /// Its fields as the pipeline's program leaves them, as far as their types are known.
    pub(super) fn columns(&self, program: Option<&Program>) -> Result<&[Column], String> {
        let derive = || {
            let written = self.kind.as_ref().map_err(|cause| format!("its schema {cause}"))?;
            match type_after(written, program) {
                Some(ColumnType::Struct(columns)) => Ok(columns),
                _ => Err("its schema gives no columns".to_owned()),
            }
        };
        self.columns.get_or_init(derive).as_deref().map_err(String::clone)
    }
}

/// What a program does to a field's type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Removed,
    /// It is new, or has another type. Text counts as changed whenever it is set, since it may have been an enum or a UUID.
    Typed(ColumnType),
    /// It keeps its type, but for these of its own fields.
    Inside(Vec<Edit>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Edit {
    pub(super) name: String,
    pub(super) change: Change,
    /// The program may leave it null or absent, though it was not.
    pub(super) may_be_null: bool,
}

/// The type of a value after the program. `None` if that is unknown.
pub(super) fn type_after(written: &ColumnType, program: Option<&Program>) -> Option<ColumnType> {
    let Some(program) = program.filter(|program| program.changes_value()) else { return Some(written.clone()) };
    let mut origins = Origins::default();
    let result = program.result(Kind::object(origins.traced(written)));
    // A program that makes an array of `.` makes a record of each item.
    match origins.amend(Some(written), &result)? {
        ColumnType::List(item) => Some(*item),
        kind => Some(kind),
    }
}

/// The same, as the least change to a schema.
pub(super) fn change_by(written: &ColumnType, program: Option<&Program>) -> Change {
    let Some(program) = program.filter(|program| program.changes_value()) else { return Change::Inside(Vec::new()) };
    let result = program.result(Kind::object(fields_of(written)));
    change(written, &result, &OwnedValuePath::root(), program)
}

fn change(written: &ColumnType, result: &Kind, path: &OwnedValuePath, program: &Program) -> Change {
    use ColumnType as T;
    match (written, Origins::default().amend(Some(written), result)) {
        (_, None) => Change::Removed,
        (T::Struct(columns), Some(T::Struct(_) | T::Json)) => Change::Inside(edits(columns, result, path, program)),
        (T::String, Some(T::String)) if program.sets(path) => Change::Typed(T::String),
        // VRL has one kind of integer and one of float, so the schema's own width stays.
        (T::Int32 | T::Uint64, Some(T::Int64)) | (T::Float, Some(T::Double)) | (T::Json, Some(T::Struct(_))) => {
            Change::Inside(Vec::new())
        }
        (_, Some(kind)) if kind != *written => Change::Typed(kind),
        _ => Change::Inside(Vec::new()),
    }
}

fn edits(written: &[Column], result: &Kind, path: &OwnedValuePath, program: &Program) -> Vec<Edit> {
    let Some((kept, added)) = Origins::default().fields_after(written, result) else { return Vec::new() };
    let edit = |(Column { name, kind, .. }, result): (&Column, Kind)| Edit {
        name: name.clone(),
        change: change(kind, &result, &path.with_field_appended(name), program),
        may_be_null: result.contains_null() || result.contains_undefined(),
    };
    let edited =
        kept.into_iter().map(edit).filter(|edit| edit.may_be_null || edit.change != Change::Inside(Vec::new()));
    let new = |Column { name, kind, .. }| Edit { name, change: Change::Typed(kind), may_be_null: true };
    edited.chain(added.into_iter().map(new)).collect()
}

/// Tells the compiler that these fields exist, and nothing of their types, so that the program means what it always does.
fn fields_of(kind: &ColumnType) -> Collection<Field> {
    let ColumnType::Struct(columns) = kind else { return Collection::any() };
    let field = |fields: Collection<Field>, column: &Column| {
        let mut kind = Kind::any().without_undefined().or_object(fields_of(&column.kind));
        kind.remove_null();
        fields.with_known(column.name.as_str(), kind)
    };
    columns.iter().fold(Collection::any().with_known(WITNESS, Kind::any()), field)
}

/// What is known of each field that was written, and the new ones whose types are known.
type FieldsAfter<'a> = (Vec<(&'a Column, Kind)>, Vec<Column>);

/// The written types, by number. The compiler is told that each value may be an object with a field of that number, and
/// takes that knowledge along wherever the program moves the value.
#[derive(Default)]
struct Origins<'w>(Vec<&'w ColumnType>);

impl<'w> Origins<'w> {
    /// As [`fields_of`], but fields may be null, and have their numbers.
    fn traced(&mut self, kind: &'w ColumnType) -> Collection<Field> {
        let fields = Collection::any().with_known(format!("{WITNESS}{}", self.0.len()), Kind::any());
        self.0.push(kind);
        let ColumnType::Struct(columns) = kind else { return fields };
        columns.iter().fold(fields.with_known(WITNESS, Kind::any()), |fields, column| {
            fields
                .with_known(column.name.as_str(), Kind::any().without_undefined().or_object(self.traced(&column.kind)))
        })
    }

    /// The type that a value was written with, wherever that was. If it may have had several, it is that of its place.
    fn origin(&self, of_its_place: Option<&'w ColumnType>, result: &Kind) -> Option<&'w ColumnType> {
        let names = result.as_object().into_iter().flat_map(|fields| fields.known().keys());
        let mut origins =
            names.filter_map(|name| self.0.get(name.as_str().strip_prefix(WITNESS)?.parse::<usize>().ok()?).copied());
        origins.next().filter(|first| origins.all(|other| other == *first)).or(of_its_place)
    }

    /// The type of a field after the program, given the one that it was written with. `None` if it is gone, or unknown.
    fn amend(&self, written: Option<&'w ColumnType>, result: &Kind) -> Option<ColumnType> {
        use ColumnType as T;
        let (written, mut kind) = (self.origin(written, result), result.clone());
        kind.remove_undefined();
        let may_be_null = kind.remove_null();
        let keep = |is_same_family: fn(&T) -> bool, otherwise: T| {
            Some(written.filter(|written| is_same_family(written)).cloned().unwrap_or(otherwise))
        };
        match written {
            _ if kind.is_never() => written.filter(|_| may_be_null).cloned(),
            _ if kind.is_bytes() => keep(|kind| matches!(kind, T::Bytes), T::String),
            _ if kind.is_boolean() => Some(T::Boolean),
            _ if kind.is_integer() => keep(|kind| matches!(kind, T::Decimal { .. } | T::Double), T::Int64),
            _ if kind.is_float() => keep(|kind| matches!(kind, T::Decimal { .. }), T::Double),
            _ if kind.is_timestamp() => keep(
                |kind| matches!(kind, T::Timestamp { is_local: false, .. }),
                T::Timestamp { unit: None, is_local: false },
            ),
            Some(T::Struct(columns)) if kind.contains_object() => self.amend_fields(columns, &kind),
            Some(T::Map(_)) if kind.is_object() => written.cloned(),
            _ if kind.is_object() => self.amend_fields(&[], &kind),
            Some(T::List(_)) if kind.is_array() => written.cloned(),
            _ if kind.is_array() => Some(T::List(Box::new(self.amend(None, &kind.as_array()?.reduced_kind())?))),
            _ => written.cloned(),
        }
    }

    fn fields_after(&self, written: &'w [Column], result: &Kind) -> Option<FieldsAfter<'w>> {
        let (known, others) = result.as_object().map(|fields| (fields.known(), fields.unknown_kind()))?;
        let others = if known.contains_key(&WITNESS.into()) { Kind::undefined() } else { others };
        let kept =
            written.iter().map(|column| (column, known.get(&column.name.as_str().into()).unwrap_or(&others).clone()));
        let added = known
            .iter()
            .filter(|(name, _)| {
                !name.as_str().starts_with(WITNESS) && written.iter().all(|column| column.name != name.as_str())
            })
            .filter_map(|(name, result)| Some(Column::new(name.as_str(), self.amend(None, result)?)));
        Some((kept.collect(), added.collect()))
    }

    fn amend_fields(&self, written: &'w [Column], result: &Kind) -> Option<ColumnType> {
        let (kept, added) = self.fields_after(written, result)?;
        let kept = kept
            .iter()
            .filter_map(|(column, result)| Some(Column::new(&column.name, self.amend(Some(&column.kind), result)?)));
        let columns: Vec<Column> = kept.chain(added).collect();
        // Parquet has no group without fields.
        Some(if columns.is_empty() { ColumnType::Json } else { ColumnType::Struct(columns) })
    }
}
