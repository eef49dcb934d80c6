//! `penstock test`: takes a sample through the same stages as a running pipeline.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use super::preview::Preview;
use super::{EXIT_INVALID, EXIT_NEEDS_A_PERSON, validate};
use crate::api::{FileFormat, PipelineSpec, SecretsDirectory};
use crate::format::envelope::{self, EnvelopeFramer};
use crate::format::{File, ReadOptions, decompressed};
use crate::model::{Partition, Record, SourceObject};
use crate::ports::{RecordError, RecordFramer, Transform};
use crate::runtime::data::delivery::{Delivery, Stages, Stop};
use crate::runtime::data::routes::Routes;
use crate::transform::{Shaper, sink_columns};
use anyhow::Context;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A manifest with one Pipeline
    file: PathBuf,
    /// For a Kafka source, a value on each line; for an S3 source, a file in its format. `-` is standard input
    #[arg(long, value_name = "SAMPLE")]
    input: PathBuf,
    #[command(flatten)]
    options: SampleOptions,
}

#[derive(clap::Args)]
pub(super) struct SampleOptions {
    /// The key of the object that the sample stands for, after the prefix or with it. Default: the file's name
    #[arg(long, value_name = "KEY", requires = "input")]
    key: Option<String>,
    /// Each line is a whole record, as the stdout sink prints them
    #[arg(long, requires = "input")]
    pub(super) records: bool,
    /// Where a secretKeyRef is read from, as DIR/<name>/<key>
    #[arg(long, value_name = "DIR")]
    pub(super) secrets_dir: Option<PathBuf>,
}

struct Sample {
    framer: Box<dyn RecordFramer>,
    lane: Partition,
    object: Option<SourceObject>,
}

pub(super) fn rehearse(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let Some(pipeline) = validate::load_one(&arguments.file) else { return Ok(EXIT_INVALID.into()) };
    let mut spec = PipelineSpec { sink: pipeline.spec.sink_for_worker(), ..pipeline.spec.clone() };
    // A test registers no schema, and shows what would be encoded as JSON.
    spec.sink.kafka.iter_mut().for_each(|sink| sink.schema_registry = None);
    let secrets = SecretsDirectory(arguments.options.secrets_dir.clone());
    let shaper = match spec.source.kafka.is_some() && !arguments.options.records {
        true => Shaper::for_decoded_values(&spec, &secrets)?,
        false => Shaper::from_spec(&spec, &secrets)?,
    };
    let transform = shaper.map(|shaper| Arc::new(shaper) as Arc<dyn Transform>);
    feed((pipeline.id(), spec), transform, &arguments.input, &arguments.options)
}

