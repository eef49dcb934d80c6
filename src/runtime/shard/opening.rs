//! The steps that lead up to a shard's session.

use std::sync::Arc;
use std::time::Duration;

use tracing::info;

use super::claim::{Claim, Claimant};
use super::machine::cadence::Cadence;
use super::machine::{Input, Step};
use super::rates::Rates;
use super::segments::SegmentKeeper;
use super::session::{Session, Terms};
use super::{Driver, GLANCE};
use crate::model::{
    BadRecordPolicy, Checkpoint, Incident, Partition, Positions, Problem, Remedies, RewindReport, ShardState, Slot,
    Stored,
};
use crate::ports::{Source, SourceStatus};
use crate::runtime::data::flow::Flow;
use crate::runtime::data::routes::Routes;
use crate::runtime::process::open_error::OpenError;

impl<S: Source> Driver<S> {
    pub(super) async fn open(&mut self, step: Step) -> Input {
        let shard = self.grant.shard;
        let result = match step {
            Step::AwaitWork => self.await_work().await,
            Step::Look => self.look().await,
            Step::Fence => self.fence().await,
            Step::Backoff(wait) => {
                // Jitter parts two processes that keep fencing each other.
                self.shared.host.sleep(wait / 2 + self.shared.host.jitter(wait)).await;
                Ok(Input::BackoffElapsed)
            }
            Step::Rest | Step::Flow | Step::Commit(_) => Ok(self.rest().await),
        };
        result.unwrap_or_else(|error| match error {
            OpenError::Retry(problem) => Input::Failed(problem, Duration::ZERO),
            OpenError::Stop(incident) => Input::Stopped(Incident { shard, ..incident }),
        })
    }

    /// Waits for a reason to open the shard again.
    async fn rest(&mut self) -> Input {
        loop {
            let (host, maps) = (&self.shared.host, &self.shared.origin.maps);
            match self.machine.state() {
                ShardState::Finished if host.within(GLANCE, maps.until_closing()).await.is_some() => {
                    return Input::Reopen;
                }
                ShardState::Finished => {}
                _ => host.sleep(GLANCE).await,
            }
            match self.machine.state() {
                // It may have found a final checkpoint that this process knows no reason for.
                ShardState::Resharding => drop(self.shared.origin.ensure().await),
                ShardState::Stopped if self.halts.is_due(self.shared.host.now()) => {
                    self.halts.try_again(Vec::new(), self.shared.host.now());
                    return Input::Reopen;
                }
                ShardState::Finished if self.watch.is_outdated() => return Input::Reopen,
                _ => {}
            }
        }
    }

    async fn await_work(&mut self) -> Result<Input, OpenError> {
        let mut status = self.shared.source.status();
        let is_idle = self.machine.state() == ShardState::Idle;
        let shard = self.grant.shard;
        let has_work = |status: &SourceStatus| !status.idle_shards.contains(&shard);
        if is_idle {
            tokio::select! {
                biased;
                _ = status.wait_for(|status| status.complete || has_work(status)) => {}
                () = self.shared.origin.maps.until_closing() => {}
            }
        }
        self.check_origin().await?;
        let status = status.borrow();
        // What it has read may be what has gone.
        let has_past = self.origin.begun.contains_key(&shard)
            || self.origin.inheritance.as_ref().is_some_and(|inheritance| inheritance.shares.contains_key(&shard));
        Ok(match (has_work(&status) || has_past || self.origin.intent.is_some(), status.complete) {
            (true, _) => Input::WorkAppeared,
            (false, true) => Input::NoWork,
            (false, false) => Input::NoWorkYet,
        })
    }

    /// Checks the origin, and notes what it says of the spec's rewind and recoveries.
    async fn check_origin(&mut self) -> Result<(), OpenError> {
        let origin = self.shared.origin.ensure().await?;
        // The shard is about to be released, so that the process can take the origin's map.
        if !self.shared.origin.maps.adopted().fits(&origin) {
            std::future::pending::<()>().await;
        }
        self.origin = origin;
        let wanted = self.shared.settings.directives.rewind.as_ref();
        if let Some(rewind) =
            self.origin.rewinds.iter().find(|stored| wanted.is_some_and(|wanted| wanted.id == stored.id))
        {
            let resolved = RewindReport {
                id: rewind.id.clone(),
                landed: rewind.landing.summary.clone(),
                shards: rewind.landing.positions.keys().copied().collect(),
            };
            self.shared.monitor.update(|report| {
                if report.rewind.replace(resolved).is_none() {
                    info!("rewind {} lands on {}", rewind.id, rewind.landing.summary);
                }
            });
        }
        Ok(())
    }

