//! Takes compression and UTF-16 off a stream, going by its content.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use super::Format;
use super::compression::{Decompressed, Gzip, Zstd};

pub(crate) type Stream = Box<dyn BufRead + Send>;

/// Files that people give by mistake, with what to say about each.
const FOREIGN: [(&[u8], &str); 7] = [
    (b"\xFD7zX", "it is xz-compressed; pipe it through `xz -dc`"),
    (b"BZh", "it is bzip2-compressed; pipe it through `bzip2 -dc`"),
    (b"PK\x03\x04", "it is a zip archive or a spreadsheet; export it as JSON Lines"),
    (b"PAR1", "it is a Parquet file; convert it with DuckDB, as docs/recipes.md shows"),
    (b"WARC", "it is a WARC file; convert it with warcio, as docs/recipes.md shows"),
    (b"\xFF\xFE\0\0", "it is UTF-32; convert it to UTF-8"),
    (b"{\0", "it looks like UTF-16 without a byte-order mark; convert it to UTF-8"),
];

pub(crate) fn decompress(input: impl Read + Send + 'static, format: Format) -> io::Result<Stream> {
    let (magic, input) = sniff(input)?;
    let (magic, input) = match magic[..] {
        [0x1F, 0x8B, ..] => sniff(Decompressed::new(input, Gzip::new()))?,
        [0x28, 0xB5, 0x2F, 0xFD] | [0x50..=0x5F, 0x2A, 0x4D, 0x18] => {
            sniff(Decompressed::new(input, Zstd::new()?))?
        }
        _ => (magic, input),
    };
    if let Some((_, advice)) = FOREIGN.iter().find(|(start, _)| magic.starts_with(start)) {
        return Err(io::Error::new(io::ErrorKind::InvalidData, *advice));
    }
    Ok(match (format, &magic[..]) {
        (Format::Json, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) => {
            Box::new(BufReader::new(encoding_rs_io::DecodeReaderBytes::new(input)))
        }
        _ => input,
    })
}

/// The stream's first bytes, and the whole stream.
fn sniff(mut input: impl Read + Send + 'static) -> io::Result<(Vec<u8>, Stream)> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    Ok((magic.clone(), Box::new(BufReader::with_capacity(64 << 10, Cursor::new(magic).chain(input)))))
}
