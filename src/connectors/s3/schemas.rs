//! A backup's schemas: an object for each id, which says what it is and which subjects have it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard};
use uuid::Uuid;

use super::bucket::{Bucket, Entry};
use super::client::StoreSettings;
use super::store::{ObjectStore, Version};
use crate::api::{S3SourceSpec, STATE_DIRECTORY, Secrets, as_directory};
use crate::model::{Problem, ProblemReason, Schema, SchemaId, Stored, SubjectVersion};
use crate::ports::{Lookup, SchemaSource, SchemaStore, Standing};

/// In a pipeline's directory.
pub(super) const SCHEMAS_DIRECTORY: &str = "schemas/";
/// It tells a backup that has no schemas from one that does not keep them.
pub(super) const MARK: &str = "schemas/kept";
const CONCURRENT_READS: usize = 16;
/// A restore holds them all.
const MOST_BYTES: u64 = 128 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Kept {
    /// Where the files are. Backups may share a `stagingPrefix`.
    prefix: String,
    id: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    guid: Option<Uuid>,
    schema: Schema,
    places: Vec<Place>,
}

impl Stored for Kept {
    const VERSION: u64 = 1;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Place {
    subject: String,
    version: i32,
    is_deleted: bool,
}

impl Kept {
    fn unplaced(&self) -> SubjectVersion {
        SubjectVersion { id: self.id, guid: self.guid, schema: self.schema.clone(), ..SubjectVersion::default() }
    }

    fn place(&self, subject: &str, version: i32) -> Option<&Place> {
        self.places.iter().find(|place| place.subject == subject && place.version == version)
    }
}

async fn read(bucket: &Bucket, key: &str) -> Result<Option<(Kept, String)>, Problem> {
    let Some((bytes, etag)) = bucket.get(key).await? else { return Ok(None) };
    let unreadable = |cause| bucket.problem(ProblemReason::RequestRefused, format!("{key} cannot be read: {cause}"));
    Ok(Some((Kept::decode(&bytes).map_err(unreadable)?, etag)))
}

/// The schemas of a backup that is being written.
pub(crate) struct SchemaBackup {
    pub(super) bucket: Arc<Bucket>,
    pub(super) prefix: String,
    pub(super) state_prefix: String,
}

impl SchemaBackup {
    fn key(&self, id: u32) -> String {
        format!("{}{SCHEMAS_DIRECTORY}{id}", self.state_prefix)
    }
}

#[async_trait]
impl SchemaStore for SchemaBackup {
    async fn prepare(&self) -> Result<(), Problem> {
        let key = format!("{}{MARK}", self.state_prefix);
        if self.bucket.exists(&key).await? { Ok(()) } else { self.bucket.put(&key, "{}".into()).await }
    }

    async fn standing(&self, wanted: &SubjectVersion) -> Result<Standing, Problem> {
        Ok(match read(&self.bucket, &self.key(wanted.id)).await? {
            Some((kept, _)) if !kept.schema.is_same(&wanted.schema) => Standing::Taken(format!(
                "the backup has another schema with that id, in {}, which its older records need. If the registry was made anew, begin a new backup under another prefix",
                self.key(wanted.id)
            )),
            Some((kept, _)) if kept.place(&wanted.subject, wanted.version).is_some() => {
                Standing::Present(wanted.version, kept.guid)
            }
            _ => Standing::Absent(wanted.version),
        })
    }

    async fn add(&self, added: &SubjectVersion) -> Result<(), Problem> {
        let (SubjectVersion { subject, version, id, guid, is_deleted, schema }, key) =
            (added.clone(), self.key(added.id));
        let (mut kept, expected): (Kept, Version) = match read(&self.bucket, &key).await? {
            Some((kept, _)) if !kept.schema.is_same(&schema) || kept.place(&subject, version).is_some() => {
                return Ok(());
            }
            Some((kept, etag)) => (kept, Some(etag)),
            None => (Kept { prefix: self.prefix.clone(), id, guid, schema, places: Vec::new() }, None),
        };
        kept.places.push(Place { subject, version, is_deleted });
        self.bucket.put_if(&key, kept.encode().into(), &expected).await.map(drop)
    }
}

/// Each with its ETag, by key. `None` is another backup's.
type Loaded = BTreeMap<String, (String, Option<Kept>)>;

/// The schemas of a backup that is being restored.
pub(crate) struct BackedUpSchemas {
    bucket: Bucket,
    directory: String,
    /// Set if the directory may be shared.
    prefix: Option<String>,
    loaded: Mutex<Loaded>,
}

fn all_of(loaded: &Loaded) -> impl Iterator<Item = &Kept> {
    loaded.values().filter_map(|(_, kept)| kept.as_ref())
}

impl BackedUpSchemas {
    pub(crate) fn new(spec: &S3SourceSpec, secrets: &dyn Secrets) -> Result<Self, Problem> {
        let staging = spec.restore.as_ref().and_then(|restore| restore.staging_prefix.as_deref());
        Ok(Self {
            bucket: Bucket::new(StoreSettings::new("source", spec.connection(), secrets)?, None, None),
            directory: staging.map_or_else(|| format!("{}{STATE_DIRECTORY}/", spec.key_prefix()), as_directory),
            prefix: staging.map(|_| spec.key_prefix()),
            loaded: Mutex::default(),
        })
    }

