//! Which topics the source reads. A pattern leaves out those that would feed Penstock its own state or output.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::super::cluster::{Cluster, system_of};
use super::super::lineage::{Entries, LineageTopic, Role};
use crate::api::TopicSelection;
use crate::model::{Problem, ProblemReason};
use crate::ports::OutputNames;

/// What a source can know only once it is open.
pub(super) struct Surroundings {
    pub(super) lineage: Arc<LineageTopic>,
    pub(super) output: Option<OutputNames>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Listing {
    pub(super) topics: Vec<String>,
    /// Those that match, but that a Pipeline has filled from the sink's cluster.
    pub(super) returning: BTreeSet<String>,
}

impl Listing {
    pub(super) fn why_empty(&self, cluster: &Cluster) -> Problem {
        let why = match self.returning.first() {
            None => "no topic matches topicPattern, which must match a whole name".to_owned(),
            Some(topic) => format!(
                "topicPattern matches only topics that came from the sink's cluster, such as {topic}. To copy them back, name them in topics"
            ),
        };
        cluster.problem(ProblemReason::TopicMissing, why)
    }
}

pub(super) async fn list(
    cluster: &Cluster,
    selection: &TopicSelection,
    around: &Surroundings,
) -> Result<Listing, Problem> {
    if let TopicSelection::Listed(topics) = selection {
        return Ok(Listing { topics: topics.clone(), ..Listing::default() });
    }
    let mut topics: BTreeSet<String> =
        cluster.topic_names().await?.into_iter().filter(|it| selection.includes(it)).collect();
    // A topic is noted before it is created, so the lineage is read after the listing.
    let entries = match around.lineage.entries().await {
        Err(problem) if problem.reason.is_refusal() => Entries::default(),
        entries => entries?,
    };
    let cluster_id = cluster.id().await?;
    let (here, elsewhere) = (
        around.output.as_ref().filter(|output| output.cluster_id == cluster_id),
        around.output.as_ref().filter(|output| output.cluster_id != cluster_id).map(|it| system_of(&it.cluster_id)),
    );
    topics.retain(|topic| here.is_none_or(|output| output.checkpoint_topic != *topic));

    let checkpoints = entries.topics.iter().filter(|(_, note)| note.role == Role::Checkpoints);
    let checkpoints = checkpoints.map(|(topic, note)| (topic, note.id.as_ref()));
    let returning = entries
        .links
        .values()
        .filter(|link| link.was_empty && !link.is_abandoned() && Some(&link.source.system) == elsewhere.as_ref());
    let opposite = around.output.as_ref().and_then(|output| output.reverse_of.as_ref());
    let returning = returning
        .filter(|link| Some(&link.author.id) != opposite)
        .map(|link| (&link.target.name, link.proposed.is_none().then_some(&link.target.id)));
    take_out(cluster, &mut topics, checkpoints.collect()).await?;
    let returning = take_out(cluster, &mut topics, returning.collect()).await?;
    Ok(Listing { topics: topics.into_iter().collect(), returning })
}

/// Takes out the topics that are named with their present id, or with none yet.
async fn take_out(
    cluster: &Cluster,
    topics: &mut BTreeSet<String>,
    mut named: Vec<(&String, Option<&String>)>,
) -> Result<BTreeSet<String>, Problem> {
    named.retain(|(topic, _)| topics.contains(*topic));
    let ids: BTreeMap<_, _> = cluster.identify(&named.iter().map(|(topic, _)| (*topic).clone()).collect()).await?;
    named.retain(|(topic, id)| id.is_none() || ids.get(*topic).is_some_and(|now| now.as_ref() == *id));
    Ok(named.into_iter().filter_map(|(topic, _)| topics.take(topic)).collect())
}
