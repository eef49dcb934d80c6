//! An Avro schema. As in Confluent's reader, names may be anything, and defaults are not checked.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::{Map, Value};

use super::super::Temporal;
use super::{TYPE_FIELD, connect};
use crate::model::TimeUnit;

/// Whether two branches look alike is asked of each pair.
const MOST_BRANCHES: usize = 1000;

/// A type's place in its schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TypeId(usize);

pub(crate) struct Schema {
    /// Each with its name as a branch of a union.
    types: Vec<(String, Kind)>,
    pub(crate) root: TypeId,
    /// Those that are not null, by record and field, as JSON text.
    defaults: HashMap<(TypeId, usize), String>,
    /// The strings that are known to be RFC 3339 times.
    times_in_text: HashSet<TypeId>,
}

/// Which of a schema's annotations give types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Dialect {
    #[default]
    Avro,
    /// Also the names that Kafka Connect and Debezium give.
    Connect,
}

/// Where one has a size, it is a `fixed`.
pub(crate) enum Kind {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    Bytes(Option<usize>),
    Decimal {
        size: Option<usize>,
        precision: u32,
        scale: u32,
    },
    BigDecimal,
    /// Debezium's record of a scale and the digits.
    ScaledDigits,
    Uuid,
    Duration,
    Temporal(Temporal),
    Enum(Vec<String>),
    Array(TypeId),
    Map(TypeId),
    Record(Vec<(String, TypeId)>),
    Union(Vec<Branch>),
}

pub(crate) struct Branch {
    pub(crate) id: TypeId,
    /// Its JSON could be another branch's.
    pub(crate) needs_name: bool,
}

impl Schema {
    /// `references` define the types that it names.
    pub(crate) fn parse<'a>(
        text: &'a str,
        references: impl IntoIterator<Item = &'a str>,
        dialect: Dialect,
    ) -> Result<Self, String> {
        let (mut parser, mut root) = (Parser { dialect, ..Parser::default() }, TypeId(0));
        for text in references.into_iter().chain([text]) {
            let json = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
            root = parser.kind(&json, "")?;
        }
        let defined = |(name, kind): (String, Option<Kind>)| match kind {
            Some(kind) => Ok((name, kind)),
            None => Err(format!("it has no type {name:.100}")),
        };
        let mut schema = Self {
            types: parser.types.into_iter().map(defined).collect::<Result<_, _>>()?,
            root,
            defaults: parser.defaults,
            times_in_text: parser.times_in_text,
        };
        (0..schema.types.len()).for_each(|index| schema.mark_lookalikes(index));
        Ok(schema)
    }

    pub(crate) fn kind(&self, id: TypeId) -> &Kind {
        &self.types[id.0].1
    }

    pub(crate) fn default_of(&self, record: TypeId, field: usize) -> Option<&str> {
        self.defaults.get(&(record, field)).map(String::as_str)
    }

    pub(crate) fn is_a_time_in_text(&self, id: TypeId) -> bool {
        self.times_in_text.contains(&id)
    }

    pub(crate) fn name(&self, id: TypeId) -> &str {
        &self.types[id.0].0
    }

    fn mark_lookalikes(&mut self, index: usize) {
        let Kind::Union(branches) = &self.types[index].1 else { return };
        let looks: Vec<Look<'_>> = branches.iter().map(|branch| Look::of(self.kind(branch.id))).collect();
        let is_unclear = |(place, look): (usize, &Look<'_>)| {
            looks.iter().enumerate().any(|(other_place, other)| other_place != place && look.could_be(other))
        };
        let unclear: Vec<bool> = looks.iter().enumerate().map(is_unclear).collect();
        if let Kind::Union(branches) = &mut self.types[index].1 {
            branches.iter_mut().zip(unclear).for_each(|(branch, is_unclear)| branch.needs_name = is_unclear);
        }
    }

    /// Whether a branch's name can go into its value, as one more field. That leaves the paths of the others as they are.
    pub(super) fn takes_a_type_field(&self, id: TypeId) -> bool {
        matches!(self.kind(id), Kind::Record(fields) if fields.iter().all(|(name, _)| name != TYPE_FIELD))
    }
}

