//! Folding, exactly once.

pub(crate) mod continuity;
pub(crate) mod crashes;
pub(crate) mod instances;
pub(crate) mod stalls;
