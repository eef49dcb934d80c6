//! A task that keeps learning the source's topics, partitions and ends, so that the control side never waits on a broker.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::super::cluster::{At, Cluster, Configs, Description, End, Offsets, partitions_of};
use super::Plan;
use super::ends::Ends;
use super::selection::Listing;
use crate::model::{Partition, Problem, ProblemReason, ShardId, ShardMap, Sighting, TopicShape};
use crate::ports::Destination;

const INTERVAL: Duration = Duration::from_secs(1);
/// Listing every topic of a large cluster is costly, so a pattern is matched less often.
const LISTING_INTERVAL: Duration = Duration::from_secs(5);
const CONFIGS_RETRY: Duration = Duration::from_secs(10);
/// They are read again this often, for targets to follow and for a backup to record.
const CONFIGS_REFRESH: Duration = Duration::from_secs(20);
/// A broker may not have heard of a new topic yet, so one that is missing for less is not gone.
const GONE_AFTER: SignedDuration = SignedDuration::from_secs(2);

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
    /// The listed or expected topics that do not exist, and since when that is known.
    pub(super) missing: BTreeMap<String, Timestamp>,
    /// Those that cannot be described for another cause.
    pub(super) unreadable: BTreeSet<String>,
    pub(super) listing: Arc<Listing>,
    pub(super) shapes: Arc<BTreeMap<String, TopicShape>>,
    /// For the partitions of the shards that were asked about, up to the last stable offset.
    pub(super) ranges: BTreeMap<Partition, Range<i64>>,
    pub(super) problems: Vec<Problem>,
    pub(super) began: Timestamp,
    /// The same partitions' high watermarks, so that an open transaction counts as yet to be read.
    pub(super) written: Offsets,
    /// For a backup only.
    pub(super) sightings: BTreeMap<String, Arc<Sighting>>,
}

impl Survey {
    pub(super) fn gone_since(&self, topic: &str) -> Option<Timestamp> {
        self.missing.get(topic).copied().filter(|since| self.began.duration_since(*since) >= GONE_AFTER)
    }

    /// For how long a compacted topic keeps a tombstone, if that is known and the sink keeps tombstones.
    pub(super) fn tombstone_millis(&self, topic: &str) -> Option<i64> {
        let configs = self.shapes.get(topic)?.configs.as_ref().ok()?;
        configs.get("cleanup.policy").filter(|policy| policy.contains("compact"))?;
        configs.get("delete.retention.ms")?.parse().ok().filter(|millis| *millis >= 0)
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = Partition> {
        self.topics.iter().flat_map(|(topic, description)| partitions_of(topic, description.led.len()))
    }
}

#[derive(Clone)]
struct Request {
    number: u64,
    shards: BTreeSet<ShardId>,
    map: Arc<ShardMap>,
}

/// The task ends when this is dropped.
pub(super) struct Surveyor {
    requests: watch::Sender<Request>,
    _task: AbortOnDropHandle<()>,
    pub(super) latest: Arc<Mutex<Arc<Survey>>>,
    /// The topics that a shard has begun or must read. A listing cannot tell one that is gone from one that is hidden.
    pub(super) expected: Arc<Mutex<BTreeSet<String>>>,
}

impl Surveyor {
    pub(super) fn start(
        cluster: Arc<Cluster>,
        plan: Arc<Plan>,
        map: Arc<ShardMap>,
        destination: Destination,
        runtime: &Handle,
    ) -> Self {
        let (requests, mut received) = watch::channel(Request { number: 0, shards: BTreeSet::new(), map });
        let latest = Arc::new(Mutex::new(Arc::new(Survey::default())));
        let published = Arc::clone(&latest);
        let expected = Arc::<Mutex<BTreeSet<String>>>::default();
        let mut work = Work {
            expected: Arc::clone(&expected),
            ends: Ends::new(&cluster),
            cluster,
            plan,
            destination,
            listing: None,
            configs: BTreeMap::new(),
        };
        let task = runtime.spawn(async move {
            loop {
                let (request, last) = (received.borrow_and_update().clone(), Arc::clone(&published.lock()));
                let survey = work.survey(&request, &last).await;
                *published.lock() = Arc::new(
                    survey.unwrap_or_else(|problem| Survey { problems: vec![problem], ..Survey::clone(&last) }),
                );
                if let Ok(Err(_)) = tokio::time::timeout(INTERVAL, received.changed()).await {
                    return;
                }
            }
        });
        Self { requests, _task: AbortOnDropHandle::new(task), latest, expected }
    }

    /// Asks for a survey now, and for the ranges of these shards from now on. Returns the request's number.
    pub(super) fn request(&mut self, shards: BTreeSet<ShardId>, map: &Arc<ShardMap>) -> u64 {
        let number = self.requests.borrow().number + 1;
        self.requests.send(Request { number, shards, map: Arc::clone(map) }).expect("the survey task panicked");
        number
    }

