//! Joins a value that was split over several dead letters.
//!
//! The parts of a record with no key can lie in different partitions. So the first split value that is met
//! causes one pass over the topic, which notes where all later parts are.

use std::cell::RefCell;
use std::collections::HashMap;

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::Letter;
use crate::adapters::kafka::scan::Scanner;
use crate::adapters::kafka::sender::Place;
use crate::adapters::kafka::{KafkaOptions, Step, record};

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

struct PartIndex {
    scanner: Scanner,
    /// By the record's source.
    places: HashMap<(String, Part), Place>,
}

pub(super) struct Parts<'a> {
    options: &'a KafkaOptions,
    index: RefCell<Option<PartIndex>>,
}

impl<'a> Parts<'a> {
    pub fn new(options: &'a KafkaOptions) -> Self {
        Self { options, index: RefCell::default() }
    }

    /// Appends the later parts to the value of `letter`, or marks it as truncated.
    pub fn complete(&self, letter: &mut Letter) -> Step<()> {
        let mut built = self.index.borrow_mut();
        for number in 2..=letter.parts {
            let index = match &mut *built {
                Some(index) => index,
                empty => empty.insert(PartIndex::build(self.options)?),
            };
            let Some(bytes) = index.fetch(&letter.source, Part { number, count: letter.parts })? else {
                letter.truncated = true;
                break;
            };
            letter.value.extend(bytes);
        }
        Ok(())
    }
}

impl PartIndex {
    fn build(options: &KafkaOptions) -> Step<Self> {
        let (scanner, mut places) =
            (Scanner::new(options, &options.dead_letters, &options.group)?, HashMap::new());
        for (partition, held) in scanner.extents()? {
            let mut scan = scanner.scan(partition, held)?;
            while let Some(message) = scan.next()? {
                let (source, part) = (record::text_header(&message, record::SOURCE), Part::of(&message));
                if part.number > 1 {
                    places
                        .insert((source.unwrap_or_default().to_owned(), part), (partition, message.offset()));
                }
            }
        }
        Ok(Self { scanner, places })
    }

    fn fetch(&self, source: &str, part: Part) -> Step<Option<Vec<u8>>> {
        let Some(&(partition, offset)) = self.places.get(&(source.to_owned(), part)) else { return Ok(None) };
        let message = self.scanner.scan(partition, offset..offset + 1)?.next()?;
        Ok(message.map(|message| message.payload().unwrap_or_default().to_vec()))
    }
}
