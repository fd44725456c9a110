//! One document as protobuf, and length-delimited streams of them.

use std::io::{self, BufRead, Read};

use bytes::Bytes;
use bytestring::ByteString;
use prost::Message;
use prost::encoding::decode_varint;

use super::{extension, registry};
use crate::codec::{Decoder, Fields, Flaw, Frame, KEPT_OF_FLAWED};
use crate::model::Document;
use crate::support::error::{Error, Result};

/// Fields 1 to 5 of `proto/document.proto`. Its strings are bytes here, so that they share the message's buffer.
#[derive(Message)]
struct Wire {
    #[prost(bytes = "bytes", tag = "1")]
    url: Bytes,
    #[prost(uint64, tag = "2")]
    pub_date: u64,
    #[prost(uint64, optional, tag = "3")]
    fetch_time: Option<u64>,
    #[prost(bytes = "bytes", optional, tag = "4")]
    text: Option<Bytes>,
    #[prost(uint64, optional, tag = "5")]
    first_fetch_time: Option<u64>,
}

/// More than the tags, lengths and times of a message.
const OVERHEAD: usize = 128;

/// How every message that we write starts: field 1, with a length.
const URL_TAG: u8 = 0x0A;

/// A sighting has its time as LastSeen, which tells it from an empty page.
pub(crate) fn encode(document: &Document, delimited: bool, out: &mut Vec<u8>) {
    let wire = Wire {
        url: document.url.as_bytes().clone(),
        pub_date: document.pub_date,
        fetch_time: Some(document.fetch_time),
        text: (!document.text.is_empty()).then(|| document.text.as_bytes().clone()),
        first_fetch_time: Some(document.first_fetch_time),
    };
    let mut extension = extension::encode(document);
    if document.is_sighting() {
        prost::encoding::uint64::encode(extension::LAST_SEEN, &document.fetch_time, &mut extension);
    }
    // The only error is a full buffer, and a `Vec` grows.
    if delimited {
        let _ = prost::encode_length_delimiter(wire.encoded_len() + extension.len(), out);
    }
    let _ = wire.encode(out);
    out.extend(extension);
}

/// As `encode`, but an empty Text is written too.
pub(crate) fn encode_update(update: &Document, out: &mut Vec<u8>) {
    const EMPTY_TEXT: [u8; 2] = [0x22, 0];
    encode(update, false, out);
    if update.text.is_empty() && !update.is_sighting() {
        out.extend(EMPTY_TEXT);
    }
}

/// The Url of a message, which may be invalid or cut short.
pub(crate) fn url_in(message: &[u8]) -> Option<String> {
    let message = unframed(message).ok()?;
    let mut wire = Wire::default();
    // The fields before a fault are kept.
    let _ = wire.merge(message);
    String::from_utf8(wire.url.into()).ok()
}

pub(crate) fn decode(message: &[u8], decoder: &Decoder) -> Result<Fields> {
    let message = unframed(message)?;
    let length = message.len();
    let mut wire = Wire::decode(message.clone()).map_err(extension::malformed)?;
    let has_other_fields = length > wire.encoded_len();
    let extension = if has_other_fields { extension::decode(&message, decoder)? } else { Fields::default() };
    if length > wire.url.len() + wire.text.as_ref().map_or(0, Bytes::len) + OVERHEAD {
        // Shared, the buffer would keep unknown fields in memory where no budget counts them.
        wire.url = Bytes::copy_from_slice(&wire.url);
        wire.text = wire.text.as_deref().map(Bytes::copy_from_slice);
    }
    let string = |field, bytes| {
        ByteString::try_from(bytes).map_err(|_| Error::Invalid(format!("{field} is not UTF-8")))
    };
    Ok(Fields {
        url: Some(string("Url", wire.url)?),
        pub_date: Some(wire.pub_date),
        fetch_time: wire.fetch_time,
        text: wire.text.map(|text| string("Text", text)).transpose()?,
        first_fetch_time: wire.first_fetch_time,
        ..extension
    })
}

/// A copy of `message` without any schema-registry framing. After the id come a zigzag count of message
/// indexes, those, and the message.
fn unframed(message: &[u8]) -> Result<Bytes> {
    let Some(mut framed) = registry::after_id(message) else { return Ok(Bytes::copy_from_slice(message)) };
    let mut varint = || {
        decode_varint(&mut framed)
            .map_err(|_| Error::Invalid("the schema-registry framing is cut short".into()))
    };
    for _ in 0..varint()? / 2 {
        varint()?;
    }
    Ok(Bytes::copy_from_slice(framed))
}

