//! Changed documents as jobs: which queues are fed, and how.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::try_join_all;
use parking_lot::Mutex;

use super::delivery::courier::{BACKLOG_POLL, Courier};
use super::delivery::feed::{Feed, Follows, Order};
use super::delivery::log::{ChangeLog, StoreLog};
use super::in_step::Deliveries;
use super::in_step::instances::Alone;
use crate::documents::{Documents, Matched, Output, Selection, Sink};
use crate::jobs::Scheduler;
use crate::model::{ChangeKind, LoggedChange, StoredPage};
use crate::support::error::{Error, Result};

/// Queues a job for each document whose text is new, changed, deleted or repaired, with the document as
/// JSON for its payload. A job is made once its document is committed.
///
/// The Url is the job's key. So a newer version replaces a job that is still waiting, two jobs for one Url
/// never run at once in one queue, and [`Scheduler::latest`] finds a Url's job. A purge cancels and empties
/// the Url's earlier jobs in every queue, and queues its deletion in each.
///
/// As the [`Sink`] of a pump or a purge it [follows](Self::follow) those documents, and the call ends once
/// their jobs are queued.
#[derive(Clone)]
#[must_use]
pub struct ChangeJobs {
    /// One for each queue that has been named, and at least one.
    feeds: Vec<Feed>,
    following: Arc<Mutex<Option<Deliveries>>>,
}

impl ChangeJobs {
    /// Feeds the queue that `scheduler` stands for.
    pub fn new(scheduler: Scheduler) -> Self {
        Self::of(vec![Feed::new(scheduler, Follows::Changes)])
    }

    fn of(feeds: Vec<Feed>) -> Self {
        Self { feeds, following: Arc::default() }
    }

    /// For a scheduler that updates do not feed. A reprocessing may have given pages to any of its queues, so
    /// each gets the jobs of repairs. A default queue that nothing runs is left out.
    #[cfg(feature = "http")]
    pub(crate) fn without_updates(scheduler: &Scheduler, default_is_closed: bool) -> Self {
        let skipped = usize::from(default_is_closed && scheduler.queues().count() > 1);
        Self::of(scheduler.queues().skip(skipped).map(|queue| Feed::new(queue, Follows::Repairs)).collect())
    }

    fn with_each(mut self, change: impl Fn(&mut Feed)) -> Self {
        self.feeds.iter_mut().for_each(change);
        Self::of(self.feeds)
    }

    /// Whether a correction of dates alone makes a job too. By default it does not.
    pub fn dates(self, dates: bool) -> Self {
        self.with_each(|feed| feed.aspects.dates = dates)
    }

    /// Whether a change of metadata alone makes a job too. By default it does not.
    pub fn meta(self, meta: bool) -> Self {
        self.with_each(|feed| feed.aspects.meta = meta)
    }

    /// Whether a page whose job has failed gets a new one later. By default it does.
    pub fn heal(self, heal: bool) -> Self {
        self.with_each(|feed| feed.heals = heal)
    }

    /// Also feeds the queues of `other`, which are of the same scheduler, each by its own settings.
    pub fn and(mut self, other: Self) -> Self {
        self.feeds.extend(other.feeds);
        Self::of(self.feeds)
    }

    /// Ends healing in the queue `name`, whether or not updates feed it.
    #[cfg(feature = "cli")]
    pub(crate) fn without_healing_in(self, name: &str) -> Self {
        Self::of(self.all_feeds()).with_each(|feed| feed.heals &= feed.name() != name)
    }

    /// From now on, makes jobs from every change of `documents`, however it is made. Queues that have followed
    /// these documents before first catch up. It goes on while the result or a clone of this is kept.
    pub async fn follow(&self, documents: &Documents) -> Result<Deliveries> {
        let deliveries = self.start_following(documents);
        deliveries.courier.register().await?;
        Ok(deliveries)
    }

