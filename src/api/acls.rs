//! Which ACLs follow a mirror.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Span;

/// Copies the source's ACLs on the mirrored topics and the synced groups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SyncAcls {
    /// Whether to copy the rights to write, alter and delete too. Default: only with `reverseOf`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write: Option<bool>,
    /// How often the source's ACLs are read. Default: `30s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Span>,
}

impl SyncAcls {
    pub(crate) fn interval(&self) -> Duration {
        self.interval.map_or(Duration::from_secs(30), |span| span.0)
    }
}
