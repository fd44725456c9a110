//! A batch of updates between its staging and its commit.

use std::sync::Arc;

use actix::{Message, Recipient};
use tokio::sync::oneshot;

use super::summary::Summary;
use crate::model::{Outcome, Output};
use crate::support::error::Result;
use crate::support::runtime::Runtime;

/// What the holder of a staged batch tells the supervisor to do with it.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) enum Resolve {
    Commit {
        batch: u64,
        /// To be counted, and told to subscribers, once they are stored.
        outcomes: Vec<Outcome>,
        summary: Summary,
        reply: oneshot::Sender<Result<()>>,
    },
    RollBack {
        batch: u64,
    },
}

/// Updates that are folded in memory and not yet stored.
///
/// Publish the [`outputs`](Self::outputs), then [`commit`](Self::commit): were the state stored
/// first, a replay after a crash would look like a duplicate and the output would be lost. Dropping
/// the batch rolls it back, along with every batch staged after it.
#[must_use = "a batch that is dropped rolls back"]
pub struct StagedBatch {
    /// `None` once the commit has been asked for.
    number: Option<u64>,
    supervisor: Recipient<Resolve>,
    pub(crate) outcomes: Vec<Outcome>,
    pub(crate) summary: Summary,
    /// Keeps the actors running until the batch is settled, even if every handle is dropped.
    pub(crate) runtime: Option<Arc<Runtime>>,
}

impl StagedBatch {
    /// A batch without its outcomes yet. From here on, dropping it rolls back, even inside a reply that
    /// nobody is left to receive.
    pub(crate) fn new(number: u64, supervisor: Recipient<Resolve>) -> Self {
        Self {
            number: Some(number),
            supervisor,
            outcomes: Vec::new(),
            summary: Summary::default(),
            runtime: None,
        }
    }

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
    pub fn commit(mut self) -> impl Future<Output = Result<()>> + Send {
        let (reply, answer) = oneshot::channel();
        if let Some(batch) = self.number.take() {
            self.supervisor.do_send(Resolve::Commit {
                batch,
                outcomes: std::mem::take(&mut self.outcomes),
                summary: self.summary,
                reply,
            });
        }
        let runtime = self.runtime.take();
        async move {
            let _running = runtime;
            answer.await?
        }
    }
}

impl Drop for StagedBatch {
    fn drop(&mut self) {
        if let Some(batch) = self.number {
            self.supervisor.do_send(Resolve::RollBack { batch });
        }
    }
}
