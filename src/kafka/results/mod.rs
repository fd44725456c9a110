//! The result topic, which carries the end of each job.

mod record;
pub(crate) mod topic;
