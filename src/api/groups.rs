//! Consumer failover: which groups follow a mirror.

use std::collections::BTreeSet;
use std::time::Duration;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kafka::whole_name;
use super::{Span, one_of};
use crate::model::GroupState;

/// Which of the source's consumer groups have their offsets translated to the target.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [one_of(&["groups", "groupPattern"])]))]
pub struct SyncGroups {
    /// The groups' names.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1000), inner(length(min = 1, max = 249)))]
    pub groups: Option<Vec<String>>,
    /// Takes every group whose whole name matches this regular expression, now or later. The pipeline's own never matches.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub group_pattern: Option<String>,
    /// Leaves out groups that `groupPattern` matches. Each entry is a name or a regular expression for a whole name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude_groups: Vec<String>,
    /// How often the source's offsets are read. Default: `10s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Span>,
}

/// Which groups are synced.
#[derive(Clone, Debug)]
pub(crate) enum GroupSelection {
    Listed(BTreeSet<String>),
    /// Those that match the first pattern and none of the others.
    Pattern(Regex, Vec<Regex>),
}

impl GroupSelection {
    pub(crate) fn includes(&self, group: &str) -> bool {
        match self {
            Self::Listed(groups) => groups.contains(group),
            Self::Pattern(pattern, excluded) => {
                pattern.is_match(group) && !excluded.iter().any(|pattern| pattern.is_match(group))
            }
        }
    }
}

/// The groups of a backup or a restore.
#[derive(Clone, Debug, Default)]
pub(crate) struct GroupNames(Vec<(String, Regex)>);

impl GroupNames {
    pub(crate) fn new(entries: &[String]) -> Result<Self, regex::Error> {
        entries.iter().map(|entry| Ok((entry.clone(), whole_name(entry)?))).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn includes(&self, group: &str) -> bool {
        self.0.iter().any(|(name, pattern)| name == group || pattern.is_match(group))
    }

    /// The first entry that stands for none of these.
    pub(crate) fn unmatched(&self, groups: &BTreeSet<&str>) -> Option<&str> {
        let matches = |(name, pattern): &&(String, Regex)| groups.iter().any(|it| it == name || pattern.is_match(it));
        self.0.iter().find(|entry| !matches(entry)).map(|(name, _)| name.as_str())
    }
}

impl SyncGroups {
    /// How often the source's offsets are read.
    pub(crate) fn interval(&self) -> Duration {
        self.interval.map_or(Duration::from_secs(10), |span| span.0)
    }

    pub(crate) fn selection(&self) -> Result<GroupSelection, regex::Error> {
        let excluded = self.exclude_groups.iter().map(|pattern| whole_name(pattern));
        Ok(match &self.group_pattern {
            Some(pattern) => GroupSelection::Pattern(whole_name(pattern)?, excluded.collect::<Result<_, _>>()?),
            None => GroupSelection::Listed(self.groups.iter().flatten().cloned().collect()),
        })
    }
}

/// How the groups of `syncGroups` stand.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SyncGroupsStatus {
    /// The first 64, worst first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupStatus>,
    /// Whether there are more. None of those is in a graver state than the last that is listed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// Why groups may be missing altogether.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// One consumer group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GroupStatus {
    /// Its name.
    pub name: String,
    /// `Synced`, `Trailing`, `Approximate`, `MovedOnTarget`, `ActiveOnTarget`, `Paused`, `Failing` or `NoOffsets`.
    #[schemars(with = "String")]
    pub state: GroupState,
    /// Why, and in which partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}
