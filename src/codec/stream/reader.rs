//! Reads a stream as documents and rejects.

use std::collections::VecDeque;
use std::io::{BufRead, Read};

use super::batch::FrameBatch;
use super::decompress::{Stream, decompress};
use crate::codec::decoding::searchable;
use crate::codec::json::envelope::{self, Unwrapped};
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
    Json(JsonFrames<Box<dyn Read + Send>>),
    Protobuf(ProtobufFrames<Stream>),
}

impl Frames {
    /// An error names the input, and the `position` that was reached in it.
    fn next(&mut self, name: &str, position: u64) -> Result<Option<Frame<'_>>> {
        let (frame, unit) = match self {
            Self::Json(frames) => (frames.next(), "line"),
            Self::Protobuf(frames) => (frames.next(), "record"),
        };
        frame.map_err(|error| Error::Adapter(format!("cannot read {name} past {unit} {position}: {error}")))
    }
}

pub(crate) type Record = Result<Document, Reject>;

#[derive(Default)]
struct Textless {
    records: usize,
    keys: KeyList,
    /// Of a record that has no Url either, where it may have the real records.
    advice: String,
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
    /// One is decoded while the other fills.
    batches: [FrameBatch; 2],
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

    /// For one of many files of a kind, which is not refused if its few records have no Text.
    pub fn trusting_its_keys(self) -> Self {
        Self { textless: None, ..self }
    }

    /// Reads a stream that is taken to be uncompressed, and in the decoder's format.
    pub fn plain(name: String, input: impl BufRead + Send + 'static, decoder: Decoder) -> Self {
        let (stream, limit): (Stream, _) = (Box::new(input), decoder.max_message());
        let frames = match (decoder.format, &decoder.records) {
            (Format::Json, Some(path)) => {
                Frames::Json(JsonFrames::new(Box::new(Unwrapped::new(stream, path)), limit))
            }
            (Format::Json, None) => Frames::Json(JsonFrames::new(stream, limit)),
            (Format::Protobuf, _) => Frames::Protobuf(ProtobufFrames::new(stream, limit)),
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
            batches: Default::default(),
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

    /// As `next_batch`, with one record at most.
    pub fn next_alone(&mut self) -> Result<Vec<(u64, Record)>> {
        Ok(Vec::from_iter(self.next()?.map(|record| (self.position(), record))))
    }

    /// The next records with their positions, which are none only at the end. It reads far ahead, so it is for
    /// input that never pauses.
    pub fn next_batch(&mut self) -> Result<Vec<(u64, Record)>> {
        if !self.recognised || self.textless.is_some() || !self.held.is_empty() {
            return self.next_alone();
        }
        loop {
            self.batches.swap(0, 1);
            let Self { name, frames, decoder, position, failure, batches: [full, next], .. } = self;
            let decode = |frame: Frame<'_>| {
                Some((frame.position, record_of(name, decoder, frame, fields_of(decoder, frame))?))
            };
            let records = full.decode(decode, || {
                while failure.is_none() && !next.is_full() {
                    match frames.next(name, *position) {
                        Ok(Some(frame)) => {
                            *position = frame.position;
                            next.push(frame);
                        }
                        Ok(None) => break,
                        Err(error) => *failure = Some(error),
                    }
                }
            })?;
            if !records.is_empty() {
                return Ok(records);
            }
            if next.is_empty() {
                return failure.take().map_or(Ok(records), Err);
            }
        }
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
        while let Some(frame) = self.frames.next(&self.name, self.position)? {
            self.position = frame.position;
            let fields = fields_of(&self.decoder, frame);
            self.plausible += usize::from(is_plausible(self.decoder.format, frame, &fields));
            if let (Some(start), Ok(fields)) = (&mut self.textless, &fields)
                && !start.note(fields, frame, &self.decoder)
            {
                self.textless = None;
            }
            if let Some(record) = record_of(&self.name, &self.decoder, frame, fields) {
                self.recognised |= record.is_ok() || 2 * self.plausible > self.held.len();
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// That of the record that `next` has just given.
    pub fn position(&self) -> u64 {
        self.held_position.unwrap_or(self.position)
    }

    /// The one message for a stream whose first records all have unknown keys and no Text.
    fn without_text(&self) -> Option<Error> {
        let Textless { keys, advice, .. } = self.textless.as_ref().filter(|start| start.records > 0)?;
        if !advice.is_empty() {
            return Some(Error::Adapter(format!(
                "{} is refused, because it has no Url and no Text, but {keys}{advice}",
                self.name
            )));
        }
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

impl Textless {
    /// Takes one more record, and says whether the stream may still have its text under another key.
    fn note(&mut self, fields: &Fields, frame: Frame<'_>, decoder: &Decoder) -> bool {
        if fields.is_header {
            return true;
        }
        let has_other_keys = fields.has_unknown_keys || decoder.reads_other_keys();
        if fields.text.is_some() || fields.deleted || !has_other_keys {
            return false;
        }
        // A failed fetch has no text under any key, so it shows nothing.
        if !fields.has_failed() {
            self.records += 1;
            self.keys.add(&searchable(frame.bytes));
            if self.records == 1 && fields.url.is_none() {
                self.advice = envelope::advice(frame.bytes);
            }
        }
        true
    }
}

fn fields_of(decoder: &Decoder, Frame { bytes, flaw, .. }: Frame<'_>) -> Result<Fields> {
    let is_too_deep = decoder.format == Format::Json && bytes.starts_with(&[b'['; MAX_NESTING + 1]);
    match flaw.or(is_too_deep.then_some(Flaw::TooDeep)) {
        None => decoder.fields_of(bytes),
        Some(Flaw::TooLarge) => {
            let may_be_envelope = decoder.format == Format::Json && decoder.url_in(bytes).is_none();
            let advice = if may_be_envelope { envelope::advice(bytes) } else { String::new() };
            Err(Error::TooLarge(format!("{}{advice}", decoder.limits.record_too_large())))
        }
        Some(Flaw::TooDeep) => Err(record::too_deep()),
        Some(Flaw::Unclosed) => Err(Error::Invalid(
            "an array starts before the last one has closed, so its writer may have been cut off".into(),
        )),
        Some(Flaw::CutShort) => Err(Error::Invalid("the input is cut short".into())),
    }
}

/// What `frame` of the input `name` is. It is `None` for a header.
fn record_of(name: &str, decoder: &Decoder, frame: Frame<'_>, fields: Result<Fields>) -> Option<Record> {
    if fields.as_ref().is_ok_and(|fields| fields.is_header) {
        return None;
    }
    let reject = |reason| Reject {
        url: decoder.url_in(frame.bytes),
        ..Reject::of(name, &frame, &reason, decoder.format)
    };
    Some(fields.and_then(|fields| decoder.document(fields, frame.bytes)).map_err(reject))
}

/// Whether a record looks like the expected format, valid or not.
fn is_plausible(format: Format, Frame { bytes, flaw, .. }: Frame<'_>, fields: &Result<Fields>) -> bool {
    match format {
        Format::Json => {
            flaw.is_some()
                || bytes.starts_with(&[b'['; MAX_NESTING + 1])
                || bytes.strip_prefix(b"{").is_some_and(starts_like_members)
        }
        Format::Protobuf => {
            fields.as_ref().is_ok_and(|fields| fields.url.as_ref().is_some_and(|url| !url.is_empty()))
        }
    }
}

fn starts_like_members(bytes: &[u8]) -> bool {
    matches!(bytes.trim_ascii_start().first(), Some(b'"' | b'}'))
}

#[cfg(test)]
mod tests;
