//! What the first rows of a file say about its delimiter and its header.

use csv_core::ReadRecordResult;

use super::rows::Dialect;
use crate::ports::FrameError;

const CANDIDATES: [u8; 4] = *b",;\t|";
const SAMPLE_ROWS: usize = 20;

/// For each of the first rows that have anything in them, which of its cells do.
fn outline(sample: &[u8], dialect: Dialect) -> Vec<Vec<bool>> {
    let (sample, mut parser) = ([sample, b"\n"].concat(), dialect.parser());
    let (mut rest, mut bytes, mut ends, mut rows) =
        (sample.as_slice(), vec![0; sample.len()], vec![0; sample.len()], Vec::new());
    while !rest.is_empty() && rows.len() < SAMPLE_ROWS {
        let (result, read, _, count) = parser.read_record(rest, &mut bytes, &mut ends);
        rest = &rest[read..];
        let mut start = 0;
        let filled: Vec<bool> = ends[..count]
            .iter()
            .map(|end| !bytes[std::mem::replace(&mut start, *end)..*end].trim_ascii().is_empty())
            .collect();
        if result == ReadRecordResult::Record && filled.contains(&true) {
            rows.push(filled);
        }
    }
    rows
}

/// The delimiter that splits the first row, and splits the most of the following rows in the same way.
pub(super) fn delimiter(sample: &[u8], quoting: bool, line: u64) -> Result<u8, FrameError> {
    let score = |delimiter: u8| {
        let rows = outline(sample, Dialect { delimiter, quoting });
        match rows.first().map(Vec::len) {
            Some(width) if width > 1 => (true, rows.iter().filter(|row| row.len() == width).count()),
            // The first row may be a title, which only the right delimiter will show.
            _ => (false, rows.iter().filter(|row| row.len() > 1).count()),
        }
    };
    let mut scored = CANDIDATES.map(|delimiter| (score(delimiter), delimiter));
    scored.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
    let [(best, first), (second_best, second), ..] = scored;
    if best.0 && best == second_best {
        let (first, second) = (char::from(first), char::from(second));
        return Err(FrameError::file(
            line,
            format!("both {first:?} and {second:?} could be the delimiter: set csv.delimiter"),
        ));
    }
    Ok(first)
}

/// Whether half of the rows have values under no name. The first column may lack one, as an index does.
pub(super) fn starts_with_a_title(sample: &[u8], dialect: Dialect) -> bool {
    let rows = outline(sample, dialect);
    let Some((header, body)) = rows.split_first() else { return false };
    let is_wider = |row: &&Vec<bool>| {
        row.iter().enumerate().skip(1).any(|(index, filled)| *filled && header.get(index) != Some(&true))
    };
    !body.is_empty() && body.iter().filter(is_wider).count() * 2 >= body.len()
}
