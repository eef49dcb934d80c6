//! The two ends between which schemas are copied. Each is a registry or a backup.

use std::collections::BTreeSet;

use async_trait::async_trait;

use crate::model::{Problem, SchemaId, SubjectVersion};

/// Versions that were deleted count too, as long as their ids are good: old records may have them.
#[async_trait]
pub(crate) trait SchemaSource: Send + Sync {
    async fn subjects(&self) -> Result<Vec<String>, Problem>;

    /// Empty if there is no such subject.
    async fn versions(&self, subject: &str) -> Result<BTreeSet<i32>, Problem>;

    async fn version(&self, subject: &str, version: i32) -> Result<Option<SubjectVersion>, Problem>;

    /// The subjects that have that schema. `None` if it exists under a kind of id that a copy would not have.
    async fn subjects_with(&self, id: SchemaId) -> Result<Option<BTreeSet<String>>, Problem>;
}

/// Whether a store has a version, under its id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Present,
    Absent,
    /// What it has instead, and what to do.
    Taken(String),
}

#[async_trait]
pub(crate) trait SchemaStore: Send + Sync {
    async fn standing(&self, version: &SubjectVersion) -> Result<Standing, Problem>;

    /// Adds one that was absent, and whose references are present. Only its standing afterwards proves anything.
    async fn add(&self, version: &SubjectVersion) -> Result<(), Problem>;

    /// Undoes what an `add` to that subject may have left, if it was cut short.
    async fn tidy(&self, _subject: &str) -> Result<(), Problem> {
        Ok(())
    }

    /// Whether, at a glance, it still has these subjects and ids.
    async fn keeps(&self, copies: &BTreeSet<(String, u32)>) -> Result<bool, Problem>;
}
