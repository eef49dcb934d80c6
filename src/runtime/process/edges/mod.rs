//! Checks what the pipeline does not own: its targets, and the other pipelines that read or write them (invariant 9).

mod admission;
mod changes;
mod conflict;
mod recorder;
pub(crate) mod roll_call;

#[cfg(test)]
mod tests;
mod upkeep;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

pub(crate) use self::admission::Request;
use self::admission::Turn;
pub(crate) use self::changes::ChangedTarget;
use self::recorder::Recorder;
pub(crate) use self::upkeep::{TargetWatch, watch_targets};
use crate::model::{Author, Identity, Link, Origin, Place, Problem, short_digest};
use crate::ports::{Provenance, Route, Targets};
use crate::runtime::host::Host;

/// A proposal must be settled before it expires, so only this many are made at once.
const CONCURRENT_PROPOSALS: usize = 64;

pub(crate) struct Edges {
    host: Host,
    pub(crate) targets: Arc<dyn Targets>,
    pub(crate) source: Arc<dyn Provenance>,
    /// Less its origin.
    author: Author,
    recorder: Recorder,
    /// Keeps this process's proposals apart from those of the pipeline's other pods.
    process: String,
    turns: Mutex<BTreeMap<Route, Arc<tokio::sync::Mutex<Turn>>>>,
    proposals: Semaphore,
    watches: Mutex<Vec<Weak<TargetWatch>>>,
    /// A shard has a route that upkeep has not seen.
    new_routes: Notify,
}

/// An earlier run, by something that it left outside its checkpoints.
pub(crate) struct Trace {
    pub(crate) witness: &'static str,
    /// Its origin's.
    pub(crate) nonce: Option<String>,
}

impl Edges {
    pub(crate) fn new(host: Host, targets: Arc<dyn Targets>, source: Arc<dyn Provenance>, id: &str) -> Self {
        let address = targets.address();
        Self {
            host,
            author: Author { id: id.to_owned(), address, origin: String::new(), group: source.group() },
            recorder: Recorder::new(Arc::clone(&targets)),
            process: short_digest(uuid::Uuid::new_v4()),
            targets,
            source,
            turns: Mutex::default(),
            proposals: Semaphore::new(CONCURRENT_PROPOSALS),
            watches: Mutex::default(),
            new_routes: Notify::new(),
        }
    }

    pub(crate) fn fingerprint(&self) -> String {
        fingerprint(self.targets.as_ref(), &self.author.id)
    }

    fn signature_start(&self) -> String {
        signature_start(self.targets.as_ref(), &self.author.id)
    }

    /// Has the source note, with each position, whose it is.
    pub(crate) fn sign(&self, origin: &Origin) {
        self.source.sign(self.signature_start() + &origin.nonce);
    }

    /// A route's link under this origin, with no id for its target.
    fn link(&self, route: &Route, nonce: &str) -> Option<Link> {
        Some(Link {
            author: Author { origin: nonce.to_owned(), ..self.author.clone() },
            source: self.source.place(&route.topic),
            relays: self.source.lineage().is_some(),
            ..self.targets.link_for(&route.topic, route.chosen.as_deref())?
        })
    }

    fn key(&self, Link { source, target, .. }: &Link) -> String {
        // A topic that is created again takes its old link's place.
        let way = short_digest(format!(
            "{} {} {}",
            source.system,
            if source.is_prefix { &source.id } else { "" },
            target.name
        ));
        format!("{}/{way}/{}", self.fingerprint(), source.name)
    }

    /// Whether this pipeline has run before. Links that have all lapsed say that its output is gone too, so it starts afresh.
    pub(crate) async fn trace(&self) -> Result<Option<Trace>, Problem> {
        let links = unless_refused(self.targets.links().await)?.unwrap_or_default();
        let own: Vec<&Link> = links
            .values()
            .filter(|link| link.proposed.is_none() && link.author.is_same_pipeline(&self.author))
            .collect();
        if !own.is_empty() {
            let ids = self.targets.identify(own.iter().map(|link| link.target.name.clone()).collect()).await?;
            let nonce = own.iter().filter(|link| conflict::is_live(link, &ids)).map(|link| &link.author.origin).max();
            return Ok(nonce.map(|nonce| Trace { witness: "the sink's lineage", nonce: Some(nonce.clone()) }));
        }
        let (signatures, start) = (self.source.signatures().await?, self.signature_start());
        if let Some(nonce) = signatures.iter().filter_map(|signature| signature.strip_prefix(&start)).max() {
            return Ok(Some(Trace { witness: "its consumer group", nonce: Some(nonce.to_owned()) }));
        }
        Ok(self.targets.has_own_output().await?.then_some(Trace { witness: "its files", nonce: None }))
    }
}

/// The same in every process of a pipeline, and in no other pipeline's.
fn fingerprint(targets: &dyn Targets, id: &str) -> String {
    let system = targets.link_for("", None).unwrap_or_default().target.system;
    short_digest(format!("{system} {id} {}", targets.address()))
}

/// What a pipeline's notes in its source start with.
pub(crate) fn signature_start(targets: &dyn Targets, id: &str) -> String {
    format!("penstock-origin {} ", fingerprint(targets, id))
}

/// `None` if the pipeline must do without the answer. Upkeep tells the user of that.
fn unless_refused<T>(answer: Result<T, Problem>) -> Result<Option<T>, Problem> {
    match answer {
        Err(problem) if problem.reason.is_refusal() => Ok(None),
        answer => answer.map(Some),
    }
}

/// The provenance of a source that states none.
pub(crate) struct ByIdentity(String);

impl ByIdentity {
    pub(crate) fn new(component_type: &str, identity: &Identity) -> Self {
        Self(format!("{component_type}:{}", short_digest(serde_json::json!(identity).to_string())))
    }
}

impl Provenance for ByIdentity {
    fn place(&self, topic: &str) -> Place {
        Place { system: self.0.clone(), name: topic.to_owned(), ..Place::default() }
    }
}
