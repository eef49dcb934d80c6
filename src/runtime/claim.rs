//! What a shard's claim adds to the checkpoint that it restored: rewinds, and the recoveries that act on opening.

use super::machine::{Amendment, Machine};
use super::origin::{OpenError, OriginKeeper, decode, reset_epoch, too_few_positions};
use crate::model::{
    Action, Checkpoint, Directives, Floor, Incident, IncidentReason, Origin, ShardId, Skip, Skipped, Slot,
};
use crate::ports::{Opened, Source};

impl Amendment {
    /// For the origin's rewinds that concern the shard, and that its checkpoint has not had.
    pub(crate) fn rewinding(origin: &Origin, shard: ShardId, applied: &[String], durable: Floor) -> Self {
        let mut amendment = Self::default();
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

pub(super) struct Claimant<'a, S: Source> {
    pub(super) shard: ShardId,
    pub(super) machine: &'a Machine,
    pub(super) keeper: &'a OriginKeeper<S>,
    pub(super) origin: &'a Origin,
    pub(super) directives: &'a Directives,
    /// Held partitions that the spec answers with a `Reset`.
    pub(super) mends: &'a [Incident],
}

impl<S: Source> Claimant<'_, S> {
    /// `opened` is taken apart, since its writer cannot be shared across a wait.
    pub(super) fn restore(
        &self,
        opened: &Opened,
    ) -> impl Future<Output = Result<(Option<Checkpoint>, Amendment), OpenError>> + use<'_, S> {
        let restored =
            decode::<Checkpoint>(Slot::Shard(self.shard), self.machine.durable().epoch, opened.document.as_deref());
        self.amend(restored, opened.lost.clone())
    }

    async fn amend(
        &self,
        restored: Result<Option<Checkpoint>, Incident>,
        lost: Vec<String>,
    ) -> Result<(Option<Checkpoint>, Amendment), OpenError> {
        let (last, damage) = match restored {
            Ok(last) => (last, None),
            Err(incident) => (None, Some(incident)),
        };
        let (rewinds, applied) =
            last.as_ref().map_or((&[][..], &[][..]), |last| (last.rewinds.as_slice(), last.applied.as_slice()));
        let mut amendment = Amendment::rewinding(self.origin, self.shard, rewinds, self.machine.durable());
        if let Some(incident) =
            damage.or_else(|| self.machine.missing(last.as_ref()).filter(|_| amendment.reset_epoch.is_none()))
        {
            return Ok((last, self.reset(incident).await?));
        }
        if !lost.is_empty() {
            let (remedies, names) = (self.directives.remedies(rewinds, applied), lost.join(", "));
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
        Ok((last, amendment))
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
