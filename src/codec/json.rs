//! One document as JSON.

use std::collections::BTreeMap;
use std::fmt;

use bytestring::ByteString;
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Decoder, Fields, MAX_NESTING, largest_encoding, time};
use crate::model::Document;

const KEYS: [&str; 9] =
    ["Url", "PubDate", "FetchTime", "Text", "FirstFetchTime", "Meta", "Deleted", "Generation", "Blocked"];
/// How many of `KEYS` are always read, and how many are with `extended_fields`.
const BASIC_KEYS: usize = 5;
const EXTENDED_KEYS: usize = 7;

pub(super) fn encode(document: &Document, out: &mut Vec<u8>) {
    // Strings and integers always serialize, and a `Vec` takes every write.
    let _ = serde_json::to_writer(out, document);
}

pub(super) fn decode(message: &[u8], decoder: &Decoder) -> Result<Fields, String> {
    let message = message.strip_prefix("\u{feff}".as_bytes()).unwrap_or(message);
    if !message.trim_ascii_start().starts_with(b"{") {
        return Err("it is not a JSON object".into());
    }
    let text = str::from_utf8(message).map_err(|error| {
        format!("byte {} is not UTF-8; convert the input to UTF-8", error.valid_up_to() + 1)
    })?;
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let fields = deserializer.deserialize_map(FieldsVisitor(decoder));
    fields.and_then(|fields| deserializer.end().map(|()| fields)).map_err(|error| describe(&error))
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

/// Which of `KEYS` is meant by `key`, in any letter case or in snake_case.
fn known_key(key: &str) -> Option<usize> {
    let letters = || key.bytes().filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase());
    let snake_case = !key.starts_with('_') && !key.ends_with('_');
    KEYS.iter()
        .position(|known| snake_case && letters().eq(known.bytes().map(|byte| byte.to_ascii_lowercase())))
}

pub(super) fn is_document_key(key: &str) -> bool {
    known_key(key).is_some_and(|index| index < BASIC_KEYS)
}

/// Whether `decoder` reads `key` as that one of `KEYS`. Input that predates the later keys may use the same
/// names for other things. So an update's are read only on request, and an import's only as we spell them.
fn is_read(key: &str, index: usize, decoder: &Decoder) -> bool {
    index < BASIC_KEYS
        || (index < EXTENDED_KEYS && decoder.extended_fields)
        || (decoder.reads_states() && key == KEYS[index])
}

/// A JSON value as metadata: a string as it is, anything else as its JSON text, and null as nothing.
fn meta_value(name: &str, raw: &RawValue) -> Result<Option<String>, String> {
    match raw.get() {
        "null" => Ok(None),
        string if string.starts_with('"') => serde_json::from_str(string)
            .map(Some)
            .map_err(|_| format!("the value of {} has a lone surrogate escape", crate::error::excerpt(name))),
        other => Ok(Some(other.to_owned())),
    }
}

/// Adds the entries of the object `raw` to `meta`. Those of kept fields come first.
fn read_meta(raw: &RawValue, decoder: &Decoder, meta: &mut BTreeMap<String, String>) -> Result<(), String> {
    // Any Meta within the limit is shorter, even with every byte escaped and a name to each.
    if raw.get().len() > largest_encoding(decoder.limits.meta_bytes).saturating_mul(2) {
        return Err(decoder.limits.meta_too_large().to_string());
    }
    let entries: Option<BTreeMap<String, &RawValue>> =
        serde_json::from_str(raw.get()).map_err(|_| "Meta is not an object of names and values")?;
    for (name, raw) in entries.unwrap_or_default() {
        if let Some(value) = meta_value(&name, raw)? {
            meta.entry(name).or_insert(value);
        }
    }
    Ok(())
}

fn flag(key: &str, raw: &RawValue) -> Result<bool, String> {
    match raw.get() {
        "true" => Ok(true),
        "false" | "null" => Ok(false),
        other => Err(format!("{key} is {}, and must be true or false", crate::error::excerpt(other))),
    }
}

