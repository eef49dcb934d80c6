//! The memory that all of a process's open files may take.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Debug, Default)]
pub(super) struct Budget {
    limit: usize,
    /// In open files. Only a commit frees it.
    held: AtomicUsize,
    holders: AtomicUsize,
    /// In parts on their way, which frees itself.
    uploading: AtomicUsize,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, ..Self::default() })
    }

    pub(super) fn has_room(&self) -> bool {
        self.used() <= self.limit
    }

    pub(super) fn used(&self) -> usize {
        self.held.load(Relaxed) + self.uploading.load(Relaxed)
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

    /// When memory runs short, those who hold at least the average commit. There is always one.
    pub(super) fn is_pressed(&self) -> bool {
        let held = self.budget.held.load(Relaxed);
        held > self.budget.limit / 4 * 3
            && self.bytes > 0
            && self.bytes >= held / self.budget.holders.load(Relaxed).max(1)
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Bytes that count against the budget until they are dropped.
pub(super) struct Part {
    bytes: Vec<u8>,
    budget: Arc<Budget>,
}

impl Part {
    pub(super) fn new(bytes: Vec<u8>, budget: &Arc<Budget>) -> Self {
        budget.uploading.fetch_add(bytes.capacity(), Relaxed);
        Self { bytes, budget: Arc::clone(budget) }
    }
}

impl AsRef<[u8]> for Part {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.budget.uploading.fetch_sub(self.bytes.capacity(), Relaxed);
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
        drop(large);
        assert_eq!((budget.held.load(Relaxed), budget.holders.load(Relaxed)), (10, 1));
    }
}
