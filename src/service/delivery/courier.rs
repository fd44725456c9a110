//! Turns orders into jobs. Every change job of an instance passes through here.
//!
//! No job may carry an older state of its page than the job before it. Within a process, a page is therefore
//! read and its job is stored under one lock of the queue. Among instances, a job names its sender's term for
//! the partition, and the storage refuses it once another instance has begun a later one.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::sync::{Mutex, OnceCell, watch};

use super::feed::{Cause, Feed, Follows, Order};
use super::log::{ChangeLog, Positions};
use super::registration::{self, CHANGES, PURGES, REPAIRS};
use crate::jobs::{Backend, Scheduler};
use crate::model::{Fence, StoredPage};
use crate::support::error::{Error, Result};
use crate::support::failpoint;

pub(crate) const ORDERS_AT_ONCE: usize = 256;
pub(crate) const BACKLOG_POLL: Duration = Duration::from_millis(25);
/// The longest that the answer to an update waits for its jobs.
#[cfg(feature = "http")]
const PATIENCE: Duration = Duration::from_secs(10);

/// What one follower is for.
#[derive(Clone)]
pub(crate) enum Interest {
    Queue(Feed),
    Purges,
}

/// How far one follower has come.
#[derive(Clone, Default)]
pub(crate) struct Reach {
    pub positions: Positions,
    /// Why it cannot go on, such as a full backlog.
    pub obstacle: Option<Error>,
    /// Since when there have been changes that it has not queued.
    pub behind_since: Option<Instant>,
}

pub(crate) struct Courier {
    pub log: Arc<dyn ChangeLog>,
    /// One for each of the scheduler's queues.
    pub feeds: Vec<Feed>,
    /// By the name of the follower.
    pub reaches: watch::Sender<BTreeMap<String, Reach>>,
    /// By partition.
    terms: Mutex<HashMap<u32, u64>>,
    /// As `registration::fed_queues` gives them.
    fed_queues: OnceCell<BTreeMap<String, bool>>,
}

impl Interest {
    pub fn name(&self) -> String {
        match self {
            Self::Queue(feed) => format!("{}{}", if feed.is_fed() { CHANGES } else { REPAIRS }, feed.name()),
            Self::Purges => PURGES.into(),
        }
    }
}

impl Reach {
    fn has_passed(&self, ends: &Positions) -> bool {
        ends.iter().all(|(partition, end)| self.positions.get(partition) >= Some(end))
    }
}

impl Courier {
    pub fn new(log: Arc<dyn ChangeLog>, feeds: Vec<Feed>) -> Arc<Self> {
        let courier = Self {
            log,
            feeds,
            reaches: Default::default(),
            terms: Mutex::default(),
            fed_queues: OnceCell::new(),
        };
        courier
            .reaches
            .send_replace(courier.interests().map(|interest| (interest.name(), Reach::default())).collect());
        Arc::new(courier)
    }

    pub fn interests(&self) -> impl Iterator<Item = Interest> {
        let following = self.feeds.iter().filter(|feed| feed.follows != Follows::Nothing);
        following.cloned().map(Interest::Queue).chain([Interest::Purges])
    }

    pub fn scheduler(&self) -> &Scheduler {
        &self.feeds[0].scheduler
    }

    pub fn backend(&self) -> &dyn Backend {
        self.scheduler().backend()
    }

    /// The error for an unknown name lists the known ones.
    pub fn feed(&self, name: &str) -> Result<&Feed> {
        self.scheduler().in_queue(name)?;
        self.feeds.iter().find(|feed| feed.name() == name).ok_or(Error::Stopping)
    }

    /// Returns once every follower has a cursor. A change that is committed before that could be passed over.
    pub async fn register(&self) -> Result<&BTreeMap<String, bool>> {
        let register = async || {
            let followers = self.interests().map(|interest| interest.name()).collect();
            registration::register(self.backend(), &*self.log, followers).await?;
            registration::fed_queues(self.backend()).await
        };
        self.fed_queues.get_or_try_init(register).await
    }

