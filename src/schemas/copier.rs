//! Decides what to copy: what a commit needs, and now and then all the rest.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::RwLock;

use super::attempt::{Attempt, Obstacle};
use super::knowledge::Knowledge;
use super::naming::Naming;
use super::needs::{Part, TopicNeeds};
use crate::model::{
    Degradation, DegradedReason, Finding, Problem, ProblemReason, SchemaId, ShardId, SubjectVersion, counted,
};
use crate::ports::{Chore, ReportEntry, SchemaSource, SchemaStore, Standing};

/// After so many ids in a row that the source does not have, a topic's keys or values are taken for other binary data.
const MOST_MISSES: usize = 16;
/// For this long, one miss is then enough.
const BINARY_LASTS: Duration = Duration::from_secs(60);

pub(crate) struct Copier {
    /// The spec's name for it.
    pub(super) option: &'static str,
    pub(super) from: Box<dyn SchemaSource>,
    pub(super) to: Box<dyn SchemaStore>,
    pub(super) naming: Naming,
    pub(super) known: RwLock<Knowledge>,
    /// Shards meet a new schema together, and one is enough to add it.
    pub(super) turn: tokio::sync::Mutex<()>,
    interval: Duration,
}

impl Copier {
    /// A bounded pipeline waits for the schemas that no record needs too.
    pub(crate) fn new(
        option: &'static str,
        (from, to): (Box<dyn SchemaSource>, Box<dyn SchemaStore>),
        naming: Naming,
        (interval, is_bounded): (Duration, bool),
    ) -> Arc<Self> {
        let incomplete = Problem::new(ProblemReason::Retrying, format!("{option} has not been through all subjects"));
        let known = RwLock::new(Knowledge { incomplete: is_bounded.then_some(incomplete), ..Knowledge::default() });
        Arc::new(Self { option, from, to, naming, interval, known, turn: tokio::sync::Mutex::default() })
    }

    /// With the names that it and its references have there.
    pub(super) fn on_target(&self, mut found: SubjectVersion) -> SubjectVersion {
        for reference in found.schema.references.iter_mut().flatten() {
            let copied = self.known.read().versions.get(&(reference.subject.clone(), reference.version)).copied();
            reference.version = copied.map_or(reference.version, |(_, version)| version);
            reference.subject = self.naming.on_target(&reference.subject);
        }
        SubjectVersion { subject: self.naming.on_target(&found.subject), ..found }
    }

    /// Settles each of these ids: it is then copied, or in conflict, or none of the source's.
    pub(super) async fn provide(&self, topic: &str, needs: &TopicNeeds) -> Result<(), Problem> {
        let mut attempt = Attempt::new(self);
        for (part, ids) in needs {
            self.provide_part((topic, *part), ids, &mut attempt).await.map_err(|problem| problem.at(self.option))?;
        }
        Ok(())
    }

    async fn provide_part(
        &self,
        (topic, part): (&str, Part),
        ids: &BTreeSet<SchemaId>,
        attempt: &mut Attempt<'_>,
    ) -> Result<(), Problem> {
        attempt.copy_subject(&format!("{topic}-{}", part.name()), i32::MAX).await?;
        let stream = (topic.to_owned(), part);
        let is_binary = self.known.read().binary_since.get(&stream).is_some_and(|since| since.elapsed() < BINARY_LASTS);
        let mut misses = if is_binary { MOST_MISSES - 1 } else { 0 };
        for id in ids {
            if !attempt.has_settled(*id) {
                if misses == MOST_MISSES {
                    continue;
                }
                misses = if attempt.copy_id(*id, (topic, part)).await? { 0 } else { misses + 1 };
            }
            let known = &mut *self.known.write();
            let conflict = match attempt.by_id.get(id).filter(|_| !known.copied.contains(id)) {
                // Records that only wait take memory that the shard's other lanes need.
                Some(Obstacle::Failed(problem)) if problem.reason.is_refusal() => Some(problem.message.clone()),
                Some(Obstacle::Failed(problem)) => return Err(problem.clone()),
                Some(Obstacle::Conflict(why)) => Some(why.clone()),
                None => None,
            };
            known.set_conflict(topic, (part, *id), conflict);
        }
        if misses == MOST_MISSES && !is_binary {
            self.known.write().binary_since.insert(stream, Instant::now());
        }
        Ok(())
    }

