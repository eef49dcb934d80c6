//! Changes the shard map (invariant 11).
//!
//! ```text
//! grow the slots ─▶ origin: intent ─▶ each shard: final checkpoint ─▶ origin: new map, and what its shards start from
//!                                                └─ too slow, or stopped ─▶ origin: the old map, in a new generation
//! ```
//!
//! Every step is read from the sink, so any process can take the next. Whichever holds shard 0 does, since rivals would only
//! fence one another. The shards make their final checkpoints themselves, once they see the intent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use tracing::{info, warn};

use super::adopted::Adopted;
use super::authority::Authority;
use super::inheritance::{Estate, Succession};
use super::shared::Shared;
use crate::model::{
    Checkpoint, Degradation, DegradedReason, Inheritance, Layout, Origin, Problem, Reshard, ReshardFailure, ShardId,
    ShardState, Slot, Steering, Stored, several,
};
use crate::ports::{CONCURRENT_LOOKS, Division, Segments, Slots, Source};

/// The origin is read this often when a change has just been asked for, and ever more rarely after.
const QUICKEST_POLL: Duration = Duration::from_millis(40);
const SLOWEST_POLL: Duration = Duration::from_secs(2);
/// For all final checkpoints. The shards that have made theirs wait meanwhile.
const PATIENCE: Duration = Duration::from_secs(60);
/// A process that has no operator tries again after this long.
const OWN_RETRY: Duration = Duration::from_secs(300);

impl<S: Source> Shared<S> {
    /// The map that this process should work under, if it does not yet.
    pub(crate) fn map_due(&self, steering: &Steering) -> Option<Adopted> {
        let (maps, adopted) = (&self.origin.maps, self.origin.maps.adopted());
        if let Some(origin) = maps.newest() {
            return (!adopted.fits(&origin)).then(|| Adopted::of(&origin));
        }
        let (division, _) = self.resharding.means.as_ref()?;
        let shards = steering.shards.filter(|shards| *shards != adopted.map.shards)?;
        Some(Adopted::first(shards, division.has_slices()))
    }

    /// No shard is open.
    pub(crate) fn adopt(&self, adopted: Adopted) {
        if let Some((_, slots)) = &self.resharding.means {
            slots.adopt(&adopted.map);
        }
        // Together, so that whoever asks the source can tell by which map it has answered.
        self.source.call(|source| {
            source.adopt_map(&adopted.map);
            self.origin.maps.adopt(adopted);
        });
        self.resharding.refusal.lock().take();
    }

    pub(crate) fn show_layout(&self) {
        let Some(origin) = self.origin.maps.newest().filter(|origin| self.origin.maps.adopted().fits(origin)) else {
            return;
        };
        let failure = self.resharding.refusal.lock().clone().or_else(|| origin.withdrawn.clone());
        let wanted = self.resharding.orders.borrow().steering.shards.filter(|shards| *shards != origin.shards);
        let degraded = failure.as_ref().zip(wanted).map(|(ReshardFailure { message, .. }, wanted)| {
            let message = format!("it keeps {} instead of {wanted}: {message}", several(origin.shards, "shard"));
            Degradation::new(DegradedReason::ReshardFailed, message)
        });
        self.monitor.set_degraded("resharding", degraded.into_iter().collect());
        let layout = Layout {
            generation: origin.generation,
            shards: origin.shards,
            takes_reshards: self.resharding.authority == Authority::Operator,
            intended_shards: origin.intent.as_ref().map(|intent| intent.shards),
            failure,
        };
        self.monitor.update(|report| report.layout = Some(layout));
    }
}

/// It goes on until it is dropped.
pub(crate) async fn follow<S: Source>(shared: Arc<Shared<S>>) {
    let (mut orders, mut origins) = (shared.resharding.orders.subscribe(), shared.origin.maps.changes());
    let Some((division, slots)) = shared.resharding.means.clone() else { return };
    let mut follower = Follower { shared: &shared, division, slots, tried: None, closing: None };
    let mut busy_since = None;
    loop {
        let is_busy = follower.has_work();
        shared.resharding.is_under_way.store(is_busy && !shared.origin.objects(), Ordering::Relaxed);
        let problem = if is_busy { follower.step().await.err() } else { None };
        busy_since = is_busy.then(|| busy_since.unwrap_or_else(|| shared.host.now()));
        shared.show_layout();
        let pause = match (busy_since, problem) {
            (Some(since), None) => (shared.host.since(since) / 50).clamp(QUICKEST_POLL, SLOWEST_POLL),
            (Some(_), Some(problem)) => {
                warn!("while changing the shards: {problem}");
                SLOWEST_POLL / 4 + shared.host.jitter(SLOWEST_POLL / 4)
            }
            (None, _) => OWN_RETRY / 10,
        };
        tokio::select! {
            biased;
            _ = origins.changed() => {}
            _ = orders.changed() => {}
            () = shared.host.sleep(pause) => {}
        }
    }
}

