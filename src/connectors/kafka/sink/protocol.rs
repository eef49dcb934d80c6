//! The commit protocol, written against a transactional log so that it can run without a broker.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Mutex;

pub(crate) use super::super::transport::{Answer, Transaction};
#[cfg(test)]
use crate::flaw::Flaw;
use crate::model::{Partition, Problem, ProblemReason, Slot};
use crate::ports::{
    BatchTerms, Commit, CommitOutcome, InheritedState, Opened, Parcel, Room, Sealed, SinkWriter, WriteError,
};

pub(crate) const DOCUMENT_KEY: &[u8] = super::super::producers::DOCUMENT_KEY;
/// Under a key of its own, a probe can never make compaction drop a document.
pub(super) const PROBE_KEY: &[u8] = b"probe";
const SEGMENT_PREFIX: &[u8] = b"segment/";
pub(super) const LARGEST_DOCUMENT_BYTES: usize = 8 << 20;
const FIRST_WINDOW: i64 = 32;
/// Side state is flushed after this much, so that the producer holds a copy of no more.
const SIDE_STATE_AT_ONCE_BYTES: usize = 512 << 10;

/// Side state, which lies in the slot's partition under keys of its own. `None` removes a key.
pub(crate) type SideChanges = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// A log with one partition and one transactional id for each slot.
#[async_trait]
pub(crate) trait TransactionalLog: Send + Sync {
    type Producer: LogProducer;

    /// Fences the slot's earlier producers, and settles their transactions.
    async fn initialise(&self, slot: Slot) -> Result<(Self::Producer, Option<Box<dyn SideKeeper>>), Problem>;

    /// From the slot's oldest offset to its last stable one.
    async fn stable_range(&self, slot: Slot) -> Result<Range<i64>, Problem>;

    /// The last committed value under `key` within `offsets`. Waits until all of them are stable.
    async fn last_value(&self, slot: Slot, key: &'static [u8], offsets: Range<i64>)
    -> Result<Option<Vec<u8>>, Problem>;

    /// The same for each key that starts with `prefix`. A key whose last record is a tombstone is left out.
    async fn last_values(
        &self,
        slot: Slot,
        prefix: &'static [u8],
        offsets: Range<i64>,
    ) -> Result<BTreeMap<Vec<u8>, Vec<u8>>, Problem>;
}

/// One slot's transactional producer. Its methods mean what those of a [`SinkWriter`] do.
pub(crate) trait LogProducer: Send + 'static {
    fn room(&mut self) -> Result<Room, WriteError>;

    fn batch_terms(&mut self, lane: &Partition) -> Option<BatchTerms>;

    fn write(&mut self, lane: &Partition, parcel: Parcel<'_>) -> Result<(), WriteError>;

    fn seal(&mut self) -> (Box<dyn Transaction>, Option<Box<dyn TargetGuard>>);
}

/// Looks at a transaction's targets, once its output has been `flushed` or has failed to be.
#[async_trait]
pub(crate) trait TargetGuard: Send {
    async fn check(
        self: Box<Self>,
        ids: BTreeMap<String, String>,
        flushed: Result<(), WriteError>,
        transaction: &mut dyn Transaction,
    ) -> Result<(), WriteError>;
}

/// Side state that depends on where the broker has put the output.
#[async_trait]
pub(crate) trait SideKeeper: Send {
    /// What its keys start with.
    fn prefix(&self) -> &'static [u8];

    /// Takes back that state, and the document that was committed last.
    fn restore(&mut self, values: BTreeMap<Vec<u8>, Vec<u8>>, document: Option<&[u8]>);

    /// Takes another state in place of the restored one, which the next changes remove.
    fn inherit(&mut self, inherited: InheritedState);

    /// What makes that state match `document`. All output has been acknowledged.
    async fn changes(&mut self, document: &[u8]) -> Result<SideChanges, Problem>;

    fn committed(&self);
}

pub(crate) async fn look(log: &impl TransactionalLog, slot: Slot) -> Result<Option<Vec<u8>>, Problem> {
    newest_document(log, slot, log.stable_range(slot).await?).await
}

pub(crate) async fn open(log: &impl TransactionalLog, slot: Slot) -> Result<Opened, Problem> {
    #[cfg(test)]
    let seen = if Flaw::ReadsBeforeFencing.is_planted() { look(log, slot).await? } else { None };
    let (mut producer, mut keeper) = log.initialise(slot).await?;
    let (mut transaction, _) = producer.seal();
    transaction.begin()?;
    // The fenced producer's last commit may not be stable yet. The probe lands after it, so reading up to the probe sees it.
    let probe = transaction.append(PROBE_KEY, Vec::new()).await?;
    #[cfg(test)]
    let probe = if Flaw::RestoresFromStableOffset.is_planted() { log.stable_range(slot).await?.end } else { probe };
    let oldest = log.stable_range(slot).await?.start;
    let document = newest_document(log, slot, oldest..probe).await?;
    #[cfg(test)]
    let document = seen.or(document);
    if let Some(keeper) = &mut keeper {
        let prefix = keeper.prefix();
        keeper.restore(log.last_values(slot, prefix, oldest..probe).await?, document.as_deref());
    }
    let committer = Arc::new(Mutex::new(Committer { keeper, obsolete: Vec::new() }));
    Ok(Opened { document, lost: Vec::new(), writer: Box::new(Writer { producer, committer }) })
}

pub(super) fn segment_name(key: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(key.strip_prefix(SEGMENT_PREFIX)?).into_owned())
}

