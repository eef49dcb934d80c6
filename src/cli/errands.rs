//! `penstock check` and `penstock purge`, on a manifest or on a Pipeline in a cluster.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use serde::de::DeserializeOwned;

use super::kubectl::{ClusterOptions, Consent, Selector, Target, say};
use super::{EXIT_INVALID, validate};
use crate::api::{Revision, SecretsDirectory};
use crate::model::{Finding, Inventory, Problem};
use crate::worker::{Errand, Site};

#[derive(clap::Args)]
pub(super) struct Subject {
    /// A manifest with one Pipeline, or the name of a Pipeline in the cluster
    #[arg(value_name = "FILE|NAME")]
    pipeline: String,
    /// Where a manifest's secretKeyRef or configMapKeyRef is read from, as DIR/<name>/<key>
    #[arg(long, value_name = "DIR")]
    secrets_dir: Option<PathBuf>,
    #[command(flatten)]
    cluster: ClusterOptions,
}

#[derive(clap::Args)]
pub(super) struct PurgeArguments {
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    consent: Consent,
}

pub(super) enum Runner {
    Here(Arc<Site>),
    Pod(Target),
}

impl Subject {
    fn is_manifest(&self) -> bool {
        Path::new(&self.pipeline).metadata().is_ok_and(|found| !found.is_dir())
            || self.pipeline == "-"
            || [".yaml", ".yml", ".json"].iter().any(|end| self.pipeline.ends_with(end))
    }

    /// With the pipeline's id. `None` if the manifest is invalid, which has been printed.
    pub(super) async fn runner(self) -> anyhow::Result<Option<(Runner, String)>> {
        if !self.is_manifest() {
            let unfound = format!("{} is no file, and cannot be read from a cluster", self.pipeline);
            let target =
                Selector { pipeline: self.pipeline, cluster: self.cluster }.connect().await.context(unfound)?;
            let id = target.get().await?.id();
            return Ok(Some((Runner::Pod(target), id)));
        }
        let Some(mut pipeline) = validate::load_one(Path::new(&self.pipeline)) else { return Ok(None) };
        if let Some(given) = self.cluster.namespace {
            let own = pipeline.metadata.namespace.get_or_insert_with(|| given.clone());
            anyhow::ensure!(*own == given, "{} is in namespace {own}, not {given}", self.pipeline);
        }
        let revision = Ok(Revision::standalone(&pipeline.spec, pipeline.id()));
        let site = Site::new(revision, SecretsDirectory(self.secrets_dir), tokio::runtime::Handle::current());
        Ok(Some((Runner::Here(site.into()), pipeline.id())))
    }
}

impl Runner {
    pub(super) async fn run<T: DeserializeOwned>(&self, errand: Errand) -> anyhow::Result<Result<T, Problem>> {
        let answer = match self {
            Self::Here(site) => Arc::clone(site).run(errand).await,
            Self::Pod(target) => target.run_errand(errand).await?,
        };
        Ok(match answer {
            Ok(value) => Ok(serde_json::from_value(value)?),
            Err(problem) => Err(problem),
        })
    }
}

pub(super) async fn check(subject: Subject) -> anyhow::Result<ExitCode> {
    let Some((runner, _)) = subject.runner().await? else { return Ok(EXIT_INVALID.into()) };
    let findings: Vec<Finding> = runner.run(Errand::Check).await?.unwrap_or_else(|problem| vec![problem.into()]);
    findings.iter().try_for_each(say)?;
    anyhow::ensure!(!findings.iter().any(Finding::is_failure), "the Pipeline cannot run until what FAILED is mended");
    say("The Pipeline can run.").map(|()| ExitCode::SUCCESS)
}

pub(super) async fn purge(PurgeArguments { subject, consent }: PurgeArguments) -> anyhow::Result<ExitCode> {
    let Some((runner, id)) = subject.runner().await? else { return Ok(EXIT_INVALID.into()) };
    match &runner {
        Runner::Here(_) => list_and_remove(&runner, &id, &consent).await,
        Runner::Pod(target) => {
            target.require_suspended().await?;
            target.with_a_pod(list_and_remove(&runner, &id, &consent)).await
        }
    }
}

async fn list_and_remove(runner: &Runner, id: &str, consent: &Consent) -> anyhow::Result<ExitCode> {
    let Inventory { removable, kept } = runner.run(Errand::ListLeftovers).await??;
    kept.iter().try_for_each(|what| say(format!("Keeping {what}")))?;
    if removable.is_empty() {
        return say(format!("Pipeline {id} has left nothing to remove.")).map(|()| ExitCode::SUCCESS);
    }
    say(format!("Pipeline {id} has left these, besides its output:"))?;
    removable.iter().try_for_each(|what| say(format!("  {what}")))?;
    say("Without its checkpoints it cannot go on where it stopped, and a new run may copy everything again.")?;
    consent.ask().await?;
    eprintln!("making sure that it is not running, which takes about 20 seconds");
    runner.run::<Inventory>(Errand::Purge).await??;
    say("Removed.")?;
    if let Runner::Pod(Target { name, namespace, .. }) = runner {
        eprintln!("Now delete the Pipeline: kubectl delete pspl {name} -n {namespace}");
    }
    Ok(ExitCode::SUCCESS)
}
