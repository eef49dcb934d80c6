//! Foresees which records a topic would refuse. A refusal by the broker costs the whole transaction.

use super::super::cluster::Configs;
use super::super::native::codec;
use crate::api::KafkaCompression;
use crate::model::{DeadLetter, Record};

/// Kafka's default, for a topic whose settings may not be read.
const DEFAULT_MESSAGE_BYTES: usize = 1_048_588;
/// More than a batch's header and one record's lengths take.
const BATCH_OVERHEAD_BYTES: usize = 128;
const HEADER_OVERHEAD_BYTES: usize = 10;
/// The client's codecs and ours differ a little. Within this share of the limit, the broker decides.
const DOUBT: usize = 16;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Limits {
    pub(super) message_bytes: Option<usize>,
    pub(super) is_compacted: bool,
}

impl Limits {
    pub(super) fn of(configs: &Configs) -> Self {
        Self {
            message_bytes: configs.get("max.message.bytes").and_then(|limit| limit.parse().ok()),
            is_compacted: configs.get("cleanup.policy").is_some_and(|policy| policy.contains("compact")),
        }
    }

    /// The broker has refused a record of this size.
    pub(super) fn learn_of_refusal(&mut self, bytes: usize) {
        self.message_bytes = Some(self.message_bytes.unwrap_or(DEFAULT_MESSAGE_BYTES).min(bytes) / 2);
    }

    /// A quick test: if it is false, there is no [refusal](Self::refusal).
    pub(super) fn may_refuse(&self, record: &Record<'_>) -> bool {
        (self.is_compacted && record.key.is_none())
            || self.message_bytes.is_some_and(|limit| record.size_bytes() > limit)
    }

    /// Why `topic` is sure to refuse the record, if it is.
    pub(super) fn refusal(&self, topic: &str, record: &Record<'_>, codec: KafkaCompression) -> Option<String> {
        if self.is_compacted && record.key.is_none() {
            return Some(format!("target topic {topic} refused it: it is compacted, and the record has no key"));
        }
        let (limit, size) = (self.message_bytes?, record.size_bytes());
        let doubt = if codec == KafkaCompression::None { 0 } else { limit / DOUBT };
        (size > limit && compressed_bytes(record, codec) > limit + doubt)
            .then(|| format!("its {size} bytes are over the max.message.bytes of target topic {topic}"))
    }

    /// Shortens the letter, unless it is sure to fit. `client_bytes` bounds it before compression.
    pub(super) fn fit(&self, letter: &mut DeadLetter<'_>, codec: KafkaCompression, client_bytes: usize) {
        let (size, overhead) = (
            letter.record.size_bytes(),
            BATCH_OVERHEAD_BYTES + HEADER_OVERHEAD_BYTES * (letter.record.headers.len() + 1),
        );
        let limit = self.message_bytes.unwrap_or(DEFAULT_MESSAGE_BYTES).min(client_bytes);
        // The client sends a batch as it is if compression would not shrink it.
        let room = limit.saturating_sub(overhead);
        let fits = size <= room
            || (size + overhead <= client_bytes && compressed_bytes(&letter.record, codec) <= room - room / DOUBT);
        if !fits {
            letter.shorten(size - room);
        }
    }
}

fn compressed_bytes(record: &Record<'_>, codec: KafkaCompression) -> usize {
    let headers = record.headers.iter().flat_map(|header| [Some(&header.name), header.value.as_ref()]);
    let parts = [record.key.as_ref(), record.payload.as_ref()].into_iter().chain(headers).flatten();
    let plain = parts.map(AsRef::as_ref).collect::<Vec<&[u8]>>().concat();
    let mut compressed = Vec::new();
    codec::compress(codec, &plain, &mut compressed);
    compressed.len()
}
