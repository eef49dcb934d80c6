//! Requests and answers on one connection.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, StrBytes};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout};

use super::access::{Access, Address, Stream};
use super::decode::Wary;
use super::request::Request;
use super::{Failure, refused, sasl};
use crate::model::ProblemReason;

const SETUP_TIMEOUT: Duration = Duration::from_secs(10);
/// A transfer may take any time, so long as it never stalls for this long.
const SILENCE: Duration = Duration::from_secs(15);
const LONGEST_THROTTLE: Duration = Duration::from_secs(30);
const LARGEST_ANSWER_BYTES: usize = 100_000_000;
/// A buffer that one large batch has stretched further is not kept.
const KEPT_BUFFER_BYTES: usize = 8 << 20;
const API_VERSIONS_VERSION: i16 = 3;

/// A broker, and a connection to it that is made when it is needed.
pub(super) struct Link {
    access: Arc<Access>,
    pub(super) address: Address,
    /// Taken out while in use, so that a failed or abandoned exchange closes it.
    connection: Option<Connection>,
    quiet_until: Instant,
    pub(super) largest_answer_bytes: usize,
}

impl Link {
    pub(super) fn new(access: &Arc<Access>, address: Address) -> Self {
        Self {
            access: Arc::clone(access),
            address,
            connection: None,
            quiet_until: Instant::now(),
            largest_answer_bytes: LARGEST_ANSWER_BYTES,
        }
    }

    async fn take_connection(&mut self) -> Result<Connection, Failure> {
        let is_valid = |connection: &Connection| connection.renew_at.is_none_or(|due| Instant::now() < due);
        if let Some(connection) = self.connection.take().filter(is_valid) {
            return Ok(connection);
        }
        let opened = timeout(SETUP_TIMEOUT, Connection::open(&self.access, &self.address)).await;
        opened.unwrap_or_else(|_| Err(broken(&self.address, "connecting timed out")))
    }

    pub(super) async fn abilities(&mut self) -> Result<&Abilities, Failure> {
        let connection = self.take_connection().await?;
        Ok(&self.connection.insert(connection).abilities)
    }

    /// Sends all the requests, and then reads their answers.
    pub(super) async fn exchange<R: Request>(
        &mut self,
        requests: &[R],
        version: i16,
    ) -> Result<Vec<R::Response>, Failure> {
        if self.quiet_until > Instant::now() {
            tokio::time::sleep_until(self.quiet_until).await;
        }
        let mut connection = self.take_connection().await?;
        connection.largest_answer_bytes = self.largest_answer_bytes;
        connection.abilities.require::<R>(version)?;
        let mut answers = Vec::with_capacity(requests.len());
        for request in requests {
            connection.send(request, version).await?;
        }
        for _ in requests {
            answers.push(connection.receive::<R>(version).await?);
        }
        self.connection = Some(connection);
        Ok(answers)
    }

    pub(super) async fn call<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response, Failure> {
        Ok(self.exchange(std::slice::from_ref(request), version).await?.remove(0))
    }

    /// A broker that enforces a quota answers at once, and asks the client to wait before it sends more.
    pub(super) fn throttle(&mut self, millis: i32) {
        let wait = Duration::from_millis(millis.try_into().unwrap_or(0)).min(LONGEST_THROTTLE);
        self.quiet_until = self.quiet_until.max(Instant::now() + wait);
    }
}

#[derive(Debug, Default)]
pub(super) struct Abilities {
    versions: BTreeMap<i16, RangeInclusive<i16>>,
    /// The cluster's `transaction.version`.
    pub(super) transaction_version: i16,
}

impl Abilities {
    pub(super) fn require<R: Request>(&self, version: i16) -> Result<(), Failure> {
        if self.versions.get(&(R::KEY as i16)).is_some_and(|versions| versions.contains(&version)) {
            return Ok(());
        }
        Err(Failure::Unsupported(format!("a broker lacks version {version} of the {:?} request", R::KEY)))
    }
}

pub(super) struct Connection {
    stream: Box<dyn Stream>,
    address: Address,
    client_id: StrBytes,
    pub(super) abilities: Abilities,
    /// Shortly before the login expires.
    renew_at: Option<Instant>,
    sent: i32,
    answered: i32,
    /// For answers.
    buffer: BytesMut,
    largest_answer_bytes: usize,
}

