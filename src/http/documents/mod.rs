//! The routes of documents.

pub(crate) mod batch;
pub(crate) mod in_step;
pub(crate) mod pages;
pub(crate) mod single;
pub(crate) mod sweep;
