//! Which pod each shard with work should be on: by cost where that is known and matters, and else by count. No I/O.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::assign::assign;
use super::packing::Packing;
use crate::model::{ShardId, ShardReport, ShardState};

/// Below this cost of a whole pipeline, no pod is busy whichever shards it has.
const LEAST_COST: u64 = 128 << 10;
/// Pods must have been uneven for this long, and nothing moved by load for that long.
const UNEVEN_FOR: Duration = Duration::from_secs(15);
const CALM: Duration = Duration::from_secs(60);
const MOVES_NAMED: usize = 4;

/// The shards with work, the pods that may have them, and where those are that are staying in one.
pub(super) struct Scene<'a, 'pod> {
    pub(super) shards: &'a [ShardId],
    pub(super) pods: &'a [&'pod str],
    pub(super) owners: &'a BTreeMap<ShardId, &'a str>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Placement {
    /// As last measured, since a shard that has just moved cannot tell.
    measured: BTreeMap<ShardId, u64>,
    /// The last of those that mattered. They stand through a quiet night, so that the morning moves nothing back.
    pub(super) costs: Option<BTreeMap<ShardId, u64>>,
    /// The moves that have been decided, until they are made.
    intended: BTreeMap<ShardId, String>,
    uneven_since: Option<Instant>,
    moved: Option<Instant>,
}

impl Placement {
    pub(super) fn measure<'a>(&mut self, shards: &[ShardId], held: impl Iterator<Item = &'a ShardReport>) {
        for held in held {
            let cost = match (held.state, &held.load) {
                (ShardState::Finished | ShardState::Stopped, _) => Some(0),
                (_, load) => load.as_ref().filter(|load| load.is_measured).map(|load| load.cost),
            };
            self.measured.extend(cost.map(|cost| (held.grant.shard, cost)));
        }
        let costs: Option<BTreeMap<ShardId, u64>> =
            shards.iter().map(|shard| Some((*shard, *self.measured.get(shard)?))).collect();
        let total = |costs: &BTreeMap<ShardId, u64>| costs.values().fold(0, |sum: u64, cost| sum.saturating_add(*cost));
        self.costs = costs.filter(|costs| total(costs) >= LEAST_COST).or(self.costs.take());
    }

    fn packing(&self, Scene { shards, pods, owners }: &Scene<'_, '_>) -> Option<Packing> {
        let costs = self.costs.as_ref().filter(|_| !pods.is_empty())?;
        let item = |shard: &ShardId| {
            let pod = self.intended.get(shard).map(String::as_str).or(owners.get(shard).copied());
            (costs.get(shard).copied().unwrap_or(0), pods.iter().position(|other| Some(*other) == pod))
        };
        Some(Packing::new(shards.iter().map(item), pods.len()))
    }

    pub(super) fn targets<'pod>(&self, scene: &Scene<'_, 'pod>) -> BTreeMap<ShardId, &'pod str> {
        match self.packing(scene) {
            Some(packing) => {
                scene.shards.iter().zip(packing.bins).map(|(shard, bin)| (*shard, scene.pods[bin])).collect()
            }
            None => assign(scene.shards, scene.pods, scene.owners),
        }
    }

    /// Decides on moves between pods that are staying. Says which and why, if there are any.
    pub(super) fn rebalance(&mut self, scene: &Scene<'_, '_>, now: Instant) -> Option<String> {
        let Scene { shards, pods, owners } = *scene;
        self.intended.retain(|shard, pod| {
            shards.contains(shard) && pods.contains(&pod.as_str()) && owners.get(shard) != Some(&pod.as_str())
        });
        let Some(before) = self.packing(scene) else {
            return Some(format!(
                "{}, so that each pod has as many shards with work",
                describe(scene, &self.targets(scene))?
            ));
        };
        if !self.intended.is_empty()
            || shards.iter().any(|shard| owners.get(shard).is_none_or(|pod| !pods.contains(pod)))
        {
            return None;
        }
        let after = before.clone().improved();
        self.uneven_since = after.is_worth_leaving(&before).then(|| self.uneven_since.unwrap_or(now));
        let is_due = self.uneven_since.is_some_and(|since| now - since >= UNEVEN_FOR)
            && self.moved.is_none_or(|moved| now - moved >= CALM);
        let fills_a_pod = after.empty_bins() < before.empty_bins();
        if !is_due && !fills_a_pod {
            return None;
        }
        let moves = shards.iter().zip(before.bins.iter().zip(&after.bins)).filter(|(_, (from, to))| from != to);
        self.intended = moves.map(|(shard, (_, to))| (*shard, pods[*to].to_owned())).collect();
        (self.uneven_since, self.moved) = (None, Some(now));
        let (was, will_be) = (before.busiest_percent(), after.busiest_percent());
        let cause = if fills_a_pod { "a pod had no work" } else { "the load was uneven" };
        let moves = describe(scene, &self.targets(scene))?;
        Some(format!("{moves}, since {cause}: the busiest pod had {was}% of the load, and will have {will_be}%"))
    }
}

