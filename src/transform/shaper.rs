//! The transform that a spec describes.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_schema::ArrowError;
use async_trait::async_trait;
use vrl::value::{ObjectMap, Value};

use super::allowance::{self, Allowance};
use super::csv::Headers;
use super::decode::{Decoded, PayloadDecoder};
use super::encode::{Batches, Encoder};
use super::letter_case::{Suspects, Tree, near_miss};
use super::outline::Outline;
use super::registry::{Registry, SchemaOutput, Use};
use super::verbatim::Verbatim;
use super::vrl::{Envelope, Program, Remapped, Run, Valueless};
use crate::api::{Encoding, FileFormat, Intake, Invalid, PayloadFormat, PipelineSpec, Secrets};
use crate::model::{DeadLetter, Notice, Output, Problem, ProblemReason, Record, SourceObject, Wish};
use crate::ports::{Capabilities, EncodedRows, RowEncoder, Setback, Transform};

/// Decodes keys and values, runs `transform.vrl`, and encodes the result as the sink takes it.
pub struct Shaper {
    decoder: PayloadDecoder,
    program: Option<Program>,
    encoder: Encoder,
    runs_on_tombstones: Option<bool>,
    valueless: Valueless,
    /// Whether the sink has any use for a tombstone.
    keeps_tombstones: bool,
    /// Whether the value is looked at, which it need not be if only the key is.
    reads_value: bool,
    secrets: vrl::value::Secrets,
    allowance: Allowance,
}

/// Compiles what a spec has in VRL. It needs no server and no secret.
pub(crate) fn check(spec: &PipelineSpec) -> Result<(), Invalid> {
    Shaper::unconnected(spec).map(drop)
}

/// Whether the spec's program gives records other times than their source's.
pub(crate) fn sets_timestamps(spec: &PipelineSpec) -> bool {
    Program::of_spec(spec).is_ok_and(|program| program.is_some_and(|program| program.sets_timestamp()))
}

/// What the program does that the sink cannot take.
fn conflict(program: &Program, intake: &Intake, encoder: &Encoder) -> Option<String> {
    let topic = intake.fixed_topic.filter(|_| program.sets_topic()).map(|why| format!("it sets %topic, {why}"));
    let time =
        intake.fixed_timestamp.filter(|_| program.sets_timestamp()).map(|why| format!("it sets %timestamp, {why}"));
    topic.or(time).or_else(|| near_miss(program.deleted(), Tree::Columns(encoder.columns.as_ref()?.given()?), program))
}

impl Shaper {
    /// `None` if the spec has no use for one. Payloads then pass through unread.
    pub fn from_spec(spec: &PipelineSpec, secrets: &dyn Secrets) -> Result<Option<Self>, Problem> {
        let (mut shaper, read) = (Self::unconnected(spec)?.with_secrets(spec, secrets)?, spec.payloads());
        let output = if let Encoding::Registry(output) = spec.intake().encoding { Some(output) } else { None };
        if let Some(registry) = read.registry {
            let purpose = match &shaper.encoder.columns {
                None => Use::Values,
                Some(_) if spec.intake().has_tables => Use::Tables,
                // The spec has said what such integers mean.
                Some(columns) if !columns.needs_a_schema() => Use::Values,
                Some(_) => Use::Files,
            };
            shaper.decoder.registry = Some(Registry::new(registry, output.is_some(), purpose, secrets)?);
        }
        if let Some(output) = &output {
            [shaper.encoder.key_schemas, shaper.encoder.value_schemas] = SchemaOutput::of_parts(output, read, secrets)?;
            shaper.decoder.wanted_fields = shaper.list_wanted_fields();
        }
        Ok((shaper.reads_value || read.registry.is_some() || output.is_some()).then_some(shaper))
    }

