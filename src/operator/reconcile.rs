//! Makes a Pipeline's objects match its spec, and tells its steward how that went.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::runtime::controller::Action;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tracing::warn;

use super::controller::Context;
use super::resources::{self, PIPELINE_LABEL, REVISION_LABEL, SecretValues, TOKEN_KEY, UID_LABEL};
use super::stored::StoredPipeline;
use super::{MANAGER, pods, steward};
use crate::api::{PipelineSpec, SecretKeyRef};
use crate::model::{Problem, ProblemReason};

const DEADLINE: Duration = Duration::from_secs(30);
const SOON: Duration = Duration::from_secs(10);
const RESYNC: Duration = Duration::from_secs(600);

/// What the last reconcile made of a Pipeline.
#[derive(Clone)]
pub(super) struct Provision {
    pub(super) pipeline: Arc<StoredPipeline>,
    pub(super) token: String,
    /// After a problem, the earlier pods are left to work.
    pub(super) rollout: Result<Rollout, Problem>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Rollout {
    pub(super) revision: String,
    pub(super) replicas: i32,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    /// The user can fix it, so it goes in the status.
    #[error(transparent)]
    Refused(#[from] Problem),
    #[error(transparent)]
    Api(kube::Error),
    #[error("the API server did not answer in time")]
    TimedOut(#[from] tokio::time::error::Elapsed),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.is_invalid() => {
                Problem::new(ProblemReason::InvalidSpec, status.message).into()
            }
            kube::Error::Api(status) if matches!(status.code, 400 | 403 | 413) => {
                Problem::new(ProblemReason::PodsNotStarting, status.message).into()
            }
            other => Self::Api(other),
        }
    }
}

pub(super) async fn reconcile(pipeline: Arc<StoredPipeline>, context: Arc<Context>) -> Result<Action, Error> {
    if pipeline.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let objects = Objects { pipeline: &pipeline, context: &context };
    let mut token = String::new();
    let provided = async {
        token = objects.token().await?;
        objects.provide(&token).await
    };
    let rollout = match tokio::time::timeout(DEADLINE, provided).await? {
        Ok(rollout) => Ok(rollout),
        Err(Error::Refused(problem)) => Err(problem),
        Err(outage) => return Err(outage),
    };
    steward::brief(&context, Provision { pipeline: Arc::clone(&pipeline), token, rollout: rollout.clone() });
    let is_settled = match &rollout {
        Ok(rollout) => tokio::time::timeout(DEADLINE, objects.sweep(&rollout.revision)).await??,
        // Any other fix changes the Pipeline or a Secret, and so is seen at once.
        Err(problem) => problem.reason != ProblemReason::PodsNotStarting,
    };
    Ok(Action::requeue(if is_settled { RESYNC } else { SOON }))
}

pub(super) fn retry(pipeline: Arc<StoredPipeline>, error: &Error, _context: Arc<Context>) -> Action {
    warn!(namespace = pipeline.home(), pipeline = pipeline.name_any(), "cannot reconcile: {error}");
    Action::requeue(SOON.mul_f64(0.2 + fastrand::f64()))
}

trait Owned: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug {}
impl<K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug> Owned for K {}

struct Objects<'a> {
    pipeline: &'a StoredPipeline,
    context: &'a Context,
}