/// `None` if no shard leaves a pod that is staying.
fn describe(Scene { pods, owners, .. }: &Scene<'_, '_>, targets: &BTreeMap<ShardId, &str>) -> Option<String> {
    let one = |(shard, to): (&ShardId, &&str)| {
        let from = owners.get(shard).filter(|from| *from != to && pods.contains(from))?;
        Some(format!("shard {shard} from {from} to {to}"))
    };
    let mut moves = Vec::from_iter(targets.iter().filter_map(one));
    let more = moves.split_off(moves.len().min(MOVES_NAMED)).len();
    moves.extend((more > 0).then(|| format!("and {more} more")));
    (!moves.is_empty()).then(|| format!("moved {}", moves.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Floor, Grant, ShardLoad};

    /// Four shards that begin as 0 and 1 on `a`, and 2 and 3 on `b`. Gives each second's moves, which are made at once.
    fn moves(pods: &[&'static str], seconds: u64, costs: impl Fn(u64) -> [u64; 4]) -> Vec<(u64, String)> {
        let (shards, start) = (Vec::from_iter(ShardId::all(4)), Instant::now());
        let mut owners = BTreeMap::from_iter(ShardId::all(4).zip(["a", "a", "b", "b"]));
        let (mut placement, mut said) = (Placement::default(), Vec::new());
        for second in 0..seconds {
            let held = |(shard, cost): (ShardId, u64)| ShardReport {
                load: Some(ShardLoad { is_measured: true, cost: cost << 10, ..ShardLoad::default() }),
                ..ShardReport::granted(Grant::fresh(shard, Floor::default()))
            };
            placement.measure(&shards, Vec::from_iter(ShardId::all(4).zip(costs(second)).map(held)).iter());
            let scene = Scene { shards: &shards, pods, owners: &owners };
            said.extend(placement.rebalance(&scene, start + Duration::from_secs(second)).map(|why| (second, why)));
            owners = placement.targets(&scene);
        }
        said
    }

    #[test]
    fn a_lasting_imbalance_is_mended_once_and_a_quiet_night_undoes_nothing() {
        let said = moves(
            &["a", "b"],
            3000,
            |second| if (1000..2000).contains(&second) { [0; 4] } else { [600, 300, 150, 150] },
        );
        let why = "moved shard 1 from a to b, since the load was uneven: the busiest pod had 73% of the load, and will have 51%";
        assert_eq!(said, [(15, why.to_owned())]);
    }

    #[test]
    fn a_burst_a_trickle_or_a_small_difference_moves_nothing() {
        assert_eq!(
            moves(&["a", "b"], 300, |second| if second % 60 < 10 { [900, 900, 100, 100] } else { [500; 4] }),
            []
        );
        assert_eq!(moves(&["a", "b"], 300, |_| [9, 9, 1, 1]), []);
        assert_eq!(moves(&["a", "b"], 300, |_| [540, 540, 460, 460]), []);
    }

    #[test]
    fn a_new_pod_gets_work_at_once() {
        for costs in [[5000, 10, 10, 10], [0; 4]] {
            let said = moves(&["a", "b", "c"], 300, |_| costs);
            assert!(matches!(&said[..], [(0, why)] if why.contains("to c")), "{said:?}");
        }
    }
}
