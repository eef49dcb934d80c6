//! `Avro`: each record of a container file, as JSON.

use std::io::{self, BufRead, Read};

use super::super::input::{Input, read_within};
use super::super::scalars::{close, push_json, push_json_string};
use super::super::{record, unpack};
use super::{DURATION_PARTS, Data, Item, Schema, TYPE_FIELD, TypeId};
use crate::model::Record;
use crate::ports::{FrameError, RecordFramer};

const MAGIC: [u8; 4] = *b"Obj\x01";
const LARGEST_HEADER_BYTES: u64 = 4 << 20;
/// Writers close a block at 16 to 64 KiB, but one record may be larger, and some tools write one block only.
const LEAST_BLOCK_LIMIT_BYTES: usize = 64 << 20;
const DEEPEST: usize = 128;

type Unpack = fn(&[u8], usize, &mut Vec<u8>) -> io::Result<bool>;

pub(in super::super) struct AvroFramer {
    input: Input,
    schema: Schema,
    unpack: Unpack,
    sync: [u8; 16],
    block: Vec<u8>,
    /// Where the block's next record starts, and how many it has left.
    place: usize,
    left: u64,
    row: u64,
    record_bytes: usize,
}

impl AvroFramer {
    pub(in super::super) fn open(mut input: Input, record_bytes: usize) -> Result<Self, FrameError> {
        let refusal = |cause: String| FrameError::whole(format!("it cannot be read as Avro: {cause}"));
        if array(&mut input).ok() != Some(MAGIC) {
            return Err(refusal("it is another kind of file: set format, or leave it out with `exclude`".to_owned()));
        }
        let (schema, codec) = read_header(&mut input.by_ref().take(LARGEST_HEADER_BYTES))
            .map_err(|_| refusal(format!("its header is damaged, or over {LARGEST_HEADER_BYTES} bytes")))?;
        let schema = Schema::parse(&schema, [], super::Dialect::Avro)
            .map_err(|cause| refusal(format!("its schema: {cause}")))?;
        let unpack = unpacker(&codec).ok_or_else(|| refusal(format!("its codec, {codec:.30}, is unknown")))?;
        let sync = array(&mut input)?;
        Ok(Self { input, schema, unpack, sync, block: Vec::new(), place: 0, left: 0, row: 0, record_bytes })
    }

    /// What a block may take, and the JSON of a record that is to be passed over.
    fn limit(&self) -> usize {
        self.record_bytes.saturating_mul(4).max(LEAST_BLOCK_LIMIT_BYTES)
    }

    fn read_block(&mut self) -> io::Result<()> {
        let limit = self.limit();
        let too_large = || io::Error::other(format!("a block is over {limit} bytes: raise limits.recordBytes"));
        let (count, size) = (length(&mut self.input)?, length(&mut self.input)?);
        // Only records of no bytes could outnumber a block's.
        if count.max(size) > limit as u64 {
            return Err(too_large());
        }
        let packed = exactly(&mut self.input, size)?;
        if array(&mut self.input)? != self.sync {
            return Err(io::Error::other("a block does not end with the file's marker"));
        }
        (self.block, self.place, self.left) = (Vec::new(), 0, count);
        if (self.unpack)(&packed, limit, &mut self.block)? { Ok(()) } else { Err(too_large()) }
    }
}

impl RecordFramer for AvroFramer {
    fn next_record(&mut self) -> Result<Option<Record<'static>>, FrameError> {
        while self.left == 0 {
            if self.place < self.block.len() {
                return Err(FrameError::row(self.row + 1, "a block has more than its records").for_the_file());
            }
            if self.input.fill_buf()?.is_empty() {
                return Ok(None);
            }
            self.read_block()?;
        }
        (self.row, self.left) = (self.row + 1, self.left - 1);
        let (data, most, spare) = (Data(&self.block[self.place..]), self.record_bytes, self.limit());
        let mut writer = JsonWriter { schema: &self.schema, data, text: Vec::new(), most, spare, fault: None };
        writer.value(self.schema.root, 0).map_err(|cause| FrameError::row(self.row, cause).for_the_file())?;
        self.place = self.block.len() - writer.data.0.len();
        match writer.fault {
            Some(fault) => Err(FrameError::row(self.row, fault)),
            None => Ok(Some(record(writer.text))),
        }
    }
}

/// After a fault that costs only this record it goes on to the record's end, where the next one starts.
struct JsonWriter<'a> {
    schema: &'a Schema,
    data: Data<'a>,
    text: Vec<u8>,
    most: usize,
    /// How much more text it may make and throw away.
    spare: usize,
    fault: Option<String>,
}

