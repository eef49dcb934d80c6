//! Compares a compacted partition by each key's latest record. If the keys do not fit in memory, it takes several passes.

use std::collections::HashMap;

use super::comparison::Comparison;
use super::report::{Difference, Fault, PartitionReport};
use crate::model::Problem;
use crate::ports::{Extent, Imprint};

/// They take about 15 MiB.
pub(super) const MOST_KEYS: usize = 110_000;

#[derive(Clone, Copy, Default)]
struct Latest {
    original: Option<Imprint>,
    copied: Option<Imprint>,
}

/// The keys whose digests have these lowest bits.
#[derive(Clone, Copy)]
struct Share {
    mask: u64,
    bits: u64,
}

struct Keys {
    share: Share,
    most: usize,
    latest: HashMap<(u64, u32), Latest>,
    /// For later passes.
    waiting: Vec<Share>,
}

impl Keys {
    fn note(&mut self, record: Imprint, side: fn(&mut Latest) -> &mut Option<Imprint>) {
        if record.key.0 & self.share.mask == self.share.bits {
            *side(self.latest.entry(record.key).or_default()) = Some(record);
        }
        if self.latest.len() > self.most && self.share.mask < u64::MAX {
            let Share { mask, bits } = self.share;
            let (next_bit, mask) = (mask + 1, mask << 1 | 1);
            self.waiting.push(Share { mask, bits: bits | next_bit });
            self.share.mask = mask;
            self.latest.retain(|key, _| key.0 & mask == bits);
        }
    }
}

pub(super) async fn compare(
    comparison: &Comparison<'_>,
    of_copy: &Extent,
    most_keys: usize,
    report: &mut PartitionReport,
) -> Result<Option<Difference>, Problem> {
    let mut waiting = vec![Share { mask: 0, bits: 0 }];
    while let Some(share) = waiting.pop() {
        let mut keys = Keys { share, most: most_keys, latest: HashMap::new(), waiting };
        let mut copy = comparison.read(comparison.copy, of_copy);
        while let Some(lot) = copy.next_lot().await? {
            lot.into_iter().for_each(|record| keys.note(record, |latest| &mut latest.copied));
        }
        // The second look finds the records for which compaction has taken others during the first.
        let mut of_source = Extent::default();
        for _ in 0..2 {
            let from = of_source.offsets.end;
            of_source = comparison.source.extent(comparison.partition, comparison.source_id).await?;
            of_source.offsets.start = of_source.offsets.start.max(from);
            let mut source = comparison.read(comparison.source, &of_source);
            while let Some(lot) = source.next_lot().await? {
                lot.into_iter().for_each(|record| keys.note(record, |latest| &mut latest.original));
            }
        }
        let kept = keys.latest.values().filter(|latest| latest.copied.is_some()).filter_map(|latest| latest.original);
        let expired_before = if of_copy.has_expired { kept.map(|it| it.offset).min().unwrap_or(i64::MAX) } else { 0 };
        let differences = keys
            .latest
            .into_values()
            .filter_map(|latest| judge(comparison, latest, (&of_source, expired_before), report));
        if let Some(first) = differences.min_by_key(|it| (it.source_offset.is_none(), it.source_offset, it.copy_offset))
        {
            return Ok(Some(first));
        }
        waiting = keys.waiting;
    }
    Ok(None)
}

/// The copy's retention explains a key that it lacks only below `expired_before`.
fn judge(
    comparison: &Comparison<'_>,
    Latest { original, copied }: Latest,
    (of_source, expired_before): (&Extent, i64),
    report: &mut PartitionReport,
) -> Option<Difference> {
    // A key that was last written on the other side is the opposite's to answer for.
    if copied.or(original).is_some_and(|record| record.is_opposites) {
        report.unchecked += u64::from(original.is_some_and(|record| !record.is_opposites));
        return None;
    }
    let is_in_reach = |record: Imprint| (comparison.start..comparison.checkpoint).contains(&record.offset);
    let is_out_of_reach = match original {
        Some(original) => !is_in_reach(original) || (copied.is_none() && original.offset < expired_before),
        None => of_source.has_expired,
    };
    // Each side drops a tombstone in its own time.
    let fault = match [original, copied].map(|record| record.filter(|record| !record.is_tombstone)) {
        [None, None] => return None,
        _ if is_out_of_reach => {
            report.unchecked += 1;
            return None;
        }
        [Some(original), Some(copied)] if original.matches(&copied) => {
            report.matched += 1;
            return None;
        }
        _ if original.is_some() && comparison.takes_a_skip() => {
            report.skipped += 1;
            return None;
        }
        [_, None] => Fault::Missing,
        [None, _] => Fault::Extra,
        _ => Fault::Changed,
    };
    Some(fault.at(original, copied))
}
