//! A registry as either end of a copy.

use std::collections::BTreeSet;

use async_trait::async_trait;
use axum::http::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::naming::is_in_a_context;
use super::{apicurio, confluent};
use crate::api::{SchemaRegistry, Secrets};
use crate::model::{Problem, ProblemReason, Schema, SchemaId, SubjectVersion};
use crate::net::registry::{Refusal, RegistryApi, SCHEMA_NOT_FOUND, SUBJECT_NOT_FOUND, escaped};
use crate::ports::{SchemaSource, SchemaStore, Standing};

const VERSION_NOT_FOUND: u32 = 40402;
const WAY_OUT: &str = "Delete that one there for good, if no record needs it, or else use another registry";

#[derive(Deserialize)]
struct Named {
    subject: String,
}

#[derive(Deserialize)]
struct Numbered {
    id: u32,
    /// Only where ids of several are listed.
    context: Option<String>,
}

pub(crate) struct Registry(RegistryApi);

impl Registry {
    pub(crate) fn new(spec: &SchemaRegistry, secrets: &dyn Secrets) -> Result<Self, Problem> {
        RegistryApi::new(spec, secrets).map(Self)
    }

    /// `None` only if the registry itself says so. Any other 404 may come from a proxy, or from a wrong URL.
    fn parse<T: DeserializeOwned>(&self, path: &str, status: StatusCode, body: &[u8]) -> Result<Option<T>, Problem> {
        let is_absent =
            [SUBJECT_NOT_FOUND, VERSION_NOT_FOUND, SCHEMA_NOT_FOUND].contains(&Refusal::of(body).error_code);
        match status {
            StatusCode::OK => serde_json::from_slice(body).map(Some).map_err(|error| {
                self.0
                    .problem(ProblemReason::RequestRefused, format!("reading {path}: the answer is malformed: {error}"))
            }),
            StatusCode::NOT_FOUND if is_absent => Ok(None),
            _ => Err(self.0.refused(&format!("reading {path}"), status, body)),
        }
    }

    async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Problem> {
        let (status, body) = self.0.get(path).await?;
        self.parse(path, status, &body)
    }

    async fn stored(&self, subject: &str, version: i32) -> Result<Option<SubjectVersion>, Problem> {
        self.read(&format!("/subjects/{}/versions/{version}?deleted=true", escaped(subject))).await
    }

    async fn subjects_of(&self, id: u32) -> Result<BTreeSet<String>, Problem> {
        let named: Vec<Named> =
            self.read(&format!("/schemas/ids/{id}/versions?deleted=true")).await?.unwrap_or_default();
        Ok(named.into_iter().map(|it| it.subject).filter(|subject| !is_in_a_context(subject)).collect())
    }

    /// Registries rewrite a schema's text, so where the texts differ, this one is asked whether it is the same.
    async fn is_same(&self, subject: &str, stored: &Schema, wanted: &SubjectVersion) -> Result<bool, Problem> {
        if stored.is_same(&wanted.schema) {
            return Ok(true);
        }
        let path = format!("/subjects/{}?deleted=true", escaped(subject));
        let (status, body) = self.0.send(Method::POST, &path, Some(&json!(wanted.schema))).await?;
        // It cannot parse one whose references it lacks.
        if status == StatusCode::UNPROCESSABLE_ENTITY {
            return Ok(false);
        }
        Ok(self.parse::<Numbered>(&path, status, &body)?.is_some_and(|found| found.id == wanted.id))
    }

    async fn id_of(&self, guid: uuid::Uuid) -> Result<Option<u32>, Problem> {
        let path = format!("/schemas/guids/{guid}/ids");
        let (status, body) = self.0.get(&path).await?;
        // A registry that has no guids knows no such path.
        let ids: Option<Vec<Numbered>> =
            if status == StatusCode::NOT_FOUND { None } else { self.parse(&path, status, &body)? };
        Ok(ids.into_iter().flatten().find(|it| it.context.as_deref().is_none_or(|name| name == ".")).map(|it| it.id))
    }
}

