//! The fields of a JSON object that nothing looks at. They are checked, but never become VRL's values, which is most of
//! what a transform would cost. They come out as they would have if they had.

use jiter::{Jiter, Peek};
use vrl::value::{ObjectMap, Value};

use super::verbatim::Verbatim;
use super::{DEEPEST, json, number};
use crate::format::push_json;

/// Enough for most records, so that the list is allocated once.
const USUAL_NODES: usize = 64;

/// Each value in the order of the text, and so before those inside it.
#[derive(Default)]
pub(super) struct Outline<'a> {
    nodes: Vec<Node<'a>>,
    has_escapes: bool,
}

#[derive(Clone, Copy)]
struct Node<'a> {
    /// Empty for an item of an array.
    name: &'a str,
    text: &'a str,
    /// How many of the nodes that follow are inside it.
    inside: usize,
}

/// One value of an outline.
#[derive(Clone, Copy)]
pub(super) struct Part<'o, 'a> {
    pub(super) name: &'a str,
    text: &'a str,
    inside: Parts<'o, 'a>,
}

/// The fields of an object, or the items of an array.
#[derive(Clone, Copy, Default)]
pub(super) struct Parts<'o, 'a> {
    nodes: &'o [Node<'a>],
    has_escapes: bool,
}

impl<'a> Outline<'a> {
    /// An object of the `wanted` fields, and the outline of the others. `None` for anything but an object with plain names:
    /// [`json::parse`] then reads it, or says why it cannot.
    pub(super) fn split(bytes: &'a [u8], wanted: &[String], verbatim: &mut Verbatim) -> Option<(Value, Self)> {
        let has_escapes = memchr::memchr(b'\\', bytes).is_some();
        let outline = Self { nodes: Vec::with_capacity(USUAL_NODES), has_escapes };
        let mut reader = Reader { text: str::from_utf8(bytes).ok()?, parser: Jiter::new(bytes), outline };
        let (mut fields, mut next) = (ObjectMap::new(), reader.name(Jiter::next_object_bytes)?);
        while let Some(name) = next {
            let peek = reader.parser.peek().ok()?;
            if wanted.iter().any(|wanted| wanted == name) {
                fields.insert(name.into(), json::read(&mut reader.parser, peek, 1, verbatim).ok()?);
            } else {
                reader.value(name, peek, 1)?;
            }
            next = reader.name(Jiter::next_key_bytes)?;
        }
        reader.parser.finish().ok().map(|()| (Value::Object(fields), reader.outline))
    }

    pub(super) fn fields(&self) -> Parts<'_, 'a> {
        Parts { nodes: &self.nodes, has_escapes: self.has_escapes }
    }

    /// The JSON of an object with these fields and those of `made`.
    pub(super) fn encode_with(
        &self,
        made: &ObjectMap,
        verbatim: &Verbatim,
        capacity: usize,
    ) -> Result<Vec<u8>, String> {
        let (mut text, mut order) = (Vec::with_capacity(capacity), Vec::with_capacity(self.nodes.len()));
        self.fields().write_object(Some((made, verbatim)), &mut order, &mut text).map(|()| text)
    }
}

struct Reader<'a> {
    text: &'a str,
    parser: Jiter<'a>,
    outline: Outline<'a>,
}

impl<'a> Reader<'a> {
    /// The name of the field that `step` leads to, if there is one more.
    #[inline]
    fn name(
        &mut self,
        step: impl for<'p> FnOnce(&'p mut Jiter<'a>) -> Result<Option<&'p [u8]>, jiter::JiterError>,
    ) -> Option<Option<&'a str>> {
        let Some(name) = step(&mut self.parser).ok()? else { return Some(None) };
        let start = name.as_ptr().addr().checked_sub(self.text.as_ptr().addr())?;
        let name = self.text.get(start..start + name.len())?;
        (!(self.outline.has_escapes && name.contains('\\'))).then_some(Some(name))
    }

    fn value(&mut self, name: &'a str, peek: Peek, depth: usize) -> Option<()> {
        let (index, start) = (self.outline.nodes.len(), self.parser.current_index());
        self.outline.nodes.push(Node { name, text: "", inside: 0 });
        match peek {
            Peek::Array | Peek::Object if depth == DEEPEST => return None,
            Peek::Array => {
                let mut next = self.parser.known_array().ok()?;
                while let Some(peek) = next {
                    self.value("", peek, depth + 1)?;
                    next = self.parser.array_step().ok()?;
                }
            }
            Peek::Object => {
                let mut next = self.name(Jiter::next_object_bytes)?;
                while let Some(name) = next {
                    let peek = self.parser.peek().ok()?;
                    self.value(name, peek, depth + 1)?;
                    next = self.name(Jiter::next_key_bytes)?;
                }
            }
            _ => self.parser.known_skip(peek).ok()?,
        }
        let (text, inside) = (self.text.get(start..self.parser.current_index())?, self.outline.nodes.len() - index - 1);
        self.outline.nodes[index] = Node { name, text, inside };
        Some(())
    }
}

