//! Lists one partition's pinned files, in the order in which a merge needs them.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::ready;
use futures::stream::{self, BoxStream, StreamExt};

use super::super::super::bucket::Entry;
use super::super::super::chain::header_of;
use super::super::catalog::persist;
use super::super::download::Network;
use super::merge::{Rank, Sweep};
use super::{Pin, directory_and_name};
use crate::format::envelope::{FileHeader, parse_name};

const CONCURRENT_HEADERS: usize = 8;
/// Files that are out of order are sorted this many at a time, with a listing for each lot.
const SORTED_AT_ONCE: usize = 4096;

pub(super) fn name_of(key: &str) -> &str {
    directory_and_name(key).1
}

/// One directory's files.
#[derive(Clone)]
pub(super) struct Files {
    pub(super) network: Network,
    pub(super) pin: Arc<Pin>,
    pub(super) directory: String,
}

impl Files {
    pub(super) fn key(&self, name: &str) -> String {
        if self.directory.is_empty() { name.to_owned() } else { format!("{}/{name}", self.directory) }
    }

    /// Dead letters, and files that a sink has not named, come one after another.
    pub(super) fn rank(&self, key: &str) -> Rank {
        let is_merged = self.pin.ends.get(&self.directory).is_some_and(|end| !end.letters);
        let first_offset = parse_name(name_of(key)).filter(|_| is_merged).map_or(i64::MAX, |(_, offset)| offset);
        (first_offset, name_of(key).to_owned())
    }

    /// Those whose names are `from` or later, in key order.
    fn by_name(&self, from: &str) -> BoxStream<'static, Entry> {
        let Network { catalog, trouble, .. } = &self.network;
        let after = from.char_indices().last().map(|(last, _)| self.key(&from[..last]));
        let (files, from) = (self.clone(), from.to_owned());
        let is_wanted = move |entry: &Entry| {
            let (directory, name) = directory_and_name(&entry.key);
            directory == files.directory
                && *name >= *from
                && files.pin.holds(&entry.key)
                && files.network.catalog.takes(entry)
        };
        let listed = catalog.pages_under(self.key(""), after, trouble).flat_map(stream::iter);
        listed.filter(move |entry| ready(is_wanted(entry))).boxed()
    }

    /// Every file in key order, with its first line.
    pub(super) fn headers(&self) -> BoxStream<'static, (Entry, Option<FileHeader>)> {
        let Network { catalog, trouble, .. } = self.network.clone();
        let read = move |entry: Entry| {
            let (catalog, trouble) = (Arc::clone(&catalog), Arc::clone(&trouble));
            async move {
                let header = persist(&trouble, || header_of(&catalog.bucket, &entry)).await;
                (entry, header)
            }
        };
        self.by_name("").map(read).buffered(CONCURRENT_HEADERS).boxed()
    }

    /// The sweep over the files from `from` on that are of one life of the topic. `None` if there are none.
    pub(super) async fn next_life(&self, from: &str) -> Option<Sweep> {
        let (mut listed, mut firsts, mut last) = (self.by_name(from), Vec::<Entry>::new(), None::<Rank>);
        let generation = |entry: &Entry| parse_name(name_of(&entry.key)).map(|(generation, _)| generation);
        let mut is_ordered = true;
        while let Some(entry) = listed.next().await {
            let rank = self.rank(&entry.key);
            is_ordered &= last.as_ref().is_none_or(|last| *last < rank);
            if firsts.last().is_none_or(|first| rank.0 < i64::MAX && generation(first) != generation(&entry)) {
                firsts.push(entry);
            }
            last = Some(rank);
        }
        let from = name_of(&firsts.first()?.key).to_owned();
        let to = firsts.get(self.generations_alike(&firsts).await).map(|first| name_of(&first.key).to_owned());
        Some(Sweep { from, to, is_ordered, begun: None, waiting: Vec::new() })
    }

    /// How many generations are of the first one's topic id. A life's generations are side by side, so few need be read.
    async fn generations_alike(&self, firsts: &[Entry]) -> usize {
        let Network { catalog, trouble, .. } = &self.network;
        let id = async |index: usize| {
            let header = persist(trouble, || header_of(&catalog.bucket, &firsts[index])).await;
            header.map(|header| header.topic_id)
        };
        if firsts.len() < 2 {
            return firsts.len();
        }
        let (first, mut alike, mut unlike) = (id(0).await, 1, firsts.len());
        let mut probe = unlike - 1;
        while alike < unlike {
            if first.is_none() || id(probe).await.is_none_or(|id| Some(id) == first) {
                alike = probe + 1;
            } else {
                unlike = probe;
            }
            probe = alike.midpoint(unlike);
        }
        alike
    }

    /// The sweep's files that it has not begun, by rank.
    pub(super) fn upcoming(&self, sweep: &Sweep) -> BoxStream<'static, Entry> {
        let (files, Sweep { from, to, begun, .. }) = (self.clone(), sweep.clone());
        let within = move |from: &str| {
            let to = to.clone();
            files.by_name(from).take_while(move |entry| ready(to.as_deref().is_none_or(|to| name_of(&entry.key) < to)))
        };
        if sweep.is_ordered {
            return within(&begun.map_or(from.clone(), |(_, name)| from.max(format!("{name}\0")))).boxed();
        }
        let files = self.clone();
        let next_lot = move |after: Option<Option<Rank>>| {
            let (files, mut listed) = (files.clone(), within(&from));
            async move {
                let (after, mut lot) = (after?, BTreeMap::new());
                while let Some(entry) = listed.next().await {
                    lot.extend(
                        Some(files.rank(&entry.key)).filter(|rank| Some(rank) > after.as_ref()).zip(Some(entry)),
                    );
                    if lot.len() > SORTED_AT_ONCE {
                        lot.pop_last();
                    }
                }
                let more = (lot.len() == SORTED_AT_ONCE).then(|| lot.keys().next_back().cloned());
                Some((stream::iter(lot.into_values()), more))
            }
        };
        stream::unfold(Some(begun), next_lot).flatten().boxed()
    }
}
