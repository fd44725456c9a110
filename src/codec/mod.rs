//! JSON and protobuf: single records, and streams of them.

mod decompress;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod job;
mod json;
mod json_frames;
mod kept;
mod protobuf;
mod protobuf_extension;
mod reader;
mod time;

use std::collections::{BTreeMap, HashSet};
use std::str::FromStr;

use bytes::Bytes;
pub(crate) use decompress::decompress;
pub(crate) use job::{ExportedJob, decode_job};
pub(crate) use json_frames::JsonFrames;
pub use kept::KeptField;
pub(crate) use protobuf::whole_records;
pub(crate) use reader::Reader;
pub use reader::Reject;
pub use time::TimeUnit;

use crate::error::{Error, Result, excerpt};
use crate::model::{Document, Limits};

/// Past this many, unknown keys are ignored without a warning, so that they cannot fill the memory.
const MAX_WARNED_KEYS: usize = 1000;

/// How documents are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Out, one object a line. In, also an array or pretty-printed objects.
    #[default]
    Json,
    /// The message in `proto/document.proto`; in a stream, each after its length as a varint.
    Protobuf,
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "jsonl" | "json" => Ok(Self::Json),
            "protobuf" => Ok(Self::Protobuf),
            _ => Err(Error::Invalid("the formats are jsonl (or json) and protobuf".into())),
        }
    }
}

impl Format {
    /// Appends `document` as one message.
    pub fn encode(self, document: &Document, out: &mut Vec<u8>) {
        match self {
            Self::Json => json::encode(document, out),
            Self::Protobuf => protobuf::encode(document, false, out),
        }
    }

    /// Whether `document` takes at most `bytes` as one message. Few need encoding to tell.
    pub(crate) fn fits(self, document: &Document, bytes: usize) -> bool {
        largest_encoding(document.size()) <= bytes || {
            let mut message = Vec::new();
            self.encode(document, &mut message);
            message.len() <= bytes
        }
    }

    /// Appends `document` as one record of a stream.
    pub fn encode_framed(self, document: &Document, out: &mut Vec<u8>) {
        match self {
            Self::Json => {
                json::encode(document, out);
                out.push(b'\n');
            }
            Self::Protobuf => protobuf::encode(document, true, out),
        }
    }
}

/// The most that a document with `bytes` of Url, text and metadata can take in any format.
fn largest_encoding(bytes: usize) -> usize {
    const LONGEST_ESCAPE: usize = r"\u0000".len();
    const KEYS_AND_TIMES: usize = 256;
    bytes.saturating_mul(LONGEST_ESCAPE).saturating_add(KEYS_AND_TIMES)
}

/// What becomes of an incoming FirstFetchTime.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FirstFetchTime {
    /// It is ignored, as a fold requires.
    #[default]
    Ignore,
    /// It counts, unless it is 0, which many producers write for "unset".
    UnlessZero,
    /// It counts, 0 included.
    Exact,
}

/// A record's fields, as they were given.
#[derive(Default)]
struct Fields {
    url: Option<bytestring::ByteString>,
    pub_date: Option<u64>,
    fetch_time: Option<u64>,
    text: Option<bytestring::ByteString>,
    first_fetch_time: Option<u64>,
    meta: BTreeMap<String, String>,
    deleted: bool,
    generation: u64,
    blocked: bool,
}

/// Turns one message into a valid document.
///
/// ```
/// use docfold::codec::{Decoder, Format};
///
/// let document = Decoder::new(Format::Json).decode(br#"{"url": "u", "fetch_time": "7"}"#)?;
/// assert_eq!(document.fetch_time(), 7);
/// # Ok::<(), docfold::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Decoder {
    pub(crate) format: Format,
    pub(crate) limits: Limits,
    time_unit: Option<TimeUnit>,
    pub(crate) first_fetch_time: FirstFetchTime,
    pub(crate) extended_fields: bool,
    pub(crate) kept_fields: Vec<KeptField>,
    /// Shared by clones, so that each key is warned of once.
    warned: std::sync::Arc<parking_lot::Mutex<HashSet<String>>>,
}

impl Decoder {
    /// A decoder with the default limits.
    pub fn new(format: Format) -> Self {
        Self { format, ..Self::default() }
    }

    /// Reads another format.
    #[must_use]
    pub fn format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// Rejects documents outside `limits`.
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Converts RFC 3339 dates to this unit since 1970. Without it they are rejected.
    #[must_use]
    pub fn time_unit(self, unit: TimeUnit) -> Self {
        Self { time_unit: Some(unit), ..self }
    }

