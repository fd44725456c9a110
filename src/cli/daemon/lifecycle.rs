//! `docfold serve`: the order in which the parts start, and the order in which they drain.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;

use super::serve::{Configured, Serve};
use super::server;
use crate::cli::Ending;
use crate::cli::settings::access::AccessSettings;
use crate::cli::settings::jobs;
use crate::cli::settings::jobs::ConfiguredQueue;
use crate::cli::settings::queue::ConfiguredProcessor;
use crate::cli::terminal::signals::Signals;
use crate::codec::Format;
use crate::documents::Documents;
use crate::http::middleware::tokens::{Grant, Tokens};
use crate::http::{Api, ApiBuilder};
use crate::jobs::Scheduler;
use crate::kafka::{Kafka, ResultTopic};
use crate::support::error::Error;

const HEALTH_INTERVAL: Duration = Duration::from_millis(500);
/// Of a stop's time, what is kept back for handing jobs back and closing the stores.
const CLOSING: Duration = Duration::from_secs(2);

struct Daemon {
    api: Api,
    documents: Documents,
    kafka: Option<Kafka>,
    scheduler: Option<Scheduler>,
}

pub(crate) async fn run(options: Serve) -> anyhow::Result<Ending> {
    let mut signals = Signals::listen()?;
    let hangups = signal(SignalKind::hangup())?;
    #[cfg(target_os = "linux")]
    actix_rt::spawn(reap_orphans());
    let (daemon, listener) = tokio::select! {
        started = Daemon::start(&options, hangups) => started?,
        () = signals.wait() => return Ok(Ending::Done),
    };
    let address = listener.local_addr()?;
    let server = server::start(daemon.api.clone(), listener)?;
    let handle = server.handle();
    actix_rt::spawn(server);
    tracing::info!("listening on http://{address}");

    let failure = tokio::select! {
        () = signals.wait() => Ok(()),
        error = daemon.failure() => Err(error),
    };
    tracing::info!("stopping");
    let limit = options.daemon.shutdown_timeout;
    let stop = async {
        let drained = daemon.drain(limit).await;
        handle.stop(true).await;
        drained.and(daemon.documents.close().await.map_err(Into::into))
    };
    let stopped = timeout(limit.max(CLOSING), stop).await.context("the stop ran past shutdown-timeout");
    failure?;
    stopped??;
    let nulls = daemon.kafka.map(|kafka| format!(", null {}", kafka.report().nulls)).unwrap_or_default();
    tracing::info!("stopped: {}{nulls}", daemon.documents.summary());
    Ok(Ending::Done)
}

impl Daemon {
    /// The address comes first, as the likeliest to be refused. Jobs come before the documents that feed them.
    async fn start(options: &Serve, hangups: Signal) -> anyhow::Result<(Self, TcpListener)> {
        let Configured { tokens, kafka, result_topic, queues } = options.validate().await?;
        let listener = options.daemon.bind()?;
        let url = options.daemon.advertised_url(listener.local_addr()?)?;
        let mut api = api_settings(options, &url)?;
        if let Some(tokens) = &tokens {
            api = api.tokens(tokens.clone());
        }
        actix_rt::spawn(reload_tokens(hangups, options.access.clone(), tokens.clone()));

        let default_is_closed =
            !options.job_storage.is_shared() && queues.first().is_some_and(|default| !default.has_processor);
        if default_is_closed {
            api = api.close_default_queue();
        }
        let scheduler = start_scheduler(options, queues).await?;
        let mut change_jobs = None;
        if let Some(scheduler) = &scheduler {
            api = api.scheduler(scheduler.clone());
            change_jobs = Some(options.jobs.change_jobs(scheduler, default_is_closed)?);
            if let Some(topic) = result_topic {
                api = api.result_topic(ResultTopic::start(topic, scheduler)?);
            }
        }

        let builder = options.storage.documents(options.records.limits()?);
        let Some(mut kafka) = kafka else {
            let documents = builder.open(options.data()).await?;
            if let Some(change_jobs) = change_jobs {
                change_jobs.follow(&documents).await?;
                api = api.change_jobs(change_jobs);
            }
            let api = api.documents(documents.clone()).build();
            return Ok((Self { api, documents, kafka: None, scheduler }, listener));
        };
        if let Some(change_jobs) = change_jobs {
            kafka = kafka.change_jobs(change_jobs);
        }
        if let Some(tokens) = tokens {
            kafka = kafka.peer_tokens(move || tokens.with(Grant::Everything));
        }
        let kafka = Kafka::start(kafka.advertised_url(url), builder, options.data()).await?;
        let api = api.kafka(kafka.clone()).build();
        Ok((Self { api, documents: kafka.documents().clone(), kafka: Some(kafka), scheduler }, listener))
    }

