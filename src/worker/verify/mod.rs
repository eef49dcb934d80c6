//! `penstock verify`: compares a mirror or a backup with its source, up to the checkpoint. It writes nothing.

mod by_key;
mod by_offset;
mod by_order;
mod comparison;
mod report;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use self::comparison::Comparison;
pub(crate) use self::comparison::Progress;
pub(crate) use self::report::{Fault, Method, PartitionReport, Verification};
use super::assemble::{AnySink, sink};
use crate::api::{Partitioning, PipelineSpec, Revision, S3SinkSpec, Secrets};
use crate::connectors::kafka::MirrorSide;
use crate::model::{Checkpoint, Origin, Partition, Problem, ProblemReason, ShardId, Stored, TopicShape};
use crate::ports::Inspected;

const CONCURRENT_PARTITIONS: usize = 4;
/// A commit's last records show a moment after its checkpoint does.
const PUBLISHING: Duration = Duration::from_secs(3);

fn refuse(why: impl Into<String>) -> Problem {
    Problem::new(ProblemReason::InvalidSpec, why)
}

fn why_not(spec: &PipelineSpec) -> Option<&'static str> {
    if spec.source.kafka.is_none() {
        return Some("its source is not Kafka");
    }
    if !spec.keeps_records() {
        return Some("it transforms or decodes its records, so they are meant to differ from the source's");
    }
    let Some(sink) = &spec.sink.kafka else {
        let is_backup = spec.sink.s3.as_ref().is_some_and(S3SinkSpec::is_envelope);
        return (!is_backup)
            .then_some("its sink is neither Kafka nor files of format Envelope, and so does not keep whole records");
    };
    (sink.partitioning() != Partitioning::Preserve || spec.shares_a_target())
        .then_some("it mixes partitions, so their order cannot be compared. That needs partitioning: Preserve, and a target for each topic")
}

pub(crate) async fn verify(
    revision: &Revision,
    secrets: &(dyn Secrets + Sync),
    progress: &Progress,
) -> Result<Verification, Problem> {
    let (spec, began) = (&revision.spec, jiff::Timestamp::now());
    let (None, Some(source_spec)) = (why_not(spec), &spec.source.kafka) else {
        return Err(refuse(format!("this Pipeline cannot be verified: {}", why_not(spec).unwrap_or_default())));
    };
    let sink = sink(revision, None, secrets)?;
    let (origin, checkpoints) = stored_state(&sink).await?;
    let reverse_of = spec.sink.kafka.as_ref().and_then(|sink| sink.reverse_of.as_deref());
    let source = MirrorSide::source(source_spec, reverse_of, secrets).await?;
    let copy: Arc<dyn Inspected> = match (&spec.sink.kafka, &sink) {
        (Some(target), _) => Arc::new(MirrorSide::target(target, &revision.id, secrets)?),
        (_, AnySink::S3(backup)) => backup.clone(),
        _ => return Err(refuse("this Pipeline has no copy to compare")),
    };
    let (mut positions, selection) =
        (positions(&origin, &checkpoints), source_spec.selection().map_err(|error| refuse(error.to_string()))?);
    positions.retain(|partition, entry| selection.includes(&partition.topic) && entry["gone"] != true);
    if positions.is_empty() {
        return Err(Problem::new(
            ProblemReason::Retrying,
            "the pipeline has committed nothing yet, so there is nothing to compare",
        ));
    }
    progress.partitions.store(positions.len() as u64, Ordering::Relaxed);
    let skips = AtomicU64::new(checkpoints.iter().map(|it| it.skipped.bad_records).fold(0, u64::saturating_add));
    let comparisons = positions.iter().map(|(partition, entry)| Comparison {
        partition,
        source: &source,
        copy: copy.as_ref(),
        source_id: entry["topicId"].as_str().unwrap_or(TopicShape::NO_ID),
        start: start_of(&origin, partition, &entry["topicId"]),
        checkpoint: entry["offset"].as_i64().unwrap_or(0),
        skips: &skips,
        progress,
    });
    let reports = Vec::from_iter(comparisons.map(|comparison| compare(comparison, spec.sink.s3.is_some())));
    let partitions: Vec<PartitionReport> = stream::iter(reports).buffered(CONCURRENT_PARTITIONS).try_collect().await?;
    let equal = partitions.iter().all(|partition| partition.difference.is_none());
    Ok(Verification { pipeline: revision.id.clone(), began, equal, rewound: !origin.rewinds.is_empty(), partitions })
}

