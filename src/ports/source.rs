//! The control side of the source contract.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::{self, BoxFuture, FutureExt};
use serde_json::Value;

use super::{Destination, Division, Framing, Provenance, Segments, SourceLane};
use crate::model::{
    Backlog, Coverage, Degradation, Forwarding, Identity, Incident, Lag, Landing, Notice, Partition, Positions,
    Problem, ProblemReason, Progress, Remedies, ShardId, ShardMap, TopicShape, Watermarks,
};
use crate::telemetry::SourceMetrics;

/// The `component_type` of a source that names none. It is reserved, and gets no metrics of its own.
pub const DEFAULT_COMPONENT_TYPE: &str = "source";

/// Where records come from.
///
/// A source has this control side, which the runtime calls from one thread at a time, and [lanes](SourceLane), which it
/// hands to pipeline threads. Only [`flush_commits`](Self::flush_commits) and [`close`](Self::close) may wait on a network.
///
/// ```text
/// open ─▶ seek(shard) ─▶ LaneAdded… ─▶ (checkpoint ─▶ confirm ─▶ commit)… ─▶ flush_commits ─▶ revoke(shard) ─▶ close
///              ▲                                                                                  │
///              └────────────────────────── after a failure or a move ─────────────────────────────┘
/// ```
///
/// [`crate::conformance`] checks a source against each clause here.
pub trait Source: Send + 'static {
    /// The type of its lanes.
    type Lane: SourceLane;

    /// Labels the source's metrics, and namespaces those of its own. Lower-case letters, digits and `_`.
    fn component_type(&self) -> &'static str {
        DEFAULT_COMPONENT_TYPE
    }

    /// Whether a payload is one unit already, or may hold many.
    fn framing(&self) -> Framing {
        Framing::WholePayload
    }

    /// Whether its lanes [offer](SourceLane::offer) batches unopened. `None` if it has no such thing.
    fn forwarding(&self) -> Option<Forwarding> {
        None
    }

    /// Called once, before every method that can fail. Those fail until then, as does a second `open`.
    ///
    /// It should not wait for a server: [`status`](Self::status) says when the source has logged in.
    fn open(&mut self, context: SourceContext) -> Result<(), Problem>;

    /// What has happened since the last call. Called often, even while no lane is being polled.
    fn poll_events(&mut self) -> Result<Vec<SourceEvent<Self::Lane>>, Problem>;

    /// How the source stands now.
    fn status(&self) -> SourceStatus {
        SourceStatus { identity: Some(Identity::new()), ..SourceStatus::default() }
    }

    /// Where its records come from, once it has logged in. By default, its type and identity say.
    #[doc(hidden)]
    fn provenance(&self) -> Option<Arc<dyn Provenance>> {
        None
    }

    /// How its positions move to another shard map. Without one, the pipeline keeps its number of shards.
    #[doc(hidden)]
    fn division(&self) -> Option<Arc<dyn Division>> {
        None
    }

    /// Takes another map than its context's. No shard is started.
    #[doc(hidden)]
    fn adopt_map(&mut self, _map: &Arc<ShardMap>) {}

    /// What is left to do in each of a started shard's partitions.
    #[doc(hidden)]
    fn backlogs(&self, _shard: ShardId) -> Vec<Backlog> {
        Vec::new()
    }

    /// Decides where the pipeline starts and stops, if that must be decided once for all shards.
    ///
    /// `stored` is the decision so far, null at first. The answer may add to it, but must not alter it. It counts only
    /// when it comes back through [`adopt_bounds`](Self::adopt_bounds), since another process may store its own first.
    fn resolve_bounds(&mut self, stored: Value) -> BoxFuture<'static, Result<Value, Problem>> {
        future::ok(stored).boxed()
    }

    /// Takes the bounds as they were read back from the sink. Called before the first `seek`, and when they may have grown.
    fn adopt_bounds(&mut self, _bounds: &Value) -> Result<(), Problem> {
        Ok(())
    }

    /// Where a rewind to `position` would take each shard, now. It changes nothing. By default a source cannot be rewound.
    fn locate(&mut self, _position: Value) -> BoxFuture<'static, Result<Landing, Problem>> {
        future::err(misuse("cannot be rewound")).boxed()
    }

    /// Starts a shard at its restored positions, which are empty on its first run.
    ///
    /// The positions are held pending and applied before any fetch. A shard has no lane before this call. `remedies`
    /// names its incidents from now on, and says which to skip.
    fn seek(&mut self, shard: ShardId, positions: &Positions, remedies: &Remedies) -> Result<(), Problem>;

    /// The positions from which `seek` would go on exactly at `cut`, or `None` if the cut names no lane.
    ///
    /// A cut names only lanes that have given a batch, so there are no positions before the first poll. It may fall inside
    /// a lane's latest batch. The runtime lays the answer over the shard's earlier positions, key by key, and never looks inside it.
    fn checkpoint(&mut self, shard: ShardId, cut: &Watermarks) -> Result<Option<Positions>, Problem>;

    /// The side segments that `positions` name. Any others are removed, unless the answer is `None`.
    ///
    /// It is asked of restored positions and of each cut's, so a source with segments names them all at every cut.
    fn segment_names(&self, _positions: &Positions) -> Option<BTreeSet<String>> {
        None
    }

    /// Takes the segments that the positions of the coming `seek` name. One that is missing or damaged is an incident.
    fn adopt_segments(&mut self, _shard: ShardId, _segments: Segments) {}

    /// The segments that the latest `checkpoint` was the first to name. They commit with it.
    fn take_segments(&mut self, _shard: ShardId) -> Segments {
        Segments::new()
    }

    /// Checks that the records up to `cut` came from where the positions say. If it fails, they are not committed.
    fn confirm(&mut self, _shard: ShardId, _cut: &Watermarks) -> BoxFuture<'static, Result<(), Problem>> {
        future::ok(()).boxed()
    }

    /// How far in time a shard's partitions are complete, for a sink that keeps that. Optional.
    ///
    /// `cut` is durable, as is all that was acknowledged before.
    #[doc(hidden)]
    fn coverage(&mut self, _shard: ShardId, _cut: &Watermarks) -> Vec<Coverage> {
        Vec::new()
    }

    /// Advises that a lane will not be polled for some time. Optional.
    fn pause(&mut self, _lane: &Partition) -> Result<(), Problem> {
        Ok(())
    }

    /// Ends a [`pause`](Self::pause). The lane goes on where it was.
    fn resume(&mut self, _lane: &Partition) -> Result<(), Problem> {
        Ok(())
    }

    /// Acknowledges a cut. Called only once the checkpoint that covers it is durable. Lanes may have been polled past it.
    fn commit(&mut self, shard: ShardId, watermarks: &Watermarks) -> Result<(), Problem>;

    /// Returns when the acknowledgements so far have taken effect. Called before `revoke` and before `close`.
    fn flush_commits(&mut self) -> Result<(), Problem>;

    /// What does the work of [`flush_commits`](Self::flush_commits) apart from the source, so that other shards need not wait.
    #[doc(hidden)]
    fn flusher(&self) -> Option<Flusher> {
        None
    }

    /// Ends a shard. Its lanes have been stopped; those not yet announced never are. `seek` may start it again.
    fn revoke(&mut self, shard: ShardId) -> Result<(), Problem>;

    /// Called last. Every later call that can fail, fails.
    fn close(&mut self) -> Result<(), Problem>;
}

