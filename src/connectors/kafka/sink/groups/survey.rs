//! Asks a cluster which topics it has now, and where their partitions start or end.

use std::collections::BTreeMap;

use rdkafka::Offset;

use super::super::super::cluster::{Cluster, Offsets};
use super::super::super::ffi::Description;
use crate::model::{Partition, Problem, ProblemReason};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ends {
    Oldest,
    Newest,
}

pub(super) struct Survey {
    topics: BTreeMap<String, Result<Description, Problem>>,
    pub(super) offsets: Offsets,
}

impl Survey {
    pub(super) fn id(&self, partition: &Partition) -> Result<&str, Problem> {
        match self.topics.get(&*partition.topic) {
            Some(found) => found.as_ref().map(|topic| topic.id.as_str()).map_err(Problem::clone),
            None => Err(Problem::new(ProblemReason::Retrying, format!("topic {} was not described", partition.topic))),
        }
    }
}

/// Each partition comes with whether its offset is wanted. One that has no leader gives none. It blocks.
pub(super) fn survey(cluster: &Cluster, partitions: &[(Partition, bool)], ends: Ends) -> Result<Survey, Problem> {
    let topics = cluster.describe(partitions.iter().map(|(partition, _)| &*partition.topic))?;
    let is_led = |partition: &Partition| {
        let topic = topics.get(&*partition.topic).and_then(|found| found.as_ref().ok());
        topic
            .zip(usize::try_from(partition.index).ok())
            .is_some_and(|(topic, index)| topic.led.get(index) == Some(&true))
    };
    let wanted = partitions.iter().filter(|(partition, is_wanted)| *is_wanted && is_led(partition));
    let wanted: Vec<Partition> = wanted.map(|(partition, _)| partition.clone()).collect();
    let offsets = cluster.offsets(&wanted, if ends == Ends::Oldest { Offset::Beginning } else { Offset::End })?;
    Ok(Survey { topics, offsets })
}
