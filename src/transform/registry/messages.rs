//! Finds which of a Protobuf schema's messages a record is, and what decoding it would take.

use prost_reflect::prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_reflect::{FileDescriptor, Kind, MessageDescriptor};

use super::imports::{Compiled, ROOT_FILE};
use crate::format::schema_id::Selector;

/// The library's own limit.
const DEEPEST: usize = 100;
/// What the library takes for a message, a field of one, and an item of a list, with room for their lists to double.
const MESSAGE_BYTES: usize = 800;
const FIELD_BYTES: usize = 200;
const ITEM_BYTES: usize = 120;

/// Takes what names the message off `data`.
pub(super) fn select(compiled: &Compiled, selector: Selector<'_>, data: &mut &[u8]) -> Option<MessageDescriptor> {
    let file = defining_file(compiled.pool.get_file_by_name(ROOT_FILE)?);
    match selector {
        Selector::Indexes([]) => file.messages().next(),
        Selector::Indexes(mut indexes) => by_indexes(compiled, &file, &mut indexes),
        Selector::InData => by_reference(&file, data).or_else(|| by_indexes(compiled, &file, data)),
        Selector::Name(name) => {
            // Only a message that is named as the header says can be a reference: the data itself may look like one.
            let mut rest = *data;
            let referred =
                by_reference(&file, &mut rest).filter(|message| name.is_none_or(|name| is_named(message, name)));
            *data = if referred.is_some() { rest } else { data };
            referred.or_else(|| name.map_or(file.messages().next(), |name| by_name(&file, name)))
        }
    }
}

/// A file with nothing but a public import stands for that.
fn defining_file(file: FileDescriptor) -> FileDescriptor {
    let imported = file.public_dependencies().next().filter(|_| file.messages().len() == 0);
    imported.map_or(file, defining_file)
}

fn is_named(message: &MessageDescriptor, name: &[u8]) -> bool {
    [message.name(), message.full_name()].iter().any(|own| own.as_bytes() == name)
}

fn by_name(file: &FileDescriptor, name: &[u8]) -> Option<MessageDescriptor> {
    let nested =
        || file.parent_pool().all_messages().find(|message| message.parent_file() == *file && is_named(message, name));
    file.messages().find(|message| is_named(message, name)).or_else(nested)
}

/// Apicurio's serializer first writes a length, and a message whose only field is the name.
fn by_reference(file: &FileDescriptor, data: &mut &[u8]) -> Option<MessageDescriptor> {
    let [length @ ..0x80, 0x0a, name_length, rest @ ..] = *data else { return None };
    let (name, rest) =
        rest.split_at_checked((*name_length).into()).filter(|_| length.checked_sub(2) == Some(*name_length))?;
    by_name(file, name).inspect(|_| *data = rest)
}

/// A count and that many indexes, of a message and of those nested in it. None means the first.
fn by_indexes(compiled: &Compiled, file: &FileDescriptor, data: &mut &[u8]) -> Option<MessageDescriptor> {
    let count = decode_varint(data).ok()?;
    // Python's client once wrote them without zigzag, which an odd count gives away.
    let divisor = 2 - count % 2;
    let mut next = || usize::try_from(decode_varint(data).ok().filter(|index| index % divisor == 0)? / divisor).ok();
    let outermost = file.messages().nth(if count == 0 { 0 } else { next()? })?;
    (1..count / divisor).try_fold(outermost, |outer, _| {
        let (index, is_written) =
            (next()?, |child: &MessageDescriptor| !compiled.implicit_entries.contains(child.full_name()));
        // Confluent's readers count the messages of the text. Past those, the writer must have counted as protoc does.
        let child = outer.child_messages().filter(is_written).nth(index).or_else(|| outer.child_messages().nth(index));
        child.filter(|child| !child.is_map_entry())
    })
}

/// About how much memory the library takes to decode it. Malformed data is left for the library to refuse.
pub(super) fn decoded_bytes(message: &MessageDescriptor, mut data: &[u8], depth: usize) -> usize {
    let mut bytes = MESSAGE_BYTES;
    while let Ok((number, wire_type)) = decode_key(&mut data) {
        let before = data;
        if skip_field(wire_type, number, &mut data, DecodeContext::default()).is_err() {
            // The library gets as far as the fault.
            return bytes + if wire_type == WireType::StartGroup { before.len() * MESSAGE_BYTES / 2 } else { 0 };
        }
        let mut content = &before[..before.len() - data.len()];
        let kind = || {
            message.get_field(number).map(|field| field.kind()).or_else(|| Some(message.get_extension(number)?.kind()))
        };
        bytes += FIELD_BYTES;
        bytes += match wire_type {
            WireType::StartGroup => content.len() * MESSAGE_BYTES / 2,
            WireType::LengthDelimited => match (decode_varint(&mut content), kind()) {
                (_, Some(Kind::Message(inner))) if depth < DEEPEST => decoded_bytes(&inner, content, depth + 1),
                (_, Some(Kind::String | Kind::Bytes | Kind::Message(_)) | None) => content.len(),
                (_, Some(Kind::Double | Kind::Fixed64 | Kind::Sfixed64)) => content.len() / 8 * ITEM_BYTES,
                (_, Some(Kind::Float | Kind::Fixed32 | Kind::Sfixed32)) => content.len() / 4 * ITEM_BYTES,
                (_, Some(_)) => content.iter().filter(|byte| **byte < 0x80).count() * ITEM_BYTES,
            },
            _ => 0,
        };
    }
    bytes
}
