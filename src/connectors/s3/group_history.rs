//! Where a backup's consumer groups have stood over time.
//!
//! The history is in pages, named by when they begin. Each starts with all that is known, and goes on with what changed, so
//! one page answers for any time. A page has one writer, and all that it says stays true, so that needs no fence.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::model::{GroupOffsets, Stored, TopicShape};

/// In a pipeline's directory.
pub(super) const GROUPS_DIRECTORY: &str = "groups/";
/// A broker forgets a group's offsets with its topic, which is just when a restore needs them. So they are kept this long.
const UNSEEN_KEPT: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Page {
    /// Where the files are. Backups may share a `stagingPrefix`.
    pub(super) prefix: String,
    /// Oldest first.
    samples: Vec<Sample>,
    /// When each group was last found.
    seen: BTreeMap<String, Timestamp>,
}

impl Stored for Page {
    const VERSION: u64 = 1;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Sample {
    /// The offsets were read before this.
    time: Timestamp,
    changed: Vec<GroupOffsets>,
}

pub(super) fn page_name(start: Timestamp, nonce: &str) -> String {
    format!("{GROUPS_DIRECTORY}{:015}-{nonce}", start.as_millisecond())
}

/// When the page with this key begins, if it is a page.
pub(super) fn start_of(key: &str) -> Option<Timestamp> {
    let (_, name) = key.rsplit_once(GROUPS_DIRECTORY).filter(|(_, name)| !name.contains('/'))?;
    Timestamp::from_millisecond(name.split_once('-')?.0.parse().ok()?).ok()
}

/// The last entry of each group in each life of a topic, in the order of those.
pub(super) fn latest_of<'a>(entries: impl IntoIterator<Item = &'a GroupOffsets>) -> Vec<GroupOffsets> {
    let mut latest = BTreeMap::new();
    for entry in entries {
        // A topic gets its id when its cluster is upgraded.
        latest.remove(&(&entry.group, &entry.topic, TopicShape::NO_ID));
        latest.insert((&entry.group, &entry.topic, entry.topic_id.as_str()), entry);
    }
    latest.into_values().cloned().collect()
}

impl Page {
    pub(super) fn new(prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), ..Self::default() }
    }

    /// By the last sample before `time`, or else by the first.
    pub(super) fn at(&self, time: Timestamp) -> Vec<GroupOffsets> {
        let count = self.samples.partition_point(|sample| sample.time < time).max(1);
        latest_of(self.samples.iter().take(count).flat_map(|sample| &sample.changed))
    }

    /// Says whether anything was new.
    pub(super) fn add(&mut self, time: Timestamp, mut found: Vec<GroupOffsets>) -> bool {
        self.seen.extend(found.iter().map(|entry| (entry.group.clone(), time)));
        let known = self.at(Timestamp::MAX);
        let key = |entry: &GroupOffsets| (entry.group.clone(), entry.topic.clone(), entry.topic_id.clone());
        found.retain(|entry| !known.binary_search_by_key(&key(entry), key).is_ok_and(|index| known[index] == *entry));
        let is_new = !found.is_empty();
        if is_new {
            // A clock may go back.
            let time = self.samples.last().map_or(time, |last| last.time.max(time));
            self.samples.push(Sample { time, changed: found });
        }
        is_new
    }

    /// The page that follows it.
    pub(super) fn next(&self, time: Timestamp) -> Self {
        let mut seen = self.seen.clone();
        seen.retain(|_, last| time.duration_since(*last) < UNSEEN_KEPT);
        let changed = self.at(Timestamp::MAX).into_iter().filter(|entry| seen.contains_key(&entry.group)).collect();
        Self { prefix: self.prefix.clone(), samples: vec![Sample { time, changed }], seen }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(text: &str) -> Timestamp {
        format!("2026-12-{text}Z").parse().unwrap()
    }

    fn offsets(page: &Page, time: Timestamp) -> Vec<i64> {
        page.at(time).iter().map(|entry| entry.offsets[&0]).collect()
    }

    #[test]
    fn a_version_1_page_opens_whole_and_answers_for_any_time() {
        let stored = include_bytes!("../../../e2e/fixtures/groups-v1.json");
        let page = Page::decode(stored).unwrap();
        assert_eq!(page.encode(), stored.trim_ascii());
        let answers = ["01T00:00:00", "01T09:00:10", "01T09:00:11"].map(|text| offsets(&page, time(text)));
        assert_eq!(answers, [[3, 10], [3, 10], [3, 25]]);
        assert_eq!(
            start_of(&format!("_penstock/a/{}", page_name(time("01T09:00:00"), "x"))),
            Some(time("01T09:00:00"))
        );
    }

    #[test]
    fn a_group_that_the_broker_has_forgotten_is_kept_for_a_month() {
        let mut page = Page::decode(include_bytes!("../../../e2e/fixtures/groups-v1.json")).unwrap();
        let billing = page.at(Timestamp::MAX).split_off(1);
        assert!(!page.add(time("20T00:00:00"), billing));
        let kept = ["30T00:00:00", "31T12:00:00"].map(|text| offsets(&page.next(time(text)), Timestamp::MAX));
        assert_eq!(kept, [vec![3, 25], vec![25]]);
    }
}
