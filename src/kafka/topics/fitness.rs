//! What the cluster's topics are like, and whether they are fit for use.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminOptions, ResourceSpecifier};
use rdkafka::client::Client;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::metadata::Metadata;

use crate::kafka::client::{self, Kind, Logging, Probe, REQUEST_TIMEOUT, ffi};
use crate::kafka::{Doing, Halt, KafkaOptions, Step};
use crate::support::error::Result;

/// Kafka's default, assumed where we may not read a topic's settings.
const DEFAULT_MAX_MESSAGE: usize = 1 << 20;

/// The very topic that state comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Changelog {
    /// Its name and, in brackets, the id that tells it from an earlier topic of that name.
    pub name: String,
    id: String,
    /// Of the output, state and routing topics alike.
    pub partitions: i32,
}

/// What was found on the cluster.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub changelog: Changelog,
    max_message: HashMap<String, usize>,
}

impl Layout {
    pub fn capacity(&self, topic: &str) -> usize {
        capacity(self.max_message.get(topic).copied())
    }

    pub fn smallest_capacity(&self) -> usize {
        capacity(self.max_message.values().copied().min())
    }
}

/// The most bytes of key, value and headers that a topic is sure to take in one record. The rest of
/// its `max_message` is for the batch's framing, and for data that compression makes larger.
pub(crate) fn capacity(max_message: Option<usize>) -> usize {
    let limit = max_message.unwrap_or(DEFAULT_MAX_MESSAGE);
    limit.saturating_sub(256 + limit / 128)
}

/// A topic's settings by name. It is empty if we may not read them.
pub(crate) type Settings = HashMap<String, String>;

pub(crate) fn max_message(settings: &Settings) -> Option<usize> {
    settings.get("max.message.bytes")?.parse().ok()
}

/// A topic that we write to.
pub(crate) struct Wanted<'a> {
    pub name: &'a str,
    /// What it is created with, and must keep if `required`.
    pub settings: &'static [(&'static str, &'static str)],
    required: bool,
    /// Whether its partitions are the state's.
    pub aligned: bool,
}

