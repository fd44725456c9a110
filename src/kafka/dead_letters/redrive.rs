//! Sends dead letters back, in transactions that also record how far it has come.
//!
//! That record can expire. An update does no harm if it is sent again, but an import, a repair or a purge would
//! overrule what has happened since. So each of those leaves a *receipt* in the dead-letter topic, after its letter.

use std::collections::HashSet;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use futures::future::try_join_all;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};

use super::progress::Marks;
use super::{Filter, Letter, Letters};
use crate::kafka::client::{self, ClosedAside, Logging, Place, REQUEST_TIMEOUT, is_too_large, within};
use crate::kafka::topics::Topics;
use crate::kafka::topics::record::{self, header};
use crate::kafka::{Doing, Halt, KafkaOptions, Step};
use crate::support::error::{Error, Result};
use crate::support::failpoint;

/// A transaction commits at the first of these. While it is open, it holds up the input's readers.
const TRANSACTION_LETTERS: usize = 100;
const TRANSACTION_BYTES: usize = 8 << 20;
const TRANSACTION_TIME: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// What a redrive has done.
#[derive(Default)]
pub(crate) struct Redriven {
    pub sent: u64,
    /// Split values that were passed by, because a part of each is gone.
    pub incomplete: u64,
    /// Letters that were passed by, because their pages have been purged.
    pub purged: u64,
}

/// Sends the letters that `filter` admits and that no redrive has sent yet. It blocks.
///
/// Redrives of one deployment share a transactional id, so a new one ends the transaction of one that
/// was killed, and stops one that is still running.
pub(crate) fn redrive(options: &KafkaOptions, filter: &Filter) -> Result<Redriven> {
    let name = format!("{}-redrive", options.group);
    let letters = Letters::new(options, &name)?;
    let extents = letters.scanner.extents()?;
    let producer = Arc::new(producer(options, &name)?);
    let (waiting, done) = (Vec::new(), Redriven::default());
    let mut run = Redrive { options, filter, letters: &letters, producer, waiting, done };
    for (partition, held) in extents {
        run.partition(partition, held).map_err(|halt| {
            let (error, sent) = (Error::from(halt), run.done.sent);
            Error::Adapter(format!(
                "{error}; {sent} records were sent, and another redrive goes on from there"
            ))
        })?;
    }
    Ok(run.done)
}

fn producer(options: &KafkaOptions, name: &str) -> Step<ClosedAside<FutureProducer<Logging>>> {
    let topics = Topics::connect(options)?;
    topics.input_partitions()?;
    let mut config = topics.sender_config()?;
    let producer: ClosedAside<FutureProducer<_>> =
        client::create(config.set("transactional.id", name), Logging::default())?;
    producer.init_transactions(CALL_TIMEOUT).doing(&format!("set up the transactional id {name}"))?;
    Ok(producer)
}

struct Redrive<'a> {
    options: &'a KafkaOptions,
    filter: &'a Filter,
    letters: &'a Letters<'a>,
    producer: Arc<ClosedAside<FutureProducer<Logging>>>,
    /// The letters of the next transaction.
    waiting: Vec<Letter>,
    done: Redriven,
}

