//! Decodes a broker's answer without trusting its counts.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::ByteBuf;

/// Tags are varints too, and may be larger than what follows them.
const SLACK: usize = 128;

/// `kafka-protocol` allocates for as many elements as an array claims to have, and a failed allocation ends the process.
/// In the protocol's flexible versions every count is a varint, and only varints and booleans are read byte by byte, so
/// this can refuse a count that the rest of the answer could not hold.
pub(crate) struct Wary {
    bytes: Bytes,
    varint: u64,
    shift: u32,
}

impl Wary {
    pub(crate) fn new(bytes: Bytes) -> Self {
        Self { bytes, varint: 0, shift: 0 }
    }

    /// `version` must be a flexible one, unless `T` has no arrays.
    pub(crate) fn decode<T: Decodable>(&mut self, version: i16) -> Result<T, String> {
        T::decode(self, version).map_err(|error| format!("its answer is malformed: {error}"))
    }
}

impl Buf for Wary {
    fn remaining(&self) -> usize {
        self.bytes.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.bytes.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }

    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let byte = self.bytes.try_get_u8()?;
        let value = self.varint | u64::from(byte & 0x7f) << self.shift;
        let (requested, available) = (usize::try_from(value).unwrap_or(usize::MAX), self.remaining());
        if requested > available + SLACK || self.shift > 28 {
            return Err(TryGetError { requested, available });
        }
        (self.varint, self.shift) = if byte < 0x80 { (0, 0) } else { (value, self.shift + 7) };
        Ok(byte)
    }
}

impl ByteBuf for Wary {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::FetchResponse;

    use super::*;

    #[test]
    fn an_answer_that_claims_four_billion_topics_is_an_error() {
        let answer = [&[0; 10][..], &[0xff, 0xff, 0xff, 0xff, 0x0f]].concat();
        assert!(Wary::new(answer.into()).decode::<FetchResponse>(12).unwrap_err().contains("malformed"));
        let empty = [&[0; 10][..], &[1, 0]].concat();
        assert!(Wary::new(empty.into()).decode::<FetchResponse>(12).unwrap().responses.is_empty());
    }
}
