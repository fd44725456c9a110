//! Reading records.

pub(crate) mod input;
pub(crate) mod limits;
