//! Makes fetchers, and has the client that they share.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::super::client::{Consumer, Settings, serve_events};
use super::super::native::{Client, Prefetcher};
use super::{Feed, Fetcher, Progress, Start};
use crate::model::{Partition, Problem, ProblemReason};

type MakeConsumer = Box<dyn Fn(&Settings) -> Result<Consumer, Problem> + Send + Sync>;

/// Allows one fetcher for each partition.
pub(crate) struct FetcherRegistry {
    pub(super) settings: Settings,
    prefetcher: Option<Prefetcher>,
    /// Made only when it is needed.
    consumer: Mutex<Option<Arc<Consumer>>>,
    make_consumer: MakeConsumer,
    pub(super) claimed: Mutex<BTreeSet<Partition>>,
}

impl FetcherRegistry {
    pub(crate) fn new(
        settings: &Settings,
        make_consumer: impl Fn(&Settings) -> Result<Consumer, Problem> + Send + Sync + 'static,
        start_prefetcher: impl FnOnce(&Arc<Client>) -> Prefetcher,
    ) -> Arc<Self> {
        Arc::new(Self {
            settings: settings.clone(),
            prefetcher: settings.native().ok().map(start_prefetcher),
            consumer: Mutex::default(),
            make_consumer: Box::new(make_consumer),
            claimed: Mutex::default(),
        })
    }

    /// A paused fetcher, and the offset that it really starts at. It gives nothing at or past `stop`.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        partition: &Partition,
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
            feed: Mutex::new(Feed::None),
            progress: Mutex::new(progress),
            registry: Arc::clone(self),
        };
        Ok((fetcher, next))
    }

    /// `None` if fetchers read through librdkafka.
    pub(crate) fn prefetcher(&self) -> Option<&Prefetcher> {
        self.prefetcher.as_ref().filter(|_| self.settings.native().is_ok())
    }

    pub(super) fn consumer(&self) -> Result<Arc<Consumer>, Problem> {
        let mut kept = self.consumer.lock();
        let consumer = match kept.take() {
            Some(consumer) => consumer,
            None => Arc::new((self.make_consumer)(&self.settings)?),
        };
        Ok(Arc::clone(kept.insert(consumer)))
    }

    pub(crate) fn serve_events(&self) {
        let consumer = self.consumer.lock().clone();
        consumer.iter().for_each(|consumer| serve_events(consumer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{KafkaClient, KafkaSourceSpec, SecretsDirectory};

    /// With no broker named, the consumer connects to nothing.
    fn registry() -> Arc<FetcherRegistry> {
        let spec = KafkaSourceSpec { client: Some(KafkaClient::Librdkafka), ..KafkaSourceSpec::default() };
        let settings = Settings::new("source", spec.connection(), spec.client, &SecretsDirectory(None)).unwrap();
        FetcherRegistry::new(&settings, |settings| settings.consumer("test", &[], &[]), |_| unreachable!())
    }

    #[test]
    fn a_partition_has_one_fetcher_until_that_is_stopped() {
        let (registry, partition) = (registry(), Partition::new("orders", 0));
        let spawn =
            |partition: &Partition| registry.spawn(partition, Start::Restored { offset: 0, anchor: None }, None);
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
        let real = |start| registry.spawn(&Partition::new("orders", 0), start, None).unwrap().1;
        assert_eq!([5, 15, 25].map(|offset| real(Start::Requested { offset, available: 10..20 })), [10, 15, 20]);
        assert_eq!(real(Start::Restored { offset: 5, anchor: None }), 5);
    }

    #[test]
    fn a_fetcher_keeps_its_factory_alive() {
        let (fetcher, _) =
            registry().spawn(&Partition::new("orders", 0), Start::Restored { offset: 0, anchor: None }, None).unwrap();
        assert!(fetcher.resume().unwrap());
        fetcher.stop();
        assert!(!fetcher.progress().fetching);
    }
}
