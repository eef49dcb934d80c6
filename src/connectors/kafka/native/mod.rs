//! Penstock's own Kafka client: connections, metadata, groups, and the fetching and writing of record batches.
//!
//! It exists because librdkafka hides batches, allocates for each record, and lacks transactions v2.

mod access;
pub(crate) mod batch;
mod client;
pub(crate) mod codec;
mod connection;
mod coordinator;
pub(crate) mod decode;
mod errors;
mod fetch;
mod groups;
mod outbox;
pub(crate) mod peek;
mod prefetch;
mod queue;
mod ramp;
pub(crate) mod records;
mod request;
mod round_trip;
mod sasl;
mod sender;
pub(crate) mod split;
#[cfg(test)]
mod tests;
mod tuning;
mod unpacked;

pub(super) use access::{Access, Address, Login, Tls};
pub(super) use client::{Client, topic_name};
pub(super) use errors::{
    Failure, Fault, blames_the_batch, is_too_large, is_transient, reason_of, refused, refused_with,
};
pub(super) use groups::{Commit, Commits, GroupClient};
pub(super) use prefetch::{Pace, Prefetcher};
pub(super) use queue::{Decoded, Sieve, Subscription, Whole};
pub(super) use sender::{Halt, Outgoing, Receipt, Sender};
pub(super) use tuning::{Backoff, Tuning};

pub(super) fn now_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
