//! Copies subjects, each version after those that it refers to, and knows which ids are safe to commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::RwLock;
use tracing::info;

use super::naming::Naming;
use super::needs::{Part, TopicNeeds};
use crate::model::{
    Degradation, DegradedReason, Finding, Problem, ProblemReason, SchemaId, ShardId, SubjectVersion, counted,
};
use crate::ports::{Chore, ReportEntry, SchemaSource, SchemaStore, Standing};

const DEEPEST_REFERENCE: usize = 32;
/// After so many ids in a row that the source does not have, a topic's keys or values are taken for other binary data.
const MOST_MISSES: usize = 16;
/// For this long, only their own subject is then looked at.
const BINARY_LASTS: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
enum Obstacle {
    Failed(Problem),
    Conflict(String),
}

impl From<Problem> for Obstacle {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}

/// A subject of the source, and a version.
type Place = (String, i32);

/// What one piece of work has found, so that it tries nothing twice.
#[derive(Default)]
struct Attempt {
    obstacles: BTreeMap<Place, Obstacle>,
    /// The ids of the versions that met one.
    ids: BTreeMap<SchemaId, Obstacle>,
    depth: usize,
}

#[derive(Default)]
pub(super) struct Knowledge {
    pub(super) copied: BTreeSet<SchemaId>,
    /// Ids that records have, and that cannot be copied: with where they were met, and why.
    pub(super) conflicts: BTreeMap<SchemaId, (String, Part, String)>,
    /// Topics whose new ids cannot be looked into at present.
    pub(super) waiting: BTreeMap<String, Problem>,
    /// Why not every subject is known to be copied.
    pub(super) incomplete: Option<Problem>,
    versions: BTreeMap<Place, u32>,
    binary_since: BTreeMap<(String, Part), Instant>,
}

pub(crate) struct Copier {
    /// The spec's name for it.
    option: &'static str,
    from: Box<dyn SchemaSource>,
    to: Box<dyn SchemaStore>,
    naming: Naming,
    interval: Duration,
    pub(super) known: RwLock<Knowledge>,
    /// Shards meet a new schema together, and one is enough to add it.
    turn: tokio::sync::Mutex<()>,
}

impl Copier {
    pub(crate) fn new(
        option: &'static str,
        (from, to): (Box<dyn SchemaSource>, Box<dyn SchemaStore>),
        naming: Naming,
        interval: Duration,
    ) -> Arc<Self> {
        let incomplete =
            Some(Problem::new(ProblemReason::Retrying, format!("{option} has not been through all subjects")));
        let known = RwLock::new(Knowledge { incomplete, ..Knowledge::default() });
        Arc::new(Self { option, from, to, naming, interval, known, turn: tokio::sync::Mutex::default() })
    }

    /// Settles each of these ids: it is then copied, or in conflict, or none of the source's.
    pub(super) async fn provide(&self, topic: &str, needs: &TopicNeeds) -> Result<(), Problem> {
        let mut attempt = Attempt::default();
        for (part, ids) in needs {
            self.provide_part((topic, part), ids, &mut attempt).await.map_err(|problem| problem.at(self.option))?;
        }
        Ok(())
    }

    async fn provide_part(
        &self,
        (topic, part): (&str, Part),
        ids: &BTreeSet<SchemaId>,
        attempt: &mut Attempt,
    ) -> Result<(), Problem> {
        self.copy_subject(&format!("{topic}-{part}"), i32::MAX, attempt).await?;
        let stream = (topic.to_owned(), part);
        let is_binary = self.known.read().binary_since.get(&stream).is_some_and(|since| since.elapsed() < BINARY_LASTS);
        let mut misses = if is_binary { MOST_MISSES } else { 0 };
        for id in ids {
            if !self.has_copied(id) && !attempt.ids.contains_key(id) && misses < MOST_MISSES {
                misses = if self.copy_by_id(*id, attempt).await? { 0 } else { misses + 1 };
            }
            let known = &mut *self.known.write();
            match attempt.ids.get(id).filter(|_| !known.copied.contains(id)) {
                Some(Obstacle::Failed(problem)) => return Err(problem.clone()),
                Some(Obstacle::Conflict(why)) => known.conflicts.insert(*id, (topic.to_owned(), part, why.clone())),
                None => known.conflicts.remove(id),
            };
        }
        if misses == MOST_MISSES && !is_binary {
            self.known.write().binary_since.insert(stream, Instant::now());
        }
        Ok(())
    }

