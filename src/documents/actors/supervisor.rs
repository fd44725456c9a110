//! The actor that owns the chain of staged batches, and spreads each over the shards.
//!
//! A batch may judge a duplicate against any earlier one. So batches commit in order, and a
//! rollback takes every later batch with it. All that become ready during one fsync share the next.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use actix::prelude::*;
use futures::future::{join_all, try_join_all};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::document::{Commit, Rollback, TextAllowance};
use super::shard::{ListUnwritten, Lookup, PassivateAll, SettleBatches, Shard, StagePart, WriteUrls};
use crate::documents::activity::Instruments;
use crate::documents::batch::{Resolve, StagedBatch};
use crate::error::{Error, Result};
use crate::failpoint;
use crate::model::{Document, Outcome, Output};
use crate::runtime::{blocking, start_ordered};
use crate::storage::DocumentStore;

/// Few enough that a write-back never holds up staging for long.
const WRITE_BACK_SLICE: usize = 128;
/// For the live actors of a supervisor that is started alone.
const STANDALONE_BUDGET: usize = 32 << 20;

/// Stages updates as the next batch. It checks no [`Limits`](crate::documents::Limits): a handle does that.
#[derive(Debug, Message)]
#[rtype(result = "Result<StagedBatch>")]
pub struct StageBatch {
    pub(crate) documents: Vec<Document>,
    pub(crate) allowance: Option<Arc<TextAllowance>>,
    pub(crate) rolled_back: Option<RollbackFlag>,
    /// Held until the batch leaves the chain.
    pub(crate) permit: Option<OwnedSemaphorePermit>,
}

impl StageBatch {
    /// Stages `updates` in their order.
    pub fn new(updates: impl IntoIterator<Item = Document>) -> Self {
        Self::verbatim(updates.into_iter().map(Document::into_update).collect())
    }

    /// Stages documents as they are, so that their first fetch times count.
    pub(crate) fn verbatim(documents: Vec<Document>) -> Self {
        Self { documents, allowance: None, rolled_back: None, permit: None }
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
    rolled_back: Option<RollbackFlag>,
    _permit: Option<OwnedSemaphorePermit>,
}

/// The actor that stages, commits and rolls back batches of updates, in order.
pub struct DocumentSupervisor {
    shards: Vec<Addr<Shard>>,
    hasher: RandomState,
    store: DocumentStore,
    /// Whether the store is a cache, which needs neither each commit at once nor an fsync.
    write_behind: bool,
    /// The batches that are staged and not yet committing, oldest first.
    chain: VecDeque<Link>,
    last_batch: u64,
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
        Self::over(vec![start_ordered(shard)], store, false, instruments)
    }

