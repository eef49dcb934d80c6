//! The subcommands.

mod compile;
mod completion;
mod errands;
mod heap;
mod import;
mod kubectl;
mod lag;
mod offsets;
mod preview;
mod progress;
mod rehearse;
mod run;
mod schema;
mod serve;
mod validate;
mod verify;

use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::telemetry::{LogFormat, init_logging};

const EXIT_INVALID: u8 = 2;
const EXIT_NEEDS_A_PERSON: u8 = 3;
const EXIT_INTERRUPTED: u8 = 130;

/// Exactly-once data pipelines, on Kubernetes or on their own.
#[derive(Parser)]
#[command(name = "penstock", version)]
struct Arguments {
    /// How logs are written to standard error. RUST_LOG sets their level.
    #[arg(long, global = true, value_enum, default_value = "text", env = "PENSTOCK_LOG_FORMAT")]
    log_format: LogFormat,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a Pipeline manifest here, with no cluster
    ///
    /// Exits 0 when a bounded pipeline ends, or on SIGTERM after a last checkpoint; 2 if the manifest is invalid; 3 if an
    /// incident needs a person and nothing else is left to do.
    Run(run::Arguments),
    /// Check Pipeline manifests, offline
    Validate(validate::Arguments),
    /// Try every login and permission that a run needs, and say what it would create and read
    ///
    /// It writes nothing. Exits 1 if a run would fail, and 2 if the manifest is invalid.
    Check(errands::Subject),
    /// Show each partition's lag and rate, both of reading and of committing
    ///
    /// With a manifest it reads the checkpoints, disturbs nothing, and cannot tell the rate.
    Lag(lag::Arguments),
    /// Compare a mirror or a backup with its source, up to its checkpoint
    ///
    /// It writes nothing, and the pipeline may be running. Exits 3 if they differ, and 2 if the Pipeline cannot be verified.
    Verify(verify::Arguments),
    /// Translate offsets from one side of a mirror to the other, for a reader that keeps its own
    Offsets(offsets::Arguments),
    /// List what a pipeline has stored besides its output, and remove it after asking
    ///
    /// It refuses while the pipeline is running.
    Purge(errands::PurgeArguments),
    /// Print what a Pipeline would write for a sample, with no broker or bucket
    ///
    /// Bad records are named on standard error. Exits 3 if one would stop the pipeline, and 2 if the manifest is invalid.
    Test(rehearse::Arguments),
    /// Draft a `schema` for Parquet or Iceberg, from the source's first records or from a sample
    ///
    /// It applies the transform, and writes nothing anywhere. Exits 2 if the manifest is invalid.
    Schema(schema::Arguments),
    /// Turn MirrorMaker 2's or a Connect S3 or Iceberg sink's configuration into Pipelines
    ///
    /// Prints YAML, and lists each setting that it could not carry. A mirror cannot start until one of the flags has given it
    /// positions. Exits 2 if the input cannot be imported, and 1 if positions cannot be read from the clusters.
    Import(import::Arguments),
    #[command(flatten)]
    Cluster(kubectl::Verb),
    /// Print a completion script for a shell
    Completion {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Run the Kubernetes controller
    Operator(serve::OperatorArguments),
    /// Run the shards that the operator grants (for its pods)
    Worker(serve::WorkerArguments),
    #[command(hide = true)]
    Compile,
}

/// Runs the command line.
pub fn main() -> ExitCode {
    heap::limit_fragmentation();
    let words: Vec<String> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    if words.first().is_some_and(|program| program.ends_with(completion::KUBECTL_HOOK)) {
        return completion::answer_kubectl(&words[1..]);
    }
    let arguments = Arguments::parse();
    init_logging(arguments.log_format);
    let result = match arguments.command {
        Command::Validate(arguments) => Ok(validate::validate(&arguments)),
        Command::Compile => compile::compile(),
        Command::Completion { shell } => Ok(completion::print_script(shell)),
        Command::Cluster(verb) => until_interrupted(kubectl::run(verb)),
        Command::Check(subject) => until_interrupted(errands::check(subject)),
        Command::Lag(arguments) => until_interrupted(lag::show(arguments)),
        Command::Verify(arguments) => until_interrupted(verify::run(arguments)),
        Command::Offsets(arguments) => until_interrupted(offsets::translate(arguments)),
        Command::Purge(arguments) => until_interrupted(errands::purge(arguments)),
        Command::Test(arguments) => {
            until_interrupted(async { tokio::task::spawn_blocking(move || rehearse::rehearse(&arguments)).await? })
        }
        Command::Schema(arguments) => until_interrupted(schema::draft(arguments)),
        Command::Import(arguments) => {
            until_interrupted(async { tokio::task::spawn_blocking(move || import::import(&arguments)).await? })
        }
        Command::Run(arguments) => until_signalled(|stop| run::run(arguments, stop)),
        Command::Operator(arguments) => until_signalled(|stop| serve::operator(arguments, stop)),
        Command::Worker(arguments) => until_signalled(|stop| serve::worker(arguments, stop)),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

/// For work that has nothing to finish first.
fn until_interrupted(work: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    until_signalled(|stop| async move { stop.run_until_cancelled(work).await.unwrap_or(Ok(EXIT_INTERRUPTED.into())) })
}

/// Runs `work` with a token that the first SIGTERM or SIGINT cancels. A second one ends it at once.
fn until_signalled<Work: Future<Output = anyhow::Result<ExitCode>>>(
    work: impl FnOnce(CancellationToken) -> Work,
) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(crate::runtime::STACK_BYTES)
        // Spare threads take calls in turn, so with a longer limit even an idle source would keep them all alive.
        .thread_keep_alive(std::time::Duration::from_millis(400))
        .enable_all()
        .build()
        .context("cannot start the runtime")?;
    runtime.spawn(heap::keep_trimmed());
    let result = runtime.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let stop = CancellationToken::new();
        let signals = async {
            for _ in 0..2 {
                tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
                stop.cancel();
            }
        };
        tokio::select! {
            result = work(stop.clone()) => result,
            () = signals => anyhow::bail!("stopped without a last checkpoint; the next run goes on from the one before"),
        }
    });
    // A client may still be waiting on a server that is gone.
    runtime.shutdown_background();
    result
}
