//! The client that asks the cluster about topics and offsets.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::{Offset, TopicPartitionList};

use super::connection::{Connection, Kind, create};
use super::deadline::{ClosedAside, REQUEST_TIMEOUT};
use super::logging::Logging;
use crate::kafka::{Doing, Halt, Step};
use crate::support::error::Result;

/// An offset for each of some partitions of one topic.
pub(crate) type Offsets = BTreeMap<i32, i64>;

/// A client outside the group that sees uncommitted records, and so the true high watermark.
pub(crate) type Probe = ClosedAside<BaseConsumer<Logging>>;

impl Probe {
    /// It has the name of `group` only to read the group's offsets.
    pub fn connect(connection: &Connection, group: &str) -> Result<Self> {
        let mut config = connection.config(Kind::Consumer);
        create(config.set("isolation.level", "read_uncommitted").set("group.id", group), Logging::default())
    }

    /// Why the last connection failed, if one has since the last call.
    pub fn connection_error(&self) -> Option<String> {
        let context = self.context();
        // A poll also returns nothing when log lines have used up its time, and an error may wait behind them.
        while self.poll(Duration::from_millis(1)).is_some()
            || context.has_logged.swap(false, Ordering::Relaxed)
        {}
        context.last_error.lock().take()
    }
}

pub(crate) fn partition_list(
    topic: &str,
    offsets: impl IntoIterator<Item = (i32, Offset)>,
) -> Step<TopicPartitionList> {
    let offsets = offsets.into_iter().map(|(partition, offset)| ((topic.to_owned(), partition), offset));
    TopicPartitionList::from_topic_map(&offsets.collect()).doing("list offsets")
}

/// The first offsets of `partitions`, or those past their last records as `consumer` may see them.
pub(crate) fn offsets<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    topic: &str,
    partitions: impl IntoIterator<Item = i32>,
    end: Offset,
) -> Step<Offsets> {
    let what = format!("get the offsets of {topic}");
    let list = partition_list(topic, partitions.into_iter().map(|partition| (partition, end)))?;
    let mut offsets = Offsets::new();
    if list.count() == 0 {
        return Ok(offsets);
    }
    for element in consumer.offsets_for_times(list, REQUEST_TIMEOUT).doing(&what)?.elements() {
        element.error().doing(&what)?;
        let Offset::Offset(offset) = element.offset() else {
            return Err(Halt::Retry(format!(
                "cannot {what}: partition {} has no leader",
                element.partition()
            )));
        };
        offsets.insert(element.partition(), offset);
    }
    Ok(offsets)
}

/// The offsets that each of `partitions` holds, as `consumer` may see them.
pub(crate) fn extents(
    consumer: &BaseConsumer<Logging>,
    topic: &str,
    partitions: impl Iterator<Item = i32>,
) -> Step<BTreeMap<i32, Range<i64>>> {
    let firsts = offsets(consumer, topic, partitions, Offset::Beginning)?;
    let ends = offsets(consumer, topic, firsts.keys().copied(), Offset::End)?;
    Ok(firsts.into_iter().map(|(partition, first)| (partition, first..ends[&partition])).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connection(brokers: &str, key: &str, value: &str) -> Connection {
        let mut connection = Connection::new(brokers);
        connection.set(key.into(), value.into());
        connection
    }

    #[test]
    fn a_property_that_would_break_the_guarantee_is_refused() {
        for (key, value) in [("isolation.level", "read_uncommitted"), ("topic.acks", "1"), ("group.id", "x")]
        {
            assert!(connection("", key, value).validate().unwrap_err().to_string().contains(key));
        }
        for (key, value) in [("acks", "all"), ("linger.ms", "1")] {
            assert_eq!(connection("", key, value).validate(), Ok(()));
        }
    }

    #[test]
    fn a_mistyped_property_does_not_show_its_value() {
        for key in ["sasl.pasword", "security.protocol"] {
            let message = Probe::connect(&connection("", key, "hunter2"), "g").err().unwrap().to_string();
            assert!(message.contains(key) && !message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    #[cfg(feature = "cli")]
    fn the_cause_of_a_failed_connection_is_found_behind_slow_log_lines() {
        let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let probe = Probe::connect(&connection(&closed.to_string(), "debug", "conf"), "g").unwrap();
        assert!(probe.fetch_metadata(Some("in"), Duration::from_secs(2)).is_err());

        let slow_log = tracing_subscriber::fmt().with_writer(|| {
            std::thread::sleep(Duration::from_millis(2));
            std::io::sink()
        });
        let cause = tracing::subscriber::with_default(slow_log.finish(), || probe.connection_error());
        assert!(cause.as_ref().is_some_and(|cause| cause.contains("Connection refused")), "{cause:?}");
    }
}
