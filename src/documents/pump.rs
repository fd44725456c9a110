//! Feeds a [`Source`] into the fold.

use tokio::sync::mpsc;

use super::delivery::{Delivery, Sink, Source};
use super::handle::Documents;
use super::summary::Summary;
use crate::error::{Result, excerpt};

impl Documents {
    /// Folds all of `source` into `sink`. No output is lost, though some repeat after a failure.
    ///
    /// If another caller drops an earlier [`StagedBatch`](super::StagedBatch), the updates after it are
    /// folded again. The sink may by then have had an output that included the dropped batch.
    ///
    /// Staging, publishing and storing overlap. When a step fails, the batches that are past it
    /// still finish, and the others roll back unacknowledged.
    pub async fn pump(
        &self,
        source: &mut (impl Source + ?Sized),
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<Summary> {
        let (sender, deliveries) = mpsc::channel(1);
        let mut total = Summary::default();
        let fold = self.folding().run(deliveries, sink, |report| total += report.summary);
        let (rejected, folded) = tokio::join!(self.receive_all(source, sender), fold);
        folded?;
        Ok(Summary { rejected: rejected?, ..total })
    }

    /// Passes on deliveries until the source or the fold ends, and returns how many updates were rejected.
    async fn receive_all(
        &self,
        source: &mut (impl Source + ?Sized),
        fold: mpsc::Sender<Delivery>,
    ) -> Result<u64> {
        let mut rejected = 0;
        while let Ok(slot) = fold.reserve().await {
            let received = tokio::select! {
                biased;
                () = fold.closed() => None,
                received = source.receive() => received?,
            };
            let Some(mut delivery) = received else { break };
            rejected += self.screen(&mut delivery, source).await?;
            slot.send(delivery);
        }
        Ok(rejected)
    }

    /// Hands the invalid documents back to the source, and returns how many there were.
    async fn screen(&self, delivery: &mut Delivery, source: &mut (impl Source + ?Sized)) -> Result<u64> {
        let mut rejected = 0;
        for document in std::mem::take(&mut delivery.documents) {
            let document = if delivery.import { document.normalised() } else { document.into_update() };
            // For an update, this is the same as `check`.
            match self.limits().check_import(&document) {
                Ok(()) => delivery.documents.push(document),
                Err(reason) => {
                    self.activity().reject(excerpt(document.url()), None, &reason.to_string());
                    source.reject(document, reason).await?;
                    rejected += 1;
                }
            }
        }
        Ok(rejected)
    }
}
