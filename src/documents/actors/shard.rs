//! The actor that owns one thread's document actors.
//!
//! It starts an actor for each Url that it is asked about, and passivates the least recently used
//! ones past its budget. It finishes each message before the next, so an actor has no mail left
//! when it passivates, and has written its state before a successor can read the store.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use actix::prelude::*;
use bytestring::ByteString;
use hashlink::LinkedHashMap;
use tokio::sync::Mutex;

use super::document::{Commit, DocumentActor, Footprint, Get, Rollback, Stage, TextAllowance, WriteBack};
use crate::error::{Error, Result, catch_panic};
use crate::model::{Document, Outcome};
use crate::runtime::start_ordered;
use crate::storage::DocumentStore;

/// Stages this shard's part of a batch, and answers in the same order.
#[derive(Message)]
#[rtype(result = "Result<Vec<Outcome>>")]
pub(crate) struct StagePart {
    pub batch: u64,
    pub documents: Vec<Document>,
    pub allowance: Option<Arc<TextAllowance>>,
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

/// Asks which Urls have committed state that is only in memory.
#[derive(Message)]
#[rtype(result = "Result<Vec<ByteString>>")]
pub(crate) struct ListUnwritten;

/// Writes the committed state of these Urls, without syncing it.
#[derive(Message)]
#[rtype(result = "Result<()>")]
pub(crate) struct WriteUrls(pub Vec<ByteString>);

struct Live {
    actor: Addr<DocumentActor>,
    footprint: Footprint,
    /// The newest batch that has visited the actor.
    batch: u64,
}

struct LiveActors {
    store: DocumentStore,
    /// Least recently staged first, and so in order of `Live::batch`.
    live: LinkedHashMap<ByteString, Live>,
    /// The Urls of each unsettled batch, oldest first.
    staged: VecDeque<(u64, Vec<ByteString>)>,
    bytes: usize,
    budget: usize,
    /// Live actors over all shards.
    gauge: Arc<AtomicUsize>,
}

pub(crate) struct Shard(Rc<Mutex<LiveActors>>);

impl Actor for Shard {
    type Context = Context<Self>;
}

impl Shard {
    pub fn new(store: DocumentStore, budget: usize, gauge: Arc<AtomicUsize>) -> Self {
        let actors = LiveActors {
            store,
            live: LinkedHashMap::new(),
            staged: VecDeque::new(),
            bytes: 0,
            budget,
            gauge,
        };
        Self(Rc::new(Mutex::new(actors)))
    }

    /// Runs `work`, and takes no other message until it has ended.
    fn exclusively<T: 'static>(
        &self,
        work: impl AsyncFnOnce(&mut LiveActors) -> T + 'static,
    ) -> AtomicResponse<Self, T> {
        let actors = self.0.clone();
        AtomicResponse::new(Box::pin(async move { work(&mut *actors.lock().await).await }.into_actor(self)))
    }
}

impl LiveActors {
    async fn stage(&mut self, StagePart { batch, documents, allowance }: StagePart) -> Result<Vec<Outcome>> {
        let mut urls = Vec::with_capacity(documents.len());
        let mut replies = Vec::with_capacity(documents.len());
        for document in documents {
            let (url, live) = self.touch(&document.url);
            if live.batch != batch {
                live.batch = batch;
                urls.push(url);
            }
            replies.push(live.actor.send(Stage { batch, document, allowance: allowance.clone() }));
        }
        self.staged.push_back((batch, urls));
        // Every reply is awaited, even after an error: dropping one would skip its message.
        let mut outcomes = Vec::with_capacity(replies.len());
        for reply in replies {
            outcomes.push(reply.await?);
        }
        outcomes.into_iter().collect()
    }

    /// Makes `url`'s actor the most recently used, starting it if need be.
    fn touch(&mut self, url: &str) -> (ByteString, &mut Live) {
        let mut entry = self.live.raw_entry_mut().from_key(url);
        if let hashlink::linked_hash_map::RawEntryMut::Occupied(occupied) = &mut entry {
            occupied.to_back();
        }
        let (url, live) = entry.or_insert_with(|| {
            self.gauge.fetch_add(1, Relaxed);
            let actor = DocumentActor::new(url, self.store.clone());
            let footprint = Footprint { bytes: 0, unwritten: false };
            (actor.url(), Live { actor: start_ordered(actor), footprint, batch: 0 })
        });
        (url.clone(), live)
    }

    async fn settle(&mut self, settle: SettleBatches) -> Result<()> {
        match settle {
            SettleBatches::Commit(commit) => {
                let count = self.staged.partition_point(|(batch, _)| *batch <= commit.through);
                let urls = self.staged.drain(..count).flat_map(|(_, urls)| urls).collect();
                self.tell(urls, commit).await?;
            }
            SettleBatches::Rollback(rollback) => {
                let kept = self.staged.partition_point(|(batch, _)| *batch < rollback.from);
                let urls = self.staged.drain(kept..).flat_map(|(_, urls)| urls).collect();
                self.tell(urls, rollback).await?;
            }
        }
        self.passivate().await
    }

