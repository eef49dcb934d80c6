//! Keeps one bearer token fresh for all of a side's clients.
//!
//! A thread of its own renews the token halfway through its life, so a login never waits for the issuer, and neither
//! a busy pipeline nor an idle client can delay a renewal.

mod msk;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBuilder};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{debug, info, warn};

use crate::api::{KafkaConnection, Sasl, SaslMechanism, Secrets};
use crate::model::{Problem, ProblemReason};
use crate::net::oauth;
pub(super) use crate::net::oauth::Token;

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const FIRST_ANSWER_PATIENCE: Duration = Duration::from_secs(3);
const RETRY_PAUSES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(SHORTEST_PAUSE).with_max_delay(Duration::from_secs(8)).without_max_times();
/// Issuers ration tokens, so one that a broker refuses is replaced only at this age.
const DOUBTED_AGE: Duration = Duration::from_secs(30);

#[async_trait]
trait Issuer: Send + 'static {
    /// It has a deadline, and its problem quotes no secret.
    async fn issue(&mut self) -> Result<Token, Problem>;
}

#[async_trait]
impl Issuer for oauth::Endpoint {
    async fn issue(&mut self) -> Result<Token, Problem> {
        self.fetch().await
    }
}

fn endpoint(role: &str, sasl: &Sasl, secrets: &dyn Secrets) -> Result<oauth::Endpoint, Problem> {
    let path = format!("spec.{role}.kafka.sasl");
    let Some((url, client)) = sasl.token_endpoint.clone().zip(sasl.oauth_client()) else {
        let fault = format!("{path}: OAuthBearer needs tokenEndpoint, clientId and clientSecret");
        return Err(Problem::new(ProblemReason::InvalidSpec, fault));
    };
    oauth::Endpoint::new(&path, url, &client, secrets)
}

/// A client that must be handed each new token, since it cannot ask for one.
pub(super) trait Holder: Send + Sync {
    fn take(&self, token: &Token, extensions: &BTreeMap<String, String>);
}

/// Renewal ends when this is dropped.
pub(crate) struct Tokens {
    shared: Arc<Shared>,
    _stop: DropGuard,
}

#[derive(Default)]
struct Shared {
    extensions: BTreeMap<String, String>,
    state: Mutex<State>,
    /// The issuer is left alone until a client needs a token.
    wanted: CancellationToken,
    /// The issuer has given its first answer, good or bad.
    answered: CancellationToken,
    doubted: Notify,
    doubted_age: Duration,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    /// Why the latest renewal failed, if it did.
    failure: Option<Problem>,
    holders: Vec<Arc<dyn Holder>>,
}

impl Tokens {
    /// `None` if the login takes no token.
    pub(super) fn for_login(
        role: &str,
        place: &str,
        connection: KafkaConnection<'_>,
        secrets: &dyn Secrets,
    ) -> Result<Option<Arc<Self>>, Problem> {
        let Some(sasl) = connection.sasl else { return Ok(None) };
        let issuer: Box<dyn Issuer> = match sasl.mechanism.unwrap_or_default() {
            SaslMechanism::OAuthBearer => Box::new(endpoint(role, sasl, secrets)?),
            SaslMechanism::AwsMskIam => {
                Box::new(msk::Signer::new(sasl.region.as_deref(), connection.bootstrap_servers))
            }
            SaslMechanism::Plain | SaslMechanism::ScramSha256 | SaslMechanism::ScramSha512 => return Ok(None),
        };
        let started = Self::start(
            place.to_owned(),
            issuer,
            Shared { extensions: sasl.extensions.clone(), doubted_age: DOUBTED_AGE, ..Shared::default() },
        );
        started.map(Some).map_err(|error| Problem::new(ProblemReason::Retrying, format!("starting a thread: {error}")))
    }

    fn start(place: String, issuer: Box<dyn Issuer>, shared: Shared) -> std::io::Result<Arc<Self>> {
        let (shared, stop) = (Arc::new(shared), CancellationToken::new());
        let tokens = Self { shared: Arc::clone(&shared), _stop: stop.clone().drop_guard() };
        std::thread::Builder::new().name("kafka-tokens".to_owned()).spawn(move || {
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => _ = runtime.block_on(stop.run_until_cancelled(shared.renew(&place, issuer))),
                Err(error) => shared.fail(&place, Problem::new(ProblemReason::Retrying, error.to_string())),
            }
        })?;
        Ok(Arc::new(tokens))
    }

    /// A token that has not expired, or why there is none. It never waits.
    pub(super) fn current(&self) -> Result<Token, Problem> {
        self.shared.wanted.cancel();
        let state = self.shared.state.lock();
        let awaited = || Problem::new(ProblemReason::Unreachable, "getting a token: the issuer has not answered yet");
        let valid = state.token.clone().filter(|token| !token.time_left().is_zero());
        valid.ok_or_else(|| state.failure.clone().unwrap_or_else(awaited))
    }

    /// The same, after a short wait for the issuer's first answer.
    pub(super) async fn awaited(&self) -> Result<Token, Problem> {
        self.shared.wanted.cancel();
        let _ = timeout(FIRST_ANSWER_PATIENCE, self.shared.answered.cancelled()).await;
        self.current()
    }

    pub(super) fn add_holder(&self, holder: Arc<dyn Holder>) {
        self.shared.wanted.cancel();
        let mut state = self.shared.state.lock();
        state.token.iter().for_each(|token| holder.take(token, &self.shared.extensions));
        state.holders.push(holder);
    }

    pub(super) fn remove_holder(&self, holder: &dyn Holder) {
        self.shared.state.lock().holders.retain(|other| !std::ptr::addr_eq(Arc::as_ptr(other), holder));
    }

    pub(super) fn extensions(&self) -> impl Iterator<Item = (&String, &String)> {
        self.shared.extensions.iter()
    }

    /// A broker has refused the token. It may have been revoked, or lack a claim that has been granted since.
    pub(super) fn doubt(&self) {
        self.shared.doubted.notify_one();
    }
}

impl Shared {
    async fn renew(&self, place: &str, mut issuer: Box<dyn Issuer>) {
        self.wanted.cancelled().await;
        let mut pauses = RETRY_PAUSES.build();
        loop {
            match issuer.issue().await {
                Ok(token) => {
                    let half_life = (token.time_left() / 2).max(SHORTEST_PAUSE);
                    self.adopt(place, token);
                    pauses = RETRY_PAUSES.build();
                    let doubted = async { tokio::join!(sleep(self.doubted_age), self.doubted.notified()) };
                    let _ = timeout(half_life, doubted).await;
                }
                Err(problem) => {
                    self.fail(place, problem);
                    sleep(pauses.next().unwrap_or_default()).await;
                }
            }
        }
    }

    fn adopt(&self, place: &str, token: Token) {
        let mut state = self.state.lock();
        match state.failure.take() {
            Some(_) => info!("{place}: tokens are issued again"),
            None => debug!("{place}: got a token for {:.0?}", token.time_left()),
        }
        state.holders.iter().for_each(|holder| holder.take(&token, &self.extensions));
        state.token = Some(token);
        self.answered.cancel();
    }

    fn fail(&self, place: &str, problem: Problem) {
        let mut state = self.state.lock();
        let left = state.token.as_ref().map_or(Duration::ZERO, Token::time_left);
        // With no token left, the clients' own failures report it.
        if !left.is_zero() && state.failure.as_ref() != Some(&problem) {
            warn!("{place}: {problem}. Trying again; the present token lasts {} s more", left.as_secs());
        }
        state.failure = Some(problem);
        self.answered.cancel();
    }
}