struct Follower<'a, S: Source> {
    shared: &'a Shared<S>,
    division: Arc<dyn Division>,
    slots: Arc<dyn Slots>,
    /// When it last began a change of its own accord.
    tried: Option<Instant>,
    closing: Option<Closing>,
}

/// The final checkpoints of one generation, as far as they have been seen.
struct Closing {
    generation: u64,
    since: Instant,
    finals: BTreeMap<ShardId, Checkpoint>,
}

impl<S: Source> Follower<'_, S> {
    fn has_work(&self) -> bool {
        let maps = &self.shared.origin.maps;
        let Some(highest) = self.shared.resharding.orders.borrow().granted.last().copied() else { return false };
        // A grant past the end of the map says that there is a later one.
        highest.0 >= maps.adopted().map.shards
            || maps.newest().is_some_and(|origin| origin.intent.is_some() || self.wish(&origin).is_some())
    }

    fn wish(&self, origin: &Origin) -> Option<Reshard> {
        let (resharding, host) = (&self.shared.resharding, &self.shared.host);
        let steering = &resharding.orders.borrow().steering;
        let by_count = || {
            let shards = steering.shards.filter(|shards| *shards != origin.shards)?;
            Some(Reshard {
                id: format!("{:016x}", host.random()),
                basis: origin.generation,
                shards,
                placed: BTreeMap::new(),
            })
        };
        match resharding.authority {
            Authority::Nobody | Authority::Others => None,
            Authority::Operator => {
                let refused = resharding.refusal.lock().as_ref().map(|refusal| refusal.id.clone());
                steering
                    .reshard
                    .clone()
                    .filter(|wish| wish.basis == origin.generation && Some(&wish.id) != refused.as_ref())
            }
            Authority::Itself if self.tried.is_some_and(|tried| host.since(tried) < OWN_RETRY) => None,
            Authority::Itself | Authority::EachProcess => by_count(),
        }
    }

    async fn step(&mut self) -> Result<(), Problem> {
        let (shared, keeper) = (self.shared, &self.shared.origin);
        let origin = keeper.ensure().await.map_err(Problem::from)?;
        let authority = shared.resharding.authority;
        if !keeper.maps.adopted().fits(&origin) || matches!(authority, Authority::Nobody | Authority::Others) {
            return Ok(());
        }
        let leads = shared.resharding.orders.borrow().granted.contains(&ShardId(0));
        match (&origin.intent, self.wish(&origin)) {
            (Some(intent), _) => match self.stopped_shard() {
                Some(why) => self.withdraw(&origin, intent, why).await,
                None if leads => self.conclude(&origin, intent).await,
                None => Ok(()),
            },
            (None, Some(wish)) if authority == Authority::EachProcess => {
                keeper.amend(&origin, None, |origin| begin_generation(origin, &wish, Inheritance::default())).await
            }
            (None, Some(wish)) if leads => self.propose(&origin, wish).await,
            (None, _) => Ok(()),
        }
    }

    async fn propose(&mut self, origin: &Origin, wish: Reshard) -> Result<(), Problem> {
        let refusal = match self.slots.grow(wish.shards).await {
            Ok(()) => {
                info!("changing from {} to {}", origin.shards, several(wish.shards, "shard"));
                let intend = |origin: &mut Origin| (origin.intent, origin.withdrawn) = (Some(wish), None);
                self.shared.origin.amend(origin, None, intend).await?;
                None
            }
            Err(problem) if problem.reason.is_outage() => return Err(problem),
            Err(problem) => Some(ReshardFailure { id: wish.id, message: problem.message }),
        };
        (*self.shared.resharding.refusal.lock(), self.tried) = (refusal, Some(self.shared.host.now()));
        Ok(())
    }

    /// It cannot make a final checkpoint, so the others need not wait for it.
    fn stopped_shard(&self) -> Option<String> {
        let report = self.shared.monitor.report();
        let stopped = report.shards.values().find(|held| held.state == ShardState::Stopped)?;
        Some(format!(
            "shard {} is stopped by {:?}: answer that first",
            stopped.grant.shard,
            stopped.incidents.first()?.reason
        ))
    }

    async fn withdraw(&self, origin: &Origin, intent: &Reshard, message: String) -> Result<(), Problem> {
        warn!("the change to {} is withdrawn: {message}", several(intent.shards, "shard"));
        let withdraw = |origin: &mut Origin| {
            (origin.generation, origin.intent) = (origin.generation.saturating_add(1), None);
            origin.withdrawn = Some(ReshardFailure { id: intent.id.clone(), message });
        };
        self.shared.origin.amend(origin, None, withdraw).await
    }

    /// Completes the change if it can be, and withdraws it if it cannot or has taken too long.
    async fn conclude(&mut self, origin: &Origin, intent: &Reshard) -> Result<(), Problem> {
        let host = &self.shared.host;
        let earlier = self.closing.take().filter(|closing| closing.generation == origin.generation);
        let mut closing =
            earlier.unwrap_or(Closing { generation: origin.generation, since: host.now(), finals: BTreeMap::new() });
        let outcome = match self.find_finals(origin, &mut closing.finals).await {
            Ok(Some(open)) => {
                Ok(Some(format!("shard {open} has made no final checkpoint in {} s", PATIENCE.as_secs())))
            }
            Ok(None) => self.complete(origin, intent, &closing.finals).await.map(|()| None),
            Err(problem) => Err(problem),
        };
        let is_overdue = host.since(closing.since) > PATIENCE;
        self.closing = Some(closing);
        match outcome {
            Ok(Some(message)) | Err(Problem { message, .. }) if is_overdue => {
                self.withdraw(origin, intent, message).await
            }
            outcome => outcome.map(drop),
        }
    }

    /// Gives a shard that has none yet, if there is one. A look may be stale, but a final checkpoint stays true.
    async fn find_finals(
        &self,
        origin: &Origin,
        finals: &mut BTreeMap<ShardId, Checkpoint>,
    ) -> Result<Option<ShardId>, Problem> {
        let open = Vec::from_iter(ShardId::all(origin.shards).filter(|shard| !finals.contains_key(shard)));
        let looked = self.shared.sink.look_at_shards(open.clone()).await?;
        for (shard, seen) in open.into_iter().zip(looked) {
            let last = seen.and_then(|bytes| Checkpoint::decode(&bytes).ok());
            #[cfg(test)]
            if crate::flaw::Flaw::ReshardsWithoutFinals.is_planted() {
                finals
                    .extend(last.clone().filter(|last| last.generation == origin.generation).map(|last| (shard, last)));
            }
            finals.extend(
                last.filter(|last| last.is_final && last.generation == origin.generation).map(|last| (shard, last)),
            );
        }
        Ok(ShardId::all(origin.shards).find(|shard| !finals.contains_key(shard)))
    }

    async fn complete(
        &self,
        origin: &Origin,
        intent: &Reshard,
        finals: &BTreeMap<ShardId, Checkpoint>,
    ) -> Result<(), Problem> {
        let reads = Vec::from_iter(finals.iter().map(|(shard, last)| self.estate(*shard, last.clone())));
        let estates = stream::iter(reads).buffered(CONCURRENT_LOOKS).try_collect().await?;
        let (from, nonce) = (origin.shard_map(), self.shared.host.random());
        let succession =
            Succession { from: &from, to: &from.after(intent), division: &*self.division, slots: &*self.slots, nonce };
        let (inheritance, segments) = match tokio::task::block_in_place(|| succession.divide(estates)) {
            Ok(divided) => divided,
            Err(obstacle) => return self.withdraw(origin, intent, obstacle).await,
        };
        self.shared
            .origin
            .amend(origin, Some(segments), |origin| begin_generation(origin, intent, inheritance))
            .await?;
        info!("the pipeline has {} now", several(intent.shards, "shard"));
        Ok(())
    }

    async fn estate(&self, shard: ShardId, checkpoint: Checkpoint) -> Result<(ShardId, Estate), Problem> {
        let named = self.shared.source.call(|source| source.segment_names(&checkpoint.positions)).unwrap_or_default();
        let segments = match self.shared.capabilities.segments.as_ref().filter(|_| !named.is_empty()) {
            Some(store) => store.read(Slot::Shard(shard), &named).await?.found,
            None => Segments::new(),
        };
        Ok((shard, Estate { checkpoint, segments, side_state: self.slots.side_state(shard).await? }))
    }
}

fn begin_generation(origin: &mut Origin, reshard: &Reshard, inheritance: Inheritance) {
    let map = origin.shard_map().after(reshard);
    (origin.generation, origin.intent, origin.inheritance) = (map.generation, None, Some(inheritance));
    origin.set_shard_map(map);
    // The final checkpoints have had them all, and they name the old shards.
    for rewind in &mut origin.rewinds {
        (rewind.landing.positions, rewind.reset_epoch) = (BTreeMap::new(), None);
    }
}
