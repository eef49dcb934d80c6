//! Creates, checks and takes over the pipeline's origin.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::hub::Hub;
use crate::model::{Identity, IncidentReason, Origin, Problem, ShardId, Slot, Stored};
use crate::ports::{CommitOutcome, Sink, Source};

const DISPLACED_KEPT: usize = 32;
const CONCURRENT_LOOKS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum OpenError {
    Retry(Problem),
    Stop(IncidentReason, String),
}

impl From<Problem> for OpenError {
    fn from(problem: Problem) -> Self {
        Self::Retry(problem)
    }
}

pub(super) fn decode<T: Stored>(what: &str, bytes: Option<Vec<u8>>) -> Result<Option<T>, OpenError> {
    bytes.map(|bytes| T::decode(&bytes)).transpose().map_err(|cause| {
        OpenError::Stop(IncidentReason::CheckpointUnreadable, format!("the {what} cannot be read: {cause}"))
    })
}

pub(super) struct OriginKeeper<S: Source> {
    sink: Arc<dyn Sink>,
    hub: Arc<Hub<S>>,
    /// The origin that this process would write if there were none, less its bounds.
    ours: Origin,
    has_history: AtomicBool,
    /// Shards open together, so one check answers all who asked before it.
    last_check: Mutex<Option<(Instant, Result<(), OpenError>)>>,
}

impl<S: Source> OriginKeeper<S> {
    pub(super) fn new(sink: Arc<dyn Sink>, hub: Arc<Hub<S>>, ours: Origin) -> Self {
        Self { sink, hub, ours, has_history: AtomicBool::new(false), last_check: Mutex::new(None) }
    }

    /// The pipeline is known to have committed, so a missing origin is a loss, not a first run.
    pub(super) fn expect_history(&self) {
        self.has_history.store(true, Ordering::Relaxed);
    }

    /// Returns once the stored origin is ours and the source has its bounds.
    pub(super) async fn ensure(&self) -> Result<(), OpenError> {
        let asked = Instant::now();
        let mut last_check = self.last_check.lock().await;
        if let Some((_, result)) = last_check.as_ref().filter(|(ended, _)| *ended >= asked) {
            return result.clone();
        }
        let result =
            self.settle().await.and_then(|origin| Ok(self.hub.call(|source| source.adopt_bounds(&origin.bounds))?));
        self.has_history.fetch_or(result.is_ok(), Ordering::Relaxed);
        *last_check = Some((Instant::now(), result.clone()));
        result
    }

    async fn settle(&self) -> Result<Origin, OpenError> {
        let seen: Option<Origin> = decode("origin", self.sink.look(Slot::Origin).await?)?;
        let mut wanted = self.amend(seen.clone()).await?;
        if seen.as_ref() == Some(&wanted) {
            return Ok(wanted);
        }
        // Looked for before the fence: a checkpoint that is seen by then was written after an origin that the fence will show.
        let has_history = self.has_history.load(Ordering::Relaxed) || (seen.is_none() && self.any_checkpoint().await?);
        let mut opened = self.sink.open(Slot::Origin).await?;
        let stored: Option<Origin> = decode("origin", opened.document)?;
        if stored.is_none() && has_history {
            let message = format!("pipeline {} has committed before, but the sink has no origin for it", self.ours.id);
            return Err(OpenError::Stop(IncidentReason::CheckpointMissing, message));
        }
        if stored != seen {
            wanted = self.amend(stored).await?;
        }
        match opened.writer.commit(wanted.encode()).await {
            CommitOutcome::Committed | CommitOutcome::CommittedButClosed(_) => Ok(wanted),
            CommitOutcome::NotCommitted(problem, _) | CommitOutcome::Unknown(problem) => {
                Err(problem.at("writing the origin").into())
            }
        }
    }

