//! docfold folds out-of-order updates of web pages into each page's newest text and original
//! publication date, and runs durable jobs on a fixed number of threads.
//!
//! Start with [`Documents`] for the first, and [`Scheduler`] for the second. Each works alone.
//!
//! | Feature | Adds |
//! |---|---|
//! | `files` | JSON and protobuf, files and pipes, and changed documents as jobs |
//! | `kafka` | the Kafka adapter |
//! | `http` | the routes and the dashboard |
//! | `processors` | the command and HTTP processors |
//! | `postgres` | jobs on PostgreSQL |
//! | `cli-fold` | a `docfold` binary that has only the command `fold` |
//! | `cli`, the default | all of those, and the whole binary |

#![cfg_attr(
    not(feature = "cli"),
    allow(dead_code, unused_imports, reason = "only the full build uses every internal item")
)]

#[cfg(feature = "files")]
pub mod adapters;
#[cfg(feature = "cli-fold")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "files")]
pub mod codec;
pub mod documents;
mod error;
mod failpoint;
#[cfg(any(all(test, feature = "http"), feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzz;
mod histogram;
#[cfg(feature = "http")]
pub mod http;
#[cfg(any(feature = "processors", feature = "kafka"))]
mod http_client;
pub mod jobs;
mod log_sampler;
mod model;
#[cfg(test)]
mod probe;
#[cfg(feature = "processors")]
pub mod processors;
mod runtime;
mod storage;
mod watchdog;

pub use async_trait::async_trait;
pub use bytes::Bytes;
pub use documents::{Document, Documents};
pub use error::{Error, Result};
pub use jobs::Scheduler;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct Embedding;
