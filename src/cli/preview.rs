//! Prints what a sink would be given to write, for `penstock test`.

use arrow_array::RecordBatch;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::api::{FileFormat, PipelineSpec, S3SinkSpec, as_directory, target_of};
use crate::connectors::stdout::print;
use crate::format::parquet::row_as_json;
use crate::format::{Encoded, bytes_as_json, encode, envelope, headers_as_json};
use crate::model::{Output, Partition, Record};
use crate::ports::{CommitOutcome, Parcel, RecordError, Room, Sealed, SinkWriter, WriteError};

pub(super) struct Preview(pub(super) PipelineSpec);

/// What a file would get. The JSON stays text, so that its numbers are shown as they would be written.
#[derive(serde::Serialize)]
struct Filed {
    directory: String,
    value: Box<RawValue>,
}

/// The same for a table.
#[derive(serde::Serialize)]
struct Appended {
    table: String,
    value: Box<RawValue>,
}

impl Preview {
    fn show(&self, outputs: &[Output<'_>], rows: Option<&RecordBatch>) -> Result<(), WriteError> {
        let lines = || {
            if self.0.sink.s3.as_ref().is_some_and(S3SinkSpec::is_envelope) {
                envelope::check_outputs(outputs)?;
            }
            let row = |index| rows.map(|rows| row_as_json(rows, index)).transpose();
            outputs
                .iter()
                .enumerate()
                .map(|(index, output)| self.line(output, row(index)?))
                .collect::<Result<Vec<_>, _>>()
        };
        let offset = outputs.first().map_or(0, |output| output.record.offset);
        print(lines().map_err(|cause| WriteError::BadRecord(RecordError { offset, cause }))?.into_iter().flatten())
    }

    fn line(&self, output: &Output<'_>, row: Option<Vec<u8>>) -> Result<Option<String>, String> {
        let Output { record, topic, .. } = output;
        if let Some(tables) = &self.0.sink.iceberg {
            let Some(text) = row.as_deref().or(record.payload.as_deref()) else { return Ok(None) };
            let value = serde_json::from_slice(text).map_err(|error| error.to_string())?;
            return Ok(serde_json::to_string(&Appended { table: tables.table_for(output.destination()), value }).ok());
        }
        if let Some(files) = &self.0.sink.s3 {
            return Ok(filed(files, output, row)?.and_then(|filed| serde_json::to_string(&filed).ok()));
        }
        let template = self.0.sink.kafka.as_ref().map_or("{topic}", |sink| sink.topic());
        let topic = target_of(template, record.topic, topic.as_deref());
        Ok(Some(whole(("topic", &topic), record).to_string()))
    }
}

fn filed(files: &S3SinkSpec, output: &Output<'_>, row: Option<Vec<u8>>) -> Result<Option<Filed>, String> {
    let (format, mut text) = (files.format.unwrap_or_default(), Vec::new());
    match row {
        Some(row) => text = row,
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

impl SinkWriter for Preview {
    fn room(&mut self) -> Result<Room, WriteError> {
        Ok(Room::Free)
    }

    fn write(&mut self, _lane: &Partition, parcel: Parcel<'_>) -> Result<(), WriteError> {
        match parcel {
            Parcel::Records(records) => {
                records.iter().try_for_each(|record| self.show(&[record.borrowed().into()], None))
            }
            Parcel::Outputs(outputs) => self.show(outputs, None),
            Parcel::Rows(rows) => self.show(&rows.outputs, Some(&rows.batch)),
            Parcel::DeadLetter(letter) => {
                let on = self.0.on_bad_record.as_ref();
                let place = on.and_then(|on| on.topic.clone().or(on.prefix.as_deref().map(as_directory)));
                print([whole(("deadLetter", &place.unwrap_or_default()), &letter.record)])
            }
            other => Err(other.refused()),
        }
    }

    fn seal(&mut self) -> Sealed {
        Sealed::new(|_| async { CommitOutcome::Committed })
    }
}