    async fn amend(&self, stored: Option<Origin>) -> Result<Origin, OpenError> {
        let mut origin = match stored {
            Some(stored) => take_over(stored, &self.ours)?,
            None => Origin { bounds: Value::Null, ..self.ours.clone() },
        };
        let resolving = self.hub.call(|source| source.resolve_bounds(origin.bounds.take()));
        origin.bounds = resolving.await?;
        Ok(origin)
    }

    async fn any_checkpoint(&self) -> Result<bool, Problem> {
        stream::iter(ShardId::all(self.ours.shards))
            .map(|shard| self.sink.look(Slot::Shard(shard)))
            .buffer_unordered(CONCURRENT_LOOKS)
            .try_any(|document| async move { document.is_some() })
            .await
    }
}

/// The stored origin with us as its owner, if we are the same pipeline and have not been displaced.
pub(super) fn take_over(mut stored: Origin, ours: &Origin) -> Result<Origin, OpenError> {
    let differs = |reason: IncidentReason, what: &str, theirs: String, ours: String| {
        let message = format!(
            "the checkpoints in this sink were made with {what} {theirs}, not {ours}. If this is meant to be another pipeline, set spec.id"
        );
        Err(OpenError::Stop(reason, message))
    };
    if stored.id != ours.id {
        return differs(IncidentReason::OwnedElsewhere, "id", stored.id, ours.id.clone());
    }
    if stored.shards != ours.shards {
        return differs(
            IncidentReason::OwnedElsewhere,
            "a shard count of",
            stored.shards.to_string(),
            ours.shards.to_string(),
        );
    }
    if stored.sink != ours.sink {
        return differs(IncidentReason::OwnedElsewhere, "sink", describe(&stored.sink), describe(&ours.sink));
    }
    if stored.source != ours.source {
        return differs(IncidentReason::SourceChanged, "source", describe(&stored.source), describe(&ours.source));
    }
    if stored.owner != ours.owner {
        if stored.displaced.contains(&ours.owner) {
            let message = format!(
                "another Pipeline (UID {}) with id {} has taken over this sink's checkpoints",
                stored.owner, ours.id
            );
            return Err(OpenError::Stop(IncidentReason::OwnedElsewhere, message));
        }
        stored.displaced.push(std::mem::replace(&mut stored.owner, ours.owner.clone()));
        stored.displaced.drain(..stored.displaced.len().saturating_sub(DISPLACED_KEPT));
    }
    Ok(stored)
}

fn describe(identity: &Identity) -> String {
    identity.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(owner: &str) -> Origin {
        Origin {
            id: "shop.orders".into(),
            shards: 16,
            source: [("clusterId".into(), "east".into())].into(),
            sink: Identity::new(),
            owner: owner.into(),
            displaced: vec![],
            bounds: Value::Null,
        }
    }

    #[test]
    fn a_new_uid_takes_over_and_the_old_one_cannot_take_back() {
        let taken = take_over(Origin { bounds: 7.into(), ..origin("old") }, &origin("new")).unwrap();
        assert_eq!(taken, Origin { displaced: vec!["old".into()], bounds: 7.into(), ..origin("new") });
        assert_eq!(take_over(taken.clone(), &origin("new")), Ok(taken.clone()));
        assert!(matches!(take_over(taken, &origin("old")), Err(OpenError::Stop(IncidentReason::OwnedElsewhere, _))));
    }

    #[test]
    fn a_pipeline_that_differs_displaces_nobody() {
        let other_source = Origin { source: [("clusterId".into(), "west".into())].into(), ..origin("new") };
        let other_sink = Origin { sink: [("prefix".into(), "x".into())].into(), ..origin("new") };
        for ours in [
            other_source,
            other_sink,
            Origin { shards: 8, ..origin("new") },
            Origin { id: "x".into(), ..origin("new") },
        ] {
            let Err(OpenError::Stop(_, message)) = take_over(origin("old"), &ours) else {
                panic!("{ours:?} took over")
            };
            assert!(message.contains("set spec.id"), "{message}");
        }
    }
}
