//! Compares a mirror's partition record by record. The two sides have different offsets, so only content lines them up.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::atomic::Ordering;

use futures::future::{Either, select};

use super::comparison::{Comparison, Records, WINDOW};
use super::report::{Difference, Fault, PartitionReport};
use crate::model::Problem;
use crate::ports::{Extent, Imprint, Inspected};

pub(super) async fn compare(
    comparison: &Comparison<'_>,
    (of_source, of_copy): (&Extent, &Extent),
    report: &mut PartitionReport,
) -> Result<Option<Difference>, Problem> {
    let (mut source, mut copy) =
        (comparison.read(comparison.source, of_source), comparison.read(comparison.copy, of_copy));
    if of_source.offsets.start > 0 || of_copy.has_expired {
        report.unchecked = line_up(comparison, (&mut source, of_source), (&mut copy, of_copy)).await?;
    }
    let mut recent = VecDeque::with_capacity(WINDOW);
    loop {
        let (original, copied) = (source.peek().await?, copy.peek().await?);
        // The copy is compared to its end, which may lie past the checkpoint.
        let is_due = original.is_some_and(|record| record.offset < comparison.checkpoint);
        match original.zip(copied).filter(|(original, copied)| original.matches(copied)) {
            None if copied.is_none() && !is_due => return Ok(None),
            Some((_, copied)) => {
                recent.truncate(WINDOW - 1);
                recent.push_front(copied);
                report.matched += u64::from(is_due);
                copy.pass();
            }
            None => match diagnose(&mut source, &mut copy, &recent).await? {
                Fault::Missing if !is_due => {}
                Fault::Missing if comparison.takes_a_skip() => report.skipped += 1,
                // A run of bad records can be longer than the window.
                Fault::Changed
                    if comparison.skips.load(Ordering::Relaxed) >= WINDOW as u64 && comparison.takes_a_skip() =>
                {
                    report.skipped += 1
                }
                fault => return Ok(Some(fault.at(original, copied))),
            },
        }
        source.pass();
    }
}

/// Why the next records of the two differ.
async fn diagnose(
    source: &mut Records<'_>,
    copy: &mut Records<'_>,
    recent: &VecDeque<Imprint>,
) -> Result<Fault, Problem> {
    let (original, Some(copied)) = (source.peek().await?, copy.peek().await?) else { return Ok(Fault::Missing) };
    let comes_later = copy.has_soon(|record| original.is_some_and(|original| original.matches(record))).await?;
    Ok(match source.has_soon(|record| record.matches(&copied)).await? {
        true if comes_later => Fault::Reordered,
        true => Fault::Missing,
        false if recent.iter().any(|record| record.matches(&copied)) => Fault::Doubled,
        false if comes_later || original.is_none() => Fault::Extra,
        false => Fault::Changed,
    })
}

/// Passes what one side has from before the other's first record, and counts the source's.
async fn line_up(
    comparison: &Comparison<'_>,
    (source, of_source): (&mut Records<'_>, &Extent),
    (copy, of_copy): (&mut Records<'_>, &Extent),
) -> Result<u64, Problem> {
    let (may_copy_be_longer, may_source_be_longer) = (of_source.offsets.start > 0, of_copy.has_expired);
    let (original, copied) = match (source.peek().await?, copy.peek().await?) {
        (Some(original), Some(copied)) => (original, copied),
        (None, _) => return copy.pass_while(|_| may_copy_be_longer).await.map(|_| 0),
        (_, None) => {
            return source.pass_while(|record| may_source_be_longer && record.offset < comparison.checkpoint).await;
        }
    };
    // Both are searched at once, since the wrong one would be read to its end.
    let in_copy = pin!(find(comparison, (comparison.copy, of_copy), may_copy_be_longer.then_some(original)));
    let in_source = pin!(find(comparison, (comparison.source, of_source), may_source_be_longer.then_some(copied)));
    let first = match select(in_copy, in_source).await {
        Either::Left((found, other)) | Either::Right((found, other)) => match found? {
            Some(first) => Some(first),
            None => other.await?,
        },
    };
    let Some(first) = first else {
        // A copy that has fallen behind the source's retention has nothing in common with it.
        return copy.pass_while(|_| may_copy_be_longer && original.offset >= comparison.checkpoint).await.map(|_| 0);
    };
    copy.pass_while(|record| !record.matches(&first)).await?;
    let mut passed = source.pass_while(|record| !record.matches(&first)).await?;
    // Nothing says how many of several equal records either side has lost.
    copy.pass_while(|record| record.matches(&first)).await?;
    passed += source.pass_while(|record| record.matches(&first)).await?;
    Ok(passed)
}

async fn find(
    comparison: &Comparison<'_>,
    (side, extent): (&dyn Inspected, &Extent),
    wanted: Option<Imprint>,
) -> Result<Option<Imprint>, Problem> {
    let Some(wanted) = wanted else { return Ok(None) };
    let mut records = comparison.read(side, extent);
    records.pass_while(|record| !record.matches(&wanted)).await?;
    records.peek().await
}
