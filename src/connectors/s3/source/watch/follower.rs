//! One shard's reading thread under `watch`: it waits for a listing, reads what is new in it, and waits again.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::super::download::Ended;
use super::super::lister::Window;
use super::super::position::{POSITION_KEY, Position};
use super::super::reader::{Halt, Reader};
use super::journal::Journal;
use super::ledger::{Ledger, Sighting};
use super::scan::{Findings, Waiters};
use super::{Bookmark, NO_LEDGER, Watched};
use crate::model::{Incident, IncidentReason, Notice, Skipped, Slice};
use crate::ports::Segments;

/// What a shard starts from.
pub(in super::super) struct Start {
    pub(super) waiters: Arc<Waiters>,
    pub(super) bookmark: Option<Bookmark>,
    pub(super) segments: Segments,
}

impl Start {
    pub(in super::super) fn follow(self, reader: &mut Reader) -> Result<(), Halt> {
        let unreadable = |occasion: &str, message: String| {
            let incident =
                reader.remedies.incident(reader.shard, IncidentReason::CheckpointUnreadable, occasion, message);
            Halt::Incident(Incident { position_key: Some(POSITION_KEY.to_owned()), ..incident })
        };
        let Bookmark { ledger: names, next } = self.bookmark.ok_or_else(|| unreadable("ledger", NO_LEDGER.into()))?;
        let (journal, mut ledger) =
            Journal::open(names, self.segments).map_err(|damage| unreadable(&damage.name, damage.to_string()))?;
        ledger.slicing = reader.position.sliced.as_ref().map(|sliced| sliced.slicing);
        reader.pipe.state.lock().watched = Some(Watched::new(journal));
        let mut follower =
            Follower { slices: reader.map.slices_of(reader.shard), reader, ledger: Arc::new(Mutex::new(ledger)) };
        follower.resume(next)?;
        while follower.reader.position.has_further_legs() {
            follower.reader.step(None, Position::join_leg)?;
            follower.resume(None)?;
        }
        let mut listing = self.waiters.join(follower.slices.clone(), &follower.ledger);
        self.waiters.bell.notify_one();
        loop {
            let findings = follower.reader.network.wait(listing)?.map_err(|_| Ended)?;
            follower.compare(&findings)?;
            follower.read_new(findings)?;
            listing = self.waiters.join(follower.slices.clone(), &follower.ledger);
        }
    }
}

struct Follower<'a> {
    reader: &'a mut Reader,
    slices: BTreeSet<Slice>,
    ledger: Arc<Mutex<Ledger>>,
}

impl Follower<'_> {
    fn resume(&mut self, next: Option<String>) -> Result<(), Halt> {
        let open = self.reader.position.open.clone();
        let next = next.map(|key| self.reader.network.head(&key)).transpose()?.flatten().filter(|entry| entry.size > 0);
        if open.is_none() && next.is_none() {
            return Ok(());
        }
        self.expect((1, 0), false);
        let read = |reader: &mut Reader| match (open, next) {
            (Some(open), _) => reader.resume(&open),
            (None, next) => next.map_or(Ok(()), |entry| reader.read(entry, None)),
        };
        self.reader.in_turn(|reader| finish(&self.ledger, reader, read))
    }

    /// Brings the ledger into line with a listing.
    fn compare(&mut self, Findings { replaced, suspects, .. }: &Findings) -> Result<(), Halt> {
        let offset = self.reader.position.offset;
        let raise = || {
            let message = match replaced.len() {
                1 => format!("object {} was replaced after it had been read", suspects.join(", ")),
                count => {
                    format!("{count} objects were replaced after they had been read, first {}", suspects.join(", "))
                }
            };
            // The id does not depend on the objects, or a Skip could not keep up with one that is replaced often.
            self.reader.raise(IncidentReason::SourceChanged, &format!("replaced/{offset}"), message, Skipped::default())
        };
        let skip = (!replaced.is_empty()).then(raise).transpose()?;
        let Some(change) = self.ledger.lock().end_listing(replaced) else { return Ok(()) };
        if let Some(watched) = &mut self.reader.pipe.state.lock().watched {
            watched.journal.expect(offset + 1, change);
        }
        self.reader.step(skip, |_| {})
    }

    fn read_new(&mut self, Findings { new_objects, new_bytes, kept, last, .. }: Findings) -> Result<(), Halt> {
        self.expect((new_objects, new_bytes), true);
        let rest = last.map(|last| (self.reader.seat(self.slices.clone()), last));
        let mut window = Window { reached: kept.last().map(|entry| entry.key.clone()), entries: kept };
        // No more than the listing had, so that the ledger stays within the limit.
        let mut unread = new_objects as usize;
        let (mut gone, mut first_gone) = (0_u64, None);
        loop {
            window.entries.truncate(unread);
            unread -= window.entries.len();
            self.reader.read_each(window.entries, |reader, entry, bytes| {
                let (key, offset) = (entry.key.clone(), reader.position.offset);
                finish(&self.ledger, reader, |reader| reader.read(entry, bytes))?;
                if reader.position.offset == offset {
                    gone += 1;
                    first_gone.get_or_insert(key);
                }
                Ok(())
            })?;
            let has_more =
                |(_, last): &&(_, String)| unread > 0 && window.reached.as_ref().is_some_and(|reached| reached < last);
            let Some((seat, last)) = rest.as_ref().filter(has_more) else { break };
            window = self.reader.window(seat, window.reached)?;
            let ledger = &mut *self.ledger.lock();
            window.entries.retain(|entry| {
                entry.key <= *last && ledger.sight(ledger.mark_of(&entry.key, &entry.etag)) == Sighting::New
            });
        }
        if let Some(key) = first_gone {
            let message = format!("{gone} listed objects were deleted before they could be read, first {key}");
            self.reader.pipe.state.lock().notices.push(Notice::new("ObjectsGone", message));
        }
        self.expect((0, 0), true);
        Ok(())
    }

    /// Says how much is still to be read. Only a listing says that it is all.
    fn expect(&self, (objects, bytes): (u64, u64), is_whole: bool) {
        let (state, done) = (&mut *self.reader.pipe.state.lock(), &self.reader.position.done);
        if let Some(watched) = &mut state.watched {
            watched.aim(
                &state.latest,
                done.objects.saturating_add(objects),
                done.bytes.saturating_add(bytes),
                is_whole,
            );
        }
    }
}

/// Reads one object, and enters it in the ledger if it was finished.
fn finish(
    ledger: &Mutex<Ledger>,
    reader: &mut Reader,
    read: impl FnOnce(&mut Reader) -> Result<(), Halt>,
) -> Result<(), Halt> {
    let before = reader.position.done.objects;
    read(reader)?;
    if let Some(mark) = super::finished(before, &reader.position) {
        ledger.lock().enter(mark);
    }
    Ok(())
}
