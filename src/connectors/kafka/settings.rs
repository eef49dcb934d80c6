//! How to reach one cluster, and which client moves its records.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::native::{Access, Address, Client, Login, Tls, Tuning};
use super::token::Tokens;
use crate::api::{KafkaClient, KafkaConnection, Secrets};
use crate::model::{Degradation, DegradedReason, Forwarding, Problem, ProblemReason};

/// It holds secrets, so it is not `Debug`.
#[derive(Clone)]
pub(super) struct ClientSettings {
    /// "source Kafka at host:port", for messages.
    pub(super) place: String,
    pub(super) client: Arc<Client>,
    pub(super) servers: String,
    pub(super) tls: Option<Tls>,
    pub(super) login: Option<Login>,
    pub(super) config: BTreeMap<String, String>,
    chooses_librdkafka: bool,
    /// Why the native client cannot move the records. Some causes show only once the cluster has been met.
    obstacle: Arc<OnceLock<String>>,
}

impl ClientSettings {
    pub(super) fn new(
        role: &str,
        connection: KafkaConnection<'_>,
        client: Option<KafkaClient>,
        secrets: &dyn Secrets,
    ) -> Result<Self, Problem> {
        let invalid = |fault: String| Problem::new(ProblemReason::InvalidSpec, format!("spec.{role}.kafka.{fault}"));
        let servers = connection.bootstrap_servers.join(",");
        let place = format!("{role} Kafka at {servers}");
        let bootstrap = Address::parse_all(connection.bootstrap_servers);
        let bootstrap = bootstrap.map_err(|fault| invalid(format!("bootstrapServers: {fault}")))?;

        let tls = connection.tls.map(|tls| {
            let identity = tls.certificate.as_ref().zip(tls.key.as_ref()).map(|(certificate, key)| {
                Ok::<_, Problem>((
                    pem(role, "certificate", certificate.read(secrets)?)?,
                    pem(role, "key", key.read(secrets)?)?,
                ))
            });
            let roots = tls.ca.as_ref().map(|ca| pem(role, "ca", ca.read(secrets)?));
            identity.transpose().and_then(|identity| Ok(Tls { roots: roots.transpose()?, identity }))
        });
        let login = connection.sasl.map(|sasl| {
            Ok::<_, Problem>(Login {
                mechanism: sasl.mechanism.unwrap_or_default(),
                username: sasl.username.as_ref().map(|it| it.read(secrets)).transpose()?.unwrap_or_default(),
                password: sasl.password.as_ref().map(|it| it.read(secrets)).transpose()?.unwrap_or_default(),
                tokens: Tokens::for_login(role, &place, connection, secrets)?,
            })
        });
        let (tls, login) = (tls.transpose()?, login.transpose()?);

        let (tuning, unheeded) = Tuning::of(connection.config);
        let access = Access::new(bootstrap, tuning, tls.as_ref(), login.clone()).map_err(|errors| {
            let cause = errors.errors().first().and_then(|error| error.reason()).unwrap_or("it is malformed");
            invalid(format!("tls: a certificate, the key or an ssl setting cannot be used: {cause}"))
        })?;
        Ok(Self {
            place,
            client: Client::new(access),
            servers,
            tls,
            login,
            config: connection.config.clone(),
            chooses_librdkafka: client == Some(KafkaClient::Librdkafka),
            obstacle: Arc::new(unheeded.map(|name| format!("config sets {name}").into()).unwrap_or_default()),
        })
    }

    pub(super) fn tokens(&self) -> Option<&Arc<Tokens>> {
        self.login.as_ref()?.tokens.as_ref()
    }

    /// Why records go through librdkafka, if they do.
    pub(super) fn why_librdkafka(&self) -> Option<&str> {
        self.chooses_librdkafka.then_some("its `client` says so").or(self.obstacle.get().map(String::as_str))
    }

    pub(super) fn fall_back(&self, why: &str) {
        self.obstacle.get_or_init(|| why.to_owned());
    }

    /// Whether this side's client can handle batches whole.
    pub(super) fn forwarding(&self, role: &str) -> Forwarding {
        self.why_librdkafka()
            .map_or(Forwarding::On, |why| Forwarding::Off(format!("the {role} uses librdkafka: {why}")))
    }

    /// Why a pipeline with `reverseOf` cannot go on, if its records would go through librdkafka.
    pub(super) fn unfit_for_two_ways(&self) -> Problem {
        let why = self.why_librdkafka().unwrap_or_default();
        let message =
            format!("reverseOf needs Penstock's own client, and records would go through librdkafka, since {why}");
        Problem::new(ProblemReason::RequestRefused, message).at(&self.place)
    }

    /// What it costs if librdkafka is used though the spec has not asked for it.
    pub(super) fn degradation(&self) -> Option<Degradation> {
        let why = self.obstacle.get().filter(|_| !self.chooses_librdkafka)?;
        let message = format!(
            "{}: records go through librdkafka, since {why}. It forwards no batch, so a mirror takes many times the CPU, and it lacks transactions v2. If that is meant, set client: Librdkafka",
            self.place
        );
        Some(Degradation::new(DegradedReason::SlowerClient, message))
    }
}

fn pem(role: &str, field: &str, text: String) -> Result<String, Problem> {
    let fault = match (text.contains("-----BEGIN "), text.contains("ENCRYPTED")) {
        (false, _) => "is not PEM: it has no `-----BEGIN` line",
        (true, true) => "is encrypted; give it without a passphrase",
        (true, false) => return Ok(text),
    };
    Err(Problem::new(ProblemReason::InvalidSpec, format!("spec.{role}.kafka.tls.{field} {fault}")))
}
