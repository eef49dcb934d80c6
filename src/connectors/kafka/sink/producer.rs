//! One slot's transactional producer, on librdkafka.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use prometheus_client::metrics::counter::Counter;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, Producer as _};
use tokio::runtime::Handle;
use tracing::warn;

use super::super::client::{Settings, Witness};
use super::super::{blocking, ffi};
use super::deliveries::{Budget, Cargo, Deliveries, Sent};
use super::protocol::{Answer, LogProducer};
use super::targets::{Target, Targets};
use crate::api::{KafkaCompression, Partitioning};
use crate::model::{DeadLetter, Output, Partition, Problem, Record, Slot};
use crate::ports::{RecordError, Setback, WriteError, unsupported};

const INIT_TIMEOUT: Duration = Duration::from_secs(15);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(20);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);
const SLOW_COMMIT: Duration = Duration::from_secs(5);
/// A transaction may outlast the interval by its flush and its commit, and a little more.
const TRANSACTION_MARGIN: Duration = Duration::from_secs(45);

type Producer = BaseProducer<Deliveries>;

pub(super) struct ProducerFactory {
    pub(super) settings: Settings,
    pub(super) id_prefix: String,
    pub(super) compression: KafkaCompression,
    pub(super) interval: Duration,
    pub(super) largest_record_bytes: usize,
    pub(super) budget: Arc<Budget>,
    pub(super) targets: Arc<Targets>,
    pub(super) zero_timestamps: Counter,
}

impl ProducerFactory {
    /// Blocks until the slot's earlier producer has been fenced.
    pub(super) fn initialise(&self, slot: Slot, own: &Partition) -> Result<ShardProducer, Problem> {
        let id = format!("{}-{slot}", self.id_prefix);
        let batch_bytes = self.targets.batch_bytes.load(Ordering::Relaxed).max(1);
        let client_bytes = self.largest_record_bytes + (1 << 20);
        let required = [
            ("transactional.id", id.as_str()),
            ("transaction.timeout.ms", &(self.interval + TRANSACTION_MARGIN).as_millis().to_string()),
            ("compression.type", &format!("{:?}", self.compression).to_lowercase()),
            ("partitioner", "murmur2_random"),
            ("batch.size", &batch_bytes.to_string()),
            // The client checks this before compression, so it is left to the broker to say what is too large.
            ("message.max.bytes", &client_bytes.to_string()),
            // The budget is enforced before a lane is polled, so that a send never has to wait.
            ("queue.buffering.max.messages", "0"),
            ("queue.buffering.max.kbytes", "2147483647"),
        ];
        let deliveries = Deliveries::new(
            Witness::new(&self.settings.place),
            Arc::clone(&self.budget),
            Arc::clone(&self.targets),
            batch_bytes,
        );
        let producer: Producer =
            self.settings.create(&[("linger.ms", "20"), ("retry.backoff.ms", "20")], &required, deliveries)?;
        if let Err(error) = producer.init_transactions(INIT_TIMEOUT) {
            serve(&producer);
            return Err(producer.context().witness.explain_error(&format!("fencing transactional id {id}"), &error));
        }
        Ok(ShardProducer {
            producer: Arc::new(producer),
            own: (CString::new(own.topic.as_bytes()).unwrap_or_default(), own.index),
            targets: Arc::clone(&self.targets),
            known_partitions: BTreeMap::new(),
            client_bytes,
            runtime: Handle::current(),
            zero_timestamps: self.zero_timestamps.clone(),
        })
    }
}

pub(crate) struct ShardProducer {
    producer: Arc<Producer>,
    own: (CString, i32),
    targets: Arc<Targets>,
    /// How many partitions each target had when this producer last learnt of it.
    known_partitions: BTreeMap<String, usize>,
    /// The largest record that the client takes.
    client_bytes: usize,
    runtime: Handle,
    zero_timestamps: Counter,
}

