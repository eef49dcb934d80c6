//! What a shard's claim adds to the checkpoint that it restored: rewinds, and the recoveries that act on opening.

use super::machine::{Amendment, Machine};
use crate::model::{
    Action, Checkpoint, Directives, Floor, Incident, IncidentReason, Origin, Problem, ProblemReason, ShardId, Skip,
    Skipped, Slot,
};
use crate::ports::{Opened, Presence, Source};
use crate::runtime::process::edges::{ChangedTarget, Edges};
use crate::runtime::process::lost_state::lost_checkpoint;
use crate::runtime::process::open_error::OpenError;
use crate::runtime::process::origin::{OriginKeeper, decode, reset_epoch, too_few_positions};

impl Amendment {
    /// For the origin's rewinds that concern the shard, and that its checkpoint has not had.
    fn rewinding(origin: &Origin, shard: ShardId, applied: &[String], durable: Floor) -> Self {
        let mut amendment = Self::default();
        #[cfg(test)]
        let applied = if crate::flaw::Flaw::ForgetsItsRewinds.is_planted() { &[] } else { applied };
        for rewind in origin.rewinds.iter().filter(|rewind| !applied.contains(&rewind.id)) {
            let positions = rewind.landing.positions.get(&shard);
            let reset_epoch = rewind.reset_epoch.filter(|epoch| *epoch > durable.epoch);
            if positions.is_some() || reset_epoch.is_some() {
                amendment.movement.positions.extend(positions.cloned().unwrap_or_default());
                amendment.rewinds.push(rewind.id.clone());
                amendment.reset_epoch = amendment.reset_epoch.max(reset_epoch);
            }
        }
        amendment
    }
}

/// What a fence has found, and what the claim is to make of it.
pub(super) struct Claim {
    pub(super) restored: Option<Checkpoint>,
    pub(super) amendment: Amendment,
    /// The slot has nothing under the present shard map, so `restored` is what the origin has for it.
    pub(super) inherits: bool,
    /// The changed targets that the spec has no answer for.
    pub(super) changed: Vec<ChangedTarget>,
}

pub(super) struct Claimant<'a, S: Source> {
    pub(super) shard: ShardId,
    pub(super) machine: &'a Machine,
    pub(super) keeper: &'a OriginKeeper<S>,
    pub(super) origin: &'a Origin,
    pub(super) edges: Option<&'a Edges>,
    pub(super) directives: &'a Directives,
    /// Held partitions that the spec answers with a `Reset`.
    pub(super) mends: &'a [Incident],
}

