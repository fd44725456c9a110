//! What the pipeline's threads share with each other and with the handle.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::KafkaOptions;
use super::changelog::{ChangelogCopy, Placement};
use super::client::{Offsets, Probe};
use super::group::Positions;
use super::pulse::Pulse;
use super::standby::Followed;
use super::topics::Changelog;
use crate::adapters::report::{PartitionReport, PipelineReport, StandbyReport};
use crate::documents::Documents;
use crate::error::Error;
use crate::log_sampler::LogSampler;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Joining,
    /// With this many offsets of the changelog left.
    Restoring(u64),
    Running,
    Stalled(String),
}

impl Phase {
    /// Why it is not serving.
    pub fn problem(&self) -> Option<String> {
        match self {
            Self::Joining => Some("joining the consumer group".into()),
            Self::Restoring(left) => Some(format!("restoring state from Kafka, with {left} offsets left")),
            Self::Running => None,
            Self::Stalled(reason) => Some(format!("stalled: {reason}")),
        }
    }
}

pub(super) struct DeadLetter {
    pub source: String,
    pub url: Option<String>,
    pub reason: String,
}

/// The records of a transaction that were not folded here.
#[derive(Default)]
pub(super) struct Tally {
    pub nulls: u64,
    pub forwarded: u64,
    pub dead_letters: Vec<DeadLetter>,
}

#[derive(Clone, Default)]
pub(super) struct PipelineStatus {
    pub phase: Phase,
    /// How often it has begun to fold an assignment.
    pub sessions: u64,
    pub owned: BTreeSet<i32>,
    /// What is committed in the assigned lanes, and where they end.
    pub committed: Positions,
    pub ends: Positions,
    pub nulls: u64,
    pub forwarded: u64,
    /// The changelog offsets that committed state reflects, whether or not it is written yet.
    pub reflected: Offsets,
    /// The partitions of the changelog that a standby follows, and where they end, once that is known.
    pub followed_ends: BTreeMap<i32, Option<i64>>,
    /// How far this directory has seen each input partition committed, under any assignment.
    pub input_read: Offsets,
    pub failure: Option<Error>,
    /// The URL of each other partition's owner, once that has been asked for this assignment.
    pub owners: Option<HashMap<i32, String>>,
    pub pulse: Pulse,
    /// Why the cluster did not answer the last survey. An idle pipeline would not notice.
    pub unreachable: Option<String>,
}

impl PipelineStatus {
    pub fn report(&self, options: &KafkaOptions) -> PipelineReport {
        let (phase, restore_remaining) = match self.phase {
            _ if self.unreachable.is_some() => ("stalled", 0),
            Phase::Joining => ("joining", 0),
            Phase::Restoring(left) => ("restoring", left),
            Phase::Running => ("running", 0),
            Phase::Stalled(_) => ("stalled", 0),
        };
        let mut partitions = Vec::new();
        for (lane, &committed) in &self.committed {
            let topic = options.lane_topic(lane.routed).to_owned();
            let end = self.ends.get(lane).map_or(committed, |end| committed.max(*end));
            partitions.push(PartitionReport { topic, partition: lane.partition, committed, end });
        }
        let mut standby = Vec::new();
        for (&partition, end) in &self.followed_ends {
            let reflected = self.reflected.get(&partition).copied().unwrap_or(0);
            standby.extend(end.map(|end| StandbyReport { partition, lag: (end - reflected).max(0) }));
        }
        PipelineReport {
            phase,
            restore_remaining,
            nulls: self.nulls,
            forwarded: self.forwarded,
            partitions,
            standby,
        }
    }

    /// The offsets that the state reflects in each of `partitions`.
    pub fn reflected_in(&self, partitions: &BTreeSet<i32>) -> Offsets {
        let reflected = |partition: &i32| (*partition, self.reflected.get(partition).copied().unwrap_or(0));
        partitions.iter().map(reflected).collect()
    }

    /// Why it is not ready. A cluster that does not answer comes before what follows from that.
    pub fn problem(&self) -> Option<String> {
        if let Some(failure) = &self.failure {
            return Some(format!("stopped: {failure}"));
        }
        match &self.unreachable {
            Some(reason) => Some(format!("stalled: {reason}")),
            None => self.phase.problem(),
        }
    }
}

pub(super) struct Shared {
    pub options: Arc<KafkaOptions>,
    pub probe: Probe,
    pub documents: Documents,
    pub changelog: Changelog,
    /// This data directory's name among the instances.
    pub instance: String,
    pub status: Mutex<PipelineStatus>,
    /// Is locked before `status` by whoever needs both.
    pub followed: Followed,
    /// Held for writing while the broker may have committed what the actors have not.
    pub settling: tokio::sync::RwLock<()>,
    pub stop: CancellationToken,
    pub dead_letter_log: LogSampler,
}

impl Shared {
    pub fn changelog_copy(&self) -> ChangelogCopy<'_> {
        let Self { options, probe, documents, .. } = self;
        ChangelogCopy { options, probe, documents, placement: Placement::ByKey(self.changelog.partitions) }
    }

    pub fn enter(&self, phase: Phase) {
        self.status.lock().phase = phase;
    }

    pub fn fail(&self, error: Error) {
        self.status.lock().failure.get_or_insert(error);
        self.stop.cancel();
    }

    /// Records a transaction whose state has been committed too.
    pub fn committed(&self, positions: &Positions, changelog: Offsets, tally: Tally, took: Duration) {
        for DeadLetter { source, url, reason } in &tally.dead_letters {
            if self.dead_letter_log.admits("dead letters") {
                tracing::warn!(source, url, reason, "rejected a record");
            }
        }
        let mut activity = self.documents.activity();
        activity.commits.add(took);
        for letter in tally.dead_letters {
            activity.reject(letter.source, letter.url, &letter.reason);
        }
        drop(activity);
        let mut status = self.status.lock();
        status.committed.clone_from(positions);
        let input = positions.iter().filter(|(lane, _)| !lane.routed);
        status.input_read.extend(input.map(|(lane, offset)| (lane.partition, *offset)));
        status.reflected.extend(changelog);
        status.nulls += tally.nulls;
        status.forwarded += tally.forwarded;
    }
}

/// Says when a periodic task is due.
pub(super) struct Every {
    interval: Duration,
    last: Instant,
}

impl Every {
    pub fn new(interval: Duration) -> Self {
        Self { interval, last: Instant::now() }
    }

    pub fn left(&self) -> Duration {
        self.interval.saturating_sub(self.last.elapsed())
    }

    /// Whether it is due, in which case the next interval starts.
    pub fn tick(&mut self) -> bool {
        let due = self.left().is_zero();
        if due {
            self.last = Instant::now();
        }
        due
    }
}
