//! Takes gzip or zstd off a stream, and turns JSON into UTF-8.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use flate2::read::MultiGzDecoder;

use crate::codec::Format;

const BUFFER_BYTES: usize = 64 << 10;

pub(crate) type Stream = Box<dyn BufRead + Send>;

pub(crate) fn decompress(mut input: impl Read + Send + 'static, format: Format) -> io::Result<Stream> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    let input = Cursor::new(magic.clone()).chain(input);
    let mut input: Box<dyn Read + Send> = match magic[..] {
        [0x1F, 0x8B, ..] => gunzip(input),
        // A zstd stream starts with a frame of data, or with one to skip.
        [0x28, 0xB5, 0x2F, 0xFD] | [0x50..=0x5F, 0x2A, 0x4D, 0x18] => unzstd(input)?,
        _ => Box::new(input),
    };
    if format == Format::Json {
        input = Box::new(as_utf8(input));
    }
    Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, input)))
}

/// `input` without its byte-order mark, and as UTF-8 if that mark says that it is UTF-16. Other bytes pass
/// unchanged, so that a record with an invalid byte is rejected and not altered.
pub(crate) fn as_utf8<R: Read>(input: R) -> DecodeReaderBytes<R, Vec<u8>> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

pub(crate) fn gunzip(input: impl Read + Send + 'static) -> Box<dyn Read + Send> {
    Box::new(Decompressed { name: "gzip", decoder: MultiGzDecoder::new(input) })
}

pub(crate) fn unzstd(input: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    Ok(Box::new(Decompressed { name: "zstd", decoder: zstd::Decoder::new(input)? }))
}

/// A decoder whose errors name the compression.
struct Decompressed<R> {
    name: &'static str,
    decoder: R,
}

impl<R: Read> Read for Decompressed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.decoder.read(buffer).map_err(|error| {
            let problem = match error.kind() {
                ErrorKind::UnexpectedEof => "is truncated".to_owned(),
                _ => format!("cannot be decoded: {error}"),
            };
            io::Error::new(error.kind(), format!("the {} stream {problem}", self.name))
        })
    }
}
