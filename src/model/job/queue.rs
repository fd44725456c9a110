//! The name of a queue.

use std::fmt;
use std::str::FromStr;

use bytestring::ByteString;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::Digest;
use crate::support::error::{Error, Result, excerpt};

const DEFAULT: &str = "default";
const MAX_NAME: usize = 64;

/// The text is empty for `default`. A job that was stored without a queue therefore reads as one of `default`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct QueueName(ByteString);

impl QueueName {
    pub fn is_default(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_str(&self) -> &str {
        if self.is_default() { DEFAULT } else { &self.0 }
    }

    /// Stands for a key or an idempotency key within this queue.
    pub fn digest_of(&self, key: &str) -> Digest {
        // No key has this byte, which is not UTF-8.
        const MARK: &[u8] = b"\xFF";
        if self.is_default() {
            return Digest::of(key);
        }
        Digest::of([self.0.as_bytes(), MARK, key.as_bytes()].concat())
    }
}

impl fmt::Display for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for QueueName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        if !is_plain || !(1..=MAX_NAME).contains(&name.len()) {
            return Err(Error::Invalid(format!(
                "the queue name {} is not 1 to {MAX_NAME} letters, digits and _-.",
                excerpt(name)
            )));
        }
        Ok(if name == DEFAULT { Self::default() } else { Self(name.into()) })
    }
}

impl Serialize for QueueName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let name = if serializer.is_human_readable() { self.as_str() } else { &self.0 };
        serializer.serialize_str(name)
    }
}

impl<'de> Deserialize<'de> for QueueName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        if name.is_empty() { Ok(Self::default()) } else { name.parse().map_err(serde::de::Error::custom) }
    }
}
