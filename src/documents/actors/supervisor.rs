//! The actor that owns the chain of staged batches, and spreads each over the shards.
//!
//! A batch may judge a duplicate against any earlier one. So batches commit in order, and a
//! rollback takes every later batch with it. All that become ready during one fsync share the next.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use actix::prelude::*;
use futures::future::{join_all, try_join_all};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::document::{Commit, Rollback, TextAllowance};
use super::shard::{
    ListUnwritten, Lookup, PassivateAll, ReadPages, SettleBatches, Shard, StagePart, WriteUrls,
};
use crate::documents::activity::Instruments;
use crate::documents::fold::batch::{Resolve, StagedBatch};
use crate::documents::fold::summary::Summary;
use crate::documents::outbox::Outbox;
use crate::model::{Action, Arrival, BlockedPrefixes, Document, FoundPages, Marker, Outcome, Output};
use crate::storage::DocumentStore;
use crate::support::error::{Error, Result};
use crate::support::failpoint;
use crate::support::runtime::{blocking, start_ordered};

/// Few enough that a write-back never holds up staging for long.
const WRITE_BACK_SLICE: usize = 128;
/// For the live actors of a supervisor that is started alone.
const STANDALONE_BUDGET: usize = 32 << 20;

/// Stages updates as the next batch. It checks no [`Limits`](crate::documents::Limits): a handle does that.
#[derive(Debug, Message)]
#[rtype(result = "Result<StagedBatch>")]
pub struct StageBatch {
    pub(crate) arrivals: Vec<Arrival>,
    pub(crate) allowance: Option<Arc<TextAllowance>>,
    pub(crate) rolled_back: Option<RollbackFlag>,
    /// Held until the batch leaves the chain.
    pub(crate) permit: Option<OwnedSemaphorePermit>,
}

impl StageBatch {
    /// Stages `updates` in their order.
    pub fn new(updates: impl IntoIterator<Item = Document>) -> Self {
        Self::of(updates.into_iter().map(Arrival::update).collect())
    }

    pub(crate) fn of(arrivals: Vec<Arrival>) -> Self {
        Self { arrivals, allowance: None, rolled_back: None, permit: None }
    }
}

/// Is shared by one caller's batches, and set when an earlier batch's rollback takes one of them along.
/// The caller's further batches are then refused.
#[derive(Clone, Debug, Default)]
pub(crate) struct RollbackFlag(Arc<AtomicBool>);

/// Has each later output told to a recipient, as [`Changed`], once its state is stored.
#[derive(Debug, Message)]
#[rtype(result = "()")]
pub struct SubscribeToOutputs(Recipient<Changed>);

impl SubscribeToOutputs {
    /// The subscription ends when `subscriber` stops.
    pub fn new(subscriber: Recipient<Changed>) -> Self {
        Self(subscriber)
    }
}

/// Tells a subscriber of one output.
#[derive(Clone, Debug, Message)]
#[rtype(result = "()")]
pub struct Changed(Output);

impl Changed {
    /// The document, and what changed.
    pub fn output(&self) -> &Output {
        &self.0
    }
}

/// Writes all committed state that is only in memory, without syncing it.
#[derive(Message)]
#[rtype(result = "Result<()>")]
pub(crate) struct WriteAll;

/// Replaces the blocked prefixes, after the store has been opened or written to directly.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct SetBlockedPrefixes(pub BlockedPrefixes);

/// Refuses new batches, rolls back the undecided ones, and answers once the others are committed.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Close(pub oneshot::Sender<Result<()>>);

/// A batch in the chain.
#[derive(Default)]
struct Link {
    batch: u64,
    /// Set once the batch's holder has asked for the commit.
    reply: Option<oneshot::Sender<Result<()>>>,
    outcomes: Vec<Outcome>,
    summary: Summary,
    rolled_back: Option<RollbackFlag>,
    /// The blocked prefixes before this batch, for its rollback.
    earlier_prefixes: Arc<BlockedPrefixes>,
    _permit: Option<OwnedSemaphorePermit>,
}

/// The actor that stages, commits and rolls back batches of updates, in order.
pub struct DocumentSupervisor {
    shards: Vec<Addr<Shard>>,
    hasher: RandomState,
    store: DocumentStore,
    /// Whether the store is a cache, which needs neither each commit at once nor an fsync.
    write_behind: bool,
    outbox: Option<Arc<Outbox>>,
    /// The batches that are staged and not yet committing, oldest first.
    chain: VecDeque<Link>,
    last_batch: u64,
    /// As the staged batches leave them.
    blocked_prefixes: Arc<BlockedPrefixes>,
    committing: bool,
    /// Why no batch is accepted any more.
    refusal: Option<Error>,
    subscribers: Vec<Recipient<Changed>>,
    instruments: Instruments,
}

