//! Measures what a shard's partitions cost: how fast they are read, and how fast they grow. No I/O.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::model::{Backlog, Lag, PartLoad, Partition, PartitionLag, Rate, ShardLoad};
use crate::runtime::data::flow::Read;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(1500);
/// A shard that has just moved reads what came meanwhile, which says nothing of its load.
const WARM_UP: Duration = Duration::from_millis(1500);
const SHORTEST_MEASURE: Duration = Duration::from_secs(5);
/// The rates are means over about this long.
const MEMORY: Duration = Duration::from_secs(30);
/// What a record costs besides its bytes.
const RECORD_COST: f64 = 100.0;
const DRAIN_SECONDS: f64 = 60.0;
const PARTS_LISTED: usize = 64;
/// A partition falls behind once this much more arrives than is read, and it has been behind for some seconds.
const LEAST_GROWTH: f64 = 0.05;
const LEAST_SECONDS_BEHIND: u64 = 5;

/// Per second.
#[derive(Clone, Copy, Default)]
struct Pace {
    records: f64,
    bytes: f64,
    /// Of the unread records.
    growth: f64,
    unread: Option<u64>,
    /// Since a record was last read.
    rested: Duration,
}

impl Pace {
    fn read_cost(&self) -> f64 {
        self.bytes + self.records * RECORD_COST
    }

    fn cost_of(&self, records: f64) -> u64 {
        if self.records > 0.0 { (records * self.read_cost() / self.records).round() as u64 } else { 0 }
    }

    fn arriving(&self) -> f64 {
        (self.records + self.growth).max(0.0)
    }

    /// Records that wait and are not being read are held up by something that no pod would mend.
    fn cost(&self, unread: Lag) -> u64 {
        let is_held_up = unread.records > 0 && self.rested > MEMORY;
        if is_held_up { 0 } else { self.cost_of(self.arriving() + unread.records as f64 / DRAIN_SECONDS) }
    }

    fn overrun(&self, unread: Lag) -> Option<u64> {
        let falls_behind = self.growth > self.records * LEAST_GROWTH && unread.seconds >= LEAST_SECONDS_BEHIND;
        (falls_behind && self.rested <= MEMORY).then(|| self.cost_of(self.arriving()))
    }
}

/// For one session.
#[derive(Default)]
pub(super) struct Rates {
    /// When it was first and last sampled.
    times: Option<(Instant, Instant)>,
    measured: Duration,
    paces: BTreeMap<Partition, Pace>,
    pub(super) load: Option<ShardLoad>,
}

impl Rates {
    pub(super) fn is_due(&self, now: Instant) -> bool {
        self.times.is_none_or(|(_, last)| now - last >= SAMPLE_INTERVAL)
    }

    /// `read` is what the lanes have given since the last sample.
    pub(super) fn sample(&mut self, read: &Read, backlogs: &[Backlog], now: Instant) -> Vec<PartitionLag> {
        let (first, last) = self.times.unwrap_or((now, now));
        self.times = Some((first, now));
        let span = if last - first >= WARM_UP { now - last } else { Duration::ZERO };
        self.measured += span;
        let all = read.values().fold((0, 0), |sum, (records, bytes)| (sum.0 + records, sum.1 + bytes));
        let mut earlier = std::mem::take(&mut self.paces);
        for Backlog { partition, unread, uncommitted, slices } in backlogs {
            let mut pace = earlier.remove(partition).unwrap_or_default();
            let (records, bytes) =
                if slices.is_some() { all } else { read.get(partition).copied().unwrap_or_default() };
            // What objects hold is only a guess until they are read.
            let unread = uncommitted.filter(|_| slices.is_none()).map(|_| unread.records);
            let grown = unread.zip(pace.unread).map_or(0.0, |(now, before)| now as f64 - before as f64);
            if !span.is_zero() {
                let weight = span.div_duration_f64(self.measured.min(MEMORY).max(span));
                let blend = |mean: &mut f64, count: f64| *mean += weight * (count / span.as_secs_f64() - *mean);
                blend(&mut pace.records, records as f64);
                blend(&mut pace.bytes, bytes as f64);
                blend(&mut pace.growth, grown);
            }
            self.paces.insert(
                partition.clone(),
                Pace { unread, rested: if records > 0 { Duration::ZERO } else { pace.rested + span }, ..pace },
            );
        }
        self.load = Some(self.load_of(backlogs));
        backlogs.iter().map(|backlog| self.lag_of(backlog)).collect()
    }

