//! The last step of a commit to tables. The slot's manifest has decided; each table is then appended to, once.
//!
//! The request that appends also sets the shard's mark in the table, and holds only if nothing has been added since the
//! table was loaded. So a table whose mark is that commit's, or a later one's, has its files, and no other table has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::super::protocol::{Committer, Manifest, PendingFile, SlotKeys, Takeover};
pub(crate) use super::data_file::TableFile;
use crate::connectors::s3::store::ObjectStore;
use crate::model::{Checkpoint, Origin, Problem, ProblemReason, ShardId, Stored};
use crate::ports::CommitOutcome;

/// Other shards and other engines commit to the same table.
const MOST_ATTEMPTS: u32 = 12;
const CONCURRENT_TABLES: usize = 8;
/// Stands between a table's uuid and what tells one of its rollbacks from another.
pub(super) const ROLLBACK_SIGN: char = '~';

/// Names one commit of a shard.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) epoch: u64,
    pub(crate) number: u64,
    /// The origin's nonce. A later origin's is greater.
    pub(crate) origin: String,
}

impl Mark {
    fn position(&self) -> (u64, u64) {
        (self.epoch, self.number)
    }

    fn is_after(&self, last: &Checkpoint) -> bool {
        self.position() > (last.epoch, last.checkpoint_id)
    }
}

/// One commit's files for one table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Append {
    pub(crate) table: String,
    /// The id that the table had when they were written.
    pub(crate) table_id: String,
    pub(crate) mark: Mark,
    /// The shard's latest rewind or reset by then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rewind: Option<String>,
    pub(crate) files: Vec<TableFile>,
}

impl Append {
    fn uuid(&self) -> &str {
        uuid_of(&self.table_id)
    }
}

/// One for each table, whatever names it goes by.
fn merged(appends: Vec<Append>) -> impl Iterator<Item = Append> {
    let mut by_uuid = BTreeMap::<String, Append>::new();
    for mut append in appends {
        let files = std::mem::take(&mut append.files);
        by_uuid.entry(append.uuid().to_owned()).or_insert(append).files.extend(files);
    }
    by_uuid.into_values()
}

/// A table as it was loaded.
pub(crate) struct Head<Base> {
    pub(crate) id: String,
    /// The shard's.
    pub(crate) mark: Option<Mark>,
    pub(crate) base: Base,
}

#[async_trait]
pub(crate) trait Catalog: Send + Sync + 'static {
    /// What an append builds on.
    type Base: Send + Sync;
    /// While it is held, nothing else in this process commits to the table.
    type Turn: Send;

    /// Waits for a while first, unless this is attempt 0.
    async fn turn(&self, table: &str, attempt: u32) -> Self::Turn;

    async fn head(&self, table: &str, shard: ShardId) -> Result<Option<Head<Self::Base>>, Problem>;

    /// The locations of those that do not exist, or whose partition spec does not.
    async fn missing(&self, base: &Self::Base, files: &[TableFile]) -> Result<Vec<String>, Problem>;

    /// Adds the files and sets the mark, if the table is still at `base`. An error does not say that it has not.
    async fn append(&self, base: &Self::Base, shard: ShardId, append: &Append) -> Result<(), Problem>;
}

/// Why a table lacks committed files.
#[derive(Clone, Debug)]
pub(crate) struct Obstacle {
    pub(crate) problem: Problem,
    /// Those of them that have been deleted.
    pub(crate) lost: Vec<String>,
}

impl From<Problem> for Obstacle {
    fn from(problem: Problem) -> Self {
        Self { problem, lost: Vec::new() }
    }
}

/// By table.
pub(crate) type Obstacles = BTreeMap<String, Obstacle>;

pub(super) fn uuid_of(table_id: &str) -> &str {
    table_id.split(ROLLBACK_SIGN).next().unwrap_or_default()
}

/// Only a `Reset` lets a pipeline write over the marks of another origin, and only over those of an earlier one.
pub(super) fn require_own_mark(table: &str, mark: &Mark, (nonce, was_reset): (&str, bool)) -> Result<(), Problem> {
    if mark.origin == nonce || (was_reset && mark.origin.as_str() < nonce) {
        return Ok(());
    }
    let message = format!(
        "table {table} has been written by a pipeline with this id and other checkpoints. Point spec.sink.iceberg.store at those. Or, to add to the table regardless, give this Pipeline another id"
    );
    Err(Problem::new(ProblemReason::RequestRefused, message))
}

/// Appends one shard's committed files. It needs no fence, so any process may.
pub(crate) struct Publisher<C> {
    catalog: Arc<C>,
    shard: ShardId,
    /// The origin's nonce.
    origin: String,
    was_reset: bool,
}

impl<C: Catalog> Publisher<C> {
    pub(crate) fn new(catalog: Arc<C>, shard: ShardId, origin: &Origin) -> Self {
        Self { catalog, shard, origin: origin.nonce.clone(), was_reset: origin.was_reset() }
    }