impl Actor for DocumentSupervisor {
    type Context = Context<Self>;
}

impl DocumentSupervisor {
    /// A supervisor of `store`, which nothing else may write to. Its document actors run on the
    /// calling thread.
    ///
    /// # Panics
    /// Outside an actix `System`, as starting any actor does.
    pub fn new(store: DocumentStore) -> Self {
        let instruments = Instruments::default();
        let shard = Shard::new(store.clone(), STANDALONE_BUDGET, instruments.live_actors.clone());
        Self::over(vec![start_ordered(shard)], store, false, None, instruments)
    }

    pub(crate) fn over(
        shards: Vec<Addr<Shard>>,
        store: DocumentStore,
        write_behind: bool,
        outbox: Option<Arc<Outbox>>,
        instruments: Instruments,
    ) -> Self {
        Self {
            shards,
            hasher: RandomState::new(),
            store,
            write_behind,
            outbox,
            chain: VecDeque::new(),
            last_batch: 0,
            blocked_prefixes: Arc::default(),
            committing: false,
            refusal: None,
            subscribers: Vec::new(),
            instruments,
        }
    }

    fn shard_of(&self, url: &str) -> usize {
        (self.hasher.hash_one(url) % self.shards.len() as u64) as usize
    }

    /// Fails if no batch is accepted, or none of this caller's.
    fn check_open(&self, rolled_back: Option<&RollbackFlag>, arrivals: &[Arrival]) -> Result<()> {
        if let Some(error) = &self.refusal {
            return Err(error.clone());
        }
        if rolled_back.is_some_and(|flag| flag.0.load(Relaxed)) {
            return Err(Error::RolledBack);
        }
        let is_purge = |arrival: &Arrival| arrival.command.action == Action::Purge;
        if !arrivals.is_empty() && arrivals.iter().all(is_purge) {
            return self.store.check_space_to_purge();
        }
        self.store.check_space()
    }

    /// Follows the markers among `arrivals`. An imported one becomes the command that it stands for.
    fn follow_markers(&mut self, arrivals: &mut [Arrival]) {
        for arrival in arrivals {
            let Some(marker) = Marker::parse(&arrival.document.url) else { continue };
            let blocks = arrival.document.blocked || arrival.command.action == Action::Purge;
            Arc::make_mut(&mut self.blocked_prefixes).set(marker, blocks);
            *arrival =
                Arrival::of_url(&arrival.document.url, if blocks { Action::Purge } else { Action::Unblock });
        }
    }

    /// Gives `link` the next batch number, and returns that.
    fn append(&mut self, link: Link) -> u64 {
        self.last_batch += 1;
        let earlier_prefixes = self.blocked_prefixes.clone();
        self.chain.push_back(Link { batch: self.last_batch, earlier_prefixes, ..link });
        self.last_batch
    }

    fn position(&self, batch: u64) -> Option<usize> {
        self.chain.binary_search_by_key(&batch, |link| link.batch).ok()
    }

    /// Sends each shard its arrivals. The future has their outcomes, in the order of `arrivals`.
    fn spread(
        &self,
        batch: u64,
        arrivals: Vec<Arrival>,
        allowance: Option<Arc<TextAllowance>>,
    ) -> impl Future<Output = Result<Vec<Outcome>>> + use<> {
        let routes: Vec<usize> =
            arrivals.iter().map(|arrival| self.shard_of(&arrival.document.url)).collect();
        let mut parts = vec![Vec::new(); self.shards.len()];
        for (arrival, &shard) in arrivals.into_iter().zip(&routes) {
            parts[shard].push(arrival);
        }

        let mut replies = Vec::new();
        for (shard, arrivals) in self.shards.iter().zip(parts) {
            let has_arrivals = !arrivals.is_empty();
            let blocked_prefixes = (!self.blocked_prefixes.is_empty()).then(|| self.blocked_prefixes.clone());
            let part = StagePart { batch, arrivals, allowance: allowance.clone(), blocked_prefixes };
            replies.push(if has_arrivals { Some(shard.send(part)) } else { None });
        }
        async move {
            let mut outcomes_by_shard = Vec::with_capacity(replies.len());
            for reply in replies {
                let outcomes = if let Some(reply) = reply { reply.await?? } else { Vec::new() };
                outcomes_by_shard.push(outcomes.into_iter());
            }
            Ok(routes.into_iter().filter_map(|shard| outcomes_by_shard[shard].next()).collect())
        }
    }

