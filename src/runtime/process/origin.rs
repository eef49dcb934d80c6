//! Creates, checks and takes over the pipeline's origin, and resolves rewinds into it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use serde_json::Value;
use tokio::sync::Mutex;

use super::adopted::{Adopted, Maps};
use super::edges::Edges;
use super::lost_state::{Past, listing_due, lost_origin};
use super::open_error::OpenError;
use super::ownership::{Objection, take_over};
use super::source_handle::SourceHandle;
use crate::model::{
    Action, Directives, Incident, IncidentReason, Landing, Origin, Problem, ProblemReason, Recovery, Rewind, ShardId,
    Slot, Stored, StoredRewind, short_digest,
};
use crate::ports::{Commit, CommitOutcome, SegmentChanges, Segments, Sink, Source};
use crate::runtime::host::Host;

/// The count is lost with the origin, so at least these slots are searched for checkpoints.
const SLOTS_SEARCHED: u16 = 16;
/// Every rewind's id is kept, but only the latest few need their positions.
const LANDINGS_KEPT: usize = 8;
/// Pods that start together fence one another's writes of the origin.
const LISTING_PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(75))
    .with_max_delay(Duration::from_millis(600))
    .with_jitter()
    .with_max_times(8);
const TARGETS_NAMED: usize = 5;

/// `occasion` tells this damage from the same damage later.
pub(crate) fn decode<T: Stored>(
    slot: Slot,
    occasion: impl std::fmt::Display,
    bytes: Option<&[u8]>,
) -> Result<Option<T>, Incident> {
    let (what, shard) = match slot {
        Slot::Origin => ("origin", ShardId(0)),
        Slot::Shard(shard) => ("checkpoint", shard),
    };
    let unreadable = |bytes: &[u8], cause| {
        Incident::new(
            shard,
            IncidentReason::CheckpointUnreadable,
            format!("{slot}/{occasion}/{}", short_digest(bytes)),
            format!("the {what} cannot be read: {cause}"),
        )
    };
    bytes.map(|bytes| T::decode(bytes).map_err(|cause| unreadable(bytes, cause))).transpose()
}

/// Above every earlier epoch even when none is known any more, since epochs otherwise rise by one for each opening.
pub(crate) fn reset_epoch(known: u64) -> u64 {
    jiff::Timestamp::now().as_second().unsigned_abs().max(known.saturating_add(1))
}

pub(crate) fn too_few_positions(reset: &Recovery) -> OpenError {
    Problem::new(
        ProblemReason::InvalidSpec,
        format!("recovery {}: a Reset must give a position for every partition that has lost its own", reset.id),
    )
    .into()
}

type Checked = Result<Arc<Origin>, OpenError>;

/// What outlasts this process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Memory {
    /// Not even the sink's documents.
    Nothing,
    Sink,
    /// A coordinator also tells the next process what has been committed.
    SinkAndCoordinator,
}

/// What this process brings to an origin.
pub(crate) struct Candidacy {
    /// The origin that it would write if there were none, less its bounds and its shard map.
    pub(crate) ours: Origin,
    /// If not, a stored origin must have the same number of shards.
    pub(crate) takes_any_count: bool,
    pub(crate) directives: Directives,
    pub(crate) memory: Memory,
}

pub(crate) struct OriginKeeper<S: Source> {
    pub(crate) maps: Maps,
    takes_any_count: bool,
    host: Host,
    sink: Arc<dyn Sink>,
    source: Arc<SourceHandle<S>>,
    edges: Option<Arc<Edges>>,
    directives: Directives,
    memory: Memory,
    ours: Origin,
    /// The highest epoch that any shard is known to have committed under.
    history: AtomicU64,
    /// Of the origin that was last seen.
    nonce: parking_lot::Mutex<Option<String>>,
    /// What the origin is yet to say of shards that have been claimed.
    unlisted: parking_lot::Mutex<BTreeMap<ShardId, u32>>,
    /// Shards open together, so one check answers all who asked before it ended.
    checking: Mutex<Option<Instant>>,
    /// With the map that it was made under.
    latest: parking_lot::Mutex<Option<(Checked, Arc<Adopted>)>>,
}