/// Reads the value of a key that is not a field of the document.
fn read_other(key: &str, raw: &RawValue, decoder: &Decoder, fields: &mut Fields) -> Result<(), String> {
    let Some(kept) = decoder.kept_fields.iter().find(|kept| kept.name.eq_ignore_ascii_case(key)) else {
        decoder.warn_of_unknown_key(key, known_key(key).is_some_and(|index| index < EXTENDED_KEYS));
        return Ok(());
    };
    // Of two spellings of the key, the one that was asked for wins.
    if let Some(value) = meta_value(key, raw)?
        && (kept.name == key || !fields.meta.contains_key(&kept.name))
    {
        fields.meta.insert(kept.name.clone(), value);
    }
    Ok(())
}

/// Reads the value of one of the keys that are not always read.
fn read_extended(key: &str, raw: &RawValue, decoder: &Decoder, fields: &mut Fields) -> Result<(), String> {
    match key {
        "Meta" => read_meta(raw, decoder, &mut fields.meta)?,
        "Deleted" => fields.deleted = flag(key, raw)?,
        "Blocked" => fields.blocked = flag(key, raw)?,
        _ => fields.generation = time::parse(key, raw.get(), None)?.unwrap_or(0),
    }
    Ok(())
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

struct FieldsVisitor<'a>(&'a Decoder);

impl<'de> Visitor<'de> for FieldsVisitor<'_> {
    type Value = Fields;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Fields, A::Error> {
        let (mut fields, mut seen) = (Fields::default(), [false; KEYS.len()]);
        let time = |map: &mut A, key| {
            time::parse(key, map.next_value::<&RawValue>()?.get(), self.0.time_unit).map_err(A::Error::custom)
        };
        let any_value = |map: &mut A| match map.next_value::<&RawValue>()? {
            raw if nesting(raw.get()) >= MAX_NESTING => Err(A::Error::custom(too_deep())),
            raw => Ok(raw),
        };
        while let Some(key) = map.next_key::<String>()? {
            let Some(index) = known_key(&key).filter(|index| is_read(&key, *index, self.0)) else {
                read_other(&key, any_value(&mut map)?, self.0, &mut fields).map_err(A::Error::custom)?;
                continue;
            };
            if std::mem::replace(&mut seen[index], true) {
                return Err(A::Error::custom(format!("{} is given twice", KEYS[index])));
            }
            match KEYS[index] {
                key @ "Url" => fields.url = map.next_value_seed(Text(key))?,
                key @ "Text" => fields.text = map.next_value_seed(Text(key))?,
                key @ "PubDate" => fields.pub_date = time(&mut map, key)?,
                key @ "FetchTime" => fields.fetch_time = time(&mut map, key)?,
                key @ "FirstFetchTime" if self.0.reads_states() => {
                    fields.first_fetch_time = time(&mut map, key)?
                }
                "FirstFetchTime" => {
                    map.next_value::<IgnoredAny>()?;
                }
                key => {
                    read_extended(key, any_value(&mut map)?, self.0, &mut fields).map_err(A::Error::custom)?
                }
            }
        }
        Ok(fields)
    }
}

pub(super) fn too_deep() -> String {
    format!("JSON nesting is over the limit of {MAX_NESTING} levels")
}

