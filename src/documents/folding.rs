//! Stage, publish, commit: the one order in which updates are folded, for `process`, HTTP and `pump`.
//!
//! The three steps overlap, each on a later batch than the next. If another caller's rollback takes
//! one of our batches along, everything that is not yet committed is folded again, in its order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::activity::Activity;
use super::batch::StagedBatch;
use super::delivery::{Acknowledge, Delivery, Sink};
use super::staging::{Entrance, Stager};
use super::summary::Summary;
use crate::error::{Error, Result};
use crate::model::{Document, Output};

/// Batches that may wait for the sink, and for the disk. Those waiting for the disk share an fsync.
const UNPUBLISHED: usize = 1;
const UNCOMMITTED: usize = 8;

/// What one batch did, without its texts.
pub(super) struct BatchReport {
    pub summary: Summary,
    /// For each update, whether it yielded an output.
    pub changed: Vec<bool>,
}

/// A delivery that is not yet wholly committed.
struct OpenDelivery {
    documents: Arc<[Document]>,
    committed: usize,
    acknowledge: Option<Acknowledge>,
}

/// A batch that has been published, and whose commit is under way.
struct Committing {
    report: BatchReport,
    started: Instant,
    stored: BoxFuture<'static, Result<()>>,
}

pub(super) struct Folding<'a> {
    entrance: &'a Entrance,
    activity: &'a Mutex<Activity>,
    /// Oldest first.
    open: Mutex<VecDeque<OpenDelivery>>,
}

impl<'a> Folding<'a> {
    pub fn new(entrance: &'a Entrance, activity: &'a Mutex<Activity>) -> Self {
        Self { entrance, activity, open: Mutex::default() }
    }

    /// Folds `deliveries`, whose documents have been checked, until their sender is dropped.
    ///
    /// When a step fails, the batches that are past it still finish, and the others roll back.
    pub async fn run(
        self,
        mut deliveries: mpsc::Receiver<Delivery>,
        sink: &mut (impl Sink + ?Sized),
        mut on_commit: impl FnMut(BatchReport),
    ) -> Result<()> {
        loop {
            let (to_publish, staged) = mpsc::channel(UNPUBLISHED);
            let (to_store, published) = mpsc::channel(UNCOMMITTED);
            let (staging, publishing, committing) = tokio::join!(
                self.stage(&mut deliveries, to_publish),
                publish(staged, sink, to_store),
                self.await_commits(published, &mut on_commit),
            );
            publishing?;
            // A rollback is no failure. It only means that there is more to fold.
            let mut rolled_back = false;
            for result in [staging, committing] {
                match result {
                    Err(Error::RolledBack) => rolled_back = true,
                    other => other?,
                }
            }
            if !rolled_back {
                return Ok(());
            }
        }
    }

    /// Stages what an earlier round has left, and then the new deliveries.
    async fn stage(
        &self,
        deliveries: &mut mpsc::Receiver<Delivery>,
        next: mpsc::Sender<StagedBatch>,
    ) -> Result<()> {
        let mut stager = Stager::new(self.entrance.clone());
        let left: Vec<_> =
            self.open.lock().iter().map(|open| (open.documents.clone(), open.committed)).collect();
        let stage_all = async {
            for (documents, committed) in left {
                stage_delivery(&mut stager, &documents[committed..], &next).await?;
            }
            while let Some(Delivery { documents, acknowledge, .. }) = deliveries.recv().await {
                let documents: Arc<[Document]> = documents.into();
                self.open.lock().push_back(OpenDelivery {
                    documents: documents.clone(),
                    committed: 0,
                    acknowledge,
                });
                stage_delivery(&mut stager, &documents, &next).await?;
            }
            Ok(())
        };
        tokio::select! {
            biased;
            () = next.closed() => Ok(()),
            result = stage_all => result,
        }
    }

    /// Waits for each commit, and acknowledges a delivery once its last batch is stored.
    async fn await_commits(
        &self,
        mut published: mpsc::Receiver<Committing>,
        on_commit: &mut impl FnMut(BatchReport),
    ) -> Result<()> {
        while let Some(Committing { report, started, stored }) = published.recv().await {
            stored.await?;
            self.activity.lock().commits.add(started.elapsed());
            let acknowledge = self.note_committed(report.changed.len());
            on_commit(report);
            if let Some(acknowledge) = acknowledge {
                acknowledge.await?;
            }
        }
        Ok(())
    }

    /// Counts `updates` of the oldest delivery as committed, and returns its acknowledgement if that ends it.
    fn note_committed(&self, updates: usize) -> Option<Acknowledge> {
        let mut open = self.open.lock();
        let oldest = open.front_mut()?;
        oldest.committed += updates;
        if oldest.committed < oldest.documents.len() {
            return None;
        }
        open.pop_front()?.acknowledge
    }
}

/// An empty delivery makes one empty batch, so that it is acknowledged in its turn.
async fn stage_delivery(
    stager: &mut Stager,
    mut documents: &[Document],
    next: &mpsc::Sender<StagedBatch>,
) -> Result<()> {
    loop {
        let batch = stager.stage_some(documents).await?;
        documents = &documents[batch.outcomes().len()..];
        // If the next step has ended, the batch is dropped and rolls back, and our caller stops.
        let _ = next.send(batch).await;
        if documents.is_empty() {
            return Ok(());
        }
    }
}

/// Hands each batch's outputs to the sink, and only then starts its commit.
async fn publish(
    mut staged: mpsc::Receiver<StagedBatch>,
    sink: &mut (impl Sink + ?Sized),
    next: mpsc::Sender<Committing>,
) -> Result<()> {
    loop {
        let batch = tokio::select! {
            biased;
            () = next.closed() => None,
            batch = staged.recv() => batch,
        };
        let Some(batch) = batch else { return Ok(()) };
        let outputs: Vec<Output> = batch.outputs().cloned().collect();
        if !outputs.is_empty() {
            sink.publish(outputs).await?;
        }
        let changed = batch.outcomes().iter().map(|outcome| outcome.output().is_some()).collect();
        let report = BatchReport { summary: Summary::of(batch.outcomes()), changed };
        // The commit starts here. The next step only waits for its end.
        let (started, stored) = (Instant::now(), Box::pin(batch.commit()));
        let _ = next.send(Committing { report, started, stored }).await;
    }
}