#[doc(hidden)]
pub type Flusher = Box<dyn FnOnce() -> Result<(), Problem> + Send>;

/// What a source is told when it is opened.
#[derive(Clone)]
#[non_exhaustive]
pub struct SourceContext {
    /// The number of shards at the start. The source decides which shard each lane is in, and must decide the same way in every process.
    pub shards: u16,
    pub(crate) map: Arc<ShardMap>,
    /// The memory that the source may hold in records not yet polled.
    pub buffer_bytes: usize,
    /// The largest record that the pipeline takes.
    pub record_bytes: usize,
    /// Where the records go.
    pub destination: Destination,
    /// A multi-thread runtime for network I/O.
    pub runtime: tokio::runtime::Handle,
    /// Registers metrics under the source's `component_type`. `None` for the default type.
    pub metrics: Option<SourceMetrics>,
}

/// A change in a source's lanes.
#[derive(Debug)]
#[non_exhaustive]
pub enum SourceEvent<Lane> {
    /// There is a new lane. A partition gets another only after its last one has finished and been stopped.
    LaneAdded(Lane),
    /// The source has given up a lane. The runtime stops it; what it gave before can still be checkpointed.
    LaneRevoked(ShardId, Partition),
    /// The shard gets no more lanes. It is done once those that it has are finished.
    Drained(ShardId),
    /// Something that the user should hear of.
    Notice(Notice),
}

