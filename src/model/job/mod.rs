//! Jobs, their queues and their events.

pub(crate) mod content;
pub(crate) mod event;
pub(crate) mod key;
pub(crate) mod new_job;
pub(crate) mod queue;
pub(crate) mod record;
pub(crate) mod search;
