//! Operations on many stored pages: listing, purging and unblocking.

pub(crate) mod catalogue;
pub(crate) mod prefixes;
pub(crate) mod selection;
