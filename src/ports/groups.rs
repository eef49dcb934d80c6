//! How consumer groups' offsets get from a source to a sink that is of another kind.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::model::{GroupOffsets, Partition, Problem, ShardId};

#[async_trait]
pub(crate) trait GroupReader: Send + Sync {
    /// Where the groups stand now, and why some may be missing.
    async fn read(&self) -> (Vec<GroupOffsets>, Option<Problem>);
}

/// A group that has yet to get its last place in a lane's target.
#[derive(Clone, Debug)]
pub(crate) struct Bookmark {
    pub(crate) group: String,
    pub(crate) metadata: String,
    /// The lane offset of the first record that the group has not read. The source sets it before it hands that one out.
    pub(crate) next: Option<i64>,
    /// Whether the sink has seen to it that the group has some place.
    pub(crate) is_placed: bool,
}

pub(crate) type ShardBookmarks = Arc<Mutex<BTreeMap<Partition, Vec<Bookmark>>>>;

/// What a source has told its sink. None of it is stored: each reading of a shard begins anew, from its positions.
#[derive(Default)]
pub(crate) struct Bookmarks(Mutex<BTreeMap<ShardId, ShardBookmarks>>);

impl Bookmarks {
    pub(crate) fn begin(&self, shard: ShardId) -> ShardBookmarks {
        let fresh = ShardBookmarks::default();
        self.0.lock().insert(shard, Arc::clone(&fresh));
        fresh
    }

    pub(crate) fn of(&self, shard: ShardId) -> ShardBookmarks {
        self.0.lock().get(&shard).cloned().unwrap_or_default()
    }

    pub(crate) fn groups_in(&self, topic: &str) -> BTreeSet<String> {
        let mut groups = BTreeSet::new();
        for lanes in self.0.lock().values() {
            for (_, marks) in lanes.lock().iter().filter(|(lane, _)| &*lane.topic == topic) {
                groups.extend(marks.iter().map(|mark| mark.group.clone()));
            }
        }
        groups
    }
}
