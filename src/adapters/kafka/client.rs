//! librdkafka's settings, and the client that asks the cluster for offsets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use super::deadline::ClosedAside;
use super::ffi::NativeClient;
use super::oidc::SignIn;
use super::{Doing, Halt, KafkaOptions, Step};
use crate::error::{Error, Result};

/// How long one request may take before it is tried again, or a stop is noticed.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

type Properties = &'static [(&'static str, &'static str)];

/// What the guarantee rests on.
const FIXED_FOR_CONSUMERS: Properties = &[
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
    ("group.protocol", "classic"),
    ("partition.assignment.strategy", "range"),
    ("enable.partition.eof", "false"),
];
const FIXED_FOR_PRODUCERS: Properties = &[
    ("enable.idempotence", "true"),
    ("acks", "all"),
    ("partitioner", "murmur2"),
    ("delivery.report.only.error", "false"),
];
const FIXED_FOR_ALL: Properties = &[("allow.auto.create.topics", "false")];
/// Set per client, or other names for what is fixed above.
const RESERVED: [&str; 7] = [
    "bootstrap.servers",
    "metadata.broker.list",
    "group.id",
    "transactional.id",
    "request.required.acks",
    "auto.commit.enable",
    "group.remote.assignor",
];

const TUNED_FOR_CONSUMERS: Properties = &[
    ("check.crcs", "true"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.wait.max.ms", "100"),
    ("fetch.max.bytes", "2097152"),
    ("queued.max.messages.kbytes", "4096"),
    ("queued.min.messages", "100000"),
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
    ("topic.metadata.refresh.interval.ms", "30000"),
];
const TUNED_FOR_PRODUCERS: Properties = &[
    ("compression.codec", "lz4"),
    ("queue.buffering.max.kbytes", "2097151"),
    ("queue.buffering.max.messages", "0"),
    // Sizes are checked against each topic's own limit.
    ("message.max.bytes", "1000000000"),
    ("retry.backoff.ms", "10"),
    // Also how long a dead instance's open transaction can hold up consumers.
    ("transaction.timeout.ms", "15000"),
];

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Consumer,
    Producer,
}

impl KafkaOptions {
    pub(super) fn validate(&self) -> Result<()> {
        let fixed = [FIXED_FOR_CONSUMERS, FIXED_FOR_PRODUCERS, FIXED_FOR_ALL].concat();
        for (key, value) in &self.client {
            // librdkafka accepts topic properties with this prefix too.
            let name = key.strip_prefix("topic.").unwrap_or(key);
            if RESERVED.contains(&name)
                || fixed.iter().any(|(fixed, wanted)| *fixed == name && wanted != value)
            {
                return Err(Error::Invalid(format!(
                    "the Kafka property {key} cannot be changed: exactly-once delivery depends on it"
                )));
            }
        }
        if self.commit_interval > self.transaction_timeout() / 2 {
            return Err(Error::Invalid(
                "commit-interval must be at most half of the Kafka property transaction.timeout.ms".into(),
            ));
        }
        let topics = [&self.input, &self.output, &self.routing, &self.dead_letters];
        let topics: Vec<_> = topics.into_iter().chain(&self.state).collect();
        match topics.iter().enumerate().find(|(index, topic)| topics[..*index].contains(topic)) {
            Some((_, topic)) => Err(Error::Invalid(format!("the topic {topic} is given for two purposes"))),
            None => Ok(()),
        }
    }

    pub(super) fn transaction_timeout(&self) -> Duration {
        self.milliseconds(Kind::Producer, "transaction.timeout.ms")
    }

    pub(super) fn session_timeout(&self) -> Duration {
        self.milliseconds(Kind::Consumer, "session.timeout.ms")
    }

    /// The value of a property that is tuned above. librdkafka refuses one that is no number.
    fn milliseconds(&self, kind: Kind, property: &str) -> Duration {
        let value = self.config(kind).get(property).and_then(|value| value.parse::<u32>().ok());
        Duration::from_millis(value.unwrap_or(u32::MAX).into())
    }