    /// For a sample of plain values, in which those of format `Registry` stand as JSON. Their columns are unknown, so
    /// without `parquet.schema` they are shown as JSON too.
    pub(crate) fn for_decoded_values(spec: &PipelineSpec, secrets: &dyn Secrets) -> Result<Option<Self>, Problem> {
        let mut shaper = Self::unconnected(spec)?.with_secrets(spec, secrets)?;
        if shaper.decoder.value == PayloadFormat::Registry {
            (shaper.decoder.value, shaper.encoder.value) = (PayloadFormat::Json, PayloadFormat::Json);
            shaper.encoder.columns.take_if(|columns| columns.needs_a_schema());
        }
        Ok(shaper.reads_value.then_some(shaper))
    }

    fn with_secrets(mut self, spec: &PipelineSpec, secrets: &dyn Secrets) -> Result<Self, Problem> {
        for (name, secret) in spec.transform.iter().flat_map(|transform| &transform.secrets) {
            let text = secret.read(secrets)?;
            if text.is_empty() {
                return Err(Problem::new(
                    ProblemReason::SecretMissing,
                    format!("spec.transform.secrets.{name} is empty"),
                ));
            }
            self.secrets.insert(name, text);
        }
        Ok(self)
    }

    fn unconnected(spec: &PipelineSpec) -> Result<Self, Invalid> {
        let at_program = |faults: Vec<String>| Invalid::each("spec.transform.vrl", faults);
        let (mut program, read, intake) = (Program::of_spec(spec).map_err(at_program)?, spec.payloads(), spec.intake());
        let encoder = Encoder::new(&intake, read)?;
        if let Some(program) = &mut program {
            conflict(program, &intake, &encoder).map_or(Ok(()), |fault| Err(at_program(vec![fault])))?;
            let has_columns = |format| matches!(format, Some(FileFormat::Csv | FileFormat::Parquet | FileFormat::Avro));
            // Only a schema says how the fields are spelt.
            program.notes_removals = read.value == PayloadFormat::Registry
                || spec.source.s3.as_ref().is_some_and(|it| has_columns(it.format));
        }
        let derives_columns = encoder.columns.as_ref().is_some_and(|columns| columns.needs_a_schema());
        let headers = spec.csv_source().filter(|_| derives_columns).map(|options| Headers::new(&options));
        let mut shaper = Self {
            decoder: PayloadDecoder { key: read.key, value: read.value, registry: None, headers, wanted_fields: None },
            valueless: program.as_ref().map_or(Valueless::Nothing, Program::valueless),
            keeps_tombstones: !intake.drops_tombstones,
            runs_on_tombstones: spec.transform.as_ref().and_then(|it| it.run_on_tombstones),
            reads_value: program.is_some() || intake.needs_fields() || read.value == PayloadFormat::Registry,
            program,
            encoder,
            secrets: vrl::value::Secrets::new(),
            allowance: Allowance::new(spec.record_bytes()),
        };
        shaper.decoder.wanted_fields = shaper.list_wanted_fields();
        Ok(shaper)
    }

    /// The same, but it makes a value of every field.
    #[cfg(test)]
    pub(super) fn without_outlines(mut self) -> Self {
        self.decoder.wanted_fields = None;
        self
    }

    #[cfg(test)]
    pub(super) fn registry(&self) -> &Arc<Registry> {
        self.decoder.registry.as_ref().unwrap()
    }

    #[cfg(test)]
    pub(super) fn with_allowance(self, allowance: Allowance) -> Self {
        Self { allowance, ..self }
    }

    fn list_wanted_fields(&self) -> Option<Vec<String>> {
        let is_plain_json = self.decoder.value == PayloadFormat::Json && self.decoder.headers.is_none();
        let of_encoder = self.encoder.fields().filter(|_| is_plain_json)?;
        let of_program = self.program.as_ref().map_or(Some(Vec::new()), Program::fields)?;
        Some(BTreeSet::from_iter(of_program.into_iter().chain(of_encoder)).into_iter().map(str::to_owned).collect())
    }

