//! Merges this pipeline's small manifests, and joins the small files in them, in one snapshot that changes no row.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use iceberg::spec::{ManifestContentType, ManifestFile, ManifestStatus, Operation};
use tracing::debug;

use super::super::super::layout::Layout;
use super::super::loaded::LoadedTable;
use super::super::protocol::Catalog;
use super::super::snapshots::{Change, Entry, current_manifests, has_live_files, live_entries};
use super::super::tables::{KnownTable, Tables};
use super::compaction;
use crate::model::Problem;

const FEWEST_MANIFESTS: usize = 8;
/// A manifest takes about twenty times its size in memory while it is read.
const SMALL_MANIFEST_BYTES: i64 = 512 << 10;
const MERGED_MANIFEST_BYTES: i64 = 2 << 20;
const MOST_MANIFESTS: usize = 200;
const MOST_ATTEMPTS: u32 = 6;

pub(super) async fn rewrite(
    tables: &Tables,
    known: &KnownTable,
    table: &Arc<LoadedTable>,
    sizes: &Layout,
) -> Result<(), Problem> {
    let all = current_manifests(table, &known.storage).await?;
    let merged = choose(table, &all);
    if merged.is_empty() {
        return Ok(());
    }
    let mut entries = Vec::new();
    for manifest in &merged {
        entries.extend(live_entries(table, &known.storage, manifest).await?);
    }
    entries.iter_mut().for_each(|entry| entry.status = ManifestStatus::Existing);
    let (mut joined, mut failure) = (Vec::new(), None);
    for group in compaction::plan(&entries, latest_deletes(&all), sizes.target_bytes as u64) {
        let sources = Vec::from_iter(group.iter().map(|index| entries[*index].clone()));
        match compaction::join(table, &known.storage, &sources, sizes).await {
            Ok(file) => joined.push(Entry::added(file)),
            // The manifests are merged all the same.
            Err(problem) => {
                failure = Some(problem);
                break;
            }
        }
        group.into_iter().for_each(|index| entries[index].status = ManifestStatus::Deleted);
    }
    let oldest_joined =
        entries.iter().filter(|entry| entry.status == ManifestStatus::Deleted).map(|entry| entry.sequence).min();
    entries.extend(joined.iter().cloned());
    let change = Change::write(Operation::Replace, &entries, table, &known.storage).await?;
    let replaced = BTreeSet::from_iter(merged.iter().map(|manifest| manifest.manifest_path.as_str()));
    if commit(tables, known, (table, &change), &replaced, oldest_joined).await? == Outcome::NeverSent {
        for location in joined.iter().map(|entry| entry.file.location.as_str()).chain(change.manifest_locations()) {
            known.storage.delete(location).await?;
        }
    }
    failure.map_or(Ok(()), Err)
}

/// Delete files apply to no data file with a higher sequence number than this.
fn latest_deletes(all: &[ManifestFile]) -> Option<i64> {
    all.iter()
        .filter(|it| it.content == ManifestContentType::Deletes && has_live_files(it))
        .map(|it| it.sequence_number)
        .max()
}

/// Small manifests of this pipeline's that share a partition spec, if there are enough.
fn choose<'a>(table: &LoadedTable, all: &'a [ManifestFile]) -> Vec<&'a ManifestFile> {
    let mut by_spec = BTreeMap::<i32, Vec<&ManifestFile>>::new();
    for manifest in
        all.iter().filter(|it| table.names.is_own(&it.manifest_path) && it.manifest_length < SMALL_MANIFEST_BYTES)
    {
        by_spec.entry(manifest.partition_spec_id).or_default().push(manifest);
    }
    let (small, mut bytes) =
        (by_spec.into_values().find(|small| small.len() >= FEWEST_MANIFESTS).unwrap_or_default(), 0);
    let fits = |manifest: &&ManifestFile| {
        bytes += manifest.manifest_length;
        bytes <= MERGED_MANIFEST_BYTES
    };
    small.into_iter().take(MOST_MANIFESTS).take_while(fits).collect()
}

#[derive(PartialEq)]
enum Outcome {
    Sent,
    /// Another engine was first, so no snapshot can name the new files.
    NeverSent,
}

/// A manifest never changes, so while the table has all of the `replaced` ones, it has their files too.
async fn commit(
    tables: &Tables,
    known: &KnownTable,
    (basis, change): (&LoadedTable, &Change),
    replaced: &BTreeSet<&str>,
    oldest_joined: Option<i64>,
) -> Result<Outcome, Problem> {
    let mut failure = None;
    for attempt in 0..MOST_ATTEMPTS {
        let _turn = tables.turn(&known.name, attempt).await;
        let outcome = if attempt == 0 { Outcome::NeverSent } else { Outcome::Sent };
        let is_the_same = |now: &Arc<LoadedTable>| {
            now.id() == basis.id() && now.metadata.format_version() == basis.metadata.format_version()
        };
        let Some(table) = tables.load(known).await?.filter(is_the_same) else { return Ok(outcome) };
        let mut kept = current_manifests(&table, &known.storage).await?;
        let has_new_deletes = oldest_joined.is_some() && latest_deletes(&kept) >= oldest_joined;
        if kept.extract_if(.., |manifest| replaced.contains(manifest.manifest_path.as_str())).count() < replaced.len()
            || has_new_deletes
        {
            return Ok(outcome);
        }
        let updates = change.stage(&table, &known.storage, kept).await?;
        failure = tables.catalog.commit(&known.name, table.requirements().into(), updates.into()).await.err();
        if failure.as_ref().is_none_or(|problem| !problem.reason.is_outage()) {
            break;
        }
    }
    debug!("merging {} manifests of table {}: {failure:?}", replaced.len(), known.name);
    failure.map_or(Ok(Outcome::Sent), Err)
}
