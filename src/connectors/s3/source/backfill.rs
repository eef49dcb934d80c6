//! The plan of a bounded source: each object once, in key order.

use std::sync::Arc;

use super::lister::{Audit, Seat, Window};
use super::position::{Position, Tally};
use super::reader::{Halt, Reader};
use crate::model::{IncidentReason, Skip, Skipped};

impl Reader {
    pub(super) fn backfill(&mut self) -> Result<(), Halt> {
        let seat = self.seat(self.slices());
        // A listing may be hours old by the time that it has been read, so it is repeated until it has nothing new.
        let adopted = loop {
            let cursor = self.position.cursor.clone();
            self.read_listing(&seat)?;
            let has_read = self.position.cursor != cursor;
            if self.reading.verifies {
                let audit = self.answer(seat.audit(self.position.cursor.clone(), self.position.has_further_legs()))?;
                if !(audit.has_more && has_read) {
                    break self.verify(audit)?;
                }
            } else if !has_read {
                break None;
            }
        };
        drop(seat);
        self.step(adopted, Position::end_leg)
    }

    /// Reads the open object, and those after the cursor.
    fn read_listing(&mut self, seat: &Seat) -> Result<(), Halt> {
        let mut after = self.position.cursor.clone();
        loop {
            let Window { mut entries, reached } = self.window(seat, after)?;
            // Only now, so that the other shards do not wait for it before their first window.
            if let Some(open) = self.position.open.clone() {
                self.in_turn(|reader| reader.resume(&open))?;
            }
            entries.retain(|entry| Some(&entry.key) > self.position.cursor.as_ref());
            self.read_each(entries, Self::read)?;
            if reached.is_none() {
                return Ok(());
            }
            after = reached;
        }
    }

    /// Compares the objects that are behind the cursor now with those that were read.
    fn verify(&mut self, Audit { tallies, newest, .. }: Audit) -> Result<Option<Skip>, Halt> {
        let counted = self.tallies();
        if tallies == counted {
            return Ok(None);
        }
        let (read, found): (Tally, Tally) = (counted.values().sum(), tallies.values().sum());
        let newest: Vec<String> = newest.into_iter().rev().map(|(_, key)| key).collect();
        let message = format!(
            "objects were added, replaced or removed after their place in the listing was passed: {} were read, and there are now {}. Written most recently: {}",
            read.objects,
            found.objects,
            newest.join(", "),
        );
        // Legs of which nothing was read have one digest.
        let leg = self.position.sliced.as_ref().and_then(|sliced| sliced.own.first()).map(|slice| format!("/{slice}"));
        let skip = self.raise(
            IncidentReason::SourceChanged,
            &(read.digest + &leg.unwrap_or_default()),
            message,
            Skipped::default(),
        )?;
        self.position.done = match self.position.sliced.as_mut().map(Arc::make_mut) {
            Some(sliced) => {
                sliced.tallies.retain(|slice, _| !sliced.own.contains(slice));
                sliced.tallies.extend(tallies);
                sliced.tallies.values().sum()
            }
            None => found,
        };
        Ok(Some(skip))
    }
}
