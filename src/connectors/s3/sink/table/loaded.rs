//! A table as its catalog gave it, and what that says of this pipeline. No I/O.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use iceberg::spec::{Snapshot, SnapshotReference, TableMetadata};
use serde::Deserialize;
use serde_json::{Value, json};

use super::protocol::{Mark, ROLLBACK_SIGN};
use crate::format::without_panic;
use crate::model::{Problem, ProblemReason, ShardId, short_digest};

/// The names under which one pipeline keeps things in tables.
pub(super) struct Names {
    /// What its properties start with.
    start: String,
    /// What the names of its files start with.
    pub(super) signature: String,
}

impl Names {
    pub(super) fn new(id: &str) -> Arc<Self> {
        Arc::new(Self { start: format!("penstock.{id}."), signature: format!("penstock-{}-", short_digest(id)) })
    }

    pub(super) fn mark(&self, shard: ShardId) -> String {
        format!("{}{shard}", self.start)
    }

    pub(super) fn created(&self) -> String {
        format!("{}created", self.start)
    }

    /// Has the sequence number of the latest of its snapshots that a rollback has dropped.
    fn rolled_back(&self) -> String {
        format!("{}rolled-back", self.start)
    }

    pub(super) fn is_own(&self, location: &str) -> bool {
        location.rsplit('/').next().is_some_and(|name| name.starts_with(&self.signature))
    }
}

/// A mark as a table has it, with the snapshot that set it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct PlacedMark {
    pub(super) mark: Mark,
    pub(super) sequence: i64,
    pub(super) snapshot: i64,
}

impl PlacedMark {
    fn parse(text: &str) -> Option<Self> {
        let [epoch, number, origin, sequence, snapshot] = Vec::from_iter(text.split('/'))[..] else { return None };
        let mark = Mark { epoch: epoch.parse().ok()?, number: number.parse().ok()?, origin: origin.to_owned() };
        Some(Self { mark, sequence: sequence.parse().ok()?, snapshot: snapshot.parse().ok()? })
    }

    pub(super) fn text(&self) -> String {
        let Self { mark: Mark { epoch, number, origin }, sequence, snapshot } = self;
        format!("{epoch}/{number}/{origin}/{sequence}/{snapshot}")
    }
}

pub(super) struct LoadedTable {
    pub(super) name: String,
    pub(super) names: Arc<Names>,
    pub(super) metadata: TableMetadata,
    /// Its tags and branches.
    pub(super) refs: HashMap<String, SnapshotReference>,
}

