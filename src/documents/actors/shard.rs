//! The actor that owns one thread's document actors.
//!
//! It starts an actor for each Url that it is asked about, and passivates the least recently used
//! ones past its budget. It finishes each message before the next, so an actor has no mail left
//! when it passivates, and has written its state before a successor can read the store.
//!
//! Most Urls of a large crawl are not seen again for a long time. So an actor that has had only one update
//! lives in a small share of the budget, where it cannot push out the actors that are updated often.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use actix::prelude::*;
use bytestring::ByteString;

use super::document::{Commit, DocumentActor, Get, GetPage, Rollback, Stage, TextAllowance, WriteBack};
use super::live::Live;
use super::pool::Pool;
use crate::model::{Arrival, BlockedPrefixes, Document, FoundPages, Outcome};
use crate::storage::DocumentStore;
use crate::support::error::{Error, Result, catch_panic};

/// Stages this shard's part of a batch, and answers in the same order.
#[derive(Message)]
#[rtype(result = "Result<Vec<Outcome>>")]
pub(crate) struct StagePart {
    pub batch: u64,
    pub arrivals: Vec<Arrival>,
    pub allowance: Option<Arc<TextAllowance>>,
    pub blocked_prefixes: Option<Arc<BlockedPrefixes>>,
}

/// Commits or rolls back the batches that the inner message names.
#[derive(Clone, Copy, Message)]
#[rtype(result = "Result<()>")]
pub(crate) enum SettleBatches {
    Commit(Commit),
    Rollback(Rollback),
}

/// Asks a [`DocumentSupervisor`](super::DocumentSupervisor) for the committed state of a Url.
#[derive(Debug, Message)]
#[rtype(result = "Result<Option<Document>>")]
pub struct Lookup(pub(super) String);

impl Lookup {
    /// Looks up `url`.
    pub fn new(url: impl Into<String>) -> Self {
        Self(url.into())
    }
}

/// Asks for committed pages. The answer may leave some out, to stay within `READ_BYTES` and one page.
#[derive(Message)]
#[rtype(result = "Result<FoundPages>")]
pub(crate) struct ReadPages {
    pub urls: Vec<String>,
    pub with_text: bool,
}

const READ_BYTES: usize = 2 << 20;

/// Asks which Urls have committed state that is only in memory.
#[derive(Message)]
#[rtype(result = "Result<Vec<ByteString>>")]
pub(crate) struct ListUnwritten;

/// Writes the committed state of these Urls, without syncing it.
#[derive(Message)]
#[rtype(result = "Result<()>")]
pub(crate) struct WriteUrls(pub Vec<ByteString>);

/// Stops every actor once it has written its state, unless it has a staged batch.
#[derive(Clone, Copy, Message)]
#[rtype(result = "Result<()>")]
pub(crate) struct PassivateAll;

/// One part in this many of the budget is for the actors that have had only one update.
const NEWCOMERS_PART: usize = 16;

pub(crate) struct Shard {
    store: DocumentStore,
    /// The actors that have had one update.
    newcomers: Pool,
    /// The actors that have had more.
    regulars: Pool,
    budget: usize,
    /// The Urls of each unsettled batch, oldest first.
    staged: VecDeque<(u64, Vec<ByteString>)>,
    /// Live actors over all shards.
    gauge: Arc<AtomicUsize>,
    /// This shard's part of `gauge`.
    counted: usize,
}

impl Actor for Shard {
    type Context = Context<Self>;
}

impl Shard {
    pub fn new(store: DocumentStore, budget: usize, gauge: Arc<AtomicUsize>) -> Self {
        let (newcomers, regulars) = (Pool::default(), Pool::default());
        Self { store, newcomers, regulars, budget, staged: VecDeque::new(), gauge, counted: 0 }
    }

    /// Makes `url`'s actor the most recently used, starting it if need be.
    fn touch(&mut self, url: &str) -> &mut Live {
        if let Some(newcomer) = self.newcomers.remove(url) {
            return self.regulars.push(newcomer);
        }
        if let Some(regular) = self.regulars.touch(url) {
            return regular;
        }
        self.newcomers.push(Live::start(DocumentActor::new(url, self.store.clone())))
    }

