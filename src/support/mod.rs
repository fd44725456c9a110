//! What any part may use: the error type, the runtime and its threads, the watchdog, failpoints and log sampling.

pub(crate) mod cores;
pub(crate) mod error;
pub(crate) mod failpoint;
pub(crate) mod histogram;
#[cfg(any(feature = "processors", feature = "kafka"))]
pub(crate) mod http_client;
pub(crate) mod log_sampler;
#[cfg(any(feature = "http", feature = "kafka"))]
pub(crate) mod peer_token;
#[cfg(test)]
pub(crate) mod probe;
pub(crate) mod runtime;
#[cfg(feature = "files")]
pub(crate) mod sorted_set;
pub(crate) mod watchdog;