    async fn look(&mut self) -> Result<Input, OpenError> {
        self.check_origin().await?;
        let seen = self.shared.sink.look(Slot::Shard(self.grant.shard)).await?;
        // Damage is judged after the fence.
        Ok(Input::Looked(seen.and_then(|bytes| Checkpoint::decode(&bytes).ok())))
    }

    async fn fence(&mut self) -> Result<Input, OpenError> {
        self.cut_began = self.shared.host.now();
        let opened = self.shared.sink.open(Slot::Shard(self.grant.shard)).await?;
        let claimant = Claimant {
            shard: self.grant.shard,
            machine: &self.machine,
            keeper: &self.shared.origin,
            origin: &self.origin,
            edges: self.shared.edges.as_deref(),
            directives: &self.shared.settings.directives,
            mends: &self.known.0.incidents,
        };
        let restoring = claimant.restore(&opened);
        self.claimant = Some(opened.writer);
        let Claim { restored, amendment, inherits, changed } = restoring.await?;
        #[cfg(test)]
        let restored = self.presumed.take().or(restored);
        self.changed = changed;
        let mut positions = restored.as_ref().map(|last| last.positions.clone()).unwrap_or_default();
        positions.extend(amendment.movement.positions.clone());
        let (source, store, shard) =
            (&self.shared.source, self.shared.capabilities.segments.as_deref(), self.grant.shard);
        self.segments = match &restored {
            Some(inherited) if inherits => {
                SegmentKeeper::inherit(source, store, (shard, &self.origin), (inherited, &positions)).await?
            }
            // The slot may have segments by now that a shard of the next map is about to name.
            Some(last) if last.is_final && last.generation == amendment.generation => SegmentKeeper::default(),
            _ => SegmentKeeper::open(source, store, shard, &positions).await?,
        };
        self.uncommitted = amendment.movement.clone();
        Ok(Input::Restored(restored, Box::new(amendment)))
    }

    pub(super) fn start_reading(&mut self, positions: &Positions) -> Result<(), Problem> {
        let (writer, claim) = self.claimant.take().zip(self.machine.committed()).expect("a claim was just committed");
        self.shared.origin.expect_history(claim.epoch);
        let map = Arc::clone(&self.shared.origin.maps.adopted().map);
        let remedies = Remedies {
            first_shards: (map.generation > 0).then_some(map.first_shards),
            passes_bad_records: self.shared.stages.policy != BadRecordPolicy::Halt,
            ..self.shared.settings.directives.remedies(&self.origin.rewinds, &claim.applied)
        };
        let (edges, written) = (self.shared.edges.as_ref(), claim.targets.clone().unwrap_or_default());
        let mut intact = written.clone();
        self.changed.iter().for_each(|target| target.forget(&mut intact));
        self.watch = edges.map(|edges| edges.watch(&self.origin.nonce, &intact)).unwrap_or_default();
        let terms = Terms {
            origin: Arc::clone(&self.origin),
            watch: Arc::clone(&self.watch),
            changed: std::mem::take(&mut self.changed),
            waived: Arc::new(&remedies.skips | &remedies.applied),
            has_begun_unnamed: !written.is_empty() && positions.keys().any(|key| Partition::parse(key).is_none()),
        };

        let routes = Routes::new(edges.map(|edges| Arc::clone(&edges.targets)), written);
        let (stages, throttle) = (Arc::clone(&self.shared.stages), Arc::clone(&self.shared.throttle));
        let flow = Flow::new(stages, throttle, writer, routes, self.refused.clone(), remedies);
        self.shared
            .source
            .call(|source| source.adopt_segments(self.grant.shard, std::mem::take(&mut self.segments.restored)));
        self.session = Some(Session::start(&self.shared, self.grant.shard, positions, flow, terms)?);
        self.cadence = Cadence::new(self.shared.settings.interval, self.shared.host.now());
        self.rates = Rates::default();
        Ok(())
    }
}
