//! Makes a Pipeline's objects match its spec, and tells its grant loop how that went.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::runtime::controller::Action;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tracing::warn;

use super::controller::Context;
use super::demand::{Demand, demand};
use super::resources::{
    self, DEFAULTS_ANNOTATION, FIRST_SHARDS_ANNOTATION, IMAGE_ANNOTATION, INPUTS_ANNOTATION, MANAGED, PIPELINE_LABEL,
    REVISION_LABEL, TOKEN_KEY, UID_LABEL,
};
use super::stored::StoredPipeline;
use super::worker_pod::WorkerDefaults;
use super::{MANAGER, grant_loop, references};
use crate::api::PipelineSpec;
use crate::model::{Problem, ProblemReason, short_digest};

const DEADLINE: Duration = Duration::from_secs(30);
const SOON: Duration = Duration::from_secs(10);
const RESYNC: Duration = Duration::from_secs(600);

/// What the last reconcile made of a Pipeline.
#[derive(Clone)]
pub(super) struct Provision {
    pub(super) pipeline: Arc<StoredPipeline>,
    pub(super) token: String,
    pub(super) demand: Demand,
    /// After a problem, the earlier pods are left to work.
    pub(super) rollout: Result<Rollout, Problem>,
    /// The [`receipt`] of each object that was applied.
    receipts: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Rollout {
    pub(super) revision: String,
    /// It is still on an earlier operator's pods, and waits for its turn.
    pub(super) awaits_upgrade: bool,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    /// The user can fix it, so it goes in the status.
    #[error(transparent)]
    Refused(#[from] Problem),
    #[error(transparent)]
    Api(kube::Error),
    #[error("cannot run the VRL compiler: {0}")]
    Compiler(#[from] std::io::Error),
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
    let demand = demand(&pipeline, jiff::Timestamp::now());
    let earlier = context.grant_loops.lock().get(pipeline.identity()).map(|last| last.borrow().receipts.clone());
    let objects = Objects { pipeline: &pipeline, context: &context, demand, earlier: earlier.unwrap_or_default() };
    let (mut token, mut receipts) = (String::new(), Vec::new());
    let provided = async {
        token = objects.token().await?;
        objects.provide(&token, &mut receipts).await
    };
    let rollout = match tokio::time::timeout(DEADLINE, provided).await? {
        Ok(rollout) => Ok(rollout),
        Err(Error::Refused(problem)) => Err(problem),
        Err(outage) => return Err(outage),
    };
    if rollout.is_err() && demand.is_stopped {
        tokio::time::timeout(DEADLINE, objects.scale(0)).await??;
    }
    grant_loop::brief(
        &context,
        Provision { pipeline: Arc::clone(&pipeline), token, demand, rollout: rollout.clone(), receipts },
    );
    let is_settled = match &rollout {
        Ok(rollout) => {
            tokio::time::timeout(DEADLINE, objects.sweep(&rollout.revision)).await?? && !rollout.awaits_upgrade
        }
        // Any other fix changes the Pipeline, a Secret or a ConfigMap, and so is seen at once.
        Err(problem) => problem.reason != ProblemReason::PodsNotStarting,
    };
    Ok(Action::requeue(if is_settled && !demand.is_inspected { RESYNC } else { SOON }))
}

pub(super) fn retry(pipeline: Arc<StoredPipeline>, error: &Error, context: Arc<Context>) -> Action {
    context.instruments.reconcile_errors.inc();
    warn!(namespace = pipeline.home(), pipeline = pipeline.name_any(), "cannot reconcile: {error}");
    Action::requeue(SOON.mul_f64(0.2 + fastrand::f64()))
}

/// Stands for what was asked of an object, and the version of it that the API server then had.
fn receipt(asked: &Value, stored: &ObjectMeta) -> String {
    short_digest(serde_json::json!([asked, stored.uid, stored.resource_version]).to_string())
}

pub(super) trait Owned:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug
{
}
impl<K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug> Owned for K {}

struct Objects<'a> {
    pipeline: &'a StoredPipeline,
    context: &'a Context,
    demand: Demand,
    /// The last reconcile's receipts.
    earlier: Vec<String>,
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

    async fn provide(&self, token: &str, receipts: &mut Vec<String>) -> Result<Rollout, Error> {
        let spec = self.pipeline.valid_spec().map_err(Problem::from)?;
        self.context.shared.compiler.check(&spec).await?.map_err(Problem::from)?;
        let (settings, secrets, existing) = (
            &self.context.settings,
            references::read(&self.context.client, self.pipeline.home(), &spec).await?,
            self.deployment().await?,
        );
        let noted = |name: &str| {
            existing.as_ref().and_then(|deployment| deployment.annotations().get(name)).map(String::as_str)
        };
        let image =
            noted(IMAGE_ANNOTATION).filter(|_| settings.holds_images).unwrap_or(&settings.workers.image).to_owned();
        let shards = noted(FIRST_SHARDS_ANNOTATION).map_or(spec.shards, |first| first.parse().ok());
        let spec = PipelineSpec { shards, ..spec };
        let built = resources::build(
            self.pipeline,
            &spec,
            self.demand,
            &secrets,
            token,
            &WorkerDefaults { image, ..settings.workers.clone() },
        )?;

        // When only the operator has changed, the pods are restarted in turn with other pipelines', or not at all.
        let is_same = |name: &str| noted(name) == built.deployment["metadata"]["annotations"][name].as_str();
        let running = existing.as_ref().and_then(|deployment| {
            deployment.spec.as_ref()?.template.metadata.as_ref()?.labels.as_ref()?.get(REVISION_LABEL)
        });
        if let Some(revision) = running.filter(|_| is_same(INPUTS_ANNOTATION) && !is_same(DEFAULTS_ANNOTATION))
            && (settings.holds_images
                || !self.context.shared.upgrades.lock().admit(
                    self.pipeline.identity(),
                    settings.concurrent_upgrades,
                    std::time::Instant::now(),
                ))
        {
            self.scale(self.demand.replicas).await?;
            return Ok(Rollout { revision: revision.clone(), awaits_upgrade: !settings.holds_images });
        }
        *receipts = vec![
            self.apply::<ConfigMap>(&built.config_map).await?,
            self.apply::<Secret>(&built.secret).await?,
            self.apply::<Deployment>(&built.deployment).await?,
            self.apply::<PodDisruptionBudget>(&built.disruption_budget).await?,
        ];
        Ok(Rollout { revision: built.revision, awaits_upgrade: false })
    }

    async fn deployment(&self) -> Result<Option<Deployment>, Error> {
        let found = self.api::<Deployment>().get_opt(&resources::deployment_name(self.pipeline)).await?;
        Ok(found
            .filter(|deployment| deployment.labels().get(UID_LABEL).is_some_and(|uid| uid == self.pipeline.identity())))
    }

    /// Changes the number of pods, and nothing about them.
    async fn scale(&self, replicas: i32) -> Result<(), Error> {
        if let Some(deployment) = self.deployment().await? {
            let params = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
            self.api::<Deployment>()
                .patch_metadata(
                    &deployment.name_any(),
                    &params,
                    &Patch::Merge(serde_json::json!({"spec": {"replicas": replicas}})),
                )
                .await?;
        }
        Ok(())
    }

    /// Writes nothing if the same was applied last time and nobody has changed it since. Gives the receipt.
    async fn apply<K: Owned>(&self, object: &Value) -> Result<String, Error> {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let existing = self.api::<K>().get_metadata_opt(name).await?.map(|existing| existing.metadata);
        let is_ours = |existing: &ObjectMeta| existing.labels.iter().any(|labels| labels.contains_key(PIPELINE_LABEL));
        if !existing.as_ref().is_none_or(is_ours) {
            let message = format!(
                "{} {name} exists already, and is not Penstock's: give the Pipeline another name",
                K::kind(&())
            );
            return Err(Problem::new(ProblemReason::PodsNotStarting, message).into());
        }
        if let Some(same) = existing.map(|stored| receipt(object, &stored)).filter(|now| self.earlier.contains(now)) {
            return Ok(same);
        }
        let applied =
            self.api::<K>().patch_metadata(name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(object)).await?;
        Ok(receipt(object, &applied.metadata))
    }

    /// Deletes the revisions that no pod uses or could use again, and what an earlier Pipeline of this name left. Says whether
    /// only the current revision is left.
    async fn sweep(&self, current: &str) -> Result<bool, Error> {
        let is_rolled_out = self.deployment().await?.is_some_and(|deployment| {
            deployment.status.is_some_and(|status| {
                status.observed_generation == deployment.metadata.generation
                    && status.replicas == status.updated_replicas
            })
        });
        if !is_rolled_out {
            return Ok(false);
        }
        self.context.shared.upgrades.lock().finish(self.pipeline.identity());
        let in_use: BTreeSet<String> = self
            .context
            .pods
            .of(self.pipeline)
            .into_iter()
            .map(|pod| pod.revision)
            .chain([current.to_owned()])
            .collect();
        let is_unused = |labels: &BTreeMap<String, String>| {
            labels.get(UID_LABEL).is_some_and(|uid| uid != self.pipeline.identity())
                || labels.get(REVISION_LABEL).is_some_and(|revision| !in_use.contains(revision))
        };
        self.delete_all::<ConfigMap>(is_unused).await?;
        self.delete_all::<Secret>(is_unused).await?;
        Ok(in_use.len() == 1)
    }

    async fn delete_all<K: Owned>(&self, is_unused: impl Fn(&BTreeMap<String, String>) -> bool) -> Result<(), Error> {
        let own = ListParams::default().labels(&format!("{MANAGED},{}", resources::selector(self.pipeline)));
        for object in self.api::<K>().list_metadata(&own).await?.into_iter().filter(|object| is_unused(object.labels()))
        {
            match self.api::<K>().delete(&object.name_any(), &DeleteParams::default()).await {
                // The garbage collector was first.
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                deleted => drop(deleted?),
            }
        }
        Ok(())
    }
}
