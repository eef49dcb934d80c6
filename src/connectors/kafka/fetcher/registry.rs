//! Makes fetchers, and has the client that they share.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use uuid::Uuid;

use super::super::librdkafka::Reader;
use super::super::native::{Pace, Prefetcher, Sieve};
use super::super::settings::ClientSettings;
use super::{Feed, Fetcher, Progress, Start};
use crate::model::{Partition, Problem, ProblemReason};

/// Allows one fetcher for each partition.
pub(crate) struct FetcherRegistry {
    pub(super) settings: ClientSettings,
    prefetcher: Option<Prefetcher>,
    /// Made only when it is needed.
    reader: Mutex<Option<Reader>>,
    group: String,
    pace: Pace,
    pub(crate) is_sifted: bool,
    pub(super) claimed: Mutex<BTreeSet<Partition>>,
}

impl FetcherRegistry {
    pub(crate) fn new(
        settings: &ClientSettings,
        group: &str,
        (pace, sieve): (Pace, Option<Arc<dyn Sieve>>),
        runtime: &Handle,
    ) -> Arc<Self> {
        let prefetcher =
            settings.why_librdkafka().is_none().then(|| Prefetcher::start(&settings.client, pace, runtime));
        if let Some((prefetcher, sieve)) = prefetcher.as_ref().zip(sieve.as_ref()) {
            prefetcher.sift_with(sieve);
        }
        Arc::new(Self {
            settings: settings.clone(),
            prefetcher,
            is_sifted: sieve.is_some(),
            reader: Mutex::default(),
            group: group.to_owned(),
            pace,
            claimed: Mutex::default(),
        })
    }

    /// A paused fetcher, and the offset that it really starts at. It gives nothing at or past `stop`.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        (partition, topic_id): (&Partition, Uuid),
        start: Start,
        stop: Option<i64>,
    ) -> Result<(Fetcher, i64), Problem> {
        if !self.claimed.lock().insert(partition.clone()) {
            return Err(Problem::new(ProblemReason::Retrying, format!("{partition} has a fetcher already")));
        }
        let progress = Progress::new(start);
        let next = progress.next;
        let fetcher = Fetcher {
            partition: partition.clone(),
            stop: stop.unwrap_or(i64::MAX),
            topic_id: Mutex::new(topic_id),
            feed: Mutex::new(Feed::None),
            progress: Mutex::new(progress),
            registry: Arc::clone(self),
        };
        Ok((fetcher, next))
    }

    /// `None` if fetchers read through librdkafka.
    pub(crate) fn prefetcher(&self) -> Option<&Prefetcher> {
        self.prefetcher.as_ref().filter(|_| self.settings.why_librdkafka().is_none())
    }

    pub(super) fn reader(&self) -> Result<Reader, Problem> {
        if self.is_sifted {
            return Err(self.settings.unfit_for_two_ways());
        }
        let mut kept = self.reader.lock();
        let reader =
            kept.take().map_or_else(|| Reader::new(&self.settings, &self.group, self.pace.largest_bytes), Ok)?;
        Ok(kept.insert(reader).clone())
    }

    pub(crate) fn serve_events(&self) {
        let reader = self.reader.lock().clone();
        reader.iter().for_each(Reader::serve_events);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{KafkaClient, KafkaSourceSpec, SecretsDirectory};

    /// With no broker named, the consumer connects to nothing.
    fn registry() -> Arc<FetcherRegistry> {
        let spec = KafkaSourceSpec { client: Some(KafkaClient::Librdkafka), ..KafkaSourceSpec::default() };
        let settings = ClientSettings::new("source", spec.connection(), spec.client, &SecretsDirectory(None)).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        FetcherRegistry::new(
            &settings,
            "test",
            (Pace { budget_bytes: 0, largest_bytes: 100_000_000, record_bytes: 1 << 20 }, None),
            runtime.handle(),
        )
    }

    #[test]
    fn a_partition_has_one_fetcher_until_that_is_stopped() {
        let (registry, partition) = (registry(), Partition::new("orders", 0));
        let spawn = |partition: &Partition| {
            registry.spawn((partition, Uuid::nil()), Start::Restored { offset: 0, anchor: None }, None)
        };
        let (first, _) = spawn(&partition).unwrap();
        assert_eq!(spawn(&partition).err().unwrap().message, "orders-0 has a fetcher already");
        assert!(spawn(&Partition::new("orders", 1)).is_ok());
        first.stop();
        let (_second, _) = spawn(&partition).unwrap();
        drop(first);
        assert!(spawn(&partition).is_err(), "dropping a stopped fetcher must not free its successor's claim");
    }

    #[test]
    fn a_requested_start_is_clamped_and_a_restored_one_is_not() {
        let registry = registry();
        let real = |start| registry.spawn((&Partition::new("orders", 0), Uuid::nil()), start, None).unwrap().1;
        assert_eq!([5, 15, 25].map(|offset| real(Start::Requested { offset, available: 10..20 })), [10, 15, 20]);
        assert_eq!(real(Start::Restored { offset: 5, anchor: None }), 5);
    }

    #[test]
    fn a_fetcher_keeps_its_factory_alive() {
        let (fetcher, _) = registry()
            .spawn((&Partition::new("orders", 0), Uuid::nil()), Start::Restored { offset: 0, anchor: None }, None)
            .unwrap();
        assert!(fetcher.resume().unwrap());
        fetcher.stop();
        assert!(!fetcher.progress().fetching);
    }
}
