//! One shard's way through its pinned directories.

use std::sync::Arc;

use super::super::pipe::{Chunk, Route};
use super::super::position::Position;
use super::super::reader::{Halt, Reader};
use super::files::Files;
use super::merge::Merge;
use super::moment::PinnedTopic;
use super::{Pin, directory_and_name, home};
use crate::format::envelope::FileHeader;
use crate::model::{Notice, Partition};

impl Reader {
    pub(crate) fn restore(&mut self, pin: &Arc<Pin>) -> Result<(), Halt> {
        Merge::adopt(&mut self.position);
        let slices = self.slices();
        let own = pin.ends.iter().filter(|(directory, _)| slices.contains(&self.slicing.of_name(directory)));
        let mut own: Vec<_> = own.collect();
        let in_key_order = |directory: &str| format!("{directory}/");
        own.sort_by_cached_key(|(directory, _)| in_key_order(directory));
        for (directory, end) in own {
            match &self.position.merge {
                Some(merge) if in_key_order(&merge.directory) > in_key_order(directory) => continue,
                Some(merge) if merge.directory == *directory => {}
                earlier => {
                    self.position.merge =
                        Some(Merge::enter(directory, earlier.as_ref().is_some_and(|it| it.has_skipped)))
                }
            }
            let files = Files { network: self.network.clone(), pin: Arc::clone(pin), directory: directory.clone() };
            if !end.letters && self.position.merge.as_ref().is_some_and(|merge| !merge.is_proven) {
                let skip = self.prove(&files, end)?;
                let merge = self.position.merge.get_or_insert_default();
                (merge.is_proven, merge.has_skipped) = (true, merge.has_skipped || skip.is_some());
                if skip.is_some() {
                    self.step(skip, |_| {})?;
                }
            }
            let lane = partition_of(directory).filter(|lane| self.mark_groups(pin, lane.clone()));
            self.read_directory(&files)?;
            // The sink places groups only in a topic that it has a lane of, and these files may have had no record.
            if let Some(lane) = lane.filter(|lane| lane.topic != self.route.partition.topic) {
                self.announce(pin, &lane.topic)?;
            }
        }
        self.announce_topics(pin)?;
        let skip = self.account_for_pin(pin)?;
        self.step(skip, Position::end_leg)
    }

    fn read_directory(&mut self, files: &Files) -> Result<(), Halt> {
        while let Some(merge) = &mut self.position.merge {
            if !merge.sweeps.is_empty() {
                self.sweep(files)?;
                continue;
            }
            let Some(from) = merge.rest.take() else { break };
            if let Some(sweep) = self.network.wait(files.next_life(&from))? {
                merge.rest.clone_from(&sweep.to);
                merge.sweeps.push(sweep);
            }
        }
        Ok(())
    }

    fn pinned(&self, topic: &str) -> Option<&PinnedTopic> {
        self.reading.pin.as_ref()?.topics.get(topic)
    }

    /// A file's header, with its topic as it was at the time to restore. `None` for a file of another life of that topic.
    pub(super) fn at_pinned_time(&self, mut header: FileHeader) -> Option<FileHeader> {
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
    fn announce_topics(&mut self, pin: &Pin) -> Result<(), Halt> {
        let slices = self.slices();
        let prefix = self.network.catalog.prefix.clone();
        for (name, topic) in &pin.topics {
            if slices.contains(&home(&prefix, name, self.slicing)) {
                for index in
                    (0..topic.partitions).filter(|index| !pin.ends.contains_key(&format!("{prefix}{name}/{index}")))
                {
                    self.mark_groups(pin, Partition::new(name.as_str(), index));
                }
                self.announce(pin, name)?;
            }
        }
        Ok(())
    }

    fn announce(&mut self, pin: &Pin, name: &str) -> Result<(), Halt> {
        let Some(topic) = pin.topics.get(name) else { return Ok(()) };
        self.route = Arc::new(Route::of(&FileHeader {
            topic: name.to_owned(),
            topic_id: topic.id.clone(),
            partition: 0,
            partitions: topic.partitions,
            configs: topic.configs.clone().unwrap_or_default(),
            ..FileHeader::default()
        }));
        self.step(None, |_| {})
    }
}

fn partition_of(directory: &str) -> Option<Partition> {
    let (parent, index) = directory_and_name(directory);
    Some(Partition::new(directory_and_name(parent).1, index.parse().ok()?))
}
