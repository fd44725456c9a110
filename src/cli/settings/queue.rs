//! The settings of one queue. The flags describe `default`, and each `[queues.NAME]` of the file another.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Args, ValueEnum};

use super::{duration, record_size};
use crate::cli::Usage;
use crate::jobs::processors::{CommandProcessor, HttpProcessor, IndexProcessor, WorkerProcessor};
use crate::jobs::{Queue, Rate, Scheduler};
use crate::service::change_jobs::ChangeJobs;
use crate::support::error::Result;

const INDEX_BATCH: usize = 500;
/// More calls at once only make an index answer 429.
const INDEX_THREADS: usize = 4;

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

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(Args)]
#[command(next_help_heading = "Jobs")]
pub(crate) struct QueueSettings {
    /// The processor as a command: payload on standard input, result on standard output
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    /// Start the command once for each thread, and give it a batch on each line of its input
    #[arg(long)]
    worker: bool,
    /// The processor as an HTTP service, to which each payload is posted
    #[arg(long, value_name = "URL")]
    processor_url: Option<String>,
    /// The processor as an Elasticsearch or OpenSearch index, such as http://localhost:9200/pages
    #[arg(long, value_name = "URL")]
    index_url: Option<String>,
    /// A header for that service or index; other users can see a flag, so prefer the variable for a secret
    #[arg(long, value_name = "NAME: VALUE")]
    processor_header: Vec<String>,
    /// How long a service, an index or a worker may say nothing about a job that has no timeout, before the attempt fails
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    processor_silence: Duration,
    /// The most jobs in one call of the processor, which then gets them as JSON [default: 1, or 500 for an index]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    batch_size: Option<u16>,
    /// The most bytes of payloads in one batch
    #[arg(long, value_name = "SIZE", default_value = "8MiB", value_parser = record_size)]
    batch_bytes: usize,
    /// How long a job may wait for its batch to fill
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = duration)]
    batch_wait: Duration,
    /// How many calls of the processor run at once [default: one per core, and up to 4 for an index]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// At most this many jobs start in a second, a minute or an hour over all nodes, such as 20/s
    #[arg(long, value_name = "RATE")]
    rate: Option<Rate>,
    /// Which changes of documents are queued for the processor [default: off, or all for an index]
    #[arg(long, value_name = "WHICH")]
    change_jobs: Option<WhichChanges>,
    /// Whether a page whose change job has failed gets a new one later
    #[arg(long, value_name = "SWITCH", default_value = "on")]
    heal: Switch,

    /// The timeout of jobs that have none of their own
    #[arg(long, value_name = "TIME", value_parser = duration)]
    job_timeout: Option<Duration>,
    /// How long a finished job is kept
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = duration)]
    retention: Duration,
    /// How long a failed job is kept [default: --retention]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    failed_retention: Option<Duration>,
    /// A job fails once the processor has failed on it this often with a 5xx or exit status 75 [default: 8, while other jobs succeed]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_attempts: Option<u32>,
    /// A job fails at this many crashes
    #[arg(long, value_name = "N", default_value = "3", value_parser = clap::value_parser!(u32).range(1..))]
    max_crashes: u32,
    /// A job fails once the processor has been unavailable for it this often
    #[arg(long, value_name = "N", default_value = "1500", value_parser = clap::value_parser!(u32).range(1..))]
    max_unavailable: u32,
    /// While this many jobs are queued, submissions are refused and changed pages wait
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
    Worker(CommandProcessor),
    Service(HttpProcessor),
    Index(IndexProcessor),
}

impl ConfiguredProcessor {
    pub async fn check(&self) -> Result<()> {
        match self {
            Self::Command(command) | Self::Worker(command) => command.check(),
            Self::Index(index) => index.check().await,
            Self::Service(service) => service.check().await,
        }
    }
}

fn usage(error: crate::Error) -> Usage {
    Usage(error.to_string())
}

