//! An HTTP client whose every exchange has a deadline and a bounded answer.

use std::time::Duration;

use axum::http::{Request, StatusCode};
use bytes::Bytes;
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder};
use rustls::ConfigBuilder;
use rustls::client::WantsClientCert;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::api::{KafkaTls, Secrets};
use crate::model::{Problem, ProblemReason};

const TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// It follows no redirect, so a login goes only where the spec says.
#[derive(Clone)]
pub(crate) struct Http(Client);

impl Http {
    /// It uses the environment's proxies. `path` is where `tls` stands in the spec.
    pub(crate) fn new(path: &str, tls: Option<&KafkaTls>, secrets: &dyn Secrets) -> Result<Self, Problem> {
        Self::patient(TIMEOUT, path, tls, secrets)
    }

    /// The same, for a server that may take this long.
    pub(crate) fn patient(
        timeout: Duration,
        path: &str,
        tls: Option<&KafkaTls>,
        secrets: &dyn Secrets,
    ) -> Result<Self, Problem> {
        Self::with(Client::builder(), tls_config(path, tls.unwrap_or(&KafkaTls::default()), secrets)?, timeout)
    }

    /// For plain HTTP inside the cluster. It uses no proxy, and trusts no certificate.
    pub(crate) fn plain(timeout: Duration) -> Result<Self, Problem> {
        Self::with(
            Client::builder().no_proxy(),
            trusting(rustls::RootCertStore::empty())?.with_no_client_auth(),
            timeout,
        )
    }

    fn with(builder: ClientBuilder, tls: rustls::ClientConfig, timeout: Duration) -> Result<Self, Problem> {
        let builder = builder.tls_backend_preconfigured(tls).redirect(Policy::none());
        let client = builder.timeout(timeout).pool_idle_timeout(IDLE_TIMEOUT).build();
        client.map(Self).map_err(|error| Problem::new(ProblemReason::InvalidSpec, describe(error)))
    }

    pub(crate) async fn exchange(
        &self,
        request: Request<Bytes>,
        largest_answer_bytes: usize,
    ) -> Result<(StatusCode, Bytes), Problem> {
        let failed = |error: reqwest::Error| {
            let cause = describe(error);
            let is_tls = ["certificate", "fatal alert", "corrupt message"].iter().any(|sign| cause.contains(sign));
            Problem::new(if is_tls { ProblemReason::TlsFailed } else { ProblemReason::Unreachable }, cause)
        };
        let mut response = self.0.execute(request.try_into().map_err(failed)?).await.map_err(failed)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            if body.len() + chunk.len() > largest_answer_bytes {
                let cause = format!("its answer is over {largest_answer_bytes} bytes");
                return Err(Problem::new(ProblemReason::Unreachable, cause));
            }
            body.extend_from_slice(&chunk);
        }
        Ok((response.status(), body.into()))
    }
}

/// The caller names the URL.
fn describe(error: reqwest::Error) -> String {
    if error.is_timeout() { "timed out".to_owned() } else { format!("{:#}", anyhow::Error::from(error.without_url())) }
}

fn trusting(roots: rustls::RootCertStore) -> Result<ConfigBuilder<rustls::ClientConfig, WantsClientCert>, Problem> {
    #[allow(
        deprecated,
        reason = "the S3 and Kubernetes clients use it too, and a second provider would be a second build"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let builder = rustls::ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    Ok(builder
        .map_err(|error| Problem::new(ProblemReason::TlsFailed, error.to_string()))?
        .with_root_certificates(roots))
}

fn tls_config(path: &str, tls: &KafkaTls, secrets: &dyn Secrets) -> Result<rustls::ClientConfig, Problem> {
    let wrong = |what: &str| Problem::new(ProblemReason::InvalidSpec, format!("{path}.{what}"));
    let certificates = |field: &str, text: String| {
        let list = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
        list.ok().filter(|list| !list.is_empty()).ok_or_else(|| wrong(&format!("{field} is not PEM certificates")))
    };
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(match &tls.ca {
        Some(ca) => certificates("ca", ca.read(secrets)?)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let config = trusting(roots)?;
    let Some((certificate, key)) = tls.certificate.as_ref().zip(tls.key.as_ref()) else {
        return Ok(config.with_no_client_auth());
    };
    let key = PrivateKeyDer::from_pem_slice(key.read(secrets)?.as_bytes());
    let key = key.map_err(|_| wrong("key is not a PEM private key, or is encrypted"))?;
    let chain = certificates("certificate", certificate.read(secrets)?)?;
    config.with_client_auth_cert(chain, key).map_err(|error| wrong(&format!("key cannot be used: {error}")))
}
