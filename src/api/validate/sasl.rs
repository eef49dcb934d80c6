//! Checks that a login has its mechanism's fields, and no others.

use super::Invalid;
use crate::api::{KafkaConnection, OAuthClient, Sasl, SaslMechanism};

pub(super) fn check(path: &str, connection: KafkaConnection<'_>, found: &mut Invalid) {
    let Some(sasl) = connection.sasl else { return };
    let at = |field: &str| format!("{path}.{field}");
    let mechanism = sasl.mechanism.unwrap_or_default();
    let (needed, optional): (&[&str], &[&str]) = match mechanism {
        SaslMechanism::Plain | SaslMechanism::ScramSha256 | SaslMechanism::ScramSha512 => {
            (&["username", "password"], &[])
        }
        SaslMechanism::OAuthBearer => {
            (&["tokenEndpoint", "clientId", "clientSecret"], &["tokenEndpointTls", "scope", "audience", "extensions"])
        }
        SaslMechanism::AwsMskIam => (&[], &["region"]),
    };
    for (field, is_set) in fields(sasl) {
        let is_needed = needed.contains(&field);
        found.require(is_set || !is_needed, &at(field), format!("is needed for mechanism {mechanism:?}"));
        let fits = !is_set || is_needed || optional.contains(&field);
        found.require(fits, &at(field), format!("is not used by mechanism {mechanism:?}"));
    }
    found.require(
        mechanism != SaslMechanism::AwsMskIam || connection.tls.is_some(),
        &at("mechanism"),
        "AwsMskIam needs TLS: add `tls: {}` beside `sasl`",
    );
    found.text_value(&at("username"), sasl.username.as_ref());
    if let Some(client) = sasl.oauth_client() {
        oauth(path, &client, found);
    }
    // RFC 7628, section 3.1.
    for (name, value) in &sasl.extensions {
        let is_name = !name.is_empty() && name != "auth" && name.bytes().all(|byte| byte.is_ascii_alphabetic());
        found.require(
            is_name,
            &at("extensions"),
            format!("{name:?} cannot be a name: use only letters, and not `auth`"),
        );
        let is_value = !value.is_empty() && value.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
        found.require(
            is_value,
            &at("extensions"),
            format!("the value of {name:?} must be printable ASCII, and not empty"),
        );
    }
    let is_region = |region: &String| {
        (1..=64).contains(&region.len()) && region.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    found.require(sasl.region.as_ref().is_none_or(is_region), &at("region"), "must be a region such as eu-west-1");
}

pub(super) fn oauth(path: &str, client: &OAuthClient, found: &mut Invalid) {
    let at = |field: &str| format!("{path}.{field}");
    found.text_value(&at("clientId"), Some(&client.client_id));
    found.label(&at("scope"), client.scope.as_ref(), 1024);
    found.label(&at("audience"), client.audience.as_ref(), 1024);
    found.tls(&at("tokenEndpointTls"), client.token_endpoint_tls.as_ref());
    if let Some(url) = &client.token_endpoint {
        // Some issuers have escapes or a query after the host.
        let path_start = url.match_indices('/').nth(2).map_or(url.len(), |(index, _)| index);
        let (origin, rest) = url.split_at(path_start);
        found.url(&at("tokenEndpoint"), origin, "https://login.shop/oauth2/token");
        let fits = rest.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-~%?=&+:@,".contains(&byte));
        found.require(fits, &at("tokenEndpoint"), "has a character that a URL must escape");
        found.require(
            client.token_endpoint_tls.is_none() || url.starts_with("https://"),
            &at("tokenEndpointTls"),
            "needs an https URL",
        );
    }
}

fn fields(sasl: &Sasl) -> [(&'static str, bool); 10] {
    [
        ("username", sasl.username.is_some()),
        ("password", sasl.password.is_some()),
        ("tokenEndpoint", sasl.token_endpoint.is_some()),
        ("tokenEndpointTls", sasl.token_endpoint_tls.is_some()),
        ("clientId", sasl.client_id.is_some()),
        ("clientSecret", sasl.client_secret.is_some()),
        ("scope", sasl.scope.is_some()),
        ("audience", sasl.audience.is_some()),
        ("extensions", !sasl.extensions.is_empty()),
        ("region", sasl.region.is_some()),
    ]
}

#[cfg(test)]
mod tests {
    use crate::api::{Pipeline, parse_manifest};

    const CLIENT: &str =
        "mechanism: OAuthBearer, clientId: {value: a}, clientSecret: {secretKeyRef: {name: oauth, key: secret}}";

    fn parse(connection: &str) -> Result<Vec<Pipeline>, String> {
        let manifest = format!(
            "{{apiVersion: penstock.dev/v1alpha1, kind: Pipeline, metadata: {{name: a}}, \
             spec: {{source: {{kafka: {{bootstrapServers: ['a:1'], topics: [t], {connection}}}}}, sink: {{stdout: {{}}}}}}}}"
        );
        parse_manifest(manifest.as_bytes()).map_err(|error| error.to_string())
    }

    fn oauth(url: &str, extra: &str) -> Result<Vec<Pipeline>, String> {
        parse(&format!("sasl: {{{CLIENT}, tokenEndpoint: '{url}', {extra}}}"))
    }

    #[test]
    fn token_logins_are_accepted_and_their_secrets_are_found() {
        let extra = "scope: a b, audience: kafka, extensions: {logicalCluster: lkc-1}, \
                     tokenEndpointTls: {ca: {secretKeyRef: {name: issuer, key: ca.crt}}}";
        let pipeline = oauth("https://login.shop:8443/realms/a%20b/token?p=b2c_1", extra).unwrap().remove(0);
        assert_eq!(Vec::from_iter(pipeline.spec.secret_refs().into_iter().map(|key| key.name)), ["issuer", "oauth"]);
        parse("tls: {}, sasl: {mechanism: AwsMskIam}").unwrap();
    }

    #[test]
    fn a_login_needs_its_mechanisms_fields_and_takes_no_others() {
        for (outcome, expected) in [
            (parse("sasl: {username: {value: a}}"), "sasl.password: is needed for mechanism ScramSha512"),
            (parse("sasl: {clientId: {value: a}}"), "sasl.clientId: is not used by mechanism ScramSha512"),
            (parse(&format!("sasl: {{{CLIENT}}}")), "sasl.tokenEndpoint: is needed for mechanism OAuthBearer"),
            (parse("sasl: {mechanism: AwsMskIam}"), "AwsMskIam needs TLS"),
            (parse("tls: {}, sasl: {mechanism: AwsMskIam, region: a.b/c}"), "sasl.region: must be a region"),
            (oauth("login.shop/token", "scope: a"), "sasl.tokenEndpoint: must be a URL"),
            (oauth("https://me:pw@login.shop/token", "scope: a"), "with no login in it"),
            (oauth("https://login.shop/a b", "scope: a"), "a URL must escape"),
            (oauth("http://login.shop", "tokenEndpointTls: {}"), "tokenEndpointTls: needs an https URL"),
            (oauth("https://login.shop", "region: eu-west-1"), "region: is not used by mechanism OAuthBearer"),
            (oauth("https://login.shop", "extensions: {auth: a}"), "\"auth\" cannot be a name"),
            (oauth("https://login.shop", r#"extensions: {a: "b\x01auth=c"}"#), "must be printable ASCII"),
        ] {
            let message = outcome.unwrap_err();
            assert!(message.contains(expected), "`{message}` lacks `{expected}`");
        }
    }
}
