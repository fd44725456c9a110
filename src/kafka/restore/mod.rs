//! The local cache: filled from the changelog, checkpointed, and emptied of lost partitions.

pub(crate) mod cache;
pub(crate) mod census;
pub(crate) mod changelog;
pub(crate) mod checkpoint;
pub(crate) mod counting;
mod release;
pub(crate) mod replay;
pub(crate) mod standby;
