//! Documents and jobs together.

pub(crate) mod in_step;
pub(crate) mod pages;
pub(crate) mod sweeps;
mod takedowns;
