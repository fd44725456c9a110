//! Puts documents into a deployment from outside its pipeline.

use std::sync::Arc;

use futures::future::try_join_all;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::OwnedHeaders;
use rdkafka::producer::FutureRecord;
use tokio_util::sync::CancellationToken;

use super::fitness::Topics;
use super::record::{self, header};
use crate::codec::Format;
use crate::kafka::KafkaOptions;
use crate::kafka::client::{self, LastingProducer, Place, SharedProducer, is_too_large};
use crate::model::{Action, Arrival, Command, Document, Marker, TRACEPARENT, TraceParent};
use crate::support::error::{Error, Result};

pub(crate) struct Sender {
    producer: Arc<LastingProducer>,
    /// It sends each record in a batch of its own.
    ///
    /// The broker refuses a whole batch that is over a topic's limit. We may not be allowed to read that
    /// limit, and it can be lowered at any time. So only a refusal here shows that a record is too large.
    unbatched: Arc<LastingProducer>,
    options: Arc<KafkaOptions>,
    /// Those of the routing topic.
    partitions: i32,
}

/// A document, and where it goes.
struct Parcel {
    topic: String,
    /// Without one, the key chooses.
    partition: Option<i32>,
    format: Format,
    arrival: Arrival,
    headers: OwnedHeaders,
}

impl Sender {
    pub(crate) fn new(topics: &Topics, partitions: i32) -> Result<Self> {
        let options = &topics.options;
        let mut config = topics.sender_config()?;
        let buffer_kbytes = 65_536 + options.decoder.limits.record_bytes / 256;
        config.set("queue.buffering.max.kbytes", buffer_kbytes.to_string());
        let producer = Arc::new(LastingProducer::new(config.clone()));
        producer.get()?;
        config.set("batch.num.messages", "1");
        let unbatched = Arc::new(LastingProducer::new(config));
        Ok(Self { producer, unbatched, options: options.clone(), partitions })
    }

    /// Checks the deployment's topics, and creates the missing ones. For a repair it also waits until the
    /// input so far has been folded, if `options` name that topic. It blocks.
    pub fn connect(options: &KafkaOptions, action: Action) -> Result<Self> {
        let topics = Topics::connect(options)?;
        topics.create_missing()?;
        if action == Action::Replace && options.input.is_some() {
            topics.await_input(&CancellationToken::new())?;
        }
        Self::new(&topics, topics.layout()?.changelog.partitions)
    }

    /// Returns once the input topic has `update`. It goes through the routing topic instead if the input
    /// has a shape of its own, or is read without extended fields and the update has some.
    pub fn update(
        &self,
        update: Document,
        trace: Option<TraceParent>,
    ) -> impl Future<Output = Result<Place>> + use<> {
        let is_extended = update.deleted || !update.meta.is_empty() || update.is_sighting();
        let input = &self.options.decoder;
        let mut parcel = if (is_extended && !input.reads_extended_fields()) || input.reads_other_keys() {
            self.routed(Arrival::new(update, Command::new(Action::Import)))
        } else {
            Parcel {
                topic: self.options.input().to_owned(),
                partition: None,
                format: self.options.decoder.format,
                arrival: Arrival::update(update),
                headers: OwnedHeaders::new(),
            }
        };
        if let Some(trace) = trace {
            parcel.headers = parcel.headers.insert(header(TRACEPARENT, &trace.to_string()));
        }
        self.send(parcel)
    }

    /// Returns once the routing topic has `arrival`, for its owner to carry out.
    ///
    /// An export has one marker for each blocked prefix, and its import blocks the prefix in every partition.
    pub fn route(&self, arrival: Arrival) -> impl Future<Output = Result<Vec<Place>>> + use<> {
        let arrivals = match Marker::parse(arrival.document.url()).filter(|_| arrival.document.blocked) {
            Some(Marker { prefix, .. }) => (0..self.partitions.cast_unsigned())
                .map(|partition| Arrival::of_url(&Marker { partition, prefix }.url(), Action::Purge))
                .collect(),
            None => vec![arrival],
        };
        try_join_all(arrivals.into_iter().map(|arrival| self.send(self.routed(arrival))).collect::<Vec<_>>())
    }

    fn routed(&self, arrival: Arrival) -> Parcel {
        let mut headers =
            OwnedHeaders::new().insert(header(record::KIND, record::kind_of(arrival.command.action)));
        if let Some(job) = record::job_header(arrival.command.job) {
            headers = headers.insert(header(record::JOB, &job));
        }
        Parcel {
            topic: self.options.routing.clone(),
            partition: Some(record::partition_of(arrival.document.url(), self.partitions)),
            format: Format::Protobuf,
            arrival,
            headers,
        }
    }

    /// Queues the record at once, so that records keep the order of the calls.
    fn send(&self, parcel: Parcel) -> impl Future<Output = Result<Place>> + use<> {
        let queued = self.producer.get().map(|producer| (parcel.queue(&producer), producer));
        let (lasting, unbatched) = (self.producer.clone(), self.unbatched.clone());
        async move {
            let (queued, _producer) = queued?;
            let mut result = queued.await;
            if result.as_ref().is_err_and(is_too_large) {
                let producer = unbatched.get()?;
                result = parcel.queue(&producer).await;
            }
            let code = result.as_ref().err().and_then(KafkaError::rdkafka_error_code);
            if code == Some(RDKafkaErrorCode::TopicAuthorizationFailed) {
                lasting.discard();
            }
            result.map_err(|error| parcel.explain(&error))
        }
    }
}

impl Parcel {
    fn queue(&self, producer: &SharedProducer) -> impl Future<Output = KafkaResult<Place>> + use<> {
        let Arrival { document, command } = &self.arrival;
        let mut value = Vec::new();
        match command.action {
            Action::Update | Action::Import | Action::Restore | Action::Replace => {
                self.format.encode_update(document, &mut value)
            }
            Action::Purge | Action::Unblock => value.extend(document.url().as_bytes()),
        }
        let mut record =
            FutureRecord::to(&self.topic).key(document.url().as_bytes()).payload(value.as_slice());
        record.partition = self.partition;
        client::send(producer, record.headers(self.headers.clone()))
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
