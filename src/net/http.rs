//! An HTTP client whose every exchange has a deadline and a bounded answer.

use std::time::Duration;

use axum::http::{Request, StatusCode};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::api::{KafkaTls, Secrets};
use crate::model::{Problem, ProblemReason};

const TIMEOUT: Duration = Duration::from_secs(10);

/// It follows no redirect, so a login goes only where the spec says.
pub(crate) struct Http(Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

impl Http {
    /// `path` is where `tls` stands in the spec.
    pub(crate) fn new(path: &str, tls: Option<&KafkaTls>, secrets: &dyn Secrets) -> Result<Self, Problem> {
        let tls = tls_config(path, tls.unwrap_or(&KafkaTls::default()), secrets)?;
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
        Ok(Self(Client::builder(TokioExecutor::new()).build(connector)))
    }

    pub(crate) async fn exchange(
        &self,
        request: Request<Bytes>,
        largest_answer_bytes: usize,
    ) -> Result<(StatusCode, Bytes), Problem> {
        let exchange = async {
            let response = self.0.request(request.map(Full::new)).await?;
            let (status, body) = (response.status(), Limited::new(response.into_body(), largest_answer_bytes));
            anyhow::Ok((status, body.collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes()))
        };
        let answer =
            tokio::time::timeout(TIMEOUT, exchange).await.unwrap_or_else(|_| Err(anyhow::anyhow!("timed out")));
        answer.map_err(|error| {
            let cause = format!("{error:#}");
            let is_tls = ["certificate", "fatal alert", "corrupt message"].iter().any(|sign| cause.contains(sign));
            Problem::new(if is_tls { ProblemReason::TlsFailed } else { ProblemReason::Unreachable }, cause)
        })
    }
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
    #[allow(
        deprecated,
        reason = "the S3 and Kubernetes clients use it too, and a second provider would be a second build"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let config = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(|error| wrong(&error.to_string()))?
        .with_root_certificates(roots);
    let Some((certificate, key)) = tls.certificate.as_ref().zip(tls.key.as_ref()) else {
        return Ok(config.with_no_client_auth());
    };
    let key = PrivateKeyDer::from_pem_slice(key.read(secrets)?.as_bytes());
    let key = key.map_err(|_| wrong("key is not a PEM private key, or is encrypted"))?;
    let chain = certificates("certificate", certificate.read(secrets)?)?;
    config.with_client_auth_cert(chain, key).map_err(|error| wrong(&format!("key cannot be used: {error}")))
}
