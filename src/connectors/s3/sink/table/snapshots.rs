//! Reads and writes a table's manifests, and makes its next snapshot.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use futures::executor::block_on;
use iceberg::TableUpdate;
use iceberg::io::FileIO;
use iceberg::spec::{
    FormatVersion, MAIN_BRANCH, Manifest, ManifestFile, ManifestList, ManifestListWriter, ManifestStatus,
    ManifestWriterBuilder, Operation, PartitionSpec, Snapshot, SnapshotReference, SnapshotRetention, Summary,
};
use serde_json::{Value, json};

use super::super::protocol::nonce;
use super::data_file::TableFile;
use super::loaded::{LoadedTable, unusable};
use super::storage::Storage;
use crate::format::without_panic;
use crate::model::Problem;

/// The library writes only through its own storage, so it is given one in memory.
const SCRATCH: &str = "memory:///scratch";

/// A data file in a manifest.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) status: ManifestStatus,
    pub(super) file: TableFile,
    /// The snapshot that added it, and its two sequence numbers. A new file inherits them instead.
    snapshot: i64,
    pub(super) sequence: i64,
    file_sequence: i64,
}

impl Entry {
    pub(super) fn added(file: TableFile) -> Self {
        Self { status: ManifestStatus::Added, file, snapshot: -1, sequence: -1, file_sequence: -1 }
    }
}

/// Runs the library on a table's files, which anyone may have written.
fn guarded<T>(table: &LoadedTable, doing: &str, work: impl FnOnce() -> anyhow::Result<T>) -> Result<T, Problem> {
    let outcome =
        tokio::task::block_in_place(|| without_panic(work)).and_then(|done| done.map_err(|error| error.to_string()));
    outcome.map_err(|cause| unusable(&table.name, format!("{doing}: {cause:.300}")))
}

pub(super) async fn manifests(
    table: &LoadedTable,
    storage: &Storage,
    snapshot: Option<&Snapshot>,
) -> Result<Vec<ManifestFile>, Problem> {
    let Some(location) = snapshot.map(Snapshot::manifest_list) else { return Ok(Vec::new()) };
    let bytes = storage.get(location).await?;
    guarded(table, &format!("reading {location}"), || {
        Ok(ManifestList::parse_with_version(&bytes, table.metadata.format_version())?
            .consume_entries()
            .into_iter()
            .collect())
    })
}

pub(super) async fn current_manifests(table: &LoadedTable, storage: &Storage) -> Result<Vec<ManifestFile>, Problem> {
    manifests(table, storage, table.metadata.current_snapshot().map(AsRef::as_ref)).await
}

/// Those of the files that are in the table.
pub(super) async fn live_entries(
    table: &LoadedTable,
    storage: &Storage,
    manifest: &ManifestFile,
) -> Result<impl Iterator<Item = Entry> + use<>, Problem> {
    Ok(entries(table, storage, manifest).await?.into_iter().filter(|entry| entry.status != ManifestStatus::Deleted))
}

/// With all that they inherit from the manifest.
pub(super) async fn entries(
    table: &LoadedTable,
    storage: &Storage,
    manifest: &ManifestFile,
) -> Result<Vec<Entry>, Problem> {
    let bytes = storage.get(&manifest.manifest_path).await?;
    let parsed = guarded(table, &format!("reading {}", manifest.manifest_path), || Ok(Manifest::parse_avro(&bytes)?))?;
    let mut next_row_id = manifest.first_row_id.map(u64::cast_signed);
    let entries = parsed.entries().iter().map(|entry| {
        let mut file = TableFile::of(entry.data_file(), manifest.partition_spec_id);
        if entry.is_alive() && file.first_row_id.is_none() {
            file.first_row_id = next_row_id;
            next_row_id = next_row_id.map(|id| id.saturating_add_unsigned(file.rows));
        }
        Entry {
            status: entry.status,
            file,
            snapshot: entry.snapshot_id.unwrap_or(manifest.added_snapshot_id),
            sequence: entry.sequence_number.unwrap_or(manifest.sequence_number),
            file_sequence: entry.file_sequence_number.unwrap_or(manifest.sequence_number),
        }
    });
    Ok(entries.collect())
}

pub(super) fn has_live_files(manifest: &ManifestFile) -> bool {
    manifest.has_added_files() || manifest.has_existing_files()
}

