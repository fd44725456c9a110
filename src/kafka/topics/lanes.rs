//! The partitions that the pipeline reads, and offsets in them.

use std::collections::BTreeMap;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use crate::kafka::client::{self, REQUEST_TIMEOUT};
use crate::kafka::{Doing, KafkaOptions, Step};

/// A partition of the input topic, or of the routing topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lane {
    pub routed: bool,
    pub partition: i32,
}

/// The next offset to read in each lane.
pub(crate) type Positions = BTreeMap<Lane, i64>;

/// Each offset with its metadata.
pub(crate) type MarkedPositions = BTreeMap<Lane, (i64, String)>;

impl KafkaOptions {
    pub(crate) fn lane_topic(&self, routed: bool) -> &str {
        if routed { &self.routing } else { self.input() }
    }

    /// The offsets that `list` has, each with its metadata.
    pub(crate) fn lanes_in(
        &self,
        list: KafkaResult<TopicPartitionList>,
        what: &str,
    ) -> Step<MarkedPositions> {
        let mut found = MarkedPositions::new();
        for element in list.doing(what)?.elements() {
            element.error().doing(what)?;
            if let Offset::Offset(offset) = element.offset() {
                let lane = Lane { routed: element.topic() == self.routing, partition: element.partition() };
                found.insert(lane, (offset, element.metadata().to_owned()));
            }
        }
        Ok(found)
    }

    /// What the group has committed in `lanes`.
    pub(crate) fn committed<C: ConsumerContext>(
        &self,
        consumer: &BaseConsumer<C>,
        lanes: &[Lane],
    ) -> Step<MarkedPositions> {
        if lanes.is_empty() {
            return Ok(MarkedPositions::new());
        }
        let list = self.offset_list(lanes.iter().map(|lane| (*lane, 0)))?;
        let what = format!("get the offsets of the group {}", self.group);
        self.lanes_in(consumer.committed_offsets(list, REQUEST_TIMEOUT), &what)
    }

    pub(crate) fn offset_list(
        &self,
        offsets: impl IntoIterator<Item = (Lane, i64)>,
    ) -> Step<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (lane, offset) in offsets {
            let topic = self.lane_topic(lane.routed);
            list.add_partition_offset(topic, lane.partition, Offset::Offset(offset)).doing("list offsets")?;
        }
        Ok(list)
    }

    /// The first offsets of `lanes`, or those past their last records as `consumer` may see them.
    pub(crate) fn lane_offsets<C: ConsumerContext>(
        &self,
        consumer: &BaseConsumer<C>,
        lanes: &[Lane],
        end: Offset,
    ) -> Step<Positions> {
        let mut positions = Positions::new();
        for routed in [false, true] {
            let partitions = lanes.iter().filter(|lane| lane.routed == routed).map(|lane| lane.partition);
            for (partition, offset) in client::offsets(consumer, self.lane_topic(routed), partitions, end)? {
                positions.insert(Lane { routed, partition }, offset);
            }
        }
        Ok(positions)
    }
}
