//! The state that the pipeline and the survey each own, and publish for other threads.
//!
//! A snapshot is consistent in itself. What must be seen together is therefore in one type.

use std::collections::{BTreeSet, HashMap};

use super::client::Offsets;
use super::pipeline::pulse::Pulse;
use super::topics::Positions;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Joining,
    /// With this many offsets of the changelog left.
    Restoring(u64),
    Running,
    Stalled(String),
}

/// What the pipeline is doing, and what it owns while it runs.
#[derive(Clone, Default)]
pub(crate) struct Standing {
    pub phase: Phase,
    /// How often it has begun to fold an assignment.
    pub session: u64,
    pub owned: BTreeSet<i32>,
    pub pulse: Pulse,
}

/// What the pipeline has committed.
#[derive(Clone, Default)]
pub(crate) struct Commits {
    /// In the assigned lanes.
    pub positions: Positions,
    pub nulls: u64,
    pub forwarded: u64,
}

/// What the cluster has last told the survey.
#[derive(Clone, Default)]
pub(crate) struct Survey {
    /// Why the cluster did not answer. An idle pipeline would not notice.
    pub unreachable: Option<String>,
    /// The offsets that the whole group has yet to fold.
    pub group_lag: Option<u64>,
    /// Where each lane ends.
    pub ends: Positions,
    /// Where the partitions of the changelog that a standby follows end.
    pub followed_ends: Offsets,
    /// The URL of each other partition's owner.
    pub owners: HashMap<i32, String>,
    /// The pipeline's session when `owners` were asked for. They say nothing about a later one.
    pub owners_session: u64,
    /// A URL that several members of the group advertise.
    pub shared_url: Option<String>,
}
