//! Confluent's S3 sink connector: what it reads, and the bucket that it writes.

use serde_json::{Value, json};

use super::client;
use super::documents::Document;
use super::draft::Drafts;
use super::mirror::hold_for_transforms;
use super::settings::Settings;
use super::{Draft, Outcome, Worker, s3_files, sink_connector};

pub(super) fn translate(document: &Document, worker: &Worker, drafts: &mut Drafts) -> Outcome<()> {
    let config = document.config();
    let draft = sink_connector::draft(document, worker, "s3-sink", drafts)?;
    draft.spec["sink"] = json!({"s3": bucket(&config, draft)?});

    // A connector that names a converter inherits none of the worker's settings for it.
    let converting = if config.has("value.converter") { &config } else { &worker.settings };
    s3_files::format(&config, converting, draft)?;
    s3_files::layout(&config, draft)?;
    sink_connector::bad_records(&config, draft);
    hold_for_transforms(&config, draft);
    let mut intervals = ["rotate.schedule.interval.ms", "rotate.interval.ms"].into_iter();
    if let Some(millis) = intervals.find_map(|key| config.number(key, 10..=86_400_000)) {
        draft.spec["checkpoint"] =
            json!({"interval": crate::api::Span(std::time::Duration::from_millis(millis as u64))});
    }
    config.agree("behavior.on.null.values", "ignore");
    config.agree("storage.class", "io.confluent.connect.s3.storage.S3Storage");
    Ok(())
}

fn bucket(config: &Settings, draft: &mut Draft) -> Outcome<Value> {
    let mut section = json!({"bucket": config.required("s3.bucket.name")?});
    let directory = config.text("topics.dir")?.unwrap_or("topics").trim_matches('/');
    if !directory.is_empty() {
        section["prefix"] = json!(format!("{directory}/"));
    }
    let word = |key: &str| Ok::<_, String>(config.word(key)?.filter(|value| !value.is_empty()));
    if let Some(region) = word("s3.region")? {
        section["region"] = json!(region);
    }
    if let Some(url) = config.text("store.url")?.filter(|url| !url.is_empty()) {
        let (url, has_login) = client::url(config.name("store.url"), url, draft)?;
        if has_login {
            draft.note(format!("The login in {} is not carried.", config.name("store.url")));
        }
        section["endpoint"] = json!(url);
    }
    if let Some(path_style) = config.flag("s3.path.style.access.enabled")? {
        section["pathStyle"] = json!(path_style);
    }
    if config.has("aws.access.key.id") && config.has("aws.secret.access.key") {
        let mut secret = |key: &'static str, setting: &str| {
            draft.secret("s3", key, config.take(setting), format!("the value of {}", config.name(setting)))
        };
        section["credentials"] = json!({
            "accessKeyId": secret("access-key-id", "aws.access.key.id"),
            "secretAccessKey": secret("secret-access-key", "aws.secret.access.key"),
        });
    } else {
        draft.note("It reaches the bucket with the pod's AWS identity: set pod.serviceAccountName, or `credentials`.");
    }
    if let Some(arn) = config.text("s3.credentials.provider.sts.role.arn")?.filter(|arn| arn.starts_with("arn:")) {
        config.take("s3.credentials.provider.class");
        section["assumeRole"] = json!({"arn": arn});
        if config.has("s3.credentials.provider.sts.role.external.id") {
            draft.hold(
                "The role's external id is left out, since some treat it as a secret. Set assumeRole.externalId.",
            );
        }
    }
    match (word("s3.ssea.name")?, word("s3.sse.kms.key.id")?) {
        _ if config.has("s3.sse.customer.key") => {
            draft.hold("Penstock cannot encrypt with a customer's key. Choose `encryption`, or the bucket's default.")
        }
        (Some("aws:kms"), key) => section["encryption"] = json!({"kmsKeyId": key.unwrap_or("alias/aws/s3")}),
        (Some("AES256"), _) => section["encryption"] = json!({}),
        (Some(_), _) => draft.hold("Penstock cannot encrypt as s3.ssea.name says. Choose `encryption`."),
        (None, _) => {}
    }
    Ok(section)
}
