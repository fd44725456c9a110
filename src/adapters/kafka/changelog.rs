//! Copies records of the changelog into the store, for a restore and for a standby.
//!
//! A Url's later record is always its newer state, so each one replaces what the store has, with no read
//! and no actor. No Url of a partition that is read here may have a live actor, and none may be looked
//! up until its partition has been read to the end.

use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::client::{self, Logging, Offsets, Probe};
use super::deadline::ClosedAside;
use super::record::{self, StateDecoder, partition_of};
use super::{Doing, Halt, KafkaOptions, Step};
use crate::documents::{Documents, join_states};
use crate::error::Result;
use crate::log_sampler::LogSampler;
use crate::model::{Document, Head};
use crate::storage::DocumentStore;

const BATCH_BYTES: usize = 4 << 20;
/// What a record counts towards a batch, beyond its value.
const RECORD_BYTES: usize = 1024;
pub(super) const POLL: Duration = Duration::from_millis(50);

/// A changelog, and the store that it is copied to.
#[derive(Clone, Copy)]
pub(super) struct ChangelogCopy<'a> {
    pub options: &'a KafkaOptions,
    pub probe: &'a Probe,
    pub documents: &'a Documents,
    pub placement: Placement<'a>,
}

/// Where a Url's records may be.
#[derive(Clone, Copy)]
pub(super) enum Placement<'a> {
    /// In the one partition that its key has among so many. Any other place is an error.
    ByKey(i32),
    /// Anywhere, as after a change of the partition count. They are merged, under this lock.
    Anywhere(&'a Mutex<()>),
}

pub(super) struct ChangelogReader<'a> {
    copy: ChangelogCopy<'a>,
    consumer: ClosedAside<BaseConsumer<Logging>>,
    decoder: StateDecoder,
    skipped: LogSampler,
    /// In each partition, the store has every record below this offset.
    pub reached: Offsets,
}

/// What one call of [`ChangelogReader::copy_batch`] did.
#[derive(Default)]
pub(super) struct Copied {
    pub documents: usize,
    /// The partitions whose end the broker has reported.
    pub ended: Vec<i32>,
}

impl Placement<'_> {
    fn put(self, store: &DocumentStore, head: Head, mut document: Document) -> Result<()> {
        let Self::Anywhere(lock) = self else {
            return store.put(document.url(), head, &document.text, &document.meta);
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
        let topic = self.options.changelog();
        let offsets = |end| client::offsets(&self.probe.0, topic, from.keys().copied(), end);
        let (firsts, ends) = (offsets(Offset::Beginning)?, offsets(Offset::End)?);
        for (partition, at) in &mut from {
            if *at > ends[partition] {
                return Err(Halt::fatal(format!(
                    "{topic}/{partition} ends at offset {}, and had reached {at}: the broker has lost records; to go \
                     on from what it has, delete the documents directory",
                    ends[partition]
                )));
            }
            *at = firsts[partition].max(*at);
        }
        Ok((from, ends))
    }

    /// The broker holds a fetch that finds nothing for `fetch_wait`.
    pub fn reader(self, from: Offsets, fetch_wait: Duration) -> Result<ChangelogReader<'a>> {
        Ok(ChangelogReader {
            copy: self,
            consumer: client::reader(self.options, &self.options.group, fetch_wait)?,
            decoder: StateDecoder::new(),
            skipped: LogSampler::default(),
            reached: from,
        })
    }
}

impl ChangelogReader<'_> {
    /// Where `partitions` end for this reader, which is before any transaction that is still open.
    pub fn stable_ends(&self, partitions: impl IntoIterator<Item = i32>) -> Step<Offsets> {
        client::offsets(&self.consumer, self.copy.options.changelog(), partitions, Offset::End)
    }

    /// Fetches `partitions`, and no others, from where they have been reached.
    pub fn fetch(&self, partitions: impl IntoIterator<Item = i32>) -> Step<()> {
        let mut list = TopicPartitionList::new();
        for partition in partitions {
            let from = Offset::Offset(self.reached[&partition]);
            list.add_partition_offset(self.copy.options.changelog(), partition, from).doing("restore")?;
        }
        self.consumer.assign(&list).doing("restore")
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
        let document = match self.decoder.decode(value) {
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
        Ok(Some((head, document)))
    }
}
