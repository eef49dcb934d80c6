//! `penstock verify`.

use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;

use super::errands::{Runner, Subject};
use super::kubectl::{Output, say, table};
use super::{EXIT_INVALID, EXIT_NEEDS_A_PERSON};
use crate::model::{Problem, ProblemReason, several};
use crate::worker::verify::{Fault, Method, PartitionReport, Progress, Verification, verify};
use crate::worker::{Errand, Site};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// The form of the output
    #[arg(long, short, value_enum, default_value = "table")]
    output: Output,
}

pub(super) async fn run(Arguments { subject, output }: Arguments) -> anyhow::Result<ExitCode> {
    let verified = match subject.runner().await? {
        None => return Ok(EXIT_INVALID.into()),
        Some((Runner::Here(site), _)) => verify_here(&site).await,
        Some((in_a_pod, _)) => in_a_pod.run(Errand::Verify { ticket: uuid::Uuid::new_v4() }).await?,
    };
    let found = match verified {
        Err(refusal) if refusal.reason == ProblemReason::InvalidSpec => {
            eprintln!("error: {refusal}");
            return Ok(EXIT_INVALID.into());
        }
        other => other?,
    };
    say(if output == Output::Json { json!(found).to_string() } else { describe(&found) })?;
    Ok(if found.equal { ExitCode::SUCCESS } else { EXIT_NEEDS_A_PERSON.into() })
}

async fn verify_here(site: &Site) -> Result<Verification, Problem> {
    let progress = Progress::default();
    let mut verifying =
        std::pin::pin!(verify(site.revision.as_ref().map_err(Problem::clone)?, &site.secrets, &progress));
    loop {
        if let Ok(verified) = tokio::time::timeout(PROGRESS_INTERVAL, &mut verifying).await {
            return verified;
        }
        eprintln!("{progress}");
    }
}

fn describe(found: &Verification) -> String {
    let rows = found.partitions.iter().map(|it| {
        let result = it.difference.map_or("Equal".to_owned(), |difference| format!("{:?}", difference.fault));
        let [matched, skipped, unchecked] = [it.matched, it.skipped, it.unchecked].map(|count| count.to_string());
        [it.topic.clone(), it.partition.to_string(), format!("{:?}", it.method), matched, skipped, unchecked, result]
    });
    let rewound = if found.rewound {
        " The pipeline has been rewound or reset, which repeats or leaves out records."
    } else {
        ""
    };
    let unchecked: u64 = found.partitions.iter().map(|it| it.unchecked).sum();
    let caveat = if unchecked > 0 {
        format!(", apart from {unchecked} records that could not be checked")
    } else {
        String::new()
    };
    let verdict = found.partitions.iter().find_map(describe_difference).map_or_else(
        || {
            format!(
                "The copy has all that its checkpoints cover, in {}{caveat}.",
                several(found.partitions.len(), "partition")
            )
        },
        |first| format!("{first}.{rewound}"),
    );
    format!("{}\n{verdict}", table(["TOPIC", "PARTITION", "BY", "MATCHED", "SKIPPED", "UNCHECKED", "RESULT"], rows))
}

fn describe_difference(report: &PartitionReport) -> Option<String> {
    let difference = report.difference?;
    let record = if report.method == Method::Keys { "key's latest record" } else { "record" };
    let [source, copy] = [difference.source_offset, difference.copy_offset].map(|offset| offset.unwrap_or_default());
    let what = match difference.fault {
        Fault::Missing => format!("the copy lacks the {record} at source offset {source}"),
        Fault::Doubled => format!("the record at the copy's offset {copy} is there twice"),
        Fault::Extra => format!("the source has nothing like the {record} at the copy's offset {copy}"),
        Fault::Changed => {
            format!("the {record} at source offset {source} differs from that at the copy's offset {copy}")
        }
        Fault::Reordered => {
            format!("the record at source offset {source} comes after the copy's offset {copy}, where it belongs")
        }
    };
    Some(format!("In {}-{}, {what}", report.topic, report.partition))
}
