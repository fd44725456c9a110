//! The changelog as the log of changes that the queues follow.

pub(crate) mod log;
pub(crate) mod tail;
