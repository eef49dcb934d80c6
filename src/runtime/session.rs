//! A shard's lanes from one successful open to the next close.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::flow::Flow;
use super::hub::{News, stop_lanes};
use super::supervisor::Shared;
use super::threads::Thread;
use crate::model::{Incident, Partition, Positions, Problem, ShardId, TopicShape};
use crate::ports::{ShardStatus, Source, SourceEvent, SourceLane};

const PREPARE_RETRY: Duration = Duration::from_secs(3);

type Prepared = (Partition, Result<(), Problem>);

pub(super) struct Session<S: Source> {
    shared: Arc<Shared<S>>,
    shard: ShardId,
    thread: Arc<Thread<S::Lane>>,
    /// `None` only while it is lent.
    flow: Option<Flow<S::Lane>>,
    news: mpsc::UnboundedReceiver<News<S::Lane>>,
    /// Lanes whose target the sink has not yet made ready, and why not.
    waiting: BTreeMap<Partition, (S::Lane, Option<Problem>)>,
    preparing: JoinSet<()>,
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
    ) -> Result<Self, Problem> {
        Ok(Self {
            news: shared.hub.start(shard, positions, &flow.remedies)?,
            thread: shared.threads.least_busy(),
            shared: Arc::clone(shared),
            shard,
            flow: Some(flow),
            waiting: BTreeMap::new(),
            preparing: JoinSet::new(),
            prepared: mpsc::unbounded_channel(),
            source: ShardStatus { starting: true, ..ShardStatus::default() },
            drained: false,
            is_examined: false,
        })
    }

    pub(super) fn flow(&mut self) -> &mut Flow<S::Lane> {
        self.flow.as_mut().expect("the flow is lent only inside `advance`")
    }

    /// Lets records move until something changes, `deadline` passes or the shard is released.
    pub(super) async fn advance(
        &mut self,
        deadline: tokio::time::Instant,
        release: &CancellationToken,
    ) -> Result<(), Problem> {
        let loan = self.thread.lend(self.flow.take().expect("the flow is lent only inside `advance`"));
        let (mut news, mut prepared) = (Vec::new(), Vec::new());
        let change = async {
            tokio::select! {
                _ = self.news.recv_many(&mut news, usize::MAX) => {}
                _ = self.prepared.1.recv_many(&mut prepared, usize::MAX) => {}
                () = tokio::time::sleep_until(deadline) => {}
                () = release.cancelled() => {}
            }
        };
        self.flow = Some(loan.until(change).await);
        for News { events, status } in news {
            self.source = status;
            events.into_iter().for_each(|event| self.hear(event));
        }
        while self.preparing.try_join_next().is_some() {}
        prepared.into_iter().try_for_each(|(partition, result)| self.admit(&partition, result))?;
        self.is_examined |= !self.source.starting && self.waiting.values().all(|(_, problem)| problem.is_some());
        Ok(())
    }

    fn hear(&mut self, event: SourceEvent<S::Lane>) {
        match event {
            SourceEvent::LaneAdded(lane) => {
                self.prepare(lane.partition().clone());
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

    fn prepare(&mut self, partition: Partition) {
        let status = self.shared.hub.status();
        let (sink, sender) = (Arc::clone(&self.shared.sink), self.prepared.0.clone());
        self.preparing.spawn(async move {
            loop {
                let known = status.borrow().topics.get(&*partition.topic).cloned();
                let mut shape = known.unwrap_or_else(|| TopicShape::with_partitions(1));
                let needs_target = shape.partitions > 0;
                shape.partitions = shape.partitions.max(partition.index.saturating_add(1));
                let result = if needs_target { sink.prepare(&partition.topic, &shape).await } else { Ok(()) };
                let done = result.is_ok();
                if sender.send((partition.clone(), result)).is_err() || done {
                    return;
                }
                tokio::time::sleep(PREPARE_RETRY).await;
            }
        });
    }

    fn admit(&mut self, partition: &Partition, result: Result<(), Problem>) -> Result<(), Problem> {
        let Some((lane, earlier)) = self.waiting.remove(partition) else { return Ok(()) };
        let (was_paused, pauses) = (earlier.is_some(), result.is_err());
        match result {
            Ok(()) => self.flow().add(lane),
            Err(problem) => drop(self.waiting.insert(partition.clone(), (lane, Some(problem)))),
        }
        match (was_paused, pauses) {
            (false, true) => self.shared.hub.call(|source| source.pause(partition)),
            (true, false) => self.shared.hub.call(|source| source.resume(partition)),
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

    pub(super) fn incidents(&mut self) -> Vec<Incident> {
        [self.source.incidents.clone(), self.flow().halted.clone()].concat()
    }

    /// Stops every lane, then ends the shard in the source.
    pub(super) fn close(mut self) {
        self.shared.hub.unroute(self.shard);
        tokio::task::block_in_place(|| {
            while let Ok(news) = self.news.try_recv() {
                stop_lanes(news.events);
            }
            std::mem::take(&mut self.waiting).into_values().for_each(|(mut lane, _)| lane.stop());
            self.flow = None;
        });
        let (flushed, revoked) = self.shared.hub.call(|source| (source.flush_commits(), source.revoke(self.shard)));
        if let Err(problem) = flushed.and(revoked) {
            warn!(shard = %self.shard, "while closing the source: {problem}");
        }
    }
}
