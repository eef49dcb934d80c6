//! A thread that keeps learning the source's topics, partitions and ends, so that the control side never waits on a broker.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use rdkafka::Offset;

use super::super::cluster::{Cluster, Configs, End, Offsets, partitions_of};
use super::super::ffi::Description;
use super::Plan;
use crate::model::{Partition, Problem, ProblemReason, ShardId, Sighting, TopicShape, shard_of_partition};
use crate::ports::Destination;

const INTERVAL: Duration = Duration::from_secs(1);
/// Listing every topic of a large cluster is costly, so a pattern is matched less often.
const LISTING_INTERVAL: Duration = Duration::from_secs(5);
const CONFIGS_RETRY: Duration = Duration::from_secs(10);
/// A backup reads them again this often, to record changes.
const CONFIGS_REFRESH: Duration = Duration::from_secs(60);

/// The settings that decide what a topic keeps and takes.
const COPIED_CONFIGS: [&str; 8] = [
    "cleanup.policy",
    "delete.retention.ms",
    "max.compaction.lag.ms",
    "max.message.bytes",
    "message.timestamp.after.max.ms",
    "min.compaction.lag.ms",
    "retention.bytes",
    "retention.ms",
];

/// What the cluster last said. After an outage, all but `problems` is as it was before.
#[derive(Clone, Debug, Default)]
pub(super) struct Survey {
    /// This survey began after the request with this number, and those before it.
    pub(super) answers: u64,
    /// `None` until the login has succeeded, and while the pipeline would read its own writes.
    pub(super) cluster_id: Option<String>,
    pub(super) topics: BTreeMap<String, Description>,
    pub(super) shapes: Arc<BTreeMap<String, TopicShape>>,
    /// For the partitions of the shards that were asked about, up to the last stable offset.
    pub(super) ranges: BTreeMap<Partition, Range<i64>>,
    pub(super) problems: Vec<Problem>,
    pub(super) began: Timestamp,
    /// For a backup only: the same partitions' high watermarks, so that an open transaction counts as yet to be read.
    pub(super) written: Offsets,
    /// For a backup only.
    pub(super) sightings: BTreeMap<String, Arc<Sighting>>,
}

impl Survey {
    pub(super) fn partitions(&self) -> impl Iterator<Item = Partition> {
        self.topics.iter().flat_map(|(topic, description)| partitions_of(topic, description.led.len()))
    }
}

/// The thread ends when this is dropped.
pub(super) struct Surveyor {
    requests: mpsc::Sender<(u64, BTreeSet<ShardId>)>,
    last_request: u64,
    latest: Arc<Mutex<Arc<Survey>>>,
}

impl Surveyor {
    pub(super) fn start(
        cluster: Arc<Cluster>,
        plan: Arc<Plan>,
        shard_count: u16,
        destination: Destination,
    ) -> std::io::Result<Self> {
        let (requests, received) = mpsc::channel();
        let latest = Arc::new(Mutex::new(Arc::new(Survey::default())));
        let published = Arc::clone(&latest);
        let mut work = Work {
            cluster,
            plan,
            shard_count,
            destination,
            listing: None,
            configs: BTreeMap::new(),
            uncommitted: None,
            sightings: BTreeMap::new(),
        };
        std::thread::Builder::new().name("kafka-survey".to_owned()).spawn(move || {
            let mut request = (0, BTreeSet::new());
            loop {
                let survey = work
                    .survey(&request)
                    .unwrap_or_else(|problem| Survey { problems: vec![problem], ..Survey::clone(&published.lock()) });
                *published.lock() = Arc::new(survey);
                match received.recv_timeout(INTERVAL) {
                    Ok(next) => request = received.try_iter().last().unwrap_or(next),
                    Err(mpsc::RecvTimeoutError::Timeout) => {}
                    Err(mpsc::RecvTimeoutError::Disconnected) => return,
                }
            }
        })?;
        Ok(Self { requests, last_request: 0, latest })
    }

    /// Asks for a survey now, and for the ranges of these shards from now on. Returns the request's number.
    pub(super) fn request(&mut self, shards: BTreeSet<ShardId>) -> u64 {
        self.last_request += 1;
        self.requests.send((self.last_request, shards)).expect("the survey thread panicked");
        self.last_request
    }

    pub(super) fn latest(&self) -> Arc<Survey> {
        Arc::clone(&self.latest.lock())
    }
}

struct Work {
    cluster: Arc<Cluster>,
    plan: Arc<Plan>,
    shard_count: u16,
    destination: Destination,
    listing: Option<(Instant, Vec<String>)>,
    /// By topic id.
    configs: BTreeMap<String, (Instant, Result<Configs, Problem>)>,
    /// Sees open transactions.
    uncommitted: Option<Cluster>,
    sightings: BTreeMap<String, Arc<Sighting>>,
}

