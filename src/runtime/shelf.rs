//! Carries a shard's side segments between source and sink, and decides when one may be removed.
//!
//! Only a segment that this writer saw before its claim, or wrote itself, is ever removed, and only once a checkpoint of its
//! own that does not name it is durable. Every later writer starts from that checkpoint or a newer one, so none can need it.

use std::collections::BTreeSet;

use super::hub::Hub;
use crate::model::{Checkpoint, Positions, Problem, ShardId, Slot, Stored};
use crate::ports::{CommitOutcome, Segments, Sink, SinkWriter, Source};

/// One writer's segments. The default is for a source that has none.
#[derive(Default)]
pub(super) struct Shelf {
    stored: BTreeSet<String>,
    /// By the checkpoint that is next to commit.
    named: BTreeSet<String>,
    unwritten: Segments,
    /// For the source, once the claim has committed.
    pub(super) restored: Segments,
}

impl Shelf {
    /// Between the fence and the claim, which is to have `positions`.
    pub(super) async fn open<S: Source>(
        hub: &Hub<S>,
        sink: &dyn Sink,
        shard: ShardId,
        positions: &Positions,
    ) -> Result<Self, Problem> {
        let Some(named) = hub.call(|source| source.segment_names(positions)) else { return Ok(Self::default()) };
        let stored = sink.segments(Slot::Shard(shard), &named).await?;
        Ok(Self {
            stored: stored.found.keys().cloned().chain(stored.others).collect(),
            named,
            unwritten: Segments::new(),
            restored: stored.found,
        })
    }

    /// Takes what goes with the `positions` that the source has just given for a cut.
    pub(super) fn cut(&mut self, source: &mut impl Source, shard: ShardId, positions: &Positions) {
        if let Some(named) = source.segment_names(positions) {
            (self.named, self.unwritten) = (named, source.take_segments(shard));
        }
    }

    pub(super) async fn commit(&mut self, writer: &mut dyn SinkWriter, checkpoint: &Checkpoint) -> CommitOutcome {
        for (name, bytes) in std::mem::take(&mut self.unwritten) {
            if let Err(error) = writer.add_segment(&name, bytes).await {
                let (problem, refusal) = error.into_failure();
                return CommitOutcome::NotCommitted(problem, refusal);
            }
            self.stored.insert(name);
        }
        let outcome = writer.commit(checkpoint.encode()).await;
        if outcome == CommitOutcome::Committed && !self.stored.is_subset(&self.named) {
            let unnamed = self.stored.extract_if(.., |name| !self.named.contains(name)).collect();
            writer.remove_segments(unnamed).await;
        }
        outcome
    }
}
