//! Creates the topics that are ours to create.

use std::time::{Duration, Instant};

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};

use super::finding::Finding;
use super::fitness::{Topics, Wanted, admin_options};
use crate::kafka::client::{Logging, REQUEST_TIMEOUT};
use crate::kafka::{Doing, Halt, Step};
use crate::support::error::Error;

/// Room for a key and headers beside the largest record.
const HEADROOM: usize = 1 << 20;
/// Managed brokers cap `max.message.bytes`, and do not say at what. These are common caps.
const COMMON_CAPS: [usize; 3] = [8 << 20, 4 << 20, 2 << 20];
/// Leaves the number of partitions or replicas to the broker.
pub(crate) const BROKER_DEFAULT: i32 = -1;

struct Shape {
    partitions: i32,
    replicas: i32,
    /// The one to ask.
    broker: Option<i32>,
    dry_run: bool,
}

impl Topics {
    pub fn create_missing(&self) -> Step<()> {
        for finding in self.create(false)? {
            if let Finding::Risk(risk) = finding {
                tracing::warn!("{risk}");
            }
        }
        let started = Instant::now();
        while !self.missing()?.is_empty() && started.elapsed() < REQUEST_TIMEOUT {
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// Creates the missing topics with as many partitions as the output has, or else the input. In a
    /// `dry_run` the broker only says whether it would.
    pub fn create(&self, dry_run: bool) -> Step<Vec<Finding>> {
        let missing = self.missing()?;
        if missing.is_empty() {
            return Ok(Vec::new());
        }
        let partitions = match self.partitions(&self.options.output)? {
            Some(count) => count,
            None => self.input_partitions()?,
        };
        let admin = self.options.connection.admin()?;
        let broker = self.reachable_broker();
        let shape = Shape { partitions, replicas: self.replicas_to_create(&admin, broker)?, broker, dry_run };
        let mut findings = Vec::new();
        for wanted @ Wanted { name, .. } in &missing {
            let capped = self.create_one(&admin, wanted, &shape)?;
            if !dry_run {
                tracing::info!(topic = name, "created a topic");
            }
            findings.push(Finding::Fine(format!("the topic {name} will be created")));
            if capped {
                findings.push(Finding::Risk(format!(
                    "the broker caps max.message.bytes for the topic {name} below max-record-size, so larger \
                     documents become dead letters"
                )));
            }
        }
        Ok(findings)
    }

    /// As many replicas as the input or the output has, or the broker's default if that is more.
    fn replicas_to_create(&self, admin: &AdminClient<Logging>, broker: Option<i32>) -> Step<i32> {
        let mut replicas = 1;
        for topic in self.options.input.iter().chain([&self.options.output]) {
            replicas = replicas.max(self.replicas(topic)?);
        }
        let Some(broker) = broker.filter(|_| replicas > 1) else { return Ok(BROKER_DEFAULT) };
        // Reading a broker's settings takes an ACL that docfold may not have.
        let described =
            block_on(admin.describe_configs(&[ResourceSpecifier::Broker(broker)], &admin_options()));
        let settings = described.into_iter().flatten().flatten().next();
        let default = settings
            .and_then(|settings| settings.get("default.replication.factor")?.value.as_ref()?.parse().ok());
        Ok(replicas.max(default.unwrap_or(1)))
    }

    /// Asks for ever smaller size limits, and last for none, until the broker accepts one. Returns whether
    /// it refused the limit that the largest record needs.
    fn create_one(&self, admin: &AdminClient<Logging>, wanted: &Wanted<'_>, shape: &Shape) -> Step<bool> {
        let needed = self.options.decoder.limits.record_bytes.saturating_add(HEADROOM).min(i32::MAX as usize);
        let mut smaller = COMMON_CAPS.into_iter().filter(|cap| *cap < needed);
        let mut limit = Some(needed);
        let partitions = if wanted.aligned { shape.partitions } else { 1 };
        loop {
            let bytes = limit.map(|bytes| bytes.to_string());
            let mut topic = NewTopic::new(wanted.name, partitions, TopicReplication::Fixed(shape.replicas));
            topic.config.extend(wanted.settings);
            topic.config.extend(bytes.as_deref().map(|bytes| ("max.message.bytes", bytes)));
            match block_on(create_topic(admin, &topic, shape.broker, shape.dry_run)).doing("create topics")? {
                None | Some(Code::TopicAlreadyExists) => return Ok(limit != Some(needed)),
                Some(Code::PolicyViolation | Code::InvalidConfig | Code::InvalidRequest)
                    if limit.is_some() =>
                {
                    limit = smaller.next();
                }
                Some(code) => return Err(Halt::Fatal(refusal(wanted.name, code))),
            }
        }
    }
}

/// Creates `topic` through `broker`, and returns the cluster's objection if it has one.
pub(crate) async fn create_topic(
    admin: &AdminClient<Logging>,
    topic: &NewTopic<'_>,
    broker: Option<i32>,
    dry_run: bool,
) -> KafkaResult<Option<Code>> {
    let request = async |broker: Option<i32>| {
        let created = admin.create_topics([topic], &admin_options().validate_only(dry_run).broker_id(broker));
        Ok(created.await?.into_iter().find_map(Result::err).map(|(_, code)| code))
    };
    match request(broker).await {
        // On ZooKeeper, a broker does not pass the request on.
        Ok(Some(Code::NotController)) => request(None).await,
        answer => answer,
    }
}

pub(crate) fn refusal(topic: &str, code: Code) -> Error {
    Error::Adapter(format!(
        "cannot create the topic {topic}: {code}; give docfold Create on it, or have it created"
    ))
}
