//! Prints what a sink would be given to write, for `penstock test`.

use async_trait::async_trait;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::api::{FileFormat, PipelineSpec, S3SinkSpec, as_directory, chosen_target};
use crate::connectors::stdout::print;
use crate::format::parquet::row_as_json;
use crate::format::{Encoded, bytes_as_json, encode, headers_as_json};
use crate::model::{DeadLetter, Output, Partition, Record};
use crate::ports::{CommitOutcome, RecordError, Setback, SinkWriter, WriteError};

pub(super) struct Preview(pub(super) PipelineSpec);

/// What a file would get. The JSON stays text, so that its numbers are shown as they would be written.
#[derive(serde::Serialize)]
struct Filed {
    directory: String,
    value: Box<RawValue>,
}

impl Preview {
    fn line(&self, output: &Output<'_>) -> Result<Option<String>, String> {
        let Output { record, topic, .. } = output;
        if let Some(files) = &self.0.sink.s3 {
            return Ok(filed(files, output)?.and_then(|filed| serde_json::to_string(&filed).ok()));
        }
        let template = self.0.sink.kafka.as_ref().map_or("{topic}", |sink| sink.topic());
        let topic = topic
            .as_ref()
            .map_or_else(|| template.replace("{topic}", record.topic), |topic| chosen_target(template, topic));
        Ok(Some(whole(("topic", &topic), record).to_string()))
    }
}

fn filed(files: &S3SinkSpec, output: &Output<'_>) -> Result<Option<Filed>, String> {
    let (format, mut text) = (files.format.unwrap_or_default(), Vec::new());
    match &output.row {
        Some(row) => text = row_as_json(row)?,
        None if encode(format, &output.record, &mut text)? == Encoded::LeftOut => return Ok(None),
        None if format == FileFormat::Lines => text = bytes_as_json(text.strip_suffix(b"\n")).to_string().into(),
        None => {}
    }
    let mut directory = String::new();
    files.path()?.render_for(output, jiff::Timestamp::now(), &mut directory);
    let value = serde_json::from_slice(&text).map_err(|error| error.to_string())?;
    Ok(Some(Filed { directory: files.directory() + &directory, value }))
}

fn whole((field, place): (&str, &str), record: &Record<'_>) -> Value {
    json!({
        field: place,
        "key": bytes_as_json(record.key.as_deref()),
        "headers": headers_as_json(&record.headers),
        "value": bytes_as_json(record.payload.as_deref()),
    })
}

#[async_trait]
impl SinkWriter for Preview {
    fn has_room(&mut self) -> Result<bool, WriteError> {
        Ok(true)
    }

    fn write(&mut self, _lane: &Partition, records: &[Record<'_>]) -> Result<(), WriteError> {
        for record in records {
            let line = self.line(&record.borrowed().into());
            print(line.map_err(|cause| WriteError::BadRecord(RecordError { offset: record.offset, cause }))?)?;
        }
        Ok(())
    }

    fn write_outputs(&mut self, _lane: &Partition, outputs: &mut Vec<Output<'_>>) -> Result<(), Setback> {
        if self.0.sink.s3.as_ref().is_some_and(S3SinkSpec::is_envelope) {
            crate::format::envelope::check_outputs(outputs)?;
        }
        let lines: Vec<_> = outputs.iter().map(|output| self.line(output)).collect::<Result<_, _>>()?;
        Ok(print(lines.into_iter().flatten())?)
    }

    fn write_dead_letter(&mut self, letter: DeadLetter<'_>) -> Result<(), WriteError> {
        let place =
            self.0.on_bad_record.as_ref().and_then(|on| on.topic.clone().or(on.prefix.as_deref().map(as_directory)));
        print([whole(("deadLetter", &place.unwrap_or_default()), &letter.record)])
    }

    async fn commit(&mut self, _document: Vec<u8>) -> CommitOutcome {
        CommitOutcome::Committed
    }
}
