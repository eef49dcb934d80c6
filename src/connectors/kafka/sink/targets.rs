//! Keeps track of the topics that output goes to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::super::cluster::{Cluster, Description, ids_of};
use super::super::native::codec::{self, Packing};
use super::limits::{Limits, Packer};
use super::provision::Provisioner;
use super::target::{Snapshot, Target};
use crate::api::{KafkaSinkSpec, Partitioning, chosen_target, is_topic_name};
use crate::model::{Partition, Problem, ProblemReason, Record, TopicShape};
use crate::ports::{BatchTerms, Bookmarks, RecordError, Route, TargetIds, WriteError};

/// A topic's lanes ask together, and share one answer.
const ANSWER_LASTS: Duration = Duration::from_secs(2);
/// More would only queue, ahead of the requests that commits need.
const PROVIDED_AT_ONCE: usize = 16;
/// A program that makes a topic of each value would otherwise fill the cluster.
const MOST_CHOSEN_TOPICS: usize = 1000;

/// What a target is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    Source(String),
    /// A transform has chosen the target with this name.
    Chosen(String),
    DeadLetters,
}

struct Attempt {
    ended: Instant,
    source_partitions: i32,
    result: Result<(), Problem>,
}

pub(super) struct Targets {
    pub(super) provisioner: Provisioner,
    template: String,
    pub(super) partitioning: Partitioning,
    pub(super) packing: Packing,
    /// The spec names the codec, so a batch in another is not forwarded.
    insists_on_codec: bool,
    /// All that have been made ready, by name.
    known: Mutex<BTreeMap<String, Arc<Target>>>,
    /// These two by source topic.
    shapes: Mutex<BTreeMap<String, TopicShape>>,
    /// With whether the source is compacted, and so has a key in every record.
    ready: Mutex<BTreeMap<String, (Arc<Target>, bool)>>,
    /// By their own names.
    chosen: Mutex<BTreeMap<String, Arc<Target>>>,
    /// Why one of those is not ready. It outlasts an attempt, so that the status does not flicker.
    failures: Mutex<BTreeMap<String, Problem>>,
    pub(super) dead_letters: Mutex<Option<Arc<Target>>>,
    attempts: Mutex<BTreeMap<Purpose, Arc<tokio::sync::Mutex<Option<Attempt>>>>>,
    providing: Semaphore,
    /// Only in a restore of groups.
    pub(super) bookmarks: OnceLock<Arc<Bookmarks>>,
}

impl Targets {
    pub(super) fn new(provisioner: Provisioner, spec: &KafkaSinkSpec) -> Self {
        let level = provisioner.cluster.settings.client.tuning().compression_level;
        Self {
            providing: Semaphore::new(PROVIDED_AT_ONCE),
            provisioner,
            template: spec.topic().to_owned(),
            partitioning: spec.partitioning(),
            packing: Packing(spec.compression.unwrap_or_default(), level),
            insists_on_codec: spec.compression.is_some(),
            known: Mutex::default(),
            shapes: Mutex::default(),
            ready: Mutex::default(),
            chosen: Mutex::default(),
            failures: Mutex::default(),
            dead_letters: Mutex::default(),
            attempts: Mutex::default(),
            bookmarks: OnceLock::new(),
        }
    }

    pub(super) fn cluster(&self) -> &Arc<Cluster> {
        &self.provisioner.cluster
    }

    pub(super) fn named(&self, name: &str) -> Option<Arc<Target>> {
        self.known.lock().get(name).cloned()
    }

    pub(super) fn packer(&self) -> Packer {
        let is_exact = self.cluster().settings.why_librdkafka().is_none();
        Packer { usual: self.packing, may_tighten: is_exact && !self.insists_on_codec, is_exact }
    }

    pub(super) fn snapshot(&self, target: &Arc<Target>) -> Snapshot {
        target.snapshot(self.cluster().settings.client.tuning().batch_bytes, self.packer().may_tighten)
    }

    /// No target refuses a batch of this size, as far as is known.
    pub(super) fn least_batch_bytes(&self) -> usize {
        let usual = self.cluster().settings.client.tuning().batch_bytes;
        self.known.lock().values().map(|target| self.snapshot(target).view.batch_bytes).fold(usual, usize::min).max(1)
    }

    pub(super) fn of(&self, source_topic: &str) -> Result<Arc<Target>, Problem> {
        self.ready.lock().get(source_topic).map(|(target, _)| Arc::clone(target)).ok_or_else(|| {
            Problem::new(ProblemReason::Retrying, format!("the target of topic {source_topic} is not ready"))
        })
    }

