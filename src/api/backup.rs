//! What a backup does beside writing records.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Span;

/// Settings of a sink with format `Envelope`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Backup {
    /// Deletes files of this age, such as `30d`; at least `1h`. It keeps each partition's last file, and all files of a topic
    /// that is compacted or is no longer read. Default: nothing is deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<Span>,
}
