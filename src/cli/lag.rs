//! `penstock lag`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use serde_json::json;

use super::EXIT_INVALID;
use super::errands::{Runner, Subject};
use super::kubectl::{Output, say, table};
use crate::model::{Lag, PartitionLag, Rate, ShardId, counted};
use crate::worker::{Lags, look_at_lag};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// The form of the output
    #[arg(long, short, value_enum, default_value = "table")]
    output: Output,
}

pub(super) async fn show(Arguments { subject, output }: Arguments) -> anyhow::Result<ExitCode> {
    let lags = match subject.runner().await? {
        None => return Ok(EXIT_INVALID.into()),
        Some((Runner::Here(site), _)) => {
            look_at_lag(site.revision.as_ref().map_err(Clone::clone)?, &site.secrets).await?
        }
        Some((Runner::Pod(target), _)) => target.lags().await?,
    };
    say(if output == Output::Json { as_json(&lags) } else { as_text(&lags) }).map(|()| ExitCode::SUCCESS)
}

fn partitions(lags: &Lags) -> Vec<(ShardId, &PartitionLag)> {
    let mut all = Vec::from_iter(lags.iter().flat_map(|(shard, lags)| lags.iter().flatten().map(|lag| (*shard, lag))));
    all.sort_by_key(|(_, lag)| (&lag.topic, lag.partition));
    all
}

fn silent_shards(lags: &Lags) -> Vec<ShardId> {
    lags.iter().filter(|(_, lags)| lags.is_none()).map(|(shard, _)| *shard).collect()
}

fn as_json(lags: &Lags) -> String {
    let entry = |(shard, lag): (ShardId, &PartitionLag)| {
        let mut entry = json!(lag);
        entry["shard"] = json!(shard);
        entry
    };
    json!({"partitions": Vec::from_iter(partitions(lags).into_iter().map(entry)), "unknownShards": silent_shards(lags)})
        .to_string()
}

/// The figures of some partitions together. One that is unknown for any of them is unknown.
fn figures(lags: &[&PartitionLag]) -> [String; 5] {
    let sum = |part: fn(&PartitionLag) -> Option<Lag>| lags.iter().map(|lag| part(lag)).sum::<Option<Lag>>();
    let rate = |part: fn(Rate) -> u64| lags.iter().map(|lag| lag.rate.map(part)).sum::<Option<u64>>();
    let (unread, uncommitted) = (sum(|lag| lag.unread), sum(|lag| lag.uncommitted));
    let known = |figure: Option<u64>| figure.map_or("?".to_owned(), |figure| figure.to_string());
    [
        known(unread.map(|lag| lag.records)),
        known(uncommitted.map(|lag| lag.records)),
        uncommitted.map_or("?".to_owned(), |lag| format!("{}s", lag.seconds)),
        known(rate(|rate| rate.records_per_second)),
        known(rate(|rate| rate.bytes_per_second)),
    ]
}

fn as_text(lags: &Lags) -> String {
    let mut topics = BTreeMap::<&str, Vec<(ShardId, &PartitionLag)>>::new();
    partitions(lags).into_iter().for_each(|entry| topics.entry(&entry.1.topic).or_default().push(entry));
    let (mut rows, silent) = (Vec::new(), silent_shards(lags));
    for (topic, partitions) in topics {
        let row = |partition: String, shard: String, lags: &[&PartitionLag]| {
            let [unread, uncommitted, age, records, bytes] = figures(lags);
            [topic.to_owned(), partition, shard, unread, uncommitted, age, records, bytes]
        };
        rows.extend(partitions.iter().map(|(shard, lag)| {
            row(lag.partition.map_or("-".to_owned(), |index| index.to_string()), shard.to_string(), &[lag])
        }));
        if partitions.len() > 1 && silent.is_empty() {
            rows.push(row("all".to_owned(), "-".to_owned(), &Vec::from_iter(partitions.iter().map(|(_, lag)| *lag))));
        }
    }
    if rows.is_empty() && silent.is_empty() {
        return "No partition has anything left to read.".to_owned();
    }
    let text = table(["TOPIC", "PARTITION", "SHARD", "UNREAD", "UNCOMMITTED", "AGE", "RECORDS/S", "BYTES/S"], rows);
    match silent.is_empty() {
        true => text,
        false => format!("{text}\nThe lag is unknown in {}: see the Pipeline's status.", counted("shard", silent)),
    }
}