    /// Sends `message` to those of `urls` that are live, and records their new footprints.
    async fn tell<M>(&mut self, mut urls: Vec<ByteString>, message: M) -> Result<()>
    where
        M: Message<Result = Result<Footprint>> + Copy + Send + 'static,
        DocumentActor: Handler<M>,
    {
        // In key order, neighbours share the store's pages.
        urls.sort_unstable();
        urls.dedup();
        let send = |url| Some((url, self.live.get(url)?.actor.send(message)));
        let replies: Vec<_> = urls.iter().filter_map(send).collect();
        let mut result = Ok(());
        for (url, reply) in replies {
            match reply.await? {
                Ok(footprint) => {
                    if let Some(live) = self.live.get_mut(url) {
                        self.bytes = self.bytes - live.footprint.bytes + footprint.bytes;
                        live.footprint = footprint;
                    }
                }
                Err(error) => result = result.and(Err(error)),
            }
        }
        result
    }

    /// An actor stops when its address is dropped. One that may have staged state is kept.
    async fn passivate(&mut self) -> Result<()> {
        let oldest_staged = self.staged.front().map_or(u64::MAX, |(batch, _)| *batch);
        let (mut count, mut freed, mut unwritten) = (0, 0, Vec::new());
        for (url, live) in &self.live {
            // Writes are cheaper in large sorted runs. So once any actor has to write, more are
            // passivated than the budget needs.
            let target = if unwritten.is_empty() { self.budget } else { self.budget / 8 * 7 };
            if self.bytes - freed <= target || live.batch >= oldest_staged {
                break;
            }
            count += 1;
            freed += live.footprint.bytes;
            if live.footprint.unwritten {
                unwritten.push(url.clone());
            }
        }
        self.tell(unwritten, WriteBack).await?;
        for _ in 0..count {
            self.live.pop_front();
        }
        self.bytes -= freed;
        self.gauge.fetch_sub(count, Relaxed);
        Ok(())
    }
}

impl Handler<StagePart> for Shard {
    type Result = AtomicResponse<Self, Result<Vec<Outcome>>>;

    fn handle(&mut self, message: StagePart, _: &mut Context<Self>) -> Self::Result {
        self.exclusively(async |actors| actors.stage(message).await)
    }
}

impl Handler<SettleBatches> for Shard {
    type Result = AtomicResponse<Self, Result<()>>;

    fn handle(&mut self, message: SettleBatches, _: &mut Context<Self>) -> Self::Result {
        self.exclusively(async move |actors| actors.settle(message).await)
    }
}

impl Handler<Lookup> for Shard {
    type Result = AtomicResponse<Self, Result<Option<Document>>>;

    /// A lookup starts no actor, so that reading never pushes out the Urls that are being updated.
    fn handle(&mut self, Lookup(url): Lookup, _: &mut Context<Self>) -> Self::Result {
        self.exclusively(async move |actors| match actors.live.get(url.as_str()) {
            Some(live) => live.actor.send(Get).await?,
            None => catch_panic(|| actors.store.get(&url)).map_err(Error::Panicked)?,
        })
    }
}

impl Handler<ListUnwritten> for Shard {
    type Result = AtomicResponse<Self, Result<Vec<ByteString>>>;

    fn handle(&mut self, _: ListUnwritten, _: &mut Context<Self>) -> Self::Result {
        self.exclusively(async |actors| {
            let unwritten = actors.live.iter().filter(|(_, live)| live.footprint.unwritten);
            Ok(unwritten.map(|(url, _)| url.clone()).collect())
        })
    }
}

impl Handler<WriteUrls> for Shard {
    type Result = AtomicResponse<Self, Result<()>>;

    fn handle(&mut self, WriteUrls(urls): WriteUrls, _: &mut Context<Self>) -> Self::Result {
        self.exclusively(async |actors| actors.tell(urls, WriteBack).await)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::documents::actors::document::ACTOR_BYTES;

    fn start(budget: usize) -> (Addr<Shard>, DocumentStore, Arc<AtomicUsize>) {
        let (store, gauge) = (DocumentStore::in_memory(), Arc::new(AtomicUsize::new(0)));
        (start_ordered(Shard::new(store.clone(), budget, gauge.clone())), store, gauge)
    }

    async fn stage(shard: &Addr<Shard>, batch: u64, urls: &[&str]) -> Vec<Outcome> {
        let documents = urls.iter().map(|url| Document::new(*url, 1, "text")).collect();
        shard.send(StagePart { batch, documents, allowance: None }).await.unwrap().unwrap()
    }

    async fn commit_behind(shard: &Addr<Shard>, through: u64) {
        shard.send(SettleBatches::Commit(Commit { through, write_behind: true })).await.unwrap().unwrap();
    }

    #[actix::test]
    async fn the_least_recently_used_actor_passivates_and_writes_its_state() {
        let (shard, store, live) = start(ACTOR_BYTES * 5 / 2);
        stage(&shard, 1, &["a", "b"]).await;
        stage(&shard, 2, &["a", "c"]).await;
        commit_behind(&shard, 2).await;
        assert_eq!(live.load(Relaxed), 2);
        assert_eq!(["a", "b", "c"].map(|url| store.get(url).unwrap().is_some()), [false, true, false]);
        assert_eq!(stage(&shard, 3, &["b"]).await, [Outcome::Unchanged]);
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
