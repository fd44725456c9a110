//! Where updates come from.

use std::sync::LazyLock;

use async_trait::async_trait;
use futures::future::BoxFuture;

use crate::model::{Command, Document, ImportOptions};
use crate::support::error::{Error, Result, excerpt};
use crate::support::log_sampler::LogSampler;

/// Updates that a [`Source`] hands over together.
#[must_use]
pub struct Delivery {
    pub(crate) documents: Vec<Document>,
    pub(crate) command: Command,
    pub(crate) acknowledge: Option<Acknowledge>,
    pub(crate) set_aside: Option<SetAside>,
}

/// Takes an update that its page has rejected: its index in the delivery, the update, and the reason.
pub(crate) type SetAside = Box<dyn FnMut(usize, &Document, Error) -> Result<()> + Send>;

pub(crate) type Acknowledge = BoxFuture<'static, Result<()>>;

impl Delivery {
    /// Updates to fold.
    pub fn new(updates: Vec<Document>) -> Self {
        Self::of(updates, Command::default())
    }

    pub(crate) fn of(documents: Vec<Document>, command: Command) -> Self {
        Self { documents, command, acknowledge: None, set_aside: None }
    }

    /// Documents to merge, as [`Documents::stage_import`](crate::documents::Documents::stage_import) does.
    pub fn import(documents: Vec<Document>) -> Self {
        Self::new(documents).with_options(ImportOptions::default())
    }

    /// Makes this an import with `options`.
    pub fn with_options(self, options: ImportOptions) -> Self {
        Self { command: self.command.importing(options), ..self }
    }

    /// Runs `acknowledge` once the outputs are published and the state is stored, in the order of
    /// the deliveries. This is where a queue's message is acknowledged.
    pub fn on_stored(self, acknowledge: impl Future<Output = Result<()>> + Send + 'static) -> Self {
        Self { acknowledge: Some(Box::pin(acknowledge)), ..self }
    }

    /// Gives `set_aside` each update that its page rejects, before the delivery is acknowledged.
    pub(crate) fn on_reject(
        self,
        set_aside: impl FnMut(usize, &Document, Error) -> Result<()> + Send + 'static,
    ) -> Self {
        Self { set_aside: Some(Box::new(set_aside)), ..self }
    }

    /// The documents in it.
    pub fn documents(&self) -> &[Document] {
        &self.documents
    }
}

/// Where updates come from.
#[async_trait]
pub trait Source: Send {
    /// Waits for updates, and returns those that are ready. `None` ends the stream.
    async fn receive(&mut self) -> Result<Option<Delivery>>;

    /// Sets aside an update that is outside the limits, or whose fetch time is in another unit than its page's.
    /// The second kind is found only by the fold, and so comes after a later call of `receive`. The default logs up to 20 a minute.
    async fn reject(&mut self, update: Document, reason: Error) -> Result<()> {
        static LOG: LazyLock<LogSampler> = LazyLock::new(LogSampler::default);
        if LOG.admits("rejects") {
            tracing::warn!("rejected {}: {reason}", excerpt(update.url()));
        }
        Ok(())
    }
}
