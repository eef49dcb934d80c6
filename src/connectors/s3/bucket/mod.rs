//! One bucket, through the SDK. Throttling and server errors are retried there, with backoff.

mod reading;
mod rights;
mod versions;
mod writing;

use std::error::Error;
use std::time::Duration;

use aws_sdk_s3::Client;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::types::EncodingType;
use percent_encoding::percent_decode_str;
use tokio::sync::OnceCell;

pub(super) use self::reading::Unavailable;
use self::versions::Versions;
use self::writing::Dialect;
use super::client::StoreSettings;
use super::errors::explain;
use crate::api::Encryption;
use crate::model::{Problem, ProblemReason};

/// For a request that carries little, retries included.
const QUICK: Duration = Duration::from_secs(20);
/// For one that carries a part, or copies a file.
const SLOW: Duration = Duration::from_secs(600);

/// An object in a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) key: String,
    pub(super) etag: String,
    pub(super) size: u64,
    pub(super) modified_millis: i64,
}

impl Entry {
    /// Stores differ in whether they quote it.
    pub(super) fn has_etag(&self, etag: &str) -> bool {
        self.etag.trim_matches('"') == etag.trim_matches('"')
    }
}

pub(super) struct Page {
    pub(super) entries: Vec<Entry>,
    pub(super) next: Option<String>,
}

pub(super) struct Bucket {
    pub(super) settings: StoreSettings,
    pub(super) encryption: Option<Encryption>,
    storage_class: Option<String>,
    client: OnceCell<Client>,
    dialect: Dialect,
    versions: Versions,
}

impl Bucket {
    pub(super) fn new(settings: StoreSettings, encryption: Option<Encryption>, storage_class: Option<String>) -> Self {
        Self {
            settings,
            encryption,
            storage_class,
            client: OnceCell::new(),
            dialect: Dialect::default(),
            versions: Versions::default(),
        }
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
            .set_continuation_token(token.clone());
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
            let next = page.next_continuation_token.clone().filter(|next| Some(next) != token.as_ref());
            Some(self.required("new token for the next page", next)?)
        } else {
            None
        };
        Ok(Page { entries: page.contents().iter().map(entry).collect::<Result<_, Problem>>()?, next })
    }

    /// Every object under a prefix that has few, such as a pipeline's state.
    pub(super) async fn list_all(&self, prefix: &str) -> Result<Vec<Entry>, Problem> {
        let mut page = self.list(prefix, None, None).await?;
        let mut entries = page.entries;
        while page.next.is_some() {
            page = self.list(prefix, None, page.next).await?;
            entries.extend(page.entries);
        }
        Ok(entries)
    }
}