    /// `None` if a transform has chosen what cannot be a topic.
    pub(super) fn name_for(&self, source_topic: &str, chosen: Option<&str>) -> Option<String> {
        match chosen {
            Some(chosen) => Some(chosen_target(&self.template, chosen)).filter(|name| is_topic_name(name)),
            None => Some(self.template.replace("{topic}", source_topic)),
        }
    }

    pub(super) async fn prepare(self: &Arc<Self>, route: &Route, shape: &TopicShape) -> Result<Arc<Target>, Problem> {
        let Some(chosen) = &route.chosen else {
            self.shapes.lock().insert(route.topic.clone(), shape.clone());
            self.make_ready(Purpose::Source(route.topic.clone()), shape.clone()).await?;
            return self.of(&route.topic);
        };
        let name = chosen_target(&self.template, chosen);
        self.make_ready(Purpose::Chosen(name.clone()), shape.clone()).await?;
        let target = self.chosen.lock().get(&name).cloned();
        target.ok_or_else(|| Problem::new(ProblemReason::Retrying, format!("target topic {name} is not ready")))
    }

    /// What makes the callers for one purpose take turns.
    fn turn(&self, purpose: &Purpose) -> Result<Arc<tokio::sync::Mutex<Option<Attempt>>>, Problem> {
        let (mut attempts, is_chosen) =
            (self.attempts.lock(), |purpose: &&Purpose| matches!(purpose, Purpose::Chosen(_)));
        if is_chosen(&purpose)
            && !attempts.contains_key(purpose)
            && attempts.keys().filter(is_chosen).count() >= MOST_CHOSEN_TOPICS
        {
            let message = format!("the transform has chosen over {MOST_CHOSEN_TOPICS} topics, which is the limit");
            return Err(Problem::new(ProblemReason::TopicUnusable, message));
        }
        Ok(Arc::clone(attempts.entry(purpose.clone()).or_default()))
    }

    /// Also notes which of them have grown.
    pub(super) async fn identify(&self, names: &BTreeSet<String>) -> Result<TargetIds, Problem> {
        let described = self.cluster().describe(names).await?;
        for (name, found) in &described {
            if let Some((target, found)) =
                self.named(name).zip(found.as_ref().ok()).filter(|(known, found)| known.id == found.id)
            {
                target.grow_to(found);
            }
        }
        Ok(ids_of(&described))
    }

    /// Fails unless these topics still have these ids. A write goes by name, and so may have reached a new topic.
    pub(super) async fn confirm(&self, ids: BTreeMap<String, String>) -> Result<(), Problem> {
        let now = self.identify(&ids.keys().cloned().collect()).await?;
        let changed =
            ids.iter().find(|(name, id)| now.get(*name).is_some_and(|now| TopicShape::has_changed(id, now.as_deref())));
        changed.map_or(Ok(()), |(name, _)| {
            Err(self
                .cluster()
                .problem(ProblemReason::Retrying, format!("target topic {name} was deleted while it was written")))
        })
    }

    /// A write to one of these has gone unanswered.
    pub(super) async fn probe(&self, names: Vec<String>) {
        let targets = Vec::from_iter(names.iter().filter_map(|name| self.named(name)));
        join_all(Vec::from_iter(targets.iter().map(|target| target.probe(self.cluster())))).await;
    }

    pub(super) async fn prepare_dead_letters(self: &Arc<Self>) -> Result<(), Problem> {
        match self.provisioner.dead_letter_topic.get() {
            Some(_) => self.make_ready(Purpose::DeadLetters, TopicShape::with_partitions(1)).await,
            None => Ok(()),
        }
    }

    /// The target for a topic that a transform has chosen. It never waits: a new one is made ready meanwhile.
    pub(super) fn chosen(
        self: &Arc<Self>,
        topic: &str,
        record: &Record<'_>,
        runtime: &Handle,
    ) -> Result<Arc<Target>, WriteError> {
        let name = chosen_target(&self.template, topic);
        let needed =
            if self.partitioning == Partitioning::Preserve { record.partition.unsigned_abs() as usize + 1 } else { 1 };
        if let Some(target) = self.chosen.lock().get(&name).filter(|target| target.partitions() >= needed) {
            return Ok(Arc::clone(target));
        }
        if !is_topic_name(&name) {
            let cause = "%topic makes the target's name too long".to_owned();
            return Err(WriteError::BadRecord(RecordError { offset: record.offset, cause }));
        }
        let failure = self.failures.lock().get(&name).cloned();
        let purpose = Purpose::Chosen(name);
        let turn = self.turn(&purpose).map_err(|problem| WriteError::Later(record.offset, Some(problem)))?;
        let mut shape = self.shapes.lock().get(record.topic).cloned().unwrap_or_else(|| TopicShape::with_partitions(1));
        shape.partitions = shape.partitions.max(record.partition.saturating_add(1));
        if let Ok(mut attempt) = turn.try_lock_owned()
            && lasting_answer(attempt.as_ref(), &shape).is_none()
        {
            let targets = Arc::clone(self);
            runtime.spawn(async move { targets.attempt(purpose, shape, &mut attempt).await });
        }
        Err(WriteError::Later(record.offset, failure))
    }

