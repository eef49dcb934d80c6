//! Reaches a table's files, with the keys that its catalog vends or else with the store's login.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use aws_credential_types::Credentials;
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_credential_types::provider::error::CredentialsError;
use bytes::Bytes;
use parking_lot::Mutex;
use serde::Deserialize;

use super::super::file::Staging;
use crate::connectors::s3::bucket::Bucket;
use crate::connectors::s3::store::ObjectStore;
use crate::model::{Problem, ProblemReason};

const LARGEST_FILE_BYTES: usize = 256 << 20;

/// Keys for the locations that start with `prefix`. It holds secrets, so it is not `Debug`.
#[derive(Clone, Deserialize)]
pub(super) struct VendedLogin {
    pub(super) prefix: String,
    pub(super) config: HashMap<String, String>,
}

impl VendedLogin {
    fn keys(&self) -> Option<Credentials> {
        // The SDK panics on a key that no header can carry.
        let part =
            |name: &str| self.config.get(name).filter(|text| text.bytes().all(|byte| byte.is_ascii_graphic())).cloned();
        Some(Credentials::new(
            part("s3.access-key-id")?,
            part("s3.secret-access-key")?,
            part("s3.session-token"),
            None,
            "catalog",
        ))
    }
}

/// The buckets that the store's login reaches. All tables share them.
pub(super) struct OwnBuckets {
    store: Arc<Staging>,
    others: Mutex<BTreeMap<String, Arc<Staging>>>,
}

impl OwnBuckets {
    pub(super) fn new(store: Arc<Staging>) -> Arc<Self> {
        Arc::new(Self { store, others: Mutex::default() })
    }

    fn named(&self, name: &str) -> Arc<Staging> {
        let Staging { bucket, budget, .. } = &*self.store;
        if name == bucket.settings.bucket {
            return Arc::clone(&self.store);
        }
        let another = || {
            Staging::new(
                Arc::new(Bucket::new(bucket.settings.for_bucket(name), bucket.encryption.clone(), None)),
                Arc::clone(budget),
            )
        };
        Arc::clone(self.others.lock().entry(name.to_owned()).or_insert_with(another))
    }
}

/// One table's.
pub(super) struct Storage {
    own: Arc<OwnBuckets>,
    logins: Arc<Mutex<Vec<VendedLogin>>>,
    /// By bucket and prefix.
    vended: Mutex<BTreeMap<(String, String), Arc<Staging>>>,
}

impl Storage {
    pub(super) fn new(own: &Arc<OwnBuckets>) -> Arc<Self> {
        Arc::new(Self { own: Arc::clone(own), logins: Arc::default(), vended: Mutex::default() })
    }

    /// Each load of the table brings new keys, which serve from the next request on.
    pub(super) fn renew(&self, config: HashMap<String, String>, mut logins: Vec<VendedLogin>) {
        for login in &mut logins {
            login.config = config.clone().into_iter().chain(std::mem::take(&mut login.config)).collect();
        }
        logins.insert(0, VendedLogin { prefix: String::new(), config });
        logins.retain(|login| login.keys().is_some());
        *self.logins.lock() = logins;
    }

    /// The bucket that has a location, and its key there.
    pub(super) fn locate(&self, location: &str) -> Result<(Arc<Staging>, String), Problem> {
        let parts =
            ["s3://", "s3a://", "s3n://"].iter().find_map(|scheme| location.strip_prefix(scheme)?.split_once('/'));
        let (bucket, key) = parts.ok_or_else(|| {
            Problem::new(
                ProblemReason::RequestRefused,
                format!("{location:.200} is not in S3, the only storage that Penstock writes"),
            )
        })?;
        let covers = |login: &&VendedLogin| location.starts_with(&login.prefix);
        let login = self.logins.lock().iter().filter(covers).max_by_key(|login| login.prefix.len()).cloned();
        let Some(login) = login else { return Ok((self.own.named(bucket), key.to_owned())) };
        let mut vended = self.vended.lock();
        let staging = vended
            .entry((bucket.to_owned(), login.prefix.clone()))
            .or_insert_with(|| self.vended_bucket(bucket, login));
        Ok((Arc::clone(staging), key.to_owned()))
    }

    fn vended_bucket(&self, bucket: &str, VendedLogin { prefix, config }: VendedLogin) -> Arc<Staging> {
        let logins = Arc::clone(&self.logins);
        let latest = provide_credentials_fn(move || {
            let keys = logins.lock().iter().rfind(|login| login.prefix == prefix).and_then(VendedLogin::keys);
            std::future::ready(
                keys.ok_or_else(|| CredentialsError::provider_error("the catalog vends no credentials any more")),
            )
        });
        let settings = self.own.store.bucket.settings.for_bucket(bucket).vended(
            SharedCredentialsProvider::new(latest),
            config.get("s3.endpoint").cloned(),
            config.get("client.region").or(config.get("s3.region")).cloned(),
            config.get("s3.path-style-access").and_then(|text| text.parse().ok()),
        );
        Staging::new(Arc::new(Bucket::new(settings, None, None)), Arc::clone(&self.own.store.budget))
    }

    pub(super) async fn get(&self, location: &str) -> Result<Bytes, Problem> {
        let (staging, key) = self.locate(location)?;
        let (bytes, _) = staging.bucket.read(&key, LARGEST_FILE_BYTES).await?.unzip();
        // Another engine may just have expired it.
        bytes.ok_or_else(|| Problem::new(ProblemReason::Retrying, format!("{location} does not exist")))
    }

    pub(super) async fn put(&self, location: &str, body: Bytes) -> Result<(), Problem> {
        let (staging, key) = self.locate(location)?;
        staging.bucket.put(&key, body).await
    }

    pub(super) async fn exists(&self, location: &str) -> Result<bool, Problem> {
        let (staging, key) = self.locate(location)?;
        staging.bucket.exists(&key).await
    }

    /// A versioned bucket keeps it, as its owner intends.
    pub(super) async fn delete(&self, location: &str) -> Result<(), Problem> {
        let (staging, key) = self.locate(location)?;
        staging.bucket.hide(&key).await.map(drop)
    }
}