    fn live(&mut self, url: &str) -> Option<&mut Live> {
        self.regulars.get(url).or_else(|| self.newcomers.get(url))
    }

    fn commit(&mut self, commit: Commit) -> Result<()> {
        let count = self.staged.partition_point(|(batch, _)| *batch <= commit.through);
        for url in self.staged.drain(..count).flat_map(|(_, urls)| urls) {
            // A newcomer will soon have to write anyway, and this saves it a message.
            if !self.newcomers.tell(&url, Commit::through(commit.through))? {
                self.regulars.tell(&url, commit)?;
            }
        }
        Ok(())
    }

    fn roll_back(&mut self, rollback: Rollback) -> Result<()> {
        let kept = self.staged.partition_point(|(batch, _)| *batch < rollback.from);
        for url in self.staged.drain(kept..).flat_map(|(_, urls)| urls) {
            if !self.newcomers.tell(&url, rollback)? {
                self.regulars.tell(&url, rollback)?;
            }
        }
        Ok(())
    }

    /// Brings the live actors down to `budget`.
    fn passivate(&mut self, budget: usize) -> Result<()> {
        let oldest_staged = self.staged.front().map_or(u64::MAX, |(batch, _)| *batch);
        let for_newcomers = budget / NEWCOMERS_PART;
        self.newcomers.passivate(for_newcomers, oldest_staged)?;
        self.regulars.passivate(budget - for_newcomers, oldest_staged)?;
        self.count_actors();
        Ok(())
    }

    fn count_actors(&mut self) {
        let live = self.newcomers.len() + self.regulars.len();
        // The sum wraps too, so this also subtracts.
        self.gauge.fetch_add(live.wrapping_sub(self.counted), Relaxed);
        self.counted = live;
    }
}

impl Handler<StagePart> for Shard {
    type Result = Result<Vec<Outcome>>;

    fn handle(&mut self, part: StagePart, _: &mut Context<Self>) -> Self::Result {
        let StagePart { batch, arrivals, allowance, blocked_prefixes } = part;
        let (mut urls, mut outcomes) =
            (Vec::with_capacity(arrivals.len()), Vec::with_capacity(arrivals.len()));
        let staged = arrivals.into_iter().try_for_each(|arrival| {
            let live = self.touch(&arrival.document.url);
            if live.batch != batch {
                live.batch = batch;
                urls.push(live.url.clone());
            }
            let (allowance, blocked_prefixes) = (allowance.clone(), blocked_prefixes.clone());
            outcomes.push(live.ask(Stage { batch, arrival, allowance, blocked_prefixes })?);
            Ok(())
        });
        // After an error, the rollback has to find those that were staged.
        self.staged.push_back((batch, urls));
        self.count_actors();
        staged.map(|()| outcomes)
    }
}

impl Handler<SettleBatches> for Shard {
    type Result = Result<()>;

    fn handle(&mut self, message: SettleBatches, _: &mut Context<Self>) -> Self::Result {
        match message {
            SettleBatches::Commit(commit) => self.commit(commit)?,
            SettleBatches::Rollback(rollback) => self.roll_back(rollback)?,
        }
        self.passivate(self.budget)
    }
}

impl Handler<Lookup> for Shard {
    type Result = Result<Option<Document>>;

    /// A lookup starts no actor, so that reading never pushes out the Urls that are being updated.
    fn handle(&mut self, Lookup(url): Lookup, _: &mut Context<Self>) -> Self::Result {
        match self.live(&url) {
            Some(live) => live.ask(Get),
            None => catch_panic(|| self.store.get(&url)).map_err(Error::Panicked)?,
        }
    }
}

impl Handler<ReadPages> for Shard {
    type Result = Result<FoundPages>;