    pub(crate) fn over(
        shards: Vec<Addr<Shard>>,
        store: DocumentStore,
        write_behind: bool,
        instruments: Instruments,
    ) -> Self {
        Self {
            shards,
            hasher: RandomState::new(),
            store,
            write_behind,
            chain: VecDeque::new(),
            last_batch: 0,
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
    fn check_open(&self, rolled_back: Option<&RollbackFlag>) -> Result<()> {
        if let Some(error) = &self.refusal {
            return Err(error.clone());
        }
        if rolled_back.is_some_and(|flag| flag.0.load(Relaxed)) {
            return Err(Error::RolledBack);
        }
        self.store.check_space()
    }

    /// Gives `link` the next batch number, and returns that.
    fn append(&mut self, link: Link) -> u64 {
        self.last_batch += 1;
        self.chain.push_back(Link { batch: self.last_batch, ..link });
        self.last_batch
    }

    fn position(&self, batch: u64) -> Option<usize> {
        self.chain.binary_search_by_key(&batch, |link| link.batch).ok()
    }

    /// Sends each shard its documents. The future has their outcomes, in the order of `documents`.
    fn spread(
        &self,
        batch: u64,
        documents: Vec<Document>,
        allowance: Option<Arc<TextAllowance>>,
    ) -> impl Future<Output = Result<Vec<Outcome>>> + use<> {
        let routes: Vec<usize> = documents.iter().map(|document| self.shard_of(&document.url)).collect();
        let mut parts = vec![Vec::new(); self.shards.len()];
        for (document, &shard) in documents.into_iter().zip(&routes) {
            parts[shard].push(document);
        }
        let mut replies = Vec::new();
        for (shard, documents) in self.shards.iter().zip(parts) {
            let has_documents = !documents.is_empty();
            let part = StagePart { batch, documents, allowance: allowance.clone() };
            replies.push(if has_documents { Some(shard.send(part)) } else { None });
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
        let links: Vec<Link> = self.chain.drain(..self.ready()).collect();
        let Some(last) = links.last() else { return };
        self.committing = true;
        failpoint::hit("documents::before_store");
        let stored = self.store_through(last.batch);
        context.spawn(stored.into_actor(self).map(|result, supervisor, context| {
            supervisor.committed(links, result);
            supervisor.advance(context);
        }));
    }

    /// Has the shards commit every batch up to `batch`, and then syncs the store.
    fn store_through(&self, batch: u64) -> impl Future<Output = Result<()>> + use<> {
        let (store, write_behind) = (self.store.clone(), self.write_behind);
        let commit = SettleBatches::Commit(Commit { through: batch, write_behind });
        let written = join_all(self.shards.iter().map(|shard| shard.send(commit)));
        let step = self.instruments.watchdog.watch("storing documents");
        async move {
            let _step = step;
            for answer in written.await {
                answer??;
            }
            if write_behind { Ok(()) } else { blocking(move || store.sync()).await }
        }
    }

    fn committed(&mut self, links: Vec<Link>, result: Result<()>) {
        self.committing = false;
        let result = result.map_err(|error| Error::Storage(error.to_string()));
        if let Err(error) = &result {
            // Some of these batches may be stored, so the actors can be neither trusted nor rolled back.
            self.roll_back(0, error);
            self.refusal = Some(error.clone());
        }
        for link in links {
            if result.is_ok() {
                self.announce(&link.outcomes);
            }
            if let Some(reply) = link.reply {
                let _ = reply.send(result.clone());
            }
        }
    }

    fn announce(&mut self, outcomes: &[Outcome]) {
        self.instruments.record(outcomes);
        self.subscribers.retain(Recipient::connected);
        for subscriber in &self.subscribers {
            for output in outcomes.iter().filter_map(Outcome::output) {
                subscriber.do_send(Changed(output.clone()));
            }
        }
    }
}

impl Handler<StageBatch> for DocumentSupervisor {
    type Result = ResponseFuture<Result<StagedBatch>>;

    fn handle(&mut self, message: StageBatch, context: &mut Context<Self>) -> Self::Result {
        let StageBatch { documents, allowance, rolled_back, permit } = message;
        if let Err(error) = self.check_open(rolled_back.as_ref()) {
            return Box::pin(async { Err(error) });
        }
        let number = self.append(Link { rolled_back, _permit: permit, ..Link::default() });
        let mut batch = StagedBatch::new(number, context.address().recipient());
        let outcomes = self.spread(number, documents, allowance);
        let step = self.instruments.watchdog.watch("staging documents");
        Box::pin(async move {
            let _step = step;
            batch.outcomes = outcomes.await?;
            Ok(batch)
        })
    }
}

impl Handler<Resolve> for DocumentSupervisor {
    type Result = ();

    fn handle(&mut self, message: Resolve, context: &mut Context<Self>) {
        match message {
            Resolve::Commit { batch, outcomes, reply } => {
                let Some(position) = self.position(batch) else {
                    let _ = reply.send(Err(self.refusal.clone().unwrap_or(Error::RolledBack)));
                    return;
                };
                self.chain[position].reply = Some(reply);
                self.chain[position].outcomes = outcomes;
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