    pub(super) fn config(&self, kind: Kind) -> ClientConfig {
        let (tuned, fixed) = match kind {
            Kind::Consumer => (TUNED_FOR_CONSUMERS, FIXED_FOR_CONSUMERS),
            Kind::Producer => (TUNED_FOR_PRODUCERS, FIXED_FOR_PRODUCERS),
        };
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("client.id", "docfold");
        config.set("socket.nagle.disable", "true").set("reconnect.backoff.max.ms", "2000");
        config.set_log_level(if self.client.contains_key("debug") {
            RDKafkaLogLevel::Debug
        } else {
            RDKafkaLogLevel::Warning
        });
        // The OpenSSL that is linked in looks only where these variables or its own build point.
        if ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().all(|name| std::env::var_os(name).is_none()) {
            config.set("ssl.ca.location", "probe");
        }
        let given = self.client.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        for (key, value) in tuned.iter().copied().chain(given).chain([fixed, FIXED_FOR_ALL].concat()) {
            config.set(key, value);
        }
        config
    }
}

/// Keeps a producer's batches within `capacity`, since a topic's size limit applies to a whole batch.
pub(super) fn cap_batches(config: &mut ClientConfig, capacity: usize) {
    const DEFAULT_BATCH: usize = 1_000_000;
    let batch = config.get("batch.size").and_then(|size| size.parse().ok()).unwrap_or(DEFAULT_BATCH);
    config.set("batch.size", capacity.min(batch).max(1).to_string());
}

/// Makes a consumer that reads the partitions it is given to their end, and never joins `group`. The
/// broker holds a fetch that finds nothing for `fetch_wait`.
///
/// It has no `client.rack`, so that it reads from the leaders: a follower's log can end early.
pub(super) fn reader(
    options: &KafkaOptions,
    group: &str,
    fetch_wait: Duration,
) -> Result<ClosedAside<BaseConsumer<Logging>>> {
    let mut config = options.config(Kind::Consumer);
    config.set("group.id", group).set("enable.partition.eof", "true");
    config.set("fetch.wait.max.ms", fetch_wait.as_millis().to_string()).remove("client.rack");
    create(&config, Logging::default())
}

/// Makes a client that is signed in.
pub(super) fn create<C: ClientContext, T: FromClientConfigAndContext<C> + NativeClient>(
    config: &ClientConfig,
    context: C,
) -> Result<ClosedAside<T>> {
    let mut config = config.clone();
    let sign_in = SignIn::take_from(&mut config)?;
    let client: Arc<T> = Arc::new(config.create_with_context(context).map_err(without_secrets)?);
    let closed_aside = ClosedAside::new(client.clone());
    if let Some(sign_in) = sign_in {
        sign_in.attend(&client)?;
    }
    Ok(closed_aside)
}

/// rdkafka's own error would quote the value of a property that it does not know.
fn without_secrets(error: KafkaError) -> Error {
    match error {
        KafkaError::ClientConfig(_, reason, key, value) => Error::Invalid(format!(
            "the Kafka property {key}: {}",
            reason.replace(&format!("\"{value}\""), "(hidden)")
        )),
        error => Error::Invalid(format!("cannot set up a Kafka client: {error}")),
    }
}

/// Sends librdkafka's logs to tracing. Its errors come again as the results of calls.
pub(super) fn log(level: RDKafkaLogLevel, facility: &str, message: &str) {
    match (level, facility) {
        // One set of properties goes to consumers and producers, and each warns of the other's.
        (_, "CONFWARN" | "FAIL") => tracing::debug!("librdkafka: {message}"),
        // A broker answers so while it starts, or ends the transaction of a killed process. If that lasts, the
        // call that waits for it fails.
        _ if message.contains(" PID from broker") && message.ends_with(": retrying") => {
            tracing::debug!("librdkafka: {message}");
        }
        (RDKafkaLogLevel::Debug | RDKafkaLogLevel::Info | RDKafkaLogLevel::Notice, _) => {
            tracing::info!("librdkafka: {message}");
        }
        _ => tracing::warn!("librdkafka: {message}"),
    }
}