    pub(crate) fn start_following(&self, documents: &Documents) -> Deliveries {
        let (log, mut following) = (StoreLog::of(documents), self.following.lock());
        following.take_if(|deliveries| !deliveries.courier.log.documents().is(documents));
        let start = || {
            let courier = self.courier(Arc::new(log));
            Deliveries::start(
                courier.clone(),
                Arc::new(Alone { documents: documents.clone(), courier: Some(courier) }),
            )
        };
        following.get_or_insert_with(start).clone()
    }

    pub(crate) fn courier(&self, log: Arc<dyn ChangeLog>) -> Arc<Courier> {
        Courier::new(log, self.all_feeds())
    }

    /// Whether updates feed a queue whose jobs no other node can see.
    #[cfg(feature = "kafka")]
    pub(crate) fn feeds_own_storage(&self) -> bool {
        self.feeds.iter().any(|feed| feed.is_fed() && !feed.scheduler.is_shared())
    }

    fn all_feeds(&self) -> Vec<Feed> {
        let feed_of =
            |queue: Scheduler| match self.feeds.iter().find(|feed| feed.name() == queue.queue_name()) {
                Some(feed) => feed.clone(),
                None => Feed::new(queue, Follows::Nothing),
            };
        self.feeds[0].scheduler.queues().map(feed_of).collect()
    }

    /// As [`Deliveries::reprocess`].
    pub async fn reprocess(
        &self,
        documents: &Documents,
        queue: &str,
        selection: Selection,
        priority: i32,
    ) -> Result<Matched> {
        self.follow(documents).await?.reprocess(queue, selection, priority).await
    }

    /// Makes the jobs of an output whose store is not followed, and so cannot be read later.
    async fn queue_output(&self, output: &Output) -> Result<()> {
        let Some(change) = LoggedChange::of(output) else { return Ok(()) };
        let page =
            StoredPage { document: output.document.clone(), digest: output.digest, is_inherited: false };
        let (scheduler, kind, order) = (&self.feeds[0].scheduler, change.kind, Order::of(change));
        let in_use = if kind == ChangeKind::Purge { scheduler.queues_in_use().await? } else { Vec::new() };
        for feed in self.all_feeds() {
            if feed.wants(kind) || in_use.iter().any(|queue| queue.queue_name() == feed.name()) {
                let mut new = feed.job(&page, &order);
                new.limited = false;
                feed.scheduler.submit_unchecked(new).await?;
            }
        }
        if kind == ChangeKind::Purge {
            scheduler.purge(vec![(order.url, page.document.generation)]).await
        } else {
            Ok(())
        }
    }
}

#[async_trait]
impl Sink for ChangeJobs {
    async fn before_fold(&mut self, documents: &Documents) -> Result<()> {
        self.follow(documents).await.map(drop)
    }

    async fn publish(&mut self, outputs: Vec<Output>) -> Result<()> {
        if self.following.lock().is_some() {
            return Ok(());
        }
        for feed in &self.feeds {
            while feed.scheduler.room().await? == 0 {
                feed.scheduler.sleep(BACKLOG_POLL).await?;
            }
        }
        // Only a page's last output counts, so it stands for the earlier ones that would make a job.
        let mut last = hashlink::LinkedHashMap::<&str, Output>::new();
        for output in outputs.iter().filter(|output| LoggedChange::of(output).is_some()) {
            let is_detail = LoggedChange::of(output).is_some_and(|change| change.kind == ChangeKind::Details);
            let change = last
                .get(output.document.url())
                .filter(|_| is_detail)
                .map_or(output.change, |earlier| earlier.change);
            last.insert(output.document.url(), Output { change, ..output.clone() });
        }
        try_join_all(last.values().map(|output| self.queue_output(output))).await.map(drop)
    }

    async fn after_fold(&mut self) -> Result<()> {
        let following = self.following.lock().clone();
        following.ok_or(Error::Stopping)?.courier.await_followers(|_| true).await
    }
}
