//! Reads a stream as documents and rejects.

use std::collections::VecDeque;
use std::fmt;
use std::io::{BufRead, Read};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::decompress::{Stream, decompress};
use super::protobuf::ProtobufFrames;
use super::{Decoder, Flaw, Format, Frame, JsonFrames, json};
use crate::error::{Error, Result, excerpt};
use crate::model::Document;

/// A stream that starts with this many records, or bytes, that are not of its format is taken to be
/// in another.
const PATIENCE_RECORDS: usize = 1000;
const PATIENCE_BYTES: usize = 32 << 20;

/// A record that was set aside.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reject {
    /// The name of its input.
    pub source: String,
    /// In JSON the line on which it starts, and in protobuf its number, both from 1.
    pub position: u64,
    /// Why it was rejected.
    pub reason: String,
    /// The record as it was read.
    pub bytes: Vec<u8>,
    /// Whether `bytes` is only the start of a record that was too large or too deep to hold.
    pub truncated: bool,
    format: Format,
}

impl Reject {
    pub(crate) fn of(source: &str, frame: &Frame<'_>, reason: &Error, format: Format) -> Self {
        let (source, reason, bytes) = (source.to_owned(), reason.to_string(), frame.bytes.to_vec());
        let truncated = matches!(frame.flaw, Some(Flaw::TooLarge | Flaw::TooDeep));
        Self { source, position: frame.position, reason, bytes, truncated, format }
    }

    fn unit(&self) -> &'static str {
        if self.format == Format::Json { "line" } else { "record" }
    }

    /// One line of JSON, without its line end. The bytes are under `original` if they are UTF-8, and
    /// under `original_base64` if not.
    pub fn to_json(&self) -> String {
        let (key, original) = match str::from_utf8(&self.bytes) {
            Ok(text) if self.format == Format::Json => ("original", text.to_owned()),
            _ => ("original_base64", BASE64_STANDARD.encode(&self.bytes)),
        };
        let Self { source, position, reason, truncated, .. } = self;
        serde_json::json!({"source": source, self.unit(): position, "reason": reason, key: original, "truncated": truncated})
            .to_string()
    }
}

impl fmt::Display for Reject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = excerpt(&String::from_utf8_lossy(&self.bytes[..self.bytes.len().min(400)]));
        write!(f, "{}, {} {}: {}: {start}", self.source, self.unit(), self.position, self.reason)
    }
}

enum Frames {
    Json(JsonFrames<Stream>),
    Protobuf(ProtobufFrames<Stream>),
}

pub(crate) type Record = Result<Document, Reject>;

pub(crate) struct Reader {
    name: String,
    frames: Frames,
    decoder: Decoder,
    /// Whether a record has shown that the stream is in the expected format. Until then, rejects
    /// are held back, so that a file in another format gets one message.
    recognised: bool,
    held: VecDeque<Record>,
    position: u64,
}

impl Reader {
    pub fn new(name: String, input: impl Read + Send + 'static, decoder: Decoder) -> Result<Self> {
        let stream = decompress(input, decoder.format)
            .map_err(|error| Error::Adapter(format!("cannot read {name}: {error}")))?;
        Ok(Self { recognised: false, ..Self::plain(name, stream, decoder) })
    }

    /// Reads a stream that is taken to be uncompressed, and in the decoder's format.
    pub fn plain(name: String, input: impl BufRead + Send + 'static, decoder: Decoder) -> Self {
        let (stream, limit): (Stream, _) = (Box::new(input), decoder.max_message());
        let frames = match decoder.format {
            Format::Json => Frames::Json(JsonFrames::new(stream, limit)),
            Format::Protobuf => Frames::Protobuf(ProtobufFrames::new(stream, limit)),
        };
        Self { name, frames, decoder, recognised: true, held: VecDeque::new(), position: 0 }
    }

    /// The next record. An error ends the stream.
    pub fn next(&mut self) -> Result<Option<Record>> {
        let mut held_bytes = 0;
        while !self.recognised {
            match self.read() {
                Ok(Some(record)) if self.held.len() < PATIENCE_RECORDS && held_bytes < PATIENCE_BYTES => {
                    held_bytes += record.as_ref().err().map_or(0, |reject| reject.bytes.len());
                    self.held.push_back(record);
                }
                result => return self.foreign().map_or(result, Err),
            }
        }
        self.held.pop_front().map_or_else(|| self.read(), |record| Ok(Some(record)))
    }

    fn read(&mut self) -> Result<Option<Record>> {
        let frame = match &mut self.frames {
            Frames::Json(frames) => frames.next(),
            Frames::Protobuf(frames) => frames.next(),
        };
        let format = self.decoder.format;
        let frame = frame.map_err(|error| {
            let unit = if format == Format::Json { "line" } else { "record" };
            Error::Adapter(format!("cannot read {} past {unit} {}: {error}", self.name, self.position))
        });
        let Some(frame @ Frame { position, bytes, flaw }) = frame? else { return Ok(None) };
        self.position = position;
        let fields = match flaw {
            None if format == Format::Json && bytes.starts_with(&[b'['; super::MAX_NESTING + 1]) => {
                self.recognised = true;
                Err(Error::Invalid(json::too_deep()))
            }
            None => self.decoder.fields(bytes),
            Some(Flaw::TooLarge) => Err(self.decoder.limits.record_too_large()),
            Some(Flaw::TooDeep) => Err(Error::Invalid(json::too_deep())),
            Some(Flaw::CutShort) => Err(Error::Invalid("the input is cut short".into())),
        };
        self.recognised |= match format {
            Format::Json => flaw.is_some() || bytes.strip_prefix(b"{").is_some_and(starts_like_members),
            Format::Protobuf => {
                fields.as_ref().is_ok_and(|fields| fields.url.as_ref().is_some_and(|url| !url.is_empty()))
            }
        };
        let document = fields.and_then(|fields| self.decoder.document(fields));
        Ok(Some(document.map_err(|reason| Reject::of(&self.name, &frame, &reason, format))))
    }

