//! The objects under a prefix as a source, which is bounded unless it watches.

mod backfill;
mod backlog;
mod catalog;
mod census;
mod download;
mod errands;
mod lane;
mod lister;
mod object;
mod open;
mod pipe;
mod plan;
mod position;
mod provenance;
mod reader;
mod restore;
mod slices;
mod tables;
mod watch;

use std::collections::BTreeSet;
use std::io::BufRead;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt};
use serde::Deserialize;
use serde_json::{Value, json};

use self::catalog::Catalog;
use self::census::Bounds;
pub use self::lane::{S3Batch, S3Lane};
use self::open::OpenSource;
use self::plan::Plan;
use self::position::{POSITION_KEY, Position};
use self::provenance::Objects;
use self::restore::Pin;
use self::slices::BySlice;
use super::bucket::Bucket;
use super::client::StoreSettings;
use crate::api::{FileFormat, S3SourceSpec, Secrets};
use crate::format::{Input, ReadOptions, SinkColumns};
use crate::model::{
    Backlog, Identity, Landing, Positions, Problem, ProblemReason, Remedies, ShardId, ShardMap, Watermarks,
    short_digest,
};
use crate::ports::{
    Bookmarks, Division, FrameError, Framing, Lifecycle, Provenance, RecordFramer, Segments, Source, SourceContext,
    SourceEvent, SourceStatus,
};

type FramerFactory = Arc<dyn Fn(&str, Input) -> Result<Box<dyn RecordFramer>, FrameError> + Send + Sync>;

/// Reads each object under a prefix once, in key order within each shard. With `watch`, it then reads those that arrive.
pub struct S3Source {
    catalog: Arc<Catalog>,
    identity: Identity,
    reading: Reading,
    plan: Plan<Duration>,
    open: Lifecycle<OpenSource>,
}

/// How objects become records.
#[derive(Clone)]
struct Reading {
    options: ReadOptions,
    custom_framer: Option<FramerFactory>,
    /// Stands for the settings that decide where records begin. Encoding and types are not among them, so they can be mended.
    framing_id: String,
    until_millis: Option<i64>,
    /// What a restore takes, once that has been decided.
    pin: Option<Arc<Pin>>,
    verifies: bool,
    bookmarks: Option<Arc<Bookmarks>>,
}

impl Reading {
    fn is(&self, format: FileFormat) -> bool {
        self.options.format == format && self.custom_framer.is_none()
    }
}

fn framing_id(spec: &S3SourceSpec) -> String {
    let (format, csv) = (spec.format.unwrap_or_default(), spec.csv.clone().unwrap_or_default());
    let (has_header, skipped) = (csv.header.unwrap_or(true), csv.skip_rows.unwrap_or(0));
    short_digest(json!([format, csv.delimiter(), has_header, skipped, csv.quoting.unwrap_or(true)]).to_string())
}

impl S3Source {
    /// The source that `spec` describes. It connects when it is opened.
    pub fn from_spec(spec: &S3SourceSpec, secrets: &dyn Secrets) -> Result<Self, Problem> {
        let catalog =
            Catalog::new(Bucket::new(StoreSettings::new("source", spec.connection(), secrets)?, None, None), spec)?;

        let facts = [
            ("bucket", spec.bucket.clone()),
            ("prefix", catalog.prefix.clone()),
            ("include", json!(spec.include).to_string()),
            ("exclude", json!(spec.exclude).to_string()),
            ("splitBy", format!("{:?}", spec.split_by())),
            ("restore", json!(spec.restore).to_string()),
        ];
        let facts = facts.into_iter().chain(spec.watch.is_some().then(|| ("watch", true.to_string())));
        let reading = Reading {
            framing_id: framing_id(spec),
            options: ReadOptions::of(spec, 0),
            custom_framer: None,
            until_millis: spec.restore.as_ref().and_then(|restore| restore.until).map(|until| until.as_millisecond()),
            pin: None,
            bookmarks: None,
            verifies: spec.verify.unwrap_or(true),
        };
        Ok(Self {
            catalog: Arc::new(catalog),
            identity: facts.map(|(name, fact)| (name.to_owned(), fact)).collect(),
            reading,
            plan: Plan::of(spec),
            open: Lifecycle::New,
        })
    }

    pub(crate) fn for_columns(mut self, columns: SinkColumns) -> Self {
        self.reading.options.sink_columns = columns;
        self
    }

    /// Tells a sink which record is the next of each group of `restore.groups`.
    pub(crate) fn marking_groups(mut self, bookmarks: Option<Arc<Bookmarks>>) -> Self {
        self.reading.bookmarks = bookmarks;
        self
    }

    /// Frames objects in your own way, instead of the spec's `format`.
    ///
    /// `factory` is called for each object, or each file of a zip archive, with the object's key and the unpacked bytes.
    /// `name` is kept in checkpoints: change
    /// it when the framer would cut the same bytes differently, so that an object is not resumed in the wrong place.
    #[must_use]
    pub fn with_framer(
        mut self,
        name: &str,
        factory: impl Fn(&str, Box<dyn BufRead + Send>) -> Result<Box<dyn RecordFramer>, FrameError> + Send + Sync + 'static,
    ) -> Self {
        self.reading.framing_id = format!("custom:{name}");
        if let Plan::Restore(_) = self.plan {
            self.plan = Plan::Backfill;
        }
        self.reading.custom_framer = Some(Arc::new(factory));
        self
    }
}

impl Source for S3Source {
    type Lane = S3Lane;

