//! Collects a document's fields from the members of one JSON record.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytestring::ByteString;
use serde_json::value::RawValue;

use super::keys::{self, Key, Target};
use super::lenient::{self, Mended, only_value};
use super::time::{self, Times};
use crate::codec::{Decoder, Fields, http_status, largest_encoding};
use crate::support::error::{Error, Result, excerpt};

type Members<'a> = Vec<(String, &'a RawValue)>;

pub(crate) struct FieldReader<'a, 'json> {
    decoder: &'a Decoder,
    fields: Fields,
    seen: [bool; Key::ALL.len()],
    /// The members that the decoder's field sources may choose from.
    candidates: Members<'json>,
}

impl<'a, 'json> FieldReader<'a, 'json> {
    pub fn new(decoder: &'a Decoder) -> Self {
        Self { decoder, fields: Fields::default(), seen: Default::default(), candidates: Vec::new() }
    }

    /// Takes the Url or the Text.
    pub fn string(&mut self, key: Key, value: ByteString) -> Result<()> {
        self.mark(key)?;
        if key == Key::Url {
            self.fields.url = Some(value);
        } else {
            self.fields.text = Some(value);
        }
        Ok(())
    }

    /// Takes any member. `key` is the field that `name` spells, if it spells one.
    pub fn member(&mut self, name: &str, key: Option<Key>, raw: &'json RawValue) -> Result<()> {
        let decoder = self.decoder;
        let is_candidate = decoder.sources.iter().any(|source| source.starts_at(name))
            || key.is_some_and(|key| decoder.has_source(key) && name == key.name());
        match key.filter(|key| !decoder.has_source(*key) && is_read(name, *key, decoder)) {
            // The user has said that this key is a value to keep.
            Some(key) if key.is_extended() && name != key.name() && self.keep(name, raw) => {}
            Some(key) => self.field(key, name, raw)?,
            None => {
                let (is_kept, is_understood) = (self.keep(name, raw), self.recognise(name, key, raw)?);
                if !is_kept && !is_candidate && !is_understood {
                    self.fields.has_unknown_keys = true;
                    decoder.warn_of_unknown_key(name, key.is_some_and(Key::is_extended));
                }
            }
        }
        if is_candidate && self.candidates.len() < lenient::MOST_MEMBERS {
            self.candidates.push((name.to_owned(), raw));
        }
        Ok(())
    }

    /// Reads a member whose meaning depends on its value, and says whether it has one.
    fn recognise(&mut self, name: &str, key: Option<Key>, raw: &RawValue) -> Result<bool> {
        match key {
            Some(Key::Status) if !self.decoder.has_source(Key::Status) => {
                let Some(status) = status(raw) else { return Ok(false) };
                match self.fields.status.replace(status).filter(|other| *other != status) {
                    Some(other) => Err(Error::Invalid(format!(
                        "it has the statuses {other} and {status}; --field Status=KEY names the one that counts"
                    ))),
                    None => Ok(true),
                }
            }
            // In an update it can only mark a sighting.
            Some(Key::LastSeen) if name == Key::LastSeen.name() => {
                self.fields.last_seen = raw.get().parse().unwrap_or(0);
                Ok(self.fields.last_seen > 0)
            }
            _ => {
                self.fields.is_header |= name == "format" && raw.get() == r#""json-pages-1.0""#;
                Ok(self.fields.is_header)
            }
        }
    }

    /// Reads the fields that have sources.
    pub fn finish(mut self) -> Result<Fields> {
        if self.decoder.sources.is_empty() || self.fields.is_header {
            return Ok(self.fields);
        }
        let (decoder, candidates) = (self.decoder, std::mem::take(&mut self.candidates));
        for key in Key::ALL.into_iter().filter(|key| decoder.has_source(*key)) {
            if let Some((path, raw)) = sourced(&candidates, key, decoder) {
                self.field(key, path, &raw)?;
                if key == Key::Url {
                    self.warn_of_keys_beside(&candidates, path);
                }
            } else if key == Key::PubDate || key.is_extended() {
                decoder.warn_once(format!("a record lacks the key that --field gives for {}", key.name()));
            }
        }
        // In reverse, so that the first source of a name is the one that stays.
        for source in decoder.sources.iter().rev() {
            if let Target::MetaEntry(name) = &source.target
                && let Some(value) =
                    keys::find(&candidates, &source.path).and_then(|raw| self.meta_value(&raw))
            {
                self.fields.meta.insert(name.clone(), value);
            }
        }
        Ok(self.fields)
    }

