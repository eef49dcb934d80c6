use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::*;

/// A long run goes on past a violation, so that it shows the rarer ones too.
const VIOLATIONS_SHOWN: usize = 10;

/// Runs the seeds on all cores, and adds up what happened.
fn run_all(seeds: std::ops::Range<u64>) -> Tally {
    let (next, total, violations) = (AtomicU64::new(seeds.start), Mutex::new(Tally::new()), AtomicUsize::new(0));
    let is_due = |seed: &u64| *seed < seeds.end && violations.load(Ordering::Relaxed) < VIOLATIONS_SHOWN;
    let work = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(is_due) {
            match std::panic::catch_unwind(|| Scenario::of(seed).run()).unwrap_or_else(|_| Err("a panic".to_owned())) {
                Ok(summary) => {
                    summary.tally.into_iter().for_each(|(what, count)| *total.lock().entry(what).or_default() += count)
                }
                Err(violation) => {
                    println!("{:?}: {violation}. To replay it: make simulate REPLAY={seed}", Scenario::of(seed).target);
                    violations.fetch_add(1, Ordering::Relaxed);
                }
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(work)))
    });
    assert_eq!(violations.into_inner(), 0, "seeds have met violations");
    total.into_inner()
}

#[test]
fn fixed_seeds_meet_every_fault_and_keep_every_invariant() {
    let tally = run_all(0..300);
    for what in [
        "crash",
        "pause",
        "lost request",
        "lost answer",
        "answer lost in an outage",
        "slow answer",
        "request served after its timeout",
        "answer to a repeat",
        "late repeat",
        "commit in doubt",
        "transaction timeout",
        "stray EndTxn",
        "doubling after a late EndTxn",
        "second operator",
        "pod deleted by force",
        "scaling",
        "rewind",
        "link",
        "new shard map seen",
        "withdrawn reshard seen",
        "write during a commit",
        "append refused",
        "append in conflict",
        "append carried on",
    ] {
        assert!(tally.contains_key(what), "no seed has met: {what}");
    }
}

/// The count changes while a slow process puts the rewind into the first origin.
#[test]
fn a_rewind_is_laid_out_by_the_map_of_the_origin_that_keeps_it() {
    Scenario::of(9343).run().unwrap();
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        assert_eq!(Scenario::of(seed).run(), Scenario::of(seed).run());
        assert_ne!(Scenario::of(seed).run(), Scenario::of(seed + 5).run());
    }
}

#[test]
fn each_flaw_is_found() {
    let (kafka, all) = ([Target::KafkaV1, Target::KafkaV2], [Target::KafkaV1, Target::KafkaV2, Target::S3]);
    let flaws: [(Flaw, &[Target], &str); 10] = [
        (Flaw::ReadsBeforeFencing, &kafka, "is doubled"),
        (Flaw::IgnoresATakeover, &[Target::S3], "is doubled"),
        (Flaw::WritesBeforeItsLink, &all, "before its link"),
        (Flaw::AcknowledgesEarly, &all, "before that was durable"),
        (Flaw::TakesUnknownForAbort, &all, "is doubled"),
        (Flaw::RestoresFromStableOffset, &kafka, "is doubled"),
        (Flaw::ReshardsWithoutFinals, &all, "is doubled"),
        (Flaw::ForgetsItsRewinds, &all, "is doubled"),
        (Flaw::RetriesBlindly, &[Target::Table], "is doubled"),
        (Flaw::FencedWriterDeletes, &[Target::S3], "deleted before it was published"),
    ];
    for (flaw, targets, violation) in flaws {
        // Reshards make a run several times longer, and help to find no other flaw.
        let edits_shards = flaw == Flaw::ReshardsWithoutFinals;
        for &target in targets {
            let run = |seed: u64, flaw: Option<Flaw>| {
                Scenario { target, flaw, checks_only_records: true, edits_shards, ..Scenario::of(seed) }.run()
            };
            let seed = (0..2000).find(|seed| run(*seed, Some(flaw)).is_err_and(|found| found.contains(violation)));
            let seed = seed.unwrap_or_else(|| panic!("{flaw:?} goes unnoticed with {target:?}"));
            println!("{flaw:?} with {target:?}, seed {seed}: {}", run(seed, Some(flaw)).unwrap_err());
            run(seed, None).unwrap();
        }
    }
}

#[test]
fn a_gap_in_the_output_is_a_loss_even_where_doubles_are_allowed() {
    let mut oracle = oracle::Oracle::new(1, true);
    oracle.linked.insert("even".to_owned());
    oracle.committed(crate::model::ShardId(0), &[(0, 0), (0, 0), (0, 2)], None);
    assert_eq!((oracle.doubled, oracle.violation.as_deref()), (1, Some("shard 0: record 0/1 is lost")));
}

#[test]
#[ignore = "`make simulate` runs it"]
fn many_seeds() {
    let number =
        |name: &str| std::env::var(name).ok().filter(|text| !text.is_empty()).map(|text| text.parse::<u64>().unwrap());
    if let Some(seed) = number("REPLAY") {
        Scenario { is_traced: true, ..Scenario::of(seed) }.run().unwrap();
        return;
    }
    let seeds = number("SEEDS").unwrap_or(100_000);
    run_all(0..seeds).iter().for_each(|(what, count)| println!("{count:>12} {what}"));
    println!("{seeds} seeds, and no violation");
}
