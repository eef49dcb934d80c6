//! Carries out the steps of one shard's state machine.

mod claim;
mod committing;
mod coverage;
mod halts;
mod machine;
mod opening;
mod rates;
mod reporting;
mod segments;
mod session;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use jiff::Timestamp;

use tokio_util::sync::CancellationToken;
use tracing::warn;

use self::committing::Cut;
use self::machine::cadence::{Cadence, Observed, Verdict};
use super::data::flow::{Refused, SetAside};
use super::process::edges::{ChangedTarget, TargetWatch};
use super::process::shared::Shared;
use super::shard::coverage::CoverageReporter;
use super::shard::halts::Halts;
use super::shard::machine::{Effect, Input, Machine, Movement, Step};
use super::shard::rates::Rates;
use super::shard::segments::SegmentKeeper;
use super::shard::session::Session;
#[cfg(test)]
use crate::model::Checkpoint;
use crate::model::{Action, Grant, Incident, IncidentReason, Origin, Problem, Skipped, TimedResult};
use crate::ports::{ShardStatus, SinkWriter, Source};

/// However long the interval, a shard asks this often whether it should open again.
const GLANCE: Duration = Duration::from_secs(2);

pub(super) struct Driver<S: Source> {
    shared: Arc<Shared<S>>,
    grant: Grant,
    release: CancellationToken,
    machine: Machine,
    /// The writer between the fence and the claim. After that, the session has it.
    claimant: Option<Box<dyn SinkWriter>>,
    session: Option<Session<S>>,
    segments: SegmentKeeper,
    cadence: Cadence,
    skipped: Skipped,
    cut_began: Instant,
    cut: Cut,
    coverage: CoverageReporter,
    refused: Refused,
    origin: Arc<Origin>,
    /// What the last fence found, until its session has it.
    changed: Vec<ChangedTarget>,
    /// It outlasts the session of a shard that has finished.
    watch: Arc<TargetWatch>,
    halts: Halts,
    rates: Rates,
    /// What the commit in hand adds, to be told once it is durable.
    uncommitted: Movement,
    set_aside: SetAside,
    next_bad_record_notice: Instant,
    applied: Vec<String>,
    last_result: Option<TimedResult>,
    /// The lag and the held lanes as a session last knew them, and when. Reopening changes neither.
    known: (ShardStatus, Instant),
    /// Under a flaw: the checkpoint before a commit of unknown outcome.
    #[cfg(test)]
    presumed: Option<Checkpoint>,
}

impl<S: Source> Driver<S> {
    pub(super) fn new(shared: Arc<Shared<S>>, grant: Grant, release: CancellationToken) -> Self {
        let now = shared.host.now();
        Self {
            #[cfg(test)]
            presumed: None,
            cadence: Cadence::new(shared.settings.interval, now),
            machine: Machine::new(&grant, &shared.settings.uid, &shared.pod),
            shared,
            grant,
            release,
            claimant: None,
            session: None,
            segments: SegmentKeeper::default(),
            skipped: Skipped::default(),
            known: (ShardStatus::default(), now),
            cut_began: now,
            cut: Cut::default(),
            coverage: CoverageReporter::new(now),
            refused: Refused::new(),
            origin: Arc::default(),
            changed: Vec::new(),
            watch: Arc::default(),
            halts: Halts::default(),
            rates: Rates::default(),
            uncommitted: Movement::default(),
            set_aside: SetAside::default(),
            next_bad_record_notice: now,
            applied: Vec::new(),
            last_result: None,
        }
    }

    /// Returns when the shard has been released. Only a cut and its commit are waited for; any other step is abandoned.
    /// Its targets are still watched for as long as the answer is kept.
    pub(super) async fn run(mut self) -> Arc<TargetWatch> {
        let release = self.release.clone();
        loop {
            self.publish();
            let input = match self.machine.step().clone() {
                Step::Flow => self.flow().await,
                Step::Commit(checkpoint) => self.commit(&checkpoint).await,
                step => match release.run_until_cancelled(self.open(step)).await {
                    Some(input) => input,
                    None => return self.watch,
                },
            };
            self.apply(input);
        }
    }

