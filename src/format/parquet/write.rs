//! Makes the bytes of one Parquet file from rows, in bounded memory.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Fields};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::ArrowColumnWriter;
use parquet::basic::{Compression, GzipLevel, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use parquet::file::writer::SerializedFileWriter;

use super::dictionary;
use super::strands::strands;
use super::waiting::Waiting;
use crate::api::FileCompression;

/// Rows wait until there are this many, so that a small file needs no encoders until it is closed.
const WAITING_BYTES: usize = 512 << 10;
const PAGE_BYTES: usize = 128 << 10;
/// The library does not count each column's compressor, which grows to about three times its largest page.
const COMPRESSOR_FACTOR: usize = 3;
/// The most that one column's encoder takes beside its finished pages.
const ENCODER_BYTES: usize = (1 + COMPRESSOR_FACTOR) * PAGE_BYTES;
/// A guess at what encoding and compression do to values.
const USUAL_SHRINKAGE: usize = 4;

/// What each column of each finished row group leaves for the footer.
const FOOTER_ENTRY_BYTES: usize = 1 << 10;

/// A narrow table's rows are encoded as they come. A wide one's encoders would not fit in a row group's memory, so its rows
/// wait in Arrow's columns until the row group ends.
pub(crate) struct ParquetEncoder {
    columns: usize,
    compression: Compression,
    row_group_bytes: usize,
    waiting: Waiting,
    file: Option<SerializedFileWriter<Vec<u8>>>,
    /// For each strand, once the open row group has had rows encoded.
    encoders: Vec<Vec<ArrowColumnWriter>>,
    /// The values in the open row group.
    value_bytes: usize,
    /// These two are as they were when rows were last encoded, since asking the library walks every column.
    writer_bytes: usize,
    unwritten_bytes: usize,
}

impl ParquetEncoder {
    /// A row group ends when it takes `row_group_bytes` of memory.
    pub(crate) fn new(compression: FileCompression, row_group_bytes: usize) -> Self {
        let compression = match compression {
            FileCompression::None => Compression::UNCOMPRESSED,
            FileCompression::Gzip => Compression::GZIP(GzipLevel::default()),
            FileCompression::Zstd => Compression::ZSTD(ZstdLevel::default()),
            FileCompression::Snappy => Compression::SNAPPY,
        };
        Self {
            columns: 0,
            compression,
            row_group_bytes,
            waiting: Waiting::default(),
            file: None,
            encoders: Vec::new(),
            value_bytes: 0,
            writer_bytes: 0,
            unwritten_bytes: 0,
        }
    }

    /// Gives the next bytes of the file, which are none until a row group ends.
    pub(crate) fn push(&mut self, rows: RecordBatch) -> Result<Vec<u8>, ParquetError> {
        self.columns = leaves(rows.schema_ref().fields());
        self.waiting.push(rows, self.columns)?;
        let is_wide = self.is_wide();
        if self.waiting.bytes < if is_wide { self.row_group_bytes } else { WAITING_BYTES } {
            return Ok(Vec::new());
        }
        let mut open = if is_wide { self.row_group_bytes } else { self.encode_waiting()? };
        if open >= self.row_group_bytes {
            self.end_row_group()?;
            open = 0;
        }
        let row_groups = self.file.as_ref().map_or(0, |file| file.flushed_row_groups().len());
        self.writer_bytes = open + row_groups * self.columns * FOOTER_ENTRY_BYTES;
        self.unwritten_bytes = self.encoders.iter().flatten().map(ArrowColumnWriter::get_estimated_total_bytes).sum();
        Ok(self.file.as_mut().map(|file| std::mem::take(file.inner_mut())).unwrap_or_default())
    }

    /// Gives the rest of the file.
    pub(crate) fn finish(self) -> Result<Vec<u8>, ParquetError> {
        self.finish_with_row_groups().map(|(bytes, _)| bytes)
    }

    /// The same, and what its footer says.
    pub(crate) fn finish_with_row_groups(mut self) -> Result<(Vec<u8>, Vec<RowGroupMetaData>), ParquetError> {
        self.end_row_group()?;
        let Some(file) = self.file else { return Ok(Default::default()) };
        let row_groups = file.flushed_row_groups().to_vec();
        Ok((file.into_inner()?, row_groups))
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.waiting.bytes + self.writer_bytes
    }

    /// About how much the open row group will add to the file.
    pub(crate) fn unwritten_bytes(&self) -> usize {
        if self.is_wide() { self.waiting.bytes / USUAL_SHRINKAGE } else { self.unwritten_bytes }
    }

    fn is_wide(&self) -> bool {
        self.columns * ENCODER_BYTES > self.row_group_bytes
    }

    /// Gives the memory that the open row group then takes.
    fn encode_waiting(&mut self) -> Result<usize, ParquetError> {
        self.value_bytes += self.waiting.bytes;
        for batch in self.waiting.take() {
            let file = open(&mut self.file, &batch, self.compression)?;
            for (index, strand) in strands(&batch).into_iter().enumerate() {
                if index == self.encoders.len() {
                    self.encoders.push(strand.encoders(file.properties())?);
                }
                strand.encode(&mut self.encoders[index])?;
            }
        }
        let counted: usize = self.encoders.iter().flatten().map(ArrowColumnWriter::memory_size).sum();
        Ok(counted + COMPRESSOR_FACTOR * self.value_bytes.min(self.columns * PAGE_BYTES))
    }

    fn end_row_group(&mut self) -> Result<(), ParquetError> {
        let batches = self.waiting.take();
        let file = match (batches.first(), &mut self.file) {
            (Some(first), file) => open(file, first, self.compression)?,
            (None, Some(file)) if !self.encoders.is_empty() => file,
            (None, _) => return Ok(()),
        };
        let (properties, mut begun) = (Arc::clone(file.properties()), std::mem::take(&mut self.encoders).into_iter());
        let mut batches = Vec::from_iter(batches.iter().map(|batch| strands(batch).into_iter()));
        let mut row_group = file.next_row_group()?;
        loop {
            let pieces = Vec::from_iter(batches.iter_mut().filter_map(Iterator::next));
            let fresh = || pieces.first().map(|strand| strand.encoders(&properties));
            let Some(mut encoders) = begun.next().map(Ok).or_else(fresh).transpose()? else { break };
            pieces.iter().try_for_each(|strand| strand.encode(&mut encoders))?;
            encoders.into_iter().try_for_each(|encoder| encoder.close()?.append_to_row_group(&mut row_group))?;
        }
        self.value_bytes = 0;
        row_group.close().map(drop)
    }
}

fn leaves(fields: &Fields) -> usize {
    fn count(kind: &DataType) -> usize {
        match kind {
            DataType::Struct(fields) => leaves(fields),
            DataType::List(item) | DataType::Map(item, _) => count(item.data_type()),
            _ => 1,
        }
    }
    fields.iter().map(|field| count(field.data_type())).sum()
}

/// The file, which its first rows begin.
fn open<'a>(
    file: &'a mut Option<SerializedFileWriter<Vec<u8>>>,
    batch: &RecordBatch,
    compression: Compression,
) -> Result<&'a mut SerializedFileWriter<Vec<u8>>, ParquetError> {
    if let Some(file) = file {
        return Ok(file);
    }
    let mut properties = WriterProperties::builder()
        .set_compression(compression)
        .set_data_page_size_limit(PAGE_BYTES)
        .set_dictionary_page_size_limit(PAGE_BYTES)
        // Page indexes would stay in memory until the file is closed.
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true);
    for column in dictionary::columns_without_repeats(batch) {
        properties = properties.set_column_dictionary_enabled(column, false);
    }
    let root = ArrowSchemaConverter::new().convert(batch.schema_ref())?.root_schema_ptr();
    Ok(file.insert(SerializedFileWriter::new(Vec::new(), root, properties.build().into())?))
}
