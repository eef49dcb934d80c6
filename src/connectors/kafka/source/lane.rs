//! One partition as a lane.

use std::sync::Arc;
use std::time::Duration;

use super::super::fetcher::Fetcher;
use super::super::ffi::Messages;
use crate::model::{Partition, Problem, Record, ShardId, Skip};
use crate::ports::{Batch, SourceLane};

/// Reads one Kafka partition.
pub struct KafkaLane {
    shard: ShardId,
    fetcher: Arc<Fetcher>,
    next: i64,
    /// A start that no checkpoint has yet is given as an empty batch, so that the first commit pins it.
    start_is_new: bool,
    finished: bool,
}

impl KafkaLane {
    pub(super) fn new(shard: ShardId, fetcher: Arc<Fetcher>, start_is_new: bool) -> Self {
        Self { shard, next: fetcher.progress().next, fetcher, start_is_new, finished: false }
    }
}

/// Records in librdkafka's own buffers.
pub struct KafkaBatch<'lane> {
    topic: &'lane str,
    messages: Option<Messages>,
    skip: Option<Skip>,
    watermark: i64,
}

impl SourceLane for KafkaLane {
    type Batch<'lane> = KafkaBatch<'lane>;

    fn shard(&self) -> ShardId {
        self.shard
    }

    fn partition(&self) -> &Partition {
        &self.fetcher.partition
    }

    fn poll(&mut self, max_records: usize, timeout: Duration) -> Result<Option<KafkaBatch<'_>>, Problem> {
        let topic = &self.fetcher.partition.topic;
        if let Some((skip, watermark)) = self.fetcher.take_skip() {
            self.next = watermark;
            return Ok(Some(KafkaBatch { topic, messages: None, skip: Some(skip), watermark }));
        }
        if std::mem::take(&mut self.start_is_new) {
            return Ok(Some(KafkaBatch { topic, messages: None, skip: None, watermark: self.next }));
        }
        if self.next >= self.fetcher.stop {
            self.finished = true;
            return Ok(None);
        }
        Ok(self.fetcher.poll(max_records, timeout).map(|(messages, watermark)| {
            self.next = watermark;
            KafkaBatch { topic, messages: Some(messages), skip: None, watermark }
        }))
    }

    fn finished(&self) -> bool {
        self.finished
    }

    fn stop(&mut self) {
        self.fetcher.stop();
    }
}

impl Batch for KafkaBatch<'_> {
    fn records(&self) -> Vec<Record<'_>> {
        self.messages
            .as_ref()
            .map_or_else(Vec::new, |messages| messages.iter().map(|message| message.record(self.topic)).collect())
    }

    fn watermark(&self) -> i64 {
        self.watermark
    }

    fn skip(&self) -> Option<&Skip> {
        self.skip.as_ref()
    }
}
