//! Where one source partition's records lie in the target. No I/O.
//!
//! A source offset translates to the first place in the target that has it or any later one. So all that lies before that
//! place has been seen, even if a rewind has written some records twice.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::super::super::native::records::{put_varint, read_varint};
use super::acks::Written;
use super::runs::{self, Run};

/// A head has the second only if its source was truncated.
const VERSIONS: [i64; 2] = [1, 2];
/// Past this many, the oldest two count as one.
const BRANCHES_KEPT: usize = 8;
/// Each commit writes the runs that are not yet in a page, so a page is small.
const PAGE_RUNS: usize = 128;
/// A page's key, and its place in memory.
const PAGE_OVERHEAD_BYTES: usize = 64;

/// Encoded runs, by the source offset of the first.
pub(super) type Pages = BTreeMap<i64, Arc<[u8]>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct OffsetMap {
    pub(super) source_id: String,
    /// Empty until the target has been seen.
    pub(super) target_id: String,
    /// How often the target has lost records and given their offsets to others.
    pub(super) truncations: i64,
    /// Oldest first.
    branches: Vec<Branch>,
    /// The mirror's committed position, if the map has kept up with it.
    pub(super) through: Option<i64>,
    /// One past the highest source offset in any run.
    high: i64,
    /// One past the last record in the target, or else some place before that.
    end: i64,
    pub(super) is_end_exact: bool,
    /// One past the last record that a rewind has written behind a later one.
    replayed: i64,
    pages: Arc<Pages>,
    page_bytes: usize,
    tail: Vec<Run>,
}

/// A truncation of the source. From there on, an offset may mean a record of the old log or of the new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Branch {
    /// Counts them from 1.
    number: i64,
    /// The first offset that was read again.
    source: i64,
    /// Nothing of the new log lies before this.
    target: i64,
}

/// Where a source offset leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) offset: i64,
    pub(super) fit: Fit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fit {
    Exact,
    /// The mirror has not committed that far.
    Ahead,
    /// The map does not have the offset, or no longer.
    Unmapped,
    /// Exact, but records that came before it come again after it.
    BeforeReplay,
    /// The offset may be one of a log that has been cut off since.
    Truncated,
    /// Records from both sides are mixed, in another order on each.
    Interleaved,
}

impl OffsetMap {
    pub(super) fn new(source_id: &str) -> Self {
        Self { source_id: source_id.to_owned(), ..Self::default() }
    }

    pub(super) fn translate(&self, offset: i64) -> Place {
        let first = self.pages.range(..=offset).next_back().map_or(0, |(first, _)| *first);
        let paged = self.pages.range(first..).flat_map(|(_, page)| runs::decode(page).unwrap_or_default());
        let (offset, fit) = match paged.chain(self.tail.iter().copied()).find(|run| run.source_end() > offset) {
            Some(run) if run.is_blurred => (run.target, Fit::Unmapped),
            Some(run) => (run.target + (offset - run.source).max(0), Fit::Exact),
            None if !self.is_end_exact => (self.end, Fit::Unmapped),
            None => (self.end, if Some(offset) > self.through { Fit::Ahead } else { Fit::Exact }),
        };
        Place { offset, fit: if fit == Fit::Exact && offset < self.replayed { Fit::BeforeReplay } else { fit } }
    }

    /// The runs from the last page on whose first source and target are `early`, or else all.
    fn runs_from(&self, is_early: impl Fn((i64, i64)) -> bool) -> impl Iterator<Item = Run> {
        let first = self.pages.iter().rfind(|(_, page)| runs::start_of(page).is_some_and(&is_early));
        let pages = self.pages.range(first.map_or(0, |(first, _)| *first)..);
        pages.flat_map(|(_, page)| runs::decode(page).unwrap_or_default()).chain(self.tail.iter().copied())
    }

    /// The first source offset whose record may lie at this offset of the target or after it. Those before `oldest` are gone.
    pub(super) fn translate_back(&self, offset: i64, oldest: i64) -> Place {
        // What was written after a rewind or a truncation may be any record, and new to a reader.
        if offset < self.replayed {
            return Place { offset: 0, fit: Fit::Unmapped };
        }
        let mut runs = self.runs_from(|(_, target)| target < offset).peekable();
        let mut place = Place { offset: self.through.unwrap_or(0), fit: Fit::Exact };
        while let Some(run) = runs.next() {
            // Where a blurred run ends is known only from what follows it.
            let last_end = if self.is_end_exact { self.end } else { i64::MAX };
            let end = if run.is_blurred { runs.peek().map_or(last_end, |next| next.target) } else { run.target_end() };
            if end > offset && run.source_end() > oldest {
                place = match run.is_blurred {
                    true => Place { offset: run.source.min(place.offset), fit: Fit::Unmapped },
                    false => {
                        Place { offset: (run.source + (offset - run.target).max(0)).min(place.offset), fit: Fit::Exact }
                    }
                };
                break;
            }
        }
        place
    }

