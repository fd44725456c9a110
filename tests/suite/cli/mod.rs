//! The command line.

pub(crate) mod client;
pub(crate) mod fold;
pub(crate) mod fold_crash;
pub(crate) mod fold_pipe;
pub(crate) mod logs;
pub(crate) mod settings;
