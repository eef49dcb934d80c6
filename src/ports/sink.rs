//! Where records go, and where the checkpoints that cover them are kept.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use prometheus_client::metrics::counter::Counter;

use super::{SegmentStore, SharedColumns, SinkWriter, Slots, Targets};
use crate::model::{Coverage, Degradation, Forwarding, Identity, Problem, Report, ShardId, Slot};

/// Stores output and, in the same atomic act, a document that says how far the output goes.
///
/// The runtime owns the documents and their meaning. The sink owns the fence.
#[async_trait]
pub trait Sink: Send + Sync + 'static {
    /// What it has besides slots. The answer never changes.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// How it stands now.
    fn status(&self) -> SinkStatus {
        SinkStatus::default()
    }

    /// Logs in, without fencing. It is called again now and then, as a health check.
    async fn connect(&self, access: Access) -> Result<Destination, Problem>;

    /// Reads a slot without disturbing its writer. The answer may be stale, so it is never restored from.
    async fn look(&self, slot: Slot) -> Result<Option<Vec<u8>>, Problem>;

    /// Fences every earlier writer of a slot, settles what it left unfinished, and then reads the slot.
    async fn open(&self, slot: Slot) -> Result<Opened, Problem>;
}

/// What a caller means to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing may be written, not even to check the login.
    Read,
    /// It will open slots.
    Write,
}

/// What only some sinks have. Start from the default, and set the fields that apply.
#[derive(Clone, Default)]
pub struct Capabilities {
    /// What it was made for. The builder takes the pipeline's id, shards and interval from here.
    pub settings: Option<SinkSettings>,
    /// Without it, a source that has side segments is refused.
    pub segments: Option<Arc<dyn SegmentStore>>,
    /// Without them, nothing checks what becomes of the output.
    pub(crate) targets: Option<Arc<dyn Targets>>,
    /// Without them, the pipeline keeps its number of shards.
    pub(crate) slots: Option<Arc<dyn Slots>>,
    pub(crate) columns: Option<Arc<dyn SharedColumns>>,
    pub(crate) coverage: Option<Arc<dyn CoverageLog>>,
    pub(crate) chores: Vec<Arc<dyn Chore>>,
    /// Metrics of its own, each with its name and its help.
    pub(crate) counters: Vec<(&'static str, &'static str, Counter)>,
}

/// Keeps how far in time each shard's committed output is complete.
#[async_trait]
pub(crate) trait CoverageLog: Send + Sync {
    /// Called after commits, and now and then while idle.
    async fn record(&self, shard: ShardId, coverage: Vec<Coverage>) -> Result<(), Problem>;
}

/// Work that a sink does in rounds while records flow, and once more after the last commits.
#[async_trait]
pub(crate) trait Chore: Send + Sync {
    fn name(&self) -> &'static str;

    fn interval(&self) -> Duration;

    /// Gives what needs a person, and what else to put in the report.
    async fn round(&self, held: &BTreeSet<ShardId>) -> (Vec<Degradation>, ReportEntry);
}

pub(crate) type ReportEntry = Box<dyn FnOnce(&mut Report) + Send>;

/// How a sink stands.
#[derive(Clone, Debug, Default)]
pub struct SinkStatus {
    /// The memory that it has charged to its budget.
    pub buffered_bytes: usize,
    /// Whether its writers [take](SinkWriter::batch_terms) batches unopened. `None` if it has no such thing.
    pub forwarding: Option<Forwarding>,
}

/// What a sink must know of its pipeline before it connects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SinkSettings {
    /// Names the checkpoints.
    pub id: String,
    /// The number of shards.
    pub shards: u16,
    /// The time between commits.
    pub interval: Duration,
    /// The memory that the sink may hold in records not yet stored.
    pub buffer_bytes: usize,
    /// The largest record that it must be able to write.
    pub record_bytes: usize,
}

impl SinkSettings {
    /// The defaults of a Pipeline with that id and shard count.
    pub fn new(id: impl Into<String>, shards: u16) -> Self {
        Self { id: id.into(), shards, interval: Duration::from_secs(1), buffer_bytes: 64 << 20, record_bytes: 16 << 20 }
    }
}

/// A slot that has been fenced.
pub struct Opened {
    /// The last document committed to it. No earlier writer can commit another.
    pub document: Option<Vec<u8>>,
    /// Output that was committed, but has been removed before it could be published. The next commit gives it up.
    pub lost: Vec<String>,
    /// The only writer that can now commit to it.
    pub writer: Box<dyn SinkWriter>,
}

/// What a sink has learnt by logging in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Destination {
    /// The settings that fencing depends on. They may not change while the checkpoints last.
    pub identity: Identity,
    /// Whether the documents are lost when the process ends.
    pub volatile: bool,
    /// Whether it has a use for the settings of the source's topics.
    pub keeps_topic_configs: bool,
    /// What it writes, so that a source can refuse to read that.
    pub output: Option<OutputNames>,
}

/// The topics that a sink writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutputNames {
    /// The cluster that they are in.
    pub cluster_id: String,
    /// The target's name, with `{topic}` for the source topic's.
    pub topic_template: String,
    /// The topic that holds the checkpoints.
    pub checkpoint_topic: String,
    /// The id of the pipeline that mirrors those topics back, and whose records are not to be read.
    pub reverse_of: Option<String>,
}
