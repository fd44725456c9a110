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
//! | `processors` | commands, workers, services and search indexes as processors |
//! | `postgres` | jobs on PostgreSQL |
//! | `cli-fold` | a `docfold` binary that has only the command `fold` |
//! | `cli`, the default | all of those, and the whole binary |

#[cfg(feature = "files")]
pub mod adapters;
#[cfg(feature = "cli-fold")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "files")]
pub mod codec;
pub mod documents;
#[cfg(feature = "files")]
mod file;
#[cfg(any(all(test, feature = "http"), feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzz;
#[cfg(feature = "http")]
pub mod http;
pub mod jobs;
#[cfg(feature = "kafka")]
mod kafka;
mod model;
mod service;
mod storage;
mod support;

/// Ready processors, so that the slow operation can be in any language.
#[cfg(feature = "processors")]
pub mod processors {
    pub use crate::jobs::processors::{CommandProcessor, HttpProcessor, IndexProcessor, WorkerProcessor};
}

pub use async_trait::async_trait;
pub use bytes::Bytes;
pub use documents::{Document, Documents};
pub use jobs::Scheduler;

pub use crate::support::error::{Error, Result};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct Embedding;