    /// An inner object's other keys are ignored in silence, but a lost date or status would give a wrong page.
    fn warn_of_keys_beside(&self, record: &Members<'_>, url_path: &str) {
        let is_wanted = |key: Key| {
            (matches!(key, Key::PubDate | Key::Status)
                || (key == Key::FirstFetchTime && self.decoder.reads_states()))
                && !self.decoder.has_source(key)
        };
        let Some((parent, _)) = url_path.rsplit_once('.').filter(|_| Key::ALL.into_iter().any(is_wanted))
        else {
            return;
        };
        let Some(object) = keys::find(record, parent) else { return };
        for (name, raw) in lenient::members(object.get()) {
            let has_meaning = |key: &Key| *key != Key::Status || status(raw).is_some();
            if let Some(key) = Key::named(&name).filter(|key| is_wanted(*key)).filter(has_meaning) {
                let path = excerpt(&format!("{parent}.{name}"));
                self.decoder
                    .warn_once(format!("ignoring the key {path}; --field {}={path} reads it", key.name()));
            }
        }
    }

    fn mark(&mut self, key: Key) -> Result<()> {
        if std::mem::replace(&mut self.seen[key as usize], true) {
            return Err(Error::Invalid(format!("{} is given twice", key.name())));
        }
        Ok(())
    }

    /// Reads `raw`, which the record has at `path`, as the field `key`.
    fn field(&mut self, key: Key, path: &str, raw: &RawValue) -> Result<()> {
        self.mark(key)?;
        let (decoder, raw) = (self.decoder, only_value(raw));
        let time = |times: &Times| {
            if time::looks_like_a_date(raw.get()) {
                let name = key.name();
                decoder.warn_once(format!(
                    "a {name} of digits alone is read as a number, though it looks like a date"
                ));
            }
            times.read(key.name(), path, raw.get()).map_err(Error::Invalid)
        };
        match key {
            Key::Url => match string(key, raw)? {
                Some(url) if url.had_surrogate => {
                    return Err(Error::Invalid("Url has a lone surrogate escape".into()));
                }
                url => self.fields.url = url.map(|url| url.text.into()),
            },
            Key::Text => self.fields.text = string(key, raw)?.map(|text| self.accept(text).into()),
            Key::PubDate => self.fields.pub_date = time(&decoder.times)?,
            Key::FetchTime => self.fields.fetch_time = time(&decoder.times)?,
            Key::FirstFetchTime if decoder.reads_states() => {
                self.fields.first_fetch_time = time(&decoder.times)?
            }
            Key::FirstFetchTime => {}
            Key::Meta => self.meta(raw)?,
            Key::Deleted => self.fields.deleted = flag(key, raw, decoder.has_source(key))?,
            Key::Blocked => self.fields.blocked = flag(key, raw, false)?,
            Key::LastSeen => self.fields.last_seen = time(&Times::default())?.unwrap_or(0),
            Key::Generation => self.fields.generation = time(&Times::default())?.unwrap_or(0),
            Key::Status => self.fields.status = status(raw),
        }
        Ok(())
    }

    /// Copies the member into the metadata, if it is one to keep.
    fn keep(&mut self, name: &str, raw: &RawValue) -> bool {
        let Some(kept) = self.decoder.kept_fields.iter().find(|kept| kept.name.eq_ignore_ascii_case(name))
        else {
            return false;
        };
        // Of two spellings of the key, the one that was asked for wins.
        if let Some(value) = self.meta_value(raw)
            && (kept.name == name || !self.fields.meta.contains_key(&kept.name))
        {
            self.fields.meta.insert(kept.name.clone(), value);
        }
        true
    }