    /// Reads what is new, unless what was read before `suffices`. The backup may still be running.
    async fn load(&self, suffices: impl Fn(&Kept) -> bool + Send) -> Result<MutexGuard<'_, Loaded>, Problem> {
        let mut loaded = self.loaded.lock().await;
        if all_of(&loaded).any(suffices) {
            return Ok(loaded);
        }
        let refuse = |why: String| self.bucket.problem(ProblemReason::RequestRefused, why);
        let mut listed = self.bucket.list_all(&self.directory).await?;
        let is_marked = listed.iter().any(|entry| entry.key.ends_with(MARK));
        listed
            .retain(|entry| entry.key.rsplit_once(SCHEMAS_DIRECTORY).is_some_and(|(_, id)| id.parse::<u32>().is_ok()));
        if listed.iter().map(|entry| entry.size).sum::<u64>() > MOST_BYTES {
            return Err(refuse(format!("the schemas under {:?} take over {} MiB", self.directory, MOST_BYTES >> 20)));
        }
        listed.retain(|entry| loaded.get(&entry.key).is_none_or(|(etag, _)| !entry.has_etag(etag)));
        let fetch = |entry: Entry| async move { read(&self.bucket, &entry.key).await.map(|found| (entry.key, found)) };
        let mut fetched = stream::iter(listed).map(fetch).buffer_unordered(CONCURRENT_READS);
        while let Some((key, found)) = fetched.try_next().await? {
            let is_ours = |kept: &Kept| self.prefix.as_ref().is_none_or(|prefix| *prefix == kept.prefix);
            loaded.extend(found.map(|(kept, etag)| (key, (etag, Some(kept).filter(is_ours)))));
        }
        if !is_marked && all_of(&loaded).next().is_none() {
            let why = format!(
                "there is no schema under {:?}. If the backup has a stagingPrefix, set restore.stagingPrefix. If it ran without backup.schemas, set source.s3.schemaRegistry, or remove syncSchemas",
                self.directory
            );
            return Err(refuse(why));
        }
        Ok(loaded)
    }
}

#[async_trait]
impl SchemaSource for BackedUpSchemas {
    async fn subjects(&self) -> Result<Vec<String>, Problem> {
        let loaded = self.load(|_| false).await?;
        let places = all_of(&loaded).flat_map(|kept| &kept.places);
        Ok(BTreeSet::from_iter(places.map(|place| place.subject.clone())).into_iter().collect())
    }

    async fn versions(&self, subject: &str) -> Result<BTreeSet<i32>, Problem> {
        let loaded = self.load(|kept| kept.places.iter().any(|place| place.subject == subject)).await?;
        let places = all_of(&loaded).flat_map(|kept| &kept.places);
        Ok(places.filter(|place| place.subject == subject).map(|place| place.version).collect())
    }

    async fn version(&self, subject: &str, version: i32) -> Result<Option<SubjectVersion>, Problem> {
        let loaded = self.load(|kept| kept.place(subject, version).is_some()).await?;
        let found = all_of(&loaded).filter_map(|kept| Some((kept, kept.place(subject, version)?)));
        // A subject that was deleted for good and made again has had that version twice.
        let latest = found.max_by_key(|(kept, _)| kept.id);
        let subject = subject.to_owned();
        Ok(latest.map(|(kept, place)| SubjectVersion {
            subject,
            version,
            is_deleted: place.is_deleted,
            ..kept.unplaced()
        }))
    }

    async fn find(&self, id: SchemaId) -> Result<Lookup, Problem> {
        let has_it = |kept: &Kept| SchemaId::Number(kept.id) == id || kept.guid.map(SchemaId::Guid) == Some(id);
        let loaded = self.load(has_it).await?;
        let Some(kept) = all_of(&loaded).find(|kept| has_it(kept)) else { return Ok(Lookup::Nothing) };
        let places = kept.places.iter().map(|place| (place.subject.clone(), place.version));
        Ok(Lookup::Found(kept.unplaced().into(), places.collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_schema_opens_whole() {
        let stored = include_bytes!("../../../e2e/fixtures/schema-v1.json");
        assert_eq!(Kept::decode(stored).unwrap().encode(), stored.trim_ascii());
    }
}
