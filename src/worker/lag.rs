//! Each partition's lag, from a process that runs it or from one that only looks.

use std::collections::BTreeMap;
use std::time::Duration;

use super::assemble::run_pipeline;
use crate::api::{PipelineSpec, Revision, Secrets};
use crate::model::{Incident, PartitionLag, Problem, ProblemReason, Report, ShardId, ShardState};
use crate::ports::AllShards;
use crate::runtime::{Monitor, Outcome};

const POLL: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(30);

/// A shard that has nothing left to read has no partitions here, and one that cannot tell has `None`.
pub(crate) type Lags = BTreeMap<ShardId, Option<Vec<PartitionLag>>>;

pub(super) fn of_held_shards(monitor: &Monitor) -> Lags {
    let (report, mut lags) = (monitor.report(), monitor.partition_lags());
    let is_done = |state: ShardState| matches!(state, ShardState::Idle | ShardState::Finished);
    report
        .shards
        .iter()
        .map(|(shard, held)| (*shard, lags.remove(shard).or(is_done(held.state).then(Vec::new))))
        .collect()
}

/// Opens every shard without fencing it. What has been read but not committed is not known that way, nor is the rate.
pub(crate) async fn look_at_lag(revision: &Revision, secrets: &(dyn Secrets + Sync)) -> Result<Lags, Problem> {
    let revision = Revision {
        spectates: true,
        spec: PipelineSpec { suspend: true, rewind: None, ..revision.spec.clone() },
        ..revision.clone()
    };
    let (monitor, mut lags) = (Monitor::new("lag"), Lags::new());
    let watching =
        async {
            loop {
                tokio::time::sleep(POLL).await;
                lags = of_held_shards(&monitor);
                let is_known = |lags: &Option<Vec<PartitionLag>>| {
                    lags.as_ref().is_some_and(|lags| lags.iter().all(|lag| lag.uncommitted.is_some()))
                };
                if monitor.report().layout.is_some_and(|layout| {
                    lags.values().filter(|lags| is_known(lags)).count() == usize::from(layout.shards)
                }) {
                    return;
                }
            }
        };
    let mut obstacle = None;
    let watching = async {
        if tokio::time::timeout(PATIENCE, watching).await.is_err() {
            obstacle = first_obstacle(&monitor.report());
        }
    };
    let outcome = run_pipeline(&revision, secrets, AllShards, monitor.clone(), watching).await?;
    if let Outcome::NeedsAPerson(incidents) = outcome {
        obstacle = incidents.first().map(as_problem);
    }
    obstacle.filter(|_| lags.values().flatten().all(Vec::is_empty)).map_or(Ok(lags), Err)
}

fn first_obstacle(report: &Report) -> Option<Problem> {
    let problem = report.problems.iter().chain(report.shards.values().flat_map(|held| &held.problems)).next().cloned();
    problem.or_else(|| report.incidents().next().map(as_problem))
}

fn as_problem(incident: &Incident) -> Problem {
    Problem::new(ProblemReason::Retrying, incident.to_string())
}
