//! Builds a pipeline from a spec and runs it, alone or under the operator.

mod assemble;
mod check;
mod errands;
pub(crate) mod grants;
mod jobs;
mod lag;
mod purge;
mod server;
pub(crate) mod verify;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use assemble::{check_offline, read_source, run_pipeline};
pub(crate) use errands::{Errand, Site, UNDER_WAY};
pub(crate) use lag::{Lags, look_at_lag};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::grants::GrantBook;
use crate::api::{Revision, SecretsDirectory, WorkerLayout};
use crate::model::{Problem, ProblemReason};
use crate::runtime::Monitor;

/// How long a stopping worker waits for the operator to learn that its shards are free.
const FAREWELL: Duration = Duration::from_secs(3);

/// Serves the operator and runs the shards that it grants, until `stop`.
pub(crate) async fn serve(
    config: &Path,
    secrets: &Path,
    listener: TcpListener,
    pod: &str,
    stop: CancellationToken,
) -> std::io::Result<()> {
    let token = std::fs::read_to_string(secrets.join(WorkerLayout::TOKEN_FILE))?;
    let monitor = Monitor::new(pod);
    let book = GrantBook::new(monitor.clone());
    let (secrets, runtime) = (SecretsDirectory(Some(secrets.to_owned())), tokio::runtime::Handle::current());
    let revision = read_revision(config);
    let site = Arc::new(Site::new(revision.clone().map(Revision::without_shards), secrets, runtime));
    server::start(listener.into_std()?, book.clone(), Arc::clone(&site), &token)?;

    let ran = match &revision {
        Ok(revision) => {
            run_pipeline(revision, &site.secrets, book.coordinator(), monitor.clone(), stop.cancelled()).await.map(drop)
        }
        Err(problem) => Err(problem.clone()),
    };
    // Exiting would only crash-loop. The pod stays to say what is wrong, and the fix brings a new revision.
    monitor.set_problems("worker", ran.err().into_iter().collect());
    stop.cancelled().await;
    let _ = tokio::time::timeout(FAREWELL, book.until_settled()).await;
    Ok(())
}

fn read_revision(directory: &Path) -> Result<Revision, Problem> {
    let unreadable = |cause: String| {
        Problem::new(ProblemReason::InvalidSpec, format!("this worker image cannot read the pipeline's spec: {cause}"))
    };
    let bytes =
        std::fs::read(directory.join(WorkerLayout::REVISION_FILE)).map_err(|error| unreadable(error.to_string()))?;
    serde_json::from_slice(&bytes).map_err(|error| unreadable(error.to_string()))
}
