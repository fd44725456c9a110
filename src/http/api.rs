//! What the routes serve.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use actix_web::http::StatusCode;

use super::jobs::waiting::Waiters;
use super::middleware::body::Inbox;
use super::middleware::problem::{Answer, Problem};
use super::middleware::response::Outbox;
use super::middleware::tokens::{Grant, Tokens};
use super::operations::disk::DataDirectory;
use crate::codec::{Decoder, Format};
use crate::documents::Documents;
use crate::jobs::Scheduler;
#[cfg(feature = "kafka")]
use crate::kafka::{Kafka, ResultTopic};
use crate::service::change_jobs::ChangeJobs;
use crate::service::deployment::Deployment;
use crate::service::embedded::Embedded;
use crate::service::facade::Service;
use crate::support::error::{Error, Result};
use crate::support::watchdog::StepAge;

const DEFAULT_STALL_TIMEOUT: Duration = Duration::from_secs(120);
/// `/readyz` fails once a step has taken this long, or half of the stall timeout if that is less.
const SLOWEST_READY_STEP: Duration = Duration::from_secs(15);
/// How long a probe waits for the job storage.
pub(super) const STORAGE_TIMEOUT: Duration = Duration::from_secs(3);

/// What an [`Api`] serves. The routes of a half that is left out answer 501.
#[derive(Default)]
#[must_use]
pub struct ApiBuilder {
    documents: Option<Documents>,
    /// It is served instead of `documents`, since its own can be reached in no other way.
    kafka: Option<Arc<dyn Deployment>>,
    scheduler: Option<Scheduler>,
    default_queue_is_closed: bool,
    #[cfg(feature = "kafka")]
    result_topic: Option<ResultTopic>,
    change_jobs: Option<ChangeJobs>,
    tokens: Option<Tokens>,
    hosts: Vec<String>,
    data: Option<PathBuf>,
    decoder: Decoder,
    stall_timeout: Option<Duration>,
}

impl ApiBuilder {
    /// Serves documents from an embedded store.
    pub fn documents(self, documents: Documents) -> Self {
        Self { documents: Some(documents), ..self }
    }

    /// Serves documents from Kafka: updates go to the input topic, and lookups to the Url's owner.
    #[cfg(feature = "kafka")]
    pub fn kafka(self, kafka: Kafka) -> Self {
        Self { kafka: Some(Arc::new(kafka)), ..self }
    }

    /// Serves jobs. A request that names no queue is for the one that `scheduler` stands for.
    pub fn scheduler(self, scheduler: Scheduler) -> Self {
        Self { scheduler: Some(scheduler), ..self }
    }

    /// Refuses new jobs that name no queue, for a daemon in which nothing could ever run them.
    #[cfg(feature = "cli")]
    pub(crate) fn close_default_queue(self) -> Self {
        Self { default_queue_is_closed: true, ..self }
    }

    /// Keeps `result_topic` running, and reports how far it is behind.
    #[cfg(feature = "kafka")]
    pub fn result_topic(self, result_topic: ResultTopic) -> Self {
        Self { result_topic: Some(result_topic), ..self }
    }

    /// Has `change_jobs` [follow](ChangeJobs::follow) the embedded store.
    pub fn change_jobs(self, change_jobs: ChangeJobs) -> Self {
        Self { change_jobs: Some(change_jobs), ..self }
    }

    /// Requires this bearer token on all but the probes, the OpenAPI document and the dashboard's files.
    pub fn token(self, token: impl Into<String>) -> Self {
        let tokens = Tokens::default();
        tokens.replace(Grant::Everything, vec![token.into()]);
        self.tokens(tokens)
    }

    pub(crate) fn tokens(self, tokens: Tokens) -> Self {
        Self { tokens: Some(tokens), ..self }
    }

