//! What can be done with any backend, with or without a scheduler.

use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::{Backend, Page};
use crate::error::{Error, Result};
use crate::model::{Filter, FindOperator, Id, Job, JobRecord};

pub(crate) const MAX_PAGE: usize = 1000;
const READS_AT_ONCE: usize = 8;

/// How far an export has come.
enum Cursor {
    Start,
    Before(Id),
    End,
}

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

    /// As `Storage::store`.
    pub(crate) async fn store(&self, mut record: JobRecord, id: Option<Id>) -> Result<Id> {
        let id = id.unwrap_or_else(Id::now_v7);
        record.job.id = id;
        record.job.check()?;
        self.put(record, true).await?;
        Ok(id)
    }

    /// As `Storage::find_ids`.
    pub(crate) async fn find_ids(&self, criteria: &[FindOperator]) -> Result<Vec<Id>> {
        let (mut ids, mut cursor) = (Vec::new(), None);
        loop {
            let page = self.page(Filter::new(criteria)?, cursor, MAX_PAGE).await?;
            ids.extend(page.jobs.iter().map(|job| job.id));
            cursor = page.next;
            if cursor.is_none() {
                return Ok(ids);
            }
        }
    }

    /// Every job, newest first.
    pub(crate) fn export(self: Arc<Self>) -> impl Stream<Item = Result<JobRecord>> + Send + use<> {
        let pager = self.clone();
        let jobs = stream::try_unfold(Cursor::Start, move |cursor| next_page(pager.clone(), cursor));
        let read = move |job: Job| {
            let backend = self.clone();
            async move { backend.record(job.id).await }
        };
        let records = jobs.map_ok(|jobs| stream::iter(jobs).map(Ok::<_, Error>)).try_flatten().map_ok(read);
        // A job may have expired since its page was read.
        records.try_buffered(READS_AT_ONCE).try_filter_map(|record| async { Ok(record) })
    }

    /// Adds those of `records` whose ids are not in use.
    pub(crate) async fn import(&self, records: Vec<JobRecord>) -> Result<()> {
        futures::future::try_join_all(records.into_iter().map(|record| self.put(record, false))).await?;
        Ok(())
    }
}

async fn next_page(backend: Arc<dyn Backend>, cursor: Cursor) -> Result<Option<(Vec<Job>, Cursor)>> {
    let before = match cursor {
        Cursor::Start => None,
        Cursor::Before(id) => Some(id),
        Cursor::End => return Ok(None),
    };
    let Page { jobs, next } = backend.page(Filter::new(&[])?, before, MAX_PAGE).await?;
    Ok(Some((jobs, next.map_or(Cursor::End, Cursor::Before))))
}
