//! Consumer failover: which groups follow a mirror.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Span, one_of};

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
