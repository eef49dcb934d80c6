//! Reads a Parquet file a row group at a time, and each of its columns through a window of bounded size.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, StructArray};
use arrow_schema::{DataType, Field, FieldRef, Schema, TimeUnit};
use bytes::Bytes;
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::ColumnDescPtr;

use super::super::{record, without_panic};
use super::json;
use crate::model::Record;
use crate::ports::{FrameError, RecordFramer};

/// What one reader is charged: its windows, a page of each column, and a batch of rows.
pub(crate) const READER_BYTES: usize = 16 << 20;
/// Shared by a row group's columns. A row group that is no larger takes one request.
const WINDOWS_BYTES: u64 = 8 << 20;
const LEAST_WINDOW_BYTES: u64 = 16 << 10;
const TAIL_BYTES: u64 = 64 << 10;
const LARGEST_FOOTER_BYTES: u32 = 64 << 20;
const BATCH_BYTES: i64 = 1 << 20;
const MOST_BATCH_ROWS: i64 = 256;

/// A file that can be read at any place.
pub(crate) trait RangeSource: Send + Sync + 'static {
    fn size(&self) -> u64;

    fn fetch(&self, range: Range<u64>) -> io::Result<Bytes>;
}

impl RangeSource for Bytes {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn fetch(&self, range: Range<u64>) -> io::Result<Bytes> {
        Ok(self.slice(range.start as usize..range.end as usize))
    }
}

/// A part of the file that is read from front to back, and what was last fetched of it.
struct Window {
    within: Range<u64>,
    start: u64,
    bytes: Bytes,
}

#[derive(Clone)]
struct Windows {
    source: Arc<dyn RangeSource>,
    windows: Arc<Mutex<Vec<Window>>>,
    window_bytes: u64,
}

impl Windows {
    fn new(source: &Arc<dyn RangeSource>, mut ranges: Vec<Range<u64>>, window_bytes: u64) -> Self {
        ranges.sort_by_key(|range| range.start);
        let windows = ranges.into_iter().map(|within| Window { start: within.start, within, bytes: Bytes::new() });
        Self { source: Arc::clone(source), windows: Arc::new(Mutex::new(windows.collect())), window_bytes }
    }

    fn of_row_group(source: &Arc<dyn RangeSource>, group: &RowGroupMetaData) -> Self {
        let range = |(start, length): (u64, u64)| start..start.saturating_add(length);
        let columns: Vec<_> = group.columns().iter().map(ColumnChunkMetaData::byte_range).map(range).collect();
        let whole = columns.iter().cloned().reduce(|all, one| all.start.min(one.start)..all.end.max(one.end));
        match whole.filter(|whole| whole.end - whole.start <= WINDOWS_BYTES) {
            Some(whole) => Self::new(source, vec![whole], WINDOWS_BYTES),
            None => {
                let share = (WINDOWS_BYTES / columns.len().max(1) as u64).max(LEAST_WINDOW_BYTES);
                Self::new(source, columns, share)
            }
        }
    }

    /// At least `length` bytes from `start`.
    fn at_least(&self, start: u64, length: u64) -> io::Result<Bytes> {
        let end = start.checked_add(length).filter(|end| *end <= self.source.size());
        let end = end.ok_or_else(|| io::Error::other("it points past its own end"))?;
        let mut windows = self.windows.lock();
        let index = windows.partition_point(|window| window.within.start <= start).checked_sub(1);
        let Some(window) = index.map(|index| &mut windows[index]).filter(|window| end <= window.within.end) else {
            return self.source.fetch(start..end);
        };
        let held = window.start..window.start + window.bytes.len() as u64;
        if start < held.start || end > held.end {
            let is_small = window.within.end - window.within.start <= self.window_bytes;
            let from = if is_small { window.within.start } else { start };
            let to = (from + self.window_bytes).min(window.within.end).min(self.source.size()).max(end);
            // The start of a page often came with the page before it.
            let kept =
                if held.contains(&from) { window.bytes.slice((from - held.start) as usize..) } else { Bytes::new() };
            let more = self.source.fetch(from + kept.len() as u64..to)?;
            (window.start, window.bytes) = (from, if kept.is_empty() { more } else { [kept, more].concat().into() });
        }
        Ok(window.bytes.slice((start - window.start) as usize..))
    }
}

impl Length for Windows {
    fn len(&self) -> u64 {
        self.source.size()
    }
}

struct Cursor(Windows, u64);

impl Read for Cursor {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        let count = (&self.0.at_least(self.1, 1)?[..]).read(output)?;
        self.1 += count as u64;
        Ok(count)
    }
}

impl ChunkReader for Windows {
    type T = Cursor;

    fn get_read(&self, start: u64) -> Result<Cursor, ParquetError> {
        Ok(Cursor(self.clone(), start))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(if length == 0 { Bytes::new() } else { self.at_least(start, length as u64)?.slice(..length) })
    }
}

/// Gives each row as a JSON object.
pub(crate) struct ParquetFramer {
    source: Arc<dyn RangeSource>,
    metadata: ArrowReaderMetadata,
    next_group: usize,
    reader: Option<ParquetRecordBatchReader>,
    /// The rows in hand, and how many of them have been given.
    batch: Option<(StructArray, usize)>,
    /// How many rows are behind us, and how many of those the reader has yet to pass.
    row: u64,
    to_pass: u64,
    record_bytes: usize,
}

