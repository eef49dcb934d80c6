//! Which shard each partition or slice should be in.

use std::collections::BTreeMap;
use std::time::Duration;

use super::super::fleet::Fleet;
use super::super::packing::Packing;
use crate::model::{PartLoad, ShardId};

/// A map names the costliest, and leaves the rest to their hash.
const MOST_PLACED: usize = 512;
/// A new map pauses every shard, so it must take this many hundredths off the busiest pod.
const WORTHWHILE: u64 = 13;

/// What is wrong with a map, for how long it must have been so, and how long after the last change.
pub(super) struct Fault {
    pub(super) why: String,
    pub(super) lasts: Duration,
    pub(super) calm: Duration,
}

/// The partitions or slices that have work.
pub(super) struct Parts<'a> {
    count: usize,
    /// How many shards have any.
    working: usize,
    costliest: Vec<(ShardId, &'a PartLoad)>,
    /// If not, they are spread by count.
    have_costs: bool,
}

impl<'a> Parts<'a> {
    pub(super) fn of(fleet: &'a Fleet) -> Self {
        let loads = Vec::from_iter(
            fleet.holders().into_iter().filter_map(|(shard, (_, held))| Some((shard, held.load.as_ref()?))),
        );
        let mut costliest =
            Vec::from_iter(loads.iter().flat_map(|(shard, load)| load.costliest.iter().map(|part| (*shard, part))));
        costliest.sort_by_key(|(_, part)| std::cmp::Reverse(part.cost));
        costliest.truncate(MOST_PLACED);
        Self {
            count: fleet.parts(),
            working: loads.iter().filter(|(_, load)| load.parts > 0).count(),
            costliest,
            have_costs: fleet.placement.costs.is_some() && loads.iter().all(|(_, load)| load.is_measured),
        }
    }

    fn packing(&self, shards: u16) -> Packing {
        let item =
            |(shard, part): &(ShardId, &PartLoad)| (if self.have_costs { part.cost } else { 0 }, Some(shard.0.into()));
        Packing::new(self.costliest.iter().map(item), shards.into()).improved()
    }

    pub(super) fn placed(&self, shards: u16) -> BTreeMap<String, ShardId> {
        let bins = self.packing(shards).bins;
        self.costliest.iter().zip(bins).map(|((_, part), bin)| (part.name.clone(), ShardId(bin as u16))).collect()
    }

    /// Only what moving whole shards cannot mend.
    pub(super) fn fault(&self, fleet: &Fleet) -> Option<Fault> {
        let pods = fleet.takers().len();
        if self.working < pods.min(self.count).min(fleet.shards.into()) {
            let why = format!("moved partitions between shards, since only {} had work for {pods} pods", self.working);
            return Some(Fault { why, lasts: Duration::from_secs(3), calm: Duration::from_secs(20) });
        }
        let costs = fleet.placement.costs.as_ref().filter(|_| self.have_costs && pods > 1)?;
        let best = |costs: &[u64]| Packing::new(costs.iter().map(|cost| (*cost, None)), pods).improved();
        let before = best(&Vec::from_iter(costs.values().copied()));
        let is_relieved_by = |busiest: u64| busiest <= before.busiest() / 100 * (100 - WORTHWHILE);
        if !is_relieved_by((before.total() / pods as u64).max(self.costliest.first()?.1.cost)) {
            return None;
        }
        let mut after = Vec::from_iter(ShardId::all(fleet.shards).map(|shard| costs.get(&shard).copied().unwrap_or(0)));
        for ((from, part), to) in self.costliest.iter().zip(self.packing(fleet.shards).bins) {
            let left = after.get_mut(usize::from(from.0))?;
            *left = left.saturating_sub(part.cost);
            after[to] = after[to].saturating_add(part.cost);
        }
        let after = best(&after);
        let (was, will_be) = (before.busiest_percent(), after.busiest_percent());
        let why = format!(
            "moved partitions between shards, since the busiest pod had at least {was}% of the load however whole shards were placed. It will have {will_be}%"
        );
        is_relieved_by(after.busiest()).then_some(Fault {
            why,
            lasts: Duration::from_secs(20),
            calm: Duration::from_secs(300),
        })
    }
}
