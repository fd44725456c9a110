//! The data directory: its formats, and what it outlasts.

pub(crate) mod damage;
pub(crate) mod disk;
pub(crate) mod format;
pub(crate) mod format_2;
pub(crate) mod format_2_release;
pub(crate) mod migration;
pub(crate) mod power;
