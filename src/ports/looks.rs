//! What a sink shows of its documents without a fence. It may be stale, so nothing is restored from it.

use futures::{StreamExt, TryStreamExt, stream};

use super::Sink;
use crate::model::{Origin, Problem, ShardId, Slot, Stored};

pub(crate) const CONCURRENT_LOOKS: usize = 16;

impl dyn Sink {
    /// One that is damaged counts as none.
    pub(crate) async fn look_at_origin(&self) -> Result<Option<Origin>, Problem> {
        Ok(self.look(Slot::Origin).await?.and_then(|bytes| Origin::decode(&bytes).ok()))
    }

    /// Each shard's document, in the order of `shards`.
    pub(crate) async fn look_at_shards(&self, shards: Vec<ShardId>) -> Result<Vec<Option<Vec<u8>>>, Problem> {
        let looks = Vec::from_iter(shards.into_iter().map(|shard| self.look(Slot::Shard(shard))));
        stream::iter(looks).buffered(CONCURRENT_LOOKS).try_collect().await
    }
}
