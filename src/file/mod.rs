//! Files and pipes as a source of updates and a sink of outputs.

mod append;
pub(crate) mod inputs;
mod sink;
mod source;

pub use sink::FileSink;
#[cfg(feature = "cli-fold")]
pub(crate) use source::Origin;
pub use source::{FileSource, FileSourceBuilder};