async fn stored_state(sink: &AnySink) -> Result<(Origin, Vec<Checkpoint>), Problem> {
    let sink = sink.shared();
    let unbegun = || {
        Problem::new(
            ProblemReason::Retrying,
            "the sink has no checkpoints of this pipeline. Check spec.id, and the namespace",
        )
    };
    let origin = sink.look_at_origin().await?.ok_or_else(unbegun)?;
    let documents = sink.look_at_shards(ShardId::all(origin.shards).collect()).await?;
    if let Some(shard) =
        origin.begun.keys().find(|shard| documents.get(usize::from(shard.0)).is_some_and(Option::is_none))
    {
        return Err(Problem::new(
            ProblemReason::Retrying,
            format!("shard {shard} has lost its checkpoint, so its partitions cannot be compared"),
        ));
    }
    let documents = documents.into_iter().flatten();
    let damaged = |cause| Problem::new(ProblemReason::Retrying, format!("a checkpoint cannot be read: {cause}"));
    Ok((origin, documents.map(|bytes| Checkpoint::decode(&bytes).map_err(damaged)).collect::<Result<_, _>>()?))
}

/// Where `startFrom` has put it. A topic that was created again is read from its beginning.
fn start_of(origin: &Origin, partition: &Partition, topic_id: &Value) -> i64 {
    let bounds = Some(&origin.bounds["topics"][&*partition.topic]).filter(|bounds| bounds["topicId"] == *topic_id);
    bounds.and_then(|bounds| bounds["partitions"][partition.index.to_string()]["start"].as_i64()).unwrap_or(0)
}

/// Just after a reshard, some are only in the origin.
fn positions(origin: &Origin, checkpoints: &[Checkpoint]) -> BTreeMap<Partition, Value> {
    let mut checkpoints = Vec::from_iter(checkpoints);
    checkpoints.sort_by_key(|checkpoint| checkpoint.generation);
    let inherited = origin.inheritance.iter().flat_map(|it| it.shares.values()).flat_map(|share| &share.positions);
    let all = inherited.chain(checkpoints.into_iter().flat_map(|checkpoint| &checkpoint.positions));
    all.filter_map(|(key, entry)| Some((Partition::parse(key)?, entry.clone()))).collect()
}

async fn compare(comparison: Comparison<'_>, is_backup: bool) -> Result<PartitionReport, Problem> {
    let mut report = compare_once(&comparison, is_backup).await?;
    if report.difference.is_some_and(|it| it.fault == Fault::Missing && it.copy_offset.is_none()) {
        comparison.skips.fetch_add(report.skipped, Ordering::Relaxed);
        tokio::time::sleep(PUBLISHING).await;
        report = compare_once(&comparison, is_backup).await?;
    }
    comparison.progress.partitions_done.fetch_add(1, Ordering::Relaxed);
    Ok(report)
}

async fn compare_once(comparison: &Comparison<'_>, is_backup: bool) -> Result<PartitionReport, Problem> {
    let Comparison { partition, source, copy, source_id, start, checkpoint, .. } = *comparison;
    // In this order, the source has all that the copy has.
    let of_copy = copy.extent(partition, source_id).await?;
    let mut of_source = source.extent(partition, source_id).await?;
    if of_source.topic_id.is_empty() || !TopicShape::may_be_same(&of_source.topic_id, source_id) {
        let message = format!(
            "source topic {} has been deleted since it was read, so there is nothing to compare it with",
            partition.topic
        );
        return Err(Problem::new(ProblemReason::TopicMissing, message));
    }
    let method = match is_backup {
        true => Method::Offsets,
        false if of_source.is_compacted || of_copy.is_compacted => Method::Keys,
        false => Method::Order,
    };
    let mut report = PartitionReport::new(partition, checkpoint, method);
    if method != Method::Keys {
        of_source.offsets.start = of_source.offsets.start.max(start);
    }
    report.difference = match method {
        Method::Offsets => by_offset::compare(comparison, (&of_source, &of_copy), &mut report).await,
        Method::Keys => by_key::compare(comparison, &of_copy, by_key::MOST_KEYS, &mut report).await,
        Method::Order => by_order::compare(comparison, (&of_source, &of_copy), &mut report).await,
    }?;
    Ok(report)
}