const COMPACTED: &[(&str, &str)] = &[("cleanup.policy", "compact")];
const KEPT: &[(&str, &str)] =
    &[("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];

/// A deployment's topics, as the cluster shows them.
pub(crate) struct Topics {
    pub options: Arc<KafkaOptions>,
    pub probe: Probe,
    /// The broker that has last described the group.
    coordinator: AtomicI32,
}

impl Topics {
    /// Fails if `options` contradict each other or the guarantee.
    pub fn connect(options: &KafkaOptions) -> Result<Self> {
        options.validate()?;
        let probe = Probe::connect(&options.connection, &options.group)?;
        Ok(Self { options: Arc::new(options.clone()), probe, coordinator: AtomicI32::new(-1) })
    }

    fn wanted(&self) -> Vec<Wanted<'_>> {
        let options = &self.options;
        let mut wanted = vec![
            Wanted { name: options.changelog(), settings: COMPACTED, required: true, aligned: true },
            Wanted { name: &options.routing, settings: KEPT, required: true, aligned: true },
            Wanted { name: &options.dead_letters, settings: KEPT, required: false, aligned: false },
        ];
        if options.state.is_some() {
            wanted.push(Wanted { name: &options.output, settings: &[], required: false, aligned: true });
        }
        wanted
    }

    /// The settings of a producer whose batches fit both the input and the routing topic.
    pub fn sender_config(&self) -> Step<ClientConfig> {
        let names: Vec<_> =
            self.options.input.iter().chain([&self.options.routing]).map(String::as_str).collect();
        let settings = self.settings(&names)?;
        let mut config = self.options.connection.config(Kind::Producer);
        client::cap_batches(&mut config, capacity(settings.iter().filter_map(max_message).min()));
        Ok(config)
    }

    pub fn client(&self) -> &Client<Logging> {
        self.probe.client()
    }

    pub fn metadata(&self, topic: &str, timeout: Duration) -> Step<Metadata> {
        self.probe.fetch_metadata(Some(topic), timeout).map_err(|error| {
            Halt::Retry(format!(
                "cannot reach Kafka at {}: {}; check --brokers, and the security properties under [kafka]",
                self.options.connection.brokers,
                self.probe.connection_error().unwrap_or_else(|| error.to_string())
            ))
        })
    }

    /// The broker to send an admin request to.
    pub fn reachable_broker(&self) -> Option<i32> {
        std::iter::once(self.options.changelog())
            .chain(self.options.input.as_deref())
            .map_while(|topic| self.metadata(topic, REQUEST_TIMEOUT).ok())
            .find_map(|metadata| reachable_in(&metadata))
    }

    /// Asks the brokers in turn, the likeliest first, until it has found the group's coordinator.
    pub fn describe_group(&self) -> Option<ffi::GroupDescription> {
        let metadata = self.metadata(self.options.changelog(), REQUEST_TIMEOUT).ok()?;
        let (last, reachable) = (self.coordinator.load(Relaxed), reachable_in(&metadata));
        let mut brokers: Vec<i32> = metadata.brokers().iter().map(|broker| broker.id()).collect();
        brokers.sort_by_key(|broker| (*broker != last, Some(*broker) != reachable));
        brokers.into_iter().find_map(|broker| {
            let group = ffi::describe_group(self.client(), &self.options.group, broker)?;
            self.coordinator.store(broker, Relaxed);
            Some(group)
        })
    }

    /// The number of replicas of each partition. It is empty if `topic` does not exist.
    fn replication(&self, topic: &str) -> Step<Vec<i32>> {
        let metadata = self.metadata(topic, REQUEST_TIMEOUT)?;
        let Some(found) = metadata.topics().first() else { return Ok(Vec::new()) };
        match found.error().map(Code::from) {
            None => {
                Ok(found.partitions().iter().map(|partition| partition.replicas().len() as i32).collect())
            }
            Some(Code::UnknownTopicOrPartition) => Ok(Vec::new()),
            Some(code) => Err(Halt::Retry(format!("cannot use the topic {topic}: {code}"))),
        }
    }

    /// It is 0 if `topic` does not exist.
    pub fn replicas(&self, topic: &str) -> Step<i32> {
        Ok(self.replication(topic)?.first().copied().unwrap_or(0))
    }

    /// How many partitions `topic` has, if it exists.
    pub fn partitions(&self, topic: &str) -> Step<Option<i32>> {
        Ok(Some(self.replication(topic)?.len() as i32).filter(|count| *count > 0))
    }

    pub fn input_partitions(&self) -> Step<i32> {
        let Some(input) = &self.options.input else {
            return Err(Halt::fatal(
                "the output topic does not exist; create it, or give --input-topic".into(),
            ));
        };
        let missing = format!("the input topic {input} does not exist; create it, or correct --input-topic");
        self.partitions(input)?.ok_or(Halt::fatal(missing))
    }

    pub fn missing(&self) -> Step<Vec<Wanted<'_>>> {
        self.wanted_where(false)
    }

    pub fn present(&self) -> Step<Vec<Wanted<'_>>> {
        self.wanted_where(true)
    }

    fn wanted_where(&self, exists: bool) -> Step<Vec<Wanted<'_>>> {
        let mut found = Vec::new();
        for wanted in self.wanted() {
            if self.partitions(wanted.name)?.is_some() == exists {
                found.push(wanted);
            }
        }
        Ok(found)
    }

    /// Checks the topics, which must all exist.
    pub fn layout(&self) -> Step<Layout> {
        let (changelog, wanted) = (self.changelog()?, self.wanted());
        let mut max_message = self.verify(&wanted)?;
        for Wanted { name, .. } in wanted {
            if !max_message.contains_key(name) {
                tracing::warn!(topic = name, "cannot read the settings of a topic, so they are unchecked");
                max_message.insert(name.to_owned(), self.within_own_limit(DEFAULT_MAX_MESSAGE));
            }
        }
        Ok(Layout { changelog, max_message })
    }

    pub fn changelog(&self) -> Step<Changelog> {
        let topic = self.options.changelog();
        let partitions = self
            .partitions(topic)?
            .ok_or_else(|| Halt::Retry(format!("the topic {topic} does not exist")))?;
        let id = ffi::describe_topic(self.client(), topic, self.reachable_broker())
            .ok_or_else(|| Halt::Retry(format!("cannot get the id of the topic {topic}")))?
            .id;
        Ok(Changelog { name: format!("{topic} ({id})"), id, partitions })
    }

    /// What a cache of `changelog` is marked with. The wording is part of the stored format.
    pub fn origin(&self, Changelog { id, partitions, .. }: &Changelog) -> Step<String> {
        let cluster = self.client().fetch_cluster_id(REQUEST_TIMEOUT);
        let cluster = cluster.ok_or_else(|| Halt::Retry("cannot get the id of the cluster".into()))?;
        let topic = self.options.changelog();
        Ok(format!("topic {topic} ({id}, {partitions} partitions) in cluster {cluster}"))
    }

    /// Fails for good if the state's topic is not the one that the cache was built from.
    pub fn verify_changelog(&self, expected: &Changelog) -> Step<()> {
        let found = self.changelog()?;
        if found == *expected {
            return Ok(());
        }
        Err(Halt::fatal(format!(
            "the state was in the topic {} with {} partitions, which has become {} with {}; restart docfold",
            expected.name, expected.partitions, found.name, found.partitions
        )))
    }

    /// The settings of each of `topics`, in their order.
    pub fn settings(&self, topics: &[&str]) -> Step<Vec<Settings>> {
        if topics.is_empty() {
            return Ok(Vec::new());
        }
        let specifiers: Vec<_> = topics.iter().map(|name| ResourceSpecifier::Topic(name)).collect();
        let admin = self.options.connection.admin()?;
        let options = admin_options().broker_id(self.reachable_broker());
        let described = block_on(admin.describe_configs(&specifiers, &options));
        let mut all = Vec::new();
        for resource in described.doing("read the topics' settings")? {
            let entries = resource.into_iter().flat_map(|resource| resource.entries);
            all.push(entries.filter_map(|entry| Some((entry.name, entry.value?))).collect());
        }
        Ok(all)
    }

    fn within_own_limit(&self, limit: usize) -> usize {
        self.options.connection.message_limit().map_or(limit, |own| own.min(limit))
    }

    /// Checks partition counts and settings, and returns the size limit of each topic that shows it.
    pub fn verify(&self, topics: &[Wanted<'_>]) -> Step<HashMap<String, usize>> {
        let mut first = None;
        for wanted in topics.iter().filter(|wanted| wanted.aligned) {
            let (name, count) = (wanted.name, self.partitions(wanted.name)?.unwrap_or(0));
            let (other, expected) = *first.get_or_insert((name, count));
            if count != expected {
                return Err(Halt::fatal(format!(
                    "the topic {other} has {expected} partitions and {name} has {count}. The count decides where \
                     each Url's state is, so it must not change: `docfold export` the documents, and `docfold \
                     import` them into a new output topic"
                )));
            }
        }
        let names: Vec<&str> = topics.iter().map(|wanted| wanted.name).collect();
        let mut limits = HashMap::new();
        for (wanted, settings) in topics.iter().zip(self.settings(&names)?) {
            let name = wanted.name;
            if let Some(limit) = max_message(&settings) {
                limits.insert(name.to_owned(), self.within_own_limit(limit));
            }
            for (key, needed) in wanted.settings.iter().filter(|_| wanted.required) {
                if let Some(value) = settings.get(*key).filter(|value| value != needed) {
                    let alternative =
                        if name == self.options.output { ", or give a --state-topic" } else { "" };
                    return Err(Halt::fatal(format!(
                        "the topic {name} has {key}={value}, and would lose records that docfold needs; set \
                         {key}={needed} with kafka-configs{alternative}"
                    )));
                }
            }
        }
        Ok(limits)
    }
}

/// The broker that has given `metadata`, or if that was a bootstrap address, one that leads the topic.
///
/// librdkafka would send an admin request to the controller. A cluster names any of its brokers as that,
/// and so maybe one that we cannot reach and have no other need of.
pub(crate) fn reachable_in(metadata: &Metadata) -> Option<i32> {
    let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
    let leaders = partitions.map(|partition| partition.leader());
    std::iter::once(metadata.orig_broker_id()).chain(leaders).find(|id| *id >= 0)
}

pub(crate) fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT))
}