impl QueueSettings {
    pub async fn processor(&self) -> Result<Option<ConfiguredProcessor>, Usage> {
        if self.processor_silence.is_zero() {
            return Err(Usage("--processor-silence must be above zero".into()));
        }
        let command = self
            .command
            .split_first()
            .map(|(program, arguments)| CommandProcessor::new(program).args(arguments));
        let processor = match (command, &self.processor_url, &self.index_url) {
            (Some(command), None, None) if self.worker => ConfiguredProcessor::Worker(command),
            (Some(command), None, None) => ConfiguredProcessor::Command(command),
            (None, _, _) if self.worker => return Err(Usage("--worker needs `-- COMMAND`".into())),
            (None, Some(url), None) => ConfiguredProcessor::Service(self.service(url).await?),
            (None, None, Some(url)) => {
                ConfiguredProcessor::Index(IndexProcessor::new(self.service(url).await?).map_err(usage)?)
            }
            (None, None, None) => return Ok(None),
            _ => return Err(Usage("give only one of a command, --processor-url and --index-url".into())),
        };
        Ok(Some(processor))
    }

    async fn service(&self, url: &str) -> Result<HttpProcessor, Usage> {
        let mut service = HttpProcessor::new(url).await.map_err(usage)?.silence(self.processor_silence);
        for header in &self.processor_header {
            // Not left to clap, whose message would quote what may be a secret.
            let (name, value) =
                header.split_once(':').ok_or_else(|| Usage("--processor-header takes NAME: VALUE".into()))?;
            service = service.header(name.trim(), value.trim()).map_err(usage)?;
        }
        Ok(service)
    }

    pub fn queue(&self, processor: Option<ConfiguredProcessor>) -> Queue {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (threads, batch_size) = match self.index_url {
            Some(_) => (cores.min(INDEX_THREADS), INDEX_BATCH),
            None => (cores, 1),
        };
        let (threads, batch_size) =
            (self.threads.map_or(threads, usize::from), self.batch_size.map_or(batch_size, usize::from));
        let mut builder = Queue::new()
            .batch_size(batch_size)
            .batch_bytes(self.batch_bytes)
            .batch_wait(self.batch_wait)
            .retention(self.retention)
            .max_crashes(self.max_crashes)
            .max_unavailable(self.max_unavailable)
            .max_queued(self.max_queued_jobs)
            .max_payload_bytes(self.max_payload_size)
            .max_result_bytes(self.max_result_size);
        if let Some(attempts) = self.max_attempts {
            builder = builder.max_attempts(attempts);
        }
        if let Some(retention) = self.failed_retention {
            builder = builder.failed_retention(retention);
        }
        if let Some(rate) = self.rate {
            builder = builder.rate(rate);
        }
        if let Some(timeout) = self.job_timeout {
            builder = builder.default_timeout(timeout);
        }
        let Some(processor) = processor else { return builder };
        match processor {
            ConfiguredProcessor::Command(command) if batch_size == 1 => builder.processor(command, threads),
            ConfiguredProcessor::Service(service) if batch_size == 1 => builder.processor(service, threads),
            ConfiguredProcessor::Command(command) => builder.batch_processor(command, threads),
            ConfiguredProcessor::Service(service) => builder.batch_processor(service, threads),
            ConfiguredProcessor::Index(index) => builder.batch_processor(index, threads),
            ConfiguredProcessor::Worker(command) => builder
                .batch_processor(WorkerProcessor::new(command).silence(self.processor_silence), threads),
        }
    }

    pub fn heals(&self) -> bool {
        self.heal == Switch::On
    }

    fn which_changes(&self) -> WhichChanges {
        self.change_jobs.unwrap_or(if self.index_url.is_some() {
            WhichChanges::All
        } else {
            WhichChanges::Off
        })
    }

    pub fn wants_changes(&self) -> bool {
        self.which_changes() != WhichChanges::Off
    }

    /// `None` if documents make no jobs in `queue`.
    pub fn change_jobs(&self, queue: Scheduler) -> Option<ChangeJobs> {
        let jobs = ChangeJobs::new(queue);
        match self.which_changes() {
            WhichChanges::Off => None,
            WhichChanges::Text => Some(jobs),
            WhichChanges::TextAndDates => Some(jobs.dates(true)),
            WhichChanges::TextAndMeta => Some(jobs.meta(true)),
            WhichChanges::All => Some(jobs.dates(true).meta(true)),
        }
    }
}
