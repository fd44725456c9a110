//! The local cache.

pub(crate) mod changelog;
pub(crate) mod standby;
