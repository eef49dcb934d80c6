//! Iceberg's REST catalog API. It repeats no request by itself that the catalog may have served.

use std::collections::HashMap;
use std::time::Duration;

use axum::http::{Method, Request, StatusCode, header};
use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::login::Login;
use super::storage::VendedLogin;
use crate::api::{CatalogSpec, Secrets};
use crate::connectors::s3::client::StoreSettings;
use crate::model::{Problem, ProblemReason};
use crate::net::{Http, USER_AGENT, escape, query};

/// Some catalogs take 5 s for a commit.
const TIMEOUT: Duration = Duration::from_secs(20);
const LARGEST_ANSWER_BYTES: usize = 64 << 20;

pub(super) struct RestCatalog {
    http: Http,
    login: Login,
    /// With no slash at its end.
    pub(super) uri: String,
    warehouse: Option<String>,
    routes: OnceCell<Routes>,
}

/// What the catalog's configuration says of its URLs.
struct Routes {
    namespaces: String,
    /// Stands between a namespace's levels.
    separator: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct TableAnswer {
    pub(super) metadata_location: Option<String>,
    pub(super) metadata: Box<RawValue>,
    pub(super) config: Option<HashMap<String, String>>,
    pub(super) storage_credentials: Option<Vec<VendedLogin>>,
}

/// A table's namespace, and its own name.
fn parts(table: &str) -> (&str, &str) {
    table.rsplit_once('.').unwrap_or(("", table))
}

impl RestCatalog {
    pub(super) fn new(spec: &CatalogSpec, store: &StoreSettings, secrets: &dyn Secrets) -> Result<Self, Problem> {
        Ok(Self {
            http: Http::patient(TIMEOUT, "spec.sink.iceberg.catalog.tls", spec.tls.as_ref(), secrets)?,
            login: Login::new(spec, store, secrets)?,
            uri: spec.uri.trim_end_matches('/').to_owned(),
            warehouse: spec.warehouse.clone(),
            routes: OnceCell::new(),
        })
    }

    pub(super) async fn log_in(&self) -> Result<(), Problem> {
        self.configuration().await.map(|routes| drop(self.routes.set(routes)))
    }

    /// A `uri` in it is passed over, so that the login goes only where the spec says.
    async fn configuration(&self) -> Result<Routes, Problem> {
        let asked = self.warehouse.as_ref().map(|warehouse| format!("?{}", query([("warehouse", warehouse.as_str())])));
        let (doing, url) = ("logging in", format!("{}/v1/config{}", self.uri, asked.unwrap_or_default()));
        let answer: Value = match self.send(doing, url, None, None).await {
            Ok(body) => self.parse(doing, &body.unwrap_or_default())?,
            Err(problem) if problem.reason != ProblemReason::RequestRefused => return Err(problem),
            Err(problem) => return Err(Problem::new(problem.reason, format!("{problem}. Check uri and warehouse"))),
        };
        let setting = |name: &str| answer["overrides"][name].as_str().or(answer["defaults"][name].as_str());
        let prefix = setting("prefix").map(|prefix| prefix.trim_matches('/')).filter(|prefix| !prefix.is_empty());
        Ok(Routes {
            namespaces: format!(
                "{}/v1/{}namespaces",
                self.uri,
                prefix.map(|prefix| format!("{prefix}/")).unwrap_or_default()
            ),
            separator: setting("namespace-separator").unwrap_or("%1F").to_owned(),
        })
    }

    async fn routes(&self) -> Result<&Routes, Problem> {
        self.routes.get_or_try_init(|| self.configuration()).await
    }

    async fn tables_url(&self, namespace: &str) -> Result<String, Problem> {
        let Routes { namespaces, separator } = self.routes().await?;
        Ok(format!("{namespaces}/{}/tables", Vec::from_iter(namespace.split('.').map(escape)).join(separator)))
    }

    async fn table_url(&self, table: &str) -> Result<String, Problem> {
        let (namespace, name) = parts(table);
        Ok(format!("{}/{}", self.tables_url(namespace).await?, escape(name)))
    }

    pub(super) async fn load(&self, table: &str) -> Result<Option<TableAnswer>, Problem> {
        let doing = format!("loading table {table}");
        let answer = self.send(&doing, self.table_url(table).await?, None, Some(StatusCode::NOT_FOUND)).await?;
        answer.map(|body| self.parse(&doing, &body)).transpose()
    }

    /// The first page of a namespace's tables.
    pub(super) async fn list(&self, namespace: &str) -> Result<Vec<String>, Problem> {
        let doing = format!("listing namespace {namespace}");
        let answer = self.send(&doing, self.tables_url(namespace).await?, None, Some(StatusCode::NOT_FOUND)).await?;
        let answer: Value = answer.map(|body| self.parse(&doing, &body)).transpose()?.unwrap_or_default();
        let names = answer["identifiers"].as_array().into_iter().flatten().filter_map(|table| table["name"].as_str());
        Ok(names.map(|name| format!("{namespace}.{name}")).collect())
    }

