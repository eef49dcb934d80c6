//! The routes that one session's records may take, and the targets that they have reached. It does no I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{Feed, Incident, Problem, ProblemReason, TopicShape, WrittenTarget, WrittenTargets};
use crate::ports::{Route, Targets};

/// A route's target, as it was when the route was admitted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Admitted {
    pub(crate) target: String,
    pub(crate) id: String,
    pub(crate) source_id: String,
}

/// Why a record cannot take its route now.
#[derive(Clone, Debug)]
pub(crate) enum Obstacle {
    Pending(Option<Problem>),
    Held(Incident),
}

#[derive(Default)]
struct OfTopic {
    usual: Option<Admitted>,
    chosen: BTreeMap<String, Result<Admitted, Obstacle>>,
}

/// The default is for a sink that has no [`Targets`], and lets all pass.
#[derive(Default)]
pub(crate) struct Routes {
    targets: Option<Arc<dyn Targets>>,
    topics: BTreeMap<String, OfTopic>,
    /// A record that has no chosen topic counts as having chosen its own.
    pub(crate) is_on_demand: bool,
    /// Chosen routes that are yet to be put up for admission.
    pub(crate) wanted: Vec<Route>,
    written: WrittenTargets,
    has_new_marks: bool,
    /// The ids of the targets written since the last cut.
    touched: BTreeMap<String, String>,
}

impl Routes {
    pub(crate) fn new(targets: Option<Arc<dyn Targets>>, written: WrittenTargets) -> Self {
        let is_on_demand = targets.as_ref().is_some_and(|targets| targets.provides_on_demand());
        Self { targets, is_on_demand, written, ..Self::default() }
    }

    /// Whether the shard has written this source, as it now is, along the route.
    pub(crate) fn is_established(&self, route: &Route, source_id: &str) -> bool {
        let link = self.targets.as_ref().and_then(|targets| targets.link_for(&route.topic, route.chosen.as_deref()));
        let feed = link.and_then(|link| self.written.get(&link.target.name)?.sources.get(&route.topic));
        feed.is_some_and(|feed| feed.id.as_ref().is_none_or(|id| id == source_id))
    }

    pub(crate) fn settle(&mut self, route: Route, passage: Result<Admitted, Obstacle>) {
        let of_topic = self.topics.entry(route.topic).or_default();
        match route.chosen {
            Some(chosen) => drop(of_topic.chosen.insert(chosen, passage)),
            None => of_topic.usual = passage.ok(),
        }
    }

    /// Whether a record may go to the topic that a transform has chosen. A route that is new is put up for admission.
    pub(crate) fn check(&mut self, topic: &str, chosen: Option<&str>) -> Result<(), Obstacle> {
        let Some(chosen) = chosen.or(self.is_on_demand.then_some(topic)) else { return Ok(()) };
        if self.is_on_demand && !self.topics.contains_key(topic) {
            self.topics.insert(topic.to_owned(), OfTopic::default());
        }
        let Some((targets, of_topic)) = self.targets.as_ref().zip(self.topics.get_mut(topic)) else { return Ok(()) };
        match of_topic.chosen.get(chosen) {
            Some(Ok(_)) => Ok(()),
            Some(Err(obstacle)) => Err(obstacle.clone()),
            None if targets.link_for(topic, Some(chosen)).is_none() => Ok(()),
            None => {
                of_topic.chosen.insert(chosen.to_owned(), Err(Obstacle::Pending(None)));
                self.wanted.push(Route { topic: topic.to_owned(), chosen: Some(chosen.to_owned()) });
                Err(Obstacle::Pending(None))
            }
        }
    }

    /// Records are going along a route.
    pub(crate) fn note(&mut self, topic: &str, chosen: Option<&str>) -> Result<(), Problem> {
        let Some(of_topic) = self.topics.get(topic) else { return Ok(()) };
        let chosen = chosen.or(self.is_on_demand.then_some(topic));
        let routed = chosen.and_then(|chosen| of_topic.chosen.get(chosen)?.as_ref().ok());
        let Some(Admitted { target, id, source_id }) = routed.or(of_topic.usual.as_ref()) else { return Ok(()) };
        let known = self.written.get(target);
        if known.is_some_and(|known| !TopicShape::may_be_same(&known.id, id)) {
            return Err(Problem::new(ProblemReason::Retrying, format!("target {target} has been created again")));
        }
        let has_got_an_id = known.is_some_and(|known| known.id == TopicShape::NO_ID && known.id != *id);
        if has_got_an_id || known.and_then(|known| known.sources.get(topic)?.id.as_ref()) != Some(source_id) {
            let feed = Feed { id: Some(source_id.clone()), chosen: routed.and(chosen).map(str::to_owned) };
            let new = || WrittenTarget { id: id.clone(), ..WrittenTarget::default() };
            let written = self.written.entry(target.clone()).or_insert_with(new);
            written.sources.insert(topic.to_owned(), feed);
            if has_got_an_id {
                written.id.clone_from(id);
            }
            self.has_new_marks = true;
        }
        if !self.touched.contains_key(target) {
            self.touched.insert(target.clone(), id.clone());
        }
        Ok(())
    }

    /// For a cut: the ids that its targets must still have, and all that the shard has written if that has changed.
    pub(crate) fn cut(&mut self) -> (BTreeMap<String, String>, Option<WrittenTargets>) {
        (std::mem::take(&mut self.touched), std::mem::take(&mut self.has_new_marks).then(|| self.written.clone()))
    }
}
