//! Gathers one row's values that fit no column, as a JSON object in which each has the place that it had in the record.

use std::cell::{Cell, RefCell};

use crate::format::push_json_string;

#[derive(Default)]
pub(in super::super) struct Rescue {
    /// An object's members, each followed by a comma.
    members: RefCell<Vec<u8>>,
    count: Cell<u32>,
}

/// How far a [`Rescue`] had got.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    bytes: usize,
    count: u32,
}

impl Rescue {
    #[inline]
    pub(super) fn progress(&self) -> Progress {
        Progress { bytes: self.members.borrow().len(), count: self.count.get() }
    }

    pub(super) fn keep(&self, name: &str, json: &[u8]) {
        let mut members = self.members.borrow_mut();
        push_json_string(&mut members, name);
        members.extend([b":", json, b","].concat());
        self.count.set(self.count.get().saturating_add(1));
    }

    pub(super) fn forget_since(&self, earlier: Progress) {
        self.members.borrow_mut().truncate(earlier.bytes);
        self.count.set(earlier.count);
    }

    /// Puts what has been kept since then, if anything has, in an object under this name.
    #[inline]
    pub(super) fn enclose_since(&self, earlier: Progress, name: impl ToString) {
        if self.count.get() > earlier.count {
            let (count, inner) = (self.count.get(), self.members.borrow_mut().split_off(earlier.bytes));
            self.keep(&name.to_string(), &object_of(&inner));
            self.count.set(count);
        }
    }

    /// The object and the number of values in it, unless there are none.
    pub(super) fn finish(self) -> Option<(Vec<u8>, u32)> {
        (self.count.get() > 0).then(|| (object_of(&self.members.borrow()), self.count.get()))
    }
}

fn object_of(members: &[u8]) -> Vec<u8> {
    [b"{", members.strip_suffix(b",").unwrap_or(members), b"}"].concat()
}
