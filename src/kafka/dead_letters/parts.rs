//! Joins a value that was split over several dead letters.
//!
//! The parts of a record with no key can lie in different partitions. So the first split value that is met
//! causes one pass over the topic, which notes where all later parts are.

use std::collections::HashMap;

use rdkafka::Message;

use super::letter::{Letter, Part};
use crate::kafka::client::Place;
use crate::kafka::topics::{Scanner, record};
use crate::kafka::{KafkaOptions, Step};

pub(super) struct PartIndex {
    scanner: Scanner,
    /// By the record's source.
    places: HashMap<(String, Part), Place>,
}

impl PartIndex {
    pub fn build(options: &KafkaOptions) -> Step<Self> {
        let (scanner, mut places) =
            (Scanner::new(options, &options.dead_letters, &options.group)?, HashMap::new());
        scanner.for_each(|message| {
            let (source, part) = (record::text_header(message, record::SOURCE), Part::of(message));
            if part.number > 1 {
                let place = (message.partition(), message.offset());
                places.insert((source.unwrap_or_default().to_owned(), part), place);
            }
        })?;
        Ok(Self { scanner, places })
    }

    /// Appends the later parts to the value of `letter`, or marks it as truncated.
    pub fn complete(&self, letter: &mut Letter) -> Step<()> {
        for number in 2..=letter.parts {
            let message =
                match self.places.get(&(letter.source.clone(), Part { number, count: letter.parts })) {
                    Some(&(partition, offset)) => self.scanner.scan(partition, offset..offset + 1)?.next()?,
                    None => None,
                };
            let Some(message) = message else {
                letter.truncated = true;
                break;
            };
            letter.value.extend(message.payload().unwrap_or_default());
        }
        Ok(())
    }
}
