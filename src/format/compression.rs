//! Gzip and zstd, in both directions.

use std::io::{self, BufReader, Cursor, Read, Write};

use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;

use super::Input;
use crate::api::FileCompression;
use crate::ports::FrameError;

const BUFFER_BYTES: usize = 64 << 10;
/// A 512 KiB window costs little in size, and keeps each open file's compressor small.
const ZSTD_WINDOW_LOG: u32 = 19;

/// The first `count` bytes, and the input with those put back.
pub(super) fn peek(mut input: Input, count: u64) -> io::Result<(Vec<u8>, Input)> {
    let mut head = Vec::new();
    input.by_ref().take(count).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(input))))
}

/// The content of a file, whatever its name says about its compression. Joined members and frames are all read.
pub(crate) fn decompressed(input: Input) -> Result<Input, FrameError> {
    let (head, input) = peek(input, 10)?;
    let foreign = match head.as_slice() {
        [0x1f, 0x8b, ..] => return Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, MultiGzDecoder::new(input)))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            return Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, zstd::Decoder::with_buffer(input)?)));
        }
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => "a bzip2 file",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "an xz file",
        [0x04, 0x22, 0x4d, 0x18, ..] => "an LZ4 file",
        [0xff, 0x06, 0x00, 0x00, b's', b'N', ..] => "a Snappy file",
        [b'P', b'K', 3, 4, ..] => "a ZIP archive or a spreadsheet",
        [b'P', b'A', b'R', b'1', 0x15, ..] => {
            return Err(FrameError::file(
                1,
                "it is a Parquet file: set format to Parquet, or leave it out with `exclude`",
            ));
        }
        [b'O', b'b', b'j', 1, ..] => "an Avro file",
        _ => return Ok(input),
    };
    Err(FrameError::file(
        1,
        format!("it is {foreign}, and only plain, gzip and zstd files are read: leave it out with `exclude`"),
    ))
}

/// Compresses into `W`, as one member or frame.
pub(crate) enum Compressor<W: Write> {
    None(W),
    Gzip(GzEncoder<W>),
    Zstd(zstd::Encoder<'static, W>),
}

impl<W: Write> Compressor<W> {
    pub(crate) fn new(compression: FileCompression, output: W) -> io::Result<Self> {
        Ok(match compression {
            FileCompression::None => Self::None(output),
            FileCompression::Snappy => return Err(io::Error::other("Snappy is for Parquet only")),
            FileCompression::Gzip => Self::Gzip(GzEncoder::new(output, flate2::Compression::default())),
            FileCompression::Zstd => {
                let mut encoder = zstd::Encoder::new(output, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.window_log(ZSTD_WINDOW_LOG)?;
                encoder.include_checksum(true)?;
                Self::Zstd(encoder)
            }
        })
    }

    /// About how much memory its state takes.
    pub(crate) fn state_bytes(&self) -> usize {
        match self {
            Self::None(_) => 0,
            Self::Gzip(_) => 512 << 10,
            Self::Zstd(_) => 2 << 20,
        }
    }

    pub(crate) fn output(&self) -> &W {
        match self {
            Self::None(output) => output,
            Self::Gzip(encoder) => encoder.get_ref(),
            Self::Zstd(encoder) => encoder.get_ref(),
        }
    }

    pub(crate) fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::None(output) => output.write_all(bytes),
            Self::Gzip(encoder) => encoder.write_all(bytes),
            Self::Zstd(encoder) => encoder.write_all(bytes),
        }
    }

    pub(crate) fn finish(self) -> io::Result<W> {
        match self {
            Self::None(output) => Ok(output),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}
