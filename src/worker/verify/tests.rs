use async_trait::async_trait;

use super::report::Difference;
use super::*;
use crate::model::Record;
use crate::ports::{Extent, Imprint, Imprints};

/// Each word is a record's value, or `key=value`, or `key=` for a tombstone. `_` is an offset that has gone.
struct Log(&'static str);

#[async_trait]
impl Inspected for Log {
    async fn extent(&self, _partition: &Partition, source_id: &str) -> Result<Extent, Problem> {
        let start = self.0.split_whitespace().take_while(|word| *word == "_").count() as i64;
        let (offsets, is_compacted) = (start..self.0.split_whitespace().count() as i64, self.0.contains('='));
        Ok(Extent {
            offsets,
            topic_id: source_id.to_owned(),
            is_compacted,
            has_expired: start > 0 && !is_compacted,
            first_lost: None,
        })
    }

    fn imprints(&self, _partition: &Partition, extent: &Extent) -> Imprints {
        let words =
            self.0.split_whitespace().zip(0..).filter(|(word, offset)| *word != "_" && extent.offsets.contains(offset));
        let lots = words.map(|(word, offset)| {
            let (key, value) = word.split_once('=').unwrap_or(("", word));
            let payload = (!value.is_empty()).then(|| value.as_bytes().into());
            Ok(vec![Imprint::of(
                &Record { offset, key: Some(key.as_bytes().into()), payload, ..Record::default() },
                &mut Vec::new(),
            )])
        });
        stream::iter(Vec::from_iter(lots)).boxed()
    }
}

/// The fault and its source offset, and how many records have matched. The last record is past the checkpoint.
async fn outcome(
    source: &'static str,
    copy: &'static str,
    skips: u64,
    is_backup: bool,
) -> (Option<(Fault, Option<i64>)>, u64) {
    let comparison = Comparison {
        partition: &Partition::new("orders", 0),
        source: &Log(source),
        copy: &Log(copy),
        source_id: "id",
        start: 0,
        checkpoint: source.split_whitespace().count() as i64 - 1,
        skips: &skips.into(),
        progress: &Progress::default(),
    };
    let mut report = compare_once(&comparison, is_backup).await.unwrap();
    if report.method == Method::Keys {
        let (of_copy, matched) =
            (Log(copy).extent(comparison.partition, "id").await.unwrap(), std::mem::take(&mut report.matched));
        comparison.skips.store(skips, Ordering::Relaxed);
        let in_passes = by_key::compare(&comparison, &of_copy, 1, &mut report).await.unwrap();
        assert_eq!(in_passes, report.difference);
        assert!(in_passes.is_some() || report.matched == matched);
        report.matched = matched;
    }
    (report.difference.map(|Difference { fault, source_offset, .. }| (fault, source_offset)), report.matched)
}

#[tokio::test]
async fn a_mirror_may_differ_by_retention_recorded_skips_and_what_is_past_the_checkpoint_and_by_nothing_else() {
    use Fault::{Changed, Doubled, Extra, Missing, Reordered};
    for (source, copy, skips, expected) in [
        ("a b c z", "a b c", 0, (None, 3)),
        ("a b c z", "a b c z", 0, (None, 3)),
        ("a b c z", "a c", 0, (Some((Missing, Some(1))), 1)),
        ("a b c z", "a b", 0, (Some((Missing, Some(2))), 2)),
        ("a b c z", "b c", 0, (Some((Missing, Some(0))), 0)),
        ("a b c z", "", 0, (Some((Missing, Some(0))), 0)),
        ("a b c z", "a b b c", 0, (Some((Doubled, Some(2))), 2)),
        ("a b c z", "a b c z z", 0, (Some((Doubled, None)), 3)),
        ("a b c z", "x a b c", 0, (Some((Extra, Some(0))), 0)),
        ("a b c z", "a x c", 1, (Some((Changed, Some(1))), 1)),
        ("a b c z", "a c b", 1, (Some((Reordered, Some(1))), 1)),
        ("a b c d z", "a c d", 1, (None, 3)),
        ("a b c d z", "a d", 1, (Some((Missing, Some(2))), 1)),
        ("_ _ c d e z", "_ b c d e", 0, (None, 2)),
        ("_ b c d e z", "_ _ c d e", 0, (None, 2)),
        ("_ a b c z", "a a b c", 0, (None, 2)),
        ("_ b c d e z", "a b c e", 0, (Some((Missing, Some(3))), 1)),
        ("_ b c z", "x y", 0, (Some((Changed, Some(1))), 0)),
        ("_ _ z", "a", 0, (None, 0)),
    ] {
        assert_eq!(outcome(source, copy, skips, false).await, expected, "{source} | {copy}");
    }
}

#[tokio::test]
async fn a_compacted_mirror_must_have_each_keys_latest_record_unless_that_has_changed_since() {
    use Fault::{Changed, Extra, Missing};
    for (source, copy, expected) in [
        ("_ b=1 a=2 c=1 c= z=1", "a=1 b=1 a=2", (None, 2)),
        ("_ b=1 a=2", "a=1 b=1", (None, 1)),
        ("a=1 b=1 z=1", "a=1", (Some((Missing, Some(1))), 1)),
        ("a=1 b=1 a=2 z=1", "a=2 b=1 a=1", (Some((Changed, Some(2))), 1)),
        ("a=1 b= z=1", "a=1 b=1", (Some((Extra, Some(1))), 1)),
    ] {
        assert_eq!(outcome(source, copy, 0, false).await, expected, "{source} | {copy}");
    }
}

#[tokio::test]
async fn a_backup_keeps_what_the_source_has_lost_and_must_have_all_else_at_its_offset() {
    for (source, copy, expected) in [
        ("_ b c z", "a b c", (None, 2)),
        ("a=1 _ b=2 z=1", "a=1 b=1 b=2", (None, 2)),
        ("a b c z", "_ b c", (None, 2)),
        ("a _ c z", "a b c", (Some((Fault::Extra, Some(2))), 1)),
        ("a b c z", "a _ c", (Some((Fault::Missing, Some(1))), 1)),
        ("a b c z", "a x c", (Some((Fault::Changed, Some(1))), 1)),
    ] {
        assert_eq!(outcome(source, copy, 0, true).await, expected, "{source} | {copy}");
    }
}
