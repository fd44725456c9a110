//! Deletes the pages that a crawl has not met, on one store or on all the instances of a deployment.
//!
//! One walk counts them, and a second deletes them. Neither holds more than a step of pages. A sweep that is
//! cut off has left fewer such pages, so it is safe to run again.

use super::purge::{Owners, Store};
use crate::documents::pages::catalogue::{self, Catalogue};
use crate::documents::{Documents, Limits, PageSweep, Sink, SweptPages};
use crate::model::{Command, Document, MAX_LISTING, UrlRange};
use crate::support::error::Result;

/// The live pages under a sweep's prefix, a bounded number at a time.
struct LivePages<'a> {
    catalogue: &'a dyn Catalogue,
    sweep: &'a PageSweep,
    /// Where the next step starts, unless all have been read.
    after: Option<String>,
    count: u64,
}

impl<'a> LivePages<'a> {
    fn new(catalogue: &'a dyn Catalogue, sweep: &'a PageSweep) -> Self {
        Self { catalogue, sweep, after: Some(String::new()), count: 0 }
    }

    /// The deletions for the next step's pages, of which there may be none.
    async fn next_deletions(&mut self) -> Result<Option<Vec<Document>>> {
        let Some(after) = self.after.take() else { return Ok(None) };
        let range = UrlRange::default().prefix(&self.sweep.prefix).after(after);
        let step = catalogue::list(self.catalogue, range, MAX_LISTING).await?;
        self.after = step.next;
        let mut deletions = Vec::new();
        for page in step.pages.iter().filter(|page| !page.document.deleted) {
            self.count += 1;
            if self.sweep.takes(&page.document)? {
                deletions.push(Document::deletion(page.url(), self.sweep.time));
            }
        }
        Ok(Some(deletions))
    }
}

pub(crate) async fn run(
    catalogue: &dyn Catalogue,
    limits: &Limits,
    owners: &mut dyn Owners,
    sweep: &PageSweep,
) -> Result<SweptPages> {
    sweep.check(limits)?;
    let (mut counting, mut matched) = (LivePages::new(catalogue, sweep), 0);
    while let Some(deletions) = counting.next_deletions().await? {
        matched += deletions.len() as u64;
    }
    let counted = sweep.judge(counting.count, matched)?;
    if sweep.dry_run || matched == 0 {
        return Ok(counted);
    }
    tracing::info!(prefix = ?sweep.prefix, pages = matched, not_seen_since = sweep.time, "sweeping pages");
    let command = Command { is_in_named_unit: sweep.unit.is_some(), ..Command::default() };
    let (mut deleting, mut waiting, mut deleted) = (LivePages::new(catalogue, sweep), Vec::new(), 0);
    while let Some(deletions) = deleting.next_deletions().await? {
        waiting.extend(deletions);
        // Each call costs a commit, so the few deletions of several steps share one.
        let is_due = waiting.len() >= MAX_LISTING / 2 || deleting.after.is_none();
        if is_due && !waiting.is_empty() {
            deleted += waiting.len() as u64;
            owners.carry_out(command, std::mem::take(&mut waiting)).await?;
        }
    }
    Ok(SweptPages { matched: deleted, ..counted })
}

impl Documents {
    /// Deletes the pages that a crawl has not met. The outputs go to `sink`. It is safe to repeat after an error.
    pub async fn sweep(&self, sweep: PageSweep, sink: &mut (impl Sink + ?Sized)) -> Result<SweptPages> {
        sink.before_fold(self).await?;
        let swept = run(self, self.limits(), &mut Store(self, sink), &sweep).await?;
        sink.after_fold().await.map(|()| swept)
    }
}
