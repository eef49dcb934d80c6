//! A worker's Prometheus metrics.

use std::collections::BTreeMap;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use crate::model::{
    DegradedReason, FailureDisposition, GroupState, IncidentReason, Lag, PartitionLag, Report, ShardId, Skipped,
    TimedResult,
};
use crate::runtime::data::delivery::ReadCounters;
use crate::telemetry::{KnownGauge, Label, Metrics};

const OUTCOMES: [&str; 4] = ["committed", "committed_then_faulted", "not_committed", "in_doubt"];

/// The topics that are furthest behind have series of their own, and the rest share one.
const TOPICS_SHOWN: usize = 50;
/// No topic can have this name.
const OTHER_TOPICS: &str = "(others)";

#[derive(Clone, Debug)]
pub(crate) struct Instruments {
    records: Family<Label, Counter>,
    bytes: Family<Label, Counter>,
    filtered: Counter,
    forwarded: Counter,
    checkpoints: Family<Label, Counter>,
    skipped: Family<Label, Counter>,
    duration: Histogram,
    last_commit: Gauge,
    lag_records: KnownGauge,
    lag_seconds: KnownGauge,
    uncommitted_records: KnownGauge,
    uncommitted_seconds: KnownGauge,
    topic_lag_records: Family<Label, Gauge>,
    topic_uncommitted_records: Family<Label, Gauge>,
    topic_uncommitted_seconds: Family<Label, Gauge>,
    shards: Gauge,
    incidents: Family<Label, Gauge>,
    degraded: Family<Label, Gauge>,
    groups: Family<Label, Gauge>,
    budget: Family<Label, Gauge>,
    buffered: Family<Label, Gauge>,
}

fn label(name: &'static str, value: &str) -> Label {
    [(name, value.to_owned())]
}

fn clamped(value: impl TryInto<i64>) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

impl Instruments {
    pub(crate) fn new(metrics: &Metrics) -> Self {
        let instruments = Self {
            records: metrics.register("source_records", "Records read, replays included", Family::default()),
            bytes: metrics.register(
                "source_bytes",
                "Bytes of key, headers and payload read; a forwarded batch counts compressed",
                Family::default(),
            ),
            filtered: metrics.register(
                "filtered_records",
                "Records that the transform dropped, replays included",
                Counter::default(),
            ),
            forwarded: metrics.register(
                "forwarded_records",
                "Records written in unopened batches, replays included",
                Counter::default(),
            ),
            checkpoints: metrics.register("checkpoints", "Checkpoint attempts by outcome", Family::default()),
            skipped: metrics.register("skipped", "Records, files or fields left out, by kind", Family::default()),
            duration: metrics.register(
                "checkpoint_duration_seconds",
                "From the cut to the sink's answer",
                Histogram::new(exponential_buckets(0.005, 2.0, 15)),
            ),
            last_commit: metrics.register(
                "last_checkpoint_timestamp_seconds",
                "When a checkpoint last committed",
                Gauge::default(),
            ),
            lag_records: metrics.register(
                "lag_records",
                "Offsets not yet read by this pod's shards",
                KnownGauge::default(),
            ),
            lag_seconds: metrics.register(
                "lag_seconds",
                "For how long this pod's furthest lane has been behind",
                KnownGauge::default(),
            ),
            uncommitted_records: metrics.register(
                "uncommitted_records",
                "Offsets not yet committed by this pod's shards",
                KnownGauge::default(),
            ),
            uncommitted_seconds: metrics.register(
                "uncommitted_seconds",
                "The age of the oldest of those",
                KnownGauge::default(),
            ),
            topic_lag_records: metrics.register(
                "topic_lag_records",
                "Offsets not yet read, by topic",
                Family::default(),
            ),
            topic_uncommitted_records: metrics.register(
                "topic_uncommitted_records",
                "Offsets not yet committed, by topic",
                Family::default(),
            ),
            topic_uncommitted_seconds: metrics.register(
                "topic_uncommitted_seconds",
                "The age of the oldest of those, by topic",
                Family::default(),
            ),
            shards: metrics.register("shards", "Shards held", Gauge::default()),
            incidents: metrics.register("incidents", "Incidents that hold now, by reason", Family::default()),
            degraded: metrics.register(
                "degraded",
                "What needs a person though nothing has stopped, by reason",
                Family::default(),
            ),
            groups: metrics.register(
                "synced_groups",
                "Consumer groups that this pod syncs, by state",
                Family::default(),
            ),
            budget: metrics.register("buffer_limit_bytes", "The memory budget, by side", Family::default()),
            buffered: metrics.register(
                "buffer_used_bytes",
                "What is charged to the memory budget, by side",
                Family::default(),
            ),
        };
        // A series that starts at zero lets its first rise be seen.
        OUTCOMES.iter().for_each(|outcome| drop(instruments.checkpoints.get_or_create(&label("outcome", outcome))));
        instruments.count_skipped(Skipped::default());
        instruments
    }

