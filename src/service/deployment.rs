//! What differs between a daemon with a store of its own and an instance on Kafka.

use std::sync::Arc;

use async_trait::async_trait;

use super::in_step::Deliveries;
use super::in_step::instances::Instances;
use super::report::PipelineReport;
use crate::documents::{Document, Documents, Matched, Operation, PageSweep, Selection, SweptPages};
use crate::model::{Command, Found};
use crate::support::error::{Error, Result};

/// What has become of a document that is now safe.
pub(crate) enum Taken {
    /// It is folded and stored. Only its Url is kept, so that a large batch does not hold every text.
    Folded { url: String, changed: bool },
    /// Kafka has it, and its owner will fold it.
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    Queued,
    /// It has no Text, and was dropped.
    Skipped,
    /// Its Url has been purged, or lies under a blocked prefix.
    Blocked { url: String },
}

/// The provided methods are those of a deployment with one store.
#[async_trait]
pub(crate) trait Deployment: Send + Sync {
    /// The store, or on Kafka the cache, which must be read through `find`.
    fn documents(&self) -> &Documents;

    /// Makes checked documents safe: in the store, or in a topic.
    async fn take(&self, documents: Vec<Document>, command: Command) -> Result<Vec<Result<Taken>>>;

    /// Purges or unblocks.
    async fn overrule(&self, operation: Operation, selection: Selection) -> Result<Matched>;

    /// It first waits for the input that has been accepted so far.
    async fn sweep(&self, sweep: PageSweep) -> Result<SweptPages>;

    fn instances(&self) -> Arc<dyn Instances>;

    /// `None` if there are no queues.
    fn deliveries(&self) -> Option<&Deliveries>;

    /// Those that this instance owns, once they have been counted.
    fn live_pages(&self) -> Option<u64> {
        Some(self.documents().live_pages())
    }

    /// The document, or the instance that owns it.
    async fn find(&self, url: &str) -> Result<Found> {
        self.documents().get(url).await.map(Found::Here)
    }

    /// The document, from whichever instance owns it.
    async fn fetch(&self, url: &str) -> Result<Option<Document>> {
        self.documents().get(url).await
    }

    /// Whether this is one of several instances. It then holds only some Urls, and updates are folded later.
    fn is_distributed(&self) -> bool {
        false
    }

    /// Where the other instances reach this one.
    fn advertised_url(&self) -> Option<&str> {
        None
    }

    /// Answers another instance's question, from JSON to JSON.
    async fn answer_peer(&self, _question: &[u8]) -> Result<Vec<u8>> {
        Err(Error::Conflict("this server is not on Kafka".into()))
    }

    /// Fails with the reason why it should get no traffic.
    fn readiness(&self) -> Result<()> {
        self.documents().health()
    }

    fn pipeline(&self) -> Option<PipelineReport> {
        None
    }
}
