//! The steps from a message to its fields, and from those to a valid document.

use std::time::SystemTime;

use super::json::keys::{Key, KeyList};
use super::json::{envelope, fields, record};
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

    /// As `decode`, for a message that was `sent` at a known time. It is `None` for the header of a file.
    #[cfg(feature = "kafka")]
    pub(crate) fn decode_sent(
        &self,
        message: &[u8],
        sent: impl FnOnce() -> SystemTime,
    ) -> Result<Option<Document>> {
        let mut fields = self.fields_of(message)?;
        fields.fetch_time = fields.fetch_time.or_else(|| self.fetch_time_at(sent));
        (!fields.is_header).then(|| self.document(fields, message)).transpose()
    }

    /// Whether `message` has the array that this decoder expects its records in.
    #[cfg(any(feature = "http", feature = "kafka"))]
    pub(crate) fn is_envelope(&self, message: &[u8]) -> bool {
        let path = self.records.as_deref().filter(|_| self.format == Format::Json);
        path.is_some_and(|path| envelope::has_array(message, path))
    }

    /// The records in `message`, which [is an envelope](Self::is_envelope).
    #[cfg(feature = "kafka")]
    pub(crate) fn records_in(&self, message: &[u8]) -> Result<Vec<Vec<u8>>> {
        const MOST_RECORDS: usize = 10_000;
        let json = registry::after_id(message).unwrap_or(message);
        let unwrapped = envelope::Unwrapped::new(json, self.records.as_deref().unwrap_or_default());
        let (mut frames, mut records) = (super::JsonFrames::new(unwrapped, json.len()), Vec::new());
        while let Some(frame) = frames.next().map_err(|error| Error::Invalid(error.to_string()))? {
            if frame.flaw.is_some() {
                return Err(Error::Invalid("its array of records is cut short, or nested too deeply".into()));
            }
            if records.len() == MOST_RECORDS {
                return Err(Error::TooLarge(format!(
                    "it is over the limit of {MOST_RECORDS} records in a message"
                )));
            }
            records.push(frame.bytes.to_vec());
        }
        Ok(records)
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
                let other_way = match key {
                    Key::Url => envelope::advice(message),
                    Key::FetchTime => ", and --fetch-time gives one".into(),
                    _ => String::new(),
                };
                format!(
                    "; the record has {keys}; --field {}=KEY takes it from another key{other_way}",
                    key.name()
                )
            }
            (Format::Protobuf, Key::FetchTime) => {
                "; --fetch-time gives one; to send 0, declare the field `optional`".into()
            }
            (Format::Protobuf, _) => String::new(),
        };
        Error::Invalid(format!("{} {problem}{advice}", key.name()))
    }

    /// Fails if the record `message`, which has these fields, is not a valid document.
    pub(super) fn document(&self, mut fields: Fields, message: &[u8]) -> Result<Document> {
        let url = fields.url.clone().filter(|url| !url.is_empty());
        let url = url.ok_or_else(|| self.missing(Key::Url, "is missing or empty", message))?;
        let fetch_time = fields.fetch_time.or_else(|| self.fetch_time_at(SystemTime::now));
        let fetch_time = fetch_time.ok_or_else(|| self.missing(Key::FetchTime, "is missing", message))?;
        let fetch = self.judge(&mut fields, message)?;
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

    /// Decides what the fetch has brought, and takes what is not the page's own out of `fields`.
    fn judge(&self, fields: &mut Fields, message: &[u8]) -> Result<Fetch> {
        fields.deleted |= fields.status.is_some_and(|status| self.is_gone(status));
        if fields.deleted || fields.blocked {
            return Ok(Fetch::Version);
        }
        if let Some(status) = fields.status.filter(|_| fields.has_failed()) {
            self.warn_once(
                "a record whose status is not 2xx keeps its page's text, and further ones are only counted; \
                 --gone-status names those that delete the page"
                    .into(),
            );
            (fields.text, fields.pub_date) = (None, None);
            fields.meta.clear();
            let is_skipped = self.missing_text == Some(MissingText::Skip);
            return Ok(if is_skipped { Fetch::Nothing } else { Fetch::Status(status) });
        }
        fields.text.take_if(|text| self.is_too_short(text));
        if fields.text.is_some() {
            return Ok(Fetch::Version);
        }
        // A sighting that docfold has written says that it is one, whatever a missing Text means to its reader.
        if fields.last_seen > 0 && Some(fields.last_seen) == fields.fetch_time {
            return Ok(Fetch::Sighting);
        }
        let keeps_text = self.format == Format::Json || self.min_text > 0;
        let usual = if keeps_text { MissingText::Keep } else { MissingText::Empty };
        match self.missing_text.unwrap_or(usual) {
            MissingText::Keep => Ok(Fetch::Sighting),
            MissingText::Empty => Ok(Fetch::Version),
            MissingText::Skip => Ok(Fetch::Nothing),
            MissingText::Reject => {
                let problem = if self.min_text > 0 { "is missing or below --min-text" } else { "is missing" };
                Err(self.missing(Key::Text, &format!("{problem} (--missing-text reject)"), message))
            }
        }
    }

    fn is_too_short(&self, text: &str) -> bool {
        text.chars().filter(|character| !character.is_whitespace()).take(self.min_text).count()
            < self.min_text
    }
}

/// The start of a JSON message, without its framing.
pub(super) fn searchable(message: &[u8]) -> String {
    let message = registry::after_id(message).unwrap_or(message);
    record::salvage(&message[..message.len().min(SEARCHED_BYTES)])
}
