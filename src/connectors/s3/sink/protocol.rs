//! The commit protocol: one conditional write of a manifest decides, and publishing follows from it.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::super::group_history::GROUPS_DIRECTORY;
use super::super::store::{LARGEST_STATE_BYTES, ObjectStore, Version};
use super::table::protocol::Append;
#[cfg(test)]
use crate::flaw::Flaw;
use crate::model::{Problem, ProblemReason, Slot, Stored};
use crate::ports::CommitOutcome;

/// The manifest's name in a slot's directory.
pub(crate) const MANIFEST_NAME: &str = "manifest";
const MANIFEST_OVERHEAD_BYTES: usize = 128;
const WRITE_TRIES: usize = 2;
const CONCURRENT_DIRECTORIES: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// Differs in every write, so that a writer can tell its own from any other's.
    nonce: String,
    /// Committed, and perhaps not yet published.
    pub(crate) pending: Vec<PendingFile>,
    /// Committed, and perhaps not yet in their tables. Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) appends: Vec<Append>,
    pub(crate) document: Option<Value>,
}

impl Stored for Manifest {
    const VERSION: u64 = 2;

    fn version(&self) -> u64 {
        if self.appends.is_empty() { 1 } else { 2 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct PendingFile {
    pub(crate) name: String,
    pub(crate) staged: String,
}

pub(crate) fn nonce() -> String {
    uuid::Uuid::new_v4().simple().to_string().split_off(20)
}

/// One slot's keys. None has a data extension, so no reader's glob matches it.
pub(crate) struct SlotKeys(String);

impl SlotKeys {
    pub(crate) fn new(state_prefix: &str, slot: Slot) -> Self {
        Self(format!("{state_prefix}{slot}/"))
    }

    pub(super) fn manifest(&self) -> String {
        format!("{}{MANIFEST_NAME}", self.0)
    }

    pub(super) fn segment(&self, name: &str) -> String {
        format!("{}segments/{name}", self.0)
    }

    /// What the keys of an epoch's staged files start with. A lower epoch's sort before it.
    pub(crate) fn staging(&self, epoch: u64) -> String {
        format!("{}staged/{epoch:020}-", self.0)
    }

    /// Deletes what lower epochs staged. Call it only once `epoch` has been claimed, which leaves none of that pending.
    pub(crate) async fn sweep(&self, store: &impl ObjectStore, epoch: u64) -> Result<(), Problem> {
        store.sweep(&format!("{}staged/", self.0), &self.staging(epoch)).await
    }
}

/// Whether a key, given from a pipeline's directory on, is of state that a restart needs.
pub(super) fn is_lasting_state(key: &str) -> bool {
    !key.contains("/staged/") && !key.starts_with("probe-") && !key.starts_with(GROUPS_DIRECTORY)
}

/// A manifest that cannot be read is handed on as the document, which then cannot be read either, for the same cause.
fn parse(bytes: &[u8]) -> Result<Manifest, Vec<u8>> {
    Manifest::decode(bytes).map_err(|_| bytes.to_vec())
}

fn document_of(manifest: &Manifest) -> Option<Vec<u8>> {
    manifest.document.as_ref().map(|document| document.to_string().into_bytes())
}

pub(crate) async fn look(store: &impl ObjectStore, keys: &SlotKeys) -> Result<Option<Vec<u8>>, Problem> {
    Ok(store
        .get(&keys.manifest())
        .await?
        .and_then(|(bytes, _)| parse(&bytes).map_or_else(Some, |manifest| document_of(&manifest))))
}

/// The one writer whose next write of the manifest can succeed.
pub(crate) struct Committer<Store> {
    pub(crate) store: Arc<Store>,
    pub(crate) keys: Arc<SlotKeys>,
    version: Version,
    /// Of the manifest at that version.
    nonce: Option<String>,
    document: Option<Value>,
    /// Each write of the manifest has these.
    pub(super) appends: Vec<Append>,
}

pub(crate) struct Takeover<Store> {
    pub(crate) committer: Committer<Store>,
    pub(crate) document: Option<Vec<u8>>,
    /// Committed files that are neither staged nor published.
    pub(crate) lost: Vec<String>,
}

impl<Store: ObjectStore> Committer<Store> {
    /// Fences the last writer by rewriting its manifest, then publishes what it left pending.
    pub(crate) async fn take_over(store: Arc<Store>, keys: SlotKeys) -> Result<Takeover<Store>, Problem> {
        let (bytes, version) = store.get(&keys.manifest()).await?.unzip();
        let mut committer =
            Self { store, keys: Arc::new(keys), version, nonce: None, document: None, appends: Vec::new() };
        let manifest = match bytes.map(|bytes| parse(&bytes)).transpose() {
            Ok(manifest) => manifest.unwrap_or_default(),
            Err(damaged) => return Ok(Takeover { committer, document: Some(damaged), lost: Vec::new() }),
        };
        committer.appends.clone_from(&manifest.appends);
        committer.write(manifest.pending.clone(), manifest.document.clone()).await?;
        let lost = committer.publish(&manifest.pending).await?;
        Ok(Takeover { committer, document: document_of(&manifest), lost })
    }

    /// Commits `document` together with `files`, which are staged whole.
    pub(crate) async fn commit(&mut self, mut files: Vec<PendingFile>, document: &[u8]) -> CommitOutcome {
        let listed = serde_json::to_vec(&(&files, &self.appends)).map_or(0, |list| list.len());
        if document.len() + listed + MANIFEST_OVERHEAD_BYTES > LARGEST_STATE_BYTES {
            return CommitOutcome::too_large(LARGEST_STATE_BYTES);
        }
        let document = match serde_json::from_slice::<Value>(document) {
            Ok(document) => Some(document),
            Err(error) => {
                return CommitOutcome::NotCommitted(
                    Problem::new(ProblemReason::InvalidSpec, format!("a checkpoint must be JSON: {error}")),
                    None,
                );
            }
        };
        files.sort();
        // After a failure here nothing is deleted: the write may have landed, and a successor may be publishing these files.
        if let Err(problem) = self.write(files.clone(), document.clone()).await {
            #[cfg(test)]
            for file in files.iter().filter(|_| Flaw::FencedWriterDeletes.is_planted()) {
                drop(self.store.delete(&file.staged).await);
            }
            return CommitOutcome::Unknown(problem);
        }
        self.settle(&files, document)
            .await
            .map_or_else(CommitOutcome::CommittedButClosed, |()| CommitOutcome::Committed)
    }

    async fn settle(&mut self, files: &[PendingFile], document: Option<Value>) -> Result<(), Problem> {
        if files.is_empty() {
            return Ok(());
        }
        if let Some(name) = self.publish(files).await?.first() {
            return Err(Problem::new(ProblemReason::Retrying, format!("the staged copy of {name} has gone")));
        }
        self.write(Vec::new(), document).await?;
        let deletions: Vec<_> = files.iter().map(|file| self.store.delete(&file.staged)).collect();
        stream::iter(deletions).buffer_unordered(CONCURRENT_DIRECTORIES).try_collect().await
    }

    /// Writes the last document again, once its files have been published. It fails if another writer has taken over.
    pub(super) async fn rewrite(&mut self) -> Result<(), Problem> {
        self.write(Vec::new(), self.document.clone()).await
    }

    /// After an error, the write may have landed or may land yet.
    async fn write(&mut self, pending: Vec<PendingFile>, document: Option<Value>) -> Result<(), Problem> {
        self.document.clone_from(&document);
        let (key, manifest) =
            (self.keys.manifest(), Manifest { nonce: nonce(), pending, appends: self.appends.clone(), document });
        let mut failure =
            Problem::new(ProblemReason::Retrying, format!("writing {key}: it conflicted with another write"));
        for _ in 0..WRITE_TRIES {
            match self.store.put_if(&key, manifest.encode().into(), &self.version).await {
                Ok(None) => {}
                Err(problem) => failure = problem,
                Ok(written) => {
                    (self.version, self.nonce) = (written, Some(manifest.nonce));
                    return Ok(());
                }
            }
            // A retried write can be refused by its own first try.
            let (bytes, version) = self.store.get(&key).await?.unzip();
            let stored = bytes.and_then(|bytes| parse(&bytes).ok()).map(|stored| stored.nonce);
            if stored.as_ref() == Some(&manifest.nonce) {
                (self.version, self.nonce) = (version, stored);
                return Ok(());
            }
            #[cfg(test)]
            if Flaw::IgnoresATakeover.is_planted() {
                self.version.clone_from(&version);
            }
            // Our own last manifest, written again so that it does not expire, can have another ETag.
            if stored.is_some() && stored == self.nonce {
                self.version = version;
            } else if version != self.version {
                return Err(Problem::new(ProblemReason::Retrying, format!("another writer has taken over {key}")));
            }
        }
        Err(failure)
    }

    /// Gives the names that could not be published. Within a directory, files appear in key order.
    async fn publish(&self, files: &[PendingFile]) -> Result<Vec<String>, Problem> {
        let directory = |file: &PendingFile| file.name.rsplit_once('/').map(|(directory, _)| directory.to_owned());
        let directories: Vec<_> = files
            .chunk_by(|one, next| directory(one) == directory(next))
            .map(|files| self.publish_in_order(files))
            .collect();
        stream::iter(directories).buffered(CONCURRENT_DIRECTORIES).try_concat().await
    }

    async fn publish_in_order(&self, files: &[PendingFile]) -> Result<Vec<String>, Problem> {
        let mut lost = Vec::new();
        for PendingFile { name, staged } in files {
            // The last check is for another writer that has published the file and deleted the staged one meanwhile.
            if !(self.store.exists(name).await?
                || self.store.publish(staged, name).await?
                || self.store.exists(name).await?)
            {
                lost.push(name.clone());
            }
        }
        Ok(lost)
    }
}

/// Checks that the store honours both conditions, without which nothing would fence a writer. False if it refuses an
/// `If-Match` that holds.
pub(super) async fn probe(store: &impl ObjectStore, state_prefix: &str) -> Result<bool, Problem> {
    let key = format!("{state_prefix}probe-{}", nonce());
    let checked = async {
        let unsafe_store = |what: &str| {
            Problem::new(
                ProblemReason::InvalidSpec,
                format!("the sink's store {what}, so it cannot keep records from being doubled"),
            )
        };
        let raced = || Problem::new(ProblemReason::Retrying, "the check of conditional writes was disturbed");
        let first = store.put_if(&key, "first".into(), &None).await?.ok_or_else(raced)?;
        if store.put_if(&key, "second".into(), &None).await?.is_some() {
            return Err(unsafe_store("ignores If-None-Match on writes"));
        }
        if store.put_if(&key, "third".into(), &Some(first.clone())).await?.is_none() {
            return Ok(false);
        }
        if store.put_if(&key, "fourth".into(), &Some(first)).await?.is_some() {
            return Err(unsafe_store("ignores If-Match on writes"));
        }
        Ok(true)
    };
    let (checked, deleted) = (checked.await, store.delete(&key).await);
    checked.and_then(|is_sound| deleted.map(|()| is_sound))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Checkpoint;

    #[test]
    fn a_version_1_manifest_opens_whole() {
        let stored = include_bytes!("../../../../e2e/fixtures/manifest-v1.json");
        let manifest = parse(stored).unwrap();
        assert_eq!(Checkpoint::decode(&document_of(&manifest).unwrap()).unwrap().skipped.tombstones, 2);
        assert_eq!(
            serde_json::from_slice::<Value>(&manifest.encode()).unwrap(),
            serde_json::from_slice::<Value>(stored).unwrap()
        );
    }

    #[test]
    fn a_version_2_manifest_opens_whole() {
        let stored = include_bytes!("../../../../e2e/fixtures/manifest-v2.json");
        let json = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap();
        assert_eq!(json(&parse(stored).unwrap().encode()), json(stored));
    }

    #[test]
    fn staged_keys_sort_by_epoch() {
        let keys = SlotKeys::new("", Slot::Origin);
        assert!(
            format!("{}zzz", keys.staging(9)) < keys.staging(10) && format!("{}0", keys.staging(10)) > keys.staging(10)
        );
    }
}
