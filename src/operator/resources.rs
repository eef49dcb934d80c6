//! The objects that a Pipeline owns, as values.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::demand::Demand;
use super::stored::StoredPipeline;
use super::worker_pod::{WorkerDefaults, annotations, pod_spec};
use crate::api::{EnvValue, PipelineSpec, Revision, SaslMechanism, SecretKeyRef, WorkerLayout};
use crate::model::{Problem, ProblemReason, short_digest};

pub(super) const MANAGED: &str = "app.kubernetes.io/managed-by=penstock";
pub(super) const PIPELINE_LABEL: &str = "penstock.dev/pipeline";
pub(super) const UID_LABEL: &str = "penstock.dev/pipeline-uid";
pub(crate) const REVISION_LABEL: &str = "penstock.dev/revision";
/// On a Deployment: digests of what its user asked for and of what the operator added, and the chart's image at the time.
pub(super) const INPUTS_ANNOTATION: &str = "penstock.dev/inputs";
pub(super) const DEFAULTS_ANNOTATION: &str = "penstock.dev/defaults";
pub(super) const IMAGE_ANNOTATION: &str = "penstock.dev/image";
/// The `spec.shards` that the Deployment was made for. Revisions keep it, so that editing the field replaces no pod. A
/// worker goes by it until the origin or the operator says otherwise.
pub(super) const FIRST_SHARDS_ANNOTATION: &str = "penstock.dev/first-shards";
pub(crate) const TOKEN_KEY: &str = "token";

/// A label's value has 63 characters at most, and a pod's name adds to this.
const LONGEST_STEM: usize = 36;

pub(super) type SecretValues = BTreeMap<SecretKeyRef, ByteString>;

/// What to apply. The revision's Secret holds secrets, so this is not `Debug`.
pub(super) struct Resources {
    pub(super) revision: String,
    pub(super) config_map: Value,
    pub(super) secret: Value,
    pub(super) deployment: Value,
    pub(super) disruption_budget: Value,
}

/// The Pipeline's name, shortened if need be to fit in labels and other names.
fn stem(pipeline: &StoredPipeline) -> String {
    let name = pipeline.name_any();
    if name.len() <= LONGEST_STEM {
        return name;
    }
    let start: String = name.chars().take(LONGEST_STEM - 11).collect();
    format!("{}-{}", start.trim_end_matches(['.', '-']), short_digest(&name))
}

pub(super) fn deployment_name(pipeline: &StoredPipeline) -> String {
    format!("{}-penstock", stem(pipeline))
}

pub(crate) fn selector(pipeline: &StoredPipeline) -> String {
    format!("{PIPELINE_LABEL}={}", stem(pipeline))
}

/// The UID in its name keeps a new Pipeline from using the token of a namesake that is being deleted.
pub(crate) fn token_name(pipeline: &StoredPipeline) -> String {
    format!("{}-token-{}", deployment_name(pipeline), short_digest(pipeline.identity()))
}

pub(super) fn token_secret(pipeline: &StoredPipeline, token: &str) -> Value {
    let data = BTreeMap::from([(TOKEN_KEY, ByteString(token.into()))]);
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata(pipeline, &token_name(pipeline), None), "immutable": true, "data": data})
}

