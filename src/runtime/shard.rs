//! Carries out the steps of one shard's state machine.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::claim::Claimant;
use super::coverage::Herald;
use super::flow::{Flow, Refused, SetAside};
use super::machine::{Effect, Ending, Input, Machine, Movement, Step};
use super::origin::OpenError;
use super::session::Session;
use super::shelf::Shelf;
use super::supervisor::Shared;
use super::trail::{self, Trail};
use crate::model::{
    Action, BadRecordPolicy, Checkpoint, Floor, Grant, Incident, Notice, Origin, Positions, Problem, ProblemReason,
    Remedies, RewindReport, ShardReport, ShardState, Skipped, Slot, Stored, TimedResult, Watermarks,
};
use crate::ports::{CommitOutcome, Refusal, ShardStatus, SinkWriter, Source, SourceStatus};

/// However long the interval, the first cut comes this soon, so that a broken sink shows early.
const FIRST_CUT: Duration = Duration::from_secs(3);

/// A short interval starts at 1/2ⁿ of itself and doubles, so that readers soon see records again after a move.
const RAMP_STEPS: u32 = 4;

/// A shard tells of the bad records that it has set aside at most this often.
const BAD_RECORD_NOTICES: Duration = Duration::from_secs(60);

pub(super) struct Driver<S: Source> {
    shared: Arc<Shared<S>>,
    grant: Grant,
    release: CancellationToken,
    machine: Machine,
    /// The writer between the fence and the claim. After that, the session has it.
    claimant: Option<Box<dyn SinkWriter>>,
    session: Option<Session<S>>,
    shelf: Shelf,
    next_cut: Instant,
    has_cut: bool,
    /// How many more cuts come before their time.
    early_cuts: u32,
    skipped: Skipped,
    cut_began: Instant,
    cut: Watermarks,
    herald: Herald,
    refused: Refused,
    origin: Arc<Origin>,
    /// What the commit in hand adds, to be told once it is durable.
    uncommitted: Movement,
    set_aside: SetAside,
    next_bad_record_notice: Instant,
    applied: Vec<String>,
    last_result: Option<TimedResult>,
    /// The lag and the held lanes as a session last knew them, and when. Reopening changes neither.
    known: (ShardStatus, Instant),
}

impl<S: Source> Driver<S> {
    pub(super) fn new(shared: Arc<Shared<S>>, grant: Grant, release: CancellationToken) -> Self {
        Self {
            machine: Machine::new(&grant, &shared.settings.uid, &shared.pod),
            shared,
            grant,
            release,
            claimant: None,
            session: None,
            shelf: Shelf::default(),
            next_cut: Instant::now(),
            has_cut: false,
            early_cuts: 0,
            skipped: Skipped::default(),
            known: (ShardStatus::default(), Instant::now()),
            cut_began: Instant::now(),
            cut: Watermarks::new(),
            herald: Herald::new(),
            refused: Refused::new(),
            origin: Arc::default(),
            uncommitted: Movement::default(),
            set_aside: SetAside::default(),
            next_bad_record_notice: Instant::now(),
            applied: Vec::new(),
            last_result: None,
        }
    }

