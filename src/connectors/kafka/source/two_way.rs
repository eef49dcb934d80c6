//! The source's part in a two-way mirror: it is read only while its opposite's records can be told from others.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::super::cluster::Cluster;
use super::super::lineage::LineageTopic;
use super::super::native::{Sieve, now_millis};
use super::super::opposite::{Opposite, Standing};
use super::shard::ShardReader;
use super::survey::Survey;
use crate::model::{Degradation, DegradedReason, Problem, ShardId};
use crate::ports::OutputNames;

const LATE_RECORDS_SHOWN_MILLIS: i64 = 24 * 3_600_000;

pub(super) struct TwoWay {
    opposite: Arc<Opposite>,
    _following: AbortOnDropHandle<()>,
}

impl TwoWay {
    /// `None` for a one-way mirror.
    pub(super) fn start(
        own_id: &str,
        output: &OutputNames,
        (cluster, lineage): (&Arc<Cluster>, &Arc<LineageTopic>),
        runtime: &Handle,
    ) -> Option<Self> {
        let opposite = Opposite::new(output.reverse_of.as_ref()?, own_id, &output.cluster_id);
        let following = runtime.spawn(Arc::clone(&opposite).follow(Arc::clone(cluster), Arc::clone(lineage)));
        Some(Self { opposite, _following: AbortOnDropHandle::new(following) })
    }

    pub(super) fn sieve(&self) -> Arc<dyn Sieve> {
        self.opposite.clone()
    }

    /// Whether the shard's lanes may fetch.
    pub(super) fn clears(&self, shard: &mut ShardReader) -> bool {
        shard.doubt = None;
        match self.opposite.standing() {
            Standing::Unseen | Standing::Waiting(_) => false,
            Standing::Sound(origin) => {
                let mut paired = shard.lanes.values().filter_map(|lane| lane.fetcher.progress().crossing?.opposite);
                let is_cleared = paired.all(|earlier| earlier == origin)
                    || shard
                        .overrules(&self.opposite.doubt(origin, "has other checkpoints than when this one last read"));
                shard.lanes.values().filter(|_| is_cleared).for_each(|lane| lane.fetcher.pair_with(origin));
                is_cleared
            }
            Standing::Doubted(doubt) => {
                let is_cleared = shard.overrules(&doubt);
                if is_cleared {
                    self.opposite.waive(&doubt);
                }
                is_cleared
            }
        }
    }

    pub(super) fn problem(&self) -> Option<Problem> {
        if let Standing::Waiting(problem) = self.opposite.standing() { Some(problem) } else { None }
    }
}

pub(super) fn late_records(shards: &BTreeMap<ShardId, ShardReader>, survey: &Survey) -> Option<Degradation> {
    shards.values().flat_map(|shard| &shard.lanes).find_map(|(partition, lane)| {
        survey.tombstone_millis(&partition.topic)?;
        let late = lane.fetcher.progress().crossing?.late;
        let (offset, _) = late.filter(|(_, met)| now_millis().saturating_sub(*met) < LATE_RECORDS_SHOWN_MILLIS)?;
        let message = format!(
            "{partition} is compacted, and at offset {offset} it has records from the other cluster that are older than some before them. They override any that have the same key. `penstock verify` finds such keys: write their values again"
        );
        Some(Degradation::new(DegradedReason::LateRecords, message))
    })
}
