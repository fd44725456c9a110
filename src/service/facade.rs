//! A daemon's documents, whether they are in its own store or on Kafka. Its callers need not know which.

use std::path::PathBuf;
use std::sync::Arc;

use futures::Stream;
use futures::stream::BoxStream;

use super::backup;
use super::deployment::Deployment;
use super::in_step::handle::explain;
use super::in_step::verify::verify;
use super::in_step::wait::{self, Mark};
use super::in_step::{Deliveries, Explanation, IndexContents, Mismatch, Progress};
use crate::codec::backup::BackupLine;
use crate::documents::pages::{catalogue, prefixes};
use crate::documents::{Document, Listing, Matched, Operation, Selection, UrlRange};
use crate::support::error::{Error, Result};

#[derive(Clone)]
pub(crate) struct Service {
    pub deployment: Arc<dyn Deployment>,
    /// The data directory, if the daemon runs no scheduler on it.
    pub data_without_scheduler: Option<PathBuf>,
}

impl Service {
    pub async fn list(&self, range: UrlRange, limit: usize) -> Result<Listing> {
        catalogue::list(&*self.deployment.instances(), range, limit).await.map(Listing::from)
    }

    pub async fn blocked_prefixes(&self) -> Result<Vec<String>> {
        prefixes::list(&*self.deployment.instances()).await
    }

    pub fn export(&self, range: UrlRange) -> impl Stream<Item = Result<Document>> + Send + use<> {
        catalogue::export(self.deployment.instances(), range)
    }

    pub fn deliveries(&self) -> Result<&Deliveries> {
        self.deployment.deliveries().ok_or_else(|| Error::Conflict("this server has no jobs".into()))
    }

    pub async fn explain(&self, url: &str) -> Result<Option<Explanation>> {
        explain(&*self.deployment.instances(), self.deployment.deliveries(), url).await
    }

    /// One look at a wait for `queue`, or for all queues. A daemon with none waits only for the fold.
    pub async fn advance_wait(&self, queue: Option<&str>, mark: Option<Mark>) -> Result<(Mark, Progress)> {
        let feeds = match (self.deployment.deliveries(), queue) {
            (None, None) => Vec::new(),
            _ => self.deliveries()?.awaited(queue)?,
        };
        wait::advance(&*self.deployment.instances(), &feeds, mark).await
    }

    /// As [`Deliveries::verify`]. Without `fix` it needs no queue.
    pub async fn verify(
        &self,
        contents: IndexContents,
        fix: Option<&str>,
    ) -> Result<impl Stream<Item = Result<Mismatch>> + Send + use<>> {
        let mending = fix.map(|queue| self.deliveries()?.courier.feed(queue).cloned()).transpose()?;
        verify(self.deployment.documents(), self.deployment.instances(), contents, mending).await
    }

    pub async fn backup(&self) -> Result<BoxStream<'static, Result<BackupLine>>> {
        self.refuse_closed_jobs("a backup must hold")?;
        let jobs =
            self.deployment.deliveries().map(|deliveries| deliveries.courier.scheduler().shared_backend());
        backup::lines(self.deployment.instances(), jobs).await
    }

    /// Restores the next `lines` of a backup. It is safe to repeat.
    pub async fn restore(&self, lines: Vec<BackupLine>) -> Result<()> {
        let backend = self.deployment.deliveries().map(|deliveries| deliveries.courier.backend());
        backup::restore(&*self.deployment, lines, backend).await
    }

    /// Fails if the data directory has jobs that are not open. `need` says what they are needed for.
    fn refuse_closed_jobs(&self, need: &str) -> Result<()> {
        if self.data_without_scheduler.as_ref().is_some_and(|data| data.join("jobs").is_dir()) {
            return Err(Error::Conflict(format!(
                "the data directory has jobs, which {need}; start the daemon with its processor"
            )));
        }
        Ok(())
    }

    /// Purges or unblocks. A purge is refused where it would leave the text behind in jobs that are not open.
    pub async fn overrule(&self, operation: Operation, selection: Selection) -> Result<Matched> {
        if operation == Operation::Purge {
            self.refuse_closed_jobs("a purge must empty")?;
        }
        self.deployment.overrule(operation, selection).await
    }
}
