//! From a Java client's properties to the fields that reach a cluster.

use serde_json::{Value, json};

use super::settings::{Settings, is_word};
use super::{Draft, Outcome, login};

/// Java's name, Penstock's, and the least and most. These keep the faster client.
type Tuning = (&'static str, &'static str, i64, i64);
const CONSUMER_TUNING: [Tuning; 2] =
    [("fetch.min.bytes", "fetch.min.bytes", 1, 100_000_000), ("fetch.max.wait.ms", "fetch.wait.max.ms", 0, 300_000)];
const PRODUCER_TUNING: [Tuning; 2] = [("linger.ms", "linger.ms", 0, 900_000), ("batch.size", "batch.size", 1, 1 << 30)];

/// Whether a property says how to get in. All the clients of a cluster inherit those.
pub(super) fn is_access(key: &str) -> bool {
    ["bootstrap.servers", "security.protocol"].contains(&key) || key.starts_with("ssl.") || key.starts_with("sasl.")
}

pub(super) fn source(consumer: &Settings, draft: &mut Draft) -> Outcome<Value> {
    consumer.agree("isolation.level", "read_committed");
    consumer.agree("auto.offset.reset", "earliest");
    connection("source", consumer, &CONSUMER_TUNING, draft)
}

pub(super) fn target(producer: &Settings, draft: &mut Draft) -> Outcome<Value> {
    let mut section = connection("target", producer, &PRODUCER_TUNING, draft)?;
    let codec = |name: &str| {
        ["None", "Gzip", "Snappy", "Lz4", "Zstd"].into_iter().find(|codec| codec.eq_ignore_ascii_case(name))
    };
    if let Some(codec) = producer.take_if("compression.type", codec) {
        section["compression"] = json!(codec);
    }
    // A lower limit would only turn forwarding off.
    if let Some(bytes) = producer.number("max.request.size", (16 << 20) + 1..=i64::MAX) {
        draft.spec["limits"] = json!({"recordBytes": bytes.min(512 << 20)});
    }
    Ok(section)
}

fn connection(role: &str, client: &Settings, tuning: &[Tuning], draft: &mut Draft) -> Outcome<Value> {
    let mut section = json!({"bootstrapServers": servers(role, client)?});
    let protocol = client.word("security.protocol")?.unwrap_or("PLAINTEXT").to_ascii_uppercase();
    if !["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"].contains(&protocol.as_str()) {
        return Err(format!("{} is none of Kafka's protocols", client.name("security.protocol")));
    }
    if protocol.ends_with("SSL") {
        section["tls"] = tls(role, client, draft);
    }
    if protocol.starts_with("SASL")
        && let Some(sasl) = login::sasl(role, client, draft)?
    {
        section["sasl"] = sasl;
    }
    for (java, own, least, most) in tuning {
        if let Some(number) = client.number(java, *least..=*most) {
            section["config"][own] = json!(number);
        }
    }
    if let Some(id) = client.take_if("client.id", |id| Some(id).filter(|id| !id.is_empty() && is_word(id))) {
        section["config"]["client.id"] = json!(id);
    }
    Ok(section)
}

fn servers<'a>(role: &str, client: &'a Settings) -> Outcome<Vec<&'a str>> {
    let name = client.name("bootstrap.servers");
    let list = client.text("bootstrap.servers")?.ok_or_else(|| format!("the {role} cluster has no {name}"))?;
    // Java allows a listener's name in front, and ignores it.
    let address = |entry: &'a str| entry.split_once("://").map_or(entry, |(_, address)| address);
    let servers: Vec<&str> = list.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(address).collect();
    let is_address = |server: &&str| {
        server
            .rsplit_once(':')
            .is_some_and(|(host, port)| is_word(host.trim_matches(['[', ']'])) && port.parse::<u16>().is_ok())
    };
    if servers.is_empty() || !servers.iter().all(is_address) {
        return Err(format!("{name} must be a list of host:port"));
    }
    Ok(servers)
}

pub(super) fn tls(role: &str, client: &Settings, draft: &mut Draft) -> Value {
    client.agree("ssl.endpoint.identification.algorithm", "https");
    let first = |keys: [&'static str; 2]| keys.into_iter().find(|key| client.has(key));
    let mut secret = |key: &'static str, setting: &str, content: &str| {
        draft.secret(role, key, client.take(setting), format!("{content} from {}, as PEM", client.name(setting)))
    };
    let mut tls = json!({});
    if let Some(setting) = first(["ssl.truststore.certificates", "ssl.truststore.location"]) {
        tls["ca"] = secret("ca.crt", setting, "the certificates");
    }
    let chain = first(["ssl.keystore.certificate.chain", "ssl.keystore.location"]);
    if let Some((chain, key)) = chain.zip(first(["ssl.keystore.key", "ssl.keystore.location"])) {
        tls["certificate"] = secret("tls.crt", chain, "the certificate chain");
        tls["key"] = secret("tls.key", key, "the private key, with no passphrase,");
    }
    tls
}

/// An http URL without its login or query, either of which may be a secret, and whether it had a login.
pub(super) fn url(name: &str, value: &str, draft: &mut Draft) -> Outcome<(String, bool)> {
    let refusal = || format!("{name} must be an http or https URL, with any special character in its login escaped");
    let (scheme, rest) = value.split_once("://").unwrap_or(("https", value));
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().unwrap_or_default();
    let bare_path = path.split(['?', '#']).next().unwrap_or_default();
    let is_bare = is_word(&format!("{host}{bare_path}").replace(['[', ']', '%', '~'], ""));
    if !["http", "https"].contains(&scheme) || host.is_empty() || path.contains('@') || !is_bare {
        return Err(refusal());
    }
    if bare_path != path {
        draft
            .hold(format!("The query of {name} is left out, since it may hold a secret. Add it back if it is needed."));
    }
    Ok((format!("{scheme}://{host}{bare_path}"), host != authority))
}
