//! Sends records outside the pipeline, with a producer that outlasts librdkafka's fatal errors.
//!
//! Some errors, such as a refused authorization, end an idempotent producer for good. Its successor works
//! once the cause has been mended.

use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

use super::connection;
use super::deadline::ClosedAside;
use super::logging::Logging;
use crate::support::error::Result;

/// Keep it until its records have been delivered.
pub(crate) type SharedProducer = Arc<ClosedAside<FutureProducer<Logging>>>;

pub(crate) struct LastingProducer {
    config: ClientConfig,
    current: Mutex<Option<SharedProducer>>,
}

impl LastingProducer {
    /// It connects when it is first used.
    pub fn new(mut config: ClientConfig) -> Self {
        config.set("message.timeout.ms", "15000").remove("transaction.timeout.ms");
        Self { config, current: Mutex::default() }
    }

    /// A producer that has not ended.
    pub fn get(&self) -> Result<SharedProducer> {
        let mut current = self.current.lock();
        if let Some(producer) = current.as_ref().filter(|producer| producer.client().fatal_error().is_none())
        {
            return Ok(producer.clone());
        }
        Ok(current.insert(Arc::new(connection::create(&self.config, Logging::default())?)).clone())
    }

    /// Has the next call make a new one. A producer also remembers for minutes that a topic was refused.
    pub fn discard(&self) {
        self.current.lock().take();
    }
}

/// The partition and the offset at which a topic has a record.
pub(crate) type Place = (i32, i64);

/// Queues `record` at once, so that records keep the order of the calls. The future is its delivery.
pub(crate) fn send(
    producer: &FutureProducer<Logging>,
    record: FutureRecord<'_, [u8], [u8]>,
) -> impl Future<Output = KafkaResult<Place>> + use<> {
    let queued = producer.send_result(record).map_err(|(error, _)| error);
    async move {
        let report = queued?.await.map_err(|_| KafkaError::Canceled)?;
        report.map(|delivered| (delivered.partition, delivered.offset)).map_err(|(error, _)| error)
    }
}

pub(crate) fn is_too_large(error: &KafkaError) -> bool {
    error.rdkafka_error_code() == Some(RDKafkaErrorCode::MessageSizeTooLarge)
}
