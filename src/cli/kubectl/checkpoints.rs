//! `penstock checkpoints`.

use serde_json::{Value, json};

use super::table::table;
use super::target::Selector;
use super::{Output, say};
use crate::api::Span;
use crate::model::TimedResult;

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    #[command(flatten)]
    selector: Selector,
    /// The form of the output
    #[arg(long, short, value_enum, default_value = "table")]
    output: Output,
}

pub(super) async fn show(arguments: Arguments) -> anyhow::Result<()> {
    let target = arguments.selector.connect().await?;
    let histories = target.with_workers(async |pods| target.histories(&pods).await).await?;
    if arguments.output == Output::Json {
        return say(json!(histories));
    }
    let positions = histories.iter().flat_map(|(shard, history)| {
        history.positions.iter().map(move |(key, position)| [shard.to_string(), key.clone(), describe(position)])
    });
    let attempts = histories.values().flat_map(|history| history.results.iter().rev().take(3)).map(
        |TimedResult { shard, time, result }| {
            let outcome =
                result.failure_disposition.map_or("Committed".to_owned(), |disposition| format!("{disposition:?}"));
            [
                shard.to_string(),
                result.checkpoint_id.to_string(),
                result.epoch.to_string(),
                format!("{time:.0}"),
                Span(result.duration).to_string(),
                outcome,
                result.error.clone().unwrap_or_default(),
            ]
        },
    );
    say(table(["SHARD", "OF", "POSITION"], positions))?;
    say(format!("\n{}", table(["SHARD", "CHECKPOINT", "EPOCH", "TIME", "TOOK", "OUTCOME", "ERROR"], attempts)))
}

fn describe(position: &Value) -> String {
    match (position["done"]["objects"].as_u64(), &position["open"]) {
        (None, _) => position.get("offset").unwrap_or(position).to_string(),
        (Some(done), Value::Null) => format!("{done} done, up to {}", position["cursor"]),
        (Some(done), open) => format!("{done} done, and {} records of {}", open["records"], open["key"]),
    }
}
