//! What the command line has a worker do, since only a pod has the Pipeline's network and cloud identity.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::assemble::{AnySink, sink};
use super::check::check;
use super::purge::Purge;
use super::verify::{Progress, verify};
use crate::api::{PartitionOffset, Revision, SecretsDirectory};
use crate::model::{Problem, ProblemReason};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Errand {
    Check,
    ListLeftovers,
    Purge,
    Verify,
    Translate { offsets: Vec<PartitionOffset>, is_back: bool },
}

/// A pipeline, where its servers can be reached.
pub(crate) struct Site {
    pub(crate) revision: Result<Revision, Problem>,
    pub(crate) secrets: SecretsDirectory,
    pub(crate) runtime: Handle,
}

impl Site {
    /// It runs to its end even if the caller goes away, and off the caller's thread, which must stay free to answer probes.
    pub(crate) async fn run(self: Arc<Self>, errand: Errand) -> Result<Value, Problem> {
        let task = self.runtime.clone().spawn(async move {
            let revision = self.revision.as_ref().map_err(Problem::clone)?;
            Ok(match errand {
                Errand::Check => json!(check(revision, &self.secrets).await),
                Errand::ListLeftovers => json!(Purge::new(revision, &self.secrets)?.list().await?),
                Errand::Purge => json!(Purge::new(revision, &self.secrets)?.remove().await?),
                Errand::Verify => json!(verify(revision, &self.secrets, &Progress::default()).await?),
                Errand::Translate { offsets, is_back } => match sink(revision, None, &self.secrets)? {
                    AnySink::Kafka(sink) => json!(sink.translate(&offsets, is_back).await?),
                    _ => {
                        return Err(Problem::new(
                            ProblemReason::InvalidSpec,
                            "only a mirror has offsets on both sides",
                        ));
                    }
                },
            })
        });
        task.await.unwrap_or_else(|error| Err(Problem::new(ProblemReason::Retrying, error.to_string())))
    }
}