    /// Gives `encode` each record that the program leaves. That says how much memory they take so far.
    fn shape<'a>(
        &self,
        record: &Record<'a>,
        object: Option<&SourceObject>,
        mut encode: impl FnMut(&Decoded<'_, 'a>, &Remapped) -> Result<usize, Setback>,
    ) -> Result<(), Setback> {
        let is_letter = || DeadLetter::is_truncated(record);
        let program = match record.payload {
            None if !is_letter() => self.tombstone_program()?,
            _ => self.program.as_ref(),
        };
        let wants_key = self.encoder.key_schemas.is_some() || program.is_some_and(Program::uses_metadata);
        let mut decoded = self.decoder.with_key(record, object, wants_key)?;
        if self.drops_unread(record, &decoded.key, object) {
            return Ok(());
        }
        if record.payload.is_none() && is_letter() {
            return Err("it is a dead letter that has no value".to_owned().into());
        }
        let value = if self.reads_value { self.decoder.value(&mut decoded)? } else { Value::Null };
        let results = match program {
            Some(program) => {
                let is_sliced = record.payload.is_none() && self.runs_on_tombstones.is_none();
                let value = if is_sliced { ObjectMap::new().into() } else { value };
                let suspects = Suspects::among(&value, decoded.others.as_ref().map(Outline::fields), program);
                let Run { mut records, removed } =
                    program.run(value, &decoded.key, (record, object), &self.secrets, &mut decoded.verbatim)?;
                if let Some(fault) = suspects.confirmed(&records, &removed) {
                    return Err(Setback::Halt(fault));
                }
                records.truncate(if is_sliced { 1 } else { usize::MAX });
                records
            }
            None => vec![Remapped { value, is_changed: false, is_tombstone: None, envelope: Envelope::default() }],
        };
        for remapped in results {
            if encode(&decoded, &remapped)? > self.allowance.bytes || !allowance::has_room(0) {
                return Err(allowance::too_large().into());
            }
        }
        Ok(())
    }

    fn add_rows<'r, 'a>(
        &self,
        record: &'r Record<'a>,
        object: Option<&SourceObject>,
        takes_avro: bool,
        batches: &mut Batches<'r, 'a>,
    ) -> Result<(), Setback> {
        if takes_avro
            && let Some((shape, data)) = self.decoder.registry.as_ref().and_then(|registry| registry.avro_value(record))
            && batches.add_avro(&self.decoder.with_key(record, object, false)?, &shape, data)?
        {
            return Ok(());
        }
        let before = batches.memory_bytes;
        self.shape(record, object, |decoded, remapped| {
            match batches.add(decoded, remapped, self.program.as_ref()) {
                // The survey takes in the record's other outputs too.
                Err(_) if batches.is_surveying() => Ok(0),
                added => added.map(|()| batches.memory_bytes - before),
            }
        })
    }

    /// The columns that a record calls for, by topic.
    pub(super) fn wishes(&self, record: &Record<'_>, object: Option<&SourceObject>) -> Result<Vec<Wish>, Setback> {
        let Some(mut batches) = Batches::new(&self.encoder, usize::MAX) else { return Ok(Vec::new()) };
        batches.begin_survey();
        self.allowance.hold(|| self.add_rows(record, object, false, &mut batches))?;
        Ok(batches.into_wishes().collect())
    }

    /// With `takes_avro`, values that need no program go through `arrow-avro`.
    pub(super) fn rows<'a>(
        &self,
        records: &[Record<'a>],
        object: Option<&SourceObject>,
        (most_bytes, record_bytes): (usize, usize),
        takes_avro: bool,
    ) -> Result<EncodedRows<'a>, ArrowError> {
        let Some(mut batches) = Batches::new(&self.encoder, record_bytes) else { return Ok(EncodedRows::default()) };
        let takes_avro = takes_avro && self.program.is_none() && self.decoder.value == PayloadFormat::Registry;
        let mut filtered = 0;
        for units in records.chunk_by(|one, next| one.offset == next.offset) {
            let (count, is_full) = (batches.count, batches.memory_bytes > most_bytes);
            let add = |unit| self.allowance.hold(|| self.add_rows(unit, object, takes_avro, &mut batches));
            let mut added = if is_full { Err(Setback::Wait(None)) } else { units.iter().try_for_each(add) };
            if batches.is_surveying() {
                for later in &records[records.partition_point(|record| record.offset <= units[0].offset)..] {
                    // What is wrong with it shows when its turn comes.
                    drop(self.allowance.hold(|| self.add_rows(later, object, false, &mut batches)));
                }
                added = batches.propose().map_or(added, Err);
            }
            if let Err(setback) = added {
                return batches.finish(filtered, Some((units[0].offset, setback)));
            }
            filtered += u64::from(batches.count == count);
        }
        batches.finish(filtered, None)
    }

    /// The program for a tombstone, if it gets one.
    fn tombstone_program(&self) -> Result<Option<&Program>, Setback> {
        match (self.runs_on_tombstones, &self.valueless) {
            (Some(true), _) => Ok(self.program.as_ref()),
            (None, Valueless::Follows(program)) if self.keeps_tombstones => Ok(Some(program)),
            (None, Valueless::Lost(place)) if self.keeps_tombstones => Err(Setback::Halt(format!(
                "it is a tombstone, and cannot follow its record: the transform's key or topic depends on more than a tombstone has ({place}). Set transform.runOnTombstones to true and handle a null `.` in the program, with `abort` to drop it; or to false, to pass it on with its own key"
            ))),
            _ => Ok(None),
        }
    }

    /// Whether the program drops a dead letter that is not whole, going by its headers. Its value could not be read.
    fn drops_unread(&self, record: &Record<'_>, key: &Value, object: Option<&SourceObject>) -> bool {
        let Valueless::Follows(program) = &self.valueless else { return false };
        let run =
            || program.run(ObjectMap::new().into(), key, (record, object), &self.secrets, &mut Verbatim::default());
        DeadLetter::is_truncated(record) && run().is_ok_and(|run| run.records.is_empty())
    }
}
impl RowEncoder for Shaper {
    fn encode<'a>(
        &self,
        records: &[Record<'a>],
        object: Option<&SourceObject>,
        most_bytes: usize,
        record_bytes: usize,
    ) -> EncodedRows<'a> {
        let rows = |takes_avro| self.rows(records, object, (most_bytes, record_bytes), takes_avro);
        // The library does not say which record it has refused, and the long way does.
        rows(true).or_else(|_| rows(false)).unwrap_or_else(|_| {
            let failed = Problem::new(ProblemReason::Retrying, "values that fit their columns make no Arrow batch");
            let setback = records.first().map(|first| (first.offset, Setback::Failed(failed.into())));
            EncodedRows { setback, ..EncodedRows::default() }
        })
    }
}