fn segment_key(name: &str) -> Vec<u8> {
    [SEGMENT_PREFIX, name.as_bytes()].concat()
}

async fn newest_document(
    log: &impl TransactionalLog,
    slot: Slot,
    mut unread: Range<i64>,
) -> Result<Option<Vec<u8>>, Problem> {
    let mut window = FIRST_WINDOW;
    while !unread.is_empty() {
        let from = unread.end.saturating_sub(window).max(unread.start);
        if let Some(document) = log.last_value(slot, DOCUMENT_KEY, from..unread.end).await? {
            return Ok(Some(document));
        }
        unread.end = from;
        window = window.saturating_mul(8);
    }
    Ok(None)
}

struct Writer<Producer> {
    producer: Producer,
    committer: Arc<Mutex<Committer>>,
}

impl<Producer: LogProducer> SinkWriter for Writer<Producer> {
    fn room(&mut self) -> Result<Room, WriteError> {
        self.producer.room()
    }

    fn batch_terms(&mut self, lane: &Partition) -> Option<BatchTerms> {
        self.producer.batch_terms(lane)
    }

    fn write(&mut self, lane: &Partition, parcel: Parcel<'_>) -> Result<(), WriteError> {
        self.producer.write(lane, parcel)
    }

    fn seal(&mut self) -> Sealed {
        let ((mut transaction, guard), committer) = (self.producer.seal(), Arc::clone(&self.committer));
        Sealed::new(move |with| async move { committer.lock().await.commit(transaction.as_mut(), guard, with).await })
    }
}

struct Committer {
    keeper: Option<Box<dyn SideKeeper>>,
    /// The segments that the last commit has let go. They are removed in this one: if a stray EndTxn had ended that early,
    /// the document before it would name segments that are gone.
    obsolete: Vec<String>,
}

impl Committer {
    async fn commit(
        &mut self,
        transaction: &mut dyn Transaction,
        guard: Option<Box<dyn TargetGuard>>,
        with: Commit,
    ) -> CommitOutcome {
        if with.document.len() > LARGEST_DOCUMENT_BYTES {
            return CommitOutcome::too_large(LARGEST_DOCUMENT_BYTES);
        }
        if let Err(error) = self.complete(transaction, guard, with).await {
            let (problem, refusal) = error.into_failure();
            return CommitOutcome::NotCommitted(problem, refusal);
        }
        let answer = match transaction.commit().await {
            Ok(answer) => answer,
            Err(problem) => return CommitOutcome::Unknown(problem),
        };
        self.keeper.iter().for_each(|keeper| keeper.committed());
        match answer {
            Answer::Late => CommitOutcome::CommittedButClosed(Problem::new(
                ProblemReason::Retrying,
                "the commit was answered late; the shard reopens, so that a repeat of the request cannot end the next transaction",
            )),
            Answer::AtOnce => {
                transaction.begin().map_or_else(CommitOutcome::CommittedButClosed, |()| CommitOutcome::Committed)
            }
        }
    }

    /// The document goes last. If a stray EndTxn ends this transaction early, output can be repeated but not lost.
    async fn complete(
        &mut self,
        transaction: &mut dyn Transaction,
        guard: Option<Box<dyn TargetGuard>>,
        Commit { document, segments, target_ids, inherited }: Commit,
    ) -> Result<(), WriteError> {
        let flushed = transaction.flush().await;
        match guard {
            Some(guard) => guard.check(target_ids, flushed, transaction).await?,
            None => flushed?,
        }
        if let Some((keeper, inherited)) = self.keeper.as_mut().zip(inherited) {
            keeper.inherit(inherited);
        }
        let kept = match &mut self.keeper {
            Some(keeper) => keeper.changes(&document).await?,
            None => SideChanges::new(),
        };
        let removed = std::mem::replace(&mut self.obsolete, segments.obsolete).into_iter().map(|name| (name, None));
        let added = segments.added.into_iter().map(|(name, bytes)| (name, Some(bytes.to_vec())));
        let mut unflushed_bytes = 0;
        for (key, value) in removed.chain(added).map(|(name, value)| (segment_key(&name), value)).chain(kept) {
            unflushed_bytes += value.as_ref().map_or(0, Vec::len);
            transaction.put(key, value)?;
            if unflushed_bytes >= SIDE_STATE_AT_ONCE_BYTES {
                unflushed_bytes = 0;
                transaction.flush().await?;
            }
        }
        Ok(transaction.append(DOCUMENT_KEY, document).await.map(drop)?)
    }
}