    /// Removes the chain from `position` on, and gives `error` to those who wait for a commit.
    fn roll_back(&mut self, position: usize, error: &Error) {
        let Some(first) = self.chain.get(position) else { return };
        self.blocked_prefixes = first.earlier_prefixes.clone();
        let message = SettleBatches::Rollback(Rollback::since(first.batch));
        for shard in &self.shards {
            shard.do_send(message);
        }
        for link in self.chain.drain(position..) {
            if let Some(flag) = link.rolled_back {
                flag.0.store(true, Relaxed);
            }
            if let Some(reply) = link.reply {
                let _ = reply.send(Err(error.clone()));
            }
        }
    }

    /// How many batches at the front of the chain have been asked to commit.
    fn ready(&self) -> usize {
        self.chain.iter().take_while(|link| link.reply.is_some()).count()
    }

    /// Commits the batches that are ready, unless a commit is under way.
    fn advance(&mut self, context: &mut Context<Self>) {
        if self.committing {
            return;
        }
        let mut links: Vec<Link> = self.chain.drain(..self.ready()).collect();
        let Some(last) = links.last().map(|link| link.batch) else { return };
        let outcomes: Arc<[Vec<Outcome>]> =
            links.iter_mut().map(|link| std::mem::take(&mut link.outcomes)).collect();
        self.committing = true;
        failpoint::hit("documents::before_store");
        let stored = self.store_through(last, outcomes.clone());
        context.spawn(stored.into_actor(self).map(move |result, supervisor, context| {
            supervisor.committed(links, &outcomes, result);
            supervisor.advance(context);
        }));
    }

    /// Writes the outbox, has the shards commit every batch up to `batch`, and then syncs the store.
    fn store_through(
        &self,
        batch: u64,
        outcomes: Arc<[Vec<Outcome>]>,
    ) -> impl Future<Output = Result<()>> + use<> {
        let (store, write_behind, shards, outbox) =
            (self.store.clone(), self.write_behind, self.shards.clone(), self.outbox.clone());
        let step = self.instruments.watchdog.watch("storing documents");
        async move {
            let _step = step;
            if let Some(outbox) = outbox {
                let store = store.clone();
                blocking(move || outbox.begin_commit(&store, &outcomes)).await?;
            }
            let commit = SettleBatches::Commit(Commit { through: batch, write_behind });
            for answer in join_all(shards.iter().map(|shard| shard.send(commit))).await {
                answer??;
            }
            if write_behind { Ok(()) } else { blocking(move || store.sync()).await }
        }
    }

    fn committed(&mut self, links: Vec<Link>, outcomes: &[Vec<Outcome>], result: Result<()>) {
        self.committing = false;
        if let Some(outbox) = &self.outbox {
            outbox.end_commit(result.is_ok());
        }
        let result = result.map_err(|error| Error::Storage(error.to_string()));
        if let Err(error) = &result {
            // Some of these batches may be stored, so the actors can be neither trusted nor rolled back.
            self.roll_back(0, error);
            self.refusal = Some(error.clone());
        }
        for (link, outcomes) in links.into_iter().zip(outcomes) {
            if result.is_ok() {
                self.instruments.record(link.summary, outcomes);
                self.announce(outcomes);
            }
            if let Some(reply) = link.reply {
                let _ = reply.send(result.clone());
            }
        }
    }

    fn announce(&mut self, outcomes: &[Outcome]) {
        self.subscribers.retain(Recipient::connected);
        for subscriber in &self.subscribers {
            for output in outcomes.iter().filter_map(Outcome::output).filter(|output| output.is_of_a_page()) {
                subscriber.do_send(Changed(output.clone()));
            }
        }
    }
}

impl Handler<StageBatch> for DocumentSupervisor {
    type Result = ResponseFuture<Result<StagedBatch>>;

    fn handle(&mut self, message: StageBatch, context: &mut Context<Self>) -> Self::Result {
        let StageBatch { mut arrivals, allowance, rolled_back, permit } = message;
        if let Err(error) = self.check_open(rolled_back.as_ref(), &arrivals) {
            return Box::pin(async { Err(error) });
        }
        let number = self.append(Link { rolled_back, _permit: permit, ..Link::default() });
        let mut batch = StagedBatch::new(number, context.address().recipient());
        arrivals.iter().for_each(|arrival| batch.summary.count_status(&arrival.document));
        self.follow_markers(&mut arrivals);
        let outcomes = self.spread(number, arrivals, allowance);
        let step = self.instruments.watchdog.watch("staging documents");
        Box::pin(async move {
            let _step = step;
            batch.outcomes = outcomes.await?;
            batch.summary += Summary::of(&batch.outcomes);
            Ok(batch)
        })
    }
}

