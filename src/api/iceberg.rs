//! The Iceberg section of the spec.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::shape::MOST_COLUMNS;
use super::{
    ByteSize, ColumnSpec, KafkaTls, MetadataField, PartitionTerm, S3SinkSpec, Secret, TableStore, TextValue,
    UnknownFields, rule,
};

/// Appends rows to Apache Iceberg tables. It creates those that do not exist.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct IcebergSinkSpec {
    /// The REST catalog.
    pub catalog: CatalogSpec,
    /// A namespace and a name, such as `shop.orders`. `{topic}` stands for the source's topic, or the one that a transform
    /// has chosen, with `_` for each dot.
    #[schemars(length(min = 1, max = 512))]
    pub table: String,
    /// The bucket that holds the checkpoints and dead letters.
    pub store: TableStore,
    /// Columns that a table is to have. Default: the table's own, those of each record's schema, or inferred from its JSON.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_COLUMNS))]
    pub schema: Vec<ColumnSpec>,
    /// What becomes of a field that has no column. `Add` gives it one. `Rescue` keeps it in the column `_rescued`. `Drop`
    /// leaves it out, and counts it. `Refuse` makes its record bad. Default: `Add`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknown_fields: Option<UnknownFields>,
    /// How a table that it creates is partitioned: by `country`, `day(created_at)`, `bucket(16, id)` or `truncate(2, name)`.
    /// There are `year`, `month` and `hour` too. Default: not at all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(max = 512)))]
    pub partition_by: Vec<String>,
    /// The format version of a table that it creates: 2 or 3. Default: 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 2, max = 3))]
    pub format_version: Option<u8>,
    /// A file that reaches this size is closed, and small files are joined up to it; 4Gi at most. Default: 128Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_file_bytes: Option<ByteSize>,
    /// Parts of the envelope to add to each row, each named with an underscore first: `_offset`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub metadata_fields: Vec<MetadataField>,
    /// Compaction of its own small files and manifests, and expiry of snapshots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upkeep: Option<Upkeep>,
}

/// A catalog with Iceberg's REST API. It takes at most one kind of login.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [rule("[has(self.token), has(self.oauth), has(self.sigv4)].filter(set, set).size() <= 1", ONE_LOGIN)]))]
#[non_exhaustive]
pub struct CatalogSpec {
    /// Its URL without `/v1`, such as `https://polaris.shop/api/catalog`.
    #[schemars(length(max = 1024))]
    pub uri: String,
    /// The warehouse to ask for, where the catalog has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub warehouse: Option<String>,
    /// A bearer token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Secret>,
    /// OAuth client credentials. Their tokens are renewed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth: Option<OAuthClient>,
    /// Signs requests with the store's login, as Glue and S3 Tables need.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sigv4: Option<SigV4>,
    /// For an `https` URL with a private CA or mutual TLS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<KafkaTls>,
}

pub(super) const ONE_LOGIN: &str = "set at most one of token, oauth, sigv4";

/// An OAuth client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct OAuthClient {
    /// The URL that gives tokens. Default: the catalog's `/v1/oauth/tokens`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub token_endpoint: Option<String>,
    /// For an `https` token endpoint with a private CA or mutual TLS. Default: the catalog's `tls`, if the endpoint is under its URL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_endpoint_tls: Option<KafkaTls>,
    /// The client's id.
    pub client_id: TextValue,
    /// The client's secret.
    pub client_secret: Secret,
    /// The scopes to ask for, with spaces between them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub scope: Option<String>,
    /// The audience to ask for, where the issuer needs one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub audience: Option<String>,
}

/// AWS's signature of requests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SigV4 {
    /// The name to sign for, such as `glue` or `s3tables`.
    #[schemars(length(min = 1, max = 64))]
    pub service: String,
    /// The catalog's region.
    #[schemars(length(min = 1, max = 64))]
    pub region: String,
}

/// A table's upkeep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Upkeep {
    /// Whether it is done. Default: true in the tables that this pipeline has created, and false in others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
}

impl IcebergSinkSpec {
    /// The table of a topic's records. A dot in it always ends a namespace.
    pub(crate) fn table_for(&self, topic: &str) -> String {
        self.table.replace("{topic}", &topic.replace('.', "_"))
    }

    /// Those that can be read. Validation names the others.
    pub(crate) fn partition_terms(&self) -> Vec<PartitionTerm> {
        self.partition_by.iter().filter_map(|term| PartitionTerm::parse(term).ok()).collect()
    }

    /// The store, with the settings that its files share with the tables'.
    pub(crate) fn files(&self) -> S3SinkSpec {
        S3SinkSpec { target_file_bytes: self.target_file_bytes, ..self.store.as_sink() }
    }
}
