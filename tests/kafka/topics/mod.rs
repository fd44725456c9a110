//! What the topics hold.

pub(crate) mod format;
pub(crate) mod format_2_release;
pub(crate) mod input;
pub(crate) mod records;
