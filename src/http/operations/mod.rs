//! The routes for operators: statistics, metrics and probes.

pub(crate) mod backup;
pub(crate) mod disk;
pub(crate) mod metrics;
pub(crate) mod stats;
