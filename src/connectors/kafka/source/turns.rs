//! Decides which lanes fetch when the memory budget does not allow all of them to.

use std::time::Duration;

/// A lane with more to read gives way after this long.
const TURN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub(super) struct Contender {
    pub(super) fetching: bool,
    pub(super) has_backlog: bool,
    /// How long it has been fetching, or waiting.
    pub(super) elapsed: Duration,
}

/// For each contender, whether it is to fetch. At most `slots` do.
pub(super) fn choose(contenders: &[Contender], slots: usize) -> Vec<bool> {
    let rank = |contender: &Contender| match (contender.has_backlog, contender.fetching) {
        (true, true) if contender.elapsed < TURN => (0, Duration::ZERO),
        (true, false) => (1, Duration::MAX - contender.elapsed),
        (true, true) => (2, contender.elapsed),
        (false, true) => (3, Duration::ZERO),
        (false, false) => (4, Duration::ZERO),
    };
    let mut order: Vec<usize> = (0..contenders.len()).collect();
    order.sort_by_key(|index| rank(&contenders[*index]));
    let mut chosen = vec![false; contenders.len()];
    for index in order.into_iter().take(slots) {
        chosen[index] = true;
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lane(fetching: bool, has_backlog: bool, seconds: u64) -> Contender {
        Contender { fetching, has_backlog, elapsed: Duration::from_secs(seconds) }
    }

    #[test]
    fn all_lanes_fetch_while_the_budget_allows() {
        assert_eq!(choose(&[lane(false, false, 0), lane(true, true, 60)], 2), [true, true]);
    }

    #[test]
    fn a_lane_that_is_caught_up_gives_way_at_once() {
        assert_eq!(
            choose(&[lane(true, false, 0), lane(false, false, 9), lane(false, true, 0)], 1),
            [false, false, true]
        );
    }

    #[test]
    fn a_busy_lane_keeps_its_turn_and_then_yields_to_the_longest_wait() {
        assert_eq!(choose(&[lane(true, true, 1), lane(false, true, 5), lane(false, true, 9)], 1), [true, false, false]);
        assert_eq!(choose(&[lane(true, true, 2), lane(false, true, 5), lane(false, true, 9)], 1), [false, false, true]);
    }
}
