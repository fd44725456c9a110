//! Reads the changelog into the document actors: on assignment, and for an export.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::client::{self, Kind, Logging, Offsets, Probe};
use super::deadline::ClosedAside;
use super::record::{StateDecoder, partition_of};
use super::status::Every;
use super::topics::Topics;
use super::{Doing, Halt, KafkaOptions, Step};
use crate::documents::{Documents, DocumentsBuilder, weight};
use crate::error::Result;
use crate::failpoint;
use crate::log_sampler::LogSampler;
use crate::model::Document;

const BATCH_BYTES: usize = 4 << 20;
/// What a record that holds no document counts towards a batch.
const SKIPPED_BYTES: usize = 1024;
const POLL: Duration = Duration::from_millis(50);
const LOG_INTERVAL: Duration = Duration::from_secs(2);
const SUSPICIOUS_WAIT: Duration = Duration::from_secs(60);
const FETCH_PATIENCE: Duration = Duration::from_secs(20);

/// Is called often, with the offsets reached and how many are left. An error ends the replay.
type Progress<'a> = &'a mut dyn FnMut(&Offsets, u64) -> Step<()>;

pub(super) struct Replay<'a> {
    pub options: &'a KafkaOptions,
    pub probe: &'a Probe,
    pub documents: &'a Documents,
    /// The changelog's partition count, to check each record's place against.
    pub partitions: Option<i32>,
}

/// One replay under way.
struct Reading<'a> {
    replay: &'a Replay<'a>,
    consumer: ClosedAside<BaseConsumer<Logging>>,
    progress: Progress<'a>,
    reached: Offsets,
    /// The leaders' high watermarks when the replay began.
    ends: Offsets,
    total: u64,
    records: usize,
    log: Every,
    skipped: LogSampler,
}

impl Replay<'_> {
    /// Brings the state up to the end of the changelog in each partition of `from`.
    pub fn run(&self, from: Offsets, mut progress: impl FnMut(&Offsets, u64) -> Step<()>) -> Step<()> {
        let _span = tracing::info_span!("restore", topic = self.options.changelog()).entered();
        let started = Instant::now();
        let (reached, ends) = self.bounds(from)?;
        let total = offsets_left(&reached, &ends);
        progress(&reached, total)?;
        if total == 0 {
            return Ok(());
        }
        let mut reading = Reading {
            replay: self,
            consumer: self.consumer()?,
            progress: &mut progress,
            reached,
            ends,
            total,
            records: 0,
            log: Every::new(LOG_INTERVAL),
            skipped: LogSampler::default(),
        };
        reading.read_all()?;
        let records = reading.records;
        tracing::info!(records, took = ?started.elapsed(), "restored {records} records");
        Ok(())
    }

    /// It has no `client.rack`, so that it reads from the leaders: a follower's log can end early.
    fn consumer(&self) -> Result<ClosedAside<BaseConsumer<Logging>>> {
        let mut config = self.options.config(Kind::Consumer);
        config.set("group.id", &self.options.group).set("enable.partition.eof", "true");
        config.set("fetch.wait.max.ms", "10").remove("client.rack");
        client::create(&config, Logging::default())
    }

    /// Where to start, and the true high watermarks.
    fn bounds(&self, mut from: Offsets) -> Step<(Offsets, Offsets)> {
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
}

fn offsets_left(reached: &Offsets, ends: &Offsets) -> u64 {
    reached.iter().map(|(partition, at)| (ends[partition] - at).max(0) as u64).sum()
}

