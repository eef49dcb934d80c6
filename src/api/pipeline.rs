//! The resource itself.

#![allow(clippy::duplicated_attributes, reason = "two of kube's printer columns with one type are no duplicate")]

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    AutoscaleSpec, ByteSize, DataLossAction, IcebergSinkSpec, KafkaSinkSpec, KafkaSourceSpec, OnBadRecord, OnDataLoss,
    PipelineStatus, PodOptions, RecoverSpec, RewindSpec, S3SinkSpec, S3SourceSpec, SecretKeyRef, Span, TransformSpec,
    fixed, one_of,
};
use crate::model::{Directives, MOST_SHARDS, Recovery, Rewind};

/// What a sink begins with whose readers would notice each reshard, and whose output is the same with any count.
pub(crate) const USUAL_SHARDS: u16 = 16;
const DEFAULT_BUFFER_BYTES: usize = 128 << 20;
const DEFAULT_RECORD_BYTES: usize = 16 << 20;

/// What to move, from where to where.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "penstock.dev",
    version = "v1alpha1",
    kind = "Pipeline",
    namespaced,
    shortname = "pspl",
    category = "penstock",
    doc = "Moves records from a source to a sink, exactly once.",
    annotation("helm.sh/resource-policy", "keep"),
    status = "PipelineStatus",
    derive = "PartialEq",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Lag", type_ = "integer", json_path = ".status.lag.uncommitted.records"),
    printcolumn(name = "Last checkpoint", type_ = "date", json_path = ".status.lastCheckpoint.time"),
    printcolumn(name = "Reason", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].reason"#),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].message"#,
        priority = 1
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [fixed("id")]))]
pub struct PipelineSpec {
    /// Names the checkpoints: a Pipeline with the same id and sink resumes from them. Immutable. Default: `<namespace>.<name>`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 200), pattern(r"^[A-Za-z0-9][A-Za-z0-9._-]*$"))]
    pub id: Option<String>,
    /// The number of shards that the work is split into, and so the most pods that can share it. It can be edited.
    /// Default: chosen by Penstock, following the pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MOST_SHARDS))]
    pub shards: Option<u16>,
    /// The number of worker pods. Default: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub replicas: Option<i32>,
    /// Checkpoints, then removes the pods, until it is unset. Default: false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suspend: bool,
    /// Sizes the pods from lag and throughput. `replicas` is then not used, and never written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscale: Option<AutoscaleSpec>,
    /// What becomes of a record that cannot be framed, decoded, transformed or written. Default: `Halt`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_bad_record: Option<OnBadRecord>,
    /// What to do when records were deleted before they were read. Default: `Halt`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_data_loss: Option<OnDataLoss>,
    /// Moves the pipeline to another position, once for each id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewind: Option<RewindSpec>,
    /// Answers to the incidents in `status.recovery`. Each acts once, and can be left here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub recover: Vec<RecoverSpec>,
    /// Where records come from.
    pub source: SourceSpec,
    /// Changes, drops, routes or splits each record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transform: Option<TransformSpec>,
    /// Where records go. It also holds the checkpoints.
    pub sink: SinkSpec,
    /// When output and positions are committed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<CheckpointSpec>,
    /// Bounds on memory and on the rate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<LimitsSpec>,
    /// Settings of the worker pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodOptions>,
}

/// Exactly one source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [one_of(&["kafka", "s3"]), super::rule("has(self.kafka) == has(oldSelf.kafka)", "the kind of source is fixed once the Pipeline exists")]))]
pub struct SourceSpec {
    /// Reads Kafka topics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kafka: Option<KafkaSourceSpec>,
    /// Reads the objects under a prefix, and then ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3SourceSpec>,
}

/// Exactly one sink.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [one_of(&["kafka", "s3", "iceberg", "stdout"])]))]
pub struct SinkSpec {
    /// Writes Kafka topics, in transactions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kafka: Option<KafkaSinkSpec>,
    /// Writes files to a bucket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3SinkSpec>,
    /// Appends to Apache Iceberg tables.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iceberg: Option<IcebergSinkSpec>,
    /// Prints each record as a line of JSON. It keeps no progress, so a restart prints records again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout: Option<StdoutSpec>,
}

impl SinkSpec {
    /// The bucket that holds the checkpoints, as a sink of files.
    pub(crate) fn files(&self) -> Option<S3SinkSpec> {
        self.s3.clone().or_else(|| self.iceberg.as_ref().map(IcebergSinkSpec::files))
    }
}

/// The `stdout` sink has no settings: write `stdout: {}`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StdoutSpec {}

/// When output and positions are committed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckpointSpec {
    /// The time between commits, from 10ms to 10m, or to 24h for S3 and Iceberg. Readers see output about this much later.
    /// Default: 1s, or 5m for S3 and Iceberg.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Span>,
}

/// Bounds on memory and on the rate.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LimitsSpec {
    /// Each pod's budget for records on their way, at least 8Mi. Default: half the pod's memory limit, or else 128Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub buffer_bytes: Option<ByteSize>,
    /// The largest record, counting key, headers and value; 512Mi at most. A larger one is a bad record. Default: 16Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record_bytes: Option<ByteSize>,
    /// The most that all pods together read in a second, at least 1Ki. Editing it restarts nothing. Default: no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_per_second: Option<ByteSize>,
}