impl ShardProducer {
    fn learn_partitions(&mut self, target: &Target) -> Result<(), Problem> {
        if self.known_partitions.get(&target.name) < Some(&target.partitions)
            && self.known_partitions.insert(target.name.clone(), target.partitions).is_some()
        {
            // librdkafka would refuse a new partition until its own next refresh.
            let refreshed = self.producer.client().fetch_metadata(Some(&target.name), Duration::from_secs(5));
            refreshed.map_err(|error| {
                self.producer.context().witness.explain_error(&format!("describing topic {}", target.name), &error)
            })?;
        }
        Ok(())
    }

    fn queue(&self, target: &Target, lane: &Partition, record: &Record<'_>) -> Result<(), WriteError> {
        let partition = if self.targets.partitioning == Partitioning::Preserve { record.partition } else { -1 };
        let cargo = Cargo::Output(lane.clone(), record.offset);
        produce(&self.producer, (&target.c_name, partition), record, self.timestamp(lane, record), cargo).map_err(
            |code| match code {
                Code::MessageSizeTooLarge => WriteError::BadRecord(RecordError {
                    offset: record.offset,
                    cause: "it is over limits.recordBytes".to_owned(),
                }),
                code => why_failed(&self.producer, code),
            },
        )
    }

    fn timestamp(&self, lane: &Partition, record: &Record<'_>) -> i64 {
        match record.timestamp {
            // librdkafka takes 0 to mean the present.
            None => 0,
            Some(0) => {
                if self.zero_timestamps.inc() == 0 {
                    warn!(
                        "{lane} offset {} has timestamp 0, which the Kafka client cannot write: it and any more like it get 1 ms",
                        record.offset
                    );
                }
                1
            }
            Some(timestamp) => timestamp,
        }
    }
}

fn produce(
    producer: &Producer,
    to: (&CStr, i32),
    record: &Record<'_>,
    timestamp: i64,
    cargo: Cargo,
) -> Result<(), Code> {
    let bytes = record.size_bytes();
    producer.context().charge(bytes);
    let sent = Box::new(Sent { cargo, bytes });
    ffi::produce(producer, to, record, timestamp, sent).inspect_err(|_| producer.context().refund(bytes))
}

/// Handles the delivery reports and log lines that are waiting.
fn serve(producer: &Producer) {
    loop {
        let waiting = producer.in_flight_count();
        if waiting == 0 {
            return;
        }
        producer.poll(Duration::ZERO);
        if producer.in_flight_count() >= waiting {
            return;
        }
    }
}

/// Waits until the broker has answered for every record.
fn drain(producer: &Producer, timeout: Duration) -> Result<(), WriteError> {
    let (deliveries, began) = (producer.context(), Instant::now());
    serve(producer);
    while !deliveries.is_drained() && began.elapsed() < timeout {
        ffi::hurry(producer, Duration::from_millis(2));
        serve(producer);
    }
    match deliveries.failure() {
        Some(failure) => Err(failure),
        None if deliveries.is_drained() => Ok(()),
        None => Err(deliveries.witness.explain_code("waiting for acknowledgements", Code::MessageTimedOut).into()),
    }
}

/// Why the producer takes no more records.
fn why_failed(producer: &Producer, code: Code) -> WriteError {
    // The report that names the cause may not be the first to arrive.
    let reported = drain(producer, Duration::from_millis(500)).err();
    let witness = &producer.context().witness;
    match (producer.client().fatal_error(), reported) {
        (Some((code, detail)), _) => witness.explain("writing", code, &detail).into(),
        (None, Some(reported)) => reported,
        (None, None) => witness.explain_code("writing", code).into(),
    }
}

#[async_trait]
impl LogProducer for ShardProducer {
    fn begin(&mut self) -> Result<(), Problem> {
        self.producer.context().witness.all_is_well();
        self.producer
            .begin_transaction()
            .map_err(|error| self.producer.context().witness.explain_error("beginning a transaction", &error))
    }

    fn has_room(&mut self) -> Result<bool, WriteError> {
        serve(&self.producer);
        match self.producer.context().failure() {
            Some(_) => Err(why_failed(&self.producer, Code::Fail)),
            None => Ok(self.producer.context().has_room()),
        }
    }

