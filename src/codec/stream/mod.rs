//! Streams of records, compressed or not.

mod batch;
pub(crate) mod decompress;
#[cfg(feature = "http")]
pub(crate) mod lines;
pub(crate) mod reader;
