//! The terminal: tables, logs, progress and signals.

#[cfg(feature = "cli")]
pub(crate) mod show;
pub(crate) mod signals;
pub(crate) mod stderr;
