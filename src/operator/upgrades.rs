//! Lets a few pipelines at a time move to a new operator's pods. No I/O.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A pipeline that cannot roll out, for reasons of its own, holds up the others no longer than this.
const LONGEST_TURN: Duration = Duration::from_secs(600);

/// Whose turn it is, by the Pipeline's UID.
#[derive(Default)]
pub(super) struct Upgrades(BTreeMap<String, Instant>);

impl Upgrades {
    pub(super) fn admit(&mut self, uid: &str, at_once: usize, now: Instant) -> bool {
        self.0.retain(|_, began| now - *began < LONGEST_TURN);
        if self.0.len() < at_once {
            self.0.entry(uid.to_owned()).or_insert(now);
        }
        self.0.contains_key(uid)
    }

    pub(super) fn finish(&mut self, uid: &str) {
        self.0.remove(uid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_ends_with_the_rollout_or_with_time() {
        let (mut upgrades, now) = (Upgrades::default(), Instant::now());
        assert_eq!(["a", "b", "c", "a"].map(|uid| upgrades.admit(uid, 2, now)), [true, true, false, true]);
        upgrades.finish("a");
        assert_eq!(["c", "d"].map(|uid| upgrades.admit(uid, 2, now)), [true, false]);
        assert!(upgrades.admit("d", 2, now + LONGEST_TURN));
    }
}
