//! A catalog whose only guard is the head of a table's `main`, with a table for each topic and another engine beside it.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

use super::Millis;
use super::network::{Link, problem};
use super::oracle::Item;
use super::store::{self, Client};
use super::world::World;
use crate::connectors::s3::table_protocol::{Append, Catalog, Head, Mark, Publisher, TableFile};
use crate::model::{Origin, Problem, ProblemReason, ShardId, Slot, Stored};

#[derive(Default)]
pub(super) struct Table {
    main: u64,
    marks: BTreeMap<ShardId, Mark>,
    files: Vec<String>,
    refuses_until: Millis,
}

impl World {
    fn append(&mut self, base: u64, shard: ShardId, append: &Append) -> Result<(), Problem> {
        let (is_rivalled, begins_refusing, length) = (self.chance(0.1), self.chance(0.02), self.any_length());
        let table = self.tables.entry(append.table.clone()).or_default();
        table.main += u64::from(is_rivalled);
        if begins_refusing {
            table.refuses_until = (self.now + length).min(self.heals_at);
        }
        if self.now < table.refuses_until {
            self.note("append refused", &append.table);
            return Err(Problem::new(ProblemReason::AccessDenied, "the table is denied"));
        }
        if table.main != base {
            self.note("append in conflict", &append.table);
            return Err(problem("main has moved"));
        }
        table.main += 1;
        table.marks.insert(shard, append.mark.clone());
        table.files.extend(append.files.iter().map(|file| file.location.clone()));
        for TableFile { location, .. } in &append.files {
            if self.store.pending.remove(location).is_none() {
                self.oracle.fail(format!("{location} is doubled, or appended without a commit"));
            }
        }
        self.note("append", (shard, &append.mark));
        Ok(())
    }

    pub(super) fn rows_in_tables(&self) -> Vec<Item> {
        self.tables.values().flat_map(|table| &table.files).flat_map(|file| self.store.items_at(file)).collect()
    }
}

#[async_trait]
impl Catalog for Client {
    type Base = u64;
    type Turn = ();

    async fn turn(&self, _table: &str, attempt: u32) {
        if attempt > 0 {
            self.0.sim.sleep(Millis::from(attempt) * 50).await;
        }
    }

    async fn head(&self, table: &str, shard: ShardId) -> Result<Option<Head<u64>>, Problem> {
        let name = table.to_owned();
        let load = move |world: &mut World| {
            let table = world.tables.entry(name.clone()).or_default();
            Some(Head { id: name.clone(), mark: table.marks.get(&shard).cloned(), base: table.main })
        };
        self.0.call(load).await
    }

    async fn missing(&self, _base: &u64, files: &[TableFile]) -> Result<Vec<String>, Problem> {
        let locations = Vec::from_iter(files.iter().map(|file| file.location.clone()));
        self.0
            .call(move |world| locations.iter().filter(|file| world.store.items_at(file).is_empty()).cloned().collect())
            .await
    }

    async fn append(&self, base: &u64, shard: ShardId, append: &Append) -> Result<(), Problem> {
        let (base, append) = (*base, append.clone());
        self.0.call(move |world| world.append(base, shard, &append)).await?
    }
}

pub(super) async fn publisher(link: &Link, shard: ShardId) -> Result<(Publisher<Client>, Origin), Problem> {
    let client = Arc::new(Client(link.clone()));
    let stored = crate::connectors::s3::protocol::look(client.as_ref(), &store::keys(Slot::Origin)).await?;
    let origin = stored.and_then(|bytes| Origin::decode(&bytes).ok()).ok_or_else(|| problem("there is no origin"))?;
    Ok((Publisher::new(client, shard, &origin), origin))
}
