//! Whole deployments.

pub(crate) mod daemon;
pub(crate) mod fleet;
pub(crate) mod in_step;
pub(crate) mod index;
pub(crate) mod pages;
pub(crate) mod takedowns;
