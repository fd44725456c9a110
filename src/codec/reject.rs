//! A record that was set aside, as it is logged and as it is kept in a file.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Decoder, Flaw, Format, Frame};
use crate::model::Document;
use crate::support::error::{Error, excerpt};

/// A record that was set aside.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reject {
    /// The name of its input.
    pub source: String,
    /// In JSON the line on which it starts, and in protobuf its number, both from 1.
    pub position: u64,
    /// Its Url, if one could be found in it. Past 2 KiB it is cut.
    pub url: Option<String>,
    /// Why it was rejected.
    pub reason: String,
    /// The record as it was read. If it was valid, and its page has rejected it, it is as docfold writes it.
    pub bytes: Vec<u8>,
    /// Whether `bytes` is only the start of a record that was too large or too deep to hold.
    pub truncated: bool,
    pub(super) format: Format,
}

impl Reject {
    pub(crate) fn of(source: &str, frame: &Frame<'_>, reason: &Error, format: Format) -> Self {
        let (source, reason, bytes) = (source.to_owned(), reason.to_string(), frame.bytes.to_vec());
        let truncated = matches!(frame.flaw, Some(Flaw::TooLarge | Flaw::TooDeep));
        Self { source, position: frame.position, url: None, reason, bytes, truncated, format }
    }

    /// For a valid `update` that its page has rejected. The bytes that it was read from are gone by then.
    pub(crate) fn of_update(
        source: &str,
        position: u64,
        update: &Document,
        reason: &Error,
        format: Format,
    ) -> Self {
        let mut bytes = Vec::new();
        format.encode_update(update, &mut bytes);
        let frame = Frame { position, bytes: &bytes, flaw: None };
        Self { url: Decoder::new(format).url_in(&bytes), ..Self::of(source, &frame, reason, format) }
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
        let Self { source, position, url, reason, truncated, .. } = self;
        serde_json::json!({"source": source, self.unit(): position, "url": url, "reason": reason, key: original, "truncated": truncated})
            .to_string()
    }
}

impl fmt::Display for Reject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} {}: {}", self.source, self.unit(), self.position, self.reason)?;
        match &self.url {
            Some(url) => write!(f, ": Url {url:?}"),
            None if self.bytes.is_empty() => Ok(()),
            None => {
                let start = String::from_utf8_lossy(&self.bytes[..self.bytes.len().min(400)]);
                write!(f, ": {}", excerpt(&start))
            }
        }
    }
}
