//! Tells what a file holds, and flattens each thing in it into settings.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::settings::Settings;
use super::{Outcome, properties};

/// The fields of a Strimzi spec that are read in detail. Each other one counts as one setting.
const DETAILED: [&str; 6] = ["authentication", "clusters", "config", "mirrors", "target", "tls"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    MirrorMaker,
    StrimziMirrorMaker,
    S3Sink,
    IcebergSink,
    MirrorSource,
    Worker,
    StrimziWorker,
    /// With the reason that it is passed over.
    Other(&'static str),
}

pub(super) struct Document {
    /// The file, and which part of it, for messages.
    pub(super) place: String,
    pub(super) kind: Kind,
    pub(super) name: Option<String>,
    pub(super) namespace: Option<String>,
    /// The KafkaConnect that a KafkaConnector belongs to.
    pub(super) connect_cluster: Option<String>,
    pub(super) settings: Settings,
    /// Where a connector's own settings are among those.
    config_prefix: &'static str,
}

impl Document {
    pub(super) fn config(&self) -> Settings {
        self.settings.under(self.config_prefix)
    }

    fn of_properties(place: String, settings: Settings, name: Option<&str>) -> Self {
        let kind = match settings.take("connector.class") {
            Some(class) => connector_kind(class),
            None if settings.has("clusters") => Kind::MirrorMaker,
            None if settings.has("bootstrap.servers") => Kind::Worker,
            None => Kind::Other("it sets none of clusters, connector.class and bootstrap.servers"),
        };
        let name = name.or(settings.peek("name")).filter(|name| !name.is_empty()).map(str::to_owned);
        if kind != Kind::MirrorMaker {
            settings.take("name");
        }
        Self { place, kind, name, namespace: None, connect_cluster: None, settings, config_prefix: "" }
    }
}

pub(super) fn parse(file: &str, bytes: &[u8]) -> Outcome<Vec<Document>> {
    static RESOURCE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^[ -]*(apiVersion|kind):").unwrap());
    let text = decode(bytes);
    let is_yaml = file.ends_with(".yaml") || file.ends_with(".yml") || RESOURCE.is_match(&text);
    if !is_yaml && !is_json(&text) {
        return Ok(vec![Document::of_properties(file.to_owned(), properties::parse(&text)?, None)]);
    }
    Ok(values(&text)?.iter().flat_map(members).map(|value| document(file, value)).collect())
}

/// Java reads properties as Latin-1, so text that is not UTF-8 is that.
pub(super) fn decode(bytes: &[u8]) -> String {
    let encoding = if str::from_utf8(bytes).is_ok() { encoding_rs::UTF_8 } else { encoding_rs::WINDOWS_1252 };
    encoding.decode(bytes).0.into_owned()
}

fn is_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '['])
}

/// The documents in JSON or YAML. An error gives only the place, since the text there may be a secret.
pub(super) fn values(text: &str) -> Outcome<Vec<Value>> {
    if is_json(text) {
        let json: Result<_, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
        return json.map_err(|error| format!("not valid JSON: {error}"));
    }
    serde_saphyr::from_str_multiple(text).map_err(|error| match error.location() {
        Some(location) => format!("not valid YAML, at line {}", location.line()),
        None => "not valid YAML".to_owned(),
    })
}

/// What a list holds: an array, a Kubernetes `List`, or Connect's answer to `/connectors?expand=info`.
pub(super) fn members(value: &Value) -> Vec<&Value> {
    let expanded: Vec<&Value> = fields(value).filter_map(|(_, entry)| entry.get("info")).collect();
    match value.as_array().or(value["items"].as_array()) {
        Some(items) => items.iter().collect(),
        None if !expanded.is_empty() => expanded,
        None if value.is_null() => Vec::new(),
        None => vec![value],
    }
}

pub(super) fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn document(file: &str, value: &Value) -> Document {
    let mut settings = Settings::default();
    let Some(resource) = value["kind"].as_str() else {
        let config = value.get("config").filter(|config| config.is_object()).unwrap_or(value);
        fields(config).for_each(|(key, value)| insert(key, value, &mut settings));
        let name = value["name"].as_str();
        let place = name.map_or_else(|| file.to_owned(), |name| format!("{file}, connector {name}"));
        return Document::of_properties(place, settings, name);
    };
    for (key, value) in fields(&value["spec"]) {
        let add = if DETAILED.contains(&key.as_str()) { flatten } else { insert };
        add(&format!("spec.{key}"), value, &mut settings);
    }
    let kind = match resource {
        "KafkaMirrorMaker2" => Kind::StrimziMirrorMaker,
        "KafkaConnect" => Kind::StrimziWorker,
        "KafkaConnector" => connector_kind(settings.take("spec.class").unwrap_or_default()),
        _ => Kind::Other("this kind of resource is not imported"),
    };
    let metadata = &value["metadata"];
    let text = |value: &Value| value.as_str().map(str::to_owned);
    Document {
        place: format!("{file}, {resource} {}", metadata["name"].as_str().unwrap_or("with no name")),
        kind,
        name: text(&metadata["name"]),
        namespace: text(&metadata["namespace"]),
        connect_cluster: text(&metadata["labels"]["strimzi.io/cluster"]),
        settings,
        config_prefix: "spec.config.",
    }
}

fn connector_kind(class: &str) -> Kind {
    match class.trim() {
        "io.confluent.connect.s3.S3SinkConnector" | "S3SinkConnector" | "S3Sink" => Kind::S3Sink,
        "org.apache.iceberg.connect.IcebergSinkConnector" | "IcebergSinkConnector" | "IcebergSink" => Kind::IcebergSink,
        "org.apache.kafka.connect.mirror.MirrorSourceConnector" | "MirrorSourceConnector" | "MirrorSource" => {
            Kind::MirrorSource
        }
        class if class.contains("MirrorCheckpoint") => Kind::Other("add `sink.kafka.syncGroups` in its place"),
        _ => Kind::Other(
            "of connectors, only Confluent's S3SinkConnector, Apache's IcebergSinkConnector and MirrorSourceConnector are imported",
        ),
    }
}

fn insert(key: &str, value: &Value, settings: &mut Settings) {
    match value {
        Value::Null => {}
        Value::String(text) => settings.insert(key, key, text),
        other => settings.insert(key, key, &other.to_string()),
    }
}

fn flatten(path: &str, value: &Value, settings: &mut Settings) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            fields.iter().for_each(|(key, value)| flatten(&format!("{path}.{key}"), value, settings))
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().enumerate().for_each(|(index, value)| flatten(&format!("{path}[{index}]"), value, settings))
        }
        leaf => insert(path, leaf, settings),
    }
}
