//! Stages one caller's updates, batch after batch, within the bounds on memory.

use std::sync::Arc;

use actix::Addr;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::batch::StagedBatch;
use crate::documents::actors::document::{ACTOR_BYTES, TextAllowance};
use crate::documents::actors::supervisor::{DocumentSupervisor, RollbackFlag, StageBatch};
use crate::model::{Arrival, Document};
use crate::support::error::{Error, Result};
use crate::support::runtime::Runtime;

/// The bound on all unsettled batches together, by [`weight`].
pub(crate) const STAGED_BYTES: usize = 64 << 20;

/// The bound on the stored text that one batch's outputs may carry.
const KNOWN_TEXT_BYTES: usize = 8 << 20;

/// What a staged update counts against [`STAGED_BYTES`].
pub(crate) fn weight(document: &Document) -> usize {
    document.size() + ACTOR_BYTES
}

/// The one way from a handle to the supervisor. Every batch takes its permits here.
#[derive(Clone)]
pub(crate) struct Entrance {
    pub runtime: Arc<Runtime>,
    pub supervisor: Addr<DocumentSupervisor>,
    pub permits: Arc<Semaphore>,
}

impl Entrance {
    /// Waits until `documents` fit among the unsettled batches.
    pub async fn room_for(&self, documents: impl Iterator<Item = &Document>) -> Result<OwnedSemaphorePermit> {
        let bytes = documents.map(weight).sum::<usize>().clamp(1, STAGED_BYTES);
        self.permits.clone().acquire_many_owned(bytes as u32).await.map_err(|_| Error::Stopping)
    }

    pub async fn stage(&self, mut message: StageBatch) -> Result<StagedBatch> {
        message.permit = Some(self.room_for(message.arrivals.iter().map(|arrival| &arrival.document)).await?);
        let mut batch = self.supervisor.send(message).await??;
        batch.runtime = Some(self.runtime.clone());
        Ok(batch)
    }
}

/// Stages a caller's documents in their order. Files, HTTP and Kafka all stage through this.
///
/// Once another caller's rollback has taken one of these batches along, no later one is staged: it
/// would be judged without the updates before it. The caller starts again, with a new `Stager`.
pub(crate) struct Stager {
    entrance: Entrance,
    rolled_back: RollbackFlag,
    /// The most documents to try in one batch.
    size: usize,
}

impl Stager {
    pub(crate) fn new(entrance: Entrance) -> Self {
        Self { entrance, rolled_back: RollbackFlag::default(), size: usize::MAX }
    }

    /// Stages as many of `arrivals` as one batch holds, and at least one. The batch has an outcome for each.
    ///
    /// A late update is small, and its output carries the page's whole stored text. So a batch's size is
    /// known only once it is staged, and one that turns out too large is halved and staged again.
    pub async fn stage_some(&mut self, arrivals: &[Arrival]) -> Result<StagedBatch> {
        loop {
            let part = &arrivals[..self.size.min(arrivals.len())];
            let allowance = Arc::new(TextAllowance::new(KNOWN_TEXT_BYTES));
            let mut message = StageBatch::of(part.to_vec());
            message.allowance = Some(allowance.clone());
            message.rolled_back = Some(self.rolled_back.clone());
            match self.entrance.stage(message).await {
                Err(Error::Overloaded(_)) if allowance.is_exceeded() => self.size = part.len() / 2,
                staged => {
                    // That was the last part, so the caller's next documents are tried whole.
                    if part.len() == arrivals.len() {
                        self.size = usize::MAX;
                    }
                    return staged;
                }
            }
        }
    }
}
