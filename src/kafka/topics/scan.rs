//! Reads a stretch of one partition, outside any group, for commands that end by themselves.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use super::fitness::Topics;
use crate::kafka::client::{self, ClosedAside, Logging};
use crate::kafka::{Doing, Halt, KafkaOptions, Step};

const FETCH_WAIT: Duration = Duration::from_millis(10);
const POLL: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(60);

/// It sees only committed records.
pub(crate) struct Scanner {
    pub consumer: ClosedAside<BaseConsumer<Logging>>,
    pub topic: String,
    partitions: i32,
}

impl Scanner {
    /// It never joins `group`, and has its name only to read the group's offsets.
    pub fn new(options: &KafkaOptions, topic: &str, group: &str) -> Step<Self> {
        let partitions = Topics::connect(options)?.partitions(topic)?;
        let partitions = partitions.ok_or_else(|| Halt::fatal(format!("there is no topic {topic}")))?;
        let consumer = options.connection.reader(group, FETCH_WAIT)?;
        Ok(Self { consumer, topic: topic.to_owned(), partitions })
    }

    /// Each partition, with the offsets that it holds now.
    pub fn extents(&self) -> Step<BTreeMap<i32, Range<i64>>> {
        client::extents(&self.consumer, &self.topic, 0..self.partitions)
    }

    /// Gives `visit` every record that the topic holds now.
    pub fn for_each(&self, mut visit: impl FnMut(&BorrowedMessage<'_>)) -> Step<()> {
        for (partition, held) in self.extents()? {
            let mut scan = self.scan(partition, held)?;
            while let Some(message) = scan.next()? {
                visit(&message);
            }
        }
        Ok(())
    }

    /// Starts to read `offsets` of `partition`, in place of any earlier stretch.
    pub fn scan(&self, partition: i32, offsets: Range<i64>) -> Step<Scan<'_>> {
        if !offsets.is_empty() {
            let list = client::partition_list(&self.topic, [(partition, Offset::Offset(offsets.start))])?;
            self.consumer.assign(&list).doing("read a topic")?;
        }
        Ok(Scan { scanner: self, partition, left: offsets })
    }
}

pub(crate) struct Scan<'a> {
    scanner: &'a Scanner,
    partition: i32,
    left: Range<i64>,
}

impl<'a> Scan<'a> {
    pub fn next(&mut self) -> Step<Option<BorrowedMessage<'a>>> {
        let (started, Scanner { consumer, topic, .. }) = (Instant::now(), self.scanner);
        while !self.left.is_empty() {
            match consumer.poll(POLL) {
                Some(Ok(message)) if message.offset() < self.left.end => {
                    self.left.start = message.offset() + 1;
                    return Ok(Some(message));
                }
                Some(Ok(_)) => break,
                Some(Err(KafkaError::PartitionEOF(partition))) if partition == self.partition => break,
                Some(Err(KafkaError::PartitionEOF(_))) | None => {}
                Some(Err(error)) if client::is_passing(&error) => {}
                Some(Err(error)) => return Err(error).doing(&format!("read {topic}")),
            }
            if started.elapsed() > PATIENCE {
                return Err(Halt::Retry(format!("cannot read {topic}: nothing has arrived in {PATIENCE:?}")));
            }
        }
        self.left.start = self.left.end;
        Ok(None)
    }
}