fn labels(pipeline: &StoredPipeline, revision: Option<&str>) -> BTreeMap<String, String> {
    let stem = stem(pipeline);
    let fixed = [
        ("app.kubernetes.io/name", "penstock-worker"),
        ("app.kubernetes.io/managed-by", "penstock"),
        (PIPELINE_LABEL, &stem),
        (UID_LABEL, pipeline.identity()),
    ];
    fixed
        .into_iter()
        .chain(revision.map(|revision| (REVISION_LABEL, revision)))
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

fn metadata(pipeline: &StoredPipeline, name: &str, revision: Option<&str>) -> Value {
    let owners = Vec::from_iter(pipeline.controller_owner_ref(&()));
    json!({"name": name, "namespace": pipeline.home(), "labels": labels(pipeline, revision), "ownerReferences": owners})
}

pub(super) fn build(
    pipeline: &StoredPipeline,
    spec: &PipelineSpec,
    demand: Demand,
    secrets: &SecretValues,
    token: &str,
    defaults: &WorkerDefaults,
) -> Result<Resources, Problem> {
    let mut options = spec.pod.clone().unwrap_or_default().over(&defaults.pod);
    if logs_in_to_msk(spec) {
        // The SDK would name each session anew, and MSK drops a connection that logs in again under another name.
        options.env.push(EnvValue { name: "AWS_ROLE_SESSION_NAME".to_owned(), value: "penstock".to_owned() });
    }
    if options.image.is_some() && !defaults.allow_image_override {
        return Err(Problem::new(
            ProblemReason::InvalidSpec,
            "spec.pod.image: not allowed, since the chart's workers.allowImageOverride is false",
        ));
    }
    let config = Revision::new(
        &PipelineSpec { suspend: demand.is_stopped, pod: Some(options.clone()), ..spec.clone() },
        pipeline.id(),
        pipeline.identity().to_owned(),
    );
    let config = json!(Revision { spectates: demand.spectates, ..config }).to_string();
    let mut data = BTreeMap::from([(TOKEN_KEY.to_owned(), ByteString(token.into()))]);
    let mut files = vec![json!({"key": TOKEN_KEY, "path": WorkerLayout::TOKEN_FILE})];
    for (index, (SecretKeyRef { name, key }, value)) in secrets.iter().enumerate() {
        data.insert(index.to_string(), value.clone());
        files.push(json!({"key": index.to_string(), "path": format!("{name}/{key}")}));
    }
    // Allowing overrides changes no pod.
    let shared = WorkerDefaults { allow_image_override: false, ..defaults.clone() };
    // The token is in the digest too, so the label tells nothing to someone who guesses at a password.
    let revision = short_digest(json!([config, data, options, shared]).to_string());
    let asked = pipeline.spec.pod_inputs();
    let digests = json!({
        INPUTS_ANNOTATION: short_digest(json!([asked, data, demand.is_stopped, demand.spectates]).to_string()),
        DEFAULTS_ANNOTATION: short_digest(json!([env!("CARGO_PKG_VERSION"), shared]).to_string()),
        IMAGE_ANNOTATION: defaults.image,
        FIRST_SHARDS_ANNOTATION: spec.shards.map(|shards| shards.to_string()).unwrap_or_default(),
    });
    let name = deployment_name(pipeline);
    let revision_name = format!("{name}-{revision}");
    let revision_metadata = metadata(pipeline, &revision_name, Some(&revision));

    let selector = json!({"matchLabels": {PIPELINE_LABEL: stem(pipeline)}});
    let mut pod_labels = options.labels.clone().unwrap_or_default();
    pod_labels.extend(labels(pipeline, Some(&revision)));
    let template = json!({
        "metadata": {"labels": pod_labels, "annotations": annotations(&options)},
        "spec": pod_spec(&options, defaults, &revision_name, &files),
    });
    let mut deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata(pipeline, &name, None),
        "spec": {
            "replicas": demand.replicas, "selector": selector, "template": template, "revisionHistoryLimit": 1,
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"}},
        },
    });
    deployment["metadata"]["annotations"] = digests;
    Ok(Resources {
        config_map: json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": revision_metadata, "immutable": true, "data": {WorkerLayout::REVISION_FILE: config}}),
        secret: json!({"apiVersion": "v1", "kind": "Secret", "metadata": revision_metadata, "immutable": true, "data": data}),
        deployment: without_nulls(deployment),
        disruption_budget: json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata(pipeline, &name, None),
            "spec": {"maxUnavailable": 1, "selector": selector, "unhealthyPodEvictionPolicy": "AlwaysAllow"},
        }),
        revision,
    })
}

