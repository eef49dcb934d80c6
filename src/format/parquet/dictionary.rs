//! Finds the columns whose values do not repeat. A dictionary would only make them larger, and slower to write.

use std::collections::HashSet;

use parquet::schema::types::ColumnPath;

use super::arrays::{field, group};
use crate::model::{Cell, Column, ColumnType};

/// With no repeat in a hundred among this many, a column has more values than a dictionary page holds.
const SAMPLE: usize = 256;

pub(super) fn columns_without_repeats(columns: &[Column], rows: &[&Cell]) -> Vec<ColumnPath> {
    let mut found = Vec::new();
    search_fields(&[], columns, rows, &mut found);
    found
}

fn search_fields(path: &[&str], columns: &[Column], cells: &[&Cell], found: &mut Vec<ColumnPath>) {
    for (index, column) in columns.iter().enumerate() {
        search(&[path, &[&column.name]].concat(), &column.kind, &field(cells, index), found);
    }
}

fn search(path: &[&str], kind: &ColumnType, cells: &[&Cell], found: &mut Vec<ColumnPath>) {
    let items = cells.iter().flat_map(|cell| group(cell));
    match kind {
        ColumnType::Struct(columns) => search_fields(path, columns, cells, found),
        ColumnType::List(item) => search(&[path, &["list", "element"]].concat(), item, &Vec::from_iter(items), found),
        ColumnType::Map(item) => {
            search(&[path, &["key_value", "value"]].concat(), item, &Vec::from_iter(items.skip(1).step_by(2)), found);
        }
        _ if hardly_repeats(cells) => found.push(ColumnPath::new(path.iter().copied().map(str::to_owned).collect())),
        _ => {}
    }
}

fn hardly_repeats(cells: &[&Cell]) -> bool {
    let values = cells.iter().filter_map(|cell| match cell {
        Cell::Integer(integer) => Some((integer.cast_unsigned(), &[][..])),
        Cell::Float(float) => Some((float.to_bits(), &[][..])),
        _ => Some((0, cell.as_bytes()?)),
    });
    values.take(SAMPLE).collect::<HashSet<_>>().len() >= SAMPLE - SAMPLE / 100
}
