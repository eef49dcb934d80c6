//! Waits until a backup has all that a restore asks for, and then pins it.
//!
//! The order matters. A note tells only of what a manifest has committed; what a manifest has committed is published or
//! pending; and a partition's files are published in key order. So the listing, which comes last, has it all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;
use tracing::info;

use super::super::super::bucket::Entry;
use super::super::super::coverage::{NOTE_NAME, Note};
use super::super::super::sink::protocol::{MANIFEST_NAME, Manifest, PendingFile};
use super::super::super::store::ObjectStore;
use super::super::catalog::{Catalog, Trouble, persist, topic_of};
use super::moment::Moment;
use super::{End, Pin, directory_and_name};
use crate::api::{S3SourceSpec, STATE_DIRECTORY, as_directory};
use crate::model::{Notice, Problem, ProblemReason, Stored};

const CONCURRENT_REQUESTS: usize = 4;
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// What the spec asks for, apart from the topics.
#[derive(Clone)]
pub(crate) struct Request {
    until: Option<Timestamp>,
    staging_prefix: Option<String>,
    allows_partial: bool,
    has_globs: bool,
}

impl Request {
    pub(crate) fn of(spec: &S3SourceSpec) -> Option<Self> {
        spec.restore.as_ref().map(|restore| Self {
            until: restore.until,
            staging_prefix: restore.staging_prefix.as_deref().map(as_directory),
            allows_partial: restore.allow_partial.unwrap_or(false),
            has_globs: !(spec.include.is_empty() && spec.exclude.is_empty()),
        })
    }

    /// The origin's bounds. Until there are any, `trouble` shows what is awaited.
    pub(crate) async fn pin(self, catalog: Arc<Catalog>, shards: u16, trouble: Trouble) -> Result<Value, Problem> {
        let pinning = Pinning { request: self, catalog, trouble };
        let pin = pinning.run().await?;
        let files: u64 = pin.ends.values().map(|end| end.files).sum();
        info!("the restore is pinned to {files} files in {} partitions", pin.ends.len());
        Ok(pin.bounds(&pinning.catalog.prefix, shards))
    }
}

struct Pinning {
    request: Request,
    catalog: Arc<Catalog>,
    trouble: Trouble,
}

/// What the backup's notes and manifests say of the chosen topics.
#[derive(Default)]
struct State {
    has_manifests: bool,
    note: Note,
    pending: BTreeSet<PendingFile>,
    damage: Option<String>,
}

impl Pinning {
    async fn run(&self) -> Result<Pin, Problem> {
        let (has_manifests, moment, lacks) = self.await_backup().await;
        if !has_manifests && self.request.staging_prefix.is_some() {
            let message = format!("there is no manifest under restore.stagingPrefix {:?}", self.state_directory());
            return Err(self.catalog.bucket.problem(ProblemReason::SourceEmpty, message));
        }
        let mut pin = Pin { ends: self.list_ends().await, topics: moment.topics, ..Pin::default() };
        let filed: BTreeSet<String> =
            pin.ends.keys().filter_map(|directory| topic_of(&format!("{directory}/")).map(str::to_owned)).collect();
        // A glob says nothing about a topic that has no file.
        pin.topics.retain(|topic, _| !self.request.has_globs || filed.contains(topic));
        let is_absent = |topic: &&String| !filed.contains(*topic) && !pin.topics.contains_key(*topic);
        let absent = self.catalog.topics.iter().flatten().find(is_absent);
        if absent.is_some() || (pin.ends.is_empty() && pin.topics.is_empty()) {
            let why = absent.map(|topic| format!(" for topic {topic}, which restore.topics names")).unwrap_or_default();
            let message = format!("there is nothing to read under prefix {:?}{why}", self.catalog.prefix);
            return Err(self.catalog.bucket.problem(ProblemReason::SourceEmpty, message));
        }

        let ended = moment.ended.describe().map(|how| format!("the backup has ended at its stopAt: {how}"));
        let unnoted = filed.iter().find(|topic| self.request.until.is_some() && !pin.topics.contains_key(*topic));
        let unchecked = match has_manifests {
            true => unnoted.map(|topic| format!("the backup does not say how far in time topic {topic} is complete")),
            false => Some(format!(
                "there is no manifest under {:?} to say how complete the backup is; if it has a stagingPrefix, set restore.stagingPrefix",
                self.state_directory()
            )),
        };
        let notice = |reason: &str, why: String| Notice::new(reason, format!("the restore takes what there is: {why}"));
        pin.notices.extend(lacks.into_iter().chain(ended).map(|why| notice("BackupBehind", why)));
        pin.notices.extend(unchecked.map(|why| notice("BackupUnchecked", why)));
        Ok(pin)
    }

