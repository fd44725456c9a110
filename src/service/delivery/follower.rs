//! Follows the log of changes for one queue, or for the purges of all queues.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;

use super::courier::{BACKLOG_POLL, Courier, Interest, ORDERS_AT_ONCE, Reach};
use super::feed::{Cause, Feed, Order};
use super::log::Positions;
use super::registration::position_prefix;
use crate::documents::pages::catalogue::{self, Catalogue};
use crate::model::{ChangeKind, LoggedChange, MAX_LISTING, StoredPage, UrlRange};
use crate::support::error::{Error, Result};

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// An obstacle that lasts this long is logged. Shorter ones come with every rebalance.
const LOGGED_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Follower {
    courier: Arc<Courier>,
    interest: Interest,
    name: String,
    /// In the partitions that this instance owns, every change before these has been dealt with.
    cursors: Positions,
    has_warned: bool,
}

impl Follower {
    pub fn new(courier: Arc<Courier>, interest: Interest) -> Self {
        Self { courier, name: interest.name(), interest, cursors: Positions::new(), has_warned: false }
    }

    pub async fn run(mut self) {
        // However this task ends, nobody is left waiting for it.
        let _ending = Ending(self.courier.clone(), self.name.clone());
        loop {
            let ends = self.courier.log.ends();
            match self.catch_up(&ends).await {
                Ok(()) => self.courier.log.await_growth(&ends).await,
                Err(Error::Stopping) => return,
                Err(error) => {
                    self.report_obstacle(error);
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    fn report(&self, change: impl FnOnce(&mut Reach)) {
        self.courier.reaches.send_modify(|all| change(all.entry(self.name.clone()).or_default()));
    }

    fn report_obstacle(&mut self, error: Error) {
        let behind_since = self.courier.reaches.borrow().get(&self.name).and_then(|reach| reach.behind_since);
        if !self.has_warned && behind_since.is_some_and(|since| since.elapsed() > LOGGED_AFTER) {
            self.has_warned = true;
            tracing::warn!(follower = self.name, %error, "change jobs are falling behind the documents");
        }
        self.report(|reach| reach.obstacle = Some(error));
    }

    /// Deals with every change before `ends`.
    async fn catch_up(&mut self, ends: &Positions) -> Result<()> {
        self.report(|reach| reach.behind_since = reach.behind_since.or(Some(Instant::now())));
        self.load_cursors(ends).await?;
        while self.cursors != *ends {
            self.step(ends).await?;
        }
        if std::mem::take(&mut self.has_warned) {
            tracing::info!(follower = self.name, "change jobs have caught up with the documents");
        }
        self.report(|reach| *reach = Reach { positions: self.cursors.clone(), ..Reach::default() });
        Ok(())
    }

    async fn load_cursors(&mut self, ends: &Positions) -> Result<()> {
        self.courier.register().await?;
        self.cursors.retain(|partition, _| ends.contains_key(partition));
        if self.cursors.len() < ends.len() {
            let prefix = position_prefix(&*self.courier.log, &self.name);
            let stored = self.courier.backend().cursors(prefix.clone()).await?;
            for partition in ends.keys() {
                let cursor = stored.get(&format!("{prefix}{partition}")).copied();
                self.cursors.entry(*partition).or_insert(cursor.unwrap_or(0));
            }
        }
        Ok(())
    }

    /// Deals with the next changes, and only then moves the cursors past them.
    async fn step(&mut self, ends: &Positions) -> Result<()> {
        let (mut changes, mut moved) = (Vec::new(), Positions::new());
        for (partition, cursor) in self.cursors.clone() {
            let end = ends[&partition];
            if cursor == end || changes.len() > MAX_LISTING {
                continue;
            }
            match self.courier.log.read(partition, cursor..end).await? {
                Some((read, next)) => {
                    changes.extend(read);
                    moved.insert(partition, next);
                }
                None => {
                    self.compare_all_pages().await?;
                    moved.insert(partition, end);
                }
            }
        }
        self.carry_out(self.orders(changes)).await?;

        self.cursors.extend(&moved);
        self.report(|reach| reach.positions.clone_from(&self.cursors));
        let prefix = position_prefix(&*self.courier.log, &self.name);
        let named = moved.into_iter().map(|(partition, cursor)| (format!("{prefix}{partition}"), cursor));
        self.courier.backend().set_cursors(named.collect(), true).await
    }

    /// One order for each page that has a change of interest, with the highest priority among them.
    fn orders(&self, changes: Vec<LoggedChange>) -> VecDeque<Order> {
        let is_wanted = |change: &LoggedChange| match &self.interest {
            Interest::Queue(feed) => feed.wants(change.kind),
            Interest::Purges => change.kind == ChangeKind::Purge,
        };
        let mut orders = LinkedHashMap::<String, Order>::new();
        for order in changes.into_iter().filter(is_wanted).map(Order::of) {
            if let Some(earlier) = orders.get_mut(&order.url) {
                earlier.cause = earlier.cause.max(order.cause);
                earlier.priority = earlier.priority.max(order.priority);
                earlier.traceparent = order.traceparent.or(earlier.traceparent.take());
            } else {
                orders.insert(order.url.clone(), order);
            }
        }
        orders.into_iter().map(|(_, order)| order).collect()
    }

    async fn carry_out(&mut self, mut orders: VecDeque<Order>) -> Result<()> {
        match self.interest.clone() {
            Interest::Queue(feed) => self.queue(&feed, orders).await,
            Interest::Purges => {
                for orders in orders.make_contiguous().chunks(ORDERS_AT_ONCE) {
                    self.take_down(orders.iter().map(|order| order.url.clone()).collect()).await?;
                }
                Ok(())
            }
        }
    }

    /// Queues jobs as fast as the backlog has room for them.
    async fn queue(&mut self, feed: &Feed, mut orders: VecDeque<Order>) -> Result<()> {
        let mut room = usize::MAX;
        while !orders.is_empty() {
            let mut added = 0;
            match self.courier.send_some(feed, &mut orders, room, &mut added).await {
                Err(error @ Error::Overloaded(_)) => {
                    // With room in the backlog it is the disk that is full, which takes longer to mend.
                    if added == 0 && feed.scheduler.room().await? > 0 {
                        tokio::time::sleep(RETRY_PAUSE).await;
                    }
                    room = self.await_room(feed, error).await?;
                }
                result => result?,
            }
        }
        Ok(())
    }

    async fn await_room(&mut self, feed: &Feed, refusal: Error) -> Result<usize> {
        loop {
            self.report_obstacle(refusal.clone());
            match feed.scheduler.room().await? {
                0 => tokio::time::sleep(BACKLOG_POLL).await,
                room => return Ok(usize::try_from(room).unwrap_or(usize::MAX)),
            }
        }
    }

    /// The deletions come first, because from then on no job with the old text can be retried.
    async fn take_down(&self, urls: Vec<String>) -> Result<()> {
        let courier = &self.courier;
        let in_use = courier.scheduler().queues_in_use().await?;
        for feed in &courier.feeds {
            if feed.is_fed() || in_use.iter().any(|queue| queue.queue_name() == feed.name()) {
                courier.send_all(feed, urls.iter().map(|url| Order::new(url, Cause::Purge, 0))).await?;
            }
        }
        // A page that is unblocked meanwhile gets its next job only after this, or that would be emptied too.
        let mut turns = Vec::new();
        for feed in &courier.feeds {
            turns.push(feed.scheduler.own().delivery.lock().await);
        }
        // While a page is blocked, no job of any generation may keep its text, not even one from a backup.
        let spared_from =
            |page: &StoredPage| if page.document.blocked { u64::MAX } else { page.document.generation };
        let pages = courier.log.documents().describe(&urls).await?;
        courier
            .scheduler()
            .purge(pages.iter().map(|page| (page.url().to_owned(), spared_from(page))).collect())
            .await
    }

    /// Finds the changes that the log has lost, by comparing every page with its newest job.
    async fn compare_all_pages(&mut self) -> Result<()> {
        tracing::info!(
            follower = self.name,
            "the outbox lacks some changes, so all pages are compared with their jobs"
        );
        let mut after = Some(String::new());
        while let Some(url) = after {
            let range = UrlRange::default().after(url).deleted(true);
            let scanned = catalogue::list(self.courier.log.documents(), range, MAX_LISTING).await?;
            after = scanned.next;
            let orders = self.orders_for(scanned.pages).await?;
            self.carry_out(orders).await?;
        }
        Ok(())
    }

    async fn orders_for(&self, mut pages: Vec<StoredPage>) -> Result<VecDeque<Order>> {
        let Interest::Queue(feed) = &self.interest else {
            pages.retain(|page| page.document.may_be_left_by_a_purge() && !page.is_inherited);
            return Ok(pages.iter().map(|page| Order::new(page.url(), Cause::Purge, 0)).collect());
        };
        pages.retain(|page| feed.is_fed() || (page.document.generation > 0 && !page.document.blocked));
        let mut orders = VecDeque::new();
        for (page, key) in pages.iter().zip(feed.keys(&pages).await?) {
            if !key
                .and_then(|key| key.content())
                .map_or(page.is_inherited, |content| feed.present(page).is(content))
            {
                orders.push_back(Order::new(page.url(), Cause::Change, 0));
            }
        }
        Ok(orders)
    }
}

struct Ending(Arc<Courier>, String);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0
            .reaches
            .send_modify(|all| all.entry(self.1.clone()).or_default().obstacle = Some(Error::Stopping));
    }
}
