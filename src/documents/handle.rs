//! The typed handle in front of the document actors.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use actix::Addr;
use async_trait::async_trait;
use futures::{Stream, TryStreamExt, stream};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::activity::Activity;
use super::actors::document::{ACTOR_BYTES, Allowance};
use super::actors::shard::Lookup;
use super::actors::supervisor::{Close, DocumentSupervisor, StageBatch, Ticket, WriteAll};
use super::builder::DocumentsBuilder;
use super::summary::Summary;
use crate::error::{Error, Result};
use crate::model::{Document, Limits, Outcome, Output};
use crate::runtime::{Runtime, blocking};
use crate::storage::DocumentStore;
use crate::watchdog::Watchdog;

/// The bound on all unsettled batches together, by [`weight`].
pub(crate) const STAGED_BYTES: usize = 64 << 20;

const KNOWN_TEXT_BYTES: isize = 8 << 20;

/// What a staged update counts against [`STAGED_BYTES`].
pub(crate) fn weight(document: &Document) -> usize {
    document.size() + ACTOR_BYTES
}

/// Folds one update at a time. Depend on this where a test should be able to stand in for
/// [`Documents`].
#[async_trait]
pub trait DocumentProcessor: Send + Sync {
    /// Returns the Url's new state, or `None` if `update` changed nothing.
    async fn process(&self, update: Document) -> Result<Option<Document>>;
}

/// A cloneable handle to the document actors, which run on threads of their own. It works under
/// actix, tokio or any other executor.
///
/// ```
/// # #[tokio::main] async fn main() -> docfold::Result<()> {
/// use docfold::{Document, Documents};
///
/// let documents = Documents::builder().in_memory().await?;
/// documents.process(Document::new("u", 20, "new").with_pub_date(2)).await?;
/// let folded = documents.process(Document::new("u", 10, "old").with_pub_date(1)).await?.unwrap();
/// assert_eq!((folded.text(), folded.pub_date()), ("new", 1));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Documents(Arc<Inner>);

struct Inner {
    runtime: Runtime,
    supervisor: Addr<DocumentSupervisor>,
    /// Taken on close, which frees the directory even while clones of the handle remain.
    store: Mutex<Option<DocumentStore>>,
    limits: Limits,
    permits: Arc<Semaphore>,
    live_actors: Arc<AtomicUsize>,
    activity: Mutex<Activity>,
    watchdog: Watchdog,
}

impl Documents {
    /// The default settings.
    pub fn builder() -> DocumentsBuilder {
        DocumentsBuilder::default()
    }

    pub(super) fn new(
        runtime: Runtime,
        supervisor: Addr<DocumentSupervisor>,
        store: DocumentStore,
        limits: Limits,
        live_actors: Arc<AtomicUsize>,
        watchdog: Watchdog,
    ) -> Self {
        let (store, permits) = (Mutex::new(Some(store)), Arc::new(Semaphore::new(STAGED_BYTES)));
        Self(Arc::new(Inner {
            runtime,
            supervisor,
            store,
            limits,
            permits,
            live_actors,
            activity: Mutex::default(),
            watchdog,
        }))
    }

    /// Folds `update`, and returns the Url's new state, or `None` if nothing changed.
    ///
    /// The state is on stable storage before this returns, so **a retry yields nothing**: if you
    /// lose the answer, [`get`](Self::get) has the document. To publish outputs without ever losing
    /// one, use [`stage`](Self::stage). Concurrent calls share an fsync. A call that is dropped half
    /// way takes effect completely or not at all.
    ///
    /// It waits for earlier staged batches, so do not await it while you hold one.
    pub async fn process(&self, update: Document) -> Result<Option<Document>> {
        let outcomes = self.fold(self.admit(vec![update], false)?, |_| async { Ok(()) }).await?;
        Ok(outcomes.iter().flatten().find_map(Outcome::output).map(|output| output.document.clone()))
    }