    /// Whether any record at this source offset or after it has been written.
    pub(super) fn reaches(&self, offset: i64) -> bool {
        offset < self.high
    }

    /// Where the last record before this source offset lies in the target.
    pub(super) fn target_before(&self, offset: i64) -> Option<i64> {
        let last = self.runs_from(|(source, _)| source < offset).take_while(|run| run.source < offset).last();
        last.filter(|run| !run.is_blurred).map(|run| run.target + run.count.min(offset - run.source) - 1)
    }

    /// The source offset of the last record before this offset of the target.
    pub(super) fn source_before(&self, offset: i64) -> Option<i64> {
        let last = self.runs_from(|(_, target)| target < offset).take_while(|run| run.target < offset).last();
        last.filter(|run| !run.is_blurred).map(|run| run.source + run.count.min(offset - run.target) - 1)
    }

    /// How many truncations of the source the mirror has met.
    pub(super) fn branch_count(&self) -> i64 {
        self.branches.last().map_or(0, |last| last.number)
    }

    /// The furthest place for a group whose `offset` is known to be younger than only the first `known` truncations.
    pub(super) fn limit(&self, offset: i64, known: i64) -> Option<i64> {
        let passed = self.branches.iter().filter(|branch| branch.number > known && branch.source < offset);
        passed.map(|branch| branch.target).min()
    }

    /// Records before `position` may have been written that the map has not heard of.
    pub(super) fn lose_track(&mut self, position: i64) {
        if position > self.high {
            self.push(Run { source: self.high, target: self.end, count: position - self.high, is_blurred: true });
        }
        (self.through, self.is_end_exact) = (Some(position), false);
    }

    /// Call before [`advance`](Self::advance), unless the mirror was rewound. Having gone back all the same, it has met a
    /// truncated source, and a group that stands where the log used to end has not seen what takes those offsets next.
    pub(super) fn notice_truncation(&mut self, written: Option<&Written>, position: i64) {
        let start = written.and_then(|written| written.runs.first()).map_or(position, |run| run.source);
        if let Some(through) = self.through.filter(|through| start < *through) {
            self.branches.push(Branch {
                number: self.branch_count().saturating_add(1),
                source: start,
                target: self.end,
            });
            if self.branches.len() > BRANCHES_KEPT {
                let (oldest, next) = (self.branches.remove(0), &mut self.branches[0]);
                (next.source, next.target) = (next.source.min(oldest.source), oldest.target);
            }
            self.lose_track(through.max(self.high).saturating_add(1));
        }
    }

    /// The target no longer has the records where the map says. What was read up to `position` may be anywhere in it.
    pub(super) fn forget(&mut self, position: i64) {
        let position = position.max(self.high);
        let target_id = std::mem::take(&mut self.target_id);
        let branches = self.branches.iter().map(|branch| Branch { target: 0, ..*branch }).collect();
        *self = Self { target_id, branches, truncations: self.truncations, ..Self::new(&self.source_id) };
        self.lose_track(position);
    }

    /// Adds a transaction's records, which have brought the mirror to `position`.
    pub(super) fn advance(&mut self, written: Option<&Written>, position: i64) {
        let first = written.and_then(|written| written.runs.first());
        let start = first.map_or(position, |run| run.source);
        match self.through {
            None => self.lose_track(start),
            Some(_) if first.is_some_and(|run| run.target < self.end) => {
                self.truncations = self.truncations.wrapping_add(1);
                self.forget(start);
            }
            Some(_) => {}
        }
        if let Some(written) = written {
            for run in &written.runs {
                let repeated = (self.high - run.source).clamp(0, run.count);
                if repeated > 0 {
                    self.replayed = run.target + repeated;
                }
                if repeated < run.count {
                    self.push(Run::exact(run.source + repeated, run.target + repeated, run.count - repeated));
                }
            }
            (self.end, self.is_end_exact) = (written.end, true);
        }
        self.through = Some(position);
    }

    /// The target ends here, and has nothing that the map's position does not cover.
    pub(super) fn learn_end(&mut self, end: i64) {
        if self.through.is_some() {
            (self.end, self.is_end_exact) = (self.end.max(end), true);
        }
    }

