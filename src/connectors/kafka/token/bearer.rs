//! Hands each new token to librdkafka's clients.
//!
//! librdkafka's own refresh callback runs only while a client is polled, which an admin client never is, nor any client
//! during a blocking call. The `rdkafka` crate's form of it cannot pass extensions either.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::ops::Deref;
use std::sync::Arc;

use jiff::Timestamp;
use rdkafka::ClientContext;
use rdkafka::admin::AdminClient;
use rdkafka::client::NativeClient;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, Producer as _, ProducerContext};
use tracing::debug;

use super::super::ffi;
use super::{Token, Tokens};

/// Any of librdkafka's clients.
pub(crate) trait Handle: Send + Sync + 'static {
    fn handle(&self) -> &NativeClient;
}

impl<C: ConsumerContext + 'static> Handle for BaseConsumer<C> {
    fn handle(&self) -> &NativeClient {
        self.client().native_client()
    }
}

impl<C: ProducerContext + 'static> Handle for BaseProducer<C> {
    fn handle(&self) -> &NativeClient {
        self.client().native_client()
    }
}

impl<C: ClientContext + 'static> Handle for AdminClient<C> {
    fn handle(&self) -> &NativeClient {
        self.inner().native_client()
    }
}

/// A client that has the newest token for as long as it lives, if its login takes one.
pub(crate) struct Bearer<T> {
    client: Arc<T>,
    tokens: Option<Arc<Tokens>>,
}

impl<T: Handle> Bearer<T> {
    pub(crate) fn new(client: T, tokens: Option<&Arc<Tokens>>) -> Self {
        let client = Arc::new(client);
        if let Some(shared) = tokens.map(|tokens| &tokens.shared) {
            shared.wanted.cancel();
            let mut state = shared.state.lock();
            state.token.iter().for_each(|token| give(client.as_ref(), token, &shared.extensions));
            state.bearers.push(client.clone());
        }
        Self { client, tokens: tokens.cloned() }
    }
}

impl<T> Deref for Bearer<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.client
    }
}

impl<T> Drop for Bearer<T> {
    /// The list lets go first, so the client is closed by its owner, with no lock held.
    fn drop(&mut self) {
        if let Some(tokens) = &self.tokens {
            let own = Arc::as_ptr(&self.client);
            tokens.shared.state.lock().bearers.retain(|other| !std::ptr::addr_eq(Arc::as_ptr(other), own));
        }
    }
}

pub(super) fn give(client: &dyn Handle, token: &Token, extensions: &BTreeMap<String, String>) {
    let c_text = |text: &String| CString::new(text.as_str()).unwrap_or_default();
    let extensions: Vec<CString> = extensions.iter().flat_map(|(name, value)| [name, value]).map(c_text).collect();
    let expires_at_ms = Timestamp::now().as_millisecond() + i64::try_from(token.time_left().as_millis()).unwrap_or(0);
    // It refuses one that has expired, and then waits for the next.
    let code = ffi::set_token(client.handle(), &c_text(&token.value), expires_at_ms, &extensions);
    if code != Code::NoError {
        debug!(target: "librdkafka", "a token was not taken: {code}");
    }
}
