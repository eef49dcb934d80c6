//! A restore's place in one partition's directory, as its checkpoint has it. No I/O.
//!
//! Files overlap after a rewind or another writer, so they are merged by offset, in a sweep. Two records with one offset are
//! a repeat if they are alike. If not, the log was truncated in between, and the later files wait for a sweep of their own.

use serde::{Deserialize, Serialize};

use super::super::position::{OpenObject, Passed, Position};
use super::directory_and_name;

/// The order in which a sweep begins files: their first offset, and their name.
pub(super) type Rank = (i64, String);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Merge {
    /// Those before it are done with.
    pub(crate) directory: String,
    /// Those that have been planned and not ended. The last is under way.
    pub(super) sweeps: Vec<Sweep>,
    /// The least name that no sweep has been planned for, unless all have been.
    pub(super) rest: Option<String>,
    /// What a reader in key order had restored before the merge took over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) floor: Option<Passed>,
    /// Where earlier sweeps have ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) swept: Vec<Passed>,
    /// Its chains have been checked.
    pub(super) is_proven: bool,
    /// A missing file has been skipped, here or in an earlier directory.
    pub(super) has_skipped: bool,
}

/// One pass, by rising offsets, over the files whose names lie in a range.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Sweep {
    pub(super) from: String,
    pub(super) to: Option<String>,
    /// Whether the names sort as the ranks do.
    pub(super) is_ordered: bool,
    pub(super) begun: Option<Rank>,
    /// The files that are open beside the position's own. Their counts may lag it, by records that were repeats.
    pub(super) waiting: Vec<OpenObject>,
}

impl Merge {
    pub(super) fn enter(directory: &str, has_skipped: bool) -> Self {
        Self { directory: directory.to_owned(), rest: Some(String::new()), has_skipped, ..Self::default() }
    }

    /// For a position that has only a cursor and an open file, as one has that was reached in key order.
    pub(super) fn adopt(position: &mut Position) {
        let latest = position.open.as_ref().map(|open| &open.key).or(position.cursor.as_ref());
        let Some(latest) = latest.filter(|_| position.merge.is_none()) else { return };
        let directory = directory_and_name(latest).0;
        let done = position.cursor.as_deref().map(directory_and_name).filter(|(other, _)| *other == directory);
        let rest = done.map(|(_, name)| format!("{name}\0")).unwrap_or_default();
        position.merge = Some(Self {
            rest: Some(rest),
            floor: position.passed.clone(),
            is_proven: true,
            ..Self::enter(directory, false)
        });
        position.open = None;
    }

    /// Leaves the present sweep's files from `name` on to a later one. Those that are open are `waiting`.
    pub(super) fn defer(&mut self, name: &str, waiting: Vec<OpenObject>) {
        let Some(mut present) = self.sweeps.pop() else { return };
        let later = Sweep { from: name.to_owned(), waiting, ..present.clone() };
        present.to = Some(name.to_owned());
        self.sweeps.extend([later, present]);
    }
}
