//! A sink that commits no record before its schema has been copied.
//!
//! New ids are looked into at the commit, so that records need not wait for a registry. If that fails, the commit is given
//! up. The next writer then stops short of those ids, and other lanes go on (invariant 10).

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::try_join_all;
use tokio::sync::mpsc;

use super::copier::Copier;
use super::knowledge::Knowledge;
use super::needs::{Needs, TopicNeeds, ids_in};
use crate::model::{Incident, IncidentReason, Partition, Problem, ProblemReason, Record, ShardId, SinkState, Slot};
use crate::ports::{
    Access, BatchTerms, Capabilities, CommitOutcome, Destination, Opened, Parcel, Room, Sealed, SealedBatch, Sink,
    SinkStatus, SinkWriter, WriteError,
};

/// A transaction is open meanwhile.
const PATIENCE: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(2);

/// Shows each record of a batch that is within a size, or says why it cannot be read.
type BatchOpener = fn(&SealedBatch, usize, &mut dyn FnMut(&Record<'_>)) -> Result<(), String>;

pub(crate) struct GatedSink {
    pub(crate) sink: Arc<dyn Sink>,
    pub(crate) copier: Arc<Copier>,
    pub(crate) open_batch: BatchOpener,
    pub(crate) record_bytes: usize,
}

#[async_trait]
impl Sink for GatedSink {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.sink.capabilities();
        capabilities.chores.push(Arc::clone(&self.copier) as _);
        capabilities
    }

    fn status(&self) -> SinkStatus {
        self.sink.status()
    }

    async fn connect(&self, access: Access) -> Result<Destination, Problem> {
        self.sink.connect(access).await
    }

    async fn look(&self, slot: Slot) -> Result<Option<Vec<u8>>, Problem> {
        self.sink.look(slot).await
    }

    async fn open(&self, slot: Slot) -> Result<Opened, Problem> {
        let opened = self.sink.open(slot).await?;
        let Slot::Shard(shard) = slot else { return Ok(opened) };
        let writer = Gate {
            writer: opened.writer,
            shard,
            copier: Arc::clone(&self.copier),
            open_batch: self.open_batch,
            record_bytes: self.record_bytes,
            needs: Needs::default(),
        };
        Ok(Opened { writer: Box::new(writer), ..opened })
    }
}

struct Gate {
    writer: Box<dyn SinkWriter>,
    shard: ShardId,
    copier: Arc<Copier>,
    open_batch: BatchOpener,
    record_bytes: usize,
    needs: Needs,
}

impl Gate {
    /// Notes the record's ids, unless it must not be written now.
    fn admit(&mut self, known: &Knowledge, lane: &Partition, record: &Record<'_>) -> Result<(), WriteError> {
        for (part, id) in ids_in(record).filter(|(_, id)| !known.copied.contains(id)) {
            if let Some(why) = known.conflict(&lane.topic, part, id) {
                let message = format!("{lane} has a {} with schema {id}, which cannot be copied: {why}", part.name());
                let incident =
                    Incident::new(self.shard, IncidentReason::SchemaConflict, format!("{lane}/{id}"), message);
                return Err(WriteError::Held(record.offset, incident.into()));
            }
            if let Some(problem) = known.waiting.get(&*lane.topic) {
                return Err(WriteError::Later(record.offset, Some(problem.clone())));
            }
            self.needs.add(&lane.topic, part, id);
        }
        Ok(())
    }
}

#[async_trait]
impl SinkWriter for Gate {
    async fn claimed(&mut self, epoch: u64, state: &SinkState) {
        self.writer.claimed(epoch, state).await;
    }

    fn room(&mut self) -> Result<Room, WriteError> {
        self.writer.room()
    }

    fn unpublished(&self) -> Option<Problem> {
        self.writer.unpublished().or_else(|| self.copier.known.read().incomplete.clone())
    }

    /// A lane cannot stop inside a batch.
    fn batch_terms(&mut self, lane: &Partition) -> Option<BatchTerms> {
        let known = self.copier.known.read();
        let may_stop = known.waiting.contains_key(&*lane.topic) || known.conflicts.contains_key(&*lane.topic);
        self.writer.batch_terms(lane).filter(|_| !may_stop)
    }

    fn write(&mut self, lane: &Partition, parcel: Parcel<'_>) -> Result<(), WriteError> {
        let copier = Arc::clone(&self.copier);
        let known = copier.known.read();
        match &parcel {
            Parcel::Records(records) => {
                for record in *records {
                    if let Err(stop) = self.admit(&known, lane, record) {
                        let before = records.partition_point(|earlier| earlier.offset < record.offset);
                        return self.writer.write(lane, Parcel::Records(&records[..before])).and(Err(stop));
                    }
                }
            }
            Parcel::Outputs(outputs) => outputs.iter().try_for_each(|it| self.admit(&known, lane, &it.record))?,
            Parcel::Batch(batch) => {
                let mut note = |record: &Record<'_>| {
                    let new = ids_in(record).filter(|(_, id)| !known.copied.contains(id));
                    new.for_each(|(part, id)| self.needs.add(&lane.topic, part, id));
                };
                // The broker refuses such a batch too, and the sink then has the lane open it.
                if let Err(cause) = (self.open_batch)(batch, self.record_bytes, &mut note) {
                    tracing::debug!("a batch of {lane} cannot be read: {cause}");
                }
            }
            _ => {}
        }
        drop(known);
        self.writer.write(lane, parcel)
    }

    fn seal(&mut self) -> Sealed {
        let (mut inner, needs, copier) =
            (self.writer.seal(), std::mem::take(&mut self.needs), Arc::clone(&self.copier));
        let (left_out, state) = (inner.left_out, std::mem::take(&mut inner.state));
        let mut sealed = Sealed::new(move |with| async move {
            match try_join_all(needs.0.into_iter().map(|(topic, needs)| demand(&copier, topic, needs))).await {
                Ok(_) => inner.commit(with).await,
                Err(problem) => CommitOutcome::NotCommitted(problem, None),
            }
        });
        (sealed.left_out, sealed.state) = (left_out, state);
        sealed
    }
}

