//! Lets a route's records go only once its link is in the lineage, and no other pipeline's stands in its way.
//!
//! A pipeline proposes its link, and then reads the lineage of both ends. Of two that do so at once, at least one sees the
//! other, and withdraws. Only a settled link is an incident.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::super::open_error::OpenError;
use super::{Edges, conflict, unless_refused};
use crate::model::{Incident, IncidentReason, Link, Origin, Place, Problem, ProblemReason, Skip, Skipped, TopicShape};
use crate::ports::{Route, Start};
use crate::runtime::data::routes::Admitted;

/// A topic's lanes ask together, and share one answer.
const ANSWER_LASTS: Duration = Duration::from_secs(2);

const TRIES: usize = 8;
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) route: Route,
    pub(crate) shape: TopicShape,
    pub(crate) origin: Arc<Origin>,
    /// The shard has written along this route before, so it is too late to object.
    pub(crate) is_established: bool,
    /// The ids of the incidents that a person has answered with `Skip`.
    pub(crate) waived: Arc<BTreeSet<String>>,
}

/// A route's latest vetting, and when it ended.
pub(super) type Turn = Option<(Instant, Result<(), OpenError>)>;

enum Finding {
    /// The pipeline has this link already, and may have to renew it as this.
    Recorded(Option<Box<Link>>),
    Clear {
        waived: Vec<Incident>,
        upstream: Vec<Place>,
        via: Vec<String>,
    },
    /// This pipeline is proposing a link that would be in the way.
    Contested(String),
    Objection(Incident),
}

impl Edges {
    /// Makes the route's target ready, if it may be written. Also gives the objections that were waived.
    pub(crate) async fn admit(&self, request: &Request) -> Result<(Admitted, Vec<Skip>), OpenError> {
        let link = self.link(&request.route, &request.origin.nonce).unwrap_or_default();
        let mut waived = Vec::new();
        let needs_vetting = !request.is_established;
        #[cfg(test)]
        let needs_vetting = needs_vetting && !crate::flaw::Flaw::WritesBeforeItsLink.is_planted();
        if needs_vetting {
            let turn = Arc::clone(self.turns.lock().entry(request.route.clone()).or_default());
            let mut turn = turn.lock().await;
            let (_, vetted) = match turn.as_ref().filter(|(ended, _)| self.host.since(*ended) < ANSWER_LASTS) {
                Some(lasting) => lasting,
                None => {
                    let vetted = self.vet(request, link.clone()).await.map(|found| waived = found);
                    turn.insert((self.host.now(), vetted))
                }
            };
            vetted.clone()?;
        }
        let id = self.targets.provide(&request.route, &request.shape).await?;
        let skips = waived.into_iter().map(|incident| Skip { incident, counts: Skipped::default() }).collect();
        Ok((Admitted { target: link.target.name, id, source_id: link.source.id }, skips))
    }

    /// What would stop a first run from taking the route.
    pub(crate) async fn foresee(&self, request: &Request) -> Result<Option<Incident>, Problem> {
        let Some(mut link) = self.link(&request.route, "") else { return Ok(None) };
        let ids = self.targets.identify([link.target.name.clone()].into()).await?;
        link.target.id = ids.into_values().next().flatten().unwrap_or_default();
        Ok(match unless_refused(self.examine(request, &link).await)? {
            Some(Finding::Objection(incident)) => Some(incident),
            _ => None,
        })
    }

    async fn vet(&self, request: &Request, mut link: Link) -> Result<Vec<Incident>, OpenError> {
        let _permit = self.proposals.acquire().await;
        let (name, mut rival) = (BTreeSet::from([link.target.name.clone()]), String::new());
        for _ in 0..TRIES {
            let id = self.targets.identify(name.clone()).await?.into_values().next().flatten();
            link.was_empty = id.is_none() || self.targets.with_records(name.clone()).await?.is_empty();
            link.target.id = id.unwrap_or_default();
            let finding = match unless_refused(self.examine(request, &link).await)? {
                Some(Finding::Clear { .. }) => self.propose(request, link.clone()).await?,
                finding => finding,
            };
            match finding {
                None | Some(Finding::Recorded(None)) => return Ok(Vec::new()),
                Some(Finding::Recorded(Some(renewed))) => {
                    unless_refused(self.recorder.record(vec![(self.key(&link), Some(*renewed))]).await)?;
                    return Ok(Vec::new());
                }
                Some(Finding::Clear { waived, .. }) => return Ok(waived),
                Some(Finding::Objection(incident)) => return Err(OpenError::Stop(incident)),
                Some(Finding::Contested(id)) => rival = id,
            }
            self.host.sleep(self.host.jitter(LONGEST_PAUSE)).await;
        }
        let message = format!("pipeline {rival} is starting too, and may be in the way to {}", link.target);
        Err(Problem::new(ProblemReason::Retrying, message).into())
    }

