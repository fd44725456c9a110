//! Whether the group's offsets, the changelog and the input still belong together.
//!
//! An input offset says that all before it is in the changelog. That stops being true when the
//! changelog is replaced, and cannot be checked once the offset has expired.

use std::ops::Range;

use rdkafka::Offset;

use crate::kafka::client::{self, Offsets};
use crate::kafka::topics::{Lane, MarkedPositions, Positions, Topics};
use crate::kafka::{ExpiredInput, Halt, KafkaOptions, Step};

const CHANGELOG_MARK: &str = "docfold changelog ";
const INSTANCE_MARK: &str = "docfold instance ";

/// The metadata of each committed offset: the changelog's name and id, and who has committed. It is part
/// of the stored format. Offsets that an operator set, or an early release committed, have none.
pub(crate) fn offset_metadata(changelog: &str, instance: &str) -> String {
    format!("{CHANGELOG_MARK}{changelog}\n{INSTANCE_MARK}{instance}")
}

fn marked<'a>(metadata: &'a str, mark: &str) -> Option<&'a str> {
    metadata.lines().find_map(|line| line.strip_prefix(mark))
}

/// What the group has committed in every partition of the input and routing topics.
pub(crate) struct GroupOffsets<'a> {
    topics: &'a Topics,
    committed: MarkedPositions,
}

impl<'a> GroupOffsets<'a> {
    pub fn read(topics: &'a Topics) -> Step<Self> {
        let Topics { options, probe, .. } = topics;
        let mut lanes = Vec::new();
        for routed in [false, true] {
            let partitions = topics.partitions(options.lane_topic(routed))?.unwrap_or(0);
            lanes.extend((0..partitions).map(|partition| Lane { routed, partition }));
        }
        Ok(Self { topics, committed: options.committed(probe, &lanes)? })
    }

    /// The instance that has last committed as the owner of a partition of the changelog.
    pub fn last_owner(&self, partition: i32) -> Option<&str> {
        let (_, metadata) = self.committed.get(&Lane { routed: true, partition })?;
        marked(metadata, INSTANCE_MARK)
    }

    /// Fails for good if the offsets were reached with another changelog than the configured one.
    pub fn verify_changelog(&self) -> Step<()> {
        let KafkaOptions { group, accept_new_changelog, .. } = &*self.topics.options;
        let Some(former) = self.former_changelog()? else { return Ok(()) };
        let report = format!(
            "the group {group} has folded its input so far into the topic {former}, and the state would now \
             come from another, {}",
            self.topics.options.changelog()
        );
        if *accept_new_changelog {
            tracing::warn!("{report}; going on with what that holds");
            return Ok(());
        }
        Err(Halt::fatal(format!(
            "{report}, so every document would be forgotten; go back to the former topic, or `docfold export` \
             from it, `docfold import` with the new options, and start once with --accept-new-changelog"
        )))
    }

    fn former_changelog(&self) -> Step<Option<String>> {
        let (topics, options) = (self.topics, &self.topics.options);
        let changelog = options.changelog();
        let marks: Vec<&str> =
            self.committed.values().filter_map(|(_, metadata)| marked(metadata, CHANGELOG_MARK)).collect();
        if !marks.is_empty() {
            let exists = topics.partitions(changelog)?.is_some();
            let current = if exists { topics.changelog()?.name } else { String::new() };
            return Ok(marks.into_iter().find(|mark| *mark != current).map(str::to_owned));
        }
        // Without marks, an empty state topic beside a used output topic is the one sure sign.
        let state_is_new = options.state.is_some()
            && !self.committed.is_empty()
            && self.has_been_written(&options.output)?
            && !self.has_been_written(changelog)?;
        Ok(state_is_new.then(|| options.output.clone()))
    }

    fn has_been_written(&self, topic: &str) -> Step<bool> {
        let partitions = self.topics.partitions(topic)?.unwrap_or(0);
        let ends = client::offsets(&self.topics.probe, topic, 0..partitions, Offset::End)?;
        Ok(ends.values().any(|end| *end > 0))
    }

    /// Reports the input that may have expired unread, if the group's offsets have expired too.
    ///
    /// `remembered` is how far this data directory has seen each input partition committed. Where it
    /// says nothing, any deleted input may be a gap. A new deployment has an empty changelog, and
    /// commits its first offsets before its first output, so it is never taken for an old one.
    pub fn report_forgotten_input(&self, remembered: &Offsets) -> Step<()> {
        if !self.committed.is_empty() {
            return Ok(());
        }
        if remembered.is_empty() && !self.has_been_written(self.topics.options.changelog())? {
            return Ok(());
        }
        // Another instance of a new deployment may have committed since the offsets were read.
        if !Self::read(self.topics)?.committed.is_empty() {
            return Ok(());
        }
        let Topics { options, probe, .. } = self.topics;
        let input = options.input();
        let partitions = 0..self.topics.input_partitions()?;
        let mut gaps = Vec::new();
        for (partition, Range { start: first, end }) in client::extents(probe, input, partitions)? {
            let next = remembered.get(&partition).copied().filter(|read| *read <= end).unwrap_or(0);
            if next < first {
                gaps.push(format!("up to {}", describe_gap(input, partition, next, first)));
            }
        }
        report_gaps(options, &gaps, ", and the group has no offsets to say how much of that was read")
    }
}

/// Where to start in each of `lanes`, given what is `committed` and what the broker still has.
pub(crate) fn starts(topics: &Topics, lanes: &[Lane], committed: &Positions) -> Step<Positions> {
    let Topics { options, probe, .. } = topics;
    let (mut starts, mut gaps) = (Positions::new(), Vec::new());
    let firsts = options.lane_offsets(probe, lanes, Offset::Beginning)?;
    let ends = options.lane_offsets(probe, lanes, Offset::End)?;
    for (lane, first) in firsts {
        // An offset past the end belongs to an earlier topic of this name.
        let next =
            committed.get(&lane).filter(|next| Some(*next) <= ends.get(&lane)).copied().unwrap_or(first);
        if next < first {
            gaps.push(describe_gap(options.lane_topic(lane.routed), lane.partition, next, first));
        }
        starts.insert(lane, next.max(first));
    }
    report_gaps(options, &gaps, "")?;
    Ok(starts)
}

fn describe_gap(topic: &str, partition: i32, next: i64, first: i64) -> String {
    format!("{} offsets of {topic}/{partition} ({next} to {})", first - next, first - 1)
}

fn report_gaps(options: &KafkaOptions, gaps: &[String], remark: &str) -> Step<()> {
    if gaps.is_empty() {
        return Ok(());
    }
    let report = format!("input expired before it was read: {}{remark}", gaps.join(", "));
    match options.expired_input {
        ExpiredInput::Skip => {
            tracing::error!("{report}; going on without it");
            Ok(())
        }
        ExpiredInput::Stop => {
            Err(Halt::fatal(format!("{report}; to go on without it, use --expired-input skip")))
        }
    }
}
