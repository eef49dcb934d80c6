//! Waits until a backup has all that a restore asks for, and then pins it.
//!
//! The order matters. A note tells only of what a manifest has committed; what a manifest has committed is published or
//! pending; and a partition's files are published in key order. So the listing, which comes last, has it all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use tracing::info;

use super::super::super::bucket::Entry;
use super::super::super::chain::Chain;
use super::super::super::chain::header_of;
use super::super::super::coverage::{NOTE_NAME, Note};
use super::super::super::sink::protocol::{MANIFEST_NAME, Manifest, PendingFile};
use super::super::super::store::ObjectStore;
use super::super::catalog::{Catalog, Trouble, persist, topic_of};
use super::super::slices::Slicing;
use super::groups::pages_at;
use super::moment::Moment;
use super::{End, Pin, directory_and_name};
use crate::api::{GroupNames, S3SourceSpec, STATE_DIRECTORY, as_directory};
use crate::format::envelope::LETTERS_ID_START;
use crate::model::{Checkpoint, Notice, Problem, ProblemReason, Stored};

const CONCURRENT_REQUESTS: usize = 4;
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// What the spec asks for, apart from the topics.
#[derive(Clone)]
pub(crate) struct Request {
    until: Option<Timestamp>,
    staging_prefix: Option<String>,
    groups: Vec<String>,
    allows_partial: bool,
    has_globs: bool,
    /// With no `restore` in the spec, the files alone say what there is, and every life of a topic is read.
    follows_notes: bool,
}

impl Request {
    pub(crate) fn of(spec: &S3SourceSpec) -> Self {
        let restore = spec.restore.clone().unwrap_or_default();
        Self {
            follows_notes: spec.restore.is_some(),
            until: restore.until,
            staging_prefix: restore.staging_prefix.as_deref().map(as_directory),
            groups: restore.groups,
            allows_partial: restore.allow_partial.unwrap_or(false),
            has_globs: !(spec.include.is_empty() && spec.exclude.is_empty()),
        }
    }

    /// The origin's bounds. Until there are any, `trouble` shows what is awaited.
    pub(crate) async fn pin(self, catalog: Arc<Catalog>, slicing: Slicing, trouble: Trouble) -> Result<Value, Problem> {
        let pinning = Pinning { request: self, catalog, trouble };
        let pin = pinning.run().await?;
        let files: u64 = pin.ends.values().map(|end| end.files).sum();
        info!("the restore is pinned to {files} files in {} partitions", pin.ends.len());
        Ok(pin.bounds(&pinning.catalog.prefix, slicing))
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
    /// As the checkpoints have them, by the partition's directory.
    chains: Vec<(String, Chain)>,
    damage: Option<String>,
}

/// A backup that a restore need wait for no longer.
struct Readiness {
    has_manifests: bool,
    moment: Moment,
    chains: Vec<(String, Chain)>,
    /// What it lacks, if the spec allows that.
    lacks: Vec<String>,
}

impl Pinning {
    async fn run(&self) -> Result<Pin, Problem> {
        let Readiness { has_manifests, moment, chains, lacks } = self.await_backup().await;
        if !has_manifests && self.request.staging_prefix.is_some() {
            let message = format!("there is no manifest under restore.stagingPrefix {:?}", self.state_directory());
            return Err(self.catalog.bucket.problem(ProblemReason::SourceEmpty, message));
        }
        let (ends, samples, oldest) = self.list_ends().await;
        let mut pin = Pin { ends, topics: moment.topics, ..Pin::default() };
        pin.topics.retain(|_, _| self.request.follows_notes);
        self.classify(&mut pin, samples).await;
        let unproven = self.check_ends(&mut pin, chains, oldest).await;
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

        if !self.request.groups.is_empty() {
            self.pin_groups(&mut pin).await?;
        }

        let ended = moment.ended.describe().map(|how| format!("the backup has ended at its stopAt: {how}"));
        let unnoted = filed.iter().find(|topic| self.request.until.is_some() && !pin.topics.contains_key(*topic));
        let unchecked = match has_manifests {
            true => unnoted
                .map(|topic| format!("the backup does not say how far in time topic {topic} is complete"))
                .or(unproven.map(|directory| {
                    format!("no checkpoint of the backup names the last file of {directory}/, so its end is unproven")
                })),
            false if unproven.is_none() => None,
            false => Some(format!(
                "there is no manifest under {:?} to say how complete the backup is, so its end is unproven; if it has a stagingPrefix, set restore.stagingPrefix",
                self.state_directory()
            )),
        };
        let notice = |reason: &str, why: String| Notice::new(reason, format!("the restore takes what there is: {why}"));
        pin.notices.extend(lacks.into_iter().chain(ended).map(|why| notice("BackupBehind", why)));
        pin.notices.extend(unchecked.map(|why| notice("BackupUnchecked", why)));
        Ok(pin)
    }

