//! A node's tasks, which take jobs in, claim and settle them, and keep their leases.

pub(crate) mod claims;
pub(crate) mod intake;
pub(crate) mod node;
pub(crate) mod notices;
pub(crate) mod purge;
pub(crate) mod retentions;
pub(crate) mod round;
pub(crate) mod ruling;
pub(crate) mod task;
pub(crate) mod upkeep;
