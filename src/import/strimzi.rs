//! Strimzi's resources, put in the terms of the Java properties that Strimzi makes of them.

use super::Outcome;
use super::documents::Document;
use super::draft::Drafts;
use super::mirror::{self, Flow};
use super::settings::Settings;

const JSON_CONVERTER: &str = "org.apache.kafka.connect.json.JsonConverter";

/// A KafkaMirrorMaker2. `v1beta2` lists its clusters and names them in each mirror; `v1` has them in place.
pub(super) fn mirrors(document: &Document, drafts: &mut Drafts) -> Outcome<()> {
    let spec = document.settings.under("spec.");
    let (mirrors, clusters) = (items(&spec, "mirrors"), items(&spec, "clusters"));
    let find = |inline: Settings, mirror: &Settings, key: &str| {
        if !inline.is_empty() {
            return Ok(inline);
        }
        let alias = mirror.required(key)?;
        let listed = clusters.iter().find(|cluster| cluster.peek("alias") == Some(alias));
        listed.cloned().ok_or_else(|| format!("{} is not in spec.clusters", mirror.name(key)))
    };
    let before = drafts.0.len();
    for mirror in &mirrors {
        if !mirror.keys().any(|key| key.starts_with("sourceConnector")) {
            mirror.drop_all("its mirror has no sourceConnector, and so copies no records");
            continue;
        }
        let source = find(mirror.under("source."), mirror, "sourceCluster")?;
        let target = find(spec.under("target."), mirror, "targetCluster")?;
        let (from, to) = (source.required("alias")?, target.required("alias")?);
        // Connect writes to its own cluster, whatever a mirror calls its target.
        let home = match spec.has("connectCluster") {
            true => find(spec.under("target."), &spec, "connectCluster")?,
            false => target.clone(),
        };
        let defaults = [("offset.storage.topic", "mirrormaker2-cluster-offsets"), ("group.id", "mirrormaker2-cluster")];
        let worker = Settings::implied("spec", defaults).then(&cluster(&home)?);
        let implied = [("source.cluster.alias", from), ("target.cluster.alias", to)];
        let config = Settings::implied("alias", implied).then(&mirror.under("sourceConnector.config."));
        let flow = Flow {
            connector: format!("{from}->{to}.MirrorSourceConnector"),
            consumer: mirror::consumer(&cluster(&source)?, &config),
            producer: mirror::producer(&worker, &config),
            settings: worker.only(|key| key.ends_with(".converter")).then(&config).then(&patterns(mirror, "topics")),
            checkpoints: match mirror.keys().any(|key| key.starts_with("checkpointConnector")) {
                true => mirror.under("checkpointConnector.config.").then(&patterns(mirror, "groups")),
                false => Settings::default(),
            },
            worker,
        };
        mirror.take("sourceConnector");
        let name = document.name.as_deref().unwrap_or_default();
        let name = if mirrors.len() == 1 { name.to_owned() } else { format!("{name}-{from}-to-{to}") };
        flow.translate(drafts.add(&name, document.namespace.as_deref()))?;
    }
    if drafts.0.len() == before { Err("spec.mirrors has no mirror with a sourceConnector".to_owned()) } else { Ok(()) }
}

/// A KafkaConnect, as a worker's properties.
pub(super) fn worker(document: &Document) -> Outcome<Settings> {
    let defaults = [
        ("offset.storage.topic", "connect-cluster-offsets"),
        ("group.id", "connect-cluster"),
        ("key.converter", JSON_CONVERTER),
        ("value.converter", JSON_CONVERTER),
    ];
    Ok(Settings::implied("KafkaConnect's default converter", defaults)
        .then(&cluster(&document.settings.under("spec."))?))
}

fn items(settings: &Settings, list: &str) -> Vec<Settings> {
    (0..).map(|index| settings.under(&format!("{list}[{index}]."))).take_while(|item| !item.is_empty()).collect()
}

fn patterns(mirror: &Settings, key: &str) -> Settings {
    let exclusions = format!("{key}.exclude");
    mirror.renamed(&[
        (&format!("{key}Pattern"), key),
        (&format!("{key}BlacklistPattern"), &exclusions),
        (&format!("{key}ExcludePattern"), &exclusions),
    ])
}