impl LoadedTable {
    pub(super) fn parse(name: &str, names: &Arc<Names>, metadata: &str) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        struct Refs {
            refs: Option<HashMap<String, SnapshotReference>>,
        }
        let parse = || Ok((serde_json::from_str(metadata)?, serde_json::from_str::<Refs>(metadata)?));
        let parsed =
            without_panic(parse).and_then(|parsed: serde_json::Result<_>| parsed.map_err(|error| error.to_string()));
        let (metadata, Refs { refs }) =
            parsed.map_err(|cause| unusable(name, format!("its metadata cannot be read: {cause:.300}")))?;
        Ok(Self { name: name.to_owned(), names: Arc::clone(names), metadata, refs: refs.unwrap_or_default() })
    }

    pub(super) fn property(&self, name: &str) -> Option<&str> {
        self.metadata.properties().get(name).map(String::as_str)
    }

    pub(super) fn is_created_here(&self) -> bool {
        self.property(&self.names.created()).is_some()
    }

    /// For `data` or `metadata`, with a slash at its end.
    pub(super) fn directory(&self, kind: &str) -> String {
        match self.property(&format!("write.{kind}.path")) {
            Some(path) => format!("{}/", path.trim_end_matches('/')),
            None => format!("{}/{kind}/", self.metadata.location().trim_end_matches('/')),
        }
    }

    /// A snapshot and those before it, as far as they have not expired.
    pub(super) fn ancestors(&self, from: Option<i64>) -> impl Iterator<Item = &Snapshot> {
        let by_id = |id: Option<i64>| self.metadata.snapshot_by_id(id?).map(Arc::as_ref);
        std::iter::successors(by_id(from), move |child| by_id(child.parent_snapshot_id()))
            .take(self.metadata.snapshots().len())
    }

    pub(super) fn marks(&self) -> BTreeMap<ShardId, PlacedMark> {
        let mark = |(key, text): (&String, &String)| {
            Some((ShardId(key.strip_prefix(&self.names.start)?.parse().ok()?), PlacedMark::parse(text)?))
        };
        self.metadata.properties().iter().filter_map(mark).collect()
    }

    /// A mark that a snapshot's summary has, and that the properties lack.
    pub(super) fn dropped_mark(&self, shard: ShardId) -> Option<PlacedMark> {
        let key = self.names.mark(shard);
        let kept = self.property(&key).and_then(PlacedMark::parse).map_or(0, |kept| kept.sequence);
        let later = self
            .ancestors(self.metadata.current_snapshot_id())
            .take_while(|snapshot| snapshot.sequence_number() > kept);
        later.filter_map(|snapshot| PlacedMark::parse(snapshot.summary().additional_properties.get(&key)?)).next()
    }

    /// Whether `main` is seen to have left the snapshot out. Where expiry has taken the evidence, it is not.
    fn has_dropped(&self, placed: &PlacedMark) -> bool {
        let mut oldest = None;
        for snapshot in self.ancestors(self.metadata.current_snapshot_id()) {
            if snapshot.sequence_number() <= placed.sequence {
                return snapshot.snapshot_id() != placed.snapshot;
            }
            oldest = Some(snapshot);
        }
        oldest.is_none_or(|root| root.parent_snapshot_id().is_none() && self.is_replacement(root, placed))
    }

    /// A replacement begins a new line. Some catalogs' expiry also leaves no parent, but it spares an older snapshot only
    /// for a ref, and leaves a gap after that.
    fn is_replacement(&self, root: &Snapshot, placed: &PlacedMark) -> bool {
        let needs_it =
            |it: &SnapshotReference| self.ancestors(Some(it.snapshot_id)).any(|it| it.snapshot_id() == placed.snapshot);
        let span = placed.sequence..root.sequence_number();
        let kept = self.metadata.snapshots().filter(|it| span.contains(&it.sequence_number())).count() as u64;
        self.metadata.snapshot_by_id(placed.snapshot).is_some()
            && (kept == span.end.abs_diff(span.start) || !self.refs.values().any(needs_it))
    }

    fn noted_rollback(&self) -> Option<i64> {
        self.property(&self.names.rolled_back())?.parse().ok()
    }

    fn rolled_back(&self) -> Option<i64> {
        let seen = self.marks().values().filter(|placed| self.has_dropped(placed)).map(|placed| placed.sequence).max();
        seen.max(self.noted_rollback())
    }

    /// Whether only its snapshots show a rollback, which a person may yet undo.
    pub(super) fn has_open_rollback(&self) -> bool {
        self.rolled_back() != self.noted_rollback()
    }

    /// It changes when the table is created again, and when a rollback drops one of this pipeline's snapshots.
    pub(super) fn id(&self) -> String {
        let uuid = self.metadata.uuid();
        self.rolled_back().map_or_else(|| uuid.to_string(), |sequence| format!("{uuid}{ROLLBACK_SIGN}{sequence}"))
    }

    /// Sets a mark. The one that it replaces may be all that shows a rollback, so that is noted with it.
    pub(super) fn marking(&self, shard: ShardId, placed: &PlacedMark) -> Value {
        let rollback = self.rolled_back().map(|sequence| (self.names.rolled_back(), sequence.to_string()));
        let updates = BTreeMap::from_iter(rollback.into_iter().chain([(self.names.mark(shard), placed.text())]));
        json!({"action": "set-properties", "updates": updates})
    }

    /// That it is this table, and that `main` has not moved.
    pub(super) fn requirements(&self) -> Vec<Value> {
        vec![
            json!({"type": "assert-table-uuid", "uuid": self.metadata.uuid().to_string()}),
            json!({"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": self.metadata.current_snapshot_id()}),
        ]
    }
}

pub(super) fn unusable(table: &str, cause: impl std::fmt::Display) -> Problem {
    Problem::new(ProblemReason::RequestRefused, format!("table {table}: {cause}"))
}
