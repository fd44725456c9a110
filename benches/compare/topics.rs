//! Writes the input topic, and reads and checks the output topic.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use docfold::Document;
use docfold::codec::{Decoder, FirstFetchTime, Format};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord};
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::support::PATIENCE;
use crate::support::kafka::{Broker, SHARED};

pub const PARTITIONS: i32 = 2;

/// All outputs, whatever their order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Outputs {
    pub count: u64,
    sum: u64,
}

impl Outputs {
    /// `times` are the PubDate, the FetchTime and the FirstFetchTime.
    pub fn add(&mut self, url: &str, times: [u64; 3], text: &str) {
        let mut hasher = DefaultHasher::new();
        (url, times, text).hash(&mut hasher);
        self.count += 1;
        self.sum = self.sum.wrapping_add(hasher.finish());
    }

    /// What is committed in `topic`. If it is `folded`, each Url's outputs must be strictly ordered.
    ///
    /// Each Url of a workload ends in its number, which is below `urls`.
    pub fn read(topic: &str, urls: u64, folded: bool) -> Self {
        let (consumer, decoder) = (reader(topic, Offset::Beginning), decoder());
        let mut outputs = Self::default();
        let mut ranks = vec![(0, 0); urls as usize];
        let mut ended = [false; PARTITIONS as usize];
        while ended.contains(&false) {
            let output = match consumer.poll(PATIENCE).unwrap() {
                Err(KafkaError::PartitionEOF(partition)) => {
                    ended[partition as usize] = true;
                    continue;
                }
                message => decoder.decode(message.unwrap().payload().unwrap()).unwrap(),
            };
            let rank = (output.fetch_time(), !output.first_fetch_time());
            let number: usize = output.url().rsplit('/').next().unwrap().parse().unwrap();
            assert!(ranks[number] < rank || !folded, "{} is out of order", output.url());
            ranks[number] = rank;
            let times = [output.pub_date(), output.fetch_time(), output.first_fetch_time()];
            outputs.add(output.url(), times, output.text());
        }
        outputs
    }
}

/// An input topic, which is deleted when this is dropped.
pub struct Input(pub String);

impl Input {
    pub fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("input{}", COUNT.fetch_add(1, Relaxed));
        SHARED.create(&name, PARTITIONS, &[]);
        Self(name)
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        SHARED.delete(&self.0);
    }
}

pub fn producer() -> BaseProducer {
    producer_for(&SHARED)
}

pub fn producer_for(broker: &Broker) -> BaseProducer {
    let mut config = broker.config();
    config
        .set("enable.idempotence", "true")
        .set("partitioner", "murmur2")
        .set("compression.type", "lz4")
        .create()
        .unwrap()
}

pub fn send(producer: &BaseProducer, topic: &str, update: &Document) {
    let mut value = Vec::new();
    Format::Protobuf.encode(update, &mut value);
    while producer.send(BaseRecord::to(topic).key(update.url()).payload(&value)).is_err() {
        producer.poll(Duration::from_millis(5));
    }
    producer.poll(Duration::ZERO);
}

/// A `read_committed` consumer of all of `topic`.
pub fn reader(topic: &str, from: Offset) -> BaseConsumer {
    let mut config = SHARED.config();
    config.set("group.id", "reader").set("enable.auto.commit", "false").set("enable.partition.eof", "true");
    let consumer: BaseConsumer =
        config.set("fetch.wait.max.ms", "10").set("fetch.queue.backoff.ms", "5").create().unwrap();
    consumer.assign(&partitions(topic, from)).unwrap();
    consumer
}

pub fn partitions(topic: &str, offset: Offset) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    (0..PARTITIONS).for_each(|partition| list.add_partition_offset(topic, partition, offset).unwrap());
    list
}

pub fn decoder() -> Decoder {
    Decoder::new(Format::Protobuf).first_fetch_time(FirstFetchTime::Exact)
}
