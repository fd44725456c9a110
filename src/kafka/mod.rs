//! Kafka in, Kafka out, exactly once, on any number of instances. `docs/internals.md` describes the protocol.

#![cfg_attr(
    not(feature = "cli"),
    allow(dead_code, unused_imports, reason = "only the commands check, export and redrive")
)]

mod client;
pub(crate) mod dead_letters;
mod delivery;
#[cfg(feature = "http")]
mod deployment;
mod every;
mod handle;
mod options;
mod peers;
mod pipeline;
mod restore;
mod results;
mod shared;
mod snapshot;
mod status;
mod topics;

pub use handle::Kafka;
pub use options::{ExpiredInput, KafkaOptions};

pub(crate) use self::every::Every;
pub(crate) use self::restore::replay::export;
pub use self::results::topic::{ResultTopic, ResultTopicOptions};
pub(crate) use self::shared::Shared;
pub(crate) use self::snapshot::Owned;
pub(crate) use self::status::{Commits, Phase, Standing, Survey};
pub(crate) use self::topics::Sender;
pub(crate) use self::topics::check::check;
pub(crate) use self::topics::finding::Finding;
pub use crate::model::Found;
use crate::support::error::Error;

/// Why work on an assignment ended.
#[derive(Debug)]
pub(crate) enum Halt {
    /// The assignment is over, or a stop was asked for.
    Interrupted,
    /// Starting again from what the broker has committed may help.
    Retry(String),
    /// As `Retry`, with a new member of the group in place of this one.
    Rejoin(String),
    Fatal(Error),
}

type Step<T> = Result<T, Halt>;

impl Halt {
    fn fatal(message: String) -> Self {
        Self::Fatal(Error::Adapter(message))
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        match error {
            Error::Overloaded(reason) | Error::Unavailable(reason) => Self::Retry(reason),
            error => Self::Fatal(error),
        }
    }
}

/// For callers that try only once.
impl From<Halt> for Error {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Interrupted => Self::Stopping,
            Halt::Retry(reason) | Halt::Rejoin(reason) => Self::Adapter(reason),
            Halt::Fatal(error) => error,
        }
    }
}

trait Doing<T> {
    /// Makes a client's error a reason to retry, which says what was being done.
    fn doing(self, what: &str) -> Step<T>;
}

impl<T> Doing<T> for rdkafka::error::KafkaResult<T> {
    fn doing(self, what: &str) -> Step<T> {
        self.map_err(|error| Halt::Retry(format!("cannot {what}: {error}")))
    }
}
