//! Writes one data file, straight to its place in a table.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use iceberg::spec::FormatVersion;
use tokio::runtime::Handle;

use super::super::file::{StagedFile, UploadTask};
use super::super::protocol::nonce;
use super::arrays::arrow_fields;
use super::data_file::{PartitionValues, TableFile};
use super::loaded::{LoadedTable, unusable};
use super::partitions::Partitioner;
use super::schema::columns_of;
use super::storage::Storage;
use crate::api::FileCompression;
use crate::format::parquet::ParquetEncoder;
use crate::model::{Column, ColumnType, Problem, ProblemReason, Table, short_digest};

/// How rows become files of a table, for as long as its schema and its partition spec stay the same.
pub(super) struct FileLayout {
    pub(super) table: Arc<LoadedTable>,
    pub(super) table_id: String,
    pub(super) columns: Arc<Table>,
    pub(super) arrow: SchemaRef,
    pub(super) partitioner: Partitioner,
    storage: Arc<Storage>,
}

impl FileLayout {
    /// Differs for tables whose rows cannot share a file.
    pub(super) fn version_of(table: &LoadedTable) -> String {
        let (schema, spec) = (table.metadata.current_schema_id(), table.metadata.default_partition_spec_id());
        let mut settings =
            Vec::from_iter(table.metadata.properties().iter().filter(|(name, _)| name.starts_with("write.")));
        settings.sort();
        format!(
            "{}/{schema}/{spec}/{}",
            table.id(),
            short_digest(format!("{} {settings:?}", table.metadata.location()))
        )
    }

    /// For one of the table's partition specs.
    pub(super) fn new(table: &Arc<LoadedTable>, storage: &Arc<Storage>, spec_id: i32) -> Result<Self, Problem> {
        let (metadata, refuse) = (&table.metadata, |cause: &str| unusable(&table.name, cause));
        if metadata.format_version() == FormatVersion::V1 {
            return Err(refuse("it has format version 1. Set its property format-version to 2"));
        }
        if table.property("encryption.key-id").is_some() {
            return Err(refuse("it is encrypted by Iceberg, which Penstock cannot write"));
        }
        storage.locate(&table.directory("data")).map_err(|problem| refuse(&problem.message))?;
        let (schema, spec) = (metadata.current_schema(), metadata.partition_spec_by_id(spec_id));
        let (fields, spec) =
            (arrow_fields(schema.as_struct()), spec.ok_or_else(|| refuse("it lacks a partition spec"))?);
        let mut columns = columns_of(schema.as_struct());
        // No column may take the name of a partition field.
        for field in metadata.partition_specs_iter().flat_map(|spec| spec.fields()) {
            if schema.field_id_by_name(&field.name).is_none() && columns.iter().all(|column| column.name != field.name)
            {
                columns.push(Column::new(&field.name, ColumnType::Unwritable));
            }
        }
        Ok(Self {
            table: Arc::clone(table),
            table_id: table.id(),
            columns: Arc::new(Table { version: Self::version_of(table), columns }),
            partitioner: Partitioner::new(spec, schema, &fields).map_err(|cause| refuse(&cause))?,
            arrow: Arc::new(Schema::new(fields)),
            storage: Arc::clone(storage),
        })
    }
}

pub(super) struct OpenTableFile {
    pub(super) layout: Arc<FileLayout>,
    facts: TableFile,
    encoder: ParquetEncoder,
    staged: StagedFile,
}

impl OpenTableFile {
    pub(super) fn new(
        layout: &Arc<FileLayout>,
        partition: PartitionValues,
        row_group_bytes: usize,
        runtime: &Handle,
    ) -> Result<Self, Problem> {
        let FileLayout { table, partitioner, storage, .. } = &**layout;
        let name = format!("{}{}-{}.parquet", table.names.signature, jiff::Timestamp::now().as_millisecond(), nonce());
        let location = format!("{}{}{name}", table.directory("data"), partitioner.directory(&partition));
        let compression = match table.property("write.parquet.compression-codec").map(str::to_lowercase).as_deref() {
            Some("uncompressed") => FileCompression::None,
            Some("gzip") => FileCompression::Gzip,
            Some("snappy") => FileCompression::Snappy,
            _ => FileCompression::Zstd,
        };
        let (staging, key) = storage.locate(&location)?;
        Ok(Self {
            layout: Arc::clone(layout),
            facts: TableFile::new(location, partitioner.spec_id, partition),
            encoder: ParquetEncoder::new(compression, row_group_bytes),
            staged: StagedFile::new(&staging, runtime, key, FileCompression::None),
        })
    }

    pub(super) fn push(&mut self, rows: RecordBatch) -> Result<(), Problem> {
        self.facts.count_nans(rows.schema().fields(), rows.columns());
        self.staged.append(&self.encoder.push(rows).map_err(|error| unwritable(&self.layout, error))?)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.staged.memory_bytes() + self.encoder.memory_bytes()
    }

    /// Whether it should be closed now. That is also what reports a failed upload.
    pub(super) fn is_full(&self, target_bytes: usize) -> bool {
        self.staged.stored_bytes() + self.encoder.unwritten_bytes() >= target_bytes || self.staged.has_failed()
    }

    pub(super) fn close(self) -> Result<(TableFile, UploadTask), Problem> {
        let Self { layout, mut facts, encoder, mut staged } = self;
        let (rest, row_groups) = encoder.finish_with_row_groups().map_err(|error| unwritable(&layout, error))?;
        staged.append(&rest)?;
        facts.bytes = staged.stored_bytes() as u64;
        facts.measure(&row_groups, layout.table.metadata.current_schema(), layout.table.metadata.properties());
        Ok((facts, staged.close()?))
    }
}

pub(super) fn unwritable(layout: &FileLayout, cause: impl std::fmt::Display) -> Problem {
    Problem::new(ProblemReason::Retrying, format!("table {}: cannot write a Parquet file: {cause}", layout.table.name))
}
