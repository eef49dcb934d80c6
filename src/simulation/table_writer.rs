//! A writer around the real commit protocol for tables.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::catalog::publisher;
use super::network::Link;
use super::oracle::{Item, partition_named};
use super::source::items_of;
use super::store::{Client, keys};
use crate::connectors::s3::protocol::Committer;
use crate::connectors::s3::table_protocol::{Append, TableCommitter, TableFile};
use crate::model::{Partition, Problem, ShardId, SinkState, Slot};
use crate::ports::{CommitOutcome, Opened, Parcel, Room, Sealed, SinkWriter, WriteError};

type Shared = Mutex<TableCommitter<Client, Client>>;

pub(super) async fn open(link: &Link, shard: ShardId) -> Result<Opened, Problem> {
    let (publisher, _) = publisher(link, shard).await?;
    let takeover = Committer::take_over(Arc::new(Client(link.clone())), keys(Slot::Shard(shard))).await?;
    let (committer, document, lost) = TableCommitter::new(takeover, publisher).await?;
    let writer = Writer {
        link: link.clone(),
        committer: Arc::new(committer.into()),
        rows: BTreeMap::new(),
        failure: Arc::default(),
    };
    Ok(Opened { document, lost, writer: Box::new(writer) })
}

struct Writer {
    link: Link,
    committer: Arc<Shared>,
    /// By table.
    rows: BTreeMap<String, Vec<Item>>,
    failure: Arc<parking_lot::Mutex<Option<Problem>>>,
}

#[async_trait]
impl SinkWriter for Writer {
    async fn claimed(&mut self, _epoch: u64, _state: &SinkState) {
        let (link, committer, failure) =
            (self.link.clone(), Arc::downgrade(&self.committer), Arc::clone(&self.failure));
        let retrying = async move {
            while let Some(committer) = Weak::upgrade(&committer) {
                let mut committer = committer.lock_owned().await;
                if committer.obstacles.is_empty() {
                    return;
                }
                link.sim.world().note("append carried on", ());
                if let Err(problem) = committer.publish().await {
                    *failure.lock() = Some(problem);
                    return;
                }
                drop(committer);
                link.sim.sleep(3000).await;
            }
        };
        self.link.sim.spawn(self.link.process, Box::pin(retrying));
    }

    fn room(&mut self) -> Result<Room, WriteError> {
        Ok(self.failure.lock().clone().map_or(Ok(Room::Free), Err)?)
    }

    fn write(&mut self, _lane: &Partition, parcel: Parcel<'_>) -> Result<(), WriteError> {
        for item in items_of(parcel)? {
            self.rows.entry(partition_named(item.0).topic.to_string()).or_default().push(item);
        }
        Ok(())
    }

    fn seal(&mut self) -> Sealed {
        let (link, committer, rows) = (self.link.clone(), Arc::clone(&self.committer), std::mem::take(&mut self.rows));
        Sealed::new(move |commit| async move {
            let mut appends = Vec::new();
            for (table, items) in rows {
                let location = format!("tables/{table}/{}", link.sim.world().dice.u64(..));
                let files = vec![TableFile::at(location.clone())];
                if let Err(problem) = link.call(move |world| world.store.put_items(&location, &items)).await {
                    return CommitOutcome::NotCommitted(problem, None);
                }
                appends.push(Append { table_id: table.clone(), table, files, ..Append::default() });
            }
            committer.lock().await.commit(Vec::new(), appends, &commit.document).await
        })
    }
}
