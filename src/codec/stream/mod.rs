//! Streams of records, compressed or not.

pub(crate) mod decompress;
pub(crate) mod reader;
