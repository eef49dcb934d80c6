//! `penstock rewind`.

use jiff::Timestamp;
use serde_json::json;

use super::target::Selector;
use super::{Consent, position, say};
use crate::api::{DirectiveState, Position};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    #[command(flatten)]
    selector: Selector,
    #[arg(long, value_name = "POSITION", value_parser = position::parse, help = position::HELP)]
    to: Position,
    /// The rewind's id. Each acts once [default: from the time]
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

pub(super) async fn rewind(arguments: Arguments) -> anyhow::Result<()> {
    let target = arguments.selector.connect().await?;
    let id = arguments.id.unwrap_or_else(|| Timestamp::now().strftime("rewind-%Y%m%d-%H%M%S").to_string());
    anyhow::ensure!(
        target.get().await?.status.rewind.is_none_or(|last| last.id != id),
        "rewind {id} has been asked for already, and an id acts only once"
    );
    position::preview(&target, &arguments.to).await?;
    arguments.consent.ask().await?;
    // The nulls remove the last rewind's way of naming its position.
    let to = json!({"position": arguments.to.position, "timestamp": arguments.to.timestamp, "offsets": arguments.to.offsets, "consumerGroup": arguments.to.consumer_group});
    target.patch(json!({"spec": {"rewind": {"id": id, "to": to}}})).await?;
    let applied = target
        .until("the rewind", |status| {
            status.rewind.clone().filter(|rewind| rewind.id == id && rewind.state == DirectiveState::Applied)
        })
        .await?;
    say(format!("rewind {id} {}", applied.message))
}
