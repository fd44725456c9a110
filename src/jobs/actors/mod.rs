//! The actors of the job half.

pub(super) mod scheduler;
pub(super) mod storage;
pub(super) mod worker;