    fn pace(&self, partition: &Partition) -> Option<Pace> {
        self.paces.get(partition).copied().filter(|_| self.measured >= SHORTEST_MEASURE)
    }

    fn load_of(&self, backlogs: &[Backlog]) -> ShardLoad {
        let mut load = ShardLoad { is_measured: self.measured >= SHORTEST_MEASURE, ..ShardLoad::default() };
        for Backlog { partition, unread, slices, .. } in backlogs {
            let pace = self.pace(partition).unwrap_or_default();
            let (cost, overrun) = (pace.cost(*unread), pace.overrun(*unread));
            (load.cost, load.read) = (load.cost.saturating_add(cost), load.read + pace.read_cost() as u64);
            match slices {
                Some(names) => load
                    .costliest
                    .extend(names.iter().map(|name| PartLoad { name: name.clone(), ..PartLoad::default() })),
                None => load.costliest.push(PartLoad { name: partition.to_string(), cost, lag: *unread, overrun }),
            }
        }
        load.parts = load.costliest.len();
        load.costliest.sort_by_key(|part| std::cmp::Reverse(part.cost));
        load.costliest.truncate(PARTS_LISTED);
        load
    }

    fn lag_of(&self, Backlog { partition, unread, uncommitted, slices }: &Backlog) -> PartitionLag {
        let rate = |pace: Pace| Rate {
            records_per_second: pace.records.round() as u64,
            bytes_per_second: pace.bytes.round() as u64,
        };
        PartitionLag {
            topic: partition.topic.to_string(),
            partition: slices.is_none().then_some(partition.index),
            unread: uncommitted.map(|_| *unread),
            uncommitted: *uncommitted,
            rate: self.pace(partition).map(rate),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One partition of 400-byte records, sampled every two seconds. Each step is the records read, and those unread.
    fn load_after(steps: impl Iterator<Item = (u64, u64)>) -> ShardLoad {
        let (mut rates, start, partition) = (Rates::default(), Instant::now(), Partition::new("a", 0));
        for (second, (records, unread)) in (0..).step_by(2).zip(steps) {
            let unread = Lag { records: unread, seconds: if unread > 0 { second } else { 0 } };
            let backlog = Backlog { partition: partition.clone(), unread, uncommitted: Some(unread), slices: None };
            rates.sample(
                &[(partition.clone(), (records, records * 400))].into(),
                &[backlog],
                start + Duration::from_secs(second),
            );
        }
        rates.load.unwrap()
    }

    #[test]
    fn the_burst_after_a_move_is_left_out_and_nothing_is_said_too_early() {
        let steps = |count| [(0, 0), (90_000, 0)].into_iter().chain(std::iter::repeat_n((2000, 0), count));
        assert_eq!((load_after(steps(2)).is_measured, load_after(steps(2)).cost), (false, 0));
        assert_eq!((load_after(steps(3)).is_measured, load_after(steps(3)).cost), (true, 500_000));
    }

    #[test]
    fn a_partition_costs_what_arrives_and_what_waits_however_fast_it_is_read() {
        let behind = load_after((0..10).map(|step| (2000, step * 4000)));
        assert_eq!((behind.cost, behind.read, behind.costliest[0].overrun), (1_800_000, 500_000, Some(1_500_000)));
        for read in [200, 2000] {
            let draining = load_after((0..10).rev().map(|left| (read, 60_000 + left * read)));
            assert_eq!((draining.cost, draining.costliest[0].overrun), (500_000, None));
        }
    }

    #[test]
    fn a_partition_that_has_halted_costs_nothing() {
        let halted = load_after((0..30).map(|step| (if step < 5 { 2000 } else { 0 }, step * 2000)));
        assert_eq!((halted.cost, halted.costliest[0].overrun), (0, None));
    }
}
