//! `docfold fold`, with its input and output files.

pub(crate) mod command;
mod finals;
pub(crate) mod input;
pub(crate) mod output;
