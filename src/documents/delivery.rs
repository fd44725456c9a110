//! Where updates come from, and where outputs go.

use std::sync::LazyLock;

use async_trait::async_trait;
use futures::future::BoxFuture;

use crate::error::{Error, Result, excerpt};
use crate::log_sampler::LogSampler;
use crate::model::{Document, ImportOptions, Output};

/// Updates that a [`Source`] hands over together.
#[must_use]
pub struct Delivery {
    pub(super) documents: Vec<Document>,
    pub(super) import: bool,
    pub(super) acknowledge: Option<Acknowledge>,
}

pub(super) type Acknowledge = BoxFuture<'static, Result<()>>;

impl Delivery {
    /// Updates to fold.
    pub fn new(updates: Vec<Document>) -> Self {
        Self { documents: updates, import: false, acknowledge: None }
    }

    /// Documents to merge, as [`Documents::stage_import`](super::Documents::stage_import) does.
    pub fn import(documents: Vec<Document>) -> Self {
        Self { import: true, ..Self::new(documents) }
    }

    /// Makes this an import with `options`.
    pub fn with_options(self, options: ImportOptions) -> Self {
        let documents = self.documents.into_iter().map(|document| document.into_import(options)).collect();
        Self { documents, import: true, ..self }
    }

    /// Runs `acknowledge` once the outputs are published and the state is stored, in the order of
    /// the deliveries. This is where a queue's message is acknowledged.
    pub fn on_stored(self, acknowledge: impl Future<Output = Result<()>> + Send + 'static) -> Self {
        Self { acknowledge: Some(Box::pin(acknowledge)), ..self }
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

    /// Sets aside an update that is outside the limits. The default logs up to 20 a minute.
    async fn reject(&mut self, update: Document, reason: Error) -> Result<()> {
        static LOG: LazyLock<LogSampler> = LazyLock::new(LogSampler::default);
        if LOG.admits("rejects") {
            tracing::warn!("rejected {}: {reason}", excerpt(update.url()));
        }
        Ok(())
    }
}

/// Where outputs go.
#[async_trait]
pub trait Sink: Send {
    /// Returns once `outputs` are safe. After an error or a crash they are emitted again.
    async fn publish(&mut self, outputs: Vec<Output>) -> Result<()>;
}
