//! The calls of a batch processor that are under way, and those that wait.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use actix::SpawnHandle;

use crate::jobs::batch::Batch;
use crate::model::Id;

#[derive(Default)]
pub(super) struct Batches {
    pub calls: HashMap<u64, Call>,
    pub last_call: u64,
    /// The halves of failed calls, which wait for a worker.
    pub parts: VecDeque<Vec<Id>>,
    /// When the jobs in the window start, even if they fill no batch.
    pub due: Option<Instant>,
}

pub(super) struct Call {
    pub batch: Batch,
    pub timer: Option<SpawnHandle>,
    pub has_timed_out: bool,
}

impl Batches {
    pub fn busy(&self) -> usize {
        self.calls.len()
    }

    /// Stops the calls that no job needs any more.
    pub fn cancel_abandoned(&self) {
        for Call { batch, .. } in self.calls.values() {
            if batch.jobs().all(|(_, context)| context.is_cancelled()) {
                batch.cancellation.cancel();
            }
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.batch.cancellation.cancel();
    }
}
