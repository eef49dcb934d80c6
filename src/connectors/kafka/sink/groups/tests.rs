use std::collections::BTreeMap;

use base64::prelude::*;
use serde_json::json;

use super::super::super::native::Commit;
use super::super::protocol::SideChanges;
use super::Acks;
use super::map::{Fit, OffsetMap, Place};
use super::stored_maps::StoredMaps;
use super::verdict::{Facts, judge};
use crate::model::{GroupState, Partition};

fn lane() -> Partition {
    Partition::new("orders", 3)
}

/// A mirror of one partition, with its checkpoint partition and its target as plain values.
struct Mirror {
    in_memory: StoredMaps,
    stored: BTreeMap<Vec<u8>, Vec<u8>>,
    limit_bytes: usize,
    source_id: &'static str,
    position: Option<i64>,
    rewinds: Vec<String>,
    /// The source offset of each committed record. `None` is a marker or an aborted record.
    target: Vec<Option<i64>>,
}

impl Mirror {
    fn new(limit_bytes: usize) -> Self {
        let in_memory = StoredMaps::open(BTreeMap::new(), None, limit_bytes);
        Self {
            in_memory,
            stored: BTreeMap::new(),
            limit_bytes,
            source_id: "source",
            position: None,
            rewinds: Vec::new(),
            target: Vec::new(),
        }
    }

    fn document(&self) -> Vec<u8> {
        let positions = self.position.map(|offset| json!({"orders-3": {"offset": offset, "topicId": self.source_id}}));
        let owner = json!({"uid": "u", "pod": "p", "grant": "g"});
        let positions = positions.unwrap_or(json!({}));
        json!({"version": 1, "owner": owner, "epoch": 1, "checkpointId": 1, "positions": positions, "rewinds": self.rewinds}).to_string().into()
    }

    fn commit_unmapped(&mut self, sources: &[i64], position: i64) {
        self.target.extend(sources.iter().copied().map(Some).chain([None]));
        self.position = Some(position);
    }

    fn commit(&mut self, sources: &[i64], position: i64) -> SideChanges {
        let (acks, end) = (Acks::default(), self.target.len() as i64);
        if !sources.is_empty() {
            let stretches = sources.chunk_by(|one, next| one + 1 == *next).map(|run| (run[0], run.len() as i64));
            acks.note(&lane(), end, stretches);
        }
        self.commit_unmapped(sources, position);
        self.in_memory.advance(&acks.take().unwrap(), &self.document());
        for (_, map) in self.in_memory.changed() {
            map.target_id = "target".into();
            if !map.is_end_exact {
                map.learn_end(end);
            }
        }
        let changes = self.in_memory.take_changes();
        for (key, value) in changes.clone() {
            match value {
                Some(value) => self.stored.insert(key, value),
                None => self.stored.remove(&key),
            };
        }
        changes
    }

    fn rewind(&mut self, position: i64) {
        self.rewinds.push(self.rewinds.len().to_string());
        self.commit(&[], position);
    }

    fn reopen(&mut self) -> SideChanges {
        self.in_memory = StoredMaps::open(self.stored.clone(), Some(&self.document()), self.limit_bytes);
        self.position.map(|position| self.commit(&[], position)).unwrap_or_default()
    }

    fn map(&self) -> &OffsetMap {
        &self.in_memory.maps[&lane()]
    }

    fn place(&self, offset: i64) -> (i64, Fit) {
        let Place { offset, fit } = self.map().translate(offset);
        (offset, fit)
    }

    /// The source offsets before `place` in the target, and those from it on.
    fn split(&self, place: i64) -> [Vec<i64>; 2] {
        let (before, after) = self.target.split_at(place as usize);
        [before, after].map(|part| part.iter().flatten().copied().collect())
    }
}

#[test]
fn gaps_and_splits_lead_to_the_next_output() {
    let mut mirror = Mirror::new(1 << 20);
    mirror.commit(&[0, 1, 4, 4, 4, 5], 8);
    mirror.commit(&[9], 11);
    let places: Vec<i64> = (0..=11).map(|offset| mirror.place(offset).0).collect();
    assert_eq!(places, [0, 1, 2, 2, 2, 5, 7, 7, 7, 7, 8, 8]);
    assert!((0..=11).all(|offset| mirror.place(offset).1 == Fit::Exact));
    assert_eq!(mirror.place(12), (8, Fit::Ahead));
}

