//! From a spec to a running pipeline.

use std::sync::Arc;

use tokio::runtime::Handle;

use crate::api::{PipelineSpec, Revision, Secrets, USUAL_SHARDS};
use crate::connectors::kafka::{self, KafkaSink, KafkaSource, SourceGroups};
use crate::connectors::s3::{BackedUpSchemas, IcebergSink, S3Sink, S3Source};
use crate::connectors::stdout::StdoutSink;
use crate::model::{Problem, ProblemReason};
use crate::ports::{
    AllShards, Bookmarks, Coordinator, SchemaSource, SchemaStore, Sink, SinkSettings, Source, Transform,
};
use crate::runtime::{Limits, Monitor, Outcome, PipelineBuilder, ReadOnlySink};
use crate::schemas::{Copier, GatedSink, Naming, Registry};
use crate::transform::{Shaper, sets_timestamps, sink_columns};

/// The checks that need a connector's library, but no server and no secret.
pub(crate) fn check_offline(spec: &PipelineSpec) -> Result<(), Problem> {
    spec.source.kafka.iter().try_for_each(|source| kafka::check_config("source", source.connection()))?;
    spec.sink.kafka.iter().try_for_each(|sink| kafka::check_config("sink", sink.connection()))
}

pub(crate) async fn run_pipeline(
    revision: &Revision,
    secrets: &(dyn Secrets + Sync),
    coordinator: impl Coordinator,
    monitor: Monitor,
    shutdown: impl Future<Output = ()>,
) -> Result<Outcome, Problem> {
    let kafka = kafka_source(revision, secrets)?;
    let bookmarks = revision.spec.restore().is_some_and(|restore| !restore.groups.is_empty()).then(Arc::default);
    let any = sink(revision, kafka.as_ref(), secrets)?;
    if let (AnySink::Kafka(sink), Some(bookmarks)) = (&any, &bookmarks) {
        sink.place_groups(bookmarks);
    }
    let sink: Arc<dyn Sink> = match schema_copier(revision, &any, secrets)?.filter(|_| !revision.spec.suspend) {
        Some(copier) => Arc::new(GatedSink {
            sink: any.shared(),
            copier,
            open_batch: kafka::visit_records,
            record_bytes: revision.spec.record_bytes(),
        }),
        None => any.shared(),
    };
    let sink = if revision.spectates { Arc::new(ReadOnlySink::new(sink)) } else { sink };
    // A pod that moves no record must be able to answer while the registry is down.
    let shaper =
        if revision.spectates || revision.spec.suspend { None } else { Shaper::from_spec(&revision.spec, secrets)? };
    Assembly { revision, sink, transform: shaper, bookmarks, coordinator, monitor }.run(kafka, secrets, shutdown).await
}

/// Shows the source's records to a transform, and stores nothing.
pub(crate) async fn read_source(
    revision: &Revision,
    secrets: &(dyn Secrets + Sync),
    transform: impl Transform,
    shutdown: impl Future<Output = ()>,
) -> Result<Outcome, Problem> {
    let (sink, monitor) = (Arc::new(StdoutSink::without_warning()), Monitor::new("reader"));
    let assembly =
        Assembly { revision, sink, transform: Some(transform), bookmarks: None, coordinator: AllShards, monitor };
    assembly.run(kafka_source(revision, secrets)?, secrets, shutdown).await
}

/// All of a pipeline but its source.
struct Assembly<'a, T, C> {
    revision: &'a Revision,
    sink: Arc<dyn Sink>,
    transform: Option<T>,
    bookmarks: Option<Arc<Bookmarks>>,
    coordinator: C,
    monitor: Monitor,
}

impl<T: Transform, C: Coordinator> Assembly<'_, T, C> {
    async fn run(
        self,
        kafka: Option<KafkaSource>,
        secrets: &(dyn Secrets + Sync),
        shutdown: impl Future<Output = ()>,
    ) -> Result<Outcome, Problem> {
        let spec = &self.revision.spec;
        match (kafka, &spec.source.s3) {
            (Some(source), _) => self.builder(source)?.run(shutdown).await,
            (_, Some(source)) => {
                let source = S3Source::from_spec(source, secrets)?.for_columns(sink_columns(spec));
                let source = source.marking_groups(self.bookmarks.clone());
                self.builder(source)?.run(shutdown).await
            }
            (None, None) => Err(Problem::new(ProblemReason::InvalidSpec, "spec.source names no source")),
        }
    }

    fn builder<S: Source>(self, source: S) -> Result<PipelineBuilder<S>, Problem> {
        let Self { revision, sink, transform, coordinator, monitor, .. } = self;
        let SinkSettings { id, shards, interval, buffer_bytes, record_bytes } = settings(revision);
        let builder = PipelineBuilder::with_shared_sink(source, sink, Handle::current())
            .map_err(|error| Problem::new(ProblemReason::InvalidSpec, error.to_string()))?
            .with_id(id)
            .with_uid(&revision.uid)
            .with_shards(shards)
            .keeping_stored_shards(revision.spec.shards.is_none())
            .with_interval(interval)
            .with_rate_limit(revision.spec.bytes_per_second())
            .with_directives(revision.spec.directives())
            .with_bad_record_policy(revision.spec.bad_record_policy())
            .with_limits(Limits { source_buffer_bytes: buffer_bytes, record_bytes })
            .with_coordinator(coordinator)
            .with_monitor(monitor);
        Ok(match transform {
            Some(transform) => builder.with_transform(transform),
            None => builder,
        })
    }
}