    /// Adds the entries of the object `raw` to the metadata. Those of kept fields come first.
    fn meta(&mut self, raw: &RawValue) -> Result<()> {
        let limits = &self.decoder.limits;
        // Any Meta within the limit is shorter, even with every byte escaped and a name to each.
        if raw.get().len() > largest_encoding(limits.meta_bytes).saturating_mul(2) {
            return Err(limits.meta_too_large());
        }
        let Ok(entries) = serde_json::from_str::<Option<BTreeMap<Mended, &RawValue>>>(raw.get()) else {
            self.decoder.warn_once("ignoring a Meta that is not an object of names and values".into());
            return Ok(());
        };
        for (name, raw) in entries.unwrap_or_default() {
            if let Some(value) = self.meta_value(raw) {
                let name = self.accept(name);
                self.fields.meta.entry(name).or_insert(value);
            }
        }
        Ok(())
    }

    /// A JSON value as metadata: a string as it is, anything else as its JSON text, and null as nothing.
    fn meta_value(&self, raw: &RawValue) -> Option<String> {
        match string(Key::Meta, raw) {
            Ok(string) => string.map(|string| self.accept(string)),
            Err(_) => Some(raw.get().to_owned()),
        }
    }

    fn accept(&self, mended: Mended) -> String {
        if mended.had_surrogate {
            self.decoder.warn_once("a lone surrogate escape, such as \\ud83d, is read as U+FFFD".into());
        }
        mended.text
    }
}

/// Whether `decoder` reads `name` as `key`. Input that predates the later keys may use the same names for
/// other things. So an update's can be turned off, and an import's are read only as we spell them.
fn is_read(name: &str, key: Key, decoder: &Decoder) -> bool {
    key.is_basic()
        || (key.is_extended() && decoder.reads_extended_fields())
        || (decoder.reads_states() && name == key.name())
}

/// The path and the value of the first source of `key` that is not null.
///
/// If the record has none of them, the key as we spell it counts, so that what docfold itself writes is
/// read under any settings. Another spelling, such as `text`, may well hold something else.
fn sourced<'a, 'json>(
    record: &Members<'json>,
    key: Key,
    decoder: &'a Decoder,
) -> Option<(&'a str, Cow<'json, RawValue>)> {
    let mut null = None;
    for source in decoder.sources.iter().filter(|source| source.target == Target::Field(key)) {
        match keys::find(record, &source.path).filter(|_| !source.path.is_empty()) {
            Some(raw) if raw.get() == "null" => null = Some((source.path.as_str(), raw)),
            Some(raw) => return Some((&source.path, raw)),
            None => {}
        }
    }
    let as_we_spell_it = record.iter().find(|(name, _)| name == key.name() && key != Key::Status);
    null.or(as_we_spell_it.map(|(_, raw)| (key.name(), Cow::Borrowed(*raw))))
}

/// The Url of a record, which may be invalid or cut short.
pub(crate) fn url_in(json: &str, decoder: &Decoder) -> Option<String> {
    let record = lenient::members(json);
    let raw = if decoder.has_source(Key::Url) {
        sourced(&record, Key::Url, decoder)?.1
    } else {
        Cow::Borrowed(record.iter().find(|(name, _)| Key::named(name) == Some(Key::Url))?.1)
    };
    string(Key::Url, only_value(&raw)).ok()?.map(|url| url.text)
}

/// The HTTP status that `raw` holds, quoted or not, if it holds one.
fn status(raw: &RawValue) -> Option<u16> {
    match time::decimal(only_value(raw).get().trim_matches('"'))? {
        (whole, false) => http_status(whole),
        (_, true) => None,
    }
}

fn string(key: Key, raw: &RawValue) -> Result<Option<Mended>> {
    serde_json::from_str(raw.get()).map_err(|_| {
        Error::Invalid(format!("expected a string for {}, and found {}", key.name(), excerpt(raw.get())))
    })
}

/// Debezium writes its flag as a string and SQLite as a number, so a field with a source `is_lenient`.
fn flag(key: Key, raw: &RawValue, is_lenient: bool) -> Result<bool> {
    match (raw.get(), is_lenient) {
        ("true", _) | ("\"true\"" | "1", true) => Ok(true),
        ("false" | "null", _) | ("\"false\"" | "0", true) => Ok(false),
        (other, _) => {
            let is_optional = key.is_extended() && !is_lenient;
            let advice = if is_optional {
                "; if the key means something else, give --extended-fields=false"
            } else {
                ""
            };
            Err(Error::Invalid(format!(
                "{} is {}, and must be true or false{advice}",
                key.name(),
                excerpt(other)
            )))
        }
    }
}
