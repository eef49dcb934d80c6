//! Logs each request in to the catalog.

use std::time::{Duration, Instant, SystemTime};

use aws_config::Region;
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sigv4::http_request::{PayloadChecksumKind, SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use axum::http::{HeaderValue, Request, header};
use bytes::Bytes;
use tokio::sync::Mutex;

use crate::api::{CatalogSpec, OAuthClient, Secrets, SigV4};
use crate::connectors::s3::client::StoreSettings;
use crate::model::{Problem, ProblemReason};
use crate::net::oauth::{Endpoint, Token};

/// Issuers ration tokens, so one that the catalog refuses is replaced only at this age.
const DOUBTED_AGE: Duration = Duration::from_secs(5);
const KEYS_LAST: Duration = Duration::from_secs(300);
const KEYS_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) enum Login {
    None,
    Token(String),
    OAuth(Mutex<Renewing>),
    Signed(Mutex<Signer>),
}

pub(super) struct Renewing {
    endpoint: Endpoint,
    /// With when it was issued.
    token: Option<(Token, Instant)>,
}

pub(super) struct Signer {
    scope: SigV4,
    store: StoreSettings,
    provider: Option<SharedCredentialsProvider>,
    /// With when to ask for others.
    keys: Option<(Credentials, SystemTime)>,
}

fn refused(cause: impl std::fmt::Display) -> Problem {
    Problem::new(ProblemReason::LoginRefused, cause.to_string())
}

impl Login {
    pub(super) fn new(catalog: &CatalogSpec, store: &StoreSettings, secrets: &dyn Secrets) -> Result<Self, Problem> {
        Ok(match (&catalog.token, &catalog.oauth, &catalog.sigv4) {
            (Some(token), ..) => Self::Token(token.read(secrets)?.trim().to_owned()),
            (_, Some(client), _) => {
                let root = format!("{}/", catalog.uri.trim_end_matches('/'));
                let url = client.token_endpoint.clone().unwrap_or_else(|| format!("{root}v1/oauth/tokens"));
                let tls = client.token_endpoint_tls.clone().or(catalog.tls.clone().filter(|_| url.starts_with(&root)));
                let client = OAuthClient { token_endpoint_tls: tls, ..client.clone() };
                let endpoint = Endpoint::new("spec.sink.iceberg.catalog.oauth", url, &client, secrets)?;
                Self::OAuth(Mutex::new(Renewing { endpoint, token: None }))
            }
            (.., Some(scope)) => Self::Signed(Mutex::new(Signer {
                scope: scope.clone(),
                store: store.clone(),
                provider: None,
                keys: None,
            })),
            _ => Self::None,
        })
    }

    pub(super) async fn apply(&self, request: &mut Request<Bytes>) -> Result<(), Problem> {
        let token = match self {
            Self::None => return Ok(()),
            Self::Signed(signer) => return signer.lock().await.sign(request).await,
            Self::Token(token) => token.clone(),
            Self::OAuth(renewing) => renewing.lock().await.token().await?,
        };
        let value = HeaderValue::try_from(format!("Bearer {token}"));
        request
            .headers_mut()
            .insert(header::AUTHORIZATION, value.map_err(|_| refused("the token has a control character"))?);
        Ok(())
    }

    /// The catalog has refused it. Says whether the next request has another.
    pub(super) async fn doubt(&self) -> bool {
        let Self::OAuth(renewing) = self else { return false };
        renewing.lock().await.token.take_if(|(_, issued)| issued.elapsed() >= DOUBTED_AGE).is_some()
    }
}

impl Renewing {
    /// It is renewed halfway through its life. If that fails, it serves until its end.
    async fn token(&mut self) -> Result<String, Problem> {
        if let Some((token, _)) = self.token.as_ref().filter(|(token, issued)| token.time_left() > issued.elapsed()) {
            return Ok(token.value.clone());
        }
        let (token, _) = match self.endpoint.fetch().await {
            Ok(token) => self.token.insert((token, Instant::now())),
            Err(problem) => self.token.as_mut().filter(|(token, _)| !token.time_left().is_zero()).ok_or(problem)?,
        };
        Ok(token.value.clone())
    }
}

impl Signer {
    async fn keys(&mut self) -> Result<Credentials, Problem> {
        let now = SystemTime::now();
        if let Some((keys, _)) = self.keys.as_ref().filter(|(_, due)| now < *due) {
            return Ok(keys.clone());
        }
        if self.provider.is_none() {
            self.provider = self.store.keys_in(Region::new(self.scope.region.clone())).await;
        }
        let provider = self.provider.as_ref().ok_or_else(|| refused("the AWS SDK has no chain of credentials"))?;
        let keys = tokio::time::timeout(KEYS_TIMEOUT, provider.provide_credentials())
            .await
            .map_err(|_| Problem::new(ProblemReason::Unreachable, "getting AWS credentials: timed out"))?
            .map_err(|error| refused(format!("getting AWS credentials: {:#}", anyhow::Error::new(error))))?;
        let half_life = keys.expiry().map_or(KEYS_LAST, |expiry| expiry.duration_since(now).unwrap_or_default() / 2);
        Ok(self.keys.insert((keys, now + half_life.min(KEYS_LAST))).0.clone())
    }

    async fn sign(&mut self, request: &mut Request<Bytes>) -> Result<(), Problem> {
        let (identity, mut settings) = (self.keys().await?.into(), SigningSettings::default());
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        let parameters =
            SigningParams::builder().identity(&identity).name(&self.scope.service).region(&self.scope.region);
        let parameters = parameters.time(SystemTime::now()).settings(settings).build().map_err(refused)?.into();
        let (url, body) = (request.uri().to_string(), SignableBody::Bytes(request.body()));
        let headers = request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let signable = SignableRequest::new(request.method().as_str(), url, headers, body).map_err(refused)?;
        sign(signable, &parameters).map_err(refused)?.into_parts().0.apply_to_request_http1x(request);
        Ok(())
    }
}
