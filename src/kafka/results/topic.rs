//! Sends the end of each job, with its result, to a Kafka topic.
//!
//! It follows the stored events, and stores its cursor only once the topic has what came before. So a
//! crash or an outage repeats records and loses none, and no job ever waits for Kafka.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use rdkafka::admin::{NewTopic, TopicReplication};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{FutureRecord, Producer};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::record::ResultRecord;
use crate::jobs::{Id, JobEvent, JobState, Reader, Scheduler, Status};
use crate::kafka::client::{self, Connection, Kind, LastingProducer, REQUEST_TIMEOUT, is_too_large};
use crate::kafka::topics::{BROKER_DEFAULT, create_topic, reachable_in, refusal};
use crate::support::error::{Error, Result};
use crate::support::runtime::blocking;

/// How often a node renews its turn, or asks whether it has come. A lease is at least a second.
const TURN_INTERVAL: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(1);
const EVENTS_AT_ONCE: usize = 1000;
/// Each may hold a result of the largest size.
const READS_AT_ONCE: usize = 4;
/// The records that are sent together hold about this much, and one result more.
const BATCH_BYTES: usize = 4 << 20;

/// Settings for a [`ResultTopic`]. It is not `Debug`, because it may hold secrets.
#[derive(Clone)]
#[must_use]
pub struct ResultTopicOptions {
    topic: String,
    connection: Connection,
}

impl ResultTopicOptions {
    /// `brokers` is a list with commas.
    pub fn new(brokers: impl Into<String>, topic: impl Into<String>) -> Self {
        Self { topic: topic.into(), connection: Connection::new(brokers) }
    }

    /// As [`KafkaOptions::set`](crate::kafka::KafkaOptions::set).
    pub fn set(mut self, property: impl Into<String>, value: impl Into<String>) -> Self {
        self.connection.set(property.into(), value.into());
        self
    }

    fn producer(&self) -> Result<LastingProducer> {
        let is_plain = self.topic.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if !is_plain || !(1..=249).contains(&self.topic.len()) {
            return Err(Error::Invalid("the result topic's name is 1 to 249 letters, digits and ._-".into()));
        }
        self.connection.validate()?;
        let mut config = self.connection.config(Kind::Producer);
        config.set("topic.metadata.propagation.max.ms", "3000");
        let producer = LastingProducer::new(config);
        producer.get()?;
        Ok(producer)
    }

    /// Fails if the topic is missing and the broker will not create it. In a `dry_run` it creates nothing.
    pub(crate) async fn ensure_topic(&self, dry_run: bool) -> Result<()> {
        let (producer, topic) = (self.producer()?.get()?, self.topic.clone());
        let unreachable = |error| Error::Adapter(format!("cannot reach the result topic's brokers: {error}"));
        let found = blocking(move || {
            let found =
                producer.client().fetch_metadata(Some(&topic), REQUEST_TIMEOUT).map_err(unreachable)?;
            Ok((found.topics().iter().any(|topic| topic.error().is_none()), reachable_in(&found)))
        });
        let (exists, broker) = found.await?;
        if exists {
            return Ok(());
        }
        let admin = self.connection.admin()?;
        let wanted = NewTopic::new(&self.topic, BROKER_DEFAULT, TopicReplication::Fixed(BROKER_DEFAULT));
        match create_topic(&admin, &wanted, broker, dry_run).await.map_err(unreachable)? {
            None | Some(RDKafkaErrorCode::TopicAlreadyExists) => Ok(()),
            Some(code) => Err(refusal(&self.topic, code)),
        }
    }
}

/// Sends each job's end to a Kafka topic, at least once, until its last clone is dropped.
///
/// A topic that is new to the storage starts with the oldest event that is kept. Nodes that share a storage
/// take turns. `docs/jobs.md` describes the records.
#[derive(Clone)]
pub struct ResultTopic {
    unsent: Arc<AtomicU64>,
    _stop_on_drop: Arc<DropGuard>,
}

impl ResultTopic {
    /// It fails only for wrong settings, or if it gets no OIDC token. It waits for brokers that are away,
    /// and creates a missing topic.
    pub fn start(options: ResultTopicOptions, scheduler: &Scheduler) -> Result<Self> {
        let (unsent, stop) = (Arc::new(AtomicU64::new(0)), CancellationToken::new());
        let relay = Relay {
            producer: options.producer()?,
            reader: Reader { name: options.topic.clone(), node: Id::new_v4() },
            options,
            scheduler: scheduler.clone(),
            unsent: unsent.clone(),
        };
        scheduler.runtime().spawn(stop.clone().run_until_cancelled_owned(relay.run()));
        Ok(Self { unsent, _stop_on_drop: Arc::new(stop.drop_guard()) })
    }

