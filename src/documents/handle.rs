//! The typed handle in front of the document actors.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use actix::Addr;
use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::activity::{Activity, Instruments};
use super::actors::shard::Lookup;
#[cfg(feature = "kafka")]
use super::actors::shard::PassivateAll;
use super::actors::supervisor::{Close, DocumentSupervisor, StageBatch, WriteAll};
use super::fold::batch::StagedBatch;
use super::fold::delivery::Delivery;
use super::fold::folding::{Effect, Folding, Publish};
#[cfg(feature = "kafka")]
use super::fold::staging::Stager;
use super::fold::staging::{Entrance, STAGED_BYTES};
use super::fold::summary::Summary;
use super::outbox::Outbox;
use crate::model::{Action, Arrival, Command, Document, Limits, Output};
use crate::storage::DocumentStore;
use crate::support::error::{Error, Result};
use crate::support::runtime::{Runtime, blocking};
#[cfg(any(feature = "http", feature = "kafka"))]
use crate::support::watchdog::Watchdog;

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
pub struct Documents(Arc<RunningDocuments>);

struct RunningDocuments {
    entrance: Entrance,
    /// Taken on close, which frees the directory even while clones of the handle remain.
    store: Mutex<Option<DocumentStore>>,
    limits: Limits,
    instruments: Instruments,
    /// A cache has none, since its changes are recorded where it is rebuilt from.
    outbox: Option<Arc<Outbox>>,
}

