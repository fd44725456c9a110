//! One queue as a receiver of pages: which changes it wants, and what a job for a page looks like.

use serde::Serialize;

use crate::jobs::{NewJob, Scheduler};
use crate::model::{
    Aspects, ChangeKind, Content, Document, Intent, KeyState, LoggedChange, Present, StoredPage,
};
use crate::support::error::Result;

/// Below the priority of live work.
pub(crate) const BACKGROUND_PRIORITY: i32 = -1;

/// The changes that make jobs in a queue. A purge makes one in every queue.
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Follows {
    Changes,
    Repairs,
    Nothing,
}

#[derive(Clone)]
pub(crate) struct Feed {
    pub scheduler: Scheduler,
    pub follows: Follows,
    pub aspects: Aspects,
    pub heals: bool,
}

/// Why a page is to get a job.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    Change,
    Repair,
    Purge,
    /// It gets one even if it is in step.
    Again,
    /// As `Again`, and a Url with no document gets a deletion.
    AgainOrDelete,
}

/// Asks for a job for one page.
pub(crate) struct Order {
    pub url: String,
    pub cause: Cause,
    pub priority: i32,
    pub traceparent: Option<String>,
}

#[derive(Serialize)]
struct Payload<'a> {
    #[serde(flatten)]
    document: &'a Document,
    #[serde(rename = "Digest")]
    digest: String,
}

impl Order {
    pub fn new(url: impl Into<String>, cause: Cause, priority: i32) -> Self {
        Self { url: url.into(), cause, priority, traceparent: None }
    }

    pub fn of(LoggedChange { url, kind, priority, traceparent }: LoggedChange) -> Self {
        let cause = match kind {
            ChangeKind::Details | ChangeKind::Text => Cause::Change,
            ChangeKind::Repair => Cause::Repair,
            ChangeKind::Purge => Cause::Purge,
        };
        Self { url, cause, priority, traceparent }
    }
}

impl Feed {
    pub fn new(scheduler: Scheduler, follows: Follows) -> Self {
        Self { scheduler, follows, aspects: Aspects::default(), heals: true }
    }

    pub fn name(&self) -> &str {
        self.scheduler.queue_name()
    }

    pub fn is_fed(&self) -> bool {
        self.follows == Follows::Changes
    }

    /// Purges have a follower of their own, which a full backlog does not hold up. A fed queue follows them
    /// too, in case it was away at the time.
    pub fn wants(&self, kind: ChangeKind) -> bool {
        match kind {
            ChangeKind::Details => self.is_fed() && (self.aspects.dates || self.aspects.meta),
            ChangeKind::Text | ChangeKind::Purge => self.is_fed(),
            ChangeKind::Repair => self.follows != Follows::Nothing,
        }
    }

    pub fn present(&self, page: &StoredPage) -> Present {
        Present::new(&page.document, page.digest, self.aspects)
    }

    /// What the queue remembers of each of `pages`.
    pub async fn keys(&self, pages: &[StoredPage]) -> Result<Vec<Option<KeyState>>> {
        let queue = &self.scheduler.own().name;
        self.scheduler.backend().keys(pages.iter().map(|page| queue.digest_of(page.url())).collect()).await
    }

    /// The job that `order` asks for. `page` has its text.
    pub fn job(&self, page: &StoredPage, order: &Order) -> NewJob {
        let document = &page.document;
        // A vector that grows by doubling can take twice what is counted for it.
        let mut payload = Vec::with_capacity(document.size() + document.size() / 16 + 384);
        // Strings and integers always serialize, and a `Vec` takes every write.
        let _ = serde_json::to_writer(&mut payload, &Payload { document, digest: page.digest.to_hex() });

        let mut new =
            NewJob::new(payload).key(document.url(), document.fetch_time()).priority(order.priority);
        new.intent = match order.cause {
            Cause::Change => Intent::Change(self.present(page)),
            Cause::Repair | Cause::Purge => Intent::Overruled,
            Cause::Again | Cause::AgainOrDelete => Intent::Reprocess,
        };
        new.limited = order.cause != Cause::Purge;
        let content = Content::of(document, page.digest);
        (new.job.fingerprint, new.job.details) = (Some(content.fingerprint), content.details);
        new.job.generation = document.generation();
        new.job.revision = if document.deleted { u64::MAX } else { u64::MAX - document.first_fetch_time() };
        new.job.traceparent.clone_from(&order.traceparent);
        new
    }
}