    fn has_copied(&self, id: &SchemaId) -> bool {
        self.known.read().copied.contains(id)
    }

    /// For a subject that is not named after its topic. Says whether the source has that id.
    async fn copy_by_id(&self, id: SchemaId, attempt: &mut Attempt) -> Result<bool, Problem> {
        let Some(subjects) = self.from.subjects_with(id).await? else {
            let why = "that is one of Apicurio's global ids, and only content ids are kept. Have producers use those";
            attempt.ids.insert(id, Obstacle::Conflict(why.to_owned()));
            return Ok(true);
        };
        let mut subjects = Vec::from_iter(subjects);
        // Other topics may have the same schema.
        subjects.sort_by_key(|it| (!self.naming.includes(it), it.ends_with("-key") || it.ends_with("-value")));
        for subject in &subjects {
            if !self.has_copied(&id) {
                self.copy_subject(subject, i32::MAX, attempt).await?;
            }
        }
        Ok(!subjects.is_empty())
    }

    /// Oldest first, so that the latest is the same on both sides. A version that meets an obstacle holds up no other.
    async fn copy_subject(&self, subject: &str, last: i32, attempt: &mut Attempt) -> Result<(), Problem> {
        for version in self.from.versions(subject).await?.range(..=last) {
            let place = (subject.to_owned(), *version);
            if self.known.read().versions.contains_key(&place) || attempt.obstacles.contains_key(&place) {
                continue;
            }
            let Some(found) = self.from.version(subject, *version).await? else { continue };
            let ids = [Some(SchemaId::Number(found.id)), found.guid.map(SchemaId::Guid)].into_iter().flatten();
            let (id, circular) = (found.id, format!("version {version} of subject {subject} refers to itself"));
            attempt.obstacles.insert(place.clone(), Obstacle::Conflict(circular));
            match self.copy_version(found, attempt).await {
                Ok(()) => {
                    attempt.obstacles.remove(&place);
                    let known = &mut *self.known.write();
                    known.copied.extend(ids);
                    known.versions.insert(place, id);
                }
                Err(Obstacle::Failed(problem)) if problem.reason == ProblemReason::Unreachable => return Err(problem),
                Err(obstacle) => {
                    attempt.ids.extend(ids.map(|id| (id, obstacle.clone())));
                    attempt.obstacles.insert(place, obstacle);
                }
            }
        }
        Ok(())
    }

    async fn copy_version(&self, mut found: SubjectVersion, attempt: &mut Attempt) -> Result<(), Obstacle> {
        for reference in found.schema.references.iter_mut().flatten() {
            self.copy_reference((reference.subject.clone(), reference.version), attempt).await?;
            reference.subject = self.naming.on_target(&reference.subject);
        }
        found.subject = self.naming.on_target(&found.subject);
        let _turn = self.turn.lock().await;
        let mut standing = self.to.standing(&found).await?;
        let what = format!("schema {}, version {} of subject {}", found.id, found.version, found.subject);
        let mut added = Ok(());
        if standing == Standing::Absent {
            // Another pod may have added it, whatever the answer is.
            added = self.to.add(&found).await;
            standing = self.to.standing(&found).await?;
            if added.is_ok() && standing == Standing::Present {
                info!("{} has copied {what}", self.option);
            }
        }
        match standing {
            Standing::Present => Ok(self.to.tidy(&found.subject).await?),
            Standing::Taken(why) => Err(Obstacle::Conflict(why)),
            Standing::Absent => {
                added?;
                Err(Problem::new(ProblemReason::Retrying, format!("{what} was accepted, but is not there")).into())
            }
        }
    }

