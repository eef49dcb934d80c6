//! One batch's dealings with the columns that shards share. Once a record calls for more, the rest of the batch is only
//! surveyed, so that one change serves it all and types are chosen from many values.

use std::collections::BTreeMap;
use std::sync::Arc;

use vrl::value::ObjectMap;

use super::super::decode::Decoded;
use super::super::outline::Outline;
use super::super::shape::Shape;
use super::super::vrl::Program;
use super::columns::{Columns, RowLayout};
use super::infer::Inference;
use crate::model::{Column, ColumnType, RESCUED_COLUMN, Table, TimeUnit, Wish};
use crate::ports::Setback;

pub(super) struct Agreement<'r> {
    columns: &'r Columns,
    views: Vec<Arc<View>>,
    /// By topic. `None` until the survey begins.
    pub(super) wishes: Option<BTreeMap<String, Wish>>,
}

/// The shared columns, for the records of one topic and one shape.
pub(super) struct View {
    topic: String,
    shape: Option<Arc<Shape>>,
    agreed: Arc<Table>,
    /// What any such record calls for.
    declared: Wish,
    /// The agreed columns with that granted, if it adds any.
    grown: Option<Vec<Column>>,
    pub(super) layout: Arc<RowLayout>,
    /// Whether the shape, as it was written, has just the layout's own columns.
    pub(super) is_as_written: bool,
}

impl View {
    /// Whether a record that fits it calls for nothing.
    pub(super) fn is_settled(&self) -> bool {
        self.grown.is_none() && !self.agreed.version.is_empty()
    }
}

impl<'r> Agreement<'r> {
    pub(super) fn new(columns: &'r Columns) -> Self {
        Self { columns, views: Vec::new(), wishes: None }
    }

    pub(super) fn view(
        &mut self,
        topic: &str,
        shape: Option<&Arc<Shape>>,
        program: Option<&Program>,
    ) -> Result<Arc<View>, Setback> {
        let is_it =
            |view: &&Arc<View>| view.topic == topic && view.shape.as_ref().map(Arc::as_ptr) == shape.map(Arc::as_ptr);
        if let Some(view) = self.views.iter().rfind(is_it) {
            return Ok(Arc::clone(view));
        }
        let (columns, agreed) = (self.columns, self.columns.shared().agreed(topic)?);
        let (given, is_new) = (columns.given().unwrap_or_default(), agreed.version.is_empty());
        let mut of_shape = shape.and_then(|shape| shape.columns(program).ok()).unwrap_or_default().to_vec();
        columns.times.iter().for_each(|path| leave_to_inference(&mut of_shape, path));
        of_shape.retain(|column| given.iter().all(|other| other.name != column.name));
        let is_typed = shape.is_some_and(|shape| !shape.is_open());
        let declared = Wish {
            declared: given.iter().chain(of_shape.iter().filter(|_| self.may_grow(&agreed))).cloned().collect(),
            inferred: Vec::new(),
            added: columns.added(columns.rescues(true) && is_new && !is_typed),
        };
        let layout = self.layout(&agreed);
        let is_as_written =
            shape.is_some_and(|shape| matches!(&shape.kind, Ok(ColumnType::Struct(own)) if own == layout.own()));
        let (topic, shape, grown) = (topic.to_owned(), shape.cloned(), declared.granted(&agreed.columns));
        let view = Arc::new(View { topic, shape, agreed, declared, grown, layout, is_as_written });
        self.views.push(Arc::clone(&view));
        Ok(view)
    }

    /// With no schema in the spec, the first records give the columns even if no later one may add any.
    fn may_grow(&self, agreed: &Table) -> bool {
        self.columns.may_grow() || (agreed.version.is_empty() && self.columns.needs_a_schema())
    }

    fn layout(&self, agreed: &Table) -> Arc<RowLayout> {
        let (columns, mut own) = (self.columns, agreed.columns.clone());
        let is_text = |column: &Column| matches!(column.kind, ColumnType::String | ColumnType::Json);
        let has_rescued =
            columns.rescues(true) && own.iter().any(|column| column.name == RESCUED_COLUMN && is_text(column));
        let added = columns.added(columns.rescues(true));
        own.retain(|column| added.iter().all(|added| added.name != column.name));
        overrule(&mut own, columns.given().unwrap_or_default(), columns.has_tables);
        columns.layout(&agreed.version, own, has_rescued)
    }

    /// Notes what the record calls for. Says whether there is a survey, which it begins if that is more than there is.
    pub(super) fn survey(
        &mut self,
        view: &View,
        fields: &ObjectMap,
        decoded: &Decoded<'_, '_>,
        needs_rescued: bool,
    ) -> bool {
        let mut wish = view.declared.clone();
        if self.may_grow(&view.agreed) {
            let inference = Inference { verbatim: &decoded.verbatim, times: &self.columns.times };
            let others = decoded.others.as_ref().map(Outline::fields).unwrap_or_default();
            wish.inferred = inference.columns(view.grown.as_ref().unwrap_or(&view.agreed.columns), fields, others);
        }
        // A value is rescued only if no new column would take it.
        let mut is_more = self.wishes.is_some() || wish.granted(&view.agreed.columns).is_some();
        if !is_more && needs_rescued && !view.layout.has_rescued {
            wish.added = self.columns.added(true);
            is_more = wish.granted(&view.agreed.columns).is_some();
        }
        if is_more {
            self.wishes.get_or_insert_default().entry(view.topic.clone()).or_default().include(&wish);
        }
        is_more
    }

    /// Ends the survey, if there is one, and says why its first record waits.
    pub(super) fn propose(&mut self) -> Option<Setback> {
        let answers = Vec::from_iter(
            self.wishes.take()?.into_iter().map(|(topic, wish)| self.columns.shared().propose(&topic, wish)),
        );
        answers.into_iter().max_by_key(|answer| *answer != Setback::Wait(None))
    }
}

/// A schema may say only `string` or `long` of a field that must be a time. Its values then tell what kind of time.
fn leave_to_inference(columns: &mut Vec<Column>, path: &[String]) {
    let Some((name, rest)) = path.split_first() else { return };
    columns.retain_mut(|column| match &mut column.kind {
        _ if column.name != *name => true,
        ColumnType::Struct(fields) => {
            leave_to_inference(fields, rest);
            true
        }
        kind => !matches!(kind, ColumnType::String | ColumnType::Int64),
    });
}

/// The spec's word holds over the agreed columns. A table's types are fixed, so there it says only how values are read.
fn overrule(columns: &mut [Column], given: &[Column], are_types_fixed: bool) {
    for given in given {
        if let Some(column) = columns.iter_mut().find(|column| column.name == given.name) {
            column.required |= given.required;
            overrule_type(&mut column.kind, &given.kind, are_types_fixed);
        }
    }
}

fn overrule_type(kind: &mut ColumnType, given: &ColumnType, is_fixed: bool) {
    use ColumnType as T;
    match (&mut *kind, given) {
        (T::Struct(fields), T::Struct(given)) => overrule(fields, given, is_fixed),
        (T::List(item), T::List(given)) | (T::Map(item), T::Map(given)) => overrule_type(item, given, is_fixed),
        (T::Required(item), _) => overrule_type(item, given, is_fixed),
        (T::Int64, T::Int32) | (T::Double, T::Float) => {}
        (T::Timestamp { unit: unit @ None, .. }, T::Timestamp { unit: given, .. }) if is_fixed => {
            *unit = given.filter(|given| *given != TimeUnit::Nanos);
        }
        (T::String, T::Json) => *kind = T::Json,
        _ if !is_fixed => kind.clone_from(given),
        _ => {}
    }
}