/// Logs, and remembers why the last connection failed.
#[derive(Default)]
pub(super) struct Logging {
    last_error: Mutex<Option<String>>,
    has_logged: AtomicBool,
}

impl ClientContext for Logging {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.has_logged.store(true, Ordering::Relaxed);
        log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.last_error.lock() = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Logging {}

/// Whether a poll's error is about a connection, which librdkafka makes again by itself.
pub(super) fn is_passing(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{AllBrokersDown, BrokerTransportFailure, Resolve};
    matches!(error, KafkaError::MessageConsumption(BrokerTransportFailure | AllBrokersDown | Resolve))
}

/// An offset for each of some partitions of one topic.
pub(super) type Offsets = BTreeMap<i32, i64>;

/// A client outside the group that sees uncommitted records, and so the true high watermark.
pub(super) struct Probe(pub ClosedAside<BaseConsumer<Logging>>);

impl Probe {
    /// It has the group's name only to read the group's offsets.
    pub fn new(options: &KafkaOptions) -> Result<Self> {
        let mut config = options.config(Kind::Consumer);
        config.set("isolation.level", "read_uncommitted").set("group.id", &options.group);
        create(&config, Logging::default()).map(Self)
    }

    /// Why the last connection failed, if one has since the last call.
    pub fn connection_error(&self) -> Option<String> {
        let context = self.0.context();
        // A poll also returns nothing when log lines have used up its time, and an error may wait behind them.
        while self.0.poll(Duration::from_millis(1)).is_some()
            || context.has_logged.swap(false, Ordering::Relaxed)
        {}
        context.last_error.lock().take()
    }
}

/// The first offsets of `partitions`, or those past their last records as `consumer` may see them.
pub(super) fn offsets<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    topic: &str,
    partitions: impl IntoIterator<Item = i32>,
    end: Offset,
) -> Step<Offsets> {
    let what = format!("get the offsets of {topic}");
    let mut list = TopicPartitionList::new();
    for partition in partitions {
        list.add_partition_offset(topic, partition, end).doing(&what)?;
    }
    if list.count() == 0 {
        return Ok(Offsets::new());
    }
    let list = consumer.offsets_for_times(list, REQUEST_TIMEOUT).doing(&what)?;
    let offset = |element: rdkafka::topic_partition_list::TopicPartitionListElem<'_>| match element
        .error()
        .map(|()| element.offset())
        .doing(&what)?
    {
        Offset::Offset(offset) => Ok((element.partition(), offset)),
        _ => Err(Halt::Retry(format!("cannot {what}: partition {} has no leader", element.partition()))),
    };
    list.elements().into_iter().map(offset).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options() -> KafkaOptions {
        KafkaOptions::new("127.0.0.1:1", "in", "out")
    }

    #[test]
    fn a_property_that_would_break_the_guarantee_is_refused() {
        for (key, value) in [("isolation.level", "read_uncommitted"), ("topic.acks", "1"), ("group.id", "x")]
        {
            assert!(options().set(key, value).validate().unwrap_err().to_string().contains(key));
        }
        assert_eq!(options().set("acks", "all").set("linger.ms", "1").validate(), Ok(()));
    }

    #[test]
    fn a_mistyped_property_does_not_show_its_value() {
        for key in ["sasl.pasword", "security.protocol"] {
            let message = Probe::new(&options().set(key, "hunter2")).err().unwrap().to_string();
            assert!(message.contains(key) && !message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    #[cfg(feature = "cli")]
    fn the_cause_of_a_failed_connection_is_found_behind_slow_log_lines() {
        let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let options = KafkaOptions::new(closed.to_string(), "in", "out").set("debug", "conf");
        let probe = Probe::new(&options).unwrap();
        assert!(probe.0.fetch_metadata(Some("in"), Duration::from_secs(2)).is_err());

        let slow_log = tracing_subscriber::fmt().with_writer(|| {
            std::thread::sleep(Duration::from_millis(2));
            std::io::sink()
        });
        let cause = tracing::subscriber::with_default(slow_log.finish(), || probe.connection_error());
        assert!(cause.as_ref().is_some_and(|cause| cause.contains("Connection refused")), "{cause:?}");
    }
}
