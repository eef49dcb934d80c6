//! An object store with conditional writes, and a writer around the real commit protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::Mutex;

use super::network::Link;
use super::oracle::Item;
use super::source::items_of;
use super::world::World;
use crate::connectors::s3::protocol::{Committer, PendingFile, SlotKeys, Takeover};
use crate::connectors::s3::store::{ObjectStore, Version};
use crate::connectors::s3::table_protocol::Append;
use crate::model::{Partition, Problem, ShardId, SinkState, Slot};
use crate::ports::{CommitOutcome, Opened, Parcel, Room, Sealed, SinkWriter, WriteError};

const PUBLISHED: &str = "out/";

#[derive(Default)]
pub(super) struct Store {
    /// Each with its version.
    objects: BTreeMap<String, (Bytes, u64)>,
    versions: u64,
    /// The final names that a manifest has listed, and the staged keys of those not yet published.
    decided: BTreeSet<String>,
    pub(super) pending: BTreeMap<String, String>,
    /// The latest checkpoint in each manifest.
    documents: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Manifest<'a> {
    pending: Vec<PendingFile>,
    #[serde(default)]
    appends: Vec<Append>,
    #[serde(borrow)]
    document: Option<&'a RawValue>,
}

fn items(file: &[u8]) -> Vec<Item> {
    serde_json::from_slice(file).unwrap_or_default()
}

impl Store {
    /// Within a directory, key order is the order of writing.
    pub(super) fn visible(&self) -> Vec<Item> {
        self.objects
            .iter()
            .filter(|(key, _)| key.starts_with(PUBLISHED))
            .flat_map(|(_, (file, _))| items(file))
            .collect()
    }

    pub(super) fn items_at(&self, key: &str) -> Vec<Item> {
        self.objects.get(key).map(|(file, _)| items(file)).unwrap_or_default()
    }

    pub(super) fn put_items(&mut self, key: &str, items: &[Item]) {
        self.put(key, serde_json::to_vec(items).unwrap_or_default().into());
    }

    fn put(&mut self, key: &str, body: Bytes) -> String {
        // As an ETag does, a version depends only on the content.
        let unchanged = self.objects.get(key).filter(|(stored, _)| *stored == body).map(|(_, version)| *version);
        self.versions += 1;
        let version = unchanged.unwrap_or(self.versions);
        self.objects.insert(key.to_owned(), (body, version));
        version.to_string()
    }
}

impl World {
    fn put_if(&mut self, key: &str, body: &Bytes, expected: &Version) -> Option<String> {
        let version = self.store.objects.get(key).map(|(_, version)| version.to_string());
        if version != *expected {
            return None;
        }
        let shard = key.split('/').nth(1).and_then(|slot| slot.parse().ok()).map(ShardId);
        if let (Some(shard), Ok(Manifest { pending, appends, document: Some(document) })) =
            (shard, serde_json::from_slice(body))
            && self.store.documents.insert(key.to_owned(), document.get().to_owned()).as_deref() != Some(document.get())
        {
            let mut output = Vec::new();
            for PendingFile { name, staged } in pending {
                output.extend(self.store.items_at(&staged));
                self.store.decided.insert(name.clone());
                self.store.pending.insert(name, staged);
            }
            for file in appends.iter().flat_map(|append| &append.files) {
                if self.store.decided.insert(file.location.clone()) {
                    output.extend(self.store.items_at(&file.location));
                    self.store.pending.insert(file.location.clone(), file.location.clone());
                }
            }
            self.oracle.committed(shard, &output, Some(document.get().as_bytes()));
            self.note("commit", (shard, output));
        }
        Some(self.store.put(key, body.clone()))
    }

    fn publish(&mut self, staged: &str, name: &str) -> bool {
        let Some((file, _)) = self.store.objects.get(staged).cloned() else { return false };
        if !self.store.decided.contains(name) || self.store.objects.get(name).is_some_and(|(stored, _)| *stored != file)
        {
            self.oracle.fail(format!("{name} is published without a commit, or a second time with other bytes"));
        }
        let directory = &name[..name.rfind('/').map_or(0, |slash| slash + 1)];
        if self.store.pending.remove(name).is_some()
            && let Some(earlier) =
                self.store.pending.keys().find(|other| other.starts_with(directory) && other.as_str() < name)
        {
            self.oracle.fail(format!("{name} is published before {earlier}"));
        }
        self.store.put(name, file);
        true
    }

    fn delete(&mut self, key: &str) {
        if self.store.pending.values().any(|staged| staged == key) {
            self.oracle.fail(format!("{key} is lost: it was committed, and deleted before it was published"));
        }
        self.store.objects.remove(key);
    }
}

