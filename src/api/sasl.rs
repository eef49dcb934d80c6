//! How a Kafka client logs in.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::units::scalar_map;
use super::{KafkaTls, OAuthClient, Secret, TextValue, rule};

/// A SASL login. Each mechanism takes only its own fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    rule(
        "has(self.mechanism) && self.mechanism in ['OAuthBearer', 'AwsMskIam'] \
         ? !has(self.username) && !has(self.password) : has(self.username) && has(self.password)",
        "Plain and SCRAM need username and password, and no other mechanism takes them",
    ),
    rule(
        "has(self.mechanism) && self.mechanism == 'OAuthBearer' \
         ? has(self.tokenEndpoint) && has(self.clientId) && has(self.clientSecret) \
         : !has(self.tokenEndpoint) && !has(self.clientId) && !has(self.clientSecret)",
        "OAuthBearer needs tokenEndpoint, clientId and clientSecret, and no other mechanism takes them",
    ),
]))]
pub struct Sasl {
    /// The mechanism. Default: `ScramSha512`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mechanism: Option<SaslMechanism>,
    /// The user's name, for `Plain` and SCRAM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<TextValue>,
    /// The user's password, for `Plain` and SCRAM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<Secret>,
    /// The URL that gives tokens for client credentials, for `OAuthBearer`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub token_endpoint: Option<String>,
    /// For an `https` token endpoint with a private CA or mutual TLS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_endpoint_tls: Option<KafkaTls>,
    /// The OAuth client's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<TextValue>,
    /// The OAuth client's secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_secret: Option<Secret>,
    /// The OAuth scopes to ask for, with spaces between them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub scope: Option<String>,
    /// The audience to ask for, where the issuer needs one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub audience: Option<String>,
    /// Sent to the broker with an OAuth token, such as Confluent Cloud's `logicalCluster` and `identityPoolId`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "scalar_map")]
    #[schemars(schema_with = "super::units::scalar_map_schema")]
    pub extensions: BTreeMap<String, String>,
    /// The cluster's region, for `AwsMskIam`. Default: the one in a broker's host name, then the SDK's chain.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(r"^[a-z0-9-]+$"))]
    pub region: Option<String>,
}

impl Sasl {
    pub(crate) fn oauth_client(&self) -> Option<OAuthClient> {
        let Self { token_endpoint, token_endpoint_tls, client_id, client_secret, scope, audience, .. } = self.clone();
        Some(OAuthClient {
            token_endpoint,
            token_endpoint_tls,
            client_id: client_id?,
            client_secret: client_secret?,
            scope,
            audience,
        })
    }
}

/// A SASL mechanism.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum SaslMechanism {
    Plain,
    ScramSha256,
    #[default]
    ScramSha512,
    OAuthBearer,
    AwsMskIam,
}

impl SaslMechanism {
    /// As the protocol spells it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
            // MSK takes a signed URL as a bearer token.
            Self::OAuthBearer | Self::AwsMskIam => "OAUTHBEARER",
        }
    }
}
