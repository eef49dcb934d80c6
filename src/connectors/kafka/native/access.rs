//! Opens a stream to a broker, with TLS if it is wanted.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use openssl::ssl::{SslConnector, SslMethod};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use super::super::token::Tokens;
use super::Failure;
use super::distance::Distance;
use crate::api::SaslMechanism;
use crate::model::ProblemReason;

const DEFAULT_PORT: u16 = 9092;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    pub(super) host: String,
    pub(super) port: u16,
}

impl Address {
    pub(super) fn new(host: &str, port: i32) -> Option<Self> {
        Some(Self { host: host.to_owned(), port: port.try_into().ok()? })
    }

    /// Takes `host`, `host:port` and `[IPv6]:port`.
    fn parse(text: &str) -> Option<Self> {
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok()?),
            None => (text, DEFAULT_PORT),
        };
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let host = bracketed.or(Some(host).filter(|host| !host.contains([':', '/', ',', ' '])))?;
        (!host.is_empty()).then(|| Self { host: host.to_owned(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

/// It holds a secret, so it is not `Debug`.
pub(crate) struct Login {
    pub(crate) mechanism: SaslMechanism,
    pub(crate) username: String,
    pub(crate) password: String,
    /// They stand in for the name and password.
    pub(crate) tokens: Option<Arc<Tokens>>,
}

/// How to reach one cluster.
pub(crate) struct Access {
    pub(super) bootstrap: Vec<Address>,
    pub(super) client_id: String,
    tls: Option<SslConnector>,
    pub(crate) login: Option<Login>,
    pub(super) distance: Distance,
}

impl Access {
    /// The error says what this client cannot do.
    pub(crate) fn new(servers: &[String], client_id: &str) -> Result<Self, String> {
        let parse = |server: &String| Address::parse(server).ok_or_else(|| format!("{server:?} is not host:port"));
        let bootstrap = servers.iter().map(parse).collect::<Result<_, _>>()?;
        Ok(Self { bootstrap, client_id: client_id.to_owned(), tls: None, login: None, distance: Distance::unknown() })
    }

    /// `identity` is a certificate chain and its key. All are PEM.
    ///
    /// This is the OpenSSL that librdkafka uses, so that both clients accept the same certificates.
    pub(crate) fn use_tls(&mut self, roots: &str, identity: Option<(&str, &str)>) -> Result<(), ErrorStack> {
        let (mut connector, mut store) = (SslConnector::builder(SslMethod::tls_client())?, X509StoreBuilder::new()?);
        X509::stack_from_pem(roots.as_bytes())?.into_iter().try_for_each(|root| store.add_cert(root))?;
        connector.set_cert_store(store.build());
        if let Some((chain, key)) = identity {
            let mut chain = X509::stack_from_pem(chain.as_bytes())?.into_iter();
            chain.next().iter().try_for_each(|own| connector.set_certificate(own))?;
            chain.try_for_each(|issuer| connector.add_extra_chain_cert(issuer))?;
            let key = PKey::private_key_from_pem(key.as_bytes())?;
            connector.set_private_key(&key)?;
        }
        self.tls = Some(connector.build());
        Ok(())
    }

    pub(super) async fn open(&self, address: &Address) -> Result<Box<dyn Stream>, Failure> {
        let unreachable = |error| Failure::new(ProblemReason::Unreachable, format!("connecting to {address}: {error}"));
        let stream = TcpStream::connect((address.host.as_str(), address.port)).await.map_err(unreachable)?;
        stream.set_nodelay(true).map_err(unreachable)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        let failed = |cause: String| Failure::new(ProblemReason::TlsFailed, format!("TLS with {address}: {cause}"));
        let session = tls.configure().and_then(|configuration| configuration.into_ssl(&address.host));
        let mut stream =
            session.and_then(|session| SslStream::new(session, stream)).map_err(|error| failed(error.to_string()))?;
        match Pin::new(&mut stream).connect().await {
            Ok(()) => Ok(Box::new(stream)),
            Err(error) if error.ssl_error().is_some() => Err(failed(error.to_string())),
            Err(error) => Err(unreachable(std::io::Error::other(error))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_and_perhaps_a_port_and_any_other_form_is_left_to_librdkafka() {
        let parsed = |text| Address::parse(text).map(|address| address.to_string());
        assert_eq!(parsed("kafka.shop:9093").unwrap(), "kafka.shop:9093");
        assert_eq!(parsed("kafka").unwrap(), "kafka:9092");
        assert_eq!(parsed("[::1]:1").unwrap(), "::1:1");
        assert_eq!(parsed("[::1]").unwrap(), "::1:9092");
        for other in ["SSL://kafka:9093", "a:1,b:2", "::1", "kafka:port", ":9092", ""] {
            assert_eq!(parsed(other), None, "{other}");
        }
    }
}