    /// Whether to read an update's `Meta` and `Deleted`. By default they are ignored, as unknown keys are.
    #[must_use]
    pub fn extended_fields(self, extended_fields: bool) -> Self {
        Self { extended_fields, ..self }
    }

    /// Copies these fields of each record into its metadata.
    #[must_use]
    pub fn keep_fields(self, fields: impl IntoIterator<Item = KeptField>) -> Self {
        Self { kept_fields: fields.into_iter().collect(), ..self }
    }

    /// Chooses what becomes of an incoming FirstFetchTime. Unless it is ignored, records are whole states,
    /// so their `Meta`, `Deleted`, `Generation` and `Blocked` are read too.
    #[must_use]
    pub fn first_fetch_time(self, first_fetch_time: FirstFetchTime) -> Self {
        Self { first_fetch_time, ..self }
    }

    /// Decodes one message, with or without Confluent schema-registry framing.
    pub fn decode(&self, message: &[u8]) -> Result<Document> {
        self.document(self.fields(message)?)
    }

    /// Reads what docfold itself has written, whatever the limits have become since.
    pub(crate) fn of_states(format: Format) -> Self {
        Self::new(format).limits(Limits::none()).first_fetch_time(FirstFetchTime::Exact)
    }

    fn reads_states(&self) -> bool {
        self.first_fetch_time != FirstFetchTime::Ignore
    }

    /// An export adds times and escapes to what was accepted, and must still be fit to import.
    pub(crate) fn max_message(&self) -> usize {
        match self.first_fetch_time {
            FirstFetchTime::Ignore => self.limits.record_bytes,
            _ => largest_encoding(self.limits.record_bytes),
        }
    }

    /// Fails if `message` is not a record of this format.
    fn fields(&self, message: &[u8]) -> Result<Fields> {
        if message.len() > self.max_message() {
            return Err(self.limits.record_too_large());
        }
        let framed = message.strip_prefix(&[0]).and_then(|rest| rest.get(size_of::<u32>()..));
        let fields = match (self.format, framed) {
            (Format::Json, _) => json::decode(framed.unwrap_or(message), self),
            (Format::Protobuf, None) => protobuf::decode(Bytes::copy_from_slice(message), self),
            (Format::Protobuf, Some(framed)) => {
                protobuf::decode_indexed(Bytes::copy_from_slice(framed), self)
            }
        };
        fields.map_err(|reason| {
            let too_large = self.limits.meta_too_large();
            if reason == too_large.to_string() { too_large } else { Error::Invalid(reason) }
        })
    }

    /// Fails if the record is not a valid document.
    fn document(&self, fields: Fields) -> Result<Document> {
        let url = fields.url.filter(|url| !url.is_empty());
        let url = url.ok_or_else(|| Error::Invalid("Url is missing or empty".into()))?;
        let fetch_time = fields.fetch_time.ok_or_else(|| {
            Error::Invalid(match self.format {
                Format::Json => "FetchTime is missing".into(),
                Format::Protobuf => "FetchTime is missing; to send 0, declare the field `optional`".into(),
            })
        })?;
        let first = fields.first_fetch_time.filter(|&time| match self.first_fetch_time {
            FirstFetchTime::Ignore => false,
            FirstFetchTime::UnlessZero => time != 0,
            FirstFetchTime::Exact => true,
        });
        let document = Document {
            pub_date: fields.pub_date.unwrap_or(0),
            first_fetch_time: first.unwrap_or(fetch_time),
            meta: fields.meta.into(),
            deleted: fields.deleted,
            generation: fields.generation,
            blocked: fields.blocked,
            ..Document::of(url, fetch_time, fields.text.unwrap_or_default())
        };
        let document = document.normalised();
        self.limits.check_import(&document).map(|()| document)
    }

    /// Warns of a key that is ignored, once. One that is `extended` would be read with that setting.
    fn warn_of_unknown_key(&self, key: &str, extended: bool) {
        let (mut warned, key) = (self.warned.lock(), excerpt(key));
        if warned.len() < MAX_WARNED_KEYS && !warned.contains(&key) {
            let advice = if extended { "; --extended-fields reads it" } else { "" };
            tracing::warn!("ignoring the unknown key {key}{advice}");
            warned.insert(key);
        }
    }
}

/// One record of a stream, before it is decoded.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    /// In JSON the line on which it starts, and in protobuf its number.
    pub position: u64,
    /// Only the start of it, if there is a `flaw`.
    pub bytes: &'a [u8],
    pub flaw: Option<Flaw>,
}

/// Why a record was not read to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    TooLarge,
    TooDeep,
    CutShort,
}

/// How much is kept of a record that was refused for its size or depth.
const KEPT_OF_FLAWED: usize = 64 << 10;

const MAX_NESTING: usize = 128;
