//! One slot's producer: it finds each record's target, and leaves the writing to one of the two clients.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use prometheus_client::metrics::counter::Counter;
use tokio::runtime::Handle;

use super::super::budget::Budget;
use super::super::librdkafka;
use super::super::native::Failure;
use super::super::settings::ClientSettings;
use super::super::transport::{Listener, Terms, Transaction, Transport};
use super::groups::{Acks, Groups, MapWriter, Placer};
use super::limits::Packer;
use super::native::{Native, Shared};
use super::partitioner::partition_of_key;
use super::protocol::{LogProducer, SideKeeper, TargetGuard};
use super::refusals::judge;
use super::registrar::Registrar;
use super::target::Snapshot;
use super::targets::Targets;
use crate::api::Partitioning;
use crate::model::{DeadLetter, Output, Partition, Problem, Record, Slot};
use crate::ports::{BatchTerms, Parcel, RecordError, Room, WriteError};

/// A transaction may outlast the interval by its flush and its commit, and a little more.
const TRANSACTION_MARGIN: Duration = Duration::from_secs(45);

pub(super) struct ProducerFactory {
    pub(super) settings: ClientSettings,
    pub(super) id_prefix: String,
    pub(super) interval: Duration,
    pub(super) largest_record_bytes: usize,
    pub(super) budget: Arc<Budget>,
    pub(super) targets: Arc<Targets>,
    pub(super) zero_timestamps: Counter,
    /// Each native producer holds a clone, so that its count says how many share the budget.
    pub(super) census: Arc<()>,
    pub(super) groups: Option<Arc<Groups>>,
    pub(super) registrar: Arc<Registrar>,
}

impl ProducerFactory {
    /// Returns once the slot's earlier producer has been fenced.
    pub(super) async fn initialise(
        &self,
        slot: Slot,
        own: Partition,
    ) -> Result<(ShardProducer, Option<Box<dyn SideKeeper>>), Problem> {
        let id = format!("{}-{slot}", self.id_prefix);
        let keeper = match (slot, &self.groups) {
            (Slot::Shard(shard), Some(groups)) => Some(MapWriter::new(groups, shard)),
            _ => None,
        };
        let placer = match (slot, self.targets.bookmarks.get()) {
            (Slot::Shard(shard), Some(bookmarks)) => {
                Some(Arc::new(Placer { bookmarks: Arc::clone(bookmarks), shard, acks: Arc::default() }))
            }
            _ => None,
        };
        let acks = keeper.as_ref().map(|keeper| &keeper.acks).or(placer.as_ref().map(|placer| &placer.acks)).cloned();
        let (transport, producer_id) = self.transport(id, own, acks.clone()).await?;
        if let Slot::Shard(shard) = slot {
            self.registrar.register(shard, producer_id).await?;
        }
        let producer = ShardProducer {
            transport,
            acks,
            placer,
            gate: Gate {
                targets: Arc::clone(&self.targets),
                packer: self.targets.packer(),
                runtime: Handle::current(),
            },
            letters_id: None,
            recent: None,
            client_bytes: self.client_bytes(),
        };
        Ok((producer, keeper.map(|keeper| Box::new(keeper) as _)))
    }

    /// With its producer id, if it tells that.
    async fn transport(
        &self,
        id: String,
        own: Partition,
        acks: Option<Arc<Acks>>,
    ) -> Result<(Box<dyn Transport>, Option<i64>), Problem> {
        let transaction_timeout = self.interval + TRANSACTION_MARGIN;
        if self.settings.why_librdkafka().is_none() {
            let shared = Shared {
                targets: Arc::clone(&self.targets),
                budget: Arc::clone(&self.budget),
                census: Arc::clone(&self.census),
            };
            match Native::initialise(shared, (&id, transaction_timeout), &own, acks.clone()).await {
                Ok(native) => {
                    let producer_id = native.producer_id();
                    return Ok((Box::new(native), Some(producer_id)));
                }
                Err(Failure::Problem(problem)) => return Err(problem.at(&self.settings.place)),
                Err(Failure::Unsupported(why)) => self.settings.fall_back(&why),
            }
        }
        if self.registrar.reverse_of.is_some() {
            return Err(self.settings.unfit_for_two_ways());
        }
        let targets = Arc::clone(&self.targets);
        let listener = |acks: Arc<Acks>| -> Listener {
            Box::new(move |lane, source, target| acks.note(lane, target, [(source, 1)]))
        };
        let terms = Terms {
            id,
            own,
            transaction_timeout,
            codec: self.targets.packing.0,
            batch_bytes: self.targets.least_batch_bytes(),
            client_bytes: self.client_bytes(),
            budget: Arc::clone(&self.budget),
            zero_timestamps: self.zero_timestamps.clone(),
            judge: Box::new(move |refused| targets.named(refused.topic).and_then(|target| judge(refused, &target))),
            listener: acks.map(listener),
        };
        Ok((librdkafka::initialise(self.settings.clone(), terms).await?, None))
    }

