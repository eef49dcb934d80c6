//! A Pipeline's spec as the API server has it, which may not fit the types.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::ResourceRequirements;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::{AutoscaleSpec, ByteSize, Invalid, PipelineSpec, SecretKeyRef, parse_spec};

/// The fields are those that count even while the rest is invalid, since the old pods go on working then. One that does not
/// fit its type counts as absent, or it would break the watch of all Pipelines.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Value")]
pub(crate) struct StoredSpec {
    pub(super) id: Option<String>,
    pub(super) shards: Option<u16>,
    pub(super) bytes_per_second: Option<ByteSize>,
    pub(super) shares_files: bool,
    pub(super) resources: Option<Box<ResourceRequirements>>,
    pub(super) replicas: Option<i32>,
    pub(crate) suspend: bool,
    pub(super) is_autoscaled: bool,
    pub(super) autoscale: Option<AutoscaleSpec>,
    /// These two are ids.
    pub(super) rewind: Option<String>,
    pub(super) recover: Vec<String>,
    pub(super) syncs_groups: bool,
    pub(super) watches: bool,
    whole: Value,
}

fn field<T: DeserializeOwned + Default>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

impl From<Value> for StoredSpec {
    fn from(whole: Value) -> Self {
        let recoveries = whole["recover"].as_array().into_iter().flatten();
        Self {
            id: field(&whole["id"]),
            shards: field::<Option<u16>>(&whole["shards"]).filter(|shards| *shards > 0),
            bytes_per_second: field(&whole["limits"]["bytesPerSecond"]),
            shares_files: whole["sink"]["iceberg"].is_object()
                || (whole["sink"]["s3"].is_object() && whole["sink"]["s3"]["format"] != "Envelope"),
            resources: field(&whole["pod"]["resources"]),
            replicas: field(&whole["replicas"]),
            suspend: field(&whole["suspend"]),
            is_autoscaled: whole["autoscale"].is_object(),
            autoscale: field(&whole["autoscale"]),
            rewind: field(&whole["rewind"]["id"]),
            recover: recoveries.filter_map(|entry| field(&entry["id"])).collect(),
            syncs_groups: whole["sink"]["kafka"]["syncGroups"].is_object(),
            watches: whole["source"]["s3"]["watch"].is_object(),
            whole,
        }
    }
}

impl StoredSpec {
    /// For whoever shows or patches it.
    pub(crate) fn as_stored(&self) -> &Value {
        &self.whole
    }

    pub(super) fn parse(&self) -> Result<PipelineSpec, Invalid> {
        parse_spec(&self.whole)
    }

    /// Whether one of its `references` has this name. Each Pipeline adds two Secrets, so few specs are parsed for each.
    pub(super) fn refers_to(&self, name: &str, references: fn(&PipelineSpec) -> BTreeSet<SecretKeyRef>) -> bool {
        mentions(&self.whole, name) && self.parse().is_ok_and(|spec| references(&spec).iter().any(|it| it.name == name))
    }

    /// All that pods are made from. It is as it is stored, so that a later release gets the same digest of it.
    pub(super) fn pod_inputs(&self) -> Value {
        let mut inputs = self.whole.clone();
        for field in ["replicas", "autoscale", "suspend"] {
            inputs[field] = Value::Null;
        }
        if let Some(limits) = inputs.get_mut("limits").and_then(Value::as_object_mut)
            && limits.remove("bytesPerSecond").is_some()
            && limits.is_empty()
        {
            inputs.as_object_mut().map(|fields| fields.remove("limits"));
        }
        inputs.sort_all_objects();
        inputs
    }
}

fn mentions(value: &Value, name: &str) -> bool {
    match value {
        Value::String(text) => text == name,
        Value::Array(items) => items.iter().any(|item| mentions(item, name)),
        Value::Object(fields) => fields.values().any(|field| mentions(field, name)),
        _ => false,
    }
}