/// What a type's values are in JSON.
#[derive(PartialEq)]
enum Look<'a> {
    Unique,
    Integer,
    Fraction,
    Number,
    Text,
    Symbols(BTreeSet<&'a str>),
    Object,
    Fields(BTreeSet<&'a str>),
}

impl<'a> Look<'a> {
    fn of(kind: &'a Kind) -> Self {
        match kind {
            Kind::Null | Kind::Boolean | Kind::Array(_) | Kind::Union(_) => Self::Unique,
            Kind::Int | Kind::Long => Self::Integer,
            Kind::Float | Kind::Double => Self::Fraction,
            Kind::Decimal { .. } | Kind::BigDecimal | Kind::ScaledDigits => Self::Number,
            Kind::String | Kind::Bytes(_) | Kind::Uuid | Kind::Temporal(_) => Self::Text,
            Kind::Enum(symbols) => Self::Symbols(symbols.iter().map(String::as_str).collect()),
            Kind::Map(_) | Kind::Duration => Self::Object,
            Kind::Record(fields) => Self::Fields(fields.iter().map(|(name, _)| name.as_str()).collect()),
        }
    }

    /// Beside a record, a map stays as it is, since the record gets a name.
    fn could_be(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Unique, _) => false,
            (Self::Number, Self::Integer | Self::Fraction) | (Self::Integer | Self::Fraction, Self::Number) => true,
            (Self::Text, Self::Symbols(_)) | (Self::Symbols(_), Self::Text) | (Self::Fields(_), Self::Object) => true,
            (Self::Symbols(own), Self::Symbols(others)) => !own.is_disjoint(others),
            _ => self == other,
        }
    }
}

#[derive(Default)]
struct Parser {
    /// A type that has been named and not yet defined has no kind.
    types: Vec<(String, Option<Kind>)>,
    named: HashMap<String, TypeId>,
    defaults: HashMap<(TypeId, usize), String>,
    times_in_text: HashSet<TypeId>,
    dialect: Dialect,
}

impl Parser {
    fn add(&mut self, name: &str, kind: Option<Kind>) -> TypeId {
        self.types.push((name.to_owned(), kind));
        TypeId(self.types.len() - 1)
    }

    fn slot(&mut self, full_name: String) -> TypeId {
        let id = self.named.get(&full_name).copied().unwrap_or_else(|| self.add(&full_name, None));
        *self.named.entry(full_name).or_insert(id)
    }

    fn kind(&mut self, json: &Value, namespace: &str) -> Result<TypeId, String> {
        match json {
            Value::String(name) => Ok(self.by_name(name, &Map::new(), namespace)),
            Value::Array(branches) if branches.len() > MOST_BRANCHES => {
                Err(format!("a union has over {MOST_BRANCHES} branches"))
            }
            Value::Array(branches) => {
                let branch = |json| self.kind(json, namespace).map(|id| Branch { id, needs_name: false });
                let branches = branches.iter().map(branch).collect::<Result<_, _>>()?;
                Ok(self.add("union", Some(Kind::Union(branches))))
            }
            Value::Object(object) => match part(object, "type")? {
                Value::String(word) => match word.as_str() {
                    "record" | "error" | "enum" | "fixed" => self.definition(word, object, namespace),
                    "array" | "map" => {
                        let inner =
                            self.kind(part(object, if word == "map" { "values" } else { "items" })?, namespace)?;
                        Ok(self.add(word, Some(if word == "map" { Kind::Map(inner) } else { Kind::Array(inner) })))
                    }
                    name => Ok(self.by_name(name, object, namespace)),
                },
                nested => self.kind(nested, namespace),
            },
            _ => Err("a type is neither a name, an object nor a union".to_owned()),
        }
    }

    fn by_name(&mut self, name: &str, object: &Map<String, Value>, namespace: &str) -> TypeId {
        let plain = match name {
            "null" => Kind::Null,
            "boolean" => Kind::Boolean,
            "int" => Kind::Int,
            "long" => Kind::Long,
            "float" => Kind::Float,
            "double" => Kind::Double,
            "string" => Kind::String,
            "bytes" => Kind::Bytes(None),
            _ => {
                let full = full_name(name, namespace);
                let is_outside = !self.named.contains_key(&full) && self.named.contains_key(name);
                return self.slot(if is_outside { name.to_owned() } else { full });
            }
        };
        let named = connect::name(object).filter(|_| self.dialect == Dialect::Connect);
        let kind = named.and_then(|named| connect::kind(named, &plain, object));
        let id = self.add(name, Some(kind.unwrap_or_else(|| logical(plain, object))));
        self.times_in_text.extend((name == "string" && named == Some(connect::TIME_IN_TEXT)).then_some(id));
        id
    }