#[test]
fn a_rewind_leads_to_the_first_copy() {
    let mut mirror = Mirror::new(1 << 20);
    mirror.commit(&[0, 1, 2, 3], 4);
    mirror.rewind(1);
    mirror.commit(&[1, 2], 3);
    assert_eq!(mirror.place(3), (3, Fit::BeforeReplay), "the replay has not reached it, and may never");
    mirror.commit(&[3, 4], 5);
    assert_eq!([mirror.place(2), mirror.place(4)], [(2, Fit::BeforeReplay), (10, Fit::Exact)]);
}

#[test]
fn a_group_at_the_old_end_of_a_truncated_source_reads_what_took_the_lost_offsets() {
    let mut mirror = Mirror::new(1 << 20);
    mirror.commit(&[0, 1, 2, 3], 4);
    mirror.commit(&[2, 3, 4, 5], 6);
    let (place, fit) = mirror.place(4);
    assert_eq!((mirror.split(place), fit), ([vec![0, 1, 2, 3], vec![2, 3, 4, 5]], Fit::Unmapped));
    assert_eq!(mirror.place(5), (8, Fit::Exact));
}

#[test]
fn what_was_mirrored_without_a_map_is_read_again() {
    let mut mirror = Mirror::new(1 << 20);
    mirror.commit_unmapped(&[0, 1], 2);
    mirror.reopen();
    assert_eq!([mirror.place(1), mirror.place(2)], [(0, Fit::Unmapped), (3, Fit::Exact)]);
    mirror.commit(&[2, 3], 4);
    mirror.commit_unmapped(&[4, 5], 6);
    mirror.reopen();
    assert_eq!([3, 5, 6].map(|offset| mirror.place(offset)), [(5, Fit::Exact), (6, Fit::Unmapped), (10, Fit::Exact)]);
}

#[test]
fn a_recreated_source_or_a_truncated_target_starts_a_new_map() {
    let mut mirror = Mirror::new(1 << 20);
    mirror.commit(&Vec::from_iter((0..600).step_by(2)), 600);
    assert_eq!(mirror.stored.len(), 3);
    mirror.source_id = "another";
    mirror.commit(&[0, 1], 2);
    assert_eq!((mirror.place(1), mirror.stored.len()), ((302, Fit::Exact), 1));
    mirror.target.truncate(10);
    mirror.commit(&[2], 3);
    assert_eq!(
        ([mirror.place(1), mirror.place(2)], mirror.map().truncations),
        ([(0, Fit::Unmapped), (10, Fit::Exact)], 1)
    );
}

#[test]
fn an_acknowledgement_with_no_offset_gives_up_the_transaction() {
    for offset in [-1, -1001, 4, i64::MAX] {
        let acks = Acks::default();
        acks.note(&lane(), 0, [(0, 5)]);
        acks.note(&lane(), offset, [(5, 5)]);
        assert!(acks.take().unwrap_err().message.contains("did not say where it put records of orders-3"));
    }
}

#[test]
fn many_runs_bring_the_commit_forward() {
    let acks = Acks::default();
    acks.note(&lane(), 0, (0..100_000).map(|offset| (offset, 1)));
    assert!(!acks.is_full());
    acks.note(&lane(), 100_000, (100_000..200_000).map(|offset| (2 * offset, 1)));
    assert!(acks.is_full());
}

#[test]
fn a_steady_mirror_writes_little_and_stays_within_its_bound() {
    let (mut mirror, mut written) = (Mirror::new(16 << 10), 0);
    for commit in 0..10_000 {
        let changes = mirror.commit(&Vec::from_iter(commit * 100..(commit + 1) * 100), (commit + 1) * 100);
        written += changes.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len)).sum::<usize>();
    }
    assert!(written / 10_000 < 350, "{written}");
    assert!(mirror.stored.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() < 17 << 10);
    // Beside the blurred page, 26 pages of 580 bytes fit. With the tail's 16 runs, that is the last 3,344 commits.
    assert_eq!(mirror.place(665_650), (6656 * 101 + 50, Fit::Exact));
    assert_eq!(mirror.place(665_550).1, Fit::Unmapped);
    let (place, fit) = mirror.place(300_050);
    assert!(fit == Fit::Unmapped && (2800 * 101..=3000 * 101).contains(&place), "{place}");
    assert_eq!(mirror.reopen(), SideChanges::new(), "an idle mirror writes no map");
}