    pub(super) fn latest(&self) -> Arc<Survey> {
        Arc::clone(&self.latest.lock())
    }
}

struct Work {
    cluster: Arc<Cluster>,
    plan: Arc<Plan>,
    destination: Destination,
    listing: Option<(Instant, Arc<Listing>)>,
    expected: Arc<Mutex<BTreeSet<String>>>,
    /// By topic name and id.
    configs: BTreeMap<(String, String), (Instant, Result<Configs, Problem>)>,
    ends: Ends,
}

impl Work {
    async fn survey(&mut self, Request { number, shards, map }: &Request, last: &Survey) -> Result<Survey, Problem> {
        let (began, cluster_id) = (Timestamp::now(), self.cluster.id().await?);
        let listing = match self.listing.clone() {
            Some((listed, listing)) if listed.elapsed() < LISTING_INTERVAL && !listing.topics.is_empty() => listing,
            earlier => {
                let earlier = earlier.map(|(_, listing)| listing);
                let listing =
                    self.plan.list(&self.cluster).await.map(Arc::new).or_else(|problem| earlier.ok_or(problem))?;
                Arc::clone(&self.listing.insert((Instant::now(), listing)).1)
            }
        };
        let mut names: BTreeSet<String> = self.expected.lock().clone();
        names.retain(|topic| self.plan.selection.includes(topic) && !listing.returning.contains(topic));
        names.extend(listing.topics.iter().cloned());
        if let Some(output) = self.destination.output.as_ref().filter(|output| output.cluster_id == cluster_id)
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

        let mut survey = Survey { answers: *number, cluster_id: Some(cluster_id), began, listing, ..Survey::default() };
        for (topic, description) in self.cluster.describe(&names).await? {
            match description {
                Ok(mut description) => {
                    // In a cluster that is being upgraded, only some brokers give ids.
                    if let Some(known) = last.topics.get(&topic).filter(|_| description.id == TopicShape::NO_ID) {
                        description.id.clone_from(&known.id);
                    }
                    survey.topics.insert(topic, description);
                }
                Err(problem) if problem.reason == ProblemReason::TopicMissing => {
                    // Not from `began`: a broker that is starting may have taken long to answer.
                    let since = last.missing.get(&topic).copied().unwrap_or_else(Timestamp::now);
                    survey.missing.insert(topic, since);
                }
                Err(problem) => {
                    survey.problems.push(problem);
                    survey.unreadable.insert(topic);
                }
            }
        }

        survey.shapes = Arc::new(self.shapes(&survey.topics).await?);

        // Asking about a partition with no leader would hold up the answer for all.
        let (led, leaderless): (Vec<Partition>, Vec<Partition>) = survey
            .partitions()
            .filter(|partition| shards.contains(&map.shard_of(partition)))
            .partition(|partition| survey.topics[&*partition.topic].led[partition.index as usize]);
        survey.problems.extend(
            leaderless.first().map(|partition| {
                self.cluster.problem(ProblemReason::Unreachable, format!("{partition} has no leader"))
            }),
        );
        let (ranges, problem) = self.ends.ask(led).await;
        survey.ranges = ranges;
        survey.problems.extend(problem);
        let answering = Vec::from_iter(survey.ranges.keys().cloned());
        survey.written = self.cluster.offsets_within(&answering, At::End(End::HighWatermark), Ends::PATIENCE).await.0;
        if self.is_backup() {
            add_sightings(&mut survey, last);
        }
        // A lane for one of these only settles its end, and needs no target.
        let gone = survey.missing.keys().map(|topic| (topic.clone(), TopicShape::with_partitions(0)));
        Arc::make_mut(&mut survey.shapes).extend(gone);
        Ok(survey)
    }

    /// Whether the sink keeps the topics' settings other than by making topics of its own.
    fn is_backup(&self) -> bool {
        self.destination.keeps_topic_configs && self.destination.output.is_none()
    }

    async fn shapes(
        &mut self,
        topics: &BTreeMap<String, Description>,
    ) -> Result<BTreeMap<String, TopicShape>, Problem> {
        self.configs.retain(|(topic, id), (read, configs)| {
            topics.get(topic).is_some_and(|now| now.id == *id)
                && read.elapsed() < if configs.is_ok() { CONFIGS_REFRESH } else { CONFIGS_RETRY }
        });
        let key = |topic: &String| Some((topic.clone(), topics.get(topic)?.id.clone()));
        // Unless the sink keeps them, the permission to read them is not needed.
        let is_wanted = |topic: &&String| {
            self.destination.keeps_topic_configs && key(topic).is_some_and(|key| !self.configs.contains_key(&key))
        };
        let wanted = Vec::from_iter(topics.keys().filter(is_wanted).map(String::as_str));
        for (topic, configs) in self.cluster.configs(&wanted, &COPIED_CONFIGS).await? {
            self.configs.extend(key(&topic).map(|key| (key, (Instant::now(), configs))));
        }
        let shape = |topic: &String, description: &Description| TopicShape {
            id: description.id.clone(),
            partitions: i32::try_from(description.led.len()).unwrap_or(i32::MAX),
            configs: key(topic)
                .and_then(|key| self.configs.get(&key))
                .map_or_else(|| Ok(Configs::new()), |(_, configs)| configs.clone()),
        };
        Ok(topics.iter().map(|(topic, description)| (topic.clone(), shape(topic, description))).collect())
    }
}

fn add_sightings(survey: &mut Survey, last: &Survey) {
    let sighting = |(topic, shape): (&String, &TopicShape)| {
        let known = last.sightings.get(topic).filter(|known| known.shape == *shape).cloned();
        (topic.clone(), known.unwrap_or_else(|| Arc::new(Sighting { shape: shape.clone(), since: survey.began })))
    };
    survey.sightings = survey.shapes.iter().map(sighting).collect();
}
