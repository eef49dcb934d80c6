//! How much one producer may have on its way.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::super::budget::{Budget, Charge};

const LEAST_BYTES: usize = 256 << 10;
const PERIOD: Duration = Duration::from_secs(2);

/// It is no more than was acknowledged in the last few seconds, so that a slow target can still take it all at a commit.
pub(super) struct Window {
    unacknowledged: Arc<Budget>,
    sent_bytes: usize,
    /// What had been acknowledged when the last period began, and when this one did.
    marks: [usize; 2],
    period_began: Instant,
}

impl Window {
    pub(super) fn new(now: Instant) -> Self {
        Self { unacknowledged: Budget::new(usize::MAX), sent_bytes: 0, marks: [0; 2], period_began: now }
    }

    /// The bytes are on their way until the charge is dropped.
    pub(super) fn charge(&mut self, bytes: usize) -> Charge {
        self.sent_bytes = self.sent_bytes.wrapping_add(bytes);
        self.unacknowledged.charge(bytes)
    }

    /// `share_bytes` is the producer's part of the budget.
    pub(super) fn has_room(&mut self, share_bytes: usize, now: Instant) -> bool {
        let on_its_way = self.unacknowledged.used_bytes();
        let acknowledged = self.sent_bytes.wrapping_sub(on_its_way);
        if now - self.period_began >= PERIOD {
            (self.marks, self.period_began) = ([self.marks[1], acknowledged], now);
        }
        on_its_way <= acknowledged.wrapping_sub(self.marks[0]).min(share_bytes).max(LEAST_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_with_what_is_acknowledged_up_to_its_share_and_shrinks_when_nothing_is() {
        let (now, mebibyte) = (Instant::now(), 1 << 20);
        let mut window = Window::new(now);
        let first = window.charge(mebibyte);
        assert!(!window.has_room(8 * mebibyte, now));
        drop(first);
        let _second = window.charge(mebibyte);
        assert!(window.has_room(8 * mebibyte, now) && !window.has_room(mebibyte / 2, now));
        assert!(window.has_room(8 * mebibyte, now + PERIOD) && !window.has_room(8 * mebibyte, now + 2 * PERIOD));
    }
}
