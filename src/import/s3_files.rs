//! Confluent's S3 sink connector: what its files hold, and their directories.

use serde_json::{Value, json};

use super::patterns::list;
use super::settings::Settings;
use super::{Draft, Outcome, client};

/// What a converter takes values to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Values {
    Json,
    /// Avro or Protobuf, whose schemas give columns.
    Typed,
    JsonSchema,
    Bytes,
    Unknown,
}

/// `converting` has the settings of the value converter.
pub(super) fn format(config: &Settings, converting: &Settings, draft: &mut Draft) -> Outcome<()> {
    let values = values(converting, draft)?;
    let (format, is_same) = match (config.class("format.class").ok_or("format.class is needed")?, values) {
        ("JsonFormat", Values::Bytes) => ("Lines", false),
        // Connect writes times as numbers and decimals in base64.
        ("JsonFormat", Values::Typed) => ("Ndjson", false),
        ("JsonFormat", _) => ("Ndjson", true),
        // It writes a value's line breaks too, and Lines cannot.
        ("ByteArrayFormat", _) => ("Lines", false),
        (class, Values::Typed) => ("Parquet", class == "ParquetFormat"),
        _ => ("Ndjson", false),
    };
    if is_same {
        config.take("format.class");
    } else {
        draft.hold(format!(
            "Penstock cannot always write what {} gives for these values, so the format is {format}. Check that their readers cope.",
            config.name("format.class")
        ));
    }
    if values == Values::Unknown && format != "Lines" {
        draft.hold(
            "The values are taken to be plain JSON, since value.converter is not set here or is not known. Check that.",
        );
    }
    if config.flag("store.kafka.keys")? == Some(true) || config.flag("store.kafka.headers")? == Some(true) {
        draft.hold("Keys and headers get no files of their own. Set metadataFields, or `format: Envelope`.");
    }
    if config.peek("behavior.on.null.values").is_some_and(|behaviour| behaviour.eq_ignore_ascii_case("write")) {
        draft.hold("Tombstones get no files of their own. Only `format: Envelope` keeps them.");
    }
    let (key, usual, codecs) = match format {
        "Parquet" => ("parquet.codec", "Snappy", ["None", "Gzip", "Zstd", "Snappy"].as_slice()),
        _ => ("s3.compression.type", "None", ["None", "Gzip", "Zstd"].as_slice()),
    };
    let codec = config.take_if(key, |name| codecs.iter().find(|codec| codec.eq_ignore_ascii_case(name)));
    let sink = &mut draft.spec["sink"]["s3"];
    sink["format"] = json!(format);
    sink["compression"] = json!(codec.unwrap_or(&usual));
    let extension = match format {
        "Parquet" => ".parquet",
        "Lines" => ".txt",
        _ => ".ndjson",
    };
    draft.note(format!("Its files have other names than the connector's, with the extension {extension}."));
    Ok(())
}

pub(super) fn values(converting: &Settings, draft: &mut Draft) -> Outcome<Values> {
    let own = converting.under("value.converter.");
    let values = match converting.class("value.converter") {
        Some("JsonConverter") => Values::Json,
        Some("AvroConverter" | "ProtobufConverter") if own.has("schema.registry.url") => Values::Typed,
        Some("JsonSchemaConverter") if own.has("schema.registry.url") => Values::JsonSchema,
        Some("ByteArrayConverter" | "StringConverter") => Values::Bytes,
        _ => return Ok(Values::Unknown),
    };
    converting.take("value.converter");
    if values == Values::Json && own.flag("schemas.enable")?.unwrap_or(true) {
        // Each value is `{schema, payload}`, and the connector wrote only the payload.
        draft.spec["transform"] = json!({"vrl": ". = .payload"});
    }
    if matches!(values, Values::Typed | Values::JsonSchema) {
        let registry = registry(&own, draft)?;
        let source = &mut draft.spec["source"]["kafka"];
        source["value"] = json!({"format": "Registry"});
        source["schemaRegistry"] = registry;
    }
    Ok(values)
}

fn registry(converter: &Settings, draft: &mut Draft) -> Outcome<Value> {
    const URL: &str = "schema.registry.url";
    let urls = Vec::from_iter(list(converter.text(URL)?.unwrap_or_default()));
    // A comma in a password would pass for the end of a URL.
    if urls.iter().skip(1).any(|url| !url.starts_with("http")) {
        return Err(format!("{} must be a list of http or https URLs", converter.name(URL)));
    }
    let (url, has_login) = client::url(converter.name(URL), urls.first().unwrap_or(&""), draft)?;
    if urls.len() > 1 {
        draft.note(format!("Only the first URL in {} is used.", converter.name(URL)));
    }
    let mut registry = json!({"url": url});
    let logins = ["basic.auth.user.info", "schema.registry.basic.auth.user.info"];
    let login = logins.into_iter().find(|key| converter.has(key)).or(has_login.then_some(URL));
    if let Some(setting) = login {
        converter.take(setting);
        converter.take("basic.auth.credentials.source");
        for key in ["username", "password"] {
            registry[key] = draft.ask_for("registry", key, format!("the {key} in {}", converter.name(setting)));
        }
    }
    if url.starts_with("https://") {
        let tls = client::tls("registry", &converter.under("schema.registry."), draft);
        if tls != json!({}) {
            registry["tls"] = tls;
        }
    }
    Ok(registry)
}

