//! The actor that owns the chain of staged batches, and spreads each over the shards.
//!
//! A batch may judge a duplicate against any earlier one. So batches commit in order, and a
//! rollback takes every later batch with it. All that become ready during one fsync share the next.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use actix::prelude::*;
use futures::future::{join_all, try_join_all};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::document::{Allowance, Commit, Rollback};
use super::shard::{ListUnwritten, Lookup, Settle, Shard, StagePart, WriteUrls};
use crate::error::{Error, Result};
use crate::failpoint;
use crate::model::{Document, Outcome};
use crate::runtime::blocking;
use crate::storage::DocumentStore;
use crate::watchdog::Watchdog;

/// Few enough that a write-back never holds up staging for long.
const WRITE_BACK_SLICE: usize = 128;

/// Adds a batch to the chain.
#[derive(Message)]
#[rtype(result = "Result<(Ticket, Vec<Outcome>)>")]
pub(crate) struct StageBatch {
    pub documents: Vec<Document>,
    pub allowance: Option<Arc<Allowance>>,
    /// Held until the batch leaves the chain.
    pub permit: OwnedSemaphorePermit,
}

#[derive(Message)]
#[rtype(result = "()")]
struct CommitBatch(u64, oneshot::Sender<Result<()>>);

#[derive(Message)]
#[rtype(result = "()")]
struct Release(u64);

/// Writes all committed state that is only in memory, without syncing it.
#[derive(Message)]
#[rtype(result = "Result<()>")]
pub(crate) struct WriteAll;

/// Refuses new batches, rolls back the undecided ones, and answers once the others are committed.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Close(pub oneshot::Sender<Result<()>>);

/// A batch's place in the chain. Dropping it rolls the batch back, wherever that happens: in the
/// caller's hands, or in a reply that nobody is left to receive.
pub(crate) struct Ticket {
    batch: Option<u64>,
    supervisor: Addr<DocumentSupervisor>,
}

impl Ticket {
    /// Asks for the commit at once; the future only waits for it.
    pub fn commit(mut self) -> impl Future<Output = Result<()>> {
        let (reply, answer) = oneshot::channel();
        if let Some(batch) = self.batch.take() {
            self.supervisor.do_send(CommitBatch(batch, reply));
        }
        async { answer.await? }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(batch) = self.batch {
            self.supervisor.do_send(Release(batch));
        }
    }
}

struct Link {
    batch: u64,
    /// Set once the batch's owner has asked for the commit.
    reply: Option<oneshot::Sender<Result<()>>>,
    _permit: Option<OwnedSemaphorePermit>,
}

pub(crate) struct DocumentSupervisor {
    shards: Vec<Addr<Shard>>,
    hasher: RandomState,
    store: DocumentStore,
    write_behind: bool,
    chain: VecDeque<Link>,
    last_batch: u64,
    committing: bool,
    /// Why no batch is accepted any more.
    refusal: Option<Error>,
    watchdog: Watchdog,
}

impl Actor for DocumentSupervisor {
    type Context = Context<Self>;
}

impl DocumentSupervisor {
    pub fn new(shards: Vec<Addr<Shard>>, store: DocumentStore, write_behind: bool) -> Self {
        Self {
            shards,
            hasher: RandomState::new(),
            store,
            write_behind,
            chain: VecDeque::new(),
            last_batch: 0,
            committing: false,
            refusal: None,
            watchdog: Watchdog::default(),
        }
    }

    pub fn watchdog(&self) -> Watchdog {
        self.watchdog.clone()
    }

    fn shard_of(&self, url: &str) -> usize {
        (self.hasher.hash_one(url) % self.shards.len() as u64) as usize
    }

    fn append(
        &mut self,
        reply: Option<oneshot::Sender<Result<()>>>,
        permit: Option<OwnedSemaphorePermit>,
    ) -> u64 {
        self.last_batch += 1;
        self.chain.push_back(Link { batch: self.last_batch, reply, _permit: permit });
        self.last_batch
    }

    fn position(&self, batch: u64) -> Option<usize> {
        self.chain.binary_search_by_key(&batch, |link| link.batch).ok()
    }

    /// Removes the chain from `position` on, and gives `error` to those who wait for a commit.
    fn roll_back(&mut self, position: usize, error: &Error) {
        if let Some(link) = self.chain.get(position) {
            let message = Settle::Rollback(Rollback::since(link.batch));
            self.shards.iter().for_each(|shard| shard.do_send(message));
        }
        for reply in self.chain.drain(position..).filter_map(|link| link.reply) {
            let _ = reply.send(Err(error.clone()));
        }
    }

