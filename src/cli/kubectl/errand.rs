//! Has one of a Pipeline's pods run an errand. The pod need not be ready, since the errand may be to find out why it is not.

use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::target::{PATIENCE, Target};
use crate::model::Problem;
use crate::operator::{REVISION_LABEL, selector};
use crate::worker::{Errand, UNDER_WAY};

/// With these, no pod has the present spec.
const UNPROVIDED: [&str; 3] = ["InvalidSpec", "SecretMissing", "PodsNotStarting"];

/// It has gone, or is not listening yet.
fn is_pod_away(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code >= 500 || status.reason == "NotFound")
}

impl Target {
    pub(in crate::cli) async fn require_suspended(&self) -> anyhow::Result<()> {
        let (pipeline, Self { name, namespace, .. }) = (self.get().await?, self);
        let advice = format!("Suspend it first: kubectl penstock suspend {name} -n {namespace}");
        anyhow::ensure!(
            pipeline.spec.suspend,
            "pipeline {} is not suspended, so nothing was removed. {advice}",
            pipeline.id()
        );
        Ok(())
    }

    /// Any errand can be repeated, so another pod takes over from one that goes away.
    pub(in crate::cli) async fn run_errand(&self, errand: Errand) -> anyhow::Result<Result<Value, Problem>> {
        self.with_a_pod(async {
            let (mut began, mut failure) = (Instant::now(), anyhow::anyhow!("none is running"));
            while began.elapsed() < PATIENCE {
                match self.pod_for_errand().await? {
                    Ok(Some(pod)) => {
                        match self.ask::<Result<Value, Problem>>(&pod, "errands", Some(&json!(errand))).await {
                            Err(error) if is_pod_away(&error) => failure = error,
                            Ok(Ok(ref answer)) if let Some(progress) = answer[UNDER_WAY].as_str() => {
                                eprintln!("{progress}");
                                began = Instant::now();
                            }
                            answer => return answer,
                        }
                    }
                    Ok(None) => {}
                    Err(problem) => return Ok(Err(problem)),
                }
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            Err(failure.context("gave up waiting for a pod"))
        })
        .await
    }

    /// One that has the present spec.
    async fn pod_for_errand(&self) -> anyhow::Result<Result<Option<String>, Problem>> {
        let ready = self.until("the operator", |status| status.conditions.first().cloned()).await?;
        if UNPROVIDED.contains(&ready.reason.as_str()) {
            return Ok(Err(Problem::new(serde_json::from_value(json!(ready.reason))?, ready.message)));
        }
        let deployments =
            self.api::<Deployment>().list(&ListParams::default().labels(&selector(&self.get().await?))).await?;
        let template =
            deployments.items.first().and_then(|it| it.spec.as_ref()?.template.metadata.as_ref()?.labels.as_ref());
        let revision = template.and_then(|labels| labels.get(REVISION_LABEL));
        let is_fit = |pod: &Pod| {
            pod.metadata.deletion_timestamp.is_none()
                && pod.labels().get(REVISION_LABEL) == revision
                && pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Running")
        };
        Ok(Ok(self.pods().await?.into_iter().find(is_fit).map(|pod| pod.name_any())))
    }
}
