//! Sets up the watches, and drives `reconcile`.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use futures::{Stream, StreamExt};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::PartialObjectMeta;
use kube::runtime::reflector::{ObjectRef, Store, store};
use kube::runtime::{Controller, WatchStreamExt, controller, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};

use super::compiler::Compiler;
use super::failure_detector::FailureDetector;
use super::index::Index;
use super::link::Link;
use super::pods::{PodView, creation_problem, view};
use super::reconcile::{self, Provision};
use super::recorder::WriteBudget;
use super::resources::MANAGED;
use super::rewatch::Rewatch;
use super::stored::StoredPipeline;
use super::{OperatorSettings, demand::demand, instruments::Instruments, upgrades::Upgrades};
use crate::api::{PipelineSpec, SecretKeyRef};
use crate::model::Problem;

const CONCURRENT_RECONCILES: u16 = 16;
/// Each request in flight has a TLS connection of its own, so a slow API server would otherwise cost one for each Pipeline.
const CONCURRENT_RECORDS: usize = 16;
/// A page of a listing is held whole, both as text and parsed.
const PAGE_OBJECTS: u32 = 100;

/// The limits that hold across all watched namespaces.
#[derive(Default)]
pub(super) struct Shared {
    pub(super) upgrades: Mutex<Upgrades>,
    pub(super) compiler: Compiler,
    pub(super) write_budget: WriteBudget,
}

/// What the reconciles, grant_loops and recorders of one scope share, for one term as leader.
pub(super) struct Context {
    pub(super) client: Client,
    pub(super) settings: OperatorSettings,
    pub(super) instruments: Instruments,
    pub(super) shared: Arc<Shared>,
    pub(super) instance: String,
    pub(super) pipelines: Store<StoredPipeline>,
    pub(super) creation_problems: Index<Problem>,
    pub(super) pods: Index<PodView>,
    pub(super) link: Link,
    pub(super) failure_detector: Mutex<FailureDetector>,
    /// A recorder holds one while it writes a status or Events.
    pub(super) record_permits: Semaphore,
    /// By the Pipeline's UID.
    pub(super) grant_loops: Mutex<BTreeMap<String, watch::Sender<Provision>>>,
    pub(super) term: CancellationToken,
}

/// Never returns. Dropping it ends the term, and every task of it.
pub(super) async fn run(
    client: Client,
    link: Link,
    settings: OperatorSettings,
    instruments: Instruments,
    instance: &str,
) {
    let (mut namespaces, shared) = (Vec::from_iter(settings.namespaces.iter().cloned().map(Some)), Arc::default());
    if namespaces.is_empty() {
        namespaces.push(None);
    }
    let control = |namespace| {
        let scope = Scope { client: client.clone(), namespace };
        control(scope, link.clone(), settings.clone(), instruments.clone(), Arc::clone(&shared), instance)
    };
    futures::future::join_all(namespaces.into_iter().map(control)).await;
}