    /// How many ends the topic does not have yet. It is 0 on a node that does not have the turn.
    pub fn unsent(&self) -> u64 {
        self.unsent.load(Relaxed)
    }
}

struct Relay {
    options: ResultTopicOptions,
    producer: LastingProducer,
    scheduler: Scheduler,
    reader: Reader,
    unsent: Arc<AtomicU64>,
}

impl Relay {
    async fn run(self) {
        let (topic, mut failing, mut has_topic) = (&self.options.topic, false, false);
        loop {
            match self.step(&mut has_topic).await {
                Ok(()) if failing => {
                    tracing::info!(topic, "the result topic takes records again");
                    failing = false;
                }
                Ok(()) => {}
                Err(Error::Stopping) => return,
                Err(error) => {
                    if !failing {
                        tracing::warn!(topic, %error, "cannot send results; they wait in the storage, and jobs go on");
                    }
                    failing = true;
                    has_topic = false;
                    self.producer.discard();
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// Sends the next events, if this node has the turn and there are any.
    async fn step(&self, has_topic: &mut bool) -> Result<()> {
        let Some(cursor) = self.scheduler.advance_reader(&self.reader, None).await? else {
            self.unsent.store(0, Relaxed);
            sleep(TURN_INTERVAL).await;
            return Ok(());
        };
        let page = timeout(TURN_INTERVAL, self.scheduler.wait_for_events(Some(cursor), EVENTS_AT_ONCE)).await;
        let page = match page {
            Ok(page) => page?,
            // A slow storage must not be taken for one without events.
            Err(_) => self.scheduler.events(Some(cursor), EVENTS_AT_ONCE).await?,
        };
        self.unsent.store(page.last - cursor, Relaxed);
        if !*has_topic {
            self.options.ensure_topic(false).await?;
            *has_topic = true;
        }
        let mut records = stream::iter(page.events).map(|event| self.load(event)).buffered(READS_AT_ONCE);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some(record) = records.try_next().await? {
            let cursor = record.event.cursor;
            bytes += record.weight();
            batch.push(record);
            if bytes >= BATCH_BYTES || cursor == page.next {
                self.send_in_order(&std::mem::take(&mut batch)).await?;
                bytes = 0;
                if self.scheduler.advance_reader(&self.reader, Some(cursor)).await?.is_none() {
                    break;
                }
                self.unsent.store(page.last - cursor, Relaxed);
            }
        }
        Ok(())
    }

    async fn load(&self, event: JobEvent) -> Result<ResultRecord> {
        let mut status = None;
        if event.status != JobState::Cancelled {
            status = self.scheduler.status(event.id).await?;
        }
        let is_empty =
            status == Some(Status::Succeeded("".into())) || status == Some(Status::Failed(String::new()));
        if is_empty && self.scheduler.job(event.id).await?.is_none_or(|job| job.purged) {
            status = None;
        }
        Ok(ResultRecord::new(event, status))
    }

    /// The broker refuses a whole batch that is over the topic's limit, so only a refusal of one record
    /// alone shows that it is too large. From the first refusal on, all are sent again one by one, which
    /// keeps each key's newest record last.
    async fn send_in_order(&self, records: &[ResultRecord]) -> Result<()> {
        let failed = |error| Error::Adapter(format!("cannot write to {}: {error}", self.options.topic));
        let producer = self.producer.get()?;
        let send_one = |record: &ResultRecord| {
            // Text and numbers always serialize.
            let (key, value) = (record.key(), serde_json::to_vec(record).unwrap_or_default());
            client::send(&producer, FutureRecord::to(&self.options.topic).key(key.as_bytes()).payload(&value))
        };
        let outcomes = join_all(records.iter().map(send_one)).await;
        let Some(first_refused) = outcomes.iter().position(Result::is_err) else { return Ok(()) };
        if let Some(error) = outcomes.into_iter().filter_map(Result::err).find(|error| !is_too_large(error)) {
            return Err(failed(error));
        }
        for record in &records[first_refused..] {
            let mut outcome = send_one(record).await;
            if outcome.as_ref().is_err_and(is_too_large) {
                outcome = send_one(&record.without_its_bytes()).await;
            }
            outcome.map_err(failed)?;
        }
        Ok(())
    }
}