pub(super) fn layout(config: &Settings, draft: &mut Draft) -> Outcome<()> {
    const DAY: &str = "year=%Y/month=%m/day=%d";
    let directories = match config.class("partitioner.class").unwrap_or("DefaultPartitioner") {
        "DefaultPartitioner" => Some("partition={partition}".to_owned()),
        "DailyPartitioner" => Some(DAY.to_owned()),
        "HourlyPartitioner" => Some(format!("{DAY}/hour=%H")),
        "TimeBasedPartitioner" => config.take_if("path.format", from_joda),
        _ => None,
    };
    let is_delimited = !config.has("directory.delim") || config.agree("directory.delim", "/");
    let has_affix = config.peek("schema.partition.affix.type").is_some_and(|affix| !affix.eq_ignore_ascii_case("none"));
    let Some(directories) = directories.filter(|_| is_delimited && !has_affix) else {
        draft.hold(
            "Its directories cannot be the connector's: `path` takes the topic, the partition and a time. Set one.",
        );
        return Ok(());
    };
    let is_time_based = config.class("partitioner.class") == Some("TimeBasedPartitioner");
    config.take("partitioner.class");
    draft.spec["sink"]["s3"]["path"] = json!(format!("{{topic}}/{}/", directories.trim_matches('/')));
    if !directories.replace("%%", "").contains('%') {
        return Ok(());
    }
    let units = [("%M", 60_000), ("%H", 3_600_000)];
    let finest_millis =
        units.iter().find(|(unit, _)| directories.contains(unit)).map_or(86_400_000, |(_, millis)| *millis);
    let duration = config.peek("partition.duration.ms").and_then(|text| text.parse::<u64>().ok());
    if is_time_based && duration.is_some_and(|millis| millis > 0 && finest_millis % millis != 0) {
        draft.hold("The connector rounds the time in its directories down to partition.duration.ms, and `path` does not. Check that readers cope.");
    }
    // Only numbers are carried, and those are the same in each locale.
    config.take("locale");
    let is_utc = ["UTC", "Etc/UTC", "GMT", "Etc/GMT", "Z"].iter().any(|zone| config.agree("timezone", zone));
    if !is_utc && config.has("timezone") {
        draft.hold(format!(
            "The time in `path` is in UTC, and {} is not. Check that readers cope.",
            config.name("timezone")
        ));
    }
    match config.class("timestamp.extractor").unwrap_or("Wallclock") {
        "Record" => _ = config.take("timestamp.extractor"),
        "RecordField" => {
            config.take("timestamp.extractor");
            let field = config.text("timestamp.field")?.unwrap_or("timestamp");
            let segment = |name: &str| match name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_') {
                true => format!(".{name}"),
                false => format!(".{}", json!(name)),
            };
            draft.spec["sink"]["s3"]["timeFrom"] = json!({"field": String::from_iter(field.split('.').map(segment))});
        }
        _ => draft.hold("The time in `path` is each record's timestamp, which is not what the connector used. Check that readers cope."),
    }
    Ok(())
}

/// A Joda-Time pattern as a `path`, if it has only the units that `path` has.
fn from_joda(pattern: &str) -> Option<String> {
    let mut path = String::new();
    // Every second piece is quoted.
    for (index, piece) in pattern.split('\'').enumerate() {
        if index % 2 == 1 {
            path += &Some(piece).filter(|text| !text.is_empty())?.replace('%', "%%");
            continue;
        }
        for run in Vec::from_iter(piece.chars()).chunk_by(|one, next| one == next) {
            match String::from_iter(run).as_str() {
                "YYYY" | "yyyy" => path += "%Y",
                "MM" => path += "%m",
                "dd" => path += "%d",
                "DDD" => path += "%j",
                "HH" => path += "%H",
                "mm" => path += "%M",
                text if text.contains(char::is_alphabetic) => return None,
                text => path += &text.replace('%', "%%"),
            }
        }
    }
    Some(path).filter(|path| !path.trim_matches('/').is_empty() && !path.contains('{'))
}
