//! Changed documents as jobs.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use crate::codec::Format;
use crate::documents::{Change, Output, Sink};
use crate::error::{Error, Result};
use crate::jobs::{NewJob, Scheduler};
use crate::model::Intent;

const SUBMISSIONS_AT_ONCE: usize = 256;
pub(crate) const BACKLOG_POLL: Duration = Duration::from_millis(25);

/// Queues a job for each document whose text is new or changed, with the document as JSON for its
/// payload.
///
/// The Url is the job's key and the fetch time its version. So a newer version replaces a job that
/// is still waiting, a replayed or stale one adds nothing, two jobs for one Url never run at once,
/// and [`Scheduler::latest`] finds a Url's job. As a [`Sink`], it waits while the backlog is full.
#[derive(Clone)]
#[must_use]
pub struct ChangeJobs {
    pub(crate) scheduler: Scheduler,
    dates: bool,
}

impl ChangeJobs {
    /// Feeds `scheduler`.
    pub fn new(scheduler: Scheduler) -> Self {
        Self { scheduler, dates: false }
    }

    /// Whether a correction of dates alone makes a job too. By default it does not.
    pub fn dates(self, dates: bool) -> Self {
        Self { dates, ..self }
    }

    /// Returns once the jobs are on stable storage. It is safe to repeat after an error.
    ///
    /// These jobs ignore the backlog's limit, so the caller checks for room first. If the limit refused
    /// some of them, the batch would roll back and leave the others behind.
    pub(crate) async fn queue<'a>(&self, outputs: impl Iterator<Item = &'a Output>) -> Result<()> {
        // Only a Url's last output is submitted, since it would replace the earlier ones anyway. It
        // wants a job if any of them did.
        let mut last_outputs: Vec<(&Output, bool)> = Vec::new();
        let mut index_of_url = HashMap::new();
        for output in outputs {
            let index = *index_of_url.entry(output.document.url()).or_insert(last_outputs.len());
            match last_outputs.get_mut(index) {
                Some((last, wanted)) => {
                    *last = output;
                    *wanted |= self.wants(output.change);
                }
                None => last_outputs.push((output, self.wants(output.change))),
            }
        }
        let submissions: Vec<_> =
            last_outputs.into_iter().map(|(output, wanted)| self.submit(output, wanted)).collect();
        stream::iter(submissions).buffer_unordered(SUBMISSIONS_AT_ONCE).try_collect().await
    }

    fn wants(&self, change: Change) -> bool {
        matches!(change, Change::New | Change::Text) || (self.dates && change == Change::Dates)
    }

    /// An output that is not `wanted` adds a job only if the Url's last job has another text. That
    /// happens when a batch queued its jobs and then rolled back.
    async fn submit(&self, output: &Output, wanted: bool) -> Result<()> {
        let document = &output.document;
        let mut payload = Vec::new();
        Format::Json.encode(document, &mut payload);
        let mut new = NewJob::new(payload).key(document.url(), document.fetch_time());
        new.intent = if wanted { Intent::Version } else { Intent::Confirm };
        new.limited = false;
        // Outputs of one fetch time are ordered by a falling first fetch time.
        new.job.revision = u64::MAX - document.first_fetch_time();
        new.job.fingerprint = Some(output.digest);
        self.scheduler.submit_unchecked(new).await.map(drop)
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
