//! Ready processors, so that the slow operation can be in any language.

mod command;
mod http;
mod process_tree;

pub use command::CommandProcessor;
pub use http::HttpProcessor;
