//! Writes an outline as JSON, the way that [`json::write`] would write its values.

use vrl::value::{ObjectMap, Value};

use super::super::verbatim::Verbatim;
use super::super::{json, number};
use super::{Node, Outline, Part, Parts, Span};
use crate::format::push_json_string;

/// The start of a field's name as a number, which decides most comparisons, and its place among the nodes.
type Ranked = (u64, usize);

impl Outline<'_> {
    /// The JSON of an object with these fields and those of `made`.
    pub(in super::super) fn encode_with(
        &self,
        made: &ObjectMap,
        verbatim: &Verbatim,
        capacity: usize,
    ) -> Result<Vec<u8>, String> {
        let (text, order) = (Vec::with_capacity(capacity), Vec::with_capacity(self.nodes.len()));
        let mut writer = Writer { outline: self, verbatim, order, text };
        writer.object(self.fields(), made.iter().map(|(name, value)| (name.as_str(), value)))?;
        Ok(writer.text)
    }

    fn rank(&self, name: Span) -> u64 {
        rank(&self.text.as_bytes()[name.0 as usize..], name.range().len())
    }
}

/// Of a name that is the first `length` of `bytes`.
#[inline]
fn rank(bytes: &[u8], length: usize) -> u64 {
    let padded = || std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
    let start = u64::from_be_bytes(bytes.first_chunk().copied().unwrap_or_else(padded));
    start & !u64::MAX.unbounded_shr(8 * length.min(8) as u32)
}

struct Writer<'a> {
    outline: &'a Outline<'a>,
    verbatim: &'a Verbatim,
    /// A stack that all levels share.
    order: Vec<Ranked>,
    text: Vec<u8>,
}

impl<'a> Writer<'a> {
    /// In alphabetical order, and of those that share a name only the last. `made` is in that order already.
    fn object<'m>(
        &mut self,
        fields: Parts<'a>,
        made: impl Iterator<Item = (&'m str, &'m Value)>,
    ) -> Result<(), String> {
        let (outline, first) = (self.outline, self.order.len());
        let name = |(_, index): Ranked| Part { outline, index }.name();
        for field in fields {
            self.order.push((outline.rank(field.node().name), field.index));
        }
        let order = &mut self.order[first..];
        order.sort_unstable_by_key(|(rank, _)| *rank);
        for alike in order.chunk_by_mut(|one, next| one.0 == next.0).filter(|alike| alike.len() > 1) {
            alike.sort_unstable_by_key(|field| (name(*field), field.1));
        }
        let mut made = made.map(|(name, value)| (rank(name.as_bytes(), name.len()), name, value)).peekable();
        self.text.push(b'{');
        for place in first..self.order.len() {
            let field = self.order[place];
            while let Some((_, name, value)) =
                made.next_if(|(rank, other, _)| *rank < field.0 || (*rank == field.0 && other.as_bytes() < name(field)))
            {
                self.made_field(name, value)?;
            }
            if self.order.get(place + 1).is_none_or(|next| next.0 != field.0 || name(*next) != name(field)) {
                self.field(Part { outline, index: field.1 })?;
            }
        }
        made.try_for_each(|(_, name, value)| self.made_field(name, value))?;
        self.close(b'}');
        self.order.truncate(first);
        Ok(())
    }

    fn made_field(&mut self, name: &str, value: &Value) -> Result<(), String> {
        push_json_string(&mut self.text, name);
        self.text.push(b':');
        json::write(value, 1, self.verbatim, &mut self.text)?;
        self.text.push(b',');
        Ok(())
    }

    #[inline(always)]
    fn field(&mut self, part: Part<'a>) -> Result<(), String> {
        let Node { name, value, .. } = *part.node();
        if value.0 == name.1 + 2 && part.is_as_written() {
            self.text.extend_from_slice(self.outline.bytes(Span(name.0 - 1, value.1)));
        } else {
            self.text.extend_from_slice(self.outline.bytes(Span(name.0 - 1, name.1 + 1)));
            self.text.push(b':');
            self.value(part)?;
        }
        self.text.push(b',');
        Ok(())
    }

    fn value(&mut self, part: Part<'a>) -> Result<(), String> {
        if let Some(fields) = part.as_object() {
            self.object(fields, std::iter::empty())?;
        } else if let Some(items) = part.as_array() {
            self.text.push(b'[');
            for item in items {
                self.value(item)?;
                self.text.push(b',');
            }
            self.close(b']');
        } else if part.is_as_written() {
            self.text.extend_from_slice(part.bytes());
        } else {
            let mut verbatim = Verbatim::default();
            json::write(&part.to_value(&mut verbatim)?, 0, &verbatim, &mut self.text)?;
        }
        Ok(())
    }

    fn close(&mut self, bracket: u8) {
        self.text.pop_if(|last| *last == b',');
        self.text.push(bracket);
    }
}

impl Part<'_> {
    #[inline(always)]
    fn is_as_written(self) -> bool {
        match self.bytes() {
            string @ [b'"', ..] => !self.outline.is_escaped(string),
            [b'{' | b'[', ..] => false,
            [b't' | b'f' | b'n', ..] => true,
            digits => number::is_written_back_alike(digits),
        }
    }
}