impl ParquetFramer {
    /// Goes on after the first `passed` rows. Row groups before those are not fetched.
    pub(crate) fn open(source: impl RangeSource, passed: u64, record_bytes: usize) -> Result<Self, FrameError> {
        let source: Arc<dyn RangeSource> = Arc::new(source);
        let metadata = guarded(|| read_footer(&source)).map_err(FrameError::whole)?;
        Ok(Self {
            source,
            metadata,
            next_group: 0,
            reader: None,
            batch: None,
            row: passed,
            to_pass: passed,
            record_bytes,
        })
    }

    fn next_batch(&mut self) -> Result<Option<StructArray>, ParquetError> {
        loop {
            if let Some(batch) = self.reader.as_mut().and_then(Iterator::next) {
                return Ok(Some(batch?.into()));
            }
            self.reader = None;
            let Some(group) = self.metadata.metadata().row_groups().get(self.next_group) else { return Ok(None) };
            let (index, rows) = (self.next_group, group.num_rows().max(0).unsigned_abs());
            self.next_group += 1;
            if self.to_pass >= rows {
                self.to_pass -= rows;
                continue;
            }
            let row_bytes = (group.total_byte_size() / group.num_rows()).max(1);
            let windows = Windows::of_row_group(&self.source, group);
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(windows, self.metadata.clone())
                .with_row_groups(vec![index])
                .with_offset(std::mem::take(&mut self.to_pass) as usize)
                .with_batch_size((BATCH_BYTES / row_bytes).clamp(1, MOST_BATCH_ROWS) as usize);
            self.reader = Some(reader.build()?);
        }
    }
}

impl RecordFramer for ParquetFramer {
    fn next_record(&mut self) -> Result<Option<Record<'static>>, FrameError> {
        loop {
            if let Some((rows, given)) = self.batch.as_mut().filter(|(rows, given)| *given < rows.len()) {
                let mut text = Vec::new();
                (self.row, *given) = (self.row + 1, *given + 1);
                return match json::write(rows, *given - 1, self.record_bytes, &mut text) {
                    Ok(()) => Ok(Some(record(text))),
                    Err(cause) => Err(FrameError::row(self.row, format!("column {cause}")).with_start(text)),
                };
            }
            let batch = guarded(|| self.next_batch());
            match batch.map_err(|cause| FrameError::row(self.row + 1, cause).for_the_file())? {
                Some(rows) => self.batch = Some((rows, 0)),
                None => return Ok(None),
            }
        }
    }
}

fn guarded<T>(read: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, String> {
    let result = without_panic(read).and_then(|result| result.map_err(|error| error.to_string()));
    result
        .map_err(|cause| format!("it cannot be read as Parquet: {:.300}", cause.trim_start_matches("Parquet error: ")))
}

fn read_footer(source: &Arc<dyn RangeSource>) -> Result<ArrowReaderMetadata, ParquetError> {
    let size = source.size();
    let tail = Windows::new(source, Vec::from_iter(Some(size.saturating_sub(TAIL_BYTES)..size)), TAIL_BYTES);
    let refuse = |why: &str| Err(ParquetError::General(why.to_owned()));
    match tail.get_bytes(size.saturating_sub(8), 8.min(size as usize))?.split_first_chunk() {
        Some((length, b"PAR1")) if u32::from_le_bytes(*length) <= LARGEST_FOOTER_BYTES => {}
        Some((_, b"PAR1")) => return refuse("its footer is over 64 MiB"),
        Some((_, b"PARE")) => return refuse("it is encrypted"),
        _ => return refuse("it is cut short, or is another kind of file: set format, or leave it out with `exclude`"),
    }
    // The writer's Arrow schema only says how to hold the same values in memory.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let plain = ArrowReaderMetadata::load(&tail, options.clone())?;
    let mut leaves = plain.parquet_schema().columns().iter();
    let fields: Vec<FieldRef> = plain.schema().fields().iter().map(|field| refine(field, &mut leaves)).collect();
    ArrowReaderMetadata::try_new(Arc::clone(plain.metadata()), options.with_schema(Schema::new(fields).into()))
}

/// Marks UUIDs, and has Spark's INT96 timestamps read as microseconds: as nanoseconds, those after 2262 would wrap around.
fn refine<'a>(field: &Field, leaves: &mut impl Iterator<Item = &'a ColumnDescPtr>) -> FieldRef {
    let retyped = |kind: DataType| field.clone().with_data_type(kind);
    Arc::new(match field.data_type() {
        DataType::Struct(fields) => {
            retyped(DataType::Struct(fields.iter().map(|field| refine(field, leaves)).collect()))
        }
        DataType::List(item) => retyped(DataType::List(refine(item, leaves))),
        DataType::Map(entries, is_sorted) => retyped(DataType::Map(refine(entries, leaves), *is_sorted)),
        _ => match leaves.next() {
            Some(leaf) if leaf.physical_type() == Type::INT96 => {
                retyped(DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())))
            }
            Some(leaf) if leaf.logical_type_ref() == Some(&LogicalType::Uuid) => field
                .clone()
                .with_metadata(std::collections::HashMap::from([(json::UUID_MARK.to_owned(), String::new())])),
            // A view refers to the dictionary, where a plain string would be a copy for each row.
            Some(leaf) if *field.data_type() == DataType::Utf8 || leaf.converted_type() == ConvertedType::ENUM => {
                retyped(DataType::Utf8View)
            }
            _ if *field.data_type() == DataType::Binary => retyped(DataType::BinaryView),
            _ => field.clone(),
        },
    })
}
