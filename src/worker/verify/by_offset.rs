//! Compares a backup's partition, whose records have the source's offsets.

use super::comparison::Comparison;
use super::report::{Difference, Fault, PartitionReport};
use crate::model::Problem;
use crate::ports::{Extent, Imprint};

pub(super) async fn compare(
    comparison: &Comparison<'_>,
    (of_source, of_copy): (&Extent, &Extent),
    report: &mut PartitionReport,
) -> Result<Option<Difference>, Problem> {
    let due = Extent {
        offsets: of_source.offsets.start..of_source.offsets.end.min(comparison.checkpoint),
        ..of_source.clone()
    };
    let (mut source, mut copy) = (comparison.read(comparison.source, &due), comparison.read(comparison.copy, of_copy));
    report.unchecked = source.pass_while(|record| record.offset < of_copy.offsets.start).await?;
    let mut last_offset = -1;
    loop {
        let (original, copied) =
            (source.peek().await?, copy.peek().await?.filter(|it| it.offset < comparison.checkpoint));
        let fault = match (original, copied) {
            // The source may no longer have what the backup has lost.
            (None, None) => {
                return Ok(of_copy
                    .first_lost
                    .map(|offset| Fault::Missing.at(Some(Imprint { offset, ..Imprint::default() }), None)));
            }
            (_, Some(copied)) if copied.offset <= last_offset => Fault::Doubled,
            (_, Some(copied)) if original.is_none_or(|original| copied.offset < original.offset) => {
                // A backup keeps what the source's retention or compaction has taken.
                if copied.offset < due.offsets.start || due.is_compacted {
                    last_offset = copied.offset;
                    copy.pass();
                    continue;
                }
                Fault::Extra
            }
            (Some(original), Some(copied)) if original.offset == copied.offset && original.matches(&copied) => {
                (report.matched, last_offset) = (report.matched + 1, copied.offset);
                source.pass();
                copy.pass();
                continue;
            }
            (Some(original), Some(copied)) if original.offset == copied.offset => Fault::Changed,
            _ if copy.has_soon(|record| original.is_some_and(|it| it.offset == record.offset)).await? => {
                Fault::Reordered
            }
            _ if comparison.takes_a_skip() => {
                report.skipped += 1;
                source.pass();
                continue;
            }
            _ => Fault::Missing,
        };
        return Ok(Some(fault.at(original, copied)));
    }
}
