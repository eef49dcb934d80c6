//! The pipeline that mirrors the other way, as its checkpoint topic in the source's cluster shows it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::cluster::{Cluster, Tail};
use super::lineage::LineageTopic;
use super::native::Sieve;
use super::producers::Producers;
use crate::api::KafkaSinkSpec;
use crate::model::{Problem, ProblemReason, frozen_hash};

const INTERVAL: Duration = Duration::from_secs(2);
const PAUSE_WHILE_WAITING: Duration = Duration::from_millis(500);
/// Those that are forgotten are asked about again.
const MOST_FOREIGN_IDS: usize = 100_000;

/// Whether the source may be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Unseen,
    /// With a digest of its origin's nonce.
    Sound(u64),
    Waiting(Problem),
    Doubted(Doubt),
}

/// Why some of the opposite's records may pass for foreign. A person decides whether that matters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Doubt {
    /// Differs for each origin that the opposite has had.
    pub(super) occasion: String,
    pub(super) message: String,
}

/// Where a pipeline that writes to the lineage's cluster keeps its checkpoints, and its origin's nonce if it is known to have run.
pub(super) async fn checkpoint_topic_of(id: &str, lineage: &LineageTopic) -> Result<(String, Option<String>), Problem> {
    let links = match lineage.entries().await {
        Err(problem) if problem.reason.is_refusal() => Default::default(),
        entries => entries?.links,
    };
    let author =
        links.values().map(|link| &link.author).filter(|author| author.id == id).max_by_key(|author| &author.origin);
    let noted = author.and_then(|author| author.address.strip_prefix("topic "));
    let topic = noted.map_or_else(|| KafkaSinkSpec::default().checkpoint_topic(id), str::to_owned);
    Ok((topic, author.map(|author| author.origin.clone())))
}

pub(super) struct Opposite {
    id: String,
    own_id: String,
    /// The id of the cluster that it must read.
    sink_cluster: String,
    known: Mutex<Known>,
    asked: Notify,
}

struct Known {
    standing: Standing,
    waived: Option<Doubt>,
    its_ids: BTreeSet<i64>,
    foreign_ids: BTreeSet<i64>,
    unknown_ids: BTreeSet<i64>,
}

impl Opposite {
    pub(super) fn new(id: &str, own_id: &str, sink_cluster: &str) -> Arc<Self> {
        let (its_ids, foreign_ids, unknown_ids) = Default::default();
        Arc::new(Self {
            id: id.to_owned(),
            own_id: own_id.to_owned(),
            sink_cluster: sink_cluster.to_owned(),
            known: Mutex::new(Known { standing: Standing::Unseen, waived: None, its_ids, foreign_ids, unknown_ids }),
            asked: Notify::new(),
        })
    }

    pub(super) fn standing(&self) -> Standing {
        self.known.lock().standing.clone()
    }

    /// While that doubt lasts, an id that has not been stored is taken for another producer's.
    pub(super) fn waive(&self, doubt: &Doubt) {
        self.known.lock().waived = Some(doubt.clone());
    }

    pub(super) fn doubt(&self, origin: impl std::fmt::Display, why: &str) -> Doubt {
        let message = format!(
            "pipeline {}, which reverseOf names, {why}. So some of its records cannot be told from others, and could be copied back. Skip only if this Pipeline has passed all of those, or starts after them",
            self.id
        );
        Doubt { occasion: format!("{}/{origin}/{why}", self.id), message }
    }

    /// An id is foreign only if a reading that began after it was met does not have it.
    pub(super) async fn follow(self: Arc<Self>, cluster: Arc<Cluster>, lineage: Arc<LineageTopic>) {
        let mut tail = Tail::default();
        loop {
            let met = self.known.lock().unknown_ids.clone();
            // The lineage comes first: a pipeline is entered there only after it has an origin.
            let read = async {
                let (topic, origin) = checkpoint_topic_of(&self.id, &lineage).await?;
                let producers = Producers::read(&mut tail, &cluster, &topic).await?;
                self.known.lock().its_ids.extend(&producers.ids);
                Ok::<_, Problem>(self.judge(producers, &topic, origin.as_deref()))
            };
            let unreadable = |problem: Problem| {
                Standing::Waiting(problem.at(format_args!("reading the state of pipeline {}", self.id)))
            };
            if self.settle(read.await.unwrap_or_else(unreadable), &met) {
                drop(tokio::time::timeout(INTERVAL, self.asked.notified()).await);
            } else {
                tokio::time::sleep(PAUSE_WHILE_WAITING).await;
            }
        }
    }