impl Redrive<'_> {
    fn partition(&mut self, partition: i32, held: Range<i64>) -> Step<()> {
        let earlier = self.stored_marks(partition)?;
        let (letters, filter, mut marks) = (self.letters, self.filter, earlier.clone());
        let offsets = held.start.max(earlier.reached(filter))..held.end;
        if offsets.is_empty() {
            return Ok(());
        }
        let mut last_commit = Instant::now();
        let receipts = self.receipts(partition, offsets.clone())?;
        let wanted = |letter: &Letter| {
            filter.admits(letter) && !earlier.cover(letter) && !receipts.contains(&letter.offset)
        };
        let _ = letters.read(partition, offsets, wanted, |letter| {
            let next = letter.offset + 1;
            self.add(letter);
            if self.is_full() || last_commit.elapsed() > TRANSACTION_TIME {
                marks.advance(filter, next);
                self.commit(partition, &marks)?;
                last_commit = Instant::now();
            }
            Ok(ControlFlow::Continue(()))
        })?;
        marks.advance(filter, held.end);
        self.commit(partition, &marks)
    }

    /// The offsets of the letters that have a receipt within `offsets`.
    fn receipts(&self, partition: i32, offsets: Range<i64>) -> Step<HashSet<i64>> {
        let (mut scan, mut receipts) = (self.letters.scanner.scan(partition, offsets)?, HashSet::new());
        while let Some(message) = scan.next()? {
            receipts.extend(
                record::text_header(&message, record::RECEIPT).and_then(|offset| offset.parse::<i64>().ok()),
            );
        }
        Ok(receipts)
    }

    fn stored_marks(&self, partition: i32) -> Step<Marks> {
        let scanner = &self.letters.scanner;
        let list = client::partition_list(&scanner.topic, [(partition, Offset::Invalid)])?;
        let what = format!("read the offsets of the group {}-redrive", self.options.group);
        let stored =
            self.options.lanes_in(scanner.consumer.committed_offsets(list, REQUEST_TIMEOUT), &what)?;
        let marks = stored.values().next().map(|(offset, metadata)| Marks::read(*offset, metadata));
        Ok(marks.unwrap_or_default())
    }

    fn add(&mut self, letter: Letter) {
        if letter.purged {
            self.done.purged += 1;
        } else if letter.truncated {
            tracing::warn!(source = letter.source, "a part of this record has expired, so it is not sent");
            self.done.incomplete += 1;
        } else {
            self.waiting.push(letter);
        }
    }

    fn is_full(&self) -> bool {
        let bytes: usize = self.waiting.iter().map(|letter| letter.value.len()).sum();
        self.waiting.len() >= TRANSACTION_LETTERS || bytes >= TRANSACTION_BYTES
    }

    /// Sends the waiting letters and stores `marks`, all or nothing.
    fn commit(&mut self, partition: i32, marks: &Marks) -> Step<()> {
        self.producer.begin_transaction().doing("begin a transaction")?;
        let committed = self
            .send_waiting()
            .and_then(|()| self.send_receipts(partition))
            .and_then(|()| self.store(partition, marks));
        if committed.is_err() {
            // Left open, it would hold up the input's readers until it times out.
            let _ = self.producer.abort_transaction(REQUEST_TIMEOUT);
            return committed;
        }
        self.done.sent += std::mem::take(&mut self.waiting).len() as u64;
        Ok(())
    }

    fn send_waiting(&self) -> Step<()> {
        let queued: Vec<_> = self.waiting.iter().map(|letter| self.queue(letter)).collect();
        for (letter, queued) in self.waiting.iter().zip(queued) {
            let Err(error) = block_on(queued) else { continue };
            let advice = if is_too_large(&error) { "; raise the topic's max.message.bytes" } else { "" };
            return Err(Halt::fatal(format!(
                "cannot send the record from {}: {error}{advice}",
                letter.source
            )));
        }
        Ok(())
    }

    fn send_receipts(&self, partition: i32) -> Step<()> {
        let mut queued = Vec::new();
        for letter in self.waiting.iter().filter(|letter| !record::is_update(&letter.kind)) {
            let offset = letter.offset.to_string();
            let headers = OwnedHeaders::new().insert(header(record::RECEIPT, &offset));
            let receipt = FutureRecord::to(&self.options.dead_letters).partition(partition).headers(headers);
            queued.push(client::send(&self.producer, receipt.key(letter.source.as_bytes()).payload(&[])));
        }
        block_on(try_join_all(queued)).map(drop).doing("write a receipt to the dead-letter topic")
    }

    /// An import or a command goes to the routing topic, because only there is its kind believed.
    fn queue(&self, letter: &Letter) -> impl Future<Output = KafkaResult<Place>> + use<> {
        let mut headers = OwnedHeaders::new();
        for (key, value) in &letter.headers {
            headers = headers.insert(Header { key, value: value.as_ref() });
        }
        let mut topic = self.options.input();
        if !record::is_update(&letter.kind) {
            topic = &self.options.routing;
            headers = headers.insert(header(record::KIND, &letter.kind));
            if let Some(job) = &letter.job {
                headers = headers.insert(header(record::JOB, job));
            }
        }
        let mut record = FutureRecord::to(topic).payload(letter.value.as_slice()).headers(headers);
        record.key = letter.key.as_deref();
        client::send(&self.producer, record)
    }

    fn store(&self, partition: i32, marks: &Marks) -> Step<()> {
        let (scanner, what) = (&self.letters.scanner, "record how far the redrive has come");
        let mut offsets = TopicPartitionList::new();
        let mut element = offsets.add_partition(&scanner.topic, partition);
        element.set_offset(Offset::Offset(marks.reached(&Filter::default()))).doing(what)?;
        element.set_metadata(marks.metadata());
        let group = scanner.consumer.group_metadata().ok_or_else(|| Halt::fatal(format!("cannot {what}")))?;
        let producer = self.producer.clone();
        let commit = move || {
            producer.send_offsets_to_transaction(&offsets, &group, CALL_TIMEOUT)?;
            failpoint::hit("kafka::redriving");
            producer.commit_transaction(CALL_TIMEOUT)
        };
        within(CALL_TIMEOUT * 3, what, commit)?.doing(what)
    }
}