impl JsonWriter<'_> {
    fn value(&mut self, id: TypeId, depth: usize) -> Result<(), String> {
        if depth > DEEPEST {
            return Err(format!("it is nested more than {DEEPEST} deep"));
        }
        match self.data.item(self.schema, id)? {
            Item::Scalar(scalar) => {
                let fault = scalar.write(&mut self.text).err();
                self.fault = self.fault.take().or(fault.map(str::to_owned));
            }
            Item::Duration(parts) => {
                let parts = DURATION_PARTS.iter().zip(parts).map(|(name, part)| ((*name).to_owned(), part.into()));
                push_json(&mut self.text, &serde_json::Map::from_iter(parts));
            }
            Item::Array(item) => {
                self.text.push(b'[');
                let mut in_block = 0;
                while self.data.has_more(&mut in_block)? {
                    self.value(item, depth + 1)?;
                    self.text.push(b',');
                }
                close(&mut self.text, b']');
            }
            Item::Map(value) => {
                self.text.push(b'{');
                let mut in_block = 0;
                while self.data.has_more(&mut in_block)? {
                    let key = self.data.key()?;
                    self.field(key, value, depth)?;
                }
                close(&mut self.text, b'}');
            }
            Item::Record(fields, name) => {
                self.text.push(b'{');
                if let Some(name) = name {
                    self.text.extend(format!("\"{TYPE_FIELD}\":{},", serde_json::Value::from(name)).bytes());
                }
                fields.iter().try_for_each(|(name, id)| self.field(name, *id, depth))?;
                close(&mut self.text, b'}');
            }
            Item::Named(name, id) => {
                self.text.push(b'{');
                self.field(name, id, depth)?;
                close(&mut self.text, b'}');
            }
        }
        if self.text.len() > self.most {
            let fault = self.fault.insert(format!("the record is over limits.recordBytes ({})", self.most));
            self.spare = self.spare.checked_sub(self.text.len()).ok_or_else(|| fault.clone())?;
            self.text.clear();
        }
        Ok(())
    }

    fn field(&mut self, name: &str, id: TypeId, depth: usize) -> Result<(), String> {
        push_json_string(&mut self.text, name);
        self.text.push(b':');
        self.value(id, depth + 1)?;
        self.text.push(b',');
        Ok(())
    }
}

/// Gives the schema and the codec.
fn read_header(input: &mut impl Read) -> io::Result<(String, String)> {
    let (mut schema, mut codec) = (String::new(), "null".to_owned());
    loop {
        let count = long(input)?;
        match count {
            0 => return Ok((schema, codec)),
            ..0 => drop(long(input)?),
            _ => {}
        }
        for _ in 0..count.unsigned_abs() {
            let mut next = || length(input).and_then(|length| exactly(input, length));
            match (next()?.as_slice(), next()?) {
                (b"avro.schema", value) => schema = String::from_utf8(value).map_err(io::Error::other)?,
                (b"avro.codec", value) => codec = String::from_utf8(value).map_err(io::Error::other)?,
                _ => {}
            }
        }
    }
}

fn unpacker(codec: &str) -> Option<Unpack> {
    Some(match codec {
        "null" => |packed, most, plain| read_within(packed, most, plain),
        "deflate" => |packed, most, plain| read_within(flate2::bufread::DeflateDecoder::new(packed), most, plain),
        "bzip2" => |packed, most, plain| read_within(bzip2::bufread::BzDecoder::new(packed), most, plain),
        "xz" => |packed, most, plain| read_within(unpack::xz(packed)?, most, plain),
        "zstandard" => |packed, most, plain| read_within(zstd::Decoder::with_buffer(packed)?, most, plain),
        "snappy" => snappy,
        _ => return None,
    })
}

fn snappy(packed: &[u8], most: usize, plain: &mut Vec<u8>) -> io::Result<bool> {
    let (packed, checksum) = packed.split_last_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
    if snap::raw::decompress_len(packed)? > most {
        return Ok(false);
    }
    *plain = snap::raw::Decoder::new().decompress_vec(packed)?;
    match crc_fast::crc32_iso_hdlc(plain) == u32::from_be_bytes(*checksum) {
        true => Ok(true),
        false => Err(io::Error::other("a block's checksum does not match")),
    }
}

fn array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

/// It allocates only for the bytes that are really there.
fn exactly(input: &mut impl Read, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let is_whole = input.take(length).read_to_end(&mut bytes)? as u64 == length;
    if is_whole { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

fn long(input: &mut impl Read) -> io::Result<i64> {
    let mut bytes = [0; 10];
    for byte in &mut bytes {
        [*byte] = array(input)?;
        if *byte < 0x80 {
            break;
        }
    }
    Data(&bytes).long().map_err(io::Error::other)
}

fn length(input: &mut impl Read) -> io::Result<u64> {
    u64::try_from(long(input)?).map_err(|_| io::Error::other("a length is negative"))
}