    fn handle(&mut self, ReadPages { urls, with_text }: ReadPages, _: &mut Context<Self>) -> Self::Result {
        let (mut found, mut bytes) = (FoundPages::new(), 0);
        for url in urls {
            let page = match self.live(&url) {
                Some(live) => live.ask(GetPage { with_text })?,
                None => {
                    catch_panic(|| self.store.stored_page(&url, with_text)).map_err(Error::Panicked)??
                }
            };
            bytes += page.as_ref().map_or(0, |page| page.document.size());
            found.insert(url, page);
            if bytes > READ_BYTES {
                break;
            }
        }
        Ok(found)
    }
}

impl Handler<ListUnwritten> for Shard {
    type Result = Result<Vec<ByteString>>;

    fn handle(&mut self, _: ListUnwritten, _: &mut Context<Self>) -> Self::Result {
        Ok(self.regulars.unwritten())
    }
}

impl Handler<WriteUrls> for Shard {
    type Result = Result<()>;

    fn handle(&mut self, WriteUrls(urls): WriteUrls, _: &mut Context<Self>) -> Self::Result {
        urls.iter().try_for_each(|url| self.regulars.tell(url, WriteBack).map(drop))
    }
}

impl Handler<PassivateAll> for Shard {
    type Result = Result<()>;

    fn handle(&mut self, _: PassivateAll, _: &mut Context<Self>) -> Self::Result {
        self.passivate(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::documents::actors::document::ACTOR_BYTES;
    use crate::support::runtime::start_ordered;

    fn start(budget: usize) -> (Addr<Shard>, DocumentStore, Arc<AtomicUsize>) {
        let (store, gauge) = (DocumentStore::in_memory(), Arc::new(AtomicUsize::new(0)));
        (start_ordered(Shard::new(store.clone(), budget, gauge.clone())), store, gauge)
    }

    async fn stage(shard: &Addr<Shard>, batch: u64, urls: &[&str]) -> Vec<Outcome> {
        let arrivals = urls.iter().map(|url| Document::new(*url, 1, "text")).map(Arrival::update).collect();
        shard
            .send(StagePart { batch, arrivals, allowance: None, blocked_prefixes: None })
            .await
            .unwrap()
            .unwrap()
    }

    async fn commit_behind(shard: &Addr<Shard>, through: u64) {
        shard.send(SettleBatches::Commit(Commit { through, write_behind: true })).await.unwrap().unwrap();
    }

    #[actix::test]
    async fn the_least_recently_used_actor_passivates_and_writes_its_state() {
        let (shard, store, live) = start(ACTOR_BYTES * 5 / 2);
        stage(&shard, 1, &["a", "b", "b"]).await;
        stage(&shard, 2, &["a", "c", "c"]).await;
        commit_behind(&shard, 2).await;
        assert_eq!(live.load(Relaxed), 2);
        assert_eq!(["a", "b", "c"].map(|url| store.get(url).unwrap().is_some()), [false, true, false]);
        assert_eq!(stage(&shard, 3, &["b"]).await, [Outcome::Unchanged]);
    }

    #[actix::test]
    async fn urls_that_are_seen_once_push_out_none_that_is_seen_often() {
        let (shard, store, live) = start(ACTOR_BYTES * 5 / 2);
        stage(&shard, 1, &["often", "often", "a", "b", "c"]).await;
        commit_behind(&shard, 1).await;
        assert_eq!((live.load(Relaxed), store.get("often").unwrap()), (1, None));
        shard.send(PassivateAll).await.unwrap().unwrap();
        assert!(live.load(Relaxed) == 0 && store.get("often").unwrap().is_some());
    }

    #[actix::test]
    async fn an_actor_with_staged_state_outlives_any_budget() {
        let (shard, store, live) = start(0);
        stage(&shard, 1, &["a"]).await;
        stage(&shard, 2, &["b"]).await;
        commit_behind(&shard, 1).await;
        assert_eq!(live.load(Relaxed), 1);
        commit_behind(&shard, 2).await;
        assert_eq!(live.load(Relaxed), 0);
        assert!(store.get("b").unwrap().is_some());
    }
}