    /// Settles the link if the way is still clear once others can see it. `None` if the lineage may not be written.
    async fn propose(&self, request: &Request, mut link: Link) -> Result<Option<Finding>, Problem> {
        let (key, began) = (self.key(&link), self.host.now());
        let proposal_key = format!("{}/{key}", self.process);
        let proposal = Link { proposed: Some(Timestamp::now()), ..link.clone() };
        if unless_refused(self.recorder.record(vec![(proposal_key.clone(), Some(proposal))]).await)?.is_none() {
            return Ok(None);
        }
        let mut changes = Vec::new();
        let decided = async {
            let mut finding = self.examine(request, &link).await?;
            if let Finding::Clear { .. } = finding {
                let id = self.targets.provide(&request.route, &request.shape).await?;
                // A rival may have made the target since it was looked for, and its link would not have counted.
                if std::mem::replace(&mut link.target.id, id) != link.target.id {
                    finding = self.examine(request, &link).await?;
                }
            }
            if let Finding::Clear { upstream, via, .. } = &finding {
                (link.upstream, link.via) = (upstream.clone(), via.clone());
                let earlier = self.targets.links().await?.get(&key).cloned();
                link.was_empty |= earlier.is_some_and(|earlier| earlier.was_empty && earlier.target == link.target);
                if self.host.since(began) > Link::PROPOSAL_LASTS.unsigned_abs() / 2 {
                    return Err(Problem::new(ProblemReason::Retrying, format!("making {} took too long", link.target)));
                }
                changes.push((key, Some(link)));
            }
            Ok(finding)
        };
        let decided = decided.await;
        changes.push((proposal_key, None));
        self.recorder.record(changes).await?;
        decided.map(Some)
    }

    async fn examine(&self, request: &Request, own: &Link) -> Result<Finding, Problem> {
        let stored = self.targets.links().await?;
        if let Some(known) =
            stored.get(&self.key(own)).filter(|it| (&it.source, &it.target) == (&own.source, &own.target))
        {
            let renewed = || Box::new(Link { author: own.author.clone(), ..known.clone() });
            return Ok(Finding::Recorded((known.author != own.author).then(renewed)));
        }
        let feeding = match self.source.lineage() {
            Some(lineage) => unless_refused(lineage.links().await)?.unwrap_or_default(),
            None => Arc::default(),
        };

        let is_own_proposal =
            |link: &Link| link.proposed.is_some() && link.author == own.author && self.key(link) == self.key(own);
        let links =
            stored.values().chain(feeding.values().filter(|link| Some(&*link.author.id) != self.source.opposite()));
        let links: Vec<&Link> = links.filter(|link| !link.is_abandoned() && !is_own_proposal(link)).collect();

        let start = self.source.start(&request.route.topic, &request.origin.bounds);
        let rivals = conflict::rivals(own, if request.origin.shares_targets { &Start::End } else { &start }, &links);
        let onward = self.live(own, conflict::downstream(own, &links)).await?;
        let loops = conflict::returning(own, &onward).into_iter().map(|link| (link, conflict::looping(own, link)));
        let echoes = conflict::echoing(own, &links).into_iter().filter(|_| !self.source.is_named(&request.route.topic));
        let loops = loops.chain(echoes.map(|link| (link, conflict::echo(own, link))));
        let conflicts = loops.chain(rivals.into_iter().map(|link| (link, conflict::in_use(own, link))));
        let (waived, standing): (Vec<_>, Vec<_>) = conflicts.partition(|(_, it)| request.waived.contains(&it.id));
        let mut waived: Vec<Incident> = waived.into_iter().map(|(_, incident)| incident).collect();
        waived.dedup_by(|one, other| one.id == other.id);
        let gravest = |(link, incident): &(&Link, Incident)| {
            (link.proposed.is_some(), incident.reason != IncidentReason::LoopDetected)
        };
        Ok(match standing.into_iter().min_by_key(gravest) {
            None => {
                Finding::Clear { waived, upstream: conflict::upstream(own, &links), via: conflict::via(own, &links) }
            }
            Some((link, _)) if link.proposed.is_some() => Finding::Contested(link.author.id.clone()),
            Some((_, incident)) => Finding::Objection(incident),
        })
    }

    /// Those of the links whose targets are still there. Each is in the system that `own` writes, or in the one that it reads.
    async fn live<'a>(&self, own: &Link, links: Vec<&'a Link>) -> Result<Vec<&'a Link>, Problem> {
        let (mut ours, mut theirs): (Vec<&Link>, Vec<&Link>) =
            links.into_iter().partition(|link| link.target.system == own.target.system);
        let names = |links: &[&Link]| links.iter().map(|link| link.target.name.clone()).collect();
        let ids = self.targets.identify(names(&ours)).await?;
        ours.retain(|link| conflict::is_live(link, &ids));
        if let Some(lineage) = self.source.lineage() {
            let ids = lineage.identify(names(&theirs)).await?;
            theirs.retain(|link| conflict::is_live(link, &ids));
        }
        Ok([ours, theirs].concat())
    }
}