    /// Also gives what the backup lacks, if the spec allows that.
    async fn await_backup(&self) -> (bool, Moment, Vec<String>) {
        let (mut wait, mut awaited) = (FIRST_WAIT, None::<BTreeSet<PendingFile>>);
        loop {
            let State { has_manifests, note, mut pending, damage } = persist(&self.trouble, || self.look()).await;
            // A busy backup always has some file on its way. Those that it commits from here on are not needed.
            pending.retain(|file| awaited.as_ref().is_none_or(|awaited| awaited.contains(file)));
            let pending = persist(&self.trouble, || self.unpublished(&pending)).await;
            let moment = Moment::of(&note, self.request.until);
            let behind = self.request.until.zip(moment.behind.describe());
            let behind = behind.map(|(until, how)| format!("the backup has not reached {until}: {how}"));
            let unpublished = pending.first().map(|PendingFile { name, staged }| {
                format!("the backup has yet to publish {} committed files, such as {name} from {staged}", pending.len())
            });
            awaited = (behind.is_none() && damage.is_none()).then_some(pending);
            let lacks: Vec<String> = [damage, behind, unpublished].into_iter().flatten().collect();
            if lacks.is_empty() || self.request.allows_partial {
                self.trouble.lock().take_if(|problem| problem.reason == ProblemReason::BackupBehind);
                return (has_manifests, moment, lacks);
            }
            let message = format!(
                "{}. The restore waits; to take what there is, make it again with restore.allowPartial",
                lacks.join("; ")
            );
            *self.trouble.lock() = Some(self.catalog.bucket.problem(ProblemReason::BackupBehind, message));
            tokio::time::sleep(wait).await;
            wait = wait.mul_f32(1.25).min(LONGEST_WAIT);
        }
    }

    fn state_directory(&self) -> String {
        self.request.staging_prefix.clone().unwrap_or_else(|| format!("{}{STATE_DIRECTORY}/", self.catalog.prefix))
    }

    async fn look(&self) -> Result<State, Problem> {
        let (bucket, directory) = (&self.catalog.bucket, self.state_directory());
        let (mut notes, mut manifests, mut token) = (Vec::new(), Vec::new(), None);
        loop {
            let page = bucket.list(&directory, None, token).await?;
            for Entry { key, .. } in page.entries {
                let (slot, name) = directory_and_name(&key);
                match (directory_and_name(slot).1.parse::<u16>(), name) {
                    (Ok(_), NOTE_NAME) => notes.push(key),
                    (Ok(_), MANIFEST_NAME) => manifests.push(key),
                    _ => {}
                }
            }
            token = page.next;
            if token.is_none() {
                break;
            }
        }
        let mut state = State { has_manifests: !manifests.is_empty(), ..State::default() };
        let absorb = |note: Note| {
            // Under the prefix itself, a note that names another has been copied there with its files.
            let is_ours = self.request.staging_prefix.is_none() || note.prefix == self.catalog.prefix;
            let is_chosen = |topic: &String| self.catalog.topics.as_ref().is_none_or(|chosen| chosen.contains(topic));
            for (topic, lives) in note.topics.into_iter().filter(|(topic, _)| is_ours && is_chosen(topic)) {
                lives.into_iter().for_each(|life| state.note.absorb(&topic, life));
            }
        };
        let damage = self.read_each(notes, absorb).await?;
        let is_chosen = |file: &PendingFile| {
            let entry = Entry { key: file.name.clone(), etag: String::new(), size: 1, modified_millis: 0 };
            self.catalog.shard_of(&entry, 1).is_some()
        };
        let gather = |manifest: Manifest| state.pending.extend(manifest.pending.into_iter().filter(is_chosen));
        state.damage = self.read_each(manifests, gather).await?.or(damage);
        Ok(state)
    }

    /// Gives what is wrong with one that cannot be used, if there is one.
    async fn read_each<T: Stored>(
        &self,
        keys: Vec<String>,
        mut take: impl FnMut(T),
    ) -> Result<Option<String>, Problem> {
        let read = |key: String| async move { self.catalog.bucket.get(&key).await.map(|found| (key, found)) };
        let (mut documents, mut damage) = (stream::iter(keys).map(read).buffered(CONCURRENT_REQUESTS), None);
        while let Some((key, found)) = documents.try_next().await? {
            match found.map(|(bytes, _)| T::decode(&bytes)) {
                Some(Ok(document)) => take(document),
                Some(Err(cause)) => damage = Some(format!("the backup's {key} cannot be read: {cause}")),
                None => {}
            }
        }
        Ok(damage)
    }

    async fn unpublished(&self, files: &BTreeSet<PendingFile>) -> Result<BTreeSet<PendingFile>, Problem> {
        let check = |file: PendingFile| async move {
            self.catalog.bucket.exists(&file.name).await.map(|exists| (!exists).then_some(file))
        };
        let checked: Vec<_> =
            stream::iter(files.clone()).map(check).buffered(CONCURRENT_REQUESTS).try_collect().await?;
        Ok(checked.into_iter().flatten().collect())
    }

    async fn list_ends(&self) -> BTreeMap<String, End> {
        let (mut ends, mut pages) = (BTreeMap::<String, End>::new(), self.catalog.pages(None, &self.trouble));
        // A `stagingPrefix` may lie under the prefix, or the prefix under it.
        let state = Some(self.state_directory()).filter(|state| !self.catalog.prefix.starts_with(state));
        let is_state = |entry: &Entry| state.as_ref().is_some_and(|state| entry.key.starts_with(state));
        while let Some(page) = pages.next().await {
            for entry in page.iter().filter(|entry| !is_state(entry) && self.catalog.shard_of(entry, 1).is_some()) {
                let (directory, name) = directory_and_name(&entry.key);
                let end = ends.entry(directory.to_owned()).or_default();
                *end = End { last: name.to_owned(), files: end.files + 1, bytes: end.bytes.saturating_add(entry.size) };
            }
        }
        ends
    }
}
