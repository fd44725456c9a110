//! Decides which outputs make jobs in one queue, and submits those.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::Traces;
use crate::codec::Format;
use crate::documents::{Change, Document, Output};
use crate::error::{Result, excerpt};
use crate::jobs::{NewJob, Scheduler};
use crate::log_sampler::LogSampler;
use crate::model::{Digest, Intent, JobChoice, Staleness, TraceParent};

const SUBMISSIONS_AT_ONCE: usize = 256;

#[derive(Clone)]
pub(crate) struct Feed {
    pub scheduler: Scheduler,
    /// Without this, only a purge and a repair make jobs.
    pub(super) follows_changes: bool,
    pub(super) dates: bool,
    pub(super) meta: bool,
    stale_log: Arc<LogSampler>,
}

/// What one Url's outputs ask for. Only the last is submitted, since it would replace the others anyway.
struct Request<'a> {
    last: &'a Output,
    /// The highest priority of those that want a job, if any does.
    priority: Option<i32>,
}

/// Why and how a document is submitted.
pub(crate) struct Order {
    pub intent: Intent,
    pub priority: i32,
    pub trace: Option<TraceParent>,
}

impl Feed {
    pub(super) fn new(scheduler: Scheduler, follows_changes: bool) -> Self {
        Self { scheduler, follows_changes, dates: false, meta: false, stale_log: Arc::default() }
    }

    pub(super) async fn queue(&self, outputs: &[&Output], traces: Traces<'_>) -> Result<()> {
        let requests = self.requests(outputs.iter().copied());
        let submissions: Vec<_> = requests.iter().map(|request| self.fulfil(request, traces)).collect();
        stream::iter(submissions).buffer_unordered(SUBMISSIONS_AT_ONCE).try_collect().await
    }

    fn requests<'a>(&self, outputs: impl Iterator<Item = &'a Output>) -> Vec<Request<'a>> {
        let mut requests: Vec<Request<'a>> = Vec::new();
        let mut index_of_url = HashMap::new();
        for output in outputs.filter(|output| self.follows_changes || is_an_operators(output)) {
            let index = *index_of_url.entry(output.document.url()).or_insert(requests.len());
            if index == requests.len() {
                requests.push(Request { last: output, priority: None });
            }
            let request = &mut requests[index];
            request.last = output;
            if self.wants(output.change) {
                request.priority = request.priority.max(priority_of(output));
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
    async fn fulfil(&self, request: &Request<'_>, traces: Traces<'_>) -> Result<()> {
        let Output { document, digest, .. } = request.last;
        let (intent, priority) = match (request.priority, priority_of(request.last)) {
            (Some(priority), _) => (Intent::Version, priority),
            (None, Some(priority)) => (Intent::Confirm, priority),
            (None, None) => return Ok(()),
        };
        self.submit(document, *digest, Order { intent, priority, trace: traces(document.url()) }).await
    }

    /// `text` is the digest of the document's text.
    pub async fn submit(&self, document: &Document, text: Digest, order: Order) -> Result<()> {
        let Order { intent, priority, trace } = order;
        let mut payload = Vec::new();
        Format::Json.encode(document, &mut payload);
        let mut new = NewJob::new(payload).key(document.url(), document.fetch_time()).priority(priority);
        new.intent = intent;
        new.job.traceparent = trace.map(|trace| trace.to_string());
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
                    queue = self.scheduler.queue_name(),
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
