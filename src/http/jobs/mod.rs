//! The routes of jobs.

pub(crate) mod events;
pub(crate) mod many;
pub(crate) mod single;
pub(crate) mod views;
pub(crate) mod waiting;
