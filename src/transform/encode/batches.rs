//! Gathers the rows of one batch of records, by table.

use std::sync::Arc;

use arrow_array::Array;
use arrow_schema::ArrowError;

use super::super::decode::Decoded;
use super::super::envelope;
use super::super::shape::Shape;
use super::super::vrl::{Envelope, Program, Remapped};
use super::agreement::Agreement;
use super::columns::{Columns, RowLayout, Strays};
use super::{Encoder, avro_rows, fields_of};
use crate::format::columns::{Builder, Size, struct_of};
use crate::model::{Output, RESCUED_COLUMN, Rows, Wish};
use crate::ports::{EncodedRows, Setback};

/// A larger row does not go to `arrow-avro`, whose memory is not metered.
const LARGEST_AVRO_ROW_BYTES: usize = 1 << 20;
/// What a column takes before it has a value.
const COLUMN_BYTES: usize = 128;

pub(in super::super) struct Batches<'r, 'a> {
    encoder: &'r Encoder,
    columns: &'r Columns,
    agreement: Agreement<'r>,
    record_bytes: usize,
    runs: Vec<Run<'r, 'a>>,
    tombstones: Vec<Output<'a>>,
    pub(in super::super) memory_bytes: usize,
    /// How many outputs it has been given.
    pub(in super::super) count: usize,
}

/// Rows of one table that follow one another, and are made in the same way.
struct Run<'r, 'a> {
    layout: Arc<RowLayout>,
    builder: Builder,
    size: Size,
    /// If they are Avro that is yet to be decoded, the builder has only their metadata.
    avro: Option<(Arc<Shape>, Vec<&'r [u8]>)>,
    outputs: Vec<Output<'a>>,
    strays: Vec<Strays>,
}

impl<'r, 'a> Batches<'r, 'a> {
    /// `None` unless the sink takes rows.
    pub(in super::super) fn new(encoder: &'r Encoder, record_bytes: usize) -> Option<Self> {
        let columns = encoder.columns.as_ref()?;
        Some(Self {
            encoder,
            columns,
            agreement: Agreement::new(columns),
            record_bytes,
            runs: Vec::new(),
            tombstones: Vec::new(),
            memory_bytes: 0,
            count: 0,
        })
    }

    fn run_for(&mut self, layout: &Arc<RowLayout>, avro: Option<&Arc<Shape>>) -> usize {
        let last = self.runs.iter().rposition(|run| run.layout == *layout);
        let is_made_alike = |index: &usize| {
            self.runs[*index].avro.as_ref().map(|(shape, _)| &shape.version) == avro.map(|it| &it.version)
        };
        last.filter(is_made_alike).unwrap_or_else(|| {
            self.memory_bytes += COLUMN_BYTES * layout.columns.iter().map(|column| column.kind.leaves()).sum::<usize>();
            self.runs.push(Run {
                layout: Arc::clone(layout),
                builder: Builder::of_fields(&layout.columns),
                size: Size::default(),
                avro: avro.map(|shape| (Arc::clone(shape), Vec::new())),
                outputs: Vec::new(),
                strays: Vec::new(),
            });
            self.runs.len() - 1
        })
    }

    pub(in super::super) fn add(
        &mut self,
        decoded: &Decoded<'_, 'a>,
        remapped: &Remapped,
        program: Option<&Program>,
    ) -> Result<(), Setback> {
        self.count += 1;
        let (output, value) = self.encoder.prepare(decoded, remapped)?;
        let Some(fields) = value.map(fields_of).transpose()? else {
            self.tombstones.push(output);
            return Ok(());
        };
        let (columns, shape) = (self.columns, decoded.shape.as_ref());
        if !columns.are_shared(shape.map(Arc::as_ref)) {
            let layout = columns.fixed(shape.map(Arc::as_ref), program)?;
            let index = self.run_for(layout, None);
            let strays = columns.fill(layout, fields, decoded, &mut self.runs[index].builder)?;
            return self.end_row(index, decoded, output, strays);
        }
        let view = self.agreement.view(output.destination(), shape, program)?;
        if (self.is_surveying() || !view.is_settled()) && self.agreement.survey(&view, fields, decoded, false) {
            return Err(Setback::Wait(None));
        }
        let index = self.run_for(&view.layout, None);
        let filled = columns.fill(&view.layout, fields, decoded, &mut self.runs[index].builder);
        let rescues = filled.as_ref().is_ok_and(|strays| strays.rescued > 0);
        // A column that is required rescues nothing, but may be widened.
        if (rescues || filled.is_err()) && self.agreement.survey(&view, fields, decoded, rescues) {
            return Err(Setback::Wait(None));
        }
        match filled? {
            _ if view.layout.columns.is_empty() => {
                Err("it has no field that a column could be made of".to_owned().into())
            }
            _ if rescues && !view.layout.has_rescued => {
                Err(format!("it has a value that fits no column, and the table's {RESCUED_COLUMN} is not a string")
                    .into())
            }
            strays => self.end_row(index, decoded, output, strays),
        }
    }

