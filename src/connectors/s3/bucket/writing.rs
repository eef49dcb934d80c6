//! Writes objects, in the form that the store turns out to need.

use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use aws_sdk_s3::error::SdkError;
use aws_sdk_s3::operation::put_object::builders::PutObjectFluentBuilder;
use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart, ServerSideEncryption, StorageClass};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use md5::{Digest, Md5};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tracing::debug;

use super::super::errors::{is_absent, status};
use super::super::store::{LARGEST_STATE_BYTES, ObjectStore, Version};
use super::{Bucket, QUICK, SLOW};
use crate::model::{Problem, ProblemReason};

const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

/// Where a store has shown that it differs from AWS.
#[derive(Default)]
pub(super) struct Dialect {
    /// Object Lock needs a checksum, and other stores know only MD5, which costs too much to send always.
    needs_md5: AtomicBool,
    /// Ceph has refused every `If-Match` with quotes on a write.
    unquotes_etags: AtomicBool,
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

pub(super) fn content_md5(body: &[u8]) -> String {
    BASE64_STANDARD.encode(Md5::digest(body))
}

impl Bucket {
    /// A store could ignore a condition that has no quotes, so this must be checked before it is relied on.
    pub(crate) fn unquote_etags(&self, unquotes: bool) {
        self.dialect.unquotes_etags.store(unquotes, Ordering::Relaxed);
    }

    pub(super) async fn put_request(&self, key: &str) -> Result<PutObjectFluentBuilder, Problem> {
        Ok(encrypted!(self, self.client().await?.put_object()).key(key))
    }

    /// `write` is given the body's MD5 once the store has asked for one.
    async fn with_md5<T, Write: Future<Output = Result<T, Problem>>>(
        &self,
        body: &Bytes,
        write: impl Fn(Option<String>) -> Write,
    ) -> Result<T, Problem> {
        if !self.dialect.needs_md5.load(Ordering::Relaxed) {
            match write(None).await {
                Err(problem) if problem.reason == ProblemReason::RequestRefused && problem.message.contains("MD5") => {
                    self.dialect.needs_md5.store(true, Ordering::Relaxed);
                }
                written => return written,
            }
        }
        write(Some(content_md5(body))).await
    }

    pub(crate) async fn put(&self, key: &str, body: Bytes) -> Result<(), Problem> {
        let write = |md5| async {
            let request = self.put_request(key).await?.body(body.clone().into()).set_content_md5(md5);
            self.send((SLOW, "writing", key), request.send(), |_| false).await
        };
        self.with_md5(&body, write).await.map(drop)
    }

    pub(crate) async fn start_upload(&self, key: &str) -> Result<String, Problem> {
        let request = encrypted!(self, self.client().await?.create_multipart_upload()).key(key);
        self.required(
            "upload id",
            self.send((QUICK, "starting an upload of", key), request.send(), |_| false)
                .await?
                .and_then(|started| started.upload_id),
        )
    }

    pub(crate) async fn upload_part(
        &self,
        key: &str,
        upload: &str,
        number: i32,
        body: Bytes,
    ) -> Result<CompletedPart, Problem> {
        let write = |md5| async {
            let request = self.client().await?.upload_part().bucket(&self.settings.bucket).key(key).upload_id(upload);
            let request = request.part_number(number).body(body.clone().into()).set_content_md5(md5);
            self.send((SLOW, "uploading", key), request.send(), |_| false).await
        };
        let etag = self.with_md5(&body, write).await?.and_then(|part| part.e_tag);
        Ok(CompletedPart::builder().part_number(number).e_tag(self.required("ETag", etag)?).build())
    }

    pub(crate) async fn complete_upload(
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

    pub(crate) async fn abort_upload(&self, key: &str, upload: &str) -> Result<(), Problem> {
        let request =
            self.client().await?.abort_multipart_upload().bucket(&self.settings.bucket).key(key).upload_id(upload);
        self.send((QUICK, "aborting the upload of", key), request.send(), is_absent).await.map(drop)
    }

    /// Listing them needs a permission for the whole bucket, so it is optional. A lifecycle rule does the same job.
    pub(crate) async fn abandon_uploads(&self, prefix: &str, before: &str) {
        if let Err(problem) = self.abort_uploads(prefix, before).await {
            debug!("{problem}");
        }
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
        self.read(key, LARGEST_STATE_BYTES).await
    }

    async fn put_if(&self, key: &str, body: Bytes, expected: &Version) -> Result<Option<String>, Problem> {
        let unquotes = self.dialect.unquotes_etags.load(Ordering::Relaxed);
        let etag = expected.as_deref().map(|etag| if unquotes { etag.trim_matches('"') } else { etag });
        let is_refused = |error: &SdkError<_>| is_absent(error) || matches!(status(error), Some(409 | 412));
        let write = |md5| async {
            let request = self.put_request(key).await?.body(body.clone().into()).set_content_md5(md5);
            let request =
                request.set_if_match(etag.map(str::to_owned)).set_if_none_match(etag.is_none().then(|| "*".to_owned()));
            self.send((QUICK, "writing", key), request.send(), is_refused).await
        };
        let Some(written) = self.with_md5(&body, write).await? else { return Ok(None) };
        self.versions.observe(written.version_id());
        self.required("ETag", written.e_tag).map(Some)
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
        self.erase(key).await
    }

    async fn sweep(&self, prefix: &str, before: &str) -> Result<(), Problem> {
        for entry in self.list_all(prefix).await?.iter().filter(|entry| entry.key.as_str() < before) {
            self.delete(&entry.key).await?;
        }
        self.abandon_uploads(prefix, before).await;
        Ok(())
    }
}
