//! Adds a schema with its id to a registry that has Confluent's import mode.
//!
//! Producers cannot register under a subject in that mode, so it is on for one request only.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::http::{Method, StatusCode};
use serde_json::{Value, json};

use crate::model::{Problem, ProblemReason, SubjectVersion};
use crate::net::registry::{RegistryApi, escaped};

const IMPORT: &str = "IMPORT";
/// Another pod may end the mode between this one's setting and using it.
const TRIES: usize = 4;
const LONGEST_PAUSE_MILLIS: u64 = 300;

/// `versions` lists those that the subject has.
pub(super) async fn import<Listing: Future<Output = Result<BTreeSet<i32>, Problem>>>(
    api: &RegistryApi,
    version: &SubjectVersion,
    versions: impl Fn() -> Listing,
) -> Result<(), Problem> {
    // An import would overwrite a version that a producer has registered before the mode shut it out.
    let register_if_free =
        || async { if versions().await?.contains(&version.version) { Ok(()) } else { register(api, version).await } };
    let own_mode = format!("/mode/{}", escaped(&version.subject));
    let earlier = mode(api, &own_mode).await?;
    if earlier.as_ref().is_some_and(|mode| mode.starts_with("READONLY")) {
        return Err(api.problem(ProblemReason::RequestRefused, format!("subject {} is read-only", version.subject)));
    }
    if earlier.is_none() && mode(api, "/mode").await?.as_deref() == Some(IMPORT) {
        return register_if_free().await;
    }
    let mut tries = TRIES;
    let registered = loop {
        // Without `force`, a subject that has versions is refused.
        ask(api, Method::PUT, &format!("{own_mode}?force=true"), Some(&json!({"mode": IMPORT}))).await?;
        tries -= 1;
        match register_if_free().await {
            Err(problem) if problem.reason.is_refusal() && tries > 0 => {}
            registered => break registered,
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..LONGEST_PAUSE_MILLIS))).await;
    };
    let restored = match earlier.filter(|mode| mode != IMPORT) {
        Some(mode) => ask(api, Method::PUT, &own_mode, Some(&json!({"mode": mode}))).await,
        None => ask(api, Method::DELETE, &own_mode, None).await,
    };
    registered.and(restored)
}

/// Ends the import mode in which a crash may have left a subject.
pub(super) async fn end_import(api: &RegistryApi, subject: &str) -> Result<(), Problem> {
    let own_mode = format!("/mode/{}", escaped(subject));
    match mode(api, &own_mode).await {
        Ok(Some(mode)) if mode == IMPORT => ask(api, Method::DELETE, &own_mode, None).await,
        // A login that may not read the mode has not set it.
        Err(problem) if !problem.reason.is_refusal() => Err(problem),
        _ => Ok(()),
    }
}

async fn register(api: &RegistryApi, version: &SubjectVersion) -> Result<(), Problem> {
    let (path, mut body) = (format!("/subjects/{}/versions", escaped(&version.subject)), json!(version.schema));
    (body["id"], body["version"]) = (version.id.into(), version.version.into());
    ask(api, Method::POST, &path, Some(&body)).await?;
    match version.is_deleted {
        true => ask(api, Method::DELETE, &format!("{path}/{}", version.version), None).await,
        false => Ok(()),
    }
}

async fn mode(api: &RegistryApi, path: &str) -> Result<Option<String>, Problem> {
    match api.get(path).await? {
        (StatusCode::NOT_FOUND, _) => Ok(None),
        (StatusCode::OK, body) => {
            Ok(serde_json::from_slice::<Value>(&body).unwrap_or_default()["mode"].as_str().map(str::to_owned))
        }
        (status, body) => Err(api.refused(&format!("reading {path}"), status, &body)),
    }
}

async fn ask(api: &RegistryApi, method: Method, path: &str, body: Option<&Value>) -> Result<(), Problem> {
    match api.send(method.clone(), path, body).await? {
        (status, _) if status.is_success() || (status == StatusCode::NOT_FOUND && method == Method::DELETE) => Ok(()),
        (status, body) => Err(api.refused(&format!("{method} {path}, to import a schema with its id"), status, &body)),
    }
}