impl PipelineSpec {
    /// The id that names the checkpoints.
    pub fn id(&self, namespace: &str, name: &str) -> String {
        self.id.clone().unwrap_or_else(|| format!("{namespace}.{name}"))
    }

    /// Whether partitions share files, so that each shard makes files of its own.
    pub(crate) fn shares_files(&self) -> bool {
        self.sink.files().is_some_and(|sink| !sink.is_envelope())
    }

    pub(crate) fn bytes_per_second(&self) -> Option<u64> {
        Some(self.limits.as_ref()?.bytes_per_second?.0 as u64)
    }

    /// The time between commits.
    pub fn interval(&self) -> Duration {
        self.checkpoint
            .as_ref()
            .and_then(|checkpoint| checkpoint.interval)
            .map_or(Duration::from_secs(if self.sink.files().is_some() { 300 } else { 1 }), |span| span.0)
    }

    /// What the pipeline is told to do once, and what to skip unasked.
    pub fn directives(&self) -> Directives {
        Directives {
            rewind: self
                .rewind
                .as_ref()
                .map(|rewind| Rewind { id: rewind.id.clone(), to: serde_json::json!(rewind.to) }),
            recoveries: self
                .recover
                .iter()
                .map(|entry| Recovery { id: entry.id.clone(), action: entry.action, to: serde_json::json!(entry.to) })
                .collect(),
            skips_data_loss: self.on_data_loss.as_ref().is_some_and(|on| on.action == DataLossAction::Skip),
            holds: self.suspend,
        }
    }

    /// The sink, with the defaults that depend on the source filled in.
    pub(crate) fn sink_for_worker(&self) -> SinkSpec {
        let mut sink = self.sink.clone();
        if let Some(s3) =
            sink.s3.as_mut().filter(|_| self.source.s3.as_ref().is_some_and(|source| !source.is_envelope()))
        {
            s3.path.get_or_insert_default();
        }
        sink
    }

    /// Whether source and sink are sure to be one Kafka cluster. Other addresses may lead to the same one too, which the
    /// worker finds out from the cluster's id.
    pub(super) fn shares_a_broker(&self) -> bool {
        self.source.kafka.as_ref().zip(self.sink.kafka.as_ref()).is_some_and(|(source, sink)| {
            source.bootstrap_servers.iter().any(|server| sink.bootstrap_servers.contains(server))
        })
    }

    /// One pod's budget for records on their way.
    pub fn buffer_bytes(&self) -> usize {
        let half_the_limit = || self.pod.as_ref()?.memory_limit().map(|limit| limit.0 / 2);
        self.limits
            .as_ref()
            .and_then(|limits| limits.buffer_bytes)
            .map(|size| size.0)
            .or_else(half_the_limit)
            .unwrap_or(DEFAULT_BUFFER_BYTES)
    }

    /// The largest record.
    pub fn record_bytes(&self) -> usize {
        self.limits.as_ref().and_then(|limits| limits.record_bytes).map_or(DEFAULT_RECORD_BYTES, |size| size.0)
    }

    /// Every Secret key that the source and sink name.
    pub(crate) fn secret_refs(&self) -> BTreeSet<SecretKeyRef> {
        self.references("secretKeyRef")
    }

    pub(crate) fn config_map_refs(&self) -> BTreeSet<SecretKeyRef> {
        self.references("configMapKeyRef")
    }

    fn references(&self, field: &str) -> BTreeSet<SecretKeyRef> {
        // Found in the serialised form, so that a new field cannot be forgotten here.
        fn collect(value: &Value, field: &str, found: &mut BTreeSet<SecretKeyRef>) {
            for (name, child) in value.as_object().into_iter().flatten() {
                match SecretKeyRef::deserialize(child) {
                    Ok(reference) if name == field => drop(found.insert(reference)),
                    _ => collect(child, field, found),
                }
            }
        }
        let mut found = BTreeSet::new();
        collect(
            &serde_json::json!({"source": self.source, "sink": self.sink, "transform": self.transform}),
            field,
            &mut found,
        );
        found
    }
}

impl Pipeline {
    /// The id that names the checkpoints. A manifest with no namespace is in `default`.
    pub fn id(&self) -> String {
        self.spec.id(
            self.metadata.namespace.as_deref().unwrap_or("default"),
            self.metadata.name.as_deref().unwrap_or_default(),
        )
    }
}

/// The CustomResourceDefinition.
pub fn crd() -> CustomResourceDefinition {
    let mut crd = Pipeline::crd();
    for version in &mut crd.spec.versions {
        let status = version
            .schema
            .as_mut()
            .and_then(|schema| schema.open_api_v3_schema.as_mut()?.properties.as_mut()?.get_mut("status"));
        if let Some(status) = status {
            // Without it, tools that wait for a resource take one that the operator has not yet seen as done.
            status.default = serde_json::from_value(serde_json::json!({"observedGeneration": -1})).ok();
        }
    }
    crd
}