    /// Says whether ids can be told apart.
    fn settle(&self, standing: Standing, met: &BTreeSet<i64>) -> bool {
        let known = &mut *self.known.lock();
        let can_tell = match &standing {
            Standing::Doubted(doubt) => known.waived.as_ref() == Some(doubt),
            other => matches!(other, Standing::Sound(_)),
        };
        known.standing = standing;
        if can_tell {
            if known.foreign_ids.len() > MOST_FOREIGN_IDS {
                known.foreign_ids.clear();
            }
            known.foreign_ids.extend(met.difference(&known.its_ids));
            known.unknown_ids.retain(|id| !met.contains(id));
        }
        can_tell
    }

    fn judge(&self, producers: &Producers, topic: &str, noted_origin: Option<&str>) -> Standing {
        let Self { id, own_id, sink_cluster, .. } = self;
        let waiting = |why: String| {
            Standing::Waiting(Problem::new(
                ProblemReason::OppositeNotReady,
                format!("pipeline {id}, which reverseOf names, {why}"),
            ))
        };
        let Some(origin) = &producers.origin else {
            return match noted_origin {
                Some(nonce) => Standing::Doubted(self.doubt(
                    nonce,
                    &format!("has lost its state in topic {topic}, or a later release has written that"),
                )),
                None => {
                    waiting(format!("has no checkpoints in the source's topic {topic}. Start it, or correct its id"))
                }
            };
        };
        let doubts = [
            (origin.was_reset(), "has been reset, and may have lost producer ids"),
            (!producers.is_from_the_start, "has written records with a release that did not store its producer ids"),
            (producers.has_untold_ids, "has written records through librdkafka, which does not tell its producer ids"),
        ];
        match doubts.iter().rfind(|(holds, _)| *holds) {
            _ if origin.source.get("clusterId") != Some(sink_cluster) => {
                waiting("does not read this Pipeline's target cluster".to_owned())
            }
            _ if !producers.is_reverse_of(own_id) => {
                waiting(format!("would copy this one's records back. Set its sink.kafka.reverseOf to {own_id}"))
            }
            Some((_, why)) => Standing::Doubted(self.doubt(&origin.nonce, why)),
            None => Standing::Sound(frozen_hash(origin.nonce.as_bytes())),
        }
    }
}

impl Sieve for Opposite {
    fn passes_over(&self, producer_id: i64) -> Option<bool> {
        let mut known = self.known.lock();
        let is_its = known.its_ids.contains(&producer_id);
        if is_its || known.foreign_ids.contains(&producer_id) {
            return Some(is_its);
        }
        if known.unknown_ids.insert(producer_id) {
            self.asked.notify_one();
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_foreign_only_after_a_sound_reading_that_began_once_it_was_met() {
        let opposite = Opposite::new("west", "east", "cluster");
        let lost = opposite.judge(&Producers::default(), "checkpoints", Some("nonce"));
        let Standing::Doubted(doubt) = lost.clone() else { panic!("{lost:?}") };
        let answers = || [1, 2].map(|id| opposite.passes_over(id));
        assert_eq!(answers(), [None, None]);
        opposite.settle(Standing::Sound(0), &[1].into());
        assert_eq!(answers(), [Some(false), None]);
        opposite.settle(lost.clone(), &[2].into());
        assert_eq!(answers(), [Some(false), None]);
        opposite.waive(&doubt);
        opposite.settle(lost, &[2].into());
        assert_eq!(answers(), [Some(false); 2]);
    }
}