    /// Returns when the shard has been released. Only a cut and its commit are waited for; any other step is abandoned.
    pub(super) async fn run(mut self) {
        let release = self.release.clone();
        loop {
            self.publish();
            let input = match self.machine.step().clone() {
                Step::Flow => self.flow().await,
                Step::Commit(checkpoint) => self.commit(&checkpoint).await,
                step => match release.run_until_cancelled(self.open(step)).await {
                    Some(input) => input,
                    None => return,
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
                    if let Err(problem) = self.shared.hub.call(|source| source.commit(self.grant.shard, &self.cut)) {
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
                    self.shelf = Shelf::default();
                    if let Some(session) = self.session.take() {
                        session.close();
                    }
                }
            }
        }
    }

    async fn open(&mut self, step: Step) -> Input {
        let shard = self.grant.shard;
        let result = match step {
            Step::AwaitWork => self.await_work().await,
            Step::Look => self.look().await,
            Step::Fence => self.fence().await,
            Step::Backoff(wait) => {
                // Jitter parts two processes that keep fencing each other.
                tokio::time::sleep(wait.mul_f64(0.5 + fastrand::f64())).await;
                Ok(Input::BackoffElapsed)
            }
            Step::Rest | Step::Flow | Step::Commit(_) => std::future::pending().await,
        };
        result.unwrap_or_else(|error| match error {
            OpenError::Retry(problem) => Input::Failed(problem, Duration::ZERO),
            OpenError::Stop(incident) => Input::Stopped(Incident { shard, ..incident }),
        })
    }

    async fn await_work(&mut self) -> Result<Input, OpenError> {
        let mut status = self.shared.hub.status();
        let is_idle = self.machine.state() == ShardState::Idle;
        let shard = self.grant.shard;
        let has_work = |status: &SourceStatus| !status.idle_shards.contains(&shard);
        if is_idle {
            let _ = status.wait_for(|status| status.complete || has_work(status)).await;
        }
        self.check_origin().await?;
        let status = status.borrow();
        Ok(match (has_work(&status), status.complete) {
            (true, _) => Input::WorkAppeared,
            (false, true) => Input::NoWork,
            (false, false) => Input::NoWorkYet,
        })
    }

    /// Checks the origin, and notes what it says of the spec's rewind and recoveries.
    async fn check_origin(&mut self) -> Result<(), OpenError> {
        self.origin = self.shared.origin.ensure().await?;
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
        self.cut_began = Instant::now();
        let opened = self.shared.sink.open(Slot::Shard(self.grant.shard)).await?;
        let claimant = Claimant {
            shard: self.grant.shard,
            machine: &self.machine,
            keeper: &self.shared.origin,
            origin: &self.origin,
            directives: &self.shared.settings.directives,
            mends: &self.known.0.incidents,
        };
        let restoring = claimant.restore(&opened);
        self.claimant = Some(opened.writer);
        let (restored, amendment) = restoring.await?;
        let mut positions = restored.as_ref().map(|last| last.positions.clone()).unwrap_or_default();
        positions.extend(amendment.movement.positions.clone());
        self.shelf = Shelf::open(&self.shared.hub, self.shared.sink.as_ref(), self.grant.shard, &positions).await?;
        self.uncommitted = amendment.movement.clone();
        Ok(Input::Restored(restored, amendment))
    }

    fn start_reading(&mut self, positions: &Positions) -> Result<(), Problem> {
        let (writer, claim) = self.claimant.take().zip(self.machine.committed()).expect("a claim was just committed");
        self.shared.origin.expect_history(claim.epoch);
        let remedies = Remedies {
            passes_bad_records: self.shared.stages.policy != BadRecordPolicy::Halt,
            ..self.shared.settings.directives.remedies(&claim.rewinds, &claim.applied)
        };
        let flow = Flow::new(Arc::clone(&self.shared.stages), writer, self.refused.clone(), remedies);
        self.shared
            .hub
            .call(|source| source.adopt_segments(self.grant.shard, std::mem::take(&mut self.shelf.restored)));
        self.session = Some(Session::start(&self.shared, self.grant.shard, positions, flow)?);
        (self.has_cut, self.early_cuts) = (false, RAMP_STEPS);
        self.schedule_cut();
        Ok(())
    }

    fn record(&mut self, attempt: TimedResult) {
        let committed = self.machine.committed().filter(|_| attempt.result.success);
        committed
            .into_iter()
            .for_each(|checkpoint| self.shared.monitor.set_positions(attempt.shard, checkpoint.positions.clone()));
        // A spectator's commits are not real.
        if self.shared.volatile && self.shared.stages.holds {
            return;
        }
        self.shared.monitor.record(&attempt);
        let movement = std::mem::take(&mut self.uncommitted);
        if attempt.result.success {
            self.shared.monitor.instruments.count_skipped(movement.skipped());
            for Incident { reason, shard, message, .. } in movement.skips.into_iter().map(|skip| skip.incident) {
                self.shared.monitor.notice(Notice::new("Skipped", format!("{reason:?} in shard {shard}: {message}")));
            }
        }
        if let Some(checkpoint) = committed {
            self.skipped = checkpoint.skipped;
            self.applied = checkpoint
                .rewinds
                .iter()
                .chain(&checkpoint.applied)
                .filter(|id| self.shared.settings.directives.names(id))
                .cloned()
                .collect();
        }
        self.last_result = Some(attempt);
    }

    /// Whether the origin has turned against us, or a held partition has a `Reset` waiting for the next claim.
    fn must_reopen(&self) -> bool {
        let has_reset = |incident: &Incident| {
            self.shared.settings.directives.recovery(&incident.id, Action::Reset).is_some()
                && !self.applied.contains(&incident.id)
        };
        self.shared.origin.objects()
            || self.known.0.incidents.iter().any(|incident| incident.position_key.is_some() && has_reset(incident))
    }

    /// Counted from now, so that records get a whole interval to move however long a commit takes.
    fn schedule_cut(&mut self) {
        let interval = self.shared.settings.interval;
        let wait = match self.has_cut {
            _ if interval <= FIRST_CUT => interval / (1 << self.early_cuts),
            true => interval,
            false => FIRST_CUT,
        };
        (self.next_cut, self.early_cuts) = (Instant::now() + wait, self.early_cuts.saturating_sub(1));
    }

    async fn flow(&mut self) -> Input {
        let cut = match self.flow_until_cut().await {
            Ok(None) if self.must_reopen() => return Input::Reopen,
            Ok(ending) => self.take_cut(ending).await,
            Err(problem) => Err(problem),
        };
        cut.unwrap_or_else(|problem| Input::Failed(problem, self.cut_began.elapsed()))
    }

    async fn flow_until_cut(&mut self) -> Result<Option<Ending>, Problem> {
        loop {
            let session = self.session.as_mut().expect("records flow only in a session");
            let advanced = session.advance(self.next_cut, &self.release).await;
            self.cut_began = Instant::now();
            advanced?;
            if let Some((problem, refusal)) = session.flow().failure.take() {
                self.remember(refusal);
                return Err(problem);
            }
            if self.release.is_cancelled() {
                return Ok(Some(Ending::Released));
            }
            let exhausted = !session.has_lanes();
            if exhausted && session.drained && !self.shared.stages.holds && session.incidents().is_empty() {
                self.publish();
                return Ok(Some(Ending::Drained));
            }
            let is_blocked = exhausted && !session.incidents().is_empty();
            let flow = session.flow();
            if self.cut_began >= self.next_cut || flow.wants_commit() || (is_blocked && !flow.moved.is_empty()) {
                return Ok(None);
            }
            self.publish();
            if self.must_reopen() {
                return Ok(None);
            }
        }
    }

    async fn take_cut(&mut self, ending: Option<Ending>) -> Result<Input, Problem> {
        let shard = self.grant.shard;
        self.cut = self.session.as_mut().map(|session| std::mem::take(&mut session.flow().moved)).unwrap_or_default();
        self.herald.note_cut(!self.cut.is_empty(), ending);
        if self.cut.is_empty() {
            self.herald.tell(&self.shared, shard, &self.cut).await;
            self.schedule_cut();
            let is_caught_up =
                self.session.as_ref().is_some_and(|session| session.is_examined && session.source.lag.records == 0);
            if is_caught_up && ending.is_none() {
                return Ok(Input::CaughtUp);
            }
            return Ok(Input::Cut { moved: None, ending });
        }
        let (moved, confirmation) =
            self.shared.hub.call(|source| (source.checkpoint(shard, &self.cut), source.confirm(shard, &self.cut)));
        // Output without positions would be written again after a restart.
        let moved =
            moved?.ok_or_else(|| Problem::new(ProblemReason::InvalidSpec, "the source gave no positions for a cut"))?;
        self.shared.hub.call(|source| self.shelf.cut(source, shard, &moved));
        confirmation.await?;
        let flow = self.session.as_mut().expect("records flow only in a session").flow();
        (self.set_aside, flow.passed_refusal) = (std::mem::take(&mut flow.set_aside), false);
        let mut left_out = flow.writer.take_skipped();
        left_out += Skipped { bad_records: self.set_aside.count, ..Skipped::default() };
        self.uncommitted = Movement { positions: Positions::new(), left_out, skips: std::mem::take(&mut flow.skips) };
        Ok(Input::Cut { moved: Some(Movement { positions: moved, ..self.uncommitted.clone() }), ending })
    }

    async fn commit(&mut self, checkpoint: &Checkpoint) -> Input {
        let is_claim = self.session.is_none();
        let writer = match &mut self.session {
            Some(session) => &mut session.flow().writer,
            None => self.claimant.as_mut().expect("a claim follows a fence"),
        };
        let outcome = self.shelf.commit(writer.as_mut(), checkpoint).await;
        if is_claim && outcome == CommitOutcome::Committed {
            writer.claimed(checkpoint.epoch).await;
        }
        if !is_claim && outcome == CommitOutcome::Committed {
            self.herald.tell(&self.shared, self.grant.shard, &self.cut).await;
        }
        self.has_cut = true;
        self.schedule_cut();
        if let CommitOutcome::NotCommitted(_, refusal) = &outcome {
            self.remember(refusal.clone());
        }
        Input::CommitEnded(outcome, self.cut_began.elapsed())
    }

    fn remember(&mut self, refusal: Option<Refusal>) {
        if let Some((refusal, session)) = refusal.zip(self.session.as_mut()) {
            let Refusal { lane, record } = session.flow().trail.pin(refusal);
            self.refused.entry(lane).or_default().insert(record.offset, record);
        }
    }

    fn forget_committed_refusals(&mut self) {
        let Some(flow) = self.session.as_mut().map(Session::flow) else { return };
        flow.trail = Trail::default();
        self.refused.retain(|lane, refused| {
            refused.retain(|offset, _| match trail::is_object(lane) {
                true => flow.refused.get(lane).is_some_and(|unmet| unmet.contains_key(offset)),
                false => self.cut.get(lane).is_none_or(|next| offset >= next),
            });
            !refused.is_empty()
        });
    }

    fn tell_of_bad_records(&mut self) {
        let SetAside { count, first } = std::mem::take(&mut self.set_aside);
        if let Some(first) = first.filter(|_| self.next_bad_record_notice <= Instant::now()) {
            self.next_bad_record_notice = Instant::now() + BAD_RECORD_NOTICES;
            let fate = if self.shared.stages.policy == BadRecordPolicy::Skip { "skipped" } else { "dead-lettered" };
            let message = format!("shard {} {fate} {count} in one commit. The first: {first}", self.grant.shard);
            self.shared.monitor.notice(Notice::new("BadRecords", message));
        }
    }

    fn publish(&mut self) {
        let mut report = ShardReport {
            state: self.machine.state(),
            releasing: self.release.is_cancelled(),
            durable: if self.shared.volatile { Floor::default() } else { self.machine.durable() },
            last_result: self.last_result.clone(),
            problems: self.machine.problem().cloned().into_iter().collect(),
            incidents: self.machine.incident().cloned().into_iter().collect(),
            blocked: self.machine.state() == ShardState::Stopped,
            ..ShardReport::granted(self.grant.clone())
        };
        if let Some(session) = &mut self.session {
            if session.is_examined {
                self.known = (ShardStatus { incidents: session.incidents(), ..session.source.clone() }, Instant::now());
            } else {
                report.state = ShardState::Opening;
            }
            report.problems.extend(session.problems());
            let all_committed = *self.machine.step() == Step::Flow && session.flow().moved.is_empty();
            report.blocked =
                all_committed && session.is_examined && !session.has_lanes() && !self.known.0.incidents.is_empty();
        }
        report.applied = self
            .applied
            .iter()
            .chain(self.origin.applied.iter().filter(|id| self.shared.settings.directives.names(id)))
            .cloned()
            .collect();
        report.blocked &= !self.must_reopen() || report.state == ShardState::Stopped;
        let (known, since) = &self.known;
        (report.progress, report.skipped) = (known.progress, self.skipped);
        if report.state != ShardState::Finished {
            report.lag = known.lag;
            if report.state != ShardState::Running {
                report.lag.seconds += since.elapsed().as_secs();
            }
            report.incidents.extend(known.incidents.iter().cloned());
        }
        self.shared.monitor.publish(report);
    }
}
