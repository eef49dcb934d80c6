//! One piece of copying. Each version goes after those that it refers to, and nothing is tried twice.

use std::collections::BTreeMap;

use tracing::info;

use super::copier::Copier;
use super::knowledge::Place;
use super::needs::Part;
use crate::model::{Problem, ProblemReason, SchemaId, SubjectVersion};
use crate::ports::{Lookup, Standing};

const DEEPEST_REFERENCE: usize = 32;
/// After so many in a row, it is the server that fails, and not one subject.
const MOST_OUTAGES: usize = 3;
/// Another writer may take the version that was free.
const ADDITIONS: usize = 3;

#[derive(Clone, Debug)]
pub(super) enum Obstacle {
    Failed(Problem),
    Conflict(String),
}

impl From<Problem> for Obstacle {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}

pub(super) struct Attempt<'a> {
    copier: &'a Copier,
    pub(super) by_place: BTreeMap<Place, Obstacle>,
    pub(super) by_id: BTreeMap<SchemaId, Obstacle>,
    depth: usize,
    outages: usize,
}

impl<'a> Attempt<'a> {
    pub(super) fn new(copier: &'a Copier) -> Self {
        Self { copier, by_place: BTreeMap::new(), by_id: BTreeMap::new(), depth: 0, outages: 0 }
    }

    pub(super) fn has_settled(&self, id: SchemaId) -> bool {
        self.copier.known.read().copied.contains(&id) || self.by_id.contains_key(&id)
    }

    /// Gives the problem back if there is no use in going on.
    pub(super) fn bear(&mut self, problem: &Problem) -> Result<(), Problem> {
        self.outages += usize::from(problem.reason == ProblemReason::Unreachable);
        if self.outages < MOST_OUTAGES { Ok(()) } else { Err(problem.clone()) }
    }

    /// For an id that its topic's own subject does not have. Says whether it is one of the source's, which is then settled.
    pub(super) async fn copy_id(&mut self, id: SchemaId, (topic, part): (&str, Part)) -> Result<bool, Problem> {
        let own_subject = format!("{topic}-{}", part.name());
        let (found, mut places) = match self.copier.from.find(id).await? {
            Lookup::Nothing => return Ok(false),
            Lookup::Found(found, places) => (*found, places),
            Lookup::Unkeepable => {
                let why =
                    "that is one of Apicurio's global ids, and only content ids are kept. Have producers use those";
                self.by_id.insert(id, Obstacle::Conflict(why.to_owned()));
                return Ok(true);
            }
        };
        let is_anothers =
            |subject: &str| subject != own_subject && ["-key", "-value"].iter().any(|end| subject.ends_with(end));
        places.sort_by_key(|(subject, _)| {
            (*subject != own_subject, is_anothers(subject), !self.copier.naming.includes(subject))
        });
        let place = places.into_iter().next().unwrap_or((own_subject.clone(), 1));
        if part == Part::LongKey && is_anothers(&place.0) {
            return Ok(false);
        }
        // Its subject may have been deleted for good, and have other schemas now.
        self.copier.known.write().versions.remove(&place);
        self.copy_subject(&place.0, i32::MAX).await?;
        if !self.has_settled(id) {
            let (subject, version) = place;
            self.copy(SubjectVersion { subject, version, is_deleted: true, ..found }).await.map(drop)?;
        }
        Ok(true)
    }

    /// Oldest first, so that the latest is the same on both sides. A version that meets an obstacle holds up no other.
    pub(super) async fn copy_subject(&mut self, subject: &str, last: i32) -> Result<(), Problem> {
        for version in self.copier.from.versions(subject).await?.range(..=last) {
            let place = (subject.to_owned(), *version);
            if self.copier.known.read().versions.contains_key(&place) || self.by_place.contains_key(&place) {
                continue;
            }
            let Some(found) = self.copier.from.version(subject, *version).await? else { continue };
            let (id, circular) = (found.id, format!("version {version} of subject {subject} refers to itself"));
            self.by_place.insert(place.clone(), Obstacle::Conflict(circular));
            match self.copy(found).await? {
                Ok(on_target) => {
                    self.by_place.remove(&place);
                    self.copier.known.write().versions.insert(place, (id, on_target));
                }
                Err(obstacle) => drop(self.by_place.insert(place, obstacle)),
            }
        }
        Ok(())
    }

