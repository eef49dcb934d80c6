//! `penstock offsets`: translates positions that are in no consumer group.

use std::collections::BTreeSet;

use super::super::super::cluster::{Cluster, End};
use super::Groups;
use super::map::{Fit, Place};
use super::map_reader::MapReader;
use super::two_way::{self, CommittedMap};
use crate::api::PartitionOffset;
use crate::model::{Partition, Problem, ProblemReason, TopicShape, Translation};

impl Groups {
    /// The offsets are the source's, or with `is_back` the target's. Either way they go by the source's topic names.
    pub(crate) async fn translate(
        &self,
        checkpoint_topic: &str,
        offsets: &[PartitionOffset],
        is_back: bool,
    ) -> Result<Vec<Translation>, Problem> {
        let refuse = |why: String| Problem::new(ProblemReason::RequestRefused, why);
        let syncer = &mut *self.syncer.get().ok_or_else(|| refuse("the source is not Kafka".to_owned()))?.lock().await;
        let partition_of = |given: &PartitionOffset| Partition::new(given.topic.as_str(), given.partition);
        let wanted = BTreeSet::from_iter(offsets.iter().map(partition_of));
        let own = MapReader::default().read(&self.cluster, checkpoint_topic, &wanted).await?;
        let opposite = match &mut syncer.opposite {
            Some(opposite) => Some(opposite.read(&wanted).await?),
            None => None,
        };
        let mut translations = Vec::new();
        for given in offsets {
            let source = partition_of(given);
            let unbegun =
                |who: &str| refuse(format!("{who} has committed nothing of {source}. Give the source's topic names"));
            let own = own.get(&source).ok_or_else(|| unbegun("the pipeline"))?;
            let opposite =
                opposite.as_ref().map(|maps| maps.get(&source).ok_or_else(|| unbegun("its opposite"))).transpose()?;
            let (cluster, to, mapped_id) = match is_back {
                true => (&syncer.source_cluster, source.clone(), &own.map.source_id),
                false => (&self.cluster, self.target_of(&source), &own.map.target_id),
            };
            let oldest = oldest_if_same(cluster, &to, mapped_id).await?;
            let place = place_of(own, opposite, (given.offset, oldest), is_back);
            let exact = place.fit == Fit::Exact && place.offset >= oldest;
            translations.push(Translation {
                topic: to.topic.to_string(),
                partition: to.index,
                offset: place.offset.max(oldest),
                exact,
            });
        }
        Ok(translations)
    }
}

fn place_of(own: &CommittedMap, opposite: Option<&CommittedMap>, (offset, oldest): (i64, i64), is_back: bool) -> Place {
    let (forward, place) = match (opposite, is_back) {
        (None, true) => return own.map.translate_back(offset, oldest),
        (None, false) => (own, own.map.translate(offset)),
        (Some(opposite), true) => (opposite, two_way::translate(&opposite.map, own, offset, oldest)),
        (Some(opposite), false) => (own, two_way::translate(&own.map, opposite, offset, oldest)),
    };
    // Nothing says whether the offset is from before a truncation.
    forward
        .map
        .limit(offset, 0)
        .filter(|limit| *limit < place.offset)
        .map_or(place, |offset| Place { offset, fit: Fit::Truncated })
}

async fn oldest_if_same(cluster: &Cluster, partition: &Partition, mapped_id: &str) -> Result<i64, Problem> {
    let found = cluster.describe_one(&partition.topic).await?;
    if !mapped_id.is_empty() && found.is_none_or(|found| !TopicShape::may_be_same(mapped_id, &found.id)) {
        let message = format!(
            "topic {} has been deleted since it was mirrored, so its offsets mean other records",
            partition.topic
        );
        return Err(cluster.problem(ProblemReason::TopicUnusable, message));
    }
    Ok(cluster.range_of(partition, End::LastStable).await?.start)
}
