//! Documents as JSON.

pub(crate) mod envelope;
pub(crate) mod fields;
pub(crate) mod frames;
pub(crate) mod keys;
pub(crate) mod lenient;
pub(crate) mod record;
pub(crate) mod time;