    async fn own_subjects(&self) -> Result<Vec<String>, Problem> {
        let met = BTreeSet::from_iter(self.known.read().versions.keys().map(|(subject, _)| subject.clone()));
        let mut subjects = self.from.subjects().await?;
        subjects.retain(|subject| self.naming.includes(subject) || met.contains(subject));
        Ok(subjects)
    }

    /// Gives a conflict, if there is one.
    async fn copy_all(&self) -> Result<Option<String>, Problem> {
        self.to.prepare().await?;
        let (mut attempt, mut failure, mut conflict) = (Attempt::new(self), None, None);
        for subject in self.own_subjects().await? {
            if let Err(problem) = attempt.copy_subject(&subject, i32::MAX).await {
                attempt.bear(&problem)?;
                failure.get_or_insert(problem);
            }
        }
        for ((subject, _), obstacle) in attempt.by_place {
            match obstacle {
                Obstacle::Failed(problem) => failure = failure.or(Some(problem)),
                Obstacle::Conflict(why) => conflict = conflict.or(Some(format!("subject {subject}: {why}"))),
            }
        }
        failure.map_or(Ok(conflict), Err)
    }

    /// Compares one copy with its original. If either registry has been made anew, all that is known is in doubt.
    async fn spot_check(&self) -> Result<(), Problem> {
        let chosen = fastrand::choice(&self.known.read().versions).map(|(place, (id, _))| (place.clone(), *id));
        let Some((place, id)) = chosen else { return Ok(()) };
        let is_sound = match self.from.version(&place.0, place.1).await? {
            Some(found) if found.id == id => {
                matches!(self.to.standing(&self.on_target(found)).await?, Standing::Present(..))
            }
            _ => false,
        };
        if !is_sound {
            let known = &mut *self.known.write();
            (known.copied, known.versions) = Default::default();
        }
        Ok(())
    }

    async fn retry_conflicts(&self) -> Result<(), Problem> {
        let (conflicts, mut attempt) = (self.known.read().conflicts.clone(), Attempt::new(self));
        for (topic, of_topic) in conflicts {
            for (part, id) in of_topic.into_keys() {
                self.provide_part((&topic, part), &[id].into(), &mut attempt).await?;
            }
        }
        Ok(())
    }

    /// Compares each subject's latest version.
    pub(crate) async fn check(&self) -> Result<Vec<Finding>, Problem> {
        let (subjects, mut findings) = (self.own_subjects().await?, Vec::new());
        // It tries the login, even if there is nothing to compare.
        self.to.standing(&SubjectVersion { subject: "penstock-check".to_owned(), id: 1, ..Default::default() }).await?;
        for subject in &subjects {
            let Some(latest) = self.from.versions(subject).await?.pop_last() else { continue };
            let Some(found) = self.from.version(subject, latest).await? else { continue };
            if let Standing::Taken(why) = self.to.standing(&self.on_target(found)).await? {
                findings.push(Finding::Failed(format!("{}: {why}", self.option)));
            }
        }
        findings.push(Finding::Ok(format!("{} would copy {}", self.option, counted("subject", subjects))));
        Ok(findings)
    }
}

#[async_trait]
impl Chore for Copier {
    fn name(&self) -> &'static str {
        self.option
    }

    fn interval(&self) -> Duration {
        self.interval
    }

    /// One process is enough to copy what no record has needed yet, unless its own shards wait for that.
    async fn round(&self, held: &BTreeSet<ShardId>) -> (Vec<Degradation>, ReportEntry) {
        let reviewed = self.spot_check().await.and(self.retry_conflicts().await);
        let mut cause = reviewed.err().map(|problem| problem.message);
        let is_awaited = !held.is_empty() && self.known.read().incomplete.is_some();
        if held.contains(&ShardId(0)) || is_awaited {
            let copied = self.copy_all().await;
            self.known.write().incomplete = copied.clone().err().filter(|_| is_awaited).map(|it| it.at(self.option));
            cause = copied.unwrap_or_else(|problem| Some(problem.message)).or(cause);
        }
        let degraded = |cause| Degradation::new(DegradedReason::SyncFailing, format!("{}: {cause}", self.option));
        (Vec::from_iter(cause.map(degraded)), Box::new(|_| {}))
    }
}
