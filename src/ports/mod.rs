//! The traits that the runtime drives: implement them to bring your own source, decoder, transform, sink or coordinator.

mod columns;
mod coordinator;
mod decoder;
mod edges;
mod framer;
mod groups;
mod inspection;
mod lane;
mod leftovers;
mod looks;
mod resharding;
mod schemas;
mod segments;
mod sink;
mod source;
mod transform;
mod writer;

pub(crate) use columns::SharedColumns;
pub use coordinator::{AllShards, Coordinator};
pub use decoder::{Decoder, Framing, RecordError};
pub(crate) use edges::{Lineage, Presence, Provenance, Route, Start, Supply, TargetIds, Targets};
pub use framer::{FrameError, RecordFramer};
pub(crate) use groups::{Bookmark, Bookmarks, GroupReader, ShardBookmarks};
pub(crate) use inspection::{Extent, Imprint, Imprints, Inspected, imprints_from};
pub use lane::{Batch, BatchTerms, Offered, SealedBatch, SourceLane};
pub(crate) use leftovers::Leftovers;
pub(crate) use looks::CONCURRENT_LOOKS;
pub(crate) use resharding::{ByPartition, Division, Holding, Holdings, InheritedState, PlainSlots, Slots};
pub(crate) use schemas::{Lookup, SchemaSource, SchemaStore, Standing};
pub use segments::{SegmentChanges, SegmentStore, Segments, StoredSegments};
pub use sink::{Access, Capabilities, Destination, Opened, OutputNames, Sink, SinkSettings, SinkStatus};
pub(crate) use sink::{Chore, CoverageLog, ReportEntry};
pub use source::{
    DEFAULT_COMPONENT_TYPE, Flusher, Lifecycle, ShardStatus, Source, SourceContext, SourceEvent, SourceStatus,
};
pub use transform::{EncodedRows, RowEncoder, Setback, Transform};
pub use writer::{Commit, CommitOutcome, Parcel, Refusal, Room, Sealed, SinkWriter, WriteError};