    /// Before a reshard to so many `shards`. A slot that stays carries its files on, and one that goes must have none left.
    pub(crate) async fn prepare_for(
        &self,
        shards: Option<u16>,
        store: &impl ObjectStore,
        keys: &SlotKeys,
    ) -> Result<(), Problem> {
        if shards.is_some_and(|shards| self.shard.0 < shards) {
            return Ok(());
        }
        let stored = store.get(&keys.manifest()).await?.and_then(|(bytes, _)| Manifest::decode(&bytes).ok());
        let Manifest { mut appends, document, .. } = stored.unwrap_or_default();
        let last = document.and_then(|document| Checkpoint::deserialize(document).ok()).unwrap_or_default();
        self.publish(&mut appends, &last).await.into_values().next().map_or(Ok(()), |obstacle| Err(obstacle.problem))
    }

    /// Leaves the appends that could not be made. A table that refuses one holds up only its own.
    async fn publish(&self, appends: &mut Vec<Append>, last: &Checkpoint) -> Obstacles {
        // Not by name: some catalogs take `Orders` and `orders` for one table, which has one mark.
        let uuids = BTreeSet::from_iter(appends.iter().map(|append| append.uuid().to_owned()));
        let in_order = async |uuid: String| {
            for (index, append) in appends.iter().enumerate().filter(|(_, append)| append.uuid() == uuid) {
                if let Err(obstacle) = self.settle(append, last).await {
                    return Some((uuid, (index, obstacle)));
                }
            }
            None
        };
        let tries = Vec::from_iter(uuids.into_iter().map(in_order));
        let outcomes: Vec<_> = stream::iter(tries).buffered(CONCURRENT_TABLES).collect().await;
        let (stuck, mut indexes) = (BTreeMap::from_iter(outcomes.into_iter().flatten()), 0..);
        appends
            .retain(|append| indexes.next() >= Some(stuck.get(append.uuid()).map_or(usize::MAX, |(first, _)| *first)));
        appends.iter().filter_map(|append| Some((append.table.clone(), stuck.get(append.uuid())?.1.clone()))).collect()
    }

    async fn settle(&self, append: &Append, last: &Checkpoint) -> Result<(), Obstacle> {
        let Self { catalog, shard, .. } = self;
        let (mut failure, mut lost) = (None::<Problem>, Vec::new());
        for attempt in 0..MOST_ATTEMPTS {
            let _turn = catalog.turn(&append.table, if failure.is_some() { attempt } else { 0 }).await;
            let head = catalog.head(&append.table, *shard).await?;
            #[cfg(test)]
            let head = head.map(|head| match crate::flaw::Flaw::RetriesBlindly.is_planted() && failure.is_some() {
                true => Head { mark: None, ..head },
                false => head,
            });
            let Some(base) = self.base_if_due(append, head, last)? else { return Ok(()) };
            // Only now is it sure that they have not gone by being appended, compacted and expired.
            if !lost.is_empty() {
                let message = format!(
                    "{} or its partition spec was deleted before it was appended to table {}",
                    lost[0], append.table
                );
                return Err(Obstacle { problem: Problem::new(ProblemReason::Retrying, message), lost });
            }
            if let Some(problem) =
                failure.take().filter(|problem| problem.reason != ProblemReason::Retrying && attempt > 1)
            {
                return Err(problem.into());
            }
            lost = catalog.missing(&base, &append.files).await?;
            if lost.is_empty() {
                failure = catalog.append(&base, *shard, append).await.err();
            }
        }
        let unseen =
            || Problem::new(ProblemReason::Retrying, format!("table {} does not show what was appended", append.table));
        Err(failure.unwrap_or_else(unseen).into())
    }

    /// `None` if the table has the files, or if they are of no use any more.
    fn base_if_due(
        &self,
        append: &Append,
        head: Option<Head<C::Base>>,
        last: &Checkpoint,
    ) -> Result<Option<C::Base>, Problem> {
        let Append { table, table_id, mark: own, .. } = append;
        let head = head.filter(|head| uuid_of(&head.id) == uuid_of(table_id));
        match head.as_ref().and_then(|head| head.mark.as_ref()) {
            Some(mark) if mark.origin != own.origin => require_own_mark(table, mark, (&own.origin, self.was_reset))?,
            Some(mark) if mark.is_after(last) => {
                let message =
                    format!("table {table} has a later commit of shard {} than this writer knows", self.shard);
                return Err(Problem::new(ProblemReason::Retrying, message));
            }
            Some(mark) if mark.position() >= own.position() => return Ok(None),
            _ => {}
        }
        if head.as_ref().is_some_and(|head| head.id == *table_id) {
            return Ok(head.map(|head| head.base));
        }
        // The checkpoint names the table as it was until a person has answered for the change.
        if last.targets.as_ref().and_then(|targets| targets.get(table)).is_some_and(|target| target.id == *table_id) {
            return Err(Problem::new(
                ProblemReason::Retrying,
                format!("table {table} has been dropped or rolled back"),
            ));
        }
        // After a rollback they are still wanted, unless their records are being read again.
        Ok(head.filter(|_| last.rewinds.last() == append.rewind.as_ref()).map(|head| head.base))
    }

