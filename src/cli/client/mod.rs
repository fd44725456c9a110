//! The commands that call a running daemon.

pub(crate) mod calls;
pub(crate) mod doc;
mod in_step;
pub(crate) mod job;
pub(crate) mod job_events;
pub(crate) mod many_jobs;
pub(crate) mod pages;
mod sweep;
mod url_list;
pub(crate) mod wait;
