//! Builds the SDK's client from a section of the spec.

use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{Region, SdkConfig};
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::{
    Credentials, IdentityCache, RequestChecksumCalculation, ResponseChecksumValidation, SharedCredentialsProvider,
    SharedHttpClient, StalledStreamProtectionConfig,
};

use super::errors::explain;
use crate::api::{AssumeRole, S3Connection, Secrets};
use crate::model::{Problem, ProblemReason};
use crate::net::aws;

const ATTEMPTS: u32 = 5;

/// How to reach one bucket. It holds secrets, so it is not `Debug`.
#[derive(Clone)]
pub(super) struct StoreSettings {
    /// "sink bucket lake", for messages.
    pub(super) place: String,
    pub(super) bucket: String,
    pub(super) endpoint: Option<String>,
    region: Option<String>,
    path_style: bool,
    credentials: Option<SharedCredentialsProvider>,
    role: Option<AssumeRole>,
    http: SharedHttpClient,
}

impl StoreSettings {
    pub(super) fn new(role: &str, connection: S3Connection<'_>, secrets: &dyn Secrets) -> Result<Self, Problem> {
        let section = connection.section;
        let credentials = connection.credentials.map(|given| -> Result<Credentials, Problem> {
            let token = given.session_token.as_ref().map(|token| token.read(secrets)).transpose()?;
            let (id, key) = (given.access_key_id.read(secrets)?, given.secret_access_key.read(secrets)?);
            if !id.bytes().chain(token.iter().flat_map(|token| token.bytes())).all(|byte| byte.is_ascii_graphic()) {
                return Err(Problem::new(
                    ProblemReason::InvalidSpec,
                    format!("{section}.credentials: a key has a space or a character that is not ASCII"),
                ));
            }
            Ok(Credentials::new(id, key, token, None, "spec"))
        });
        let ca = connection.tls.and_then(|tls| tls.ca.as_ref()).map(|ca| ca.read(secrets)).transpose()?;
        Ok(Self {
            place: format!(
                "{role} bucket {}{}",
                connection.bucket,
                connection.endpoint.map(|endpoint| format!(" at {endpoint}")).unwrap_or_default()
            ),
            bucket: connection.bucket.to_owned(),
            endpoint: connection.endpoint.map(str::to_owned),
            region: connection.region.map(str::to_owned),
            path_style: connection.path_style.unwrap_or(connection.endpoint.is_some()),
            credentials: credentials.transpose()?.map(SharedCredentialsProvider::new),
            role: connection.assume_role.cloned(),
            http: aws::http_client(ca)
                .map_err(|cause| Problem::new(ProblemReason::InvalidSpec, format!("{section}.tls.ca {cause}")))?,
        })
    }

    /// Another bucket of the same store, with the same login.
    pub(super) fn for_bucket(&self, bucket: &str) -> Self {
        let region = self.region.clone().filter(|_| self.endpoint.is_some() || bucket == self.bucket);
        Self { place: format!("bucket {bucket}"), bucket: bucket.to_owned(), region, ..self.clone() }
    }

    /// With the keys that a catalog gives, and what it says of the store.
    pub(super) fn vended(
        self,
        keys: SharedCredentialsProvider,
        endpoint: Option<String>,
        region: Option<String>,
        path_style: Option<bool>,
    ) -> Self {
        Self {
            path_style: path_style.unwrap_or(self.path_style || endpoint.is_some()),
            endpoint: endpoint.or(self.endpoint),
            region: region.or(self.region),
            credentials: Some(keys),
            role: None,
            ..self
        }
    }

    /// What gives the login's keys. It keeps none.
    pub(super) async fn keys_in(&self, region: Region) -> Option<SharedCredentialsProvider> {
        self.keys(self.shared_config(region).await)
    }

    /// A client for the spec's region, or else the environment's, or else the one that the bucket says it is in.
    pub(super) async fn client(&self) -> Result<Client, Problem> {
        let region = aws::region(self.region.clone()).await.unwrap_or_else(|| Region::from_static("us-east-1"));
        let client = self.client_in(region.clone()).await;
        if self.region.is_some() {
            return Ok(client);
        }
        // Even a refusal names the region.
        let actual = match client.head_bucket().bucket(&self.bucket).send().await {
            Ok(found) => found.bucket_region,
            Err(error) => match error.raw_response().filter(|response| !response.status().is_server_error()) {
                Some(response) => response.headers().get("x-amz-bucket-region").map(str::to_owned),
                None => return Err(explain("logging in", &error).at(&self.place)),
            },
        };
        Ok(match actual.filter(|actual| !actual.is_empty() && actual != region.as_ref()) {
            Some(actual) => self.client_in(Region::new(actual)).await,
            None => client,
        })
    }

    async fn shared_config(&self, region: Region) -> SdkConfig {
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(3))
            .operation_attempt_timeout(Duration::from_secs(300));
        let mut loader = aws::loader(region, self.http.clone())
            .retry_config(
                RetryConfig::standard().with_max_attempts(ATTEMPTS).with_initial_backoff(Duration::from_millis(200)),
            )
            .timeout_config(timeouts.build())
            // A download is meant to stall while the sink is busy. Requests have deadlines of their own.
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        if let Some(credentials) = &self.credentials {
            loader = loader.credentials_provider(credentials.clone());
        }
        loader.load().await
    }

    fn keys(&self, shared: SdkConfig) -> Option<SharedCredentialsProvider> {
        let Some(role) = self.role.clone() else { return shared.credentials_provider() };
        let mut sts = shared.into_builder();
        // Another store has its own token service, at the same address.
        if let Some(endpoint) = self.endpoint.as_ref().filter(|endpoint| !endpoint.contains(".amazonaws.com")) {
            sts = sts.endpoint_url(endpoint);
        }
        let sts = aws_sdk_sts::Client::new(&sts.build());
        Some(SharedCredentialsProvider::new(provide_credentials_fn(move || assume(sts.clone(), role.clone()))))
    }

    async fn client_in(&self, region: Region) -> Client {
        let shared = self.shared_config(region).await;
        let mut config = aws_sdk_s3::config::Builder::from(&shared).force_path_style(self.path_style);
        if let Some(endpoint) = &self.endpoint {
            // Some stores refuse the SDK's default checksums.
            config = config
                .endpoint_url(endpoint)
                .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
                .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
        }
        // These keys are at hand, and a catalog may replace them at any time.
        if self.credentials.is_some() && self.role.is_none() {
            config = config.identity_cache(IdentityCache::no_cache());
        }
        config.set_credentials_provider(self.keys(shared));
        Client::from_conf(config.build())
    }
}

/// The SDK's own provider insists on an ARN in the answer, which MinIO leaves out.
async fn assume(sts: aws_sdk_sts::Client, role: AssumeRole) -> Result<Credentials, CredentialsError> {
    let answer = sts
        .assume_role()
        .role_arn(&role.arn)
        .role_session_name("penstock")
        .set_external_id(role.external_id)
        .send()
        .await;
    let answer = answer
        .map_err(|error| CredentialsError::provider_error(explain(&format!("assuming role {}", role.arn), &error)))?;
    let keys = answer.credentials.ok_or_else(|| CredentialsError::provider_error("the token service gave no keys"))?;
    Ok(Credentials::new(
        keys.access_key_id,
        keys.secret_access_key,
        Some(keys.session_token),
        keys.expiration.try_into().ok(),
        "role",
    ))
}
