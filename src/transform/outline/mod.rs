//! The fields of a JSON object that nothing looks at. They are checked, but never become VRL's values, which is most of
//! what a transform would cost. They come out as they would have if they had.

mod read;
mod write;

use vrl::value::Value;

use super::json;
use super::verbatim::Verbatim;

static EMPTY: Outline<'static> = Outline { text: "", nodes: Vec::new(), has_escapes: false };

/// Each value in the order of the text, and so before those inside it.
pub(super) struct Outline<'a> {
    text: &'a str,
    nodes: Vec<Node>,
    has_escapes: bool,
}

/// Where something starts and ends in the text.
#[derive(Clone, Copy, Default)]
struct Span(u32, u32);

impl Span {
    fn range(self) -> std::ops::Range<usize> {
        self.0 as usize..self.1 as usize
    }
}

#[derive(Clone, Copy)]
struct Node {
    /// Without its quotes. Empty for an item of an array.
    name: Span,
    value: Span,
    /// The first node that is not inside it.
    next: u32,
}

/// One value of an outline.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    outline: &'a Outline<'a>,
    index: usize,
}

/// The fields of an object, or the items of an array.
#[derive(Clone, Copy)]
pub(super) struct Parts<'a> {
    outline: &'a Outline<'a>,
    next: usize,
    end: usize,
}

impl Outline<'_> {
    pub(super) fn fields(&self) -> Parts<'_> {
        Parts { outline: self, next: 0, end: self.nodes.len() }
    }

    fn bytes(&self, span: Span) -> &[u8] {
        &self.text.as_bytes()[span.range()]
    }

    fn is_escaped(&self, bytes: &[u8]) -> bool {
        self.has_escapes && bytes.contains(&b'\\')
    }
}

impl Default for Parts<'_> {
    fn default() -> Self {
        EMPTY.fields()
    }
}

impl<'a> Iterator for Parts<'a> {
    type Item = Part<'a>;

    #[inline]
    fn next(&mut self) -> Option<Part<'a>> {
        let part = (self.next < self.end).then_some(Part { outline: self.outline, index: self.next })?;
        self.next = part.node().next as usize;
        Some(part)
    }
}

impl<'a> Part<'a> {
    fn node(self) -> &'a Node {
        &self.outline.nodes[self.index]
    }

    pub(super) fn name(self) -> &'a [u8] {
        self.outline.bytes(self.node().name)
    }

    /// Its JSON.
    pub(super) fn bytes(self) -> &'a [u8] {
        self.outline.bytes(self.node().value)
    }

    fn text(self) -> &'a str {
        &self.outline.text[self.node().value.range()]
    }

    fn inside(self) -> Parts<'a> {
        Parts { outline: self.outline, next: self.index + 1, end: self.node().next as usize }
    }

    pub(super) fn is_null(self) -> bool {
        self.bytes() == b"null"
    }

    pub(super) fn as_boolean(self) -> Option<bool> {
        self.text().parse().ok()
    }

    pub(super) fn as_object(self) -> Option<Parts<'a>> {
        self.bytes().starts_with(b"{").then(|| self.inside())
    }

    pub(super) fn as_array(self) -> Option<Parts<'a>> {
        self.bytes().starts_with(b"[").then(|| self.inside())
    }

    /// A string that has no escape.
    pub(super) fn as_plain_string(self) -> Option<&'a [u8]> {
        let [b'"', string @ .., b'"'] = self.bytes() else { return None };
        (!self.outline.is_escaped(string)).then_some(string)
    }

    /// A number that is written as an integer, and that fits.
    pub(super) fn as_integer<T: std::str::FromStr>(self) -> Option<T> {
        self.text().parse().ok()
    }

    pub(super) fn to_value(self, verbatim: &mut Verbatim) -> Result<Value, String> {
        match self.bytes() {
            [b'-' | b'0'..=b'9', ..] => Ok(verbatim.number(self.text())),
            other => json::parse(other, verbatim),
        }
    }
}
