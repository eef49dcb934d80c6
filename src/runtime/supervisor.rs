//! Logs in, then starts and releases shards as grants come and go.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use tracing::warn;

use super::data::delivery::Stages;
use super::data::threads::Threads;
use super::data::throttle::Throttle;
use super::host::Host;
use super::process::adopted::{Adopted, Maps};
use super::process::authority::{Authority, Means, Resharding};
use super::process::chores;
use super::process::edges::{self, ByIdentity, Edges};
use super::process::monitor::Monitor;
use super::process::origin::{Candidacy, Memory, OriginKeeper};
use super::process::pump::Pump;
use super::process::shared::{PipelineSettings, Shared};
use super::process::source_handle::SourceHandle;
use super::shards::Shards;
use crate::model::{Forwarding, Incident, Notice, Origin, Problem, ProblemReason, Report, ShardState, Steering};
use crate::ports::{Access, Coordinator, DEFAULT_COMPONENT_TYPE, Decoder, Sink, Source, SourceContext, Transform};
use crate::telemetry::SourceMetrics;

const LOGIN_RETRY: Duration = Duration::from_secs(2);

const RECOVERY_PATIENCE: Duration = Duration::from_secs(20);

/// What a pipeline is put together from.
pub(super) struct Parts<S> {
    pub(super) source: S,
    pub(super) sink: Arc<dyn Sink>,
    pub(super) runtime: Handle,
    pub(super) decoder: Option<Arc<dyn Decoder>>,
    pub(super) transform: Option<Arc<dyn Transform>>,
    pub(super) coordinator: Box<dyn Coordinator>,
    pub(super) monitor: Monitor,
    pub(super) settings: PipelineSettings,
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// All of a bounded source has been committed.
    Finished,
    /// It was asked to stop, and has released its shards.
    Stopped,
    /// These incidents hold all the work that is left.
    NeedsAPerson(Vec<Incident>),
}

