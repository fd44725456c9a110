//! Reading records.

pub(crate) mod crawls;
mod input;
pub(crate) mod limits;
