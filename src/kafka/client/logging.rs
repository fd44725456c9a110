//! Sends librdkafka's logs to tracing. Its errors come again as the results of calls.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

/// The context of every client. `state` is for the callbacks that a client has beyond these.
#[derive(Default)]
pub(crate) struct Logging<T = ()> {
    pub state: T,
    /// Why the last connection failed.
    pub(super) last_error: Mutex<Option<String>>,
    pub(super) has_logged: AtomicBool,
}

impl<T> Logging<T> {
    pub fn with(state: T) -> Self {
        Self { state, last_error: Mutex::default(), has_logged: false.into() }
    }
}

impl<T: Send + Sync> ClientContext for Logging<T> {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.has_logged.store(true, Ordering::Relaxed);
        match (level, facility) {
            // One set of properties goes to consumers and producers, and each warns of the other's.
            (_, "CONFWARN" | "FAIL") => tracing::debug!("librdkafka: {message}"),
            // A broker answers so while it starts, or ends the transaction of a killed process. If that lasts, the
            // call that waits for it fails.
            _ if message.contains(" PID from broker") && message.ends_with(": retrying") => {
                tracing::debug!("librdkafka: {message}");
            }
            (RDKafkaLogLevel::Debug | RDKafkaLogLevel::Info | RDKafkaLogLevel::Notice, _) => {
                tracing::info!("librdkafka: {message}");
            }
            _ => tracing::warn!("librdkafka: {message}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("librdkafka: {reason}");
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.last_error.lock() = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Logging {}
