//! Adds a schema with its id to Apicurio. Its Confluent API ignores an id, so this sends what one of its exports would have.

use std::io::{Cursor, Write};

use axum::http::{Request, StatusCode, header};
use serde::Serialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::model::{Problem, ProblemReason, Schema, SchemaReference, SubjectVersion};
use crate::net::registry::RegistryApi;

/// Apicurio hashes these fields in this order.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reference<'a> {
    group_id: (),
    artifact_id: &'a str,
    version: String,
    name: &'a str,
}

fn references_of(schema: &Schema) -> Option<String> {
    let references = schema.references().iter().map(|SchemaReference { name, subject, version }| Reference {
        group_id: (),
        artifact_id: subject,
        version: version.to_string(),
        name,
    });
    serde_json::to_string(&Vec::from_iter(references)).ok().filter(|_| !schema.references().is_empty())
}

fn hash_of(schema: &Schema) -> String {
    let digest = Sha256::new().chain_update(&schema.text).chain_update(references_of(schema).unwrap_or_default());
    digest.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Where the schema is under `/ids/`, whatever its id.
pub(super) fn by_content(schema: &Schema) -> String {
    format!("contentHashes/{}/", hash_of(schema))
}

/// Whether the registry is Apicurio, and has this under `/ids/`.
pub(super) async fn has(api: &RegistryApi, place: &str) -> Result<bool, Problem> {
    let Some(url) = api.apicurio_url() else { return Ok(false) };
    match api.get(&format!("{url}/ids/{place}")).await? {
        (status @ (StatusCode::OK | StatusCode::NOT_FOUND), _) => Ok(status == StatusCode::OK),
        (status, body) => Err(api.refused(&format!("reading /ids/{place}"), status, &body)),
    }
}

pub(super) async fn import(
    api: &RegistryApi,
    url: &str,
    version: &SubjectVersion,
    is_latest: bool,
) -> Result<(), Problem> {
    let refuse =
        |why: String| api.problem(ProblemReason::RequestRefused, format!("importing schema {}: {why}", version.id));
    if version.schema.rule_set.is_some() {
        return Err(refuse("it has rules, which Apicurio cannot keep".to_owned()));
    }
    let archive = archive_of(version, is_latest).map_err(|error| refuse(error.to_string()))?;
    let head = Request::post("/")
        .header(header::CONTENT_TYPE, "application/zip")
        .header("X-Registry-Preserve-ContentId", "true")
        .header("X-Registry-Preserve-GlobalId", "false");
    match api.exchange(head, &format!("{url}/admin/import"), archive.into()).await? {
        (status, _) if status.is_success() => Ok(()),
        (status, body) => Err(api.refused("importing a schema with its id, which needs the admin role", status, &body)),
    }
}

fn archive_of(version: &SubjectVersion, is_latest: bool) -> zip::result::ZipResult<Vec<u8>> {
    let SubjectVersion { subject, version, id, is_deleted, schema, .. } = version;
    let now = jiff::Timestamp::now().as_millisecond();
    let manifest = json!({"systemVersion": "2", "systemName": "penstock", "exportVersion": "1.0", "exportedOn": now});
    let content = json!({
        "contentId": id, "contentHash": hash_of(schema), "artifactType": schema.kind(),
        "serializedReferences": references_of(schema),
    });
    let artifact = json!({
        "globalId": id, "artifactId": subject, "version": version.to_string(), "versionId": version, "contentId": id,
        "artifactType": schema.kind(), "state": if *is_deleted { "DISABLED" } else { "ENABLED" }, "isLatest": is_latest,
        "createdBy": "penstock", "createdOn": now,
    });
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in [
        ("manifest.Manifest.json", manifest.to_string()),
        ("content/schema.Content.json", content.to_string()),
        ("content/schema.Content.data", schema.text.clone()),
        ("groups/default/artifacts/subject/versions/version.ArtifactVersion.json", artifact.to_string()),
    ] {
        archive.start_file(name, SimpleFileOptions::default())?;
        archive.write_all(text.as_bytes())?;
    }
    Ok(archive.finish()?.into_inner())
}