/// Succeeds if records with these ids may be committed. If that takes long, the work goes on without the caller.
async fn demand(copier: &Arc<Copier>, topic: String, needs: TopicNeeds) -> Result<(), Problem> {
    let (tell, mut told) = mpsc::channel(1);
    tokio::spawn(provide_until_settled(Arc::downgrade(copier), topic.clone(), needs.clone(), tell));
    let retrying = |why: String| Problem::new(ProblemReason::Retrying, why);
    told.recv().await.unwrap_or_else(|| Err(retrying("copying schemas was cut short".to_owned())))?;
    let known = copier.known.read();
    let conflict = needs.iter().find_map(|(part, ids)| ids.iter().find_map(|id| known.conflict(&topic, *part, *id)));
    conflict.map_or(Ok(()), |why| Err(retrying(why.clone())))
}

/// Only what it tells first is heard.
async fn provide_until_settled(
    copier: Weak<Copier>,
    topic: String,
    needs: TopicNeeds,
    tell: mpsc::Sender<Result<(), Problem>>,
) {
    while let Some(copier) = copier.upgrade() {
        let hold = |problem: Problem| {
            copier.known.write().waiting.insert(topic.clone(), problem.clone());
            tell.try_send(Err(problem)).ok();
        };
        let mut providing = std::pin::pin!(copier.provide(&topic, &needs));
        let provided = match tokio::time::timeout(PATIENCE, &mut providing).await {
            Ok(provided) => provided,
            Err(_) => {
                hold(Problem::new(ProblemReason::Retrying, format!("the schemas of topic {topic} are being copied")));
                providing.await
            }
        };
        match provided {
            Err(problem) => hold(problem),
            Ok(()) => {
                copier.known.write().waiting.remove(&topic);
                tell.try_send(Ok(())).ok();
                return;
            }
        }
        tokio::time::sleep(RETRY).await;
    }
}
