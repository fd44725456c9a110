//! The settings by which input is read, and the step from a record's fields to a valid document.

use std::collections::{BTreeMap, HashSet};
use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use bytestring::ByteString;
use parking_lot::Mutex;

use super::keys::{FieldSource, Key, KeyList, Target};
use super::time::{BadPubDate, TimeUnit, TimeZone, Times};
use super::{Format, KeptField, json, json_fields, largest_encoding, protobuf, registry};
use crate::error::{Error, Result, excerpt};
use crate::model::{Document, Limits, TextOrigin};

/// Past this many, warnings are left out, so that unknown keys cannot fill the memory.
const MAX_WARNINGS: usize = 1000;
/// How much of a refused record is searched for its Url and its keys.
const SEARCHED_BYTES: usize = 1 << 20;

/// What becomes of a record with no Text, or a null one, that is not a deletion.
///
/// In protobuf an empty Text is a missing one, unless the producer declares the field `optional`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MissingText {
    /// `empty`: it is a version with an empty text.
    Empty,
    /// `skip`: it decodes to a document that a fold counts and drops.
    Skip,
    /// `reject`
    Reject,
}

impl FromStr for MissingText {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "empty" => Ok(Self::Empty),
            "skip" => Ok(Self::Skip),
            "reject" => Ok(Self::Reject),
            _ => Err(Error::Invalid("the choices are empty, skip and reject".into())),
        }
    }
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
pub(super) struct Fields {
    pub url: Option<ByteString>,
    pub pub_date: Option<u64>,
    pub fetch_time: Option<u64>,
    pub text: Option<ByteString>,
    pub first_fetch_time: Option<u64>,
    pub meta: BTreeMap<String, String>,
    pub deleted: bool,
    pub generation: u64,
    pub blocked: bool,
    /// Only JSON sets this.
    pub has_unknown_keys: bool,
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
    pub(super) times: Times,
    pub(crate) first_fetch_time: FirstFetchTime,
    pub(crate) extended_fields: bool,
    pub(crate) kept_fields: Vec<KeptField>,
    pub(crate) sources: Vec<FieldSource>,
    pub(crate) missing_text: Option<MissingText>,
    /// Shared by clones, so that each warning is given once.
    warned: Arc<Mutex<HashSet<String>>>,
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

    /// Converts dates to this unit since 1970, and drops a number's fraction. Without it both are rejected.
    #[must_use]
    pub fn time_unit(mut self, unit: TimeUnit) -> Self {
        self.times.unit = Some(unit);
        self
    }

    /// Reads dates that have no offset in this zone. Without it they are rejected, except a PubDate that
    /// is only a day, which is in UTC.
    #[must_use]
    pub fn time_zone(mut self, zone: TimeZone) -> Self {
        self.times.zone = Some(zone);
        self
    }

    /// Chooses what becomes of a record whose PubDate cannot be read.
    #[must_use]
    pub fn bad_pub_date(mut self, bad_pub_date: BadPubDate) -> Self {
        self.times.bad_pub_date = bad_pub_date;
        self
    }

    /// Takes fields of JSON input from other keys. Of several sources for one field, the first that the
    /// record has, and that is not null, counts.
    #[must_use]
    pub fn fields(self, sources: impl IntoIterator<Item = FieldSource>) -> Self {
        Self { sources: sources.into_iter().collect(), ..self }
    }

    /// Chooses what becomes of a record with no Text. By default its text is empty, but a file is refused
    /// if its first records all have unknown keys and no Text.
    #[must_use]
    pub fn missing_text(self, missing_text: MissingText) -> Self {
        Self { missing_text: Some(missing_text), ..self }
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
        self.document(self.fields_of(message)?, message)
    }

    /// Reads what docfold itself has written, whatever the limits have become since.
    pub(crate) fn of_states(format: Format) -> Self {
        Self::new(format).limits(Limits::none()).first_fetch_time(FirstFetchTime::Exact)
    }

    pub(super) fn has_source(&self, key: Key) -> bool {
        self.sources.iter().any(|source| source.target == Target::Field(key))
    }

    pub(super) fn reads_states(&self) -> bool {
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
    pub(super) fn fields_of(&self, message: &[u8]) -> Result<Fields> {
        if message.len() > self.max_message() {
            return Err(self.limits.record_too_large());
        }
        let framed = registry::after_id(message);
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

    /// The Url of a record that was refused, if it has one that can be found. A long one is cut.
    pub(crate) fn url_in(&self, message: &[u8]) -> Option<String> {
        const LONGEST: usize = 2048;
        let mut url = match self.format {
            Format::Json => json_fields::url_in(&searchable(message), self)?,
            Format::Protobuf => protobuf::url_in(message)?,
        };
        url.truncate(url.floor_char_boundary(LONGEST));
        Some(url).filter(|url| !url.is_empty())
    }

    /// The refusal of `message` for its `problem` with the field `key`.
    fn missing(&self, key: Key, problem: &str, message: &[u8]) -> Error {
        let advice = match (self.format, key) {
            (Format::Json, _) => {
                let mut keys = KeyList::default();
                keys.add(&searchable(message));
                format!("; the record has {keys}; {} takes it from another key", keys.flag_for(key))
            }
            (Format::Protobuf, Key::FetchTime) => "; to send 0, declare the field `optional`".into(),
            (Format::Protobuf, _) => String::new(),
        };
        Error::Invalid(format!("{} {problem}{advice}", key.name()))
    }

    /// Fails if the record `message`, which has these fields, is not a valid document.
    pub(super) fn document(&self, fields: Fields, message: &[u8]) -> Result<Document> {
        let url = fields.url.filter(|url| !url.is_empty());
        let url = url.ok_or_else(|| self.missing(Key::Url, "is missing or empty", message))?;
        let fetch_time =
            fields.fetch_time.ok_or_else(|| self.missing(Key::FetchTime, "is missing", message))?;
        let lacks_text = fields.text.is_none() && !fields.deleted && !fields.blocked;
        let text_origin = match (lacks_text, self.missing_text) {
            (false, _) => TextOrigin::Given,
            (true, None | Some(MissingText::Empty)) => TextOrigin::Missing,
            (true, Some(MissingText::Skip)) => TextOrigin::Skipped,
            (true, Some(MissingText::Reject)) => {
                return Err(self.missing(Key::Text, "is missing (--missing-text reject)", message));
            }
        };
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
            text_origin,
            ..Document::of(url, fetch_time, fields.text.unwrap_or_default())
        };
        let document = document.normalised();
        self.limits.check_import(&document).map(|()| document)
    }

    /// Warns of a key that is ignored, once. One that is `extended` would be read with that setting.
    pub(super) fn warn_of_unknown_key(&self, key: &str, extended: bool) {
        let advice = if extended { "; --extended-fields reads it" } else { "" };
        self.warn_unless_past(MAX_WARNINGS, format!("ignoring the unknown key {}{advice}", excerpt(key)));
    }

    /// These warnings matter more than those of unknown keys, and so have room beyond them.
    pub(super) fn warn_once(&self, warning: String) {
        self.warn_unless_past(2 * MAX_WARNINGS, warning);
    }

    fn warn_unless_past(&self, most: usize, warning: String) {
        let mut warned = self.warned.lock();
        if warned.len() < most && !warned.contains(&warning) {
            tracing::warn!("{warning}");
            warned.insert(warning);
        }
    }
}

/// The start of a JSON message, without its framing.
pub(super) fn searchable(message: &[u8]) -> String {
    let message = registry::after_id(message).unwrap_or(message);
    json::salvage(&message[..message.len().min(SEARCHED_BYTES)])
}