    /// The largest record that a client takes.
    fn client_bytes(&self) -> usize {
        self.largest_record_bytes + (1 << 20)
    }
}

pub(crate) struct ShardProducer {
    transport: Box<dyn Transport>,
    /// Only where groups are synced or restored.
    acks: Option<Arc<Acks>>,
    placer: Option<Arc<Placer>>,
    gate: Gate,
    /// The last source topic's target. It is kept for one batch, so that records take no lock that other threads share.
    recent: Option<(String, Snapshot)>,
    /// The name and the id of the dead letters' topic, if the open transaction has written it.
    letters_id: Option<(String, String)>,
    client_bytes: usize,
}

/// Keeps a record that would cost the transaction out of it.
struct Gate {
    targets: Arc<Targets>,
    packer: Packer,
    runtime: Handle,
}

impl Gate {
    /// With `None`, the key picks one.
    fn partition_of(&self, record: &Record<'_>) -> Option<i32> {
        (self.targets.partitioning == Partitioning::Preserve).then_some(record.partition)
    }

    fn check(&self, to: &Snapshot, record: &Record<'_>) -> Result<(), WriteError> {
        let wait = |problem: Option<&Problem>| {
            to.target.refresh_soon(self.targets.cluster(), &self.runtime);
            Err(WriteError::Later(record.offset, problem.cloned()))
        };
        if let Some(any) = to.down.values().next() {
            let count = u32::try_from(to.view.partitions).unwrap_or(1).max(1);
            let by_key = || Some(partition_of_key(record.key.as_deref()?, count).cast_signed());
            if let Some(problem) =
                self.partition_of(record).or_else(by_key).map_or(Some(any), |index| to.down.get(&index))
            {
                return wait(Some(problem));
            }
        }
        match to.limits.refusal(&to.view.name, record, &self.packer) {
            None => Ok(()),
            Some(cause) if to.is_fresh => Err(WriteError::BadRecord(RecordError { offset: record.offset, cause })),
            Some(_) => wait(None),
        }
    }
}

