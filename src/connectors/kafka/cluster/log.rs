//! Reads a stretch of one partition, and writes to one outside any transaction.

use std::convert::Infallible;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, FetchResponse, ProduceRequest, ProduceResponse};

use super::super::native::batch::stamp_anonymously;
use super::super::native::codec::Packing;
use super::super::native::records::Draft;
use super::super::native::split::{Piece, Splitter};
use super::super::native::{Failure, now_millis, topic_name};
use super::{At, Cluster, End};
use crate::api::KafkaCompression;
use crate::model::{Partition, Problem, ProblemReason, Record};

const FETCH_BYTES: i32 = 1 << 20;
const LARGEST_PLAIN_BYTES: usize = 600 << 20;
/// What is read is there already, or will be within moments. Tiered storage needs the longer waits.
const WAITS_MILLIS: Range<i32> = 10..2000;
const STALL: Duration = Duration::from_secs(15);
const ALL_REPLICAS: i16 = -1;
const REPLICATION_TIMEOUT_MILLIS: i32 = 5000;
/// Under a broker's default limit.
const BATCH_BYTES: usize = 512 << 10;

/// A key, and its value or a tombstone.
pub(crate) type Keyed = (Vec<u8>, Option<Vec<u8>>);

impl Cluster {
    /// Hands over each batch that reaches into `offsets`, and waits for those that `end` does not show yet.
    async fn scan<T>(
        &self,
        partition: &Partition,
        (offsets, end): (Range<i64>, End),
        mut visit: impl FnMut(&Piece<'_>) -> Result<ControlFlow<T>, Failure>,
    ) -> Result<Option<T>, Failure> {
        let mut next = offsets.start;
        while next < offsets.end {
            match self.scan_once(partition, (next..offsets.end, end), &mut visit).await? {
                ControlFlow::Break(found) => return Ok(Some(found)),
                ControlFlow::Continue(reached) => next = reached,
            }
        }
        Ok(None)
    }

    /// The same for the first answer that has any batch. It goes on with the offset that follows them.
    async fn scan_once<T>(
        &self,
        partition: &Partition,
        (offsets, end): (Range<i64>, End),
        mut visit: impl FnMut(&Piece<'_>) -> Result<ControlFlow<T>, Failure>,
    ) -> Result<ControlFlow<T, i64>, Failure> {
        let (from, mut moved, mut wait_millis) = (offsets.start, Instant::now(), WAITS_MILLIS.start);
        let mut next = from;
        loop {
            // With no epoch, a former leader would answer as a follower, and might be behind.
            let request = |epoch: i32| {
                let asked = FetchPartition::default()
                    .with_partition(partition.index)
                    .with_current_leader_epoch(epoch)
                    .with_fetch_offset(from)
                    .with_partition_max_bytes(FETCH_BYTES);
                let topic = FetchTopic::default().with_topic(topic_name(&partition.topic)).with_partitions(vec![asked]);
                let request = FetchRequest::default().with_isolation_level(end as i8).with_max_bytes(FETCH_BYTES);
                request.with_min_bytes(1).with_max_wait_ms(wait_millis).with_topics(vec![topic])
            };
            let part = |answer: &FetchResponse| answer.responses.first()?.partitions.first().cloned();
            // A broker that throttles answers for no partition.
            let code_of = |answer: &FetchResponse| part(answer).map_or(answer.error_code, |data| data.error_code);
            let answer = self.client().ask_leader(("reading", partition), request, code_of).await?;
            let data = part(&answer).unwrap_or_default();
            let mut splitter = Splitter::of(&data, from);
            while let Some(piece) = splitter.next()?.filter(|_| next < offsets.end) {
                next = piece.header.end_offset;
                if let ControlFlow::Break(found) = visit(&piece)? {
                    return Ok(ControlFlow::Break(found));
                }
            }
            if next > from {
                return Ok(ControlFlow::Continue(next));
            } else if answer.throttle_time_ms > 0 {
                moved = Instant::now();
            } else if moved.elapsed() > STALL {
                return Err(Problem::new(ProblemReason::Retrying, format!("reading {partition}: it timed out")).into());
            } else {
                wait_millis = (wait_millis * 2).min(WAITS_MILLIS.end);
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
    }

    /// Hands over the committed records within `offsets`, in order. Waits until all of them are stable.
    pub(crate) async fn read(
        &self,
        partition: &Partition,
        offsets: Range<i64>,
        take: impl FnMut(Record<'_>),
    ) -> Result<(), Problem> {
        self.read_up_to(partition, (offsets, End::LastStable), take).await
    }

    pub(super) async fn read_up_to(
        &self,
        partition: &Partition,
        (mut offsets, end): (Range<i64>, End),
        mut take: impl FnMut(Record<'_>),
    ) -> Result<(), Problem> {
        while !offsets.is_empty() {
            offsets.start = self.read_some(partition, (offsets.clone(), end), |_, record| take(record)).await?;
        }
        Ok(())
    }

    /// Hands over the first records within `offsets`, each with its producer's id, and gives the offset that follows them.
    pub(crate) async fn read_some(
        &self,
        partition: &Partition,
        (offsets, end): (Range<i64>, End),
        mut take: impl FnMut(i64, Record<'_>),
    ) -> Result<i64, Problem> {
        let visit = |piece: &Piece<'_>| {
            if piece.is_visible {
                piece.open(LARGEST_PLAIN_BYTES, |record| {
                    if offsets.contains(&record.offset) {
                        take(piece.header.producer_id, record);
                    }
                })?;
            }
            Ok(ControlFlow::<Infallible>::Continue(()))
        };
        let read = self.scan_once(partition, (offsets.clone(), end), visit).await;
        read.map(|ControlFlow::Continue(next)| next).map_err(|failure| self.located(failure))
    }

    /// The first record at or after a time, or else the end.
    ///
    /// A broker's own answer may be a transaction's marker, which has the broker's clock. The search goes on from there.
    pub(crate) async fn first_record_at(
        &self,
        partition: &Partition,
        millis: i64,
        end: End,
    ) -> Result<Option<i64>, Problem> {
        let offset =
            async |at| Ok::<_, Problem>(self.offsets(std::slice::from_ref(partition), at).await?.remove(partition));
        // The ends are taken first: a record that arrives in between is then found by its time, not passed over.
        let Some((stable, last)) = offset(At::End(End::LastStable)).await?.zip(offset(At::End(end)).await?) else {
            return Ok(None);
        };
        let Some(hit) = offset(At::Time(millis)).await?.filter(|hit| *hit < last) else { return Ok(Some(last)) };
        let visit = |piece: &Piece<'_>| {
            let mut first = None;
            if piece.is_visible && piece.header.max_timestamp >= millis {
                piece.open(LARGEST_PLAIN_BYTES, |record| {
                    first =
                        first.or((record.timestamp >= Some(millis) && record.offset >= hit).then_some(record.offset));
                })?;
            }
            Ok(first.map_or(ControlFlow::Continue(()), ControlFlow::Break))
        };
        for stretch in [(hit..stable, End::LastStable), (hit.max(stable)..last, end)] {
            match self.scan(partition, stretch, visit).await {
                Ok(None) => {}
                Ok(found) => return Ok(found),
                // Formats that old have no markers.
                Err(Failure::Unsupported(_)) => return Ok(Some(hit)),
                Err(failure) => return Err(self.located(failure)),
            }
        }
        Ok(Some(last))
    }

    /// Whether the log still has a marker or an aborted record at each of these offsets.
    pub(crate) async fn is_filled(&self, partition: &Partition, offsets: Range<i64>) -> Result<bool, Problem> {
        let mut next = offsets.start;
        let visit = |piece: &Piece<'_>| {
            let is_gap = piece.is_visible || piece.header.count == 0 || piece.header.first_offset > next;
            next = piece.header.end_offset;
            Ok(if is_gap { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        };
        let gap = self.scan(partition, (offsets, End::LastStable), visit).await;
        gap.map(|gap| gap.is_none()).map_err(|failure| self.located(failure))
    }

    /// Whether a batch of committed records reaches into these offsets.
    pub(crate) async fn has_record_in(&self, partition: &Partition, offsets: Range<i64>) -> Result<bool, Problem> {
        let end = offsets.end;
        let visit = |piece: &Piece<'_>| {
            Ok(if piece.is_visible && piece.header.first_offset < end {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        };
        let found = self.scan(partition, (offsets, End::LastStable), visit).await;
        found.map(|found| found.is_some()).map_err(|failure| self.located(failure))
    }

    /// Returns once all replicas have the records. After an error, they may have been written.
    pub(crate) async fn append(&self, partition: &Partition, records: &[Keyed]) -> Result<(), Problem> {
        let mut draft = Draft::default();
        for (key, value) in records {
            let record = Record { key: Some(key.into()), payload: value.as_ref().map(Into::into), ..Record::default() };
            if !draft.add(&record, now_millis(), BATCH_BYTES) {
                self.send(partition, &mut draft).await?;
                draft.add(&record, now_millis(), BATCH_BYTES);
            }
        }
        self.send(partition, &mut draft).await
    }

    async fn send(&self, partition: &Partition, draft: &mut Draft) -> Result<(), Problem> {
        let mut batch = draft.seal(Packing(KafkaCompression::Lz4, None));
        stamp_anonymously(&mut batch);
        let data = PartitionProduceData::default().with_index(partition.index).with_records(Some(batch.into()));
        let topic = TopicProduceData::default().with_name(topic_name(&partition.topic)).with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_acks(ALL_REPLICAS)
            .with_timeout_ms(REPLICATION_TIMEOUT_MILLIS)
            .with_topic_data(vec![topic]);
        let code_of = |answer: &ProduceResponse| {
            answer.responses.first().and_then(|topic| topic.partition_responses.first()).map_or(-1, |it| it.error_code)
        };
        let answer = self.client().ask_leader(("writing to", partition), |_| request.clone(), code_of).await;
        answer.map(drop).map_err(|failure| self.located(failure))
    }
}
