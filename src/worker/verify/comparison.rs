//! What the ways of comparing one partition share.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::TryStreamExt;

use crate::model::{Partition, Problem};
use crate::ports::{Extent, Imprint, Imprints, Inspected};

/// How far a mismatch is looked into, to name it.
pub(super) const WINDOW: usize = 1000;

#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) partitions: AtomicU64,
    pub(crate) partitions_done: AtomicU64,
    /// Of both sides.
    pub(crate) records_read: AtomicU64,
}

impl std::fmt::Display for Progress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [done, all, read] =
            [&self.partitions_done, &self.partitions, &self.records_read].map(|it| it.load(Ordering::Relaxed));
        write!(f, "{done} of {all} partitions are compared, and {read} records read")
    }
}

#[derive(Clone, Copy)]
pub(super) struct Comparison<'a> {
    pub(super) partition: &'a Partition,
    pub(super) source: &'a dyn Inspected,
    pub(super) copy: &'a dyn Inspected,
    pub(super) source_id: &'a str,
    /// Where `startFrom` has put the pipeline, and where it is.
    pub(super) start: i64,
    pub(super) checkpoint: i64,
    /// How many more records all partitions together may lack. Checkpoints count them, but do not say which.
    pub(super) skips: &'a AtomicU64,
    pub(super) progress: &'a Progress,
}

impl<'a> Comparison<'a> {
    pub(super) fn read(&self, side: &dyn Inspected, extent: &Extent) -> Records<'a> {
        Records { rest: Some(side.imprints(self.partition, extent)), ahead: VecDeque::new(), progress: self.progress }
    }

    pub(super) fn takes_a_skip(&self) -> bool {
        self.skips.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_ok()
    }
}

/// One side's records, without those that have gone the other way.
pub(super) struct Records<'a> {
    rest: Option<Imprints>,
    ahead: VecDeque<Imprint>,
    progress: &'a Progress,
}

impl Records<'_> {
    /// The next few, those that have gone the other way included.
    pub(super) async fn next_lot(&mut self) -> Result<Option<Vec<Imprint>>, Problem> {
        let Some(rest) = &mut self.rest else { return Ok(None) };
        let lot = rest.try_next().await?;
        self.rest.take_if(|_| lot.is_none());
        Ok(lot.inspect(|lot| _ = self.progress.records_read.fetch_add(lot.len() as u64, Ordering::Relaxed)))
    }

    async fn fill(&mut self, count: usize) -> Result<(), Problem> {
        while self.ahead.len() < count
            && let Some(lot) = self.next_lot().await?
        {
            self.ahead.extend(lot.into_iter().filter(|record| !record.is_opposites));
        }
        Ok(())
    }

    pub(super) async fn peek(&mut self) -> Result<Option<Imprint>, Problem> {
        if self.ahead.is_empty() {
            self.fill(1).await?;
        }
        Ok(self.ahead.front().copied())
    }

    pub(super) fn pass(&mut self) {
        self.ahead.pop_front();
    }

    /// Passes records while they are `unwanted`, and counts them.
    pub(super) async fn pass_while(&mut self, unwanted: impl Fn(&Imprint) -> bool) -> Result<u64, Problem> {
        let mut count = 0;
        while self.peek().await?.is_some_and(|record| unwanted(&record)) {
            self.pass();
            count += 1;
        }
        Ok(count)
    }

    pub(super) async fn has_soon(&mut self, wanted: impl Fn(&Imprint) -> bool) -> Result<bool, Problem> {
        self.fill(WINDOW).await?;
        Ok(self.ahead.iter().take(WINDOW).any(wanted))
    }
}
