//! One-off questions to a cluster, for the command line. Every call blocks, and none writes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset};

use super::client::{Consumer, Settings, explain};
use super::cluster::{Cluster, End, partition_list, partitions_of};
use crate::api::{KafkaClient, KafkaConnection, Secrets, TopicSelection};
use crate::model::{Partition, Problem, ProblemReason};

/// librdkafka wants one, though it is never joined.
const GROUP: &str = "penstock.lookup";
const TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct Lookup {
    cluster: Cluster,
    reader: Consumer,
}

impl Lookup {
    pub(crate) fn new(role: &str, connection: KafkaConnection<'_>, secrets: &dyn Secrets) -> Result<Self, Problem> {
        let settings = Settings::new(role, connection, Some(KafkaClient::Librdkafka), secrets)?;
        let cluster = Cluster::new(&settings, GROUP, End::HighWatermark)?;
        cluster.id()?;
        Ok(Self { cluster, reader: settings.consumer(GROUP, &[("fetch.wait.max.ms", "50")], &[])? })
    }

    /// How many members a group of any kind has. `None` if it is not there, or this login may not describe it.
    pub(crate) fn members(&self, group: &str) -> Result<Option<usize>, Problem> {
        let listed = self.reader.fetch_group_list(Some(group), TIMEOUT);
        let listed = listed.map_err(|error| explain(&self.reader, &format!("describing group {group}"), &error))?;
        Ok(listed.groups().iter().map(|group| group.members().len()).max())
    }

    /// The offsets of each partition in the selected topics. Those in `expected` are asked for by name, since a listing
    /// hides a topic that the login may not see.
    pub(crate) fn ranges<'a>(
        &self,
        selection: &TopicSelection,
        expected: impl IntoIterator<Item = &'a str>,
    ) -> Result<BTreeMap<Partition, Range<i64>>, Problem> {
        let mut names = BTreeSet::from_iter(self.cluster.topic_names()?);
        names.extend(expected.into_iter().map(str::to_owned));
        let mut partitions = Vec::new();
        for (topic, found) in
            self.cluster.describe(names.iter().map(String::as_str).filter(|name| selection.includes(name)))?
        {
            match found {
                Err(problem) if problem.reason == ProblemReason::TopicMissing => {}
                found => partitions.extend(partitions_of(&topic, found?.led.len())),
            }
        }
        self.cluster.ranges(&partitions)
    }

    /// Visits the key and value of each committed record. A topic with an open transaction is refused, since what it holds
    /// is not settled.
    pub(crate) fn scan(
        &self,
        topic: &str,
        mut visit: impl FnMut(&[u8], Option<&[u8]>) -> Result<(), String>,
    ) -> Result<(), Problem> {
        let refuse = |reason: ProblemReason, why: &str| self.cluster.problem(reason, format!("topic {topic} {why}"));
        let found = self.cluster.describe_one(topic)?;
        let count = found.ok_or_else(|| refuse(ProblemReason::TopicMissing, "does not exist"))?.led.len();
        let partitions = Vec::from_iter(partitions_of(topic, count));
        let written = self.cluster.offsets(&partitions, Offset::End)?;
        let stable = Cluster::new(&self.cluster.settings, GROUP, End::LastStable)?.offsets(&partitions, Offset::End)?;
        if written.iter().any(|(partition, end)| stable.get(partition) < Some(end)) {
            return Err(refuse(ProblemReason::Retrying, "has an open transaction: try again when it has timed out"));
        }
        let failed = |error: KafkaError| explain(&self.reader, &format!("reading topic {topic}"), &error);
        let list = partition_list(partitions.iter().map(|partition| (partition, Offset::Beginning)));
        list.and_then(|list| self.reader.assign(&list)).map_err(failed)?;
        let mut unread = BTreeSet::from_iter(partitions.iter().map(|partition| partition.index));
        let mut heard = Instant::now();
        while !unread.is_empty() {
            match self.reader.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => {
                    heard = Instant::now();
                    visit(message.key().unwrap_or_default(), message.payload()).map_err(|why| {
                        refuse(ProblemReason::TopicUnusable, &format!("at offset {}: {why}", message.offset()))
                    })?;
                }
                Some(Err(KafkaError::PartitionEOF(index))) => _ = unread.remove(&index),
                // Reading needs no right on the group.
                Some(Err(error)) if error.rdkafka_error_code() != Some(Code::GroupAuthorizationFailed) => {
                    return Err(failed(error));
                }
                _ if heard.elapsed() > TIMEOUT => {
                    return Err(failed(KafkaError::MessageConsumption(Code::OperationTimedOut)));
                }
                _ => {}
            }
        }
        self.reader.unassign().map_err(failed)
    }
}
