//! Membership of the consumer group, and the position in the input.
//!
//! A rebalance only records the assignment. Nothing is fetched until the state has been restored and
//! `resume` names the offsets, and each poll ends the work as soon as the assignment is another.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use super::client::{self, Kind, REQUEST_TIMEOUT};
use super::deadline::ClosedAside;
use super::record::Incoming;
use super::sizing::{self, Polled};
use super::{Doing, Halt, KafkaOptions, Step};
use crate::error::{Error, Result};
use crate::failpoint;

/// Between a member's client id and the URL at which it answers lookups.
pub(super) const URL_MARK: char = '@';
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);
const PREFETCH_RECORDS: &str = "queued.min.messages";

/// A partition of the input topic, or of the routing topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lane {
    pub routed: bool,
    pub partition: i32,
}

/// The next offset to read in each lane.
pub(super) type Positions = BTreeMap<Lane, i64>;

impl KafkaOptions {
    pub(super) fn lane_topic(&self, routed: bool) -> &str {
        if routed { &self.routing } else { &self.input }
    }

    pub(super) fn lane_of(&self, element: &TopicPartitionListElem<'_>) -> Lane {
        Lane { routed: element.topic() == self.routing, partition: element.partition() }
    }

    pub(super) fn offset_list(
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
    pub(super) fn lane_offsets<C: ConsumerContext>(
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

pub(super) struct Assignment {
    pub lanes: Vec<Lane>,
    /// Holding a routing partition means owning the state partition of that number.
    pub owned: BTreeSet<i32>,
    /// The member and its generation, as they were at this assignment. The broker accepts a commit
    /// from any member of the current generation, so a later value would let us commit lost partitions.
    pub member: Arc<ConsumerGroupMetadata>,
}

struct GroupContext {
    routing: String,
    assignment: Mutex<Option<Arc<Assignment>>>,
}

impl ClientContext for GroupContext {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        client::log(level, facility, message);
    }

    fn error(&self, _: KafkaError, reason: &str) {
        tracing::debug!("librdkafka: {reason}");
    }
}

impl ConsumerContext for GroupContext {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, event: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let assigned = event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        *self.assignment.lock() = consumer.group_metadata().filter(|_| assigned).map(|member| {
            let elements = list.elements();
            let lanes = elements.iter().map(|element| Lane {
                routed: element.topic() == self.routing,
                partition: element.partition(),
            });
            let lanes: Vec<Lane> = lanes.collect();
            let owned = lanes.iter().filter(|lane| lane.routed).map(|lane| lane.partition).collect();
            tracing::info!(partitions = lanes.len(), ?owned, "assigned");
            Arc::new(Assignment { lanes, owned, member: Arc::new(member) })
        });
        let followed =
            if assigned { consumer.assign(&TopicPartitionList::new()) } else { consumer.unassign() };
        if let Err(error) = followed {
            tracing::warn!(%error, "cannot follow a rebalance");
        }
    }
}

pub(super) struct ConsumerGroup {
    consumer: ClosedAside<BaseConsumer<GroupContext>>,
    options: Arc<KafkaOptions>,
    /// How many records may be fetched ahead. A consumer keeps its setting, so a change is for its successor.
    prefetch: Cell<usize>,
}

impl ConsumerGroup {
    pub fn join(options: Arc<KafkaOptions>, prefetch: Option<usize>) -> Result<Self> {
        let mut config = options.config(Kind::Consumer);
        if let Some(records) = prefetch {
            config.set(PREFETCH_RECORDS, records.to_string());
        }
        let prefetch = config.get(PREFETCH_RECORDS).and_then(|records| records.parse().ok()).unwrap_or(1);
        config.set("group.id", &options.group);
        if let Some(url) = &options.advertised_url {
            config
                .set("client.id", format!("{}{URL_MARK}{url}", config.get("client.id").unwrap_or_default()));
        }
        let context = GroupContext { routing: options.routing.clone(), assignment: Mutex::default() };
        let consumer: ClosedAside<BaseConsumer<GroupContext>> = client::create(&config, context)?;
        consumer
            .subscribe(&[&options.input, &options.routing])
            .doing("join the group")
            .map_err(Error::from)?;
        Ok(Self { consumer, options, prefetch: Cell::new(prefetch) })
    }

    /// A new member, to take the place of this one.
    pub fn successor(&self) -> Result<Self> {
        Self::join(self.options.clone(), Some(self.prefetch.get()))
    }

