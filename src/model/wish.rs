//! How a table's columns grow. A column that is there never goes, and its type changes only to a wider one.

use std::collections::HashMap;

use super::{Column, ColumnType, RESCUED_COLUMN};

/// Inference adds no column to a table that has this many, counting each nested field. An object may have data for keys.
pub(crate) const MOST_INFERRED_COLUMNS: usize = 1000;
const MOST_DECLARED_COLUMNS: usize = 10_000;
const LONGEST_NAME_BYTES: usize = 255;

/// The columns that some records call for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wish {
    /// By the spec, or by the records' schemas.
    pub(crate) declared: Vec<Column>,
    /// By their values.
    pub(crate) inferred: Vec<Column>,
    /// Penstock's own, whose names no field may take.
    pub(crate) added: Vec<Column>,
}

impl Wish {
    /// The columns with as much of the wish as they can take. `None` if that is nothing, as it is the second time.
    pub(crate) fn granted(&self, columns: &[Column]) -> Option<Vec<Column>> {
        let is_free = |column: &&Column| {
            let mut taken = self.added.iter().map(|added| added.name.as_str()).chain([RESCUED_COLUMN]);
            !taken.any(|name| name.eq_ignore_ascii_case(&column.name))
        };
        let (mut grown, may_require) = (columns.to_vec(), columns.is_empty());
        for (wanted, most) in [(&self.declared, MOST_DECLARED_COLUMNS), (&self.inferred, MOST_INFERRED_COLUMNS)] {
            Growth { may_require, ..Growth::up_to(most, &grown) }.fields(&mut grown, wanted.iter().filter(is_free));
        }
        Growth::up_to(usize::MAX, &grown).fields(&mut grown, &self.added);
        (grown != columns).then_some(grown)
    }

    /// Adds what further records call for.
    pub(crate) fn include(&mut self, other: &Self) {
        Growth { may_require: true, ..Growth::up_to(MOST_DECLARED_COLUMNS, &self.declared) }
            .fields(&mut self.declared, &other.declared);
        Growth::of_a_sample(&self.inferred).fields(&mut self.inferred, &other.inferred);
        Growth::up_to(usize::MAX, &self.added).fields(&mut self.added, &other.added);
    }
}

impl ColumnType {
    /// Makes a type that was inferred from some values suit further ones too, as far as one type can.
    pub(crate) fn include(&mut self, other: &Self) {
        Growth { room: MOST_INFERRED_COLUMNS.saturating_sub(self.leaves()), ..Growth::of_a_sample(&[]) }
            .widen(self, other);
    }
}

struct Growth {
    /// How many more columns there may be.
    room: usize,
    /// Rows that were written before a column was added lack it.
    may_require: bool,
    /// No row has these columns yet, so a whole number's can still become a fraction's.
    is_a_sample: bool,
}

impl Growth {
    fn up_to(most: usize, columns: &[Column]) -> Self {
        let room = most.saturating_sub(columns.iter().map(|column| column.kind.leaves()).sum());
        Self { room, may_require: false, is_a_sample: false }
    }

    fn of_a_sample(columns: &[Column]) -> Self {
        Self { is_a_sample: true, ..Self::up_to(MOST_INFERRED_COLUMNS, columns) }
    }

    fn fields<'a>(&mut self, columns: &mut Vec<Column>, wanted: impl IntoIterator<Item = &'a Column>) {
        // Most engines do not tell upper case from lower.
        let mut places: HashMap<String, usize> = columns.iter().map(|it| it.name.to_lowercase()).zip(0..).collect();
        for wanted in wanted {
            let folded = wanted.name.to_lowercase();
            match places.get(&folded).copied() {
                Some(place) if columns[place].name == wanted.name => self.widen(&mut columns[place].kind, &wanted.kind),
                Some(_) => {}
                None if self.room == 0 || !(1..=LONGEST_NAME_BYTES).contains(&wanted.name.len()) => {}
                None if columns.iter().any(|other| looks_inside(wanted, other) || looks_inside(other, wanted)) => {}
                None => {
                    let Some(kind) = self.admit(&wanted.kind) else { continue };
                    places.insert(folded, columns.len());
                    columns.push(Column {
                        required: wanted.required && self.may_require,
                        ..Column::new(&wanted.name, kind)
                    });
                }
            }
        }
    }

    /// As much of a new type as there is room for.
    fn admit(&mut self, wanted: &ColumnType) -> Option<ColumnType> {
        Some(match wanted {
            ColumnType::Struct(wanted) => {
                let mut fields = Vec::new();
                self.fields(&mut fields, wanted);
                Some(fields).filter(|fields| !fields.is_empty()).map(ColumnType::Struct)?
            }
            ColumnType::List(item) => ColumnType::List(Box::new(self.admit(item)?)),
            ColumnType::Map(item) => ColumnType::Map(Box::new(self.admit(item)?)),
            plain => {
                self.room = self.room.checked_sub(1)?;
                plain.clone()
            }
        })
    }

    fn widen(&mut self, kind: &mut ColumnType, wanted: &ColumnType) {
        use ColumnType as T;
        match (&mut *kind, wanted) {
            (T::Struct(fields), T::Struct(wanted)) => self.fields(fields, wanted),
            (T::List(item), T::List(wanted)) | (T::Map(item), T::Map(wanted)) => self.widen(item, wanted),
            (T::Required(item), _) => self.widen(item, wanted),
            (T::Int32, T::Int64) | (T::Float, T::Double) => *kind = wanted.clone(),
            (T::Decimal { precision, scale }, T::Decimal { precision: more, scale: same }) if scale == same => {
                *precision = *more.max(precision);
            }
            (T::Int64, T::Double) | (T::Int64 | T::Double, T::Decimal { .. }) if self.is_a_sample => {
                *kind = wanted.clone()
            }
            _ => {}
        }
    }
}

/// Whether a name such as `a.b` could be taken for a field of the other column. Iceberg refuses a table that has both.
fn looks_inside(column: &Column, other: &Column) -> bool {
    let is_nested =
        matches!(other.kind, ColumnType::Struct(_) | ColumnType::List(_) | ColumnType::Map(_) | ColumnType::Unwritable);
    let mut starts = column.name.match_indices('.').map(|(dot, _)| &column.name[..dot]);
    is_nested && starts.any(|start| start.to_lowercase() == other.name.to_lowercase())
}
