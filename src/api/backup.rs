//! What a backup does beside writing records.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Span;

/// Settings of a sink with format `Envelope`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Backup {
    /// Keeps these consumer groups' offsets, and their history. Each entry is a name or a regular expression for a whole name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000), inner(length(min = 1, max = 249)))]
    pub groups: Vec<String>,
    /// Whether to keep the topics' schemas, from the source's `schemaRegistry`. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schemas: Option<bool>,
    /// Deletes files of this age, such as `30d`; at least `1h`. It keeps each partition's last file, and all files of a topic
    /// that is compacted or is no longer read. Default: nothing is deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<Span>,
}
