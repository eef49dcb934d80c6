//! From Java's regular expressions for whole names to a list of names, or to a pattern and its exclusions.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::Outcome;
use super::settings::Settings;

pub(super) struct Selection {
    included: Vec<String>,
    excluded: Vec<String>,
}

impl Selection {
    /// `entries` are the expressions in the setting that messages call `name`.
    pub(super) fn of<'a>(name: &str, entries: impl IntoIterator<Item = &'a str>) -> Outcome<Self> {
        static ALL_BUT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\^?\(\?!(.*)\)(\.[*+])\$?$").unwrap());
        let entries = Vec::from_iter(entries);
        if let [only] = entries.as_slice()
            && let Some(found) = ALL_BUT.captures(only)
        {
            let excluded = format!("(?:{}).*", convert(name, &found[1])?);
            return Ok(Self { included: vec![found[2].to_owned()], excluded: vec![excluded] });
        }
        let included = entries.into_iter().map(|entry| convert(name, entry)).collect::<Outcome<_>>()?;
        Ok(Self { included, excluded: Vec::new() })
    }

    /// MirrorMaker's `topics` or `groups`, less their exclusions, which are `by_default` if none is set.
    pub(super) fn of_mirror(settings: &Settings, key: &str, by_default: &str) -> Outcome<Self> {
        let mut selection = Self::of(settings.name(key), list(settings.text(key)?.unwrap_or(".*")))?;
        let (current, old) = (format!("{key}.exclude"), format!("{key}.blacklist"));
        let exclusions = if settings.peek(&current).is_none() { old } else { current };
        for entry in list(settings.text(&exclusions)?.unwrap_or(by_default)) {
            selection.exclude(convert(settings.name(&exclusions), entry)?);
        }
        Ok(selection)
    }

    pub(super) fn exclude(&mut self, pattern: String) {
        if !self.excluded.contains(&pattern) {
            self.excluded.push(pattern);
        }
    }

    /// What it includes, if that is a plain list.
    pub(super) fn names(&self) -> Option<Vec<String>> {
        self.included.iter().map(|entry| literal(entry)).collect()
    }

    /// Sets the field for names, or those for a pattern and its exclusions. It gives `false` if nothing is selected.
    pub(super) fn write(&self, section: &mut Value, [names, pattern, exclusions]: [&str; 3]) -> bool {
        match self.names() {
            Some(mut listed) => {
                let excluded =
                    Vec::from_iter(self.excluded.iter().flat_map(|entry| Regex::new(&format!("^(?:{entry})$"))));
                let mut seen = std::collections::BTreeSet::new();
                listed.retain(|name| seen.insert(name.clone()) && !excluded.iter().any(|entry| entry.is_match(name)));
                section[names] = json!(listed);
                !listed.is_empty()
            }
            None => {
                section[pattern] = json!(self.included.join("|"));
                if !self.excluded.is_empty() {
                    section[exclusions] = json!(self.excluded);
                }
                true
            }
        }
    }
}

/// The entries of one of Kafka's lists.
pub(super) fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

fn convert(name: &str, java: &str) -> Outcome<String> {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\Q(.*?)(?:\\E|$)").unwrap());
    let pattern = QUOTED.replace_all(java, |found: &Captures<'_>| regex::escape(&found[1]));
    if Regex::new(&pattern).is_err() {
        return Err(format!(
            "{name} has an expression that is not valid, or that looks around or back. Rewrite it in a copy, with exclusions"
        ));
    }
    if pattern.contains(['=', '"', '\n']) {
        return Err(format!("{name} has a quote or `=`, which no name has. Does its line end in a stray backslash?"));
    }
    Ok(pattern.into_owned())
}

/// The one name that a pattern matches. A bare dot matches more than a dot.
fn literal(pattern: &str) -> Option<String> {
    let is_literal = pattern
        .replace(r"\.", "_")
        .replace(r"\-", "_")
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    is_literal.then(|| pattern.replace('\\', ""))
}
