//! The Kubernetes controller.
//!
//! `reconcile` keeps each Pipeline's Deployment and its companions. Beside it, each Pipeline has a `steward` that probes
//! the pods and grants shards, and a `recorder` that writes the status. What they decide is in pure functions: `resources`,
//! `assign`, `fleet`, `status` and `conditions`.

mod assign;
mod conditions;
mod controller;
mod events;
mod fleet;
mod link;
mod pods;
mod reconcile;
mod recorder;
mod resources;
mod silence;
mod status;
mod steward;
mod stored;

use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use kube::Client;
use kube_lease_manager::{LeaseManagerBuilder, LeaseManagerError};
pub(crate) use resources::WorkerDefaults;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

const LEASE: &str = "penstock-operator";
const LEASE_SECONDS: u64 = 15;
const RENEW_BEFORE_SECONDS: u64 = 7;

/// The field manager of everything that the operator writes.
const MANAGER: &str = "penstock";

/// Runs the controller whenever this process holds the lease, until `stop`.
pub(crate) async fn run(
    client: Client,
    workers: WorkerDefaults,
    pod: &str,
    listener: TcpListener,
    stop: CancellationToken,
) -> Result<(), LeaseManagerError> {
    let router = Router::new().route("/healthz", get(StatusCode::OK));
    let _server = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future()));
    let lease = LeaseManagerBuilder::new(client.clone(), LEASE)
        .with_namespace(client.default_namespace())
        .with_identity(pod)
        .with_duration(LEASE_SECONDS)
        .with_grace(RENEW_BEFORE_SECONDS);
    let (mut leading, election) = lease.build().await?.watch().await;
    let terms = async {
        while leading.wait_for(|leading| *leading).await.is_ok() {
            info!("leading");
            tokio::select! {
                () = controller::run(client.clone(), workers.clone(), pod) => {}
                _ = leading.wait_for(|leading| !*leading) => warn!("the lease was lost"),
            }
        }
    };
    stop.run_until_cancelled(terms).await;
    // Dropping the receiver gives the lease up, so that a successor need not wait for it to lapse.
    drop(leading);
    match tokio::time::timeout(Duration::from_secs(5), election).await {
        Ok(Ok(Err(error))) => Err(error),
        _ => Ok(()),
    }
}
