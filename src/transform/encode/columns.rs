//! Decides a record's columns, and adds its values to them.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use vrl::value::ObjectMap;

use super::super::decode::Decoded;
use super::super::envelope;
use super::super::outline::Outline;
use super::super::shape::Shape;
use super::super::vrl::Program;
use super::cells::{Fitter, Unknown};
use super::dropped::DroppedNames;
use super::private_columns::PrivateColumns;
use super::rescue::Rescue;
use crate::api::{Intake, MetadataField, ParquetOptions, UnknownFields};
use crate::format::columns::Builder;
use crate::model::{Column, ColumnType, RESCUED_COLUMN};
use crate::ports::{Setback, SharedColumns};

/// A row has the record's own fields, then `_rescued` if there is such a column, and then the metadata.
#[derive(PartialEq, Eq)]
pub(in super::super) struct RowLayout {
    /// Rows share a file only if they share this.
    pub(super) version: String,
    pub(super) columns: Vec<Column>,
    own: usize,
    pub(super) has_rescued: bool,
}

impl RowLayout {
    pub(super) fn own(&self) -> &[Column] {
        &self.columns[..self.own]
    }
}

pub(in super::super) struct Columns {
    metadata: Vec<MetadataField>,
    /// With none, they are the record's schema, as the program changes it, or else they are inferred.
    given: Option<Arc<RowLayout>>,
    unknown_fields: Option<UnknownFields>,
    pub(super) has_tables: bool,
    pub(super) times: Vec<Vec<String>>,
    pub(in super::super) shared: OnceLock<Arc<dyn SharedColumns>>,
    pub(in super::super) dropped: DroppedNames,
}

/// How many of a row's values are not in columns of their own.
#[derive(Clone, Copy, Default)]
pub(super) struct Strays {
    pub(super) dropped: u32,
    pub(super) rescued: u32,
}

impl Columns {
    pub(super) fn new(options: &ParquetOptions, intake: &Intake) -> Result<Self, String> {
        let mut columns = Self {
            metadata: intake.metadata.clone(),
            given: None,
            unknown_fields: options.unknown_fields,
            has_tables: intake.has_tables,
            times: intake.time_columns.clone(),
            shared: OnceLock::new(),
            dropped: DroppedNames::default(),
        };
        let given = options.schema.as_ref().map(|schema| schema.iter().map(|column| column.column()).collect());
        columns.given = given.transpose()?.map(|given| columns.layout("", given, columns.rescues(false)));
        Ok(columns)
    }

    pub(in super::super) fn needs_a_schema(&self) -> bool {
        self.given.is_none()
    }

    /// Those that the spec gives.
    pub(in super::super) fn given(&self) -> Option<&[Column]> {
        self.given.as_ref().map(|layout| layout.own())
    }

    pub(super) fn shared(&self) -> &dyn SharedColumns {
        self.shared.get_or_init(|| Arc::new(PrivateColumns::default())).as_ref()
    }

    /// Whether the columns of a record of that shape are agreed among shards. If not, each shard finds the same ones alone.
    pub(super) fn are_shared(&self, shape: Option<&Shape>) -> bool {
        let is_inferred = self.given.is_none() && shape.is_none_or(Shape::is_open);
        self.has_tables || is_inferred || self.unknown_fields == Some(UnknownFields::Add)
    }

    /// Whether columns that are shared follow the data.
    pub(super) fn may_grow(&self) -> bool {
        matches!(self.unknown_fields, None | Some(UnknownFields::Add))
    }

    pub(super) fn rescues(&self, are_shared: bool) -> bool {
        self.unknown_fields.map_or(are_shared, |it| matches!(it, UnknownFields::Rescue | UnknownFields::Add))
    }

    /// For a record whose columns are not shared.
    pub(super) fn fixed<'t>(
        &'t self,
        shape: Option<&'t Shape>,
        program: Option<&Program>,
    ) -> Result<&'t Arc<RowLayout>, Setback> {
        let derived = || {
            let shape = shape.ok_or("it has no schema: set parquet.schema")?;
            let derive = || match shape.columns(program) {
                Ok(columns) => Ok(self.layout(&shape.version, columns.to_vec(), self.rescues(false))),
                Err(cause) => Err(format!("{cause}: set parquet.schema, or parquet.unknownFields: Add")),
            };
            shape.layout.get_or_init(derive).as_ref().map_err(String::clone)
        };
        // What is wrong with a schema is wrong with all its records.
        self.given.as_ref().map_or_else(derived, Ok).map_err(Setback::Halt)
    }

    /// Those that come after a record's own.
    pub(super) fn added(&self, with_rescued: bool) -> Vec<Column> {
        let rescued = with_rescued.then(|| Column::new(RESCUED_COLUMN, ColumnType::String));
        rescued.into_iter().chain(self.metadata.iter().copied().map(envelope::column)).collect()
    }

    pub(super) fn layout(&self, version: &str, mut columns: Vec<Column>, has_rescued: bool) -> Arc<RowLayout> {
        columns.retain(|column| !has_rescued || column.name != RESCUED_COLUMN);
        let own = columns.len();
        columns.extend(self.added(has_rescued));
        Arc::new(RowLayout { version: version.to_owned(), columns, own, has_rescued })
    }

    /// Fills all of a row but its metadata. If it has no `_rescued`, what would go there is only counted.
    pub(super) fn fill(
        &self,
        layout: &RowLayout,
        fields: &ObjectMap,
        decoded: &Decoded<'_, '_>,
        row: &mut Builder,
    ) -> Result<Strays, Setback> {
        let remedy = match (&self.given, self.has_tables) {
            (_, true) => "add it to the table, or delete it in VRL",
            (Some(_), _) => "add it to parquet.schema, or delete it in VRL",
            (None, _) => "give it a type in VRL, as with string!(…), or set parquet.schema",
        };
        let (verbatim, others) = (&decoded.verbatim, decoded.others.as_ref().map(Outline::fields).unwrap_or_default());
        let (own, dropped, rescue) = (layout.own(), Cell::new(0), Rescue::default());
        let unknown_fields = match self.unknown_fields {
            _ if self.rescues(self.are_shared(decoded.shape.as_deref())) => Unknown::Rescued(&rescue),
            Some(UnknownFields::Drop) => Unknown::Dropped(&self.dropped, &dropped),
            _ => Unknown::Refused(remedy),
        };
        let fitter = Fitter { verbatim, unknown_fields, cuts_times: self.needs_a_schema().then_some(&self.dropped) };
        fitter.fields(own, fields, others, row).map_err(|misfit| match misfit.is_unknown && self.unknown_fields.is_none() {
            true => Setback::Halt(format!("{misfit}. Or set parquet.unknownFields: Add gives such fields columns, Rescue keeps them in {RESCUED_COLUMN}, Drop leaves them out, and Refuse makes their records bad")),
            false => Setback::Bad(misfit.to_string()),
        })?;
        let rescued = rescue.finish();
        if layout.has_rescued {
            match &rescued {
                Some((object, _)) => row.children[own.len()].push_bytes(object),
                None => row.children[own.len()].push_null(),
            }
        }
        Ok(Strays { dropped: dropped.get(), rescued: rescued.map_or(0, |(_, count)| count) })
    }
}
