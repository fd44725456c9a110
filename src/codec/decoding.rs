//! The steps from a message to its fields, and from those to a valid document.

use super::json::keys::{Key, KeyList};
use super::json::{fields, record};
use super::protobuf::{message, registry};
use super::{Decoder, Fields, FirstFetchTime, Format, MissingText};
use crate::model::{Document, Fetch};
use crate::support::error::{Error, Result};

/// How much of a refused record is searched for its Url and its keys.
const SEARCHED_BYTES: usize = 1 << 20;
/// The Url that is found in a refused record is cut to this many bytes.
pub(crate) const LONGEST_FOUND_URL: usize = 2048;

impl Decoder {
    /// Decodes one message, with or without Confluent schema-registry framing.
    pub fn decode(&self, message: &[u8]) -> Result<Document> {
        self.document(self.fields_of(message)?, message)
    }

    /// Fails if `message` is not a record of this format.
    pub(super) fn fields_of(&self, message: &[u8]) -> Result<Fields> {
        if message.len() > self.max_message() {
            return Err(self.limits.record_too_large());
        }
        match self.format {
            Format::Json => record::decode(registry::after_id(message).unwrap_or(message), self),
            Format::Protobuf => message::decode(message, self),
        }
    }

    /// The Url of a record that was refused, if it has one that can be found. A long one is cut.
    pub(crate) fn url_in(&self, message: &[u8]) -> Option<String> {
        let mut url = match self.format {
            Format::Json => fields::url_in(&searchable(message), self)?,
            Format::Protobuf => message::url_in(message)?,
        };
        url.truncate(url.floor_char_boundary(LONGEST_FOUND_URL));
        Some(url).filter(|url| !url.is_empty())
    }

    /// The refusal of `message` for its `problem` with the field `key`.
    fn missing(&self, key: Key, problem: &str, message: &[u8]) -> Error {
        let advice = match (self.format, key) {
            (Format::Json, _) => {
                let mut keys = KeyList::default();
                keys.add(&searchable(message));
                format!("; the record has {keys}; --field {}=KEY takes it from another key", key.name())
            }
            (Format::Protobuf, Key::FetchTime) => "; to send 0, declare the field `optional`".into(),
            (Format::Protobuf, _) => String::new(),
        };
        Error::Invalid(format!("{} {problem}{advice}", key.name()))
    }

    /// Fails if the record `message`, which has these fields, is not a valid document.
    pub(super) fn document(&self, fields: Fields, message: &[u8]) -> Result<Document> {
        let url = fields.url.clone().filter(|url| !url.is_empty());
        let url = url.ok_or_else(|| self.missing(Key::Url, "is missing or empty", message))?;
        let fetch_time =
            fields.fetch_time.ok_or_else(|| self.missing(Key::FetchTime, "is missing", message))?;
        let fetch = self.fetch(&fields, message)?;
        let first = fields.first_fetch_time.filter(|&time| match self.first_fetch_time {
            FirstFetchTime::Ignore => false,
            FirstFetchTime::UnlessZero => time != 0,
            FirstFetchTime::Exact => true,
        });
        let document = Document {
            // Dates come from live versions, so a deletion has one only if it is a page's whole state.
            pub_date: fields.pub_date.filter(|_| !fields.deleted || first.is_some()).unwrap_or(0),
            last_seen: if self.reads_states() { fields.last_seen } else { 0 },
            first_fetch_time: first.unwrap_or(fetch_time),
            meta: fields.meta.into(),
            deleted: fields.deleted,
            generation: fields.generation,
            blocked: fields.blocked,
            fetch,
            ..Document::of(url, fetch_time, fields.text.unwrap_or_default())
        };
        let document = document.normalised();
        if let Some(unit) = self.times.unit.filter(|_| !document.may_be_left_by_a_purge()) {
            self.limits.check_unit(fetch_time, unit.scale())?;
        }
        self.limits.check_import(&document).map(|()| document)
    }

    fn fetch(&self, fields: &Fields, message: &[u8]) -> Result<Fetch> {
        if fields.text.is_some() || fields.deleted || fields.blocked {
            return Ok(Fetch::Version);
        }
        // Protobuf cannot tell a missing Text from an empty one, so there a sighting says that it is one.
        if fields.last_seen > 0 && Some(fields.last_seen) == fields.fetch_time {
            return Ok(Fetch::Sighting);
        }
        let usual = if self.format == Format::Json { MissingText::Keep } else { MissingText::Empty };
        match self.missing_text.unwrap_or(usual) {
            MissingText::Keep => Ok(Fetch::Sighting),
            MissingText::Empty => Ok(Fetch::Version),
            MissingText::Skip => Ok(Fetch::Nothing),
            MissingText::Reject => {
                Err(self.missing(Key::Text, "is missing (--missing-text reject)", message))
            }
        }
    }
}

/// The start of a JSON message, without its framing.
pub(super) fn searchable(message: &[u8]) -> String {
    let message = registry::after_id(message).unwrap_or(message);
    record::salvage(&message[..message.len().min(SEARCHED_BYTES)])
}
