//! Reads an object's bytes as they are stored.
//!
//! Some stores decompress an object that has `Content-Encoding: gzip` unless the request accepts gzip, and others compress
//! whatever they may. So a request accepts gzip only after an answer that was not the stored object.

use std::ops::Range;

use aws_sdk_s3::config::interceptors::BeforeTransmitInterceptorContextMut;
use aws_sdk_s3::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_s3::error::{BoxError, ProvideErrorMetadata, SdkError};
use aws_sdk_s3::operation::get_object::GetObjectOutput;
use aws_sdk_s3::primitives::ByteStream;
use bytes::Bytes;

use super::super::errors::{causes, is_absent, status};
use super::{Bucket, Entry, QUICK};
use crate::model::{Problem, ProblemReason};

/// Why a listed object cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unavailable {
    /// It has been replaced or deleted.
    Changed,
    /// Its storage class needs a restore first.
    Archived,
}

#[derive(Debug)]
struct AcceptGzip(bool);

impl Intercept for AcceptGzip {
    fn name(&self) -> &'static str {
        "AcceptGzip"
    }

    /// After signing, since Google's front end changes this header.
    fn modify_before_transmit(
        &self,
        context: &mut BeforeTransmitInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        context.request_mut().headers_mut().insert("accept-encoding", if self.0 { "gzip" } else { "identity" });
        Ok(())
    }
}

/// Whether an answer has just these bytes of the listed object.
fn is_as_listed(found: &GetObjectOutput, entry: &Entry, range: &Range<u64>) -> bool {
    let has_length = found.content_length.map(|length| length.unsigned_abs() == range.end - range.start);
    let is_the_range = match &found.content_range {
        Some(sent) => {
            sent.starts_with(&format!("bytes {}-{}/", range.start, range.end - 1)) && has_length != Some(false)
        }
        None => *range == (0..entry.size) && has_length == Some(true),
    };
    is_the_range && found.e_tag.as_ref().is_none_or(|etag| entry.has_etag(etag))
}

impl Bucket {
    pub(crate) async fn head(&self, key: &str) -> Result<Option<Entry>, Problem> {
        for accepts_gzip in [false, true] {
            let request = self.client().await?.head_object().bucket(&self.settings.bucket).key(key);
            let request = request.customize().interceptor(AcceptGzip(accepts_gzip)).send();
            let Some(found) = self.send((QUICK, "looking for", key), request, is_absent).await? else {
                return Ok(None);
            };
            let size = found.content_length.and_then(|size| size.try_into().ok());
            if let Some((size, etag)) = size.zip(found.e_tag.filter(|etag| !etag.starts_with("W/"))) {
                return Ok(Some(Entry { key: key.to_owned(), etag, size, modified_millis: 0 }));
            }
        }
        Err(self
            .problem(ProblemReason::RequestRefused, format!("looking for {key}: the store gives no size or no ETag")))
    }

    /// Some of an object's bytes.
    pub(crate) async fn download(
        &self,
        entry: &Entry,
        range: Range<u64>,
    ) -> Result<Result<ByteStream, Unavailable>, Problem> {
        for accepts_gzip in [false, true] {
            // The SDK checks a checksum only for a whole object, but only a range's answer says which bytes it has.
            let header =
                (accepts_gzip || range != (0..entry.size)).then(|| format!("bytes={}-{}", range.start, range.end - 1));
            let request = self.client().await?.get_object().bucket(&self.settings.bucket).key(&entry.key);
            let request =
                request.if_match(&entry.etag).set_range(header).customize().interceptor(AcceptGzip(accepts_gzip));
            let answer = async {
                match request.send().await {
                    Err(error) if error.code() == Some("InvalidObjectState") => Ok(Err(Unavailable::Archived)),
                    answer => answer.map(Ok),
                }
            };
            let may_have_changed = |error: &SdkError<_>| is_absent(error) || matches!(status(error), Some(412 | 416));
            match self.send((QUICK, "reading", &entry.key), answer, may_have_changed).await? {
                Some(Ok(found)) if !is_as_listed(&found, entry, &range) => {}
                Some(found) => return Ok(found.map(|found| found.body)),
                None => {}
            }
        }
        if self.head(&entry.key).await?.is_some_and(|now| now.has_etag(&entry.etag) && now.size == entry.size) {
            let message = format!(
                "reading {}: it has not changed, but the store does not send the bytes that are asked for",
                entry.key
            );
            return Err(self.problem(ProblemReason::RequestRefused, message));
        }
        Ok(Err(Unavailable::Changed))
    }

    /// A whole object of at most so many bytes, unless there is none.
    pub(crate) async fn read(&self, key: &str, most: usize) -> Result<Option<(Bytes, String)>, Problem> {
        let request = self.client().await?.get_object().bucket(&self.settings.bucket).key(key);
        let Some(found) = self.send((QUICK, "reading", key), request.send(), is_absent).await? else { return Ok(None) };
        Ok(Some((self.collect(key, found.body, most).await?, self.required("ETag", found.e_tag)?)))
    }

    /// The next bytes of a download; `None` at its end.
    pub(crate) async fn next_bytes(&self, key: &str, body: &mut ByteStream) -> Result<Option<Bytes>, Problem> {
        let doing = format!("reading {key}");
        self.within(QUICK, &doing, body.try_next())
            .await?
            .map_err(|error| self.problem(ProblemReason::Unreachable, format!("{doing}: {}", causes(&error))))
    }

    pub(crate) async fn collect(&self, key: &str, mut body: ByteStream, most: usize) -> Result<Bytes, Problem> {
        let mut whole = Vec::new();
        while let Some(bytes) = self.next_bytes(key, &mut body).await? {
            whole.extend(bytes);
            if whole.len() > most {
                return Err(self.problem(ProblemReason::RequestRefused, format!("{key} is over {most} bytes")));
            }
        }
        Ok(whole.into())
    }
}
