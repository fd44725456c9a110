//! What a Kafka pipeline is doing, in plain types that a build without Kafka has too.

#![cfg_attr(not(feature = "http"), allow(dead_code, reason = "only the routes read a report"))]

pub(crate) struct PipelineReport {
    /// `joining`, `restoring`, `running` or `stalled`.
    pub phase: &'static str,
    /// Offsets of the changelog that are still to be read.
    pub restore_remaining: u64,
    pub nulls: u64,
    pub forwarded: u64,
    /// The offsets of the input and of the routing topic that the whole group has yet to fold, if that is known.
    pub group_lag: Option<u64>,
    pub partitions: Vec<PartitionReport>,
    pub standby: Vec<StandbyReport>,
}

/// A partition of the changelog that another instance owns, and this one follows.
pub(crate) struct StandbyReport {
    pub partition: i32,
    /// Offsets that are still to be read.
    pub lag: i64,
}

/// An assigned partition of the input or of the routing topic.
pub(crate) struct PartitionReport {
    pub topic: String,
    pub partition: i32,
    pub committed: i64,
    pub end: i64,
}
