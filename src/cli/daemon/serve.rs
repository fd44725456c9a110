//! The options of `docfold serve`, and `docfold check`, which tests them.

use std::fmt::Display;
use std::io::Write;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use clap::{ArgAction, Args};

use crate::cli::settings::access::AccessSettings;
use crate::cli::settings::jobs::{ConfiguredQueue, JobSettings, JobStorageSettings};
use crate::cli::settings::kafka::KafkaSettings;
use crate::cli::settings::{RecordSettings, StorageSettings, duration};
use crate::cli::{Ending, Usage};
use crate::codec::Format;
use crate::http::middleware::tokens::Tokens;
use crate::kafka::{Finding, KafkaOptions, ResultTopicOptions};
use crate::support::runtime::blocking;
use crate::{kafka, storage};

#[derive(Args)]
#[command(after_help = "\
Examples:
  docfold serve
  docfold serve --threads 4 -- sha256sum
  docfold serve --brokers localhost:9092 --input-topic updates --output-topic documents \\
      --change-jobs text --processor-url http://localhost:8000/embed")]
pub(crate) struct Serve {
    #[command(flatten)]
    pub daemon: DaemonSettings,
    #[command(flatten)]
    pub access: AccessSettings,
    #[command(flatten)]
    pub jobs: JobSettings,
    #[command(flatten)]
    pub job_storage: JobStorageSettings,
    #[command(flatten)]
    kafka: KafkaSettings,
    /// Send each job's end, with its result, to this topic
    #[arg(long, value_name = "TOPIC", help_heading = "Kafka")]
    result_topic: Option<String>,
    #[command(flatten)]
    pub storage: StorageSettings,
    #[command(flatten)]
    pub records: RecordSettings,
}

#[derive(Args)]
#[command(next_help_heading = "Daemon")]
pub(crate) struct DaemonSettings {
    /// The address of the API and the dashboard
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7070", value_parser = address)]
    listen: SocketAddr,
    /// Listen beyond loopback without a token
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    allow_unauthenticated: bool,
    /// A host name by which clients may call a daemon that has no token
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub allow_host: Vec<String>,
    /// Where other Kafka instances reach this one, and redirect lookups to [default: from --listen]
    #[arg(long, value_name = "URL")]
    advertised_url: Option<reqwest::Url>,
    /// How long a stop may take
    #[arg(long, value_name = "TIME", default_value = "25s", value_parser = duration)]
    pub shutdown_timeout: Duration,
    /// /healthz fails once a step of the work has been stuck for this long
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = duration)]
    pub stall_timeout: Duration,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "give an address and a port, such as 127.0.0.1:7070".into())
}

impl DaemonSettings {
    pub fn bind(&self) -> anyhow::Result<TcpListener> {
        const BACKLOG: i32 = 4096;
        let listener =
            TcpListener::bind(self.listen).with_context(|| format!("cannot listen on {}", self.listen))?;
        rustix::net::listen(&listener, BACKLOG)?;
        Ok(listener)
    }

    /// The URL at which others reach a daemon that is bound to `address`.
    pub fn advertised_url(&self, address: SocketAddr) -> anyhow::Result<reqwest::Url> {
        let own = match address.ip().is_unspecified() {
            true => {
                format!("http://{}:{}", rustix::system::uname().nodename().to_string_lossy(), address.port())
            }
            false => format!("http://{address}"),
        };
        self.advertised_url.clone().map_or_else(|| own.parse().context("give an --advertised-url"), Ok)
    }
}

/// What the options of `serve` configure.
pub(crate) struct Configured<'a> {
    pub tokens: Option<Tokens>,
    pub kafka: Option<KafkaOptions>,
    pub result_topic: Option<ResultTopicOptions>,
    /// There are none if this daemon neither runs jobs nor shares them with others.
    pub queues: Vec<ConfiguredQueue<'a>>,
}

impl Serve {
    pub fn data(&self) -> &Path {
        self.storage.data.as_deref().unwrap_or(Path::new("docfold-data"))
    }

    /// Checks how the options go together, and returns what they configure.
    pub async fn validate(&self) -> Result<Configured<'_>, Usage> {
        let DaemonSettings { listen, allow_unauthenticated, .. } = &self.daemon;
        let tokens = self.access.load()?;
        if !listen.ip().is_loopback() && tokens.is_none() && !allow_unauthenticated {
            return Err(Usage(format!(
                "other machines can reach {listen}: set DOCFOLD_TOKEN, or give --token-file or --allow-unauthenticated"
            )));
        }
        let mut queues = self.jobs.configure(self.job_storage.is_shared()).await?;
        if !self.job_storage.is_shared() && !queues.iter().any(|queue| queue.has_processor) {
            queues.clear();
        }
        let result_topic =
            self.result_topic.as_ref().map(|topic| self.kafka.result_topic(topic)).transpose()?;
        if result_topic.is_some() && queues.is_empty() {
            return Err(Usage("--result-topic needs jobs: give a processor or --jobs-database".into()));
        }
        let (decoder, mut kafka) = (self.records.decoder(Format::Json)?, None);
        // Brokers may be given for the result topic alone.
        if result_topic.is_none() || self.kafka.names_a_topic() {
            kafka = self.kafka.options(decoder, true)?;
        }
        Ok(Configured { tokens, kafka, result_topic, queues })
    }

    pub async fn check(self) -> anyhow::Result<Ending> {
        let Configured { kafka, result_topic, queues, .. } = self.validate().await?;
        let mut report = Report::default();
        report.add(self.daemon.bind(), format!("the address {} is free", self.daemon.listen));
        let inspected = storage::inspect(self.data(), kafka.is_some(), self.storage.min_free_disk);
        report.add(inspected, format!("the data directory {} is usable", self.data().display()));
        if let Some(options) = kafka {
            let findings = blocking(move || kafka::check(&options)).await;
            for finding in findings.unwrap_or_else(|error| vec![Finding::Failure(error.to_string())]) {
                report.print(finding);
            }
        }
        if let Some(checked) = self.job_storage.check().await {
            report.add(checked, "the jobs database answers, and takes writes".into());
        }
        if let Some(topic) = result_topic {
            report.add(topic.ensure_topic(true).await, "the result topic exists, or can be created".into());
        }
        for ConfiguredQueue { name, processor, .. } in &queues {
            let Some(processor) = processor else { continue };
            let about = if name.is_default() { String::new() } else { format!("the queue {name}: ") };
            let checked = processor.check().await.map_err(|error| format!("{about}{error}"));
            report.add(checked, format!("{about}the processor is there"));
        }
        if queues.iter().all(|queue| queue.processor.is_none()) {
            report.print(Finding::Fine("there is no processor, so this daemon runs no jobs".into()));
        }
        anyhow::ensure!(report.failures == 0, "{} of the checks failed", report.failures);
        Ok(Ending::Done)
    }
}

/// Prints a line for each finding as it comes.
#[derive(Default)]
struct Report {
    failures: usize,
}

impl Report {
    fn add<T>(&mut self, result: Result<T, impl Display>, if_fine: String) {
        match result {
            Ok(_) => self.print(Finding::Fine(if_fine)),
            Err(error) => self.print(Finding::Failure(format!("{error:#}"))),
        }
    }

    fn print(&mut self, finding: Finding) {
        let (mark, line) = match finding {
            Finding::Fine(line) => ("ok  ", line),
            Finding::Risk(line) => ("WARN", line),
            Finding::Failure(line) => {
                self.failures += 1;
                ("FAIL", line)
            }
        };
        let _ = writeln!(std::io::stdout(), "{mark} {line}");
    }
}