    /// Stages `documents` as `stage_bounded` does, publishes their outputs, and commits. It starts
    /// again if an earlier batch rolls back, so `publish` must be safe to repeat.
    pub(crate) async fn fold<F: Future<Output = Result<()>> + Send>(
        &self,
        documents: Vec<Document>,
        publish: impl Fn(Vec<Output>) -> F + Send + 'static,
    ) -> Result<Option<Vec<Outcome>>> {
        let (handle, mut permit) = (self.clone(), self.permit(&documents).await?);
        // Detached, so that a caller who gives up does not roll back the batches of others.
        let work = async move {
            while let Some(batch) = handle.send_bounded(documents.clone(), permit).await? {
                publish(batch.outputs().cloned().collect()).await?;
                let (outcomes, started) = (batch.outcomes.clone(), Instant::now());
                match batch.commit().await {
                    Err(Error::RolledBack) => permit = handle.permit(&documents).await?,
                    result => {
                        return result
                            .map(|()| handle.activity().commit(started.elapsed()))
                            .map(|()| Some(outcomes));
                    }
                }
            }
            Ok(None)
        };
        self.0.runtime.detach(work).await
    }

    /// The committed state of `url`.
    pub async fn get(&self, url: &str) -> Result<Option<Document>> {
        self.0.supervisor.send(Lookup(url.to_owned())).await?
    }

    /// Folds `updates` in order, in memory only. Publish the batch's outputs, then commit it.
    ///
    /// One invalid update fails the whole call; [`Limits::check`] finds it beforehand. While 64 MiB
    /// are staged, this waits for earlier batches to commit or roll back.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> docfold::Result<()> {
    /// # let documents = docfold::Documents::builder().in_memory().await?;
    /// let batch = documents.stage([docfold::Document::new("u", 1, "text")]).await?;
    /// for output in batch.outputs() {
    ///     println!("{:?}", output.document);
    /// }
    /// batch.commit().await?;
    /// # Ok(()) }
    /// ```
    pub async fn stage(&self, updates: impl IntoIterator<Item = Document>) -> Result<StagedBatch> {
        self.stage_unchecked(self.admit(updates.into_iter().collect(), false)?).await
    }

    /// As [`stage`](Self::stage), for documents that were folded elsewhere: each stands for its whole
    /// range from first fetch time to fetch time.
    pub async fn stage_import(&self, documents: impl IntoIterator<Item = Document>) -> Result<StagedBatch> {
        self.stage_unchecked(self.admit(documents.into_iter().collect(), true)?).await
    }

    /// Every committed document, a page in memory at a time. One that changes meanwhile appears
    /// once, in its old or its new state.
    pub fn export(&self) -> impl Stream<Item = Result<Document>> + Send + use<> {
        let pages = stream::try_unfold((self.clone(), None), async |(documents, mut cursor)| {
            if cursor.is_none() {
                documents.write_all().await?;
            }
            let (page, cursor) = documents.with_store(|store| Ok((store.page(&mut cursor)?, cursor))).await?;
            let more = !page.is_empty();
            Ok::<_, Error>(more.then(|| (stream::iter(page.into_iter().map(Ok)), (documents, cursor))))
        });
        pages.try_flatten()
    }

    /// The bounds that updates are held to.
    pub fn limits(&self) -> &Limits {
        &self.0.limits
    }

    /// What has been committed since the start.
    pub fn summary(&self) -> Summary {
        self.activity().summary
    }

    /// How many document actors are in memory.
    pub fn live_actors(&self) -> usize {
        self.0.live_actors.load(Relaxed)
    }

    /// Finishes the commits under way, rolls back other batches, and frees the directory. Every
    /// clone then answers [`Error::Stopping`].
    pub async fn close(&self) -> Result<()> {
        if self.store().is_err() {
            return Ok(());
        }
        self.0.permits.close();
        let (reply, closed) = oneshot::channel();
        self.0.supervisor.do_send(Close(reply));
        let result = closed.await.map_err(Error::from).flatten();
        self.0.store.lock().take();
        self.0.runtime.stop().await;
        result
    }

    /// Stages documents as they are: their first fetch times count, and no limit applies.
    pub(crate) async fn stage_unchecked(&self, documents: Vec<Document>) -> Result<StagedBatch> {
        let permit = self.permit(&documents).await?;
        self.send(documents, None, permit).await
    }

