//! Functions that no program can name. Each passes a value on, unless what comes next would mishandle it.

use vrl::prelude::*;

use super::super::{DEEPEST, number, too_deep};

/// Each separator in a key is one more level.
const LONGEST_FLAT_KEY: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Guard {
    /// A number that is kept as its digits would be joined or repeated like any string.
    Term,
    /// So would a price that some record has in quotes.
    Factor,
    /// Such digits are compared as the nearest float, and not as text.
    Compared,
    /// These three are for functions that recurse without a limit.
    Tags,
    Brackets,
    FlatKeys,
}

impl Guard {
    pub(super) const ALL: [Self; 6] =
        [Self::Term, Self::Factor, Self::Compared, Self::Tags, Self::Brackets, Self::FlatKeys];

    /// The guard for a function's `value`.
    pub(super) fn before(function: &str) -> Option<Self> {
        match function {
            "parse_xml" => Some(Self::Tags),
            "parse_ruby_hash" => Some(Self::Brackets),
            "unflatten" => Some(Self::FlatKeys),
            _ => None,
        }
    }

    pub(super) fn name(self) -> &'static str {
        ["a term", "a factor", "a comparison", "XML", "a hash", "flat keys"][self as usize]
    }

    /// `Interrupted` is the one error that `??` cannot turn into a wrong result.
    fn check(self, value: Value) -> Resolved {
        let kept =
            || if let Value::Bytes(_) = value { value.to_str().and_then(number::nearest_if_inexact) } else { None };
        let bytes = value.as_bytes().map_or(&[][..], |bytes| bytes);
        let is_too_deep = match self {
            Self::Term if kept().is_some() => return Err(ExpressionError::Interrupted),
            Self::Factor if value.is_bytes() => return Err(ExpressionError::Interrupted),
            Self::Compared => return Ok(kept().filter(|float| !float.is_nan()).map_or(value, Value::from_f64_or_zero)),
            Self::Term | Self::Factor => false,
            Self::Tags => nests_too_deep(bytes.windows(2).map(|pair| match pair {
                b"</" | b"/>" => -1,
                b"<!" | b"<?" => 0,
                _ => (pair[0] == b'<').into(),
            })),
            Self::Brackets => nests_too_deep(
                bytes.iter().map(|byte| isize::from(b"{[".contains(byte)) - isize::from(b"}]".contains(byte))),
            ),
            Self::FlatKeys => has_long_key(&value),
        };
        if is_too_deep { Err(too_deep().into()) } else { Ok(value) }
    }
}

fn nests_too_deep(mut steps: impl Iterator<Item = isize>) -> bool {
    let mut depth = 0_usize;
    steps.any(|step| {
        depth = depth.saturating_add_signed(step);
        depth > DEEPEST
    })
}

fn has_long_key(value: &Value) -> bool {
    value
        .as_object()
        .is_some_and(|fields| fields.iter().any(|(name, field)| name.len() > LONGEST_FLAT_KEY || has_long_key(field)))
}

impl Function for Guard {
    fn identifier(&self) -> &'static str {
        self.name()
    }

    fn description(&self) -> &'static str {
        ""
    }

    fn category(&self) -> &'static str {
        ""
    }

    fn return_kind(&self) -> u16 {
        kind::ANY
    }

    fn examples(&self) -> &'static [Example] {
        &[]
    }

    fn parameters(&self) -> &'static [Parameter] {
        const VALUE: &[Parameter] = &[Parameter::required("value", kind::ANY, "")];
        VALUE
    }

    fn compile(&self, state: &TypeState, _: &mut FunctionCompileContext, arguments: ArgumentList) -> Compiled {
        let value = arguments.required("value");
        // A string that the program knows to be one is meant to be repeated.
        let guard = if *self == Self::Factor && value.type_def(state).is_bytes() { Self::Term } else { *self };
        Ok(Guarded { guard, value }.as_expr())
    }
}

#[derive(Clone, Debug)]
struct Guarded {
    guard: Guard,
    value: Box<dyn Expression>,
}

impl FunctionExpression for Guarded {
    fn resolve(&self, context: &mut Context) -> Resolved {
        self.guard.check(self.value.resolve(context)?)
    }

    fn type_def(&self, state: &TypeState) -> TypeDef {
        self.value.type_def(state)
    }
}
