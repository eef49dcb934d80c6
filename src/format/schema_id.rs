//! Where a record names its schema: in a header, or in front of its data.

use uuid::Uuid;

use crate::model::{Record, SchemaId};

/// What says which of a Protobuf schema's messages the data is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Selector<'a> {
    InData,
    Indexes(&'a [u8]),
    /// With none, the first.
    Name(Option<&'a [u8]>),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Framed<'a> {
    pub(crate) id: SchemaId,
    pub(crate) selector: Selector<'a>,
    pub(crate) data: &'a [u8],
}

/// `part` is `key` or `value`, and `bytes` are that of the record.
pub(crate) fn framed<'a>(record: &'a Record<'_>, part: &str, bytes: &'a [u8]) -> Result<Framed<'a>, &'static str> {
    let header = |[start, middle, end]: [&str; 3]| {
        let is_named = |name: &[u8]| name.iter().copied().eq(start.bytes().chain(middle.bytes()).chain(end.bytes()));
        record.headers.iter().rfind(|header| is_named(&header.name)).and_then(|header| header.value.as_deref())
    };
    const MALFORMED: &str = "the schema's id in its header is malformed";
    if let Some(value) = header(["__", part, "_schema_id"]) {
        let (id, indexes) = split_id(value).ok_or(MALFORMED)?;
        return Ok(Framed { id, selector: Selector::Indexes(indexes), data: bytes });
    }
    let apicurio = |name: &str| header(["apicurio.", part, name]);
    let long = |value: &[u8]| value.try_into().map(u64::from_be_bytes).map_err(|_| MALFORMED);
    let id = match (apicurio(".contentId"), apicurio(".globalId")) {
        (Some(value), _) => SchemaId::Content(long(value)?),
        (_, Some(value)) => SchemaId::Global(long(value)?),
        (None, None) => {
            let (id, data) = split_id(bytes).ok_or("it has no schema's id, in a header or after a zero byte")?;
            return Ok(Framed { id, selector: Selector::InData, data });
        }
    };
    if apicurio(".encoding") == Some(b"JSON") {
        return Err("it is Avro encoded as JSON: set the format to Json");
    }
    let name = header(["apicurio.protobuf.type", "", if part == "key" { ".key" } else { "" }]);
    Ok(Framed { id, selector: Selector::Name(name), data: bytes })
}

/// Whether a header says how that part is encoded, and so would mislead a reader once the part has been decoded.
pub(crate) fn names_a_schema(header: &[u8], part: &str) -> bool {
    let name = str::from_utf8(header).unwrap_or_default();
    let after = |start: &str| name.strip_prefix(start)?.strip_prefix(part);
    after("__") == Some("_schema_id")
        || after("apicurio.").is_some_and(|rest| rest.starts_with('.'))
        || name.strip_prefix("apicurio.protobuf.type") == Some(if part == "key" { ".key" } else { "" })
}

/// No registry has a negative id, or the id 0. So four more zeros start one of Apicurio's, which has eight bytes.
fn split_id(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes.split_first()? {
        (0, rest) if let Some((long @ [0, 0, 0, 0, ..], data)) = rest.split_first_chunk::<8>() => {
            Some((SchemaId::Global(u64::from_be_bytes(*long)), data))
        }
        (0, rest) => {
            let (number, data) = rest.split_first_chunk()?;
            Some((SchemaId::Number(i32::from_be_bytes(*number).try_into().ok()?), data))
        }
        (1, rest) => rest.split_first_chunk().map(|(guid, data)| (SchemaId::Guid(Uuid::from_bytes(*guid)), data)),
        _ => None,
    }
}
