//! Reads a stream as documents and rejects.

use std::collections::VecDeque;
use std::io::{BufRead, Read};

use super::decompress::{Stream, decompress};
use crate::codec::decoding::searchable;
use crate::codec::json::keys::KeyList;
use crate::codec::json::record;
use crate::codec::protobuf::message::ProtobufFrames;
use crate::codec::{Decoder, Fields, Flaw, Format, Frame, JsonFrames, MAX_NESTING, Reject};
use crate::model::Document;
use crate::support::error::{Error, Result, excerpt};

/// A stream that starts with this many records, or bytes, that are not of its format is taken to be
/// in another.
const PATIENCE_RECORDS: usize = 1000;
const PATIENCE_BYTES: usize = 32 << 20;
/// A stream that starts with this many records that have unknown keys and no Text is taken to have its
/// text under another key.
const TEXTLESS_RECORDS: usize = 100;

enum Frames {
    Json(JsonFrames<Stream>),
    Protobuf(ProtobufFrames<Stream>),
}

pub(crate) type Record = Result<Document, Reject>;

#[derive(Default)]
struct Textless {
    records: usize,
    keys: KeyList,
}

pub(crate) struct Reader {
    name: String,
    frames: Frames,
    decoder: Decoder,
    /// Whether the stream has shown that it is in the expected format: by one valid document, or by half of its
    /// records being plausible. Until then, rejects are held back, so that a file in another format gets one message.
    recognised: bool,
    /// How many records have looked like the expected format, valid or not.
    plausible: usize,
    /// Records are held back too while all of them have had unknown keys and no Text.
    textless: Option<Textless>,
    /// Each with its position.
    held: VecDeque<(u64, Record)>,
    /// Reported once the records that were held before it have been given out.
    failure: Option<Error>,
    /// That of the last record that was read.
    position: u64,
    /// That of the last record that was given out, if it had been held.
    held_position: Option<u64>,
}

impl Reader {
    pub fn new(name: String, input: impl Read + Send + 'static, decoder: Decoder) -> Result<Self> {
        let stream = decompress(input, decoder.format)
            .map_err(|error| Error::Adapter(format!("cannot read {name}: {error}")))?;
        let needs_text = decoder.format == Format::Json && decoder.missing_text.is_none();
        Ok(Self {
            recognised: false,
            textless: needs_text.then(Textless::default),
            ..Self::plain(name, stream, decoder)
        })
    }

    /// Reads a stream that is taken to be uncompressed, and in the decoder's format.
    pub fn plain(name: String, input: impl BufRead + Send + 'static, decoder: Decoder) -> Self {
        let (stream, limit): (Stream, _) = (Box::new(input), decoder.max_message());
        let frames = match decoder.format {
            Format::Json => Frames::Json(JsonFrames::new(stream, limit)),
            Format::Protobuf => Frames::Protobuf(ProtobufFrames::new(stream, limit)),
        };
        Self {
            name,
            frames,
            decoder,
            recognised: true,
            plausible: 0,
            textless: None,
            held: VecDeque::new(),
            failure: None,
            position: 0,
            held_position: None,
        }
    }

    /// The next record. An error ends the stream.
    pub fn next(&mut self) -> Result<Option<Record>> {
        if !self.recognised || self.textless.is_some() {
            self.hold_the_start()?;
        }
        self.held_position = self.held.front().map(|(position, _)| *position);
        if let Some((_, record)) = self.held.pop_front() {
            return Ok(Some(record));
        }
        self.failure.take().map_or_else(|| self.read(), Err)
    }

