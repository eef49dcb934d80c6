//! Translates an offset between two logs that each have their own records and copies of the other's. No I/O.
//!
//! A reader has yet to see two kinds of record: the source's own, which this pipeline has copied, and the target's own, of
//! which the opposite has made copies. It must go on at whichever kind comes first in the target.

use std::sync::Arc;

use super::map::{Fit, OffsetMap, Place};

/// A map as its pipeline has committed it.
#[derive(Clone, Debug)]
pub(super) struct CommittedMap {
    pub(super) map: Arc<OffsetMap>,
    /// Between this and its position, its source has no copy that the other pipeline has made.
    pub(super) passed_until: i64,
}

/// `oldest` is the first offset that the target still has.
pub(super) fn translate(own: &OffsetMap, opposite: &CommittedMap, offset: i64, oldest: i64) -> Place {
    let (copied, native) = (own.translate(offset), opposite.map.translate_back(offset, oldest));
    // The end of this pipeline's copies is no limit if the opposite has met none after it.
    let is_all_seen = !own.reaches(offset) && copied.fit != Fit::Unmapped && opposite.passed_until <= copied.offset;
    let place = if is_all_seen { native.offset } else { native.offset.min(copied.offset) };
    let last_seen = own.target_before(offset).max(opposite.map.source_before(offset));
    let is_waiting = Some(place) == opposite.map.through || (place == copied.offset && !own.reaches(offset));
    let fit = match (copied.fit, native.fit) {
        (_, Fit::Unmapped) => Fit::Unmapped,
        (Fit::Exact, _) if last_seen >= Some(place) && is_waiting => Fit::Ahead,
        (Fit::Exact | Fit::Ahead, _) if last_seen >= Some(place) && !is_waiting => Fit::Interleaved,
        (fit, _) => fit,
    };
    Place { offset: place, fit }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::acks::Written;
    use super::super::runs::Run;
    use super::*;

    /// One cluster's partition, and the mirror that reads it. A record is its home and its number, and a marker is `None`.
    #[derive(Clone)]
    struct Side {
        log: Vec<Option<(usize, usize)>>,
        mirror: CommittedMap,
    }

    fn pair() -> [Side; 2] {
        let mut map = OffsetMap::new("id");
        map.lose_track(0);
        map.learn_end(0);
        [(); 2].map(|()| Side { log: Vec::new(), mirror: CommittedMap { map: map.clone().into(), passed_until: 0 } })
    }

    fn produce(sides: &mut [Side; 2], home: usize) {
        let log = &mut sides[home].log;
        log.push(Some((home, log.len())));
    }

    /// Commits up to `most` more offsets of one side.
    fn mirror(sides: &mut [Side; 2], home: usize, most: usize) {
        let from = sides[home].mirror.map.through.unwrap() as usize;
        let (to, mut written) = ((from + most).min(sides[home].log.len()), Written::default());
        for offset in from..to {
            match sides[home].log[offset] {
                Some(record) if record.0 == home => {
                    let target = &mut sides[1 - home].log;
                    written.runs.push(Run::exact(offset as i64, target.len() as i64, 1));
                    target.push(Some(record));
                    written.end = target.len() as i64;
                }
                Some(_) => sides[home].mirror.passed_until = offset as i64 + 1,
                None => {}
            }
        }
        let written = (!written.runs.is_empty()).then_some(&written);
        sides[1 - home].log.extend(written.map(|_| None));
        Arc::make_mut(&mut sides[home].mirror.map).advance(written, to as i64);
    }

    fn drain(sides: &mut [Side; 2]) {
        [0, 1, 0, 1].into_iter().for_each(|home| mirror(sides, home, usize::MAX / 2));
    }

    fn before(side: &Side, offset: i64) -> BTreeSet<(usize, usize)> {
        side.log[..offset as usize].iter().flatten().copied().collect()
    }

    #[test]
    fn any_offset_is_exact_if_both_mirrors_had_drained_whenever_the_producers_moved() {
        let (mut sides, mut dice) = (pair(), fastrand::Rng::with_seed(1));
        for home in [0, 1, 0, 1] {
            for _ in 0..300 {
                produce(&mut sides, home);
                mirror(&mut sides, dice.usize(..2), dice.usize(..4));
            }
            drain(&mut sides);
            for (source, target) in [(&sides[0], &sides[1]), (&sides[1], &sides[0])] {
                for offset in (0..=source.log.len() as i64).rev().step_by(7) {
                    let place = translate(&source.mirror.map, &target.mirror, offset, 0);
                    assert_eq!((before(target, place.offset), place.fit), (before(source, offset), Fit::Exact));
                }
            }
        }
    }

    #[test]
    fn no_record_is_passed_whatever_was_written_at_once_and_however_stale_either_map_is() {
        let mut rereads = 0;
        for seed in 0..200 {
            let (mut history, mut dice) = (vec![pair()], fastrand::Rng::with_seed(seed));
            for _ in 0..60 {
                let mut sides = history[history.len() - 1].clone();
                match dice.bool() {
                    true => produce(&mut sides, dice.usize(..2)),
                    false => mirror(&mut sides, dice.usize(..2), dice.usize(..6)),
                }
                history.push(sides);
            }
            let [source, target] = &history[60];
            for offset in 0..=source.log.len() as i64 {
                let [own, opposite] = [0, 1].map(|side| &history[dice.usize(30..=60)][side].mirror);
                let stale = translate(&own.map, opposite, offset, 0);
                assert!(
                    before(target, stale.offset).is_subset(&before(source, offset)),
                    "seed {seed}, offset {offset}"
                );

                let place = translate(&source.mirror.map, &target.mirror, offset, 0);
                let is_reread = |record: &(usize, usize)| target.log[place.offset as usize..].contains(&Some(*record));
                let has_rereads = before(source, offset).iter().any(is_reread);
                assert!(!has_rereads || place.fit != Fit::Exact, "seed {seed}, offset {offset}");
                rereads += usize::from(has_rereads);
            }
        }
        assert!(rereads > 100);
    }
}
