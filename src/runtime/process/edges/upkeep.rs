//! Keeps watch on targets while records flow or rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tracing::debug;

use super::super::monitor::Monitor;
use super::Edges;
use crate::model::{Degradation, DegradedReason, Link, Problem, TopicShape, WrittenTargets};
use crate::ports::{Presence, Route, Supply};
use crate::runtime::data::routes::Admitted;

const WATCH_INTERVAL: Duration = Duration::from_secs(5);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(30);
/// Lets the routes of shards that open together share a round.
const GATHERING: Duration = Duration::from_millis(500);

/// One opening's targets. They are watched for as long as this lives.
#[derive(Default)]
pub(crate) struct TargetWatch {
    /// The nonce of the origin that it was opened under.
    origin: String,
    /// Each with its target's name and id.
    routes: Mutex<BTreeMap<Route, (String, String)>>,
    is_outdated: AtomicBool,
}

impl TargetWatch {
    /// Whether one of the targets is no longer the same. Opening the shard again judges that.
    pub(crate) fn is_outdated(&self) -> bool {
        self.is_outdated.load(Ordering::Relaxed)
    }
}

impl Edges {
    pub(crate) fn watch(&self, origin: &str, intact: &WrittenTargets) -> Arc<TargetWatch> {
        let routes = intact.iter().flat_map(|(name, target)| {
            target.sources.iter().map(|(topic, feed)| {
                (Route { topic: topic.clone(), chosen: feed.chosen.clone() }, (name.clone(), target.id.clone()))
            })
        });
        let watch =
            TargetWatch { origin: origin.to_owned(), routes: Mutex::new(routes.collect()), ..Default::default() };
        let watch = Arc::new(watch);
        self.watches.lock().push(Arc::downgrade(&watch));
        self.new_routes.notify_one();
        watch
    }

    pub(crate) fn add_route(&self, watch: &TargetWatch, route: &Route, Admitted { target, id, .. }: &Admitted) {
        if watch.routes.lock().insert(route.clone(), (target.clone(), id.clone())).is_none() {
            self.new_routes.notify_one();
        }
    }

    /// Marks the watches that have a changed target, and gives the links of the other routes.
    async fn look_at_targets(&self) -> Result<BTreeMap<Route, Link>, Problem> {
        let mut watched = Vec::new();
        self.watches.lock().retain(|watch| {
            watch.upgrade().map(|watch| watched.push((watch.routes.lock().clone(), Arc::clone(&watch)))).is_some()
        });
        let names: BTreeSet<&String> =
            watched.iter().flat_map(|(routes, _)| routes.values()).map(|(name, _)| name).collect();
        let (ids, mut links) = (self.targets.identify(names.into_iter().cloned().collect()).await?, BTreeMap::new());
        for (routes, watch) in watched {
            for (route, (name, id)) in routes {
                if ids.get(&name).is_some_and(|now| TopicShape::has_changed(&id, now.as_deref())) {
                    watch.is_outdated.store(true, Ordering::Relaxed);
                } else if self.source.presence(&route.topic) == Presence::Read
                    && let Some(mut link) = self.link(&route, &watch.origin)
                {
                    link.target.id = id;
                    links.insert(route, link);
                }
            }
        }
        Ok(links)
    }

    /// Records the links that the lineage lacks: it may have been deleted, refused earlier, or be younger than the pipeline.
    async fn complete_lineage(&self, own: &BTreeMap<Route, Link>) -> Result<(), Problem> {
        let stored = self.targets.links().await?;
        let lacking = own.values().filter_map(|link| {
            let key = self.key(link);
            let renewed = match stored.get(&key).filter(|known| known.target == link.target) {
                Some(known) if known.source.id == TopicShape::NO_ID && known.source != link.source => {
                    Link { source: link.source.clone(), ..known.clone() }
                }
                Some(known) if known.author == link.author => return None,
                Some(known) => Link { author: link.author.clone(), ..known.clone() },
                None => link.clone(),
            };
            Some((key, Some(renewed)))
        });
        let lacking: Vec<_> = lacking.collect();
        if lacking.is_empty() { Ok(()) } else { self.recorder.record(lacking).await }
    }
}

/// An idle shard commits nothing, so only this tells it that a target has gone.
pub(crate) async fn watch_targets(edges: Arc<Edges>) {
    loop {
        edges.host.sleep(WATCH_INTERVAL).await;
        // The sink's health check reports an outage.
        if let Err(problem) = edges.look_at_targets().await {
            debug!("while looking at the targets: {problem}");
        }
    }
}

impl Edges {
    /// Waits until upkeep is due.
    pub(crate) async fn await_upkeep(&self) {
        if self.host.within(UPKEEP_INTERVAL, self.new_routes.notified()).await.is_some() {
            self.host.sleep(GATHERING).await;
        }
    }

    /// `is_verbatim` if records reach their targets as they are.
    pub(crate) async fn keep_up(&self, monitor: &Monitor, shapes: &BTreeMap<String, TopicShape>, is_verbatim: bool) {
        // After an outage, what was last found stands.
        let show = |part: &'static str, found: Result<Vec<Degradation>, Problem>, lacks: &str| match found {
            Ok(found) => monitor.set_degraded(part, found),
            Err(problem) if problem.reason.is_refusal() => {
                let lacking = Degradation::new(DegradedReason::CheckUnavailable, format!("{lacks}: {problem}"));
                monitor.set_degraded(part, vec![lacking]);
            }
            Err(problem) => debug!("{lacks} for now: {problem}"),
        };
        // A process with no shard would find nothing wrong only because it has nothing to look at.
        if self.watches.lock().iter().all(|watch| watch.strong_count() == 0) && monitor.report().degraded.is_none() {
            return;
        }
        let Ok(links) = self.look_at_targets().await else { return };
        let recorded = self.complete_lineage(&links).await.map(|()| Vec::new());
        show("lineage", recorded, "a renamed Pipeline, a loop or lost checkpoints may go unnoticed");
        if let Some(lineage) = self.source.lineage() {
            show(
                "source lineage",
                lineage.links().await.map(|_| Vec::new()),
                "a loop through the source may go unnoticed",
            );
        }

        let supply = |(Route { topic, .. }, link): (Route, Link)| {
            Some(Supply { target: link.target, shape: shapes.get(&topic)?.clone(), topic, is_verbatim })
        };
        let supplies: Vec<Supply> = links.into_iter().filter_map(supply).collect();
        show(Monitor::TARGETS, self.targets.maintain(&supplies).await, "the targets are not looked after");
    }
}
