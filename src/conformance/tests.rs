use super::*;
use crate::testing::{Flaw, MemorySource};

const PAYLOADS: [&str; 5] = ["a", "b", "c", "d", "e"];

impl Fixture for Option<Flaw> {
    type Source = MemorySource;

    fn bounded(&self) -> MemorySource {
        MemorySource { flaw: *self, ..MemorySource::of(&PAYLOADS) }
    }

    fn unbounded(&self) -> Option<MemorySource> {
        Some(MemorySource { endless: true, ..self.bounded() })
    }

    fn payloads(&self, shards: u16) -> BTreeMap<Partition, Vec<Vec<u8>>> {
        (0..shards).map(|shard| (Partition::new("memory", shard.into()), PAYLOADS.map(Vec::from).into())).collect()
    }
}

#[test]
fn a_sound_source_passes() {
    assert_eq!(check(&None), Ok(()));
}

#[test]
fn each_flaw_breaks_its_clause() {
    let cases = [
        (Flaw::IgnoresSeek, "seek goes on exactly at a cut"),
        (Flaw::IgnoresMaxRecords, "when asked for 1"),
        (Flaw::EarlyPositions, "no positions before the first poll"),
        (Flaw::FinishesWithABatch, "finished with a batch"),
        (Flaw::Spins, "gave Ok(None) without waiting"),
        (Flaw::WorksAfterClose, "succeeded after close"),
        (Flaw::AnnouncesAfterRevoke, "announced after revoke"),
    ];
    std::thread::scope(|scope| {
        for (flaw, expected) in cases {
            scope.spawn(move || {
                let violations = check(&Some(flaw)).unwrap_err();
                assert!(
                    violations.iter().any(|violation| violation.to_string().contains(expected)),
                    "{flaw:?} gave {violations:?}"
                );
            });
        }
    });
}