    fn push(&mut self, run: Run) {
        self.high = run.source_end();
        if self.tail.last_mut().is_some_and(|last| last.absorb(&run)) {
            return;
        }
        if self.tail.len() >= PAGE_RUNS {
            let full = std::mem::take(&mut self.tail);
            self.store(&full);
        }
        self.tail.push(run);
    }

    fn store(&mut self, runs: &[Run]) {
        let (Some(first), mut page) = (runs.first(), Vec::new()) else { return };
        runs::encode(runs, &mut page);
        self.page_bytes += page.len() + PAGE_OVERHEAD_BYTES;
        Arc::make_mut(&mut self.pages).insert(first.source, page.into());
    }

    fn take_oldest(&mut self) -> Vec<Run> {
        let Some((_, page)) = Arc::make_mut(&mut self.pages).pop_first() else { return Vec::new() };
        self.page_bytes -= page.len() + PAGE_OVERHEAD_BYTES;
        runs::decode(&page).unwrap_or_default()
    }

    pub(super) fn pages(&self) -> &Arc<Pages> {
        &self.pages
    }

    pub(super) fn page_bytes(&self) -> usize {
        self.page_bytes
    }

    /// Makes the second page one blurred run of the first, which so spreads its runs evenly over all the older history.
    pub(super) fn shrink(&mut self) {
        let (mut oldest, next) = (self.take_oldest(), self.take_oldest());
        oldest.extend(next.first().zip(next.last()).map(|(first, last)| first.blurred_through(last)));
        let span = |index: &usize| oldest[*index].source_end() - oldest[index - 1].source;
        if let Some(index) = (1..oldest.len()).min_by_key(span).filter(|_| oldest.len() > PAGE_RUNS) {
            let second = oldest.remove(index);
            oldest[index - 1] = oldest[index - 1].blurred_through(&second);
        }
        self.store(&oldest);
    }

    /// All but the pages.
    pub(super) fn head(&self) -> Vec<u8> {
        let mut head = Vec::new();
        put_varint(&mut head, VERSIONS[usize::from(!self.branches.is_empty())]);
        for id in [&self.source_id, &self.target_id] {
            put_varint(&mut head, id.len() as i64);
            head.extend_from_slice(id.as_bytes());
        }
        let (through, pages) = (self.through.unwrap_or(-1), self.pages.len() as i64);
        for number in [self.truncations, through, self.end, self.is_end_exact.into(), self.replayed, pages] {
            put_varint(&mut head, number);
        }
        if !self.branches.is_empty() {
            let numbers = self.branches.iter().flat_map(|branch| [branch.number, branch.source, branch.target]);
            [self.branches.len() as i64].into_iter().chain(numbers).for_each(|number| put_varint(&mut head, number));
        }
        runs::encode(&self.tail, &mut head);
        head
    }

    /// `None` if it is damaged, lacks a page, or is from a later release.
    pub(super) fn open(mut head: &[u8], pages: Pages) -> Option<Self> {
        let version = read_varint(&mut head).filter(|version| VERSIONS.contains(version))?;
        let mut text = || {
            let length = usize::try_from(read_varint(&mut head)?).ok()?;
            String::from_utf8(head.split_off(..length)?.to_vec()).ok()
        };
        let (source_id, target_id) = (text()?, text()?);
        let [truncations, through, end, is_end_exact, replayed, page_count] = [(); 6].map(|()| read_varint(&mut head));
        let branch_count = if version == VERSIONS[0] { 0 } else { read_varint(&mut head)? };
        let mut branch = || {
            let [number, source, target] = [(); 3].map(|()| read_varint(&mut head));
            Some(Branch { number: number?, source: source?, target: target? })
        };
        let branches = (0..branch_count).map(|_| branch()).collect::<Option<_>>()?;
        let (tail, end, mut reached) = (runs::decode(head)?, end?, (0, 0));
        let mut follows = |runs: &[Run]| {
            runs.iter().all(|run| {
                let (source, target) = std::mem::replace(&mut reached, (run.source_end(), run.target_end()));
                run.source >= source && run.target >= target
            })
        };
        let is_sound = pages.iter().all(|(first, page)| {
            runs::decode(page)
                .is_some_and(|runs| runs.first().is_some_and(|run| run.source == *first) && follows(&runs))
        });
        (is_sound && follows(&tail) && reached.1 <= end && page_count? == pages.len() as i64).then_some(Self {
            source_id,
            target_id,
            truncations: truncations?,
            branches,
            through: through.filter(|through| *through >= 0),
            high: reached.0,
            end,
            is_end_exact: is_end_exact? == 1,
            replayed: replayed?,
            page_bytes: pages.values().map(|page| page.len() + PAGE_OVERHEAD_BYTES).sum(),
            pages: Arc::new(pages),
            tail,
        })
    }
}