    /// Settles its ids, and gives its version on the target.
    async fn copy(&mut self, found: SubjectVersion) -> Result<Result<i32, Obstacle>, Problem> {
        let (number, guid) = (SchemaId::Number(found.id), found.guid);
        match self.store(found).await {
            Ok((version, guid_on_target)) => {
                let copied = &mut self.copier.known.write().copied;
                copied.insert(number);
                copied.extend(guid.filter(|_| guid == guid_on_target).map(SchemaId::Guid));
                let why = "it does not have that guid on the target. That registry has no guids, or a subject that the schema refers to has another name there";
                let lost = guid.filter(|_| guid != guid_on_target);
                self.by_id.extend(lost.map(|guid| (SchemaId::Guid(guid), Obstacle::Conflict(why.to_owned()))));
                self.outages = 0;
                Ok(Ok(version))
            }
            Err(obstacle) => {
                if let Obstacle::Failed(problem) = &obstacle {
                    self.bear(problem)?;
                }
                self.by_id
                    .extend(guid.map(SchemaId::Guid).into_iter().chain([number]).map(|id| (id, obstacle.clone())));
                Ok(Err(obstacle))
            }
        }
    }

    async fn store(&mut self, found: SubjectVersion) -> Result<(i32, Option<uuid::Uuid>), Obstacle> {
        for reference in found.schema.references() {
            self.copy_reference((reference.subject.clone(), reference.version)).await?;
        }
        let (Copier { to, option, turn, .. }, mut wanted) = (self.copier, self.copier.on_target(found));
        let (_turn, mut added) = (turn.lock().await, None::<Result<(), Problem>>);
        for additions_left in (0..=ADDITIONS).rev() {
            let SubjectVersion { id, subject, .. } = &wanted;
            match to.standing(&wanted).await? {
                Standing::Present(version, guid) => {
                    if added == Some(Ok(())) {
                        info!("{option} has copied schema {id}, as version {version} of subject {subject}");
                    }
                    to.tidy(subject).await?;
                    return Ok((version, guid));
                }
                Standing::Taken(why) => return Err(Obstacle::Conflict(why)),
                Standing::Absent(_) if additions_left == 0 => {}
                Standing::Absent(version) => {
                    // Only now, since another pod may have added it, whatever the answer was.
                    added.transpose()?;
                    wanted.version = version;
                    added = Some(to.add(&wanted).await);
                }
            }
        }
        added.transpose()?;
        let message = format!("schema {} of subject {} was accepted, but is not there", wanted.id, wanted.subject);
        Err(Problem::new(ProblemReason::RequestRefused, message).into())
    }

    async fn copy_reference(&mut self, place: Place) -> Result<(), Obstacle> {
        let is_copied = || self.copier.known.read().versions.contains_key(&place);
        let refuse =
            |why: &str| Obstacle::Conflict(format!("it refers to version {} of subject {}, {why}", place.1, place.0));
        if is_copied() {
            return Ok(());
        }
        if self.depth == DEEPEST_REFERENCE {
            return Err(refuse(&format!("by way of over {DEEPEST_REFERENCE} others")));
        }
        self.depth += 1;
        let copied = Box::pin(self.copy_subject(&place.0, place.1)).await;
        self.depth -= 1;
        copied?;
        match self.copier.known.read().versions.contains_key(&place) {
            true => Ok(()),
            false => Err(self.by_place.get(&place).cloned().unwrap_or_else(|| refuse("which is gone"))),
        }
    }
}
