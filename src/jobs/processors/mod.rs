//! Ready processors, so that the slow operation can be in any language.

mod command;
mod http;
mod index;
mod kept_process;
mod pipes;
mod process_tree;
mod terms;
mod wire;
mod worker;

pub use command::CommandProcessor;
pub use http::HttpProcessor;
pub use index::IndexProcessor;
pub use worker::WorkerProcessor;
