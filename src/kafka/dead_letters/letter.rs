//! A dead letter, its parts, and the filter that chooses letters.

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::{Deserialize, Serialize};

use crate::kafka::topics::record;

/// Chooses dead letters. It is stored with a redrive's progress, so its names are part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Filter {
    /// Text that the reason contains, in lower case.
    reason: String,
    /// In milliseconds since 1970.
    since: i64,
}

impl Filter {
    pub fn new(reason: &str, since: i64) -> Self {
        Self { reason: reason.to_lowercase(), since }
    }

    pub fn admits(&self, letter: &Letter) -> bool {
        letter.time >= self.since && letter.reason.to_lowercase().contains(&self.reason)
    }

    /// Whether it admits every letter that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        self.since <= other.since && other.reason.contains(&self.reason)
    }
}

/// A rejected record.
pub(crate) struct Letter {
    /// Where it entered Kafka, as `TOPIC/PARTITION/OFFSET`.
    pub source: String,
    /// When it was rejected, in milliseconds since 1970.
    pub time: i64,
    pub reason: String,
    pub kind: String,
    /// As the daemon with the same options would find it.
    pub url: Option<String>,
    /// Whether its page has been purged. It has then lost its value and headers, and a reason that may quote them.
    pub purged: bool,
    pub key: Option<Vec<u8>>,
    /// The producer's own.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    pub value: Vec<u8>,
    /// Whether a part of a split value is gone, so that `value` is only its start.
    pub truncated: bool,
    /// That of its first part, in the dead-letter topic.
    pub offset: i64,
    /// An import's choice of change job.
    pub job: Option<String>,
    pub parts: usize,
}

impl Letter {
    /// `None` for a part that is not the first, and for a receipt.
    pub fn starting_with(message: &BorrowedMessage<'_>) -> Option<Self> {
        let part = Part::of(message);
        if part.number > 1 || record::text_header(message, record::RECEIPT).is_some() {
            return None;
        }
        let text = |key| record::text_header(message, key).unwrap_or_default().to_owned();
        Some(Self {
            source: text(record::SOURCE),
            time: message.timestamp().to_millis().unwrap_or(0),
            reason: text(record::REASON),
            kind: text(record::KIND),
            url: None,
            purged: false,
            key: message.key().map(<[u8]>::to_vec),
            headers: record::passed_headers(message)
                .iter()
                .map(|header| (header.key.to_owned(), header.value.map(<[u8]>::to_vec)))
                .collect(),
            value: message.payload().unwrap_or_default().to_vec(),
            truncated: false,
            offset: message.offset(),
            job: record::text_header(message, record::JOB).map(str::to_owned),
            parts: part.count,
        })
    }

    pub fn withheld(self) -> Self {
        let reason = "its page has been purged".into();
        Self { purged: true, reason, headers: Vec::new(), value: Vec::new(), ..self }
    }
}

/// A value that is not split is part 1 of 1.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Part {
    pub number: usize,
    pub count: usize,
}

impl Part {
    pub fn of(message: &BorrowedMessage<'_>) -> Self {
        let parse = || {
            let (number, count) = record::text_header(message, record::PART)?.split_once('/')?;
            Some(Self { number: number.parse().ok()?, count: count.parse().ok()? })
        };
        parse().unwrap_or(Self { number: 1, count: 1 })
    }
}
