//! JSON as crawlers write it: with NaN, Infinity, escapes of lone surrogates, and lists around single values.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// A JSON number that any reader of floats takes for infinity.
pub(crate) const INFINITY: &str = "1e999";

/// A member takes many times its size in a list, so a path is looked for only among this many.
pub(crate) const MOST_MEMBERS: usize = 65_536;

/// `json` with each NaN as null, and each Infinity as a number.
pub(crate) fn without_non_finite(json: &str) -> String {
    let (mut strict, mut start) = (String::with_capacity(json.len()), 0);
    let (mut in_string, mut escaped) = (false, false);
    let mut append = |part: &str, is_string: bool| {
        if is_string {
            strict.push_str(part);
        } else {
            strict.push_str(&part.replace("NaN", "null").replace("Infinity", INFINITY));
        }
    };
    for (at, byte) in json.bytes().enumerate() {
        if byte == b'"' && !escaped {
            append(&json[start..at], in_string);
            (start, in_string) = (at, !in_string);
        }
        escaped = in_string && byte == b'\\' && !escaped;
    }
    append(&json[start..], in_string);
    strict
}

/// The one value of a list whose items are all equal, as a scraper's selector yields. Anything else stays as it is.
pub(crate) fn only_value(raw: &RawValue) -> &RawValue {
    if !raw.get().starts_with('[') {
        return raw;
    }
    serde_json::Deserializer::from_str(raw.get())
        .deserialize_seq(OnlyValueVisitor)
        .ok()
        .flatten()
        .unwrap_or(raw)
}

struct OnlyValueVisitor;

impl<'de> Visitor<'de> for OnlyValueVisitor {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let first: Self::Value = items.next_element()?;
        while let Some(item) = items.next_element::<&RawValue>()? {
            if first.map(RawValue::get) != Some(item.get()) {
                return Ok(None);
            }
        }
        Ok(first)
    }
}

/// A JSON string, with U+FFFD for each lone surrogate.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mended {
    pub text: String,
    pub had_surrogate: bool,
}

impl<'de> Deserialize<'de> for Mended {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(MendedVisitor)
    }
}

struct MendedVisitor;

impl Visitor<'_> for MendedVisitor {
    type Value = Mended;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    /// serde_json gives a lone surrogate as three bytes that are not UTF-8, of which the first is 0xED.
    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Mended, E> {
        let mut mended = Mended { text: String::with_capacity(bytes.len()), had_surrogate: false };
        for chunk in bytes.utf8_chunks() {
            mended.text.push_str(chunk.valid());
            if chunk.invalid().first() == Some(&0xED) {
                mended.text.push(char::REPLACEMENT_CHARACTER);
                mended.had_surrogate = true;
            }
        }
        Ok(mended)
    }
}

/// The keys and values of the object `json`, as far as it can be read, and up to `MOST_MEMBERS`.
/// Any other value has none.
pub(crate) fn members(json: &str) -> Vec<(String, &RawValue)> {
    let mut members = Vec::new();
    if json.trim_ascii_start().starts_with('{') {
        let _ = serde_json::Deserializer::from_str(json).deserialize_map(MembersVisitor(&mut members));
    }
    members
}

struct MembersVisitor<'a, 'de>(&'a mut Vec<(String, &'de RawValue)>);

impl<'de> Visitor<'de> for MembersVisitor<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while self.0.len() < MOST_MEMBERS
            && let Some((key, value)) = map.next_entry::<Mended, _>()?
        {
            self.0.push((key.text, value));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_words_are_replaced_only_outside_strings() {
        assert_eq!(
            without_non_finite(r#"{"NaN\\":NaN,"a":["\"NaN Infinity",-Infinity]}"#),
            r#"{"NaN\\":null,"a":["\"NaN Infinity",-1e999]}"#
        );
    }

    #[test]
    fn each_lone_surrogate_becomes_one_replacement_and_a_pair_stays() {
        let mended: Mended = serde_json::from_str(r#""\udc80\ud83d\ud83d\ude00\ud7ff\ud83d\n""#).unwrap();
        assert_eq!(mended.text, "\u{fffd}\u{fffd}😀\u{d7ff}\u{fffd}\n");
        assert!(mended.had_surrogate);
    }
}
