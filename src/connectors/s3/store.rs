//! What the sink's commit protocol needs of an object store, so that it can run without one.

use async_trait::async_trait;
use bytes::Bytes;

use crate::model::Problem;

/// The most that [`ObjectStore::get`] reads.
pub(crate) const LARGEST_STATE_BYTES: usize = 32 << 20;

/// The version of an object that a conditional write expects. `None` expects there to be none.
pub(crate) type Version = Option<String>;

#[async_trait]
pub(crate) trait ObjectStore: Send + Sync + 'static {
    /// A small object, and its ETag.
    async fn get(&self, key: &str) -> Result<Option<(Bytes, String)>, Problem>;

    /// The new ETag, or `None` if the condition failed. After `None` or an error, an earlier try may still have landed.
    async fn put_if(&self, key: &str, body: Bytes, expected: &Version) -> Result<Option<String>, Problem>;

    async fn exists(&self, key: &str) -> Result<bool, Problem>;

    /// Copies a staged file to its final name. False if there is no such staged file.
    async fn publish(&self, staged: &str, name: &str) -> Result<bool, Problem>;

    /// Succeeds if the key is absent, too.
    async fn delete(&self, key: &str) -> Result<(), Problem>;

    /// Deletes the objects and unfinished uploads under `prefix` whose keys sort before `before`.
    async fn sweep(&self, prefix: &str, before: &str) -> Result<(), Problem>;
}