pub(super) struct Client(pub(super) Link);

#[async_trait]
impl ObjectStore for Client {
    async fn get(&self, key: &str) -> Result<Option<(Bytes, String)>, Problem> {
        let key = key.to_owned();
        self.0
            .call(move |world| world.store.objects.get(&key).map(|(body, version)| (body.clone(), version.to_string())))
            .await
    }

    async fn put_if(&self, key: &str, body: Bytes, expected: &Version) -> Result<Option<String>, Problem> {
        let (key, expected) = (key.to_owned(), expected.clone());
        self.0.call(move |world| world.put_if(&key, &body, &expected)).await
    }

    async fn exists(&self, key: &str) -> Result<bool, Problem> {
        Ok(self.get(key).await?.is_some())
    }

    async fn publish(&self, staged: &str, name: &str) -> Result<bool, Problem> {
        let (staged, name) = (staged.to_owned(), name.to_owned());
        self.0.call(move |world| world.publish(&staged, &name)).await
    }

    async fn delete(&self, key: &str) -> Result<(), Problem> {
        let key = key.to_owned();
        self.0.call(move |world| world.delete(&key)).await
    }

    async fn sweep(&self, prefix: &str, before: &str) -> Result<(), Problem> {
        let keys = prefix.to_owned()..before.to_owned();
        let listed = self
            .0
            .call(move |world| Vec::from_iter(world.store.objects.range(keys.clone()).map(|(key, _)| key.clone())));
        for key in listed.await? {
            self.delete(&key).await?;
        }
        Ok(())
    }
}

pub(super) fn keys(slot: Slot) -> SlotKeys {
    SlotKeys::new("state/", slot)
}

pub(super) async fn open(link: &Link, slot: Slot) -> Result<Opened, Problem> {
    let Takeover { committer, document, lost } =
        Committer::take_over(Arc::new(Client(link.clone())), keys(slot)).await?;
    let stager = Arc::new(Mutex::new(Stager { committer, epoch: 0, begun: 0 }));
    Ok(Opened { document, lost, writer: Box::new(Writer { link: link.clone(), stager, files: BTreeMap::new() }) })
}

/// By partition, each of which has a directory.
type Files = BTreeMap<usize, Vec<Item>>;

struct Writer {
    link: Link,
    stager: Arc<Mutex<Stager>>,
    files: Files,
}

struct Stager {
    committer: Committer<Client>,
    epoch: u64,
    begun: u64,
}

#[async_trait]
impl SinkWriter for Writer {
    async fn claimed(&mut self, epoch: u64, _state: &SinkState) {
        let stager = &mut *self.stager.lock().await;
        stager.epoch = epoch;
        let _ = stager.committer.keys.sweep(stager.committer.store.as_ref(), epoch).await;
    }

    fn room(&mut self) -> Result<Room, WriteError> {
        Ok(Room::Free)
    }

    fn write(&mut self, lane: &Partition, parcel: Parcel<'_>) -> Result<(), WriteError> {
        if self.stager.try_lock().is_err() {
            self.link.sim.world().note("write during a commit", lane);
        }
        items_of(parcel)?.into_iter().for_each(|item| self.files.entry(item.0).or_default().push(item));
        Ok(())
    }

    fn seal(&mut self) -> Sealed {
        let (stager, files) = (Arc::clone(&self.stager), std::mem::take(&mut self.files));
        Sealed::new(move |commit| async move { stager.lock().await.commit(files, &commit.document).await })
    }
}

impl Stager {
    async fn commit(&mut self, written: Files, document: &[u8]) -> CommitOutcome {
        let (store, mut files) = (Arc::clone(&self.committer.store), Vec::new());
        for items in written.values().flat_map(|items| items.chunks(items.len().div_ceil(2))) {
            let partition = items[0].0;
            self.begun += 1;
            let number = format!("{:04}-{}", self.begun, store.0.sim.world().dice.u32(..));
            let name = format!("{PUBLISHED}{partition}/{:04}-{number}", self.epoch);
            let file = PendingFile { name, staged: self.committer.keys.staging(self.epoch) + &number };
            let (key, items) = (file.staged.clone(), items.to_vec());
            if let Err(problem) = store.0.call(move |world| world.store.put_items(&key, &items)).await {
                return CommitOutcome::NotCommitted(problem, None);
            }
            files.push(file);
        }
        store.0.sim.world().dice.shuffle(&mut files);
        self.committer.commit(files, document).await
    }
}
