//! Creates the topics that are ours to create.

use std::time::{Duration, Instant};

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::client::{Logging, REQUEST_TIMEOUT};
use super::topics::{Topics, Wanted, admin_options};
use super::{Doing, Halt, Step};

/// Room for a key and headers beside the largest record.
const HEADROOM: usize = 1 << 20;
/// Managed brokers cap `max.message.bytes`, and do not say at what. These are common caps.
const COMMON_CAPS: [usize; 3] = [8 << 20, 4 << 20, 2 << 20];
/// Leaves the number of replicas to the broker.
const BROKER_DEFAULT: i32 = -1;

/// A topic that has been created, or that would be.
pub(super) struct Created<'a> {
    pub name: &'a str,
    /// Whether the broker refused the `max.message.bytes` that the largest record needs.
    pub capped: bool,
}

struct Shape {
    partitions: i32,
    replicas: i32,
    dry_run: bool,
}

impl<'a> Topics<'a> {
    pub fn create_missing(&self) -> Step<()> {
        for Created { name, capped } in self.create(false)? {
            tracing::info!(topic = name, "created a topic");
            if capped {
                tracing::warn!(topic = name, "{}", capped_warning(name));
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
    pub fn create(&self, dry_run: bool) -> Step<Vec<Created<'a>>> {
        let missing = self.missing()?;
        if missing.is_empty() {
            return Ok(Vec::new());
        }
        let partitions = match self.partitions(&self.options.output)? {
            Some(count) => count,
            None => self.input_partitions()?,
        };
        let admin = self.admin()?;
        let shape = Shape { partitions, replicas: self.replicas_to_create(&admin)?, dry_run };
        missing.iter().map(|wanted| self.create_one(&admin, wanted, &shape)).collect()
    }

    /// As many replicas as the input or the output has, or the broker's default if that is more.
    fn replicas_to_create(&self, admin: &AdminClient<Logging>) -> Step<i32> {
        let (mut replicas, mut broker) = (1, None);
        for topic in [&self.options.input, &self.options.output] {
            if let Some(placement) = self.placement(topic)? {
                replicas = replicas.max(placement.replicas);
                broker = Some(placement.a_broker);
            }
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

    /// Asks for ever smaller size limits, and last for none, until the broker accepts one.
    fn create_one(
        &self,
        admin: &AdminClient<Logging>,
        wanted: &Wanted<'a>,
        shape: &Shape,
    ) -> Step<Created<'a>> {
        let needed = self.options.decoder.limits.record_bytes.saturating_add(HEADROOM).min(i32::MAX as usize);
        let mut smaller = COMMON_CAPS.into_iter().filter(|cap| *cap < needed);
        let mut limit = Some(needed);
        loop {
            match request(admin, wanted, shape, limit)? {
                None | Some(Code::TopicAlreadyExists) => {
                    return Ok(Created { name: wanted.name, capped: limit != Some(needed) });
                }
                Some(Code::PolicyViolation | Code::InvalidConfig | Code::InvalidRequest)
                    if limit.is_some() =>
                {
                    limit = smaller.next();
                }
                Some(code) => {
                    return Err(Halt::fatal(format!(
                        "cannot create the topic {}: {code}; give docfold Create on it, or have it created",
                        wanted.name
                    )));
                }
            }
        }
    }
}

/// Returns the broker's objection, if it has one.
fn request(
    admin: &AdminClient<Logging>,
    wanted: &Wanted<'_>,
    shape: &Shape,
    max_message: Option<usize>,
) -> Step<Option<Code>> {
    let partitions = if wanted.aligned { shape.partitions } else { 1 };
    let mut topic = NewTopic::new(wanted.name, partitions, TopicReplication::Fixed(shape.replicas));
    for (key, value) in wanted.settings {
        topic = topic.set(key, value);
    }
    let max_message = max_message.map(|bytes| bytes.to_string());
    if let Some(bytes) = &max_message {
        topic = topic.set("max.message.bytes", bytes);
    }
    let options = admin_options().validate_only(shape.dry_run);
    let results = block_on(admin.create_topics([&topic], &options)).doing("create topics")?;
    Ok(results.into_iter().find_map(Result::err).map(|(_, code)| code))
}

pub(super) fn capped_warning(topic: &str) -> String {
    format!(
        "the broker caps max.message.bytes for the topic {topic} below max-record-size, so larger documents \
         become dead letters"
    )
}
