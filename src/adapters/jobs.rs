//! Changed documents as jobs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use crate::codec::Format;
use crate::documents::{Change, Document, Output, Sink};
use crate::error::{Error, Result, excerpt};
use crate::jobs::{NewJob, Scheduler};
use crate::log_sampler::LogSampler;
use crate::model::{Digest, Intent, JobChoice, Staleness};

const SUBMISSIONS_AT_ONCE: usize = 256;
pub(crate) const BACKLOG_POLL: Duration = Duration::from_millis(25);

/// Queues a job for each document whose text is new, changed, deleted or repaired, with the document as
/// JSON for its payload.
///
/// The Url is the job's key, and the document's generation and fetch time order its versions. So a newer
/// version replaces a job that is still waiting, a replayed or stale one adds nothing, two jobs for one
/// Url never run at once, and [`Scheduler::latest`] finds a Url's job. A purge cancels and empties the
/// Url's earlier jobs. As a [`Sink`], it waits while the backlog is full.
#[derive(Clone)]
#[must_use]
pub struct ChangeJobs {
    pub(crate) scheduler: Scheduler,
    /// Without this, only a purge and a repair make jobs.
    pub(crate) follows_changes: bool,
    dates: bool,
    meta: bool,
    stale_log: Arc<LogSampler>,
}

/// What one Url's outputs ask for. Only the last is submitted, since it would replace the others anyway.
struct Request<'a> {
    last: &'a Output,
    /// The highest priority of those that want a job, if any does.
    priority: Option<i32>,
    /// The last generation that a purge has started.
    purged_at: Option<u64>,
}

impl ChangeJobs {
    /// Feeds `scheduler`.
    pub fn new(scheduler: Scheduler) -> Self {
        Self { scheduler, follows_changes: true, dates: false, meta: false, stale_log: Arc::default() }
    }

    /// For a scheduler that updates do not feed. It may still hold pages, from a reprocessing.
    pub(crate) fn without_updates(scheduler: Scheduler) -> Self {
        Self { follows_changes: false, ..Self::new(scheduler) }
    }

    /// Whether a correction of dates alone makes a job too. By default it does not.
    pub fn dates(self, dates: bool) -> Self {
        Self { dates, ..self }
    }

    /// Whether a change of metadata alone makes a job too. By default it does not.
    pub fn meta(self, meta: bool) -> Self {
        Self { meta, ..self }
    }

    /// Returns once the jobs are on stable storage. It is safe to repeat after an error.
    ///
    /// These jobs ignore the backlog's limit, so the caller checks for room first. If the limit refused
    /// some of them, the batch would roll back and leave the others behind.
    pub(crate) async fn queue<'a>(&self, outputs: impl Iterator<Item = &'a Output>) -> Result<()> {
        let requests = self.requests(outputs);
        let submissions: Vec<_> = requests.iter().map(|request| self.fulfil(request)).collect();
        stream::iter(submissions).buffer_unordered(SUBMISSIONS_AT_ONCE).try_collect::<()>().await?;

        // The deletion's job comes first, because from then on its key takes no job with the old text.
        let mut purges = Vec::new();
        for Request { last, purged_at, .. } in &requests {
            purges.extend(purged_at.map(|generation| (last.document.url().to_owned(), generation)));
        }
        for keys in purges.chunks(SUBMISSIONS_AT_ONCE) {
            self.scheduler.purge(keys.to_vec()).await?;
        }
        Ok(())
    }

    fn requests<'a>(&self, outputs: impl Iterator<Item = &'a Output>) -> Vec<Request<'a>> {
        let mut requests: Vec<Request<'a>> = Vec::new();
        let mut index_of_url = HashMap::new();
        for output in outputs.filter(|output| self.follows_changes || is_an_operators(output)) {
            let index = *index_of_url.entry(output.document.url()).or_insert(requests.len());
            if index == requests.len() {
                requests.push(Request { last: output, priority: None, purged_at: None });
            }
            let request = &mut requests[index];
            request.last = output;
            if self.wants(output.change) {
                request.priority = request.priority.max(priority_of(output));
            }
            if output.document.blocked {
                request.purged_at = Some(output.document.generation);
            }
        }
        requests
    }

    fn wants(&self, change: Change) -> bool {
        match change {
            Change::New | Change::Text | Change::Deleted | Change::Replaced => true,
            Change::Dates => self.dates,
            Change::Meta => self.meta,
            Change::Refetch | Change::Unblocked => false,
        }
    }

    /// Where no output wants a job, one is added only if the Url's last job has other content. That
    /// happens when a batch queued its jobs and then rolled back.
    async fn fulfil(&self, request: &Request<'_>) -> Result<()> {
        let Output { document, digest, .. } = request.last;
        match (request.priority, priority_of(request.last)) {
            (Some(priority), _) => self.submit(document, *digest, Intent::Version, priority).await,
            (None, Some(priority)) => self.submit(document, *digest, Intent::Confirm, priority).await,
            (None, None) => Ok(()),
        }
    }

    /// `text` is the digest of the document's text.
    pub(super) async fn submit(
        &self,
        document: &Document,
        text: Digest,
        intent: Intent,
        priority: i32,
    ) -> Result<()> {
        let mut payload = Vec::new();
        Format::Json.encode(document, &mut payload);
        let mut new = NewJob::new(payload).key(document.url(), document.fetch_time()).priority(priority);
        new.intent = intent;
        new.limited = false;
        new.inherits_priority = true;
        new.job.generation = document.generation();
        // Outputs of one fetch time are ordered by a falling first fetch time.
        new.job.revision = u64::MAX - document.first_fetch_time();
        new.job.fingerprint = Some(self.fingerprint(document, text));
        let accepted = self.scheduler.submit_unchecked(new).await?;
        if let Some(staleness) = accepted.stale.filter(|_| intent != Intent::Confirm) {
            self.scheduler.count_stale_change();
            if staleness == Staleness::OtherContent && self.stale_log.admits("stale change jobs") {
                tracing::warn!(
                    url = %excerpt(document.url()),
                    fetch_time = document.fetch_time(),
                    newer_job = %accepted.id,
                    "dropped a change job, because its Url has had a newer one with another text; if that one is \
                     wrong, repair the page with `docfold import --replace`"
                );
            }
        }
        Ok(())
    }

    /// Stands for all of a document that would make a job if it changed, other than its dates.
    fn fingerprint(&self, document: &Document, text: Digest) -> Digest {
        // No text has this byte, which is not UTF-8.
        const MARK: &[u8] = b"\xFF";
        if document.deleted {
            return Digest::of(MARK);
        }
        match document.meta.digest().filter(|_| self.meta) {
            Some(meta) => Digest::of([MARK, &text.0, &meta.0].concat()),
            None => text,
        }
    }
}

fn is_an_operators(output: &Output) -> bool {
    output.document.blocked || output.change == Change::Replaced
}

/// `None` if the output is to make no job.
fn priority_of(output: &Output) -> Option<i32> {
    match output.job {
        JobChoice::Usual => Some(0),
        JobChoice::Priority(priority) => Some(priority),
        JobChoice::NoJob => None,
    }
}

#[async_trait]
impl Sink for ChangeJobs {
    async fn publish(&mut self, outputs: Vec<Output>) -> Result<()> {
        loop {
            match self.scheduler.check_room().and_then(|()| self.queue(outputs.iter())).await {
                Err(Error::Overloaded(_)) => self.scheduler.sleep(BACKLOG_POLL).await?,
                result => return result,
            }
        }
    }
}
