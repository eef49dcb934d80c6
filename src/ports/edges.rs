//! What a source or a sink can say of things that the pipeline does not own. Each capability is optional.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use crate::model::{Degradation, Link, Links, Partition, Place, Positions, Problem, TopicShape};

/// The present id of each of some targets, or `None` for one that does not exist. One that cannot be told is left out.
pub type TargetIds = BTreeMap<String, Option<String>>;

/// The links whose targets are in one system.
#[async_trait]
pub trait Lineage: Send + Sync {
    /// All that had been recorded when the call began. A refusal means that the pipeline must do without.
    async fn links(&self) -> Result<Arc<Links>, Problem>;

    /// Finds the targets with these names.
    async fn identify(&self, names: BTreeSet<String>) -> Result<TargetIds, Problem>;
}

/// The way that some of a source topic's records take.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    /// The source topic.
    pub topic: String,
    /// The topic that a transform has chosen for them.
    pub chosen: Option<String>,
}

/// A target, and the source topic that it should keep as much as.
#[derive(Clone, Debug)]
pub struct Supply {
    /// The target.
    pub target: Place,
    /// The source topic's name.
    pub topic: String,
    /// Its shape now.
    pub shape: TopicShape,
    /// Whether its records arrive as they are.
    pub is_verbatim: bool,
}

/// A sink's targets, and the lineage that it keeps of them.
#[async_trait]
pub trait Targets: Lineage {
    /// Where the pipeline's checkpoints are, for a person. It is the same in every process.
    fn address(&self) -> String;

    /// The link's target, with no id, and its format. `None` for a chosen topic that is no target of its own.
    fn link_for(&self, topic: &str, chosen: Option<&str>) -> Option<Link>;

    /// Whether a target is made ready for its first record, and not before its lanes are read.
    fn provides_on_demand(&self) -> bool {
        false
    }

    /// What has become of a target whose id is no longer the `known` one. It reads on from the target's name.
    fn explain_change(&self, _known: &str, now: Option<&str>) -> String {
        let again = if now.is_some() { " and created again" } else { "" };
        format!("was deleted{again}, and with it all that this pipeline had written there")
    }

    /// Makes a route's target ready, and gives its id. Until it succeeds, that route's lanes wait and the others flow.
    async fn provide(&self, route: &Route, shape: &TopicShape) -> Result<String, Problem>;

    /// Those of the targets that are known to have records.
    async fn with_records(&self, _names: BTreeSet<String>) -> Result<BTreeSet<String>, Problem> {
        Ok(BTreeSet::new())
    }

    /// Whether the output itself shows that this pipeline has written some.
    async fn has_own_output(&self) -> Result<bool, Problem> {
        Ok(false)
    }

    /// Stores links by their keys, and removes those that have none, in order.
    async fn record(&self, changes: Vec<(String, Option<Link>)>) -> Result<(), Problem>;

    /// Keeps targets and stored state from decaying, and says what it cannot. Called about twice a minute.
    async fn maintain(&self, supplies: &[Supply]) -> Result<Vec<Degradation>, Problem>;
}

/// Where a first run starts in a topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// At its oldest record, or anywhere else that may have been copied before.
    #[default]
    History,
    /// At its end.
    End,
    /// Where this consumer group stands.
    Group(String),
}

/// Whether a source still reads a topic that it once did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// It does, or has read it to its end.
    Read,
    /// It is left out for now.
    Unread,
    /// It has been deleted.
    Gone,
}

/// Where a source's records come from. It is called from any thread, while the source is open.
#[async_trait]
pub trait Provenance: Send + Sync {
    /// What a lane's topic stands for.
    fn place(&self, topic: &str) -> Place;

    /// Where the first run starts in it, by the origin's bounds.
    fn start(&self, _topic: &str, _bounds: &Value) -> Start {
        Start::History
    }

    /// Whether it is still read.
    fn presence(&self, _topic: &str) -> Presence {
        Presence::Read
    }

    /// Whether the spec names it. If not, the pipeline follows new topics without end.
    fn is_named(&self, _topic: &str) -> bool {
        true
    }

    /// The topics that a shard with these positions has begun.
    fn topics_begun(&self, positions: &Positions) -> BTreeSet<String> {
        positions.keys().filter_map(|key| Partition::parse(key)).map(|begun| begun.topic.to_string()).collect()
    }

    /// The topics that it restores, by the origin's bounds. Their targets are meant to be empty.
    fn restored_topics(&self, _bounds: &Value) -> BTreeSet<String> {
        BTreeSet::new()
    }

    /// The links that lead into the source, if what other pipelines add to it is read too.
    fn lineage(&self) -> Option<&dyn Lineage> {
        None
    }

    /// The id of the pipeline whose records it passes over, and whose links so make no loop.
    fn opposite(&self) -> Option<&str> {
        None
    }

    /// The consumer group that acknowledged positions are copied to.
    fn group(&self) -> Option<String> {
        None
    }

    /// Has this text kept with the positions that are acknowledged from now on.
    fn sign(&self, _signature: String) {}

    /// The texts that were kept so, by any pipeline.
    async fn signatures(&self) -> Result<BTreeSet<String>, Problem> {
        Ok(BTreeSet::new())
    }
}