#[async_trait]
impl Transform for Shaper {
    fn attach(&self, sink: &Capabilities) {
        if let Some((columns, shared)) = self.encoder.columns.as_ref().zip(sink.columns.as_ref()) {
            columns.shared.get_or_init(|| Arc::clone(shared));
        }
    }

    async fn connect(&self) -> Result<(), Problem> {
        if let Some(registry) = &self.decoder.registry {
            registry.connect().await?;
        }
        match self.encoder.value_schemas.as_ref().or(self.encoder.key_schemas.as_ref()) {
            Some(schemas) => schemas.connect().await,
            None => Ok(()),
        }
    }

    fn apply<'a>(
        &self,
        record: &Record<'a>,
        object: Option<&SourceObject>,
        outputs: &mut Vec<Output<'a>>,
    ) -> Result<(), Setback> {
        let mut memory = 0;
        let encode = |decoded: &Decoded<'_, 'a>, remapped: &Remapped| {
            let output = self.encoder.output(decoded, remapped, self.program.as_ref())?;
            memory += output.memory_bytes();
            outputs.push(output);
            Ok(memory)
        };
        self.allowance.hold(|| self.shape(record, object, encode))
    }

    fn row_encoder(&self) -> Option<&dyn RowEncoder> {
        self.encoder.columns.as_ref().map(|_| self as _)
    }

    fn look_ahead(&self, records: &[Record<'_>]) {
        self.decoder.look_ahead(records);
    }

    fn take_notices(&self) -> Vec<Notice> {
        self.encoder.columns.iter().filter_map(|columns| columns.dropped.take_notice()).collect()
    }
}