impl<S: Source> OriginKeeper<S> {
    pub(crate) fn new(
        host: Host,
        sink: Arc<dyn Sink>,
        source: Arc<SourceHandle<S>>,
        edges: Option<Arc<Edges>>,
        maps: Maps,
        Candidacy { ours, takes_any_count, directives, memory }: Candidacy,
    ) -> Self {
        Self {
            maps,
            takes_any_count,
            host,
            sink,
            source,
            edges,
            directives,
            memory,
            nonce: parking_lot::Mutex::default(),
            unlisted: parking_lot::Mutex::default(),
            ours,
            history: AtomicU64::new(0),
            checking: Mutex::default(),
            latest: parking_lot::Mutex::default(),
        }
    }

    /// Once the pipeline is known to have committed, a missing origin is a loss and not a first run.
    pub(crate) fn expect_history(&self, epoch: u64) {
        self.history.fetch_max(epoch, Ordering::Relaxed);
    }

    /// Whether the last check found a reason to stop.
    pub(crate) fn objects(&self) -> bool {
        matches!(*self.latest.lock(), Some((Err(OpenError::Stop(_)), _)))
    }

    /// The stored origin, once it is ours. If it has the adopted map, the source has its bounds and the rewind is resolved.
    pub(crate) async fn ensure(&self) -> Checked {
        let asked = self.host.now();
        let mut ended = self.checking.lock().await;
        let adopted = self.maps.adopted();
        let latest = self.latest.lock().clone();
        if let Some((checked, _)) = latest.filter(|(_, under)| *ended >= Some(asked) && Arc::ptr_eq(under, &adopted)) {
            return checked;
        }
        let checked = self.settle(&adopted).await.map(Arc::new).and_then(|origin| {
            if adopted.fits(&origin) {
                self.source.call(|source| source.adopt_bounds(&origin.bounds))?;
            }
            *self.nonce.lock() = Some(origin.nonce.clone());
            if let Some(edges) = &self.edges {
                edges.sign(&origin);
            }
            self.maps.note(&origin);
            Ok(origin)
        });
        *ended = Some(self.host.now());
        *self.latest.lock() = Some((checked.clone(), adopted));
        checked
    }

    /// Changes the origin, unless it has left the stage of `basis`. `segments` take the place of all that it has.
    pub(crate) async fn amend(
        &self,
        basis: &Origin,
        segments: Option<Segments>,
        change: impl FnOnce(&mut Origin),
    ) -> Result<(), Problem> {
        let mut ended = self.checking.lock().await;
        *ended = None;
        let mut opened = self.sink.open(Slot::Origin).await?;
        let is_basis = |it: &Origin| (&it.nonce, &it.owner, it.stage()) == (&basis.nonce, &basis.owner, basis.stage());
        let stored = opened.document.and_then(|bytes| Origin::decode(&bytes).ok()).filter(is_basis);
        let mut origin =
            stored.ok_or_else(|| Problem::new(ProblemReason::Retrying, "another process has changed the origin"))?;
        change(&mut origin);
        let obsolete =
            match self.sink.capabilities().segments.filter(|_| segments.is_some() && basis.inheritance.is_some()) {
                Some(store) => Vec::from_iter(store.read(Slot::Origin, &BTreeSet::new()).await?.others),
                None => Vec::new(),
            };
        let (removes, changes) =
            (!obsolete.is_empty(), SegmentChanges { added: segments.unwrap_or_default(), obsolete });
        let outcome = opened.writer.seal().commit(Commit { segments: changes, ..origin.encode().into() }).await;
        // A sink may remove segments only with the commit after, and this writer has no other.
        if removes && outcome == CommitOutcome::Committed {
            opened.writer.seal().commit(origin.encode().into()).await;
        }
        written(outcome).map(|()| self.maps.note(&Arc::new(origin)))
    }

    /// Has the origin list a shard that has been claimed, so that the loss of its checkpoint shows. It comes before any output.
    pub(crate) async fn list(&self, mut origin: Arc<Origin>, shard: ShardId, rewinds: &[String]) -> Checked {
        let mut pauses = LISTING_PAUSES.with_jitter_seed(self.host.random()).build();
        while let Some(resets) = listing_due(&origin, shard, rewinds).filter(|_| self.memory != Memory::Nothing) {
            self.unlisted.lock().insert(shard, resets);
            let checked = self.ensure().await;
            self.unlisted.lock().remove(&shard);
            match checked {
                Err(OpenError::Retry(_)) if let Some(pause) = pauses.next() => self.host.sleep(pause).await,
                checked => origin = checked?,
            }
        }
        Ok(origin)
    }

