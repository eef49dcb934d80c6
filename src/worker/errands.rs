//! What the command line has a worker do, since only a pod has the Pipeline's network and cloud identity.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use uuid::Uuid;

use super::assemble::{AnySink, sink};
use super::check::check;
use super::jobs::Jobs;
use super::purge::Purge;
use super::verify::{Progress, verify};
use crate::api::{PartitionOffset, Revision, SecretsDirectory};
use crate::model::{Problem, ProblemReason};

/// The one field of an answer that only says how far an errand has come.
pub(crate) const UNDER_WAY: &str = "underWay";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Errand {
    Check,
    ListLeftovers,
    Purge,
    /// It may take hours, so it answers with its [progress](UNDER_WAY), and is asked again with the same ticket.
    Verify {
        ticket: Uuid,
    },
    Translate {
        offsets: Vec<PartitionOffset>,
        is_back: bool,
    },
}

/// A pipeline, where its servers can be reached.
pub(crate) struct Site {
    pub(crate) revision: Result<Revision, Problem>,
    pub(crate) secrets: SecretsDirectory,
    runtime: Handle,
    verifications: Jobs,
}

impl Site {
    pub(crate) fn new(revision: Result<Revision, Problem>, secrets: SecretsDirectory, runtime: Handle) -> Self {
        Self { revision, secrets, runtime, verifications: Jobs::default() }
    }

    async fn verify_under(self: &Arc<Self>, ticket: Uuid) -> Result<Value, Problem> {
        let site = Arc::clone(self);
        let work = |progress: Arc<Progress>| async move {
            let revision = site.revision.as_ref().map_err(Problem::clone)?;
            Ok(json!(verify(revision, &site.secrets, &progress).await?))
        };
        self.verifications.follow(ticket, work).await.unwrap_or_else(|progress| Ok(json!({UNDER_WAY: progress})))
    }

    /// It runs to its end even if the caller goes away, and off the caller's thread, which must stay free to answer probes.
    pub(crate) async fn run(self: Arc<Self>, errand: Errand) -> Result<Value, Problem> {
        let task = self.runtime.clone().spawn(async move {
            let revision = self.revision.as_ref().map_err(Problem::clone)?;
            Ok(match errand {
                Errand::Check => json!(check(revision, &self.secrets).await),
                Errand::ListLeftovers => json!(Purge::new(revision, &self.secrets)?.list().await?),
                Errand::Purge => json!(Purge::new(revision, &self.secrets)?.remove().await?),
                Errand::Verify { ticket } => self.verify_under(ticket).await?,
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
