//! One document as JSON.

use std::borrow::Cow;
use std::fmt;

use jiter::{Jiter, Peek};
use json_escape_simd::escape_into;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::fields::FieldReader;
use super::keys::Key;
use super::lenient;
use crate::codec::{Decoder, Fields, MAX_NESTING};
use crate::model::{Document, is_default};
use crate::support::error::{Error, Result};

/// It gives the bytes that the document's own `Serialize` gives, and escapes a text three times as fast.
pub(crate) fn encode(document: &Document, out: &mut Vec<u8>) {
    if document.is_sighting() {
        return encode_sighting(document, out);
    }
    out.extend_from_slice(b"{\"Url\":");
    escape_into(document.url(), out);
    write_member(Key::PubDate, &document.pub_date, out);
    write_member(Key::FetchTime, &document.fetch_time, out);
    out.extend_from_slice(b",\"Text\":");
    escape_into(document.text(), out);
    write_member(Key::FirstFetchTime, &document.first_fetch_time, out);
    write_if_set(Key::Meta, &document.meta, out);
    write_if_set(Key::Deleted, &document.deleted, out);
    write_if_set(Key::Generation, &document.generation, out);
    write_if_set(Key::Blocked, &document.blocked, out);
    write_if_set(Key::LastSeen, &document.last_seen, out);
    out.push(b'}');
}

fn write_member(key: Key, value: &impl Serialize, out: &mut Vec<u8>) {
    for part in [",\"", key.name(), "\":"] {
        out.extend_from_slice(part.as_bytes());
    }
    // Strings and integers always serialize, and a `Vec` takes every write.
    let _ = serde_json::to_writer(out, value);
}

fn write_if_set<T: Serialize + Default + PartialEq>(key: Key, value: &T, out: &mut Vec<u8>) {
    if !is_default(value) {
        write_member(key, value, out);
    }
}

/// It has a null Text, since an empty one would erase the page's, and its time as LastSeen.
fn encode_sighting(sighting: &Document, out: &mut Vec<u8>) {
    let mut object = serde_json::json!(sighting);
    object[Key::Text.name()].take();
    object[Key::LastSeen.name()] = sighting.fetch_time.into();
    if let Some(status) = sighting.status() {
        object[Key::Status.name()] = status.into();
    }
    out.extend_from_slice(object.to_string().as_bytes());
}

fn without_mark(message: &[u8]) -> &[u8] {
    message.strip_prefix("\u{feff}".as_bytes()).unwrap_or(message)
}

pub(crate) fn decode(message: &[u8], decoder: &Decoder) -> Result<Fields> {
    let message = without_mark(message);
    if !message.trim_ascii_start().starts_with(b"{") {
        return Err(Error::Invalid("it is not a JSON object".into()));
    }
    if decoder.sources.is_empty()
        && let Some(fields) = read_plain(message, decoder)
    {
        return Ok(fields);
    }
    let text = str::from_utf8(message).map_err(|error| {
        Error::Invalid(format!("byte {} is not UTF-8; convert the input to UTF-8", error.valid_up_to() + 1))
    })?;
    let mut refusal = None;
    let fields = match read(text, decoder, &mut refusal) {
        Err(error) if refusal.is_none() && !error.is_eof() => {
            read(&lenient::without_non_finite(text), decoder, &mut refusal)
        }
        fields => fields,
    };
    fields.map_err(|error| refusal.unwrap_or_else(|| Error::Invalid(describe(&error))))
}

/// A record that was refused, in a form from which `lenient::members` reads as much as there is.
pub(crate) fn salvage(message: &[u8]) -> String {
    lenient::without_non_finite(&String::from_utf8_lossy(without_mark(message)))
}

/// Reads a valid record whose Url and Text are valid strings, as nearly all are. `read` gives the same for those,
/// but passes over each string twice. Any other record is left to it, to mend or to explain.
fn read_plain(mut rest: &[u8], decoder: &Decoder) -> Option<Fields> {
    let (mut reader, mut name) = (FieldReader::new(decoder), String::new());
    let mut parser = Jiter::with_tape(rest, Vec::with_capacity(rest.len()));
    let mut next = parser.next_object().ok()?;
    while let Some(found) = next {
        found.clone_into(&mut name);
        let start = parser.peek().ok()?;
        match Key::named(&name) {
            Some(key @ (Key::Url | Key::Text)) if start == Peek::String => {
                reader.string(key, parser.known_str().ok()?.into()).ok()?;
            }
            key => {
                rest = &rest[parser.current_index()..];
                let raw = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_slice(rest)).ok()?;
                reader.member(&name, key, shallow(raw).ok()?).ok()?;
                rest = &rest[raw.get().len()..];
                parser = Jiter::with_tape(rest, parser.into_tape());
            }
        }
        next = parser.next_key().ok()?;
    }
    parser.finish().ok()?;
    reader.finish().ok()
}

fn read(text: &str, decoder: &Decoder, refusal: &mut Option<Error>) -> serde_json::Result<Fields> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let fields = deserializer.deserialize_map(FieldsVisitor { decoder, refusal })?;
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

/// Refuses a member's value that nests too deeply.
fn shallow(raw: &RawValue) -> Result<&RawValue> {
    let is_too_deep = raw.get().starts_with(['[', '{']) && nesting(raw.get()) >= MAX_NESTING;
    if is_too_deep { Err(too_deep()) } else { Ok(raw) }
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
    /// An error of serde's holds only text, so one of ours leaves the visitor through this.
    refusal: &'a mut Option<Error>,
}

impl<'de> Visitor<'de> for FieldsVisitor<'_> {
    type Value = Fields;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Fields, A::Error> {
        let Self { decoder, refusal } = self;
        let mut refuse = |error| {
            *refusal = Some(error);
            de::Error::custom("the record is refused")
        };
        let mut reader = FieldReader::new(decoder);
        while let Some(Name(name)) = map.next_key()? {
            let raw = shallow(map.next_value()?).map_err(&mut refuse)?;
            reader.member(&name, Key::named(&name), raw).map_err(&mut refuse)?;
        }
        reader.finish().map_err(refuse)
    }
}

pub(crate) fn too_deep() -> Error {
    Error::Invalid(format!("JSON nesting is over the limit of {MAX_NESTING} levels"))
}

#[cfg(test)]
mod tests;
