//! The invariants. The sinks tell it of each commit at the moment that decides it.

use std::collections::{BTreeMap, BTreeSet};

use super::Millis;
use super::world::Rewind;
use crate::model::{Checkpoint, Partition, Positions, ShardId, Stored};

/// A source partition and an offset in it.
pub(super) type Item = (usize, u64);

#[derive(Clone, Default)]
struct Ledger {
    /// Every offset that was committed, in order.
    decided: Vec<u64>,
    /// The position in the latest checkpoint, and the highest in any.
    next: u64,
    highest: u64,
}

pub(super) struct Oracle {
    partitions: Vec<Ledger>,
    /// Of each shard's latest checkpoint.
    latest: BTreeMap<ShardId, Checkpoint>,
    /// All that were ever asked for, and the partitions that each has moved.
    pub(super) rewinds: Vec<(Rewind, BTreeSet<usize>)>,
    /// The source topics that the lineage has had a settled link for.
    pub(super) linked: BTreeSet<String>,
    allows_doubles: bool,
    /// A wrong checkpoint is let through, to see what it does to the records.
    pub(super) checks_only_records: bool,
    pub(super) doubled: u64,
    /// When the last request that is on its way will land.
    pub(super) last_arrival: Millis,
    pub(super) violation: Option<String>,
}

/// The partitions are of two topics.
pub(super) fn partition_named(number: usize) -> Partition {
    Partition::new(["even", "odd"][number % 2], number as i32)
}

fn entry(positions: &Positions, partition: usize) -> Option<u64> {
    positions.get(&partition_named(partition).to_string())?.as_u64()
}

pub(super) fn position(positions: &Positions, partition: usize) -> u64 {
    entry(positions, partition).unwrap_or(0)
}

impl Oracle {
    pub(super) fn new(partitions: usize, allows_doubles: bool) -> Self {
        Self {
            partitions: vec![Ledger::default(); partitions],
            latest: BTreeMap::new(),
            rewinds: Vec::new(),
            linked: BTreeSet::new(),
            allows_doubles,
            checks_only_records: false,
            doubled: 0,
            last_arrival: 0,
            violation: None,
        }
    }

    pub(super) fn fail(&mut self, violation: String) {
        self.violation.get_or_insert(violation);
    }

    pub(super) fn committed(&mut self, shard: ShardId, output: &[Item], document: Option<&[u8]>) {
        if let Err(violation) = self.check_commit(shard, output, document) {
            self.fail(format!("shard {shard}: {violation}"));
        }
    }

    fn check_commit(&mut self, shard: ShardId, output: &[Item], document: Option<&[u8]>) -> Result<(), String> {
        let checkpoint = document.map(Checkpoint::decode).transpose().map_err(|error| error.to_string())?;
        if let Some(checkpoint) = &checkpoint {
            self.check_succession(shard, checkpoint)?;
        } else if !self.allows_doubles && !output.is_empty() {
            return Err("output was committed without a checkpoint".to_owned());
        }
        for &(partition, offset) in output {
            if !self.linked.contains(&*partition_named(partition).topic) {
                return Err(format!("record {partition}/{offset} is committed before its link"));
            }
            let ledger = &mut self.partitions[partition];
            match offset.cmp(&ledger.next) {
                std::cmp::Ordering::Equal => ledger.next += 1,
                std::cmp::Ordering::Less if self.allows_doubles => self.doubled += 1,
                std::cmp::Ordering::Less => return Err(format!("record {partition}/{offset} is doubled")),
                std::cmp::Ordering::Greater => return Err(format!("record {partition}/{} is lost", ledger.next)),
            }
            ledger.decided.push(offset);
        }
        let Some(checkpoint) = checkpoint else { return Ok(()) };
        let last = self.latest.get(&shard).filter(|last| last.is_final && last.generation == checkpoint.generation);
        if last.is_some_and(|last| (&last.positions, true) != (&checkpoint.positions, checkpoint.is_final))
            && !self.checks_only_records
        {
            return Err("a final checkpoint is followed by another in its generation".to_owned());
        }
        // A final checkpoint may be written again long after its partitions have gone on elsewhere.
        let is_repeat = last.is_some();
        for (partition, ledger) in self.partitions.iter_mut().enumerate() {
            let Some(stored) = entry(&checkpoint.positions, partition) else { continue };
            if !self.checks_only_records
                && !is_repeat
                && (stored > ledger.next || (stored < ledger.next && !self.allows_doubles))
            {
                return Err(format!("partition {partition} is at {}, and its checkpoint says {stored}", ledger.next));
            }
            ledger.highest = ledger.highest.max(stored);
        }
        self.latest.insert(shard, checkpoint);
        Ok(())
    }

    /// A checkpoint follows its own writer's last, or is the claim of a higher epoch. Only a claim applies a rewind.
    fn check_succession(&mut self, shard: ShardId, next: &Checkpoint) -> Result<(), String> {
        let last = self.latest.get(&shard);
        let (epoch, id) = last.map_or((0, 0), |last| (last.epoch, last.checkpoint_id));
        let is_own = last
            .is_some_and(|last| (&last.owner, last.epoch, &last.rewinds) == (&next.owner, next.epoch, &next.rewinds));
        if !self.checks_only_records && (next.checkpoint_id != id + 1 || !(is_own || next.epoch > epoch)) {
            return Err(format!(
                "checkpoint {} of epoch {} follows {id} of epoch {epoch}",
                next.checkpoint_id, next.epoch
            ));
        }
        // One that is applied a second time leaves a position that the ledger does not have.
        for id in &next.rewinds {
            let (rewind, moved) =
                self.rewinds.iter_mut().find(|(rewind, _)| rewind.id == *id).ok_or("an unknown rewind")?;
            for (partition, offset) in &rewind.offsets {
                if entry(&next.positions, *partition).is_some() && moved.insert(*partition) {
                    self.partitions[*partition].next = *offset;
                }
            }
        }
        Ok(())
    }

    pub(super) fn acknowledged(&mut self, (partition, next): Item) {
        if next > self.partitions[partition].highest {
            self.fail(format!("partition {partition} was acknowledged up to {next} before that was durable"));
        }
    }

    pub(super) fn has_all(&self, end: u64, rewind: Option<&Rewind>) -> bool {
        let is_applied = |wanted: &Rewind| {
            let moved = self.rewinds.iter().find(|(rewind, _)| rewind.id == wanted.id).map(|(_, moved)| moved);
            moved.is_some_and(|moved| moved.iter().eq(wanted.offsets.keys()))
        };
        self.partitions.iter().all(|ledger| ledger.next == end) && rewind.is_none_or(is_applied)
    }

    /// A table's rows have no order.
    pub(super) fn compare_unordered(&mut self, mut visible: Vec<Item>) {
        visible.sort_unstable();
        self.partitions.iter_mut().for_each(|ledger| ledger.decided.sort_unstable());
        self.compare(&visible);
    }

    pub(super) fn compare(&mut self, visible: &[Item]) {
        let offsets = |partition: usize| visible.iter().filter(move |item| item.0 == partition).map(|item| &item.1);
        if let Some(partition) =
            (0..self.partitions.len()).find(|partition| !offsets(*partition).eq(&self.partitions[*partition].decided))
        {
            self.fail(format!("a reader does not find what was committed of partition {partition}"));
        }
    }
}