    /// Whether a table shows that the checkpoint is an old one. Once the shard is claimed, none can show that any more.
    async fn has_passed(&self, last: &Checkpoint) -> Result<bool, Problem> {
        let tables = last.targets.iter().flat_map(|targets| targets.keys());
        let loads = Vec::from_iter(tables.map(|table| self.catalog.head(table, self.shard)));
        let heads: Vec<_> = stream::iter(loads).buffered(CONCURRENT_TABLES).collect().await;
        // A fault of one table's must not hold up the others.
        let is_the_catalogs =
            |problem: &&Problem| matches!(problem.reason, ProblemReason::Unreachable | ProblemReason::LoginRefused);
        if let Some(problem) = heads.iter().filter_map(|head| head.as_ref().err()).find(is_the_catalogs) {
            return Err(problem.clone());
        }
        let mut marks = heads.into_iter().filter_map(|head| head.ok()??.mark);
        Ok(marks.any(|mark| mark.origin == self.origin && mark.is_after(last)))
    }
}

/// A shard's committer, which carries what its tables lack from one commit to the next.
pub(crate) struct TableCommitter<Store, C> {
    pub(crate) committer: Committer<Store>,
    publisher: Publisher<C>,
    /// The slot's. `None` while there is none, and from when a write's outcome is open: the appends may not be committed then.
    last: Option<Checkpoint>,
    pub(crate) obstacles: Obstacles,
}

impl<Store: ObjectStore, C: Catalog> TableCommitter<Store, C> {
    /// Also gives the slot's document, and the committed files that are lost.
    pub(crate) async fn new(
        takeover: Takeover<Store>,
        publisher: Publisher<C>,
    ) -> Result<(Self, Option<Vec<u8>>, Vec<String>), Problem> {
        let Takeover { committer, document, mut lost } = takeover;
        let last = document.as_deref().and_then(|document| Checkpoint::decode(document).ok());
        let mut this = Self { committer, publisher, last, obstacles: Obstacles::new() };
        if let Some(last) = &this.last
            && this.publisher.has_passed(last).await?
        {
            // Either another writer has taken over since the fence, which this write shows, or the checkpoint is lost.
            this.committer.rewrite().await?;
            return Ok((Self { last: None, ..this }, None, lost));
        }
        if lost.is_empty() {
            this.publish().await?;
        }
        lost.extend(this.obstacles.values().flat_map(|obstacle| obstacle.lost.clone()));
        if this.obstacles.values().any(|obstacle| !obstacle.lost.is_empty()) {
            this.committer.rewrite().await?;
        }
        Ok((this, document, lost))
    }

    /// Commits `document` together with `files` and the `appends`, whose marks it sets.
    pub(crate) async fn commit(
        &mut self,
        files: Vec<PendingFile>,
        appends: Vec<Append>,
        document: &[u8],
    ) -> CommitOutcome {
        let next = match Checkpoint::decode(document) {
            Ok(next) => next,
            Err(cause) => {
                return CommitOutcome::NotCommitted(
                    Problem::new(ProblemReason::InvalidSpec, format!("the checkpoint: {cause}")),
                    None,
                );
            }
        };
        if self.last.take().is_some_and(|last| next.skipped.lost_files > last.skipped.lost_files) {
            self.give_up_lost_files();
        }
        let mark = Mark { epoch: next.epoch, number: next.checkpoint_id, origin: self.publisher.origin.clone() };
        let written = Vec::from_iter(appends.iter().map(|append| append.table.clone()));
        let marked = |append| Append { mark: mark.clone(), rewind: next.rewinds.last().cloned(), ..append };
        self.committer.appends.extend(merged(appends).map(marked));
        let outcome = self.committer.commit(files, document).await;
        if outcome != CommitOutcome::Committed {
            return outcome;
        }
        self.last = Some(next);
        let failure = self.publish().await.err();
        // A shard that had reached its end would otherwise finish. Once it has reopened, it knows what is unpublished.
        let refusal = written.iter().find_map(|table| Some(self.obstacles.get(table)?.problem.clone()));
        failure.or(refusal).map_or(CommitOutcome::Committed, CommitOutcome::CommittedButClosed)
    }

    /// Appends what it can. After an error, the committer is of no more use.
    pub(crate) async fn publish(&mut self) -> Result<(), Problem> {
        let (Some(last), before) = (self.last.take(), self.committer.appends.len()) else { return Ok(()) };
        self.obstacles = self.publisher.publish(&mut self.committer.appends, &last).await;
        if self.committer.appends.len() < before {
            self.committer.rewrite().await?;
        }
        self.last = Some(last);
        Ok(())
    }

    fn give_up_lost_files(&mut self) {
        let lost = BTreeSet::from_iter(self.obstacles.values().flat_map(|obstacle| &obstacle.lost));
        self.committer.appends.retain_mut(|append| {
            append.files.retain(|file| !lost.contains(&file.location));
            !append.files.is_empty()
        });
    }
}
