//! Expires snapshots by the table's own policy, and deletes the files that only they had.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{ManifestContentType, ManifestFile, ManifestStatus, Snapshot, SnapshotRetention};
use serde_json::json;

use super::super::loaded::LoadedTable;
use super::super::snapshots::{entries, has_live_files, live_entries, manifests};
use super::super::storage::Storage;
use super::super::tables::{KnownTable, Tables};
use crate::model::Problem;

/// Iceberg's default.
const USUAL_AGE_MILLIS: i64 = 5 * 86_400_000;
/// Expiry reads the table's manifests, so it waits until this fraction of the snapshots is due.
const SHARE_DUE: usize = 20;
const MOST_AT_ONCE: usize = 1000;
const CONCURRENT_DELETES: usize = 8;

/// The snapshots to expire now, oldest first. No tag or branch is ever removed.
pub(in super::super) fn due(table: &LoadedTable, now_millis: i64) -> Vec<i64> {
    // A policy that cannot be read keeps everything.
    let number =
        |name: &str, usual: i64| table.property(name).map_or(usual, |text| text.trim().parse().unwrap_or(i64::MAX));
    let (usual_age, usual_count) = (
        number("history.expire.max-snapshot-age-ms", USUAL_AGE_MILLIS),
        number("history.expire.min-snapshots-to-keep", 1),
    );
    if table.has_open_rollback() || table.property("gc.enabled").is_some_and(|text| !text.eq_ignore_ascii_case("true"))
    {
        return Vec::new();
    }
    let is_young = |snapshot: &Snapshot, age: i64| snapshot.timestamp_ms() >= now_millis.saturating_sub(age);
    let (mut kept, mut in_branches) = (BTreeSet::from_iter(table.metadata.current_snapshot_id()), BTreeSet::new());
    for reference in table.refs.values() {
        kept.insert(reference.snapshot_id);
        let SnapshotRetention::Branch { min_snapshots_to_keep, max_snapshot_age_ms, .. } = reference.retention else {
            continue;
        };
        let (count, age) =
            (min_snapshots_to_keep.map_or(usual_count, i64::from), max_snapshot_age_ms.unwrap_or(usual_age));
        let line = || table.ancestors(Some(reference.snapshot_id));
        kept.extend(
            line()
                .zip(0..)
                .take_while(|(snapshot, place)| *place < count || is_young(snapshot, age))
                .map(|(it, _)| it.snapshot_id()),
        );
        in_branches.extend(line().map(Snapshot::snapshot_id));
    }
    let is_kept = |it: &Snapshot| {
        kept.contains(&it.snapshot_id()) || (!in_branches.contains(&it.snapshot_id()) && is_young(it, usual_age))
    };
    let due = BTreeSet::from_iter(
        table.metadata.snapshots().filter(|it| !is_kept(it)).map(|it| (it.sequence_number(), it.snapshot_id())),
    );
    let is_worth_it = due.len() >= MOST_AT_ONCE.min(table.metadata.snapshots().len() / SHARE_DUE);
    due.into_iter().map(|(_, id)| id).take(if is_worth_it { MOST_AT_ONCE } else { 0 }).collect()
}

