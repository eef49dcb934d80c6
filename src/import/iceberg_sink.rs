//! Apache Iceberg's sink connector: its catalog, and the tables that it writes.

use std::time::Duration;

use serde_json::{Value, json};

use super::documents::Document;
use super::draft::Drafts;
use super::mirror::hold_for_transforms;
use super::patterns::list;
use super::s3_files::{Values, values};
use super::settings::{Settings, is_word};
use super::{Draft, Outcome, Worker, client, sink_connector};
use crate::api::{PartitionTerm, Span};

/// No bucket can have this name, and no resolver answers for this host.
const UNKNOWN_BUCKET: &str = "CHOOSE_A_BUCKET";
const UNKNOWN_CATALOG: &str = "https://unknown.invalid";

pub(super) fn translate(document: &Document, worker: &Worker, drafts: &mut Drafts) -> Outcome<()> {
    let (config, draft) = (document.config(), sink_connector::draft(document, worker, "iceberg-sink", drafts)?);
    draft.note("The connector's group moves before its table does. Stop the topic's producers, and wait for its last commit before you stop it.");
    let (of_catalog, of_tables) = (config.under("iceberg.catalog."), config.under("iceberg.tables."));
    let table = table(&config, draft)?;
    let own = config.under(&format!("iceberg.table.{table}."));
    let mut sink =
        json!({"catalog": catalog(&of_catalog, draft)?, "table": table, "store": store(&of_catalog, draft)?});
    let terms =
        own.text("partition-by")?.or(of_tables.text("default-partition-by")?).map(partition_terms).unwrap_or_default();
    if terms.iter().any(|term| PartitionTerm::parse(term).is_err()) {
        draft.hold("Its partitioning cannot be read. Set partitionBy, unless the table exists.");
    } else if !terms.is_empty() {
        sink["partitionBy"] = json!(terms);
    }
    if of_tables.flag("evolve-schema-enabled")? != Some(true) {
        sink["unknownFields"] = json!("Rescue");
        draft.note("The connector drops a field that has no column. Penstock keeps it in a column `_rescued`, which it adds when needed.");
    }
    if of_tables.has("default-commit-branch") || own.has("commit-branch") {
        draft.hold("Penstock appends to the branch `main` only.");
    }
    if of_tables.has("cdc-field") || of_tables.flag("upsert-mode-enabled")? == Some(true) {
        draft.hold("Penstock only appends, so each update or delete would be one more row.");
    }
    of_tables.agree("auto-create-enabled", "true");
    draft.spec["sink"] = json!({"iceberg": sink});

    let converting = if config.has("value.converter") { &config } else { &worker.settings };
    if matches!(values(converting, draft)?, Values::Bytes | Values::Unknown) {
        draft.hold("The values are taken to be plain JSON, since value.converter is not set here or gives no fields. Check that.");
    }
    sink_connector::bad_records(&config, draft);
    hold_for_transforms(&config, draft);
    if let Some(millis) = config.number("iceberg.control.commit.interval-ms", 10..=86_400_000) {
        draft.spec["checkpoint"] = json!({"interval": Span(Duration::from_millis(millis as u64))});
    }
    config.under("iceberg.control.").drop_all("Penstock has no coordinator and no control topic");
    Ok(())
}

fn table(config: &Settings, draft: &mut Draft) -> Outcome<String> {
    const ROUTING: &str = "Put {topic} in `table`, and set %topic in a `transform`";
    let tables = Vec::from_iter(list(config.text("iceberg.tables")?.unwrap_or_default()));
    match tables[..] {
        _ if config.flag("iceberg.tables.dynamic-enabled")? == Some(true) => {
            draft.hold(format!("It takes each record's table from a field. {ROUTING}."));
            return Ok("namespace.{topic}".to_owned());
        }
        _ if tables.is_empty() || !tables.iter().all(|table| is_word(table) && table.contains('.')) => {
            return Err("iceberg.tables must be a list of names such as shop.orders".to_owned());
        }
        _ if config.has("iceberg.tables.route-field") => draft.hold(format!("It chooses tables by a field. {ROUTING}.")),
        [_] => {}
        _ => draft.hold("It writes each record to several tables, and this Pipeline only to the first. Copy it for each of the others."),
    }
    Ok(tables[0].to_owned())
}

