//! Kafka in, Kafka out, exactly once, on any number of instances.
//!
//! An output is a Url's whole state, so the compacted output topic is also the changelog, and the
//! local store is a cache of it. `docs/kafka.md` describes the protocol.
//!
//! ```no_run
//! use docfold::adapters::kafka::{Kafka, KafkaOptions};
//!
//! # #[tokio::main] async fn main() -> docfold::Result<()> {
//! let options = KafkaOptions::new("localhost:9092", "updates", "documents");
//! let kafka = Kafka::start(options, docfold::Documents::builder(), "data").await?;
//! kafka.stopped().await
//! # }
//! ```

mod changelog;
mod check;
mod checkpoint;
mod client;
mod continuity;
mod creation;
pub(crate) mod dead_letters;
mod deadline;
mod ffi;
mod group;
mod handle;
mod oidc;
mod options;
mod ownership;
mod pages;
mod peers;
mod pipeline;
mod producer;
mod publishing;
mod pulse;
mod question;
mod record;
mod replay;
mod result_record;
mod result_topic;
mod sample;
mod scan;
mod sender;
mod session;
mod sizing;
mod staging;
mod standby;
mod status;
mod survey;
mod takeover;
mod topics;
mod transaction;

pub(crate) use check::{Finding, check};
pub use handle::Kafka;
pub use options::{ExpiredInput, KafkaOptions};
pub(crate) use replay::export;
pub use result_topic::{ResultTopic, ResultTopicOptions};
pub(crate) use sender::Sender;

use crate::error::Error;
pub use crate::model::Found;

/// Why work on an assignment ended.
#[derive(Debug)]
enum Halt {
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
            Error::Overloaded(reason) => Self::Retry(reason),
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
