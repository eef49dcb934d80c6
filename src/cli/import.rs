//! `penstock import`.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};

use super::{EXIT_INVALID, validate};
use crate::api::SecretsDirectory;
use crate::connectors::kafka::Lookup;
use crate::import::{Draft, Import, OffsetStore, OffsetsFile, Positions};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Properties, JSON or YAML; `-` is standard input. Give a connector with its worker's configuration
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Start where the stopped MirrorMaker is, by reading its offsets topic on the target
    #[arg(long, group = "start")]
    read_offsets: bool,
    /// Start at the offsets that Connect's REST API or Strimzi has listed for the stopped connector
    #[arg(long, group = "start", value_name = "FILE")]
    offsets: Option<PathBuf>,
    /// Start at the oldest records, whatever the old tool has copied
    #[arg(long, group = "start")]
    from_beginning: bool,
    /// Where --read-offsets reads a secretKeyRef from, as DIR/<name>/<key>
    #[arg(long, value_name = "DIR")]
    secrets_dir: Option<PathBuf>,
    /// The cluster of a connector whose worker's configuration is not given
    #[arg(long, value_name = "HOST:PORT,…")]
    bootstrap_servers: Option<String>,
    /// Import only the Pipeline with this name
    #[arg(long, value_name = "NAME")]
    only: Option<String>,
}

pub(super) fn import(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let invalid = |fault: String| {
        eprintln!("{fault}");
        Ok(EXIT_INVALID.into())
    };
    let mut import = match translate(arguments) {
        Ok(import) => import,
        Err(fault) => return invalid(fault),
    };
    let secrets = SecretsDirectory(arguments.secrets_dir.clone());
    for draft in import.drafts.iter_mut().filter(|_| arguments.read_offsets) {
        if let Some(store) = draft.store.clone() {
            tokio::runtime::Handle::current()
                .block_on(read_offsets(draft, &store, &secrets))
                .with_context(|| format!("no positions for Pipeline {}", draft.name))?;
        }
    }
    let yaml = match import.yaml() {
        Ok(yaml) => yaml,
        Err(fault) => return invalid(fault),
    };
    std::io::stdout().write_all(yaml.as_bytes()).context("cannot write the Pipelines")?;
    // A terminal has just shown it, as the YAML's comments.
    if !std::io::stdout().is_terminal() {
        let _ = writeln!(std::io::stderr(), "{}", import.report().join("\n"));
    }
    Ok(ExitCode::SUCCESS)
}

/// All that needs no cluster.
fn translate(arguments: &Arguments) -> Result<Import, String> {
    let read =
        |file: &Path| validate::read(file).map_err(|error| format!("{}: cannot be read: {error}", file.display()));
    let files = arguments.files.iter().map(|file| Ok((file.display().to_string(), read(file)?)));
    let mut import = Import::new(&files.collect::<Result<Vec<_>, String>>()?, arguments.bootstrap_servers.as_deref())?;
    if let Some(name) = &arguments.only {
        import.keep_only(name)?;
    }
    import.drafts.iter().try_for_each(|draft| draft.spec().map(drop))?;
    let has_mirror = import.drafts.iter().any(|draft| draft.store.is_some());
    if !has_mirror && (arguments.read_offsets || arguments.offsets.is_some()) {
        return Err(
            "--read-offsets and --offsets are for mirrors: a sink connector starts from its consumer group".to_owned()
        );
    }
    if let Some(file) = &arguments.offsets {
        let placed = OffsetsFile::parse(&read(file)?).and_then(|offsets| offsets.place(&mut import.drafts));
        placed.map_err(|fault| format!("{}: {fault}", file.display()))?;
    }
    if arguments.from_beginning {
        import.drafts.iter_mut().for_each(Draft::start_from_the_beginning);
    }
    Ok(import)
}

/// It logs in as the Pipeline will, and so also tries the Secrets.
async fn read_offsets(draft: &mut Draft, store: &OffsetStore, secrets: &SecretsDirectory) -> anyhow::Result<()> {
    if store.topics.is_empty() {
        bail!("offset.storage.topic is not known: give the Connect worker's configuration too, or use --offsets");
    }
    let spec = draft.spec().map_err(anyhow::Error::msg)?;
    let target = Lookup::new("sink", spec.sink.kafka.unwrap_or_default().connection(), secrets).await?;
    if let Some(group) = &store.worker_group {
        match target.members(group).await? {
            Some(0) => {}
            Some(_) => bail!(
                "MirrorMaker is still running, so its positions are not final: group {group} on the target has members. \
                 Stop every node, and try again. One that was killed stays in the group for some seconds"
            ),
            // A broker drops an empty group within minutes, so this is no reason to refuse.
            None => draft.note(format!(
                "Group {group} is not to be seen on the target. If the login may not describe it, check by hand that MirrorMaker has stopped."
            )),
        }
    }
    let mut positions = Positions::new();
    for topic in &store.topics {
        target.scan(topic, |key, value| store.apply(key, value, &mut positions)).await?;
    }
    let selection = draft.selection_for(&positions).map_err(anyhow::Error::msg)?;
    let source = Lookup::new("source", spec.source.kafka.unwrap_or_default().connection(), secrets).await?;
    let available = source.ranges(&selection, positions.keys().map(|partition| &*partition.topic)).await?;
    draft.start_at(positions, Some(&available)).map_err(anyhow::Error::msg)
}
