//! Creates, checks and takes over the pipeline's origin, and resolves rewinds into it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::hub::Hub;
use super::ownership::{Objection, take_over};
use crate::model::{
    Action, Directives, Incident, IncidentReason, Landing, Origin, Problem, ProblemReason, Recovery, ShardId, Slot,
    Stored, StoredRewind, short_digest,
};
use crate::ports::{CommitOutcome, Sink, Source};

const CONCURRENT_LOOKS: usize = 16;
/// Every rewind's id is kept, but only the latest few need their positions.
const LANDINGS_KEPT: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum OpenError {
    Retry(Problem),
    Stop(Incident),
}

impl From<Problem> for OpenError {
    fn from(problem: Problem) -> Self {
        Self::Retry(problem)
    }
}

/// `epoch` is the highest that is known to have been reached, which tells this damage from the same damage later.
pub(super) fn decode<T: Stored>(slot: Slot, epoch: u64, bytes: Option<&[u8]>) -> Result<Option<T>, Incident> {
    let (what, shard) = match slot {
        Slot::Origin => ("origin", ShardId(0)),
        Slot::Shard(shard) => ("checkpoint", shard),
    };
    let unreadable = |bytes: &[u8], cause| {
        Incident::new(
            shard,
            IncidentReason::CheckpointUnreadable,
            format!("{slot}/{epoch}/{}", short_digest(bytes)),
            format!("the {what} cannot be read: {cause}"),
        )
    };
    bytes.map(|bytes| T::decode(bytes).map_err(|cause| unreadable(bytes, cause))).transpose()
}

/// Above every earlier epoch even when none is known any more, since epochs otherwise rise by one for each opening.
pub(super) fn reset_epoch(known: u64) -> u64 {
    jiff::Timestamp::now().as_second().unsigned_abs().max(known.saturating_add(1))
}

pub(super) fn too_few_positions(reset: &Recovery) -> OpenError {
    Problem::new(
        ProblemReason::InvalidSpec,
        format!("recovery {}: a Reset must give a position for every partition that has lost its own", reset.id),
    )
    .into()
}

type Checked = Result<Arc<Origin>, OpenError>;

pub(super) struct OriginKeeper<S: Source> {
    sink: Arc<dyn Sink>,
    hub: Arc<Hub<S>>,
    directives: Directives,
    /// The origin that this process would write if there were none, less its bounds.
    ours: Origin,
    /// The highest epoch that any shard is known to have committed under.
    history: AtomicU64,
    /// Shards open together, so one check answers all who asked before it ended.
    checking: Mutex<Option<Instant>>,
    latest: parking_lot::Mutex<Option<Checked>>,
}

impl<S: Source> OriginKeeper<S> {
    pub(super) fn new(sink: Arc<dyn Sink>, hub: Arc<Hub<S>>, directives: Directives, ours: Origin) -> Self {
        Self {
            sink,
            hub,
            directives,
            ours,
            history: AtomicU64::new(0),
            checking: Mutex::default(),
            latest: parking_lot::Mutex::default(),
        }
    }

    /// Once the pipeline is known to have committed, a missing origin is a loss and not a first run.
    pub(super) fn expect_history(&self, epoch: u64) {
        self.history.fetch_max(epoch, Ordering::Relaxed);
    }

    /// Whether the last check found a reason to stop.
    pub(super) fn objects(&self) -> bool {
        matches!(*self.latest.lock(), Some(Err(OpenError::Stop(_))))
    }

    /// The stored origin, once it is ours and the source has its bounds.
    pub(super) async fn ensure(&self) -> Checked {
        let asked = Instant::now();
        let mut ended = self.checking.lock().await;
        if let Some(checked) = self.latest.lock().clone().filter(|_| *ended >= Some(asked)) {
            return checked;
        }
        let checked = self.settle().await.and_then(|origin| {
            self.hub.call(|source| source.adopt_bounds(&origin.bounds))?;
            Ok(Arc::new(origin))
        });
        *ended = Some(Instant::now());
        self.latest.lock().insert(checked).clone()
    }

