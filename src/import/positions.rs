//! Where MirrorMaker stopped. Connect keeps, for each partition, the offset of the last record that it delivered.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::{Value, json};

use super::documents::{decode, fields, members, values};
use super::mirror::INTERNAL_BEFORE_KAFKA_4;
use super::{Draft, Outcome};
use crate::api::TopicSelection;
use crate::model::Partition;

/// As many as `startFrom.offsets` takes.
const MOST_POSITIONS: usize = 10_000;
const MOST_NAMED: usize = 20;

/// The next offset to read in each partition.
pub(crate) type Positions = BTreeMap<Partition, i64>;

#[derive(Clone)]
pub(crate) struct OffsetStore {
    pub(super) connector: String,
    /// The source cluster's alias, which each position names.
    pub(super) alias: String,
    /// The topics on the target that hold the positions. A later one overrides. Empty if they are not known.
    pub(crate) topics: Vec<String>,
    /// The group on the target that the running workers are in.
    pub(crate) worker_group: Option<String>,
}

impl OffsetStore {
    /// Applies one record of an offsets topic. Those of other connectors are passed over.
    pub(crate) fn apply(&self, key: &[u8], value: Option<&[u8]>, positions: &mut Positions) -> Outcome<()> {
        // Old workers could be told to write a schema beside each.
        let parse = |bytes: &[u8]| {
            let whole: Value = serde_json::from_slice(bytes).ok()?;
            Some(whole.get("payload").cloned().unwrap_or(whole))
        };
        let Some(key) = parse(key).filter(|key| key[0] == self.connector) else { return Ok(()) };
        let offset = value.map_or(Some(Value::Null), parse).ok_or("a position is not JSON")?;
        self.set(&key[1], &offset, positions)
    }

    fn set(&self, partition: &Value, offset: &Value, positions: &mut Positions) -> Outcome<()> {
        if partition["cluster"] != self.alias {
            return Ok(());
        }
        let index = partition["partition"].as_i64().and_then(|index| i32::try_from(index).ok());
        let (topic, index) = partition["topic"].as_str().zip(index).ok_or("a position names no topic and partition")?;
        let partition = Partition::new(topic, index);
        if offset.is_null() {
            positions.remove(&partition);
            return Ok(());
        }
        let next = offset["offset"].as_i64().and_then(|last| last.checked_add(1)).filter(|next| *next >= 0);
        let next = next.ok_or_else(|| format!("the position of {partition} is not an offset"))?;
        positions.insert(partition, next);
        Ok(())
    }
}

/// Connect's answer to `GET /connectors/NAME/offsets`, or the ConfigMap in which Strimzi lists those.
pub(crate) struct OffsetsFile(Vec<(Option<String>, Value)>);

impl OffsetsFile {
    pub(crate) fn parse(bytes: &[u8]) -> Outcome<Self> {
        let mut answers = Vec::new();
        for document in values(&decode(bytes))?.iter().flat_map(members) {
            answers.push((None, document.clone()));
            for (key, text) in fields(&document["data"]) {
                answers.extend(
                    text.as_str()
                        .and_then(|text| serde_json::from_str(text).ok())
                        .map(|answer| (Some(key.clone()), answer)),
                );
            }
        }
        answers.retain(|(_, answer): &(_, Value)| answer["offsets"].is_array());
        if answers.is_empty() {
            return Err("it is neither Connect's list of a connector's offsets, nor a ConfigMap with one".to_owned());
        }
        Ok(Self(answers))
    }

    /// Gives each mirror its positions.
    pub(crate) fn place(&self, drafts: &mut [Draft]) -> Outcome<()> {
        let stores = Vec::from_iter(drafts.iter().filter_map(|draft| draft.store.clone()));
        for draft in drafts {
            let Some(store) = draft.store.clone() else { continue };
            let own_key = format!("{}.json", store.connector.replace("->", "--"));
            let mut found = Vec::new();
            for (key, answer) in &self.0 {
                // Another connector that reads the same cluster may be further on, and its positions would leave a gap.
                let is_named = key.as_ref().is_some_and(|key| key != "offsets.json");
                if is_named && key.as_ref() != Some(&own_key) {
                    continue;
                }
                let mut positions = Positions::new();
                for entry in members(&answer["offsets"]) {
                    store.set(&entry["partition"], &entry["offset"], &mut positions)?;
                }
                let is_like = |other: &&OffsetStore| {
                    other.alias == store.alias && (!is_named || other.connector == store.connector)
                };
                if !positions.is_empty() && stores.iter().filter(is_like).count() > 1 {
                    return Err(format!(
                        "several flows read cluster {}: say with --only which one these offsets are of",
                        store.alias
                    ));
                }
                found.extend(Some(positions).filter(|positions| !positions.is_empty()));
            }
            if found.len() > 1 {
                return Err(format!("it has several lists of offsets for Pipeline {}: keep the right one", draft.name));
            }
            draft.start_at(found.pop().unwrap_or_default(), None)?;
            draft.note(
                "The positions are not checked against the source. A partition with none starts at its beginning, and one with a position past its end skips all that it holds: watch for StartClamped.",
            );
        }
        Ok(())
    }
}