    fn send(&mut self, lane: &Partition, records: &[Record<'_>]) -> Result<(), WriteError> {
        for run in records.chunk_by(|one, next| one.topic == next.topic) {
            let target = self.targets.of(run[0].topic)?;
            self.learn_partitions(&target)?;
            for record in run {
                if let Some(cause) = self.targets.refusal(&target, record) {
                    return Err(WriteError::BadRecord(RecordError { offset: record.offset, cause }));
                }
                self.queue(&target, lane, record)?;
            }
        }
        Ok(())
    }

    fn send_outputs(&mut self, lane: &Partition, outputs: &[Output<'_>]) -> Result<(), Setback> {
        let mut targets = Vec::with_capacity(outputs.len());
        for Output { record, topic, .. } in outputs {
            let target = match topic {
                Some(topic) => self.targets.chosen(topic, record, &self.runtime)?,
                None => self.targets.of(record.topic).map_err(WriteError::from)?,
            };
            self.targets.refusal(&target, record).map_or(Ok(()), Err)?;
            self.learn_partitions(&target).map_err(WriteError::from)?;
            targets.push(target);
        }
        Ok(outputs.iter().zip(targets).try_for_each(|(output, target)| self.queue(&target, lane, &output.record))?)
    }

    fn send_dead_letter(&mut self, mut letter: DeadLetter<'_>) -> Result<(), WriteError> {
        let target =
            self.targets.dead_letters.lock().clone().ok_or_else(|| unsupported("has no topic for dead letters"))?;
        self.learn_partitions(&target)?;
        let limits = target.limits.lock().0;
        limits.fit(&mut letter, self.targets.codec, self.client_bytes);
        // So a source partition's letters keep their order.
        let partition = letter.record.partition.rem_euclid(i32::try_from(target.partitions).unwrap_or(1).max(1));
        // 0 means the present.
        let timestamp = letter
            .record
            .timestamp
            .filter(|_| !self.targets.restamps_letters.load(Ordering::Relaxed))
            .map_or(0, |timestamp| timestamp.max(1));
        produce(&self.producer, (&target.c_name, partition), &letter.record, timestamp, Cargo::DeadLetter)
            .map_err(|code| why_failed(&self.producer, code))
    }

    async fn flush(&mut self) -> Result<(), WriteError> {
        let producer = Arc::clone(&self.producer);
        blocking(move || Ok(drain(&producer, FLUSH_TIMEOUT))).await?
    }

    async fn append(&mut self, key: &'static [u8], value: Vec<u8>) -> Result<i64, Problem> {
        let (producer, (topic, partition)) = (Arc::clone(&self.producer), self.own.clone());
        blocking(move || {
            let record = Record { key: Some(key.into()), payload: Some(value.into()), ..Record::default() };
            producer.context().appended_at.store(-1, Ordering::Relaxed);
            produce(&producer, (&topic, partition), &record, 0, Cargo::State)
                .map_err(|code| why_failed(&producer, code))
                .and_then(|()| drain(&producer, FLUSH_TIMEOUT))
                .map_err(|error| error.into_failure().0)?;
            // A retried write is acknowledged without an offset, and a restore from "below nothing" would look like a first run.
            let offset = producer.context().appended_at.load(Ordering::Relaxed);
            if offset < 0 {
                Err(producer.context().witness.explain("writing a checkpoint", Code::Fail, "the broker gave no offset"))
            } else {
                Ok(offset)
            }
        })
        .await
    }

    async fn commit(&mut self) -> Result<Answer, Problem> {
        let producer = Arc::clone(&self.producer);
        blocking(move || {
            let witness = &producer.context().witness;
            let (began, disconnects) = (Instant::now(), witness.disconnects());
            let result = producer.commit_transaction(COMMIT_TIMEOUT);
            serve(&producer);
            result.map_err(|error| witness.explain_error("committing", &error))?;
            Ok(if began.elapsed() > SLOW_COMMIT || witness.disconnects() != disconnects {
                Answer::Late
            } else {
                Answer::AtOnce
            })
        })
        .await
    }
}