    fn definition(&mut self, word: &str, object: &Map<String, Value>, outer: &str) -> Result<TypeId, String> {
        let name = full_name(text(object, "name")?, object.get("namespace").and_then(Value::as_str).unwrap_or(outer));
        let (id, namespace) = (self.slot(name.clone()), name.rsplit_once('.').map_or("", |(namespace, _)| namespace));
        let list =
            |key: &str| part(object, key)?.as_array().ok_or_else(|| format!("the {key} of {name:.100} are no list"));
        let kind = match word {
            "enum" => {
                let symbols = list("symbols")?.iter().map(|symbol| symbol.as_str().map(str::to_owned));
                Kind::Enum(symbols.collect::<Option<_>>().ok_or("a symbol is no string")?)
            }
            "fixed" => {
                let size = number(part(object, "size")?).ok_or("a size is no number")?;
                logical(Kind::Bytes(Some(size as usize)), object)
            }
            _ => {
                let (mut fields, mut names) = (Vec::new(), BTreeSet::new());
                for field in list("fields")? {
                    let field = field.as_object().ok_or("a field is no object")?;
                    let own = text(field, "name")?;
                    if !names.insert(own) {
                        return Err(format!("{name:.100} has two fields named {own:.100}"));
                    }
                    if let Some(default) = field.get("default").filter(|default| !default.is_null()) {
                        self.defaults.insert((id, fields.len()), default.to_string());
                    }
                    fields.push((own.to_owned(), self.kind(part(field, "type")?, namespace)?));
                }
                let kinds = Vec::from_iter(fields.iter().map(|(_, id)| &self.types[id.0].1));
                let is_a_number = self.dialect == Dialect::Connect
                    && connect::name(object) == Some(connect::SCALED_DIGITS)
                    && matches!(kinds[..], [Some(Kind::Int), Some(Kind::Bytes(None))]);
                if is_a_number { Kind::ScaledDigits } else { Kind::Record(fields) }
            }
        };
        self.types[id.0].1 = Some(kind);
        Ok(id)
    }
}

pub(crate) fn full_name(name: &str, namespace: &str) -> String {
    match name.strip_prefix('.') {
        Some(absolute) => absolute.to_owned(),
        None if name.contains('.') || namespace.is_empty() => name.to_owned(),
        None => format!("{namespace}.{name}"),
    }
}

fn part<'a>(object: &'a Map<String, Value>, key: &str) -> Result<&'a Value, String> {
    object.get(key).ok_or_else(|| format!("a type or a field has no `{key}`"))
}

fn text<'a>(object: &'a Map<String, Value>, key: &str) -> Result<&'a str, String> {
    part(object, key)?.as_str().ok_or_else(|| format!("a `{key}` is no string"))
}

fn number(json: &Value) -> Option<u32> {
    json.as_u64()?.try_into().ok()
}

/// The specification has a reader ignore a logical type that is unknown or invalid.
fn logical(plain: Kind, object: &Map<String, Value>) -> Kind {
    use TimeUnit::{Micros, Millis, Nanos};
    let name = object.get("logicalType").and_then(Value::as_str).unwrap_or_default();
    let (precision, scale) = (object.get("precision").and_then(number), object.get("scale").map_or(Some(0), number));
    match (name, plain) {
        ("decimal", Kind::Bytes(size))
            if let (Some(precision @ 1..), Some(scale)) = (precision, scale)
                && scale <= precision =>
        {
            Kind::Decimal { size, precision, scale }
        }
        ("big-decimal", Kind::Bytes(None)) => Kind::BigDecimal,
        ("uuid", Kind::Bytes(Some(16))) => Kind::Uuid,
        ("duration", Kind::Bytes(Some(12))) => Kind::Duration,
        ("date", Kind::Int) => Kind::Temporal(Temporal::Date),
        ("time-millis", Kind::Int) => Kind::Temporal(Temporal::Time(Millis)),
        ("time-micros", Kind::Long) => Kind::Temporal(Temporal::Time(Micros)),
        ("timestamp-millis", Kind::Long) => Kind::Temporal(Temporal::Instant(Millis)),
        ("timestamp-micros", Kind::Long) => Kind::Temporal(Temporal::Instant(Micros)),
        ("timestamp-nanos", Kind::Long) => Kind::Temporal(Temporal::Instant(Nanos)),
        ("local-timestamp-millis", Kind::Long) => Kind::Temporal(Temporal::Local(Millis)),
        ("local-timestamp-micros", Kind::Long) => Kind::Temporal(Temporal::Local(Micros)),
        ("local-timestamp-nanos", Kind::Long) => Kind::Temporal(Temporal::Local(Nanos)),
        (_, plain) => plain,
    }
}
