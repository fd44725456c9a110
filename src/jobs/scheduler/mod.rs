//! The scheduler: its handle, its settings, and the actors that run each queue's jobs.

pub(crate) mod actor;
mod batch_worker;
pub(crate) mod builder;
mod calls;
pub(crate) mod expiry;
pub(crate) mod following;
pub(crate) mod gateway;
pub(crate) mod handle;
pub(crate) mod queue;
pub(crate) mod sweep;
pub(crate) mod throttle;
pub(crate) mod worker;
