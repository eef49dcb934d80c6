//! `penstock status`.

use futures::TryStreamExt;
use kube::runtime::watcher::watch_object;
use serde_json::json;

use super::table::table;
use super::target::Selector;
use super::{Output, say};
use crate::api::{GroupStatus, PipelineStatus, SyncGroupsStatus};
use crate::model::{GroupState, counted};
use crate::operator::StoredPipeline;

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    #[command(flatten)]
    selector: Selector,
    /// Print it again whenever it changes
    #[arg(long, short)]
    watch: bool,
    /// The form of the output
    #[arg(long, short, value_enum, default_value = "table")]
    output: Output,
}

pub(super) async fn show(arguments: Arguments) -> anyhow::Result<()> {
    let target = arguments.selector.connect().await?;
    let print = |status: &PipelineStatus| {
        say(if arguments.output == Output::Json { json!(status).to_string() } else { describe(status) })
    };
    let mut shown = target.get().await?.status;
    print(&shown)?;
    if arguments.watch {
        let mut changes = std::pin::pin!(watch_object(target.api::<StoredPipeline>(), &target.name));
        while let Some(pipeline) = changes.try_next().await?.flatten() {
            if pipeline.status != shown {
                shown = pipeline.status;
                print(&shown)?;
            }
        }
    }
    Ok(())
}

fn describe(status: &PipelineStatus) -> String {
    let Some(ready) = status.conditions.first() else {
        return "The operator has not seen this Pipeline yet.".to_owned();
    };
    let mut lines = vec![format!("Ready: {} ({}): {}", ready.status, ready.reason, ready.message)];
    let degraded =
        status.conditions.iter().filter(|condition| condition.type_ == "Degraded" && condition.status == "True");
    lines.extend(degraded.map(|degraded| format!("Degraded ({}): {}", degraded.reason, degraded.message)));
    lines.push(format!("Pods: {} of {} ready", status.ready_replicas.unwrap_or(0), status.replicas.unwrap_or(0)));
    lines.extend(status.autoscale.iter().map(|chosen| format!("Autoscale: {} ({})", chosen.replicas, chosen.reason)));
    lines.push(match status.lag.and_then(|lag| Some((lag.records, lag.uncommitted?))) {
        Some((unread, lag)) => {
            format!("Lag: {} records not committed, for {} s, of which {unread} are not read", lag.records, lag.seconds)
        }
        None => "Lag: unknown".to_owned(),
    });
    lines.extend(status.sync_groups.iter().map(|groups| format!("Failover: {}", describe_failover(status, groups))));
    lines.extend(status.resharding.iter().map(|change| {
        format!("Resharding from {} to {}: {:?}: {}", change.from, change.to, change.state, change.message)
    }));
    lines.extend(status.last_move.iter().map(|last| format!("Last move, at {}: {}", last.time.0, last.message)));
    lines.extend(status.forwarding.iter().map(|forwarding| match &forwarding.reason {
        None => "Forwarding: on".to_owned(),
        Some(why) => format!("Forwarding: off ({why})"),
    }));
    lines.extend(status.progress.iter().map(|done| {
        format!(
            "Progress: {} of {} objects, {} of {} bytes",
            done.objects, done.total_objects, done.bytes, done.total_bytes
        )
    }));
    lines.extend(
        status
            .skipped
            .iter()
            .filter(|skipped| **skipped != Default::default())
            .map(|skipped| format!("Skipped: {}", json!(skipped))),
    );
    lines.extend(status.last_checkpoint.iter().map(|last| {
        format!(
            "Last checkpoint: {} of shard {}, at {}, in {}",
            last.checkpoint_id, last.shard, last.time.0, last.duration
        )
    }));
    let directives = status
        .rewind
        .iter()
        .map(|rewind| ("Rewind", rewind))
        .chain(status.recover.iter().map(|recover| ("Recovery", recover)));
    lines.extend(directives.map(|(kind, directive)| {
        format!("{kind} {}: {:?} {}", directive.id, directive.state, directive.message).trim_end().to_owned()
    }));
    let rows = status.shards.iter().map(|shard| {
        let state = shard.state.map_or("-".to_owned(), |state| format!("{state:?}"));
        [
            shard.id.to_string(),
            shard.pod.clone().unwrap_or("-".to_owned()),
            state,
            shard.epoch.to_string(),
            shard.checkpoint_id.to_string(),
        ]
    });
    lines.push(format!("\n{}\n", table(["SHARD", "POD", "STATE", "EPOCH", "CHECKPOINT"], rows)));
    lines.extend(status.sync_groups.iter().flat_map(describe_groups));
    for incident in &status.recovery {
        lines
            .push(format!("{:?} in shard {} ({}): {}", incident.reason, incident.shard, incident.id, incident.message));
        lines.extend(incident.command.iter().map(|command| format!("  To go on: {command}")));
    }
    lines.join("\n")
}

/// Any client of the source can name a group, so its name must not reach the terminal as control codes.
fn name_of(group: &GroupStatus) -> String {
    group.name.replace(char::is_control, "\u{fffd}")
}

/// What it would cost to lose the source, and to start its consumers on the target.
fn describe_failover(status: &PipelineStatus, groups: &SyncGroupsStatus) -> String {
    let mut costs = Vec::from_iter(match status.lag.and_then(|lag| lag.uncommitted) {
        None => Some("it is not known which records the target lacks".to_owned()),
        Some(lag) if lag.records == 0 => None,
        Some(lag) => Some(format!("up to {} records of the last {} s are not on the target", lag.records, lag.seconds)),
    });
    let kinds: [(&[GroupState], &str); 3] = [
        (&[GroupState::Trailing, GroupState::Approximate], "would read some records again"),
        (&[GroupState::Failing, GroupState::Paused], "would go on from the last sync, if there was one"),
        (&[GroupState::MovedOnTarget], "would go on from what was committed on the target"),
    ];
    for (states, cost) in kinds {
        let names = Vec::from_iter(groups.groups.iter().filter(|group| states.contains(&group.state)).map(name_of));
        costs.extend((!names.is_empty()).then(|| format!("{} {cost}", counted("group", names))));
    }
    let is_unsure = groups.groups.is_empty() || groups.truncated || groups.message.is_some();
    costs.extend(is_unsure.then(|| "not every group is listed".to_owned()));
    if costs.is_empty() {
        "safe, if producers and consumers have stopped".to_owned()
    } else {
        format!("not safe: {}", costs.join("; "))
    }
}

fn describe_groups(status: &SyncGroupsStatus) -> Vec<String> {
    let rows = status
        .groups
        .iter()
        .map(|group| [name_of(group), format!("{:?}", group.state), group.message.clone().unwrap_or_default()]);
    let mut lines = vec![table(["GROUP", "STATE", "MESSAGE"], rows)];
    lines.extend(status.truncated.then(|| "There are more groups, none in a graver state than the last.".to_owned()));
    lines.extend(status.message.iter().map(|message| format!("Groups: {message}")));
    lines
}