#[async_trait]
impl SchemaSource for Registry {
    async fn subjects(&self) -> Result<Vec<String>, Problem> {
        Ok(self.read("/subjects?deleted=true").await?.unwrap_or_default())
    }

    async fn versions(&self, subject: &str) -> Result<BTreeSet<i32>, Problem> {
        Ok(self.read(&format!("/subjects/{}/versions?deleted=true", escaped(subject))).await?.unwrap_or_default())
    }

    async fn version(&self, subject: &str, version: i32) -> Result<Option<SubjectVersion>, Problem> {
        let Some(found) = self.stored(subject, version).await? else { return Ok(None) };
        let listed: Option<Vec<i32>> = self.read(&format!("/subjects/{}/versions", escaped(subject))).await?;
        let is_deleted = listed.is_none_or(|listed| !listed.contains(&version));
        Ok(Some(SubjectVersion { subject: subject.to_owned(), is_deleted, ..found }))
    }

    async fn subjects_with(&self, id: SchemaId) -> Result<Option<BTreeSet<String>>, Problem> {
        let number = match id {
            SchemaId::Number(number) => Some(number),
            SchemaId::Guid(guid) => self.id_of(guid).await?,
            SchemaId::Global(id) if apicurio::has(&self.0, &format!("globalIds/{id}")).await? => return Ok(None),
            SchemaId::Global(_) | SchemaId::Content(_) => None,
        };
        match number {
            Some(number) => self.subjects_of(number).await.map(Some),
            None => Ok(Some(BTreeSet::new())),
        }
    }
}

#[async_trait]
impl SchemaStore for Registry {
    async fn standing(&self, wanted: &SubjectVersion) -> Result<Standing, Problem> {
        let SubjectVersion { subject, version, id, .. } = wanted;
        let taken = |what: String| Ok(Standing::Taken(format!("the {} has {what}. {WAY_OUT}", self.0.place())));
        if let Some(stored) = self.stored(subject, *version).await? {
            return match stored.id == *id {
                true if self.is_same(subject, &stored.schema, wanted).await? => Ok(Standing::Present),
                true => taken(format!("another schema with id {id}, in subject {subject}")),
                false => taken(format!("schema {}, not {id}, as version {version} of subject {subject}", stored.id)),
            };
        }
        // With a subject, no other context is searched.
        let Some(stored) = self.read(&format!("/schemas/ids/{id}?subject={}", escaped(subject))).await? else {
            return match apicurio::has(&self.0, &apicurio::by_content(&wanted.schema)).await? {
                true => {
                    taken(format!("schema {id} of subject {subject} under another id, and cannot have it under two"))
                }
                false => Ok(Standing::Absent),
            };
        };
        let owner = self.subjects_of(*id).await?.pop_first();
        match self.is_same(owner.as_ref().unwrap_or(subject), &stored, wanted).await? {
            true => Ok(Standing::Absent),
            false => taken(format!(
                "another schema with id {id}{}",
                owner.map(|it| format!(", in subject {it}")).unwrap_or_default()
            )),
        }
    }

    async fn add(&self, version: &SubjectVersion) -> Result<(), Problem> {
        match self.0.apicurio_url() {
            Some(url) => {
                let is_latest = self.versions(&version.subject).await?.last() < Some(&version.version);
                apicurio::import(&self.0, &url, version, is_latest).await
            }
            None => confluent::import(&self.0, version).await,
        }
    }

    async fn tidy(&self, subject: &str) -> Result<(), Problem> {
        if self.0.apicurio_url().is_some() { Ok(()) } else { confluent::end_import(&self.0, subject).await }
    }

    async fn keeps(&self, copies: &BTreeSet<(String, u32)>) -> Result<bool, Problem> {
        let subjects = BTreeSet::from_iter(self.subjects().await?);
        Ok(copies.iter().all(|(subject, _)| subjects.contains(subject)))
    }
}