/// How a source stands.
#[derive(Clone, Debug, Default)]
pub struct SourceStatus {
    /// What the positions refer to. `None` until the source has logged in.
    pub identity: Option<Identity>,
    /// What it is retrying.
    pub problems: Vec<Problem>,
    /// The checks that it cannot make.
    pub degraded: Vec<Degradation>,
    /// The shards with nothing to read. They are not opened, unless they have been before.
    pub idle_shards: BTreeSet<ShardId>,
    /// Whether the idle shards will stay so for ever.
    pub complete: bool,
    /// Whether `resolve_bounds` would now add something.
    pub bounds_due: bool,
    /// The memory that it has charged to its budget.
    pub buffered_bytes: usize,
    /// The topics that its lanes read. A sink makes a target with one partition for a topic that is not here.
    pub topics: Arc<BTreeMap<String, TopicShape>>,
    /// The shards that have been started.
    pub shards: BTreeMap<ShardId, ShardStatus>,
}

/// How one started shard stands in its source.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShardStatus {
    /// Whether it has yet to announce or hold the lanes that it starts with.
    pub starting: bool,
    /// How far behind reading is.
    pub lag: Lag,
    /// How far behind its acknowledged positions are. `None` if that is unknown, and no lag is shown then.
    pub uncommitted: Option<Lag>,
    /// How much it has read, if the source counts objects.
    pub progress: Option<Progress>,
    /// What holds its partitions. A held partition has no lane, or has had it revoked.
    pub incidents: Vec<Incident>,
}

/// Enforces "`open` once and first, `close` last" for a source that keeps its working state in `T`.
#[derive(Debug, Default)]
pub enum Lifecycle<T> {
    /// Not opened yet.
    #[default]
    New,
    /// Between `open` and `close`.
    Open(T),
    /// Closed for good.
    Closed,
}

impl<T> Lifecycle<T> {
    /// Makes the working state, unless that was done before.
    pub fn open(&mut self, make: impl FnOnce() -> Result<T, Problem>) -> Result<(), Problem> {
        if !matches!(self, Self::New) {
            return Err(misuse("was opened twice"));
        }
        *self = Self::Open(make()?);
        Ok(())
    }

    /// The working state, while there is one.
    pub fn get(&self) -> Option<&T> {
        match self {
            Self::Open(state) => Some(state),
            Self::New | Self::Closed => None,
        }
    }

    /// The working state, or the error that a call out of turn deserves.
    pub fn active(&mut self) -> Result<&mut T, Problem> {
        match self {
            Self::Open(state) => Ok(state),
            Self::New => Err(misuse("is not open yet")),
            Self::Closed => Err(misuse("is closed")),
        }
    }

    /// Drops the working state.
    pub fn close(&mut self) -> Result<(), Problem> {
        self.active()?;
        *self = Self::Closed;
        Ok(())
    }
}

fn misuse(what: &str) -> Problem {
    Problem::new(ProblemReason::InvalidSpec, format!("the source {what}"))
}