    pub(crate) fn read_counters(&self, component_type: &str) -> ReadCounters {
        let labels = label("component_type", component_type);
        ReadCounters {
            records: self.records.get_or_create(&labels).clone(),
            bytes: self.bytes.get_or_create(&labels).clone(),
            filtered: self.filtered.clone(),
            forwarded: self.forwarded.clone(),
        }
    }

    pub(crate) fn count_attempt(&self, attempt: &TimedResult) {
        let outcome = match (attempt.result.failure_disposition, &attempt.result.error) {
            (None, None) => OUTCOMES[0],
            (None, Some(_)) => OUTCOMES[1],
            (Some(FailureDisposition::Retryable), _) => OUTCOMES[2],
            (Some(FailureDisposition::RequiresRecovery), _) => OUTCOMES[3],
        };
        self.checkpoints.get_or_create(&label("outcome", outcome)).inc();
        self.duration.observe(attempt.result.duration.as_secs_f64());
        if attempt.result.success {
            self.last_commit.set(attempt.time.as_second());
        }
    }

    pub(crate) fn count_skipped(&self, skipped: Skipped) {
        let Skipped { bad_records, lost_records, lost_files, tombstones, fields, rests_of_objects, rescued_values } =
            skipped;
        for (kind, count) in [
            ("bad_record", bad_records),
            ("lost_record", lost_records),
            ("lost_file", lost_files),
            ("tombstone", tombstones),
            ("field", fields),
            ("rest_of_object", rests_of_objects),
            ("rescued_value", rescued_values),
        ] {
            self.skipped.get_or_create(&label("kind", kind)).inc_by(count);
        }
    }

    pub(crate) fn show_buffer(&self, side: &str, limit: usize, used: usize) {
        self.budget.get_or_create(&label("side", side)).set(clamped(limit));
        self.buffered.get_or_create(&label("side", side)).set(clamped(used));
    }

    /// A topic whose lag is unknown has no series.
    pub(crate) fn show_topics(&self, partitions: &BTreeMap<ShardId, Vec<PartitionLag>>) {
        let mut topics = BTreeMap::<&str, Vec<&PartitionLag>>::new();
        partitions.values().flatten().for_each(|lag| topics.entry(&lag.topic).or_default().push(lag));
        let mut topics = Vec::from_iter(topics);
        let uncommitted = |lags: &[&PartitionLag]| lags.iter().map(|lag| lag.uncommitted).sum::<Option<Lag>>();
        topics.sort_by_cached_key(|(_, lags)| std::cmp::Reverse(uncommitted(lags).map(|lag| lag.records)));
        if topics.len() > TOPICS_SHOWN {
            let others = topics.split_off(TOPICS_SHOWN).into_iter().flat_map(|(_, lags)| lags).collect();
            topics.push((OTHER_TOPICS, others));
        }
        let families = [&self.topic_lag_records, &self.topic_uncommitted_records, &self.topic_uncommitted_seconds];
        families.iter().for_each(|family| family.clear());
        for (topic, lags) in topics {
            let unread: Option<Lag> = lags.iter().map(|lag| lag.unread).sum();
            let Some((unread, uncommitted)) = unread.zip(uncommitted(&lags)) else { continue };
            for (family, value) in families.iter().zip([unread.records, uncommitted.records, uncommitted.seconds]) {
                family.get_or_create(&label("topic", topic)).set(clamped(value));
            }
        }
    }

    pub(crate) fn show(&self, report: &Report) {
        let uncommitted = report.uncommitted();
        let unread: Option<Lag> = uncommitted.map(|_| report.shards.values().map(|shard| shard.lag).sum());
        self.lag_records.set(unread.map(|lag| clamped(lag.records)));
        self.lag_seconds.set(unread.map(|lag| clamped(lag.seconds)));
        self.uncommitted_records.set(uncommitted.map(|lag| clamped(lag.records)));
        self.uncommitted_seconds.set(uncommitted.map(|lag| clamped(lag.seconds)));
        self.shards.set(clamped(report.shards.len()));
        for reason in DegradedReason::ALL {
            let count = report.degraded.iter().flatten().filter(|found| found.reason == reason).count();
            self.degraded.get_or_create(&label("reason", &format!("{reason:?}"))).set(clamped(count));
        }
        if let Some(found) = &report.groups {
            for state in GroupState::ALL {
                let count = found.groups.iter().filter(|group| group.state == state).count();
                self.groups.get_or_create(&label("state", &format!("{state:?}"))).set(clamped(count));
            }
        }
        for reason in IncidentReason::ALL {
            self.incidents
                .get_or_create(&label("reason", &format!("{reason:?}")))
                .set(clamped(report.incidents().filter(|incident| incident.reason == reason).count()));
        }
    }
}
