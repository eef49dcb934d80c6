//! Text as people save it: any byte order mark, encoding and line ending, read as UTF-8 lines of bounded length.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding};

use super::Input;
use super::compression::peek;
use crate::api::TextEncoding;
use crate::ports::FrameError;

const HEAD_BYTES: u64 = 64 << 10;
pub(crate) const BOM: &[u8] = b"\xef\xbb\xbf";

pub(super) struct Text {
    pub(super) input: Input,
    /// The start of the text, for deciding how to read it.
    pub(super) head: Vec<u8>,
    /// The number of the line that `input` is in.
    pub(super) line: u64,
    pub(super) terminator: u8,
    pub(super) record_bytes: usize,
    encoding: TextEncoding,
    /// The name of the field that sets the encoding.
    option: &'static str,
    /// The rest of a line that was too long has yet to be passed.
    in_long_line: bool,
}

impl Text {
    pub(super) fn open(
        input: Input,
        encoding: TextEncoding,
        option: &'static str,
        record_bytes: usize,
    ) -> Result<Self, FrameError> {
        let (start, mut input) = peek(input, 4)?;
        let marked = Encoding::for_bom(&start).filter(|_| encoding != TextEncoding::Raw);
        io::copy(&mut input.by_ref().take(marked.map_or(0, |(_, length)| length as u64)), &mut io::sink())?;
        match (marked.map(|(marked, _)| marked).or_else(|| charset(encoding)), start.as_slice()) {
            (_, [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff]) if encoding != TextEncoding::Raw => {
                return Err(FrameError::file(1, "it is UTF-32, which is not read: save it as UTF-8"));
            }
            (Some(charset), _) if charset != encoding_rs::UTF_8 => {
                let transcoder =
                    Transcoder { input, decoder: charset.new_decoder_without_bom_handling(), is_done: false };
                input = Box::new(BufReader::with_capacity(HEAD_BYTES as usize, transcoder));
            }
            (None, [first, 0, _, 0] | [0, first, 0, _]) if *first != 0 && encoding == TextEncoding::Utf8 => {
                let guess = if start[0] == 0 { "Utf16Be" } else { "Utf16Le" };
                return Err(FrameError::file(
                    1,
                    format!("it looks like UTF-16 with no byte order mark: set {option} to {guess}"),
                ));
            }
            _ => {}
        }
        let (head, input) = peek(input, HEAD_BYTES)?;
        let body = &head[..head.len().saturating_sub(usize::from(head.len() as u64 == HEAD_BYTES))];
        let terminator = if body.contains(&b'\r') && !head.contains(&b'\n') && encoding != TextEncoding::Raw {
            b'\r'
        } else {
            b'\n'
        };
        Ok(Self { input, head, line: 1, terminator, record_bytes, encoding, option, in_long_line: false })
    }

    /// The next line that is not blank, without its ending, and its number.
    pub(super) fn next_line(&mut self) -> Result<Option<(u64, Vec<u8>)>, FrameError> {
        if std::mem::take(&mut self.in_long_line) {
            self.input.skip_until(self.terminator)?;
        }
        loop {
            let (number, mut line) = (self.line, Vec::new());
            let longest = self.record_bytes as u64 + (BOM.len() + "\r\n".len()) as u64;
            if self.input.by_ref().take(longest).read_until(self.terminator, &mut line)? == 0 {
                return Ok(None);
            }
            self.line += 1;
            self.in_long_line = line.pop_if(|last| *last == self.terminator).is_none() && line.len() as u64 == longest;
            if self.encoding != TextEncoding::Raw {
                line.pop_if(|last| *last == b'\r');
                // Files that were joined each bring their own.
                if line.starts_with(BOM) {
                    line.drain(..BOM.len());
                }
            }
            if line.len() > self.record_bytes {
                let error = self.too_long(number);
                return Err(if self.in_long_line { error.with_start(line) } else { error.with_bytes(line) });
            }
            if !line.trim_ascii().is_empty() {
                return Ok(Some((number, line)));
            }
        }
    }

    pub(super) fn too_long(&self, line: u64) -> FrameError {
        FrameError::record(line, format!("the record is over limits.recordBytes ({})", self.record_bytes))
    }

    pub(super) fn check_encoding(&self, line: u64, bytes: &[u8]) -> Result<(), FrameError> {
        if self.encoding == TextEncoding::Raw || str::from_utf8(bytes).is_ok() {
            return Ok(());
        }
        let (encoding, option) = (self.encoding, self.option);
        Err(FrameError::record(
            line,
            format!("it is not {encoding:?} text: set {option} to the file's, such as Windows1252"),
        )
        .with_bytes(bytes))
    }

    pub(super) fn consume(&mut self, count: usize) -> io::Result<()> {
        self.line += memchr::memchr_iter(self.terminator, &self.input.fill_buf()?[..count]).count() as u64;
        self.input.consume(count);
        Ok(())
    }

    /// Passes the bytes that `skips` accepts, and gives the next one without consuming it.
    pub(super) fn skip_while(&mut self, skips: impl Fn(u8) -> bool) -> io::Result<Option<u8>> {
        loop {
            let buffer = self.input.fill_buf()?;
            let (count, next) =
                buffer.iter().position(|byte| !skips(*byte)).map_or((buffer.len(), None), |at| (at, Some(buffer[at])));
            self.consume(count)?;
            if next.is_some() || count == 0 {
                return Ok(next);
            }
        }
    }
}

fn charset(encoding: TextEncoding) -> Option<&'static Encoding> {
    Some(match encoding {
        TextEncoding::Utf8 | TextEncoding::Raw => return None,
        TextEncoding::Utf16Le => encoding_rs::UTF_16LE,
        TextEncoding::Utf16Be => encoding_rs::UTF_16BE,
        TextEncoding::Windows1250 => encoding_rs::WINDOWS_1250,
        TextEncoding::Windows1251 => encoding_rs::WINDOWS_1251,
        TextEncoding::Windows1252 | TextEncoding::Latin1 => encoding_rs::WINDOWS_1252,
        TextEncoding::MacRoman => encoding_rs::MACINTOSH,
        TextEncoding::ShiftJis => encoding_rs::SHIFT_JIS,
        TextEncoding::Gbk => encoding_rs::GBK,
        TextEncoding::Big5 => encoding_rs::BIG5,
        TextEncoding::EucKr => encoding_rs::EUC_KR,
    })
}

/// Turns text into UTF-8. What cannot be decoded becomes a byte that UTF-8 never has, so that its line is refused, not altered.
struct Transcoder {
    input: Input,
    decoder: Decoder,
    is_done: bool,
}

impl Read for Transcoder {
    /// Only its `BufReader` calls this, with a large buffer.
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        while !self.is_done {
            let (source, room) = (self.input.fill_buf()?, output.len() - 1);
            let is_last = source.is_empty();
            let (result, read, mut written) =
                self.decoder.decode_to_utf8_without_replacement(source, &mut output[..room], is_last);
            self.input.consume(read);
            self.is_done = is_last && result == DecoderResult::InputEmpty;
            if let DecoderResult::Malformed(..) = result {
                output[written] = 0xff;
                written += 1;
            }
            if written > 0 {
                return Ok(written);
            }
        }
        Ok(0)
    }
}
