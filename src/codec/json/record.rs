//! One document as JSON.

use std::borrow::Cow;
use std::fmt;

use bytestring::ByteString;
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::fields::FieldReader;
use super::keys::Key;
use super::lenient;
use crate::codec::{Decoder, Fields, MAX_NESTING};
use crate::model::Document;
use crate::support::error::{Error, Result};

/// A sighting is written with a null Text, since an empty one would erase the page's, and with its time as LastSeen.
pub(crate) fn encode(document: &Document, out: &mut Vec<u8>) {
    // Strings and integers always serialize, and a `Vec` takes every write.
    let _ = match document.is_sighting().then(|| serde_json::to_value(document)) {
        Some(Ok(mut object)) => {
            object[Key::Text.name()].take();
            object[Key::LastSeen.name()] = document.fetch_time.into();
            if let Some(status) = document.status() {
                object[Key::Status.name()] = status.into();
            }
            serde_json::to_writer(out, &object)
        }
        _ => serde_json::to_writer(out, document),
    };
}

fn without_mark(message: &[u8]) -> &[u8] {
    message.strip_prefix("\u{feff}".as_bytes()).unwrap_or(message)
}

pub(crate) fn decode(message: &[u8], decoder: &Decoder) -> Result<Fields> {
    let message = without_mark(message);
    if !message.trim_ascii_start().starts_with(b"{") {
        return Err(Error::Invalid("it is not a JSON object".into()));
    }
    let text = str::from_utf8(message).map_err(|error| {
        Error::Invalid(format!("byte {} is not UTF-8; convert the input to UTF-8", error.valid_up_to() + 1))
    })?;
    let mut refusal = None;
    let fields = match read(text, decoder, Strictness::Strict, &mut refusal) {
        Err(error) if refusal.is_none() && !error.is_eof() => {
            read(&lenient::without_non_finite(text), decoder, Strictness::Lenient, &mut refusal)
        }
        fields => fields,
    };
    fields.map_err(|error| refusal.unwrap_or_else(|| Error::Invalid(describe(&error))))
}

/// A record that was refused, in a form from which `lenient::members` reads as much as there is.
pub(crate) fn salvage(message: &[u8]) -> String {
    lenient::without_non_finite(&String::from_utf8_lossy(without_mark(message)))
}

#[derive(Clone, Copy, PartialEq)]
enum Strictness {
    /// The Url and the Text are read in one pass, which fails at a lone surrogate or a list.
    Strict,
    Lenient,
}

fn read(
    text: &str,
    decoder: &Decoder,
    strictness: Strictness,
    refusal: &mut Option<Error>,
) -> serde_json::Result<Fields> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let fields = deserializer.deserialize_map(FieldsVisitor { decoder, strictness, refusal })?;
    deserializer.end().map(|()| fields)
}

/// serde_json counts lines from the start of the record, which would mislead beside a file's line.
fn describe(error: &serde_json::Error) -> String {
    let (line, column, text) = (error.line(), error.column(), error.to_string());
    let reason = text.strip_suffix(&format!(" at line {line} column {column}")).unwrap_or(&text);
    match (error.is_data(), error.is_eof(), line) {
        (true, ..) => reason.to_owned(),
        (_, true, _) => "invalid JSON: the record ends too early".to_owned(),
        (.., 1) => format!("invalid JSON at byte {column} of the record: {reason}"),
        _ => format!("invalid JSON on line {line} of the record: {reason}"),
    }
}

/// How deep the valid JSON value `raw` nests.
fn nesting(raw: &str) -> usize {
    let (mut depth, mut deepest, mut in_string) = (0usize, 0, false);
    let mut bytes = raw.bytes();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => drop(bytes.next()),
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// A key, which is copied only if it has escapes.
#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

struct FieldsVisitor<'a> {
    decoder: &'a Decoder,
    strictness: Strictness,
    /// An error of serde's holds only text, so one of ours leaves the visitor through this.
    refusal: &'a mut Option<Error>,
}

impl<'de> Visitor<'de> for FieldsVisitor<'_> {
    type Value = Fields;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Fields, A::Error> {
        let Self { decoder, strictness, refusal } = self;
        let mut refuse = |error| {
            *refusal = Some(error);
            de::Error::custom("the record is refused")
        };
        let in_one_pass = strictness == Strictness::Strict && decoder.sources.is_empty();
        let mut reader = FieldReader::new(decoder);
        while let Some(Name(name)) = map.next_key()? {
            let taken = match Key::named(&name) {
                Some(key @ (Key::Url | Key::Text)) if in_one_pass => {
                    reader.string(key, map.next_value_seed(Text(key.name()))?)
                }
                key => {
                    let raw: &RawValue = map.next_value()?;
                    if raw.get().starts_with(['[', '{']) && nesting(raw.get()) >= MAX_NESTING {
                        return Err(refuse(too_deep()));
                    }
                    reader.member(&name, key, raw)
                }
            };
            taken.map_err(&mut refuse)?;
        }
        reader.finish().map_err(refuse)
    }
}

pub(crate) fn too_deep() -> Error {
    Error::Invalid(format!("JSON nesting is over the limit of {MAX_NESTING} levels"))
}

/// Reads a string or null, and names its key if it finds anything else.
struct Text(&'static str);

impl<'de> de::DeserializeSeed<'de> for Text {
    type Value = Option<ByteString>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl Visitor<'_> for Text {
    type Value = Option<ByteString>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a string for {}", self.0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Some(text.into()))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }
}

#[cfg(test)]
mod tests;