    /// Without a token, only IP addresses, `localhost` and the names given here are accepted as
    /// `Host`, which is what stops DNS rebinding. `*` accepts any.
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.hosts.push(name.into());
        self
    }

    /// Reports the disk use of this data directory.
    pub fn data_directory(self, data: impl Into<PathBuf>) -> Self {
        Self { data: Some(data.into()), ..self }
    }

    /// Reads updates with these settings, the time unit included. The format is always JSON, and the
    /// limits are those of the documents.
    pub fn decoder(self, decoder: Decoder) -> Self {
        Self { decoder, ..self }
    }

    /// `/healthz` fails once a step of the work has been stuck for this long, so that a supervisor
    /// restarts the process. `/readyz` fails well before. The default is 2 minutes.
    pub fn stall_timeout(self, timeout: Duration) -> Self {
        Self { stall_timeout: Some(timeout), ..self }
    }

    /// The API, to be cloned into each of the server's workers.
    pub fn build(self) -> Api {
        let unfed = |scheduler| ChangeJobs::without_updates(scheduler, self.default_queue_is_closed);
        let change_jobs = self.change_jobs.or_else(|| self.scheduler.as_ref().map(unfed));
        let embedded = |documents: Documents| {
            let deliveries = change_jobs.map(|jobs| jobs.start_following(&documents));
            Arc::new(Embedded { documents, deliveries }) as Arc<dyn Deployment>
        };
        let deployment = self.kafka.or_else(|| self.documents.map(embedded));
        let mut decoder = self.decoder.format(Format::Json);
        if let Some(deployment) = &deployment {
            decoder = decoder.limits(deployment.documents().limits().clone());
        }
        let data_without_scheduler = self.data.clone().filter(|_| self.scheduler.is_none());
        Api(Arc::new(State {
            service: deployment.map(|deployment| Service { deployment, data_without_scheduler }),
            scheduler: self.scheduler,
            default_queue_is_closed: self.default_queue_is_closed,
            #[cfg(feature = "kafka")]
            result_topic: self.result_topic,
            tokens: self.tokens,
            hosts: self.hosts,
            data: self.data.map(DataDirectory::new),
            decoder,
            stall_timeout: self.stall_timeout.unwrap_or(DEFAULT_STALL_TIMEOUT),
            inbox: Inbox::new(),
            document_answers: Outbox::new(),
            job_answers: Outbox::new(),
            waiters: Waiters::new(),
            started: Instant::now(),
            stopping: AtomicBool::new(false),
        }))
    }
}

/// docfold's routes, with what they serve.
#[derive(Clone)]
pub struct Api(pub(super) Arc<State>);

pub(crate) struct State {
    pub service: Option<Service>,
    pub scheduler: Option<Scheduler>,
    default_queue_is_closed: bool,
    #[cfg(feature = "kafka")]
    result_topic: Option<ResultTopic>,
    pub tokens: Option<Tokens>,
    pub hosts: Vec<String>,
    pub data: Option<DataDirectory>,
    pub decoder: Decoder,
    stall_timeout: Duration,
    inbox: Inbox,
    pub document_answers: Outbox,
    pub job_answers: Outbox,
    pub waiters: Waiters,
    pub started: Instant,
    stopping: AtomicBool,
}

impl Api {
    /// An API that serves nothing yet.
    pub fn builder() -> ApiBuilder {
        ApiBuilder::default()
    }

    /// Fails `/readyz`, and refuses requests that bring new data. Reads go on.
    pub fn begin_shutdown(&self) {
        self.0.stopping.store(true, Relaxed);
    }
}

impl State {
    pub fn deployment(&self) -> Answer<&dyn Deployment> {
        Ok(&*self.service()?.deployment)
    }

    pub fn service(&self) -> Answer<&Service> {
        self.service
            .as_ref()
            .ok_or_else(|| Problem::new(StatusCode::NOT_IMPLEMENTED, "this server holds no documents"))
    }

