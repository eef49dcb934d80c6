//! One partition as a lane.

use std::sync::Arc;
use std::time::Duration;

use super::super::fetcher::{Fetched, Fetcher};
use crate::model::{Partition, Problem, Record, ShardId, Skip};
use crate::ports::{Batch, BatchTerms, Offered, RecordError, SourceLane};

/// Reads one Kafka partition.
pub struct KafkaLane {
    shard: ShardId,
    fetcher: Arc<Fetcher>,
    next: i64,
    finished: bool,
}

impl KafkaLane {
    pub(super) fn new(shard: ShardId, fetcher: Arc<Fetcher>) -> Self {
        Self { shard, next: fetcher.progress().next, fetcher, finished: false }
    }
}

/// Records in the client's own buffers.
pub struct KafkaBatch<'lane> {
    partition: &'lane Partition,
    fetched: Option<Fetched>,
    unreadable: Vec<RecordError>,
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
        let partition = &self.fetcher.partition;
        if let Some((skip, watermark)) = self.fetcher.take_entry() {
            self.next = watermark;
            return Ok(Some(KafkaBatch { partition, fetched: None, unreadable: Vec::new(), skip, watermark }));
        }

        if self.next >= self.fetcher.stop {
            self.finished = true;
            return Ok(None);
        }
        Ok(self.fetcher.poll(max_records, timeout).map(|(fetched, watermark)| {
            self.next = watermark;
            KafkaBatch { partition, unreadable: fetched.unreadable(), fetched: Some(fetched), skip: None, watermark }
        }))
    }

    fn offer(&mut self, terms: BatchTerms, timeout: Duration) -> Offered {
        let offered =
            if self.next < self.fetcher.stop { self.fetcher.offer(terms, timeout) } else { Offered::Declined };
        if let Offered::Batch(batch) = &offered {
            self.next = batch.watermark;
        }
        offered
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
        self.fetched.as_ref().map_or_else(Vec::new, |fetched| fetched.records(self.partition))
    }

    fn watermark(&self) -> i64 {
        self.watermark
    }

    fn skip(&self) -> Option<&Skip> {
        self.skip.as_ref()
    }

    fn unreadable(&self) -> &[RecordError] {
        &self.unreadable
    }
}
