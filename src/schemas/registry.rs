//! A registry as either end of a copy.

use std::collections::BTreeSet;

use async_trait::async_trait;
use axum::http::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{apicurio, confluent};
use crate::api::{SchemaRegistry, Secrets};
use crate::model::{Problem, ProblemReason, Schema, SchemaId, SubjectVersion};
use crate::net::registry::{Refusal, RegistryApi, SCHEMA_NOT_FOUND, SUBJECT_NOT_FOUND, escaped};
use crate::ports::{Lookup, SchemaSource, SchemaStore, Standing};

const VERSION_NOT_FOUND: u32 = 40402;
const WAY_OUT: &str = "Delete that one there for good, if no record needs it, or else use another registry";

#[derive(Deserialize)]
struct Named {
    subject: String,
    version: i32,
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

    /// Answers name a subject with its context, even if the URL has chosen that. `None` for one of another context.
    fn within_context(&self, subject: &str) -> Option<String> {
        let (context, name) = subject.strip_prefix(":.").and_then(|rest| rest.split_once(':')).unwrap_or(("", subject));
        (context == self.0.context() || name == subject).then(|| name.to_owned())
    }

    async fn schema(&self, path: &str) -> Result<Option<SubjectVersion>, Problem> {
        let mut found: Option<SubjectVersion> = self.read(path).await?;
        for reference in found.iter_mut().flat_map(|found| &mut found.schema.references).flatten() {
            reference.subject = self.within_context(&reference.subject).unwrap_or_else(|| reference.subject.clone());
        }
        Ok(found)
    }

    async fn places_of(&self, id: u32) -> Result<Vec<(String, i32)>, Problem> {
        let named: Vec<Named> =
            self.read(&format!("/schemas/ids/{id}/versions?deleted=true")).await?.unwrap_or_default();
        Ok(named.into_iter().filter_map(|it| Some((self.within_context(&it.subject)?, it.version))).collect())
    }

    /// The id under which the subject has that schema, in any spelling.
    async fn look_up(&self, subject: &str, schema: &Schema) -> Result<Option<u32>, Problem> {
        for normalizes in [false, true] {
            let path = format!("/subjects/{}?deleted=true&normalize={normalizes}", escaped(subject));
            let (status, body) = self.0.send(Method::POST, &path, Some(&json!(schema))).await?;
            // It cannot parse one whose references it lacks.
            if status != StatusCode::UNPROCESSABLE_ENTITY
                && let Some(Numbered { id, .. }) = self.parse(&path, status, &body)?
            {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// Registries rewrite a schema's text, so where the texts differ, this one is asked whether they are the same.
    async fn is_same(&self, subject: &str, stored: &Schema, wanted: &SubjectVersion) -> Result<bool, Problem> {
        if stored.is_same(&wanted.schema) {
            return Ok(true);
        }
        let Some(id) = self.look_up(subject, &wanted.schema).await? else { return Ok(false) };
        Ok(id == wanted.id || self.look_up(subject, stored).await? == Some(id))
    }

    async fn id_of(&self, guid: uuid::Uuid) -> Result<Option<u32>, Problem> {
        let path = format!("/schemas/guids/{guid}/ids");
        let (status, body) = self.0.get(&path).await?;
        // A registry that has no guids knows no such path.
        let ids: Option<Vec<Numbered>> =
            if status == StatusCode::NOT_FOUND { None } else { self.parse(&path, status, &body)? };
        Ok(ids
            .into_iter()
            .flatten()
            .find(|it| it.context.as_deref().is_none_or(|name| name.trim_start_matches('.') == self.0.context()))
            .map(|it| it.id))
    }
}

#[async_trait]
impl SchemaSource for Registry {
    async fn subjects(&self) -> Result<Vec<String>, Problem> {
        let listed: Vec<String> = self.read("/subjects?deleted=true").await?.unwrap_or_default();
        Ok(listed.iter().filter_map(|subject| self.within_context(subject)).collect())
    }

    async fn versions(&self, subject: &str) -> Result<BTreeSet<i32>, Problem> {
        Ok(self.read(&format!("/subjects/{}/versions?deleted=true", escaped(subject))).await?.unwrap_or_default())
    }

    async fn version(&self, subject: &str, version: i32) -> Result<Option<SubjectVersion>, Problem> {
        let path = format!("/subjects/{}/versions", escaped(subject));
        let Some(found) = self.schema(&format!("{path}/{version}?deleted=true")).await? else { return Ok(None) };
        let is_deleted = self.read::<Vec<i32>>(&path).await?.is_none_or(|listed| !listed.contains(&version));
        Ok(Some(SubjectVersion { subject: subject.to_owned(), is_deleted, ..found }))
    }

    async fn find(&self, id: SchemaId) -> Result<Lookup, Problem> {
        let number = match id {
            SchemaId::Number(number) => Some(number),
            SchemaId::Guid(guid) => self.id_of(guid).await?,
            SchemaId::Global(id) if apicurio::has(&self.0, &format!("globalIds/{id}")).await? => {
                return Ok(Lookup::Unkeepable);
            }
            SchemaId::Global(_) | SchemaId::Content(_) => None,
        };
        let Some(id) = number else { return Ok(Lookup::Nothing) };
        let Some(found) = self.schema(&format!("/schemas/ids/{id}")).await? else { return Ok(Lookup::Nothing) };
        Ok(Lookup::Found(SubjectVersion { id, ..found }.into(), self.places_of(id).await?))
    }
}

#[async_trait]
impl SchemaStore for Registry {
    async fn standing(&self, wanted: &SubjectVersion) -> Result<Standing, Problem> {
        let SubjectVersion { subject, version, id, .. } = wanted;
        let taken = |what: String| Ok(Standing::Taken(format!("the {} has {what}. {WAY_OUT}", self.0.place())));
        if let Lookup::Found(stored, places) = self.find(SchemaId::Number(*id)).await? {
            let own = places.iter().filter(|(name, _)| name == subject).min_by_key(|(_, number)| number != version);
            let owner = own.or(places.first()).map(|(name, _)| name);
            if !self.is_same(owner.unwrap_or(subject), &stored.schema, wanted).await? {
                let owner = owner.map(|owner| format!(", in subject {owner}")).unwrap_or_default();
                return taken(format!("another schema with id {id}{owner}"));
            }
            if let Some((_, version)) = own {
                return Ok(Standing::Present(*version, stored.guid));
            }
        } else if apicurio::has(&self.0, &apicurio::by_content(&wanted.schema)).await? {
            return taken(format!("schema {id} of subject {subject} under another id, and cannot have it under two"));
        }
        let versions = self.versions(subject).await?;
        let after_all = versions.last().filter(|_| versions.contains(version)).map(|last| last.saturating_add(1));
        Ok(Standing::Absent(after_all.unwrap_or(*version)))
    }

    async fn add(&self, added: &SubjectVersion) -> Result<(), Problem> {
        let versions = || self.versions(&added.subject);
        match self.0.apicurio_url() {
            Some(url) => apicurio::import(&self.0, &url, added, versions().await?.last() < Some(&added.version)).await,
            None => confluent::import(&self.0, added, versions).await,
        }
    }

    async fn tidy(&self, subject: &str) -> Result<(), Problem> {
        if self.0.apicurio_url().is_some() { Ok(()) } else { confluent::end_import(&self.0, subject).await }
    }
}
