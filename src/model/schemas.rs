//! A registry's schemas and their ids. The fields have the names that Confluent's API gives them.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

/// How a record names its schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum SchemaId {
    /// Confluent's. It is unique only within a context.
    Number(u32),
    Guid(Uuid),
    /// Apicurio's two kinds.
    Global(u64),
    Content(u64),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Guid(guid) => guid.fmt(f),
            Self::Global(number) | Self::Content(number) => number.fmt(f),
        }
    }
}

/// All that an id stands for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Schema {
    /// Absent for Avro.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) schema_type: Option<String>,
    #[serde(rename = "schema")]
    pub(crate) text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) references: Option<Vec<SchemaReference>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) metadata: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) rule_set: Option<Value>,
}

impl Schema {
    pub(crate) fn kind(&self) -> &str {
        self.schema_type.as_deref().unwrap_or("AVRO")
    }

    pub(crate) fn references(&self) -> &[SchemaReference] {
        self.references.as_deref().unwrap_or_default()
    }

    /// Whether the two read a record alike, as far as that shows without parsing them.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        (self.kind(), &self.text, self.references(), &self.rule_set)
            == (other.kind(), &other.text, other.references(), &other.rule_set)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SchemaReference {
    pub(crate) name: String,
    pub(crate) subject: String,
    pub(crate) version: i32,
}

/// A schema in one of its places.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub(crate) struct SubjectVersion {
    #[serde(default)]
    pub(crate) subject: String,
    #[serde(default)]
    pub(crate) version: i32,
    #[serde(default)]
    pub(crate) id: u32,
    /// A digest of the schema, by which newer serializers may name it.
    pub(crate) guid: Option<Uuid>,
    /// It is no longer listed, but its id is still good.
    #[serde(skip)]
    pub(crate) is_deleted: bool,
    #[serde(flatten)]
    pub(crate) schema: Schema,
}
