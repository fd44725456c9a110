//! Follows the ends of jobs, from stored state.

use super::handle::Scheduler;
use crate::jobs::backend::MAX_PAGE;
use crate::jobs::backend::event_log::EventPage;
#[cfg(feature = "kafka")]
use crate::jobs::backend::event_log::Reader;
use crate::support::error::Result;

impl Scheduler {
    /// Up to `limit` ends of jobs, of all queues, in the order in which they were stored; at most 1000.
    ///
    /// Without a `cursor` it starts at the oldest that is kept. Give a page's [`next`](EventPage::next) as
    /// the cursor for the one after it, and none is missed. Where some would be, because they have
    /// expired, this fails with [`Error::Conflict`](crate::Error::Conflict).
    pub async fn events(&self, cursor: Option<u64>, limit: usize) -> Result<EventPage> {
        self.backend().events(cursor, limit.clamp(1, MAX_PAGE)).await
    }

    /// As [`events`](Self::events), once there is at least one.
    ///
    /// ```
    /// # use docfold::jobs::{MemoryStorage, Scheduler};
    /// # #[tokio::main] async fn main() -> docfold::Result<()> {
    /// # let echo = |payload: &[u8]| Ok::<_, String>(payload.to_vec());
    /// # let scheduler = Scheduler::new(echo, 1, MemoryStorage::new()).await?;
    /// let id = scheduler.queue("work").await?;
    /// let page = scheduler.wait_for_events(None, 100).await?;
    /// assert_eq!(page.events[0].id, id);
    /// # Ok(()) }
    /// ```
    pub async fn wait_for_events(&self, mut cursor: Option<u64>, limit: usize) -> Result<EventPage> {
        let mut ends = self.notices().watch_ends();
        loop {
            let page = self.events(cursor, limit).await?;
            if !page.events.is_empty() {
                return Ok(page);
            }
            cursor = Some(page.next);
            let _ = ends.changed().await;
        }
    }

    /// Gives up the results that the result topic `topic` does not have yet, so that their jobs and events can
    /// expire. Until then they are kept, however long no node sends them. It says whether the storage knew the topic.
    pub async fn forget_results(&self, topic: &str) -> Result<bool> {
        self.backend().forget_reader(topic.to_owned()).await
    }

    /// Stores that `reader` has come to `cursor`, if that is given, and returns where it is to go on.
    /// It is `None` while another node has the reader's turn.
    #[cfg(feature = "kafka")]
    pub(crate) async fn advance_reader(&self, reader: &Reader, cursor: Option<u64>) -> Result<Option<u64>> {
        self.backend().advance_reader(reader.clone(), cursor).await
    }
}
