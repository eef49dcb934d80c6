//! Reading Pipelines from YAML or JSON, as strictly as `kubectl apply` would.

use serde::Deserialize;
use serde_json::Value;

use super::{Invalid, Pipeline, PipelineSpec, validate};

const API_VERSION: &str = "penstock.dev/v1alpha1";

/// Why a file gives no Pipeline.
#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    /// It is not YAML.
    #[error("not valid YAML: {0}")]
    Syntax(String),
    /// None of its documents is a Pipeline.
    #[error("there is no document with `kind: Pipeline`")]
    NoPipeline,
    /// A Pipeline in it is wrong.
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

/// The valid Pipelines in a file. Documents of other kinds, such as their Secrets, are passed over.
pub fn parse_manifest(bytes: &[u8]) -> Result<Vec<Pipeline>, ManifestError> {
    let (encoding, mark_length) = encoding_rs::Encoding::for_bom(bytes).unwrap_or((encoding_rs::UTF_8, 0));
    let text = encoding
        .decode_without_bom_handling_and_without_replacement(&bytes[mark_length..])
        .ok_or_else(|| ManifestError::Syntax(format!("the file is not {} text", encoding.name())))?;
    // A snippet would print the lines around the error, and they may belong to a Secret.
    let options = serde_saphyr::options! { with_snippet: false };
    let documents: Vec<Value> = serde_saphyr::from_str_multiple_with_options(&text, options)
        .map_err(|error| ManifestError::Syntax(error.to_string()))?;
    let pipelines = documents
        .iter()
        .flat_map(|document| match document["items"].as_array() {
            Some(items) => items.as_slice(),
            None => std::slice::from_ref(document),
        })
        .filter(|document| document["kind"] == "Pipeline" || document["apiVersion"] == API_VERSION)
        .map(parse_pipeline)
        .collect::<Result<Vec<_>, _>>()?;
    if pipelines.is_empty() { Err(ManifestError::NoPipeline) } else { Ok(pipelines) }
}

fn parse_pipeline(document: &Value) -> Result<Pipeline, Invalid> {
    for (field, expected) in [("apiVersion", API_VERSION), ("kind", "Pipeline")] {
        if document[field] != expected {
            return Err(Invalid::one(field, format!("must be {expected}")));
        }
    }
    let known = ["apiVersion", "kind", "metadata", "spec", "status"];
    if let Some(unknown) =
        document.as_object().into_iter().flatten().map(|(name, _)| name).find(|name| !known.contains(&name.as_str()))
    {
        return Err(Invalid::one(unknown, "unknown field; is it indented under the wrong parent?"));
    }
    if document["metadata"]["name"].as_str().is_none_or(str::is_empty) {
        return Err(Invalid::one("metadata.name", "is required"));
    }
    let pipeline = Pipeline {
        metadata: parse_at("metadata", &document["metadata"])?,
        spec: parse_spec(&document["spec"])?,
        status: None,
    };
    validate(&pipeline.spec, &pipeline.id())?;
    Ok(pipeline)
}

/// Reads a spec, naming the field that does not fit. It is not yet [validated](validate).
pub fn parse_spec(spec: &Value) -> Result<PipelineSpec, Invalid> {
    parse_at("spec", spec)
}

fn parse_at<'a, T: Deserialize<'a>>(root: &str, value: &'a Value) -> Result<T, Invalid> {
    if value.is_null() {
        return Err(Invalid::one(root, "is required"));
    }
    // Our own types refuse unknown fields. Kubernetes' types ignore them, and a misspelt `limits` must not pass.
    let mut ignored = None;
    let mut note = |path: serde_ignored::Path<'_>| ignored = Some(path.to_string().replace("?.", ""));
    let parsed =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(value, &mut note)).map_err(|error| {
            let path = format!("{root}.{}", error.path());
            Invalid::one(path.trim_end_matches('.'), error.into_inner().to_string())
        })?;
    ignored.map_or(Ok(parsed), |path| Err(Invalid::one(&format!("{root}.{path}"), "unknown field")))
}