impl Objects<'_> {
    fn api<K: Owned>(&self) -> Api<K> {
        Api::namespaced(self.context.client.clone(), self.pipeline.home())
    }

    async fn token(&self) -> Result<String, Error> {
        let secret = match self.api::<Secret>().get_opt(&resources::token_name(self.pipeline)).await? {
            Some(secret) => secret,
            None => {
                let token = format!("{}{}", uuid::Uuid::new_v4().simple(), uuid::Uuid::new_v4().simple());
                let secret = serde_json::from_value(resources::token_secret(self.pipeline, &token))
                    .map_err(kube::Error::SerdeError)?;
                self.api()
                    .create(&PostParams { field_manager: Some(MANAGER.to_owned()), dry_run: false }, &secret)
                    .await?
            }
        };
        let token = secret.data.and_then(|mut data| String::from_utf8(data.remove(TOKEN_KEY)?.0).ok());
        token.ok_or_else(|| {
            Problem::new(
                ProblemReason::PodsNotStarting,
                format!("Secret {} has no token: delete it", resources::token_name(self.pipeline)),
            )
            .into()
        })
    }

    async fn provide(&self, token: &str) -> Result<Rollout, Error> {
        let spec = self.pipeline.valid_spec().map_err(Problem::from)?;
        let built = resources::build(self.pipeline, &spec, &self.secrets(&spec).await?, token, &self.context.workers)?;
        self.apply::<ConfigMap>(&built.config_map).await?;
        self.apply::<Secret>(&built.secret).await?;
        self.apply::<Deployment>(&built.deployment).await?;
        self.apply::<PodDisruptionBudget>(&built.disruption_budget).await?;
        Ok(Rollout { revision: built.revision, replicas: built.replicas })
    }

    async fn secrets(&self, spec: &PipelineSpec) -> Result<SecretValues, Error> {
        let mut values = SecretValues::new();
        // In the order of their names, so that all keys of one Secret come from one version of it.
        let mut last: Option<Secret> = None;
        for reference in spec.secret_refs() {
            let SecretKeyRef { name, key } = &reference;
            let missing = |what: String| Problem::new(ProblemReason::SecretMissing, format!("Secret {name} {what}"));
            if last.as_ref().is_none_or(|secret| secret.name_any() != *name) {
                last = self.api().get_opt(name).await?;
            }
            let secret = last
                .as_ref()
                .ok_or_else(|| missing(format!("does not exist in namespace {}", self.pipeline.home())))?;
            let keys = || secret.data.iter().flatten().map(|(key, _)| key.as_str()).collect::<Vec<_>>().join(", ");
            let value = secret
                .data
                .as_ref()
                .and_then(|data| data.get(key))
                .ok_or_else(|| missing(format!("has no key {key}; it has: {}", keys())))?;
            values.insert(reference.clone(), value.clone());
        }
        Ok(values)
    }

    async fn apply<K: Owned>(&self, object: &Value) -> Result<(), Error> {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        if self
            .api::<K>()
            .get_metadata_opt(name)
            .await?
            .is_some_and(|existing| !existing.labels().contains_key(PIPELINE_LABEL))
        {
            let message = format!(
                "{} {name} exists already, and is not Penstock's: give the Pipeline another name",
                K::kind(&())
            );
            return Err(Problem::new(ProblemReason::PodsNotStarting, message).into());
        }
        self.api::<K>().patch_metadata(name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(object)).await?;
        Ok(())
    }

    /// Deletes the revisions that no pod uses or could use again, and says whether only the current one is left.
    async fn sweep(&self, current: &str) -> Result<bool, Error> {
        let is_rolled_out =
            self.api::<Deployment>().get_opt(&resources::deployment_name(self.pipeline)).await?.is_some_and(
                |deployment| {
                    deployment.status.is_some_and(|status| {
                        status.observed_generation == deployment.metadata.generation
                            && status.replicas == status.updated_replicas
                    })
                },
            );
        if !is_rolled_out {
            return Ok(false);
        }
        let in_use: BTreeSet<String> = pods::of(&self.context.pods, self.pipeline)
            .into_iter()
            .map(|pod| pod.revision)
            .chain([current.to_owned()])
            .collect();
        let unused = format!(
            "{UID_LABEL}={},{REVISION_LABEL},{REVISION_LABEL} notin ({})",
            self.pipeline.identity(),
            Vec::from_iter(in_use.clone()).join(",")
        );
        self.delete_all::<ConfigMap>(&unused).await?;
        self.delete_all::<Secret>(&unused).await?;
        Ok(in_use.len() == 1)
    }

    async fn delete_all<K: Owned>(&self, selector: &str) -> Result<(), Error> {
        for object in self.api::<K>().list_metadata(&ListParams::default().labels(selector)).await? {
            self.api::<K>().delete(&object.name_any(), &DeleteParams::default()).await?;
        }
        Ok(())
    }
}