    /// Carries out up to `most` of the first `orders`, which name different pages, and counts the jobs that it
    /// adds in `added`. The orders that it has not carried out stay.
    pub async fn send_some(
        &self,
        feed: &Feed,
        orders: &mut VecDeque<Order>,
        most: usize,
        added: &mut u64,
    ) -> Result<()> {
        let _in_turn = feed.scheduler.own().delivery.lock().await;
        let count = most.min(ORDERS_AT_ONCE).min(orders.len());
        let urls: Vec<String> = orders.range(..count).map(|order| order.url.clone()).collect();
        let fences = self.fences(&urls).await?;
        let mut pages = self.log.pages(urls).await?;
        failpoint::hit("delivery::read");

        let (mut left, mut sending) = (Vec::new(), Vec::new());
        for (order, fence) in orders.drain(..count).zip(fences) {
            let page = match pages.remove(&order.url) {
                Some(Some(page)) => page,
                Some(None) if order.cause == Cause::AgainOrDelete => StoredPage::absent(&order.url),
                Some(None) => continue,
                None => {
                    left.push(order);
                    continue;
                }
            };
            let mut new = feed.job(&page, &order);
            new.fence.clone_from(&fence);
            sending.push(async move { (feed.scheduler.submit_unchecked(new).await, order, fence) });
        }

        let mut result = Ok(());
        for (answer, order, fence) in join_all(sending).await.into_iter().rev() {
            match answer {
                Ok(accepted) => *added += u64::from(accepted.added),
                Err(error) => {
                    if let Some(fence) = fence.filter(|_| matches!(error, Error::Unavailable(_))) {
                        let partition = self.log.partition_of(&order.url);
                        self.terms
                            .lock()
                            .await
                            .retain(|held, term| (*held, *term) != (partition, fence.term));
                    }
                    left.insert(0, order);
                    result = Err(error);
                }
            }
        }
        for order in left.into_iter().rev() {
            orders.push_front(order);
        }
        result
    }

    /// As `send_some`, for all of `orders`. It returns how many jobs it has added.
    pub async fn send_all(&self, feed: &Feed, orders: impl Iterator<Item = Order>) -> Result<u64> {
        let (mut orders, mut added) = (orders.collect::<VecDeque<_>>(), 0);
        while !orders.is_empty() {
            self.send_some(feed, &mut orders, usize::MAX, &mut added).await?;
        }
        Ok(added)
    }

    /// The fence for each of `urls`. A term must begin before the pages are read.
    async fn fences(&self, urls: &[String]) -> Result<Vec<Option<Fence>>> {
        if !(self.log.is_shared() && self.backend().is_shared()) {
            return Ok(vec![None; urls.len()]);
        }
        let (mut terms, mut fences, owned) = (self.terms.lock().await, Vec::new(), self.log.ends());
        for partition in urls.iter().map(|url| self.log.partition_of(url)) {
            let name = registration::term_name(&*self.log, partition);
            let term = match terms.get(&partition) {
                Some(term) => *term,
                None if owned.contains_key(&partition) => self.backend().begin_term(name.clone()).await?,
                None => return Err(Error::Unavailable("the partitions have just moved".into())),
            };
            terms.insert(partition, term);
            fences.push(Some(Fence { name, term }));
        }
        Ok(fences)
    }

    /// Returns once the changes so far have their jobs, except in a queue that is held up or far behind.
    /// It needs a tokio runtime.
    #[cfg(feature = "http")]
    pub async fn await_jobs_briefly(&self) {
        let (ends, mut reaches) = (self.log.ends(), self.reaches.subscribe());
        let is_excused = |reach: &Reach| {
            reach.obstacle.is_some() || reach.behind_since.is_some_and(|since| since.elapsed() > PATIENCE)
        };
        let queued =
            reaches.wait_for(|all| all.values().all(|reach| reach.has_passed(&ends) || is_excused(reach)));
        let _ = tokio::time::timeout(PATIENCE, queued).await;
    }

    /// Returns once the followers that are `awaited` have dealt with the changes so far. It waits for room in a
    /// backlog, and fails on any other obstacle.
    pub async fn await_followers(&self, awaited: impl Fn(&str) -> bool) -> Result<()> {
        let (ends, mut reaches) = (self.log.ends(), self.reaches.subscribe());
        loop {
            let mut is_done = true;
            for (name, reach) in reaches.borrow_and_update().iter() {
                match &reach.obstacle {
                    _ if !awaited(name) || reach.has_passed(&ends) => {}
                    Some(Error::Overloaded(_)) if name != PURGES => is_done = false,
                    Some(error) => return Err(error.clone()),
                    None => is_done = false,
                }
            }
            if is_done {
                return Ok(());
            }
            reaches.changed().await.map_err(|_| Error::Stopping)?;
        }
    }
}