    /// What shows that the pipeline has run before. With `searches`, the sink and the source are asked too.
    async fn past(&self, searches: bool) -> Result<Past, Problem> {
        let (history, nonce) = (self.history.load(Ordering::Relaxed), self.nonce.lock().clone());
        let epoch = if self.memory == Memory::SinkAndCoordinator { history } else { 0 };
        let mut past = Past { witness: (history > 0).then_some("the commits that were reported"), nonce, epoch };
        if searches && past.witness.is_none() && self.any_checkpoint().await? {
            past.witness = Some("its shards' checkpoints");
        }
        if let Some(edges) = self.edges.as_ref().filter(|_| searches)
            && let Some(trace) = edges.trace().await?
        {
            (past.witness, past.nonce) = (past.witness.or(Some(trace.witness)), past.nonce.or(trace.nonce));
        }
        Ok(past)
    }

    /// A look may be stale, but it never takes this process back to an earlier shard map.
    async fn look(&self) -> Result<Option<Vec<u8>>, Problem> {
        let looked = self.sink.look(Slot::Origin).await?;
        let is_later = |known: &Arc<Origin>| {
            let seen = looked.as_deref().and_then(|bytes| Origin::decode(bytes).ok());
            seen.is_some_and(|seen| seen.nonce == known.nonce && seen.stage() < known.stage())
        };
        let later = self.maps.newest().filter(|known| known.stage() > (0, false)).filter(is_later);
        Ok(later.map(|known| known.encode()).or(looked))
    }

    async fn settle(&self, adopted: &Arc<Adopted>) -> Result<Origin, OpenError> {
        let looked = self.look().await?;
        // Looked for before the fence: what is seen by then was written after an origin that the fence will show.
        let past = self.past(looked.is_none()).await?;
        let mut wanted = match self.wanted(looked.as_deref(), &past, adopted).await {
            // A look may be stale, so only the fence can show that an origin is missing.
            Err(OpenError::Stop(_)) if looked.is_none() => None,
            wanted => Some(wanted?),
        };
        if let Some(origin) = wanted.take_if(|wanted| {
            looked.as_deref().is_some_and(|bytes| Origin::decode(bytes).is_ok_and(|seen| seen == *wanted))
        }) {
            return Ok(origin);
        }

        if let Some(slots) = self.sink.capabilities().slots.filter(|_| looked.is_none()) {
            slots.provide(adopted.map.shards).await?;
        }
        let mut opened = self.sink.open(Slot::Origin).await?;
        let wanted = match wanted.filter(|_| opened.document == looked) {
            Some(wanted) => wanted,
            None => self.wanted(opened.document.as_deref(), &past, adopted).await?,
        };
        // The source lays a rewind's positions out by the map that it has when it is asked.
        if !Arc::ptr_eq(adopted, &self.maps.adopted()) {
            return Err(Problem::new(ProblemReason::Retrying, "the shard map changed while the origin was made").into());
        }
        written(opened.writer.seal().commit(wanted.encode().into()).await)?;
        Ok(wanted)
    }

