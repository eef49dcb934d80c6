//! The worker's HTTP API: probes and metrics for anyone, reports and grants for whoever has the pipeline's token.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use subtle::ConstantTimeEq;

use super::errands::Site;
use super::grants::GrantBook;
use crate::api::WorkerLayout;
use crate::model::{GrantUpdate, PROTOCOL_VERSION, Report};
use crate::telemetry::METRICS_CONTENT_TYPE;

/// 256 grants take about 30 KiB, and a position for 10,000 partitions about 1 MiB.
const LARGEST_BODY_BYTES: usize = 4 << 20;

/// Serves on a thread of its own, so that a worker that is merely busy is not taken for dead.
pub(super) fn start(
    listener: std::net::TcpListener,
    book: GrantBook,
    site: Arc<Site>,
    token: &str,
) -> std::io::Result<()> {
    let (runtime, router) =
        (tokio::runtime::Builder::new_current_thread().enable_all().build()?, router(book, site, token));
    let serve = async move { axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await };
    std::thread::Builder::new().name("http".to_owned()).spawn(move || runtime.block_on(serve)).map(drop)
}

fn router(book: GrantBook, site: Arc<Site>, token: &str) -> Router {
    Router::new()
        .route(&format!("/v{PROTOCOL_VERSION}/report"), get(report))
        .route(&format!("/v{PROTOCOL_VERSION}/grants"), put(grants))
        .route(&format!("/v{PROTOCOL_VERSION}/checkpoints"), get(checkpoints))
        .route(&format!("/v{PROTOCOL_VERSION}/lag"), get(lag))
        .route(&format!("/v{PROTOCOL_VERSION}/locate"), post(locate))
        .route(
            &format!("/v{PROTOCOL_VERSION}/errands"),
            post(move |Json(errand)| async move { Json(site.run(errand).await) }),
        )
        .route_layer(middleware::from_fn_with_state(token.to_owned(), authenticate))
        .route("/healthz", get(StatusCode::OK))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .layer(DefaultBodyLimit::max(LARGEST_BODY_BYTES))
        .with_state(book)
}

async fn authenticate(State(expected): State<String>, request: Request, next: Next) -> Response {
    let bearer =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    let given =
        request.headers().get(WorkerLayout::TOKEN_HEADER).map(|value| value.as_bytes()).or(bearer).unwrap_or_default();
    if !given.is_empty() && given.ct_eq(expected.as_bytes()).into() {
        next.run(request).await
    } else {
        StatusCode::UNAUTHORIZED.into_response()
    }
}

async fn report(State(book): State<GrantBook>) -> Json<Report> {
    Json(book.report())
}

async fn grants(State(book): State<GrantBook>, Json(update): Json<GrantUpdate>) -> Result<Json<Report>, StatusCode> {
    if book.accept(update) { Ok(Json(book.report())) } else { Err(StatusCode::CONFLICT) }
}

async fn checkpoints(State(book): State<GrantBook>) -> impl IntoResponse {
    Json(book.monitor.histories())
}

async fn lag(State(book): State<GrantBook>) -> impl IntoResponse {
    Json(super::lag::of_held_shards(&book.monitor))
}

async fn locate(State(book): State<GrantBook>, Json(position): Json<serde_json::Value>) -> impl IntoResponse {
    Json(book.monitor.locate(position).await)
}

async fn ready(State(book): State<GrantBook>) -> StatusCode {
    if book.monitor.report().ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

async fn metrics(State(book): State<GrantBook>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, METRICS_CONTENT_TYPE)], book.monitor.metrics().render())
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn a_body_over_the_limit_is_refused_before_its_end() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        listener.set_nonblocking(true).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap().handle().clone();
        let site = Site::new(super::super::read_revision("absent".as_ref()), Default::default(), runtime);
        start(listener, GrantBook::new(crate::runtime::Monitor::new("pod")), site.into(), "token").unwrap();
        let head = "PUT /v1/grants HTTP/1.1\r\nAuthorization: Bearer token\r\nContent-Type: application/json\r\n";
        write!(client, "{head}Content-Length: 999999999999\r\n\r\n{}", " ".repeat(LARGEST_BODY_BYTES + 1)).unwrap();
        let mut status = [0; 12];
        client.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 413");
    }
}
