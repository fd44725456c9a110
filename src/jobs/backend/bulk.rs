//! Work on a whole backend, which needs no scheduler.

use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::{Backend, Page};
use crate::error::{Error, Result};
use crate::model::{Filter, Id, Job, JobRecord};

pub(crate) const MAX_PAGE: usize = 1000;

/// A storage's own backend. Only the storages of this crate can make one.
#[derive(Clone)]
pub struct BackendHandle(pub(crate) Arc<dyn Backend>);

impl BackendHandle {
    /// A page that is short only at the end.
    pub(crate) async fn page(&self, filter: Filter<Job>, before: Option<Id>, limit: usize) -> Result<Page> {
        let (filter, mut page) = (Arc::new(filter), Page { jobs: Vec::new(), next: before });
        loop {
            let part = self.0.list(filter.clone(), page.next, limit - page.jobs.len()).await?;
            page.jobs.extend(part.jobs);
            page.next = part.next;
            if page.next.is_none() || page.jobs.len() >= limit {
                return Ok(page);
            }
        }
    }

    pub(crate) fn export(&self) -> impl Stream<Item = Result<JobRecord>> + Send + use<> {
        const READS_AT_ONCE: usize = 8;
        let (pager, reader) = (self.clone(), self.clone());
        let pages = stream::try_unfold(Some(None), move |cursor| {
            let backend = pager.clone();
            async move {
                let Some(cursor) = cursor else { return Ok(None) };
                let Page { jobs, next } = backend.page(Filter::new(&[])?, cursor, MAX_PAGE).await?;
                Ok::<_, Error>(Some((stream::iter(jobs).map(Ok), next.map(Some))))
            }
        });
        let read = move |job: Job| {
            let backend = reader.clone();
            async move { backend.0.record(job.id).await }
        };
        pages
            .try_flatten()
            .map_ok(read)
            .try_buffered(READS_AT_ONCE)
            .try_filter_map(|record| async { Ok(record) })
    }

    /// Adds those of `records` whose ids are not in use.
    pub(crate) async fn import(&self, records: Vec<JobRecord>) -> Result<()> {
        let added = records.into_iter().map(|record| self.0.put(record, false));
        futures::future::try_join_all(added).await.map(drop)
    }
}