    /// Whether records are only being looked at, for the columns that they call for.
    pub(in super::super) fn is_surveying(&self) -> bool {
        self.agreement.wishes.is_some()
    }

    pub(in super::super) fn begin_survey(&mut self) {
        self.agreement.wishes.get_or_insert_default();
    }

    pub(in super::super) fn into_wishes(self) -> impl Iterator<Item = Wish> {
        self.agreement.wishes.unwrap_or_default().into_values()
    }

    /// Asks for the columns that the survey has found, and says why its first record waits.
    pub(in super::super) fn propose(&mut self) -> Option<Setback> {
        self.agreement.propose()
    }

    /// Keeps a record's Avro `data` for `arrow-avro`, if that is sure to make the same row of it. Says whether it has.
    pub(in super::super) fn add_avro(
        &mut self,
        decoded: &Decoded<'_, 'a>,
        shape: &Arc<Shape>,
        data: &'r [u8],
    ) -> Result<bool, Setback> {
        let most_bytes = LARGEST_AVRO_ROW_BYTES.min(self.record_bytes / 2);
        let is_plain = !self.encoder.files_by_value() && self.columns.needs_a_schema() && !self.is_surveying();
        let Some(bytes) = is_plain.then(|| avro_rows::weigh(shape, data, most_bytes)).flatten() else {
            return Ok(false);
        };
        let layout = match self.columns.are_shared(Some(shape)) {
            true => match self.agreement.view(decoded.record.topic, Some(shape), None)? {
                view if view.is_settled() && view.is_as_written => Arc::clone(&view.layout),
                _ => return Ok(false),
            },
            false => Arc::clone(self.columns.fixed(Some(shape), None)?),
        };
        let (written, added) = (shape.columns(None).unwrap_or_default(), &layout.columns[layout.own().len()..]);
        if added.iter().any(|added| written.iter().any(|column| column.name == added.name)) {
            return Ok(false);
        }
        let (output, index) =
            (self.encoder.envelope(decoded, &Envelope::default())?, self.run_for(&layout, Some(shape)));
        if layout.has_rescued {
            self.runs[index].builder.children[layout.own().len()].push_null();
        }
        self.runs[index].avro.iter_mut().for_each(|(_, all)| all.push(data));
        (self.count, self.memory_bytes) = (self.count + 1, self.memory_bytes + bytes);
        self.end_row(index, decoded, output, Strays::default()).map(|()| true)
    }

    fn end_row(
        &mut self,
        index: usize,
        decoded: &Decoded<'_, 'a>,
        output: Output<'a>,
        strays: Strays,
    ) -> Result<(), Setback> {
        let (run, metadata) = (&mut self.runs[index], &self.encoder.metadata);
        for (field, column) in metadata.iter().rev().zip(run.builder.children.iter_mut().rev()) {
            envelope::push_field(*field, &output.record, decoded.object, column);
        }
        let size = if run.avro.is_some() && metadata.is_empty() { run.size } else { run.builder.size() };
        let before = std::mem::replace(&mut run.size, size);
        let (bytes, limit) = (output.record.size_bytes() + size.value_bytes - before.value_bytes, self.record_bytes);
        if bytes > limit {
            return Err(format!("its output has {bytes} bytes, over limits.recordBytes ({limit})").into());
        }
        self.memory_bytes += size.memory_bytes - before.memory_bytes + output.memory_bytes();
        run.outputs.push(output);
        run.strays.push(strays);
        Ok(())
    }

    /// The rows of the records before the setback.
    pub(in super::super) fn finish(
        mut self,
        filtered: u64,
        setback: Option<(i64, Setback)>,
    ) -> Result<EncodedRows<'a>, ArrowError> {
        let is_kept = |output: &Output<'_>| setback.as_ref().is_none_or(|(end, _)| output.record.offset < *end);
        self.tombstones.retain(is_kept);
        self.runs.iter_mut().for_each(|run| run.outputs.retain(is_kept));
        let batches =
            self.runs.into_iter().filter(|run| !run.outputs.is_empty()).map(Run::finish).collect::<Result<_, _>>()?;
        Ok(EncodedRows { batches, tombstones: self.tombstones, filtered, setback })
    }
}

impl<'a> Run<'_, 'a> {
    fn finish(mut self) -> Result<Rows<'a>, ArrowError> {
        let count = self.outputs.len();
        self.builder.truncate(count);
        let mut arrays = self.builder.finish_fields(&self.layout.columns)?;
        if let Some((shape, data)) = &self.avro {
            let decoded = avro_rows::decode(shape, &data[..count])?;
            arrays.splice(..decoded.len(), decoded);
        }
        // The sink may keep them for long.
        arrays.iter_mut().for_each(Array::shrink_to_fit);
        Ok(Rows {
            version: self.layout.version.clone(),
            batch: struct_of(&self.layout.columns, arrays, None)?.into(),
            outputs: self.outputs,
            dropped_fields: self.strays[..count].iter().map(|strays| u64::from(strays.dropped)).sum(),
            rescued_values: self.strays[..count].iter().map(|strays| u64::from(strays.rescued)).sum(),
        })
    }
}