#[test]
fn no_history_moves_a_group_past_a_record_that_it_has_not_seen() {
    let mut fits = Vec::new();
    for seed in 0..40 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let (mut mirror, mut next, mut high) = (Mirror::new(dice.usize(..4000)), dice.i64(0..3), 0);
        for _ in 0..60 {
            let (mut sources, from) = (Vec::new(), next);
            for _ in 0..dice.u32(..40) {
                sources.extend(std::iter::repeat_n(next, [1, 1, 1, 0, 0, 3][dice.usize(..6)]));
                next += 1;
            }
            match dice.u32(..20) {
                0 if from >= high => {
                    mirror.commit_unmapped(&sources, next);
                    mirror.reopen();
                }
                1 => {
                    next = (from + dice.i64(-60..20)).max(0);
                    mirror.rewind(next);
                }
                2 | 3 => {
                    next = from;
                    mirror.target.extend(sources.iter().map(|_| None));
                    let before = mirror.in_memory.maps.clone();
                    mirror.reopen();
                    assert_eq!(mirror.in_memory.maps, before, "seed {seed}");
                }
                _ => drop(mirror.commit(&sources, next)),
            }
            high = high.max(next);
        }
        for offset in (0..high + 5).step_by(3) {
            let (place, fit) = mirror.place(offset);
            let [passed, ahead] = mirror.split(place);
            assert!(passed.iter().all(|source| *source < offset), "seed {seed}: {offset} skips a record");
            assert!(fit != Fit::Exact || ahead.iter().all(|source| *source >= offset), "seed {seed}: {offset} rereads");
            fits.extend(Some(fit).filter(|fit| !fits.contains(fit)));
        }
    }
    assert_eq!(fits.len(), 4);
}

fn fixture() -> BTreeMap<Vec<u8>, Vec<u8>> {
    let text: BTreeMap<String, String> =
        serde_json::from_str(include_str!("../../../../../e2e/fixtures/offset-map-v1.json")).unwrap();
    text.into_iter().map(|(key, value)| (key.into(), BASE64_STANDARD.decode(value).unwrap())).collect()
}

#[test]
fn a_version_1_map_opens_whole() {
    let mut mirror = Mirror { stored: fixture(), position: Some(1000), ..Mirror::new(1 << 20) };
    assert_eq!(mirror.reopen(), SideChanges::new());
    let expected =
        [(0, Fit::Unmapped), (55, Fit::BeforeReplay), (351, Fit::Exact), (450, Fit::Exact), (450, Fit::Ahead)];
    assert_eq!([7, 105, 801, 1000, 1001].map(|offset| mirror.place(offset)), expected);
}

#[test]
fn a_damaged_map_is_dropped_and_never_panics() {
    let mut lacking = fixture();
    lacking.pop_last();
    let mut mirror = Mirror { stored: lacking, position: Some(1000), ..Mirror::new(1 << 20) };
    mirror.reopen();
    assert_eq!((mirror.place(801), mirror.stored.len()), ((0, Fit::Unmapped), 1));
    let mut dice = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut mirror = Mirror { stored: fixture(), position: Some(1000), ..Mirror::new(0) };
        let value = dice.choice(mirror.stored.values_mut()).unwrap();
        let at = dice.usize(..value.len());
        value.splice(at..=at, std::iter::repeat_n(dice.u8(..), dice.usize(..11)));
        mirror.reopen();
        assert!([0, 105, 801, i64::MAX].iter().all(|offset| mirror.place(*offset).0 >= 0));
    }
}

/// Source offsets 0 to 9, at 100 to 109 of the target.
fn shifted() -> Mirror {
    let mut mirror = Mirror { target: vec![None; 100], ..Mirror::new(1 << 20) };
    mirror.commit(&Vec::from_iter(0..10), 10);
    mirror
}

fn facts<'a>(map: &'a OffsetMap, on_source: i64, on_target: Option<&'a Commit>) -> Facts<'a> {
    Facts {
        opposite: None,
        epoch: None,
        epoch_end: None,
        map,
        target_id: "target",
        oldest: 0,
        on_source,
        on_target,
        has_source_moved: false,
    }
}

fn outcome(facts: Facts<'_>) -> (Option<i64>, GroupState) {
    let verdict = judge(&facts);
    (verdict.commit.map(|commit| commit.offset), verdict.state)
}

#[test]
fn our_own_commit_follows_the_source_both_ways_and_is_not_repeated() {
    let mirror = shifted();
    let ours = judge(&facts(mirror.map(), 5, None)).commit;
    let at = |offset| outcome(facts(mirror.map(), offset, ours.as_ref()));
    use GroupState::{Synced, Trailing};
    assert_eq!(
        [5, 7, 2, 50].map(at),
        [(None, Synced), (Some(107), Synced), (Some(102), Synced), (Some(110), Trailing)]
    );
}

