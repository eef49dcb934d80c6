//! What a source record becomes: output, or a dead letter.

use arrow_array::RecordBatch;

use super::{Header, Record};

const TRUNCATED: &str = "penstock.truncated";
const REST: &str = "penstock.rest";

/// One record that a transform has made.
#[derive(Clone, Debug)]
pub struct Output<'a> {
    /// Its topic, partition and offset are those of the source record.
    pub record: Record<'a>,
    /// The topic that was chosen for it, instead of the source's.
    pub topic: Option<String>,
    /// The time that it is filed under, in milliseconds since the Unix epoch, instead of its timestamp.
    pub time: Option<i64>,
    /// The values that it is filed under: one for each field that the sink's path names, as text.
    pub path_values: Vec<Option<String>>,
}

impl<'a> From<Record<'a>> for Output<'a> {
    fn from(record: Record<'a>) -> Self {
        Self { record, topic: None, time: None, path_values: Vec::new() }
    }
}

impl Output<'_> {
    /// The topic that was chosen for it, or else its source's.
    pub(crate) fn destination(&self) -> &str {
        self.topic.as_deref().unwrap_or(self.record.topic)
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.record.size_bytes() + size_of_val(&*self.record.headers)
    }
}

/// Outputs whose values are the rows of an Arrow batch.
#[derive(Clone, Debug)]
pub struct Rows<'a> {
    /// Batches with the same version have the same columns.
    pub version: String,
    /// The values.
    pub batch: RecordBatch,
    /// One for each row, with no payload.
    pub outputs: Vec<Output<'a>>,
    /// How many of their fields had no column.
    pub dropped_fields: u64,
    /// How many of their values are in the column `_rescued`.
    pub rescued_values: u64,
}

/// The object that a batch was read from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceObject {
    /// Its key.
    pub key: String,
    /// Tells it from other uploads of that key. Empty if unknown.
    pub etag: String,
    /// The lane's offset of its first record.
    pub first_offset: i64,
}

impl SourceObject {
    /// The offset that a person knows a record by: in an object, its number there, from 0.
    pub fn offset_of(object: Option<&Self>, record: &Record<'_>) -> i64 {
        record.offset.saturating_sub(object.map_or(0, |object| object.first_offset))
    }
}

/// What becomes of a record that cannot be framed, decoded, transformed or written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BadRecordPolicy {
    /// Its lane stops there.
    #[default]
    Halt,
    /// It is counted, and left out.
    Skip,
    /// It is counted, and goes to the sink's dead letters in the same commit.
    DeadLetter,
    /// The same, but the letter has only where the record was and what is wrong with it.
    DeadLetterReference,
}

/// A bad record as it was read, with headers added that say where it came from and what is wrong with it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetter<'a> {
    /// The record.
    pub record: Record<'a>,
    /// How many of its headers it came with.
    own_headers: usize,
}

impl<'a> DeadLetter<'a> {
    const LONGEST_CAUSE_BYTES: usize = 1000;

    pub(crate) fn new(mut record: Record<'a>, object: Option<&SourceObject>, pipeline: &str, cause: &str) -> Self {
        let own_headers = record.headers.len();
        // Or it would delete its key when it is replayed.
        if Self::is_truncated(&record) {
            record.payload.get_or_insert_default();
        }
        let facts = [
            ("penstock.error", cause[..cause.floor_char_boundary(Self::LONGEST_CAUSE_BYTES)].to_owned()),
            ("penstock.pipeline", pipeline.to_owned()),
            ("penstock.topic", record.topic.to_owned()),
            ("penstock.partition", record.partition.to_string()),
            ("penstock.offset", SourceObject::offset_of(object, &record).to_string()),
        ];
        let timestamp = record.timestamp.map(|millis| ("penstock.timestamp", millis.to_string()));
        let object = object.map(|object| ("penstock.object", object.key.clone()));
        record
            .headers
            .extend(facts.into_iter().chain(timestamp).chain(object).map(|(name, value)| Self::header(name, value)));
        Self { record, own_headers }
    }

    fn header(name: &'static str, value: String) -> Header<'static> {
        Header { name: name.as_bytes().into(), value: Some(value.into_bytes().into()) }
    }

    /// The record without its key, headers and value.
    pub(crate) fn emptied(record: &Record<'a>) -> Record<'a> {
        let rest = record.headers.iter().find(|header| **header == Self::rest_mark()).cloned();
        Record {
            key: None,
            headers: [Self::truncation_mark()].into_iter().chain(rest).collect(),
            payload: None,
            ..*record
        }
    }

    /// Whether the record is a letter that is not whole, or is to become one.
    pub(crate) fn is_truncated(record: &Record<'_>) -> bool {
        record.headers.iter().any(|header| *header.name == *TRUNCATED.as_bytes())
    }

    /// Marks a record that is not whole.
    pub(crate) fn truncation_mark() -> Header<'static> {
        Self::header(TRUNCATED, "true".to_owned())
    }

    /// Marks a record that stands for all that is left of its object.
    pub(crate) fn rest_mark() -> Header<'static> {
        Self::header(REST, "true".to_owned())
    }

    /// Marks it as cut short, and takes `excess` bytes off it: from its value, then its own headers, then its key.
    pub fn shorten(&mut self, excess: usize) {
        let wanted = self.record.size_bytes().saturating_sub(excess);
        let record = &mut self.record;
        record.headers.push(Self::truncation_mark());
        record.payload.get_or_insert_default();
        let mut excess = record.size_bytes() - wanted;
        let cut = |bytes: &mut Option<std::borrow::Cow<'a, [u8]>>, excess: usize| {
            let Some(bytes) = bytes.as_mut().filter(|_| excess > 0) else { return excess };
            let taken = excess.min(bytes.len());
            *bytes = bytes[..bytes.len() - taken].to_vec().into();
            excess - taken
        };
        excess = cut(&mut record.payload, excess);
        let mut kept = self.own_headers;
        while excess > 0 && kept > 0 {
            kept -= 1;
            excess = excess.saturating_sub(record.headers[kept].size_bytes());
        }
        record.headers.drain(kept..std::mem::replace(&mut self.own_headers, kept));
        cut(&mut record.key, excess);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_letter_loses_its_value_then_its_own_headers_then_its_key_and_never_its_origin() {
        let bytes = Some(vec![b'x'; 100].into());
        let header = Header { name: b"own".into(), value: bytes.clone() };
        let record = Record { key: bytes.clone(), payload: bytes, headers: vec![header], ..Record::default() };
        let whole = DeadLetter::new(record, None, "id", &"é".repeat(999));
        for (excess, expected) in [(10, (68, 7, 100)), (100, (0, 6, 100)), (200, (0, 6, 81)), (9999, (0, 6, 0))] {
            let mut letter = whole.clone();
            letter.shorten(excess);
            let Record { key, payload, headers, .. } = letter.record;
            assert_eq!((payload.unwrap().len(), headers.len(), key.unwrap().len()), expected);
            assert_eq!(headers.last(), Some(&DeadLetter::truncation_mark()));
        }
    }
}
