//! Serves the source's events and copies its status into the report.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::monitor::Monitor;
use super::source_handle::SourceHandle;
use crate::model::{Identity, Problem};
use crate::ports::Source;
use crate::runtime::host::Host;

/// Polls come quickly while the source logs in or a shard waits for its lanes, and slow down from there.
const QUICKEST_POLL: Duration = Duration::from_millis(2);
const SLOWEST_POLL: Duration = Duration::from_millis(50);
const STATUS_INTERVAL: Duration = Duration::from_millis(250);
/// With no news for this long, it polls only for the status.
const DOZE_AFTER: Duration = Duration::from_secs(3);

pub(crate) struct Pump<S: Source> {
    host: Host,
    source: Arc<SourceHandle<S>>,
    monitor: Monitor,
    /// Of the map that the source has.
    shards: u16,
    wait: Duration,
    next_poll: Instant,
    next_status: Instant,
    stirred: Instant,
}

impl<S: Source> Pump<S> {
    pub(crate) fn new(host: Host, source: Arc<SourceHandle<S>>, monitor: Monitor, shards: u16) -> Self {
        let now = host.now();
        Self { host, source, monitor, shards, wait: QUICKEST_POLL, next_poll: now, next_status: now, stirred: now }
    }

    /// Reads the status at once, since the source has another shard map.
    pub(crate) fn refresh(&mut self, shards: u16) {
        (self.shards, self.next_status) = (shards, self.host.now());
        self.poll();
    }

    /// Waits for the next poll, and says whether the status was refreshed in it.
    pub(crate) async fn tick(&mut self) -> bool {
        tokio::select! {
            biased;
            () = self.host.sleep_until(self.next_poll) => {}
            () = self.source.started.notified() => (self.wait, self.stirred) = (QUICKEST_POLL, self.host.now()),
        }
        self.poll()
    }

    fn poll(&mut self) -> bool {
        let now = self.host.now();
        let refresh = now >= self.next_status;
        let had_news = self.source.pump(&self.monitor, refresh);
        if matches!(had_news, Ok(true)) {
            self.stirred = now;
        }
        self.next_poll = now + if now - self.stirred < DOZE_AFTER { self.wait } else { STATUS_INTERVAL };
        self.wait = self.wait.mul_f32(1.25).min(SLOWEST_POLL);
        self.monitor.set_problems("events", had_news.err().into_iter().collect());
        if refresh {
            self.next_status = now + STATUS_INTERVAL;
            let status = self.source.status();
            let status = status.borrow();
            self.monitor.set_problems("source", status.problems.clone());
            self.monitor.set_degraded("source", status.degraded.clone());
            self.monitor.update(|report| {
                report.idle_shards.clone_from(&status.idle_shards);
                report.idle_among = Some(self.shards);
            });
        }
        refresh
    }

    pub(crate) async fn until_logged_in(&mut self) -> Result<Identity, Problem> {
        loop {
            self.next_status = self.host.now();
            self.tick().await;
            self.monitor.report().fatal_problem()?;
            if let Some(identity) = &self.source.status().borrow().identity {
                return Ok(identity.clone());
            }
        }
    }
}