    pub fn scheduler(&self) -> Answer<&Scheduler> {
        let advice = "no processor is configured; start with `docfold serve -- COMMAND`, `--processor-url URL` or `--index-url URL`";
        self.scheduler.as_ref().ok_or_else(|| Problem::new(StatusCode::NOT_IMPLEMENTED, advice))
    }

    /// The queue of that name, or the one for requests that name none.
    pub fn queue(&self, name: Option<&str>) -> Answer<Scheduler> {
        let scheduler = self.scheduler()?;
        Ok(scheduler.in_queue(name.unwrap_or(scheduler.queue_name()))?)
    }

    /// As `queue`, but it fails if nothing could ever run a new job there.
    pub fn open_queue(&self, name: Option<&str>) -> Answer<Scheduler> {
        let queue = self.queue(name)?;
        if self.default_queue_is_closed && queue.queue_name() == self.scheduler()?.queue_name() {
            let others: Vec<String> =
                queue.queues().skip(1).map(|other| other.queue_name().to_owned()).collect();
            let advice =
                format!("the queue default has no processor; name one of the others: {}", others.join(", "));
            return Err(Problem::new(StatusCode::NOT_IMPLEMENTED, advice));
        }
        Ok(queue)
    }

    /// The queue of that name, or else the one that an operator means by the index's.
    pub fn fed_queue(&self, name: Option<&str>) -> Answer<String> {
        let scheduler = self.scheduler()?;
        let name = name.map_or_else(
            || self.service()?.deliveries()?.usual_queue(scheduler.queue_name()).map_err(Problem::from),
            Ok,
        )?;
        Ok(scheduler.in_queue(name)?.queue_name().to_owned())
    }

    /// Where a large request is kept while it is worked on.
    pub fn scratch_directory(&self) -> PathBuf {
        self.data.as_ref().map_or_else(std::env::temp_dir, |data| data.path.clone())
    }

    /// How many ends the result topic does not have yet, if there is one.
    pub fn unsent_results(&self) -> Option<u64> {
        #[cfg(feature = "kafka")]
        if let Some(topic) = &self.result_topic {
            return Some(topic.unsent());
        }
        None
    }

    pub fn accepting(&self) -> Result<()> {
        if self.stopping.load(Relaxed) { Err(Error::Stopping) } else { Ok(()) }
    }

    /// For a request that brings new data.
    pub fn inbox(&self) -> Result<&Inbox> {
        self.accepting()?;
        Ok(&self.inbox)
    }

    /// Why this instance should get no traffic, if there is a reason.
    pub async fn readiness(&self) -> Result<()> {
        self.accepting()?;
        if let Ok(deployment) = self.deployment() {
            deployment.readiness()?;
        }
        if let Some(step) = self.stuck_for(SLOWEST_READY_STEP.min(self.stall_timeout / 2)) {
            return Err(Error::Unavailable(step.to_string()));
        }
        let Some(scheduler) = &self.scheduler else { return Ok(()) };
        let silent = |_| Error::Storage(format!("the job storage has not answered in {STORAGE_TIMEOUT:?}"));
        tokio::time::timeout(STORAGE_TIMEOUT, scheduler.health()).await.map_err(silent)?
    }

    /// Why this instance should be restarted, if there is a reason.
    pub fn liveness(&self) -> Result<()> {
        match self.stuck_for(self.stall_timeout) {
            Some(step) => Err(Error::Unavailable(format!("{step} (stall-timeout)"))),
            None => Ok(()),
        }
    }

    fn stuck_for(&self, limit: Duration) -> Option<StepAge> {
        let documents = self.deployment().ok().map(|deployment| deployment.documents().watchdog());
        let jobs = self.scheduler.as_ref().map(Scheduler::watchdog);
        documents
            .into_iter()
            .chain(jobs)
            .filter_map(|watchdog| watchdog.oldest())
            .find(|step| step.age > limit)
    }
}
