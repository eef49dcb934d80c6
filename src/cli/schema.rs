//! `penstock schema`: drafts a `schema` from the source, or from a sample.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::rehearse::{SampleOptions, feed};
use super::{EXIT_INVALID, validate};
use crate::api::{
    BadRecordAction, FileFormat, OnBadRecord, ParquetOptions, PayloadFormat, PipelineSpec, Revision, S3SinkSpec,
    SecretsDirectory, SinkSpec, UnknownFields,
};
use crate::transform::{Drafter, Shaper};
use crate::worker::read_source;

const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A manifest with one Pipeline
    file: PathBuf,
    /// A sample to read instead of the source, as for `penstock test`. `-` is standard input
    #[arg(long, value_name = "SAMPLE")]
    input: Option<PathBuf>,
    /// About how many of the source's records to read
    #[arg(long, value_name = "COUNT", default_value_t = 10_000, conflicts_with = "input")]
    limit: usize,
    #[command(flatten)]
    options: SampleOptions,
}

pub(super) async fn draft(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Some(pipeline) = validate::load_one(&arguments.file) else { return Ok(EXIT_INVALID.into()) };
    let (id, mut spec, Arguments { input, limit, options, .. }) =
        (pipeline.id(), for_inference(pipeline.spec), arguments);
    // In a sample of plain values, those of format `Registry` stand as JSON.
    if let Some(source) = spec.source.kafka.as_mut().filter(|_| input.is_some() && !options.records) {
        source.value.take_if(|value| value.format == PayloadFormat::Registry);
        (source.key, source.schema_registry) = (None, None);
    }
    let secrets = SecretsDirectory(options.secrets_dir.clone());
    let drafter =
        Drafter::new(Shaper::from_spec(&spec, &secrets)?.ok_or_else(|| anyhow::anyhow!("the records have no fields"))?);
    if let Some(path) = input {
        let transform = Arc::new(drafter.clone());
        tokio::task::spawn_blocking(move || feed((id, spec), Some(transform), &path, &options)).await??;
    } else {
        let enough = async {
            while drafter.records() < limit {
                tokio::time::sleep(POLL).await;
            }
        };
        let ended = async { tokio::time::timeout(PATIENCE, enough).await.unwrap_or_default() };
        read_source(&Revision::standalone(&spec, id), &secrets, drafter.clone(), ended).await?;
    }
    let (schema, records) = (drafter.schema(), drafter.records());
    anyhow::ensure!(!schema.is_empty(), "no record with a field was read, so there is nothing to draft");
    eprintln!("drafted from {records} records. A field that was always null or empty has no column");
    println!("schema:");
    // JSON's strings are YAML's too, and need no thought about which words YAML takes for something else.
    schema.iter().for_each(|column| println!("  - {{name: {}, type: {}}}", json!(column.name), json!(column.kind)));
    Ok(ExitCode::SUCCESS)
}

/// The same source from its beginning to its present end, and the same transform, for a sink that infers every column.
fn for_inference(spec: PipelineSpec) -> PipelineSpec {
    let (mut source, mut sink) = (spec.source, SinkSpec { iceberg: spec.sink.iceberg, ..SinkSpec::default() });
    if let Some(kafka) = &mut source.kafka {
        (kafka.start_from, kafka.stop_at) = (None, serde_json::from_value(json!({"position": "Latest"})).ok());
    }
    source.s3.iter_mut().for_each(|files| files.watch = None);
    if let Some(tables) = &mut sink.iceberg {
        (tables.schema, tables.unknown_fields) = (Vec::new(), None);
    } else {
        let parquet = Some(ParquetOptions { schema: None, unknown_fields: Some(UnknownFields::Add) });
        sink.s3 = Some(S3SinkSpec {
            format: Some(FileFormat::Parquet),
            path: Some("{topic}/".to_owned()),
            parquet,
            ..S3SinkSpec::default()
        });
    }
    let on_bad_record = Some(OnBadRecord { action: BadRecordAction::Skip, topic: None, prefix: None, content: None });
    PipelineSpec {
        source,
        sink,
        on_bad_record,
        shards: Some(1),
        suspend: false,
        rewind: None,
        recover: Vec::new(),
        ..spec
    }
}