impl Documents {
    pub(super) fn new(
        runtime: Runtime,
        supervisor: Addr<DocumentSupervisor>,
        store: DocumentStore,
        limits: Limits,
        instruments: Instruments,
        outbox: Option<Arc<Outbox>>,
    ) -> Self {
        let permits = Arc::new(Semaphore::new(STAGED_BYTES));
        let entrance = Entrance { runtime: Arc::new(runtime), supervisor, permits };
        Self(Arc::new(RunningDocuments {
            entrance,
            store: Mutex::new(Some(store)),
            limits,
            instruments,
            outbox,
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
        let update = update.into_update();
        self.0.limits.check(&update)?;
        let (mut effects, last) = self.fold(Delivery::new(vec![update])).await?;
        match effects.pop() {
            Some(Effect::Changed) => Ok(last),
            Some(Effect::Rejected(reason)) => Err(Error::Invalid(reason)),
            // There may be an output of a round that was rolled back.
            _ => Ok(None),
        }
    }

    /// Folds `delivery`, whose documents have been checked. It returns what became of each, and the last
    /// output. It goes on if the caller gives up, so that no other caller's batch rolls back.
    pub(crate) async fn fold(&self, delivery: Delivery) -> Result<(Vec<Effect>, Option<Document>)> {
        // Waiting here, where a caller can still give up, bounds the work that goes on without one.
        // The room is not kept, because staging takes it for itself.
        drop(self.0.entrance.room_for(delivery.documents.iter()).await?);
        let handle = self.clone();
        let work = async move {
            let mut last = LastOutput(None);
            let effects = handle.fold_into(delivery, &mut last).await?;
            Ok((effects, last.0))
        };
        self.runtime().detach(work).await
    }

    /// As `fold`, on the caller's own task.
    pub(crate) async fn fold_into(
        &self,
        delivery: Delivery,
        sink: &mut (impl Publish + ?Sized),
    ) -> Result<Vec<Effect>> {
        let (sender, deliveries) = mpsc::channel(1);
        let _ = sender.try_send(delivery);
        drop(sender);
        let mut effects = Vec::new();
        self.folding().run(deliveries, sink, |report| effects.extend(report.effects)).await?;
        Ok(effects)
    }

    /// The committed state of `url`, which may be [deleted](Document::is_deleted).
    pub async fn get(&self, url: &str) -> Result<Option<Document>> {
        self.supervisor().send(Lookup::new(url)).await?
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
        self.stage_checked(updates.into_iter().map(Arrival::update).collect()).await
    }

    /// As [`stage`](Self::stage), for documents that were folded elsewhere: each stands for its whole
    /// range from first fetch time to fetch time.
    pub async fn stage_import(&self, documents: impl IntoIterator<Item = Document>) -> Result<StagedBatch> {
        let import = |document| Arrival::new(document, Command::new(Action::Import));
        self.stage_checked(documents.into_iter().map(import).collect()).await
    }

    async fn stage_checked(&self, arrivals: Vec<Arrival>) -> Result<StagedBatch> {
        for arrival in &arrivals {
            self.0.limits.check_import(&arrival.document)?;
        }
        self.0.entrance.stage(StageBatch::of(arrivals)).await
    }

    /// The bounds that updates are held to.
    pub fn limits(&self) -> &Limits {
        &self.0.limits
    }

    /// What has been committed since the start.
    pub fn summary(&self) -> Summary {
        self.activity().summary
    }

    /// How many pages are stored and not deleted.
    pub fn live_pages(&self) -> u64 {
        self.0.outbox.as_ref().map_or(0, |outbox| outbox.committed.borrow().live_pages)
    }

    /// Whether both handles lead to the same actors.
    #[cfg(feature = "files")]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[cfg(feature = "files")]
    pub(crate) fn outbox(&self) -> Option<&Arc<Outbox>> {
        self.0.outbox.as_ref()
    }

    /// How many document actors are in memory.
    pub fn live_actors(&self) -> usize {
        self.0.instruments.live_actors.load(Relaxed)
    }

    /// Finishes the commits under way, rolls back other batches, and frees the directory. Every
    /// clone then answers [`Error::Stopping`].
    pub async fn close(&self) -> Result<()> {
        if self.store().is_err() {
            return Ok(());
        }
        self.0.entrance.permits.close();
        let (reply, closed) = oneshot::channel();
        self.supervisor().do_send(Close(reply));
        let result = closed.await.map_err(Error::from).flatten();
        self.0.store.lock().take();
        self.runtime().stop().await;
        result
    }

    /// For an adapter that publishes and commits in transactions of its own.
    #[cfg(feature = "kafka")]
    pub(crate) fn stager(&self) -> Stager {
        Stager::new(self.0.entrance.clone())
    }

    /// Stops every actor once it has written its state, so that the store can be written to directly.
    /// No batch may be staged.
    #[cfg(feature = "kafka")]
    pub(crate) async fn passivate_all(&self) -> Result<()> {
        self.supervisor().send(PassivateAll).await?
    }

    pub(super) fn folding(&self) -> Folding<'_> {
        Folding::new(&self.0.entrance, &self.0.instruments.activity)
    }

    pub(super) fn supervisor(&self) -> &Addr<DocumentSupervisor> {
        &self.0.entrance.supervisor
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.0.entrance.runtime
    }

    /// Writes the committed state that a cache holds only in memory.
    pub(crate) async fn write_all(&self) -> Result<()> {
        self.supervisor().send(WriteAll).await?
    }

    pub(crate) fn store(&self) -> Result<DocumentStore> {
        self.0.store.lock().clone().ok_or(Error::Stopping)
    }

    pub(crate) async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(DocumentStore) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store()?;
        self.runtime().detach(blocking(|| work(store))).await
    }

    pub(crate) fn activity(&self) -> MutexGuard<'_, Activity> {
        self.0.instruments.activity.lock()
    }

    /// Watches the actors' steps, and those of the adapter that feeds them.
    #[cfg(any(feature = "http", feature = "kafka"))]
    pub(crate) fn watchdog(&self) -> &Watchdog {
        &self.0.instruments.watchdog
    }

    /// Fails if the store has, or if its disk is nearly full.
    #[cfg(feature = "http")]
    pub(crate) fn health(&self) -> Result<()> {
        self.store()?.check_space()
    }
}

#[async_trait]
impl DocumentProcessor for Documents {
    async fn process(&self, update: Document) -> Result<Option<Document>> {
        Self::process(self, update).await
    }
}

/// It publishes nothing, and only remembers.
struct LastOutput(Option<Document>);

#[async_trait]
impl Publish for LastOutput {
    async fn publish_all(&mut self, mut outputs: Vec<Output>) -> Result<()> {
        self.0 = outputs.pop().map(|output| output.document);
        Ok(())
    }
}
