//! One test's topics, with a producer for the input and a judge of the output.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use docfold::Document;
use docfold::codec::{Decoder, FirstFetchTime, Format};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Headers, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::daemon::Daemon;
use super::kafka::{Broker, SHARED};
use super::updates::{Doc, by_url, expected, finals};
use super::{PATIENCE, eventually, lives};

/// Short timeouts, so that a test waits little for a dead instance.
const IMPATIENT: &str = "--kafka session.timeout.ms=3000 --kafka heartbeat.interval.ms=200 \
    --kafka transaction.timeout.ms=6000 --kafka topic.metadata.refresh.interval.ms=500 --commit-interval 30ms";

#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    Java,
    Crc32,
    None,
}

pub struct Deployment {
    config: ClientConfig,
    pub input: String,
    pub output: String,
    pub format: Format,
    pub sent: Vec<Doc>,
}

impl Deployment {
    pub fn new(partitions: i32) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        Self::on(&SHARED, &format!("t{}", COUNT.fetch_add(1, Relaxed)), partitions)
    }

    pub fn on(broker: &Broker, name: &str, partitions: i32) -> Self {
        let (input, output) = (format!("{name}-in"), format!("{name}-out"));
        broker.create(&input, partitions, &[("max.message.bytes", "20000000")]);
        Self { config: broker.config(), input, output, format: Format::Protobuf, sent: Vec::new() }
    }

    /// The options that name this deployment.
    pub fn options(&self) -> String {
        let (brokers, Self { input, output, .. }) = (self.config.get("bootstrap.servers").unwrap(), self);
        let format = if self.format == Format::Json { "json" } else { "protobuf" };
        format!("--brokers {brokers} --input-topic {input} --output-topic {output} --kafka-format {format}")
    }

    /// An instance that is not started yet.
    pub fn instance(&self, options: &str) -> Daemon {
        Daemon::new(&format!("{} {IMPATIENT} {options}", self.options()))
    }

    /// An instance that is not started yet, with the timeouts that users have.
    pub fn patient_instance(&self, options: &str) -> Daemon {
        Daemon::new(&format!("{} {options}", self.options()))
    }

    pub fn group(&self) -> String {
        format!("docfold-{}", self.output)
    }

    /// An instance that is folding.
    pub fn running(&self, options: &str) -> Daemon {
        let mut daemon = self.instance(options);
        daemon.start();
        daemon.logs("folding");
        daemon
    }

    pub fn producer(&self, settings: &[(&str, &str)]) -> BaseProducer {
        let mut config = self.config.clone();
        config
            .set("enable.idempotence", "true")
            .set("message.max.bytes", "20000000")
            .set("partitioner", "murmur2_random");
        settings.iter().fold(&mut config, |config, (key, value)| config.set(*key, *value)).create().unwrap()
    }

    pub fn encode(&self, doc: &Doc) -> Vec<u8> {
        let document = Document::new(&*doc.url, doc.fetch_time, &*doc.text).with_pub_date(doc.pub_date);
        let mut value = Vec::new();
        self.format.encode(&document.with_first_fetch_time(doc.first_fetch_time), &mut value);
        value
    }

    pub fn send(&mut self, keys: Keys, updates: &[Doc]) {
        let partitioner = if keys == Keys::Crc32 { "consistent_random" } else { "murmur2_random" };
        let producer = self.producer(&[("partitioner", partitioner), ("sticky.partitioning.linger.ms", "0")]);
        self.send_with(&producer, keys, updates);
    }

    pub fn send_with(&mut self, producer: &BaseProducer, keys: Keys, updates: &[Doc]) {
        eventually("the broker answers", || {
            producer.client().fetch_metadata(Some(&self.input), PATIENCE).ok()
        });
        for update in updates {
            let value = self.encode(update);
            let mut record = BaseRecord::to(&self.input).payload(&value);
            record.key = (keys != Keys::None).then_some(&update.url);
            producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
        self.sent.extend_from_slice(updates);
    }

    /// Sends a record that the judge does not know of.
    pub fn send_raw(&self, value: Option<&[u8]>, headers: OwnedHeaders) {
        let (producer, mut record) =
            (self.producer(&[]), BaseRecord::to(&self.input).key("key").headers(headers));
        record.payload = value;
        producer.send(record).map_err(|(error, _)| error).unwrap();
        producer.flush(PATIENCE).unwrap();
    }

    pub fn consumer(&self, isolation: &str) -> BaseConsumer {
        let mut config = self.config.clone();
        config.set("group.id", self.group()).set("enable.auto.commit", "false");
        config
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "10")
            .set("fetch.queue.backoff.ms", "10");
        config.set("isolation.level", isolation).create().unwrap()
    }

    pub fn partitions(consumer: &BaseConsumer, topic: &str) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for partition in consumer.fetch_metadata(Some(topic), PATIENCE).unwrap().topics()[0].partitions() {
            list.add_partition_offset(topic, partition.id(), Offset::Beginning).unwrap();
        }
        list
    }

    /// Everything that a `read_committed` consumer sees in `topic` now.
    pub fn read(&self, topic: &str) -> Vec<OwnedMessage> {
        let consumer = self.consumer("read_committed");
        let list = Self::partitions(&consumer, topic);
        consumer.assign(&list).unwrap();
        let (mut messages, mut ended) = (Vec::new(), std::collections::BTreeSet::new());
        while ended.len() < list.count() {
            match consumer.poll(PATIENCE).unwrap() {
                Err(KafkaError::PartitionEOF(partition)) => drop(ended.insert(partition)),
                message => messages.push(message.unwrap().detach()),
            }
        }
        messages
    }

    /// Waits until the group has committed all of the input, and all that it routed. It gives up only
    /// when the group stands still, since a large input takes long on a busy machine.
    pub fn drained(&self) {
        let (consumer, routing) = (self.consumer("read_uncommitted"), format!("{}-routing", self.output));
        let lag_of = |topic: &str| {
            let wait = Duration::from_secs(2);
            let list = Some(Self::partitions(&consumer, topic)).filter(|list| list.count() > 0)?;
            let mut lag = 0;
            for element in consumer.committed_offsets(list, wait).ok()?.elements() {
                let (_, end) = consumer.fetch_watermarks(topic, element.partition(), wait).ok()?;
                lag += (end - element.offset().to_raw()?.max(0)).max(0);
            }
            Some(lag)
        };
        let mut lowest = (i64::MAX, i64::MAX);
        while lowest != (0, 0) {
            let what = format!("the lags of the input and of the routing topic fall below {lowest:?}");
            lowest = eventually(&what, || {
                Some((lag_of(&self.input)?, lag_of(&routing)?)).filter(|lags| *lags < lowest)
            });
        }
    }

    pub fn outputs(&self) -> BTreeMap<String, Vec<Doc>> {
        let decoder = Decoder::new(self.format).first_fetch_time(FirstFetchTime::Exact);
        by_url(self.read(&self.output).iter().filter(|message| !lives::is_of_a_life(message)).map(
            |message| {
                let document = decoder.decode(message.payload().unwrap()).unwrap();
                assert_eq!(message.key(), Some(document.url().as_bytes()));
                serde_json::from_value(serde_json::to_value(document).unwrap()).unwrap()
            },
        ))
    }

    /// Every output as JSON, with its change under the key `change`.
    pub fn states(&self) -> Vec<serde_json::Value> {
        let decoder = Decoder::new(self.format).first_fetch_time(FirstFetchTime::Exact);
        let state = |message: &OwnedMessage| {
            let mut state =
                serde_json::to_value(decoder.decode(message.payload().unwrap()).unwrap()).unwrap();
            state["change"] = header(message, "docfold-change").into();
            state
        };
        self.read(&self.output).iter().map(state).collect()
    }

    /// Waits for the work to end, and checks that every Url's outputs are strictly ordered, with no
    /// repeat, and end in the correct document.
    #[track_caller]
    pub fn assert_right(&self) -> BTreeMap<String, Vec<Doc>> {
        self.drained();
        let wanted = finals(&expected(&self.sent));
        // A dead instance's open transaction hides later records until it times out.
        let outputs = eventually("each Url ends in its document", || {
            Some(self.outputs()).filter(|found| finals(found) == wanted)
        });
        for (url, history) in &outputs {
            let times: Vec<_> = history.iter().map(|doc| (doc.fetch_time, doc.first_fetch_time)).collect();
            assert!(times.is_sorted_by(|a, b| a != b && a.0 <= b.0 && a.1 >= b.1), "{url}: {times:?}");
        }
        outputs
    }

    /// As `assert_right`, and each output is the one that the rule gives.
    #[track_caller]
    pub fn assert_exact(&self) {
        assert!(self.assert_right() == expected(&self.sent), "the outputs are not those of the rule");
    }
}

pub fn header(message: &OwnedMessage, key: &str) -> Option<String> {
    let found = message.headers()?.iter().find(|header| header.key == key)?;
    Some(String::from_utf8_lossy(found.value?).into_owned())
}
