//! Reads the dead-letter topic, with split values joined, and sends its records back.

mod parts;
mod progress;
mod redrive;

use std::ops::{ControlFlow, Range};

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::{Deserialize, Serialize};

use self::parts::{Part, Parts};
pub(crate) use self::redrive::redrive;
use super::scan::Scanner;
use super::{KafkaOptions, Step, record};
use crate::error::Result;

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

    fn admits(&self, letter: &Letter) -> bool {
        letter.time >= self.since && letter.reason.to_lowercase().contains(&self.reason)
    }

    /// Whether it admits every letter that `other` does.
    fn includes(&self, other: &Self) -> bool {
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
    pub key: Option<Vec<u8>>,
    /// The producer's own.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    pub value: Vec<u8>,
    /// Whether a part of a split value is gone, so that `value` is only its start.
    pub truncated: bool,
    /// That of its first part, in the dead-letter topic.
    offset: i64,
    /// An import's choice of change job.
    job: Option<String>,
    parts: usize,
}

impl Letter {
    /// `None` for a part that is not the first.
    fn starting_with(message: &BorrowedMessage<'_>) -> Option<Self> {
        let part = Part::of(message);
        if part.number > 1 {
            return None;
        }
        let text = |key| record::text_header(message, key).unwrap_or_default().to_owned();
        Some(Self {
            source: text(record::SOURCE),
            time: message.timestamp().to_millis().unwrap_or(0),
            reason: text(record::REASON),
            kind: text(record::KIND),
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

    /// As the daemon with these options would find it.
    pub fn url(&self, options: &KafkaOptions) -> Option<String> {
        record::url_in(&self.value, &options.decoder)
    }
}

struct Letters<'a> {
    scanner: Scanner,
    parts: Parts<'a>,
}

impl<'a> Letters<'a> {
    fn new(options: &'a KafkaOptions, group: &str) -> Step<Self> {
        options.validate()?;
        Ok(Self { scanner: Scanner::new(options, &options.dead_letters, group)?, parts: Parts::new(options) })
    }

    /// Gives `visit` each letter that starts within `offsets` and is `wanted`.
    fn read(
        &self,
        partition: i32,
        offsets: Range<i64>,
        wanted: impl Fn(&Letter) -> bool,
        mut visit: impl FnMut(Letter) -> Step<ControlFlow<()>>,
    ) -> Step<ControlFlow<()>> {
        let mut scan = self.scanner.scan(partition, offsets)?;
        while let Some(message) = scan.next()? {
            let Some(mut letter) = Letter::starting_with(&message).filter(&wanted) else { continue };
            self.parts.complete(&mut letter)?;
            if visit(letter)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// Gives `visit` the letters that the topic holds now, partition by partition. It blocks.
pub(crate) fn for_each(
    options: &KafkaOptions,
    filter: &Filter,
    mut visit: impl FnMut(Letter) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let letters = Letters::new(options, &options.group)?;
    for (partition, held) in letters.scanner.extents()? {
        if letters
            .read(partition, held, |letter| filter.admits(letter), |letter| Ok(visit(letter)?))?
            .is_break()
        {
            break;
        }
    }
    Ok(())
}
