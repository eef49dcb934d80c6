//! `restore.groups`: pins where the groups stood, and tells the sink which record is each one's next.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::super::super::bucket::Entry;
use super::super::super::group_history::{Page, latest_of, start_of};
use super::super::super::store::ObjectStore;
use super::super::catalog::Catalog;
use super::super::position::Passed;
use super::super::reader::Reader;
use super::{Pin, directory_and_name};
use crate::api::GroupNames;
use crate::format::envelope::FileHeader;
use crate::model::{GroupOffsets, Notice, Partition, Problem, ProblemReason, Stored, TopicShape};
use crate::ports::{Bookmark, ShardBookmarks};

/// They are in the origin, which every opening of a shard reads.
const MOST_PINNED_BYTES: usize = 4 << 20;

/// For each pipeline that has written the backup, the page that answers for `time`, and when it begins: oldest first.
/// `prefix` is set if `directory` may be shared.
pub(super) async fn pages_at(
    catalog: &Catalog,
    (directory, prefix): (&str, Option<&str>),
    time: Timestamp,
) -> Result<Vec<(Timestamp, Page)>, Problem> {
    let mut chosen = BTreeMap::<String, (Timestamp, String)>::new();
    for Entry { key, .. } in catalog.bucket.list_all(directory).await? {
        let (Some(start), writer) = (start_of(&key), directory_and_name(&key).0.to_owned()) else { continue };
        if start < time || !chosen.contains_key(&writer) {
            chosen.insert(writer, (start, key));
        }
    }
    let mut pages = Vec::new();
    for (start, key) in BTreeSet::from_iter(chosen.into_values()) {
        let gone = || catalog.bucket.problem(ProblemReason::Retrying, format!("{key} has just been deleted"));
        let (bytes, _) = catalog.bucket.get(&key).await?.ok_or_else(gone)?;
        let unreadable = |cause| {
            let message =
                format!("{key} cannot be read: {cause}. Delete it to take the groups' offsets from before it");
            catalog.bucket.problem(ProblemReason::RequestRefused, message)
        };
        let page = Page::decode(&bytes).map_err(unreadable)?;
        pages.extend(prefix.is_none_or(|prefix| page.prefix == prefix).then_some((start, page)));
    }
    Ok(pages)
}

impl Pin {
    /// Gives why it cannot, if so.
    pub(super) fn add_groups(
        &mut self,
        names: &GroupNames,
        pages: &[(Timestamp, Page)],
        time: Timestamp,
    ) -> Result<(), String> {
        let (start, _) = *pages.first().ok_or("the backup has no consumer groups: it ran without backup.groups")?;
        let answering = pages.iter().take_while(|(begun, _)| *begun < time || *begun == start);
        let mut found = latest_of(&Vec::from_iter(answering.flat_map(|(_, page)| page.at(time))));
        found.retain(|entry| names.includes(&entry.group));
        if let Some(name) = names.unmatched(&found.iter().map(|entry| entry.group.as_str()).collect()) {
            return Err(format!("the backup has no offsets of a group that matches {name:?}, at the time to restore"));
        }
        if start >= time {
            let message =
                format!("the groups' history begins after restore.until, so they go where they stood at {start:.0}");
            self.notices.push(Notice::new("GroupsLater", message));
        }
        let is_restored = |entry: &GroupOffsets| {
            self.topics.get(&entry.topic).is_some_and(|topic| TopicShape::may_be_same(&topic.id, &entry.topic_id))
        };
        found.retain(is_restored);
        if let Some(name) = names.unmatched(&found.iter().map(|entry| entry.group.as_str()).collect()) {
            let message = format!("no group that matches {name:?} had offsets in the topics that are restored");
            self.notices.push(Notice::new("GroupsAbsent", message));
        }
        if serde_json::json!(found).to_string().len() > MOST_PINNED_BYTES {
            return Err(format!(
                "their offsets take over {} MiB: restore fewer topics at once",
                MOST_PINNED_BYTES >> 20
            ));
        }
        self.groups = found;
        Ok(())
    }
}

/// The groups whose next record a reader has yet to meet, in the partition that it reads.
pub(crate) struct Marker {
    bookmarks: ShardBookmarks,
    lane: Partition,
    topic_id: String,
    /// Each group's offset, highest first.
    awaited: Vec<(i64, String)>,
}

impl Marker {
    pub(crate) fn new(bookmarks: ShardBookmarks) -> Self {
        Self { bookmarks, lane: Partition::new("", 0), topic_id: String::new(), awaited: Vec::new() }
    }

    /// `passed` are the furthest places that committed reading has reached. Says whether any group is to be placed.
    fn enter<'a>(&mut self, pin: &Pin, lane: Partition, passed: impl Iterator<Item = &'a Passed>) -> bool {
        self.topic_id = pin.topics.get(&*lane.topic).map(|topic| topic.id.clone()).unwrap_or_default();
        let is_here = |passed: &&Passed| {
            matches!(*Vec::from_iter(passed.partition.split('/')), [topic, id, index]
                if topic == &*lane.topic && index.parse() == Ok(lane.index) && TopicShape::may_be_same(&self.topic_id, id))
        };
        let reached = passed.filter(is_here).map(|passed| passed.next).max();
        let mut marks = Vec::new();
        self.awaited.clear();
        for entry in pin.groups.iter().filter(|entry| entry.topic == *lane.topic) {
            let Some(offset) = entry.offsets.get(&lane.index).filter(|offset| Some(**offset) >= reached) else {
                continue;
            };
            let metadata = entry.metadata.get(&lane.index).cloned().unwrap_or_default();
            marks.push(Bookmark { group: entry.group.clone(), metadata, next: None, is_placed: false });
            self.awaited.push((*offset, entry.group.clone()));
        }
        self.awaited.sort_by(|one, other| other.cmp(one));
        self.bookmarks.lock().extend((!marks.is_empty()).then(|| (lane.clone(), marks)));
        self.lane = lane;
        !self.awaited.is_empty()
    }

    /// The record that had this offset in its topic is about to be handed out, at this one of its lane.
    pub(crate) fn meet(&mut self, header: &FileHeader, offset: i64, in_lane: i64) {
        let is_due = |(awaited, _): &mut (i64, String)| {
            *awaited <= offset && TopicShape::may_be_same(&self.topic_id, &header.topic_id)
        };
        let met = BTreeSet::from_iter(std::iter::from_fn(|| self.awaited.pop_if(is_due)).map(|(_, group)| group));
        if !met.is_empty() {
            let mut lanes = self.bookmarks.lock();
            let marks = lanes.get_mut(&self.lane).into_iter().flatten();
            marks.filter(|mark| met.contains(&mark.group)).for_each(|mark| mark.next = Some(in_lane));
        }
    }
}

impl Reader {
    /// Says whether any group is to be placed there.
    pub(super) fn mark_groups(&mut self, pin: &Pin, lane: Partition) -> bool {
        let swept = self.position.merge.iter().flat_map(|merge| &merge.swept);
        let passed = self.position.passed.iter().chain(swept);
        self.marker.as_mut().is_some_and(|marker| marker.enter(pin, lane, passed))
    }
}
