//! What a program works on. It notes what is written, so that the rest of a record can go on as the bytes that it came as.

use vrl::compiler::{SecretTarget, TargetValue};
use vrl::path::{OwnedSegment, OwnedTargetPath, PathPrefix};
use vrl::value::{ObjectMap, Secrets, Value};

use super::{Envelope, Remapped};

#[derive(Debug)]
pub(super) struct Target {
    inner: TargetValue,
    is_changed: bool,
    /// `.` itself was assigned.
    is_replaced: bool,
    /// A field was set or deleted in a value that has none. VRL would replace the value, or leave it unmasked.
    is_misread: bool,
    has_key: bool,
    has_headers: bool,
    has_topic: bool,
}

impl Target {
    pub(super) fn new(value: Value, metadata: ObjectMap) -> Self {
        let inner = TargetValue { value, metadata: metadata.into(), secrets: Secrets::new() };
        Self {
            inner,
            is_changed: false,
            is_replaced: false,
            is_misread: false,
            has_key: false,
            has_headers: false,
            has_topic: false,
        }
    }

    fn note_write(&mut self, path: &OwnedTargetPath) {
        match (path.prefix, path.path.segments.first()) {
            (PathPrefix::Event, first) => {
                self.is_changed = true;
                self.is_replaced |= first.is_none();
                self.is_misread |= first.is_some_and(OwnedSegment::is_field)
                    && !matches!(self.inner.value, Value::Object(_) | Value::Null);
            }
            (PathPrefix::Metadata, Some(OwnedSegment::Field(name))) => {
                self.has_key |= name.as_str() == "key";
                self.has_headers |= name.as_str() == "headers";
                self.has_topic |= name.as_str() == "topic";
            }
            (PathPrefix::Metadata, _) => {}
        }
    }

    /// An array that was assigned to `.` gives a record for each element, and a null gives a tombstone.
    pub(super) fn into_records(self, key_before: &Value) -> Result<Vec<Remapped>, String> {
        if self.is_misread {
            return Err("the transform sets or deletes a field, and the value is not an object".to_owned());
        }
        let mut metadata = self.inner.metadata.into_object().unwrap_or_default();
        let mut take = |name: &str, is_set: bool| is_set.then(|| metadata.remove(name).unwrap_or(Value::Null));
        let shared = Envelope {
            key: take("key", self.has_key).filter(|key| key != key_before),
            headers: take("headers", self.has_headers),
            topic: take("topic", self.has_topic).map(topic_name).transpose()?,
        };
        let values = match self.inner.value {
            Value::Array(values) if self.is_replaced => values,
            value => vec![value],
        };
        let envelopes = match metadata.remove("each") {
            None | Some(Value::Null) => vec![shared; values.len()],
            Some(Value::Array(each)) if each.len() == values.len() => {
                each.into_iter().map(|own| overlay(&shared, own)).collect::<Result<_, _>>()?
            }
            Some(_) => return Err(format!("%each must be an array of {} objects, one for each record", values.len())),
        };
        let record = |(value, envelope): (Value, Envelope)| Remapped {
            is_changed: self.is_changed,
            is_tombstone: self.is_replaced && value.is_null(),
            value,
            envelope,
        };
        Ok(values.into_iter().zip(envelopes).map(record).collect())
    }
}

fn topic_name(topic: Value) -> Result<String, String> {
    topic.to_str().map(str::to_owned).ok_or_else(|| "%topic must be a string".to_owned())
}

fn overlay(shared: &Envelope, own: Value) -> Result<Envelope, String> {
    const FAULT: &str = "each element of %each must be an object with only key, headers or topic";
    let mut own = own.into_object().ok_or(FAULT)?;
    let envelope = Envelope {
        key: own.remove("key").or_else(|| shared.key.clone()),
        headers: own.remove("headers").or_else(|| shared.headers.clone()),
        topic: own.remove("topic").map(topic_name).transpose()?.or_else(|| shared.topic.clone()),
    };
    if own.is_empty() { Ok(envelope) } else { Err(FAULT.to_owned()) }
}

impl vrl::compiler::Target for Target {
    fn target_insert(&mut self, path: &OwnedTargetPath, value: Value) -> Result<(), String> {
        self.note_write(path);
        self.inner.target_insert(path, value)
    }

    fn target_get(&self, path: &OwnedTargetPath) -> Result<Option<&Value>, String> {
        self.inner.target_get(path)
    }

    fn target_get_mut(&mut self, path: &OwnedTargetPath) -> Result<Option<&mut Value>, String> {
        self.note_write(path);
        self.inner.target_get_mut(path)
    }

    fn target_remove(&mut self, path: &OwnedTargetPath, compact: bool) -> Result<Option<Value>, String> {
        self.note_write(path);
        self.inner.target_remove(path, compact)
    }
}

impl SecretTarget for Target {
    fn get_secret(&self, key: &str) -> Option<&str> {
        self.inner.get_secret(key)
    }

    fn insert_secret(&mut self, key: &str, value: &str) {
        self.inner.insert_secret(key, value);
    }

    fn remove_secret(&mut self, key: &str) {
        self.inner.remove_secret(key);
    }
}
