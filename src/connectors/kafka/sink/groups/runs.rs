//! Stretches of source offsets, where they lie in the target, and their stored form.

use super::super::super::native::records::{put_varint, read_varint};

/// Source offsets that lie side by side in the target too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Run {
    pub(super) source: i64,
    pub(super) target: i64,
    pub(super) count: i64,
    /// All that is known of them is that none lies before `target`.
    pub(super) is_blurred: bool,
}

impl Run {
    pub(super) fn exact(source: i64, target: i64, count: i64) -> Self {
        Self { source, target, count, is_blurred: false }
    }

    pub(super) fn source_end(&self) -> i64 {
        self.source + self.count
    }

    pub(super) fn target_end(&self) -> i64 {
        self.target + if self.is_blurred { 0 } else { self.count }
    }

    /// Takes in `next`, if that goes on where this ends.
    pub(super) fn absorb(&mut self, next: &Self) -> bool {
        let fits =
            self.is_blurred == next.is_blurred && (self.source_end(), self.target_end()) == (next.source, next.target);
        self.count += if fits { next.count } else { 0 };
        fits
    }

    /// One run in place of this, `last`, and all between.
    pub(super) fn blurred_through(&self, last: &Self) -> Self {
        Self { count: last.source_end() - self.source, is_blurred: true, ..*self }
    }
}

/// Each run is three varints: the gaps since the last run in the source and in the target, and its length with its kind.
pub(super) fn encode(runs: &[Run], output: &mut Vec<u8>) {
    let (mut source, mut target) = (0, 0);
    for run in runs {
        let length = if run.is_blurred { -run.count } else { run.count };
        [run.source - source, run.target - target, length].into_iter().for_each(|number| put_varint(output, number));
        (source, target) = (run.source_end(), run.target_end());
    }
}

/// The source and the target of the first run.
pub(super) fn start_of(mut bytes: &[u8]) -> Option<(i64, i64)> {
    read_varint(&mut bytes).zip(read_varint(&mut bytes))
}

/// `None` if the bytes are damaged.
pub(super) fn decode(mut bytes: &[u8]) -> Option<Vec<Run>> {
    let (mut runs, mut source, mut target) = (Vec::new(), 0_i64, 0_i64);
    while !bytes.is_empty() {
        let mut after = |end: i64| end.checked_add(read_varint(&mut bytes).filter(|gap| *gap >= 0)?);
        (source, target) = (after(source)?, after(target)?);
        let length = read_varint(&mut bytes).filter(|length| *length != 0)?;
        let run = Run { source, target, count: length.checked_abs()?, is_blurred: length < 0 };
        (source, target) = (source.checked_add(run.count)?, target.checked_add(length.max(0))?);
        runs.push(run);
    }
    Some(runs)
}