    fn ready(&self) -> usize {
        self.chain.iter().take_while(|link| link.reply.is_some()).count()
    }

    /// Commits the batches at the front whose owners have asked for it.
    fn advance(&mut self, context: &mut Context<Self>) {
        if self.committing {
            return;
        }
        let group: Vec<Link> = self.chain.drain(..self.ready()).collect();
        let Some(last) = group.last() else { return };
        self.committing = true;
        failpoint::hit("documents::before_store");
        let commit = Settle::Commit(Commit { through: last.batch, write_behind: self.write_behind });
        let written = join_all(self.shards.iter().map(|shard| shard.send(commit)));
        let to_sync = (!self.write_behind).then(|| self.store.clone());
        let step = self.watchdog.watch("storing documents");
        let work = async move {
            let _step = step;
            written.await.into_iter().try_for_each(|answer| answer?)?;
            match to_sync {
                Some(store) => blocking(move || store.sync()).await,
                None => Ok(()),
            }
        };
        context.spawn(work.into_actor(self).map(|result, supervisor, context| {
            supervisor.committed(group, result);
            supervisor.advance(context);
        }));
    }

    fn committed(&mut self, group: Vec<Link>, result: Result<()>) {
        self.committing = false;
        // Part of the group may be stored, so the actors can be neither trusted nor rolled back.
        let result = result.map_err(|error| Error::Storage(error.to_string()));
        if let Err(error) = &result {
            self.roll_back(0, error);
            self.refusal = Some(error.clone());
        }
        for reply in group.into_iter().filter_map(|link| link.reply) {
            let _ = reply.send(result.clone());
        }
    }
}

impl Handler<StageBatch> for DocumentSupervisor {
    type Result = ResponseFuture<Result<(Ticket, Vec<Outcome>)>>;

    fn handle(
        &mut self,
        StageBatch { documents, allowance, permit }: StageBatch,
        context: &mut Context<Self>,
    ) -> Self::Result {
        if let Some(error) = self.refusal.clone() {
            return Box::pin(async { Err(error) });
        }
        let batch = self.append(None, Some(permit));
        let ticket = Ticket { batch: Some(batch), supervisor: context.address() };
        let routes: Vec<usize> = documents.iter().map(|document| self.shard_of(&document.url)).collect();
        let mut parts = vec![Vec::new(); self.shards.len()];
        for (document, &shard) in documents.into_iter().zip(&routes) {
            parts[shard].push(document);
        }
        let send = |(shard, documents): (&Addr<Shard>, Vec<Document>)| {
            (!documents.is_empty())
                .then(|| shard.send(StagePart { batch, documents, allowance: allowance.clone() }))
        };
        let replies: Vec<_> = self.shards.iter().zip(parts).map(send).collect();
        let step = self.watchdog.watch("staging documents");
        Box::pin(async move {
            let _step = step;
            let mut parts = Vec::with_capacity(replies.len());
            for reply in replies {
                let outcomes = if let Some(reply) = reply { reply.await?? } else { Vec::new() };
                parts.push(outcomes.into_iter());
            }
            Ok((ticket, routes.into_iter().filter_map(|shard| parts[shard].next()).collect()))
        })
    }
}

impl Handler<CommitBatch> for DocumentSupervisor {
    type Result = ();

    fn handle(&mut self, CommitBatch(batch, reply): CommitBatch, context: &mut Context<Self>) {
        match self.position(batch) {
            Some(position) => self.chain[position].reply = Some(reply),
            None => drop(reply.send(Err(self.refusal.clone().unwrap_or(Error::RolledBack)))),
        }
        self.advance(context);
    }
}

impl Handler<Release> for DocumentSupervisor {
    type Result = ();

    fn handle(&mut self, Release(batch): Release, _: &mut Context<Self>) {
        if let Some(position) = self.position(batch) {
            self.roll_back(position, &Error::RolledBack);
        }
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
        let write = |shard: Addr<Shard>| async move {
            let mut urls = shard.send(ListUnwritten).await??;
            urls.sort_unstable();
            for slice in urls.chunks(WRITE_BACK_SLICE) {
                shard.send(WriteUrls(slice.to_vec())).await??;
            }
            Ok(())
        };
        let written = try_join_all(self.shards.iter().cloned().map(write));
        Box::pin(async { written.await.map(drop) })
    }
}

impl Handler<Close> for DocumentSupervisor {
    type Result = ();

