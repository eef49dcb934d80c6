//! Finds out whether a pipeline is running, though an idle one writes nothing.
//!
//! The caller puts an entry in the lineage, and any process of that pipeline takes it out. The entry has the form of a proposal
//! that leads nowhere, so other pipelines pass it over.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tracing::{debug, info};

use super::fingerprint;
use crate::model::{Link, Problem, ShardId};
use crate::ports::{Sink, SinkSettings, Targets};
use crate::runtime::host::Host;

const ANSWER_INTERVAL: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(21);
const POLL: Duration = Duration::from_secs(1);

fn key(targets: &dyn Targets, id: &str) -> String {
    format!("roll-call/{}", fingerprint(targets, id))
}

pub(crate) async fn keep_answering(host: Host, targets: Arc<dyn Targets>, id: String) {
    let key = key(targets.as_ref(), &id);
    loop {
        host.sleep(ANSWER_INTERVAL).await;
        let answer = async {
            if targets.links().await?.contains_key(&key) {
                targets.record(vec![(key.clone(), None)]).await
            } else {
                Ok(())
            }
        };
        // Upkeep reports a lineage that cannot be used.
        if let Err(problem) = answer.await {
            debug!("while looking for a roll call: {problem}");
        }
    }
}

/// Also compares the checkpoints before and after, for a process whose login cannot answer.
pub(crate) async fn is_running(
    host: &Host,
    sink: &dyn Sink,
    targets: &dyn Targets,
    settings: &SinkSettings,
) -> Result<bool, Problem> {
    let SinkSettings { id, shards, interval, .. } = settings;
    let shards = sink.look_at_origin().await?.map_or(*shards, |origin| origin.shards);
    let checkpoints = || sink.look_at_shards(ShardId::all(shards).collect());
    let (key, before) = (key(targets, id), checkpoints().await?);
    targets.record(vec![(key.clone(), Some(Link { proposed: Some(Timestamp::now()), ..Link::default() }))]).await?;
    let has_used_the_lineage = targets.links().await?.values().any(|link| link.author.id == *id);
    let mut deadline = host.now() + PATIENCE;
    if !has_used_the_lineage && before.iter().any(Option::is_some) {
        info!(
            "pipeline {id} is not in the lineage, so it is watched for {} s more, in case it commits",
            interval.as_secs()
        );
        deadline += *interval;
    }
    while host.now() < deadline {
        host.sleep(POLL).await;
        if !targets.links().await?.contains_key(&key) {
            return Ok(true);
        }
    }
    targets.record(vec![(key, None)]).await?;
    Ok(checkpoints().await? != before)
}