/// Commas part them, but for those in brackets.
fn partition_terms(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let parts = text.split(|letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        letter == ',' && depth == 0
    });
    parts.map(str::trim).filter(|term| !term.is_empty()).collect()
}

fn catalog(config: &Settings, draft: &mut Draft) -> Outcome<Value> {
    let is_rest = config.agree("type", "rest") || config.agree("catalog-impl", "org.apache.iceberg.rest.RESTCatalog");
    let mut url = |key: &str| match config.text(key)?.filter(|url| !url.is_empty()) {
        Some(url) => client::url(config.name(key), url, draft).map(|(url, _)| Some(url)),
        None => Ok(None),
    };
    let Some(uri) = is_rest.then(|| url("uri")).transpose()?.flatten() else {
        draft.hold(
            "Penstock needs a REST catalog. Set `catalog`: Glue has such an endpoint too, which docs/recipes.md shows.",
        );
        return Ok(json!({"uri": UNKNOWN_CATALOG}));
    };
    let (mut catalog, token_endpoint) = (json!({"uri": uri}), url("oauth2-server-uri")?);
    if let Some(warehouse) = config.word("warehouse")?.filter(|warehouse| !warehouse.is_empty()) {
        catalog["warehouse"] = json!(warehouse);
    }
    if config.flag("rest.sigv4-enabled")? == Some(true) || config.agree("rest.auth.type", "sigv4") {
        let service = config.word("rest.signing-name")?.unwrap_or("execute-api");
        catalog["sigv4"] = json!({"service": service, "region": config.required("rest.signing-region")?});
    } else if config.has("credential") {
        config.take("credential");
        let mut part = |key, side: &str| {
            draft.ask_for("catalog", key, format!("what is {side} the colon in {}", config.name("credential")))
        };
        let scope =
            config.take_if("scope", |scope| scope.split(' ').all(is_word).then_some(scope)).unwrap_or("catalog");
        catalog["oauth"] = json!({"clientId": part("client-id", "before"), "clientSecret": part("client-secret", "after"), "scope": scope});
        if let Some(endpoint) = token_endpoint {
            catalog["oauth"]["tokenEndpoint"] = json!(endpoint);
        }
    } else if config.has("token") {
        catalog["token"] =
            draft.secret("catalog", "token", config.take("token"), format!("the value of {}", config.name("token")));
    }
    config.agree("io-impl", "org.apache.iceberg.aws.s3.S3FileIO");
    config.agree("header.X-Iceberg-Access-Delegation", "vended-credentials");
    Ok(catalog)
}

fn store(config: &Settings, draft: &mut Draft) -> Outcome<Value> {
    let warehouse = config
        .peek("warehouse")
        .filter(|text| is_word(text))
        .and_then(|text| text.strip_prefix("s3://").or(text.strip_prefix("s3a://")));
    let bucket = warehouse.and_then(|path| path.split('/').next()).filter(|bucket| !bucket.is_empty());
    if bucket.is_none() {
        draft.hold("It needs a bucket for its checkpoints. Set store.bucket before you apply it, since that cannot be changed.");
    }
    let mut store = json!({"bucket": bucket.unwrap_or(UNKNOWN_BUCKET), "prefix": "penstock/"});
    if let Some(region) = config.word("client.region")?.filter(|region| !region.is_empty()) {
        store["region"] = json!(region);
    }
    if let Some(url) = config.text("s3.endpoint")?.filter(|url| !url.is_empty()) {
        store["endpoint"] = json!(client::url(config.name("s3.endpoint"), url, draft)?.0);
    }
    if let Some(path_style) = config.flag("s3.path-style-access")? {
        store["pathStyle"] = json!(path_style);
    }
    if config.has("s3.access-key-id") && config.has("s3.secret-access-key") {
        let mut secret = |key: &'static str| {
            let setting = format!("s3.{key}");
            draft.secret("s3", key, config.take(&setting), format!("the value of {}", config.name(&setting)))
        };
        store["credentials"] =
            json!({"accessKeyId": secret("access-key-id"), "secretAccessKey": secret("secret-access-key")});
    } else {
        draft.note(
            "It reaches the bucket with the pod's AWS identity: set pod.serviceAccountName, or store.credentials.",
        );
    }
    Ok(store)
}