    /// That of the last record that was read.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The one message for a stream of which nothing was recognised.
    fn foreign(&self) -> Option<Error> {
        let first = self.held.front()?.as_ref().err()?;
        let text = str::from_utf8(&first.bytes).ok().filter(|text| !text.contains(|c: char| c < '\t'));
        let binary = text.is_none_or(|text| text.len() < 4);
        let advice = match (self.decoder.format, text) {
            (Format::Protobuf, _) => {
                "is not length-delimited protobuf; for JSON, use --format jsonl".to_owned()
            }
            (_, Some(text))
                if !binary && !text.starts_with(['[', '{']) && text.contains([',', ';', '\t']) =>
            {
                format!(
                    "is not JSON: it looks like CSV, starting {}; convert it to JSON Lines",
                    excerpt(text)
                )
            }
            (_, Some(text)) if !binary => format!("holds no JSON objects: it starts {}", excerpt(text)),
            _ => "is not JSON; for length-delimited protobuf, use --format protobuf".to_owned(),
        };
        Some(Error::Adapter(format!("{} {advice}", self.name)))
    }
}

fn starts_like_members(bytes: &[u8]) -> bool {
    matches!(bytes.trim_ascii_start().first(), Some(b'"' | b'}'))
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Write};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(bytes: Vec<u8>, format: Format) -> Result<Vec<Record>> {
        let limits = crate::model::Limits::default().record_bytes(200);
        let mut reader = Reader::new("in".into(), Cursor::new(bytes), Decoder::new(format).limits(limits))?;
        std::iter::from_fn(|| reader.next().transpose()).collect()
    }

    fn documents() -> Vec<Document> {
        vec![Document::new("é", u64::MAX, "😀\r\n"), Document::new("b", 0, "").with_pub_date(3)]
    }

    fn encoded(format: Format) -> Vec<u8> {
        let mut bytes = Vec::new();
        documents().iter().for_each(|document| format.encode_framed(document, &mut bytes));
        bytes
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn compression_and_utf16_are_recognised_by_content() {
        let json = format!("\u{feff}{}", String::from_utf8(encoded(Format::Json)).unwrap());
        for (format, plain) in [
            (Format::Protobuf, encoded(Format::Protobuf)),
            (Format::Json, json.clone().into_bytes()),
            (Format::Json, json.encode_utf16().flat_map(u16::to_le_bytes).collect()),
            (Format::Json, json.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ] {
            let two_members = [gzip(&plain[..9]), gzip(&plain[9..])].concat();
            for bytes in [two_members, zstd::encode_all(&plain[..], 1).unwrap(), plain] {
                assert!(read(bytes, format).unwrap().into_iter().map(Result::unwrap).eq(documents()));
            }
        }
    }

    #[test]
    fn the_wrong_format_is_one_error_that_names_the_flag() {
        for (written, read_as) in [(Format::Json, Format::Protobuf), (Format::Protobuf, Format::Json)] {
            let error = read(encoded(written).repeat(50), read_as).unwrap_err().to_string();
            assert!(error.contains("--format"), "{error}");
        }
    }

    #[test]
    fn a_broken_first_line_is_only_a_reject() {
        let records = read([b"a,b,c\n".to_vec(), encoded(Format::Json)].concat(), Format::Json).unwrap();
        assert!(records.iter().map(Result::is_ok).eq([false, true, true]));
    }

    #[test]
    fn an_oversized_or_torn_protobuf_record_costs_only_itself() {
        let mut bytes = Vec::new();
        Format::Protobuf.encode_framed(&Document::new("u", 1, "x".repeat(99_999)), &mut bytes);
        bytes.extend(encoded(Format::Protobuf));
        bytes.pop();
        assert!(read(bytes, Format::Protobuf).unwrap().iter().map(Result::is_ok).eq([false, true, false]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_line_of_noise_hides_no_later_record(noise in r#"[\[\]{}",:\\ a1]{0,12}"#) {
            let bytes = [format!("{noise}\n").into_bytes(), encoded(Format::Json)].concat();
            prop_assert!(read(bytes, Format::Json).unwrap().into_iter().flatten().eq(documents()));
        }

        #[test]
        fn damaged_input_yields_only_valid_documents(edits in prop::collection::vec(any::<(usize, u8)>(), 0..9)) {
            for format in [Format::Json, Format::Protobuf] {
                let mut bytes = encoded(format).repeat(3);
                let length = bytes.len();
                edits.iter().for_each(|(at, byte)| bytes[at % length] = *byte);
                let records = read(bytes, format).unwrap_or_default();
                prop_assert!(records.iter().flatten().all(|document| !document.url().is_empty()));
            }
        }
    }
}