#[test]
fn a_commit_of_another_stays_until_the_source_moves_past_it() {
    use GroupState::{MovedOnTarget, Synced};
    let mirror = shifted();
    let copied = judge(&facts(mirror.map(), 2, None)).commit.unwrap().metadata;
    for metadata in [String::new(), copied] {
        let theirs = Commit { leader_epoch: None, offset: 105, metadata };
        let at = |offset, has_source_moved| {
            outcome(Facts { has_source_moved, ..facts(mirror.map(), offset, Some(&theirs)) })
        };
        assert_eq!([at(2, false), at(3, true), at(8, false)], [(None, MovedOnTarget); 3]);
        assert_eq!([at(5, false), at(8, true)], [(None, Synced), (Some(108), Synced)]);
    }
}

#[test]
fn neither_a_fenced_writer_nor_a_lost_map_drags_a_group_back() {
    let mut mirror = shifted();
    let stale = mirror.map().clone();
    mirror.commit(&[10, 11, 12], 13);
    let ours = judge(&facts(mirror.map(), 12, None)).commit;
    let mut lost = mirror.map().clone();
    lost.forget(13);
    for map in [&stale, &lost] {
        assert_eq!(outcome(facts(map, 12, ours.as_ref())), (None, GroupState::Synced));
        assert_eq!(outcome(facts(map, 13, ours.as_ref())).0, Some(113));
    }
    lost.truncations += 1;
    assert_eq!(outcome(facts(&lost, 12, ours.as_ref())), (Some(0), GroupState::Approximate));
}

#[test]
fn a_group_that_had_read_further_than_the_mirror_passes_nothing_of_a_truncated_sources_new_log() {
    let mut mirror = shifted();
    let first_new = mirror.target.len() as i64;
    let mut cut = facts(mirror.map(), 14, None);
    (cut.epoch, cut.epoch_end) = (Some(0), Some(10));
    let ours = judge(&cut).commit;
    // The mirror itself sees no truncation, since the log was cut where it stood.
    mirror.commit(&Vec::from_iter(10..20), 20);
    let later = Facts { epoch: Some(0), epoch_end: Some(10), ..facts(mirror.map(), 14, ours.as_ref()) };
    let place = judge(&later).commit.or(ours).unwrap().offset;
    assert!(place <= first_new, "{place}");
    assert_eq!(outcome(Facts { epoch: Some(1), ..facts(mirror.map(), 14, None) }), (Some(115), GroupState::Synced));
}

#[test]
fn nor_does_one_whose_epoch_is_unknown_until_it_has_moved_on_the_source() {
    let mut mirror = shifted();
    mirror.commit(&Vec::from_iter(6..20), 20);
    mirror.reopen();

    let ours = judge(&facts(mirror.map(), 14, None)).commit;
    assert_eq!(mirror.split(ours.as_ref().unwrap().offset)[1], Vec::from_iter(6..20));
    assert_eq!(outcome(facts(mirror.map(), 14, ours.as_ref())), (None, GroupState::Approximate));
    assert_eq!(outcome(facts(mirror.map(), 15, ours.as_ref())), (Some(120), GroupState::Synced));
}

#[test]
fn a_version_2_map_opens_whole() {
    let stored: BTreeMap<String, String> =
        serde_json::from_str(include_str!("../../../../../e2e/fixtures/offset-map-v2.json")).unwrap();
    let head = BASE64_STANDARD.decode(&stored["offsets/orders-3"]).unwrap();
    let map = OffsetMap::open(&head, BTreeMap::new()).unwrap();
    assert_eq!((map.head(), map.limit(14, 0), map.translate(14).offset), (head, Some(110), 119));
}

#[test]
fn a_group_is_kept_within_what_the_target_has() {
    use GroupState::{Approximate, Synced};
    let mirror = shifted();
    let trimmed = |offset, on_target| Facts { oldest: 111, ..facts(mirror.map(), offset, on_target) };
    assert_eq!(
        [outcome(trimmed(5, None)), outcome(trimmed(10, None))],
        [(Some(111), Approximate), (Some(111), Synced)]
    );
    let ours = judge(&trimmed(5, None)).commit;
    assert_eq!(outcome(trimmed(5, ours.as_ref())), (None, Approximate));
    let recreated = Facts { target_id: "another", ..facts(mirror.map(), 5, ours.as_ref()) };
    assert_eq!(outcome(recreated), (Some(0), Approximate));
}
