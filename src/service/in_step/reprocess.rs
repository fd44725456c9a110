//! Queues a job for the present state of each page, beside the live work.

use std::time::{Duration, Instant};

use super::handle::Deliveries;
use super::state::PageState;
use crate::documents::{Matched, Operation, Selection, Walk};
use crate::model::StoredPage;
use crate::service::delivery::courier::BACKLOG_POLL;
use crate::service::delivery::feed::Feed;
use crate::support::error::{Error, Result};

/// How long a single step waits for room before it is refused.
const STEP_PATIENCE: Duration = Duration::from_secs(5);

impl Deliveries {
    /// Queues a job in `queue` for each live page of `selection`, and for each deleted one that it names. It
    /// emits no output, and the queue need not be fed.
    ///
    /// It fills only half of the backlog, and then waits; a single [step](Selection::step) fails with
    /// [`Error::Overloaded`] instead. Give a `priority` below 0 to keep it behind live work.
    pub async fn reprocess(&self, queue: &str, selection: Selection, priority: i32) -> Result<Matched> {
        let (deliveries, feed) = (self.clone(), self.courier.feed(queue)?.clone());
        let work = async move { deliveries.walk(&feed, selection, priority).await };
        self.courier.log.documents().runtime().attach(work).await
    }

    /// A step is no larger than the room, and its pages are read only once there is some.
    async fn walk(&self, feed: &Feed, selection: Selection, priority: i32) -> Result<Matched> {
        let (only_out_of_step, is_named) = (selection.only_out_of_step, selection.is_named());
        let limits = self.courier.log.documents().limits();
        let (mut walk, mut queued) =
            (Walk::new(&*self.instances, Operation::Reprocess, selection, limits).await?, 0);
        while walk.advance() {
            let step = async {
                let patience = walk.is_one_step().then_some(STEP_PATIENCE);
                let room = if walk.is_dry_run() { usize::MAX } else { await_room(feed, patience).await? };
                let mut pages = walk.find(room).await?;
                if only_out_of_step {
                    pages = self.needy(feed, pages, is_named).await?;
                }
                let Some(urls) = walk.accept(&pages) else { return Ok(0) };
                self.instances.send_again(feed.name(), urls, priority).await
            };
            queued += step.await.map_err(|error| walk.cut_off(error))?;
        }
        Ok(Matched { queued, ..walk.finish() })
    }

    /// Sends each of `pages` again to the fed queues whose newest job for it, as from a backup, carries
    /// something else.
    #[cfg(feature = "http")]
    pub(crate) async fn overtake_old_jobs(&self, pages: &[StoredPage]) -> Result<()> {
        for feed in self.courier.feeds.iter().filter(|feed| feed.is_fed() && !pages.is_empty()) {
            let mut urls = Vec::new();
            for (page, key) in pages.iter().zip(feed.keys(pages).await?) {
                if key.and_then(|key| key.content()).is_some_and(|sent| !feed.present(page).is(sent)) {
                    urls.push(page.url().to_owned());
                }
            }
            self.instances.send_again(feed.name(), urls, 0).await?;
        }
        Ok(())
    }

    /// Those of `pages` that are failed or missing, and with `all_deleted` those that are deleted.
    async fn needy(&self, feed: &Feed, pages: Vec<StoredPage>, all_deleted: bool) -> Result<Vec<StoredPage>> {
        let standings = self.standings(feed, &pages).await?;
        let mut needy = Vec::new();
        for (page, standing) in pages.into_iter().zip(standings) {
            if matches!(standing.state, PageState::Failed | PageState::Missing)
                || (all_deleted && page.document.deleted)
            {
                needy.push(page);
            }
        }
        Ok(needy)
    }
}

/// Returns how many jobs the first half of the backlog takes, once that is any. It needs a tokio runtime.
pub(super) async fn await_room(feed: &Feed, patience: Option<Duration>) -> Result<usize> {
    let started = Instant::now();
    loop {
        let room = feed.scheduler.spare_room().await?;
        if room > 0 {
            return Ok(usize::try_from(room).unwrap_or(usize::MAX));
        }
        if patience.is_some_and(|patience| started.elapsed() > patience) {
            let reason = "the backlog is half full, and the rest is kept for live work (max-queued-jobs)";
            return Err(Error::Overloaded(reason.into()));
        }
        tokio::time::sleep(BACKLOG_POLL).await;
    }
}
