//! Encodes a row group in strands of one leaf column each. An encoder takes far more memory than a few values do, so a wide
//! table must never have one for every column at once.

use std::io;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray, RecordBatch, StructArray};
use arrow_schema::{DataType, FieldRef, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::errors::Result;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::SerializedFileWriter;

/// A top-level column, cut down to the way to one of its leaves. A map keeps all of its own, since they share its keys.
pub(super) struct Strand(FieldRef, ArrayRef);

/// In the order of the file's columns.
pub(super) fn strands(batch: &RecordBatch) -> Vec<Strand> {
    batch.schema_ref().fields().iter().zip(batch.columns()).flat_map(|(field, array)| split(field, array)).collect()
}

fn split(field: &FieldRef, array: &ArrayRef) -> Vec<Strand> {
    let around = |narrowed: ArrayRef| {
        Strand(field.as_ref().clone().with_data_type(narrowed.data_type().clone()).into(), narrowed)
    };
    let nulls = || array.nulls().cloned();
    match array.data_type() {
        DataType::Struct(fields) => {
            let inner = fields.iter().zip(array.as_struct().columns()).flat_map(|(field, column)| split(field, column));
            inner
                .map(|Strand(field, column)| around(Arc::new(StructArray::new([field].into(), vec![column], nulls()))))
                .collect()
        }
        DataType::List(item) => {
            let list = array.as_list::<i32>();
            let inner = split(item, list.values()).into_iter();
            inner
                .map(|Strand(item, items)| {
                    around(Arc::new(ListArray::new(item, list.offsets().clone(), items, nulls())))
                })
                .collect()
        }
        _ => vec![Strand(Arc::clone(field), Arc::clone(array))],
    }
}

impl Strand {
    /// The library makes encoders only for all of a file's columns, so they are made for a file that has only this strand.
    pub(super) fn encoders(&self, properties: &WriterPropertiesPtr) -> Result<Vec<ArrowColumnWriter>> {
        let schema = Arc::new(Schema::new([Arc::clone(&self.0)]));
        let root = ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr();
        let file = SerializedFileWriter::new(io::sink(), root, Arc::clone(properties))?;
        ArrowRowGroupWriterFactory::new(&file, schema).create_column_writers(0)
    }

    pub(super) fn encode(&self, encoders: &mut [ArrowColumnWriter]) -> Result<()> {
        compute_leaves(&self.0, &self.1)?.iter().zip(encoders).try_for_each(|(leaf, encoder)| encoder.write(leaf))
    }
}
