//! A source of your own: square numbers, split over shards and printed as JSON lines.
//!
//! Run it with `cargo run --example custom_source`. With a `KafkaSink` in place of the `StdoutSink`, each square reaches
//! Kafka exactly once, however often the program is killed.

use std::collections::BTreeMap;
use std::time::Duration;

use penstock::connectors::stdout::StdoutSink;
use penstock::model::{Partition, Positions, Problem, ProblemReason, Record, Remedies, ShardId, Watermarks};
use penstock::ports::{Batch, Framing, Lifecycle, Source, SourceContext, SourceEvent, SourceLane};
use penstock::runtime::{Outcome, PipelineBuilder};

const TOPIC: &str = "squares";
const SQUARES_PER_SHARD: i64 = 5;

#[derive(Default)]
struct Squares {
    /// Once open: the shards that have been sought but not yet announced, and where each starts.
    starting: Lifecycle<BTreeMap<ShardId, i64>>,
}

impl Source for Squares {
    type Lane = SquareLane;

    fn component_type(&self) -> &'static str {
        TOPIC
    }

    fn framing(&self) -> Framing {
        Framing::PerRecord
    }

    fn open(&mut self, _context: SourceContext) -> Result<(), Problem> {
        self.starting.open(|| Ok(BTreeMap::new()))
    }

    fn seek(&mut self, shard: ShardId, positions: &Positions, _remedies: &Remedies) -> Result<(), Problem> {
        let damaged = || Problem::new(ProblemReason::InvalidSpec, "the checkpoint is not this source's");
        let next = positions.get("next").map_or(Some(0), |next| next.as_i64()).ok_or_else(damaged)?;
        self.starting.active()?.insert(shard, next);
        Ok(())
    }

    fn poll_events(&mut self) -> Result<Vec<SourceEvent<SquareLane>>, Problem> {
        let announce = |(shard, next): (ShardId, i64)| {
            let lane = SquareLane {
                shard,
                partition: Partition::new(TOPIC, shard.0.into()),
                next,
                buffer: Vec::new(),
                finished: false,
            };
            [SourceEvent::LaneAdded(lane), SourceEvent::Drained(shard)]
        };
        Ok(std::mem::take(self.starting.active()?).into_iter().flat_map(announce).collect())
    }

    fn checkpoint(&mut self, _shard: ShardId, cut: &Watermarks) -> Result<Option<Positions>, Problem> {
        self.starting.active()?;
        Ok(cut.values().next().map(|next| Positions::from([("next".to_owned(), (*next).into())])))
    }

    fn commit(&mut self, _shard: ShardId, _watermarks: &Watermarks) -> Result<(), Problem> {
        // A queue would acknowledge its messages here. Arithmetic needs no telling.
        self.starting.active().map(drop)
    }

    fn flush_commits(&mut self) -> Result<(), Problem> {
        self.starting.active().map(drop)
    }

    fn revoke(&mut self, shard: ShardId) -> Result<(), Problem> {
        self.starting.active()?.remove(&shard);
        Ok(())
    }

    fn close(&mut self) -> Result<(), Problem> {
        self.starting.close()
    }
}

struct SquareLane {
    shard: ShardId,
    partition: Partition,
    next: i64,
    buffer: Vec<String>,
    finished: bool,
}

impl SourceLane for SquareLane {
    type Batch<'lane> = SquareBatch<'lane>;

    fn shard(&self) -> ShardId {
        self.shard
    }

    fn partition(&self) -> &Partition {
        &self.partition
    }

    fn poll(&mut self, max_records: usize, _timeout: Duration) -> Result<Option<SquareBatch<'_>>, Problem> {
        let (first, base) = (self.next, i64::from(self.shard.0) * SQUARES_PER_SHARD);
        self.buffer =
            (first..SQUARES_PER_SHARD).take(max_records).map(|offset| (base + offset).pow(2).to_string()).collect();
        self.next += self.buffer.len() as i64;
        self.finished = self.buffer.is_empty();
        Ok((!self.finished).then_some(SquareBatch { partition: self.partition.index, first, payloads: &self.buffer }))
    }

    fn finished(&self) -> bool {
        self.finished
    }
}

/// Borrows the lane's buffer, so nothing is copied on the way to the sink.
struct SquareBatch<'lane> {
    partition: i32,
    first: i64,
    payloads: &'lane [String],
}

impl Batch for SquareBatch<'_> {
    fn records(&self) -> Vec<Record<'_>> {
        (self.first..)
            .zip(self.payloads)
            .map(|(offset, payload)| Record {
                topic: TOPIC,
                partition: self.partition,
                offset,
                payload: Some(payload.as_bytes().into()),
                ..Record::default()
            })
            .collect()
    }

    fn watermark(&self) -> i64 {
        self.first + self.payloads.len() as i64
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let pipeline = PipelineBuilder::new(Squares::default(), StdoutSink::default(), tokio::runtime::Handle::current())?
        .with_shards(2);
    let outcome = pipeline.run(std::future::pending()).await?;
    anyhow::ensure!(outcome == Outcome::Finished, "the pipeline ended with {outcome:?}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use penstock::conformance::{self, Fixture};

    use super::*;

    struct FirstSquares;

    impl Fixture for FirstSquares {
        type Source = Squares;

        fn bounded(&self) -> Squares {
            Squares::default()
        }

        fn payloads(&self, shards: u16) -> BTreeMap<Partition, Vec<Vec<u8>>> {
            let lanes = [["0", "1", "4", "9", "16"], ["25", "36", "49", "64", "81"]];
            assert_eq!(usize::from(shards), lanes.len());
            (0..)
                .zip(lanes)
                .map(|(index, squares)| (Partition::new(TOPIC, index), squares.map(Vec::from).into()))
                .collect()
        }
    }

    #[test]
    fn the_source_keeps_the_contract() {
        assert_eq!(conformance::check(&FirstSquares), Ok(()));
    }

    #[test]
    fn the_example_runs_to_its_end() {
        main().unwrap();
    }
}