    /// What the origin should be, given what is stored.
    async fn wanted(&self, stored: Option<&[u8]>, past: &Past, adopted: &Adopted) -> Result<Origin, OpenError> {
        let fingerprint = self.edges.as_ref().map_or_else(|| self.ours.id.clone(), |edges| edges.fingerprint());
        let lost = lost_origin((&self.ours.id, &fingerprint), past, &self.directives);
        let mut fresh = Origin { generation: adopted.generation, ..self.ours.clone() };
        fresh.set_shard_map(adopted.map.as_ref().clone());
        let (mut origin, is_first_run) = match (decode::<Origin>(Slot::Origin, past.epoch, stored), lost) {
            (Ok(Some(stored)), _) => {
                let shards = if self.takes_any_count { stored.shards } else { self.ours.shards };
                let taken = take_over(stored, &Origin { shards, ..fresh }, &self.directives);
                (taken.map_err(|Objection(incident)| OpenError::Stop(*incident))?, false)
            }
            (Ok(None), Some((incident, answer))) if self.memory != Memory::Nothing => {
                (self.reset(answer.ok_or(OpenError::Stop(incident))?, fresh).await?, false)
            }
            (Ok(None), _) => (fresh, true),
            (Err(incident), _) => {
                let answer = self.directives.recovery(&incident.id, Action::Reset);
                (self.reset(answer.ok_or(OpenError::Stop(incident))?, fresh).await?, false)
            }
        };
        if origin.nonce.is_empty() {
            origin.nonce = uuid::Uuid::now_v7().simple().to_string();
        }
        origin.begun.extend(self.unlisted.lock().clone());
        // The source would answer by another map. It is asked again once it has this one.
        if origin.shard_map() != *adopted.map {
            return Ok(origin);
        }
        let resolving = self.source.call(|source| source.resolve_bounds(origin.bounds.take()));
        origin.bounds = resolving.await?;
        if let Some(edges) = self.edges.as_ref().filter(|_| is_first_run) {
            require_empty_targets(edges, &self.directives, &mut origin).await?;
        }
        // Some shards may have made their final checkpoints, so during a reshard a rewind waits for the next generation.
        let is_due =
            |rewind: &&Rewind| origin.intent.is_none() && origin.rewinds.iter().all(|stored| stored.id != rewind.id);
        if let Some(rewind) = self.directives.rewind.as_ref().filter(is_due) {
            let landing =
                self.locate(&rewind.to).await.map_err(|problem| problem.at(format!("rewind {}", rewind.id)))?;
            origin.rewinds.push(StoredRewind { id: rewind.id.clone(), landing, reset_epoch: None });
            origin.rewinds.iter_mut().rev().skip(LANDINGS_KEPT).for_each(|old| old.landing = Landing::default());
        }
        Ok(origin)
    }

    /// A new origin for a `Reset`. All else in the spec then counts as applied.
    async fn reset(&self, reset: &Recovery, fresh: Origin) -> Result<Origin, OpenError> {
        let history = self.history.load(Ordering::Relaxed);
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
        // The checkpoints may be of any generation, and some may be final.
        let generation = reset_epoch(fresh.generation);
        Ok(Origin { rewinds: passed.chain([own]).collect(), applied, generation, ..fresh })
    }

    /// Checks that the spec's rewind could be resolved, if it has not been. It changes nothing.
    pub(crate) async fn vet_rewind(&self) -> Result<(), Problem> {
        let Some(rewind) = &self.directives.rewind else { return Ok(()) };
        let origin = self.sink.look_at_origin().await?.unwrap_or_default();
        if origin.rewinds.iter().all(|stored| stored.id != rewind.id) {
            self.locate(&rewind.to).await.map_err(|problem| problem.at(format!("rewind {}", rewind.id)))?;
        }
        Ok(())
    }

    pub(crate) async fn locate(&self, position: &Value) -> Result<Landing, Problem> {
        let locating = self.source.call(|source| source.locate(position.clone()));
        locating.await
    }

    async fn any_checkpoint(&self) -> Result<bool, Problem> {
        let searched = ShardId::all(self.maps.adopted().map.shards.max(SLOTS_SEARCHED));
        Ok(self.sink.look_at_shards(searched.collect()).await?.iter().any(Option::is_some))
    }
}

fn written(outcome: CommitOutcome) -> Result<(), Problem> {
    match outcome {
        CommitOutcome::Committed | CommitOutcome::CommittedButClosed(_) => Ok(()),
        CommitOutcome::NotCommitted(problem, _) | CommitOutcome::Unknown(problem) => {
            Err(problem.at("writing the origin"))
        }
    }
}

/// A restore is checked once for all its shards, before any of them writes.
pub(crate) async fn require_empty_targets(
    edges: &Edges,
    directives: &Directives,
    origin: &mut Origin,
) -> Result<(), OpenError> {
    let topics = edges.source.restored_topics(&origin.bounds);
    let names = topics.iter().filter_map(|topic| Some(edges.targets.link_for(topic, None)?.target.name)).collect();
    let in_use = Vec::from_iter(edges.targets.with_records(names).await?);
    if in_use.is_empty() {
        return Ok(());
    }
    let message = format!(
        "{} of the restore's targets have records already: {}. Choose other targets, or delete these. Skip adds the backup's records behind those that are there",
        in_use.len(),
        in_use[..in_use.len().min(TARGETS_NAMED)].join(", "),
    );
    let incident = Incident::new(ShardId(0), IncidentReason::TargetInUse, in_use.join(" "), message);
    let skip = directives.recovery(&incident.id, Action::Skip).ok_or(OpenError::Stop(incident))?;
    origin.applied.push(skip.id.clone());
    origin.shares_targets = true;
    Ok(())
}
