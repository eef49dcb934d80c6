//! Carries out one sweep: it reads the files that overlap side by side, and hands out each record once.

use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;

use super::super::super::bucket::Entry;
use super::super::download::{Ended, Gauge};
use super::super::object::{CHUNK_BYTES, End, finish};
use super::super::pipe::{Chunk, Route};
use super::super::position::{OpenObject, Passed};
use super::super::reader::{Halt, Reader};
use super::files::{Files, name_of};
use super::merge::{Merge, Sweep};
use crate::format::envelope::FileHeader;
use crate::model::{Notice, Problem, ProblemReason, Record};
use crate::ports::{FrameError, RecordFramer};

/// Each takes a connection and a decompressor.
const MOST_OPEN_FILES: usize = 32;

/// What a file has next.
type Head = Result<Option<Record<'static>>, FrameError>;

struct OpenFile {
    entry: Entry,
    gauge: Arc<Gauge>,
    was_fetched_whole: bool,
    /// `None` if it cannot be opened, which its head then says.
    content: Option<(FileHeader, Box<dyn RecordFramer>)>,
    head: Head,
    /// How many records came before the head.
    records: u64,
    repeats: u64,
}

impl OpenFile {
    fn header(&self) -> Option<&FileHeader> {
        self.content.as_ref().map(|(header, _)| header)
    }

    fn record(&self) -> Option<&Record<'static>> {
        self.head.as_ref().ok()?.as_ref()
    }

    fn offset(&self) -> Option<i64> {
        self.record().map(|record| record.offset)
    }

    fn advance(&mut self) -> Head {
        self.records += 1;
        let next = self.content.as_mut().map_or(Ok(None), |(_, framer)| framer.next_record());
        std::mem::replace(&mut self.head, next)
    }

    fn pass_below(&mut self, Passed { partition, next }: &Passed) {
        if self.header().is_some_and(|header| Passed::key(header) == *partition) {
            while self.offset().is_some_and(|offset| offset < *next) {
                drop(self.advance());
            }
        }
    }

    /// Whether its next record repeats that of `other`. `None` unless they have one offset of one partition.
    fn repeats(&self, other: &Self) -> Option<bool> {
        let (record, theirs) = self.record().zip(other.record()).filter(|(own, theirs)| own.offset == theirs.offset)?;
        let (own, other) =
            self.header().zip(other.header()).filter(|(own, other)| Passed::key(own) == Passed::key(other))?;
        // A transform can make two things of one record, but leaves its time alone.
        let is_transformed = own.transformed || other.transformed;
        let is_alike =
            (&record.key, &record.headers, &record.payload) == (&theirs.key, &theirs.headers, &theirs.payload);
        Some(record.timestamp == theirs.timestamp && (is_transformed || is_alike))
    }
}

/// The open files are in the order of their names, so that a sweep takes the same steps wherever it is resumed.
struct Pass<'a> {
    reader: &'a mut Reader,
    files: &'a Files,
    open: Vec<OpenFile>,
}

impl Reader {
    /// Carries out the position's present sweep, to its end.
    pub(super) fn sweep(&mut self, files: &Files) -> Result<(), Halt> {
        Pass { reader: self, files, open: Vec::new() }.run()
    }
}

