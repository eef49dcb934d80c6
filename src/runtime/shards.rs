//! Keeps a driver running for each shard that is granted, and none while the shard map changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use super::host::Task;
use super::process::authority::Orders;
use super::process::edges::TargetWatch;
use super::process::pump::Pump;
use super::process::shared::Shared;
use super::shard::Driver;
use crate::model::{Floor, Grant, GrantId, Problem, ProblemReason, ShardId, Steering};
use crate::ports::Source;

pub(super) struct Shards<S: Source> {
    shared: Arc<Shared<S>>,
    /// It holds every shard that there is, also one that a reshard has added.
    takes_all: bool,
    wanted: Vec<Grant>,
    steering: Steering,
    held: BTreeMap<ShardId, (GrantId, CancellationToken)>,
    pub(super) tasks: FuturesUnordered<Task<(ShardId, Arc<TargetWatch>)>>,
}

impl<S: Source> Shards<S> {
    pub(super) fn new(shared: &Arc<Shared<S>>, takes_all: bool) -> Self {
        let (shared, steering) = (Arc::clone(shared), Steering::default());
        Self { shared, takes_all, wanted: Vec::new(), steering, held: BTreeMap::new(), tasks: FuturesUnordered::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub(super) fn want(&mut self, mut grants: Vec<Grant>, steering: Steering) {
        if self.shared.volatile {
            grants.iter_mut().for_each(|grant| (grant.floor, grant.history) = (Floor::default(), 0));
        }
        grants.sort_by_key(|grant| grant.shard);
        grants.iter().for_each(|grant| self.shared.origin.expect_history(grant.history));
        self.shared.throttle.set_rate(steering.bytes_per_second);
        (self.wanted, self.steering) = (grants, Steering { bytes_per_second: None, ..steering });
    }

    pub(super) fn want_none(&mut self) {
        self.wanted.clear();
    }

    pub(super) fn converge(&mut self, pump: &mut Pump<S>) -> Result<(), Problem> {
        let due = self.shared.map_due(&self.steering);
        for (id, release) in self.held.values() {
            if due.is_some() || self.wanted.iter().all(|grant| grant.id != *id) {
                release.cancel();
            }
        }
        if let Some(due) = due {
            if !self.held.is_empty() {
                return Ok(());
            }
            if self.shared.resharding.means.is_none() && due.map != self.shared.origin.maps.adopted().map {
                let message = "the checkpoints have a shard map, which this source or sink cannot follow";
                return Err(Problem::new(ProblemReason::InvalidSpec, message));
            }
            self.take_all_of(due.map.shards);
            self.shared.adopt(due);
            pump.refresh(self.shared.origin.maps.adopted().map.shards);
            self.shared.show_layout();
        }
        self.start_wanted();
        let granted = self.wanted.iter().map(|grant| grant.shard);
        self.shared.resharding.orders.send_if_modified(|orders| {
            let has_changed = !granted.clone().eq(orders.granted.iter().copied()) || orders.steering != self.steering;
            if has_changed {
                *orders = Orders { granted: granted.collect(), steering: self.steering.clone() };
            }
            has_changed
        });
        Ok(())
    }

    fn take_all_of(&mut self, shards: u16) {
        if self.takes_all && !self.wanted.is_empty() {
            self.wanted = ShardId::all(shards).map(|shard| Grant::fresh(shard, Floor::default())).collect();
        }
    }

    fn start_wanted(&mut self) {
        let count = self.shared.origin.maps.adopted().map.shards;
        for grant in self.wanted.iter().filter(|grant| grant.shard.0 < count) {
            self.held.entry(grant.shard).or_insert_with(|| {
                let (shard, release) = (grant.shard, CancellationToken::new());
                let driver = Driver::new(Arc::clone(&self.shared), grant.clone(), release.clone());
                self.tasks.push(self.shared.host.start(async move { (shard, driver.run().await) }));
                (grant.id.clone(), release)
            });
        }
    }

    pub(super) fn forget(&mut self, shard: ShardId) {
        self.held.remove(&shard);
        self.shared.monitor.withdraw(shard);
    }
}
