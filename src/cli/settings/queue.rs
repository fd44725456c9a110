//! The settings of one queue. The flags describe `default`, and each `[queues.NAME]` of the file another.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Args, ValueEnum};

use super::{duration, record_size};
use crate::adapters::jobs::ChangeJobs;
use crate::cli::Usage;
use crate::error::Result;
use crate::jobs::{Queue, Rate, Scheduler};
use crate::processors::{CommandProcessor, HttpProcessor};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum WhichChanges {
    /// Documents make no jobs
    Off,
    /// A new, changed or deleted text makes a job
    Text,
    /// So does a correction of dates alone
    TextAndDates,
    /// So does a change of Meta alone
    TextAndMeta,
    /// Changes of text, dates and Meta all do
    All,
}

#[derive(Args)]
#[command(next_help_heading = "Jobs")]
pub(crate) struct QueueSettings {
    /// The processor as a command: payload on standard input, result on standard output
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    /// The processor as an HTTP service, to which each payload is posted
    #[arg(long, value_name = "URL")]
    processor_url: Option<String>,
    /// A header for that service; other users can see a flag, so prefer the variable for a secret
    #[arg(long, value_name = "NAME: VALUE")]
    processor_header: Vec<String>,
    /// How many jobs run at once [default: one per core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// At most this many jobs start in a second, a minute or an hour over all nodes, such as 20/s
    #[arg(long, value_name = "RATE")]
    rate: Option<Rate>,
    /// Which changes of documents are queued for the processor
    #[arg(long, value_name = "WHICH", default_value = "off")]
    change_jobs: WhichChanges,
    /// The timeout of jobs that have none of their own
    #[arg(long, value_name = "TIME", value_parser = duration)]
    job_timeout: Option<Duration>,
    /// How long a finished job is kept
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = duration)]
    retention: Duration,
    /// How long a failed job is kept [default: --retention]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    failed_retention: Option<Duration>,
    /// A job fails once the processor has failed on it this often with a 5xx or exit status 75
    #[arg(long, value_name = "N", default_value = "8", value_parser = clap::value_parser!(u32).range(1..))]
    max_attempts: u32,
    /// A job fails at this many crashes
    #[arg(long, value_name = "N", default_value = "3", value_parser = clap::value_parser!(u32).range(1..))]
    max_crashes: u32,
    /// A job fails once the processor has been unavailable for it this often
    #[arg(long, value_name = "N", default_value = "1000", value_parser = clap::value_parser!(u32).range(1..))]
    max_unavailable: u32,
    /// Submissions are refused while this many jobs are queued
    #[arg(long, value_name = "N", default_value = "10000000", value_parser = clap::value_parser!(u64).range(1..))]
    max_queued_jobs: u64,
    /// The largest payload
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = record_size)]
    max_payload_size: usize,
    /// The largest result
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = record_size)]
    max_result_size: usize,
}

pub(crate) enum ConfiguredProcessor {
    Command(CommandProcessor),
    Service(HttpProcessor),
}

impl ConfiguredProcessor {
    pub async fn check(&self) -> Result<()> {
        match self {
            Self::Command(command) => command.check(),
            Self::Service(service) => service.check().await,
        }
    }
}

impl QueueSettings {
    pub async fn processor(&self) -> Result<Option<ConfiguredProcessor>, Usage> {
        match (self.command.split_first(), &self.processor_url) {
            (Some(_), Some(_)) => Err(Usage("give a command or --processor-url, not both".into())),
            (Some((program, arguments)), None) => {
                Ok(Some(ConfiguredProcessor::Command(CommandProcessor::new(program).args(arguments))))
            }
            (None, Some(url)) => self.service(url).await.map(ConfiguredProcessor::Service).map(Some),
            (None, None) => Ok(None),
        }
    }

    async fn service(&self, url: &str) -> Result<HttpProcessor, Usage> {
        let usage = |error: crate::Error| Usage(error.to_string());
        let mut service = HttpProcessor::new(url).await.map_err(usage)?;
        for header in &self.processor_header {
            // Not left to clap, whose message would quote what may be a secret.
            let (name, value) =
                header.split_once(':').ok_or_else(|| Usage("--processor-header takes NAME: VALUE".into()))?;
            service = service.header(name.trim(), value.trim()).map_err(usage)?;
        }
        Ok(service)
    }

    pub fn queue(&self, processor: Option<ConfiguredProcessor>) -> Queue {
        let threads = self
            .threads
            .map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), usize::from);
        let mut builder = Queue::new()
            .retention(self.retention)
            .max_attempts(self.max_attempts)
            .max_crashes(self.max_crashes)
            .max_unavailable(self.max_unavailable)
            .max_queued(self.max_queued_jobs)
            .max_payload_bytes(self.max_payload_size)
            .max_result_bytes(self.max_result_size);
        if let Some(retention) = self.failed_retention {
            builder = builder.failed_retention(retention);
        }
        if let Some(rate) = self.rate {
            builder = builder.rate(rate);
        }
        if let Some(timeout) = self.job_timeout {
            builder = builder.default_timeout(timeout);
        }
        match processor {
            Some(ConfiguredProcessor::Command(command)) => builder.processor(command, threads),
            Some(ConfiguredProcessor::Service(service)) => builder.processor(service, threads),
            None => builder,
        }
    }

    pub fn wants_changes(&self) -> bool {
        self.change_jobs != WhichChanges::Off
    }

    /// `None` if documents make no jobs in `queue`.
    pub fn change_jobs(&self, queue: Scheduler) -> Option<ChangeJobs> {
        let jobs = ChangeJobs::new(queue);
        match self.change_jobs {
            WhichChanges::Off => None,
            WhichChanges::Text => Some(jobs),
            WhichChanges::TextAndDates => Some(jobs.dates(true)),
            WhichChanges::TextAndMeta => Some(jobs.meta(true)),
            WhichChanges::All => Some(jobs.dates(true).meta(true)),
        }
    }
}
