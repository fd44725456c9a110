//! Changed documents as jobs.

mod feed;

use std::time::Duration;

use async_trait::async_trait;
use futures::TryFutureExt;
use futures::future::try_join_all;

pub(crate) use self::feed::{Feed, Order};
use crate::documents::{Output, Sink};
use crate::error::{Error, Result};
use crate::jobs::Scheduler;
use crate::model::TraceParent;

const PURGES_AT_ONCE: usize = 256;
pub(crate) const BACKLOG_POLL: Duration = Duration::from_millis(25);

/// Gives the trace context, if there is one, of the update that last changed a Url.
pub(crate) type Traces<'a> = &'a (dyn Fn(&str) -> Option<TraceParent> + Sync);

/// Queues a job for each document whose text is new, changed, deleted or repaired, with the document as
/// JSON for its payload.
///
/// The Url is the job's key, and the document's generation and fetch time order its versions. So a newer
/// version replaces a job that is still waiting, a replayed or stale one adds nothing, two jobs for one
/// Url never run at once in one queue, and [`Scheduler::latest`] finds a Url's job. A purge cancels and
/// empties the Url's earlier jobs in every queue. As a [`Sink`], it waits while a backlog is full.
#[derive(Clone)]
#[must_use]
pub struct ChangeJobs {
    /// One for each queue, and at least one.
    feeds: Vec<Feed>,
}

impl ChangeJobs {
    /// Feeds the queue that `scheduler` stands for.
    pub fn new(scheduler: Scheduler) -> Self {
        Self { feeds: vec![Feed::new(scheduler, true)] }
    }

    /// For a scheduler that updates do not feed. It may still hold pages, from a reprocessing.
    pub(crate) fn without_updates(scheduler: Scheduler) -> Self {
        Self { feeds: vec![Feed::new(scheduler, false)] }
    }

    /// Whether a correction of dates alone makes a job too. By default it does not.
    pub fn dates(mut self, dates: bool) -> Self {
        for feed in &mut self.feeds {
            feed.dates = dates;
        }
        self
    }

    /// Whether a change of metadata alone makes a job too. By default it does not.
    pub fn meta(mut self, meta: bool) -> Self {
        for feed in &mut self.feeds {
            feed.meta = meta;
        }
        self
    }

    /// Also feeds the queues of `other`, which are of the same scheduler, each by its own settings.
    pub fn and(mut self, other: Self) -> Self {
        self.feeds.extend(other.feeds);
        self
    }

    /// Any handle to the scheduler.
    fn scheduler(&self) -> &Scheduler {
        &self.feeds[0].scheduler
    }

    /// Makes jobs for the queue `name`, whether or not updates feed it.
    pub(crate) fn feed_of(&self, name: &str) -> Result<Feed> {
        match self.feeds.iter().find(|feed| feed.scheduler.queue_name() == name) {
            Some(feed) => Ok(feed.clone()),
            None => Ok(Feed::new(self.scheduler().in_queue(name)?, false)),
        }
    }

    fn fed_by_updates(&self) -> impl Iterator<Item = &Scheduler> {
        self.feeds.iter().filter(|feed| feed.follows_changes).map(|feed| &feed.scheduler)
    }

    /// How many more updates the fullest of the backlogs takes.
    pub(crate) async fn room(&self) -> Result<u64> {
        Ok(try_join_all(self.fed_by_updates().map(Scheduler::room))
            .await?
            .into_iter()
            .min()
            .unwrap_or(u64::MAX))
    }

    /// Fails if a backlog that updates feed is full.
    pub(crate) async fn check_room(&self) -> Result<()> {
        try_join_all(self.fed_by_updates().map(Scheduler::check_room)).await.map(drop)
    }

    /// Returns once the jobs are on stable storage. It is safe to repeat after an error.
    ///
    /// These jobs ignore the backlog's limit, so the caller checks for room first. If the limit refused
    /// some of them, the batch would roll back and leave the others behind.
    pub(crate) async fn queue(&self, outputs: &[&Output], traces: Traces<'_>) -> Result<()> {
        try_join_all(self.feeds.iter().map(|feed| feed.queue(outputs, traces))).await?;

        // The deletion's job comes first, because from then on its key takes no job with the old text.
        let purged = outputs.iter().map(|output| &output.document).filter(|document| document.blocked);
        let purges: Vec<_> =
            purged.map(|document| (document.url().to_owned(), document.generation)).collect();
        for keys in purges.chunks(PURGES_AT_ONCE) {
            self.scheduler().purge(keys.to_vec()).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Sink for ChangeJobs {
    async fn publish(&mut self, outputs: Vec<Output>) -> Result<()> {
        let outputs: Vec<&Output> = outputs.iter().collect();
        loop {
            match self.check_room().and_then(|()| self.queue(&outputs, &|_| None)).await {
                Err(Error::Overloaded(_)) => self.scheduler().sleep(BACKLOG_POLL).await?,
                result => return result,
            }
        }
    }
}
