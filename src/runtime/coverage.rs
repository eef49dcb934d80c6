//! Tells a sink that keeps backups how far in time a shard is complete. That is no commit, and so shows in no status.

use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::supervisor::Shared;
use crate::model::{Problem, ProblemReason, ShardId, Watermarks};
use crate::ports::Source;

const SHORTEST_GAP: Duration = Duration::from_secs(1);
const LONGEST_GAP: Duration = Duration::from_secs(60);
/// Records wait meanwhile, and the next cut tries again.
const PATIENCE: Duration = Duration::from_secs(5);

/// Decides at which cuts to tell: ever more rarely while nothing moves.
pub(super) struct Herald {
    moved: Instant,
    /// `None` if the next chance is to be taken.
    told: Option<Instant>,
}

impl Herald {
    pub(super) fn new() -> Self {
        Self { moved: Instant::now(), told: None }
    }

    pub(super) fn note_cut(&mut self, has_moved: bool, is_last: bool) {
        if has_moved {
            self.moved = Instant::now();
        }
        self.told.take_if(|_| is_last);
    }

    fn is_due(&self, now: Instant) -> bool {
        self.told.is_none_or(|told| now - told >= ((now - self.moved) / 4).clamp(SHORTEST_GAP, LONGEST_GAP))
    }

    /// `cut` must be durable.
    pub(super) async fn tell<S: Source>(&mut self, shared: &Shared<S>, shard: ShardId, cut: &Watermarks) {
        if !shared.sink.keeps_coverage() || !self.is_due(Instant::now()) {
            return;
        }
        let coverage = shared.hub.call(|source| source.coverage(shard, cut));
        if coverage.is_empty() {
            return;
        }
        self.told = Some(Instant::now());
        let recorded = tokio::time::timeout(PATIENCE, shared.sink.record_coverage(shard, coverage)).await;
        if let Err(problem) = recorded.unwrap_or_else(|_| Err(Problem::new(ProblemReason::Unreachable, "timed out"))) {
            warn!(%shard, "cannot record how far the backup has come: {problem}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_shard_comes_to_tell_once_a_minute_and_always_at_its_last_cut() {
        let mut herald = Herald::new();
        let (start, mut told) = (herald.moved, Vec::new());
        for second in 0..3600 {
            let now = start + Duration::from_secs(second);
            if herald.is_due(now) {
                herald.told = Some(now);
                told.push(second);
            }
        }
        assert!(told.starts_with(&[0, 1, 2, 3, 4, 6, 8]) && told.len() < 80, "{told:?}");
        assert!(told.windows(2).all(|pair| pair[1] - pair[0] <= 60));

        let now = herald.told.unwrap();
        assert!(!herald.is_due(now));
        herald.note_cut(false, true);
        assert!(herald.is_due(now));
    }
}
