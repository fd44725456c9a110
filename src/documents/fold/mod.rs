//! The way of an update: it is staged, published and committed.

pub(crate) mod batch;
pub(crate) mod delivery;
pub(crate) mod folding;
pub(crate) mod pump;
pub(crate) mod staging;
pub(crate) mod summary;
