//! Queues a job for the current state of each page, beside the live work.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};

use super::jobs::{BACKLOG_POLL, ChangeJobs, Feed, Order};
use crate::documents::catalogue::Catalogue;
use crate::documents::{Documents, Limits, Matched, Operation, Selection, Walk};
use crate::error::{Error, Result};
use crate::model::{Digest, Intent};

/// Each may hold a record of the largest size.
const PAGES_AT_ONCE: usize = 32;
/// How long a single step waits for room before it is refused.
const STEP_PATIENCE: Duration = Duration::from_secs(5);

/// The queues that the pages' jobs go to.
#[async_trait]
pub(super) trait Queues: Sync {
    /// How many jobs each of them can spare room for.
    async fn spare_room(&self) -> Result<u64>;

    /// Queues a job for each of `urls` that is live.
    async fn queue_again(&self, urls: Vec<String>, priority: i32) -> Result<()>;
}

/// A step is no larger than the room, and its pages are read only once there is some. It needs a tokio runtime.
pub(super) async fn run(
    catalogue: &dyn Catalogue,
    queues: &dyn Queues,
    limits: &Limits,
    selection: Selection,
    priority: i32,
) -> Result<Matched> {
    let mut walk = Walk::new(catalogue, Operation::Reprocess, selection, limits)?;
    while walk.advance() {
        let room = await_room(queues, &walk).await.map_err(|error| walk.cut_off(error))?;
        if let Some(urls) = walk.step(room).await? {
            queues.queue_again(urls, priority).await.map_err(|error| walk.cut_off(error))?;
        }
    }
    Ok(walk.finish())
}

async fn await_room(queues: &dyn Queues, walk: &Walk<'_>) -> Result<usize> {
    let started = Instant::now();
    while !walk.is_dry_run() {
        let room = queues.spare_room().await?;
        if room > 0 {
            return Ok(usize::try_from(room).unwrap_or(usize::MAX));
        }
        if walk.is_one_step() && started.elapsed() > STEP_PATIENCE {
            let reason = "the backlog is half full, and the rest is kept for live work (max-queued-jobs)";
            return Err(Error::Overloaded(reason.into()));
        }
        tokio::time::sleep(BACKLOG_POLL).await;
    }
    Ok(usize::MAX)
}

/// One store's pages, and the one queue that they feed.
pub(super) struct LocalQueue<'a> {
    pub documents: &'a Documents,
    pub jobs: Feed,
}

impl LocalQueue<'_> {
    async fn queue_page(&self, url: String, priority: i32) -> Result<()> {
        let Some(document) = self.documents.get(&url).await?.filter(|document| !document.deleted) else {
            return Ok(());
        };
        let order = Order { intent: Intent::Reprocess, priority, trace: None };
        self.jobs.submit(&document, Digest::of(document.text()), order).await
    }
}

#[async_trait]
impl Queues for LocalQueue<'_> {
    async fn spare_room(&self) -> Result<u64> {
        self.jobs.scheduler.spare_room().await
    }

    async fn queue_again(&self, urls: Vec<String>, priority: i32) -> Result<()> {
        let pages = stream::iter(urls).map(|url| self.queue_page(url, priority));
        pages.buffer_unordered(PAGES_AT_ONCE).try_collect().await
    }
}

impl ChangeJobs {
    /// Queues a job for the current state of each live page of `selection`, and emits no output.
    ///
    /// A page whose newer update already has a job gets none. It fills only half of the backlog, and then
    /// waits; a single [step](Selection::step) fails with [`Error::Overloaded`] instead. Give a `priority`
    /// below 0 to keep it behind live work. The jobs go to `queue`, whether or not updates feed it.
    pub async fn reprocess(
        &self,
        documents: &Documents,
        queue: &str,
        selection: Selection,
        priority: i32,
    ) -> Result<Matched> {
        self.feed_of(queue)?.reprocess(documents, selection, priority).await
    }
}

impl Feed {
    pub async fn reprocess(
        &self,
        documents: &Documents,
        selection: Selection,
        priority: i32,
    ) -> Result<Matched> {
        let (jobs, store) = (self.clone(), documents.clone());
        let work = async move {
            let queue = LocalQueue { documents: &store, jobs };
            run(&store, &queue, store.limits(), selection, priority).await
        };
        documents.runtime().attach(work).await
    }
}