    async fn settle(&self) -> Result<Origin, OpenError> {
        let looked = self.sink.look(Slot::Origin).await?;
        let history = self.history.load(Ordering::Relaxed);
        // Looked for before the fence: a checkpoint that is seen by then was written after an origin that the fence will show.
        let has_history = history > 0 || (looked.is_none() && self.any_checkpoint().await?);
        let mut wanted = match looked.as_deref() {
            // A look may be stale, so only the fence can show that an origin is missing.
            None if has_history => None,
            bytes => Some(self.wanted(bytes, false).await?),
        };
        if let Some(origin) = wanted.take_if(|wanted| {
            decode(Slot::Origin, history, looked.as_deref()).is_ok_and(|seen| seen.as_ref() == Some(&*wanted))
        }) {
            return Ok(origin);
        }
        let mut opened = self.sink.open(Slot::Origin).await?;
        let wanted = match wanted.filter(|_| opened.document == looked) {
            Some(wanted) => wanted,
            None => self.wanted(opened.document.as_deref(), has_history).await?,
        };
        match opened.writer.commit(wanted.encode()).await {
            CommitOutcome::Committed | CommitOutcome::CommittedButClosed(_) => Ok(wanted),
            CommitOutcome::NotCommitted(problem, _) | CommitOutcome::Unknown(problem) => {
                Err(problem.at("writing the origin").into())
            }
        }
    }

    /// What the origin should be, given what is stored.
    async fn wanted(&self, stored: Option<&[u8]>, has_history: bool) -> Result<Origin, OpenError> {
        let history = self.history.load(Ordering::Relaxed);
        let mut origin = match decode(Slot::Origin, history, stored) {
            Ok(Some(stored)) => take_over(stored, &self.ours, &self.directives)
                .map_err(|Objection(incident)| OpenError::Stop(*incident))?,
            Ok(None) if !has_history => self.ours.clone(),
            Ok(None) => {
                let message =
                    format!("pipeline {} has committed before, but this sink has none of its state", self.ours.id);
                self.reset(
                    Incident::new(ShardId(0), IncidentReason::CheckpointMissing, format!("origin/{history}"), message),
                    history,
                )
                .await?
            }
            Err(incident) => self.reset(incident, history).await?,
        };
        let resolving = self.hub.call(|source| source.resolve_bounds(origin.bounds.take()));
        origin.bounds = resolving.await?;
        if let Some(rewind) =
            self.directives.rewind.as_ref().filter(|rewind| origin.rewinds.iter().all(|stored| stored.id != rewind.id))
        {
            let landing =
                self.locate(&rewind.to).await.map_err(|problem| problem.at(format!("rewind {}", rewind.id)))?;
            origin.rewinds.push(StoredRewind { id: rewind.id.clone(), landing, reset_epoch: None });
            origin.rewinds.iter_mut().rev().skip(LANDINGS_KEPT).for_each(|old| old.landing = Landing::default());
        }
        Ok(origin)
    }

    /// A new origin, if the spec answers `incident` with a `Reset`. All else in the spec then counts as applied.
    async fn reset(&self, incident: Incident, history: u64) -> Result<Origin, OpenError> {
        let Some(reset) = self.directives.recovery(&incident.id, Action::Reset) else {
            return Err(OpenError::Stop(incident));
        };
        let passed = self.directives.rewind.iter().map(|rewind| StoredRewind {
            id: rewind.id.clone(),
            landing: Landing::default(),
            reset_epoch: None,
        });
        let landing = self.locate(&reset.to).await?;
        if !landing.partial.is_empty() {
            return Err(too_few_positions(reset));
        }
        let own = StoredRewind { id: reset.id.clone(), landing, reset_epoch: Some(reset_epoch(history)) };
        let applied = self.directives.recoveries.iter().map(|recovery| recovery.id.clone()).collect();
        Ok(Origin { rewinds: passed.chain([own]).collect(), applied, ..self.ours.clone() })
    }

    /// Checks that the spec's rewind could be resolved, if it has not been. It changes nothing.
    pub(super) async fn vet_rewind(&self) -> Result<(), Problem> {
        let Some(rewind) = &self.directives.rewind else { return Ok(()) };
        let origin =
            self.sink.look(Slot::Origin).await?.and_then(|bytes| Origin::decode(&bytes).ok()).unwrap_or_default();
        if origin.rewinds.iter().all(|stored| stored.id != rewind.id) {
            self.locate(&rewind.to).await.map_err(|problem| problem.at(format!("rewind {}", rewind.id)))?;
        }
        Ok(())
    }

    pub(super) async fn locate(&self, position: &Value) -> Result<Landing, Problem> {
        let locating = self.hub.call(|source| source.locate(position.clone()));
        locating.await
    }

    async fn any_checkpoint(&self) -> Result<bool, Problem> {
        stream::iter(ShardId::all(self.ours.shards))
            .map(|shard| self.sink.look(Slot::Shard(shard)))
            .buffer_unordered(CONCURRENT_LOOKS)
            .try_any(|document| async move { document.is_some() })
            .await
    }
}
