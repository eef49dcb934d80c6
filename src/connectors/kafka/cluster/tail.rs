//! Keeps up with a compacted partition, by reading only what has been added to it.

use super::{Cluster, End};
use crate::model::{Partition, Problem, Record};

/// What the records of one life of the partition amount to.
#[derive(Default)]
pub(crate) struct Tail<T> {
    topic_id: String,
    next: i64,
    pub(crate) sum: T,
}

impl<T: Default> Tail<T> {
    /// Reads to the partition's present end. One that does not exist has no records. Up to the high watermark, those of open
    /// and aborted transactions count too.
    pub(crate) async fn read_on(
        &mut self,
        cluster: &Cluster,
        (partition, end): (&Partition, End),
        take: impl Fn(&mut T, Record<'_>),
    ) -> Result<&mut T, Problem> {
        let found = cluster.describe_one(&partition.topic).await?;
        let Some(found) = found.filter(|found| found.has_partition(partition.index)) else {
            *self = Self::default();
            return Ok(&mut self.sum);
        };
        let range = cluster.range_of(partition, end).await?;
        if self.topic_id != found.id || !(range.start..=range.end).contains(&self.next) {
            *self = Self { topic_id: found.id, next: range.start, sum: T::default() };
        }
        let unread = self.next..range.end;
        let add = |record: Record<'_>| {
            self.next = record.offset + 1;
            take(&mut self.sum, record);
        };
        cluster.read_up_to(partition, (unread, end), add).await?;
        self.next = range.end;
        Ok(&mut self.sum)
    }
}