pub(super) async fn run<S: Source>(parts: Parts<S>, host: Host, stop: CancellationToken) -> Result<Outcome, Problem> {
    let Parts { mut source, sink, runtime, decoder, transform, coordinator, monitor, settings } = parts;
    let capabilities = sink.capabilities();
    for (name, help, counter) in &capabilities.counters {
        monitor.metrics().register(name, help, counter.clone());
    }
    let Some(destination) =
        stop.run_until_cancelled(persist(&host, &monitor, "sink", || sink.connect(Access::Write))).await.transpose()?
    else {
        return Ok(Outcome::Stopped);
    };

    let _roll_call = capabilities
        .targets
        .clone()
        .map(|targets| host.start(edges::roll_call::keep_answering(host.clone(), targets, settings.id.clone())));
    transform.iter().for_each(|transform| transform.attach(&capabilities));
    if let Some(transform) = &transform
        && stop
            .run_until_cancelled(persist(&host, &monitor, "transform", || transform.connect()))
            .await
            .transpose()?
            .is_none()
    {
        return Ok(Outcome::Stopped);
    }

    let component_type = source.component_type();
    let opens_records = transform.is_some() || decoder.is_some();
    let forwards = forwarding(source.forwarding(), sink.status().forwarding, opens_records) == Some(Forwarding::On);
    let stages = Stages {
        pipeline: settings.id.clone(),
        transform,
        policy: settings.on_bad_record,
        record_bytes: settings.limits.record_bytes,
        framing: source.framing(),
        decoder,
        counters: monitor.read_counters(component_type),
        holds: settings.directives.holds,
        forwards: forwards && !settings.directives.holds,
    };
    let means = source.division().zip(capabilities.slots.clone());
    let Some(maps) = stop.run_until_cancelled(first_maps(sink.as_ref(), means.as_ref(), settings.shards)).await else {
        return Ok(Outcome::Stopped);
    };
    let map = Arc::clone(&maps.adopted().map);
    let context = SourceContext {
        shards: map.shards,
        map,
        buffer_bytes: settings.limits.source_buffer_bytes,
        record_bytes: settings.limits.record_bytes,
        destination: destination.clone(),
        runtime: runtime.clone(),
        metrics: (component_type != DEFAULT_COMPONENT_TYPE)
            .then(|| SourceMetrics::new(monitor.metrics().clone(), component_type)),
    };
    tokio::task::block_in_place(|| source.open(context))?;
    let source = Arc::new(SourceHandle::new(source));

    let outcome = async {
        let mut pump = Pump::new(host.clone(), Arc::clone(&source), monitor.clone(), maps.adopted().map.shards);
        let Some(identity) = stop.run_until_cancelled(pump.until_logged_in()).await.transpose()? else {
            return Ok(Outcome::Stopped);
        };
        let edges = capabilities.targets.clone().map(|targets| {
            let stated = source.call(|source| source.provenance());
            let provenance = stated.unwrap_or_else(|| Arc::new(ByIdentity::new(component_type, &identity)));
            Arc::new(Edges::new(host.clone(), targets, provenance, &settings.id))
        });
        let memory = match (destination.volatile, coordinator.is_sole_owner()) {
            (true, _) => Memory::Nothing,
            (false, true) => Memory::Sink,
            (false, false) => Memory::SinkAndCoordinator,
        };
        let ours = Origin {
            id: settings.id.clone(),
            shards: settings.shards,
            source: identity,
            sink: destination.identity,
            owner: settings.uid.clone(),
            ..Origin::default()
        };
        let authority = match (destination.volatile, settings.directives.holds) {
            _ if means.is_none() => Authority::Nobody,
            (true, true) => Authority::Others,
            (true, false) => Authority::EachProcess,
            _ if coordinator.steering().is_some() => Authority::Operator,
            _ if coordinator.is_sole_owner() => Authority::Itself,
            _ => Authority::Nobody,
        };
        let candidacy = Candidacy {
            ours,
            takes_any_count: authority != Authority::Nobody,
            directives: settings.directives.clone(),
            memory,
        };
        let shared = Arc::new(Shared {
            origin: OriginKeeper::new(
                host.clone(),
                Arc::clone(&sink),
                Arc::clone(&source),
                edges.clone(),
                maps,
                candidacy,
            ),
            resharding: Resharding::new(authority, means),
            edges,
            threads: Threads::new(host.pipeline_threads()),
            throttle: Arc::new(Throttle::new(host.clone())),
            host,
            pod: monitor.report().pod,
            volatile: destination.volatile,
            source: Arc::clone(&source),
            stages: Arc::new(stages),
            settings,
            sink,
            capabilities,
            monitor,
        });
        // Until it is ready a pod gets no shard, so a rewind that cannot work leaves the old pods running.
        let vet = || shared.origin.vet_rewind();
        if stop.run_until_cancelled(persist(&shared.host, &shared.monitor, "rewind", vet)).await.transpose()?.is_none()
        {
            return Ok(Outcome::Stopped);
        }
        let located = Arc::clone(&source);
        shared.monitor.set_locator(Arc::new(move |position| {
            let source = Arc::clone(&located);
            // The caller may be on a runtime that must not block.
            runtime
                .spawn(async move { source.call(|source| source.locate(position)).await })
                .map(|joined| {
                    joined.unwrap_or_else(|error| Err(Problem::new(ProblemReason::Retrying, error.to_string())))
                })
                .boxed()
        }));
        let rewind_id = shared.settings.directives.rewind.as_ref().map(|rewind| rewind.id.clone());
        shared.show_layout();
        shared.monitor.update(|report| (report.ready, report.rewind_id) = (true, rewind_id));
        supervise(shared, pump, coordinator, stop).await
    }
    .await;

    let (flushed, closed) = source.call(|source| (source.flush_commits(), source.close()));
    if let Err(problem) = flushed.and(closed) {
        warn!("while closing the source: {problem}");
    }
    outcome
}

/// The source is opened with the stored map if that can be seen, so that it seldom has to take another.
async fn first_maps(sink: &dyn Sink, means: Option<&Means>, shards: u16) -> Maps {
    let Some((division, slots)) = means else { return Maps::new(Adopted::first(shards, false), None) };
    let stored = sink.look_at_origin().await.ok().flatten();
    let adopted = stored.as_ref().map_or_else(|| Adopted::first(shards, division.has_slices()), Adopted::of);
    slots.adopt(&adopted.map);
    Maps::new(adopted, stored)
}

/// Repeats `attempt` until it succeeds or cannot, and shows meanwhile why `part` is waiting.
async fn persist<T, Attempt: Future<Output = Result<T, Problem>>>(
    host: &Host,
    monitor: &Monitor,
    part: &'static str,
    attempt: impl Fn() -> Attempt,
) -> Result<T, Problem> {
    loop {
        let result = attempt().await;
        monitor.set_problems(part, result.as_ref().err().cloned().into_iter().collect());
        match result {
            Err(problem) if !problem.reason.is_fatal() => host.sleep(LOGIN_RETRY).await,
            result => return result,
        }
    }
}

