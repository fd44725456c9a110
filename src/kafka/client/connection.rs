//! The way to a cluster: its brokers, librdkafka's properties, and the clients that are made from them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::admin::AdminClient;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, Producer};
use rdkafka::{ClientConfig, ClientContext};

use super::deadline::{ClosedAside, REQUEST_TIMEOUT};
use super::ffi::NativeClient;
use super::logging::Logging;
use super::oidc::SignIn;
use crate::kafka::{Doing, Step};
use crate::support::error::{Error, Result};

/// librdkafka's second names for properties. Given under both, one would be applied in no fixed order.
const ALIASES: [(&str, &str); 7] = [
    ("compression.type", "compression.codec"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("linger.ms", "queue.buffering.max.ms"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("max.partition.fetch.bytes", "fetch.message.max.bytes"),
    ("retries", "message.send.max.retries"),
    ("sasl.mechanism", "sasl.mechanisms"),
];

const MESSAGE_LIMIT: &str = "message.max.bytes";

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
    (MESSAGE_LIMIT, "1000000000"),
    ("retry.backoff.ms", "10"),
    // Also how long a dead instance's open transaction can hold up consumers.
    ("transaction.timeout.ms", "15000"),
];

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Consumer,
    Producer,
}

/// It is not `Debug`, because it may hold secrets.
#[derive(Clone)]
pub(crate) struct Connection {
    pub brokers: String,
    properties: BTreeMap<String, String>,
}

impl Connection {
    pub fn new(brokers: impl Into<String>) -> Self {
        Self { brokers: brokers.into(), properties: BTreeMap::new() }
    }

    pub fn set(&mut self, property: String, value: String) {
        let name = ALIASES.iter().find(|(alias, _)| *alias == property).map(|(_, name)| (*name).to_owned());
        self.properties.insert(name.unwrap_or(property), value);
    }

    pub fn validate(&self) -> Result<()> {
        let fixed = [FIXED_FOR_CONSUMERS, FIXED_FOR_PRODUCERS, FIXED_FOR_ALL].concat();
        for (key, value) in &self.properties {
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
        Ok(())
    }

    pub fn transaction_timeout(&self) -> Duration {
        self.milliseconds(Kind::Producer, "transaction.timeout.ms")
    }

    pub fn session_timeout(&self) -> Duration {
        self.milliseconds(Kind::Consumer, "session.timeout.ms")
    }

    /// The value of a property that is tuned above. librdkafka refuses one that is no number.
    fn milliseconds(&self, kind: Kind, property: &str) -> Duration {
        let value = self.config(kind).get(property).and_then(|value| value.parse::<u32>().ok());
        Duration::from_millis(value.unwrap_or(u32::MAX).into())
    }

    pub fn config(&self, kind: Kind) -> ClientConfig {
        let (tuned, fixed) = match kind {
            Kind::Consumer => (TUNED_FOR_CONSUMERS, FIXED_FOR_CONSUMERS),
            Kind::Producer => (TUNED_FOR_PRODUCERS, FIXED_FOR_PRODUCERS),
        };
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("client.id", "docfold");
        config.set("socket.nagle.disable", "true").set("reconnect.backoff.max.ms", "2000");
        config.set_log_level(if self.properties.contains_key("debug") {
            RDKafkaLogLevel::Debug
        } else {
            RDKafkaLogLevel::Warning
        });
        // The OpenSSL that is linked in looks only where these variables or its own build point.
        if ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().all(|name| std::env::var_os(name).is_none()) {
            config.set("ssl.ca.location", "probe");
        }
        let given = self.properties.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        for (key, value) in tuned.iter().copied().chain(given).chain([fixed, FIXED_FOR_ALL].concat()) {
            config.set(key, value);
        }
        // It is a bound on what is written. A consumer would refuse one above its `fetch.max.bytes`.
        if matches!(kind, Kind::Consumer) {
            config.remove(MESSAGE_LIMIT);
        }
        config
    }

    /// Makes a consumer that reads the partitions it is given to their end, and never joins `group`. The
    /// broker holds a fetch that finds nothing for `fetch_wait`.
    ///
    /// It has no `client.rack`, so that it reads from the leaders: a follower's log can end early.
    pub fn reader(&self, group: &str, fetch_wait: Duration) -> Result<ClosedAside<BaseConsumer<Logging>>> {
        let mut config = self.config(Kind::Consumer);
        config.set("group.id", group).set("enable.partition.eof", "true");
        config.set("fetch.wait.max.ms", fetch_wait.as_millis().to_string()).remove("client.rack");
        create(&config, Logging::default())
    }

    pub fn admin(&self) -> Result<ClosedAside<AdminClient<Logging>>> {
        create(&self.config(Kind::Producer), Logging::default())
    }

    /// Takes over the transactional id `id`, which ends its open transaction. `topic` is any that exists.
    pub fn claim_transactions(&self, id: &str, topic: &str, what: &str) -> Step<()> {
        let producer: ClosedAside<FutureProducer<Logging>> =
            create(self.config(Kind::Producer).set("transactional.id", id), Logging::default())?;
        producer.client().fetch_metadata(Some(topic), REQUEST_TIMEOUT).doing("reach Kafka")?;
        producer.init_transactions(REQUEST_TIMEOUT).doing(what)
    }

    /// The user's bound on the records that are written, if there is one.
    pub fn message_limit(&self) -> Option<usize> {
        self.properties.get(MESSAGE_LIMIT)?.trim().parse().ok()
    }
}

/// Keeps a producer's batches within `capacity`, since a topic's size limit applies to a whole batch.
pub(crate) fn cap_batches(config: &mut ClientConfig, capacity: usize) {
    const DEFAULT_BATCH: usize = 1_000_000;
    let batch = config.get("batch.size").and_then(|size| size.parse().ok()).unwrap_or(DEFAULT_BATCH);
    config.set("batch.size", capacity.min(batch).max(1).to_string());
}

/// Makes a client that is signed in.
pub(crate) fn create<C: ClientContext, T: FromClientConfigAndContext<C> + NativeClient>(
    config: &ClientConfig,
    context: C,
) -> Result<ClosedAside<T>> {
    let mut config = config.clone();
    let sign_in = SignIn::take_from(&mut config)?;
    let client: Arc<T> = Arc::new(config.create_with_context(context).map_err(without_secrets)?);
    let closed_aside = ClosedAside(Some(client.clone()));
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

/// Whether a poll's error is about a connection, which librdkafka makes again by itself.
pub(crate) fn is_passing(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{AllBrokersDown, BrokerTransportFailure, Resolve};
    matches!(error, KafkaError::MessageConsumption(BrokerTransportFailure | AllBrokersDown | Resolve))
}
