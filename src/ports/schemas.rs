//! The two ends between which schemas are copied. Each is a registry or a backup.

use std::collections::BTreeSet;

use async_trait::async_trait;
use uuid::Uuid;

use crate::model::{Problem, SchemaId, SubjectVersion};

/// Versions that were deleted count too, as long as their ids are good: old records may have them.
#[async_trait]
pub(crate) trait SchemaSource: Send + Sync {
    async fn subjects(&self) -> Result<Vec<String>, Problem>;

    /// Empty if there is no such subject.
    async fn versions(&self, subject: &str) -> Result<BTreeSet<i32>, Problem>;

    async fn version(&self, subject: &str, version: i32) -> Result<Option<SubjectVersion>, Problem>;

    async fn find(&self, id: SchemaId) -> Result<Lookup, Problem>;
}

/// What a source has under an id.
pub(crate) enum Lookup {
    Nothing,
    /// The schema, in no place, and the subjects and versions that have it.
    Found(Box<SubjectVersion>, Vec<(String, i32)>),
    /// A schema, but its copy would not have that kind of id.
    Unkeepable,
}

/// Whether a store has a schema under its id and in its subject.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// As this version, and with this guid.
    Present(i32, Option<Uuid>),
    /// It can be added as this version, which is another if its own is taken.
    Absent(i32),
    /// What it has instead, and what to do.
    Taken(String),
}

#[async_trait]
pub(crate) trait SchemaStore: Send + Sync {
    /// Called before each pass over all subjects.
    async fn prepare(&self) -> Result<(), Problem> {
        Ok(())
    }

    async fn standing(&self, version: &SubjectVersion) -> Result<Standing, Problem>;

    /// Adds one that was absent, and whose references are present. Only its standing afterwards proves anything.
    async fn add(&self, version: &SubjectVersion) -> Result<(), Problem>;

    /// Undoes what an `add` to that subject may have left, if it was cut short.
    async fn tidy(&self, _subject: &str) -> Result<(), Problem> {
        Ok(())
    }
}
