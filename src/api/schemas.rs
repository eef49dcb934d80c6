//! Which schemas follow a pipeline's records.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PipelineSpec, SchemaRegistry, Span};

/// Copies the subjects of the topics, with their references, versions and ids.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SyncSchemas {
    /// How often schemas that no record has needed yet are looked for. Default: `10s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Span>,
}

impl PipelineSpec {
    /// The path of the field that has schemas copied, if one does.
    pub(crate) fn schema_option(&self) -> Option<&'static str> {
        let is_backed_up = self.backup().is_some_and(|backup| backup.schemas == Some(true));
        self.sync_schemas()
            .map(|_| "spec.sink.kafka.syncSchemas")
            .or(is_backed_up.then_some("spec.sink.s3.backup.schemas"))
    }

    pub(crate) fn sync_schemas(&self) -> Option<&SyncSchemas> {
        self.sink.kafka.as_ref()?.sync_schemas.as_ref()
    }

    pub(crate) fn schema_interval(&self) -> Duration {
        self.sync_schemas().and_then(|sync| sync.interval).map_or(Duration::from_secs(10), |span| span.0)
    }

    pub(crate) fn source_registry(&self) -> Option<&SchemaRegistry> {
        let of_files = || self.source.s3.as_ref()?.schema_registry.as_ref();
        self.source.kafka.as_ref().and_then(|source| source.schema_registry.as_ref()).or_else(of_files)
    }
}
