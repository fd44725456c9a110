//! Reads a stream as documents and rejects.

use std::collections::VecDeque;
use std::io::{BufRead, Read};

use super::decoder::searchable;
use super::decompress::{Stream, decompress};
use super::keys::{Key, KeyList};
use super::protobuf::ProtobufFrames;
use super::{Decoder, Fields, Flaw, Format, Frame, JsonFrames, Reject, json};
use crate::error::{Error, Result, excerpt};
use crate::model::Document;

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
    /// Whether a record has shown that the stream is in the expected format. Until then, rejects
    /// are held back, so that a file in another format gets one message.
    recognised: bool,
    /// Records are held back too while all of them have had unknown keys and no Text.
    textless: Option<Textless>,
    held: VecDeque<Record>,
    /// Reported once the records that were held before it have been given out.
    failure: Option<Error>,
    position: u64,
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
            textless: None,
            held: VecDeque::new(),
            failure: None,
            position: 0,
        }
    }

    /// The next record. An error ends the stream.
    pub fn next(&mut self) -> Result<Option<Record>> {
        if !self.recognised || self.textless.is_some() {
            self.hold_the_start()?;
        }
        if let Some(record) = self.held.pop_front() {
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
                    self.held.push_back(record);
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
        let fields = match flaw {
            None if format == Format::Json && bytes.starts_with(&[b'['; super::MAX_NESTING + 1]) => {
                self.recognised = true;
                Err(Error::Invalid(json::too_deep()))
            }
            None => self.decoder.fields_of(bytes),
            Some(Flaw::TooLarge) => Err(self.decoder.limits.record_too_large()),
            Some(Flaw::TooDeep) => Err(Error::Invalid(json::too_deep())),
            Some(Flaw::Unclosed) => Err(Error::Invalid(
                "an array starts before the last one has closed, so its writer may have been cut off".into(),
            )),
            Some(Flaw::CutShort) => Err(Error::Invalid("the input is cut short".into())),
        };
        self.recognised |= match format {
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
        let reject = |reason| Reject {
            url: self.decoder.url_in(bytes),
            ..Reject::of(&self.name, &frame, &reason, format)
        };
        Ok(Some(document.map_err(reject)))
    }

    /// That of the last record that was read.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The one message for a stream whose first records all have unknown keys and no Text.
    fn without_text(&self) -> Option<Error> {
        let Textless { keys, .. } = self.textless.as_ref().filter(|start| start.records > 0)?;
        let mut flags = Vec::new();
        for key in [Key::Url, Key::FetchTime, Key::PubDate, Key::FirstFetchTime] {
            let is_lacking = matches!(key, Key::Url | Key::FetchTime) && !keys.has(key);
            if (is_lacking || keys.nested(key).is_some()) && !self.decoder.has_source(key) {
                flags.push(keys.flag_for(key));
            }
        }
        flags.push(keys.flag_for(Key::Text));
        let deletions =
            if keys.has(Key::Deleted) { "; if they are deletions, give --extended-fields" } else { "" };
        Some(Error::Adapter(format!(
            "{} is refused, because its first records have no Text; they have {keys}; say where the fields are, \
             as in {}; if the records are meant to have no text, give --missing-text skip or empty{deletions}",
            self.name,
            flags.join(" ")
        )))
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
                    "is not JSON: it looks like CSV, starting {}; convert it to JSON Lines, as docs/recipes.md shows",
                    excerpt(text)
                )
            }
            (_, Some(text)) if !binary => format!("holds no JSON objects: it starts {}", excerpt(text)),
            _ => "is not JSON; for length-delimited protobuf, use --format protobuf".to_owned(),
        };
        Some(Error::Adapter(format!("{} {advice}", self.name)))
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
