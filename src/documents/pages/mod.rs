//! Operations on many stored pages: listing, purging, unblocking and sweeping.

pub(crate) mod catalogue;
pub(crate) mod prefixes;
pub(crate) mod selection;
pub(crate) mod sweep;