    fn apply(&mut self, input: Input) {
        for effect in self.machine.handle(input) {
            match effect {
                Effect::Record(result) => {
                    self.record(TimedResult { shard: self.grant.shard, time: Timestamp::now(), result })
                }
                Effect::Acknowledge => {
                    self.forget_committed_refusals();
                    self.tell_of_bad_records();
                    if let Err(problem) =
                        self.shared.source.call(|source| source.commit(self.grant.shard, &self.cut.watermarks))
                    {
                        warn!(shard = %self.grant.shard, "the source did not take an acknowledgement: {problem}");
                    }
                }
                Effect::StartReading(positions) => {
                    if let Err(problem) = self.start_reading(&positions) {
                        self.apply(Input::Failed(problem, Duration::ZERO));
                    }
                }
                Effect::Close => {
                    tokio::task::block_in_place(|| self.claimant = None);
                    self.segments = SegmentKeeper::default();
                    if let Some(session) = self.session.take() {
                        session.close();
                    }
                }
            }
        }
    }

    /// Whether the origin or a target has changed under us, or a held partition has a `Reset` waiting for the next claim.
    fn must_reopen(&self) -> bool {
        let has_reset = |incident: &Incident| {
            self.shared.settings.directives.recovery(&incident.id, Action::Reset).is_some()
                && !self.applied.contains(&incident.id)
        };
        self.shared.origin.objects()
            || self.session.as_ref().is_some_and(Session::has_outdated_targets)
            || self.known.0.incidents.iter().any(|incident| incident.position_key.is_some() && has_reset(incident))
    }

    /// Whether it is time to try again what has halted.
    fn is_retry_due(&self) -> bool {
        // A lane does not get its records back, and a log that has grown again would hide that they are gone.
        let may_clear = |incident: &Incident| incident.reason != IncidentReason::DataLost || incident.lane.is_none();
        self.known.0.incidents.iter().any(may_clear)
            && self.halts.is_due(self.shared.host.now())
            && self.session.as_ref().is_some_and(|session| session.is_examined)
    }

    fn session(&mut self) -> &mut Session<S> {
        self.session.as_mut().expect("records flow only in a session")
    }

    fn verdict(&mut self) -> Verdict {
        let (is_exhausted, has_incidents) = (!self.session().has_lanes(), !self.session().incidents().is_empty());
        let is_published = !self.session().flow().has_unpublished_output();
        let seen = Observed {
            is_released: self.release.is_cancelled(),
            is_closing: self.shared.origin.maps.is_closing(),
            is_drained: is_exhausted
                && self.session().drained
                && !self.shared.stages.holds
                && !has_incidents
                && is_published,
            is_blocked: is_exhausted && (has_incidents || !is_published),
            has_moved: !self.session().flow().moved.is_empty(),
            wants_commit: self.session().flow().wants_commit(),
            is_outdated: self.must_reopen(),
            is_retry_due: self.is_retry_due(),
        };
        self.cadence.verdict(seen, self.shared.host.now())
    }

    async fn flow(&mut self) -> Input {
        let ended = self.flow_until_cut().await;
        ended.unwrap_or_else(|problem| Input::Failed(problem, self.shared.host.since(self.cut_began)))
    }

    async fn flow_until_cut(&mut self) -> Result<Input, Problem> {
        let (shared, release) = (Arc::clone(&self.shared), self.release.clone());
        let host = &shared.host;
        let has_sound_output = self.session().flow().failure.is_none() && !self.session().flow().moved.is_empty();
        let mut verdict = match self.verdict() {
            // A busy shard has nothing to undo only just after a commit.
            Verdict::RetryHalts => Verdict::RetryHalts,
            // The end was reached during that commit, and no news will tell of it again.
            last @ Verdict::Cut(Some(_)) if has_sound_output => last,
            _ => Verdict::Flow,
        };
        loop {
            match verdict {
                Verdict::Flow => {}
                Verdict::Cut(ending) => return self.take_cut(ending).await,
                Verdict::Reopen => return Ok(Input::Reopen),
                Verdict::RetryHalts => {
                    self.refused.clear();
                    self.halts.try_again(std::mem::take(&mut self.known.0.incidents), host.now());
                    return Ok(Input::Reopen);
                }
            }
            let wait = self.cadence.next_cut.saturating_duration_since(host.now()).min(GLANCE);
            let deadline = host.within(wait, shared.origin.maps.until_closing()).map(drop);
            let advanced = self.session().advance(deadline, &release).await;
            self.cut_began = host.now();
            advanced?;
            if let Some((problem, refusal)) = self.session().flow().failure.take() {
                self.remember(refusal);
                return Err(problem);
            }
            self.publish();
            verdict = self.verdict();
        }
    }
}