/// The properties of a cluster's clients.
fn cluster(cluster: &Settings) -> Outcome<Settings> {
    let mut java = cluster.renamed(&[
        ("bootstrapServers", "bootstrap.servers"),
        ("groupId", "group.id"),
        ("offsetStorageTopic", "offset.storage.topic"),
    ]);
    let is_encrypted = cluster.take("tls").is_some() || !cluster.under("tls.").is_empty();
    cluster.agree("tls.trustedCertificates", "[]");
    if let Some((name, value)) = trust(&items(cluster, "tls.trustedCertificates"))? {
        java.insert("ssl.truststore.certificates", &name, &value);
    }
    let login = cluster.under("authentication.");
    let name = login.name("type").trim_end_matches(".type");
    let mechanism = match login.word("type")? {
        None => None,
        Some("tls") => {
            for (key, field) in [("ssl.keystore.certificate.chain", "certificate"), ("ssl.keystore.key", "key")] {
                java.insert(key, name, &reference(&login.under("certificateAndKey."), field)?);
            }
            None
        }
        Some(kind @ ("plain" | "scram-sha-256" | "scram-sha-512")) => {
            let password = reference(&login.under("passwordSecret."), "password")?;
            let username = login.text("username")?.unwrap_or_default();
            java.insert("sasl.jaas.config", name, &format!("username={username:?} password={password:?}"));
            Some(kind)
        }
        Some("oauth") => {
            java.insert("sasl.jaas.config", name, &oauth_options(&login)?);
            Some("OAUTHBEARER")
        }
        // Its `config` names the mechanism.
        Some("custom") => login.flag("sasl")?.unwrap_or(false).then_some("GSSAPI"),
        Some(_) => return Err(format!("{name}.type is none of Strimzi's")),
    };
    if let Some(mechanism) = mechanism {
        java.insert("sasl.mechanism", name, mechanism);
    }
    let protocol = format!("{}{}", mechanism.map_or("", |_| "SASL_"), if is_encrypted { "SSL" } else { "PLAINTEXT" });
    java.insert("security.protocol", name, &protocol);
    Ok(java.then(&login.under("config.")).then(&cluster.under("config.")))
}

fn oauth_options(login: &Settings) -> Outcome<String> {
    if !login.has("clientSecret.secretName") {
        return Ok(String::new());
    }
    let mut options = vec![format!("oauth.client.secret={:?}", reference(&login.under("clientSecret."), "key")?)];
    let fields = [
        ("tokenEndpointUri", "oauth.token.endpoint.uri"),
        ("clientId", "oauth.client.id"),
        ("scope", "oauth.scope"),
        ("audience", "oauth.audience"),
        ("username", "oauth.password.grant.username"),
        ("refreshToken.secretName", "oauth.refresh.token"),
        ("saslExtensions.logicalCluster", "extension_logicalCluster"),
        ("saslExtensions.identityPoolId", "extension_identityPoolId"),
    ];
    options.extend(fields.iter().filter_map(|(field, option)| Some(format!("{option}={:?}", login.take(field)?))));
    if let Some((_, value)) = trust(&items(login, "tlsTrustedCertificates"))? {
        options.push(format!("oauth.ssl.truststore.certificates={value:?}"));
    }
    Ok(options.join(" "))
}

/// A name and a value for `ssl.truststore.certificates`. A Pipeline names one key, so the user must join several.
fn trust(certificates: &[Settings]) -> Outcome<Option<(String, String)>> {
    let Some(first) = certificates.first() else { return Ok(None) };
    let secret = first.required("secretName")?;
    // The Secret of a Strimzi cluster's CA has its present certificate under this key.
    let is_cluster_ca = secret.ends_with("-cluster-ca-cert") && first.agree("pattern", "*.crt");
    let key = first.word("certificate")?.or(is_cluster_ca.then_some("ca.crt"));
    let value = match key.filter(|_| certificates.len() == 1) {
        Some(key) => format!("${{secrets:{secret}:{key}}}"),
        None => "several".to_owned(),
    };
    certificates.iter().for_each(|entry| entry.keys().for_each(|key| _ = entry.take(key)));
    Ok(Some((first.name("secretName").trim_end_matches("[0].secretName").to_owned(), value)))
}

/// One key of a Secret, as Strimzi's config provider names it.
fn reference(source: &Settings, key: &str) -> Outcome<String> {
    Ok(format!("${{secrets:{}:{}}}", source.required("secretName")?, source.required(key)?))
}