    async fn copy_reference(&self, place: Place, attempt: &mut Attempt) -> Result<(), Obstacle> {
        let is_copied = || self.known.read().versions.contains_key(&place);
        let refuse = |why: &str| {
            let message = format!("a schema refers to version {} of subject {}, {why}", place.1, place.0);
            Obstacle::Failed(Problem::new(ProblemReason::RequestRefused, message))
        };
        if !is_copied() {
            if attempt.depth == DEEPEST_REFERENCE {
                return Err(refuse(&format!("by way of over {DEEPEST_REFERENCE} others")));
            }
            attempt.depth += 1;
            let copied = Box::pin(self.copy_subject(&place.0, place.1, attempt)).await;
            attempt.depth -= 1;
            copied?;
        }
        if is_copied() {
            Ok(())
        } else {
            Err(attempt.obstacles.get(&place).cloned().unwrap_or_else(|| refuse("which is gone")))
        }
    }

    async fn own_subjects(&self) -> Result<Vec<String>, Problem> {
        let met = BTreeSet::from_iter(self.known.read().versions.keys().map(|(subject, _)| subject.clone()));
        let mut subjects = self.from.subjects().await?;
        subjects.retain(|subject| self.naming.includes(subject) || met.contains(subject));
        Ok(subjects)
    }

    /// Gives a conflict, if there is one.
    async fn copy_all(&self) -> Result<Option<String>, Problem> {
        let (mut attempt, mut failure) = (Attempt::default(), None);
        for subject in self.own_subjects().await? {
            match self.copy_subject(&subject, i32::MAX, &mut attempt).await {
                Err(problem) if problem.reason.is_refusal() => failure = failure.or(Some(problem)),
                copied => copied?,
            }
        }
        let mut conflict = None;
        for obstacle in attempt.obstacles.into_values() {
            match obstacle {
                Obstacle::Failed(problem) => failure = failure.or(Some(problem)),
                Obstacle::Conflict(why) => conflict = conflict.or(Some(why)),
            }
        }
        failure.map_or(Ok(conflict), Err)
    }

    /// A target that has lost schemas gets them again, and a conflict may have been mended.
    async fn reconsider(&self) -> Result<(), Problem> {
        let copy = |((subject, _), id): (&Place, &u32)| (self.naming.on_target(subject), *id);
        let copies = BTreeSet::from_iter(self.known.read().versions.iter().map(copy));
        if !copies.is_empty() && !self.to.keeps(&copies).await? {
            let known = &mut *self.known.write();
            (known.copied, known.versions) = Default::default();
        }
        let conflicts = self.known.read().conflicts.clone();
        let mut attempt = Attempt::default();
        for (id, (topic, part, _)) in conflicts {
            self.provide_part((&topic, part), &[id].into(), &mut attempt).await?;
        }
        Ok(())
    }

    /// Compares each subject's latest version.
    pub(crate) async fn check(&self) -> Result<Vec<Finding>, Problem> {
        let (subjects, mut findings) = (self.own_subjects().await?, Vec::new());
        self.to.keeps(&BTreeSet::new()).await?;
        for subject in &subjects {
            let Some(latest) = self.from.versions(subject).await?.pop_last() else { continue };
            let Some(mut found) = self.from.version(subject, latest).await? else { continue };
            let references = found.schema.references.iter_mut().flatten().map(|reference| &mut reference.subject);
            references.chain([&mut found.subject]).for_each(|name| *name = self.naming.on_target(name));
            if let Standing::Taken(why) = self.to.standing(&found).await? {
                findings.push(Finding::Failed(format!("{}: {why}", self.option)));
            }
        }
        findings.push(Finding::Ok(format!("{} would copy {}", self.option, counted("subject", subjects))));
        Ok(findings)
    }
}

/// Copies what no record has needed yet. One process is enough for that.
#[async_trait]
impl Chore for Copier {
    fn name(&self) -> &'static str {
        self.option
    }

    fn interval(&self) -> Duration {
        self.interval
    }

    async fn round(&self, held: &BTreeSet<ShardId>) -> (Vec<Degradation>, ReportEntry) {
        let mut cause = self.reconsider().await.err().map(|problem| problem.message);
        if held.contains(&ShardId(0)) {
            let copied = self.copy_all().await;
            self.known.write().incomplete = copied.clone().err().map(|problem| problem.at(self.option));
            cause = copied.unwrap_or_else(|problem| Some(problem.message)).or(cause);
        }
        let degraded = |cause| Degradation::new(DegradedReason::SyncFailing, format!("{}: {cause}", self.option));
        (Vec::from_iter(cause.map(degraded)), Box::new(|_| {}))
    }
}
