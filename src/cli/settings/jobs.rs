//! The settings of the job half as a whole: its queues, and its storage.

use std::path::Path;
use std::time::Duration;

use clap::Args;

use super::queue::{ConfiguredProcessor, QueueSettings};
use super::{StorageSettings, duration};
use crate::cli::Usage;
use crate::jobs::{BackendStorage, JobBackend, PostgresJobs, Scheduler, SchedulerBuilder, SledJobs};
use crate::model::QueueName;
use crate::service::change_jobs::ChangeJobs;
use crate::support::error::{Result, excerpt};

/// The `[queues.NAME]` tables of the file.
pub(crate) type NamedQueues = Vec<(QueueName, QueueSettings)>;

#[derive(Args)]
pub(crate) struct JobSettings {
    #[command(flatten)]
    default: QueueSettings,
    #[arg(skip)]
    pub named: NamedQueues,
    /// Run only the jobs of these queues on this node [default: all that have a processor]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = "Jobs")]
    queues: Vec<String>,
}

/// A queue whose settings have been checked.
pub(crate) struct ConfiguredQueue<'a> {
    pub name: QueueName,
    settings: &'a QueueSettings,
    pub has_processor: bool,
    /// The processor, if this node is to run the queue's jobs.
    pub processor: Option<ConfiguredProcessor>,
}

impl JobSettings {
    fn all(&self) -> impl Iterator<Item = (QueueName, &QueueSettings)> {
        let named = self.named.iter().map(|(name, settings)| (name.clone(), settings));
        std::iter::once((QueueName::default(), &self.default)).chain(named)
    }

    /// Every queue, `default` first. Without a shared storage, no other node can run a queue's jobs.
    pub async fn configure(&self, is_shared: bool) -> Result<Vec<ConfiguredQueue<'_>>, Usage> {
        let chosen: Vec<&str> =
            self.queues.iter().map(|name| name.trim()).filter(|name| !name.is_empty()).collect();
        let known: Vec<String> = self.all().map(|(name, _)| name.to_string()).collect();
        if let Some(unknown) = chosen.iter().find(|name| !known.iter().any(|known| known == *name)) {
            return Err(Usage(format!(
                "there is no queue {}; the queues are {}",
                excerpt(unknown),
                known.join(", ")
            )));
        }
        let mut queues = Vec::new();
        for (name, settings) in self.all() {
            let about = if name.is_default() { String::new() } else { format!("the queue {name}: ") };
            let processor =
                settings.processor().await.map_err(|Usage(reason)| Usage(format!("{about}{reason}")))?;
            let (has_processor, is_chosen) = (processor.is_some(), chosen.contains(&name.as_str()));
            if !has_processor && name.is_default() && settings.wants_changes() && !is_shared {
                return Err(Usage(
                    "--change-jobs needs a processor: give `-- COMMAND`, --processor-url or --index-url"
                        .into(),
                ));
            }
            if !has_processor && (is_chosen || !(name.is_default() || is_shared)) {
                return Err(Usage(format!(
                    "the queue {name} needs a processor: give it a command, a processor-url or an index-url"
                )));
            }
            let processor = processor.filter(|_| is_chosen || chosen.is_empty());
            queues.push(ConfiguredQueue { name, settings, has_processor, processor });
        }
        Ok(queues)
    }

    /// How each queue is fed and healed.
    pub fn change_jobs(&self, scheduler: &Scheduler, default_is_closed: bool) -> Result<ChangeJobs> {
        let mut feeds = Vec::new();
        for (name, settings) in self.all() {
            feeds.extend(settings.change_jobs(scheduler.in_queue(name.as_str())?));
        }
        let fed = feeds.into_iter().reduce(ChangeJobs::and);
        let mut jobs = fed.unwrap_or_else(|| ChangeJobs::without_updates(scheduler, default_is_closed));
        for (name, _) in self.all().filter(|(_, settings)| !settings.heals()) {
            jobs = jobs.without_healing_in(name.as_str());
        }
        Ok(jobs)
    }
}

pub(crate) fn scheduler(queues: Vec<ConfiguredQueue<'_>>) -> SchedulerBuilder {
    let mut builder = Scheduler::builder();
    for ConfiguredQueue { name, settings, processor, .. } in queues {
        builder = builder.with_queue(name.as_str(), settings.queue(processor));
    }
    builder
}

#[derive(Args)]
#[command(next_help_heading = "Job storage")]
pub(crate) struct JobStorageSettings {
    /// Keep jobs in PostgreSQL, shared with other nodes; for a URL with a password, prefer the variable
    #[arg(long, value_name = "URL")]
    jobs_database: Option<String>,
    /// The time within which a dead node's jobs start elsewhere
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    job_lease: Duration,
}

impl JobStorageSettings {
    pub fn is_shared(&self) -> bool {
        self.jobs_database.is_some()
    }

    pub async fn open(&self, storage: &StorageSettings, data: &Path) -> Result<JobBackend> {
        Ok(match &self.jobs_database {
            Some(url) => PostgresJobs::builder().lease(self.job_lease).connect(url).await?.backend().clone(),
            None => {
                let builder = SledJobs::builder()
                    .min_free_disk(storage.min_free_disk)
                    .erase_within(storage.erase_within);
                builder.open(data).await?.backend().clone()
            }
        })
    }

    /// `None` if there is no database to check.
    pub async fn check(&self) -> Option<Result<()>> {
        Some(PostgresJobs::builder().lease(self.job_lease).check(self.jobs_database.as_ref()?).await)
    }
}