    async fn make_ready(self: &Arc<Self>, purpose: Purpose, shape: TopicShape) -> Result<(), Problem> {
        let attempt = self.turn(&purpose)?;
        let mut attempt = attempt.lock().await;
        match lasting_answer(attempt.as_ref(), &shape) {
            Some(answer) => answer,
            None => self.attempt(purpose, shape, &mut attempt).await,
        }
    }

    async fn attempt(
        self: &Arc<Self>,
        purpose: Purpose,
        shape: TopicShape,
        last: &mut Option<Attempt>,
    ) -> Result<(), Problem> {
        let result = self.provide(purpose, &shape).await;
        *last = Some(Attempt { ended: Instant::now(), source_partitions: shape.partitions, result: result.clone() });
        result
    }

    async fn provide(&self, purpose: Purpose, shape: &TopicShape) -> Result<(), Problem> {
        let _permit = self.providing.acquire().await;
        let needed = if self.partitioning == Partitioning::Preserve { shape.partitions } else { 1 };
        match purpose {
            Purpose::Source(topic) => {
                let name = self.template.replace("{topic}", &topic);
                let target = self.admit(&name, self.provisioner.output(&name, (&topic, shape), needed).await?).await;
                let has_keyed_source = shape.configs.as_ref().is_ok_and(|configs| Limits::of(configs).is_compacted);
                self.ready.lock().insert(topic, (target, has_keyed_source));
            }
            Purpose::Chosen(name) => {
                let description = self.provisioner.chosen(&name, shape, needed).await.inspect_err(|problem| {
                    self.failures.lock().insert(name.clone(), problem.clone());
                })?;
                let target = self.admit(&name, description).await;
                self.failures.lock().remove(&name);
                self.chosen.lock().insert(name, target);
            }
            Purpose::DeadLetters => {
                let name = self.provisioner.dead_letter_topic.get().map_or("", String::as_str);
                let target = self.admit(name, self.provisioner.dead_letters(name).await?).await;
                if self.snapshot(&target).limits.is_compacted {
                    return Err(self.provisioner.refuse(
                        name,
                        ProblemReason::TopicUnusable,
                        "is compacted, and so would lose dead letters",
                    ));
                }
                *self.dead_letters.lock() = Some(target);
            }
        }
        Ok(())
    }

    async fn admit(&self, name: &str, description: Description) -> Arc<Target> {
        // A topic with no id may be a new one, and have fewer partitions.
        let is_same = |known: &Arc<Target>| known.id == description.id && known.partitions() <= description.led.len();
        let target = self.named(name).filter(is_same).unwrap_or_else(|| Target::new(name, &description.id));
        target.grow_to(&description);
        self.known.lock().insert(name.to_owned(), Arc::clone(&target));
        target.read_settings(self.cluster()).await;
        if description.led.contains(&false) {
            target.probe(self.cluster()).await;
        }
        target
    }

    /// The batches that are in a fitting codec, and that nothing suggests the target would refuse.
    pub(super) fn batch_terms(&self, lane: &Partition) -> Option<BatchTerms> {
        let (target, has_keyed_source) = self.ready.lock().get(&*lane.topic).cloned()?;
        let Snapshot { limits, lessons, down, .. } = self.snapshot(&target);
        let codecs = if self.insists_on_codec { 1 << codec::number(self.packing.0) } else { !1 };
        let most_bytes = limits.message_bytes.into_iter().chain(lessons.whole_bytes).min().unwrap_or(usize::MAX);
        let can_go = !down.contains_key(&lane.index) && (!limits.is_compacted || has_keyed_source);
        can_go.then_some(BatchTerms { codecs, most_bytes })
    }
}

fn lasting_answer(last: Option<&Attempt>, shape: &TopicShape) -> Option<Result<(), Problem>> {
    last.filter(|last| last.ended.elapsed() < ANSWER_LASTS && last.source_partitions >= shape.partitions)
        .map(|last| last.result.clone())
}
