//! What a program works on. It notes what is written, so that the rest of a record can go on as the bytes that it came as.

use std::rc::Rc;

use vrl::compiler::{SecretTarget, TargetValue};
use vrl::path::{OwnedSegment, OwnedTargetPath, OwnedValuePath, PathPrefix};
use vrl::value::{ObjectMap, Secrets, Value};

use super::{Envelope, Remapped};

#[derive(Debug)]
pub(super) struct Target {
    inner: TargetValue,
    was_an_array: bool,
    is_changed: bool,
    /// A path that was set or deleted, and that leads through a value of another type. VRL would replace that value, or
    /// leave it unmasked.
    misfit: Option<OwnedTargetPath>,
    /// The fields that a `del` has found.
    pub(super) removed: Vec<OwnedValuePath>,
    notes_removals: bool,
    has_key: bool,
    has_headers: bool,
    has_topic: bool,
    has_timestamp: bool,
}

impl Target {
    pub(super) fn new(value: Value, metadata: ObjectMap, secrets: Secrets, notes_removals: bool) -> Self {
        Self {
            was_an_array: value.is_array(),
            inner: TargetValue { value, metadata: metadata.into(), secrets },
            is_changed: false,
            misfit: None,
            removed: Vec::new(),
            notes_removals,
            has_key: false,
            has_headers: false,
            has_topic: false,
            has_timestamp: false,
        }
    }

    fn note_write(&mut self, path: &OwnedTargetPath) {
        match (path.prefix, path.path.segments.first()) {
            (PathPrefix::Event, _) => {
                self.is_changed = true;
                if !can_have(&self.inner.value, &path.path.segments) {
                    self.misfit = Some(path.clone());
                }
            }
            (PathPrefix::Metadata, Some(OwnedSegment::Field(name))) => {
                self.has_key |= name.as_str() == "key";
                self.has_headers |= name.as_str() == "headers";
                self.has_topic |= name.as_str() == "topic";
                self.has_timestamp |= name.as_str() == "timestamp";
            }
            (PathPrefix::Metadata, _) => {}
        }
    }

    pub(super) fn into_records(self, key_before: &Value) -> Result<Vec<Remapped>, String> {
        if let Some(path) = self.misfit {
            return Err(format!(
                "the transform sets or deletes {path}, inside a value that is not an object, or not an array"
            ));
        }
        let mut metadata = self.inner.metadata.into_object().unwrap_or_default();
        if metadata.is_empty()
            && !(self.has_key
                || self.has_headers
                || self.has_topic
                || self.has_timestamp
                || self.inner.value.is_array())
        {
            // As most programs leave it.
            let (value, is_changed, envelope) = (self.inner.value, self.is_changed, Envelope::default());
            return Ok(vec![Remapped { value, is_changed, is_tombstone: None, envelope }]);
        }
        let mut take = |name: &str, is_set: bool| is_set.then(|| metadata.remove(name).unwrap_or(Value::Null));
        let shared = Envelope {
            key: take("key", self.has_key).filter(|key| key != key_before).map(Rc::new),
            headers: take("headers", self.has_headers).map(Rc::new),
            topic: take("topic", self.has_topic).map(topic_name).transpose()?,
            timestamp: take("timestamp", self.has_timestamp).map(Rc::new),
        };
        let mut flag = |name: &str| match metadata.remove(name) {
            None | Some(Value::Null) => Ok(None),
            Some(value) => value.as_boolean().map(Some).ok_or_else(|| format!("%{name} must be a boolean")),
        };
        let (is_tombstone, splits) = (flag("tombstone")?, flag("split")?.unwrap_or(!self.was_an_array));
        let (values, is_changed) = match self.inner.value {
            Value::Array(values) if splits => (values, true),
            value => (vec![value], self.is_changed),
        };
        let envelopes = match metadata.remove("each") {
            None | Some(Value::Null) => vec![shared; values.len()],
            Some(Value::Array(each)) if each.len() == values.len() => {
                each.into_iter().map(|own| overlay(&shared, own)).collect::<Result<_, _>>()?
            }
            Some(_) => return Err(format!("%each must be an array of {} objects, one for each record", values.len())),
        };
        let record = |(value, envelope): (Value, Envelope)| Remapped { value, is_changed, is_tombstone, envelope };
        Ok(values.into_iter().zip(envelopes).map(record).collect())
    }
}

/// Whether each step of the path is into an object or an array as it says, or into nothing.
fn can_have(value: &Value, path: &[OwnedSegment]) -> bool {
    let Some((step, rest)) = path.split_first() else { return true };
    let inner = match (step, value) {
        (_, Value::Null) => None,
        (OwnedSegment::Field(name), Value::Object(fields)) => fields.get(name),
        (OwnedSegment::Index(index), Value::Array(items)) => {
            usize::try_from(*index).ok().or(items.len().checked_add_signed(*index)).and_then(|index| items.get(index))
        }
        _ => return false,
    };
    inner.is_none_or(|inner| can_have(inner, rest))
}

fn topic_name(topic: Value) -> Result<Rc<str>, String> {
    topic.to_str().map(Rc::from).ok_or_else(|| "%topic must be a string".to_owned())
}

fn overlay(shared: &Envelope, own: Value) -> Result<Envelope, String> {
    const FAULT: &str = "each element of %each must be an object with only key, headers, topic or timestamp";
    let mut own = own.into_object().ok_or(FAULT)?;
    let envelope = Envelope {
        key: own.remove("key").map(Rc::new).or_else(|| shared.key.clone()),
        headers: own.remove("headers").map(Rc::new).or_else(|| shared.headers.clone()),
        topic: own.remove("topic").map(topic_name).transpose()?.or_else(|| shared.topic.clone()),
        timestamp: own.remove("timestamp").map(Rc::new).or_else(|| shared.timestamp.clone()),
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
        let removed = self.inner.target_remove(path, compact);
        if path.prefix == PathPrefix::Event
            && matches!(removed, Ok(Some(_)))
            && self.notes_removals
            && !self.removed.contains(&path.path)
        {
            self.removed.push(path.path.clone());
        }
        removed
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
