//! Documents, and what is asked and said about them.

pub(crate) mod blocked_prefixes;
pub(crate) mod change;
pub(crate) mod command;
pub(crate) mod fields;
pub(crate) mod head;
pub(crate) mod limits;
pub(crate) mod listing;
pub(crate) mod meta;
pub(crate) mod outcome;
pub(crate) mod time_scale;
