//! Spreads items of unequal cost over bins, with few moves: shards over pods, or partitions over shards. No I/O.

use std::cmp::Reverse;

/// Two bins this close, in hundredths of the mean, are left alone.
const LEAST_GAP: u64 = 6;
/// A move must take this many hundredths of the mean off a bin, unless most items are smaller.
const LEAST_GAIN: u64 = 2;
/// What a packing must take off some bin, in hundredths of it, to be worth its moves.
const WORTHWHILE: u64 = 10;
/// So that sums cannot overflow, whatever a worker reports.
const HIGHEST_COST: u64 = 1 << 44;

#[derive(Clone, Debug)]
pub(super) struct Packing {
    weights: Vec<u64>,
    /// Each item's.
    pub(super) bins: Vec<usize>,
    pub(super) loads: Vec<u64>,
}

/// An item goes from one bin to a lighter one, and another may come back for it.
struct Step {
    item: usize,
    to: usize,
    back: Option<usize>,
}

impl Packing {
    /// Items stay in the bins that they have. The others go, costliest first, to the lightest. There is at least one bin.
    pub(super) fn new(items: impl IntoIterator<Item = (u64, Option<usize>)>, bins: usize) -> Self {
        let (costs, held): (Vec<u64>, Vec<_>) =
            items.into_iter().map(|(cost, bin)| (cost.min(HIGHEST_COST), bin)).unzip();
        // An item that costs nothing now may not tomorrow, so those are spread too.
        let least = (costs.iter().sum::<u64>() / costs.len().max(1) as u64 / 20).max(1);
        let weights = Vec::from_iter(costs.iter().map(|cost| cost + least));
        let mut packing = Self { bins: vec![0; weights.len()], weights, loads: vec![0; bins] };
        let mut order = Vec::from_iter(held.into_iter().map(|bin| bin.filter(|bin| *bin < bins)).enumerate());
        order.sort_by_key(|(item, bin)| (bin.is_none(), Reverse(packing.weights[*item])));
        for (item, bin) in order {
            let bin = bin.unwrap_or_else(|| packing.lightest());
            packing.bins[item] = bin;
            packing.loads[bin] += packing.weights[item];
        }
        packing
    }

    fn lightest(&self) -> usize {
        (0..self.loads.len()).min_by_key(|bin| self.loads[*bin]).unwrap_or(0)
    }

    pub(super) fn busiest(&self) -> u64 {
        self.loads.iter().copied().max().unwrap_or(0)
    }

    pub(super) fn total(&self) -> u64 {
        self.loads.iter().sum()
    }

    pub(super) fn busiest_percent(&self) -> u64 {
        self.busiest() * 100 / self.total().max(1)
    }

    fn mean(&self) -> u64 {
        self.total() / self.loads.len() as u64
    }

    pub(super) fn empty_bins(&self) -> usize {
        self.loads.iter().filter(|load| **load == 0).count()
    }

    /// Relieves the busiest bins first, each time by the step that gains the most.
    pub(super) fn improved(mut self) -> Self {
        for _ in 0..4 * self.bins.len() {
            let mut busiest_first = Vec::from_iter(0..self.loads.len());
            busiest_first.sort_by_key(|bin| Reverse(self.loads[*bin]));
            let Some(Step { item, to, back }) = busiest_first.into_iter().find_map(|bin| self.best_step(bin)) else {
                break;
            };
            if let Some(back) = back {
                self.shift(back, self.bins[item]);
            }
            self.shift(item, to);
        }
        self
    }

    fn shift(&mut self, item: usize, to: usize) {
        self.loads[self.bins[item]] -= self.weights[item];
        self.loads[to] += self.weights[item];
        self.bins[item] = to;
    }

    fn best_step(&self, from: usize) -> Option<Step> {
        let (mean, lightest) = (self.mean(), self.lightest());
        let least_gain = (mean * LEAST_GAIN / 100).min(self.total() / self.bins.len().max(1) as u64 / 2).max(1);
        // What the busier of the two bins is relieved of.
        let gain = |Step { item, to, back }: &Step| {
            let gap = self.loads[from].checked_sub(self.loads[*to])?;
            let moved = self.weights[*item].checked_sub(back.map_or(0, |back| self.weights[back]))?;
            let gain = moved.min(gap.checked_sub(moved)?);
            let counts =
                if self.loads[*to] == 0 { gain > 0 } else { gain >= least_gain && gap > mean * LEAST_GAP / 100 };
            counts.then_some(gain)
        };
        let best = |steps: &mut dyn Iterator<Item = Step>| {
            steps.filter_map(|step| Some((gain(&step)?, step))).max_by_key(|(gain, _)| *gain).map(|(_, step)| step)
        };
        let own = || (0..self.bins.len()).filter(|item| self.bins[*item] == from);
        let swaps_of =
            |item: usize| self.bins.iter().enumerate().map(move |(back, to)| Step { item, to: *to, back: Some(back) });
        best(&mut own().map(|item| Step { item, to: lightest, back: None }))
            .or_else(|| best(&mut own().flat_map(swaps_of)))
    }

    /// The second busiest bin counts too, since the busiest may have one item that nothing can be done about.
    pub(super) fn is_worth_leaving(&self, before: &Self) -> bool {
        let [mut before, mut after] = [before, self].map(|packing| packing.loads.clone());
        before.sort_by_key(|load| Reverse(*load));
        after.sort_by_key(|load| Reverse(*load));
        let is_relieved =
            |(before, after): (u64, u64)| after + before.max(self.mean() / 2) * WORTHWHILE / 100 <= before;
        before.into_iter().zip(after).any(is_relieved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moves(before: &Packing, after: &Packing) -> usize {
        before.bins.iter().zip(&after.bins).filter(|(one, other)| one != other).count()
    }

    #[test]
    fn equal_items_move_no_more_than_they_must() {
        let three = Packing::new((0..16).map(|_| (1000, None)), 3);
        let four = Packing::new(three.bins.iter().map(|bin| (1000, Some(*bin))), 4);
        let spread = four.clone().improved();
        assert_eq!((moves(&four, &spread), spread.loads.clone()), (4, vec![4200; 4]));
        let one = Packing::new((0..512).map(|_| (0, Some(0))), 2);
        assert!((249..=256).contains(&moves(&one, &one.clone().improved())));
    }

    #[test]
    fn from_any_start_it_ends_near_the_best_and_noise_moves_nothing_more() {
        for seed in 0..300 {
            let mut dice = fastrand::Rng::with_seed(seed);
            let (count, bins) = (dice.usize(1..=8), dice.usize(1..=3));
            let costs = Vec::from_iter((0..count).map(|_| 1_000_000 / dice.u64(1..20)));
            let start = Packing::new(costs.iter().map(|cost| (*cost, Some(dice.usize(..bins)))), bins);
            let settled = start.improved();
            let placed_by = |code: usize| {
                costs.iter().zip(0..).map(move |(cost, item)| (*cost, Some(code / bins.pow(item) % bins)))
            };
            let best =
                (0..bins.pow(count as u32)).map(|code| Packing::new(placed_by(code), bins).busiest()).min().unwrap();
            assert!(settled.busiest() <= best * 5 / 4, "seed {seed}");
            assert_eq!(settled.empty_bins(), bins.saturating_sub(count), "seed {seed}");
            let noisy =
                costs.iter().zip(&settled.bins).map(|(cost, bin)| (cost * dice.u64(98..=102) / 100, Some(*bin)));
            let noisy = Packing::new(noisy, bins);
            assert!(!noisy.clone().improved().is_worth_leaving(&noisy), "seed {seed}");
        }
    }
}
