//! `backup.groups`: adds to the groups' history whenever one has moved.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use tokio::sync::Mutex;

use super::super::bucket::Bucket;
use super::super::group_history::{GROUPS_DIRECTORY, Page, page_name, start_of};
use super::super::store::{LARGEST_STATE_BYTES, ObjectStore};
use super::protocol::nonce;
use crate::model::{
    Degradation, DegradedReason, Finding, GroupOffsets, Problem, ProblemReason, ShardId, Stored, counted,
};
use crate::ports::{Chore, GroupReader, ReportEntry};

const RAREST_SAMPLE: Duration = Duration::from_secs(10);
const BUSIEST_SAMPLE: Duration = Duration::from_secs(1);
/// A page is written whole each time. It ends once it has grown by this much, or by as much as it began with.
const PAGE_BYTES: usize = 256 << 10;
/// Or at this age, so that an expiry rule never takes the latest.
const PAGE_AGE: SignedDuration = SignedDuration::from_hours(6);

struct OpenPage {
    key: String,
    page: Page,
    start: Timestamp,
    first_bytes: usize,
    bytes: usize,
}

pub(super) struct GroupRecorder {
    reader: Box<dyn GroupReader>,
    bucket: Arc<Bucket>,
    prefix: String,
    state_prefix: String,
    interval: Duration,
    retention: Option<Duration>,
    /// `None` after a failure too, since the store may then have less.
    open: Mutex<Option<OpenPage>>,
}

impl GroupRecorder {
    pub(super) fn new(reader: Box<dyn GroupReader>, sink: &super::S3Sink) -> Self {
        Self {
            reader,
            bucket: Arc::clone(&sink.bucket),
            prefix: sink.layout.prefix.clone(),
            state_prefix: sink.state_prefix.clone(),
            interval: sink.settings.interval.clamp(BUSIEST_SAMPLE, RAREST_SAMPLE),
            retention: sink.directories.retention.as_ref().map(|retention| retention.age),
            open: Mutex::default(),
        }
    }

    pub(super) async fn check(&self) -> Finding {
        match self.reader.read().await {
            (_, Some(problem)) => Finding::Note(format!("backup.groups would fail: {problem}")),
            (found, None) => {
                let groups = BTreeSet::from_iter(found.into_iter().map(|entry| entry.group));
                Finding::Ok(format!("would keep the offsets of {}", counted("consumer group", groups)))
            }
        }
    }

    /// Oldest first.
    async fn pages(&self) -> Result<Vec<(Timestamp, String)>, Problem> {
        let listed = self.bucket.list_all(&format!("{}{GROUPS_DIRECTORY}", self.state_prefix)).await?;
        Ok(listed.into_iter().filter_map(|entry| Some((start_of(&entry.key)?, entry.key))).collect())
    }

    /// What an earlier writer knew. A damaged page is passed over.
    async fn latest_stored(&self) -> Result<Page, Problem> {
        for (_, key) in self.pages().await?.iter().rev() {
            if let Some(page) = self.bucket.get(key).await?.and_then(|(bytes, _)| Page::decode(&bytes).ok()) {
                return Ok(page);
            }
        }
        Ok(Page::new(&self.prefix))
    }

    /// A pod that ends writes a page too, and a restore reads only the one that began last.
    async fn is_latest(&self, open: &OpenPage) -> Result<bool, Problem> {
        let directory = format!("{}{GROUPS_DIRECTORY}", self.state_prefix);
        let later = self.bucket.list(&directory, Some(open.key.clone()), None).await?.entries;
        Ok(later.iter().all(|entry| start_of(&entry.key).is_none()))
    }

    async fn record(&self, found: Vec<GroupOffsets>, time: Timestamp) -> Result<(), Problem> {
        let slot = &mut *self.open.lock().await;
        let Some(mut open) = slot.take() else {
            let mut page = self.latest_stored().await?;
            page.add(time, found);
            *slot = Some(self.begin(&page, time).await?);
            return self.expire(time).await;
        };
        let is_full = open.bytes > open.first_bytes + open.first_bytes.max(PAGE_BYTES);
        let has_changed = open.page.add(time, found);
        if time.duration_since(open.start) > PAGE_AGE || (has_changed && (is_full || !self.is_latest(&open).await?)) {
            *slot = Some(self.begin(&open.page, time).await?);
            return self.expire(time).await;
        }
        if has_changed {
            self.store(&mut open).await?;
        }
        *slot = Some(open);
        Ok(())
    }

    async fn begin(&self, earlier: &Page, start: Timestamp) -> Result<OpenPage, Problem> {
        let key = format!("{}{}", self.state_prefix, page_name(start, &nonce()));
        let mut open = OpenPage { key, page: earlier.next(start), start, first_bytes: 0, bytes: 0 };
        self.store(&mut open).await?;
        Ok(OpenPage { first_bytes: open.bytes, ..open })
    }

    async fn store(&self, open: &mut OpenPage) -> Result<(), Problem> {
        let stored = open.page.encode();
        open.bytes = stored.len();
        if open.bytes > LARGEST_STATE_BYTES {
            let message = format!("the groups' offsets take over {} MiB: name fewer groups", LARGEST_STATE_BYTES >> 20);
            return Err(Problem::new(ProblemReason::RequestRefused, message));
        }
        self.bucket.put(&open.key, stored.into()).await
    }

    /// A page answers for the time until the next begins.
    async fn expire(&self, now: Timestamp) -> Result<(), Problem> {
        let Some(oldest) = self.retention.and_then(|age| now.checked_sub(age).ok()) else { return Ok(()) };
        for pair in self.pages().await?.windows(2).take_while(|pair| pair[1].0 < oldest) {
            self.bucket.hide(&pair[0].1).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Chore for GroupRecorder {
    fn name(&self) -> &'static str {
        "backup.groups"
    }

    fn interval(&self) -> Duration {
        self.interval
    }

    /// One process is enough.
    async fn round(&self, held: &BTreeSet<ShardId>) -> (Vec<Degradation>, ReportEntry) {
        let mut failure = None;
        if held.contains(&ShardId(0)) {
            let (found, problem) = self.reader.read().await;
            failure = self.record(found, Timestamp::now()).await.err().or(problem);
        } else {
            *self.open.lock().await = None;
        }
        let degraded = |problem| Degradation::new(DegradedReason::SyncFailing, format!("backup.groups: {problem}"));
        (Vec::from_iter(failure.map(degraded)), Box::new(|_| {}))
    }
}
