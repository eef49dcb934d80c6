//! What a pin changes in one shard's reading. Without one, each of these changes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::ready;
use futures::stream::{BoxStream, StreamExt};

use super::super::super::bucket::Entry;
use super::super::pipe::{Chunk, Route};
use super::super::reader::{Halt, Reader};
use super::moment::PinnedTopic;
use super::{directory_and_name, home};
use crate::format::envelope::FileHeader;
use crate::model::{IncidentReason, Notice, Skip, Skipped, shard_of_key};

const DIRECTORIES_NAMED: usize = 3;

impl Reader {
    fn pinned(&self, topic: &str) -> Option<&PinnedTopic> {
        self.reading.pin.as_ref()?.topics.get(topic)
    }

    /// The shard's objects after `after`, less those that the backup has added since it was pinned.
    pub(crate) fn objects(&self, after: Option<String>) -> BoxStream<'static, Entry> {
        let pin = self.reading.pin.clone();
        let objects = self.network.catalog.objects(self.shard, self.shards, after, &self.network.trouble);
        objects.filter(move |entry| ready(pin.as_ref().is_none_or(|pin| pin.holds(&entry.key)))).boxed()
    }

    /// A file's header, with its topic as it was at the time to restore. `None` for a file of another life of that topic.
    pub(crate) fn at_pinned_time(&self, mut header: FileHeader) -> Option<FileHeader> {
        let Some(topic) = self.pinned(&header.topic) else { return Some(header) };
        if !topic.takes(&header.topic_id) {
            if self.reading.pin.as_ref()?.told.lock().insert(format!("{}/{}", header.topic, header.topic_id)) {
                let message = format!(
                    "topic {} was deleted and created again. It is restored as it was with id {}, and its files with id {} are left out; another restore.until takes those",
                    header.topic, topic.id, header.topic_id
                );
                self.pipe.state.lock().notices.push(Notice::new("TopicRecreated", message));
            }
            return None;
        }
        if header.partition < topic.partitions {
            header.partitions = topic.partitions;
        }
        header.configs = topic.configs.clone().unwrap_or(header.configs);
        Some(header)
    }

    /// Keeps a partition that was added after the time from growing the target, unless it has records to restore.
    pub(crate) fn rerouted(&self, mut chunk: Chunk) -> Chunk {
        let partition = &chunk.route.partition;
        if chunk.records.is_empty() && self.pinned(&partition.topic).is_some_and(|it| partition.index >= it.partitions)
        {
            chunk.route = Arc::new(Route::listing(self.shard));
        }
        chunk
    }

    /// Gives each of the shard's topics a lane, so that the sink makes even one that has no record to restore.
    pub(crate) fn announce_topics(&mut self) -> Result<(), Halt> {
        let Some(pin) = self.reading.pin.clone() else { return Ok(()) };
        for (name, topic) in &pin.topics {
            if home(&self.network.catalog.prefix, name, self.shards) == self.shard {
                self.route = Arc::new(Route::of(&FileHeader {
                    topic: name.clone(),
                    topic_id: topic.id.clone(),
                    partition: 0,
                    partitions: topic.partitions,
                    configs: topic.configs.clone().unwrap_or_default(),
                }));
                self.step(None, |_| {})?;
            }
        }
        Ok(())
    }

    /// Compares the files that were read with those that were pinned. A listing alone cannot show one that went unread.
    pub(crate) fn account_for_pin(&self) -> Result<Option<Skip>, Halt> {
        let Some(pin) = &self.reading.pin else { return Ok(None) };
        let own = || pin.ends.iter().filter(|(directory, _)| shard_of_key(directory, self.shards) == self.shard);
        let (pinned, done) = (own().fold(0_u64, |sum, (_, end)| sum.saturating_add(end.files)), &self.position.done);
        if pinned == done.objects {
            return Ok(None);
        }
        let (mut found, mut objects) = (BTreeMap::<String, u64>::new(), self.objects(None));
        while let Some(entry) = self.network.wait(objects.next())? {
            *found.entry(directory_and_name(&entry.key).0.to_owned()).or_default() += 1;
        }
        let changed = own().filter_map(|(directory, end)| {
            let now = found.get(directory).copied().unwrap_or(0);
            (now != end.files).then(|| format!(". {directory}/ had {} files, and now has {now}", end.files))
        });
        let message = format!(
            "the backup has changed before its pinned end: {pinned} files were pinned, and {} were read{}",
            done.objects,
            changed.take(DIRECTORIES_NAMED).collect::<String>()
        );
        let counts = Skipped { lost_files: pinned.saturating_sub(done.objects), ..Skipped::default() };
        self.raise(IncidentReason::SourceChanged, &format!("pin/{}", done.digest), message, counts).map(Some)
    }
}
