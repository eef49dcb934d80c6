//! A shard's lanes from one successful open to the next close.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::model::{Incident, Origin, Partition, Positions, Problem, ShardId, Skip, TopicShape};
use crate::ports::{Presence, Route, ShardStatus, Source, SourceEvent, SourceLane};
use crate::runtime::data::flow::Flow;
use crate::runtime::data::routes::{Admitted, Obstacle};
use crate::runtime::data::threads::{Thread, run_here};
use crate::runtime::host::Task;
use crate::runtime::process::edges::{ChangedTarget, Request, TargetWatch};
use crate::runtime::process::open_error::OpenError;
use crate::runtime::process::shared::Shared;
use crate::runtime::process::source_handle::{News, stop_lanes};

const PREPARE_RETRY: Duration = Duration::from_secs(3);

/// The lane that waits for it, if one does; the route; and what came of making its target ready.
type Prepared = (Option<Partition>, Route, Result<Option<(Admitted, Vec<Skip>)>, OpenError>);

/// What a claim has settled about the shard's targets.
pub(super) struct Terms {
    pub(super) origin: Arc<Origin>,
    pub(super) watch: Arc<TargetWatch>,
    pub(super) changed: Vec<ChangedTarget>,
    /// The ids of the incidents that a person has answered with `Skip`.
    pub(super) waived: Arc<BTreeSet<String>>,
    /// It has read from a source whose positions do not say which topics.
    pub(super) has_begun_unnamed: bool,
}

pub(super) struct Session<S: Source> {
    shared: Arc<Shared<S>>,
    shard: ShardId,
    terms: Terms,
    thread: Option<Arc<Thread<S::Lane>>>,
    /// `None` only while it is lent.
    flow: Option<Flow<S::Lane>>,
    news: mpsc::UnboundedReceiver<News<S::Lane>>,
    /// Lanes whose target the sink has not yet made ready, and why not.
    waiting: BTreeMap<Partition, (S::Lane, Option<Problem>)>,
    preparing: FuturesUnordered<Task<()>>,
    prepared: (mpsc::UnboundedSender<Prepared>, mpsc::UnboundedReceiver<Prepared>),
    pub(super) source: ShardStatus,
    pub(super) drained: bool,
    /// Whether it is known yet which lanes can flow.
    pub(super) is_examined: bool,
}

impl<S: Source> Session<S> {
    pub(super) fn start(
        shared: &Arc<Shared<S>>,
        shard: ShardId,
        positions: &Positions,
        flow: Flow<S::Lane>,
        terms: Terms,
    ) -> Result<Self, Problem> {
        Ok(Self {
            thread: shared.threads.least_busy()?,
            news: shared.source.start(shard, positions, &flow.remedies)?,
            shared: Arc::clone(shared),
            shard,
            terms,
            flow: Some(flow),
            waiting: BTreeMap::new(),
            preparing: FuturesUnordered::new(),
            prepared: mpsc::unbounded_channel(),
            source: ShardStatus { starting: true, ..ShardStatus::default() },
            drained: false,
            is_examined: false,
        })
    }

    pub(super) fn flow(&mut self) -> &mut Flow<S::Lane> {
        self.flow.as_mut().expect("the flow is lent only inside `advance`")
    }

    /// Lets records move into the next output while the sealed one commits, unless that is to be the last.
    pub(super) async fn advance_during<T>(
        &mut self,
        commit: impl Future<Output = T>,
        release: &CancellationToken,
    ) -> T {
        let (mut commit, mut outcome) = (std::pin::pin!(commit), None);
        while self.flow().failure.is_none() && !self.flow().wants_commit() && !release.is_cancelled() {
            if let Err(problem) = self.advance(async { outcome = Some(commit.as_mut().await) }, release).await {
                self.flow().failure.get_or_insert((problem, None));
            }
            if let Some(outcome) = outcome {
                return outcome;
            }
        }
        commit.await
    }

