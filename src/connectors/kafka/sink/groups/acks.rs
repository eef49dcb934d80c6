//! Gathers where the broker has put the records of one transaction.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::runs::Run;
use crate::model::{Partition, Problem, ProblemReason};

/// A filter can start a run with every record, so this many bring the commit forward.
const MOST_RUNS: usize = 1 << 16;

/// What one lane's records have become.
#[derive(Debug, Default)]
pub(super) struct Written {
    /// Of a record with several outputs, they have the first.
    pub(super) runs: Vec<Run>,
    /// One past the last output.
    pub(super) end: i64,
    /// The first offset among them that is another producer's.
    pub(super) interrupted_at: Option<i64>,
}

#[derive(Default)]
pub(crate) struct Acks(Mutex<Gathered>);

#[derive(Default)]
struct Gathered {
    lanes: BTreeMap<Partition, Written>,
    runs: usize,
    /// A lane whose records lie nobody knows where.
    astray: Option<Partition>,
}

impl Acks {
    /// Records from `lane` lie from `target` on. Each stretch of them is its first source offset and its length.
    pub(crate) fn note(&self, lane: &Partition, mut target: i64, stretches: impl IntoIterator<Item = (i64, i64)>) {
        let gathered = &mut *self.0.lock();
        let written = gathered.lanes.entry(lane.clone()).or_default();
        for (source, count) in stretches {
            // A batch that was sent twice can be acknowledged with a negative offset.
            let is_sound = target >= written.end && source >= 0 && source.checked_add(count).is_some();
            let Some(end) = target.checked_add(count).filter(|_| is_sound) else {
                gathered.astray = Some(lane.clone());
                return;
            };
            if target > written.end && !written.runs.is_empty() {
                written.interrupted_at.get_or_insert(written.end);
            }
            let known = written.runs.last().map_or(0, |last| last.source_end() - source).clamp(0, count);
            let run = Run::exact(source + known, target + known, count - known);
            if run.count > 0 && !written.runs.last_mut().is_some_and(|last| last.absorb(&run)) {
                written.runs.push(run);
                gathered.runs += 1;
            }
            (written.end, target) = (end, end);
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.lock().runs >= MOST_RUNS
    }

    /// A transaction that cannot be mapped is given up, and its records are written again.
    pub(super) fn take(&self) -> Result<BTreeMap<Partition, Written>, Problem> {
        let gathered = std::mem::take(&mut *self.0.lock());
        gathered.astray.map_or(Ok(gathered.lanes), |lane| {
            let message =
                format!("the broker did not say where it put records of {lane}, which consumer groups must know");
            Err(Problem::new(ProblemReason::Retrying, message))
        })
    }
}
