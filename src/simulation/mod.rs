//! Runs the shipped runtime, the commit protocols and the operator's planning against a simulated source, broker, store,
//! catalog, network and clock. All that happens follows from one seed. Only tests have this module.

mod broker;
mod catalog;
mod clock;
mod cluster;
mod network;
mod operator;
mod oracle;
mod sink;
mod source;
mod store;
mod table_writer;
mod tests;
mod worker;
mod world;

use std::hash::{DefaultHasher, Hash, Hasher};

use self::clock::Sim;
use self::world::World;
use crate::flaw::{Flaw, PLANTED};

/// Time, in milliseconds since the start.
type Millis = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Target {
    KafkaV1,
    KafkaV2,
    /// The client repeats EndTxn without knowing, so a late one can end the next transaction. Records may be doubled.
    KafkaV1LateEnd,
    S3,
    Table,
}

#[derive(Clone, Copy, Debug)]
struct Scenario {
    seed: u64,
    target: Target,
    flaw: Option<Flaw>,
    checks_only_records: bool,
    edits_shards: bool,
    is_traced: bool,
}

impl Scenario {
    fn of(seed: u64) -> Self {
        let targets = [Target::KafkaV1, Target::Table, Target::KafkaV2, Target::S3, Target::KafkaV1LateEnd];
        Self {
            seed,
            target: targets[(seed % 5) as usize],
            flaw: None,
            checks_only_records: false,
            edits_shards: true,
            is_traced: false,
        }
    }

    /// Runs with faults, heals, and requires that all input arrives. The error is the first violation.
    fn run(self) -> Result<Summary, String> {
        PLANTED.set(self.flaw);
        let sim = Sim::new(World::new(self));
        sim.world().oracle.checks_only_records = self.checks_only_records;
        cluster::start(&sim);
        sim.run();
        let mut world = sim.world();
        world.conclude();
        // Their workers hold the simulation.
        world.pods.clear();
        let mut fingerprint = DefaultHasher::new();
        (world.now, world.dice.u64(..), &world.tally).hash(&mut fingerprint);
        match world.oracle.violation.take() {
            Some(violation) => Err(format!("at {} ms, {violation}", world.now)),
            None => Ok(Summary { tally: std::mem::take(&mut world.tally), fingerprint: fingerprint.finish() }),
        }
    }
}

/// How often each kind of thing has happened.
type Tally = std::collections::BTreeMap<&'static str, u64>;

#[derive(Debug, PartialEq, Eq)]
struct Summary {
    tally: Tally,
    /// Differs if anything has gone differently.
    fingerprint: u64,
}