impl<'o, 'a> Iterator for Parts<'o, 'a> {
    type Item = Part<'o, 'a>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let Node { name, text, inside } = *self.nodes.split_off_first()?;
        Some(Part { name, text, inside: Self { nodes: self.nodes.split_off(..inside)?, ..*self } })
    }
}

/// The start of a field's name as a number, which decides most comparisons, and its place among the nodes.
type Ranked = (u64, usize);

impl<'o, 'a> Parts<'o, 'a> {
    fn at(self, index: usize) -> Part<'o, 'a> {
        let Node { name, text, inside } = self.nodes[index];
        Part { name, text, inside: Self { nodes: &self.nodes[index + 1..][..inside], ..self } }
    }

    /// In alphabetical order, and of those that share a name only the last. `order` is a stack that all levels share.
    fn write_object(
        self,
        made: Option<(&ObjectMap, &Verbatim)>,
        order: &mut Vec<Ranked>,
        text: &mut Vec<u8>,
    ) -> Result<(), String> {
        let (first, mut index) = (order.len(), 0);
        while let Some(node) = self.nodes.get(index) {
            order.push((rank(node.name), index));
            index += 1 + node.inside;
        }
        let name = |(_, index): &Ranked| self.nodes[*index].name;
        order[first..].sort_unstable_by(|one, other| {
            one.0.cmp(&other.0).then_with(|| (name(one), one.1).cmp(&(name(other), other.1)))
        });
        let (mut fields, verbatim) = made.map(|(fields, verbatim)| (fields.iter(), verbatim)).unzip();
        let mut next_made = || fields.as_mut()?.next().map(|(name, value)| (rank(name), name.as_str(), value));
        let mut waiting = next_made();
        text.push(b'{');
        for place in first..=order.len() {
            let field = order.get(place).copied();
            while let Some(((made_rank, made_name, value), verbatim)) = waiting.zip(verbatim)
                && field.is_none_or(|it| made_rank.cmp(&it.0).then_with(|| made_name.cmp(name(&it))).is_lt())
            {
                push_json(text, made_name);
                text.push(b':');
                json::write(value, 1, verbatim, text)?;
                text.push(b',');
                waiting = next_made();
            }
            let is_last =
                |it: &Ranked| order.get(place + 1).is_none_or(|next| next.0 != it.0 || name(next) != name(it));
            if let Some((_, index)) = field.filter(is_last) {
                let part = self.at(index);
                text.push(b'"');
                text.extend_from_slice(part.name.as_bytes());
                text.extend_from_slice(b"\":");
                part.write(order, text)?;
                text.push(b',');
            }
        }
        text.pop_if(|last| *last == b',');
        text.push(b'}');
        order.truncate(first);
        Ok(())
    }
}

fn rank(name: &str) -> u64 {
    match name.as_bytes().first_chunk() {
        Some(start) => u64::from_be_bytes(*start),
        None => {
            name.bytes().fold(0, |rank, byte| rank << 8 | u64::from(byte)).unbounded_shl(64 - 8 * name.len() as u32)
        }
    }
}

impl<'o, 'a> Part<'o, 'a> {
    pub(super) fn as_object(self) -> Option<Parts<'o, 'a>> {
        self.text.starts_with('{').then_some(self.inside)
    }

    pub(super) fn as_array(self) -> Option<Parts<'o, 'a>> {
        self.text.starts_with('[').then_some(self.inside)
    }

    /// A string that has no escape.
    pub(super) fn as_plain_string(self) -> Option<&'a str> {
        let string = self.text.strip_prefix('"')?.strip_suffix('"')?;
        (!(self.inside.has_escapes && string.contains('\\'))).then_some(string)
    }

    /// A number that is written as an integer, and that fits.
    pub(super) fn as_integer<T: std::str::FromStr>(self) -> Option<T> {
        self.text.parse().ok()
    }

    pub(super) fn to_value(self, verbatim: &mut Verbatim) -> Result<Value, String> {
        match self.text.starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
            true => Ok(verbatim.number(self.text)),
            false => json::parse(self.text.as_bytes(), verbatim),
        }
    }

    #[inline]
    fn write(self, order: &mut Vec<Ranked>, text: &mut Vec<u8>) -> Result<(), String> {
        let is_as_written = match self.text.as_bytes().first() {
            Some(b'{') => return self.inside.write_object(None, order, text),
            Some(b'[') => return self.write_array(order, text),
            Some(b'"') => !(self.inside.has_escapes && self.text.contains('\\')),
            Some(b't' | b'f' | b'n') => true,
            _ => number::is_integer(self.text) && self.text != "-0",
        };
        if !is_as_written {
            return self.write_afresh(text);
        }
        text.extend_from_slice(self.text.as_bytes());
        Ok(())
    }

    fn write_array(self, order: &mut Vec<Ranked>, text: &mut Vec<u8>) -> Result<(), String> {
        text.push(b'[');
        for item in self.inside {
            item.write(order, text)?;
            text.push(b',');
        }
        text.pop_if(|last| *last == b',');
        text.push(b']');
        Ok(())
    }

    fn write_afresh(self, text: &mut Vec<u8>) -> Result<(), String> {
        let mut verbatim = Verbatim::default();
        json::write(&self.to_value(&mut verbatim)?, 0, &verbatim, text)
    }
}
