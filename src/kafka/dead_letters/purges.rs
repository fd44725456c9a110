//! Finds out from the changelog which pages have been purged, so that their dead letters are withheld.

use std::collections::HashMap;

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::Letter;
use crate::codec::LONGEST_FOUND_URL;
use crate::kafka::topics::{Scanner, record};
use crate::kafka::{KafkaOptions, Step};
use crate::model::{BlockedPrefixes, Change, Digest, Marker};

pub(super) struct Purges {
    /// By Url, the time of its unblocking, or `i64::MAX` while it is blocked.
    blocked_until: HashMap<Digest, i64>,
    prefixes: BlockedPrefixes,
}

/// A long Url is cut when it is found in a letter.
fn name_of(url: &str) -> Digest {
    Digest::of(&url[..url.floor_char_boundary(LONGEST_FOUND_URL)])
}

impl Purges {
    /// Reads the whole changelog.
    pub fn read(options: &KafkaOptions) -> Step<Self> {
        let mut purges = Self { blocked_until: HashMap::new(), prefixes: BlockedPrefixes::default() };
        Scanner::new(options, options.changelog(), &options.group)?
            .for_each(|message| purges.note(message))?;
        Ok(purges)
    }

    fn note(&mut self, message: &BorrowedMessage<'_>) {
        let change = record::text_header(message, record::CHANGE);
        let is_unblocking = change == Some(Change::Unblocked.as_str());
        if !is_unblocking && change.is_some_and(|change| change != Change::Deleted.as_str()) {
            return;
        }
        let Some(Ok(document)) = message.payload().map(record::decode_state) else { return };
        if let Some(marker) = Marker::parse(document.url()) {
            self.prefixes.set(marker, document.is_blocked());
        } else if document.is_blocked() || is_unblocking {
            let until = message.timestamp().to_millis().filter(|_| is_unblocking);
            self.blocked_until.insert(name_of(document.url()), until.unwrap_or(i64::MAX));
        }
    }

    /// Whether `letter` may hold a text that a purge has taken down.
    pub fn cover(&self, letter: &Letter) -> bool {
        let key = letter.key.as_deref().and_then(|key| str::from_utf8(key).ok());
        letter.url.as_deref().into_iter().chain(key).any(|url| match self.blocked_until.get(&name_of(url)) {
            Some(until) => letter.time <= *until,
            None => self.prefixes.cover(url),
        })
    }
}
