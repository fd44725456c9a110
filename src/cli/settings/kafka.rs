//! The settings of a Kafka deployment.

use std::time::Duration;

use clap::{ArgAction, Args, ValueEnum};

use super::layers::INHERITED_PROPERTIES;
use super::{duration, for_format};
use crate::cli::Usage;
use crate::codec::{Decoder, Format};
use crate::kafka::{ExpiredInput, KafkaOptions, ResultTopicOptions};

#[derive(Clone, Copy, ValueEnum)]
enum OnExpiry {
    Stop,
    Skip,
}

#[derive(Args)]
#[command(next_help_heading = "Kafka")]
pub(crate) struct KafkaSettings {
    /// Bootstrap brokers, with commas between them
    #[arg(long, value_name = "LIST")]
    brokers: Option<String>,
    /// The topic of updates
    #[arg(long, value_name = "TOPIC")]
    input_topic: Option<String>,
    /// The compacted topic of folded documents
    #[arg(long, value_name = "TOPIC")]
    output_topic: Option<String>,
    /// The consumer group that all instances share [default: docfold-OUTPUT]
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// The format of both topics: protobuf or json
    #[arg(long, value_name = "FORMAT", default_value = "protobuf")]
    kafka_format: Format,
    /// Frame each output for a schema registry, with this schema's id
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(0..=i64::from(i32::MAX)))]
    output_schema_id: Option<u32>,
    /// A compacted topic for state, if the output topic cannot be compacted
    #[arg(long, value_name = "TOPIC")]
    state_topic: Option<String>,
    /// Where instances pass records to each other [default: OUTPUT-routing]
    #[arg(long, value_name = "TOPIC")]
    routing_topic: Option<String>,
    /// Where rejected records go [default: OUTPUT-dead-letters]
    #[arg(long, value_name = "TOPIC")]
    dead_letter_topic: Option<String>,
    /// How often a transaction commits under load
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = duration)]
    commit_interval: Duration,
    /// How often the local cache is brought up to date on disk
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    checkpoint_interval: Duration,
    /// What to do about input that expired before it was read
    #[arg(long, value_name = "ACTION", default_value = "stop")]
    expired_input: OnExpiry,
    /// Go on from the group's offsets although the state would come from another topic than before
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    accept_new_changelog: bool,
    /// Also keep a copy of the partitions that other instances own, so that taking one over is quick
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    standby: bool,
    /// A librdkafka property; put secrets under [kafka] in the config file instead
    #[arg(long = "kafka", value_name = "KEY=VALUE")]
    properties: Vec<String>,
    /// The properties from the file and the variable, which those above override key by key
    #[arg(long, id = INHERITED_PROPERTIES, hide = true)]
    inherited_properties: Vec<String>,
}

impl KafkaSettings {
    /// `None` without --brokers. Only a command that `consumes` needs an input topic.
    pub fn options(&self, decoder: Decoder, consumes: bool) -> Result<Option<KafkaOptions>, Usage> {
        let (brokers, input, output) = match (&self.brokers, &self.input_topic, &self.output_topic) {
            (Some(brokers), input, Some(output)) if input.is_some() || !consumes => (brokers, input, output),
            (None, None, None) => return Ok(None),
            _ => {
                return Err(Usage("Kafka needs --brokers, --input-topic and --output-topic together".into()));
            }
        };
        let decoder = if consumes {
            for_format(decoder, self.kafka_format)?
        } else {
            decoder.format(self.kafka_format)
        };
        let mut options = KafkaOptions::with_topics(brokers.clone(), input.clone(), output.clone())
            .decoder(decoder)
            .commit_interval(self.commit_interval)
            .checkpoint_interval(self.checkpoint_interval)
            .accept_new_changelog(self.accept_new_changelog)
            .standby(self.standby)
            .expired_input(match self.expired_input {
                OnExpiry::Stop => ExpiredInput::Stop,
                OnExpiry::Skip => ExpiredInput::Skip,
            });
        if let Some(group) = &self.group {
            options = options.group(group);
        }
        if let Some(id) = self.output_schema_id {
            options = options.output_schema_id(id);
        }
        if let Some(topic) = &self.state_topic {
            options = options.state_topic(topic);
        }
        if let Some(topic) = &self.routing_topic {
            options = options.routing_topic(topic);
        }
        if let Some(topic) = &self.dead_letter_topic {
            options = options.dead_letter_topic(topic);
        }
        for (key, value) in self.properties()? {
            options = options.set(key, value);
        }
        Ok(Some(options))
    }

    /// Whether any topic of the documents is named.
    pub fn names_a_topic(&self) -> bool {
        self.input_topic.is_some() || self.output_topic.is_some()
    }

    pub fn names_the_input(&self) -> bool {
        self.input_topic.is_some()
    }

    pub fn result_topic(&self, topic: &str) -> Result<ResultTopicOptions, Usage> {
        let brokers = self.brokers.as_ref().ok_or_else(|| Usage("--result-topic needs --brokers".into()))?;
        let of_output = |suffix| self.output_topic.as_ref().map(|output| format!("{output}-{suffix}"));
        let routing = self.routing_topic.clone().or_else(|| of_output("routing"));
        let dead_letters = self.dead_letter_topic.clone().or_else(|| of_output("dead-letters"));
        let taken = [&self.input_topic, &self.output_topic, &self.state_topic, &routing, &dead_letters];
        if taken.into_iter().flatten().any(|taken| taken == topic) {
            return Err(Usage(format!("the topic {topic} is given for two purposes")));
        }
        let mut options = ResultTopicOptions::new(brokers, topic);
        for (key, value) in self.properties()? {
            options = options.set(key, value);
        }
        Ok(options)
    }

    /// They are not left to clap, whose message would quote what may be a secret.
    fn properties(&self) -> Result<Vec<(&str, &str)>, Usage> {
        let pairs =
            self.inherited_properties.iter().chain(&self.properties).map(|property| property.split_once('='));
        pairs.collect::<Option<_>>().ok_or_else(|| Usage("--kafka takes KEY=VALUE".into()))
    }
}
