//! A running pipeline's settings and parts.

use std::sync::Arc;
use std::time::Duration;

use super::authority::Resharding;
use super::edges::Edges;
use super::monitor::Monitor;
use super::origin::OriginKeeper;
use super::source_handle::SourceHandle;
use crate::model::{BadRecordPolicy, Directives};
use crate::ports::{Capabilities, Sink, Source};
use crate::runtime::data::delivery::Stages;
use crate::runtime::data::threads::Threads;
use crate::runtime::data::throttle::Throttle;
use crate::runtime::host::Host;

#[derive(Clone, Debug)]
pub(crate) struct PipelineSettings {
    pub(crate) id: String,
    pub(crate) uid: String,
    pub(crate) shards: u16,
    /// A pipeline that has run before keeps the count that it has.
    pub(crate) keeps_shards: bool,
    pub(crate) bytes_per_second: Option<u64>,
    pub(crate) interval: Duration,
    pub(crate) limits: Limits,
    pub(crate) directives: Directives,
    pub(crate) on_bad_record: BadRecordPolicy,
}

/// Bounds on memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The memory that the source may hold in records not yet polled.
    pub source_buffer_bytes: usize,
    /// A larger record is a bad record.
    pub record_bytes: usize,
}

/// What all of a process's shards use.
pub(crate) struct Shared<S: Source> {
    pub(crate) settings: PipelineSettings,
    pub(crate) host: Host,
    pub(crate) pod: String,
    pub(crate) volatile: bool,
    pub(crate) source: Arc<SourceHandle<S>>,
    pub(crate) sink: Arc<dyn Sink>,
    pub(crate) capabilities: Capabilities,
    pub(crate) origin: OriginKeeper<S>,
    pub(crate) resharding: Resharding,
    /// `None` for a sink that cannot tell its targets.
    pub(crate) edges: Option<Arc<Edges>>,
    pub(crate) threads: Threads<S::Lane>,
    pub(crate) stages: Arc<Stages>,
    pub(crate) throttle: Arc<Throttle>,
    pub(crate) monitor: Monitor,
}
