//! The pipeline, which polls updates, folds them, and commits their outputs in transactions.

pub(crate) mod assignments;
pub(crate) mod continuity;
mod group;
mod producer;
mod publishing;
pub(crate) mod pulse;
mod session;
mod sizing;
mod staging;
pub(crate) mod state;
pub(crate) mod survey;
mod takeover;
mod transaction;