impl ShardProducer {
    /// Queues the records that one source record has, all or none, for the target of their own topic.
    fn send_units(&mut self, lane: &Partition, units: &[Record<'_>]) -> Result<(), WriteError> {
        let Some(first) = units.first() else { return Ok(()) };
        let (_, to) = match &mut self.recent {
            Some(recent) if recent.0 == first.topic => recent,
            recent => {
                let to = self.gate.targets.snapshot(&self.gate.targets.of(first.topic)?);
                self.transport.learn_of(&to.view)?;
                recent.insert((first.topic.to_owned(), to))
            }
        };
        units.iter().try_for_each(|unit| self.gate.check(to, unit))?;
        units.iter().try_for_each(|unit| self.transport.queue(&to.view, self.gate.partition_of(unit), Some(lane), unit))
    }

    fn send_outputs(&mut self, lane: &Partition, outputs: &[Output<'_>]) -> Result<(), WriteError> {
        if let [Output { record, topic: None, .. }] = outputs {
            return self.send_units(lane, std::slice::from_ref(record));
        }
        let mut views = Vec::with_capacity(outputs.len());
        for Output { record, topic, .. } in outputs {
            let target = match topic {
                Some(_) if self.acks.is_some() => {
                    let cause =
                        "it is given a topic, but consumer groups need one target for each source topic".to_owned();
                    return Err(WriteError::BadRecord(RecordError { offset: record.offset, cause }));
                }
                Some(topic) => self.gate.targets.chosen(topic, record, &self.gate.runtime)?,
                None => self.gate.targets.of(record.topic)?,
            };
            let to = self.gate.targets.snapshot(&target);
            self.gate.check(&to, record)?;
            self.transport.learn_of(&to.view)?;
            views.push(to.view);
        }
        let queued = outputs.iter().zip(views).try_for_each(|(Output { record, .. }, view)| {
            self.transport.queue(&view, self.gate.partition_of(record), Some(lane), record)
        });
        queued.map_err(
            |error| if let WriteError::BadRecord(bad) = error { WriteError::spoilt_by(lane, bad) } else { error },
        )
    }

    fn send_dead_letter(&mut self, mut letter: DeadLetter<'_>) -> Result<(), WriteError> {
        let Some(target) = self.gate.targets.dead_letters.lock().clone() else {
            return Err(Parcel::DeadLetter(letter).refused());
        };
        let Snapshot { view, limits, lessons, .. } = self.gate.targets.snapshot(&target);
        self.transport.learn_of(&view)?;
        self.letters_id.get_or_insert_with(|| (target.name.to_string(), target.id.clone()));
        limits.fit(&mut letter, &self.gate.packer, self.client_bytes);
        let record = &mut letter.record;
        // So a source partition's letters keep their order.
        let partition = record.partition.rem_euclid(i32::try_from(view.partitions).unwrap_or(1).max(1));
        record.timestamp = record.timestamp.filter(|_| !lessons.restamps_letters).map(|timestamp| timestamp.max(1));
        self.transport.queue(&view, Some(partition), None, record)
    }
}

impl LogProducer for ShardProducer {
    fn room(&mut self) -> Result<Room, WriteError> {
        self.recent = None;
        Ok(match self.transport.has_room()? {
            _ if self.acks.as_ref().is_some_and(|acks| acks.is_full()) => Room::AfterCommit,
            true => Room::Free,
            false => Room::Soon,
        })
    }

    fn batch_terms(&mut self, lane: &Partition) -> Option<BatchTerms> {
        self.transport.forwarder().and_then(|_| self.gate.targets.batch_terms(lane))
    }

    fn write(&mut self, lane: &Partition, parcel: Parcel<'_>) -> Result<(), WriteError> {
        match (parcel, self.transport.forwarder()) {
            (Parcel::Records(records), _) => records
                .chunk_by(|one, next| (one.offset, one.topic) == (next.offset, next.topic))
                .try_for_each(|units| self.send_units(lane, units)),
            (Parcel::Outputs(outputs), _) => self.send_outputs(lane, outputs),
            (Parcel::DeadLetter(letter), _) => self.send_dead_letter(letter),
            (Parcel::Batch(batch), Some(forwarder)) => {
                let targets = &self.gate.targets;
                forwarder.forward(&targets.snapshot(&targets.of(&lane.topic)?).view, lane, batch);
                Ok(())
            }
            (other, _) => Err(other.refused()),
        }
    }

    fn seal(&mut self) -> (Box<dyn Transaction>, Option<Box<dyn TargetGuard>>) {
        let guard = Guard {
            targets: Arc::clone(&self.gate.targets),
            letters_id: self.letters_id.take(),
            placer: self.placer.clone(),
        };
        (self.transport.seal(), Some(Box::new(guard)))
    }
}

struct Guard {
    targets: Arc<Targets>,
    letters_id: Option<(String, String)>,
    placer: Option<Arc<Placer>>,
}

#[async_trait]
impl TargetGuard for Guard {
    async fn check(
        self: Box<Self>,
        mut ids: BTreeMap<String, String>,
        flushed: Result<(), WriteError>,
        transaction: &mut dyn Transaction,
    ) -> Result<(), WriteError> {
        ids.extend(self.letters_id);
        match &flushed {
            Ok(()) if !ids.is_empty() => self.targets.confirm(ids).await?,
            Err(WriteError::Failed(problem, None)) if problem.reason.is_outage() => {
                self.targets.probe(ids.into_keys().collect()).await;
            }
            _ => {}
        }
        flushed?;
        if let Some(placer) = &self.placer {
            placer.place(&self.targets, transaction).await?;
        }
        Ok(())
    }
}
