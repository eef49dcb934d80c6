//! Holds a process's flows to a rate of bytes. They are served in the order in which they have read, so none starves.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::Usage;
use crate::runtime::host::Host;

/// What goes unused for this long can be made up for, since a thread that waits wakes late.
const BURST: Duration = Duration::from_millis(500);
const BATCHES_PER_SECOND: f64 = 20.0;
const USAGE_WINDOW: Duration = Duration::from_secs(1);

pub(crate) struct Throttle {
    host: Host,
    /// Spares a pipeline that has no limit the lock.
    is_on: AtomicBool,
    account: Mutex<Account>,
}

/// A flow's place in the queue: the bytes that must have been allowed before it reads again.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ticket(f64);

/// In bytes since the process began.
#[derive(Default)]
struct Account {
    rate: f64,
    allowed: f64,
    charged: f64,
    updated: Option<Instant>,
    /// When the present window began, and what had been used by then.
    window: Option<(Instant, f64)>,
    has_refused: bool,
    usage: Option<Usage>,
}

impl Account {
    fn advance(&mut self, now: Instant) {
        let earned = self.updated.replace(now).map_or(0.0, |last| (now - last).as_secs_f64() * self.rate);
        self.allowed = (self.allowed + earned).min(self.charged + BURST.as_secs_f64() * self.rate);
    }

    fn admits(&mut self, Ticket(due): Ticket, now: Instant) -> bool {
        self.advance(now);
        self.has_refused |= self.allowed < due;
        self.allowed >= due
    }

    fn charge(&mut self, bytes: u64) -> Ticket {
        self.charged += bytes as f64;
        Ticket(self.charged)
    }

    fn usage(&mut self, now: Instant) -> Option<Usage> {
        self.advance(now);
        let used = self.allowed.min(self.charged);
        let (began, before) = *self.window.get_or_insert((now, used));
        if now - began >= USAGE_WINDOW {
            let bytes_per_second = ((used - before) / (now - began).as_secs_f64()) as u64;
            self.usage = Some(Usage { bytes_per_second, is_held_back: std::mem::take(&mut self.has_refused) });
            self.window = Some((now, used));
        }
        self.usage
    }
}

impl Throttle {
    pub(crate) fn new(host: Host) -> Self {
        Self { host, is_on: AtomicBool::new(false), account: Mutex::default() }
    }

    fn when_on<T>(&self, with: impl FnOnce(&mut Account) -> T) -> Option<T> {
        self.is_on.load(Ordering::Relaxed).then(|| with(&mut self.account.lock()))
    }

    pub(crate) fn set_rate(&self, bytes_per_second: Option<u64>) {
        let account = &mut *self.account.lock();
        match bytes_per_second {
            Some(rate) => {
                account.advance(self.host.now());
                account.rate = rate as f64;
            }
            None => *account = Account { allowed: account.charged, charged: account.charged, ..Account::default() },
        }
        self.is_on.store(bytes_per_second.is_some(), Ordering::Relaxed);
    }

    pub(crate) fn admits(&self, ticket: Ticket) -> bool {
        self.when_on(|account| account.admits(ticket, self.host.now())).unwrap_or(true)
    }

    pub(crate) fn charge(&self, bytes: u64) -> Ticket {
        self.when_on(|account| account.charge(bytes)).unwrap_or_default()
    }

    /// How many records of this size to read at once, so that a low rate is even too.
    pub(crate) fn batch_records(&self, record_bytes: u64) -> usize {
        let records = self.when_on(|account| account.rate / BATCHES_PER_SECOND / record_bytes.max(1) as f64);
        records.map_or(usize::MAX, |records| (records as usize).max(1))
    }

    pub(crate) fn usage(&self) -> Option<Usage> {
        self.when_on(|account| account.usage(self.host.now())).flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Flows that always have a batch of their size, and are tried in one order every 10 ms. Gives what each has read.
    fn contend<const N: usize>(account: &mut Account, start: Instant, sizes: [u64; N]) -> [u64; N] {
        let (mut tickets, mut read) = ([Ticket::default(); N], [0; N]);
        for now in (0..6000).map(|tick| start + Duration::from_millis(10 * tick)) {
            for flow in 0..N {
                while account.admits(tickets[flow], now) {
                    tickets[flow] = account.charge(sizes[flow]);
                    read[flow] += sizes[flow];
                }
            }
            account.usage(now);
        }
        read
    }

    #[test]
    fn busy_flows_share_the_rate_and_the_first_in_line_starves_none() {
        let mut account = Account { rate: 100_000.0, ..Account::default() };
        let read = contend(&mut account, Instant::now(), [5000; 3]);
        assert!(read.iter().all(|bytes| bytes.abs_diff(2_000_000) <= 5000), "{read:?}");
        assert!(account.usage.is_some_and(|usage| usage.is_held_back && usage.bytes_per_second.abs_diff(100_000) < 10));
    }

    #[test]
    fn a_long_rest_buys_only_a_short_burst() {
        let (mut account, start) = (Account { rate: 100_000.0, ..Account::default() }, Instant::now());
        account.advance(start);
        let [read] = contend(&mut account, start + Duration::from_secs(3600), [1000]);
        assert!(read.abs_diff(6_050_000) <= 2000, "{read}");
    }
}