    /// Tells the group, so that it need not wait for the session to time out.
    pub fn leave(self) {
        if self.consumer.close(LEAVE_TIMEOUT).is_err() {
            tracing::warn!("cannot leave the group, so its other members wait for the session timeout");
        }
    }

    pub fn assignment(&self) -> Option<Arc<Assignment>> {
        self.consumer.context().assignment.lock().clone()
    }

    /// Polls only to stay in the group. A record that arrives is dropped, so fetching must be suspended,
    /// or about to start again from the committed offsets.
    pub fn idle(&self, timeout: Duration) -> Step<()> {
        self.receive(timeout).map(drop)
    }

    /// The next record, for as long as `assignment` is the current one.
    pub fn poll(&self, assignment: &Arc<Assignment>, timeout: Duration) -> Step<Option<Incoming<'_>>> {
        let received = self.receive(timeout);
        if !self.consumer.context().assignment.lock().as_ref().is_some_and(|now| Arc::ptr_eq(now, assignment))
        {
            return Err(Halt::Interrupted);
        }
        received
    }

    fn receive(&self, timeout: Duration) -> Step<Option<Incoming<'_>>> {
        match self.consumer.poll(timeout).transpose() {
            Ok(Some(message)) => {
                let routed = message.topic() == self.options.routing;
                Ok(Some(Incoming::new(message, routed)))
            }
            Ok(None) => Ok(None),
            Err(error) if client::is_passing(&error) => Ok(None),
            Err(
                error
                @ (KafkaError::MessageConsumptionFatal(_) | KafkaError::MessageConsumption(Code::Fatal)),
            ) => Err(Halt::fatal(format!("cannot read the input: {error}"))),
            Err(error) => Err(error).doing("read the input"),
        }
    }

    /// Asks for a successor that fetches fewer records ahead, if those like `records` would fill the
    /// memory with their keys and headers.
    pub fn bound_prefetch(&self, records: &[Incoming<'_>]) -> Step<()> {
        let mut polled = Polled { records: records.len(), ..Polled::default() };
        for record in records {
            polled.value_bytes += record.message.payload_len();
            polled.envelope_bytes += record.envelope_bytes;
        }
        let Some(lower) = sizing::lower_prefetch(&polled, self.prefetch.get()) else { return Ok(()) };
        self.prefetch.set(lower);
        // The member's close can take a while, and it must fetch no more until then.
        self.suspend()?;
        Err(Halt::Rejoin(format!(
            "keys and headers are so large that only {lower} records can be fetched ahead"
        )))
    }

    /// Stops fetching, and discards what has been fetched.
    pub fn suspend(&self) -> Step<()> {
        self.consumer.assign(&TopicPartitionList::new()).doing("stop fetching")
    }

    /// Fetches from `positions` on.
    pub fn resume(&self, positions: &Positions) -> Step<()> {
        if failpoint::hit("kafka::fetch_lost") {
            return Ok(());
        }
        self.consumer.assign(&self.options.offset_list(positions.clone())?).doing("start fetching")
    }

    /// The offsets that the broker has committed, once no open transaction can change them.
    pub fn committed(&self, assignment: &Assignment) -> Step<Positions> {
        if assignment.lanes.is_empty() {
            return Ok(Positions::new());
        }
        let list = self.options.offset_list(assignment.lanes.iter().map(|lane| (*lane, 0)))?;
        self.positions(
            &self.consumer.committed_offsets(list, REQUEST_TIMEOUT).doing("get the committed offsets")?,
        )
    }

    /// Where each lane ends for us, which is before any transaction that is still open.
    pub fn readable_ends(&self, assignment: &Assignment) -> Step<Positions> {
        self.options.lane_offsets(&self.consumer, &assignment.lanes, Offset::End)
    }

    /// How far polling has come, which unlike the last record's offset includes transaction markers.
    pub fn polled(&self) -> Step<Positions> {
        self.positions(&self.consumer.position().doing("get the position")?)
    }

    fn positions(&self, list: &TopicPartitionList) -> Step<Positions> {
        let mut positions = Positions::new();
        for element in list.elements() {
            element.error().doing("get an offset")?;
            if let Offset::Offset(offset) = element.offset() {
                positions.insert(self.options.lane_of(&element), offset);
            }
        }
        Ok(positions)
    }
}