/// What a snapshot changes.
pub(super) struct Change {
    pub(super) snapshot_id: i64,
    operation: Operation,
    manifests: Vec<ManifestFile>,
    /// The files, rows and bytes that it adds, and those that it removes.
    counts: [[u64; 3]; 2],
    pub(super) notes: HashMap<String, String>,
}

impl Change {
    pub(super) fn new(operation: Operation, entries: &[Entry]) -> Self {
        let count = |status| {
            let files = entries.iter().filter(|entry| entry.status == status).map(|entry| &entry.file);
            files.fold([0; 3], |[files, rows, bytes], file| [files + 1, rows + file.rows, bytes + file.bytes])
        };
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        let counts = [ManifestStatus::Added, ManifestStatus::Deleted].map(count);
        Self {
            snapshot_id: ((high ^ low) >> 1).cast_signed(),
            operation,
            manifests: Vec::new(),
            counts,
            notes: HashMap::new(),
        }
    }

    /// Stores a manifest for each partition spec that the entries have.
    pub(super) async fn write(
        operation: Operation,
        entries: &[Entry],
        table: &LoadedTable,
        storage: &Storage,
    ) -> Result<Self, Problem> {
        let (mut change, mut by_spec) = (Self::new(operation, entries), BTreeMap::<i32, Vec<&Entry>>::new());
        entries.iter().for_each(|entry| by_spec.entry(entry.file.spec_id).or_default().push(entry));
        for (spec_id, entries) in by_spec {
            let (mut manifest, bytes) =
                guarded(table, "writing a manifest", || block_on(change.encode(table, spec_id, &entries)))?;
            manifest.manifest_path =
                format!("{}{}{}-m.avro", table.directory("metadata"), table.names.signature, nonce());
            storage.put(&manifest.manifest_path, bytes).await?;
            change.manifests.push(manifest);
        }
        Ok(change)
    }

    async fn encode(
        &self,
        table: &LoadedTable,
        spec_id: i32,
        entries: &[&Entry],
    ) -> anyhow::Result<(ManifestFile, Bytes)> {
        let (metadata, scratch) = (&table.metadata, FileIO::new_with_memory());
        let spec = with_avro_names(
            metadata
                .partition_spec_by_id(spec_id)
                .ok_or_else(|| anyhow::anyhow!("partition spec {spec_id} has gone"))?,
        )?;
        // An old spec may name a column that has been dropped.
        let mut schemas = [metadata.current_schema()].into_iter().chain(metadata.schemas_iter());
        let (schema, partition) = (schemas.find_map(|schema| Some((schema, spec.partition_type(schema).ok()?))))
            .ok_or_else(|| anyhow::anyhow!("no schema suits partition spec {spec_id}"))?;
        let builder =
            ManifestWriterBuilder::new(scratch.new_output(SCRATCH)?, Some(self.snapshot_id), schema.clone(), spec);
        let mut writer = if metadata.format_version() >= FormatVersion::V3 {
            builder.build_v3_data()
        } else {
            builder.build_v2_data()
        };
        for Entry { status, file, snapshot, sequence, file_sequence } in entries {
            let file = file.to_data_file(schema, &partition).map_err(anyhow::Error::msg)?;
            match status {
                ManifestStatus::Added => writer.add_file(file, -1)?,
                ManifestStatus::Existing => {
                    writer.add_existing_file(file, *snapshot, *sequence, Some(*file_sequence))?
                }
                ManifestStatus::Deleted => writer.add_delete_file(file, *sequence, Some(*file_sequence))?,
            }
        }
        Ok((writer.write_manifest_file().await?, scratch.new_input(SCRATCH)?.read().await?))
    }

    /// Stores the list of its manifests and the `kept` ones, and gives the updates that make it the head of `main`.
    pub(super) async fn stage(
        &self,
        table: &LoadedTable,
        storage: &Storage,
        kept: Vec<ManifestFile>,
    ) -> Result<Vec<Value>, Problem> {
        let all = self.manifests.iter().cloned().chain(kept.into_iter().filter(has_live_files));
        let (bytes, next_row_id) =
            guarded(table, "writing a manifest list", || block_on(self.encode_list(table, all)))?;
        let location = self.list_location(table);
        storage.put(&location, bytes).await?;
        let updates = self.updates(table, location, next_row_id, jiff::Timestamp::now().as_millisecond());
        Ok(updates.iter().map(|update| json!(update)).collect())
    }

    pub(super) fn manifest_locations(&self) -> impl Iterator<Item = &str> {
        self.manifests.iter().map(|manifest| manifest.manifest_path.as_str())
    }