impl Draft {
    /// The topics that it reads, given that MirrorMaker has these positions.
    pub(crate) fn selection_for(&mut self, positions: &Positions) -> Outcome<TopicSelection> {
        let selection = |draft: &Self| {
            draft.spec()?.source.kafka.unwrap_or_default().selection().map_err(|error| error.to_string())
        };
        let is_internal =
            |partition: &Partition| [".internal", "-internal"].iter().any(|end| partition.topic.ends_with(end));
        if positions.keys().any(is_internal)
            && let Some(Value::Array(exclusions)) = self.spec["source"]["kafka"].get_mut("excludeTopics")
        {
            exclusions.retain(|pattern| pattern != INTERNAL_BEFORE_KAFKA_4);
        }
        selection(self)
    }

    /// `available` has the offsets of each partition that it would read, if the source was asked.
    pub(crate) fn start_at(
        &mut self,
        mut positions: Positions,
        available: Option<&BTreeMap<Partition, Range<i64>>>,
    ) -> Outcome<()> {
        let selection = self.selection_for(&positions)?;
        let unread = positions.extract_if(.., |partition, _| !selection.includes(&partition.topic));
        let unread = BTreeSet::from_iter(
            unread.map(|(partition, _)| partition.topic).filter(|topic| !topic.ends_with("heartbeats")),
        );
        self.note_some("MirrorMaker has also copied these topics, which it does not read", unread);
        if let Some(available) = available {
            self.check(&mut positions, available)?;
        }
        if positions.is_empty() {
            return Err(format!(
                "MirrorMaker has no position in the topics of Pipeline {0}. If it has copied nothing, use --only {0} --from-beginning",
                self.name
            ));
        }
        if positions.len() > MOST_POSITIONS {
            return Err(format!(
                "Pipeline {} would have {} positions, and takes {MOST_POSITIONS}: import its topics in parts, with a name each",
                self.name,
                positions.len()
            ));
        }
        self.note(format!("It starts where MirrorMaker stopped, in {} partitions.", positions.len()));
        let entry = |(partition, offset): (&Partition, &i64)| json!({"topic": *partition.topic, "partition": partition.index, "offset": offset});
        self.start = Some(json!({"offsets": Vec::from_iter(positions.iter().map(entry))}));
        Ok(())
    }

    fn check(&mut self, positions: &mut Positions, available: &BTreeMap<Partition, Range<i64>>) -> Outcome<()> {
        let topics = BTreeSet::from_iter(available.keys().map(|partition| &partition.topic));
        let gone = positions.extract_if(.., |partition, _| !topics.contains(&partition.topic));
        let gone = BTreeSet::from_iter(gone.map(|(partition, _)| partition.topic));
        self.note_some("These topics have positions, but are no longer in the source", gone);
        let mut expired = Vec::new();
        for (partition, next) in &*positions {
            // Starting at the end instead, as a first run would, passes over all that the new topic holds.
            let range = available.get(partition).filter(|range| *next <= range.end).ok_or_else(|| {
                format!(
                    "MirrorMaker's position in {partition} is past the source's end. Was the topic recreated, or is this \
                     another cluster? Remove that position, or leave the topic out"
                )
            })?;
            expired.extend((*next < range.start).then(|| format!("{partition} {next}..{}", range.start - 1)));
        }
        self.note_some("These offsets were deleted from the source before MirrorMaker copied them", expired);
        let fresh =
            available.iter().filter(|(partition, range)| !range.is_empty() && !positions.contains_key(partition));
        self.note_some(
            "These partitions have no position, and start at their beginning",
            fresh.map(|(partition, _)| partition),
        );
        Ok(())
    }

    fn note_some(&mut self, what: &str, items: impl IntoIterator<Item = impl ToString>) {
        let mut items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
        if items.len() > MOST_NAMED {
            let more = items.drain(MOST_NAMED..).count();
            items.push(format!("and {more} more"));
        }
        if !items.is_empty() {
            self.note(format!("{what}: {}.", items.join(", ")));
        }
    }
}