/// Reads a string or null, and names its key if it finds anything else.
struct Text(&'static str);

impl<'de> serde::de::DeserializeSeed<'de> for Text {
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

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Some(text.into()))
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::{FirstFetchTime, Format};

    fn read(json: &str) -> Result<Document, String> {
        Decoder::new(Format::Json).decode(json.as_bytes()).map_err(|error| error.to_string())
    }

    #[test]
    fn keys_are_read_in_any_case_and_written_in_one() {
        let document =
            read(r#"{"URL":" u","pub_date":2,"fetchTime":"3","text":"é\n","_url":1,"FirstFetchTime":"x"}"#);
        let mut out = Vec::new();
        encode(&document.unwrap(), &mut out);
        assert_eq!(
            out,
            r#"{"Url":" u","PubDate":2,"FetchTime":3,"Text":"é\n","FirstFetchTime":3}"#.as_bytes()
        );
    }

    #[test]
    fn null_dates_and_texts_are_zero_and_empty() {
        assert_eq!(
            read(r#"{"Url":"u","FetchTime":0,"PubDate":null,"Text":null}"#),
            Ok(Document::new("u", 0, ""))
        );
    }

    #[test]
    fn a_rejection_names_the_field() {
        let deep = format!(r#"{{"Url":"u","FetchTime":1,"x":{}{}}}"#, "[".repeat(128), "]".repeat(128));
        for (json, reason) in [
            (r#"{"FetchTime":1}"#, "Url is missing"),
            (r#"{"Url":"","FetchTime":1}"#, "Url is missing or empty"),
            (r#"{"Url":"u","FetchTime":null}"#, "FetchTime is missing"),
            (r#"{"Url":"u","url":"v","FetchTime":1}"#, "Url is given twice"),
            (r#"{"Url":"u","FetchTime":1,"Text":7}"#, "a string for Text"),
            (r#"{"Url":"u","FetchTime":1} x"#, "trailing"),
            (&deep, "nesting"),
        ] {
            assert!(read(json).unwrap_err().contains(reason), "{json}");
        }
    }

    #[test]
    fn the_later_keys_are_read_only_on_request() {
        let json =
            br#"{"Url":"u","FetchTime":1,"Text":"t","meta":{"a":1,"b":null},"Deleted":true,"Generation":3}"#;
        let plain = Decoder::new(Format::Json);
        assert_eq!(plain.decode(json), Ok(Document::new("u", 1, "t")));
        let extended = plain.clone().extended_fields(true).decode(json);
        assert_eq!(extended, Ok(Document::deletion("u", 1).with_meta("a", "1")));
        let imported = plain.first_fetch_time(FirstFetchTime::Exact).decode(json);
        assert_eq!(imported, Ok(Document { generation: 3, ..Document::deletion("u", 1) }));
    }

    #[test]
    fn kept_fields_are_text_in_any_letter_case() {
        let kept = ["title", "tags", "lang"].map(|name| name.parse().unwrap());
        let json = br#"{"Url":"u","FetchTime":1,"Title":"a\n","tags":[1, "x"],"lang":null}"#;
        let expected = Document::new("u", 1, "").with_meta("title", "a\n").with_meta("tags", r#"[1, "x"]"#);
        assert_eq!(Decoder::new(Format::Json).keep_fields(kept).decode(json), Ok(expected));
    }

    #[test]
    fn a_bad_extended_field_is_named() {
        for (member, reason) in [
            (r#""Deleted":"yes""#.to_owned(), "must be true or false"),
            (r#""Meta":["a"]"#.to_owned(), "Meta is not an object"),
            (format!(r#""Meta":{{"a":"{}"}}"#, "x".repeat(64 << 10)), "max-meta-size"),
            (format!(r#""Meta":{{"a":"{}"}}"#, "x".repeat(1 << 20)), "max-meta-size"),
        ] {
            let json = format!(r#"{{"Url":"u","FetchTime":1,{member}}}"#);
            let error = Decoder::new(Format::Json).extended_fields(true).decode(json.as_bytes()).unwrap_err();
            assert!(error.to_string().contains(reason), "{error}");
        }
    }

    #[test]
    fn an_import_reads_first_fetch_time() {
        let first = |mode, time: u64| {
            let json = format!(r#"{{"Url":"u","FetchTime":5,"FirstFetchTime":{time}}}"#);
            Decoder::new(Format::Json)
                .first_fetch_time(mode)
                .decode(json.as_bytes())
                .map(|d| d.first_fetch_time)
        };
        assert_eq!(first(FirstFetchTime::UnlessZero, 3), Ok(3));
        assert_eq!(first(FirstFetchTime::UnlessZero, 0), Ok(5));
        assert_eq!(first(FirstFetchTime::Exact, 0), Ok(0));
        assert!(first(FirstFetchTime::Exact, 6).is_err());
    }
}