    /// Waits for a failure that only a restart can cure.
    async fn failure(&self) -> Error {
        let embedded = async {
            loop {
                tokio::time::sleep(HEALTH_INTERVAL).await;
                let jobs = match self.scheduler.as_ref().filter(|scheduler| !scheduler.is_shared()) {
                    Some(scheduler) => scheduler.health().await,
                    None => Ok(()),
                };
                if let (Err(error @ Error::Storage(_)), _) | (_, Err(error @ Error::Storage(_))) =
                    (jobs, self.documents.health())
                {
                    return error;
                }
            }
        };
        let Some(kafka) = &self.kafka else { return embedded.await };
        tokio::select! {
            error = embedded => error,
            stopped = kafka.stopped() => stopped.err().unwrap_or(Error::Stopping),
        }
    }

    /// Input stops before jobs do, because its last transaction may queue some. Reads are served to the end.
    async fn drain(&self, limit: Duration) -> anyhow::Result<()> {
        let started = Instant::now();
        self.api.begin_shutdown();
        let mut result = Ok(());
        if let Some(kafka) = &self.kafka {
            let patience = if self.scheduler.is_some() { limit / 2 } else { limit };
            let stopped = timeout(patience, kafka.stop())
                .await
                .context("Kafka did not answer in time; nothing is lost");
            result = stopped.and_then(|stopped| Ok(stopped?));
        }
        if let Some(scheduler) = &self.scheduler {
            let handed_back = scheduler.drain(limit.saturating_sub(started.elapsed() + CLOSING)).await?;
            if handed_back > 0 {
                tracing::warn!(handed_back, "{handed_back} running jobs were stopped, and are queued again");
            }
        }
        result
    }
}

async fn reload_tokens(mut hangups: Signal, access: AccessSettings, tokens: Option<Tokens>) {
    while hangups.recv().await.is_some() {
        tracing::info!("SIGHUP: any token files are read again; other settings need a restart");
        if let Some(tokens) = &tokens {
            access.reload(tokens);
        }
    }
}

fn api_settings(options: &Serve, advertised: &reqwest::Url) -> anyhow::Result<ApiBuilder> {
    let mut api = Api::builder().data_directory(options.data()).stall_timeout(options.daemon.stall_timeout);
    for host in options.daemon.allow_host.iter().map(String::as_str).chain(advertised.host_str()) {
        api = api.allow_host(host);
    }
    Ok(api.decoder(options.records.decoder(Format::Json)?))
}

async fn start_scheduler(
    options: &Serve,
    queues: Vec<ConfiguredQueue<'_>>,
) -> anyhow::Result<Option<Scheduler>> {
    if queues.is_empty() {
        return Ok(None);
    }
    for queue in &queues {
        if let Some(ConfiguredProcessor::Command(command) | ConfiguredProcessor::Worker(command)) =
            &queue.processor
            && let Err(error) = command.check()
        {
            tracing::warn!(queue = %queue.name, %error, "jobs will wait for the processor");
        }
    }
    let storage = options.job_storage.open(&options.storage, options.data()).await?;
    Ok(Some(jobs::scheduler(queues).start(storage).await?))
}

/// As process 1, as in a container, the daemon inherits every orphan, and must collect those that end.
///
/// Orphans become children of the main thread, which calls this. The commands of jobs are children of
/// the workers' threads, which wait for them, and `__WNOTHREAD` leaves those alone.
#[cfg(target_os = "linux")]
async fn reap_orphans() {
    use rustix::process::{WaitId, WaitIdOptions, waitid};

    let this_thread_only = WaitIdOptions::from_bits_retain(libc::__WNOTHREAD.cast_unsigned());
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | this_thread_only;
    loop {
        while let Ok(Some(_)) = waitid(WaitId::All, options) {}
        tokio::time::sleep(HEALTH_INTERVAL).await;
    }
}
