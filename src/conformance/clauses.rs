//! One function for each clause of the source contract.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use super::Fixture;
use super::harness::{Broken, Harness, Payloads, SHARDS, context, require};
use crate::model::{Partition, Positions, Remedies, ShardId, Watermarks};
use crate::ports::{Source, SourceLane};

type Clause<F> = fn(&F, &Handle) -> Result<(), Broken>;

/// Long enough for a source that was going to announce a lane to have done so.
const QUIET: Duration = Duration::from_millis(300);

pub(super) fn all<F: Fixture>() -> [(&'static str, Clause<F>); 12] {
    [
        ("open comes once, before all else", opens_first),
        ("close comes last", closes_last),
        ("component_type can be part of a metric's name", names_itself),
        ("a shard has lanes only between seek and revoke", waits_for_seek),
        ("there are no positions before the first poll", has_no_early_positions),
        ("lanes give every record once, in order, in batches no larger than asked", gives_everything),
        ("a finished lane stays finished, and its end can be checkpointed", stays_finished),
        ("seek goes on exactly at a cut, inside a batch too", resumes_at_a_cut),
        ("a revoked shard starts again from its positions, not from where it was", restarts),
        ("a paused lane resumes where it was", pauses),
        ("an idle lane blocks, and is not finished", blocks_when_idle),
        ("events are served while no lane is polled", serves_events_under_backpressure),
    ]
}

fn started<F: Fixture>(fixture: &F, runtime: &Handle) -> Result<(Harness<F::Source>, Payloads), Broken> {
    let payloads = fixture.payloads(SHARDS);
    Ok((Harness::start(fixture.bounded(), runtime, &BTreeMap::new(), &payloads)?, payloads))
}

fn refuses_every_call(source: &mut impl Source, when: &str) -> Result<(), Broken> {
    let (shard, none) = (ShardId(0), Watermarks::new());
    let accepted = [
        ("poll_events", source.poll_events().is_ok()),
        ("seek", source.seek(shard, &Positions::new(), &Remedies::default()).is_ok()),
        ("checkpoint", source.checkpoint(shard, &none).is_ok()),
        ("commit", source.commit(shard, &none).is_ok()),
        ("flush_commits", source.flush_commits().is_ok()),
        ("revoke", source.revoke(shard).is_ok()),
        ("close", source.close().is_ok()),
    ];
    accepted.iter().try_for_each(|(call, accepted)| require(!accepted, format!("{call} succeeded {when}")))
}

fn opens_first<F: Fixture>(fixture: &F, runtime: &Handle) -> Result<(), Broken> {
    refuses_every_call(&mut fixture.bounded(), "before open")?;
    let source = &mut Harness::open(fixture.bounded(), runtime)?.source;
    require(source.open(context(source, runtime)).is_err(), "a second open succeeded")
}

fn closes_last<F: Fixture>(fixture: &F, runtime: &Handle) -> Result<(), Broken> {
    let (mut harness, _) = started(fixture, runtime)?;
    harness.revoke()?;
    let source = &mut harness.source;
    source.close()?;
    refuses_every_call(source, "after close")?;
    require(source.open(context(source, runtime)).is_err(), "open succeeded after close")
}

fn names_itself<F: Fixture>(fixture: &F, _runtime: &Handle) -> Result<(), Broken> {
    let name = fixture.bounded().component_type();
    let fits =
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_');
    require(fits, format!("it is {name:?}"))
}

fn waits_for_seek<F: Fixture>(fixture: &F, runtime: &Handle) -> Result<(), Broken> {
    let mut harness = Harness::open(fixture.bounded(), runtime)?;
    for when in ["before seek", "after revoke"] {
        let began = Instant::now();
        harness.until("a quiet spell", |_| Ok(began.elapsed() >= QUIET))?;
        require(harness.lanes.is_empty(), format!("a lane was announced {when}"))?;
        ShardId::all(SHARDS)
            .try_for_each(|shard| harness.source.seek(shard, &Positions::new(), &Remedies::default()))?;
        harness.revoke()?;
    }
    Ok(())
}

fn has_no_early_positions<F: Fixture>(fixture: &F, runtime: &Handle) -> Result<(), Broken> {
    let (mut harness, _) = started(fixture, runtime)?;
    ShardId::all(SHARDS).try_for_each(|shard| {
        require(harness.source.checkpoint(shard, &Watermarks::new())?.is_none(), format!("shard {shard} had some"))
    })
}

fn gives_everything<F: Fixture>(fixture: &F, runtime: &Handle) -> Result<(), Broken> {
    [1, 3, 1000].into_iter().try_for_each(|most| {
        let (mut harness, payloads) = started(fixture, runtime)?;
        harness.read_to_end(most)?;
        harness.expect_read(&payloads)
    })
}

fn stays_finished<F: Fixture>(fixture: &F, runtime: &Handle) -> Result<(), Broken> {
    let (mut harness, _) = started(fixture, runtime)?;
    harness.read_to_end(1000)?;
    let positions = harness.commit(&harness.watermarks.clone())?;
    require(harness.lanes.values().all(SourceLane::finished), "a lane was no longer finished")?;
    let mut again = Harness::start(fixture.bounded(), runtime, &positions, &Payloads::new())?;
    again.read_to_end(1000)?;
    again.expect_read(&Payloads::new())
}

/// Reads in large batches until a lane is past `kept` records, commits with that lane at `kept`, and gives the rest.
fn cut_after<S: Source>(
    harness: &mut Harness<S>,
    payloads: &Payloads,
    kept: usize,
) -> Result<(BTreeMap<ShardId, Positions>, Payloads), Broken> {
    let past = |harness: &Harness<S>| {
        harness.offsets.iter().find_map(|(lane, offsets)| Some((lane.clone(), *offsets.get(kept)?)))
    };
    harness.until("a lane with enough records", |harness| {
        for lane in Vec::from_iter(harness.lanes.keys().cloned()) {
            if past(harness).is_none() {
                harness.poll(&lane, 1000, Duration::ZERO)?;
            }
        }
        Ok(past(harness).is_some())
    })?;
    let mut cut = harness.watermarks.clone();
    cut.extend(past(harness));
    let rest = |(lane, all): (&Partition, &Vec<Vec<u8>>)| {
        let committed = harness.read.get(lane).map_or(0, |read| read.len().min(kept));
        (lane.clone(), all.iter().skip(committed).cloned().collect())
    };
    let rest = payloads.iter().map(rest).collect();
    Ok((harness.commit(&cut)?, rest))
}

fn resumes_at_a_cut<F: Fixture>(fixture: &F, runtime: &Handle) -> Result<(), Broken> {
    [0, 1, 3].into_iter().try_for_each(|kept| {
        let (mut harness, payloads) = started(fixture, runtime)?;
        let (positions, rest) = cut_after(&mut harness, &payloads, kept)?;
        let mut resumed = Harness::start(fixture.bounded(), runtime, &positions, &rest)?;
        resumed.read_to_end(1000)?;
        resumed.expect_read(&rest)
    })
}

fn restarts<F: Fixture>(fixture: &F, runtime: &Handle) -> Result<(), Broken> {
    let (mut harness, payloads) = started(fixture, runtime)?;
    let (positions, rest) = cut_after(&mut harness, &payloads, 2)?;
    harness.revoke()?;
    harness.seek(&positions, &rest)?;
    harness.read_to_end(1000)?;
    harness.expect_read(&rest)
}

fn pauses<F: Fixture>(fixture: &F, runtime: &Handle) -> Result<(), Broken> {
    let (mut harness, payloads) = started(fixture, runtime)?;
    harness.read_until("a first record", 1, |harness| !harness.read.is_empty())?;
    let lanes: Vec<Partition> = harness.lanes.keys().cloned().collect();
    lanes.iter().try_for_each(|lane| harness.source.pause(lane))?;
    harness.serve_events()?;
    lanes.iter().try_for_each(|lane| harness.source.resume(lane))?;
    harness.read_to_end(1000)?;
    harness.expect_read(&payloads)
}

fn blocks_when_idle<F: Fixture>(fixture: &F, runtime: &Handle) -> Result<(), Broken> {
    let (Some(source), payloads) = (fixture.unbounded(), fixture.payloads(SHARDS)) else { return Ok(()) };
    let mut harness = Harness::start(source, runtime, &BTreeMap::new(), &payloads)?;
    harness.read_until("all records", 1000, |harness| harness.expect_read(&payloads).is_ok())?;
    for lane in Vec::from_iter(harness.lanes.keys().cloned()) {
        let mut began = Instant::now();
        harness.until("an idle poll", |harness| {
            began = Instant::now();
            Ok(!harness.poll(&lane, 1000, QUIET)?)
        })?;
        require(!harness.lanes[&lane].finished(), format!("{lane} finished"))?;
        require(began.elapsed() >= QUIET / 2, format!("{lane} gave Ok(None) without waiting"))?;
    }
    harness.expect_read(&payloads)
}

fn serves_events_under_backpressure<F: Fixture>(fixture: &F, runtime: &Handle) -> Result<(), Broken> {
    let mut harness = Harness::open(fixture.bounded(), runtime)?;
    for shard in ShardId::all(SHARDS) {
        harness.source.seek(shard, &Positions::new(), &Remedies::default())?;
        harness.until("news of a shard", |harness| {
            Ok(harness.drained.contains(&shard) || harness.lanes.values().any(|lane| lane.shard() == shard))
        })?;
    }
    Ok(())
}
