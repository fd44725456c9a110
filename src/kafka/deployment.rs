//! An instance on Kafka, as the daemon's routes see it.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::{Either, OptionFuture, TryFutureExt, join_all};

use super::handle::Kafka;
use super::peers::question;
use crate::documents::{Document, Documents, Matched, Operation, PageSweep, Selection, SweptPages};
use crate::model::{Action, Arrival, Command, Found};
use crate::service::deployment::{Deployment, Taken};
use crate::service::in_step::Deliveries;
use crate::service::in_step::instances::Instances;
use crate::service::report::PipelineReport;
use crate::support::error::{Error, Result};

#[async_trait]
impl Deployment for Kafka {
    fn documents(&self) -> &Documents {
        &self.shared.documents
    }

    async fn take(&self, documents: Vec<Document>, command: Command) -> Result<Vec<Result<Taken>>> {
        let is_repair = command.action == Action::Replace;
        if is_repair {
            self.await_input().await?;
        }
        let send = |document: Document| {
            // The record is queued by this call, so that records keep their order.
            let sending = self.screen(document).map(|document| match command.action {
                Action::Update => {
                    Either::Left(self.sender.update(document, command.trace).map_ok(|place| vec![place]))
                }
                _ => Either::Right(self.sender.route(Arrival::new(document, command))),
            });
            OptionFuture::from(sending)
        };
        let sent = join_all(documents.into_iter().map(send)).await;
        if is_repair {
            // Otherwise a later update could overtake the repair, and be overwritten.
            self.await_routed(sent.iter().flatten().flatten().flatten().copied().collect()).await?;
        }
        let taken =
            |sent: Option<Result<_>>| sent.map_or(Ok(Taken::Skipped), |sent| sent.map(|_| Taken::Queued));
        Ok(sent.into_iter().map(taken).collect())
    }

    async fn overrule(&self, operation: Operation, selection: Selection) -> Result<Matched> {
        Self::overrule(self, operation, selection).await
    }

    async fn sweep(&self, sweep: PageSweep) -> Result<SweptPages> {
        Self::sweep(self, sweep).await
    }

    fn deliveries(&self) -> Option<&Deliveries> {
        self.deliveries.as_ref()
    }

    fn live_pages(&self) -> Option<u64> {
        self.shared.census.live_pages()
    }

    fn instances(&self) -> Arc<dyn Instances> {
        Arc::new(self.peers.clone())
    }

    async fn find(&self, url: &str) -> Result<Found> {
        self.get(url).await
    }

    async fn fetch(&self, url: &str) -> Result<Option<Document>> {
        self.peers.fetch(url).await
    }

    fn is_distributed(&self) -> bool {
        true
    }

    fn advertised_url(&self) -> Option<&str> {
        self.shared.options.advertised_url.as_deref()
    }

    async fn answer_peer(&self, question: &[u8]) -> Result<Vec<u8>> {
        let invalid =
            |error: serde_json::Error| Error::Invalid(format!("it is no instance's question: {error}"));
        let reply = question::answer(
            &self.shared,
            self.peers.courier.as_ref(),
            serde_json::from_slice(question).map_err(invalid)?,
        )
        .await?;
        serde_json::to_vec(&reply).map_err(invalid)
    }

    fn readiness(&self) -> Result<()> {
        let problem = self.shared.problem(&self.shared.standing.snapshot().phase);
        problem.map_or_else(|| self.shared.documents.health(), |reason| Err(Error::Unavailable(reason)))
    }

    fn pipeline(&self) -> Option<PipelineReport> {
        Some(self.shared.report())
    }
}