impl Reading<'_> {
    fn topic(&self) -> &str {
        self.replay.options.changelog()
    }

    fn report(&mut self) -> Step<()> {
        (self.progress)(&self.reached, offsets_left(&self.reached, &self.ends))
    }

    fn unfinished(&self) -> BTreeSet<i32> {
        self.ends.keys().copied().filter(|partition| self.reached[partition] < self.ends[partition]).collect()
    }

    /// A broker can report the end of a partition short of `ends`. Either compaction has removed the
    /// rest, or it is a new leader that does not yet know how far its log is committed. So such an end
    /// counts only if a second pass, after the leader has confirmed `ends`, finds nothing more.
    fn read_all(&mut self) -> Step<()> {
        let mut first_pass = true;
        while !self.unfinished().is_empty() {
            self.await_open_transactions()?;
            let before = self.reached.clone();
            self.read_to_reported_ends()?;
            for partition in self.unfinished() {
                if !first_pass && self.reached[&partition] == before[&partition] {
                    self.reached.insert(partition, self.ends[&partition]);
                }
            }
            first_pass = false;
        }
        self.report()
    }

    /// Until the last stable offset reaches the watermark, the end that a consumer sees is short of a
    /// former owner's transaction that may yet commit.
    fn await_open_transactions(&mut self) -> Step<()> {
        let (started, mut suspicion) = (Instant::now(), Every::new(SUSPICIOUS_WAIT));
        loop {
            let stable = client::offsets(&self.consumer, self.topic(), self.unfinished(), Offset::End)?;
            if stable.iter().all(|(partition, stable)| *stable >= self.ends[partition]) {
                return Ok(());
            }
            if self.log.tick() {
                tracing::info!("restoring: waiting for an open transaction to end");
            }
            if suspicion.tick() {
                tracing::warn!(
                    waited = ?started.elapsed(),
                    "a transaction is still open; if that is past transaction.timeout.ms, the broker may have left \
                     it hanging, which `kafka-transactions.sh find-hanging` shows"
                );
            }
            self.report()?;
            std::thread::sleep(POLL);
        }
    }

    fn read_to_reported_ends(&mut self) -> Step<()> {
        let mut open = self.unfinished();
        let mut list = TopicPartitionList::new();
        for partition in &open {
            let from = Offset::Offset(self.reached[partition]);
            list.add_partition_offset(self.topic(), *partition, from).doing("restore")?;
        }
        self.consumer.assign(&list).doing("restore")?;
        let mut last_progress = Instant::now();
        while !open.is_empty() {
            let before = self.reached.clone();
            let batch = self.read_batch(&mut open)?;
            open.retain(|partition| self.reached[partition] < self.ends[partition]);
            self.records += batch.len();
            block_on(self.replay.documents.restore(batch))?;
            failpoint::hit("kafka::restoring");
            self.report()?;
            if self.reached != before {
                last_progress = Instant::now();
            } else if last_progress.elapsed() > FETCH_PATIENCE {
                return Err(Halt::Retry(format!(
                    "cannot restore: nothing has arrived in {FETCH_PATIENCE:?}"
                )));
            }
            if self.log.tick() {
                let read = self.total - offsets_left(&self.reached, &self.ends);
                tracing::info!(read, total = self.total, "restoring: reading the changelog");
            }
        }
        Ok(())
    }

    /// Takes the partitions whose end the broker reports out of `open`.
    fn read_batch(&mut self, open: &mut BTreeSet<i32>) -> Step<Vec<Document>> {
        let decoder = StateDecoder::new();
        let (mut batch, mut bytes, mut timeout) = (Vec::new(), 0, POLL);
        while bytes < BATCH_BYTES {
            match self.consumer.poll(std::mem::take(&mut timeout)) {
                None => break,
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    open.remove(&partition);
                }
                Some(Err(error)) if client::is_passing(&error) => {}
                Some(message) => {
                    let message = message.doing("restore")?;
                    let document = self.document(&decoder, &message)?;
                    self.reached.insert(message.partition(), message.offset() + 1);
                    bytes += document.as_ref().map_or(SKIPPED_BYTES, weight);
                    batch.extend(document);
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
        Ok(batch)
    }

    fn document(&self, decoder: &StateDecoder, message: &BorrowedMessage<'_>) -> Step<Option<Document>> {
        let place = || format!("{}/{}/{}", message.topic(), message.partition(), message.offset());
        let Some(value) = message.payload() else { return Ok(None) };
        let document = match decoder.decode(value) {
            Ok(document) => document,
            Err(error) => {
                if self.skipped.admits("skipped records") {
                    tracing::warn!(record = place(), %error, "skipping a record that docfold did not write");
                }
                return Ok(None);
            }
        };
        if self
            .replay
            .partitions
            .is_some_and(|count| partition_of(document.url(), count) != message.partition())
        {
            return Err(Halt::fatal(format!(
                "the document at {} belongs in another partition, so the topic's partition count has changed; \
                 `docfold export` the documents, and `docfold import` them into a new output topic",
                place()
            )));
        }
        Ok(Some(document))
    }
}

/// Folds the whole changelog into a store in the empty directory `scratch`. It blocks.
pub(crate) fn export(options: &KafkaOptions, builder: DocumentsBuilder, scratch: &Path) -> Result<Documents> {
    options.validate()?;
    let probe = Probe::new(options)?;
    let changelog = Topics::new(options, &probe).changelog()?;
    let documents = block_on(builder.open_cache(scratch, changelog.name))?;
    let replay = Replay { options, probe: &probe, documents: &documents, partitions: None };
    replay.run((0..changelog.partitions).map(|partition| (partition, 0)).collect(), |_, _| Ok(()))?;
    Ok(documents)
}
