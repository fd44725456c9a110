//! The job half.

pub(crate) mod batches;
pub(crate) mod crashes;
pub(crate) mod many;
pub(crate) mod on_a_plain_storage;
pub(crate) mod on_sled;
pub(crate) mod outages;
pub(crate) mod processors;
pub(crate) mod queues;
pub(crate) mod workers;
