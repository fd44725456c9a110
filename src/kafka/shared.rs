//! What an instance's threads share with each other and with the handle.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use super::delivery::tail::Tail;
use super::restore::cache::Cache;
use super::restore::census::Census;
use super::restore::changelog::{ChangelogCopy, Placement};
use super::snapshot::Published;
use super::status::{Commits, Phase, Standing, Survey};
use super::topics::lanes::Lane;
use super::topics::{Changelog, Topics};
use super::{KafkaOptions, Step};
use crate::documents::Documents;
use crate::service::report::{PartitionReport, PipelineReport, StandbyReport};
use crate::support::error::Error;

pub(crate) struct Shared {
    pub options: Arc<KafkaOptions>,
    pub topics: Topics,
    pub documents: Documents,
    pub changelog: Changelog,
    /// This data directory's name among the instances.
    pub instance: String,
    /// The pipeline publishes `Running` after a takeover's commits and positions, so read this before those.
    pub standing: Published<Standing>,
    pub commits: Published<Commits>,
    pub survey: Published<Survey>,
    pub cache: Cache,
    pub tail: Tail,
    pub census: Census,
    /// Held for writing while the broker may have committed what the actors have not.
    pub settling: tokio::sync::RwLock<()>,
    pub failure: OnceLock<Error>,
    pub stop: CancellationToken,
}

impl Shared {
    pub fn changelog_copy(&self) -> ChangelogCopy<'_> {
        let Self { topics, documents, .. } = self;
        ChangelogCopy { topics, documents, placement: Placement::ByKey(self.changelog.partitions) }
    }

    /// For each partition of the input, or of the routing topic, how far the group has folded it and where it ends.
    pub fn group_progress(&self, routed: bool) -> Step<Vec<(Lane, Range<i64>)>> {
        let partitions = if routed { self.changelog.partitions } else { self.topics.input_partitions()? };
        self.topics.left_to_fold(routed, partitions)
    }

    pub fn fail(&self, error: Error) {
        let _ = self.failure.set(error);
        self.stop.cancel();
    }

    /// Why it is not ready in `phase`. A cluster that does not answer comes before what follows from that.
    pub fn problem(&self, phase: &Phase) -> Option<String> {
        if let Some(failure) = self.failure.get() {
            return Some(format!("stopped: {failure}"));
        }
        match (&self.survey.snapshot().unreachable, phase) {
            (Some(reason), _) | (None, Phase::Stalled(reason)) => Some(format!("stalled: {reason}")),
            (None, Phase::Joining) => Some("joining the consumer group".into()),
            (None, Phase::Restoring(left)) => {
                Some(format!("restoring state from Kafka, with {left} offsets left"))
            }
            (None, Phase::Running) => None,
        }
    }

    pub fn report(&self) -> PipelineReport {
        let survey = self.survey.snapshot();
        let (phase, restore_remaining) = match self.standing.snapshot().phase {
            _ if survey.unreachable.is_some() => ("stalled", 0),
            Phase::Joining => ("joining", 0),
            Phase::Restoring(left) => ("restoring", left),
            Phase::Running => ("running", 0),
            Phase::Stalled(_) => ("stalled", 0),
        };
        let Commits { ref positions, nulls, forwarded } = *self.commits.snapshot();
        let mut partitions = Vec::new();
        for (lane, &committed) in positions {
            let topic = self.options.lane_topic(lane.routed).to_owned();
            let end = survey.ends.get(lane).map_or(committed, |end| committed.max(*end));
            partitions.push(PartitionReport { topic, partition: lane.partition, committed, end });
        }
        let mut standby = Vec::new();
        for (partition, reflected) in self.cache.reflected_in(&self.cache.followed()) {
            let lag = survey.followed_ends.get(&partition).map(|end| (end - reflected).max(0));
            standby.extend(lag.map(|lag| StandbyReport { partition, lag }));
        }
        PipelineReport {
            phase,
            group_lag: survey.group_lag,
            restore_remaining,
            nulls,
            forwarded,
            partitions,
            standby,
        }
    }
}
