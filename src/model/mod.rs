//! The values that every other module speaks in. Nothing here does I/O.

mod coverage;
mod directive;
mod finding;
mod grant;
mod groups;
mod ids;
mod lineage;
mod load;
mod output;
mod record;
mod remedy;
mod result;
mod schemas;
mod shard_map;
mod stored;
mod table;
mod trouble;
mod wish;

pub(crate) use coverage::{Coverage, Reach, Sighting};
pub(crate) use directive::ShardHistory;
pub(crate) use directive::StoredRewind;
pub use directive::{Action, Directives, Landing, Recovery, Rewind};
pub(crate) use finding::{Finding, Inventory, counted, several};
pub use grant::{
    Floor, Forwarding, Grant, JournalEntry, Layout, Progress, Report, RewindReport, Sequenced, ShardReport, ShardState,
    Steering, TimedResult,
};
pub(crate) use grant::{GrantUpdate, PROTOCOL_VERSION};
pub(crate) use groups::{GroupOffsets, Translation};
pub use groups::{GroupReport, GroupState, GroupsReport};
pub use ids::{GrantId, Partition, ShardId, shard_of_key, shard_of_partition};
pub(crate) use lineage::{Author, Feed, Link, Links, Place, WrittenTarget, WrittenTargets};
pub(crate) use load::{Backlog, PartitionLag, Rate};
pub use load::{Lag, PartLoad, ShardLoad, Usage};
pub use output::{BadRecordPolicy, DeadLetter, Output, Rows, SourceObject};
pub use record::{Header, Record, TopicShape, Watermarks};
pub use remedy::{Remedies, Skip, Skipped};
pub use result::{CheckpointResult, FailureDisposition};
pub(crate) use schemas::{Schema, SchemaId, SchemaReference, SubjectVersion};
pub(crate) use shard_map::{Inheritance, MOST_SHARDS, ShardMap, Slice, slice_name};
pub use shard_map::{Reshard, ReshardFailure};
pub use stored::SinkState;
pub(crate) use stored::{Checkpoint, Origin, Owner, Stored, UnreadableState};
pub use stored::{Identity, Positions, Slot};
pub use trouble::{Degradation, DegradedReason, Incident, IncidentReason, Notice, Problem, ProblemReason};

pub(crate) use ids::{frozen_hash, short_digest};
pub(crate) use table::{Column, ColumnType, DECIMAL_DIGITS, RESCUED_COLUMN, Table, TimeUnit, decimal_text};
pub(crate) use wish::{MOST_INFERRED_COLUMNS, Wish};
