//! Files and pipes as a source of updates and a sink of outputs.

mod append;
pub(crate) mod inputs;
mod sink;
mod source;

pub use sink::FileSink;
pub use source::{FileSource, FileSourceBuilder};
