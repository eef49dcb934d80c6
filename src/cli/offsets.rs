//! `penstock offsets`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use serde_json::json;

use super::EXIT_INVALID;
use super::errands::Subject;
use super::kubectl::{Output, say, table};
use crate::api::PartitionOffset;
use crate::model::Translation;
use crate::worker::Errand;

/// As Spark's `startingOffsets` has them.
type ByTopic = BTreeMap<String, BTreeMap<i32, i64>>;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// The offsets of the next records to read: `orders:0:1200`, or JSON such as `{"orders":{"0":1200}}`. Topics have the
    /// source's names
    #[arg(value_name = "TOPIC:PARTITION:OFFSET", required = true, value_parser = parse)]
    offsets: Vec<ByTopic>,
    /// Translate the target's offsets to the source's
    #[arg(long)]
    back: bool,
    /// The form of the output. JSON has `offsets` in the form that it takes, and `exact`
    #[arg(long, short, value_enum, default_value = "table")]
    output: Output,
}

fn parse(text: &str) -> Result<ByTopic, &'static str> {
    let parsed = match Vec::from_iter(text.split(':'))[..] {
        _ if text.trim_start().starts_with('{') => serde_json::from_str(text).ok(),
        [topic, partition, offset] => {
            partition.parse().ok().zip(offset.parse().ok()).map(|entry| [(topic.to_owned(), [entry].into())].into())
        }
        _ => None,
    };
    let is_sound = |all: &ByTopic| all.values().flatten().all(|(partition, offset)| *partition >= 0 && *offset >= 0);
    parsed.filter(is_sound).ok_or(r#"write orders:0:1200 or {"orders":{"0":1200}}, with no negative number"#)
}

pub(super) async fn translate(Arguments { subject, offsets, back, output }: Arguments) -> anyhow::Result<ExitCode> {
    let Some((runner, _)) = subject.runner().await? else { return Ok(EXIT_INVALID.into()) };
    let offsets = offsets.into_iter().flatten().flat_map(|(topic, partitions)| {
        partitions.into_iter().map(move |(partition, offset)| PartitionOffset {
            topic: topic.clone(),
            partition,
            offset,
        })
    });
    let found: Vec<Translation> = runner.run(Errand::Translate { offsets: offsets.collect(), is_back: back }).await??;
    let text = if output == Output::Json {
        let mut offsets = ByTopic::new();
        for Translation { topic, partition, offset, .. } in &found {
            offsets.entry(topic.clone()).or_default().insert(*partition, *offset);
        }
        json!({"offsets": offsets, "exact": found.iter().all(|it| it.exact)}).to_string()
    } else {
        let row = |it: &Translation| {
            [
                it.topic.clone(),
                it.partition.to_string(),
                it.offset.to_string(),
                if it.exact { "Exact" } else { "Early" }.to_owned(),
            ]
        };
        table(["TOPIC", "PARTITION", "OFFSET", "FIT"], found.iter().map(row))
    };
    say(text).map(|()| ExitCode::SUCCESS)
}