    fn handle(&mut self, Close(reply): Close, context: &mut Context<Self>) {
        self.refusal.get_or_insert(Error::Stopping);
        self.roll_back(self.ready(), &Error::Stopping);
        self.append(Some(reply), None);
        self.advance(context);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use futures::FutureExt;
    use tokio::sync::Semaphore;

    use super::*;
    use crate::runtime::start_ordered;
    use crate::storage::Faulty;

    fn start(store: DocumentStore) -> Addr<DocumentSupervisor> {
        let shards = (0..3).map(|_| start_ordered(Shard::new(store.clone(), 0, Arc::default()))).collect();
        start_ordered(DocumentSupervisor::new(shards, store, false))
    }

    async fn stage(supervisor: &Addr<DocumentSupervisor>, urls: &[&str]) -> Result<(Ticket, Vec<Outcome>)> {
        let permit = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
        let documents = urls.iter().map(|url| Document::new(*url, 1, "text")).collect();
        supervisor.send(StageBatch { documents, allowance: None, permit }).await.unwrap()
    }

    async fn known(supervisor: &Addr<DocumentSupervisor>, url: &str) -> bool {
        supervisor.send(Lookup(url.into())).await.unwrap().unwrap().is_some()
    }

    #[actix::test]
    async fn outcomes_come_back_in_the_order_of_the_updates() {
        let urls = ["a", "b", "c", "d", "e", "f", "g", "h"];
        let (_, outcomes) = stage(&start(DocumentStore::in_memory()), &urls).await.unwrap();
        assert!(outcomes.iter().map(|outcome| outcome.output().unwrap().document.url()).eq(urls));
    }

    #[actix::test]
    async fn batches_wait_for_earlier_ones_and_share_their_fsync() {
        let syncs = Arc::new(AtomicUsize::new(0));
        let counter = syncs.clone();
        let supervisor = start(DocumentStore::new(Faulty::new(move |operation, _| {
            counter.fetch_add((operation == "sync").into(), SeqCst);
            Ok(())
        })));
        let (first, _) = stage(&supervisor, &["a"]).await.unwrap();
        let mut second = Box::pin(stage(&supervisor, &["b"]).await.unwrap().0.commit());
        assert!(!known(&supervisor, "b").await);
        assert!(second.as_mut().now_or_never().is_none());
        first.commit().await.unwrap();
        second.await.unwrap();
        assert_eq!(syncs.load(SeqCst), 1);
    }

    #[actix::test]
    async fn a_rollback_fails_every_later_batch_and_no_earlier_one() {
        let supervisor = start(DocumentStore::in_memory());
        let (earlier, _) = stage(&supervisor, &["a"]).await.unwrap();
        let (dropped, _) = stage(&supervisor, &["b"]).await.unwrap();
        let waiting = stage(&supervisor, &["b"]).await.unwrap().0.commit();
        let (later, _) = stage(&supervisor, &["c"]).await.unwrap();
        drop(dropped);
        assert_eq!(waiting.await, Err(Error::RolledBack));
        assert_eq!(later.commit().await, Err(Error::RolledBack));
        earlier.commit().await.unwrap();
        assert!(
            known(&supervisor, "a").await && !known(&supervisor, "b").await && !known(&supervisor, "c").await
        );
    }

    #[actix::test]
    async fn a_panic_fails_its_own_batch_and_nothing_else() {
        let panics = AtomicUsize::new(0);
        let supervisor = start(DocumentStore::new(Faulty::new(move |_, key| {
            assert!(key != b"hbad" || panics.fetch_add(1, SeqCst) > 0, "boom");
            Ok(())
        })));
        stage(&supervisor, &["kept"]).await.unwrap().0.commit().await.unwrap();
        let error = stage(&supervisor, &["beside", "bad"]).await.err().unwrap();
        assert_eq!(error, Error::Panicked("the actor of \"bad\" panicked: boom".into()));
        let (ticket, outcomes) = stage(&supervisor, &["kept", "beside", "bad"]).await.unwrap();
        assert!(outcomes.iter().map(|outcome| outcome.output().is_some()).eq([false, true, true]));
        ticket.commit().await.unwrap();
    }

    #[actix::test]
    async fn after_a_failed_fsync_no_update_passes_for_a_duplicate() {
        let failure = || Error::Storage("disk".into());
        let hook = move |operation: &str, _: &[u8]| if operation == "sync" { Err(failure()) } else { Ok(()) };
        let supervisor = start(DocumentStore::new(Faulty::new(hook)));
        assert_eq!(stage(&supervisor, &["a"]).await.unwrap().0.commit().await, Err(failure()));
        assert_eq!(stage(&supervisor, &["a"]).await.err(), Some(failure()));
    }
}
