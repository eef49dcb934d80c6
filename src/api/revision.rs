//! What the operator puts in a worker's pod, and where.

use serde::{Deserialize, Serialize};

use super::{ByteSize, PipelineSpec};

/// While this holds a time that has not come, a Pipeline with no pods gets one, for the command line to ask.
pub(crate) const INSPECT_ANNOTATION: &str = "penstock.dev/inspect-until";

/// All that a process needs to run a pipeline, apart from its secrets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Revision {
    pub(crate) id: String,
    pub(crate) uid: String,
    pub(crate) spec: PipelineSpec,
    /// The pod is only there to be asked, and must change nothing in the sink.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) spectates: bool,
}

impl Revision {
    /// Leaves out what only the operator acts on, so that changing it makes no new revision.
    pub(crate) fn new(spec: &PipelineSpec, id: String, uid: String) -> Self {
        let mut for_worker =
            PipelineSpec { replicas: None, autoscale: None, pod: None, sink: spec.sink_for_worker(), ..spec.clone() };
        let limits = for_worker.limits.get_or_insert_default();
        (limits.buffer_bytes, limits.bytes_per_second) = (Some(ByteSize(spec.buffer_bytes())), None);
        Self { id, uid, spec: for_worker, spectates: false }
    }

    /// For a worker's errands. Its number of shards is only what the Pipeline began with.
    pub(crate) fn without_shards(mut self) -> Self {
        self.spec.shards = None;
        self
    }

    /// For a process that has no operator, and so keeps to the rate limit by itself.
    pub(crate) fn standalone(spec: &PipelineSpec, id: String) -> Self {
        let mut revision = Self::new(spec, id, uuid::Uuid::new_v4().to_string());
        revision.spec.limits.get_or_insert_default().bytes_per_second =
            spec.limits.as_ref().and_then(|limits| limits.bytes_per_second);
        revision
    }
}

pub(crate) struct WorkerLayout;

impl WorkerLayout {
    pub(crate) const PORT: u16 = 8080;
    /// Carries the token where `Authorization` cannot: through the API server's proxy.
    pub(crate) const TOKEN_HEADER: &str = "x-penstock-token";
    pub(crate) const CONFIG_DIRECTORY: &str = "/etc/penstock/config";
    pub(crate) const REVISION_FILE: &str = "revision.json";
    /// Holds the token, and each referenced key as `<name>/<key>`.
    pub(crate) const SECRETS_DIRECTORY: &str = "/etc/penstock/secrets";
    /// No Secret's name has an underscore.
    pub(crate) const TOKEN_FILE: &str = "_token";
}