/// Takes a sample through the transform, and prints what comes of it.
pub(super) fn feed(
    (id, spec): (String, PipelineSpec),
    transform: Option<Arc<dyn Transform>>,
    path: &Path,
    options: &SampleOptions,
) -> anyhow::Result<ExitCode> {
    let stages = Stages {
        pipeline: id,
        record_bytes: spec.record_bytes(),
        transform,
        policy: spec.bad_record_policy(),
        ..Stages::default()
    };
    let input = path.display();
    let mut sample = open(&spec, path, options).with_context(|| input.to_string())?;
    let mut preview = Preview(spec);
    for offset in 0.. {
        let (record, error) = match sample.framer.next_record() {
            Ok(None) => break,
            Err(error) if error.is_left_out() => continue,
            Ok(Some(record)) => (record, None),
            Err(error) => (error.as_record(), Some(error)),
        };
        let (lane, record) = match record.payload.as_deref().filter(|_| options.records) {
            Some(line) => envelope::printed_record(line, &sample.lane, offset)
                .with_context(|| format!("{input}: record {}", offset + 1))?,
            None => (sample.lane.clone(), Record { offset, ..record }),
        };
        let record = Record { topic: &lane.topic, partition: lane.index, ..record };
        let unreadable =
            Vec::from_iter(error.iter().map(|error| RecordError { offset: record.offset, cause: error.to_string() }));
        let object = sample.object.as_ref();
        let mut delivery = Delivery {
            stages: &stages,
            writer: &mut preview,
            routes: &mut Routes::default(),
            lane: &lane,
            object,
            unreadable: &unreadable,
            refused: None,
        };
        if let Some((cause, follows_policy)) = deliver(&mut delivery, &record)? {
            let goes_on =
                follows_policy && delivery.set_aside(&record, &cause).map_err(|error| error.into_failure().0)?;
            let what = match error.as_ref().is_none_or(|error| error.spares_the_rest()) {
                true => format!("record {}", offset + 1),
                false => format!("the rest of the object, from record {},", offset + 1),
            };
            eprintln!("{input}: {what} is bad{}: {cause}", if goes_on { "" } else { ", and would stop the pipeline" });
            if !goes_on {
                return Ok(EXIT_NEEDS_A_PERSON.into());
            }
        }
        if error.is_some_and(|error| !error.spares_the_rest()) {
            break;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// What is wrong with the record, if anything is, and whether `onBadRecord` applies to that.
fn deliver(delivery: &mut Delivery<'_>, record: &Record<'_>) -> anyhow::Result<Option<(String, bool)>> {
    loop {
        match delivery.deliver(std::slice::from_ref(record)).map_err(|error| error.into_failure().0)? {
            None => return Ok(None),
            Some(Stop::Bad(bad)) => return Ok(Some((bad.cause, true))),
            Some(Stop::Halt(bad)) => return Ok(Some((bad.cause, false))),
            Some(Stop::Held(_, incident)) => return Ok(Some((incident.message, false))),
            Some(Stop::Wait(_, Some(problem))) => return Err(problem.into()),
            Some(Stop::Wait(_, None)) => std::thread::sleep(Duration::from_millis(5)),
        }
    }
}

fn open(
    spec: &PipelineSpec,
    path: &Path,
    SampleOptions { records, key, .. }: &SampleOptions,
) -> anyhow::Result<Sample> {
    let listed = spec.source.kafka.as_ref().and_then(|source| source.topics.as_ref()?.first());
    let topic = listed.or(spec.source.s3.as_ref().map(|source| &source.bucket)).map_or("sample", String::as_str);
    let mut lane = Partition::new(topic, 0);
    let files = spec.source.s3.as_ref().filter(|_| !records);
    anyhow::ensure!(key.is_none() || files.is_some(), "--key needs an S3 source, and no --records");
    let object = files.map(|source| {
        let name = key.as_deref().map_or_else(|| path.file_name().unwrap_or_default().to_string_lossy(), Into::into);
        let prefix = Some(source.key_prefix()).filter(|prefix| key.is_none() || !name.starts_with(prefix));
        SourceObject { key: prefix.unwrap_or_default() + &name, etag: String::new(), first_offset: 0 }
    });
    let options = match files {
        Some(source) => {
            ReadOptions { sink_columns: sink_columns(spec), ..ReadOptions::of(source, spec.record_bytes()) }
        }
        None => {
            ReadOptions { format: FileFormat::Lines, record_bytes: 2 * spec.record_bytes(), ..ReadOptions::default() }
        }
    };
    let mut whole = Vec::new();
    if path == Path::new("-") {
        std::io::stdin().read_to_end(&mut whole)?
    } else {
        std::fs::File::open(path)?.read_to_end(&mut whole)?
    };
    let file = File::in_memory(object.as_ref().map_or("", |object| &object.key), whole.into());
    let framer = if options.format == FileFormat::Envelope {
        let (header, framer) = EnvelopeFramer::open(decompressed(file.from_start)?, options.record_bytes)?;
        lane = Partition::new(header.topic.as_str(), header.partition);
        Box::new(framer)
    } else {
        file.records(&options, 0)?
    };
    Ok(Sample { framer, lane, object })
}
