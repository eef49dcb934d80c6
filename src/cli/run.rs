//! `penstock run`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{EXIT_INVALID, EXIT_NEEDS_A_PERSON, progress, validate};
use crate::api::{Revision, SecretsDirectory};
use crate::model::{Action, IncidentReason, ProblemReason};
use crate::ports::AllShards;
use crate::runtime::{Monitor, Outcome};
use crate::worker::run_pipeline;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A manifest with one Pipeline; `-` is standard input
    file: PathBuf,
    /// Where a secretKeyRef or configMapKeyRef is read from, as DIR/<name>/<key>
    #[arg(long, value_name = "DIR")]
    secrets_dir: Option<PathBuf>,
}

pub(super) async fn run(arguments: Arguments, stop: CancellationToken) -> anyhow::Result<ExitCode> {
    let file = arguments.file.display();
    let Some(pipeline) = validate::load_one(&arguments.file) else { return Ok(EXIT_INVALID.into()) };
    if pipeline.spec.suspend {
        eprintln!("{file}: spec.suspend is set, so nothing was run. Settle why it is, and then remove it");
        return Ok(EXIT_INVALID.into());
    }
    let revision = Revision::standalone(&pipeline.spec, pipeline.id());
    let monitor = Monitor::new(&format!("run-{}", std::process::id()));
    let secrets = SecretsDirectory(arguments.secrets_dir);
    let outcome = tokio::select! {
        outcome = run_pipeline(&revision, &secrets, AllShards, monitor.clone(), stop.cancelled()) => outcome,
        never = progress::show(&monitor) => match never {},
    };
    if outcome.is_ok() {
        info!("this run {}", monitor.counts());
    }
    match outcome {
        Ok(Outcome::Finished) => info!("pipeline {} has finished", revision.id),
        Ok(Outcome::Stopped) => info!("pipeline {} has stopped", revision.id),
        Ok(Outcome::NeedsAPerson(incidents)) => {
            // What stops the origin stops every shard under one id.
            let mut said = BTreeSet::new();
            for incident in incidents.iter().filter(|incident| said.insert(&incident.id)) {
                eprintln!("{incident} (incident {})", incident.id);
                for (index, action) in incident.actions.iter().enumerate() {
                    let to = match (action, incident.reason) {
                        (Action::Reset, IncidentReason::TargetChanged) => ", to: {position: Earliest}",
                        (Action::Reset, _) => ", to: <a position>",
                        _ => "",
                    };
                    let lead =
                        if index == 0 { "To go on, add this to spec.recover and run again" } else { "Or else this" };
                    eprintln!("{lead}: {{id: \"{}\", action: {action:?}{to}}}", incident.id);
                }
            }
            return Ok(EXIT_NEEDS_A_PERSON.into());
        }
        Err(problem) if matches!(problem.reason, ProblemReason::InvalidSpec | ProblemReason::SecretMissing) => {
            eprintln!("{file}: {problem}");
            return Ok(EXIT_INVALID.into());
        }
        Err(problem) => return Err(problem.into()),
    }
    Ok(ExitCode::SUCCESS)
}