/// Splits a stream into length-delimited records.
pub(crate) struct ProtobufFrames<R> {
    input: R,
    limit: usize,
    record: Vec<u8>,
    count: u64,
    /// What is left of a record that was refused for its size.
    to_skip: u64,
}

impl<R: BufRead> ProtobufFrames<R> {
    pub fn new(input: R, limit: usize) -> Self {
        Self { input, limit, record: Vec::new(), count: 0, to_skip: 0 }
    }

    pub fn next(&mut self) -> io::Result<Option<Frame<'_>>> {
        let to_skip = std::mem::take(&mut self.to_skip);
        if io::copy(&mut self.input.by_ref().take(to_skip), &mut io::sink())? < to_skip {
            return Err(invalid(format!("record {} claims more bytes than the input has", self.count)));
        }
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        self.count += 1;
        self.record.clear();
        let flaw = match read_length(&mut self.input)? {
            None => Some(Flaw::CutShort),
            Some((length, _)) => {
                let too_large = length > self.limit as u64;
                let wanted = if too_large { length.min(KEPT_OF_FLAWED as u64) } else { length };
                let read = self.input.by_ref().take(wanted).read_to_end(&mut self.record)? as u64;
                self.to_skip = if too_large { length - read } else { 0 };
                too_large.then_some(Flaw::TooLarge).or((read < length).then_some(Flaw::CutShort))
            }
        };
        Ok(Some(Frame { position: self.count, bytes: &self.record, flaw }))
    }
}

/// A length and its own size in bytes, or `None` if the input ends first.
fn read_length(input: &mut impl BufRead) -> io::Result<Option<(u64, u64)>> {
    let mut length = 0;
    for (index, byte) in (0..10).zip(input.bytes()) {
        let byte = byte?;
        length |= u64::from(byte & 0x7F) << (7 * index);
        if byte < 0x80 {
            return Ok(Some((length, index + 1)));
        }
    }
    if input.fill_buf()?.is_empty() {
        Ok(None)
    } else {
        Err(invalid("a record's length is not a varint".into()))
    }
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

/// How many bytes of our own earlier output are whole records, or `None` if it is something else.
pub(crate) fn whole_records(mut input: impl BufRead) -> io::Result<Option<u64>> {
    let mut whole = 0;
    while let Some((length, prefix)) = read_length(&mut input)? {
        let start = input.fill_buf()?;
        match start.first() {
            None => break,
            Some(&URL_TAG) if length > 0 && (whole > 0 || starts_like_ours(start)) => {}
            // After a power failure, a file can end in blocks of zeros.
            Some(0) if whole > 0 => break,
            Some(_) => return Ok(None),
        }
        if io::copy(&mut input.by_ref().take(length), &mut io::sink())? < length {
            break;
        }
        whole += prefix + length;
    }
    Ok(Some(whole))
}

/// Whether the Url is followed by one of our times, as far as `start` shows.
fn starts_like_ours(start: &[u8]) -> bool {
    const TIME_TAGS: [u8; 2] = [0x10, 0x18];
    let mut rest = &start[1..];
    let Ok(length) = decode_varint(&mut rest) else { return true };
    match rest.get(length as usize) {
        Some(tag) => TIME_TAGS.contains(tag),
        // It may be a torn Url, but no Url holds a line end.
        None => !rest.contains(&b'\n'),
    }
}

#[cfg(test)]
mod tests {
    use crate::Document;
    use crate::codec::{Decoder, Format};

    const MESSAGE: &[u8] = b"\x0a\x01u\x10\x02\x18\x00\x22\x02hi\x28\x00";

    #[test]
    fn the_wire_form_is_that_of_the_proto_file() {
        let mut out = Vec::new();
        Format::Protobuf.encode(&Document::new("u", 0, "hi").with_pub_date(2), &mut out);
        assert_eq!(out, MESSAGE);
    }

    #[test]
    fn schema_registry_framing_is_skipped() {
        for framing in [&b""[..], b"\0\0\0\0\x07\0", b"\0\0\0\0\x07\x04\x02\x00"] {
            let document = Decoder::new(Format::Protobuf).decode(&[framing, MESSAGE].concat());
            assert_eq!(document, Ok(Document::new("u", 0, "hi").with_pub_date(2)));
        }
    }

    #[test]
    fn an_absent_fetch_time_is_not_zero() {
        let error = Decoder::new(Format::Protobuf).decode(b"\x0a\x01u").unwrap_err();
        assert!(error.to_string().contains("FetchTime is missing"));
    }
}