impl Connection {
    async fn open(access: &Access, address: &Address) -> Result<Self, Failure> {
        let mut connection = Self {
            stream: access.open(address).await?,
            address: address.clone(),
            client_id: access.client_id.clone().into(),
            abilities: Abilities::default(),
            renew_at: None,
            sent: 0,
            answered: 0,
            buffer: BytesMut::new(),
            largest_answer_bytes: 1 << 20,
        };
        let asked = Instant::now();
        connection.abilities = connection.ask_abilities().await?;
        access.distance.note(asked.elapsed());
        if let Some(login) = &access.login {
            let lifetime = sasl::log_in(&mut connection, login).await?;
            connection.renew_at = lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime.mul_f64(0.75)));
        }
        Ok(connection)
    }

    async fn ask_abilities(&mut self) -> Result<Abilities, Failure> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name("penstock".into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        self.send(&request, API_VERSIONS_VERSION).await?;
        let mut body = self.receive_body::<ApiVersionsRequest>(API_VERSIONS_VERSION).await?;
        // A broker that lacks this version answers in the first, which starts alike.
        if body.chunk().starts_with(&ResponseError::UnsupportedVersion.code().to_be_bytes()) {
            return Err(Failure::Unsupported("a broker is older than Kafka 2.4".to_owned()));
        }
        let answer: ApiVersionsResponse = body.decode(API_VERSIONS_VERSION).map_err(|cause| self.broken(cause))?;
        if answer.error_code != 0 {
            return Err(Failure::Problem(refused("asking for versions", answer.error_code)));
        }
        let transactions = answer.finalized_features.iter().find(|feature| feature.name == *"transaction.version");
        Ok(Abilities {
            versions: answer.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect(),
            transaction_version: transactions.map_or(0, |feature| feature.max_version_level),
        })
    }

    pub(super) async fn send<R: Request>(&mut self, request: &R, version: i16) -> Result<(), Failure> {
        self.sent = self.sent.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY as i16)
            .with_request_api_version(version)
            .with_correlation_id(self.sent)
            .with_client_id(Some(self.client_id.clone()));
        // Not kept, since a process may have a link for each shard and broker.
        let mut frame = Vec::with_capacity(request.compute_size(version).unwrap_or(0) + self.client_id.len() + 16);
        frame.put_u32(0);
        let encoded = header.encode(&mut frame, R::header_version(version));
        encoded.and_then(|()| request.encode(&mut frame, version)).map_err(|error| self.broken(error))?;
        let length = i32::try_from(frame.len() - 4).map_err(|_| self.broken("a request is too large"))?;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        let mut unsent = frame.as_slice();
        while !unsent.is_empty() {
            moved(&self.address, self.stream.write_buf(&mut unsent)).await?;
        }
        Ok(())
    }

    pub(super) async fn receive<R: Request>(&mut self, version: i16) -> Result<R::Response, Failure> {
        self.receive_body::<R>(version).await?.decode(version).map_err(|cause| self.broken(cause))
    }

    pub(super) async fn receive_body<R: Request>(&mut self, version: i16) -> Result<Wary, Failure> {
        self.read(4).await?;
        let length = self.buffer.get_u32() as usize;
        if length > self.largest_answer_bytes {
            return Err(self.broken(format!("it sent an answer of {length} bytes, which is over the limit")));
        }
        self.read(length).await?;
        // Once the answer has been dropped, the buffer takes its memory back.
        let mut body = Wary::new(self.buffer.split().freeze());
        if length > KEPT_BUFFER_BYTES {
            self.buffer = BytesMut::new();
        }
        let header: ResponseHeader =
            body.decode(R::Response::header_version(version)).map_err(|cause| self.broken(cause))?;
        self.answered = self.answered.wrapping_add(1);
        if header.correlation_id == self.answered { Ok(body) } else { Err(self.broken("it answered out of turn")) }
    }

    async fn read(&mut self, length: usize) -> Result<(), Failure> {
        self.buffer.clear();
        self.buffer.reserve(length);
        let mut unfilled = (&mut self.buffer).limit(length);
        while unfilled.has_remaining_mut() {
            moved(&self.address, self.stream.read_buf(&mut unfilled)).await?;
        }
        Ok(())
    }

    fn broken(&self, cause: impl std::fmt::Display) -> Failure {
        broken(&self.address, cause)
    }
}

/// Waits for a read or a write to move some bytes.
async fn moved(address: &Address, transfer: impl Future<Output = std::io::Result<usize>>) -> Result<(), Failure> {
    match timeout(SILENCE, transfer).await {
        Ok(Ok(0)) => Err(broken(address, "it closed the connection")),
        Ok(Ok(_)) => Ok(()),
        Ok(Err(error)) => Err(broken(address, error)),
        Err(_) => Err(broken(address, "it timed out")),
    }
}

fn broken(address: &Address, cause: impl std::fmt::Display) -> Failure {
    Failure::new(ProblemReason::Unreachable, format!("broker {address}: {cause}"))
}
