//! All that is outside the processes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::broker::Broker;
use super::catalog::Table;
use super::clock::ProcessId;
use super::cluster::Pod;
use super::oracle::Oracle;
use super::store::Store;
use super::{Millis, Scenario, Tally, Target};
use crate::model::{Floor, Links, ShardId};

/// After the last fault has begun, all input must arrive within this time. That fault can last 80 s, and hold up a reshard
/// until it is withdrawn after 60 s and tried again.
const RECOVERY: Millis = 180_000;
const RECORD_INTERVAL: Millis = 400;

/// A move of some partitions, which are numbered.
#[derive(Clone, Debug)]
pub(super) struct Rewind {
    pub(super) id: String,
    pub(super) offsets: BTreeMap<usize, u64>,
}

pub(super) struct World {
    pub(super) scenario: Scenario,
    pub(super) dice: fastrand::Rng,
    pub(super) now: Millis,
    /// No fault begins from then on, and no more input comes.
    pub(super) heals_at: Millis,
    /// The chance that a request meets each kind of fault.
    pub(super) misfortune: f64,
    /// From when each runs. `None` once it has ended.
    pub(super) processes: Vec<Option<Millis>>,
    /// Until then, a process's requests are served and it hears no answer.
    pub(super) deaf_until: BTreeMap<ProcessId, Millis>,
    /// The spec's, and the status's while no change is under way.
    pub(super) shards: u16,
    pub(super) shard_count: Option<u16>,
    pub(super) partitions: usize,
    /// Until then, that shard's slot cannot be opened.
    pub(super) dead_slot: Option<(ShardId, Millis)>,
    pub(super) broker: Broker,
    pub(super) store: Store,
    pub(super) tables: BTreeMap<String, Table>,
    pub(super) lineage: Arc<Links>,
    pub(super) pods: BTreeMap<String, Pod>,
    pub(super) replicas: usize,
    /// The spec's.
    pub(super) rewind: Option<Rewind>,
    /// The status's.
    pub(super) floors: BTreeMap<ShardId, Floor>,
    pub(super) oracle: Oracle,
    pub(super) tally: Tally,
    /// When all input had first arrived.
    complete_at: Option<Millis>,
}

impl World {
    pub(super) fn new(scenario: Scenario) -> Self {
        let mut dice = fastrand::Rng::with_seed(scenario.seed);
        let shards = dice.u16(1..=3);
        let partitions = usize::from(shards) + dice.usize(..3);
        Self {
            now: 0,
            heals_at: dice.u64(10_000..40_000),
            misfortune: [0.001, 0.005, 0.02][dice.usize(..3)],
            processes: Vec::new(),
            deaf_until: BTreeMap::new(),
            broker: Broker::default(),
            store: Store::default(),
            tables: BTreeMap::new(),
            lineage: Arc::default(),
            pods: BTreeMap::new(),
            replicas: dice.usize(1..=3),
            rewind: None,
            shard_count: None,
            dead_slot: None,
            floors: BTreeMap::new(),
            oracle: Oracle::new(partitions, scenario.target == Target::KafkaV1LateEnd),
            tally: Tally::new(),
            complete_at: None,
            scenario,
            dice,
            shards,
            partitions,
        }
    }

    pub(super) fn note(&mut self, what: &'static str, detail: impl std::fmt::Debug) {
        *self.tally.entry(what).or_default() += 1;
        if self.scenario.is_traced {
            println!("{:>7} {what}: {detail:?}", self.now);
        }
    }

    pub(super) fn is_unlucky(&mut self) -> bool {
        self.chance(self.misfortune)
    }

    /// Never, once the faults have ended.
    pub(super) fn chance(&mut self, probability: f64) -> bool {
        self.now < self.heals_at && self.dice.f64() < probability
    }

    pub(super) fn start_process(&mut self) -> ProcessId {
        self.processes.push(Some(0));
        self.processes.len() - 1
    }

    pub(super) fn crash(&mut self, process: ProcessId) {
        self.processes[process] = None;
        self.note("crash", process);
    }

    /// For any time from a moment to over a minute, which is longer than every timeout.
    pub(super) fn pause(&mut self, process: ProcessId) {
        let length = self.any_length();
        self.processes[process] = self.processes[process].map(|from| from.max(self.now + length));
        self.note("pause", (process, length));
    }

    pub(super) fn any_length(&mut self) -> Millis {
        let magnitude = self.dice.u32(7..=16);
        self.dice.u64(1..1 << magnitude)
    }

    /// One past the last record that each source partition has now.
    pub(super) fn source_end(&self) -> u64 {
        self.now.min(self.heals_at) / RECORD_INTERVAL
    }

    pub(super) fn is_over(&mut self) -> bool {
        let is_complete = self.now > self.heals_at
            && self.oracle.has_all(self.source_end(), self.rewind.as_ref())
            && self.store.pending.is_empty()
            && self.shard_count == Some(self.shards);
        self.complete_at = is_complete.then(|| self.complete_at.unwrap_or(self.now));
        // What is still paused or on its way gets its chance to do harm.
        let is_quiet =
            self.now >= self.oracle.last_arrival && self.processes.iter().flatten().all(|from| *from < self.now);
        let is_settled = is_quiet && self.complete_at.is_some_and(|since| self.now > since + 3000);
        self.oracle.violation.is_some() || is_settled || self.now > self.heals_at + RECOVERY
    }

    /// Compares what a reader finds with what was decided.
    pub(super) fn conclude(&mut self) {
        if self.complete_at.is_none() {
            self.oracle.fail(format!(
                "not all input has arrived, or the shards are not as asked, {} s after the last fault",
                RECOVERY / 1000
            ));
        }
        match self.scenario.target {
            Target::S3 => self.oracle.compare(&self.store.visible()),
            Target::Table => self.oracle.compare_unordered(self.rows_in_tables()),
            _ => self.oracle.compare(&self.broker.visible()),
        }
        if self.oracle.doubled > 0 {
            self.note("doubling after a late EndTxn", self.oracle.doubled);
        }
    }
}
