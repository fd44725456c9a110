//! The document half.

pub(crate) mod actors;
pub(crate) mod defaults;
pub(crate) mod embedding;
