//! The Pipeline that a verb is about, and the way to its workers.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use axum::http::Request;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{ListParams, Patch, PatchParams};

use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::cluster::ClusterOptions;
use crate::api::{INSPECT_ANNOTATION, PipelineStatus, WorkerLayout};
use crate::model::{PROTOCOL_VERSION, ShardHistory, ShardId, ShardState};
use crate::operator::demand::demand;
use crate::operator::{StoredPipeline, TOKEN_KEY, selector, token_name};
use crate::worker::Lags;

pub(super) const PATIENCE: Duration = Duration::from_secs(180);

#[derive(clap::Args)]
pub(in crate::cli) struct Selector {
    /// The Pipeline's name
    pub(in crate::cli) pipeline: String,
    #[command(flatten)]
    pub(in crate::cli) cluster: ClusterOptions,
}

pub(in crate::cli) struct Target {
    pub(super) client: Client,
    pub(in crate::cli) namespace: String,
    pub(in crate::cli) name: String,
}

impl Selector {
    pub(in crate::cli) async fn connect(&self) -> anyhow::Result<Target> {
        let config = self.cluster.config().await?;
        let namespace = self.cluster.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let name = match self.pipeline.split_once('/') {
            Some((kind, name))
                if matches!(kind.trim_end_matches(".penstock.dev"), "pspl" | "pipeline" | "pipelines") =>
            {
                name.to_owned()
            }
            _ => self.pipeline.clone(),
        };
        // Both become parts of a URL.
        for part in [&namespace, &name] {
            anyhow::ensure!(crate::api::is_topic_name(part), "`{part}` is not a Kubernetes name");
        }
        Ok(Target { client: config.try_into()?, namespace, name })
    }
}

impl Target {
    pub(super) fn api<K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub(in crate::cli) async fn get(&self) -> anyhow::Result<StoredPipeline> {
        self.api()
            .get_opt(&self.name)
            .await?
            .with_context(|| format!("there is no Pipeline {} in namespace {}", self.name, self.namespace))
    }

    pub(super) async fn patch(&self, patch: Value) -> anyhow::Result<()> {
        self.get().await?;
        self.api::<StoredPipeline>().patch(&self.name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    pub(super) async fn pods(&self) -> anyhow::Result<Vec<Pod>> {
        Ok(self.api::<Pod>().list(&ListParams::default().labels(&selector(&self.get().await?))).await?.items)
    }

    /// Waits until the status of the present spec gives `Some`.
    pub(super) async fn until<T>(&self, what: &str, found: impl Fn(&PipelineStatus) -> Option<T>) -> anyhow::Result<T> {
        let began = std::time::Instant::now();
        loop {
            let pipeline = self.get().await?;
            if let Some(value) =
                found(&pipeline.status).filter(|_| pipeline.status.observed_generation == pipeline.generation())
            {
                return Ok(value);
            }
            let state =
                pipeline.status.conditions.first().map_or("the operator has not seen it", |ready| &ready.message);
            anyhow::ensure!(began.elapsed() < PATIENCE, "gave up waiting for {what}: {state}");
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    /// Runs `work` with the names of pods that hold the shards.
    pub(super) async fn with_workers<T>(
        &self,
        work: impl AsyncFnOnce(Vec<String>) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let holders = |status: &PipelineStatus| {
            let is_open = status.ready_replicas > Some(0)
                && status.shards.iter().all(|shard| shard.state.is_some_and(|state| state != ShardState::Opening));
            is_open.then(|| {
                status.shards.iter().filter_map(|shard| shard.pod.clone()).collect::<std::collections::BTreeSet<_>>()
            })
        };
        self.with_a_pod(async {
            work(self.until("a pod to open the shards", holders).await?.into_iter().collect()).await
        })
        .await
    }

    /// A pipeline that has no pod gets one until `work` is done.
    pub(in crate::cli) async fn with_a_pod<T>(
        &self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let inspect =
            |until: Option<Timestamp>| self.patch(json!({"metadata": {"annotations": {INSPECT_ANNOTATION: until}}}));
        let pipeline = self.get().await?;
        let demand = demand(&pipeline, Timestamp::now());
        let needs_a_pod = !demand.is_inspected
            && (demand.is_stopped || demand.replicas == 0 || pipeline.status.ready_replicas.unwrap_or(0) == 0);
        if needs_a_pod {
            if demand.replicas == 0 {
                eprintln!("starting a temporary pod");
            }
            inspect(Some(Timestamp::now() + SignedDuration::from_mins(10))).await?;
        }
        let result = work.await;
        if needs_a_pod {
            inspect(None).await?;
        }
        result
    }

    /// Asks a worker, through the API server.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        pod: &str,
        path: &str,
        body: Option<&Value>,
    ) -> anyhow::Result<T> {
        let secret = self
            .api::<Secret>()
            .get(&token_name(&self.get().await?))
            .await
            .context("cannot read the Pipeline's token")?;
        let token = secret
            .data
            .as_ref()
            .and_then(|data| data.get(TOKEN_KEY))
            .with_context(|| format!("Secret {} has no token", secret.name_any()))?;
        let request = Request::builder()
            .method(if body.is_some() { "POST" } else { "GET" })
            .uri(format!(
                "/api/v1/namespaces/{}/pods/{pod}:{}/proxy/v{PROTOCOL_VERSION}/{path}",
                self.namespace,
                WorkerLayout::PORT
            ))
            .header(WorkerLayout::TOKEN_HEADER, token.0.as_slice())
            .header("content-type", "application/json")
            .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())?;
        let patience = Duration::from_secs(if body.is_some() { 480 } else { 60 });
        tokio::time::timeout(patience, self.client.request(request))
            .await?
            .with_context(|| format!("cannot ask pod {pod}"))
    }

    /// A shard that has work and no pod is unknown.
    pub(in crate::cli) async fn lags(&self) -> anyhow::Result<Lags> {
        self.with_workers(async |pods| {
            let mut lags =
                Lags::from_iter(self.get().await?.status.shards.iter().map(|shard| (ShardId(shard.id), None)));
            for pod in pods {
                lags.extend(self.ask::<Lags>(&pod, "lag", None).await?);
            }
            Ok(lags)
        })
        .await
    }

    pub(super) async fn histories(&self, pods: &[String]) -> anyhow::Result<BTreeMap<ShardId, ShardHistory>> {
        let mut histories = BTreeMap::new();
        for pod in pods {
            histories.extend(self.ask::<BTreeMap<ShardId, ShardHistory>>(pod, "checkpoints", None).await?);
        }
        Ok(histories)
    }
}
