//! VRL's standard functions. The crate's features leave out those for the network, the environment and the system.

use vrl::prelude::*;

use super::super::json;
use super::super::verbatim::Verbatim;

pub(super) fn all() -> Vec<Box<dyn Function>> {
    let amend = |stock: Box<dyn Function>| -> Box<dyn Function> {
        let amendment = match stock.identifier() {
            "parse_groks" => Amendment::NoFiles,
            "parse_json" => Amendment::ExactNumbers,
            "to_string" => Amendment::NewString,
            _ => return stock,
        };
        Box::new(Amended { stock, amendment })
    };
    vrl::stdlib::all().into_iter().map(amend).collect()
}

#[derive(Clone, Copy, Debug)]
enum Amendment {
    /// `alias_sources` would read any file of the operator or the worker.
    NoFiles,
    /// The stock parser rounds long numbers without a word.
    ExactNumbers,
    /// A number that is kept as it was written must come out as a string, like any other.
    NewString,
}

#[derive(Debug)]
struct Amended {
    stock: Box<dyn Function>,
    amendment: Amendment,
}

impl Function for Amended {
    fn identifier(&self) -> &'static str {
        self.stock.identifier()
    }

    fn description(&self) -> &'static str {
        self.stock.description()
    }

    fn category(&self) -> &'static str {
        self.stock.category()
    }

    fn return_kind(&self) -> u16 {
        self.stock.return_kind()
    }

    fn examples(&self) -> &'static [Example] {
        &[]
    }

    fn parameters(&self) -> &'static [Parameter] {
        self.stock.parameters()
    }

    fn compile(&self, state: &TypeState, context: &mut FunctionCompileContext, arguments: ArgumentList) -> Compiled {
        let withheld: &[&'static str] = match self.amendment {
            Amendment::NoFiles => &["alias_sources"],
            Amendment::ExactNumbers => &["max_depth", "lossy"],
            Amendment::NewString => &[],
        };
        if let Some(keyword) = withheld.iter().find(|keyword| arguments.optional(keyword).is_some()) {
            let error = "this argument is not available in Penstock";
            return Err(function::Error::InvalidArgument { keyword, value: Value::Null, error }.into());
        }
        let value = arguments.required("value");
        let stock = self.stock.compile(state, context, arguments)?;
        Ok(Call { stock, value, amendment: self.amendment }.as_expr())
    }
}

#[derive(Clone, Debug)]
struct Call {
    stock: Box<dyn Expression>,
    value: Box<dyn Expression>,
    amendment: Amendment,
}

impl FunctionExpression for Call {
    fn resolve(&self, context: &mut Context) -> Resolved {
        match self.amendment {
            Amendment::NoFiles => self.stock.resolve(context),
            Amendment::NewString => Ok(match self.stock.resolve(context)? {
                Value::Bytes(bytes) => Value::from_utf8_or_bytes(bytes),
                string => string,
            }),
            Amendment::ExactNumbers => {
                let mut inexact = Verbatim::default();
                let parsed = json::parse(&self.value.resolve(context)?.try_bytes()?, &mut inexact)?;
                if inexact.has_numbers() {
                    Err("it has a number that VRL cannot hold exactly".into())
                } else {
                    Ok(parsed)
                }
            }
        }
    }

    fn type_def(&self, state: &TypeState) -> TypeDef {
        self.stock.type_def(state)
    }
}