    /// Creates the namespace too, if there is none.
    pub(super) async fn create(&self, table: &str, mut definition: Value) -> Result<(), Problem> {
        let ((namespace, name), doing) = (parts(table), format!("creating table {table}"));
        let url = self.tables_url(namespace).await?;
        definition["name"] = name.into();
        if self.send(&doing, url.clone(), Some(&definition), Some(StatusCode::NOT_FOUND)).await?.is_some() {
            return Ok(());
        }
        let (levels, mut made) = (Vec::from_iter(namespace.split('.')), Ok(None));
        for depth in 1..=levels.len() {
            let (doing, url) = (format!("creating namespace {namespace}"), self.routes().await?.namespaces.clone());
            // A login need not be allowed to create the levels that are there.
            made =
                self.send(&doing, url, Some(&json!({"namespace": levels[..depth]})), Some(StatusCode::CONFLICT)).await;
        }
        self.send(&doing, url, Some(&definition), None).await.map(drop).map_err(|problem| made.err().unwrap_or(problem))
    }

    /// An error does not say that the commit has not been made. A conflict is `Retrying`.
    pub(super) async fn commit(&self, table: &str, requirements: Value, updates: Value) -> Result<(), Problem> {
        let (namespace, name) = parts(table);
        let identifier = json!({"namespace": Vec::from_iter(namespace.split('.')), "name": name});
        let request = json!({"identifier": identifier, "requirements": requirements, "updates": updates});
        self.send(&format!("committing to table {table}"), self.table_url(table).await?, Some(&request), None)
            .await
            .map(drop)
    }

    fn problem(&self, reason: ProblemReason, doing: &str, cause: impl std::fmt::Display) -> Problem {
        Problem::new(reason, format!("catalog {}: {doing}: {cause}", self.uri))
    }

    fn parse<T: DeserializeOwned>(&self, doing: &str, body: &[u8]) -> Result<T, Problem> {
        // The library's own message could quote a vended key.
        let cause =
            |_| self.problem(ProblemReason::RequestRefused, doing, "the answer is not an Iceberg catalog's. Check uri");
        serde_json::from_slice(body).map_err(cause)
    }

    /// A POST if it has a body. `None` if the answer is the `expected` refusal.
    async fn send(
        &self,
        doing: &str,
        url: String,
        body: Option<&Value>,
        expected: Option<StatusCode>,
    ) -> Result<Option<Bytes>, Problem> {
        let exchange = async || {
            let request = Request::builder().method(if body.is_some() { Method::POST } else { Method::GET }).uri(&url);
            let request =
                request.header(header::CONTENT_TYPE, "application/json").header(header::USER_AGENT, USER_AGENT);
            let request = request.header("x-iceberg-access-delegation", "vended-credentials");
            let mut request = (request.body(body.map(Value::to_string).unwrap_or_default().into()))
                .map_err(|error| Problem::new(ProblemReason::RequestRefused, error.to_string()))?;
            self.login.apply(&mut request).await?;
            self.http.exchange(request, LARGEST_ANSWER_BYTES).await
        };
        let mut answer = exchange().await;
        if answer.as_ref().is_ok_and(|(status, _)| reason(*status) == ProblemReason::LoginRefused)
            && self.login.doubt().await
        {
            answer = exchange().await;
        }
        let (status, body) = answer.map_err(|problem| self.problem(problem.reason, doing, problem.message))?;
        if status.is_success() {
            return Ok(Some(body));
        }
        let error: Value = serde_json::from_slice(&body).unwrap_or_default();
        let message =
            [&error["error"]["message"], &error["message"], &error["Message"]].into_iter().find_map(Value::as_str);
        // A gateway that has lost its way says 404 too, as does a catalog that cannot find a table's metadata file.
        let is_about_the_name = error["error"].is_object() && error["error"]["type"] != "NotFoundException";
        match message {
            _ if Some(status) == expected && is_about_the_name => Ok(None),
            // It may quote the login.
            Some(message) if reason(status) != ProblemReason::LoginRefused => Err(self.problem(
                reason(status),
                doing,
                format!("{status}: {:.300}", message.lines().next().unwrap_or_default()),
            )),
            _ => Err(self.problem(reason(status), doing, status)),
        }
    }
}

fn reason(status: StatusCode) -> ProblemReason {
    match status.as_u16() {
        401 | 419 => ProblemReason::LoginRefused,
        403 => ProblemReason::AccessDenied,
        408 | 409 | 429 | 500 => ProblemReason::Retrying,
        502.. => ProblemReason::Unreachable,
        _ => ProblemReason::RequestRefused,
    }
}