    pub(super) fn list_location(&self, table: &LoadedTable) -> String {
        format!("{}snap-{}-{}.avro", table.directory("metadata"), self.snapshot_id, nonce())
    }

    async fn encode_list(
        &self,
        table: &LoadedTable,
        all: impl Iterator<Item = ManifestFile>,
    ) -> anyhow::Result<(Bytes, Option<u64>)> {
        let (metadata, scratch) = (&table.metadata, FileIO::new_with_memory());
        let (output, parent, sequence) = (
            scratch.new_output(SCRATCH)?.writer().await?,
            metadata.current_snapshot_id(),
            metadata.next_sequence_number(),
        );
        let mut writer = match metadata.format_version() >= FormatVersion::V3 {
            true => ManifestListWriter::v3(output, self.snapshot_id, parent, sequence, Some(metadata.next_row_id())),
            false => ManifestListWriter::v2(output, self.snapshot_id, parent, sequence),
        };
        writer.add_manifests(all)?;
        let next_row_id = writer.next_row_id();
        writer.close().await?;
        Ok((scratch.new_input(SCRATCH)?.read().await?, next_row_id))
    }

    pub(super) fn updates(
        &self,
        table: &LoadedTable,
        list: String,
        next_row_id: Option<u64>,
        now_millis: i64,
    ) -> [TableUpdate; 2] {
        let (metadata, parent) = (&table.metadata, table.metadata.current_snapshot());
        let builder = Snapshot::builder()
            .with_snapshot_id(self.snapshot_id)
            .with_parent_snapshot_id(metadata.current_snapshot_id())
            .with_sequence_number(metadata.next_sequence_number())
            .with_timestamp_ms(now_millis.max(parent.map_or(0, |parent| parent.timestamp_ms())))
            .with_manifest_list(list)
            .with_summary(self.summary(parent.map(|parent| parent.summary())))
            .with_schema_id(metadata.current_schema_id());
        let snapshot = match next_row_id {
            Some(next) => builder.with_row_range(metadata.next_row_id(), next - metadata.next_row_id()).build(),
            None => builder.build(),
        };
        let retention = table
            .refs
            .get(MAIN_BRANCH)
            .map_or(SnapshotRetention::branch(None, None, None), |main| main.retention.clone());
        let reference = SnapshotReference::new(self.snapshot_id, retention);
        [
            TableUpdate::AddSnapshot { snapshot },
            TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.to_owned(), reference },
        ]
    }

    /// A total that the parent lacks is unknown, and left out.
    fn summary(&self, parent: Option<&Summary>) -> Summary {
        const COUNTED: [[&str; 3]; 3] = [
            ["added-data-files", "deleted-data-files", "total-data-files"],
            ["added-records", "deleted-records", "total-records"],
            ["added-files-size", "removed-files-size", "total-files-size"],
        ];
        let before =
            |name: &str| parent.map_or(Some(0), |parent| parent.additional_properties.get(name)?.parse::<u64>().ok());
        let mut counts = Vec::from(
            ["total-delete-files", "total-position-deletes", "total-equality-deletes"].map(|name| (name, before(name))),
        );
        for (index, [added_name, removed_name, total_name]) in COUNTED.into_iter().enumerate() {
            let [added, removed] = self.counts.map(|counts| counts[index]);
            counts.extend(
                [(added_name, added), (removed_name, removed)]
                    .map(|(name, count)| (name, (count > 0).then_some(count))),
            );
            counts.push((
                total_name,
                before(total_name).and_then(|total| total.checked_add(added)?.checked_sub(removed)),
            ));
        }
        let counts = counts.into_iter().filter_map(|(name, count)| Some((name.to_owned(), count?.to_string())));
        Summary { operation: self.operation.clone(), additional_properties: counts.chain(self.notes.clone()).collect() }
    }
}

/// The library puts a partition field's name in an Avro schema as it is. This escapes it as Iceberg's Java library does.
fn with_avro_names(spec: &PartitionSpec) -> serde_json::Result<PartitionSpec> {
    let mut renamed = json!(spec);
    for (index, field) in spec.fields().iter().enumerate() {
        let letters = field.name.char_indices().map(|(place, letter)| match letter {
            '0'..='9' if place == 0 => format!("_{letter}"),
            'a'..='z' | 'A'..='Z' | '0'..='9' | '_' => letter.to_string(),
            _ => format!("_x{:X}", u32::from(letter)),
        });
        renamed["fields"][index]["name"] = letters.collect::<String>().into();
    }
    serde_json::from_value(renamed)
}
