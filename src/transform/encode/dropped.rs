//! What was left out for want of a column, or of a finer one, so that each is told once.

use std::collections::BTreeSet;

use parking_lot::RwLock;

use crate::model::Notice;

/// An object may have data for keys.
const MOST_NAMES: usize = 64;
const LONGEST_NAME: usize = 100;

#[derive(Default)]
pub(in super::super) struct DroppedNames(RwLock<Names>);

#[derive(Default)]
struct Names {
    seen: BTreeSet<Vec<u8>>,
    untold: Vec<String>,
    /// Whether a time has been cut to its column's unit, and whether that has been told.
    cut_time: Option<bool>,
}

impl DroppedNames {
    pub(in super::super) fn note(&self, name: &[u8]) {
        let name = &name[..name.len().min(LONGEST_NAME)];
        let is_new = |names: &Names| names.seen.len() < MOST_NAMES && !names.seen.contains(name);
        if is_new(&self.0.read()) {
            let mut names = self.0.write();
            if names.seen.insert(name.to_owned()) {
                names.untold.push(format!("{:?}", String::from_utf8_lossy(name)));
            }
        }
    }

    pub(in super::super) fn note_cut_time(&self) {
        if self.0.read().cut_time.is_none() {
            self.0.write().cut_time.get_or_insert(false);
        }
    }

    pub(in super::super) fn take_notice(&self) -> Option<Notice> {
        if self.0.write().cut_time.as_mut().is_some_and(|is_told| !std::mem::replace(is_told, true)) {
            let message = "times are written to the microsecond, and some are finer: to keep all of them, give the sink's schema a timestamp(ns)";
            return Some(Notice::new("TimesTruncated", message));
        }
        let names = std::mem::take(&mut self.0.write().untold).join(", ");
        (!names.is_empty())
            .then(|| Notice::new("FieldsDropped", format!("these fields have no column, and are left out: {names}")))
    }
}