async fn supervise<S: Source>(
    shared: Arc<Shared<S>>,
    mut pump: Pump<S>,
    coordinator: Box<dyn Coordinator>,
    stop: CancellationToken,
) -> Result<Outcome, Problem> {
    let is_sole_owner = coordinator.is_sole_owner();
    let PipelineSettings { shards, keeps_shards, bytes_per_second, .. } = shared.settings;
    let (told, own) = (
        coordinator.steering(),
        Steering { shards: (!keeps_shards).then_some(shards), reshard: None, bytes_per_second },
    );
    let steering = || told.as_ref().map_or_else(|| own.clone(), |told| told.borrow().clone());
    let (mut grants, mut origins) =
        (coordinator.grants(shared.origin.maps.adopted().map.shards).fuse(), shared.origin.maps.changes());
    let mut shards = Shards::new(&shared, is_sole_owner);
    let host = &shared.host;
    let chores = chores::start(&shared);
    let mut last_watches = Vec::new();
    let (mut ending, mut unmatched_due) = (None, Some(host.now()));
    while ending.is_none() || !shards.is_empty() {
        tokio::select! {
            biased;
            () = stop.cancelled(), if ending.is_none() => ending = Some(Ok(Outcome::Stopped)),
            Some((shard, watch)) = shards.tasks.next() => {
                shards.forget(shard);
                last_watches.extend(ending.is_some().then_some(watch));
            }
            Some(wanted) = grants.next() => shards.want(wanted, steering()),
            _ = origins.changed() => {}
            refreshed = pump.tick() => if refreshed {
                gauge(&shared);
                if is_sole_owner && ending.is_none() {
                    let report = shared.monitor.report();
                    ending = conclusion(&report, shared.origin.maps.adopted().map.shards, shared.resharding.is_under_way());
                    if unmatched_due.take_if(|due| ending.is_some() || host.since(*due) > RECOVERY_PATIENCE).is_some() {
                        tell_unmatched(&shared, &report);
                    }
                }
            },
        }
        if ending.is_some() {
            shared.monitor.update(|report| report.draining = true);
            shards.want_none();
        }
        if let Err(problem) = shards.converge(&mut pump) {
            ending = Some(Err(problem));
        }
    }
    drop(chores);
    gauge(&shared);
    chores::finish(&shared, is_sole_owner).await;
    ending.unwrap_or(Ok(Outcome::Stopped))
}

fn gauge<S: Source>(shared: &Shared<S>) {
    let (monitor, limit) = (&shared.monitor, shared.settings.limits.source_buffer_bytes);
    monitor.instruments.show_buffer("source", limit, shared.source.status().borrow().buffered_bytes);
    let (sink, settings) = (shared.sink.status(), shared.capabilities.settings.as_ref());
    monitor.instruments.show_buffer("sink", settings.map_or(0, |sink| sink.buffer_bytes), sink.buffered_bytes);
    monitor.set_forwarding(forwarding(shared.source.forwarding(), sink.forwarding, shared.stages.opens_records()));
    shared
        .stages
        .transform
        .iter()
        .flat_map(|transform| transform.take_notices())
        .for_each(|notice| monitor.notice(notice));
    monitor.update(|report| {
        (report.records_read, report.usage) = (shared.stages.counters.records.get(), shared.throttle.usage())
    });
}

fn forwarding(source: Option<Forwarding>, sink: Option<Forwarding>, opens_records: bool) -> Option<Forwarding> {
    let stages = opens_records.then(|| Forwarding::Off("the records are decoded or transformed".to_owned()));
    let obstacle = stages.into_iter().chain([sink?, source?]).find(|part| *part != Forwarding::On);
    Some(obstacle.unwrap_or(Forwarding::On))
}

/// A sole owner has no operator to say that a recovery has matched nothing.
fn tell_unmatched<S: Source>(shared: &Shared<S>, report: &Report) {
    for recovery in &shared.settings.directives.recoveries {
        if report.shards.values().all(|shard| !shard.applied.contains(&recovery.id)) {
            shared.monitor.notice(Notice::new(
                "RecoveryUnmatched",
                format!("no incident has id {} and takes {:?}", recovery.id, recovery.action),
            ));
        }
    }
}

/// How a sole owner's run ends, once nothing is left for it to do.
fn conclusion(report: &Report, shard_count: u16, is_resharding: bool) -> Option<Result<Outcome, Problem>> {
    if let Err(problem) = report.fatal_problem() {
        return Some(Err(problem));
    }
    let shards = || report.shards.values();
    if let Some(fenced) = shards().find(|shard| shard.state == ShardState::Fenced) {
        let message = format!("another process with this pipeline's UID has claimed shard {}", fenced.grant.shard);
        return Some(Err(Problem::new(ProblemReason::Retrying, message)));
    }
    if is_resharding || report.shards.len() < shard_count.into() {
        return None;
    }
    if shards().all(|shard| shard.state == ShardState::Finished) {
        return Some(Ok(Outcome::Finished));
    }
    let is_stuck = shards().any(|shard| shard.blocked)
        && shards().all(|shard| shard.blocked || matches!(shard.state, ShardState::Finished | ShardState::Idle))
        && (report.problems.is_empty() || shards().all(|shard| shard.state == ShardState::Stopped));
    is_stuck.then(|| Ok(Outcome::NeedsAPerson(report.incidents().cloned().collect())))
}
