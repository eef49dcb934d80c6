//! One bucket, through the SDK. Throttling and server errors are retried there, with backoff.

use std::error::Error;
use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_s3::Client;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart, EncodingType, ServerSideEncryption, StorageClass};
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio::sync::OnceCell;
use tracing::debug;

use super::client::Settings;
use super::errors::{causes, explain, is_absent, status};
use super::store::{LARGEST_STATE_BYTES, ObjectStore, Version};
use crate::api::Encryption;
use crate::model::{Problem, ProblemReason};

/// For a request that carries little, retries included.
const QUICK: Duration = Duration::from_secs(20);
/// For one that carries a part, or copies a file.
const SLOW: Duration = Duration::from_secs(600);
const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

/// An object in a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) key: String,
    pub(super) etag: String,
    pub(super) size: u64,
    pub(super) modified_millis: i64,
}

pub(super) struct Page {
    pub(super) entries: Vec<Entry>,
    pub(super) next: Option<String>,
}

pub(super) struct Bucket {
    pub(super) settings: Settings,
    encryption: Option<Encryption>,
    storage_class: Option<String>,
    client: OnceCell<Client>,
}

/// The SDK's request builders share these two setters, but no trait.
macro_rules! encrypted {
    ($bucket:expr, $request:expr) => {{
        let key = $bucket.encryption.as_ref().map(|encryption| encryption.kms_key_id.clone());
        let kind = key
            .as_ref()
            .map(|key| if key.is_some() { ServerSideEncryption::AwsKms } else { ServerSideEncryption::Aes256 });
        $request.bucket(&$bucket.settings.bucket).set_server_side_encryption(kind).set_ssekms_key_id(key.flatten())
    }};
}

impl Bucket {
    pub(super) fn new(settings: Settings, encryption: Option<Encryption>, storage_class: Option<String>) -> Self {
        Self { settings, encryption, storage_class, client: OnceCell::new() }
    }

    pub(super) fn problem(&self, reason: ProblemReason, message: String) -> Problem {
        Problem::new(reason, message).at(&self.settings.place)
    }

    async fn client(&self) -> Result<&Client, Problem> {
        self.within(QUICK, "logging in", self.client.get_or_try_init(|| Box::pin(self.settings.client()))).await?
    }

    async fn within<T>(&self, limit: Duration, doing: &str, work: impl Future<Output = T>) -> Result<T, Problem> {
        tokio::time::timeout(limit, work)
            .await
            .map_err(|_| self.problem(ProblemReason::Unreachable, format!("{doing}: timed out")))
    }

