//! Defects that the simulation can switch on in the product's code, to show that it would find them. Only tests have them.

use std::cell::Cell;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    ReadsBeforeFencing,
    IgnoresATakeover,
    AcknowledgesEarly,
    TakesUnknownForAbort,
    RestoresFromStableOffset,
    FencedWriterDeletes,
    WritesBeforeItsLink,
    ReshardsWithoutFinals,
    ForgetsItsRewinds,
    RetriesBlindly,
}

thread_local! {
    /// A simulation runs on one thread.
    pub(crate) static PLANTED: Cell<Option<Flaw>> = const { Cell::new(None) };
}

impl Flaw {
    pub(crate) fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }
}