    /// Reads until it is clear that the stream is of the expected kind, and fails if it is not.
    fn hold_the_start(&mut self) -> Result<()> {
        let mut held_bytes = 0;
        while self.held.len() < PATIENCE_RECORDS && held_bytes < PATIENCE_BYTES {
            let is_undecided = self.textless.as_ref().is_some_and(|start| start.records < TEXTLESS_RECORDS);
            if self.recognised && !is_undecided {
                break;
            }
            match self.read() {
                Ok(Some(record)) => {
                    held_bytes += record.as_ref().map_or_else(|reject| reject.bytes.len(), Document::size);
                    self.held.push_back((self.position, record));
                }
                Ok(None) => break,
                Err(error) => {
                    self.failure = Some(error);
                    break;
                }
            }
        }
        let refusal = if self.recognised { self.without_text() } else { self.foreign() };
        (self.recognised, self.textless) = (true, None);
        refusal.map_or(Ok(()), Err)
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
        let is_too_deep = format == Format::Json && bytes.starts_with(&[b'['; MAX_NESTING + 1]);
        let flaw = flaw.or(is_too_deep.then_some(Flaw::TooDeep));
        let fields = match flaw {
            None => self.decoder.fields_of(bytes),
            Some(Flaw::TooLarge) => Err(self.decoder.limits.record_too_large()),
            Some(Flaw::TooDeep) => Err(record::too_deep()),
            Some(Flaw::Unclosed) => Err(Error::Invalid(
                "an array starts before the last one has closed, so its writer may have been cut off".into(),
            )),
            Some(Flaw::CutShort) => Err(Error::Invalid("the input is cut short".into())),
        };
        let is_plausible = match format {
            Format::Json => flaw.is_some() || bytes.strip_prefix(b"{").is_some_and(starts_like_members),
            Format::Protobuf => {
                fields.as_ref().is_ok_and(|fields| fields.url.as_ref().is_some_and(|url| !url.is_empty()))
            }
        };
        if let (Some(start), Ok(fields)) = (&mut self.textless, &fields) {
            if may_have_text_elsewhere(fields, &self.decoder) {
                start.records += 1;
                start.keys.add(&searchable(bytes));
            } else {
                self.textless = None;
            }
        }
        let document = fields.and_then(|fields| self.decoder.document(fields, bytes));
        self.plausible += usize::from(is_plausible);
        self.recognised |= document.is_ok() || 2 * self.plausible > self.held.len();
        let reject = |reason| Reject {
            url: self.decoder.url_in(bytes),
            ..Reject::of(&self.name, &frame, &reason, format)
        };
        Ok(Some(document.map_err(reject)))
    }

    /// That of the record that `next` has just given.
    pub fn position(&self) -> u64 {
        self.held_position.unwrap_or(self.position)
    }

    /// The one message for a stream whose first records all have unknown keys and no Text.
    fn without_text(&self) -> Option<Error> {
        let Textless { keys, .. } = self.textless.as_ref().filter(|start| start.records > 0)?;
        Some(Error::Adapter(format!(
            "{} is refused, because its first records have no Text; they have {keys}; name the key that holds it \
             with --field Text=KEY, or if the records are meant to have none, give --missing-text keep, skip or empty",
            self.name
        )))
    }

    /// The one message for a stream of which nothing was recognised.
    fn foreign(&self) -> Option<Error> {
        let first = self.held.front()?.1.as_ref().err()?;
        let problem = match self.decoder.format {
            Format::Protobuf => "is not length-delimited protobuf; for JSON, use --format jsonl".to_owned(),
            Format::Json => format!(
                "is not JSON objects in UTF-8: it starts {}; convert it as docs/recipes.md shows, or for \
                 length-delimited protobuf, use --format protobuf",
                excerpt(&String::from_utf8_lossy(&first.bytes))
            ),
        };
        Some(Error::Adapter(format!("{} {problem}", self.name)))
    }
}

fn may_have_text_elsewhere(fields: &Fields, decoder: &Decoder) -> bool {
    fields.text.is_none() && !fields.deleted && (fields.has_unknown_keys || !decoder.sources.is_empty())
}

fn starts_like_members(bytes: &[u8]) -> bool {
    matches!(bytes.trim_ascii_start().first(), Some(b'"' | b'}'))
}

#[cfg(test)]
mod tests;
