//! Makes the bytes of one Parquet file from rows, in bounded memory.

use std::sync::Arc;

use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, GzipLevel, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::{arrays, dictionary};
use crate::api::FileCompression;
use crate::model::{Cell, Row, Table};

/// Rows wait until there are this many, so that a small file needs no encoders until it is closed.
const WAITING_BYTES: usize = 512 << 10;
const PAGE_BYTES: usize = 128 << 10;
/// The library does not count each column's compressor, which grows to about three times its largest page.
const COMPRESSOR_FACTOR: usize = 3;
/// What each column of each finished row group leaves for the footer.
const FOOTER_ENTRY_BYTES: usize = 1 << 10;

pub(crate) struct ParquetEncoder {
    table: Arc<Table>,
    compression: Compression,
    row_group_bytes: usize,
    waiting: Vec<Row>,
    waiting_bytes: usize,
    writer: Option<ArrowWriter<Vec<u8>>>,
    /// The values in the open row group.
    value_bytes: usize,
    /// These two are as they were when rows were last encoded, since asking the library walks every column.
    writer_bytes: usize,
    unwritten_bytes: usize,
}

impl ParquetEncoder {
    /// A row group ends when it takes `row_group_bytes` of memory.
    pub(crate) fn new(table: Arc<Table>, compression: FileCompression, row_group_bytes: usize) -> Self {
        let compression = match compression {
            FileCompression::None => Compression::UNCOMPRESSED,
            FileCompression::Gzip => Compression::GZIP(GzipLevel::default()),
            FileCompression::Zstd => Compression::ZSTD(ZstdLevel::default()),
            FileCompression::Snappy => Compression::SNAPPY,
        };
        Self {
            table,
            compression,
            row_group_bytes,
            waiting: Vec::new(),
            waiting_bytes: 0,
            writer: None,
            value_bytes: 0,
            writer_bytes: 0,
            unwritten_bytes: 0,
        }
    }

    /// Gives the next bytes of the file, which are none until a row group ends.
    pub(crate) fn push(&mut self, row: Row) -> Result<Vec<u8>, ParquetError> {
        self.waiting_bytes += row.memory_bytes;
        self.value_bytes += row.value_bytes;
        self.waiting.push(row);
        if self.waiting_bytes < WAITING_BYTES {
            return Ok(Vec::new());
        }
        let mut writer = self.encode_waiting()?;
        let columns = self.table.leaves();
        let mut open = writer.memory_size() + COMPRESSOR_FACTOR * self.value_bytes.min(columns * PAGE_BYTES);
        if open >= self.row_group_bytes {
            writer.flush()?;
            (open, self.value_bytes) = (0, 0);
        }
        self.writer_bytes = open + writer.flushed_row_groups().len() * columns * FOOTER_ENTRY_BYTES;
        self.unwritten_bytes = writer.in_progress_size();
        Ok(std::mem::take(self.writer.insert(writer).inner_mut()))
    }

    /// Gives the rest of the file.
    pub(crate) fn finish(mut self) -> Result<Vec<u8>, ParquetError> {
        self.encode_waiting()?.into_inner()
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.waiting_bytes + self.writer_bytes
    }

    /// About how much the open row group will add to the file.
    pub(crate) fn unwritten_bytes(&self) -> usize {
        self.unwritten_bytes
    }

    fn encode_waiting(&mut self) -> Result<ArrowWriter<Vec<u8>>, ParquetError> {
        let rows: Vec<&Cell> = self.waiting.iter().map(|row| &row.cells).collect();
        let batch = arrays::batch(&self.table, &rows)?;
        let mut writer = match self.writer.take() {
            Some(writer) => writer,
            None => ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), self.options(&rows))?,
        };
        (self.waiting, self.waiting_bytes) = (Vec::new(), 0);
        writer.write(&batch).map(|()| writer)
    }

    fn options(&self, first_rows: &[&Cell]) -> ArrowWriterOptions {
        let mut properties = WriterProperties::builder()
            .set_compression(self.compression)
            .set_data_page_size_limit(PAGE_BYTES)
            .set_dictionary_page_size_limit(PAGE_BYTES)
            // Page indexes would stay in memory until the file is closed.
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        for column in dictionary::columns_without_repeats(&self.table.columns, first_rows) {
            properties = properties.set_column_dictionary_enabled(column, false);
        }
        ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true)
    }
}
