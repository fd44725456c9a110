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

use super::batch::StagedBatch;
use super::delivery::{Acknowledge, Delivery, SetAside};
use super::staging::{Entrance, Stager};
use super::summary::Summary;
use crate::documents::activity::Activity;
use crate::model::{Arrival, Outcome, Output};
use crate::support::error::{Error, Result};

/// Batches that may wait for the sink, and for the disk. Those waiting for the disk share an fsync.
const UNPUBLISHED: usize = 1;
const UNCOMMITTED: usize = 4;

/// Takes each batch's outputs before it is committed, as every `Sink` does.
#[async_trait::async_trait]
pub(crate) trait Publish: Send {
    async fn publish_all(&mut self, outputs: Vec<Output>) -> Result<()>;
}

/// What one batch did, without its texts.
pub(crate) struct BatchReport {
    pub summary: Summary,
    /// One for each update.
    pub effects: Vec<Effect>,
}

/// An [`Outcome`] without its document.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Changed,
    Unchanged,
    Blocked,
    /// It had no Text, and is either skipped or a sighting of no live page.
    Dropped,
    Rejected(String),
}

impl Effect {
    fn of(outcome: &Outcome) -> Self {
        match outcome {
            Outcome::Changed(_) => Self::Changed,
            Outcome::Unchanged | Outcome::Conflict => Self::Unchanged,
            Outcome::Blocked => Self::Blocked,
            Outcome::Skipped | Outcome::Unmatched => Self::Dropped,
            Outcome::Rejected(reason) => Self::Rejected(reason.clone()),
        }
    }
}

/// A delivery that is not yet wholly committed.
struct OpenDelivery {
    arrivals: Arc<[Arrival]>,
    committed: usize,
    acknowledge: Option<Acknowledge>,
    set_aside: Option<SetAside>,
}

/// A batch that has been published, and whose commit is under way.
struct Committing {
    report: BatchReport,
    started: Instant,
    stored: BoxFuture<'static, Result<()>>,
}

pub(crate) struct Folding<'a> {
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
        sink: &mut (impl Publish + ?Sized),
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
            self.open.lock().iter().map(|open| (open.arrivals.clone(), open.committed)).collect();
        let stage_all = async {
            for (arrivals, committed) in left {
                stage_delivery(&mut stager, &arrivals[committed..], &next).await?;
            }
            while let Some(Delivery { documents, command, acknowledge, set_aside }) = deliveries.recv().await
            {
                let arrivals: Arc<[Arrival]> =
                    documents.into_iter().map(|document| Arrival::new(document, command)).collect();
                self.open.lock().push_back(OpenDelivery {
                    arrivals: arrivals.clone(),
                    committed: 0,
                    acknowledge,
                    set_aside,
                });
                stage_delivery(&mut stager, &arrivals, &next).await?;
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
            let acknowledge = self.note_committed(&report.effects)?;
            on_commit(report);
            if let Some(acknowledge) = acknowledge {
                acknowledge.await?;
            }
        }
        Ok(())
    }

    /// Counts the next updates of the oldest delivery as committed, and returns its acknowledgement if that ends it.
    fn note_committed(&self, effects: &[Effect]) -> Result<Option<Acknowledge>> {
        let mut open = self.open.lock();
        let Some(oldest) = open.front_mut() else { return Ok(None) };
        for (index, effect) in (oldest.committed..).zip(effects) {
            if let (Effect::Rejected(reason), Some(set_aside)) = (effect, &mut oldest.set_aside) {
                set_aside(index, &oldest.arrivals[index].document, Error::Invalid(reason.clone()))?;
            }
        }
        oldest.committed += effects.len();
        let ended = open.pop_front_if(|oldest| oldest.committed >= oldest.arrivals.len());
        Ok(ended.and_then(|delivery| delivery.acknowledge))
    }
}

/// An empty delivery makes one empty batch, so that it is acknowledged in its turn.
async fn stage_delivery(
    stager: &mut Stager,
    mut arrivals: &[Arrival],
    next: &mpsc::Sender<StagedBatch>,
) -> Result<()> {
    loop {
        let batch = stager.stage_some(arrivals).await?;
        arrivals = &arrivals[batch.outcomes().len()..];
        // If the next step has ended, the batch is dropped and rolls back, and our caller stops.
        let _ = next.send(batch).await;
        if arrivals.is_empty() {
            return Ok(());
        }
    }
}

/// Hands each batch's outputs to the sink, and only then starts its commit.
async fn publish(
    mut staged: mpsc::Receiver<StagedBatch>,
    sink: &mut (impl Publish + ?Sized),
    next: mpsc::Sender<Committing>,
) -> Result<()> {
    loop {
        let batch = tokio::select! {
            biased;
            () = next.closed() => None,
            batch = staged.recv() => batch,
        };
        let Some(batch) = batch else { return Ok(()) };
        let outputs: Vec<Output> = batch.outputs().filter(|output| output.is_of_a_page()).cloned().collect();
        if !outputs.is_empty() {
            sink.publish_all(outputs).await?;
        }
        let effects = batch.outcomes().iter().map(Effect::of).collect();
        let report = BatchReport { summary: batch.summary, effects };
        // The commit starts here. The next step only waits for its end.
        let (started, stored) = (Instant::now(), Box::pin(batch.commit()));
        let _ = next.send(Committing { report, started, stored }).await;
    }
}
