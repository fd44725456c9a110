//! Membership of the consumer group, and the position in the input.
//!
//! A rebalance only records the assignment. Nothing is fetched until the state has been restored and
//! `resume` names the offsets, and each poll ends the work as soon as the assignment is another.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::sizing;
use crate::kafka::client::{self, ClosedAside, Kind, Logging};
use crate::kafka::topics::record::Incoming;
use crate::kafka::topics::{Lane, MarkedPositions, Positions};
use crate::kafka::{Doing, Halt, KafkaOptions, Step};
use crate::support::error::Result;
use crate::support::failpoint;

/// Between a member's client id and the URL at which it answers lookups.
pub(crate) const URL_MARK: char = '@';
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);
const PREFETCH_RECORDS: &str = "queued.min.messages";
/// This is also how long a rebalance waits for a member that is alive and does not join. With librdkafka's
/// five minutes, one such member could stall the whole group for that long.
const POLL_INTERVAL: &str = "max.poll.interval.ms";
const SHORTEST_POLL_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct Assignment {
    pub lanes: Vec<Lane>,
    /// Holding a routing partition means owning the state partition of that number.
    pub owned: BTreeSet<i32>,
    /// The member and its generation, as they were at this assignment. The broker accepts a commit
    /// from any member of the current generation, so a later value would let us commit lost partitions.
    pub member: Arc<ConsumerGroupMetadata>,
}

struct Membership {
    routing: String,
    assignment: Mutex<Option<Arc<Assignment>>>,
}

type GroupContext = Logging<Membership>;

impl ConsumerContext for GroupContext {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, event: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let assigned = event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        *self.state.assignment.lock() = consumer.group_metadata().filter(|_| assigned).map(|member| {
            let elements = list.elements();
            let lanes = elements.iter().map(|element| Lane {
                routed: element.topic() == self.state.routing,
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

pub(crate) struct ConsumerGroup {
    consumer: ClosedAside<BaseConsumer<GroupContext>>,
    options: Arc<KafkaOptions>,
    /// How many records may be fetched ahead. A consumer keeps its setting, so a change is for its successor.
    prefetch: Cell<usize>,
}

impl ConsumerGroup {
    pub fn join(options: Arc<KafkaOptions>, prefetch: Option<usize>) -> Result<Self> {
        let mut config = options.connection.config(Kind::Consumer);
        if let Some(records) = prefetch {
            config.set(PREFETCH_RECORDS, records.to_string());
        }
        let prefetch = config.get(PREFETCH_RECORDS).and_then(|records| records.parse().ok()).unwrap_or(1);
        config.set("group.id", &options.group);
        if config.get(POLL_INTERVAL).is_none() {
            let timeouts = options.connection.session_timeout() + options.connection.transaction_timeout();
            config.set(POLL_INTERVAL, timeouts.max(SHORTEST_POLL_INTERVAL).as_millis().to_string());
        }
        if let Some(url) = &options.advertised_url {
            config
                .set("client.id", format!("{}{URL_MARK}{url}", config.get("client.id").unwrap_or_default()));
        }
        let context =
            Logging::with(Membership { routing: options.routing.clone(), assignment: Mutex::default() });
        let consumer: ClosedAside<BaseConsumer<_>> = client::create(&config, context)?;
        consumer.subscribe(&[options.input(), &options.routing]).doing("join the group")?;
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
        self.consumer.context().state.assignment.lock().clone()
    }

    /// Polls only to stay in the group. A record that arrives is dropped, so fetching must be suspended,
    /// or about to start again from the committed offsets.
    pub fn idle(&self, timeout: Duration) -> Step<()> {
        self.receive(timeout).map(drop)
    }

    /// The next record, for as long as `assignment` is the current one.
    pub fn poll(&self, assignment: &Arc<Assignment>, timeout: Duration) -> Step<Option<Incoming<'_>>> {
        let received = self.receive(timeout);
        if !self.assignment().is_some_and(|now| Arc::ptr_eq(&now, assignment)) {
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
        let polled: Vec<_> =
            records.iter().map(|record| (record.message.payload_len(), record.envelope_bytes)).collect();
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
        self.options.committed(&self.consumer, &assignment.lanes).map(unmarked)
    }

    /// Where each lane ends for us, which is before any transaction that is still open.
    pub fn readable_ends(&self, assignment: &Assignment) -> Step<Positions> {
        self.options.lane_offsets(&self.consumer, &assignment.lanes, Offset::End)
    }

    /// How far polling has come, which unlike the last record's offset includes transaction markers.
    pub fn polled(&self) -> Step<Positions> {
        self.options.lanes_in(self.consumer.position(), "get the position").map(unmarked)
    }
}

fn unmarked(positions: MarkedPositions) -> Positions {
    positions.into_iter().map(|(lane, (offset, _))| (lane, offset)).collect()
}