impl Pass<'_> {
    fn merge(&mut self) -> &mut Merge {
        self.reader.position.merge.get_or_insert_default()
    }

    fn sweep(&mut self) -> &mut Sweep {
        self.merge().sweeps.last_mut().expect("a pass is made only for a sweep")
    }

    fn run(mut self) -> Result<(), Halt> {
        self.resume()?;
        let files = self.files;
        let listed = files.upcoming(self.sweep());
        let (mut upcoming, mut next) = (self.reader.prefetching(listed).fuse(), None);
        loop {
            if let Some(index) = self.open.iter().position(|file| file.record().is_none()) {
                let chunk = self.lead(index);
                self.settle(index, chunk)?;
                continue;
            }
            while next.as_ref().is_none_or(|(entry, _): &(Entry, _)| self.is_deferred(&entry.key)) {
                next = self.reader.network.wait(upcoming.next())?.transpose().map_err(|_| Ended)?;
                if next.is_none() {
                    break;
                }
            }
            let next_start = next.as_ref().map_or(i64::MAX, |(entry, _)| files.rank(&entry.key).0);
            let lowest = (0..self.open.len()).min_by_key(|index| self.open[*index].offset());
            match (lowest.filter(|index| self.open[*index].offset() < Some(next_start)), &mut next) {
                (Some(index), _) => self.read_on(index, next_start)?,
                (None, next @ Some(_)) => next.take().map_or(Ok(()), |(entry, bytes)| self.begin(entry, bytes))?,
                (None, None) => break,
            }
        }
        self.merge().sweeps.pop();
        if !self.merge().sweeps.is_empty() {
            // The next one goes over the same offsets again.
            let passed = self.reader.position.passed.take();
            self.merge().swept.extend(passed);
        }
        Ok(())
    }

    fn is_deferred(&mut self, key: &str) -> bool {
        self.sweep().to.as_deref().is_some_and(|to| name_of(key) >= to)
    }

    /// Opens again the files that the position names.
    fn resume(&mut self) -> Result<(), Halt> {
        let leading = self.reader.position.open.clone();
        let passed = self.reader.position.passed.clone().filter(|_| leading.is_some());
        let mut unopened = self.sweep().waiting.clone();
        unopened.extend(leading.clone());
        while let Some(known) = unopened.pop() {
            let is_same = |now: &Entry| known.records == 0 || now.has_etag(&known.etag);
            match self.reader.network.head(&known.key)? {
                Some(entry) if is_same(&entry) => {
                    let mut file = self.open_file(entry, None);
                    while file.records < known.records
                        && file.head.as_ref().map_or_else(FrameError::spares_the_rest, Option::is_some)
                    {
                        drop(file.advance());
                    }
                    if let Some(passed) = passed.as_ref().filter(|_| Some(&known) != leading.as_ref()) {
                        file.pass_below(passed);
                    }
                    self.insert(file);
                }
                now => {
                    self.note_open(None);
                    self.sweep().waiting.extend(unopened.clone());
                    self.reader.position.open = Some(known);
                    self.reader.abandon(now.clone(), if now.is_some() { "was replaced" } else { "was deleted" })?;
                }
            }
        }
        Ok(())
    }

    fn open_file(&mut self, entry: Entry, prefetched: Option<Bytes>) -> OpenFile {
        let (gauge, was_fetched_whole) = (Arc::new(Gauge::default()), prefetched.is_some());
        let (content, head) = match self.reader.framer(&entry, prefetched, &gauge) {
            Ok((header, mut framer)) => match header.and_then(|header| self.reader.at_pinned_time(header)) {
                Some(header) => {
                    let head = framer.next_record();
                    (Some((header, framer)), head)
                }
                None => (None, Ok(None)),
            },
            Err(error) => (None, Err(error.for_the_file())),
        };
        OpenFile { entry, gauge, was_fetched_whole, content, head, records: 0, repeats: 0 }
    }

    fn insert(&mut self, mut file: OpenFile) {
        if let Some(floor) = &self.merge().floor {
            file.pass_below(floor);
        }
        self.open.insert(self.open.partition_point(|other| other.entry.key < file.entry.key), file);
    }

    fn begin(&mut self, entry: Entry, prefetched: Option<Bytes>) -> Result<(), Halt> {
        if self.open.len() == MOST_OPEN_FILES {
            let message =
                format!("over {MOST_OPEN_FILES} files have the offsets of {}: leave some out with exclude", entry.key);
            *self.reader.network.trouble.lock() = Some(Problem::new(ProblemReason::InvalidSpec, message));
            return Err(Halt::Ended);
        }
        let file = self.open_file(entry, prefetched);
        self.sweep().begun = Some(self.files.rank(&file.entry.key));
        self.insert(file);
        Ok(())
    }

    fn marked(&self, file: &OpenFile) -> OpenObject {
        let (Entry { key, etag, .. }, framing) = (file.entry.clone(), self.reader.reading.framing_id.clone());
        OpenObject { key, etag, records: file.records, framing }
    }

    /// Has the position name the open files, with the one at `leading` as its own.
    fn note_open(&mut self, leading: Option<usize>) {
        let mut open: Vec<OpenObject> = self.open.iter().map(|file| self.marked(file)).collect();
        self.reader.position.open = leading.map(|index| open.remove(index));
        self.sweep().waiting = open;
    }

    /// Begins a chunk of that file's.
    fn lead(&mut self, index: usize) -> Chunk {
        self.note_open(Some(index));
        if let Some(route) = self.open[index].header().map(Route::of).filter(|route| *route != *self.reader.route) {
            self.reader.route = Arc::new(route);
        }
        Chunk::new(&self.reader.route, &self.reader.position)
    }

    /// Hands out a file's records while they are the lowest, and below the next file's first.
    fn read_on(&mut self, index: usize, next_start: i64) -> Result<(), Halt> {
        let is_unlike = |file: &OpenFile| file.repeats(&self.open[index]) == Some(false);
        if let Some(first) = self.open.iter().position(is_unlike) {
            let later = self.open.split_off(first);
            let waiting = later.iter().map(|file| self.marked(file)).collect();
            self.merge().defer(name_of(&later[0].entry.key), waiting);
            return Ok(());
        }
        let mut chunk = self.lead(index);
        while self.is_next(index, next_start) && chunk.bytes < CHUNK_BYTES {
            let (to_leader, later) = self.open.split_at_mut(index + 1);
            let leader = &mut to_leader[index];
            for file in later.iter_mut().filter(|file| file.repeats(leader).is_some()) {
                file.repeats += 1;
                drop(file.advance());
            }
            if let Ok(Some(record)) = leader.advance() {
                self.reader.admit(record, leader.header(), &mut chunk);
            }
        }
        self.note_open(Some(index));
        match self.open.iter().position(|file| file.record().is_none()) {
            Some(ended) if ended == index => self.settle(index, chunk),
            _ => self.reader.send(chunk, &self.open[index].gauge),
        }
    }

    /// Whether that file has the record that is to be handed out next.
    fn is_next(&self, index: usize, next_start: i64) -> bool {
        let leader = &self.open[index];
        let Some(offset) = leader.offset().filter(|offset| *offset < next_start) else { return false };
        self.open.iter().enumerate().filter(|(other, _)| *other != index).all(|(other, file)| {
            file.offset().is_some_and(|theirs| (offset, index) < (theirs, other)) && file.repeats(leader) != Some(false)
        })
    }

    /// Deals with the leading file's end or error, after the records in `chunk`.
    fn settle(&mut self, index: usize, chunk: Chunk) -> Result<(), Halt> {
        let OpenFile { entry, gauge, was_fetched_whole, content, head, .. } = &self.open[index];
        let end = match head {
            Err(error) => {
                self.reader.send(chunk, gauge)?;
                self.reader.fail(entry, gauge, error)?
            }
            // It is of another life of the topic.
            Ok(_) if content.is_none() => {
                self.reader.step(None, |position| finish(position, entry))?;
                Some(End::Done)
            }
            Ok(_) => Some(self.reader.conclude(entry, *was_fetched_whole, chunk, gauge)?),
        };
        let Some(end) = end else {
            drop(self.open[index].advance());
            return Ok(());
        };
        let OpenFile { entry, records, repeats, .. } = self.open.remove(index);
        if repeats > 0 {
            let message =
                format!("{repeats} records of object {} were left out, since an earlier file has them too", entry.key);
            self.reader.pipe.state.lock().notices.push(Notice::new("OverlapDropped", message));
        }
        if let End::Changed = end {
            match self.reader.network.settled(&entry.key)? {
                now if records > 0 => {
                    self.reader.abandon(now.clone(), if now.is_some() { "was replaced" } else { "was deleted" })?
                }
                // Nothing of it was read, so what is there now is simply the file.
                Some(now) if now.size > 0 => {
                    let file = self.open_file(now, None);
                    self.insert(file);
                }
                _ => {}
            }
        }
        self.note_open(None);
        Ok(())
    }
}
