//! Joins small data files into larger ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use arrow_schema::{Schema, SchemaRef};
use bytes::Bytes;
use iceberg::metadata_columns::{last_updated_sequence_number_field, row_id_field};
use iceberg::spec::FormatVersion;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tokio::runtime::Handle;

use super::super::super::file::uploaded;
use super::super::super::layout::Layout;
use super::super::arrays::{arrow_field, conform};
use super::super::data_file::TableFile;
use super::super::file::{FileLayout, OpenTableFile};
use super::super::loaded::{LoadedTable, unusable};
use super::super::schema::kind_of;
use super::super::snapshots::Entry;
use super::super::storage::Storage;
use crate::format::without_panic;
use crate::model::{ColumnType, Problem};

/// Each is read whole.
const LARGEST_SOURCE_BYTES: u64 = 32 << 20;
const FEWEST_FILES: usize = 4;
const MOST_BYTES_IN_A_ROUND: u64 = 1 << 30;
/// About how much of a file's values are in memory at once.
const BATCH_BYTES: u64 = 2 << 20;
const PAUSE_FOR_ROOM: Duration = Duration::from_millis(50);
/// Open files may fill the budget for a whole interval.
const MOST_PAUSES: usize = 100;

/// The indexes of the entries to join, for each new file. Those with a sequence number up to `latest_deletes` are left alone.
pub(super) fn plan(entries: &[Entry], latest_deletes: Option<i64>, target_bytes: u64) -> Vec<Vec<usize>> {
    let is_small = |entry: &Entry| entry.file.bytes <= LARGEST_SOURCE_BYTES.min(target_bytes / FEWEST_FILES as u64);
    let (mut partitions, size) = (BTreeMap::<_, Vec<usize>>::new(), |index: &usize| entries[*index].file.bytes);
    for (index, entry) in
        entries.iter().enumerate().filter(|(_, entry)| is_small(entry) && Some(entry.sequence) > latest_deletes)
    {
        partitions.entry(&entry.file.partition).or_default().push(index);
    }
    let (mut groups, mut planned) = (Vec::new(), 0);
    for mut small in partitions.into_values() {
        small.sort_by_key(size);
        while planned < MOST_BYTES_IN_A_ROUND {
            // A file is joined only to as much again, so a row is rewritten a few times at most.
            let (mut count, mut sum) = (0, 0);
            for (place, bytes) in small.iter().map(size).enumerate() {
                sum += bytes;
                count = if sum <= target_bytes && 2 * bytes <= sum { place + 1 } else { count };
            }
            if count < FEWEST_FILES {
                break;
            }
            let mut group = Vec::from_iter(small.drain(..count));
            group.sort_by_key(|index| entries[*index].sequence);
            planned += group.iter().map(size).sum::<u64>();
            groups.push(group);
        }
    }
    groups
}

/// Stores a file that has the rows of all the `sources`, under the table's present schema.
pub(super) async fn join(
    table: &Arc<LoadedTable>,
    storage: &Arc<Storage>,
    sources: &[Entry],
    sizes: &Layout,
) -> Result<TableFile, Problem> {
    let TableFile { spec_id, partition, .. } = &sources[0].file;
    let layout = Arc::new(FileLayout::new(table, storage, *spec_id)?);
    let mut schema = Arc::clone(&layout.arrow);
    if table.metadata.format_version() >= FormatVersion::V3 {
        let lineage =
            [row_id_field(), last_updated_sequence_number_field()].into_iter().filter_map(|field| arrow_field(field));
        let lineage = lineage.map(|field| Arc::new(field.as_ref().clone().with_nullable(true)));
        schema = Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().cloned().chain(lineage))));
    }
    let (budget, mut file) = (
        &sizes.staging.budget,
        OpenTableFile::new(&layout, partition.clone(), sizes.row_group_bytes, &Handle::current())?,
    );
    for source in sources {
        for _ in (0..MOST_PAUSES).take_while(|_| !budget.has_room()) {
            tokio::time::sleep(PAUSE_FOR_ROOM).await;
        }
        let bytes = storage.get(&source.file.location).await?;
        let copied = tokio::task::block_in_place(|| without_panic(|| copy(source, bytes, &schema, &mut file)));
        let copied = copied.and_then(|copied| copied.map_err(|error| error.to_string()));
        copied.map_err(|cause| unusable(&table.name, format!("joining {}: {cause:.300}", source.file.location)))?;
    }
    let (facts, upload) = tokio::task::block_in_place(|| file.close())?;
    uploaded(upload.await).map(|()| facts)
}