    async fn pin_groups(&self, pin: &mut Pin) -> Result<(), Problem> {
        let names = GroupNames::new(&self.request.groups)
            .map_err(|error| Problem::new(ProblemReason::InvalidSpec, error.to_string()))?;
        let (directory, time) = (self.state_directory(), self.request.until.unwrap_or(Timestamp::MAX));
        let prefix = self.request.staging_prefix.as_ref().map(|_| self.catalog.prefix.as_str());
        let pages = persist(&self.trouble, || pages_at(&self.catalog, (&directory, prefix), time)).await;
        pin.add_groups(&names, &pages, time)
            .map_err(|why| self.catalog.bucket.problem(ProblemReason::SourceEmpty, format!("restore.groups: {why}")))
    }

    /// Tells dead letters from a backup, by the first file of each topic's directory.
    async fn classify(&self, pin: &mut Pin, samples: BTreeMap<String, Entry>) {
        let read = |(parent, entry): (String, Entry)| async move {
            (parent, persist(&self.trouble, || header_of(&self.catalog.bucket, &entry)).await)
        };
        let mut headers = stream::iter(samples).map(read).buffered(CONCURRENT_REQUESTS);
        let mut of_letters = BTreeSet::new();
        while let Some((parent, header)) = headers.next().await {
            match header {
                Some(header) if header.topic_id.starts_with(LETTERS_ID_START) => drop(of_letters.insert(parent)),
                header => pin.filed.extend(header.map(|header| header.topic)),
            }
        }
        pin.ends
            .iter_mut()
            .for_each(|(directory, end)| end.letters = of_letters.contains(directory_and_name(directory).0));
    }

    /// Notes each chain whose last file is missing. Gives a directory whose last file no checkpoint speaks for, if there is one.
    async fn check_ends(&self, pin: &mut Pin, chains: Vec<(String, Chain)>, oldest: Timestamp) -> Option<String> {
        let mut expired = Vec::new();
        let proven: BTreeSet<String> = chains.iter().map(|(directory, _)| directory.clone()).collect();
        for (directory, chain) in chains {
            let key = format!("{directory}/{}", chain.last.name);
            let is_wanted = self.is_chosen(&key) && pin.takes(topic_of(&key).unwrap_or_default(), &chain.last.topic_id);
            let is_listed = pin.ends.get(&directory).is_some_and(|end| end.last == chain.last.name);
            let head = || self.catalog.bucket.head(&key);
            if !is_wanted || is_listed || persist(&self.trouble, head).await.is_some_and(|found| found.size > 0) {
                continue;
            }
            if !pin.ends.contains_key(&directory) && chain.has_expired(oldest, Timestamp::now()) {
                expired.push(directory);
                continue;
            }
            // So it is read if it is put back.
            let end = pin.ends.entry(directory).or_default();
            end.last = chain.last.name.clone().max(end.last.clone());
            end.broken.push(chain);
        }
        if let Some(directory) = expired.first() {
            let message = format!(
                "all the files of {} quiet partitions have expired, such as those of {directory}/",
                expired.len()
            );
            pin.notices.push(Notice::new("BackupExpired", message));
        }
        pin.ends.iter().find(|(directory, end)| !end.letters && !proven.contains(*directory)).map(|(it, _)| it.clone())
    }

    fn is_chosen(&self, key: &str) -> bool {
        let entry = Entry { key: key.to_owned(), etag: String::new(), size: 1, modified_millis: 0 };
        self.catalog.takes(&entry)
    }

    /// Where a chain's directory is now. Under the prefix itself, a checkpoint may have been copied there with its files.
    fn relocated(&self, written: &str) -> Option<String> {
        let mut parts = written.strip_suffix('/')?.rsplit('/');
        let (partition, topic) = (parts.next()?, parts.next()?);
        let here = format!("{}{topic}/{partition}", self.catalog.prefix);
        (self.request.staging_prefix.is_none() || written.strip_suffix('/') == Some(&here)).then_some(here)
    }

