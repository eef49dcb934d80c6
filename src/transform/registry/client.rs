//! Asks a registry for a schema and all that it refers to, or gives it one.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::http::{Method, StatusCode};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use super::cache::Digest;
use crate::api::{SchemaRegistry, Secrets};
use crate::model::{Problem, ProblemReason, SchemaId};
use crate::net::registry::{LARGEST_ANSWER_BYTES, Refusal, RegistryApi, SCHEMA_NOT_FOUND, SUBJECT_NOT_FOUND, escaped};

const MOST_REFERENCES: usize = 500;
/// A replica of the registry may not have heard of a new schema yet.
const SECOND_LOOK: Duration = Duration::from_millis(500);
const APICURIO_NOT_FOUND: [&str; 2] = ["ArtifactNotFoundException", "ContentNotFoundException"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum SchemaType {
    #[default]
    Avro,
    Protobuf,
    Json,
}

#[derive(Clone)]
pub(in super::super) struct Definition {
    pub(super) kind: SchemaType,
    pub(super) text: String,
    /// The name and the text of each schema that it needs, directly or not. Each comes after those that it needs.
    pub(super) references: Vec<(String, String)>,
}

impl Definition {
    pub(super) fn digest(&self) -> Digest {
        Sha256::digest(json!([self.kind as u8, self.text, self.references]).to_string()).into()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    schema: String,
    schema_type: Option<SchemaType>,
    references: Option<Vec<Reference>>,
    /// It starts with its context, unless that is the default one.
    subject: Option<String>,
    id: Option<u32>,
}

#[derive(Deserialize)]
struct Registered {
    id: u32,
    version: Option<i64>,
}

#[derive(Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Reference {
    Subject { name: String, subject: String, version: i64 },
    Artifact { name: String, group_id: Option<String>, artifact_id: String, version: String },
}

/// Where a schema is.
enum Place {
    /// A path of Confluent's API.
    Confluent(String),
    /// The URL of its text in Apicurio's own API.
    Apicurio(String),
}

/// Apicurio gives only the text.
fn type_of(text: &str) -> SchemaType {
    match serde_json::from_str::<Value>(text) {
        Err(_) => SchemaType::Protobuf,
        Ok(json)
            if json["type"] == "object"
                || ["$schema", "$ref", "properties", "oneOf"].iter().any(|key| json.get(key).is_some()) =>
        {
            SchemaType::Json
        }
        Ok(_) => SchemaType::Avro,
    }
}

pub(super) struct Client {
    api: RegistryApi,
}

impl Client {
    pub(super) fn new(spec: &SchemaRegistry, secrets: &dyn Secrets) -> Result<Self, Problem> {
        RegistryApi::new(spec, secrets).map(|api| Self { api })
    }

    pub(super) async fn log_in(&self) -> Result<(), Problem> {
        self.api.log_in().await
    }

    /// `None` only if the registry itself says that there is no such schema.
    pub(super) async fn definition(
        &self,
        id: SchemaId,
        subject: &str,
        needs_json_references: bool,
    ) -> Result<Option<Definition>, Problem> {
        let mut answer = self.by_id(id, subject).await?;
        if answer.is_none() {
            tokio::time::sleep(SECOND_LOOK).await;
            answer = self.by_id(id, subject).await?;
        }
        match answer {
            Some(answer) => self.complete(answer, needs_json_references).await.map(Some),
            None => Ok(None),
        }
    }

    /// The id and the definition of a subject's latest version.
    pub(super) async fn latest(&self, subject: &str) -> Result<(u32, Definition), Problem> {
        let answer: Option<Answer> = self.json(&format!("/subjects/{}/versions/latest", escaped(subject))).await?;
        let absent =
            || self.problem(ProblemReason::RequestRefused, format!("subject {subject} has no schema: register one"));
        let (id, answer) = answer.and_then(|answer| Some((answer.id?, answer))).ok_or_else(absent)?;
        Ok((id, self.complete(answer, true).await?))
    }

    /// Gives its id. A schema that the subject has already keeps its own. Each reference gets a subject named after this one.
    pub(super) async fn register(
        &self,
        subject: &str,
        Definition { kind, text, references }: &Definition,
    ) -> Result<u32, Problem> {
        let mut registered: Vec<(&String, Value)> = Vec::new();
        let body = |text: &str, registered: &[(&String, Value)]| {
            let needed = registered.iter().filter(|(name, _)| text.contains(*name)).map(|(_, reference)| reference);
            json!({"schemaType": kind, "schema": text, "references": Vec::from_iter(needed)})
        };
        for (name, text) in references {
            let (own, body) = (format!("{subject}-{name}"), body(text, &registered));
            self.post(&own, "/versions", &body).await?;
            let version = self.post(&own, "", &body).await?.version;
            registered.push((name, json!({"name": name, "subject": own, "version": version})));
        }
        Ok(self.post(subject, "/versions", &body(text, &registered)).await?.id)
    }

    async fn post(&self, subject: &str, path: &str, body: &Value) -> Result<Registered, Problem> {
        let path = format!("/subjects/{}{path}", escaped(subject));
        let (status, answer) = self.api.send(Method::POST, &path, Some(body)).await?;
        let registered = serde_json::from_slice(&answer).ok().filter(|_| status == StatusCode::OK);
        registered
            .ok_or_else(|| self.api.refused(&format!("registering a schema under subject {subject}"), status, &answer))
    }

    async fn complete(&self, mut answer: Answer, needs_json_references: bool) -> Result<Definition, Problem> {
        let (kind, mut references) = (answer.schema_type.unwrap_or_default(), Vec::new());
        if kind != SchemaType::Json || needs_json_references {
            self.follow(&mut answer, &mut BTreeSet::new(), &mut references).await?;
        }
        Ok(Definition { kind, text: answer.schema, references })
    }

    async fn by_id(&self, id: SchemaId, subject: &str) -> Result<Option<Answer>, Problem> {
        let place = match (id, self.api.apicurio_url()) {
            (SchemaId::Guid(guid), _) => Place::Confluent(format!("/schemas/guids/{guid}")),
            // Its Confluent API would take a global id for a content id, and give another schema.
            (SchemaId::Global(id), Some(url)) => Place::Apicurio(format!("{url}/ids/globalIds/{id}")),
            (SchemaId::Content(id), Some(url)) => Place::Apicurio(format!("{url}/ids/contentIds/{id}/")),
            // The registry finds the context by the subject. A record's own may have another name, and this one be denied.
            _ => {
                match self.schema(&Place::Confluent(format!("/schemas/ids/{id}?subject={}", escaped(subject)))).await {
                    Ok(None) | Err(Problem { reason: ProblemReason::AccessDenied, .. }) => {
                        Place::Confluent(format!("/schemas/ids/{id}"))
                    }
                    found => return found,
                }
            }
        };
        self.schema(&place).await
    }

    /// False too if that cannot be told.
    pub(super) async fn has_subject(&self, subject: &str) -> bool {
        let path = format!("/subjects/{}/versions", escaped(subject));
        self.api.get(&path).await.is_ok_and(|(status, _)| status == StatusCode::OK)
    }

    async fn follow(
        &self,
        referrer: &mut Answer,
        seen: &mut BTreeSet<String>,
        found: &mut Vec<(String, String)>,
    ) -> Result<(), Problem> {
        let context =
            referrer.subject.as_deref().and_then(|subject| subject.get(..subject.strip_prefix(":.")?.find(':')? + 3));
        for reference in referrer.references.take().unwrap_or_default() {
            let (name, place) = match reference {
                Reference::Subject { name, subject, version } => {
                    let subject =
                        format!("{}{subject}", context.filter(|_| !subject.starts_with(":.")).unwrap_or_default());
                    (name, Place::Confluent(format!("/subjects/{}/versions/{version}?deleted=true", escaped(&subject))))
                }
                Reference::Artifact { name, group_id, artifact_id, version } => {
                    let [group, artifact, version] =
                        [group_id.as_deref().unwrap_or("default"), &artifact_id, &version].map(escaped);
                    let url = self.api.apicurio_url().unwrap_or_default();
                    (name, Place::Apicurio(format!("{url}/groups/{group}/artifacts/{artifact}/versions/{version}")))
                }
            };
            if !seen.insert(name.clone()) {
                continue;
            }
            let (Place::Confluent(path) | Place::Apicurio(path)) = &place;
            let unusable = |why: String| self.problem(ProblemReason::RequestRefused, format!("reading {path}: {why}"));
            if seen.len() > MOST_REFERENCES {
                return Err(unusable(format!("a schema has over {MOST_REFERENCES} references")));
            }
            let mut answer = self
                .schema(&place)
                .await?
                .ok_or_else(|| unusable("a schema refers to it, and it is gone".to_owned()))?;
            Box::pin(self.follow(&mut answer, seen, found)).await?;
            found.push((name, answer.schema));
            if found.iter().map(|(_, text)| text.len()).sum::<usize>() > LARGEST_ANSWER_BYTES {
                return Err(unusable(format!("a schema's references have over {LARGEST_ANSWER_BYTES} bytes")));
            }
        }
        Ok(())
    }

    async fn schema(&self, place: &Place) -> Result<Option<Answer>, Problem> {
        let url = match place {
            Place::Confluent(path) => return self.json(path).await,
            Place::Apicurio(url) => url,
        };
        let Some(text) = self.read(url).await? else { return Ok(None) };
        let (schema, references) =
            (String::from_utf8_lossy(&text).into_owned(), format!("{}/references", url.trim_end_matches('/')));
        Ok(Some(Answer {
            schema_type: Some(type_of(&schema)),
            schema,
            references: self.json(&references).await?,
            subject: None,
            id: None,
        }))
    }

    async fn json<T: serde::de::DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Problem> {
        let parsed = self.read(path).await?.map(|body| serde_json::from_slice(&body)).transpose();
        parsed.map_err(|error| {
            self.problem(ProblemReason::RequestRefused, format!("reading {path}: the answer is no schema: {error}"))
        })
    }

    async fn read(&self, path: &str) -> Result<Option<Bytes>, Problem> {
        let (status, body) = self.api.get(path).await?;
        let is_absent =
            |refusal: Refusal| refusal.error_code == SCHEMA_NOT_FOUND || APICURIO_NOT_FOUND.contains(&&*refusal.name);
        match status {
            StatusCode::OK => Ok(Some(body)),
            // Any other 404 may come from a proxy, or from a wrong URL.
            StatusCode::NOT_FOUND if is_absent(Refusal::of(&body)) => Ok(None),
            StatusCode::NOT_FOUND
                if Refusal::of(&body).error_code == SUBJECT_NOT_FOUND
                    && (path.contains("?subject=") || path.ends_with("/latest")) =>
            {
                Ok(None)
            }
            _ => Err(self.api.refused(&format!("reading {path}"), status, &body)),
        }
    }

    pub(super) fn problem(&self, reason: ProblemReason, message: String) -> Problem {
        self.api.problem(reason, message)
    }
}
