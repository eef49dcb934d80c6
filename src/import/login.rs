//! From Java's SASL properties to `sasl`.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::settings::{Settings, is_word};
use super::{Draft, Outcome, client};

const JAAS: &str = "sasl.jaas.config";

/// `None` if Penstock has no such mechanism.
pub(super) fn sasl(role: &str, client: &Settings, draft: &mut Draft) -> Outcome<Option<Value>> {
    let login = Login { role, client, options: options(client) };
    let handlers = ["sasl.login.callback.handler.class", "sasl.client.callback.handler.class"];
    let is_msk = handlers.iter().any(|key| client.peek(key).is_some_and(|class| class.contains(".msk.auth.iam.")));
    let sasl = match client.word("sasl.mechanism")?.unwrap_or("GSSAPI").to_ascii_uppercase().as_str() {
        "PLAIN" => login.password("Plain", draft),
        "SCRAM-SHA-256" => login.password("ScramSha256", draft),
        "SCRAM-SHA-512" => login.password("ScramSha512", draft),
        mechanism if mechanism == "AWS_MSK_IAM" || is_msk => {
            handlers.iter().for_each(|key| _ = client.take(key));
            draft.note(format!("It logs in to the {role} with the pod's AWS identity: set pod.serviceAccountName."));
            Some(json!({"mechanism": "AwsMskIam"}))
        }
        "OAUTHBEARER" => login.oauth(draft)?,
        _ => None,
    };
    if sasl.is_none() {
        draft.hold(format!(
            "The {role}'s login is none that Penstock has: Plain, SCRAM, OAuth client credentials or MSK IAM. Add `sasl`."
        ));
        return Ok(None);
    }
    client.take(JAAS);
    // Their names are not shown: where quotes do not pair up, a name is a piece of a password.
    let others = login.options.not_carried().count();
    if others > 0 {
        draft.note(format!("{} has {others} more options, which are not carried.", client.name(JAAS)));
    }
    Ok(sasl)
}

/// The login module's options, and over them the properties that replace some.
fn options(client: &Settings) -> Settings {
    static OPTION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)([\w.-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))"#).unwrap()
    });
    let mut options = Settings::default();
    for found in OPTION.captures_iter(client.peek(JAAS).unwrap_or_default()) {
        let value = (2..=4).find_map(|group| found.get(group)).map_or("", |value| value.as_str());
        options.insert(&found[1], &format!("{} in {}", &found[1], client.name(JAAS)), value);
    }
    options.then(&client.renamed(&[
        ("sasl.oauthbearer.token.endpoint.url", "oauth.token.endpoint.uri"),
        ("sasl.oauthbearer.client.credentials.client.id", "clientId"),
        ("sasl.oauthbearer.client.credentials.client.secret", "clientSecret"),
        ("sasl.oauthbearer.scope", "scope"),
    ]))
}

struct Login<'a> {
    role: &'a str,
    client: &'a Settings,
    options: Settings,
}

impl Login<'_> {
    fn password(&self, mechanism: &str, draft: &mut Draft) -> Option<Value> {
        // A delegation token needs an extension of SCRAM.
        if self.options.has("tokenauth") {
            return None;
        }
        let (username, password) = self.pair(("username", "username"), ("password", "password"), draft);
        Some(json!({"mechanism": mechanism, "username": username, "password": password}))
    }

    /// Kafka's handler and Strimzi's name the same things differently.
    fn oauth(&self, draft: &mut Draft) -> Outcome<Option<Value>> {
        let options = &self.options;
        let either = |kafka: &'static str, strimzi: &'static str| if options.has(strimzi) { strimzi } else { kafka };
        let other_grants =
            ["oauth.refresh.token", "oauth.access.token", "oauth.password.grant.username", "oauth.client.assertion"];
        if other_grants.iter().any(|grant| options.keys().any(|key| key.starts_with(grant))) {
            return Ok(None);
        }
        let Some(endpoint) = options.text("oauth.token.endpoint.uri")? else { return Ok(None) };
        let (endpoint, _) = client::url(options.name("oauth.token.endpoint.uri"), endpoint, draft)?;
        self.client.take_if("sasl.login.callback.handler.class", |class| {
            (class.ends_with(".OAuthBearerLoginCallbackHandler")
                || class.ends_with(".JaasClientOauthLoginCallbackHandler"))
            .then_some(())
        });
        let (id, secret) = self.pair(
            (either("clientId", "oauth.client.id"), "client-id"),
            (either("clientSecret", "oauth.client.secret"), "client-secret"),
            draft,
        );
        let mut sasl =
            json!({"mechanism": "OAuthBearer", "tokenEndpoint": endpoint, "clientId": id, "clientSecret": secret});
        let words = |key: &str| {
            options.take_if(key, |text| Some(text).filter(|text| !text.is_empty() && text.split(' ').all(is_word)))
        };
        for (field, key) in [("scope", either("scope", "oauth.scope")), ("audience", "oauth.audience")] {
            if let Some(value) = words(key) {
                sasl[field] = json!(value);
            }
        }
        // Any other extension may be a secret.
        for name in ["logicalCluster", "identityPoolId"] {
            if let Some(value) =
                words(&format!("extension_{name}")).or_else(|| words(&format!("oauth.sasl.extension.{name}")))
            {
                sasl["extensions"][name] = json!(value);
            }
        }
        let trust = options.only(|key| key.starts_with("ssl.")).then(&options.under("oauth."));
        let tls = client::tls(&format!("{}-issuer", self.role), &trust, draft);
        if tls != json!({}) && endpoint.starts_with("https://") {
            sasl["tokenEndpointTls"] = tls;
        }
        Ok(Some(sasl))
    }

    /// A name and its secret, each given as an option and a key for the Secret. A name can be half of an API key, so it
    /// is shown only if its author kept it apart from the secret.
    fn pair(&self, name: (&str, &'static str), secret: (&str, &'static str), draft: &mut Draft) -> (Value, Value) {
        let is_apart = draft.existing_secret(self.options.peek(secret.0)).is_some();
        let shown = self.options.take(name.0).filter(|name| is_apart && !name.contains("${"));
        let mut refer = |(option, key): (&str, &'static str)| {
            let content = match self.options.has(option) {
                true => format!("the value of {}", self.options.name(option)),
                false => format!("the {option} that the old tool logs in with"),
            };
            draft.secret(self.role, key, self.options.take(option), content)
        };
        (shown.map_or_else(|| refer(name), |name| json!({"value": name})), refer(secret))
    }
}
