//! What a running pipeline says about itself: its report, its log lines and its metrics.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tracing::{error, info, warn};

use crate::model::{
    FailureDisposition, JournalEntry, Notice, Problem, Report, Sequenced, ShardId, ShardReport, TimedResult,
};
use crate::telemetry::Metrics;

/// With no operator to record them, the oldest entries go.
const JOURNAL_ENTRIES: usize = 512;

type Labelled = Family<[(&'static str, &'static str); 1], Counter>;

/// A window on a running pipeline. Clones share it.
#[derive(Clone, Debug)]
pub struct Monitor {
    state: Arc<Mutex<State>>,
    metrics: Metrics,
    records: Labelled,
    bytes: Labelled,
    checkpoints: Labelled,
}

#[derive(Debug)]
struct State {
    report: Report,
    problems: BTreeMap<&'static str, Vec<Problem>>,
    last_sequence: u64,
}

/// Counts what a source's lanes give.
#[derive(Clone, Debug)]
pub(super) struct ReadCounters {
    pub(super) records: Counter,
    pub(super) bytes: Counter,
}

impl Monitor {
    /// `pod` names this process in its reports and checkpoints.
    pub fn new(pod: &str) -> Self {
        let report = Report { pod: pod.to_owned(), boot: uuid::Uuid::new_v4().to_string(), ..Report::default() };
        let metrics = Metrics::default();
        Self {
            state: Arc::new(Mutex::new(State { report, problems: BTreeMap::new(), last_sequence: 0 })),
            records: metrics.register("source_records", "Records read, replays included", Family::default()),
            bytes: metrics.register("source_bytes", "Bytes of key, headers and payload read", Family::default()),
            checkpoints: metrics.register("checkpoints", "Checkpoint attempts by outcome", Family::default()),
            metrics,
        }
    }

    /// How the pipeline stands now.
    pub fn report(&self) -> Report {
        let state = self.state.lock();
        Report { problems: state.problems.values().flatten().cloned().collect(), ..state.report.clone() }
    }

    /// The pipeline's metrics.
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// Drops the journal up to and including `sequence`.
    pub fn forget(&self, sequence: u64) {
        self.state.lock().report.journal.retain(|entry| entry.sequence > sequence);
    }

    /// Replaces what `part` of the process is retrying.
    pub(crate) fn set_problems(&self, part: &'static str, problems: Vec<Problem>) {
        let mut state = self.state.lock();
        let known = state.problems.entry(part).or_default();
        for problem in problems.iter().filter(|problem| !known.contains(problem)) {
            warn!(reason = ?problem.reason, "{problem}");
        }
        *known = problems;
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Report)) {
        change(&mut self.state.lock().report);
    }

    pub(super) fn read_counters(&self, component_type: &'static str) -> ReadCounters {
        let labels = [("component_type", component_type)];
        ReadCounters {
            records: self.records.get_or_create(&labels).clone(),
            bytes: self.bytes.get_or_create(&labels).clone(),
        }
    }

    pub(super) fn publish(&self, now: ShardReport) {
        let mut state = self.state.lock();
        let shard = now.grant.shard;
        let before = state.report.shards.remove(&shard).unwrap_or_else(|| ShardReport::granted(now.grant.clone()));
        if now.state != before.state {
            info!(%shard, epoch = now.durable.epoch, "shard is {:?}", now.state);
        }
        for problem in now.problems.iter().filter(|problem| !before.problems.contains(problem)) {
            warn!(%shard, reason = ?problem.reason, "{problem}");
        }
        for incident in
            now.incidents.iter().filter(|incident| before.incidents.iter().all(|known| known.id != incident.id))
        {
            error!(id = incident.id, "{incident}");
            state.append(JournalEntry::Incident(incident.clone()));
        }
        state.report.shards.insert(shard, now);
    }

    pub(super) fn withdraw(&self, shard: ShardId) {
        self.state.lock().report.shards.remove(&shard);
    }

    pub(super) fn record(&self, attempt: &TimedResult) {
        let outcome = match (attempt.result.failure_disposition, &attempt.result.error) {
            (None, None) => "committed",
            (None, Some(_)) => "committed_then_faulted",
            (Some(FailureDisposition::Retryable), _) => "not_committed",
            (Some(FailureDisposition::RequiresRecovery), _) => "in_doubt",
        };
        self.checkpoints.get_or_create(&[("outcome", outcome)]).inc();
        if let Some(error) = &attempt.result.error {
            info!(shard = %attempt.shard, outcome, "checkpoint {}: {error}", attempt.result.checkpoint_id);
            self.state.lock().append(JournalEntry::Result(attempt.clone()));
        }
    }

    pub(super) fn notice(&self, notice: Notice) {
        warn!(reason = notice.reason, "{}", notice.message);
        self.state.lock().append(JournalEntry::Notice(notice));
    }
}

impl State {
    fn append(&mut self, entry: JournalEntry) {
        if self.report.journal.len() == JOURNAL_ENTRIES {
            self.report.journal.remove(0);
        }
        self.last_sequence += 1;
        self.report.journal.push(Sequenced { sequence: self.last_sequence, entry });
    }
}