    async fn await_backup(&self) -> Readiness {
        let (mut wait, mut awaited) = (FIRST_WAIT, None::<BTreeSet<PendingFile>>);
        loop {
            let State { has_manifests, note, mut pending, mut chains, damage } =
                persist(&self.trouble, || self.look()).await;
            // A file that is on its way is not lost.
            let on_its_way: BTreeSet<String> = pending.iter().map(|file| file.name.clone()).collect();
            // A busy backup always has some file on its way. Those that it commits from here on are not needed.
            pending.retain(|file| awaited.as_ref().is_none_or(|awaited| awaited.contains(file)));
            let absent = persist(&self.trouble, || self.absent(&on_its_way)).await;
            pending.retain(|file| absent.contains(&file.name));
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
                chains.retain(|(directory, chain)| !absent.contains(&format!("{directory}/{}", chain.last.name)));
                return Readiness { has_manifests, moment, chains, lacks };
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
        let (mut notes, mut manifests) = (Vec::new(), Vec::new());
        for Entry { key, .. } in bucket.list_all(&directory).await? {
            let (slot, name) = directory_and_name(&key);
            match (directory_and_name(slot).1.parse::<u16>(), name) {
                (Ok(_), NOTE_NAME) => notes.push(key),
                (Ok(_), MANIFEST_NAME) => manifests.push(key),
                _ => {}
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
        let mut handed_on = Vec::new();
        let gather = |manifest: Manifest| {
            state.pending.extend(manifest.pending.into_iter().filter(|file| self.is_chosen(&file.name)));
            let checkpoint = manifest.document.and_then(|document| Checkpoint::deserialize(document).ok());
            let Checkpoint { sink, is_final, .. } = checkpoint.unwrap_or_default();
            let chains = if is_final { &mut handed_on } else { &mut state.chains };
            for (written, chain) in sink {
                chains.extend(self.relocated(&written).zip(Chain::deserialize(chain).ok()));
            }
        };
        state.damage = self.read_each(manifests, gather).await?.or(damage);
        // A final checkpoint speaks for a directory only until another shard has gone on there. That file may have expired since.
        let mut last_names = BTreeMap::from_iter(
            state.chains.iter().map(|(directory, chain)| (directory.clone(), chain.last.name.clone())),
        );
        handed_on.sort_by(|(_, one), (_, other)| other.last.name.cmp(&one.last.name));
        for (directory, chain) in handed_on {
            if last_names.get(&directory) < Some(&chain.last.name) {
                last_names.insert(directory.clone(), chain.last.name.clone());
                state.chains.push((directory, chain));
            }
        }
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

    async fn absent(&self, keys: &BTreeSet<String>) -> Result<BTreeSet<String>, Problem> {
        let check =
            |key: String| async move { self.catalog.bucket.exists(&key).await.map(|exists| (!exists).then_some(key)) };
        let checked: Vec<_> = stream::iter(keys.clone()).map(check).buffered(CONCURRENT_REQUESTS).try_collect().await?;
        Ok(checked.into_iter().flatten().collect())
    }

    /// Also gives the first file under each topic's directory, and the time of the oldest file.
    async fn list_ends(&self) -> (BTreeMap<String, End>, BTreeMap<String, Entry>, Timestamp) {
        let (mut samples, mut oldest_millis) = (BTreeMap::new(), i64::MAX);
        let (mut ends, mut pages) = (BTreeMap::<String, End>::new(), self.catalog.pages(None, &self.trouble));
        // A `stagingPrefix` may lie under the prefix, or the prefix under it.
        let state = Some(self.state_directory()).filter(|state| !self.catalog.prefix.starts_with(state));
        let is_state = |entry: &Entry| state.as_ref().is_some_and(|state| entry.key.starts_with(state));
        while let Some(page) = pages.next().await {
            for entry in page.iter().filter(|entry| !is_state(entry) && self.catalog.takes(entry)) {
                let (directory, name) = directory_and_name(&entry.key);
                let end = ends.entry(directory.to_owned()).or_default();
                (end.last, end.files, end.bytes) =
                    (name.to_owned(), end.files + 1, end.bytes.saturating_add(entry.size));
                oldest_millis = oldest_millis.min(entry.modified_millis);
                samples.entry(directory_and_name(directory).0.to_owned()).or_insert_with(|| entry.clone());
            }
        }
        (ends, samples, Timestamp::from_millisecond(oldest_millis).unwrap_or(Timestamp::MIN))
    }
}