    /// Lets records move until something changes, `until` completes or the shard is released.
    pub(super) async fn advance(
        &mut self,
        until: impl Future<Output = ()>,
        release: &CancellationToken,
    ) -> Result<(), Problem> {
        let (flow, host) = (self.flow.take().expect("the flow is lent only inside `advance`"), &self.shared.host);
        let (mut news, mut prepared) = (Vec::new(), Vec::new());
        let change = async {
            tokio::select! {
                biased;
                _ = self.news.recv_many(&mut news, usize::MAX) => {}
                _ = self.prepared.1.recv_many(&mut prepared, usize::MAX) => {}
                () = until => {}
                () = release.cancelled() => {}
            }
        };
        self.flow = Some(match &self.thread {
            Some(thread) => thread.lend(flow).until(change).await,
            None => run_here(host, flow, change).await,
        });
        for News { events, status } in news {
            self.source = status;
            events.into_iter().for_each(|event| self.hear(event));
        }
        while self.preparing.next().now_or_never().flatten().is_some() {}
        prepared.into_iter().try_for_each(|prepared| self.admit(prepared))?;
        for route in std::mem::take(&mut self.flow().routes.wanted) {
            self.prepare(None, route);
        }
        self.is_examined |= !self.source.starting && self.waiting.values().all(|(_, problem)| problem.is_some());
        Ok(())
    }

    fn hear(&mut self, event: SourceEvent<S::Lane>) {
        match event {
            SourceEvent::LaneAdded(mut lane)
                if self
                    .terms
                    .changed
                    .iter()
                    .any(|target| target.topics.contains(&*lane.partition().topic) && self.matters(target)) =>
            {
                lane.stop();
            }
            SourceEvent::LaneAdded(lane) => {
                let route = Route { topic: lane.partition().topic.to_string(), chosen: None };
                self.prepare(Some(lane.partition().clone()), route);
                self.waiting.insert(lane.partition().clone(), (lane, None));
            }
            SourceEvent::LaneRevoked(_, partition) => match self.waiting.remove(&partition) {
                Some((mut lane, _)) => lane.stop(),
                None => self.flow().remove(&partition),
            },
            SourceEvent::Drained(_) => self.drained = true,
            SourceEvent::Notice(_) => {}
        }
    }

    fn presence(&self, target: &ChangedTarget) -> Option<Presence> {
        self.shared.edges.as_ref().map(|edges| edges.presence(target))
    }

    fn matters(&self, target: &ChangedTarget) -> bool {
        self.presence(target) == Some(Presence::Read)
    }

    /// Whether a new claim would find the targets otherwise than this one did.
    pub(super) fn has_outdated_targets(&self) -> bool {
        self.terms.watch.is_outdated() || self.terms.changed.iter().any(|it| self.presence(it) == Some(Presence::Gone))
    }

    fn prepare(&mut self, lane: Option<Partition>, route: Route) {
        let (shared, sender) = (Arc::clone(&self.shared), self.prepared.0.clone());
        let source_id = shared.edges.as_ref().map(|edges| edges.source.place(&route.topic).id).unwrap_or_default();
        let is_established = self.flow().routes.is_established(&route, &source_id);
        let mut request = Request {
            is_established: is_established || (self.terms.has_begun_unnamed && route.chosen.is_none()),
            route,
            shape: TopicShape::with_partitions(1),
            origin: Arc::clone(&self.terms.origin),
            waived: Arc::clone(&self.terms.waived),
        };
        let is_deferred = lane.is_some() && self.flow().routes.is_on_demand;
        let least_partitions = lane.as_ref().map_or(1, |lane| lane.index.saturating_add(1));
        self.preparing.push(self.shared.host.start(async move {
            loop {
                let known = shared.source.status().borrow().topics.get(&request.route.topic).cloned();
                request.shape = known.unwrap_or_else(|| TopicShape::with_partitions(1));
                let needs_target = !is_deferred && (request.shape.partitions > 0 || lane.is_none());
                request.shape.partitions = request.shape.partitions.max(least_partitions);
                let result = match shared.edges.as_ref().filter(|_| needs_target) {
                    Some(edges) => edges.admit(&request).await.map(Some),
                    None => Ok(None),
                };
                let done = !matches!(result, Err(OpenError::Retry(_)));
                if sender.send((lane.clone(), request.route.clone(), result)).is_err() || done {
                    return;
                }
                shared.host.sleep(PREPARE_RETRY).await;
            }
        }));
    }