impl<S: Source> Claimant<'_, S> {
    /// `opened` is taken apart, since its writer cannot be shared across a wait.
    pub(super) fn restore(&self, opened: &Opened) -> impl Future<Output = Result<Claim, OpenError>> + use<'_, S> {
        let epoch = || self.machine.durable().epoch.to_string();
        let occasion = lost_checkpoint(self.origin, self.shard).map_or_else(epoch, |lost| lost.id);
        let restored = decode::<Checkpoint>(Slot::Shard(self.shard), occasion, opened.document.as_deref());
        self.judge(restored, opened.lost.clone())
    }

    async fn judge(
        &self,
        restored: Result<Option<Checkpoint>, Incident>,
        lost: Vec<String>,
    ) -> Result<Claim, OpenError> {
        let (last, damage) = match restored {
            Ok(last) => (last, None),
            Err(incident) => (None, Some(incident)),
        };
        let generation = self.origin.generation;
        if let Some(last) = last.as_ref().filter(|last| last.generation > generation) {
            let message = format!(
                "its checkpoint is of generation {}, and the origin was of {generation} when it was read",
                last.generation
            );
            return Err(Problem::new(ProblemReason::Retrying, message).into());
        }
        let was_final = last.as_ref().is_some_and(|last| last.is_final && last.generation == generation);
        let mut claim = Claim { restored: last, amendment: Amendment::default(), inherits: false, changed: Vec::new() };
        // The next map may have been laid out from a final checkpoint, so it stays as it is.
        if !was_final || self.machine.missing(claim.restored.as_ref()).is_some() {
            let is_stored = claim.restored.is_some();
            self.inherit(&mut claim);
            claim.amendment = self.amend((claim.restored.as_ref(), is_stored), damage, lost).await?;
            if let Some(edges) = self.edges {
                self.settle_targets(edges, &mut claim).await?;
            }
        }
        claim.amendment.inherited_epoch = self.origin.inheritance.as_ref().map_or(0, |inheritance| inheritance.epoch);
        (claim.amendment.generation, claim.amendment.is_final) =
            (generation, was_final || self.origin.intent.is_some());
        Ok(claim)
    }

    fn inherit(&self, claim: &mut Claim) {
        let Some((map, inheritance)) = self.origin.map.as_ref().zip(self.origin.inheritance.as_ref()) else { return };
        if claim.restored.as_ref().is_none_or(|last| last.generation < map.generation) {
            (claim.restored, claim.inherits) = (Some(inheritance.checkpoint(self.shard, claim.restored.take())), true);
        }
    }

    /// The incident if the sink shows less than was committed, or if the spec has a `Reset` that says that it does.
    fn missing(&self, last: Option<&Checkpoint>) -> Option<Incident> {
        let shown = self.machine.missing(last);
        let Some(listed) = lost_checkpoint(self.origin, self.shard) else { return shown };
        let is_said = |last: &Checkpoint| {
            self.directives.recovery(&listed.id, Action::Reset).is_some() && !last.rewinds.contains(&listed.id)
        };
        match shown {
            Some(shown) => Some(Incident { id: listed.id, ..shown }),
            None => last.is_none_or(is_said).then_some(listed),
        }
    }

    /// Forgets each changed target that the spec answers, or that has gone after its source topics.
    async fn settle_targets(&self, edges: &Edges, claim: &mut Claim) -> Result<(), OpenError> {
        let (mut written, changed) = edges.examine_targets(claim.restored.as_ref()).await?;
        let applied = claim.restored.as_ref().map_or(&[][..], |last| &last.applied);
        let Amendment { movement, rewinds, applied: newly_applied, .. } = &mut claim.amendment;
        let mut unanswered = Vec::new();
        for mut target in changed {
            // An edit can be made, undone and made again.
            target.incident.renew_id(|id| applied.contains(id));
            let answer = |action| self.directives.recovery(&target.incident.id, action);
            if let Some(reset) = answer(Action::Reset) {
                let mut positions =
                    self.keeper.locate(&reset.to).await?.positions.remove(&self.shard).unwrap_or_default();
                positions.retain(|key, _| target.is_fed_by(key));
                if positions.is_empty() && edges.presence(&target) == Presence::Read {
                    return Err(too_few_positions(reset));
                }
                movement.positions.extend(positions);
                newly_applied.push(reset.id.clone());
                rewinds.push(reset.id.clone());
            } else if answer(Action::Skip).is_some() {
                movement.skips.push(Skip { incident: target.incident.clone(), counts: Skipped::default() });
            } else if edges.presence(&target) != Presence::Gone {
                unanswered.push(target);
                continue;
            }
            target.forget(&mut written);
        }
        // A rewind answers for the targets of the partitions that it moves.
        for target in unanswered {
            match movement.positions.keys().any(|key| target.is_fed_by(key)) {
                true => target.forget(&mut written),
                false => claim.changed.push(target),
            }
        }
        movement.targets = Some(written);
        Ok(())
    }

    /// `is_stored` says that the slot has a checkpoint, though `last` may have taken its place.
    async fn amend(
        &self,
        (last, is_stored): (Option<&Checkpoint>, bool),
        damage: Option<Incident>,
        lost: Vec<String>,
    ) -> Result<Amendment, OpenError> {
        let (rewinds, applied) =
            last.map_or((&[][..], &[][..]), |last| (last.rewinds.as_slice(), last.applied.as_slice()));
        let mut amendment = Amendment::rewinding(self.origin, self.shard, rewinds, self.machine.durable());
        let is_reset_by_origin = amendment.reset_epoch.is_some() && !self.origin.begun.contains_key(&self.shard);
        if let Some(incident) =
            damage.or_else(|| self.missing(last.filter(|_| is_stored)).filter(|_| !is_reset_by_origin))
        {
            return self.reset(incident).await;
        }
        if !lost.is_empty() {
            let (remedies, names) = (self.directives.remedies(&self.origin.rewinds, applied), lost.join(", "));
            let incident = remedies.incident(
                self.shard,
                IncidentReason::OutputLost,
                &names,
                format!("committed files were removed before they were published: {names}"),
            );
            let counts = Skipped { lost_files: lost.len() as u64, ..Skipped::default() };
            // A rewind lets the shard go on, but need not replay those files' records, so they are counted all the same.
            let skip = if amendment.rewinds.is_empty() {
                remedies.skip(incident, counts).map_err(OpenError::Stop)?
            } else {
                Skip { incident, counts }
            };
            amendment.movement.skips.push(skip);
        }
        for incident in self.mends.iter().filter(|incident| !applied.contains(&incident.id)) {
            if let Some((reset, key)) =
                self.directives.recovery(&incident.id, Action::Reset).zip(incident.position_key.as_ref())
            {
                let mut positions =
                    self.keeper.locate(&reset.to).await?.positions.remove(&self.shard).unwrap_or_default();
                amendment
                    .movement
                    .positions
                    .extend([positions.remove_entry(key).ok_or_else(|| too_few_positions(reset))?]);
                amendment.applied.push(reset.id.clone());
            }
        }
        Ok(amendment)
    }

    /// Starts the shard afresh, if the spec answers `incident` with a `Reset`. All else in the spec then counts as applied.
    async fn reset(&self, incident: Incident) -> Result<Amendment, OpenError> {
        let Some(reset) = self.directives.recovery(&incident.id, Action::Reset) else {
            return Err(OpenError::Stop(incident));
        };
        let mut amendment = Amendment {
            rewinds: self.origin.rewinds.iter().map(|rewind| rewind.id.clone()).chain([reset.id.clone()]).collect(),
            applied: self.directives.recoveries.iter().map(|recovery| recovery.id.clone()).collect(),
            reset_epoch: Some(reset_epoch(self.machine.durable().epoch)),
            ..Amendment::default()
        };
        let mut landing = self.keeper.locate(&reset.to).await?;
        if landing.partial.contains(&self.shard) {
            return Err(too_few_positions(reset));
        }
        amendment.movement.positions = landing.positions.remove(&self.shard).unwrap_or_default();
        Ok(amendment)
    }
}