    /// As `stage_unchecked`, or `None` if the outputs would hold too much known text at once. The
    /// caller then tries fewer documents; a single one always goes through.
    pub(crate) async fn stage_bounded(&self, documents: Vec<Document>) -> Result<Option<StagedBatch>> {
        let permit = self.permit(&documents).await?;
        self.send_bounded(documents, permit).await
    }

    async fn send_bounded(
        &self,
        documents: Vec<Document>,
        permit: OwnedSemaphorePermit,
    ) -> Result<Option<StagedBatch>> {
        let allowance = Arc::new(Allowance(KNOWN_TEXT_BYTES.into()));
        match self.send(documents, Some(allowance.clone()), permit).await {
            Err(Error::Overloaded(_)) if allowance.is_exceeded() => Ok(None),
            staged => staged.map(Some),
        }
    }

    /// Writes the committed state that a cache holds only in memory.
    pub(crate) async fn write_all(&self) -> Result<()> {
        self.0.supervisor.send(WriteAll).await?
    }

    pub(crate) fn store(&self) -> Result<DocumentStore> {
        self.0.store.lock().clone().ok_or(Error::Stopping)
    }

    pub(crate) async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(DocumentStore) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store()?;
        self.0.runtime.detach(blocking(|| work(store))).await
    }

    pub(crate) fn activity(&self) -> MutexGuard<'_, Activity> {
        self.0.activity.lock()
    }

    /// Watches the actors' steps, and those of the adapter that feeds them.
    pub(crate) fn watchdog(&self) -> &Watchdog {
        &self.0.watchdog
    }

    /// Fails if the store has, or if its disk is nearly full.
    pub(crate) fn health(&self) -> Result<()> {
        self.store()?.check_space()
    }

    fn admit(&self, mut documents: Vec<Document>, import: bool) -> Result<Vec<Document>> {
        for document in &mut documents {
            if !import {
                document.first_fetch_time = document.fetch_time;
            }
            self.0.limits.check_import(document)?;
        }
        Ok(documents)
    }

    async fn permit(&self, documents: &[Document]) -> Result<OwnedSemaphorePermit> {
        self.health()?;
        let bytes = documents.iter().map(weight).sum::<usize>().clamp(1, STAGED_BYTES);
        self.0.permits.clone().acquire_many_owned(bytes as u32).await.map_err(|_| Error::Stopping)
    }

    async fn send(
        &self,
        documents: Vec<Document>,
        allowance: Option<Arc<Allowance>>,
        permit: OwnedSemaphorePermit,
    ) -> Result<StagedBatch> {
        let (ticket, outcomes) =
            self.0.supervisor.send(StageBatch { documents, allowance, permit }).await??;
        Ok(StagedBatch { ticket, outcomes, documents: self.clone() })
    }
}

#[async_trait]
impl DocumentProcessor for Documents {
    async fn process(&self, update: Document) -> Result<Option<Document>> {
        Self::process(self, update).await
    }
}

/// Updates that are folded in memory and not yet stored.
///
/// Publish the [`outputs`](Self::outputs), then [`commit`](Self::commit): were the state stored
/// first, a replay after a crash would look like a duplicate and the output would be lost. Dropping
/// the batch rolls it back, along with every batch staged after it.
#[must_use = "a batch that is dropped rolls back"]
pub struct StagedBatch {
    ticket: Ticket,
    outcomes: Vec<Outcome>,
    documents: Documents,
}

impl StagedBatch {
    /// What each update did, in the order they were given.
    pub fn outcomes(&self) -> &[Outcome] {
        &self.outcomes
    }

    /// The documents to publish, in order.
    pub fn outputs(&self) -> impl Iterator<Item = &Output> {
        self.outcomes.iter().filter_map(Outcome::output)
    }

    /// Stores the batch, after every earlier one. The commit starts with this call and goes on if
    /// the future is dropped; the future ends when the state is on stable storage.
    pub fn commit(self) -> impl Future<Output = Result<()>> + Send {
        let (summary, documents) = (Summary::of(&self.outcomes), self.documents);
        let committed = self.ticket.commit();
        async move { committed.await.map(|()| documents.activity().summary += summary) }
    }

    /// As `commit`, for state that was counted when it was first folded.
    pub(crate) fn commit_uncounted(self) -> impl Future<Output = Result<()>> + Send {
        self.ticket.commit()
    }
}
