//! The handle by which an operator or a program asks about deliveries.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::DropGuard;

use super::instances::Instances;
use super::state::{PageState, Standing, standing};
use crate::documents::pages::catalogue;
use crate::model::{Document, Listing, MAX_LISTING, Scanned, StoredPage, UrlRange};
use crate::service::delivery::courier::{Courier, Interest};
use crate::service::delivery::feed::Feed;
use crate::service::delivery::{self};
use crate::support::error::{Error, Result};

/// One call of `out_of_step` looks at no more than this many steps of a scan.
const STEPS_IN_A_LISTING: usize = 20;

/// A cloneable handle to the delivery of pages to their queues. It says which pages are in step, and mends
/// the others. On Kafka each call covers every instance, or fails.
#[derive(Clone)]
pub struct Deliveries {
    pub(crate) courier: Arc<Courier>,
    pub(crate) instances: Arc<dyn Instances>,
    _running: Arc<DropGuard>,
}

/// Why a page is or is not indexed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The page, with its text left empty.
    pub document: Document,
    /// The BLAKE3 hash of its text.
    pub digest: [u8; 32],
    /// By name, each queue that is fed or has had a job for the page.
    pub queues: BTreeMap<String, Standing>,
}

/// Some pages that are not current.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutOfStep {
    /// The pages, and where the next ones start.
    pub listing: Listing,
    /// The state of each of them.
    pub states: Vec<PageState>,
}

impl Deliveries {
    pub(crate) fn start(courier: Arc<Courier>, instances: Arc<dyn Instances>) -> Self {
        Self { _running: Arc::new(delivery::start(&courier)), courier, instances }
    }

    /// How `url` stands in each queue. It is `None` if the Url has no document.
    pub async fn explain(&self, url: &str) -> Result<Option<Explanation>> {
        explain(&*self.instances, Some(self), url).await
    }

    /// Up to `limit` pages of `range` that are not current in `queue`, deleted ones too, and at most 1000.
    /// It looks at a bounded number of pages, so it may find few or none before the end.
    pub async fn out_of_step(&self, queue: &str, range: UrlRange, limit: usize) -> Result<OutOfStep> {
        let (feed, limit) = (self.courier.feed(queue)?, limit.clamp(1, MAX_LISTING));
        let (mut found, mut states) =
            (Scanned { pages: Vec::new(), next: Some(range.after.clone()) }, Vec::new());
        for _ in 0..STEPS_IN_A_LISTING {
            let Some(after) = found.next.take_if(|_| states.is_empty()) else { break };
            let scanned =
                catalogue::list(&*self.instances, range.clone().after(after).deleted(true), MAX_LISTING)
                    .await?;
            let standings = self.standings(feed, &scanned.pages).await?;
            for (page, Standing { state, .. }) in scanned.pages.into_iter().zip(standings) {
                if state != PageState::Current {
                    found.pages.push(page);
                    states.push(state);
                }
            }
            found.next = scanned.next;
        }
        found.truncate(limit);
        states.truncate(limit);
        Ok(OutOfStep { listing: found.into(), states })
    }

    /// For how long this instance has had changes that `queue` has not taken, as when its backlog is full.
    pub fn behind(&self, queue: &str) -> Option<Duration> {
        let follower = Interest::Queue(self.courier.feed(queue).ok()?.clone()).name();
        Some(self.courier.reaches.borrow().get(&follower)?.behind_since?.elapsed())
    }

    #[cfg(feature = "http")]
    pub(crate) fn feeds(&self, queue: &str) -> bool {
        self.courier.feed(queue).is_ok_and(|feed| feed.is_fed())
    }

    /// The queue to take where an operator names none: the default one, unless only another is fed.
    #[cfg(feature = "http")]
    pub(crate) fn usual_queue<'a>(&'a self, default: &'a str) -> Result<&'a str> {
        let fed: Vec<&str> = self.courier.feeds.iter().filter(|feed| feed.is_fed()).map(Feed::name).collect();
        match fed[..] {
            [only] => Ok(only),
            _ if fed.is_empty() || fed.contains(&default) => Ok(default),
            _ => Err(Error::Invalid(format!("name one of the fed queues: {}", fed.join(", ")))),
        }
    }

    pub(super) async fn standings(&self, feed: &Feed, pages: &[StoredPage]) -> Result<Vec<Standing>> {
        let inherits = self.courier.register().await?.get(feed.name()) == Some(&true);
        let judge = |(page, key): (&StoredPage, _)| {
            standing(&feed.present(page), key, inherits && page.is_inherited, feed.heals)
        };
        Ok(pages.iter().zip(feed.keys(pages).await?).map(judge).collect())
    }
}

/// A daemon with no queues has the document alone to show.
pub(crate) async fn explain(
    instances: &dyn Instances,
    deliveries: Option<&Deliveries>,
    url: &str,
) -> Result<Option<Explanation>> {
    let Some(page) = instances.describe(&[url.to_owned()]).await?.pop() else { return Ok(None) };
    let mut queues = BTreeMap::new();
    if let Some(deliveries) = deliveries {
        for feed in &deliveries.courier.feeds {
            let standing = deliveries
                .standings(feed, std::slice::from_ref(&page))
                .await?
                .pop()
                .ok_or(Error::Stopping)?;
            if feed.is_fed() || standing.job.is_some() {
                queues.insert(feed.name().to_owned(), standing);
            }
        }
    }
    Ok(Some(Explanation { document: page.document, digest: page.digest.0, queues }))
}
