//! The JSON keys of a document, and the other places in a record that its fields can be taken from.

use std::borrow::Cow;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::lenient::{Mended, members, only_value};
use crate::codec::protobuf::USER_NUMBERS;
use crate::support::error::{Error, Result, excerpt};

/// A field of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Key {
    Url,
    PubDate,
    FetchTime,
    Text,
    FirstFetchTime,
    Meta,
    Deleted,
    Generation,
    Blocked,
    LastSeen,
    Status,
}

impl Key {
    pub const ALL: [Self; 11] = [
        Self::Url,
        Self::PubDate,
        Self::FetchTime,
        Self::Text,
        Self::FirstFetchTime,
        Self::Meta,
        Self::Deleted,
        Self::Generation,
        Self::Blocked,
        Self::LastSeen,
        Self::Status,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Url => "Url",
            Self::PubDate => "PubDate",
            Self::FetchTime => "FetchTime",
            Self::Text => "Text",
            Self::FirstFetchTime => "FirstFetchTime",
            Self::Meta => "Meta",
            Self::Deleted => "Deleted",
            Self::Generation => "Generation",
            Self::Blocked => "Blocked",
            Self::LastSeen => "LastSeen",
            Self::Status => "Status",
        }
    }

    /// The one that is meant by `name`, in any letter case or in snake_case.
    pub fn named(name: &str) -> Option<Self> {
        if let Some(key) = Self::ALL.into_iter().find(|key| key.name() == name) {
            return Some(key);
        }
        if name.starts_with('_') || name.ends_with('_') {
            return None;
        }
        let letters = || name.bytes().filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase());
        let spells = |word: &str| letters().eq(word.bytes().map(|byte| byte.to_ascii_lowercase()));
        let found = Self::ALL.into_iter().find(|key| spells(key.name()));
        found.or_else(|| (spells("StatusCode") || spells("HttpStatus")).then_some(Self::Status))
    }

    /// Whether `extended_fields` can turn its reading off.
    pub fn is_extended(self) -> bool {
        matches!(self, Self::Meta | Self::Deleted)
    }

    /// Whether it is read under any settings.
    pub fn is_basic(self) -> bool {
        matches!(self, Self::Url | Self::PubDate | Self::FetchTime | Self::Text | Self::FirstFetchTime)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Target {
    Field(Key),
    MetaEntry(String),
}

/// Where JSON input has a field of the document: `Text=maintext`, or with a dotted path, `Url=payload.url`.
///
/// `Meta.title=payload.title` fills one entry of the metadata. `Status=code` names the key of the HTTP status,
/// `Status=6` its field in protobuf, and `Status=` has none read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FieldSource {
    pub(crate) target: Target,
    pub(crate) path: String,
}

impl FromStr for FieldSource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.split_once('=').map(|(field, path)| (field.trim(), path.trim()));
        let is_whole =
            |(field, path): &(&str, &str)| !path.is_empty() || Key::named(field) == Some(Key::Status);
        let Some((field, path)) = parts.filter(is_whole) else {
            return Err(Error::Invalid("give a field and its key, as in Text=maintext".into()));
        };
        let target = match (Key::named(field), field.split_once('.')) {
            (Some(key), _) if key.is_basic() || key.is_extended() || key == Key::Status => Target::Field(key),
            (_, Some((meta, name))) if Key::named(meta) == Some(Key::Meta) && !name.is_empty() => {
                Target::MetaEntry(name.to_owned())
            }
            _ => {
                return Err(Error::Invalid(format!(
                    "{} is none of Url, FetchTime, PubDate, Text, FirstFetchTime, Deleted, Status, Meta and Meta.NAME",
                    excerpt(field)
                )));
            }
        };
        Ok(Self { target, path: path.to_owned() })
    }
}

impl FieldSource {
    /// The protobuf field that it names for the status, if it names one.
    pub(crate) fn status_number(&self) -> Option<u32> {
        let number = self.path.parse().ok().filter(|number| USER_NUMBERS.contains(number));
        number.filter(|_| self.target == Target::Field(Key::Status))
    }

    /// Whether it has JSON read from another key than the usual ones.
    pub(crate) fn names_a_key(&self) -> bool {
        !self.path.is_empty() && self.status_number().is_none()
    }

    /// Whether its path is the top-level `key`, or leads through it.
    pub(crate) fn starts_at(&self, key: &str) -> bool {
        self.path.eq_ignore_ascii_case(key) || below(&self.path, key).is_some()
    }
}

/// The rest of `path`, if it leads through `key`.
fn below<'a>(path: &'a str, key: &str) -> Option<&'a str> {
    let (start, rest) = path.split_at_checked(key.len())?;
    rest.strip_prefix('.').filter(|_| start.eq_ignore_ascii_case(key))
}

/// The value at `path` in an object. A key may have dots of its own, and another letter case.
pub(crate) fn find<'a>(object: &[(String, &'a RawValue)], path: &str) -> Option<Cow<'a, RawValue>> {
    let exact = object.iter().find(|(key, _)| key == path);
    if let Some((_, value)) = exact.or_else(|| object.iter().find(|(key, _)| key.eq_ignore_ascii_case(path)))
    {
        return Some(Cow::Borrowed(value));
    }
    object.iter().find_map(|(key, value)| find_inside(only_value(value), below(path, key)?))
}

/// The value at `path` in an object, or in a string that holds one.
fn find_inside<'a>(value: &'a RawValue, path: &str) -> Option<Cow<'a, RawValue>> {
    match serde_json::from_str::<Mended>(value.get()) {
        Ok(json) => find(&members(&json.text), path).map(|found| Cow::Owned(found.into_owned())),
        Err(_) => find(&members(value.get()), path),
    }
}

/// The keys of some records, for a message.
#[derive(Default)]
pub(crate) struct KeyList {
    /// A key of an inner object is a dotted path.
    paths: Vec<String>,
    is_cut: bool,
}

impl KeyList {
    const MOST_PATHS: usize = 24;
    const DEEPEST: usize = 3;

    pub fn add(&mut self, record: &str) {
        // Outer keys come first, so that a large inner object cannot crowd them out.
        let mut objects = vec![(String::new(), record)];
        for depth in 1..=Self::DEEPEST {
            for (prefix, object) in std::mem::take(&mut objects) {
                for (key, value) in members(object).into_iter().take(Self::MOST_PATHS * 4) {
                    let (path, value) =
                        (format!("{prefix}{}", &key[..key.floor_char_boundary(80)]), value.get());
                    if value.starts_with('{') && value.contains('"') && depth < Self::DEEPEST {
                        objects.push((path + ".", value));
                    } else {
                        self.note(path);
                    }
                }
            }
        }
    }

    fn note(&mut self, path: String) {
        if self.paths.contains(&path) {
            return;
        }
        if self.paths.len() < Self::MOST_PATHS {
            self.paths.push(path);
        } else {
            self.is_cut = true;
        }
    }
}

impl std::fmt::Display for KeyList {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.paths.is_empty() {
            return f.write_str("no keys");
        }
        let paths: Vec<String> = self.paths.iter().map(|path| path.escape_debug().to_string()).collect();
        write!(f, "the keys {}{}", paths.join(", "), if self.is_cut { " and more" } else { "" })
    }
}
