//! Ways for documents to come in and go out.

pub mod file;
pub mod jobs;
#[cfg(feature = "kafka")]
pub mod kafka;
pub(crate) mod report;
mod reprocess;
#[cfg(feature = "http")]
pub(crate) mod service;
