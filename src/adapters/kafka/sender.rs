//! Puts documents into a deployment from outside its pipeline.

use std::sync::{Arc, OnceLock};

use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::OwnedHeaders;
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};

use super::KafkaOptions;
use super::client::{self, Logging, Probe};
use super::deadline::ClosedAside;
use super::record::{self, header};
use super::topics::Topics;
use crate::codec::Format;
use crate::error::{Error, Result};
use crate::model::{Action, Document, TRACEPARENT, TraceParent};

type Producer = ClosedAside<FutureProducer<Logging>>;

pub(crate) struct Sender {
    producer: Producer,
    unbatched: Arc<Unbatched>,
    options: KafkaOptions,
}

/// A producer that sends each record in a batch of its own, made when it is first needed.
///
/// The broker refuses a whole batch that is over a topic's limit. We may not be allowed to read that
/// limit, and it can be lowered at any time. So only a refusal here shows that a record is too large.
struct Unbatched {
    config: ClientConfig,
    producer: OnceLock<Producer>,
}

/// The partition and the offset at which a topic has a record.
pub(crate) type Place = (i32, i64);

/// A document, and where it goes.
struct Parcel {
    topic: String,
    format: Format,
    document: Document,
    headers: OwnedHeaders,
}

impl Sender {
    pub(super) fn new(topics: &Topics<'_>) -> Result<Self> {
        let options = topics.options;
        let mut config = topics.sender_config()?;
        let buffer_kbytes = 65_536 + options.decoder.limits.record_bytes / 256;
        config.set("queue.buffering.max.kbytes", buffer_kbytes.to_string());
        config.set("message.timeout.ms", "15000").remove("transaction.timeout.ms");
        let producer = client::create(&config, Logging::default())?;
        config.set("batch.num.messages", "1");
        let unbatched = Arc::new(Unbatched { config, producer: OnceLock::new() });
        Ok(Self { producer, unbatched, options: options.clone() })
    }

    /// Checks the deployment's topics, and creates the missing ones. It blocks.
    pub fn connect(options: &KafkaOptions) -> Result<Self> {
        options.validate()?;
        let probe = Probe::new(options)?;
        let topics = Topics::new(options, &probe);
        topics.create_missing()?;
        topics.layout()?;
        Self::new(&topics)
    }

    /// Returns once the input topic has `update`. It goes through the routing topic instead if the input
    /// has a shape of its own, or is read without extended fields and the update has some.
    pub fn update(
        &self,
        update: &Document,
        trace: Option<TraceParent>,
    ) -> impl Future<Output = Result<Place>> + use<> {
        let is_extended = update.deleted || !update.meta.is_empty();
        let input = &self.options.decoder;
        let mut parcel = if (is_extended && !input.extended_fields) || !input.sources.is_empty() {
            self.routed(update)
        } else {
            Parcel {
                topic: self.options.input.clone(),
                format: self.options.decoder.format,
                document: update.clone(),
                headers: OwnedHeaders::new(),
            }
        };
        if let Some(trace) = trace {
            parcel.headers = parcel.headers.insert(header(TRACEPARENT, &trace.to_string()));
        }
        self.send(parcel)
    }

    /// Returns once the routing topic has `document`, for its owner to handle as it asks.
    pub fn route(&self, document: &Document) -> impl Future<Output = Result<Place>> + use<> {
        self.send(self.routed(document))
    }

    fn routed(&self, document: &Document) -> Parcel {
        let mut headers =
            OwnedHeaders::new().insert(header(record::KIND, record::kind_of(document.handling.action)));
        if let Some(job) = record::job_header(document.handling.job) {
            headers = headers.insert(header(record::JOB, &job));
        }
        Parcel {
            topic: self.options.routing.clone(),
            format: Format::Protobuf,
            document: document.clone(),
            headers,
        }
    }

    /// Queues the record at once, so that records keep the order of the calls.
    fn send(&self, parcel: Parcel) -> impl Future<Output = Result<Place>> + use<> {
        let queued = parcel.queue(&self.producer);
        let unbatched = self.unbatched.clone();
        async move {
            let mut result = delivery(queued).await;
            if result.as_ref().is_err_and(is_too_large) {
                result = delivery(parcel.queue(unbatched.producer()?)).await;
            }
            result.map_err(|error| parcel.explain(&error))
        }
    }
}

impl Unbatched {
    fn producer(&self) -> Result<&Producer> {
        if let Some(producer) = self.producer.get() {
            return Ok(producer);
        }
        let created = client::create(&self.config, Logging::default())?;
        Ok(self.producer.get_or_init(|| created))
    }
}

impl Parcel {
    fn queue(&self, producer: &Producer) -> KafkaResult<DeliveryFuture> {
        let mut value = Vec::new();
        match self.document.handling.action {
            Action::Merge => self.format.encode_update(&self.document, &mut value),
            Action::Replace => {
                value.extend(record::REPAIR_MARK);
                self.format.encode_update(&self.document, &mut value);
            }
            Action::Purge | Action::Unblock => value.extend(self.document.url().as_bytes()),
        }
        let record = FutureRecord::to(&self.topic).key(self.document.url()).payload(&value);
        producer.send_result(record.headers(self.headers.clone())).map_err(|(error, _)| error)
    }

    fn explain(&self, error: &KafkaError) -> Error {
        let topic = &self.topic;
        if is_too_large(error) {
            Error::TooLarge(format!("a document is over the limit of the topic {topic} (max.message.bytes)"))
        } else if error.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull) {
            Error::Overloaded(format!("too much is waiting for the topic {topic}"))
        } else {
            Error::Adapter(format!("cannot write to {topic}: {error}"))
        }
    }
}

pub(super) async fn delivery(queued: KafkaResult<DeliveryFuture>) -> KafkaResult<Place> {
    let report = queued?.await.map_err(|_| KafkaError::Canceled)?;
    report.map(|delivered| (delivered.partition, delivered.offset)).map_err(|(error, _)| error)
}

pub(super) fn is_too_large(error: &KafkaError) -> bool {
    error.rdkafka_error_code() == Some(RDKafkaErrorCode::MessageSizeTooLarge)
}
