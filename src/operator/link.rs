//! HTTP to a worker's pod.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use axum::http::{Method, Request, header};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};

use crate::api::WorkerLayout;
use crate::model::{GrantUpdate, PROTOCOL_VERSION, Report};

/// Under a second, so that probes stay a second apart.
const TIMEOUT: Duration = Duration::from_millis(900);
const LARGEST_REPORT_BYTES: usize = 16 << 20;
/// Every pod's connection keeps its buffer, which would otherwise grow past the size of a report.
const READ_BUFFER_BYTES: usize = 4096;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct Link(Client<HttpConnector, Full<Bytes>>);

/// One worker, and the token that it expects.
#[derive(Clone, Copy)]
pub(super) struct Peer<'a> {
    pub(super) pod: &'a str,
    pub(super) address: IpAddr,
    pub(super) token: &'a str,
}

impl Link {
    pub(super) fn new() -> Self {
        Self(
            Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(Duration::from_secs(10))
                .http1_read_buf_exact_size(READ_BUFFER_BYTES)
                .build_http(),
        )
    }

    pub(super) async fn report(&self, peer: Peer<'_>) -> Result<Report, Failure> {
        self.call(peer, Method::GET, "report", Vec::new()).await
    }

    /// Gives the report that follows from the update.
    pub(super) async fn update(&self, peer: Peer<'_>, update: &GrantUpdate) -> Result<Report, Failure> {
        self.call(peer, Method::PUT, "grants", serde_json::to_vec(update)?).await
    }

    async fn call(&self, peer: Peer<'_>, method: Method, path: &str, body: Vec<u8>) -> Result<Report, Failure> {
        let request = Request::builder()
            .method(method)
            .uri(format!("http://{}/v{PROTOCOL_VERSION}/{path}", SocketAddr::new(peer.address, WorkerLayout::PORT)))
            .header(header::AUTHORIZATION, format!("Bearer {}", peer.token))
            .header(header::CONTENT_TYPE, "application/json")
            .body(body.into())?;
        let exchange = async {
            let response = self.0.request(request).await?;
            if !response.status().is_success() {
                return Err(format!("it answered {}", response.status()).into());
            }
            let report: Report = serde_json::from_slice(
                &Limited::new(response.into_body(), LARGEST_REPORT_BYTES).collect().await?.to_bytes(),
            )?;
            if report.pod == peer.pod {
                Ok(report)
            } else {
                Err(format!("pod {} has its address now", report.pod).into())
            }
        };
        tokio::time::timeout(TIMEOUT, exchange).await.map_err(|_| "it timed out")?
    }
}
