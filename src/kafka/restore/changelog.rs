//! Copies records of the changelog into the store, for a restore and for a standby.
//!
//! A Url's later record is always its newer state, so each one replaces what the store has, with no read
//! and no actor. No Url of a partition that is read here may have a live actor, and none may be looked
//! up until its partition has been read to the end.

use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use crate::documents::{Documents, join_states};
use crate::kafka::client::{self, ClosedAside, Logging, Offsets};
use crate::kafka::topics::Topics;
use crate::kafka::topics::record::{self, partition_of};
use crate::kafka::{Doing, Halt, Step};
use crate::model::{Document, Head};
use crate::storage::DocumentStore;
use crate::support::error::Result;
use crate::support::log_sampler::LogSampler;

const BATCH_BYTES: usize = 4 << 20;
/// What a record counts towards a batch, beyond its value.
const RECORD_BYTES: usize = 1024;
pub(crate) const POLL: Duration = Duration::from_millis(50);

/// A changelog, and the store that it is copied to.
#[derive(Clone, Copy)]
pub(crate) struct ChangelogCopy<'a> {
    pub topics: &'a Topics,
    pub documents: &'a Documents,
    pub placement: Placement<'a>,
}

/// Where a Url's records may be.
#[derive(Clone, Copy)]
pub(crate) enum Placement<'a> {
    /// In the one partition that its key has among so many. Any other place is an error.
    ByKey(i32),
    /// Anywhere, as after a change of the partition count. They are merged, under this lock.
    Anywhere(&'a Mutex<()>),
}

pub(crate) struct ChangelogReader<'a> {
    copy: ChangelogCopy<'a>,
    consumer: ClosedAside<BaseConsumer<Logging>>,
    skipped: LogSampler,
    /// In each partition, the store has every record below this offset.
    pub reached: Offsets,
}

/// What one call of [`ChangelogReader::copy_batch`] did.
#[derive(Default)]
pub(crate) struct Copied {
    pub documents: usize,
    /// The partitions whose end the broker has reported.
    pub ended: Vec<i32>,
}

impl Placement<'_> {
    fn put(self, store: &DocumentStore, head: Head, mut document: Document) -> Result<()> {
        let Self::Anywhere(lock) = self else {
            return store.put_copy(document.url(), head, &document.text, &document.meta);
        };
        let _merging = lock.lock();
        let joined = store.head(document.url())?.map_or(head, |known| join_states(&known, &head));
        if (joined.digest, joined.meta) != (head.digest, head.meta) {
            document = store.get(document.url())?.unwrap_or(document);
        }
        store.put(document.url(), joined, &document.text, &document.meta)
    }
}

impl<'a> ChangelogCopy<'a> {
    /// Where to start in each partition of `from`, and the true high watermarks.
    pub fn bounds(&self, mut from: Offsets) -> Step<(Offsets, Offsets)> {
        let topic = self.topics.options.changelog();
        let mut ends = Offsets::new();
        for (partition, Range { start, end }) in
            client::extents(&self.topics.probe, topic, from.keys().copied())?
        {
            let at = from[&partition];
            if at > end {
                return Err(Halt::fatal(format!(
                    "{topic}/{partition} ends at offset {end}, and had reached {at}: the broker has lost records; to \
                     go on from what it has, delete the documents directory"
                )));
            }
            from.insert(partition, start.max(at));
            ends.insert(partition, end);
        }
        Ok((from, ends))
    }

    /// The broker holds a fetch that finds nothing for `fetch_wait`.
    pub fn reader(self, from: Offsets, fetch_wait: Duration) -> Result<ChangelogReader<'a>> {
        Ok(ChangelogReader {
            copy: self,
            consumer: self.topics.options.connection.reader(&self.topics.options.group, fetch_wait)?,
            skipped: LogSampler::default(),
            reached: from,
        })
    }
}

impl ChangelogReader<'_> {
    /// Where `partitions` end for this reader, which is before any transaction that is still open.
    pub fn stable_ends(&self, partitions: impl IntoIterator<Item = i32>) -> Step<Offsets> {
        client::offsets(&self.consumer, self.copy.topics.options.changelog(), partitions, Offset::End)
    }

    /// Fetches `partitions`, and no others, from where they have been reached.
    pub fn fetch(&self, partitions: impl IntoIterator<Item = i32>) -> Step<()> {
        let from =
            partitions.into_iter().map(|partition| (partition, Offset::Offset(self.reached[&partition])));
        self.consumer
            .assign(&client::partition_list(self.copy.topics.options.changelog(), from)?)
            .doing("restore")
    }

    /// Waits a moment for a record, and stores it and those that are ready behind it.
    pub fn copy_batch(&mut self) -> Step<Copied> {
        let store = self.copy.documents.store()?;
        store.check_space()?;
        let (mut copied, mut bytes, mut timeout) = (Copied::default(), 0, POLL);
        while bytes < BATCH_BYTES {
            match self.consumer.poll(std::mem::take(&mut timeout)) {
                None => break,
                Some(Err(KafkaError::PartitionEOF(partition))) => copied.ended.push(partition),
                Some(Err(error)) if client::is_passing(&error) => {}
                Some(message) => {
                    let message = message.doing("restore")?;
                    if let Some((head, document)) = self.state_in(&message)? {
                        self.copy.placement.put(&store, head, document)?;
                        copied.documents += 1;
                    }
                    self.reached.insert(message.partition(), message.offset() + 1);
                    bytes += message.payload_len() + RECORD_BYTES;
                }
            }
        }
        // Transaction markers are never delivered, but the consumer's position passes them.
        for element in self.consumer.position().doing("restore")?.elements() {
            if let (Offset::Offset(position), Some(at)) =
                (element.offset(), self.reached.get_mut(&element.partition()))
            {
                *at = position.max(*at);
            }
        }
        Ok(copied)
    }

    fn state_in(&self, message: &BorrowedMessage<'_>) -> Step<Option<(Head, Document)>> {
        let place = || format!("{}/{}/{}", message.topic(), message.partition(), message.offset());
        let Some(value) = message.payload() else { return Ok(None) };
        let document = match record::decode_state(value) {
            Ok(document) => document,
            Err(error) => {
                if self.skipped.admits("skipped records") {
                    tracing::warn!(record = place(), %error, "skipping a record that docfold did not write");
                }
                return Ok(None);
            }
        };
        if let Placement::ByKey(count) = self.copy.placement
            && partition_of(document.url(), count) != message.partition()
        {
            return Err(Halt::fatal(format!(
                "the document at {} belongs in another partition, so the topic's partition count has changed; \
                 `docfold export` the documents, and `docfold import` them into a new output topic",
                place()
            )));
        }
        let head = match record::text_digest(message) {
            Some(digest) => Head::with_digest(&document, digest),
            None => Head::of(&document),
        };
        Ok(Some((Head { is_inherited: record::is_inherited(message), ..head }, document)))
    }
}