    fn component_type(&self) -> &'static str {
        "s3"
    }

    fn framing(&self) -> Framing {
        Framing::PerRecord
    }

    fn open(&mut self, context: SourceContext) -> Result<(), Problem> {
        self.reading.options.record_bytes = context.record_bytes;
        self.open.open(|| Ok(OpenSource::new(&self.catalog, self.reading.clone(), self.plan.clone(), context)))
    }

    fn poll_events(&mut self) -> Result<Vec<SourceEvent<S3Lane>>, Problem> {
        Ok(self.open.active()?.poll_events())
    }

    fn status(&self) -> SourceStatus {
        self.open.get().map(|open| open.status(&self.identity)).unwrap_or_default()
    }

    fn provenance(&self) -> Option<Arc<dyn Provenance>> {
        Some(Arc::new(Objects {
            catalog: Arc::clone(&self.catalog),
            filter: short_digest(format!("{} {}", self.identity["include"], self.identity["exclude"])),
            is_envelope: self.reading.is(FileFormat::Envelope),
            watches: matches!(self.plan, Plan::Watch(_)),
        }))
    }

    fn division(&self) -> Option<Arc<dyn Division>> {
        Some(Arc::new(BySlice {
            by_directory: self.catalog.is_by_directory(),
            watches: matches!(self.plan, Plan::Watch(_)),
        }))
    }

    fn adopt_map(&mut self, map: &Arc<ShardMap>) {
        if let Ok(open) = self.open.active() {
            open.adopt_map(map);
        }
    }

    fn backlogs(&self, shard: ShardId) -> Vec<Backlog> {
        self.open.get().and_then(|open| open.backlog(shard)).into_iter().collect()
    }

    fn resolve_bounds(&mut self, stored: Value) -> BoxFuture<'static, Result<Value, Problem>> {
        match self.open.active() {
            Ok(open) => open.resolve_bounds(stored),
            Err(problem) => std::future::ready(Err(problem)).boxed(),
        }
    }

    fn adopt_bounds(&mut self, bounds: &Value) -> Result<(), Problem> {
        let damaged = |error: serde_json::Error| {
            Problem::new(ProblemReason::Retrying, format!("the origin's bounds are damaged: {error}"))
        };
        if let Some(pin) = Pin::of(bounds).map_err(damaged)? {
            self.open.active()?.adopt_pin(pin);
        }
        self.open.active()?.bounds = Some(Bounds::deserialize(bounds).map_err(damaged)?);
        Ok(())
    }

    fn locate(&mut self, position: Value) -> BoxFuture<'static, Result<Landing, Problem>> {
        let landing = self.open.active().and_then(|open| {
            let start = |shard: ShardId| (shard, [(POSITION_KEY.to_owned(), json!(Position::default()))].into());
            let landing = Landing {
                positions: ShardId::all(open.shards()).map(start).collect(),
                summary: "the first object, so all are read again".to_owned(),
                ..Landing::default()
            };
            (position["position"] == "Earliest")
                .then_some(landing)
                .ok_or_else(|| Problem::new(ProblemReason::InvalidSpec, "an S3 source can only go to Earliest"))
        });
        std::future::ready(landing).boxed()
    }

    fn seek(&mut self, shard: ShardId, positions: &Positions, remedies: &Remedies) -> Result<(), Problem> {
        self.open.active()?.seek(shard, positions, remedies)
    }

    /// A shard's lanes follow one another and share their offsets, so the highest watermark is the cut.
    fn checkpoint(&mut self, shard: ShardId, cut: &Watermarks) -> Result<Option<Positions>, Problem> {
        let started = self.open.active()?.started.get(&shard);
        let Some(offset) = cut.values().max() else { return Ok(None) };
        let position = started.and_then(|started| started.pipe.state.lock().cut(*offset));
        let position = position.ok_or_else(|| {
            Problem::new(
                ProblemReason::InvalidSpec,
                format!("offset {offset} is not in the latest batch of shard {shard}"),
            )
        })?;
        Ok(Some([(POSITION_KEY.to_owned(), position)].into()))
    }

    fn segment_names(&self, positions: &Positions) -> Option<BTreeSet<String>> {
        if let Plan::Watch(_) = self.plan { watch::segment_names(positions) } else { None }
    }

    fn adopt_segments(&mut self, shard: ShardId, segments: Segments) {
        if let Ok(Plan::Watch(watcher)) = self.open.active().map(|open| &mut open.plan) {
            watcher.restored.insert(shard, segments);
        }
    }

    fn take_segments(&mut self, shard: ShardId) -> Segments {
        let started = self.open.get().and_then(|open| open.started.get(&shard));
        started
            .and_then(|started| Some(started.pipe.state.lock().watched.as_mut()?.take_segments()))
            .unwrap_or_default()
    }

    /// Objects are only read, so only the lag changes.
    fn commit(&mut self, shard: ShardId, _watermarks: &Watermarks) -> Result<(), Problem> {
        if let Some(started) = self.open.active()?.started.get(&shard) {
            started.pipe.state.lock().unacknowledged.acknowledge();
        }
        Ok(())
    }

    fn flush_commits(&mut self) -> Result<(), Problem> {
        self.open.active().map(drop)
    }

    fn revoke(&mut self, shard: ShardId) -> Result<(), Problem> {
        self.open.active().map(|open| drop(open.started.remove(&shard)))
    }

    fn close(&mut self) -> Result<(), Problem> {
        self.open.close()
    }
}
