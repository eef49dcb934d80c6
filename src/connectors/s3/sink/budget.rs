//! The memory that all of a process's open files may take.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use jiff::{SignedDuration, Timestamp};

/// A file that has had no record for this long is likely to get no more.
const IDLE: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Budget {
    limit: usize,
    /// In open files. Only closing them frees it.
    held: AtomicUsize,
    holders: AtomicUsize,
    /// In sealed files and in parts on their way, which frees itself.
    leaving: AtomicUsize,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, ..Self::default() })
    }

    pub(super) fn has_room(&self) -> bool {
        self.used() <= self.limit
    }

    pub(super) fn charge_leaving(self: &Arc<Self>, bytes: usize) -> Leaving {
        self.leaving.fetch_add(bytes, Relaxed);
        Leaving { bytes, budget: Arc::clone(self) }
    }

    pub(super) fn used(&self) -> usize {
        self.held.load(Relaxed) + self.leaving.load(Relaxed)
    }
}

/// One writer's part of what open files hold.
pub(super) struct Holding {
    pub(super) budget: Arc<Budget>,
    pub(super) bytes: usize,
}

impl Holding {
    pub(super) fn set(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        self.budget.held.fetch_add(bytes.wrapping_sub(before), Relaxed);
        self.budget.holders.fetch_add(usize::from(bytes > 0).wrapping_sub(usize::from(before > 0)), Relaxed);
    }

    /// Of the open files, each with its memory and when it was last written, those to close now. If memory is short, they
    /// free a quarter of what it holds, or more: first the files that are idle, and then the largest.
    pub(super) fn to_close<'a, Key: Ord + Clone + 'a>(
        &self,
        open: impl Iterator<Item = (&'a Key, usize, Timestamp)>,
    ) -> Vec<Key> {
        if !self.is_pressed() {
            return Vec::new();
        }
        let (idle, mut freed) = (Timestamp::now() - IDLE, 0);
        let ranked = BTreeSet::from_iter(open.map(|(key, bytes, written)| (written < idle, bytes, key)));
        let is_needed = |(_, bytes, _): &(bool, usize, &Key)| {
            freed += bytes;
            freed - bytes <= self.bytes / 4
        };
        ranked.into_iter().rev().take_while(is_needed).map(|(.., key)| key.clone()).collect()
    }

    /// When memory runs short, those who hold at least the average close files. When it is gone all do, since the largest
    /// holder may be waiting for its commit.
    fn is_pressed(&self) -> bool {
        let (held, limit) = (self.budget.held.load(Relaxed), self.budget.limit);
        let is_large = self.bytes >= held / self.budget.holders.load(Relaxed).max(1);
        self.bytes > 0 && held > if is_large { limit / 4 * 3 } else { limit }
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Memory that counts against the budget until this is dropped.
pub(super) struct Leaving {
    bytes: usize,
    budget: Arc<Budget>,
}

/// Some of a file, on its way.
pub(super) struct Part {
    bytes: Vec<u8>,
    _charge: Leaving,
}

impl Part {
    pub(super) fn new(bytes: Vec<u8>, budget: &Arc<Budget>) -> Self {
        Self { _charge: budget.charge_leaving(bytes.capacity()), bytes }
    }
}

impl AsRef<[u8]> for Part {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Leaving {
    fn drop(&mut self) {
        self.budget.leaving.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pressure_falls_on_those_who_hold_the_most_and_uploads_only_take_room() {
        let budget = Budget::new(100);
        let [mut small, mut large] = [0, 0].map(|bytes| Holding { budget: budget.clone(), bytes });
        small.set(10);
        large.set(60);
        let part = Part::new(vec![0; 40], &budget);
        assert!(!large.is_pressed() && !budget.has_room());
        drop(part);
        large.set(70);
        assert!(large.is_pressed() && !small.is_pressed() && budget.has_room());
        large.set(95);
        assert!(small.is_pressed());
        drop(large);
        assert_eq!((budget.held.load(Relaxed), budget.holders.load(Relaxed)), (10, 1));
    }
}
