//! A Pipeline in the making, with what its user must do and know.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::{OffsetStore, Outcome};
use crate::api::{Invalid, PipelineSpec, parse_spec, validate};

/// The start of a Pipeline whose positions are not known. A group with no offsets is refused, so it cannot start by mistake.
const NO_POSITIONS: &str = "positions-not-imported";
/// The names of its Secrets and pods add to this.
const LONGEST_NAME: usize = 48;

pub(crate) struct Draft {
    pub(crate) name: String,
    namespace: Option<String>,
    pub(super) spec: Value,
    pub(super) start: Option<Value>,
    /// Where a mirror's positions are kept.
    pub(crate) store: Option<OffsetStore>,
    /// What would make its output differ from the old tool's. Any of these suspends it.
    holds: Vec<String>,
    notes: Vec<String>,
    /// The Secrets to create: their keys, and what goes in each.
    secrets: BTreeMap<String, Vec<(&'static str, String)>>,
}

#[derive(Default)]
pub(super) struct Drafts(pub(super) Vec<Draft>);

impl Drafts {
    /// Adds a draft with a name like `wanted` that Kubernetes allows, and that no other has.
    pub(super) fn add(&mut self, wanted: &str, namespace: Option<&str>) -> &mut Draft {
        let lower = wanted.to_ascii_lowercase();
        let words = lower.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let mut stem = Vec::from_iter(words).join("-");
        stem.truncate(LONGEST_NAME);
        let stem = if stem.is_empty() { "imported" } else { stem.trim_end_matches('-') };
        let (mut name, mut number) = (stem.to_owned(), 1);
        while self.0.iter().any(|draft| draft.name == name && draft.namespace.as_deref() == namespace) {
            number += 1;
            name = format!("{stem}-{number}");
        }
        let index = self.0.len();
        self.0.push(Draft {
            name,
            namespace: namespace.map(str::to_owned),
            spec: json!({}),
            start: None,
            store: None,
            holds: Vec::new(),
            notes: Vec::new(),
            secrets: BTreeMap::new(),
        });
        &mut self.0[index]
    }
}

impl Draft {
    pub(super) fn hold(&mut self, why: impl Into<String>) {
        self.holds.push(why.into());
    }

    pub(crate) fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    /// Asks the user for a key in the Secret of `role`, and refers to it.
    pub(super) fn ask_for(&mut self, role: &str, key: &'static str, content: String) -> Value {
        let name = format!("{}-{role}", self.name);
        self.secrets.entry(name.clone()).or_default().push((key, content));
        json!({"secretKeyRef": {"name": name, "key": key}})
    }

    /// The Secret that `value` names in the way of Strimzi's config provider, if the Pipeline can use it too.
    pub(super) fn existing_secret(&self, value: Option<&str>) -> Option<Value> {
        static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^\$\{(?:strimzi)?secrets?:(?:([a-z0-9-]+)/)?([a-z0-9.-]+):([\w.-]+)\}$").unwrap()
        });
        let found = REFERENCE.captures(value?)?;
        let is_near = found.get(1).is_none_or(|namespace| Some(namespace.as_str()) == self.namespace.as_deref());
        is_near.then(|| json!({"secretKeyRef": {"name": found[2], "key": found[3]}}))
    }

    /// A reference to where the secret `value` is, or to where the user is asked to put it.
    pub(super) fn secret(&mut self, role: &str, key: &'static str, value: Option<&str>, content: String) -> Value {
        self.existing_secret(value).unwrap_or_else(|| self.ask_for(role, key, content))
    }

    pub(crate) fn start_from_the_beginning(&mut self) {
        self.start = Some(json!({"position": "Earliest"}));
        self.note("It starts at the beginning, and so writes again whatever the old tool has written.");
    }

    fn holds(&self) -> impl Iterator<Item = &str> {
        let unplaced = match self.store {
            Some(_) => {
                "It has no positions yet. Stop MirrorMaker, then import again with --read-offsets or --offsets FILE."
            }
            None => {
                "It has no positions, since the connector's name tells its consumer group. Add `name`, and import again."
            }
        };
        self.start.is_none().then_some(unplaced).into_iter().chain(self.holds.iter().map(String::as_str))
    }

    pub(super) fn manifest(&self) -> Value {
        let mut spec = if self.holds().next().is_some() { json!({"suspend": true}) } else { json!({}) };
        for field in ["source", "transform", "sink", "checkpoint", "limits", "onBadRecord"] {
            if let Some(value) = self.spec.get(field) {
                spec[field] = value.clone();
            }
        }
        spec["source"]["kafka"]["startFrom"] = self.start.clone().unwrap_or(json!({"consumerGroup": NO_POSITIONS}));
        let mut metadata = json!({"name": self.name});
        if let Some(namespace) = &self.namespace {
            metadata["namespace"] = json!(namespace);
        }
        json!({"apiVersion": "penstock.dev/v1alpha1", "kind": "Pipeline", "metadata": metadata, "spec": spec})
    }

    /// The spec so far, validated.
    pub(crate) fn spec(&self) -> Outcome<PipelineSpec> {
        let invalid = |invalid: Invalid| format!("Pipeline {} would not be valid: {invalid}", self.name);
        let spec = parse_spec(&self.manifest()["spec"]).map_err(invalid)?;
        validate(&spec, &spec.id(self.namespace.as_deref().unwrap_or("default"), &self.name)).map_err(invalid)?;
        Ok(spec)
    }

    pub(super) fn report(&self) -> Vec<String> {
        let mut lines = vec![format!("Pipeline {}:", self.name)];
        lines.extend(self.holds().map(|why| format!("  SUSPENDED: {why}")));
        lines.extend(self.notes.iter().map(|note| format!("  {note}")));
        let namespace = self.namespace.as_deref().filter(|namespace| super::settings::is_word(namespace));
        let place = namespace.map(|namespace| format!(" --namespace={namespace}")).unwrap_or_default();
        for (name, keys) in &self.secrets {
            lines.push(format!("  It needs Secret {name}. Write these files, then create it:"));
            lines.extend(keys.iter().map(|(key, content)| format!("    secrets/{name}/{key}: {content}")));
            lines.push(format!("    kubectl create secret generic {name}{place} --from-file=secrets/{name}"));
        }
        lines
    }
}
