//! Whether other pipelines' links stand in the way of a new one. No I/O.

use std::collections::BTreeSet;

use crate::model::{Incident, IncidentReason, Link, Place, ShardId, TopicShape};
use crate::ports::{Start, TargetIds};

const MOST_UPSTREAM: usize = 16;

/// Whether its target is still the one that it was made for. A proposal may be for one that is yet to be created.
pub(super) fn is_live(link: &Link, ids: &TargetIds) -> bool {
    link.proposed.is_some()
        || ids.get(&link.target.name).is_none_or(|id| !TopicShape::has_changed(&link.target.id, id.as_deref()))
}

/// The other pipelines' links whose records `own` would double.
pub(super) fn rivals<'a>(own: &Link, start: &Start, links: &[&'a Link]) -> Vec<&'a Link> {
    let is_rival = |link: &&Link| {
        let goes_on_from_it = match start {
            Start::History => false,
            Start::End => true,
            Start::Group(group) => link.author.group.as_ref() == Some(group),
        };
        let shares_target = (&link.target.system, &link.target.name) == (&own.target.system, &own.target.name)
            && (link.proposed.is_some() || link.target.id == own.target.id)
            && link.format == own.format;
        shares_target
            && !link.author.is_same_pipeline(&own.author)
            && (own.is_exclusive || (link.source == own.source && !goes_on_from_it))
    };
    links.iter().copied().filter(is_rival).collect()
}

/// Whether what `link` writes can be read from `source`. A proposal's target may have got its id since.
fn leads_to(link: &Link, source: &Place) -> bool {
    link.target.reaches(source)
        || (link.proposed.is_some() && (&link.target.system, &link.target.name) == (&source.system, &source.name))
}

/// The links that what `own` writes would pass through, nearest first.
pub(super) fn downstream<'a>(own: &Link, links: &[&'a Link]) -> Vec<&'a Link> {
    let mut unreached: Vec<&Link> = links.iter().copied().filter(|link| link.relays).collect();
    let carries_it = |link: &mut &Link| {
        own.target.reaches(&link.source) || link.upstream.iter().any(|place| own.target.reaches(place))
    };
    let (mut reached, mut next): (Vec<&Link>, _) = (unreached.extract_if(.., carries_it).collect(), 0);
    while let Some(from) = reached.get(next).copied() {
        reached.extend(unreached.extract_if(.., |link| leads_to(from, &link.source)));
        next += 1;
    }
    reached
}

/// The links that would bring what `own` writes back to its source.
pub(super) fn returning<'a>(own: &Link, links: &[&'a Link]) -> Vec<&'a Link> {
    downstream(own, links).into_iter().filter(|link| own.relays && leads_to(link, &own.source)).collect()
}

/// What feeds the source of `own`, as far as these links say.
pub(super) fn upstream(own: &Link, links: &[&Link]) -> Vec<Place> {
    let places: BTreeSet<&Place> =
        feeding(own, links).flat_map(|link| link.upstream.iter().chain([&link.source])).collect();
    places.into_iter().take(MOST_UPSTREAM).cloned().collect()
}

/// The pipelines that the records in the source of `own` have come through.
pub(super) fn via(own: &Link, links: &[&Link]) -> Vec<String> {
    let authors = feeding(own, links).flat_map(|link| link.via.iter().cloned().chain([link.author.digest()]));
    BTreeSet::from_iter(authors).into_iter().take(MOST_UPSTREAM).collect()
}

/// The links that hand `own` its pipeline's output under a new name. Two patterns would go on making such names.
pub(super) fn echoing<'a>(own: &Link, links: &[&'a Link]) -> Vec<&'a Link> {
    feeding(own, links).filter(|link| link.via.contains(&own.author.digest())).collect()
}

fn feeding<'a>(own: &Link, links: &[&'a Link]) -> impl Iterator<Item = &'a Link> {
    links.iter().copied().filter(|link| link.relays && leads_to(link, &own.source))
}

/// One incident stands for all that two pipelines have in common, so that one answer settles them.
pub(super) fn in_use(own: &Link, Link { author, .. }: &Link) -> Incident {
    let what = match own.is_exclusive {
        true => format!("already backs up to {}", own.target),
        false => format!("has already copied {} to {}, and this one would copy it again", own.source, own.target),
    };
    let message = format!(
        "pipeline {} {what}. To go on from its checkpoints in {}, make this Pipeline again with spec.id: {}. Or choose another target. Skip copies regardless",
        author.id, author.address, author.id
    );
    Incident::new(ShardId(0), IncidentReason::TargetInUse, format!("{}/{}", author.id, author.address), message)
}

pub(super) fn looping(own: &Link, Link { author, .. }: &Link) -> Incident {
    let message = format!(
        "what this pipeline writes to {} would come back to its source, {}, through pipeline {}. Leave that source out, or choose another target, or for a two-way mirror set reverseOf in both. If that pipeline is gone for good, Skip copies regardless",
        own.target, own.source, author.id
    );
    Incident::new(ShardId(0), IncidentReason::LoopDetected, format!("{}/{}", author.id, author.address), message)
}

pub(super) fn echo(own: &Link, link: &Link) -> Incident {
    let message = format!(
        "{} has this pipeline's own output, which has come back through pipeline {}. Leave it out with excludeTopics. Skip copies regardless",
        own.source, link.author.id
    );
    Incident { message, ..looping(own, link) }
}