fn logs_in_to_msk(spec: &PipelineSpec) -> bool {
    let logins =
        spec.source.kafka.iter().map(|source| &source.sasl).chain(spec.sink.kafka.iter().map(|sink| &sink.sasl));
    logins.flatten().any(|sasl| sasl.mechanism == Some(SaslMechanism::AwsMskIam))
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (name, without_nulls(value)))
            .collect(),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pipeline(name: &str, extra: Value) -> StoredPipeline {
        let login =
            json!({"username": {"value": "app"}, "password": {"secretKeyRef": {"name": "login", "key": "password"}}});
        let mut spec = json!({"source": {"kafka": {"bootstrapServers": ["a:1"], "topics": ["t"], "sasl": login}}, "sink": {"stdout": {}}});
        spec.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        serde_json::from_value(json!({"metadata": {"name": name, "namespace": "shop", "uid": "u-1"}, "spec": spec}))
            .unwrap()
    }

    fn resources(pipeline: &StoredPipeline, password: &str) -> Result<Resources, Problem> {
        resources_under(pipeline, password, json!({}))
    }

    fn resources_under(pipeline: &StoredPipeline, password: &str, defaults: Value) -> Result<Resources, Problem> {
        let spec = pipeline.valid_spec().unwrap();
        let secrets =
            spec.secret_refs().into_iter().map(|reference| (reference, ByteString(password.into()))).collect();
        build(pipeline, &spec, Demand::default(), &secrets, "token", &serde_json::from_value(defaults).unwrap())
    }

    #[test]
    fn a_pipelines_pod_is_laid_over_the_charts_defaults() {
        let variable = |name: &str, value: &str| json!({"name": name, "value": value});
        let usual = json!({"labels": {"team": "a", "tier": "b"}, "resources": {"limits": {"memory": "64Mi"}}, "env": [variable("HTTPS_PROXY", "http://a"), variable("NO_PROXY", "b")]});
        let own = json!({"labels": {"team": "c"}, "annotations": {"config.linkerd.io/skip-inbound-ports": "1"}, "env": [variable("NO_PROXY", "d")]});
        let defaults = json!({"pod": usual, "podSecurityContext": {"fsGroup": 7}});
        let built = resources_under(&pipeline("orders", json!({"pod": own})), "", defaults).unwrap();
        let (metadata, pod) =
            (&built.deployment["spec"]["template"]["metadata"], &built.deployment["spec"]["template"]["spec"]);
        assert_eq!([&metadata["labels"]["team"], &metadata["labels"]["tier"]], ["c", "b"]);
        assert_eq!(metadata["annotations"]["config.linkerd.io/skip-inbound-ports"], "1,8080");
        assert_eq!(
            pod["containers"][0]["env"].as_array().unwrap()[..2],
            [variable("HTTPS_PROXY", "http://a"), variable("NO_PROXY", "d,169.254.0.0/16,fd00:ec2::/32")]
        );
        assert_eq!(
            pod["securityContext"],
            json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}, "fsGroup": 7})
        );
        assert!(built.config_map.to_string().contains("32Mi"));
    }

    #[test]
    fn scaling_keeps_the_revision_and_any_other_change_makes_a_new_one() {
        let revision = |extra, password| resources(&pipeline("orders", extra), password).unwrap().revision;
        let first = revision(json!({}), "old");
        assert_eq!(revision(json!({"replicas": 4}), "old"), first);
        assert_ne!(revision(json!({}), "new"), first);
        assert_ne!(revision(json!({"checkpoint": {"interval": "2s"}}), "old"), first);
        assert_ne!(revision(json!({"pod": {"priorityClassName": "high"}}), "old"), first);
    }

    #[test]
    fn a_secret_is_only_in_the_secret() {
        let built = resources(&pipeline("orders", json!({})), "hunter2").unwrap();
        let encoded = json!(ByteString("hunter2".into()));
        assert_eq!(built.secret["data"]["0"], encoded);
        let others = json!([built.config_map, built.deployment, built.disruption_budget]).to_string();
        assert!(!others.contains("hunter2") && !others.contains(encoded.as_str().unwrap()));
    }

    #[test]
    fn only_a_pipeline_that_logs_in_to_msk_names_its_role_session() {
        let names_it = |extra| {
            resources(&pipeline("orders", extra), "").unwrap().deployment.to_string().contains("AWS_ROLE_SESSION_NAME")
        };
        let msk = json!({"bootstrapServers": ["b:9098"], "tls": {}, "sasl": {"mechanism": "AwsMskIam"}});
        assert!(names_it(json!({"sink": {"kafka": msk}})) && !names_it(json!({})));
    }

    #[test]
    fn a_user_cannot_replace_the_operators_labels_or_image() {
        let relabelled = pipeline("orders", json!({"pod": {"labels": {UID_LABEL: "other", "team": "a"}}}));
        let labels = &resources(&relabelled, "").unwrap().deployment["spec"]["template"]["metadata"]["labels"];
        assert_eq!((&labels[UID_LABEL], &labels["team"]), (&json!("u-1"), &json!("a")));
        let refused = resources(&pipeline("orders", json!({"pod": {"image": "mine"}})), "").err().unwrap();
        assert!(refused.message.contains("allowImageOverride"));
    }

    #[test]
    fn long_names_are_shortened_and_stay_distinct() {
        let stem_of = |end: &str| stem(&pipeline(&format!("{}.{}{end}", "a".repeat(24), "b".repeat(150)), json!({})));
        assert!(stem_of("x").len() <= LONGEST_STEM && !stem_of("x").contains(".-"));
        assert_ne!(stem_of("x"), stem_of("y"));
    }
}
