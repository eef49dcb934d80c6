//! Requests to a schema registry that has Confluent's API.

use axum::http::request::Builder;
use axum::http::{HeaderValue, Method, Request, StatusCode, header};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;

use super::Http;
use crate::api::{SchemaRegistry, Secrets};
use crate::model::{Problem, ProblemReason};

pub(crate) const LARGEST_ANSWER_BYTES: usize = 8 << 20;
pub(crate) const SUBJECT_NOT_FOUND: u32 = 40401;
pub(crate) const SCHEMA_NOT_FOUND: u32 = 40403;
/// Where Apicurio has its Confluent API, and its own.
const APICURIO_CONFLUENT: &str = "/apis/ccompat/";
const APICURIO_OWN: &str = "/apis/registry/v2";
const IN_A_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub(crate) fn escaped(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, IN_A_SEGMENT)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Refusal {
    pub(crate) error_code: u32,
    message: String,
    /// Only Apicurio gives one.
    pub(crate) name: String,
}

impl Refusal {
    pub(crate) fn of(body: &[u8]) -> Self {
        serde_json::from_slice(body).unwrap_or_default()
    }
}

/// It holds a secret, so it is not `Debug`. A `path` is under the registry's URL, or a whole URL on the same server.
pub(crate) struct RegistryApi {
    url: String,
    login: Option<HeaderValue>,
    http: Http,
}

impl RegistryApi {
    pub(crate) fn new(spec: &SchemaRegistry, secrets: &dyn Secrets) -> Result<Self, Problem> {
        let mut login = None;
        if let Some((username, password)) = spec.username.as_ref().zip(spec.password.as_ref()) {
            let pair = BASE64_STANDARD.encode(format!("{}:{}", username.read(secrets)?, password.read(secrets)?));
            login = HeaderValue::try_from(format!("Basic {pair}")).ok();
        }
        let http = Http::new("schemaRegistry.tls", spec.tls.as_ref(), secrets)?;
        Ok(Self { url: spec.url.trim_end_matches('/').to_owned(), login, http })
    }

    /// A login that may read schemas need not be allowed this request, so only a refusal of the login itself counts.
    pub(crate) async fn log_in(&self) -> Result<(), Problem> {
        match self.get("/schemas/types").await? {
            (StatusCode::UNAUTHORIZED, body) => Err(self.refused("logging in", StatusCode::UNAUTHORIZED, &body)),
            _ => Ok(()),
        }
    }

    /// The one that the URL has chosen, with no dot in front. The default one has no name.
    pub(crate) fn context(&self) -> &str {
        self.url.rsplit_once("/contexts/").map_or("", |(_, name)| name.trim_start_matches('.'))
    }

    /// That of its own API, if it is Apicurio.
    pub(crate) fn apicurio_url(&self) -> Option<String> {
        self.url.split_once(APICURIO_CONFLUENT).map(|(server, _)| format!("{server}{APICURIO_OWN}"))
    }

    pub(crate) async fn get(&self, path: &str) -> Result<(StatusCode, Bytes), Problem> {
        self.send(Method::GET, path, None).await
    }

    pub(crate) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<(StatusCode, Bytes), Problem> {
        let head =
            Request::builder().method(method).header(header::CONTENT_TYPE, "application/vnd.schemaregistry.v1+json");
        self.exchange(head, path, body.map(Value::to_string).unwrap_or_default().into()).await
    }

    pub(crate) async fn exchange(
        &self,
        head: Builder,
        path: &str,
        body: Bytes,
    ) -> Result<(StatusCode, Bytes), Problem> {
        let doing = if head.method_ref() == Some(&Method::GET) { "reading" } else { "writing" };
        let mut request = head
            .uri(format!("{}{path}", if path.starts_with('/') { &self.url } else { "" }))
            .header(header::ACCEPT, "application/vnd.schemaregistry.v1+json, application/json, */*;q=0.1")
            .body(body)
            .map_err(|error| self.problem(ProblemReason::InvalidSpec, format!("the URL cannot be used: {error}")))?;
        request.headers_mut().extend(self.login.clone().map(|login| (header::AUTHORIZATION, login)));
        let answer = self.http.exchange(request, LARGEST_ANSWER_BYTES).await;
        answer.map_err(|problem| self.problem(problem.reason, format!("{doing} {path}: {problem}")))
    }

    pub(crate) fn refused(&self, doing: &str, status: StatusCode, body: &[u8]) -> Problem {
        let reason = match status.as_u16() {
            401 => ProblemReason::LoginRefused,
            403 => ProblemReason::AccessDenied,
            408 | 429 | 500.. => ProblemReason::Unreachable,
            _ => ProblemReason::RequestRefused,
        };
        self.problem(reason, format!("{doing}: {status} {:.200}", Refusal::of(body).message).trim_end().to_owned())
    }

    pub(crate) fn problem(&self, reason: ProblemReason, message: String) -> Problem {
        Problem::new(reason, message).at(self.place())
    }

    pub(crate) fn place(&self) -> String {
        format!("schema registry at {}", self.url)
    }
}