pub(super) fn kafka_source(revision: &Revision, secrets: &dyn Secrets) -> Result<Option<KafkaSource>, Problem> {
    revision.spec.source.kafka.as_ref().map(|source| KafkaSource::from_spec(source, &revision.id, secrets)).transpose()
}

/// Source and sink get half of the buffer each.
pub(super) fn settings(Revision { id, spec, .. }: &Revision) -> SinkSettings {
    // Only for a first run, and only until an operator says otherwise.
    let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get().min(USUAL_SHARDS.into()) as u16);
    let shards = spec.shards.unwrap_or_else(|| if spec.shares_files() { cores() } else { USUAL_SHARDS });
    SinkSettings {
        id: id.clone(),
        shards,
        interval: spec.interval(),
        buffer_bytes: spec.buffer_bytes() / 2,
        record_bytes: spec.record_bytes(),
    }
}

pub(super) enum AnySink {
    Kafka(Arc<KafkaSink>),
    S3(Arc<S3Sink>),
    Iceberg(Arc<IcebergSink>),
    Stdout,
}

impl AnySink {
    pub(super) fn shared(&self) -> Arc<dyn Sink> {
        match self {
            Self::Kafka(sink) => sink.clone(),
            Self::S3(sink) => sink.clone(),
            Self::Iceberg(sink) => sink.clone(),
            Self::Stdout => Arc::new(StdoutSink::default()),
        }
    }
}

pub(super) fn sink(
    revision: &Revision,
    source: Option<&KafkaSource>,
    secrets: &dyn Secrets,
) -> Result<AnySink, Problem> {
    let on_bad_record = revision.spec.on_bad_record.as_ref();
    Ok(match (&revision.spec.sink.kafka, &revision.spec.sink.s3) {
        (Some(spec), _) => {
            let mut spec = spec.clone();
            // Retention goes by a record's time, so old records could be deleted as soon as they arrived.
            if sets_timestamps(&revision.spec) {
                let configs = &mut spec.create_topics.get_or_insert_default().configs;
                configs.entry("retention.ms".to_owned()).or_insert_with(|| "-1".to_owned());
            }
            let mut sink = KafkaSink::from_spec(&spec, settings(revision), secrets)?;
            if let Some(source) = source {
                sink = sink.apart_from(source);
            }
            if let Some(source) = &revision.spec.source.kafka {
                sink = sink.with_groups_of(source, secrets)?;
            }
            if let Some(topic) = on_bad_record.and_then(|on| on.topic.as_deref()) {
                sink = sink.with_dead_letters(topic);
            }
            AnySink::Kafka(Arc::new(sink))
        }
        (_, Some(spec)) => {
            let mut sink = S3Sink::from_spec(spec, settings(revision), secrets)?;
            if let Some(prefix) = on_bad_record.and_then(|on| on.prefix.as_deref()) {
                sink = sink.with_dead_letters(prefix);
            }
            let groups = spec.backup.as_ref().map(|backup| &backup.groups).filter(|groups| !groups.is_empty());
            if let Some((source, groups)) = revision.spec.source.kafka.as_ref().zip(groups) {
                sink = sink.with_groups(Box::new(SourceGroups::new(source, &revision.id, groups, secrets)?));
            }
            AnySink::S3(Arc::new(sink))
        }
        _ if let Some(spec) = &revision.spec.sink.iceberg => {
            let mut sink = IcebergSink::from_spec(spec, settings(revision), secrets)?;
            if let Some(prefix) = on_bad_record.and_then(|on| on.prefix.as_deref()) {
                sink = sink.with_dead_letters(prefix);
            }
            AnySink::Iceberg(Arc::new(sink))
        }
        (None, None) => AnySink::Stdout,
    })
}

/// `None` unless the spec has schemas copied.
pub(super) fn schema_copier(
    Revision { spec, .. }: &Revision,
    sink: &AnySink,
    secrets: &dyn Secrets,
) -> Result<Option<Arc<Copier>>, Problem> {
    let Some(path) = spec.schema_option() else { return Ok(None) };
    let lacking = || Problem::new(ProblemReason::InvalidSpec, format!("{path} needs a schemaRegistry"));
    let from: Box<dyn SchemaSource> = match (spec.source_registry(), &spec.source.s3) {
        (Some(registry), _) => Box::new(Registry::new(registry, secrets)?),
        (None, backup) => Box::new(BackedUpSchemas::new(backup.as_ref().ok_or_else(lacking)?, secrets)?),
    };
    let (option, to): (_, Box<dyn SchemaStore>) = match sink {
        AnySink::S3(sink) => ("backup.schemas", sink.schema_store()),
        _ => {
            let registry = spec.sink.kafka.as_ref().and_then(|sink| sink.schema_registry.as_ref());
            ("syncSchemas", Box::new(Registry::new(registry.ok_or_else(lacking)?, secrets)?))
        }
    };
    Ok(Some(Copier::new(option, (from, to), Naming::of(spec)?, (spec.schema_interval(), spec.is_bounded()))))
}