pub(super) async fn expire(tables: &Tables, known: &KnownTable) -> Result<(), Problem> {
    let now = jiff::Timestamp::now().as_millisecond();
    if known.last_loaded().is_none_or(|table| due(&table, now).is_empty()) {
        return Ok(());
    }
    let turn = known.turn.lock().await;
    let Some(before) = tables.load(known).await? else { return Ok(()) };
    let (ids, mut requirements) = (due(&before, now), before.requirements());
    if ids.is_empty() {
        return Ok(());
    }
    let others = before.refs.iter().filter(|(name, _)| *name != "main");
    requirements.extend(
        others.map(|(name, it)| json!({"type": "assert-ref-snapshot-id", "ref": name, "snapshot-id": it.snapshot_id})),
    );
    // A catalog on Iceberg before 1.9 takes only one in each update.
    let updates = ids.iter().map(|id| json!({"action": "remove-snapshots", "snapshot-ids": [id]}));
    tables.catalog.commit(&known.name, requirements.into(), updates.collect()).await?;
    drop(turn);
    let Some(after) = tables.load(known).await?.filter(|after| after.metadata.uuid() == before.metadata.uuid()) else {
        return Ok(());
    };
    let gone = ids.iter().filter(|id| after.metadata.snapshot_by_id(**id).is_none());
    let expired = Vec::from_iter(gone.filter_map(|id| before.metadata.snapshot_by_id(*id)).map(AsRef::as_ref));
    let unneeded = unneeded_files(&after, &known.storage, &expired).await?;
    // Files that were added from elsewhere may be another table's too.
    let homes = [
        format!("{}/", after.metadata.location().trim_end_matches('/')),
        after.directory("data"),
        after.directory("metadata"),
    ];
    let own = unneeded.iter().filter(|location| homes.iter().any(|home| location.starts_with(home)));
    let deletions = Vec::from_iter(own.map(|location| known.storage.delete(location)));
    stream::iter(deletions).buffer_unordered(CONCURRENT_DELETES).try_collect().await
}

/// The lists and manifests of the expired snapshots, and the data files that they removed, less all that the table still needs.
async fn unneeded_files(
    table: &LoadedTable,
    storage: &Storage,
    expired: &[&Snapshot],
) -> Result<BTreeSet<String>, Problem> {
    let (mut metadata, mut data) = (BTreeSet::new(), BTreeSet::new());
    for snapshot in expired {
        for manifest in manifests(table, storage, Some(snapshot)).await? {
            let is_its_own =
                manifest.added_snapshot_id == snapshot.snapshot_id() && manifest.content == ManifestContentType::Data;
            if is_its_own && manifest.has_deleted_files() {
                let removed = entries(table, storage, &manifest)
                    .await?
                    .into_iter()
                    .filter(|it| it.status == ManifestStatus::Deleted);
                data.extend(removed.map(|entry| entry.file.location));
            }
            metadata.insert(manifest.manifest_path);
        }
        metadata.insert(snapshot.manifest_list().to_owned());
    }
    let mut needed = BTreeMap::<String, ManifestFile>::new();
    for snapshot in neighbours(table, expired) {
        needed.extend(
            manifests(table, storage, Some(snapshot)).await?.into_iter().map(|it| (it.manifest_path.clone(), it)),
        );
    }
    for (location, manifest) in &needed {
        metadata.remove(location);
        if !data.is_empty() && manifest.content == ManifestContentType::Data && has_live_files(manifest) {
            live_entries(table, storage, manifest).await?.for_each(|entry| _ = data.remove(&entry.file.location));
        }
    }
    table.metadata.snapshots().for_each(|snapshot| _ = metadata.remove(snapshot.manifest_list()));
    Ok(&metadata | &data)
}

/// The snapshots that have all that the table shares with the expired ones. Any other has a file of theirs only from its
/// parent, or by adding it again, as a cherry-pick does.
fn neighbours<'a>(table: &'a LoadedTable, expired: &[&Snapshot]) -> impl Iterator<Item = &'a Snapshot> {
    let newest = expired.iter().map(|snapshot| snapshot.sequence_number()).max();
    let heads =
        BTreeSet::from_iter(table.refs.values().map(|it| it.snapshot_id).chain(table.metadata.current_snapshot_id()));
    table.metadata.snapshots().map(AsRef::as_ref).filter(move |snapshot: &&Snapshot| {
        heads.contains(&snapshot.snapshot_id())
            || Some(snapshot.sequence_number()) <= newest
            || snapshot.parent_snapshot_id().is_none_or(|parent| table.metadata.snapshot_by_id(parent).is_none())
            || snapshot.summary().additional_properties.contains_key("source-snapshot-id")
    })
}