fn copy(source: &Entry, bytes: Bytes, schema: &SchemaRef, into: &mut OpenTableFile) -> anyhow::Result<()> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(bytes)?;
    let stored =
        Vec::from_iter(reader.parquet_schema().columns().iter().map(|column| column.self_type().get_basic_info().id()));
    let (table, has_lineage) =
        (Arc::clone(&into.layout.table), schema.fields().len() > into.layout.arrow.fields().len());
    let fields = table.metadata.current_schema().field_id_to_fields().values();
    // Readers would find a null where they now find the column's default.
    let defaults = fields.filter(|field| field.initial_default.is_some() && !stored.contains(&field.id));
    let defaults = Vec::from_iter(defaults.filter(|field| kind_of(field) != ColumnType::Unwritable));
    anyhow::ensure!(
        defaults.is_empty(),
        "it is older than a column that has a default, so another engine must compact it"
    );
    let value_bytes: u64 =
        reader.metadata().row_groups().iter().map(|group| group.total_byte_size().unsigned_abs()).sum();
    let (batch_rows, mut done) = ((BATCH_BYTES * source.file.rows / value_bytes.max(1)).clamp(1, 1024), 0);
    for rows in reader.with_batch_size(batch_rows as usize).build()? {
        let mut rows = conform(&rows?, schema)?;
        if has_lineage {
            rows = with_lineage(&rows, source.file.first_row_id.map(|first| first + done), source.sequence)?;
        }
        done += rows.num_rows() as i64;
        into.push(rows)?;
    }
    anyhow::ensure!(
        done.unsigned_abs() == source.file.rows,
        "it has {done} rows, and its manifest says {}",
        source.file.rows
    );
    Ok(())
}

/// Fills the last two columns with what the rows have inherited from their file so far, so that they keep it.
fn with_lineage(rows: &RecordBatch, first_id: Option<i64>, sequence: i64) -> anyhow::Result<RecordBatch> {
    let filled = |stored: &ArrayRef, inherited: &dyn Fn(i64) -> Option<i64>| -> ArrayRef {
        Arc::new(Int64Array::from_iter(
            stored.as_primitive::<Int64Type>().iter().zip(0..).map(|(own, row)| own.or(inherited(row))),
        ))
    };
    let mut columns = rows.columns().to_vec();
    if let [.., ids, sequences] = &mut columns[..] {
        (*ids, *sequences) =
            (filled(ids, &|row| Some(first_id? + row)), filled(sequences, &|_| first_id.map(|_| sequence)));
    }
    Ok(RecordBatch::try_new(rows.schema(), columns)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes in each group. A file's sequence number is its place.
    fn planned(sizes: &[u64], latest_deletes: Option<i64>) -> Vec<Vec<u64>> {
        let entry = |(bytes, sequence): (&u64, i64)| {
            let mut entry = Entry::added(TableFile::default());
            (entry.file.bytes, entry.sequence) = (*bytes, sequence);
            entry
        };
        let groups = plan(&Vec::from_iter(sizes.iter().zip(0..).map(entry)), latest_deletes, 1000);
        groups.iter().map(|group| group.iter().map(|index| sizes[*index]).collect()).collect()
    }

    #[test]
    fn small_files_are_joined_to_their_like_up_to_the_target_and_never_under_deletes() {
        assert_eq!(planned(&[200, 3, 1, 2, 1], None), [[3, 1, 2, 1]]);
        assert_eq!(planned(&[900, 1, 1, 1], None), [[0; 0]; 0]);
        assert_eq!(planned(&[200; 12], None), [[200; 5]; 2]);
        assert_eq!(planned(&[1, 2, 3, 4, 5, 6], Some(1)), [[3, 4, 5, 6]]);
    }
}
