//! What to connect to, and how.

use std::sync::Arc;
use std::time::Duration;

use super::client::Connection;
use crate::codec::{Decoder, Format};
use crate::service::change_jobs::ChangeJobs;
use crate::support::error::{Error, Result};

/// What to do about input that the broker deleted before it was read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExpiredInput {
    /// Stop with an error that gives the size of the gap.
    #[default]
    Stop,
    /// Log the gap, and go on with the oldest record that is left.
    Skip,
}

/// Settings for [`Kafka`](super::Kafka). It is not `Debug`, because it may hold secrets.
#[derive(Clone)]
#[must_use]
pub struct KafkaOptions {
    pub(super) connection: Connection,
    /// An export, an import and a listing of dead letters work without one.
    pub(super) input: Option<String>,
    pub(super) output: String,
    pub(super) group: String,
    pub(super) state: Option<String>,
    pub(super) routing: String,
    pub(super) dead_letters: String,
    pub(super) decoder: Decoder,
    pub(super) output_schema_id: Option<u32>,
    pub(super) commit_interval: Duration,
    pub(super) checkpoint_interval: Duration,
    pub(super) expired_input: ExpiredInput,
    pub(super) accept_new_changelog: bool,
    pub(super) standby: bool,
    pub(super) advertised_url: Option<String>,
    pub(super) peer_tokens: Arc<dyn Fn() -> Vec<String> + Send + Sync>,
    pub(super) change_jobs: Option<ChangeJobs>,
}

impl KafkaOptions {
    /// Folds protobuf from `input_topic` to `output_topic`. `brokers` is a list with commas.
    pub fn new(
        brokers: impl Into<String>,
        input_topic: impl Into<String>,
        output_topic: impl Into<String>,
    ) -> Self {
        Self::with_topics(brokers.into(), Some(input_topic.into()), output_topic.into())
    }

    pub(crate) fn with_topics(brokers: String, input: Option<String>, output: String) -> Self {
        Self {
            connection: Connection::new(brokers),
            input,
            group: format!("docfold-{output}"),
            state: None,
            routing: format!("{output}-routing"),
            dead_letters: format!("{output}-dead-letters"),
            output,
            decoder: Decoder::new(Format::Protobuf),
            output_schema_id: None,
            commit_interval: Duration::from_millis(100),
            checkpoint_interval: Duration::from_secs(30),
            expired_input: ExpiredInput::Stop,
            accept_new_changelog: false,
            standby: false,
            advertised_url: None,
            peer_tokens: Arc::new(Vec::new),
            change_jobs: None,
        }
    }

    /// The consumer group, which all instances share. The default is `docfold-OUTPUT`.
    pub fn group(self, group: impl Into<String>) -> Self {
        Self { group: group.into(), ..self }
    }

    /// Keeps state in a compacted topic of its own, for an output topic that cannot be compacted.
    pub fn state_topic(self, topic: impl Into<String>) -> Self {
        Self { state: Some(topic.into()), ..self }
    }

    /// Where instances pass records to each other. The default is `OUTPUT-routing`.
    pub fn routing_topic(self, topic: impl Into<String>) -> Self {
        Self { routing: topic.into(), ..self }
    }

    /// Where rejected records go. The default is `OUTPUT-dead-letters`.
    pub fn dead_letter_topic(self, topic: impl Into<String>) -> Self {
        Self { dead_letters: topic.into(), ..self }
    }

    /// Reads the input. Output is written in the decoder's format.
    ///
    /// Limits that are set here and limits that are set on the `DocumentsBuilder` both hold.
    pub fn decoder(self, decoder: Decoder) -> Self {
        Self { decoder, ..self }
    }

    /// Frames each output as Confluent's serializers do, with the id of a schema that you have registered.
    /// By default outputs have no framing, even if the input has.
    pub fn output_schema_id(self, id: u32) -> Self {
        Self { output_schema_id: Some(id), ..self }
    }

    /// How often a transaction commits under load. The default is 100 ms.
    pub fn commit_interval(self, commit_interval: Duration) -> Self {
        Self { commit_interval, ..self }
    }

    /// How often the cache is brought up to date on disk, which bounds the replay after a crash.
    /// The default is 30 s.
    pub fn checkpoint_interval(self, checkpoint_interval: Duration) -> Self {
        Self { checkpoint_interval, ..self }
    }

    /// What to do about input that expired before it was read.
    pub fn expired_input(self, expired_input: ExpiredInput) -> Self {
        Self { expired_input, ..self }
    }

    /// Whether to go on from the group's offsets although they were reached with another changelog:
    /// another state topic, or another or a recreated output topic. By default that is refused,
    /// because every document that the new changelog lacks would be forgotten.
    pub fn accept_new_changelog(self, accept_new_changelog: bool) -> Self {
        Self { accept_new_changelog, ..self }
    }

    /// Whether to keep a copy of the partitions that other instances own, too. Taking one over is then
    /// quick, whatever its size. It costs the disk of all documents, and reading every output.
    pub fn standby(self, standby: bool) -> Self {
        Self { standby, ..self }
    }

    /// Sets a librdkafka property, in place of an earlier value under any of its names. One that would
    /// break the guarantee is refused at the start.
    pub fn set(mut self, property: impl Into<String>, value: impl Into<String>) -> Self {
        self.connection.set(property.into(), value.into());
        self
    }

    /// The other instances' bearer token, for the calls that a listing makes. Each of them is sent only a token
    /// that is derived from this one, and holds at its own advertised URL.
    pub fn peer_token(self, token: impl Into<String>) -> Self {
        let token = token.into();
        self.peer_tokens(move || vec![token.clone()])
    }

    /// Gives the tokens to try, in order, at the time of each call.
    pub(crate) fn peer_tokens(self, tokens: impl Fn() -> Vec<String> + Send + Sync + 'static) -> Self {
        Self { peer_tokens: Arc::new(tokens), ..self }
    }

    /// The base URL of this instance's HTTP routes. Other instances redirect lookups there, and call it
    /// for the Urls that this one owns.
    pub fn advertised_url(self, url: impl Into<String>) -> Self {
        Self { advertised_url: Some(url.into()), ..self }
    }

    /// Makes jobs from the committed changes. Several instances need a job storage that they share.
    pub fn change_jobs(self, change_jobs: ChangeJobs) -> Self {
        Self { change_jobs: Some(change_jobs), ..self }
    }

    pub(super) fn validate(&self) -> Result<()> {
        self.connection.validate()?;
        if self.commit_interval > self.connection.transaction_timeout() / 2 {
            return Err(Error::Invalid(
                "commit-interval must be at most half of the Kafka property transaction.timeout.ms".into(),
            ));
        }
        let topics = [&self.output, &self.routing, &self.dead_letters];
        let topics: Vec<_> = self.input.iter().chain(topics).chain(&self.state).collect();
        match topics.iter().enumerate().find(|(index, topic)| topics[..*index].contains(topic)) {
            Some((_, topic)) => Err(Error::Invalid(format!("the topic {topic} is given for two purposes"))),
            None => Ok(()),
        }
    }

    /// Only for the pipeline, and for tools that have asked for the input's partitions, which fails without one.
    pub(super) fn input(&self) -> &str {
        self.input.as_deref().expect("whatever uses the input has checked that it is named")
    }

    /// The compacted topic that state is restored from.
    pub(super) fn changelog(&self) -> &str {
        self.state.as_deref().unwrap_or(&self.output)
    }
}