/// Each listed namespace has watches of its own, so one that the operator may not read holds up no other.
async fn control(
    scope: Scope,
    link: Link,
    settings: OperatorSettings,
    instruments: Instruments,
    shared: Arc<Shared>,
    instance: &str,
) {
    let managed = watcher::Config::default().labels(MANAGED);
    let (pipelines, writer) = store::<StoredPipeline>();
    let pipeline_changes =
        changes::<StoredPipeline>(&scope, watcher::Config::default()).reflect(writer).touched_objects();
    let (creation_problems, pods) = (Index::<Problem>::new(), Index::<PodView>::new());
    let deployment_changes = changes::<Deployment>(&scope, managed.clone())
        .inspect(creation_problems.follower::<Deployment>(creation_problem))
        .touched_objects();
    let pod_changes = changes::<Pod>(&scope, managed.clone()).inspect(pods.follower::<Pod>(view));
    let _pod_watch = AbortOnDropHandle::new(tokio::spawn(pod_changes.for_each(|change| async move {
        if let Err(error) = change {
            warn!("watching pods: {error}");
        }
    })));
    // A grant_loop that saw no pods would report an outage.
    pods.until_listed().await;

    instruments.pipelines.lock().push(pipelines.clone());

    let term = CancellationToken::new();
    let _end_term = term.clone().drop_guard();
    let context = Arc::new(Context {
        client: scope.client.clone(),
        settings,
        instruments,
        shared,
        instance: instance.to_owned(),
        pipelines: pipelines.clone(),
        creation_problems,
        pods,
        link,
        failure_detector: Mutex::default(),
        record_permits: Semaphore::new(CONCURRENT_RECORDS),
        grant_loops: Mutex::default(),
        term,
    });
    let matters = |pipeline: &StoredPipeline| {
        Some(
            BuildHasherDefault::<DefaultHasher>::default()
                .hash_one((pipeline.generation(), demand(pipeline, jiff::Timestamp::now()))),
        )
    };
    Controller::for_stream(pipeline_changes.predicate_filter(matters, Default::default()), pipelines.clone())
        .with_config(controller::Config::default().concurrency(CONCURRENT_RECONCILES))
        .trigger_backoff(Rewatch)
        .owns_stream(deployment_changes)
        .owns_stream(changes::<PartialObjectMeta<PodDisruptionBudget>>(&scope, managed).touched_objects())
        // Only their metadata, and nothing is kept.
        .watches_stream(changes::<PartialObjectMeta<Secret>>(&scope, watcher::Config::default()).touched_objects(), {
            let pipelines = pipelines.clone();
            move |secret| concerned(&pipelines, &secret, PipelineSpec::secret_refs)
        })
        .watches_stream(
            changes::<PartialObjectMeta<ConfigMap>>(&scope, watcher::Config::default()).touched_objects(),
            move |map| concerned(&pipelines, &map, PipelineSpec::config_map_refs),
        )
        .run(reconcile::reconcile, reconcile::retry, context)
        .for_each(|result| async move {
            match result {
                Err(controller::Error::QueueError(error)) => warn!("watching: {error}"),
                result => debug!("reconciled: {result:?}"),
            }
        })
        .await;
}

struct Scope {
    client: Client,
    /// `None` is all.
    namespace: Option<String>,
}

trait Watched:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + DeserializeOwned
    + std::fmt::Debug
    + Send
    + Sync
    + 'static
{
}
impl<
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + DeserializeOwned
        + std::fmt::Debug
        + Send
        + Sync
        + 'static,
> Watched for K
{
}

fn changes<K: Watched>(
    scope: &Scope,
    config: watcher::Config,
) -> impl Stream<Item = watcher::Result<watcher::Event<K>>> + Send + use<K> {
    let api: Api<K> = match &scope.namespace {
        Some(namespace) => Api::namespaced(scope.client.clone(), namespace),
        None => Api::all(scope.client.clone()),
    };
    watcher(api, config.page_size(PAGE_OBJECTS))
        .backoff(Rewatch)
        .modify(|object| object.meta_mut().managed_fields = None)
}

/// The Pipelines that own a Secret or a ConfigMap, or refer to it.
fn concerned(
    pipelines: &Store<StoredPipeline>,
    object: &impl Resource,
    references: fn(&PipelineSpec) -> BTreeSet<SecretKeyRef>,
) -> Vec<ObjectRef<StoredPipeline>> {
    let name = object.name_any();
    let is_concerned = |pipeline: &StoredPipeline| {
        object.owner_references().iter().any(|owner| owner.uid == pipeline.identity())
            || pipeline.spec.refers_to(&name, references)
    };
    let found = pipelines
        .state_filter(|pipeline| pipeline.metadata.namespace == object.meta().namespace && is_concerned(pipeline));
    found.iter().map(|pipeline| ObjectRef::from_obj(pipeline.as_ref())).collect()
}