impl Handler<Resolve> for DocumentSupervisor {
    type Result = ();

    fn handle(&mut self, message: Resolve, context: &mut Context<Self>) {
        match message {
            Resolve::Commit { batch, outcomes, summary, reply } => {
                let Some(position) = self.position(batch) else {
                    let _ = reply.send(Err(self.refusal.clone().unwrap_or(Error::RolledBack)));
                    return;
                };
                self.chain[position].reply = Some(reply);
                self.chain[position].outcomes = outcomes;
                self.chain[position].summary = summary;
                self.advance(context);
            }
            Resolve::RollBack { batch } => {
                let Some(position) = self.position(batch) else { return };
                // Its holder has dropped this one, and may stage on. Only later batches are taken along.
                self.chain[position].rolled_back = None;
                self.roll_back(position, &Error::RolledBack);
            }
        }
    }
}

impl Handler<SubscribeToOutputs> for DocumentSupervisor {
    type Result = ();

    fn handle(&mut self, SubscribeToOutputs(subscriber): SubscribeToOutputs, _: &mut Context<Self>) {
        self.subscribers.push(subscriber);
    }
}

impl Handler<SetBlockedPrefixes> for DocumentSupervisor {
    type Result = ();

    fn handle(&mut self, SetBlockedPrefixes(prefixes): SetBlockedPrefixes, _: &mut Context<Self>) {
        self.blocked_prefixes = Arc::new(prefixes);
    }
}

impl Handler<Lookup> for DocumentSupervisor {
    type Result = ResponseFuture<Result<Option<Document>>>;

    fn handle(&mut self, lookup: Lookup, _: &mut Context<Self>) -> Self::Result {
        if let Some(error) = self.refusal.clone() {
            return Box::pin(async { Err(error) });
        }
        let reply = self.shards[self.shard_of(&lookup.0)].send(lookup);
        Box::pin(async { reply.await? })
    }
}

impl Handler<ReadPages> for DocumentSupervisor {
    type Result = ResponseFuture<Result<FoundPages>>;

    fn handle(&mut self, ReadPages { urls, with_text }: ReadPages, _: &mut Context<Self>) -> Self::Result {
        if let Some(error) = self.refusal.clone() {
            return Box::pin(async { Err(error) });
        }
        let mut parts = vec![Vec::new(); self.shards.len()];
        for url in urls {
            parts[self.shard_of(&url)].push(url);
        }
        let asked = self.shards.iter().zip(parts).filter(|(_, urls)| !urls.is_empty());
        let answers = try_join_all(asked.map(|(shard, urls)| shard.send(ReadPages { urls, with_text })));
        Box::pin(async {
            let mut found = FoundPages::new();
            for answer in answers.await? {
                found.extend(answer?);
            }
            Ok(found)
        })
    }
}

impl Handler<WriteAll> for DocumentSupervisor {
    type Result = ResponseFuture<Result<()>>;

    fn handle(&mut self, _: WriteAll, _: &mut Context<Self>) -> Self::Result {
        if !self.write_behind {
            return Box::pin(async { Ok(()) });
        }
        let write = |shard: Addr<Shard>| async move {
            let urls = shard.send(ListUnwritten).await??;
            for slice in urls.chunks(WRITE_BACK_SLICE) {
                shard.send(WriteUrls(slice.to_vec())).await??;
            }
            Ok(())
        };
        let written = try_join_all(self.shards.iter().cloned().map(write));
        Box::pin(async { written.await.map(drop) })
    }
}

impl Handler<PassivateAll> for DocumentSupervisor {
    type Result = ResponseFuture<Result<()>>;

    fn handle(&mut self, message: PassivateAll, _: &mut Context<Self>) -> Self::Result {
        let answers = try_join_all(self.shards.iter().map(|shard| shard.send(message)));
        Box::pin(async { answers.await?.into_iter().collect() })
    }
}

impl Handler<Close> for DocumentSupervisor {
    type Result = ();

    fn handle(&mut self, Close(reply): Close, context: &mut Context<Self>) {
        self.refusal.get_or_insert(Error::Stopping);
        self.roll_back(self.ready(), &Error::Stopping);
        self.append(Link { reply: Some(reply), ..Link::default() });
        self.advance(context);
    }
}

#[cfg(test)]
mod tests;
