//! What can be done with any backend, with or without a scheduler.

use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::{Backend, Page};
#[cfg(feature = "http")]
use crate::jobs::rules::arrival::Placement;
use crate::model::{Filter, FindOperator, Id, Job, JobRecord};
use crate::support::error::{Error, Result};

pub(crate) const MAX_PAGE: usize = 1000;
const READS_AT_ONCE: usize = 8;

impl dyn Backend {
    /// A page that is short only at the end.
    pub(crate) async fn page(&self, filter: Filter<Job>, before: Option<Id>, limit: usize) -> Result<Page> {
        let filter = Arc::new(filter);
        let mut page = Page { jobs: Vec::new(), next: before };
        loop {
            let part = self.list(filter.clone(), page.next, limit - page.jobs.len()).await?;
            page.jobs.extend(part.jobs);
            page.next = part.next;
            if page.next.is_none() || page.jobs.len() >= limit {
                return Ok(page);
            }
        }
    }

    /// The jobs that match `criteria`, newest first, a page in memory at a time.
    pub(crate) fn jobs(
        self: Arc<Self>,
        criteria: Vec<FindOperator>,
    ) -> impl Stream<Item = Result<Job>> + Send + use<> {
        // The state is the cursor of the next page, unless the last one has been read.
        let pages = stream::try_unfold(Some(None), move |cursor| {
            let (backend, filter) = (self.clone(), Filter::new(&criteria));
            async move {
                let Some(before) = cursor else { return Ok::<_, Error>(None) };
                let Page { jobs, next } = backend.page(filter?, before, MAX_PAGE).await?;
                Ok(Some((stream::iter(jobs).map(Ok), next.map(Some))))
            }
        });
        pages.try_flatten()
    }

    /// Every job, newest first.
    pub(crate) fn export(self: Arc<Self>) -> impl Stream<Item = Result<JobRecord>> + Send + use<> {
        let jobs = self.clone().jobs(Vec::new());
        let read = move |job: Job| {
            let backend = self.clone();
            async move { backend.record(job.id).await }
        };
        // A job may have expired since its page was read.
        jobs.map_ok(read).try_buffered(READS_AT_ONCE).try_filter_map(|record| async { Ok(record) })
    }

    /// Adds those of `records` whose ids are not in use.
    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    #[cfg(feature = "http")]
    pub(crate) async fn import(&self, records: Vec<JobRecord>) -> Result<()> {
        futures::future::try_join_all(records.into_iter().map(|record| self.put(record, Placement::Add)))
            .await?;
        Ok(())
    }
}
