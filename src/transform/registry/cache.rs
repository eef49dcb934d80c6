//! What is known of each id, and the schemas behind them, in bounded memory. No I/O.

use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;

use crate::model::Problem;
use crate::model::SchemaId;

const MOST_IDS: NonZeroUsize = NonZeroUsize::new(50_000).unwrap();
const RETRY: Duration = Duration::from_secs(1);
/// For how long the registry is believed when it has no such schema, or a useless one.
const REFUSAL_LASTS: Duration = Duration::from_secs(30);

/// An id, and the number of the stream that has it, since each subject may be in a context of its own.
pub(super) type Key = (SchemaId, usize);

/// Stands for a schema's text and those of its references. Topics that share a schema share its memory.
pub(super) type Digest = [u8; 32];

pub(super) enum Entry {
    /// It is being looked up, and this is why the last try failed.
    Asked(Option<Problem>),
    Failed(Problem, Instant),
    Known(Digest),
    /// The registry has no such id, or else a schema that cannot be used, for this reason.
    Refused(Option<Problem>, Instant),
}

pub(super) enum Found<S> {
    Schema(Arc<S>),
    Absent,
    Pending(Option<Problem>),
    /// As `Pending`, and the caller is to look it up.
    Unasked(Option<Problem>),
}

pub(super) struct Cache<S, K = Key> {
    entries: LruCache<K, Entry>,
    schemas: LruCache<Digest, (Arc<S>, usize)>,
    bytes: usize,
    most_bytes: usize,
}

impl<S, K: Hash + Eq> Cache<S, K> {
    pub(super) fn new(most_bytes: usize) -> Self {
        Self { entries: LruCache::sparse(MOST_IDS), schemas: LruCache::unbounded(), bytes: 0, most_bytes }
    }

    pub(super) fn find(&mut self, key: K) -> Found<S> {
        let problem = match self.entries.get(&key) {
            Some(Entry::Known(digest)) if let Some((schema, _)) = self.schemas.get(digest) => {
                return Found::Schema(Arc::clone(schema));
            }
            Some(Entry::Asked(problem)) => return Found::Pending(problem.clone()),
            Some(Entry::Failed(problem, at)) if at.elapsed() < RETRY => return Found::Pending(Some(problem.clone())),
            Some(Entry::Refused(problem, at)) if at.elapsed() < REFUSAL_LASTS => {
                return problem.clone().map_or(Found::Absent, |problem| Found::Pending(Some(problem)));
            }
            Some(Entry::Failed(problem, _)) => Some(problem.clone()),
            Some(Entry::Refused(problem, _)) => problem.clone(),
            Some(Entry::Known(_)) | None => None,
        };
        self.note(key, Entry::Asked(problem.clone()));
        Found::Unasked(problem)
    }

    pub(super) fn forget(&mut self, key: &K) {
        self.entries.pop(key);
    }

    pub(super) fn note(&mut self, key: K, entry: Entry) {
        self.entries.put(key, entry);
    }

    pub(super) fn has(&mut self, digest: &Digest) -> bool {
        self.schemas.get(digest).is_some()
    }

    /// The newest stays, however large it is.
    pub(super) fn keep(&mut self, digest: Digest, schema: S, bytes: usize) {
        self.bytes -= self.schemas.pop(&digest).map_or(0, |(_, bytes)| bytes);
        while self.bytes + bytes > self.most_bytes
            && let Some((_, (_, freed))) = self.schemas.pop_lru()
        {
            self.bytes -= freed;
        }
        self.schemas.put(digest, (Arc::new(schema), bytes));
        self.bytes += bytes;
    }
}