    fn admit(&mut self, (lane, route, result): Prepared) -> Result<(), Problem> {
        let obstacle = match result {
            Ok(None) => None,
            Ok(Some((admitted, skips))) => {
                if let Some(edges) = &self.shared.edges {
                    edges.add_route(&self.terms.watch, &route, &admitted);
                }
                self.flow().skips.extend(skips);
                self.flow().routes.settle(route.clone(), Ok(admitted));
                None
            }
            Err(OpenError::Retry(problem)) => Some(Obstacle::Pending(Some(problem))),
            Err(OpenError::Stop(incident)) => Some(Obstacle::Held(incident)),
        };
        match (lane, obstacle) {
            (Some(partition), obstacle) => return self.admit_lane(&partition, obstacle),
            (None, Some(obstacle)) => self.flow().routes.settle(route, Err(obstacle)),
            (None, None) => {}
        }
        Ok(())
    }

    fn admit_lane(&mut self, partition: &Partition, obstacle: Option<Obstacle>) -> Result<(), Problem> {
        let Some((mut lane, earlier)) = self.waiting.remove(partition) else { return Ok(()) };
        let (was_paused, pauses) = (earlier.is_some(), obstacle.is_some());
        match obstacle {
            None => self.flow().add(lane),
            Some(Obstacle::Pending(problem)) => drop(self.waiting.insert(partition.clone(), (lane, problem))),
            Some(Obstacle::Held(incident)) => {
                lane.stop();
                self.flow().halted.push(incident.holding(partition));
            }
        }
        match (was_paused, pauses) {
            (false, true) => self.shared.source.call(|source| source.pause(partition)),
            (true, false) => self.shared.source.call(|source| source.resume(partition)),
            _ => Ok(()),
        }
    }

    /// Whether any lane may yet give a record.
    pub(super) fn has_lanes(&mut self) -> bool {
        !self.waiting.is_empty() || self.flow().has_lanes()
    }

    pub(super) fn problems(&self) -> Vec<Problem> {
        let mut problems: Vec<Problem> = self.waiting.values().filter_map(|(_, problem)| problem.clone()).collect();
        problems.extend(self.flow.iter().flat_map(Flow::problems));
        problems.dedup();
        problems
    }

    pub(super) fn incidents(&self) -> Vec<Incident> {
        let changed = self.terms.changed.iter().filter(|target| self.matters(target)).map(|target| &target.incident);
        let halted = self.flow.iter().flat_map(|flow| &flow.halted);
        let mut ids = BTreeSet::new();
        let all = self.source.incidents.iter().chain(changed).chain(halted).filter(|incident| ids.insert(&incident.id));
        all.map(|incident| Incident { shard: self.shard, ..incident.clone() }).collect()
    }

    /// Stops every lane, then ends the shard in the source.
    pub(super) fn close(mut self) {
        self.shared.source.unroute(self.shard);
        tokio::task::block_in_place(|| {
            while let Ok(news) = self.news.try_recv() {
                stop_lanes(news.events);
            }
            std::mem::take(&mut self.waiting).into_values().for_each(|(mut lane, _)| lane.stop());
            self.flow = None;
        });
        let flushed = match self.shared.source.call(|source| source.flusher()) {
            Some(flush) => tokio::task::block_in_place(flush),
            None => self.shared.source.call(Source::flush_commits),
        };
        let revoked = self.shared.source.call(|source| source.revoke(self.shard));
        if let Err(problem) = flushed.and(revoked) {
            warn!(shard = %self.shard, "while closing the source: {problem}");
        }
    }
}