impl Work {
    fn survey(&mut self, (number, shards): &(u64, BTreeSet<ShardId>)) -> Result<Survey, Problem> {
        let (began, cluster_id) = (Timestamp::now(), self.cluster.id()?);
        let names = match self.listing.take() {
            Some((listed, names)) if listed.elapsed() < LISTING_INTERVAL && !names.is_empty() => {
                self.listing.insert((listed, names)).1.clone()
            }
            _ => self.listing.insert((Instant::now(), self.plan.topics(&self.cluster)?)).1.clone(),
        };
        if let Some(output) = self.destination.kafka.as_ref().filter(|output| output.cluster_id == cluster_id)
            && let Some(why) = self.plan.selection.feedback(
                names.iter().map(String::as_str),
                &output.topic_template,
                &output.checkpoint_topic,
            )
        {
            return Err(Problem::new(
                ProblemReason::InvalidSpec,
                format!("source and sink are one cluster, and {why}"),
            ));
        }

        let mut survey = Survey { answers: *number, cluster_id: Some(cluster_id), began, ..Survey::default() };
        if names.is_empty() {
            survey.problems.push(self.plan.no_match(&self.cluster));
        }
        for (topic, description) in self.cluster.describe(names.iter().map(String::as_str))? {
            match description {
                Ok(description) => drop(survey.topics.insert(topic, description)),
                // A pattern reads what there is.
                Err(problem)
                    if problem.reason == ProblemReason::TopicMissing && self.plan.selection.listed().is_empty() => {}
                Err(problem) => survey.problems.push(problem),
            }
        }
        survey.shapes = Arc::new(self.shapes(&survey.topics)?);

        // Asking about a partition with no leader would hold up the answer for all.
        let (led, leaderless): (Vec<Partition>, Vec<Partition>) = survey
            .partitions()
            .filter(|partition| shards.contains(&shard_of_partition(partition, self.shard_count)))
            .partition(|partition| survey.topics[&*partition.topic].led[partition.index as usize]);
        survey.problems.extend(
            leaderless.first().map(|partition| {
                self.cluster.problem(ProblemReason::Unreachable, format!("{partition} has no leader"))
            }),
        );
        survey.ranges = self.cluster.ranges(&led)?;
        if self.is_backup() {
            self.add_coverage(&mut survey, &led)?;
        }
        Ok(survey)
    }

    /// Whether the sink keeps the topics' settings other than by making topics of its own.
    fn is_backup(&self) -> bool {
        self.destination.keeps_topic_configs && self.destination.kafka.is_none()
    }

    fn add_coverage(&mut self, survey: &mut Survey, partitions: &[Partition]) -> Result<(), Problem> {
        let uncommitted = match &self.uncommitted {
            Some(cluster) => cluster,
            None => {
                self.uncommitted.insert(Cluster::new(&self.cluster.settings, &self.plan.group, End::HighWatermark)?)
            }
        };
        survey.written = uncommitted.offsets(partitions, Offset::End)?;
        let sighting = |(topic, shape): (&String, &TopicShape)| {
            let known = self.sightings.get(topic).filter(|known| known.shape == *shape).cloned();
            (topic.clone(), known.unwrap_or_else(|| Arc::new(Sighting { shape: shape.clone(), since: survey.began })))
        };
        survey.sightings = survey.shapes.iter().map(sighting).collect();
        self.sightings.clone_from(&survey.sightings);
        Ok(())
    }

    fn shapes(&mut self, topics: &BTreeMap<String, Description>) -> Result<BTreeMap<String, TopicShape>, Problem> {
        let ids: BTreeSet<&String> = topics.values().map(|description| &description.id).collect();
        let kept_for = if self.is_backup() { CONFIGS_REFRESH } else { Duration::MAX };
        self.configs.retain(|id, (read, configs)| {
            ids.contains(id) && read.elapsed() < if configs.is_ok() { kept_for } else { CONFIGS_RETRY }
        });
        // Unless the sink keeps them, the permission to read them is not needed.
        let wanted = topics.iter().filter(|(_, description)| {
            self.destination.keeps_topic_configs && !self.configs.contains_key(&description.id)
        });
        for (topic, mut configs) in
            self.cluster.configs(&wanted.map(|(topic, _)| topic.as_str()).collect::<Vec<_>>())?
        {
            if let Ok(configs) = &mut configs {
                configs.retain(|name, _| COPIED_CONFIGS.contains(&name.as_str()));
            }
            self.configs.insert(topics[&topic].id.clone(), (Instant::now(), configs));
        }
        let shape = |description: &Description| TopicShape {
            id: description.id.clone(),
            partitions: i32::try_from(description.led.len()).unwrap_or(i32::MAX),
            configs: self
                .configs
                .get(&description.id)
                .map_or_else(|| Ok(Configs::new()), |(_, configs)| configs.clone()),
        };
        Ok(topics.iter().map(|(topic, description)| (topic.clone(), shape(description))).collect())
    }
}