    /// Sends a request. An error that `is_expected` accepts becomes `None`.
    async fn send<T, E: ProvideErrorMetadata + Error + 'static>(
        &self,
        (limit, doing, key): (Duration, &str, &str),
        request: impl Future<Output = Result<T, SdkError<E>>>,
        is_expected: fn(&SdkError<E>) -> bool,
    ) -> Result<Option<T>, Problem> {
        let doing = format!("{doing} {key}");
        match self.within(limit, &doing, Box::pin(request)).await? {
            Ok(answer) => Ok(Some(answer)),
            Err(error) if is_expected(&error) => Ok(None),
            Err(error) => Err(explain(&doing, &error).at(&self.settings.place)),
        }
    }

    fn required<T>(&self, what: &str, field: Option<T>) -> Result<T, Problem> {
        field.ok_or_else(|| self.problem(ProblemReason::Retrying, format!("the store's answer has no {what}")))
    }

    /// Up to 1,000 objects after `after`, or after the page that gave `token`. A page may be empty and still have a next.
    pub(super) async fn list(
        &self,
        prefix: &str,
        after: Option<String>,
        token: Option<String>,
    ) -> Result<Page, Problem> {
        let request = self.client().await?.list_objects_v2().bucket(&self.settings.bucket).prefix(prefix);
        // XML cannot carry every character that a key can have.
        let request = request
            .encoding_type(EncodingType::Url)
            .set_start_after(after.filter(|_| token.is_none()))
            .set_continuation_token(token);
        let page = self.required("listing", self.send((QUICK, "listing", prefix), request.send(), |_| false).await?)?;
        let entry = |object: &aws_sdk_s3::types::Object| {
            let key = self.required("key", object.key())?;
            Ok(Entry {
                key: if page.encoding_type.is_some() {
                    percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned()
                } else {
                    key.to_owned()
                },
                etag: self.required("ETag", object.e_tag())?.to_owned(),
                size: self.required("size", object.size().and_then(|size| size.try_into().ok()))?,
                modified_millis: object.last_modified().and_then(|time| time.to_millis().ok()).unwrap_or_default(),
            })
        };
        let next = if page.is_truncated == Some(true) {
            Some(self.required("token for the next page", page.next_continuation_token.clone())?)
        } else {
            None
        };
        Ok(Page { entries: page.contents().iter().map(entry).collect::<Result<_, Problem>>()?, next })
    }

    pub(super) async fn head(&self, key: &str) -> Result<Option<Entry>, Problem> {
        let request = self.client().await?.head_object().bucket(&self.settings.bucket).key(key);
        let Some(found) = self.send((QUICK, "looking for", key), request.send(), is_absent).await? else {
            return Ok(None);
        };
        let size = self.required("size", found.content_length.and_then(|size| size.try_into().ok()))?;
        Ok(Some(Entry { key: key.to_owned(), etag: self.required("ETag", found.e_tag)?, size, modified_millis: 0 }))
    }

    /// Some of an object's bytes, or `None` if it is no longer the object that was listed.
    pub(super) async fn download(&self, entry: &Entry, range: Range<u64>) -> Result<Option<ByteStream>, Problem> {
        let header = (range != (0..entry.size)).then(|| format!("bytes={}-{}", range.start, range.end - 1));
        let request = self
            .client()
            .await?
            .get_object()
            .bucket(&self.settings.bucket)
            .key(&entry.key)
            .if_match(&entry.etag)
            .set_range(header);
        let is_changed = |error: &SdkError<_>| is_absent(error) || matches!(status(error), Some(412 | 416));
        let found = self.send((QUICK, "reading", &entry.key), request.send(), is_changed).await?;
        // Checked here too, for a store that ignores the condition or the range.
        let found = found.filter(|found| {
            found.e_tag.as_ref().is_none_or(|etag| etag.trim_matches('"') == entry.etag.trim_matches('"'))
        });
        if found.as_ref().is_some_and(|found| {
            found.content_length.is_some_and(|length| length.unsigned_abs() != range.end - range.start)
        }) {
            return Err(self.problem(
                ProblemReason::RequestRefused,
                format!("reading {}: the store sent other bytes than were asked for", entry.key),
            ));
        }
        Ok(found.map(|found| found.body))
    }

    /// The next bytes of a download; `None` at its end.
    pub(super) async fn next_bytes(&self, key: &str, body: &mut ByteStream) -> Result<Option<Bytes>, Problem> {
        let doing = format!("reading {key}");
        self.within(QUICK, &doing, body.try_next())
            .await?
            .map_err(|error| self.problem(ProblemReason::Unreachable, format!("{doing}: {}", causes(&error))))
    }

    pub(super) async fn collect(&self, key: &str, mut body: ByteStream, most: usize) -> Result<Bytes, Problem> {
        let mut whole = Vec::new();
        while let Some(bytes) = self.next_bytes(key, &mut body).await? {
            whole.extend(bytes);
            if whole.len() > most {
                return Err(self.problem(ProblemReason::RequestRefused, format!("{key} is over {most} bytes")));
            }
        }
        Ok(whole.into())
    }

    pub(super) async fn put(&self, key: &str, body: Bytes) -> Result<(), Problem> {
        let request = encrypted!(self, self.client().await?.put_object()).key(key).body(body.into());
        self.send((SLOW, "writing", key), request.send(), |_| false).await.map(drop)
    }

    pub(super) async fn start_upload(&self, key: &str) -> Result<String, Problem> {
        let request = encrypted!(self, self.client().await?.create_multipart_upload()).key(key);
        self.required(
            "upload id",
            self.send((QUICK, "starting an upload of", key), request.send(), |_| false)
                .await?
                .and_then(|started| started.upload_id),
        )
    }

    pub(super) async fn upload_part(
        &self,
        key: &str,
        upload: &str,
        number: i32,
        body: Bytes,
    ) -> Result<CompletedPart, Problem> {
        let request = self
            .client()
            .await?
            .upload_part()
            .bucket(&self.settings.bucket)
            .key(key)
            .upload_id(upload)
            .part_number(number)
            .body(body.into());
        let etag = self.send((SLOW, "uploading", key), request.send(), |_| false).await?.and_then(|part| part.e_tag);
        Ok(CompletedPart::builder().part_number(number).e_tag(self.required("ETag", etag)?).build())
    }

    pub(super) async fn complete_upload(
        &self,
        key: &str,
        upload: &str,
        parts: Vec<CompletedPart>,
    ) -> Result<(), Problem> {
        let request =
            self.client().await?.complete_multipart_upload().bucket(&self.settings.bucket).key(key).upload_id(upload);
        let request = request.multipart_upload(CompletedMultipartUpload::builder().set_parts(Some(parts)).build());
        // A retry finds the upload gone if the first try completed it.
        let is_complete = self.send((SLOW, "completing", key), request.send(), is_absent).await?.is_some()
            || self.exists(key).await?;
        if is_complete {
            Ok(())
        } else {
            Err(self.problem(ProblemReason::Retrying, format!("the upload of {key} has expired")))
        }
    }

    pub(super) async fn abort_upload(&self, key: &str, upload: &str) -> Result<(), Problem> {
        let request =
            self.client().await?.abort_multipart_upload().bucket(&self.settings.bucket).key(key).upload_id(upload);
        self.send((QUICK, "aborting the upload of", key), request.send(), is_absent).await.map(drop)
    }

    async fn abort_uploads(&self, prefix: &str, before: &str) -> Result<(), Problem> {
        // MinIO finds nothing under a prefix that is not a whole key.
        let asked = self.settings.endpoint.is_none().then(|| prefix.to_owned());
        let request = self.client().await?.list_multipart_uploads().bucket(&self.settings.bucket).set_prefix(asked);
        let listing = self.send((QUICK, "listing uploads under", prefix), request.send(), |_| false).await?;
        for (key, upload) in listing
            .iter()
            .flat_map(|listing| listing.uploads())
            .filter_map(|upload| upload.key().zip(upload.upload_id()))
        {
            if key.starts_with(prefix) && key < before {
                self.abort_upload(key, upload).await?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl ObjectStore for Bucket {
    async fn get(&self, key: &str) -> Result<Option<(Bytes, String)>, Problem> {
        let request = self.client().await?.get_object().bucket(&self.settings.bucket).key(key);
        let Some(found) = self.send((QUICK, "reading", key), request.send(), is_absent).await? else { return Ok(None) };
        Ok(Some((self.collect(key, found.body, LARGEST_STATE_BYTES).await?, self.required("ETag", found.e_tag)?)))
    }

    async fn put_if(&self, key: &str, body: Bytes, expected: &Version) -> Result<Option<String>, Problem> {
        let request = encrypted!(self, self.client().await?.put_object()).key(key).body(body.into());
        let request =
            request.set_if_match(expected.clone()).set_if_none_match(expected.is_none().then(|| "*".to_owned()));
        let is_refused = |error: &SdkError<_>| is_absent(error) || matches!(status(error), Some(409 | 412));
        self.send((QUICK, "writing", key), request.send(), is_refused)
            .await?
            .map(|written| self.required("ETag", written.e_tag))
            .transpose()
    }

    async fn exists(&self, key: &str) -> Result<bool, Problem> {
        Ok(self.head(key).await?.is_some())
    }

    async fn publish(&self, staged: &str, name: &str) -> Result<bool, Problem> {
        let from = format!("{}/{}", self.settings.bucket, utf8_percent_encode(staged, IN_A_PATH));
        let request = encrypted!(self, self.client().await?.copy_object()).key(name).copy_source(from);
        let request = request.set_storage_class(self.storage_class.as_deref().map(StorageClass::from));
        Ok(self.send((SLOW, "publishing", name), request.send(), is_absent).await?.is_some())
    }

    async fn delete(&self, key: &str) -> Result<(), Problem> {
        let request = self.client().await?.delete_object().bucket(&self.settings.bucket).key(key);
        self.send((QUICK, "deleting", key), request.send(), is_absent).await.map(drop)
    }

    async fn sweep(&self, prefix: &str, before: &str) -> Result<(), Problem> {
        let mut token = None;
        loop {
            let page = self.list(prefix, None, token).await?;
            for entry in page.entries.iter().filter(|entry| entry.key.as_str() < before) {
                self.delete(&entry.key).await?;
            }
            token = page.next;
            if token.is_none() {
                break;
            }
        }
        // That permission is for the whole bucket, so it is optional. A lifecycle rule does the same job.
        if let Err(problem) = self.abort_uploads(prefix, before).await {
            debug!("{problem}");
        }
        Ok(())
    }
}
